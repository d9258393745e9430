//! The records of one partition that came back from a client or were rejected. A record that goes through at the first
//! try has no entry here.
//!
//! A rejected record stays in its lane, and holds it up, until the broker confirms its dead letter. With no dead-letter
//! topic it stays until an operator acts: it is *parked*.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    breaker::{Breaker, Failure, LaneName, Onset, Proof, Stamp},
    lanes::{LaneId, Wait},
    ledger::Slot,
    policy::Retry,
};
use crate::model::Tries;

mod stored;

/// One broken stream or missed deadline may be a deploy or a pause. After this many, the record may be the cause.
const SUSPICIOUS: u8 = 2;

/// By offset.
pub type AttemptLog = BTreeMap<i64, Attempts>;

#[derive(Clone, Debug, Default)]
pub struct Attempts {
    tries: Tries,
    /// How many streams broke, and how many deadlines passed, while it was held. A client's answer resets both.
    breaks: u8,
    timeouts: u8,
    /// It has been found to be poison. If an operator has it tried again, one more failure is enough.
    convicted: bool,
    /// By `Cause::InBadCompany`.
    goes_alone: bool,
    /// None until it has failed.
    trouble: Option<Trouble>,
    /// Why it last came back, if we know.
    reason: Option<Arc<str>>,
}

/// What keeps a record from going out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    Parked,
    Until(Instant, Wait),
}

impl Attempts {
    /// What still holds for another assignment of the partition.
    pub fn remembered(&self, with_reason: bool) -> Self {
        let trouble = self.trouble.clone().map(|trouble| Trouble { accused: None, ..trouble });
        Self { trouble, reason: self.reason.clone().filter(|_| with_reason), ..*self }
    }

    fn reason_bytes(&self) -> usize {
        self.reason.as_ref().map_or(0, |reason| reason.len())
    }
}

/// What it takes to tell whether a record's failures are its own.
#[derive(Clone, Debug)]
pub struct Trouble {
    pub lane: LaneId,
    pub onset: Onset,
    /// The newest batch when it last failed.
    last_failure: u64,
    /// How many of its failed attempts were followed by a success of others. Only these outlast the start of an outage.
    confirmed: u32,
    /// Failures that were put down to an outage, and are not among its attempts.
    excused: u32,
    /// Its last attempt has failed for this reason, and it waits for a verdict.
    accused: Option<Arc<str>>,
    /// It shared its last attempt with other records, and was spared for want of proof.
    goes_alone: bool,
}

impl Trouble {
    fn confirm(&mut self, offset: i64, failed: u32, breaker: &Breaker) {
        let evidence = breaker.evidence();
        if evidence.succeeded_after(self.last_failure) && evidence.proof(&self.onset, offset) != Proof::None {
            self.confirmed = failed;
        }
    }
}

/// How a record must travel, so that we can tell whether it is to blame for the next crash or missed deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    None,
    /// A deadline belongs to one batch, so a batch of its own is enough.
    OwnBatch,
    /// A crash takes all that the client holds, so the client must hold nothing else.
    OwnStream,
}

/// Why a record goes back to its lane.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Retry {
        delay: Option<Duration>,
        reason: &'a Arc<str>,
    },
    Reject {
        reason: &'a Arc<str>,
    },
    NotNow {
        delay: Duration,
        reason: &'a Arc<str>,
    },
    Excused {
        delay: Duration,
        reason: &'a Arc<str>,
    },
    /// It was acked together with others, and one of their outputs will never be written. Each now goes alone.
    InBadCompany,
    Released,
    /// The sidecar took it back, through no fault of the record.
    Recalled,
    /// Its stream broke. It is `blamed` only if no other record could be the cause.
    Broken {
        blamed: bool,
    },
    /// Its batch missed the ack deadline. It is `blamed` only if no other record could be the cause.
    TimedOut {
        blamed: bool,
    },
}

/// What becomes of a record that came back.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes out again after this long.
    Again(Duration, Wait),
    /// That was its last attempt. Unless `convict` follows, it goes out again after this long.
    Accused(Duration),
    Reject,
}

/// One record on its way back from a client.
#[derive(Clone, Copy)]
pub struct Setback<'a> {
    pub cause: Cause<'a>,
    pub sent: Stamp,
    /// Several records of one lane that fail together are one failed call, and the first of them speaks for it.
    pub leads_lane: bool,
}

/// What a failure is judged by.
pub struct Rules<'a> {
    pub policy: &'a Retry,
    pub breaker: &'a mut Breaker,
    pub rng: &'a mut fastrand::Rng,
    pub now: Instant,
}

