//! Decides whether a record that has used up its attempts is poison, and whether failures are an outage.
//!
//! A last attempt rejects its record once others are seen to succeed. Where there is nothing else to try, the only way
//! to find out is to give up one record and try the next of its lane, so one dead letter now and then is free. Any
//! other record is spared, and tried again.

use std::time::{Duration, Instant};

use super::{
    Delivery, Timer,
    breaker::{FAILURES_PER_SUCCESS, FREE_LETTER_INTERVAL, Place, Proof},
    lanes::LaneId,
    policy::Ordering,
};
use crate::model::AssignmentId;

/// After its last attempt, a record waits this long for proof. It must be short: a success that comes much later could
/// just be the end of an outage.
pub const WAIT_FOR_PROOF: Duration = Duration::from_secs(1);
/// With no limit on attempts, one lane that fails by itself is called an outage only after this long.
const ONE_LANE: Duration = Duration::from_secs(30);

/// A record whose last attempt has failed.
#[derive(Clone, Copy)]
pub struct Accused {
    pub partition: AssignmentId,
    pub offset: i64,
    /// No other record shared the failure.
    alone: bool,
    /// The batch of that attempt. None if most records were failing then, since they may all succeed a moment later.
    batch: Option<u64>,
    pub until: Instant,
}

impl Delivery {
    /// Rejects the record now if it may be, and otherwise lets it wait for proof.
    pub(super) fn accuse(&mut self, partition: AssignmentId, offset: i64, batch: u64, alone: bool, now: Instant) {
        let (onset, evidence) =
            (self.partitions[&partition].failures.onset(offset), self.history.gate.breaker.evidence());
        let batch = onset.is_none_or(|onset| !evidence.is_one_of_most(onset, batch)).then_some(batch);
        let accused = Accused { partition, offset, alone, batch, until: now + WAIT_FOR_PROOF };
        if !self.try_to_convict(accused, now) {
            self.accused.push_back(accused);
        }
    }

    pub(super) fn judge(&mut self, now: Instant) {
        while let Some(accused) = self.accused.pop_front_if(|accused| accused.until <= now) {
            if !self.try_to_convict(accused, now) {
                let partition = self.partitions.get_mut(&accused.partition).expect("it is still accused");
                partition.failures.spare(accused.offset, !accused.alone);
                if self.leases.is_empty() {
                    self.history.gate.breaker.begin_doubt(now);
                }
            }
        }
        // In an outage there may be very many, and none of them has proof.
        if !self.history.gate.breaker.is_in_doubt() {
            let mut waiting = std::mem::take(&mut self.accused);
            waiting.retain(|&accused| !self.try_to_convict(accused, now));
            self.accused = waiting;
        }
    }

    /// Returns false if the record still waits for its verdict.
    fn try_to_convict(&mut self, Accused { partition: id, offset, alone, batch, .. }: Accused, now: Instant) -> bool {
        let breaker = &self.history.gate.breaker;
        let Some(trouble) = self.partitions.get(&id).and_then(|partition| partition.failures.accused(offset)) else {
            return true;
        };
        // It may have failed only for the company that it was in. It is spared, and then goes alone.
        if !alone {
            return false;
        }
        if !breaker.is_off() && batch.is_none_or(|batch| breaker.evidence().is_one_of_most(&trouble.onset, batch)) {
            return false;
        }
        let (lane, proof) = (trouble.lane, breaker.evidence().proof(&trouble.onset, offset));
        if !breaker.is_off() && (proof != Proof::Poison || breaker.is_in_doubt()) {
            // Work that was sent since it began to fail will soon give proof, or fail too.
            let newest_lease = self.leases.last_key_value().map(|(_, lease)| lease.stamp.batch);
            let is_free = newest_lease.is_none_or(|batch| batch <= trouble.onset.newest_batch)
                && self.offers_free_letter(now)
                && (proof > Proof::None || self.unexplained_failures().all(|(other, _)| other == (id, lane)));
            if !is_free {
                return false;
            }
            self.history.gate.breaker.use_free_letter(now);
        }
        if let Some(due) = self.partitions.get_mut(&id).expect("it was there above").convict(offset) {
            self.timers.remove(&(due, Timer::Lane(id, lane)));
        }
        self.dispose_if_rejected(id, offset);
        self.failures_changed(id, now);
        self.partition_changed(id, now);
        true
    }

    /// The free dead letter is unused, and no new work has come that could give proof instead.
    fn offers_free_letter(&self, now: Instant) -> bool {
        let breaker = &self.history.gate.breaker;
        let lull = if breaker.is_open() {
            FREE_LETTER_INTERVAL
        } else if self.policy.ordering == Ordering::Partition && self.partitions.len() == 1 {
            Duration::ZERO
        } else {
            WAIT_FOR_PROOF
        };
        self.policy.retry.max_attempts > 0 && breaker.has_free_letter(now) && breaker.nothing_new_for(now) >= lull
    }

    /// The lane of each record that fails and is not proven to be poison.
    fn unexplained_failures(&self) -> impl Iterator<Item = ((AssignmentId, LaneId), Proof)> {
        let evidence = self.history.gate.breaker.evidence();
        let failing = self.partitions.iter().flat_map(move |(&id, partition)| {
            // Attempts that were remembered from an earlier assignment may be of records that are gone.
            let fetched = partition.failures.troubles().filter(|&(offset, _)| partition.ledger.find(offset).is_some());
            fetched.map(move |(offset, trouble)| ((id, trouble.lane), evidence.proof(&trouble.onset, offset)))
        });
        failing.filter(|&(_, proof)| proof != Proof::Poison)
    }

    /// Opens the breaker if the doubt has lasted, and ends a doubt that has lost its cause.
    pub(super) fn review_breaker(&mut self, now: Instant) {
        self.history.gate.breaker.expire(now);
        let breaker = &self.history.gate.breaker;
        if !breaker.is_in_doubt() {
            return;
        }
        let Some((first, _)) = self.unexplained_failures().next() else {
            return self.history.gate.breaker.dismiss_doubt(now);
        };
        let Some((failures, newest)) = breaker.lasting_doubt(now) else { return };
        if failures < self.calls_running_before(newest) * FAILURES_PER_SUCCESS {
            return;
        }
        let is_one_lane = self.unexplained_failures().all(|(lane, _)| lane == first);
        // Every lane only backs off, which harms nothing, and the free dead letter will soon tell more than probes can.
        let is_free_letter_near = self.offers_free_letter(now)
            && (is_one_lane || self.unexplained_failures().any(|(_, proof)| proof == Proof::Outdated));
        let is_harmless = is_one_lane && self.policy.retry.max_attempts == 0 && breaker.nothing_new_for(now) < ONE_LANE;
        if is_free_letter_near || is_harmless {
            return;
        }
        self.accused.clear();
        self.history.gate.breaker.open(now);
        for id in self.partitions.keys().copied().collect::<Vec<_>>() {
            let failures = &mut self.partitions.get_mut(&id).expect("it was just listed").failures;
            if !failures.is_empty() {
                failures.give_attempts_back(&self.history.gate.breaker);
                self.failures_changed(id, now);
            }
        }
    }

    /// Work that was sent before this place and is still out. It may only be slow to succeed.
    fn calls_running_before(&self, place: Place) -> u64 {
        let most = if self.policy.ordering == Ordering::Partition { 1 } else { usize::MAX };
        let running = self.leases.values().flat_map(|lease| {
            lease
                .records
                .iter()
                .filter(move |held| held.out && (lease.stamp.batch, held.slot.offset) < place)
                .take(most)
        });
        running.count() as u64
    }
}
