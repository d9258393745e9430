//! Work on many keys at once, in order per key.
//!
//! Keys repeat in every workload: with all keys distinct, order costs nothing and proves nothing.

use super::{
    backlog::Backlog,
    rounds::{CONSUMER_CPU, CONSUMER_RSS, Figure, RATE, Rounds, SIDECAR_CPU, SIDECAR_RSS},
};
use crate::{
    Result,
    contestant::{Contestant, Program},
    keys::Keys,
    payload::Payload,
    report::{Bound, Report, cell, number},
    run,
    stage::Stage,
    topic::{Shape, Topic},
};

const PEER: Contestant = Contestant::new("Parallel Consumer", Program::ParallelConsumer);
const RUST: Contestant = Contestant::OUTRIGGER.with(&["ordering=key"]);
const RUST_64_PER_KEY: Contestant = Contestant::new("Outrigger, Rust client, max_per_key 64", Program::Outrigger)
    .with(&["ordering=key", "max_per_key=64"]);
const PYTHON: Contestant = Contestant::new("Outrigger, Python library", Program::PythonKeys);
const PROSODY: Contestant = Contestant::new("Prosody, Python", Program::Prosody);

const SECONDS: Figure = |outcome| outcome.figure("seconds");
const WORK_SECONDS: Figure = |outcome| outcome.figure("work_seconds");
const WORK_MS_PER_RECORD: Figure = |outcome| Some(WORK_SECONDS(outcome)? * 1e3 / outcome.records as f64);

pub struct Workload {
    pub name: &'static str,
    title: &'static str,
    pub shape: Shape,
    /// The records of a shorter topic, for the peer and for Python.
    short_records: Option<u64>,
    peer: Contestant,
    /// With the records of a topic of its own, since it reads only JSON values and text keys.
    prosody: Option<(Contestant, u64)>,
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
        shape: Shape { keys: Some(Keys::Uniform(100_000)), ..Shape::new(12, 2_400_000, 100) },
        short_records: Some(600_000),
        peer: PEER.with(&["maxConcurrency=2", "batchSize=100", "messageBufferSize=20000"]),
        prosody: None,
        measure: Measure::Rate,
        ours: &[(RUST, 15.0)],
    },
    // Few records, because the peer is slow here: a twelfth of them have the first key, and its control loop, which
    // hands out one record of a key per turn, sleeps 1 ms in each.
    Workload {
        name: "zipf",
        title: "no work, 100,000 Zipf keys",
        shape: Shape { keys: Some(Keys::Zipf(100_000)), ..Shape::new(12, 300_000, 100) },
        short_records: Some(30_000),
        peer: PEER.with(&["maxConcurrency=2", "batchSize=100", "messageBufferSize=10000"]),
        prosody: None,
        measure: Measure::Rate,
        ours: &[(RUST, 3.0), (RUST_64_PER_KEY, 10.0)],
    },
    Workload {
        name: "100-at-once",
        title: "0 to 5 ms of work, 1,000 keys, 100 at once",
        shape: Shape { keys: Some(Keys::Uniform(1_000)), work_us: (0, 5_000), ..Shape::new(1, 10_000, 100) },
        short_records: None,
        peer: PEER.with(&["maxConcurrency=100", "batchSize=1", "messageBufferSize=10000"]),
        prosody: Some((PROSODY.with(&["max_concurrency=100", "max_uncommitted=2000"]), 10_000)),
        measure: Measure::Time { concurrency: 100 },
        ours: &[(RUST.with(&["ordering=key", "max_records=100"]), 1.3)],
    },
    Workload {
        name: "1000-at-once",
        title: "10 ms of work, 10,000 keys, 1,000 at once",
        shape: Shape { keys: Some(Keys::Uniform(10_000)), work_us: (10_000, 10_000), ..Shape::new(12, 200_000, 100) },
        short_records: Some(100_000),
        peer: PEER.with(&["maxConcurrency=1000", "batchSize=1", "messageBufferSize=20000"]),
        prosody: Some((PROSODY.with(&["max_concurrency=1000", "max_uncommitted=2000"]), 20_000)),
        measure: Measure::Time { concurrency: 1_000 },
        ours: &[(RUST.with(&["ordering=key", "max_records=1000"]), 1.15), (PYTHON.with(&["concurrency=1000"]), 2.0)],
    },
];

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let mut peak_rss = None;
    for workload in WORKLOADS.iter().filter(|workload| stage.options.wants_workload(workload.name)) {
        let backlog = Backlog::load(stage, workload.shape, workload.short_records)?;
        let prosody = workload.prosody.filter(|_| stage.options.wants_program(Program::Prosody));
        let json = prosody.map(|(_, records)| load_json(stage, workload.shape, records)).transpose()?;
        let peers = [workload.peer].into_iter().chain(prosody.map(|(contestant, _)| contestant));
        let contestants: Vec<_> = peers.chain(workload.ours.iter().map(|ours| ours.0)).collect();
        let rounds = Rounds::play(stage, workload.name, &contestants, |contestant| {
            let topic = match (contestant.program, &json) {
                (Program::Outrigger, _) => backlog.long(),
                (Program::Prosody, Some(json)) => json,
                _ => backlog.short(),
            };
            run::drain(stage, contestant, topic)
        });

        add_table(report, workload, &backlog, &rounds);
        for (contestant, target) in workload.ours {
            let name = format!("{}; {}", workload.name, contestant.label);
            let (what, bound) = match workload.measure {
                Measure::Rate => ("rate ÷ Parallel Consumer's", Bound::AtLeast(*target)),
                Measure::Time { .. } => ("time ÷ the ideal", Bound::AtMost(*target)),
            };
            report.target(format!("{name}: {what}"), workload.ratio(&rounds, contestant), bound);
        }
        let peaks = contestants.iter().filter_map(|contestant| rounds.spread(contestant, SIDECAR_RSS));
        peak_rss = peaks.map(|rss| rss.highest).chain(peak_rss).reduce(f64::max);
        backlog.delete(stage)?;
        if let Some(json) = json {
            json.delete(stage)?;
        }
    }
    report.target("Sidecar peak RSS in any run, MB".into(), peak_rss, Bound::Under(128.0));
    Ok(())
}

fn load_json(stage: &Stage, shape: Shape, records: u64) -> Result<Topic> {
    let shape = Shape { records: stage.options.scale(records), text_keys: true, ..shape };
    Topic::load_with(stage, shape, Payload::write_json)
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

fn add_table(report: &mut Report, workload: &Workload, backlog: &Backlog, rounds: &Rounds) {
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
        [
            contestant.label.to_owned(),
            whole(RATE),
            number(workload.ratio(rounds, contestant), 2),
            number(rounds.median(contestant, WORK_MS_PER_RECORD).filter(|_| has_work), 2),
            whole(CONSUMER_CPU),
            whole(SIDECAR_CPU),
            whole(CONSUMER_RSS),
            whole(SIDECAR_RSS),
        ]
    });
    report.table(&format!("`{}`: {}, {backlog}", workload.name, workload.title), header, rows);
}
