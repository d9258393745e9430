//! What one suite found. Tables are printed as Markdown on stdout as they come, and kept for the `page`. Targets are
//! only printed.

use std::{fs, thread};

use crate::{chart::Panel, options::Options, stats::Spread};

const TARGET_HEADER: [&str; 4] = ["Target", "Goal", "Measured", "Result"];

pub fn introduce(options: &Options) {
    println!("{} A cell gives the median, then the lowest and highest.", conditions(options));
    if options.quick {
        println!("**A quick run: too short to quote.**");
    }
    let changed = [options.sidecar_args.as_slice(), &options.settings].concat();
    if !changed.is_empty() {
        println!("**Not the usual settings: `{}`.**", changed.join(" "));
    }
}

pub fn conditions(options: &Options) -> String {
    let cores = thread::available_parallelism().map_or(0, usize::from);
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find(|line| line.starts_with("model name")).and_then(|line| line.split_once(": "));
    let model = model.map_or("unknown model", |(_, model)| model);
    format!("{cores} cores ({model}), shared with the broker. Runs of each: {}.", options.runs())
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

#[derive(Default)]
pub struct Report {
    /// As Markdown, each under its title.
    pub tables: Vec<String>,
    /// As rows under `TARGET_HEADER`.
    targets: Vec<[String; 4]>,
    pub chart: Vec<Panel>,
    pub stolen_percent: f64,
}

impl Report {
    /// The first column holds names and the others numbers. Empty columns are left out, and so is a table of no rows.
    pub fn table<const COLUMNS: usize>(
        &mut self,
        title: &str,
        header: [&str; COLUMNS],
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) {
        let rows: Vec<_> = rows.into_iter().collect();
        if !rows.is_empty() {
            print_table(title, header, &rows);
            self.tables.push(format!("{title}:\n\n{}", markdown(header, &rows, false)));
        }
    }

    /// A target without a figure is left out: a contestant that it needs has failed, or the options excluded it.
    pub fn target(&mut self, name: String, figure: Option<f64>, bound: Bound) {
        self.targets.extend(figure.map(|figure| judge(name, figure, bound)));
    }

    /// The page names a failure too, so that nobody takes the figures that remain for all of them.
    pub fn failure(&mut self, name: &str) {
        self.targets.push([format!("Not measured: {name}"), "–".into(), "–".into(), "**failed**".into()]);
        self.tables.push(format!("**Not measured, because it failed:** {name}."));
    }

    /// For a case that missed its targets by never getting as far as their figures.
    pub fn miss(&mut self, name: &str, why: &str) {
        self.targets.push([name.into(), "–".into(), why.into(), "**missed**".into()]);
    }

    /// Prints the targets.
    pub fn finish(&self, suite: &str) {
        if !self.targets.is_empty() {
            print_table(&format!("Targets of `{suite}`"), TARGET_HEADER, &self.targets);
        }
    }
}

fn judge(name: String, figure: f64, bound: Bound) -> [String; 4] {
    let (goal, met) = match bound {
        Bound::AtLeast(limit) => (format!("at least {}", grouped(limit.to_string())), figure >= limit),
        Bound::AtMost(limit) => (format!("at most {}", grouped(limit.to_string())), figure <= limit),
        Bound::Under(limit) => (format!("under {}", grouped(limit.to_string())), figure < limit),
    };
    let figure = number(Some(figure), if figure.abs() < 10.0 { 3 } else { usize::from(figure < 1_000.0) });
    [name, goal, figure, if met { "met" } else { "**missed**" }.to_owned()]
}

fn print_table<const COLUMNS: usize>(title: &str, header: [&str; COLUMNS], rows: &[[String; COLUMNS]]) {
    println!("\n### {title}\n\n{}", markdown(header, rows, true));
}

/// Padding lines the columns up in a terminal. In a file it would make every change of a width a change of all rows.
fn markdown<const COLUMNS: usize>(header: [&str; COLUMNS], rows: &[[String; COLUMNS]], padded: bool) -> String {
    let mut lines = vec![String::from("|"); 2 + rows.len()];
    for column in (0..COLUMNS).filter(|&column| rows.iter().any(|row| !row[column].is_empty())) {
        let cells = || rows.iter().map(|row| row[column].as_str());
        let widest = cells().chain([header[column]]).map(|cell| cell.chars().count()).max();
        let width = widest.filter(|_| padded).map_or(0, |width| width.max(4));
        let rule = if column == 0 { format!("{:-<width$}", "---") } else { format!("{:->width$}", "---:") };
        for (line, cell) in lines.iter_mut().zip([header[column], &rule].into_iter().chain(cells())) {
            *line += &if column == 0 { format!(" {cell:<width$} |") } else { format!(" {cell:>width$} |") };
        }
    }
    lines.join("\n")
}

/// A figure with its spread; empty where it does not apply.
pub fn cell(spread: Option<Spread>, decimals: usize) -> String {
    let Some(Spread { lowest, median, highest }) = spread else { return String::new() };
    let [lowest, median, highest] = [lowest, median, highest].map(|value| number(Some(value), decimals));
    if lowest == highest { median } else { format!("{median} ({lowest}–{highest})") }
}

/// A number, with commas between the thousands if it is whole; empty where it does not apply.
pub fn number(value: Option<f64>, decimals: usize) -> String {
    value.map_or_else(String::new, |value| grouped(format!("{value:.decimals$}")))
}

fn grouped(mut text: String) -> String {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        for position in (1..text.len().saturating_sub(2)).rev().step_by(3) {
            text.insert(position, ',');
        }
    }
    text
}
