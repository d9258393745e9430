//! The programs beside this file, each a plain consumer on one library.
//!
//! They keep their library's defaults, except that they start at the earliest offset and have shorter timers.

use std::{cell::RefCell, path::Path, process::Command};

use rustix::process::Signal;

use super::service::{Member, Position};
use crate::support::{
    kafka::{QUICK_JVM, Tethered, classpath, installed},
    *,
};

/// Each holds its program's last argument, which picks another assignor or protocol than the default.
#[derive(Clone, Copy)]
pub enum Library {
    Confluent(Option<&'static str>),
    KafkaJs(Option<&'static str>),
    Sarama(Option<&'static str>),
    Java(Option<&'static str>),
}

/// Java compiles its program first, which on a busy machine takes longer than a test waits for a group.
const JAVA_START: Duration = Duration::from_secs(300);

impl Library {
    pub fn start(self, topic: &Topic) -> Peer {
        let (mut process, began) = (Process::spawn(&mut self.command(topic)), std::time::Instant::now());
        while matches!(self, Self::Java(_)) && !process.stderr().contains("Subscribed to topic") {
            assert!(process.is_running() && began.elapsed() < JAVA_START, "Java's consumer did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        Peer(process.into())
    }

    fn command(self, topic: &Topic) -> Command {
        let source = |name| Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/migrations").join(name);
        let mut command;
        let choice = match self {
            Self::Confluent(choice) => {
                command = Tethered::command(installed("python/bin/python"));
                command.arg(source("confluent.py"));
                choice
            }
            Self::KafkaJs(choice) => {
                command = Tethered::command("node");
                command.env("NODE_PATH", installed("kafkajs/node_modules")).arg(source("kafkajs/consumer.js"));
                choice
            }
            Self::Sarama(choice) => {
                command = Tethered::command(installed("sarama/consumer"));
                choice
            }
            Self::Java(choice) => {
                command = Tethered::command("java");
                command.args(QUICK_JVM).arg("-cp").arg(classpath()).arg(source("JavaConsumer.java"));
                choice
            }
        };
        command.args([&broker().address(), &topic.group, &topic.name]).args(choice);
        command
    }
}

/// A running program of a `Library`.
pub struct Peer(pub RefCell<Process>);

impl Member for Peer {
    fn processed(&self) -> Vec<Position> {
        let position = |line: &str| {
            let (partition, offset) = line.split_once(' ')?;
            Some((partition.parse().ok()?, offset.parse().ok()?))
        };
        // A JVM prints its own warnings here too.
        self.0.borrow().stdout().lines().filter_map(position).collect()
    }

    fn stop(&self) {
        let mut process = self.0.borrow_mut();
        process.signal(Signal::TERM);
        assert!(process.wait().success(), "the consumer did not close cleanly");
    }
}
