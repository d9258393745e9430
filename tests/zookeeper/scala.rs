//! Kafka 1.1's Scala consumer as a fellow member, and the broker in ZooKeeper mode that it needs.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    time::{SystemTime, UNIX_EPOCH},
};

use rustix::process::Signal;

use super::group::Group;
use crate::support::{
    kafka::{Tethered, installed},
    *,
};

/// The broker's nodes lie below this, so that the cases on KRaft find no `/brokers`.
const CHROOT: &str = "/kafka-3.9";

/// Quick commits, and more patience with a claim than the default of four attempts, which a busy machine can use up.
const SETTINGS: &[&str] = &[
    "auto.offset.reset=smallest",
    "auto.commit.interval.ms=200",
    "rebalance.backoff.ms=300",
    "rebalance.max.retries=150",
    "zookeeper.session.timeout.ms=30000",
    "zookeeper.connection.timeout.ms=30000",
];

pub fn old_broker() -> &'static Kafka {
    static BROKER: LazyLock<Kafka> = LazyLock::new(|| Kafka::start_on_zookeeper(&hosts()));
    &BROKER
}

fn hosts() -> String {
    zookeeper().address() + CHROOT
}

impl Group {
    /// An empty topic on `old_broker`.
    pub fn on_old_broker(partitions: i32) -> Self {
        let topic = Topic::planned(old_broker(), partitions).create(old_broker(), &[]);
        Self { topic, nodes: zookeeper().session().below(CHROOT), hosts: hosts() }
    }

    /// A member with one thread for the topic.
    pub fn scala(&self, id: &str, settings: &[&str]) -> Scala {
        self.scala_with(id, ["static", &self.name, "1"], settings)
    }

    /// `subscription` is the first three arguments of `OldConsumer.java`. Returns once it has claimed its share.
    pub fn scala_with(&self, id: &str, subscription: [&str; 3], settings: &[&str]) -> Scala {
        static CLASSES: LazyLock<PathBuf> = LazyLock::new(compile);
        let mut java = Tethered::command("java");
        java.args(["-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
        java.arg(format!("{}:{}", CLASSES.display(), jars().display())).arg("OldConsumer").args(subscription);
        java.arg(format!("zookeeper.connect={}", self.hosts)).arg(format!("group.id={}", self.group));
        let process = Process::spawn(java.arg(format!("consumer.id={id}")).args(SETTINGS).args(settings));
        process.await_stderr("\njoined\n");
        Scala(process)
    }
}

fn jars() -> PathBuf {
    installed("scala-consumer/libs").join("*")
}

fn compile() -> PathBuf {
    let classes = Path::new(env!("CARGO_TARGET_TMPDIR")).join("old-consumer");
    let mut javac = Command::new("javac");
    javac.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-nowarn", "-cp"]).arg(jars()).arg("-d").arg(&classes);
    javac.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/zookeeper/OldConsumer.java"));
    let output = javac.output().expect("javac is missing: install a JDK, 17 or later");
    assert!(output.status.success(), "javac failed:\n{}", String::from_utf8_lossy(&output.stderr));
    classes
}

pub struct Scala(Process);

pub struct Consumed {
    pub at: SystemTime,
    pub partition: i32,
    pub offset: i64,
    pub value: String,
}

impl Scala {
    pub fn consumed(&self) -> Vec<Consumed> {
        let parse = |line: &str| {
            let fields: Vec<_> = line.split(' ').collect();
            let [micros, partition, offset, value] = fields[..] else { panic!("it printed {line:?}") };
            let at = UNIX_EPOCH + Duration::from_micros(micros.parse().unwrap());
            Consumed { at, partition: partition.parse().unwrap(), offset: offset.parse().unwrap(), value: value.into() }
        };
        self.0.stdout().lines().map(parse).collect()
    }

    /// Waits until these are all the offsets that it has read of `partition`.
    #[track_caller]
    pub fn await_read(&self, partition: i32, expected: &[i64]) {
        eventually_eq(&format!("what Scala has read of partition {partition}"), expected.to_vec(), || {
            self.consumed().iter().filter(|record| record.partition == partition).map(|record| record.offset).collect()
        });
    }

    pub fn stop(&mut self) {
        self.0.signal(Signal::TERM);
        self.0.wait();
    }
}
