//! How much later a record reaches the application through the sidecar than straight from the broker.

use std::{thread, time::Duration};

use super::rounds::{Figure, Rounds};
use crate::{
    Result,
    contestant::Contestant,
    payload::now_ns,
    report::{self, Bound, Targets, cell, number},
    run::{self, Outcome},
    stage::Stage,
    topic::{PROMPT, Shape, Topic, Writer},
};

const OURS: &Contestant = &Contestant::OUTRIGGER;
const BASELINE: &Contestant = &Contestant::RDKAFKA;
const MEDIAN: Figure = |outcome| outcome.figure("median_ms");
const P99: Figure = |outcome| outcome.figure("p99_ms");

const PARTITIONS: u32 = 12;
/// Each run starts with this many seconds of records that are not measured, while its partitions start up.
const LEAD_IN_SECONDS: u64 = 1;

pub struct Workload {
    pub name: &'static str,
    records_per_second: u64,
    seconds: u64,
    /// The most that Outrigger is to add at the median.
    median_target_ms: f64,
}

pub const WORKLOADS: &[Workload] =
    &[Workload { name: "1000-per-s", records_per_second: 1_000, seconds: 10, median_target_ms: 0.25 }];

pub fn run(stage: &Stage) -> Result {
    let mut targets = Targets::default();
    for workload in WORKLOADS.iter().filter(|workload| stage.options.wants_workload(workload.name)) {
        // Unmeasured: the broker's path for single records gets several times faster as the JVM compiles it.
        measure(stage, BASELINE, &Workload { records_per_second: 5_000, ..*workload })?;
        let rounds = Rounds::play(stage, workload.name, &[*BASELINE, *OURS], |it| measure(stage, it, workload))?;

        let added = |contestant, figure| Some(rounds.median(contestant, figure)? - rounds.median(BASELINE, figure)?);
        let pace = number(Some(workload.records_per_second as f64), 0);
        let header = ["Consumer", "Median, ms", "Added", "99th percentile, ms", "Added"];
        let rows = rounds.contestants().map(|contestant| {
            let time = |figure| cell(rounds.spread(contestant, figure), 3);
            let added = |figure| number(added(contestant, figure).filter(|_| contestant.program.uses_sidecar()), 3);
            [contestant.label.to_owned(), time(MEDIAN), added(MEDIAN), time(P99), added(P99)]
        });
        report::table(&format!("Latency: {pace} records/s, 100-byte values, {PARTITIONS} partitions"), header, rows);
        let name = format!("{pace} records/s: latency added at the median, ms");
        targets.add(name, added(OURS, MEDIAN), Bound::AtMost(workload.median_target_ms));
    }
    targets.print("Latency targets");
    Ok(())
}

fn measure(stage: &Stage, contestant: &Contestant, workload: &Workload) -> Result<Outcome> {
    let lead_in = LEAD_IN_SECONDS * workload.records_per_second;
    let paced = lead_in + stage.options.scale(workload.seconds * workload.records_per_second);
    let topic = Topic::create(stage, Shape::new(PARTITIONS, 1 + paced, 100));
    let mut writer = topic.writer(stage, PROMPT)?;
    // The arrival of this record shows that the consumer has joined its group.
    writer.send(0)?;
    writer.flush()?;
    run::follow(stage, contestant, &topic, || pace(&mut writer, workload.records_per_second, paced, lead_in))
}

/// Stamps each record with the time at which it was due, not that at which it left. A stall that holds up the producer
/// then counts against every record that it delayed.
fn pace(writer: &mut Writer, records_per_second: u64, records: u64, lead_in: u64) -> Result {
    let start_ns = now_ns();
    for index in 0..records {
        let due_ns = start_ns + index * 1_000_000_000 / records_per_second;
        thread::sleep(Duration::from_nanos(due_ns.saturating_sub(now_ns())));
        writer.send(if index < lead_in { 0 } else { due_ns })?;
    }
    writer.flush()
}
