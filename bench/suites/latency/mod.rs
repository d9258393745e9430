//! How much later a record reaches the application through the sidecar than straight from the broker.
//!
//! The two run at the same time, so that a pause of the broker or the machine falls on both. Each has a topic of its
//! own, and the producer serves them in turn. On one topic they would compete for the cores at the very moment that a
//! record arrives, and whichever the broker answered second would be charged for the other.

mod feed;

use std::time::Duration;

use self::feed::{Feed, Pace};
use super::rounds::{Figure, Rounds};
use crate::{
    Result,
    contestant::Contestant,
    report::{Bound, Report, cell, number},
    run::{Outcome, Run},
    stage::Stage,
    tools::write_back,
    topic::{Shape, Topic},
};

const OURS: &Contestant = &Contestant::OUTRIGGER;
const BASELINE: &Contestant = &Contestant::RDKAFKA;
const MEDIAN: Figure = |outcome| outcome.figure("median_ms");
const P99: Figure = |outcome| outcome.figure("p99_ms");
const PRODUCER_P99: Figure = |outcome| outcome.figure("producer_p99_ms");

const PARTITIONS: u32 = 12;
const MEASURED: Duration = Duration::from_secs(60);
/// The broker's path for small batches gets several times faster as the JVM compiles it.
const WARM_UP: Duration = Duration::from_secs(10);

pub struct Workload {
    pub name: &'static str,
    records_per_second: u64,
}

pub const WORKLOADS: &[Workload] = &[
    Workload { name: "1000-per-s", records_per_second: 1_000 },
    Workload { name: "50000-per-s", records_per_second: 50_000 },
];

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let mut rows = Vec::new();
    for workload in WORKLOADS.iter().filter(|workload| stage.options.wants_workload(workload.name)) {
        let Some(rounds) = stage.attempt(workload.name, || play(stage, workload)) else { continue };
        let pace = number(Some(workload.records_per_second as f64), 0);
        rows.extend(rounds.contestants().map(|contestant| {
            let time = |figure| cell(rounds.spread(contestant, figure), 3);
            [contestant.label.to_owned(), pace.clone(), time(MEDIAN), time(P99), time(PRODUCER_P99)]
        }));
        let [median, p99] = [MEDIAN, P99].map(|figure| rounds.excess(OURS, BASELINE, figure));
        if median.is_some() {
            rows.push(["Added".to_owned(), pace.clone(), cell(median, 3), cell(p99, 3), String::new()]);
        }
        for (name, added, goal_ms) in [("median", median, 0.1), ("99th percentile", p99, 1.0)] {
            let name = format!("Latency added at {pace} records/s: {name}, ms");
            report.target(name, added.map(|added| added.median), Bound::AtMost(goal_ms));
        }
    }
    let header = ["Consumer", "Records/s", "Median, ms", "99th percentile, ms", "Producer late, 99th percentile, ms"];
    let seconds = scale(stage, MEASURED).as_secs();
    report.table(&format!("100-byte values, {PARTITIONS} partitions, {seconds} s"), header, rows);
    Ok(())
}

fn scale(stage: &Stage, time: Duration) -> Duration {
    Duration::from_millis(stage.options.scale(time.as_millis() as u64))
}

fn play(stage: &Stage, workload: &Workload) -> Result<Rounds> {
    let pace = |time| Pace::new(workload.records_per_second, scale(stage, time));
    let contestants = [*BASELINE, *OURS];
    measure(stage, &stage.options.wanted(&contestants), pace(WARM_UP))?;
    Rounds::play_together(stage, workload.name, &contestants, |entered| measure(stage, entered, pace(MEASURED)))
}

fn measure(stage: &Stage, contestants: &[Contestant], pace: Pace) -> Result<Vec<Outcome>> {
    let shape = Shape::new(PARTITIONS, pace.records(), 100);
    let topics: Vec<_> = contestants.iter().map(|_| Topic::create(stage, shape)).collect();
    let mut feeds = topics.iter().map(|topic| Feed::open(stage, topic, pace)).collect::<Result<Vec<_>>>()?;
    write_back()?;
    let runs = contestants.iter().zip(&topics).map(|(contestant, topic)| Run::begin(stage, contestant, topic));
    let runs = runs.collect::<Result<Vec<_>>>()?;

    feed::serve_in_turn(&mut feeds)?;
    let mut outcomes = Vec::new();
    for (run, feed) in runs.into_iter().zip(feeds) {
        let late_ms = feed.close()?;
        let mut outcome = run.finish()?;
        outcome.add_figure("producer_p99_ms", late_ms);
        outcomes.push(outcome);
    }
    // The broker removes the files within the next run's lead-in.
    topics.into_iter().try_for_each(|topic| topic.delete(stage))?;
    Ok(outcomes)
}
