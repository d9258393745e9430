//! A sidecar that a broker's quota already holds back gains more partitions, which must start and get their share.
//!
//! Three sidecars share a group. Two of them take no records, and then leave their partitions to the third.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{
    Runs,
    clients::{Clients, Pace, Partition},
};
use crate::{
    Result,
    report::{Bound, Report, cell},
    sidecar::Sidecar,
    stage::Stage,
    topic::{Shape, Topic},
};

const BYTES_PER_SECOND: u32 = 200_000;
/// No partition can run out, even if it has the whole quota for a whole run.
const SHAPE: Shape = Shape::new(12, 180_000, 1024);
/// Java's default. The quota allows only a few of the usual backlog's batches in a second.
const SMALL_BATCHES: &[(&str, &str)] = &[("batch.size", "16384")];
const OWNED_AT_FIRST: usize = 4;
const GAINED: usize = 8;
/// A broker lets a client have ten seconds' worth at once. In this time the sidecar has used that up.
const LEAD_IN: Duration = Duration::from_secs(2);
/// Twice the time over which a broker measures a client's rate.
const WATCHED: Duration = Duration::from_secs(22);

struct Found {
    /// How many of the gained partitions gave a record.
    started: usize,
    /// The longest time from a partition's assignment to its first record, or to the end of the run if it gave none.
    start_seconds: f64,
    /// The gained partitions' part of the records, over the part that they are of the partitions.
    share: f64,
    /// The same for the one of them that gave the fewest.
    least_share: f64,
    kb_per_second: f64,
    called_unreachable: bool,
}

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let topic = Topic::create(stage, SHAPE);
    topic.write_full(stage, SMALL_BATCHES, |payload, value| payload.write(value))?;
    let runs = Runs::play(stage, "quota", || measure(stage, &topic))?;

    let (start, share) = (runs.spread(|run| run.start_seconds), runs.spread(|run| run.share));
    let least_share = runs.spread(|run| run.least_share);
    let unreachable = runs.0.iter().filter(|run| run.called_unreachable).count();
    let header = [
        "Gained partitions that started",
        "The last after, s",
        "Their share ÷ an even one",
        "That of the least served",
        "KB/s of all",
        "Runs that called the brokers unreachable",
    ];
    let row = [
        cell(runs.spread(|run| run.started as f64), 0),
        cell(start, 1),
        cell(share, 2),
        cell(least_share, 2),
        cell(runs.spread(|run| run.kb_per_second), 0),
        unreachable.to_string(),
    ];
    let quota = format!("{} KB/s", BYTES_PER_SECOND / 1000);
    let title =
        format!("`quota`: {quota}, in the {WATCHED:?} after {OWNED_AT_FIRST} partitions are joined by {GAINED}");
    report.table(&title, header, [row]);
    let name = |what| format!("{GAINED} more partitions under a quota of {quota}, worst run: {what}");
    report.target(name("seconds until all have started"), start.map(|start| start.highest), Bound::AtMost(10.0));
    report.target(name("their share ÷ an even one"), share.map(|share| share.lowest), Bound::AtLeast(0.8));
    let least_share = least_share.map(|share| share.lowest);
    report.target(name("the share of the least served ÷ an even one"), least_share, Bound::AtLeast(0.5));
    let name = "Runs under a quota in which the brokers were called unreachable";
    report.target(name.into(), Some(unreachable as f64), Bound::AtMost(0.0));
    topic.delete(stage)
}

fn measure(stage: &Stage, topic: &Topic) -> Result<Found> {
    // A new client id, so that no run inherits the debt of the one before.
    let (client_id, group) = (stage.fresh_name("limited"), [stage.fresh_name("group")]);
    let limit = format!("consumer_byte_rate={BYTES_PER_SECOND}");
    let entity = ["--entity-type", "clients", "--entity-name", &client_id];
    stage.kafka.tool("ConfigCommand", &[&["--alter", "--add-config", &limit], &entity[..]].concat());

    let mut others = Vec::new();
    for _ in 0..GAINED / OWNED_AT_FIRST {
        let other = Sidecar::start(stage, &["-X", "heartbeat.interval.ms=200"])?;
        let client = Clients::join(&other, topic, &group, Pace::Closed)?;
        client.await_all("got partitions", |seen| !seen.partitions.is_empty())?;
        others.push((other, client));
    }
    let sidecar = Sidecar::start(stage, &["-X", &format!("client.id={client_id}")])?;
    let client = Clients::join(&sidecar, topic, &group, Pace::Fast)?;
    client.await_all("got its first partitions", |seen| seen.partitions.len() == OWNED_AT_FIRST && seen.records > 0)?;
    thread::sleep(LEAD_IN);

    let left = Instant::now();
    for (other, client) in others {
        drop(client);
        other.stop()?;
    }
    let all = OWNED_AT_FIRST + GAINED;
    let before = client.await_all("got all partitions", |seen| seen.partitions.len() == all)?.remove(0);
    let began = Instant::now();
    thread::sleep(if stage.options.quick { WATCHED / 2 } else { WATCHED });
    let (after, ended) = (client.seen()?.remove(0), Instant::now());
    drop(client);
    sidecar.stop()?;

    let gained: Vec<_> = after.partitions.iter().filter(|(_, partition)| partition.assigned > left).collect();
    if gained.len() != GAINED {
        return Err(format!("the sidecar gained {} partitions, not {GAINED}", gained.len()).into());
    }
    let waited = |partition: &Partition| partition.first_record.unwrap_or(ended) - partition.assigned;
    let of_gained = || gained.iter().map(|(number, now)| now.records - before.partitions[number].records);
    let of_all = after.records - before.records;
    let even = of_all.max(1) as f64 / all as f64;
    Ok(Found {
        started: gained.iter().filter(|(_, partition)| partition.first_record.is_some()).count(),
        start_seconds: gained.iter().map(|(_, partition)| waited(partition)).max().unwrap_or_default().as_secs_f64(),
        share: of_gained().sum::<u64>() as f64 / GAINED as f64 / even,
        least_share: of_gained().min().unwrap_or_default() as f64 / even,
        kb_per_second: of_all as f64 * SHAPE.value_bytes as f64 / 1e3 / (ended - began).as_secs_f64(),
        called_unreachable: after.notices.contains("BROKERS_UNREACHABLE"),
    })
}
