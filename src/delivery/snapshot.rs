//! What delivery shows an operator: each partition's counts, and the records that hold it back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    ClientId, Delivery, blocked::Blocked, client::Presence, failures::Hindrance, gate::GateReport, lanes::Wait,
    ledger::Slot, partition::Partition,
};
use crate::{
    checkpoint::Counts,
    model::{AssignmentId, Record},
};

const SHOWN_KEY_BYTES: usize = 256;
const SHOWN_RECORDS: usize = 10;
const SHOWN_BLOCKED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordState {
    /// For a client with room, or behind another record of its lane.
    Waiting,
    Held {
        by: ClientId,
        since: Duration,
    },
    Retrying {
        due_in: Duration,
    },
    PutOff {
        due_in: Duration,
    },
    /// By `max_rate_per_key`.
    Limited {
        due_in: Duration,
    },
    /// It has not reached delivery, since it waits for its schema.
    Undecoded,
    /// It stands for a whole batch that cannot be read.
    Damaged,
    TooLarge,
    Parked,
    DeadLettering,
    /// It is in the journal.
    Writing,
}

impl RecordState {
    pub(super) fn of(hindrance: Hindrance, now: Instant) -> Self {
        let Hindrance::Until(due, wait) = hindrance else { return Self::Parked };
        let due_in = due.saturating_duration_since(now);
        match wait {
            Wait::Backoff => Self::Retrying { due_in },
            Wait::NotNow => Self::PutOff { due_in },
            Wait::Limit => Self::Limited { due_in },
        }
    }
}

#[derive(Clone, Debug)]
pub struct RecordReport {
    pub offset: i64,
    pub key: Option<String>,
    pub key_is_cut: bool,
    /// -1 if it has none.
    pub timestamp_ms: i64,
    pub state: RecordState,
    pub attempts: u32,
    pub reason: Option<Arc<str>>,
    pub is_undecodable: bool,
    /// If it blocks its lane: how many fetched records wait behind it.
    pub waiting_behind: u64,
}

