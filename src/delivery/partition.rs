//! All that delivery knows of one assigned partition. Each thing that can become of a record is one method here, which
//! keeps the ledger, the lanes and the failures in step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    ClientId,
    exceptions::Exceptions,
    failures::{AttemptLog, Cause, Failures, Rules, Setback, Verdict},
    flush::Acks,
    gather::Fill,
    inherited::Inherited,
    intake::Pressure,
    journal::Journal,
    lanes::{LaneId, Lanes, Wait},
    lease::Held,
    ledger::{Ledger, Slot},
    notices::Reported,
    policy::{Ordering, Policy},
    progress::{Progress, Stored},
    verdicts::WAIT_FOR_PROOF,
};
use crate::{
    checkpoint::{Checkpoint, LogIdentity},
    model::{AssignmentId, Committed, LeaseId, Position, Tally, TopicPartition, WallClock},
};

/// The next batch is read while this one is out. Reading further ahead would only take memory.
const READ_AHEAD: Fill = Fill { records: 1536, bytes: 512 << 10 };

/// Where a newly assigned partition begins.
#[derive(Clone, Debug)]
pub struct Start {
    pub log: LogIdentity,
    pub position: Position,
    /// What it says of offsets below `position` is of records that the log has lost.
    pub checkpoint: Checkpoint,
    pub origin: Origin,
    /// What `checkpoint` was read from, if it is stored.
    pub metadata: Vec<u8>,
}

