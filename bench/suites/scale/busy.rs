//! The rate of one partition with a backlog, alone and among partitions that have no records.
//!
//! A broker holds a fetch that names only idle partitions for `fetch.wait.max.ms`. The busy one must not wait behind it.

use crate::{
    Result,
    contestant::{Contestant, Program},
    report::{Bound, Report, cell, number},
    run,
    stage::Stage,
    suites::rounds::{MILLIONS, RATE, Rounds},
    topic::{Shape, Topic},
};

/// The idle partitions are in topics of their own, so that every case reads the very same log.
const IDLE_TOPICS: [(&str, u32); 2] = [("idle-11", 11), ("idle-99", 99)];
const ALONE: Contestant = Contestant::new("Alone", Program::Outrigger);
const AMONG_IDLE: [Contestant; 2] = [
    Contestant::new("Among 11 idle", Program::Outrigger).with(&["also_topic=idle-11"]),
    Contestant::new("Among 99 idle", Program::Outrigger).with(&["also_topic=idle-99"]),
];

const SIZES: [(&str, Shape); 2] =
    [("100 bytes", Shape::new(1, 3_000_000, 100)), ("1 KiB", Shape::new(1, 900_000, 1024))];

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let idle = IDLE_TOPICS.map(|(name, partitions)| Topic::named(stage, name.into(), Shape::new(partitions, 0, 0)));
    let mut rows = Vec::new();
    for (size, shape) in SIZES {
        let topic = Topic::load(stage, Shape { records: stage.options.scale(shape.records), ..shape })?;
        // Unmeasured, so that the first case does not pay for compiling the broker's fetch path.
        run::drain(stage, &ALONE, &topic)?;
        let cases = [ALONE, AMONG_IDLE[0], AMONG_IDLE[1]];
        let rounds = Rounds::play(stage, &format!("busy, {size}"), &cases, |case| run::drain(stage, case, &topic));

        let [alone, few, many] = cases.map(|case| cell(rounds.spread(&case, MILLIONS), 2));
        rows.push([size.to_owned(), number(Some(topic.shape.records as f64), 0), alone, few, many]);
        let [among_few, among_many] = AMONG_IDLE.map(|case| rounds.ratio((&case, RATE), (&ALONE, RATE)));
        let worse = among_few.zip(among_many).map(|(few, many)| few.min(many));
        let name = format!("One busy partition among 11 or 99 idle, {size}: the lower rate ÷ its rate alone");
        report.target(name, worse, Bound::AtLeast(0.7));
        topic.delete(stage)?;
    }
    let header = ["Values", "Records", ALONE.label, AMONG_IDLE[0].label, AMONG_IDLE[1].label];
    report.table("One busy partition, in million records/s", header, rows);
    idle.into_iter().try_for_each(|topic| topic.delete(stage))
}
