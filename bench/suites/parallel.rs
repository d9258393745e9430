//! Work on many keys at once, in order per key.
//!
//! Keys repeat in every workload: with all keys distinct, order costs nothing and proves nothing.

use super::rounds::{CONSUMER_CPU, CONSUMER_RSS, Figure, RATE, Rounds, SIDECAR_CPU, SIDECAR_RSS};
use crate::{
    Result,
    contestant::{Contestant, Program},
    keys::Keys,
    report::{self, Bound, Targets, cell, number},
    run,
    stage::Stage,
    topic::{Shape, Topic},
};

const PEER: Contestant = Contestant::new("Parallel Consumer", Program::ParallelConsumer);
const RUST: Contestant = Contestant::OUTRIGGER.with(&["ordering=key"]);
const RUST_64_PER_KEY: Contestant = Contestant::new("Outrigger, Rust client, max_per_key 64", Program::Outrigger)
    .with(&["ordering=key", "max_per_key=64"]);
const PYTHON: Contestant = Contestant::new("Outrigger, Python example", Program::Python);

const SECONDS: Figure = |outcome| outcome.figure("seconds");
const WORK_SECONDS: Figure = |outcome| outcome.figure("work_seconds");

pub struct Workload {
    pub name: &'static str,
    title: &'static str,
    shape: Shape,
    peer: Contestant,
    measure: Measure,
    /// Each with its target, in the unit of `measure`.
    ours: &'static [(Contestant, f64)],
}

enum Measure {
    /// The rate, in multiples of the peer's.
    Rate,
    /// The time, in multiples of the ideal: the work time that the contestant measured, divided by the concurrency.
    Time { concurrency: u32 },
}

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "uniform",
        title: "no work, 100,000 uniform keys",
        shape: Shape { keys: Some(Keys::Uniform(100_000)), ..Shape::new(12, 1_000_000, 100) },
        peer: PEER.with(&["maxConcurrency=2", "batchSize=100", "messageBufferSize=20000"]),
        measure: Measure::Rate,
        ours: &[(RUST, 10.0)],
    },
    // Few records, because the peer is slow here: a twelfth of them have the first key, and its control loop, which
    // hands out one record of a key per turn, sleeps 1 ms in each.
    Workload {
        name: "zipf",
        title: "no work, 100,000 Zipf keys",
        shape: Shape { keys: Some(Keys::Zipf(100_000)), ..Shape::new(12, 100_000, 100) },
        peer: PEER.with(&["maxConcurrency=2", "batchSize=100", "messageBufferSize=10000"]),
        measure: Measure::Rate,
        ours: &[(RUST, 3.0), (RUST_64_PER_KEY, 10.0)],
    },
    Workload {
        name: "100-at-once",
        title: "0 to 5 ms of work, 1,000 keys, 100 at once",
        shape: Shape { keys: Some(Keys::Uniform(1_000)), work_us: (0, 5_000), ..Shape::new(1, 10_000, 100) },
        peer: PEER.with(&["maxConcurrency=100", "batchSize=1", "messageBufferSize=10000"]),
        measure: Measure::Time { concurrency: 100 },
        ours: &[(RUST.with(&["ordering=key", "max_records=100"]), 1.3)],
    },
    Workload {
        name: "1000-at-once",
        title: "10 ms of work, 10,000 keys, 1,000 at once",
        shape: Shape { keys: Some(Keys::Uniform(10_000)), work_us: (10_000, 10_000), ..Shape::new(12, 200_000, 100) },
        peer: PEER.with(&["maxConcurrency=1000", "batchSize=1", "messageBufferSize=20000"]),
        measure: Measure::Time { concurrency: 1_000 },
        ours: &[(RUST.with(&["ordering=key", "max_records=1000"]), 1.15), (PYTHON.with(&["concurrency=1000"]), 2.0)],
    },
];

pub fn run(stage: &Stage) -> Result {
    let mut targets = Targets::default();
    for workload in WORKLOADS.iter().filter(|workload| stage.options.wants_workload(workload.name)) {
        let shape = Shape { records: stage.options.scale(workload.shape.records), ..workload.shape };
        let topic = Topic::load(stage, shape)?;
        let contestants: Vec<_> = [workload.peer].into_iter().chain(workload.ours.iter().map(|ours| ours.0)).collect();
        let rounds = Rounds::play(stage, workload.name, &contestants, |it| run::drain(stage, it, &topic))?;

        print_table(workload, &shape, &rounds);
        for (contestant, target) in workload.ours {
            let name = format!("{}; {}", workload.name, contestant.label);
            let (what, bound) = match workload.measure {
                Measure::Rate => ("rate ÷ Parallel Consumer's", Bound::AtLeast(*target)),
                Measure::Time { .. } => ("time ÷ the ideal", Bound::AtMost(*target)),
            };
            targets.add(format!("{name}: {what}"), workload.ratio(&rounds, contestant), bound);
        }
        let peaks = contestants.iter().filter_map(|contestant| rounds.spread(contestant, SIDECAR_RSS));
        let rss = peaks.map(|rss| rss.highest).reduce(f64::max);
        targets.add(format!("{}: sidecar peak RSS in any run, MB", workload.name), rss, Bound::Under(128.0));
    }
    targets.print("Key order targets");
    Ok(())
}

impl Workload {
    fn ratio(&self, rounds: &Rounds, contestant: &Contestant) -> Option<f64> {
        match self.measure {
            Measure::Rate => rounds.ratio((contestant, RATE), (&self.peer, RATE)),
            Measure::Time { concurrency } => {
                Some(rounds.ratio((contestant, SECONDS), (contestant, WORK_SECONDS))? * f64::from(concurrency))
            }
        }
    }
}

fn print_table(workload: &Workload, shape: &Shape, rounds: &Rounds) {
    let records = shape.records as f64;
    let (ratio, has_work) = match workload.measure {
        Measure::Rate => ("Of Parallel Consumer", false),
        Measure::Time { .. } => ("Time ÷ ideal", true),
    };
    let header = [
        "Consumer",
        "Records/s",
        ratio,
        // A busy client wakes late from its sleeps, which lengthens its ideal. This column shows by how much.
        "Measured work, ms/record",
        "Client CPU, ns/record",
        "Sidecar CPU, ns/record",
        "Client peak RSS, MB",
        "Sidecar peak RSS, MB",
    ];
    let rows = rounds.contestants().map(|contestant| {
        let whole = |figure| cell(rounds.spread(contestant, figure), 0);
        let work_seconds = rounds.median(contestant, WORK_SECONDS).filter(|_| has_work);
        [
            contestant.label.to_owned(),
            whole(RATE),
            number(workload.ratio(rounds, contestant), 2),
            number(work_seconds.map(|seconds| seconds * 1e3 / records), 2),
            whole(CONSUMER_CPU),
            whole(SIDECAR_CPU),
            whole(CONSUMER_RSS),
            whole(SIDECAR_RSS),
        ]
    });
    report::table(&format!("Key order (`{}`): {}, {shape}", workload.name, workload.title), header, rows);
}
