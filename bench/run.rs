//! One contestant reads one topic in a new group, and is measured and checked.
//!
//! Whatever its language, a consumer takes the arguments `ADDRESS GROUP TOPIC LANES RECORDS [KEY=VALUE]...`, fails if a
//! record is out of order, and prints three lines:
//!
//! 1. `first`, on its first record;
//! 2. `last`, when it has dealt with its last one;
//! 3. `figures` and a JSON object of numbers. `seconds` is the time between the other two.
//!
//! With the setting `headers=N` it also reads each record's headers, and fails unless there are N.
//!
//! With the setting `output=TOPIC` it writes each record's key and value to that topic. One that warms up first writes to
//! `TOPIC-warm-up` meanwhile.
//!
//! After the third line it stays until it is killed: a process that has ended no longer shows its peak memory.

use std::{collections::HashMap, time::Duration};

use crate::{
    Result,
    contestant::{Contestant, Program},
    process::Process,
    sidecar::Sidecar,
    stage::Stage,
    topic::Topic,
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

/// What a run needs beyond its topic.
#[derive(Clone, Copy)]
enum Extra<'a> {
    None,
    /// The URL of a schema registry.
    Registry(&'a str),
    /// The name of the topic for outputs.
    Output(&'a str),
}

impl<'a> Extra<'a> {
    fn sidecar_args(self) -> Vec<&'a str> {
        match self {
            Self::None => Vec::new(),
            Self::Registry(url) => vec!["--schema-registry", url],
            Self::Output(_) => vec!["--allow-publish", ".*"],
        }
    }

    fn consumer_setting(self, program: Program) -> Option<String> {
        match self {
            Self::Registry(url) if !program.uses_sidecar() => Some(format!("registry={url}")),
            Self::Output(topic) => Some(format!("output={topic}")),
            Self::None | Self::Registry(_) => None,
        }
    }
}

impl Coordinator<'_> {
    fn start_sidecar(self, stage: &Stage, program: Program, brokers: &str, extra: Extra) -> Result<Sidecar> {
        let binary = match &stage.options.against {
            Some(other) if program == Program::OtherBuild => other,
            _ => &stage.options.sidecar,
        };
        let start =
            |args: &[&str]| Sidecar::start_build(stage, binary, brokers, &[args, &extra.sidecar_args()].concat());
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
    pub records: u64,
    figures: HashMap<String, f64>,
    pub consumer: Usage,
    pub sidecar: Option<Usage>,
}

impl Outcome {
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures.get(name).copied()
    }

    /// For a figure that the harness took itself.
    pub fn add_figure(&mut self, name: &str, value: f64) {
        self.figures.insert(name.to_owned(), value);
    }

    pub fn rate(&self) -> Option<f64> {
        Some(self.records as f64 / self.figure("seconds")?)
    }
}

/// Measures a contestant on a topic that is already loaded.
pub fn drain(stage: &Stage, contestant: &Contestant, topic: &Topic) -> Result<Outcome> {
    Run::begin(stage, contestant, topic)?.finish()
}

/// As `drain`, for a contestant that uses the sidecar.
pub fn drain_under(coordinator: Coordinator, stage: &Stage, contestant: &Contestant, topic: &Topic) -> Result<Outcome> {
    Run::begin_with(coordinator, &stage.kafka.address(), Extra::None, stage, contestant, topic)?.finish()
}

/// As `drain`. The URL goes to the contestant's sidecar, or, if it has none, into its setting `registry`.
pub fn drain_decoded(registry: &str, stage: &Stage, contestant: &Contestant, topic: &Topic) -> Result<Outcome> {
    Run::begin_with(Coordinator::Default, &stage.kafka.address(), Extra::Registry(registry), stage, contestant, topic)?
        .finish()
}

/// Drains the topic through a sidecar, which is handed to `visit` once the first record has arrived.
pub fn drain_visited(stage: &Stage, topic: &Topic, visit: impl FnOnce(&Sidecar) -> Result) -> Result<Outcome> {
    let run = Run::begin(stage, &Contestant::OUTRIGGER, topic)?;
    visit(run.sidecar.as_ref().expect("the contestant uses a sidecar"))?;
    run.finish()
}

