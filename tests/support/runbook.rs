//! Runs the commands of a section of the docs, as they are written there.

use std::{
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use super::{Process, Sidecar, Topic, outrigger};

/// An `outrigger` command in a code block, without that word, and the heading that it stands under.
pub struct Line {
    pub heading: String,
    pub command: String,
}

/// The files below `folder` whose names end so.
pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let (mut paths, mut files) = (vec![Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)], Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == extension) {
            files.push(path);
        }
    }
    files
}

/// The tutorial is left out, since it is run as a whole.
pub fn lines() -> Vec<Line> {
    let mut lines = Vec::new();
    for page in files("docs", "md").into_iter().filter(|page| !page.ends_with("tutorial.md")) {
        let text = fs::read_to_string(page).unwrap();
        let (mut heading, mut in_code) = ("", false);
        for line in text.lines().map(str::trim) {
            if line.starts_with("```") {
                in_code = !in_code;
            } else if !in_code && line.starts_with('#') {
                heading = line.trim_start_matches(['#', ' ']);
            } else if let Some(command) = line.trim_start_matches("$ ").strip_prefix("outrigger ").filter(|_| in_code) {
                let command = command.split(" #").next().unwrap().trim().to_owned();
                lines.push(Line { heading: heading.to_owned(), command });
            }
        }
    }
    lines
}

/// It fails the case if it is dropped with a command left over.
pub struct Runbook {
    left: VecDeque<String>,
    words: Vec<(String, String)>,
    address: String,
}

impl Runbook {
    pub fn of(heading: &str) -> Self {
        let left: VecDeque<_> = lines().into_iter().filter(|it| it.heading == heading).map(|it| it.command).collect();
        assert!(!left.is_empty(), "the docs have no commands under {heading:?}");
        Self { left, words: Vec::new(), address: String::new() }
    }

    /// The examples' group and topic become these.
    pub fn on(self, topic: &Topic) -> Self {
        self.with("billing", &topic.group).with("orders", &topic.name)
    }

    /// Replaces a whole word of the examples.
    pub fn with(mut self, word: &str, by: impl ToString) -> Self {
        self.words.push((word.to_owned(), by.to_string()));
        self
    }

    /// Sets `OUTRIGGER_ADDRESS` from now on.
    pub fn call<'a>(&mut self, sidecars: impl IntoIterator<Item = &'a Sidecar>) -> &mut Self {
        self.address = sidecars.into_iter().map(Sidecar::address).collect::<Vec<_>>().join(",");
        self
    }

    /// The next command, which must be `verb`.
    #[track_caller]
    pub fn command(&mut self, verb: &str) -> Command {
        let line = self.left.pop_front().expect("the runbook has ended");
        assert!(line.starts_with(verb), "the runbook goes on with {line:?}");
        let replaced = |word: &str| self.words.iter().find(|(it, _)| it == word).map_or(word, |(_, by)| by).to_owned();
        let mut command = outrigger(&[]);
        command.args(line.split_whitespace().map(replaced)).env("OUTRIGGER_ADDRESS", &self.address);
        command
    }

    /// Runs the next command, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&mut self, verb: &str) -> String {
        Process::run(&mut self.command(verb), 0).stdout()
    }
}

impl Drop for Runbook {
    fn drop(&mut self) {
        assert!(self.left.is_empty() || thread::panicking(), "these commands were not run: {:?}", self.left);
    }
}
