//! The sidecar's memory when its clients are slow, and the backlog is far larger than the budget.

use std::io::Write;

use super::{
    Runs,
    clients::{Clients, Pace},
    mib,
};
use crate::{
    Result,
    payload::Payload,
    report::{Bound, Report, cell, number},
    sidecar::Sidecar,
    stage::Stage,
    suites::runs::{BEYOND_MIB, BUDGET_MIB},
    topic::{Batching, Shape, Topic},
};

/// A run ends when each client has had the records of this many seconds at its pace.
const SECONDS: u32 = 8;

pub struct Case {
    pub name: &'static str,
    title: &'static str,
    shape: Shape,
    encode: fn(Payload, &mut Vec<u8>),
    subscriptions: usize,
    /// Of each client.
    records_per_second: u32,
    /// Whether the budget is too small for a record of each partition, so that they must take turns.
    takes_turns: bool,
}

pub const BEHIND: Case = Case {
    name: "behind",
    title: "20 subscriptions that are behind, 100-byte values",
    shape: Shape::new(12, 1_200_000, 100),
    encode: |payload, value| payload.write(value),
    subscriptions: 20,
    records_per_second: 5_000,
    takes_turns: false,
};

/// A run takes two records for each partition. Those that are served first have enough to keep half of the others waiting.
pub const LARGE: Case = Case {
    name: "900kb",
    title: "900 KB values and a slow client",
    shape: Shape::new(200, 800, 900_000),
    subscriptions: 1,
    records_per_second: 50,
    takes_turns: true,
    ..BEHIND
};

pub const SHRUNK: Case = Case {
    name: "zstd-100",
    title: "JSON that zstd shrinks 100 to 1",
    shape: Shape { batching: Batching::Compressed { codec: "zstd", token_bytes: 0 }, ..Shape::new(12, 720_000, 1024) },
    encode: heartbeat,
    subscriptions: 1,
    records_per_second: 20_000,
    takes_turns: false,
};

/// A machine's report that all is well, which differs from the last one only in two numbers.
fn heartbeat(Payload { lane, sequence, .. }: Payload, value: &mut Vec<u8>) {
    let length = value.len();
    value.clear();
    let load = fastrand::Rng::with_seed(u64::from(sequence)).u32(..1_000);
    write!(value, r#"{{"host":"node-{lane}","sequence":{sequence},"load":{load},"checks":["#)
        .expect("a vector takes any write");
    while value.len() + 32 < length {
        value.extend(br#"{"state":"ok","errors":0},"#);
    }
    value.extend(b"{}]}");
    value.resize(length, b' ');
}

struct Found {
    peak_rss_mib: f64,
    /// The partitions of which a client has had no record, over all clients.
    unserved: usize,
}

impl Case {
    pub fn run(&self, stage: &Stage, report: &mut Report) -> Result {
        let shape = Shape { records: stage.options.scale(self.shape.records), ..self.shape };
        let topic = Topic::load_with(stage, shape, self.encode)?;
        let log_bytes = (shape.batching != Batching::Full).then(|| topic.log_bytes(stage)).transpose()?;
        let shrunk = log_bytes.map(|bytes| shape.records as f64 * shape.value_bytes as f64 / bytes as f64);
        let runs = Runs::play(stage, self.name, || self.measure(stage, &topic))?;

        let rss = runs.spread(|run| run.peak_rss_mib);
        let unserved = runs.spread(|run| run.unserved as f64).filter(|_| self.takes_turns);
        let header = ["Records/s of a client", "Values ÷ the log", "Sidecar peak RSS, MiB", "Partitions not served"];
        let row = [number(Some(self.records_per_second.into()), 0), number(shrunk, 0), cell(rss, 0), cell(unserved, 0)];
        report.table(&format!("`{}`: {}; {shape}", self.name, self.title), header, [row]);
        let name = format!("{}, worst run: peak RSS, MiB", self.title);
        report.target(name, rss.map(|rss| rss.highest), Bound::AtMost(BUDGET_MIB + BEYOND_MIB));
        let name = format!("{}, worst run: partitions not served", self.title);
        report.target(name, unserved.map(|unserved| unserved.highest), Bound::AtMost(0.0));
        topic.delete(stage)
    }

    fn measure(&self, stage: &Stage, topic: &Topic) -> Result<Found> {
        let sidecar = Sidecar::start(stage, &[])?;
        let clients = Clients::attach(stage, &sidecar, topic, self.subscriptions, Pace::Slow(self.records_per_second))?;
        let records = stage.options.scale(u64::from(self.records_per_second * SECONDS));
        let seen = clients.await_all(&format!("got {records} records"), |seen| seen.records >= records)?;
        let peak_rss_mib = mib(sidecar.process.peak_rss_bytes()?);
        drop(clients);
        sidecar.stop()?;
        let served = seen.iter().flat_map(|seen| seen.partitions.values()).filter(|partition| partition.records > 0);
        Ok(Found { peak_rss_mib, unserved: self.subscriptions * topic.shape.partitions as usize - served.count() })
    }
}