/// A contestant that has had its first record.
pub struct Run<'a> {
    stage: &'a Stage,
    topic: &'a Topic,
    coordinator: Coordinator<'a>,
    program: Program,
    group: String,
    consumer: Process,
    sidecar: Option<Sidecar>,
    cpu_at_first: Vec<Duration>,
}

impl<'a> Run<'a> {
    /// The topic must hold a record already, and get the others before `finish`.
    pub fn begin(stage: &'a Stage, contestant: &Contestant, topic: &'a Topic) -> Result<Self> {
        Self::begin_with(Coordinator::Default, &stage.kafka.address(), Extra::None, stage, contestant, topic)
    }

    /// As `begin`, with the broker reached through the stage's detour, where a proxy must be waiting.
    pub fn detoured(stage: &'a Stage, contestant: &Contestant, topic: &'a Topic) -> Result<Self> {
        Self::begin_with(Coordinator::Default, &stage.detour.front.address(), Extra::None, stage, contestant, topic)
    }

    /// As `begin`, for a contestant that writes to the topic `output`.
    pub fn writing_to(output: &str, stage: &'a Stage, contestant: &Contestant, topic: &'a Topic) -> Result<Self> {
        Self::begin_with(Coordinator::Default, &stage.kafka.address(), Extra::Output(output), stage, contestant, topic)
    }

    fn begin_with(
        coordinator: Coordinator<'a>,
        brokers: &str,
        extra: Extra,
        stage: &'a Stage,
        &Contestant { program, settings, .. }: &Contestant,
        topic: &'a Topic,
    ) -> Result<Self> {
        let group = stage.fresh_name("group");
        let mut command = program.command(stage)?;
        let sidecar =
            program.uses_sidecar().then(|| coordinator.start_sidecar(stage, program, brokers, extra)).transpose()?;
        let address = sidecar.as_ref().map_or(brokers.to_owned(), |sidecar| sidecar.address.clone());
        let (lanes, records) = (topic.shape.lanes().to_string(), topic.shape.records.to_string());
        command.args([&address, &group, &topic.name, &lanes, &records]);
        command.args(extra.consumer_setting(program));
        let consumer = Process::talking("the consumer", command.args(settings).args(&stage.options.settings));
        consumer.await_line("first")?;
        let mut run = Self { stage, topic, coordinator, program, group, consumer, sidecar, cpu_at_first: Vec::new() };
        run.cpu_at_first = run.processes().map(Process::cpu).collect::<Result<_>>()?;
        Ok(run)
    }

    /// Waits for the last record, checks the commits, and ends the processes.
    pub fn finish(self) -> Result<Outcome> {
        self.consumer.await_line("last")?;
        let cpu_at_last = self.processes().map(Process::cpu).collect::<Result<Vec<_>>>()?;
        let figures = serde_json::from_str(&self.consumer.await_line("figures")?)?;
        let records = self.topic.shape.records;
        let usage = |(index, process): (usize, &Process)| {
            Ok(Usage {
                cpu_ns_per_record: (cpu_at_last[index] - self.cpu_at_first[index]).as_nanos() as f64 / records as f64,
                peak_rss_mb: process.peak_rss_bytes()? as f64 / 1e6,
            })
        };
        let usages = self.processes().enumerate().map(usage).collect::<Result<Vec<_>>>()?;

        // A share group has no commits. Its consumer has checked what the broker stored before it gave its figures.
        if self.program != Program::JavaShare {
            // Before the sidecar stops, whose commit on shutdown could make up for a missing one.
            self.coordinator.check_committed(self.stage, self.topic, &self.group)?;
        }
        drop(self.consumer);
        self.sidecar.map(Sidecar::stop).transpose()?;
        Ok(Outcome { records, figures, consumer: usages[0], sidecar: usages.get(1).copied() })
    }

    /// The consumer, then its sidecar if it has one.
    fn processes(&self) -> impl Iterator<Item = &Process> {
        [&self.consumer].into_iter().chain(self.sidecar.iter().map(|sidecar| &sidecar.process))
    }
}
