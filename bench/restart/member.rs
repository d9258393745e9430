//! One member of the group: a Java process, or a sidecar with its client.
//!
//! Its consumer takes the arguments that `run` describes, but ignores `LANES` and `RECORDS`. For each record that it
//! has finished, it prints `PARTITION OFFSET LANE SEQUENCE SENT BEGAN FINISHED`, with the times by `now_ns`.

use std::process::Command;

use super::history::Work;
use crate::{
    Result,
    contestant::{Contestant, this_binary},
    process::Process,
    sidecar::Sidecar,
    stage::Stage,
};

/// A contestant under one group protocol.
#[derive(Clone, Copy)]
pub struct Entrant {
    pub contestant: Contestant,
    pub sidecar_args: &'static [&'static str],
}

impl Entrant {
    /// The first call may compile the consumer, and must not overlap with another.
    pub fn command(&self, stage: &Stage) -> Result<Command> {
        if self.contestant.program.uses_sidecar() {
            this_binary("member")
        } else {
            stage.java("RollingConsumer", "kafka/libs")
        }
    }
}

pub struct Member {
    /// Differs from that of every other process in the run, the one that it replaces included.
    pub id: usize,
    consumer: Process,
    sidecar: Option<Sidecar>,
}

impl Member {
    pub fn start(stage: &Stage, entrant: &Entrant, id: usize, group: &str, topic: &str) -> Result<Self> {
        let Entrant { contestant, sidecar_args } = entrant;
        let sidecar = contestant.program.uses_sidecar().then(|| Sidecar::start(stage, sidecar_args)).transpose()?;
        let address = sidecar.as_ref().map_or(stage.kafka.address(), |sidecar| sidecar.address.clone());
        let mut command = entrant.command(stage)?;
        command.args([&address, group, topic, "0", "0"]).args(contestant.settings).args(&stage.options.settings);
        Ok(Self { id, consumer: Process::talking("a consumer", &mut command), sidecar })
    }

    /// What it has finished since the last call.
    pub fn new_work(&self) -> Result<Vec<Work>> {
        parse(self.id, &self.consumer.new_lines()?)
    }

    /// Sends SIGTERM to the process that is in the group, and returns the rest of the member's work.
    pub fn stop(mut self) -> Result<Vec<Work>> {
        match self.sidecar {
            Some(sidecar) => sidecar.stop()?,
            None => self.consumer.terminate()?,
        }
        parse(self.id, &self.consumer.last_lines()?)
    }
}

fn parse(member: usize, lines: &[String]) -> Result<Vec<Work>> {
    let parse_line = |line: &str| {
        let numbers: Vec<u64> = line.split_whitespace().map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let [partition, offset, lane, sequence, sent_ns, began_ns, finished_ns] = numbers.try_into().ok()?;
        Some(Work { member, partition, offset, lane, sequence, sent_ns, began_ns, finished_ns })
    };
    lines.iter().map(|line| parse_line(line).ok_or_else(|| format!("a consumer printed `{line}`").into())).collect()
}
