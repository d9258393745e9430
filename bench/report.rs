//! Prints results as Markdown, on stdout.

use std::{fs, thread};

use crate::{options::Options, stats::Spread};

pub fn introduce(options: &Options) {
    let cores = thread::available_parallelism().map_or(0, usize::from);
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find(|line| line.starts_with("model name")).and_then(|line| line.split_once(": "));
    println!("{cores} cores ({}), shared with the broker.", model.map_or("unknown model", |(_, model)| model));
    println!("Runs of each: {}. A cell gives the median, then the lowest and highest.", options.runs());
    if options.quick {
        println!("**A quick run: too short to quote.**");
    }
    let changed = [options.sidecar_args.as_slice(), &options.settings].concat();
    if !changed.is_empty() {
        println!("**Not the usual settings: `{}`.**", changed.join(" "));
    }
}

/// Prints a table whose first column holds names and the others numbers. Without rows it prints nothing.
pub fn table<const COLUMNS: usize>(
    title: &str,
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) {
    let rows: Vec<_> = rows.into_iter().collect();
    if rows.is_empty() {
        return;
    }
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).fold(header[column].len(), usize::max)
    });
    let rule = std::array::from_fn(|column| "-".repeat(widths[column] - 1) + if column == 0 { "-" } else { ":" });
    println!("\n### {title}\n");
    for row in [header.map(String::from), rule].iter().chain(&rows) {
        print!("| {:<1$} |", row[0], widths[0]);
        for (cell, width) in row.iter().zip(widths).skip(1) {
            print!(" {cell:>width$} |");
        }
        println!();
    }
}

/// A figure with its spread; empty where it does not apply.
pub fn cell(spread: Option<Spread>, decimals: usize) -> String {
    let Some(Spread { lowest, median, highest }) = spread else { return String::new() };
    let [lowest, median, highest] = [lowest, median, highest].map(|value| number(Some(value), decimals));
    if lowest == highest { median } else { format!("{median} ({lowest}–{highest})") }
}

/// A number, with commas between the thousands if it is whole; empty where it does not apply.
pub fn number(value: Option<f64>, decimals: usize) -> String {
    let Some(value) = value else { return String::new() };
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 && value > 0.0 {
        for position in (1..text.len().saturating_sub(2)).rev().step_by(3) {
            text.insert(position, ',');
        }
    }
    text
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

/// The targets of one suite, with what was measured for each.
#[derive(Default)]
pub struct Targets(Vec<[String; 4]>);

impl Targets {
    /// A target without a figure is left out: the options excluded a contestant that it needs.
    pub fn add(&mut self, name: String, figure: Option<f64>, bound: Bound) {
        let Some(figure) = figure else { return };
        let (goal, met) = match bound {
            Bound::AtLeast(limit) => (format!("at least {limit}"), figure >= limit),
            Bound::AtMost(limit) => (format!("at most {limit}"), figure <= limit),
            Bound::Under(limit) => (format!("under {limit}"), figure < limit),
        };
        let figure = number(Some(figure), if figure < 10.0 { 3 } else { 1 });
        self.0.push([name, goal, figure, if met { "met" } else { "**missed**" }.to_owned()]);
    }

    pub fn print(self, title: &str) {
        table(title, ["Target", "Goal", "Measured", "Result"], self.0);
    }
}
