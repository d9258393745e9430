//! The sums over all rounds, as a Markdown table.

use std::time::Duration;

use super::{
    judge::Breach,
    plan::{Fault, Mishap, PROTOCOLS},
    round::Findings,
};
use crate::faults::report::count;

/// The name of a figure, and how to get it from a round.
type Row = (&'static str, Box<dyn Fn(&Findings) -> usize>);

fn row(name: &'static str, figure: impl Fn(&Findings) -> usize + 'static) -> Row {
    (name, Box::new(figure))
}

/// What must have happened with the mode on.
fn work() -> Vec<Row> {
    let mut rows = vec![
        row("Rounds", |_| 1),
        row("Inputs", |round| round.inputs),
        row("Outputs", |round| round.outputs),
        row("Dead letters", |round| round.dead_letters),
        row("Inputs with an output that the topic refuses", |round| round.too_large),
        row("Retries", |round| round.retries),
        row("Inputs that were acked more than once", |round| round.acked_again),
    ];
    rows.extend(Mishap::ALL.map(|(kind, name)| row(name, move |round| count(&round.mishaps, kind))));
    rows.extend(Fault::ALL.map(|(kind, name)| row(name, move |round| count(&round.faults, kind))));
    rows
}

fn breaches() -> Vec<Row> {
    let mut rows = vec![row("Late EndTxn requests that the broker obeyed", |round| round.obeyed_late)];
    rows.extend(
        Breach::ALL.map(|(kind, name)| row(name, move |round| round.verdict.get(&kind).map_or(0, |all| all.len()))),
    );
    rows
}

pub struct Report(pub Vec<Findings>);

impl Report {
    /// A run that did not do all that it set out to has shown too little, and fails too.
    pub fn failures(&self) -> Vec<String> {
        let found = self.0.iter().flat_map(|round| round.failures.iter().cloned());
        let missing = work().into_iter().filter(|row| self.sum(row, |round| round.exactly_once) == 0);
        found.chain(missing.map(|(name, _)| format!("never happened: {name}"))).collect()
    }

    pub fn table(&self, seed: u64, length: Duration) -> String {
        let line = |row: Row| {
            let on = |protocol| self.sum(&row, |round| round.exactly_once && round.protocol == protocol);
            let ([classic, consumer], off) = (PROTOCOLS.map(on), self.sum(&row, |round| !round.exactly_once));
            format!("| {} | {classic} | {consumer} | {off} |\n", row.0)
        };
        let lines: String = work().into_iter().chain(breaches()).map(line).collect();
        let minutes = length.as_secs_f64() / 60.0;
        format!("| Seed {seed}: {minutes:.1} minutes | Classic | KIP-848 | Mode off |\n|---|--:|--:|--:|\n{lines}")
    }

    fn sum(&self, (_, figure): &Row, chosen: impl Fn(&Findings) -> bool) -> usize {
        self.0.iter().filter(|round| chosen(round)).map(figure).sum()
    }
}
