//! Who can take part, and how each is started.

use std::{env, process::Command};

use clap::ValueEnum;

use crate::{
    Result, consumers,
    kafka::{Tethered, installed},
    stage::Stage,
    tools::{complete, in_repository, install, install_jars},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Program {
    /// rust-rdkafka's `BaseConsumer::poll`.
    Rdkafka,
    /// Java's `KafkaConsumer`.
    Java,
    /// Confluent's Parallel Consumer.
    ParallelConsumer,
    /// The sidecar, with a Rust client.
    Outrigger,
    /// The sidecar, with the asyncio example.
    Python,
    /// The sidecar, with a Python client that parses its JSON.
    PythonDicts,
    /// confluent-kafka for Python, which decodes Avro itself.
    ConfluentKafka,
}

impl Program {
    pub fn uses_sidecar(self) -> bool {
        matches!(self, Self::Outrigger | Self::Python | Self::PythonDicts)
    }

    /// The command, to which `run` adds the job.
    pub fn command(self, stage: &Stage) -> Result<Command> {
        match self {
            Self::Rdkafka => this_binary("rdkafka"),
            Self::Java => stage.java("PlainConsumer", "kafka/libs"),
            Self::ParallelConsumer => {
                install_jars("parallel-consumer")?;
                stage.java("ParallelPeer", "parallel-consumer/libs")
            }
            Self::Outrigger => this_binary("outrigger"),
            Self::Python => python("bench/python/driver.py"),
            Self::PythonDicts | Self::ConfluentKafka => python("bench/python/dicts.py"),
        }
    }
}

fn python(script: &str) -> Result<Command> {
    install("python")?;
    let stubs = in_repository(".tools/python-stubs");
    complete(Command::new(in_repository("scripts/python-stubs")).arg(&stubs))?;
    let mut command = Tethered::command(installed("python/bin/python"));
    command
        .arg(in_repository(script))
        .env("PYTHONPATH", env::join_paths([stubs, in_repository("examples/python-stubs")])?);
    Ok(command)
}

pub fn this_binary(consumer: &str) -> Result<Command> {
    let mut command = Tethered::command(env::current_exe()?);
    command.args([consumers::SUBCOMMAND, consumer]);
    Ok(command)
}

/// A program with its settings for one workload: one row of a table.
#[derive(Clone, Copy)]
pub struct Contestant {
    pub label: &'static str,
    pub program: Program,
    /// `key=value`, beyond what the program always sets.
    pub settings: &'static [&'static str],
}

impl Contestant {
    pub const RDKAFKA: Self = Self::new("rust-rdkafka", Program::Rdkafka);
    pub const JAVA: Self = Self::new("Java KafkaConsumer", Program::Java);
    pub const OUTRIGGER: Self = Self::new("Outrigger, Rust client", Program::Outrigger);

    pub const fn new(label: &'static str, program: Program) -> Self {
        Self { label, program, settings: &[] }
    }

    pub const fn with(self, settings: &'static [&'static str]) -> Self {
        Self { settings, ..self }
    }
}
