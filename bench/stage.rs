//! What every run shares: the options, the broker, and the peers' compiled programs.

use std::{
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use tempfile::TempDir;

use crate::{
    Result,
    kafka::{self, Kafka, Tethered},
    options::Options,
    tools::{complete, in_repository, install},
};

/// A fixed heap, so that the broker does not resize it during a run. Records pass through the page cache, not the heap.
const BROKER_JVM: &[&str] = &["-Xms1g", "-Xmx1g", "-XX:+UseSerialGC"];

pub struct Stage {
    pub options: Options,
    pub kafka: Kafka,
    scratch: TempDir,
    names: AtomicU32,
}

impl Stage {
    pub fn start(options: Options, properties: &[&str]) -> Result<Self> {
        install("kafka")?;
        let kafka = Kafka::start(&kafka::Options { jvm_flags: BROKER_JVM, properties, ..Default::default() });
        Ok(Self { options, kafka, scratch: TempDir::new()?, names: AtomicU32::new(1) })
    }

    /// A name for a topic or a group that no earlier run has used.
    pub fn fresh_name(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.names.fetch_add(1, Ordering::Relaxed))
    }

    /// A command that runs a class of `bench/java` with the jars in a folder below `.tools`.
    ///
    /// The class is compiled ahead, since `java File.java` would count the compiler's memory as the peer's.
    pub fn java(&self, class: &str, jars: &str) -> Result<Command> {
        let classes = self.scratch.path().join(class);
        let class_path = format!("{}:{}/*", classes.display(), kafka::installed(jars).display());
        if !classes.exists() {
            let sources = in_repository("bench/java");
            let mut javac = Command::new("javac");
            javac.args(["-proc:none", "-cp", &class_path, "-d"]).arg(&classes).arg("-sourcepath").arg(&sources);
            complete(javac.arg(sources.join(class).with_extension("java")))?;
        }
        let mut java = Tethered::command("java");
        // On few cores the serial collector is the fastest.
        java.args(["-XX:+UseSerialGC", "-Xms512m", "-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
        java.args(["-cp", &class_path, class]);
        Ok(java)
    }
}
