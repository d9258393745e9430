//! Failures on their way from one owner of a partition to the next, through the checkpoint.

use std::time::Duration;

use super::{AttemptLog, Attempts, Failures, Hindrance, SUSPICIOUS};
use crate::{
    checkpoint::{Checkpoint, Hold, Suspicion, Trouble},
    delivery::{
        lanes::{LaneId, Wait},
        ledger::Slot,
        policy::Retry,
    },
    model::WallClock,
};

/// A reason may quote the record, and whoever may describe the group can read its checkpoints. So they hold none.
const UNKNOWN_REASON: &str = "it was parked before a restart or a rebalance, and the reason was not kept";

impl Failures {
    /// `attempts` are those that this sidecar remembers of the partition, which tell more than a checkpoint does.
    pub fn inherit(mut attempts: AttemptLog, checkpoint: &Checkpoint, policy: &Retry, clock: WallClock) -> Self {
        // The writer's clock or ours may be wrong, so a wait never gets longer than it was when it was stored.
        let waited = clock.unix_time.saturating_sub(Duration::from_secs(checkpoint.written_at_s));
        let until = |seconds: u32, wait| {
            Duration::from_secs(seconds.into()).checked_sub(waited).map(|left| Hindrance::Until(clock.at + left, wait))
        };
        let mut failures = Self::default();
        for &Trouble { offset, attempts: failed, suspicion, hold } in &checkpoint.troubles {
            let known = attempts.entry(offset).or_default();
            if known.tries.failed < failed || hold == Some(Hold::Parked) {
                (known.tries.failed, known.trouble) = (failed, None);
            }
            if known.suspicion() == Suspicion::None {
                (known.breaks, known.timeouts) = match suspicion {
                    Suspicion::None => (0, 0),
                    Suspicion::Once => (0, 1),
                    Suspicion::Hangs => (0, SUSPICIOUS),
                    Suspicion::Crashes => (SUSPICIOUS, 0),
                };
            }
            let least = failed.max(known.breaks.saturating_add(known.timeouts).min(SUSPICIOUS).into());
            known.tries.redeliveries = known.tries.redeliveries.max(least).max(1);
            known.convicted |= hold == Some(Hold::Parked) && (1..=failed).contains(&policy.max_attempts);
            let hindrance = hold.and_then(|hold| match hold {
                Hold::Parked => Some(Hindrance::Parked),
                Hold::Backoff { seconds } => until(seconds, Wait::Backoff),
                Hold::NotNow { seconds } => until(seconds, Wait::NotNow),
            });
            failures.inherited_holds.extend(hindrance.map(|hindrance| (offset, hindrance)));
        }
        Self { reason_bytes: attempts.values().map(Attempts::reason_bytes).sum(), attempts, ..failures }
    }

    /// The partition is only fetched anew, so its attempts are known in full.
    pub fn adopt(&mut self, attempts: AttemptLog) {
        self.attempts.extend(attempts);
        self.reason_bytes = self.attempts.values().map(Attempts::reason_bytes).sum();
    }

    #[inline]
    pub fn inherited_hold(&self, offset: i64) -> Option<Hindrance> {
        self.inherited_holds.get(&offset).copied()
    }

    pub fn inherited_holds(&self) -> impl Iterator<Item = (i64, Hindrance)> {
        self.inherited_holds.iter().map(|(&offset, &hindrance)| (offset, hindrance))
    }

    pub fn take_inherited_hold(&mut self, offset: i64) -> Option<Hindrance> {
        self.inherited_holds.remove(&offset)
    }

    /// The record's lane waits, though the record may never have failed.
    pub fn note_wait(&mut self, offset: i64) {
        self.attempts.entry(offset).or_default();
    }

    /// An operator has all records tried again, also those that are not fetched yet.
    pub fn end_inherited_holds(&mut self) {
        self.inherited_holds.clear();
    }

    /// Rejects a record that the previous owner had parked.
    pub fn park_again(&mut self, slot: Slot, lane: LaneId) {
        let reason = self.reason(slot.offset).cloned().unwrap_or_else(|| UNKNOWN_REASON.into());
        self.reject(slot, lane, reason);
    }

    /// What a checkpoint keeps of the record, but for what holds it back.
    pub fn summary(&self, offset: i64) -> Trouble {
        let suspicion = self.attempts.get(&offset).map_or(Suspicion::None, Attempts::suspicion);
        Trouble { offset, attempts: self.tries(offset).failed, suspicion, hold: None }
    }

    /// Those of the records that have anything against them.
    pub fn summaries(&self) -> impl Iterator<Item = Trouble> {
        let all = self.attempts.keys().map(|&offset| self.summary(offset));
        all.filter(|trouble| trouble.attempts > 0 || trouble.suspicion != Suspicion::None)
    }
}

impl Attempts {
    fn suspicion(&self) -> Suspicion {
        match (self.breaks.saturating_add(self.timeouts), self.breaks) {
            (0, _) => Suspicion::None,
            (..SUSPICIOUS, _) => Suspicion::Once,
            (_, 0) => Suspicion::Hangs,
            _ => Suspicion::Crashes,
        }
    }
}
