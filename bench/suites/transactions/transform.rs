//! How fast a backlog becomes visible outputs, when the handler does no work.

use super::{EXACTLY_ONCE, outputs::Outputs};
use crate::{
    Result,
    contestant::{Contestant, Program},
    keys::Keys,
    payload::now_ns,
    report::{Bound, Report, cell, number},
    run::{Outcome, Run},
    stage::Stage,
    suites::{
        backlog::Backlog,
        rounds::{CONSUMER_CPU, CONSUMER_RSS, RATE, Rounds, SIDECAR_CPU, SIDECAR_RSS},
    },
    topic::{Shape, Topic},
};

pub const NAME: &str = "transform";

const SHAPE: Shape = Shape { keys: Some(Keys::Uniform(100_000)), ..Shape::new(12, 1_000_000, 100) };
const SHORT_RECORDS: u64 = 60_000;

/// Each of its threads waits for the broker, so its best number of threads depends on the machine.
const PEERS: [Contestant; 3] = [
    peer("Parallel Consumer, 16 threads").with(&["maxConcurrency=16", "warmUpSeconds=5"]),
    peer("Parallel Consumer, 128 threads").with(&["maxConcurrency=128", "warmUpSeconds=5"]),
    peer("Parallel Consumer, 1,000 threads").with(&["maxConcurrency=1000", "producer.linger.ms=1", "warmUpSeconds=5"]),
];
const JAVA: Contestant = Contestant::new("Outrigger, Java library, exactly once", Program::JavaOutputs).with(&[
    "concurrency=4",
    "batch_size=500",
    "warm_up_seconds=5",
]);
const MODE_OFF: Contestant =
    Contestant::new("Outrigger, Rust client, mode off", Program::Outrigger).with(&["ordering=key"]);

const fn peer(label: &'static str) -> Contestant {
    Contestant::new(label, Program::ParallelTransactions)
}

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let backlog = Backlog::load(stage, SHAPE, Some(SHORT_RECORDS))?;
    let contestants = [&PEERS[..], &[EXACTLY_ONCE, MODE_OFF, JAVA]].concat();
    let rounds = Rounds::play(stage, NAME, &contestants, |contestant| {
        measure(stage, contestant, if contestant.program.uses_sidecar() { backlog.long() } else { backlog.short() })
    });

    let best_peer = PEERS.iter().filter_map(|peer| rounds.median(peer, RATE)).reduce(f64::max);
    let of_peer = |contestant| Some(rounds.median(contestant, RATE)? / best_peer?);
    let header = [
        "Consumer",
        "Visible outputs/s",
        "Of Parallel Consumer's best",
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
            number(of_peer(contestant), 2),
            whole(CONSUMER_CPU),
            whole(SIDECAR_CPU),
            whole(CONSUMER_RSS),
            whole(SIDECAR_RSS),
        ]
    });
    report.table(&format!("`{NAME}`: no work, 100,000 uniform keys, {backlog}"), header, rows);
    report.target("Exactly once: rate ÷ Parallel Consumer's best".into(), of_peer(&EXACTLY_ONCE), Bound::AtLeast(5.0));
    let of_mode_off = rounds.ratio((&EXACTLY_ONCE, RATE), (&MODE_OFF, RATE));
    report.target("Exactly once: rate ÷ that with the mode off".into(), of_mode_off, Bound::AtLeast(0.7));
    backlog.delete(stage)
}

fn measure(stage: &Stage, contestant: &Contestant, inputs: &Topic) -> Result<Outcome> {
    let outputs = Outputs::follow(stage, inputs.shape)?;
    let run = Run::writing_to(outputs.name(), stage, contestant, inputs)?;
    let first_ns = now_ns();
    let mut outcome = run.finish()?;
    // The contestant's own time ends with its last handler, which is before the last commit.
    outcome.add_figure("seconds", outputs.finish(stage)?.last_ns.saturating_sub(first_ns) as f64 / 1e9);
    Ok(outcome)
}
