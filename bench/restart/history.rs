//! Checks what the consumers did: every record, and each key's in order. Repeats are counted, and are no failure.

use std::collections::HashMap;

use super::SHAPE;
use crate::Result;

/// One consumer's work on one record.
#[derive(Clone, Copy)]
pub struct Work {
    pub member: usize,
    pub partition: u64,
    pub offset: u64,
    pub lane: u64,
    pub sequence: u64,
    pub sent_ns: u64,
    pub began_ns: u64,
    pub finished_ns: u64,
}

/// The first work on a record.
pub struct Step {
    pub work: Work,
    /// From when it could have begun: it was sent, and its key's previous record was finished.
    pub ready_ns: u64,
}

pub struct History {
    /// Each partition's steps, in the order in which they began.
    pub partitions: Vec<Vec<Step>>,
    pub repeats: usize,
}

impl History {
    pub fn check(mut all: Vec<Work>, records: u64) -> Result<Self> {
        all.sort_by_key(|work| work.began_ns);
        let mut history = Self { partitions: (0..SHAPE.partitions).map(|_| Vec::new()).collect(), repeats: 0 };
        // For each lane: the sequence number that is due, and when the record before it was finished.
        let mut lanes = HashMap::new();
        for work in all {
            let Work { lane, sequence, .. } = work;
            let (due, free_ns) = lanes.get(&lane).copied().unwrap_or((0, 0));
            if sequence < due {
                history.repeats += 1;
                continue;
            } else if sequence > due {
                return Err(format!("lane {lane} gave its record {sequence} when {due} was due").into());
            } else if work.began_ns < free_ns {
                return Err(format!("lane {lane} gave its record {sequence} before the last was finished").into());
            }
            lanes.insert(lane, (due + 1, work.finished_ns));
            history.partitions[work.partition as usize].push(Step { work, ready_ns: work.sent_ns.max(free_ns) });
        }
        if history.records() as u64 != records {
            return Err(format!("{records} records were written, but {} arrived", history.records()).into());
        }
        Ok(history)
    }

    /// The share of the records that finished after a later one of their partition.
    pub fn overtaken(&self) -> f64 {
        let mut overtaken = 0;
        for steps in &self.partitions {
            let mut finishes: Vec<_> = steps.iter().map(|step| (step.work.finished_ns, step.work.offset)).collect();
            finishes.sort_unstable();
            let mut highest = 0;
            for (_, offset) in finishes {
                overtaken += u32::from(offset < highest);
                highest = highest.max(offset);
            }
        }
        f64::from(overtaken) / self.records() as f64
    }

    fn records(&self) -> usize {
        self.partitions.iter().map(Vec::len).sum()
    }
}
