//! Who can take part, and how each is started.

use std::{env, process::Command};

use clap::ValueEnum;

use crate::{
    Result, consumers,
    kafka::{Tethered, installed},
    stage::Stage,
    tools::{in_repository, install, install_jars},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Program {
    /// rust-rdkafka's `BaseConsumer::poll`.
    Rdkafka,
    /// Java's `KafkaConsumer`.
    Java,
    /// Java's `KafkaShareConsumer`.
    JavaShare,
    /// Confluent's Parallel Consumer.
    ParallelConsumer,
    /// Confluent's Parallel Consumer, which writes outputs in transactions.
    ParallelTransactions,
    /// franz-go's `PollFetches`.
    FranzGo,
    /// confluent-kafka for Python.
    ConfluentKafka,
    /// confluent-kafka for Python, which decodes records itself.
    ConfluentDicts,
    /// confluent-kafka for Python, which measures how late each record is.
    ConfluentFollower,
    /// aiokafka, for Python's asyncio.
    Aiokafka,
    /// Prosody for Python, with a Cassandra node.
    Prosody,
    /// KafkaJS, with `eachBatch`.
    Kafkajs,
    /// Confluent's client for Node, with `eachBatch`.
    ConfluentNode,
    /// The sidecar, with a Rust client.
    Outrigger,
    /// The sidecar that `--against` names, with a Rust client.
    #[value(skip)]
    OtherBuild,
    /// The sidecar, with the Go library.
    Go,
    /// The sidecar, with the Java library.
    JavaLibrary,
    /// The sidecar, with the Java library, whose handler emits outputs.
    JavaOutputs,
    /// The sidecar, with the Node library.
    Node,
    /// The sidecar, with the Python library on threads.
    PythonThreads,
    /// The sidecar, with the Python library on asyncio.
    PythonAsyncio,
    /// The sidecar, with the Python library working on many keys at once.
    PythonKeys,
    /// The sidecar, with the Python library, whose application parses JSON.
    PythonDicts,
}

impl Program {
    pub fn uses_sidecar(self) -> bool {
        use Program::*;
        matches!(self, Outrigger | OtherBuild | Go | JavaLibrary | JavaOutputs | Node)
            || matches!(self, PythonThreads | PythonAsyncio | PythonKeys | PythonDicts)
    }

    pub fn language(self) -> &'static str {
        use Program::*;
        match self {
            Rdkafka | Outrigger | OtherBuild => "Rust",
            FranzGo | Go => "Go",
            Java | JavaShare | ParallelConsumer | ParallelTransactions | JavaLibrary | JavaOutputs => "Java",
            Kafkajs | ConfluentNode | Node => "Node",
            ConfluentKafka | ConfluentDicts | ConfluentFollower | Aiokafka | Prosody => "Python",
            PythonThreads | PythonAsyncio | PythonKeys | PythonDicts => "Python",
        }
    }

    /// The command, to which `run` adds the job.
    pub fn command(self, stage: &Stage) -> Result<Command> {
        match self {
            Self::Rdkafka => this_binary("rdkafka"),
            Self::Java => stage.java("PlainConsumer", "kafka/libs"),
            Self::JavaShare => stage.java("SharePeer", "kafka/libs"),
            Self::ParallelConsumer => {
                install_jars("parallel-consumer")?;
                stage.java("ParallelPeer", "parallel-consumer/libs")
            }
            Self::ParallelTransactions => {
                install_jars("parallel-consumer")?;
                stage.java("TransactionalPeer", "parallel-consumer/libs")
            }
            Self::FranzGo => stage.go("franz-go"),
            Self::ConfluentKafka => python("drain.py", &["confluent-kafka"]),
            Self::ConfluentFollower => python("follow.py", &[]),
            Self::Aiokafka => python("drain.py", &["aiokafka"]),
            Self::Prosody => {
                install("cassandra")?;
                let mut command = python("prosody_peer.py", &[])?;
                command.arg(installed("cassandra/libs")).arg(stage.fresh_path("prosody"));
                Ok(command)
            }
            Self::Outrigger | Self::OtherBuild => this_binary("outrigger"),
            Self::Go => stage.go("outrigger"),
            Self::JavaLibrary => {
                install("java-library")?;
                stage.java("LibraryConsumer", "java-library/libs")
            }
            Self::JavaOutputs => {
                install("java-library")?;
                stage.java("LibraryTransformer", "java-library/libs")
            }
            Self::Kafkajs => node("kafkajs"),
            Self::ConfluentNode => node("confluent"),
            Self::Node => node("outrigger"),
            Self::PythonThreads => python("drain.py", &["outrigger"]),
            Self::PythonAsyncio => python("drain.py", &["outrigger-asyncio"]),
            Self::PythonKeys => python("driver.py", &[]),
            Self::PythonDicts | Self::ConfluentDicts => python("dicts.py", &[]),
        }
    }
}

fn python(script: &str, args: &[&str]) -> Result<Command> {
    install("python")?;
    let mut command = Tethered::command(installed("python/bin/python"));
    command.arg(in_repository("bench/python").join(script)).args(args);
    command.env("PYTHONPATH", in_repository("clients/python/src"));
    Ok(command)
}

fn node(contestant: &str) -> Result<Command> {
    install("node-peers")?;
    let mut command = Tethered::command("node");
    command.arg(in_repository("bench/node/drain.mjs")).arg(contestant);
    Ok(command)
}

pub fn this_binary(consumer: &str) -> Result<Command> {
    let mut command = Tethered::command(env::current_exe()?);
    // This binary shares the sidecar's build of mimalloc. Whatever that chooses, an application gets huge pages.
    command.args([consumers::SUBCOMMAND, consumer]).env("MIMALLOC_ALLOW_THP", "1");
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
