//! How fast a backlog drains when the application does nothing, and at what cost in CPU and memory.

use super::rounds::{CONSUMER_CPU, CONSUMER_RSS, RATE, Rounds, SIDECAR_CPU, SIDECAR_RSS};
use crate::{
    Result,
    contestant::Contestant,
    report::{self, Bound, Targets, cell, number},
    run,
    stage::Stage,
    topic::{Shape, Topic},
};

const OURS: &Contestant = &Contestant::OUTRIGGER;
const BASELINE: &Contestant = &Contestant::RDKAFKA;

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    /// Enough records to keep the fastest contestant busy for 2 s.
    pub shape: Shape,
    peers: &'static [Contestant],
    /// The least share of rust-rdkafka's rate that Outrigger is to reach.
    rate_target: f64,
}

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "100b",
        title: "100-byte values",
        shape: Shape::new(12, 12_000_000, 100),
        peers: &[Contestant::RDKAFKA, Contestant::JAVA],
        rate_target: 0.6,
    },
    Workload {
        name: "1kib",
        title: "1 KiB values",
        shape: Shape::new(12, 3_000_000, 1024),
        peers: &[Contestant::RDKAFKA, Contestant::JAVA.with(&["max.partition.fetch.bytes=262144"])],
        rate_target: 0.75,
    },
];

pub fn run(stage: &Stage) -> Result {
    let mut targets = Targets::default();
    for workload in WORKLOADS.iter().filter(|workload| stage.options.wants_workload(workload.name)) {
        let shape = Shape { records: stage.options.scale(workload.shape.records), ..workload.shape };
        let topic = Topic::load(stage, shape)?;
        // Unmeasured, so that the first contestant does not pay for compiling the broker's fetch path.
        run::drain(stage, BASELINE, &topic)?;
        let contestants = [workload.peers, &[*OURS]].concat();
        let rounds = Rounds::play(stage, workload.name, &contestants, |it| run::drain(stage, it, &topic))?;

        let title = workload.title;
        print_table(&format!("Throughput: {title}, {shape}"), &rounds);
        let rate = rounds.ratio((OURS, RATE), (BASELINE, RATE));
        targets.add(format!("{title}: rate ÷ rust-rdkafka's"), rate, Bound::AtLeast(workload.rate_target));
        let cpu = rounds.ratio((OURS, SIDECAR_CPU), (BASELINE, CONSUMER_CPU));
        targets.add(format!("{title}: sidecar CPU per record ÷ rust-rdkafka's"), cpu, Bound::AtMost(1.5));
        let rss = rounds.spread(OURS, SIDECAR_RSS).map(|rss| rss.highest);
        targets.add(format!("{title}: sidecar peak RSS in any run, MB"), rss, Bound::Under(128.0));
    }
    targets.print("Throughput targets");
    Ok(())
}

fn print_table(title: &str, rounds: &Rounds) {
    let header = [
        "Consumer",
        "Records/s",
        "Of rust-rdkafka",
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
            number(rounds.ratio((contestant, RATE), (BASELINE, RATE)), 2),
            whole(CONSUMER_CPU),
            whole(SIDECAR_CPU),
            whole(CONSUMER_RSS),
            whole(SIDECAR_RSS),
        ]
    });
    report::table(title, header, rows);
}
