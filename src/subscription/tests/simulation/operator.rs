//! An operator who looks and steers at any moment.

use fastrand::Rng;

use super::{Fault, World};
use crate::{
    delivery::{
        LimitChange, Origin, Scope, Start,
        tests::rig::{self, secs},
    },
    model::Position,
    subscription::{
        Confirmation, PartitionState, Target,
        task::{Command, Task},
        tests::history::Event,
    },
};

pub const BY_OPERATOR: &str = "by an operator";

/// A change that the task has made, with the partition and the offsets.
pub enum Operation {
    Skipped(usize, Vec<i64>, Confirmation),
    Sought(usize, i64),
}

impl World {
    pub(super) fn operator_command(&mut self) -> Option<Command> {
        let faults = [
            Fault::Look,
            Fault::PauseOrResume,
            Fault::OperatorRetry,
            Fault::Skip,
            Fault::FreeBlocked,
            Fault::OperatorReject,
            Fault::Seek,
            Fault::Limit,
            Fault::BreakerOff,
        ];
        let fault = faults.into_iter().find(|&fault| self.strikes(fault))?;
        let partition = self.rng.usize(..self.partitions.len());
        let (log, name) = (&self.partitions[partition], rig::log(partition as i32).name);
        let (offset, mut rng, report) = (self.rng.i64(log.start..=log.end), self.rng.fork(), self.operations.0.clone());
        let checkpoint = log.checkpoint.moved();
        Some(Command::Operator(Box::new(move |task| {
            let record = pick_record(task, partition, &mut rng).unwrap_or(offset);
            let target = Target { name: name.clone(), offset: record, take_back: rng.bool() };
            match fault {
                Fault::OperatorReject => {
                    let _ = task.reject(&target, BY_OPERATOR.into(), false);
                }
                Fault::PauseOrResume => {
                    let scope = Scope { topic: None, partition: rng.bool().then_some(name.partition) };
                    drop(task.set_paused(scope, rng.u8(..3) == 0));
                }
                Fault::OperatorRetry => {
                    let _ = task.retry(&target);
                }
                Fault::Skip => {
                    if let Ok((_, confirmation)) = task.skip(&target, false) {
                        report.send(Operation::Skipped(partition, vec![record], confirmation.unwrap())).unwrap();
                    }
                }
                Fault::FreeBlocked => {
                    let scope = Scope { topic: None, partition: Some(name.partition) };
                    let key = rng.bool().then(|| char::from(rng.u8(..3)).to_string());
                    if rng.bool() {
                        let _ = task.retry_blocked(&scope, key.as_deref());
                    } else if let Ok((found, confirmation)) = task.skip_blocked(&scope, key.as_deref(), false) {
                        let offsets = found.iter().map(|found| found.record.offset).collect();
                        report.send(Operation::Skipped(partition, offsets, confirmation.unwrap())).unwrap();
                    }
                }
                Fault::Seek => {
                    let (log, position) = (rig::log(name.partition), Position::at(offset));
                    let start = Start { checkpoint, ..Start::new(log, position, Origin::Unstored) };
                    if task.seek(vec![start], false).is_ok() {
                        report.send(Operation::Sought(partition, offset)).unwrap();
                    }
                }
                // It is below every limit of a policy, so that those still hold.
                Fault::Limit => {
                    task.change_limits(rng.bool().then(|| LimitChange { rate: Some(Some(2.5)), ..Default::default() }));
                }
                Fault::BreakerOff => {
                    task.switch_breaker_off(rng.bool().then(|| secs(rng.f64() * 20.0)));
                }
                _ => {}
            }
        })))
    }

    pub(super) fn record_operations(&mut self) {
        while let Ok(operation) = self.operations.1.try_recv() {
            match operation {
                Operation::Skipped(partition, offsets, confirmation) => {
                    self.partitions[partition].results.skipped.extend(&offsets);
                    // To the checker, both are done without an ack.
                    for &offset in &offsets {
                        self.record(Event::DeadLettered { partition: partition as u32, offset });
                    }
                    self.confirmations
                        .push((confirmation, offsets.iter().map(|&it| self.ack(partition, it)).collect()));
                }
                Operation::Sought(partition, offset) => self.note_move(partition, offset, true),
            }
        }
    }
}

/// Checks a snapshot, and returns a record near the one that holds the partition back.
fn pick_record(task: &mut Task, partition: usize, rng: &mut Rng) -> Option<i64> {
    let snapshot = task.snapshot();
    let reports = snapshot.partitions.iter().filter_map(|partition| partition.report.as_ref());
    assert_eq!(
        reports.map(|report| report.held).sum::<usize>(),
        snapshot.clients.iter().map(|client| client.held).sum::<usize>(),
        "partitions and clients disagree about what is held"
    );
    for partition in &snapshot.partitions {
        let has_started =
            matches!(partition.state, PartitionState::Flowing | PartitionState::Blocked | PartitionState::Draining);
        assert!(partition.report.is_some() || !has_started, "{partition:?} is half gone");
    }
    let shown = snapshot.partitions.iter().find(|shown| shown.name.partition as usize == partition)?;
    Some(shown.report.as_ref()?.blocking.as_ref()?.offset + if rng.bool() { 0 } else { rng.i64(0..8) })
}