pub struct Rejected {
    pub slot: Slot,
    pub lane: LaneId,
    pub reason: Arc<str>,
    /// Where its dead letter goes. None while it is parked.
    pub topic: Option<Arc<str>>,
    state: WriteState,
    pub failed_writes: u32,
}

#[derive(PartialEq, Eq)]
enum WriteState {
    Waiting,
    Queued,
    Writing,
}

#[derive(Default)]
pub struct Failures {
    attempts: AttemptLog,
    /// What held records back under the previous owner. Each passes to its record's lane when the cursor gets there.
    inherited_holds: BTreeMap<i64, Hindrance>,
    rejected: BTreeMap<i64, Rejected>,
    /// How many of `rejected` are parked.
    parked: usize,
    /// The length of all reasons, in `attempts` and in `rejected`.
    reason_bytes: usize,
    /// Dead letters that are queued or on their way. An operator may have dealt with their records meanwhile.
    writes: usize,
}

impl Failures {
    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty() && self.rejected.is_empty()
    }

    pub fn attempts(&self) -> &AttemptLog {
        &self.attempts
    }

    #[inline]
    pub fn tries(&self, offset: i64) -> Tries {
        self.attempts.get(&offset).map(|attempts| attempts.tries).unwrap_or_default()
    }

    #[inline]
    pub fn isolation(&self, offset: i64) -> Isolation {
        let Some(Attempts { breaks, timeouts, trouble, goes_alone, .. }) = self.attempts.get(&offset) else {
            return Isolation::None;
        };
        if breaks.saturating_add(*timeouts) >= SUSPICIOUS {
            if *breaks == 0 { Isolation::OwnBatch } else { Isolation::OwnStream }
        } else if *goes_alone || trouble.as_ref().is_some_and(|trouble| trouble.goes_alone) {
            // It may have failed only because it shared a batch with the bad record.
            Isolation::OwnBatch
        } else {
            Isolation::None
        }
    }

    /// Also if that was not counted as an attempt.
    pub fn has_failed(&self, offset: i64) -> bool {
        self.onset(offset).is_some()
    }

    /// It has failed, here or under a previous owner.
    pub fn is_troubled(&self, offset: i64) -> bool {
        self.attempts.get(&offset).is_some_and(|attempts| attempts.trouble.is_some() || attempts.tries.failed > 0)
    }

    pub fn onset(&self, offset: i64) -> Option<&Onset> {
        Some(&self.attempts.get(&offset)?.trouble.as_ref()?.onset)
    }

    /// The records that have failed and are still being tried.
    pub fn troubles(&self) -> impl Iterator<Item = (i64, &Trouble)> {
        let tried = self.attempts.iter().filter(|(offset, _)| !self.rejected.contains_key(offset));
        tried.filter_map(|(&offset, attempts)| Some((offset, attempts.trouble.as_ref()?)))
    }

    pub fn accused(&self, offset: i64) -> Option<&Trouble> {
        self.attempts.get(&offset)?.trouble.as_ref().filter(|trouble| trouble.accused.is_some())
    }

    fn trouble_mut(&mut self, offset: i64) -> Option<&mut Trouble> {
        self.attempts.get_mut(&offset)?.trouble.as_mut()
    }

    /// Why the record failed last, if we still know.
    pub fn reason(&self, offset: i64) -> Option<&Arc<str>> {
        let rejected = self.rejected.get(&offset).map(|rejected| &rejected.reason);
        rejected.or_else(|| self.attempts.get(&offset)?.reason.as_ref())
    }

    #[inline]
    pub fn rejected(&self, offset: i64) -> Option<&Rejected> {
        self.rejected.get(&offset)
    }

    /// Oldest first.
    pub fn all_rejected(&self) -> impl ExactSizeIterator<Item = &Rejected> {
        self.rejected.values()
    }

    pub fn parked(&self) -> usize {
        self.parked
    }

    pub fn is_writing(&self) -> bool {
        self.writes > 0
    }

    /// What it counts toward the memory budget. The records from `position` on are not read yet, and their attempts do
    /// not count: only reading can free that memory, so it must not keep the partition from reading.
    pub fn bytes(&self, position: i64) -> usize {
        // An entry of a tree, with room to grow.
        const PER_ENTRY: usize = 192;
        let unread: usize = self.attempts.range(position..).map(|(_, it)| PER_ENTRY + it.reason_bytes()).sum();
        self.reason_bytes + (self.attempts.len() + self.rejected.len()) * PER_ENTRY - unread
    }

    /// Notes that a held record came back, and charges it an attempt if `cause` is its own failure.
    pub fn fail(&mut self, slot: Slot, lane: (LaneId, LaneName), setback: Setback<'_>, rules: Rules<'_>) -> Verdict {
        let (Setback { cause, sent, leads_lane }, Rules { policy, breaker, rng, now }) = (setback, rules);
        let attempts = self.attempts.entry(slot.offset).or_default();
        attempts.tries.redeliveries = attempts.tries.redeliveries.saturating_add(1);
        let reason = match cause {
            Cause::Retry { reason, .. }
            | Cause::Reject { reason }
            | Cause::NotNow { reason, .. }
            | Cause::Excused { reason, .. } => {
                // The client lived to answer, so this record neither kills it nor hangs it.
                (attempts.breaks, attempts.timeouts) = (0, 0);
                Some(reason.clone())
            }
            Cause::InBadCompany => {
                attempts.goes_alone = true;
                None
            }
            Cause::Released | Cause::Recalled => None,
            Cause::Broken { blamed } => {
                attempts.breaks = attempts.breaks.saturating_add(1);
                blamed.then(|| "the stream broke while it held only this record".into())
            }
            Cause::TimedOut { blamed } => {
                // The client outlived this record for a whole deadline, so the record does not kill it. If the record
                // still got a stream to itself, one that hangs would stop all other lanes at each attempt.
                let breaks = std::mem::take(&mut attempts.breaks);
                attempts.timeouts = attempts.timeouts.saturating_add(breaks).saturating_add(1);
                blamed.then(|| "the ack deadline passed".into())
            }
        };
        let Some(reason) = reason else { return Verdict::Again(Duration::ZERO, Wait::Backoff) };
        self.reason_bytes = self.reason_bytes + reason.len() - attempts.reason_bytes();
        attempts.reason = Some(reason.clone());
        let asked = match cause {
            Cause::NotNow { delay, .. } => return Verdict::Again(delay, Wait::NotNow),
            Cause::Excused { .. } => None,
            _ if attempts.convicted && policy.max_attempts > 0 || matches!(cause, Cause::Reject { .. }) => {
                attempts.tries.failed = attempts.tries.failed.saturating_add(1);
                self.reject(slot, lane.0, reason);
                return Verdict::Reject;
            }
            Cause::Retry { delay, .. } => delay,
            _ => None,
        };

        let (is_first, failed) = (attempts.trouble.is_none(), &mut attempts.tries.failed);
        let (onset, last_failure) = (breaker.evidence().onset(sent), breaker.evidence().newest_batch());
        // An outage that begins now says nothing of the attempts under a previous owner.
        let confirmed = *failed;
        let new =
            Trouble { lane: lane.0, onset, last_failure, confirmed, excused: 0, accused: None, goes_alone: false };
        let trouble = attempts.trouble.get_or_insert(new);
        trouble.confirm(slot.offset, *failed, breaker);
        (trouble.lane, trouble.last_failure) = (lane.0, last_failure);
        if leads_lane {
            let place = (sent.batch, slot.offset);
            breaker.failed(Failure { place, lane: lane.1, reason: &reason, onset: &trouble.onset, is_first }, now);
        }
        if let Cause::Excused { delay, .. } = cause {
            return Verdict::Again(delay, Wait::Backoff);
        }
        // While the breaker is open, only the free dead letter can take a record, and for that all its failures count.
        let counted = if breaker.is_open() {
            trouble.excused = trouble.excused.saturating_add(1);
            trouble.excused.saturating_add(*failed)
        } else {
            *failed = failed.saturating_add(1);
            *failed
        };
        let delay = asked.unwrap_or_else(|| policy.schedule.after(*failed, rng));
        let is_last = policy.max_attempts > 0 && counted >= policy.max_attempts;
        trouble.accused = is_last.then_some(reason);
        if is_last { Verdict::Accused(delay) } else { Verdict::Again(delay, Wait::Backoff) }
    }

    /// Rejects an accused record, and returns its lane.
    pub fn convict(&mut self, slot: Slot) -> LaneId {
        let attempts = self.attempts.get_mut(&slot.offset).expect("it is accused");
        let trouble = attempts.trouble.as_mut().expect("it is accused");
        attempts.tries.failed = attempts.tries.failed.saturating_add(std::mem::take(&mut trouble.excused));
        let (lane, reason) = (trouble.lane, trouble.accused.take().expect("it is accused"));
        (trouble.goes_alone, attempts.convicted) = (false, true);
        self.reject(slot, lane, reason);
        lane
    }

    /// An accused record goes on being tried.
    pub fn spare(&mut self, offset: i64, goes_alone: bool) {
        if let Some(trouble) = self.trouble_mut(offset) {
            trouble.accused = None;
            trouble.goes_alone |= goes_alone;
        }
    }

    /// The breaker has opened. The attempts that no success has followed were probably the outage's.
    pub fn give_attempts_back(&mut self, breaker: &Breaker) {
        for (&offset, Attempts { tries, trouble, .. }) in &mut self.attempts {
            if let Some(trouble) = trouble.as_mut().filter(|_| !self.rejected.contains_key(&offset)) {
                trouble.confirm(offset, tries.failed, breaker);
                trouble.excused = trouble.excused.saturating_add(tries.failed - trouble.confirmed);
                (tries.failed, trouble.accused, trouble.goes_alone) = (trouble.confirmed, None, false);
            }
        }
    }

    /// The record is parked until `send_to` gives it a dead-letter topic.
    pub fn reject(&mut self, slot: Slot, lane: LaneId, reason: Arc<str>) {
        self.parked += 1;
        self.reason_bytes += reason.len();
        let rejected = Rejected { slot, lane, reason, topic: None, state: WriteState::Waiting, failed_writes: 0 };
        self.rejected.insert(slot.offset, rejected);
    }

    /// An operator has the record tried again. Its attempts still count.
    pub fn try_again(&mut self, offset: i64) {
        self.spare(offset, false);
        self.inherited_holds.remove(&offset);
        self.unreject(offset);
    }

    /// The record is done, or shelved.
    #[inline]
    pub fn forget(&mut self, offset: i64) {
        // This runs for each ack, and most partitions have no failure at all.
        if !self.is_empty() {
            self.reason_bytes -= self.attempts.remove(&offset).map_or(0, |attempts| attempts.reason_bytes());
            self.inherited_holds.remove(&offset);
            self.unreject(offset);
        }
    }

    /// Forgets those of the records at these offsets that are absent.
    pub fn forget_absent(&mut self, offsets: Range<i64>, is_absent: impl Fn(i64) -> bool) {
        let absent = self.attempts.range(offsets).map(|(&offset, _)| offset).filter(|&offset| is_absent(offset));
        for offset in absent.collect::<Vec<_>>() {
            self.forget(offset);
        }
    }

    fn unreject(&mut self, offset: i64) {
        if let Some(Rejected { reason, topic, .. }) = self.rejected.remove(&offset) {
            self.parked -= usize::from(topic.is_none());
            self.reason_bytes -= reason.len();
        }
    }

    /// Gives a rejected record its dead-letter topic, or another.
    pub fn send_to(&mut self, offset: i64, topic: &Arc<str>) {
        if let Some(rejected) = self.rejected.get_mut(&offset)
            && rejected.topic.replace(topic.clone()).is_none()
        {
            self.parked -= 1;
        }
    }

    /// Returns whether the record now waits for `begin_write`. It does not if it is parked, or already under way.
    pub fn queue_write(&mut self, offset: i64) -> bool {
        let Some(rejected) = self.rejected.get_mut(&offset) else { return false };
        if rejected.topic.is_none() || rejected.state != WriteState::Waiting {
            return false;
        }
        rejected.state = WriteState::Queued;
        self.writes += 1;
        true
    }

    /// Follows `queue_write`. Returns false if an operator has dealt with the record since; `end_write` is due anyway.
    pub fn begin_write(&mut self, offset: i64) -> bool {
        match self.rejected.get_mut(&offset) {
            Some(rejected) if rejected.state == WriteState::Queued => {
                rejected.state = WriteState::Writing;
                true
            }
            _ => false,
        }
    }

    /// A rejected record that had left its lane for a transaction is back, in this one.
    pub fn move_rejected(&mut self, offset: i64, lane: LaneId) {
        self.rejected.get_mut(&offset).expect("its dead letter was in the journal").lane = lane;
    }

    pub fn end_write(&mut self) {
        self.writes -= 1;
    }

    /// Lets the dead letter be queued again, and returns how often it has failed.
    pub fn write_failed(&mut self, offset: i64) -> Option<u32> {
        let rejected = self.rejected.get_mut(&offset).filter(|rejected| rejected.state == WriteState::Writing)?;
        rejected.state = WriteState::Waiting;
        rejected.failed_writes = rejected.failed_writes.saturating_add(1);
        Some(rejected.failed_writes)
    }
}
