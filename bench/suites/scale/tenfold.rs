//! The sidecar's CPU per record when one thing is ten times as large, and all else stays the same.

use crate::{
    Result,
    contestant::{Contestant, Program},
    keys::Keys,
    report::{Bound, Report, cell, number},
    run,
    stage::Stage,
    suites::rounds::{Rounds, SIDECAR_CPU},
    topic::{Shape, Topic},
};

const BASE: Contestant = Contestant::new("base", Program::Outrigger);
const TENFOLD: Contestant = Contestant::new("tenfold", Program::Outrigger);
const KEY_ORDER: &[&str] = &["ordering=key"];

/// Enough for some fifty ticks of the kernel's CPU clock.
const SHAPE: Shape = Shape::new(12, 1_500_000, 100);

struct Pair {
    what: &'static str,
    base: (Contestant, Shape),
    tenfold: (Contestant, Shape),
    /// How much of it the base has.
    amount: fn(&Shape) -> u64,
}

const PAIRS: [Pair; 4] = [
    Pair {
        what: "backlog",
        base: (BASE, SHAPE),
        tenfold: (TENFOLD, Shape { records: 10 * SHAPE.records, ..SHAPE }),
        amount: |shape| shape.records,
    },
    Pair {
        what: "partitions",
        base: (BASE, Shape { records: 3_000_000, ..SHAPE }),
        tenfold: (TENFOLD, Shape { partitions: 10 * SHAPE.partitions, records: 3_000_000, ..SHAPE }),
        amount: |shape| shape.partitions.into(),
    },
    Pair {
        what: "keys",
        base: (BASE.with(KEY_ORDER), Shape { keys: Some(Keys::Uniform(10_000)), ..SHAPE }),
        tenfold: (TENFOLD.with(KEY_ORDER), Shape { keys: Some(Keys::Uniform(100_000)), ..SHAPE }),
        amount: |shape| shape.lanes().into(),
    },
    Pair {
        what: "streams",
        base: (BASE, Shape { records: 3_000_000, ..SHAPE }),
        tenfold: (TENFOLD.with(&["streams=10"]), Shape { records: 3_000_000, ..SHAPE }),
        amount: |_| 1,
    },
];

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let mut rows = Vec::new();
    for Pair { what, base, tenfold, amount } in PAIRS {
        let load = |shape: Shape| Topic::load(stage, Shape { records: stage.options.scale(shape.records), ..shape });
        let (first, second) = (load(base.1)?, (tenfold.1 != base.1).then(|| load(tenfold.1)).transpose()?);
        let rounds = Rounds::play(stage, what, &[base.0, tenfold.0], |case| {
            run::drain(stage, case, second.as_ref().filter(|_| case.label == TENFOLD.label).unwrap_or(&first))
        });

        let from = number(Some(amount(&first.shape) as f64), 0);
        let [before, after] = [BASE, TENFOLD].map(|case| cell(rounds.spread(&case, SIDECAR_CPU), 0));
        rows.push([format!("The {what}"), from, before, after]);
        let growth = rounds.ratio((&TENFOLD, SIDECAR_CPU), (&BASE, SIDECAR_CPU));
        report.target(format!("CPU per record at ten times the {what}: ÷ the base's"), growth, Bound::AtMost(1.3));
        second.into_iter().chain([first]).try_for_each(|topic| topic.delete(stage))?;
    }
    let header = ["What grows", "From", "At the base", "At ten times"];
    report.table("Sidecar CPU in ns/record, 100-byte values", header, rows);
    Ok(())
}
