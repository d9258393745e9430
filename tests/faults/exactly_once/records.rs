//! What inputs and outputs hold. Each says enough of itself that the judge needs nothing but the logs.
//!
//! The first line of a value is its meaning, and the rest is padding.

use crate::{faults::audit::Place, history::Owner};

/// What the clients make of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Acked,
    Rejected,
    /// Each attempt acks or rejects it at random, so a repeat may end in another way than the attempt before it.
    Either,
    /// It is acked, and its last output is larger than the output topic allows.
    TooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Input {
    pub fate: Fate,
    pub outputs: usize,
}

impl Input {
    pub fn line(self) -> String {
        format!("{:?} {}\n", self.fate, self.outputs)
    }

    pub fn parse(value: &[u8]) -> Self {
        let line = str::from_utf8(value.split(|&byte| byte == b'\n').next().unwrap()).unwrap();
        let (name, outputs) = line.split_once(' ').unwrap();
        let fates = [Fate::Acked, Fate::Rejected, Fate::Either, Fate::TooLarge];
        let fate = fates.into_iter().find(|fate| format!("{fate:?}") == name).unwrap();
        Self { fate, outputs: outputs.parse().unwrap() }
    }
}

/// It has the key of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output {
    pub input: Place,
    /// Among the outputs of its input.
    pub index: usize,
    /// The tick at which the client acked. Only the outputs of one ack share it.
    pub attempt: u64,
    pub sidecar: Owner,
}

impl Output {
    pub fn line(self) -> String {
        let Self { input: (partition, offset), index, attempt, sidecar } = self;
        format!("{partition} {offset} {index} {attempt} {sidecar}\n")
    }

    pub fn parse(line: &str) -> Self {
        let numbers: Vec<u64> = line.split(' ').map(|number| number.parse().unwrap()).collect();
        let [partition, offset, index, attempt, sidecar] = numbers[..] else { panic!("{line:?} is no output") };
        Self { input: (partition as i32, offset as i64), index: index as usize, attempt, sidecar }
    }
}
