//! The docs' links.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

use crate::support::runbook::files;

/// Without its code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let as_anchor = |heading: &str| {
        let kept =
            heading.trim_start_matches('#').trim().replace(|c: char| !c.is_alphanumeric() && !"_- ".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    prose(page).lines().any(|line| line.starts_with('#') && as_anchor(line) == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let readmes = ["", "examples", "clients/go", "clients/java", "clients/node", "clients/python"];
    let mut pages: Vec<PathBuf> = readmes.map(|folder| root.join(folder).join("README.md")).into();
    pages
        .extend(["CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root.join(name)).into_iter().chain(files("docs", "md")));
    let (link, code) = (Regex::new(r"\]\(([^)#:\s]*)(?:#([^)]+))?\)").unwrap(), Regex::new("`[^`\n]*`").unwrap());
    let (mut checked, mut broken) = (0, Vec::new());

    for page in &pages {
        for found in link.captures_iter(&code.replace_all(&prose(page), "")) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            if !target.exists() || found.get(2).is_some_and(|anchor| !has_heading(&target, anchor.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            checked += 1;
        }
    }

    assert_eq!(broken, Vec::<String>::new());
    assert!(checked > 200, "only {checked} links were found");
}
