//! What an operator may do to delivery.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{
    Delivery, FlushId, LimitChange, NotStored,
    blocked::Blocked,
    lease::Lease,
    ledger::Slot,
    partition::Carried,
    pauses::{Pauses, Scope},
    snapshot::RecordReport,
};
use crate::model::AssignmentId;

/// Why there is nothing to act on at an offset.
#[derive(Debug, PartialEq, Eq)]
pub enum Absent {
    /// Or the log has no record there.
    Done,
    /// Or it is shelved, which only reading it could tell.
    DoneOrShelved,
    NotFetched {
        fetched_to: i64,
    },
}

impl Delivery {
    pub fn pauses(&self) -> &Pauses {
        &self.history.pauses
    }

    pub fn is_paused(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_some_and(|partition| partition.paused_at_ms.is_some())
    }

    /// By a command to this sidecar, or by a partition's checkpoint.
    pub fn is_any_paused(&self) -> bool {
        self.history.pauses.any() || self.partitions.values().any(|partition| partition.paused_at_ms.is_some())
    }

    /// The flush ends when the selected partitions have committed the change, or have found no room for it.
    pub fn set_paused(&mut self, scope: Scope, paused: bool, now: Instant) -> FlushId {
        if !paused && scope.partition.is_none() {
            self.history.gate.end_put_off();
        }
        let (at_ms, mut unstored) = (self.clock.at(now).unix_ms(), Vec::new());
        for (&id, partition) in self.partitions.iter_mut().filter(|(_, it)| scope.includes(it.name())) {
            let was_paused = partition.paused_at_ms.is_some();
            partition.set_paused(paused.then_some(at_ms));
            partition.reported.repeat.take_if(|_| !paused);
            let is_stored = partition.progress.stored().is_some_and(|it| it.paused_at_ms.is_some()) == paused;
            if self.commits.keeps_checkpoints() && (was_paused != paused || !is_stored) {
                unstored.push((id, None));
            }
        }
        self.history.pauses.set(scope, paused, at_ms);
        self.options_changed();
        let flush = self.flush_only(&unstored, now);
        for id in self.partitions.keys().copied().collect::<Vec<_>>() {
            self.report_unstored(id, now);
        }
        flush
    }

    /// With None, the clients' limits hold again.
    pub fn change_limits(&mut self, change: Option<LimitChange>) {
        let overrides = &mut self.history.gate.overrides;
        *overrides = change.map(|change| change.after(*overrides)).unwrap_or_default();
        self.limits_changed();
    }

    /// With None, it is on again.
    pub fn switch_breaker_off(&mut self, until: Option<Instant>) {
        self.history.gate.breaker.switch_off(until);
    }

    pub fn record(&self, id: AssignmentId, offset: i64, now: Instant) -> Result<RecordReport, Absent> {
        let partition = &self.partitions[&id];
        let fetched_to = partition.ledger.position().offset;
        let may_be_shelved = || partition.lanes.shelves.iter().any(|(_, it)| (it.from..it.until).contains(&offset));
        match partition.ledger.find(offset) {
            Some(slot) => Ok(self.inspect(partition, slot, now)),
            None if offset >= fetched_to => Err(Absent::NotFetched { fetched_to }),
            None if may_be_shelved() => Err(Absent::DoneOrShelved),
            None => Err(Absent::Done),
        }
    }

    /// The records that block their lanes, and those that are parked behind them, in order. With a `key`, only its own.
    pub fn blocking_records(&self, id: AssignmentId, key: Option<&[u8]>, now: Instant) -> Vec<RecordReport> {
        let partition = &self.partitions[&id];
        let parked = partition.failures.all_rejected().filter(|rejected| rejected.topic.is_none()).map(|it| it.slot);
        let held_back = partition.failures.inherited_holds().filter_map(|(offset, _)| partition.ledger.find(offset));
        let behind = parked.chain(held_back).map(|head| Blocked { head, records: 1 });
        let all: BTreeMap<_, _> = behind.chain(self.blocked_lanes(partition)).map(|it| (it.head.offset, it)).collect();
        let has_key = |blocked: &&Blocked| {
            let record = partition.ledger.record(blocked.head);
            key.is_none() || record.key == key || record.shown().key == key
        };
        all.values().filter(has_key).map(|blocked| self.inspect_blocked(partition, blocked, now)).collect()
    }

    /// Frees the records that the previous owner had parked or put off, and that no lane has met yet.
    pub fn end_inherited_holds(&mut self, id: AssignmentId, now: Instant) {
        self.partitions.get_mut(&id).expect("the caller looked").failures.end_inherited_holds();
        self.failures_changed(id, now);
    }

    /// A record that `record` found. If a client holds it, its batch is withdrawn.
    fn seize(&mut self, id: AssignmentId, offset: i64, now: Instant) -> Slot {
        let partition = &self.partitions[&id];
        let slot = partition.ledger.find(offset).expect("the caller looked");
        if let Some(&lease) = partition.leases.iter().find(|lease| self.leases[lease].holds(offset).is_some()) {
            self.abandon(id, Some(lease), "an operator took the batch back", now);
        }
        slot
    }

    /// Returns false if the record has never been sent, and is left as it is.
    pub fn reject(&mut self, id: AssignmentId, offset: i64, reason: Arc<str>, now: Instant) -> bool {
        // Its hang must not count as a last attempt, which would reject it for another reason.
        for lease in &self.partitions[&id].leases {
            let Lease { hung, records, .. } = self.leases.get_mut(lease).expect("the partition has it");
            hung.retain(|&index, _| records[index].slot.offset != offset);
        }
        let slot = self.seize(id, offset, now);
        let is_rejected = self.partitions.get_mut(&id).expect("it was there above").reject(slot, reason);
        self.dispose_if_rejected(id, offset);
        self.partition_changed(id, now);
        is_rejected
    }

    /// Lets the record go out as soon as its lane allows.
    pub fn retry_now(&mut self, id: AssignmentId, offset: i64, now: Instant) {
        let slot = self.seize(id, offset, now);
        self.partitions.get_mut(&id).expect("it was there above").retry_now(slot);
        self.failures_changed(id, now);
        self.partition_changed(id, now);
    }

    /// Whether a commit could say that this record is done. Above the commit point, only a checkpoint can.
    pub fn could_store(&mut self, id: AssignmentId, offset: i64, now: Instant) -> Result<(), NotStored> {
        if offset == self.partitions[&id].first_not_done().offset
            || offset < self.next_commit(id, Some(offset), now).complete_to
        {
            return Ok(());
        }
        Err(self.commits.why_incomplete(&self.partitions[&id]))
    }

    /// Counts the record as done.
    pub fn skip(&mut self, id: AssignmentId, offset: i64, now: Instant) {
        let slot = self.seize(id, offset, now);
        self.partitions.get_mut(&id).expect("it was there above").skip(slot);
        self.partition_changed(id, now);
    }

    /// For a partition that is about to start again at its `restart_point`. Give the result to `adopt`.
    pub fn take_carried(&mut self, id: AssignmentId) -> Carried {
        self.partitions.get_mut(&id).expect("the caller looked").take_carried()
    }

    pub fn adopt(&mut self, id: AssignmentId, carried: Carried) {
        self.partitions.get_mut(&id).expect("it has just begun").adopt(carried);
    }
}
