//! Writes figures into `docs/reference/performance.md`, between its markers, and the chart beside it.

use std::{fs, ops::Range};

use clap::ValueEnum;

use crate::{
    Result, chart,
    options::Options,
    report::{self, Report, TARGET_HEADER},
    suites::Suite,
    tools::in_repository,
};

const PAGE: &str = "docs/reference/performance.md";
const CHART: &str = "docs/reference/performance.svg";
/// The block that the suites share. Each of its rows ends with the name of the suite that measured it.
const HEADLINES: &str = "targets";

/// Fewer have no spread worth the name.
const MIN_RUNS: u32 = 3;

/// Refuses figures that would not be worth quoting, and finds a missing marker, before the measuring starts.
pub fn check(options: &Options) -> Result {
    if options.runs() < MIN_RUNS {
        return Err(format!("--write needs at least {MIN_RUNS} runs").into());
    } else if cfg!(debug_assertions) {
        return Err("--write needs an optimised build: use `cargo bench`".into());
    }
    let page = read()?;
    options
        .suites()
        .iter()
        .map(|suite| suite.name())
        .chain([HEADLINES.into()])
        .try_for_each(|name| block(&page, &name).map(drop))
}

pub fn write(suite: Suite, report: &Report, options: &Options) -> Result {
    let mut page = read()?;
    let (tables, conditions, stolen) = (report.tables.join("\n\n"), report::conditions(options), report.stolen_percent);
    let text = format!("\n\n{tables}\n\n{conditions} The host withheld {stolen:.0}% of the time.\n\n");
    page.replace_range(block(&page, &suite.name())?, &text);
    let headlines = block(&page, HEADLINES)?;
    let table = merge(&page[headlines.clone()], suite, &report.headlines);
    page.replace_range(headlines, &format!("\n\n{table}\n\n"));
    fs::write(in_repository(PAGE), page)?;
    if !report.chart.is_empty() {
        fs::write(in_repository(CHART), chart::draw(&report.chart, &report::conditions(options)))?;
    }
    Ok(())
}

fn read() -> Result<String> {
    Ok(fs::read_to_string(in_repository(PAGE)).map_err(|error| format!("cannot read {PAGE}: {error}"))?)
}

/// What lies between a block's markers.
fn block(page: &str, name: &str) -> Result<Range<usize>> {
    let opening = format!("<!-- bench:{name} -->");
    let start = page.find(&opening).ok_or_else(|| format!("{PAGE} has no {opening}"))? + opening.len();
    // The very next marker, or a lost one would cost the page all up to the end of the next block.
    let length = page[start..].find("<!-- ").filter(|length| page[start + length..].starts_with("<!-- /bench -->"));
    Ok(start..start + length.ok_or_else(|| format!("in {PAGE}, {opening} has no <!-- /bench -->"))?)
}

/// The table of `old`, with the rows of one suite replaced.
fn merge(old: &str, suite: Suite, headlines: &[[String; 4]]) -> String {
    let cells = |line: &str| line.trim_matches('|').split('|').map(|cell| cell.trim().to_owned()).collect::<Vec<_>>();
    let mut rows: Vec<[String; 5]> = old.lines().filter_map(|line| cells(line).try_into().ok()).collect();
    rows.retain(|[.., name]| *name != suite.name());
    let with_suite = |[target, goal, measured, result]: [String; 4]| [target, goal, measured, result, suite.name()];
    rows.extend(headlines.iter().cloned().map(with_suite));
    // This also drops the old header and rule, which name no suite.
    let of_suite = |suite: &'static Suite| rows.iter().filter(|[.., name]| *name == suite.name()).cloned();
    let rows: Vec<_> = Suite::value_variants().iter().flat_map(of_suite).collect();
    let [target, goal, measured, result] = TARGET_HEADER;
    let header = [target, goal, measured, result, "Suite"];
    if rows.is_empty() { String::new() } else { report::markdown(header, &rows, false) }
}
