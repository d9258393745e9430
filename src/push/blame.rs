//! Tells when a fault that points at the endpoint is really the record's own.
//!
//! An endpoint that is down or wrongly named fails everything. So a record is blamed only when it has failed several
//! times, and each time others have succeeded in between. Requests are numbered as they are sent, and those numbers give
//! the order here, since an answer that comes late says nothing of how the endpoint is now.

use std::{num::NonZero, time::Duration};

use lru::LruCache;

use super::verdict::Fault;
use crate::{
    backoff::Backoff,
    model::{KeptRecord, TopicPartition},
};

/// A record that is forgotten starts again with no strike, which errs on its side.
const MAX_SUSPECTS: NonZero<usize> = NonZero::new(50_000).expect("it is not zero");
/// Not the subscription's own schedule, which may be hours long and is meant for the record's own failures.
const EXCUSED: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(10) };

type RecordName = (TopicPartition, i64);

struct Suspect {
    faults: u32,
    strikes: u32,
    last_request: u64,
    /// It is to blame, or else another record of a batch that it was in.
    must_go_alone: bool,
}

pub struct Finding {
    pub is_own: bool,
    /// The record has met no fault before.
    pub is_first: bool,
    /// Until it goes again, if it is not charged.
    pub delay: Duration,
}

pub struct Blame {
    suspects: LruCache<RecordName, Suspect>,
    has_loners: bool,
    newest_success: u64,
    /// The newest request in which a record met its first fault. If that came after the last success, an outage may have
    /// begun since.
    newest_first_fault: u64,
    rng: fastrand::Rng,
}

fn name(record: &KeptRecord) -> RecordName {
    (record.partition.clone(), record.offset())
}

impl Blame {
    pub fn new() -> Self {
        let suspects = LruCache::sparse(MAX_SUSPECTS);
        Self { suspects, has_loners: false, newest_success: 0, newest_first_fault: 0, rng: fastrand::Rng::new() }
    }

    pub fn succeeded(&mut self, request: u64) {
        self.newest_success = self.newest_success.max(request);
    }

    pub fn forget(&mut self, record: &KeptRecord) {
        if !self.suspects.is_empty() {
            self.suspects.pop(&name(record));
            self.has_loners &= !self.suspects.is_empty();
        }
    }

    /// If not, `must_go_alone` need not be asked.
    pub fn has_loners(&self) -> bool {
        self.has_loners
    }

    pub fn must_go_alone(&self, record: &KeptRecord) -> bool {
        self.suspects.peek(&name(record)).is_some_and(|suspect| suspect.must_go_alone)
    }

    /// A fault that `is_shared` with other records is never the record's own. It has them sent apart instead.
    pub fn judge(&mut self, record: &KeptRecord, fault: Fault, request: u64, is_shared: bool) -> Finding {
        self.judge_named(name(record), fault, request, is_shared)
    }

    fn judge_named(&mut self, record: RecordName, fault: Fault, request: u64, is_shared: bool) -> Finding {
        let new = || {
            self.newest_first_fault = self.newest_first_fault.max(request);
            Suspect { faults: 0, strikes: 1, last_request: u64::MAX, must_go_alone: false }
        };
        let suspect = self.suspects.get_or_insert_mut(record, new);
        let stands_out = self.newest_success >= suspect.last_request.max(self.newest_first_fault);
        suspect.faults = suspect.faults.saturating_add(1);
        suspect.strikes = suspect.strikes.saturating_add(stands_out.into());
        suspect.last_request = request;
        // An application in a crash loop may well be down at two tries of one record, and serve others in between.
        let needed = if matches!(fault, Fault::Down { .. }) { 3 } else { 2 };
        let is_found = stands_out && suspect.strikes >= needed;
        suspect.must_go_alone |= is_found && is_shared;
        self.has_loners |= suspect.must_go_alone;
        let delay = EXCUSED.after(suspect.faults, &mut self.rng);
        Finding { is_own: is_found && !is_shared, is_first: suspect.faults == 1, delay }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOWN: Fault = Fault::Down { is_overloaded: false };

    /// Each character is a request: `.` succeeds, and a letter is that record's fault. Returns the records found out.
    fn blamed(fault: Fault, requests: &str) -> String {
        let (mut blame, mut found) = (Blame::new(), String::new());
        for (request, c) in (1..).zip(requests.chars()) {
            if c == '.' {
                blame.succeeded(request);
            } else if blame.judge_named((TopicPartition::new("t", 0), c as i64), fault, request, false).is_own {
                found.push(c);
            }
        }
        found
    }

    #[test]
    fn nothing_is_blamed_while_nothing_succeeds() {
        assert_eq!(blamed(Fault::NotFound, "....aaaaaaaaaa"), "");
        assert_eq!(blamed(Fault::NotFound, "..abcabcabcabc"), "");
    }

    #[test]
    fn a_record_is_blamed_each_time_that_others_have_succeeded_in_between() {
        assert_eq!(blamed(Fault::NotFound, "a.aaa.a"), "aa");
        assert_eq!(blamed(DOWN, "a.a"), "");
        assert_eq!(blamed(DOWN, "a.a.a"), "a");
    }

    #[test]
    fn a_second_outage_is_no_evidence() {
        assert_eq!(blamed(Fault::NotFound, "a..bcaaa"), "");
    }

    #[test]
    fn a_slow_success_from_before_the_outage_is_no_evidence() {
        let (mut blame, record) = (Blame::new(), || (TopicPartition::new("t", 0), 0));
        blame.judge_named(record(), Fault::NotFound, 2, false);
        blame.succeeded(1);
        assert!(!blame.judge_named(record(), Fault::NotFound, 3, false).is_own);
    }
}