impl Start {
    pub fn new(log: LogIdentity, position: Position, origin: Origin) -> Self {
        Self { log, position, checkpoint: Checkpoint::default(), origin, metadata: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A sidecar committed the position.
    Checkpoint,
    /// Another consumer or a tool committed it.
    Foreign,
    /// It was stored where nothing tells by whom.
    Unknown,
    /// We chose it. It is committed before any record goes out. Otherwise a crash before the first commit would let
    /// `START_LATEST` choose again, further on.
    Unstored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Flowing,
    /// Revoked: waiting for the batches and dead letters that are out.
    Draining {
        until: Instant,
    },
    /// Revoked and drained: waiting for the last commit.
    Committing {
        until: Instant,
    },
    /// Revoked and finished with. It stays until `Delivery::remove`, and nothing more is committed for it.
    Drained,
}

impl Phase {
    pub fn is_past_drain(self) -> bool {
        matches!(self, Self::Committing { .. } | Self::Drained)
    }
}

/// What a partition hands on to its next assignment when it is only fetched anew.
pub struct Carried {
    attempts: AttemptLog,
    promise: Option<Stored>,
    acked_by: BTreeMap<ClientId, Acks>,
}

pub struct Partition {
    pub log: LogIdentity,
    pub phase: Phase,
    pub ledger: Ledger,
    pub lanes: Lanes,
    pub failures: Failures,
    pub inherited: Inherited,
    /// Until the commit point gets here, our checkpoints may need lanes whatever our ordering is.
    pub inherited_horizon: i64,
    pub exceptions: Exceptions,
    pub journal: Journal,
    /// While a transaction is being chosen: the records that it would make done, and whether each is an exception.
    pub supposed: Vec<(Slot, bool)>,
    pub progress: Progress,
    /// These two are as in `Checkpoint`.
    pub paused_at_ms: Option<u64>,
    pub first_partitions: Option<u32>,
    pub may_be_compacted: bool,
    pub pressure: Option<Pressure>,
    pub leases: BTreeSet<LeaseId>,
    pub held: usize,
    /// The acks of each stream, and of `Settle` calls, until a commit is known to cover them.
    pub acked_by: BTreeMap<ClientId, Acks>,
    /// What an earlier assignment had stored. It matters until this one has stored its own.
    promised_before: Option<Stored>,
    /// What commits of earlier versions of the ledger say is done has turned out to be in doubt.
    trusted_version: u64,
    pub tally: Tally,
    pub reported: Reported,
    /// Since when its next record has not fitted beside what clients hold.
    pub crowded_out_since: Option<Instant>,
    /// Since when its records have waited for their batch to fill.
    pub gathering_since: Option<Instant>,
    /// The memory budget keeps it from being read.
    pub starved: bool,
    /// While it drains: the clients that have yet to hand it over.
    pub to_hand_over: BTreeSet<ClientId>,
    /// It is in `Delivery::ready`.
    pub listed: bool,
    /// It is in `Delivery::hungry`.
    pub hungry: bool,
}

impl Partition {
    pub fn new(start: Start, policy: &Policy, attempts: AttemptLog, seed: u64, clock: WallClock) -> Self {
        let Start { log, position, checkpoint, origin, metadata } = start;
        let mut failures = Failures::inherit(attempts, &checkpoint, &policy.retry, clock);
        failures.forget_absent(i64::MIN..position.offset, |_| true);
        let Checkpoint { done, paused_at_ms, first_partitions, counts, .. } = checkpoint;
        let stored = (origin != Origin::Unstored).then(|| Stored {
            version: 0,
            completed: 0,
            committed: Committed { position, metadata },
            done: done.clone(),
            paused_at_ms,
            troubles_left_out: 0,
            complete_to: i64::MAX,
        });
        let inherited = Inherited::new(done, counts.done, position.offset);
        Self {
            log,
            phase: Phase::Flowing,
            ledger: Ledger::new(position),
            lanes: Lanes::new(policy.ordering, seed),
            failures,
            exceptions: Exceptions::new(matches!(policy.ordering, Ordering::Key { .. }) || inherited.has_lanes()),
            inherited_horizon: inherited.horizon(),
            inherited,
            journal: Journal::new(policy.exactly_once),
            supposed: Vec::new(),
            progress: Progress::new(stored, clock.at),
            paused_at_ms,
            first_partitions,
            may_be_compacted: true,
            pressure: None,
            leases: BTreeSet::new(),
            held: 0,
            acked_by: BTreeMap::new(),
            promised_before: None,
            trusted_version: 0,
            tally: Tally::default(),
            reported: Reported::default(),
            crowded_out_since: None,
            gathering_since: None,
            starved: false,
            to_hand_over: BTreeSet::new(),
            listed: false,
            hungry: false,
        }
    }

    pub fn name(&self) -> &TopicPartition {
        &self.log.name
    }

    /// All below it is done. A shelf may have no record in memory, and then holds it at its key's last done record,
    /// since the next owner must read that one to learn the key.
    pub fn commit_point(&self) -> Position {
        let oldest = self.ledger.oldest().map_or(self.ledger.position(), |slot| self.ledger.position_of(slot));
        let shelves = self.lanes.shelves.iter().map(|(_, shelf)| shelf.previous);
        let others = shelves.chain(self.inherited.open_lanes().map(|(_, lane)| lane.previous));
        others.fold(oldest, |lowest, other| if other.offset < lowest.offset { other } else { lowest })
    }

    /// No record below it is still to do. It is the commit point of a store that keeps no checkpoints.
    pub fn first_not_done(&self) -> Position {
        let oldest = self.ledger.oldest().map_or(self.ledger.position(), |slot| self.ledger.position_of(slot));
        let shelves = self.lanes.shelves.iter().map(|(_, shelf)| Position { offset: shelf.from, ..shelf.previous });
        shelves.chain([oldest]).min_by_key(|position| position.offset).expect("there is at least one")
    }

    /// About how many records are known not to be done, and are not in memory.
    pub fn shelved(&self) -> u64 {
        self.inherited.uncounted + self.lanes.shelves.records()
    }

    /// The record is about to be done, and an earlier one of its key may not be.
    pub fn note_exception(&mut self, slot: Slot) {
        if let Some(key) = self.ledger.record(slot).key {
            self.exceptions.add(slot.offset..slot.offset + 1, Some(self.lanes.hash(key)));
        }
    }

    /// A client has processed a record that it held.
    #[inline(always)]
    pub fn ack(&mut self, held: &Held) {
        self.ledger.complete(held.slot);
        self.failures.forget(held.slot.offset);
        self.lanes.finish(held.lane, &self.failures);
    }

    /// A held record waits in its lane again. Returns when the lane must be woken, if it is now held back.
    pub fn take_back(
        &mut self,
        id: AssignmentId,
        held: &Held,
        setback: Setback<'_>,
        rules: Rules<'_>,
    ) -> Option<Instant> {
        self.held -= 1;
        match setback.cause {
            Cause::Retry { .. } => self.tally.retried += 1,
            Cause::Reject { .. } => self.tally.rejected += 1,
            Cause::NotNow { .. } | Cause::Excused { .. } => self.tally.put_off += 1,
            Cause::Released => self.tally.released += 1,
            Cause::Recalled | Cause::InBadCompany | Cause::Broken { .. } | Cause::TimedOut { .. } => {
                self.tally.withdrawn += 1
            }
        }
        self.lanes.put_back(held.lane, held.slot);
        self.charge(id, (held.slot, held.lane), setback, rules)
    }

    /// A record that waits in its lane again has had this setback. Returns as `take_back` does.
    pub fn charge(
        &mut self,
        id: AssignmentId,
        (slot, lane): (Slot, LaneId),
        setback: Setback<'_>,
        rules: Rules<'_>,
    ) -> Option<Instant> {
        let (now, name) = (rules.now, self.lanes.identity(lane).map(|identity| (id, identity)));
        let (delay, wait) = match self.failures.fail(slot, (lane, name), setback, rules) {
            Verdict::Again(delay, wait) => (delay, wait),
            Verdict::Accused(delay) => (delay.max(WAIT_FOR_PROOF), Wait::Backoff),
            Verdict::Reject => return None,
        };
        (!delay.is_zero() && self.lanes.delay(lane, now + delay, wait)).then_some(now + delay)
    }

    /// Rejects an accused record. Returns when its lane would have been woken.
    pub fn convict(&mut self, offset: i64) -> Option<Instant> {
        let lane = self.failures.convict(self.ledger.find(offset).expect("an accused record is not done"));
        self.lanes.stop_at_rejected(lane, &self.failures)
    }

    /// The broker has the record's dead letter. That changes nothing if an operator has dealt with it meanwhile.
    pub fn complete_dead_letter(&mut self, offset: i64) {
        let Some((slot, lane)) = self.failures.rejected(offset).map(|rejected| (rejected.slot, rejected.lane)) else {
            return;
        };
        self.note_exception(slot);
        self.failures.forget(offset);
        self.lanes.remove_waiting(lane, slot, &self.failures);
        self.ledger.complete(slot);
        self.tally.dead_lettered += 1;
    }

    /// Lets a record that no client holds go out as soon as its lane allows.
    pub fn retry_now(&mut self, slot: Slot) {
        self.failures.try_again(slot.offset);
        self.lanes.hasten(slot, self.ledger.record(slot).key, &self.failures);
    }

    /// Rejects a record that no client holds. Returns false if it is in no lane, since it has never been sent.
    pub fn reject(&mut self, slot: Slot, reason: Arc<str>) -> bool {
        let Some((lane, _)) = self.lanes.place_of(slot, self.ledger.record(slot).key) else { return false };
        if self.failures.rejected(slot.offset).is_none() {
            self.failures.spare(slot.offset, false);
            self.failures.reject(slot, lane, reason);
            self.lanes.stop_at_rejected(lane, &self.failures);
        }
        true
    }

    /// Counts a record that no client holds as done.
    pub fn skip(&mut self, slot: Slot) {
        self.note_exception(slot);
        self.failures.forget(slot.offset);
        self.tally.skipped += 1;
        if self.lanes.remove(slot, self.ledger.record(slot).key, &self.failures) {
            self.ledger.complete(slot);
        } else {
            self.ledger.complete_unseen(slot);
        }
    }

    pub fn commit_confirmed(&mut self, stored: Stored, proves_ownership: bool, now: Instant) {
        self.acked_by.retain(|_, acks| {
            acks.version > stored.version
                || acks.highest >= stored.complete_to
                || self.journal.is_writing_up_to(acks.version)
        });
        self.progress.confirmed(stored, proves_ownership, now);
    }

    pub fn has_unstored_changes(&self) -> bool {
        !self.progress.has_stored(self.ledger.version())
    }

    pub fn done_since_commit(&self) -> u64 {
        let acked: usize = self.journal.from(0).map(|(_, entry)| entry.records.len()).sum();
        self.ledger.completed() + acked as u64 - self.progress.stored().map_or(0, |stored| stored.completed)
    }

    /// What the store has, unless the partition goes on from another offset.
    pub fn last_stored(&self) -> Option<&Stored> {
        self.progress.stored().or(self.promised_before.as_ref())
    }

    /// The commit whose done records later checkpoints must keep, since clients may have been told of it.
    fn promise(&self) -> Option<&Stored> {
        self.last_stored().filter(|it| it.version >= self.trusted_version)
    }

    /// That, or a later commit that the store may have, since a commit must not go back. The broker refuses metadata of
    /// `refused_len`. With transactions the commits then fail, since a shorter one would have outputs written again.
    pub fn commit_to_keep(&self, refused_len: usize) -> Option<&Stored> {
        let refused_len = if self.journal.is_transactional { usize::MAX } else { refused_len };
        let in_doubt = self.progress.in_doubt().filter(|it| it.version >= self.trusted_version);
        [in_doubt, self.promise()].into_iter().flatten().find(|it| it.committed.metadata.len() < refused_len)
    }

    /// Its last checkpoint had to choose between failures and hashes.
    pub fn is_short_of_room(&self) -> bool {
        self.progress
            .stored()
            .is_some_and(|it| !it.done.lanes.is_empty() && (it.troubles_left_out > 0 || it.done.lacks_hashes()))
    }

    /// Records that the commits so far have as done must come again after all.
    pub fn withdraw_promises(&mut self) {
        self.ledger.note_change();
        self.trusted_version = self.ledger.version();
    }

    pub fn take_carried(&mut self) -> Carried {
        let attempts = self.failures.attempts().iter().map(|(&offset, it)| (offset, it.remembered(true))).collect();
        let promise = self.promise().map(|promise| Stored { version: 0, ..promise.clone() });
        // Acks in the journal go with this assignment, so their senders must hear of a loss.
        let acked_by = if self.journal.is_empty() { std::mem::take(&mut self.acked_by) } else { BTreeMap::new() };
        Carried { attempts, promise, acked_by }
    }

    /// Call it before any record is fetched.
    pub fn adopt(&mut self, Carried { attempts, promise, mut acked_by }: Carried) {
        for acks in acked_by.values_mut() {
            // The new ledger has these acks from its start.
            acks.version = 0;
        }
        self.failures.adopt(attempts);
        (self.promised_before, self.acked_by) = (promise, acked_by);
    }

    pub fn set_paused(&mut self, at_ms: Option<u64>) {
        if std::mem::replace(&mut self.paused_at_ms, at_ms) != at_ms {
            self.ledger.note_change();
        }
    }

    pub fn may_send(&self) -> bool {
        self.phase == Phase::Flowing && self.progress.is_owned() && self.paused_at_ms.is_none()
    }

    /// `fill` is that of the largest batch that a client wants gathered.
    pub fn wants_records(&self, fill: Fill) -> bool {
        // New acks would only join those that the checkpoint has no room for.
        let is_futile = self.journal.overflows() && !self.inherited.has_lanes();
        self.phase == Phase::Flowing && !is_futile && !(READ_AHEAD.is_reached_by(self) && fill.is_reached_by(self))
    }

    pub fn wants_to_catch_up(&self) -> bool {
        self.phase == Phase::Flowing && self.lanes.shelves.any_hungry()
    }

    /// What it counts toward the memory budget.
    pub fn bytes(&self) -> usize {
        let failures = self.failures.bytes(self.ledger.position().offset);
        self.ledger.bytes() + self.lanes.bytes() + failures + self.journal.bytes()
    }
}
