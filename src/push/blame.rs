//! Tells when a fault that points at the endpoint is really the record's own.
//!
//! An endpoint that is down fails everything, and one with a bad replica fails records at random. So each time that a
//! record fails again, the question is how likely that was by chance, given how new records fared since its last try. It
//! is blamed once all its faults together are too unlikely. While nothing succeeds, no fault is unlikely.

use std::{num::NonZero, time::Duration};

use foldhash::HashMap;
use lru::LruCache;

use crate::{
    backoff::Backoff,
    model::{KeptRecord, TopicPartition},
};

/// A record that is forgotten starts again with nothing against it, which errs on its side.
const MAX_SUSPECTS: NonZero<usize> = NonZero::new(50_000).expect("it is not zero");
/// Not the subscription's own schedule, which may be hours long and is meant for the record's own failures.
const EXCUSED: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(10) };
/// The odds against chance at which a record is blamed.
const PROOF: f64 = 1_000_000.0;
/// The most that one fault can count for. An outage may have begun just before it, however many succeeded until then.
const MAX_ODDS: f64 = 100.0;

type RecordName = (TopicPartition, i64);
/// Stands for what handles a record in the application. One handler's successes say nothing of another.
pub type Handler = u64;

/// How the first tries of a handler's records have ended.
#[derive(Clone, Copy, Default)]
struct Tally {
    successes: u64,
    faults: u64,
}

struct Suspect {
    faults: u32,
    odds: f64,
    /// The handler of its last fault, and that one's tally then.
    last: (Handler, Tally),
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

/// It outlives the application's restarts, since a record may be their cause.
pub struct Blame {
    suspects: LruCache<RecordName, Suspect>,
    tallies: HashMap<Handler, Tally>,
    has_loners: bool,
    has_seen_success: bool,
    rng: fastrand::Rng,
}

fn name(record: &KeptRecord) -> RecordName {
    (record.partition.clone(), record.offset())
}

impl Blame {
    pub fn new() -> Self {
        let (suspects, tallies) = (LruCache::sparse(MAX_SUSPECTS), HashMap::default());
        Self { suspects, tallies, has_loners: false, has_seen_success: false, rng: fastrand::Rng::new() }
    }

    /// The records are those of one request.
    pub fn succeeded<'a>(&mut self, handler: Handler, records: impl Iterator<Item = &'a KeptRecord>) {
        let suspects = &mut self.suspects;
        let first_tries = records.filter(|record| suspects.is_empty() || suspects.pop(&name(record)).is_none()).count();
        self.tallies.entry(handler).or_default().successes += first_tries as u64;
        self.has_loners &= !self.suspects.is_empty();
        self.has_seen_success = true;
    }

    pub fn has_seen_success(&self) -> bool {
        self.has_seen_success
    }

    /// If not, `must_go_alone` need not be asked.
    pub fn has_loners(&self) -> bool {
        self.has_loners
    }

    pub fn must_go_alone(&self, record: &KeptRecord) -> bool {
        self.suspects.peek(&name(record)).is_some_and(|suspect| suspect.must_go_alone)
    }

    /// A fault that `is_shared` with other records is never the record's own. It has them sent apart instead.
    pub fn judge(&mut self, handler: Handler, record: &KeptRecord, is_shared: bool) -> Finding {
        self.judge_named(handler, name(record), is_shared)
    }

    fn judge_named(&mut self, handler: Handler, record: RecordName, is_shared: bool) -> Finding {
        let tally = self.tallies.entry(handler).or_default();
        let new = || {
            tally.faults += 1;
            Suspect { faults: 0, odds: 1.0, last: (handler, *tally), must_go_alone: false }
        };
        let suspect = self.suspects.get_or_insert_mut(record, new);
        let (last_handler, before) = std::mem::replace(&mut suspect.last, (handler, *tally));
        let before = if last_handler == handler { before } else { *tally };
        let (successes, faults) = (tally.successes - before.successes, tally.faults - before.faults);
        suspect.odds *= (1.0 + successes as f64 / (faults + 1) as f64).min(MAX_ODDS);
        suspect.faults = suspect.faults.saturating_add(1);
        // Sending a batch's records apart costs them nothing, so it needs no proof.
        suspect.must_go_alone |= is_shared && successes > 0;
        self.has_loners |= suspect.must_go_alone;
        let is_own = !is_shared && successes > 0 && suspect.odds >= PROOF;
        Finding { is_own, is_first: suspect.faults == 1, delay: EXCUSED.after(suspect.faults, &mut self.rng) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn succeed(blame: &mut Blame, handler: Handler, records: u64) {
        blame.tallies.entry(handler).or_default().successes += records;
    }

    fn is_blamed(blame: &mut Blame, offset: i64) -> bool {
        blame.judge_named(0, (TopicPartition::new("t", 0), offset), false).is_own
    }

    /// How many faults it takes until one is the record's own, if `handler` has so many successes before each.
    fn faults_until_blamed(handler: Handler, successes: u64) -> Option<usize> {
        let mut blame = Blame::new();
        (1..1000).find(|_| {
            succeed(&mut blame, handler, successes);
            is_blamed(&mut blame, 0)
        })
    }

    #[test]
    fn a_record_is_blamed_the_sooner_the_more_others_succeed() {
        let faults = [0, 1, 10, 100, 1_000_000].map(|successes| faults_until_blamed(0, successes));
        assert_eq!(faults, [None, Some(21), Some(7), Some(4), Some(4)]);
    }

    #[test]
    fn another_handlers_successes_are_no_evidence() {
        assert_eq!(faults_until_blamed(1, 1000), None);
    }

    #[test]
    fn a_record_that_was_found_out_is_not_blamed_for_an_outage() {
        let mut blame = Blame::new();
        while !is_blamed(&mut blame, 0) {
            succeed(&mut blame, 0, 100);
        }
        assert!(!is_blamed(&mut blame, 0));
    }

    #[test]
    fn faults_at_random_are_not_blamed() {
        for (percent, arrivals) in [(5, 200), (45, 1), (45, 50), (90, 20)] {
            let (mut blame, mut rng, mut failed) = (Blame::new(), fastrand::Rng::with_seed(percent), Vec::new());
            for round in 0..5000 / arrivals {
                failed.retain(|_| rng.u64(..100) < percent);
                for offset in round * arrivals..(round + 1) * arrivals {
                    if rng.u64(..100) < percent { failed.push(offset) } else { succeed(&mut blame, 0, 1) }
                }
                assert!(!failed.iter().any(|&offset| is_blamed(&mut blame, offset)), "{percent}% of {arrivals}");
            }
        }
    }
}
