//! What every run shares: the options, the broker, and the peers' compiled programs.

use std::{cell::Cell, process::Command};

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
    names: Cell<u32>,
}

impl Stage {
    pub fn start(options: Options) -> Result<Self> {
        install("kafka")?;
        let kafka = Kafka::start(&kafka::Options { jvm_flags: BROKER_JVM, ..Default::default() });
        Ok(Self { options, kafka, scratch: TempDir::new()?, names: Cell::new(0) })
    }

    /// A name for a topic or a group that no earlier run has used.
    pub fn fresh_name(&self, prefix: &str) -> String {
        self.names.set(self.names.get() + 1);
        format!("{prefix}-{}", self.names.get())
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
