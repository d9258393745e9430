//! Who can take part, and how each is started.

use std::{env, process::Command};

use clap::ValueEnum;

use crate::{Result, consumers, kafka::Tethered, stage::Stage};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Program {
    /// rust-rdkafka's `BaseConsumer::poll`.
    Rdkafka,
    /// Java's `KafkaConsumer`.
    Java,
    /// The sidecar, with a Rust client.
    Outrigger,
}

impl Program {
    pub fn uses_sidecar(self) -> bool {
        matches!(self, Self::Outrigger)
    }

    /// The command, to which `run` adds the job.
    pub fn command(self, stage: &Stage) -> Result<Command> {
        match self {
            Self::Rdkafka => this_binary("rdkafka"),
            Self::Java => stage.java("PlainConsumer", "kafka/libs"),
            Self::Outrigger => this_binary("outrigger"),
        }
    }
}

fn this_binary(consumer: &str) -> Result<Command> {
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
