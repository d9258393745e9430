//! What the offset store has of one partition, and when that partition should be committed next.

use std::time::{Duration, Instant};

use crate::{
    checkpoint::Done,
    model::{CommitFailure, Committed, TopicPartition},
};

/// At this many refusals in a row, the partition has been refused on its own, as it is once its topic is deleted.
const REFUSED_ALONE: u32 = 4;

/// What one commit says of a partition.
#[derive(Clone, Debug)]
pub struct Stored {
    /// That of the ledger which it was taken from.
    pub version: u64,
    /// How many records that ledger had completed.
    pub completed: u64,
    pub committed: Committed,
    /// By its checkpoint.
    pub done: Done,
    pub paused_at_ms: Option<u64>,
    /// How many records' attempts, waits or parking the checkpoint had no room for.
    pub troubles_left_out: usize,
    /// It covers every record below this that was done. It is `i64::MAX` unless the checkpoint had to leave some out.
    pub complete_to: i64,
}

impl Stored {
    pub fn offset(&self) -> i64 {
        self.committed.position.offset
    }
}

pub struct Progress {
    /// The last confirmed commit, or what the partition started from. None if we chose the start ourselves.
    stored: Option<Stored>,
    /// A later commit, which the broker may have stored though it failed.
    in_doubt: Option<Stored>,
    /// Nothing has put our ownership in doubt since `stored` was confirmed.
    owned: bool,
    confirmed_at: Instant,
    wanted: bool,
    not_before: Instant,
    /// Both count commits in a row.
    failures: u32,
    refusals: u32,
}

impl Progress {
    pub fn new(stored: Option<Stored>, now: Instant) -> Self {
        let owned = stored.is_some();
        Self {
            stored,
            in_doubt: None,
            owned,
            confirmed_at: now,
            wanted: false,
            not_before: now,
            failures: 0,
            refusals: 0,
        }
    }

    pub fn stored(&self) -> Option<&Stored> {
        self.stored.as_ref()
    }

    pub fn in_doubt(&self) -> Option<&Stored> {
        self.in_doubt.as_ref()
    }

    /// Whether a confirmed commit was taken from this version of the ledger, or a later one.
    pub fn has_stored(&self, version: u64) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored.version >= version)
    }

    pub fn is_owned(&self) -> bool {
        self.owned
    }

    pub fn is_suspended(&self) -> bool {
        !self.owned && self.stored.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn was_refused(&self) -> bool {
        self.refusals > 0
    }

    pub fn is_refused_alone(&self) -> bool {
        self.refusals >= REFUSED_ALONE
    }

    /// Only partitions for which this is equal share a commit. A commit has one result for all of them, so one that is
    /// refused twice goes with its own topic only, and after a third time it goes alone.
    pub fn batch_key<'a>(&self, name: &'a TopicPartition) -> (Option<&'a str>, Option<i32>) {
        match self.refusals {
            0 | 1 => (None, None),
            2 => (Some(&name.topic), None),
            _ => (Some(&name.topic), Some(name.partition)),
        }
    }

    /// From when it may be committed, if a commit is wanted. The longer ago its last commit was, the earlier this is.
    pub fn due(&self) -> Option<Instant> {
        self.wanted.then_some(self.not_before)
    }

    pub fn want(&mut self) {
        self.wanted = true;
    }

    /// Asks for a commit if the ledger has moved, or if the last one is `refresh` old.
    pub fn want_if_behind(&mut self, version: u64, refresh: Duration, now: Instant) {
        self.wanted |= !self.has_stored(version) || now >= self.confirmed_at + refresh;
    }

    pub fn doubt_ownership(&mut self) {
        self.owned = false;
    }

    /// The cause of earlier refusals may have gone, so the last commit is tried at least once.
    pub fn allow_another_try(&mut self) {
        self.refusals = self.refusals.min(REFUSED_ALONE - 1);
    }

    pub fn sent(&mut self) {
        self.wanted = false;
    }

    pub fn confirmed(&mut self, stored: Stored, proves_ownership: bool, now: Instant) {
        self.owned |= proves_ownership;
        (self.stored, self.in_doubt, self.confirmed_at) = (Some(stored), None, now);
        (self.failures, self.refusals, self.not_before) = (0, 0, now);
    }

    /// `sent` is the commit, if the store may have it all the same. `retry_at` is given the number of failures in a row.
    pub fn failed(&mut self, sent: Option<Stored>, failure: CommitFailure, retry_at: impl FnOnce(u32) -> Instant) {
        self.wanted = true;
        self.failures = self.failures.saturating_add(1);
        self.not_before = retry_at(self.failures);
        match failure {
            CommitFailure::Refused => self.refusals = self.refusals.saturating_add(1),
            CommitFailure::Transient => self.in_doubt = sent,
            CommitFailure::TooLarge | CommitFailure::MetadataTooLarge => {}
        }
    }
}
