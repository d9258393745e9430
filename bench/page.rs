//! Writes figures into `docs/reference/performance.md`, between its markers, and the chart beside it.

use std::{fs, ops::Range};

use crate::{
    Result, chart,
    options::Options,
    report::{self, Report},
    suites::Suite,
    tools::in_repository,
};

const PAGE: &str = "docs/reference/performance.md";
const CHART: &str = "docs/reference/performance.svg";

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
    options.suites().iter().try_for_each(|suite| block(&page, &suite.name()).map(drop))
}

pub fn write(suite: Suite, report: &Report, options: &Options) -> Result {
    let mut page = read()?;
    let (tables, conditions, stolen) = (report.tables.join("\n\n"), report::conditions(options), report.stolen_percent);
    let text = format!("\n\n{tables}\n\n{conditions} The host withheld {stolen:.0}% of the time.\n\n");
    page.replace_range(block(&page, &suite.name())?, &text);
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