impl RecordReport {
    /// Of a record that has never failed.
    pub fn new(record: &Record<'_>, state: RecordState) -> Self {
        let shown = |key: &[u8]| String::from_utf8_lossy(&key[..key.len().min(SHOWN_KEY_BYTES)]).into();
        Self {
            offset: record.offset,
            key: record.shown().key.map(shown),
            key_is_cut: record.shown().key.is_some_and(|key| key.len() > SHOWN_KEY_BYTES),
            timestamp_ms: record.timestamp_ms,
            state,
            attempts: 0,
            reason: None,
            is_undecodable: record.undecodable().is_some(),
            waiting_behind: 0,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct PartitionReport {
    pub committed: Option<i64>,
    /// Every record below this has been fetched.
    pub fetched_to: i64,
    /// How many offsets beyond that the previous owner had done, or are counted as `shelved`.
    pub done_ahead: i64,
    /// The Unix time at which it was paused, and whether the last commit has that pause.
    pub paused_at_ms: Option<u64>,
    pub is_pause_stored: bool,

    pub held: usize,
    /// Fetched, and neither held nor rejected.
    pub waiting: usize,
    /// Those of them that are not in memory.
    pub shelved: usize,
    pub rejected: usize,
    /// Those of them that have no dead-letter topic.
    pub parked: usize,
    /// The oldest record that is not done.
    pub blocking: Option<RecordReport>,
    pub oldest_rejected: Vec<RecordReport>,
    pub stalled: usize,
    pub oldest_stalled: Vec<RecordReport>,

    pub blocked_lanes: usize,
    pub counts: Counts,
    /// The first records of those lanes.
    pub oldest_blocked: Vec<RecordReport>,
    /// Among all of them: the most failed attempts, and the time until the next wait ends.
    pub most_attempts: u32,
    pub next_try: Option<Duration>,
}

pub struct ClientReport {
    pub id: ClientId,
    pub attached: bool,
    pub held: usize,
}

/// What a partition waits for a commit to confirm.
pub enum Unconfirmed {
    Start,
    Ownership,
}

impl Delivery {
    pub fn may_send(&self, id: AssignmentId) -> Result<(), Unconfirmed> {
        match &self.partitions[&id].progress {
            progress if progress.is_owned() => Ok(()),
            progress if progress.is_suspended() => Err(Unconfirmed::Ownership),
            _ => Err(Unconfirmed::Start),
        }
    }

    pub fn report(&self, id: AssignmentId, now: Instant) -> PartitionReport {
        let partition = &self.partitions[&id];
        let Partition { ledger, failures, .. } = partition;
        let record = |offset| Some(self.inspect(partition, ledger.find(offset)?, now));
        let (blocked, shelved) = (self.blocked_lanes(partition), partition.shelved() as usize);
        let oldest_blocked: Vec<_> =
            blocked.iter().take(SHOWN_BLOCKED).map(|blocked| self.inspect_blocked(partition, blocked, now)).collect();
        let oldest = ledger.oldest().map(|slot| slot.offset);
        let blocking = oldest_blocked.first().filter(|first| Some(first.offset) == oldest).cloned();
        let parked_before =
            blocked.iter().filter(|it| failures.inherited_hold(it.head.offset) == Some(Hindrance::Parked));
        let parked_before = parked_before.count();
        let rejected = failures.all_rejected().len() + parked_before;
        let waits = partition.lanes.waits().take_while(|_| !blocked.is_empty()).chain(failures.inherited_holds());
        let next_try = waits.filter_map(|(_, hindrance)| match RecordState::of(hindrance, now) {
            RecordState::Retrying { due_in } | RecordState::PutOff { due_in } => Some(due_in),
            _ => None,
        });
        let stored = partition.progress.stored();
        PartitionReport {
            committed: stored.map(|stored| stored.offset()),
            fetched_to: ledger.position().offset,
            done_ahead: partition.inherited.offsets_ahead(),
            paused_at_ms: partition.paused_at_ms,
            is_pause_stored: stored.is_some_and(|stored| stored.paused_at_ms.is_some()),

            held: partition.held,
            waiting: ledger.records() - partition.held - rejected + shelved,
            shelved,
            rejected,
            parked: failures.parked() + parked_before,
            blocking: blocking.or_else(|| record(oldest?)),
            oldest_rejected: (failures.all_rejected().take(SHOWN_RECORDS))
                .map(|rejected| self.inspect(partition, rejected.slot, now))
                .collect(),
            stalled: self.stalled(id, now).count(),
            oldest_stalled: self.stalled(id, now).take(SHOWN_RECORDS).filter_map(record).collect(),

            blocked_lanes: blocked.len(),
            counts: self.counts(partition, &blocked),
            oldest_blocked,
            most_attempts: blocked.iter().map(|it| failures.tries(it.head.offset).failed).max().unwrap_or(0),
            next_try: next_try.min(),
        }
    }

    /// The offset and the timestamp of the oldest record in memory that is not done.
    pub fn oldest(&self, id: AssignmentId) -> Option<(i64, i64)> {
        let ledger = &self.partitions[&id].ledger;
        ledger.oldest().map(|slot| (slot.offset, ledger.record(slot).timestamp_ms))
    }

    pub fn is_checkpoint_short_of_room(&self, id: AssignmentId) -> bool {
        self.partitions[&id].is_short_of_room()
    }

    pub fn gate_report(&self, now: Instant) -> GateReport {
        self.history.gate.report(self.limits(), self.rate_limit(), now)
    }

    pub fn clients(&self) -> impl Iterator<Item = ClientReport> {
        self.clients.iter().map(|(&id, client)| ClientReport {
            id,
            attached: client.presence == Presence::Attached,
            held: client.held_records,
        })
    }

    pub(super) fn inspect_blocked(&self, partition: &Partition, blocked: &Blocked, now: Instant) -> RecordReport {
        let report = self.inspect(partition, blocked.head, now);
        RecordReport { waiting_behind: blocked.records.saturating_sub(1), ..report }
    }

    pub(super) fn inspect(&self, partition: &Partition, slot: Slot, now: Instant) -> RecordReport {
        let (record, rejected) = (partition.ledger.record(slot), partition.failures.rejected(slot.offset));
        let mut leases = partition.leases.iter().map(|id| &self.leases[id]);
        let holder = leases.find_map(|lease| Some((lease, lease.holds(slot.offset)?)));
        let hung = holder.and_then(|(lease, index)| lease.hung.get(&index));
        let state = if let Some((lease, _)) = holder {
            RecordState::Held { by: lease.client, since: now - lease.sent_at }
        } else if partition.journal.has(slot.offset) {
            RecordState::Writing
        } else if let Some(rejected) = rejected {
            if rejected.topic.is_some() { RecordState::DeadLettering } else { RecordState::Parked }
        } else if let Some(hindrance) = partition.failures.inherited_hold(slot.offset) {
            RecordState::of(hindrance, now)
        } else {
            match partition.lanes.place_of(slot, record.key) {
                Some((lane, 0)) => partition.lanes.obstacle(lane, now),
                _ => RecordState::Waiting,
            }
        };
        RecordReport {
            attempts: partition.failures.tries(slot.offset).failed,
            reason: hung.or(partition.failures.reason(slot.offset)).cloned(),
            ..RecordReport::new(&record, state)
        }
    }
}
