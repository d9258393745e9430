//! One contestant reads one topic in a new group, and is measured and checked.
//!
//! Whatever its language, a consumer takes the arguments `ADDRESS GROUP TOPIC LANES RECORDS [KEY=VALUE]...`, fails if a
//! record is out of order, and prints three lines:
//!
//! 1. `first`, on its first record;
//! 2. `last`, when it has dealt with its last one;
//! 3. `figures` and a JSON object of numbers. `seconds` is the time between the other two.
//!
//! It then stays until it is killed, because a process that has ended no longer shows its peak memory.

use std::{collections::HashMap, time::Duration};

use crate::{
    Result, contestant::Contestant, process::Process, sidecar::Sidecar, stage::Stage, topic::Topic,
    zookeeper::ZooKeeper,
};

/// Who coordinates a sidecar's group, and keeps its offsets.
#[derive(Clone, Copy)]
pub enum Coordinator<'a> {
    /// The broker, under the sidecar's default protocol.
    Default,
    Classic,
    ZooKeeper(&'a ZooKeeper),
}

impl Coordinator<'_> {
    fn start_sidecar(self, stage: &Stage, registry: Option<&str>) -> Result<Sidecar> {
        let registry: Vec<_> = registry.into_iter().flat_map(|url| ["--schema-registry", url]).collect();
        let start = |args: &[&str]| Sidecar::start(stage, &[args, &registry].concat());
        match self {
            Self::Default => start(&[]),
            Self::Classic => start(&["--group-protocol", "classic"]),
            Self::ZooKeeper(server) => start(&["--group-protocol", "zookeeper", "--zookeeper", &server.address()]),
        }
    }

    fn check_committed(self, stage: &Stage, topic: &Topic, group: &str) -> Result {
        let Self::ZooKeeper(server) = self else { return topic.check_committed(stage, group) };
        let session = server.session();
        topic.check_offsets(stage, |partitions| session.offsets(group, &topic.name, partitions))
    }
}

/// What a process used. CPU counts from the first record to the last, memory over its whole life.
#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_ns_per_record: f64,
    pub peak_rss_mb: f64,
}

pub struct Outcome {
    records: u64,
    figures: HashMap<String, f64>,
    pub consumer: Usage,
    pub sidecar: Option<Usage>,
}

impl Outcome {
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures.get(name).copied()
    }

    pub fn rate(&self) -> Option<f64> {
        Some(self.records as f64 / self.figure("seconds")?)
    }
}

/// Measures a contestant on a topic that is already loaded.
pub fn drain(stage: &Stage, contestant: &Contestant, topic: &Topic) -> Result<Outcome> {
    follow(stage, contestant, topic, || Ok(()))
}

/// As `drain`, for a contestant that uses the sidecar.
pub fn drain_under(coordinator: Coordinator, stage: &Stage, contestant: &Contestant, topic: &Topic) -> Result<Outcome> {
    measure(coordinator, None, stage, contestant, topic, |_| Ok(()))
}

/// As `drain`. The URL goes to the contestant's sidecar, or, if it has none, into its setting `registry`.
pub fn drain_decoded(registry: &str, stage: &Stage, contestant: &Contestant, topic: &Topic) -> Result<Outcome> {
    measure(Coordinator::Default, Some(registry), stage, contestant, topic, |_| Ok(()))
}

/// Drains the topic through a sidecar, which is handed to `visit` once the first record has arrived.
pub fn drain_visited(stage: &Stage, topic: &Topic, visit: impl FnOnce(&Sidecar) -> Result) -> Result<Outcome> {
    let on_first = |sidecar: Option<&Sidecar>| visit(sidecar.expect("the contestant uses a sidecar"));
    measure(Coordinator::Default, None, stage, &Contestant::OUTRIGGER, topic, on_first)
}

/// Measures a contestant on a topic that `produce` completes. It is called once the first record has arrived.
pub fn follow(
    stage: &Stage,
    contestant: &Contestant,
    topic: &Topic,
    produce: impl FnOnce() -> Result,
) -> Result<Outcome> {
    measure(Coordinator::Default, None, stage, contestant, topic, |_| produce())
}

fn measure(
    coordinator: Coordinator,
    registry: Option<&str>,
    stage: &Stage,
    contestant: &Contestant,
    topic: &Topic,
    on_first: impl FnOnce(Option<&Sidecar>) -> Result,
) -> Result<Outcome> {
    let group = stage.fresh_name("group");
    let records = topic.shape.records;
    let mut command = contestant.program.command(stage)?;
    let sidecar = contestant.program.uses_sidecar().then(|| coordinator.start_sidecar(stage, registry)).transpose()?;
    let address = sidecar.as_ref().map_or(stage.kafka.address(), |sidecar| sidecar.address.clone());
    command.args([&address, &group, &topic.name, &topic.shape.lanes().to_string(), &records.to_string()]);
    command.args(registry.filter(|_| sidecar.is_none()).map(|url| format!("registry={url}")));
    let consumer = Process::talking("the consumer", command.args(contestant.settings).args(&stage.options.settings));

    let processes: Vec<&Process> = [&consumer].into_iter().chain(sidecar.iter().map(|it| &it.process)).collect();
    let cpu = || processes.iter().map(|process| process.cpu()).collect::<Result<Vec<Duration>>>();
    consumer.await_line("first")?;
    let before = cpu()?;
    on_first(sidecar.as_ref())?;
    consumer.await_line("last")?;
    let after = cpu()?;
    let figures = serde_json::from_str(&consumer.await_line("figures")?)?;
    let usage = |index: usize| -> Result<Usage> {
        Ok(Usage {
            cpu_ns_per_record: (after[index] - before[index]).as_nanos() as f64 / records as f64,
            peak_rss_mb: processes[index].peak_rss_bytes()? as f64 / 1e6,
        })
    };
    let outcome =
        Outcome { records, figures, consumer: usage(0)?, sidecar: sidecar.as_ref().map(|_| usage(1)).transpose()? };

    // Before the sidecar stops, whose commit on shutdown could make up for a missing one.
    coordinator.check_committed(stage, topic, &group)?;
    drop(consumer);
    sidecar.map(Sidecar::stop).transpose()?;
    Ok(outcome)
}
