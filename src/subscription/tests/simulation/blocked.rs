//! A key that stays blocked, and what must hold meanwhile: it waits its time, all other keys get done, and the counts are
//! true.

use super::{Fault, World};
use crate::{
    delivery::{PartitionReport, tests::rig::secs},
    model::Batch,
};

/// Far longer than a run.
pub const LONG_WAIT: f64 = 100_000.0;

impl World {
    pub(super) fn is_poison(&self, partition: usize, offset: i64) -> bool {
        self.poison.is_some() && self.partitions[partition].key_at(offset) == self.poison
    }

    /// The sidecar still has this life, and its group has not put it out.
    pub(super) fn is_current(&self, sidecar: usize, life: u64) -> bool {
        self.sidecars[sidecar].life == life && !self.sidecars[sidecar].is_expelled()
    }

    /// A record that was told to wait may come early only if that could not be stored, or an operator has asked.
    pub(super) fn check_waits(&mut self, batch: &Batch) {
        let operated = [Fault::OperatorRetry, Fault::OperatorReject, Fault::FreeBlocked]
            .iter()
            .any(|fault| self.fired.contains_key(fault));
        // After its last attempt, a record waits for its dead letter instead.
        if self.poison.is_none()
            || self.policy.retry.max_attempts > 0
            || operated
            // A wait belongs to the first record of a lane, and in this mode an earlier one can come back before it.
            || self.policy.exactly_once && self.may_undo_acks()
            || self.metadata_limit < 4096
            || self.sidecars.iter().any(|it| it.is_expelled())
        {
            return;
        }
        for (record, _) in batch.records() {
            let place = (batch.partition.partition as usize, record.offset);
            assert!(!self.waiting.contains(&place), "{place:?} was to wait, and has come again");
        }
    }

    fn report(&self, partition: usize) -> Option<(usize, PartitionReport, bool)> {
        let owner = self.partitions[partition].owner?;
        let (report, is_stored) =
            self.sidecars[owner].task.as_ref()?.delivery().report_of(partition as i32, self.now)?;
        Some((owner, report, is_stored))
    }

    /// Whether the partition has come to rest with only blocked lanes left, or has an excuse.
    fn is_only_blocked(&self, partition: usize) -> bool {
        let Some((owner, report, is_stored)) = self.report(partition) else { return false };
        // The records that block their lanes stay in memory, and a few can fill a budget as small as ours.
        let pinned = self.sidecars[owner].task.as_ref().unwrap().delivery().pinned_bytes();
        let is_read = report.fetched_to == self.partitions[partition].end;
        pinned > self.settings.memory_budget / 5
            || is_read && is_stored && (report.held + report.waiting + report.rejected) as u64 <= report.counts.blocked
    }

    /// The faults have stopped, and the poison has not.
    pub(super) fn await_other_keys(&mut self) {
        // With transactions, a checkpoint that has no room for the blocked key does hold up the others.
        if self.policy.exactly_once && self.metadata_limit < 4096 {
            return;
        }
        let deadline = self.now + secs(900.0);
        while !(0..self.partitions.len()).all(|partition| self.is_only_blocked(partition)) {
            let reports = || (0..self.partitions.len()).map(|partition| self.report(partition)).collect::<Vec<_>>();
            assert!(self.now < deadline, "a blocked key holds up others: {:#?}", reports());
            self.step();
            self.resume();
        }
        // Nobody can know that a shelved record has left the log, or how long a lane was whose count did not fit.
        let inexact = [Fault::Compaction, Fault::Retention].iter().any(|fault| self.fired.contains_key(fault));
        if inexact || self.metadata_limit < 4096 || self.sidecars.iter().any(|it| it.is_expelled()) {
            return;
        }
        for (partition, log) in self.partitions.iter().enumerate() {
            let (_, report, is_stored) = self.report(partition).unwrap();
            if is_stored && report.fetched_to == log.end && !log.has_moved() {
                let shown = report.held + report.waiting + report.rejected;
                assert_eq!(shown, log.records_not_covered(), "the backlog of {partition} is wrong: {report:#?}");
            }
        }
    }
}
