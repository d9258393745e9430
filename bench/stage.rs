//! What every run shares: the options, the broker, the peers' compiled programs, and the list of failures.

use std::{
    mem,
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use tempfile::TempDir;

use crate::{
    Result,
    kafka::{self, Kafka, Listener, Port, Tethered},
    options::Options,
    tools::{complete, in_repository, install},
};

/// A fixed heap, so that the broker does not resize it during a run. Records pass through the page cache, not the heap.
const BROKER_JVM: &[&str] = &["-Xms1g", "-Xmx1g", "-XX:+UseSerialGC"];

/// What every suite's broker sets beyond the properties of the tests' broker.
const BROKER_PROPERTIES: &[&str] = &[
    // A deleted topic's files go while the next topic is loaded. By default they would go a minute later, in a run.
    "log.segment.delete.delay.ms=500",
    "log.initial.task.delay.ms=1000",
    // For share groups: one node, the most records in flight that Kafka allows by default, and a prompt join.
    "share.coordinator.state.topic.replication.factor=1",
    "share.coordinator.state.topic.min.isr=1",
    "share.coordinator.state.topic.num.partitions=1",
    "group.share.partition.max.record.locks=4000",
    "group.share.min.heartbeat.interval.ms=200",
    "group.share.heartbeat.interval.ms=200",
    "group.share.assignment.interval.ms=0",
];

/// A second way to the broker, which a suite can open by putting a proxy between the two ports.
pub struct Detour {
    /// Where the broker tells the clients of this listener to connect.
    pub front: Port,
    /// Where it listens.
    pub back: Port,
}

pub struct Stage {
    pub options: Options,
    pub kafka: Kafka,
    pub detour: Detour,
    scratch: TempDir,
    names: AtomicU32,
    failures: Mutex<Vec<String>>,
}

impl Stage {
    pub fn start(options: Options, properties: &[&str]) -> Result<Self> {
        install("kafka")?;
        let properties = &[BROKER_PROPERTIES, properties].concat();
        let detour = Detour { front: Port::reserve(), back: Port::reserve() };
        let (listens, advertises) = (detour.back.address(), detour.front.address());
        let kafka = Kafka::start_with_listeners(
            &kafka::Options { jvm_flags: BROKER_JVM, properties, ..Default::default() },
            &[Listener { name: "DETOUR".into(), protocol: "PLAINTEXT", listens, advertises }],
        );
        let (scratch, names) = (TempDir::new()?, AtomicU32::new(1));
        Ok(Self { options, kafka, detour, scratch, names, failures: Mutex::default() })
    }

    /// Notes a failure and gives `None`, so that the benchmark can go on. The broker's launcher fails by panicking.
    pub fn attempt<T>(&self, name: &str, action: impl FnOnce() -> Result<T>) -> Option<T> {
        let result = panic::catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|_| Err("see the panic".into()));
        if let Err(error) = &result {
            eprintln!("error: {name}: {error}");
            self.failures.lock().expect("no holder panics").push(name.to_owned());
        }
        result.ok()
    }

    /// The names of the attempts that have failed since the last call.
    pub fn take_failures(&self) -> Vec<String> {
        mem::take(&mut self.failures.lock().expect("no holder panics"))
    }

    /// A name for a topic or a group that no earlier run has used.
    pub fn fresh_name(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.names.fetch_add(1, Ordering::Relaxed))
    }

    /// A path that nothing has used, and that goes with the stage.
    pub fn fresh_path(&self, prefix: &str) -> PathBuf {
        self.scratch.path().join(self.fresh_name(prefix))
    }

    /// Compiles a class of `bench/java` with the jars in a folder below `.tools`, and returns the class path of both.
    pub fn compile_java(&self, class: &str, jars: &str) -> Result<String> {
        let classes = self.scratch.path().join(class);
        let class_path = format!("{}:{}/*", classes.display(), kafka::installed(jars).display());
        if !classes.exists() {
            let sources = in_repository("bench/java");
            let mut javac = Command::new("javac");
            javac.args(["-proc:none", "-cp", &class_path, "-d"]).arg(&classes).arg("-sourcepath").arg(&sources);
            complete(javac.arg(sources.join(class).with_extension("java")))?;
        }
        Ok(class_path)
    }

    /// A command that runs such a class.
    ///
    /// The class is compiled ahead, since `java File.java` would count the compiler's memory as the peer's.
    pub fn java(&self, class: &str, jars: &str) -> Result<Command> {
        let class_path = self.compile_java(class, jars)?;
        let mut java = Tethered::command("java");
        // On few cores the serial collector is the fastest.
        java.args(["-XX:+UseSerialGC", "-Xms512m", "-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
        java.args(["-cp", &class_path, class]);
        Ok(java)
    }

    /// A command that runs one of the consumers of `bench/go`.
    pub fn go(&self, consumer: &str) -> Result<Command> {
        let binary = self.scratch.path().join("consumer");
        if !binary.exists() {
            let mut go = Command::new("go");
            go.args(["build", "-C"]).arg(in_repository("bench/go")).args(["-buildvcs=false", "-o"]);
            complete(go.arg(&binary).arg("."))?;
        }
        let mut command = Tethered::command(binary);
        // These programs keep next to nothing, so at the default they would collect garbage every few megabytes.
        command.arg(consumer).env("GOGC", "400");
        Ok(command)
    }
}
