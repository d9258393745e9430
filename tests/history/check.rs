//! The checker. It reads the history twice: first for what is known only in hindsight, since two clients see one
//! handover in no fixed order, and then in order of time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Range,
    time::Duration,
};

use super::{
    Batch, Cause, Client, Event, History, Outcome, Owner, Partition,
    overlap::{self, OverlapCause},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    /// A commit covers only records that are done.
    NoLoss,
    /// In the end every record is done, and the commits have reached the end of the log.
    NothingUnseen,
    /// What is delivered is what was produced.
    Fidelity,
    NoAbortedReads,
    /// No record goes out while an earlier one of its lane is neither done nor held by the same client.
    Order,
    /// Every redelivery has a cause.
    CausedRepeats,
    CommitsAdvance,
    /// Nothing new is delivered after a revoke.
    OneOwner,
    /// No record goes to a client while another still works on its lane, unless there is a cause.
    NoOverlap,
    /// A notice names the running work that a sidecar withdraws.
    AbandonedWorkNamed,
}

#[derive(Debug)]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The first few.
    pub violations: Vec<Violation>,
    /// How many there were in all.
    pub broken: BTreeMap<Invariant, usize>,
    pub records: usize,
    pub deliveries: usize,
    /// Deliveries of records that a client had already acked, or that were dead-lettered.
    pub repeats: BTreeMap<Cause, usize>,
    /// Handlers that could not be cancelled.
    pub slow_work: usize,
    /// Those whose partition was revoked while they ran.
    pub revoked_work: usize,
    /// Those that were withdrawn while they ran, and that a notice named.
    pub named_work: usize,
    /// Those whose lane went to another client while they ran.
    pub overlaps: BTreeMap<OverlapCause, usize>,
}

impl Verdict {
    pub(super) fn object(&mut self, invariant: Invariant, detail: String) {
        let count = self.broken.entry(invariant).or_default();
        *count += 1;
        if *count <= 5 {
            self.violations.push(Violation { invariant, detail });
        }
    }

    pub fn assert_sound(&self) {
        let lines: Vec<_> = self.violations.iter().map(|v| format!("{:?}: {}", v.invariant, v.detail)).collect();
        assert!(lines.is_empty(), "the history is not sound:\n{}", lines.join("\n"));
        assert!(self.records > 0 && self.deliveries > 0, "no record flowed");
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    Shared(u64),
    Alone(i64),
}

impl Lane {
    pub(super) fn of(offset: i64, lane: Option<u64>) -> Self {
        lane.map_or(Self::Alone(offset), Self::Shared)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Held,
    Acked,
    /// Counts as acked once its dead letter is written.
    Rejected,
    /// Retried, released, or taken back behind one that was, or that was rejected.
    Returned,
    /// The client was told to stop, or has finished.
    Withdrawn,
}

struct Record {
    lane: Lane,
    digest: u64,
    aborted: bool,
    /// Its latest batch. A frozen owner's batch can be live beside it.
    last: Option<Batch>,
}

struct Delivery {
    owner: Owner,
    client: Client,
    partition: Partition,
    at: Duration,
    fates: BTreeMap<i64, Fate>,
}

#[derive(Default)]
struct Log {
    records: BTreeMap<i64, Record>,
    not_done: BTreeSet<i64>,
    not_done_by_lane: HashMap<Lane, BTreeSet<i64>>,
    /// The offsets of each lane that clients hold, and in which batches.
    held: HashMap<Lane, BTreeSet<(i64, Batch)>>,
    commit: Option<(i64, Vec<Range<i64>>)>,
    /// When the partition last started anew. That explains no repeat of what was delivered since.
    reset_at: Option<Duration>,
    is_compacted: bool,
}

impl Log {
    fn complete(&mut self, offset: i64) {
        if self.not_done.remove(&offset) {
            self.not_done_by_lane.entry(self.records[&offset].lane).or_default().remove(&offset);
        }
    }

    fn is_committed(&self, offset: i64) -> bool {
        self.commit.as_ref().is_some_and(|(point, done)| offset < *point || done.iter().any(|r| r.contains(&offset)))
    }
}

#[derive(Default)]
struct Checker {
    verdict: Verdict,
    long_drains: bool,
    logs: BTreeMap<Partition, Log>,
    batches: HashMap<Batch, Delivery>,
    batches_of: HashMap<Client, Vec<Batch>>,
    revoked: HashSet<(Client, Partition)>,
    /// When a notice first said that each record was taken from a client.
    abandoned: HashMap<(Partition, i64), Duration>,
    // Known in hindsight.
    withdrawn: HashSet<Batch>,
    broken: HashSet<Client>,
    /// Reports of staleness, less settlements. At zero or more, no settlement of the record counted.
    stale: HashMap<(Batch, i64), i32>,
    unanswered: HashSet<(Batch, i64)>,
    excuses: Vec<(Option<Owner>, Cause, Range<Duration>)>,
}

pub fn check(history: &History) -> Verdict {
    let mut checker = Checker { long_drains: history.long_drains, ..Checker::default() };
    let mut events: Vec<_> = history.events.iter().collect();
    events.sort_by_key(|(at, _)| *at);
    events.iter().for_each(|(at, event)| checker.foresee(*at, event));
    for (_, event) in &events {
        if let Event::Settled { batch, offsets, .. } = event {
            for &offset in offsets {
                checker.stale.entry((*batch, offset)).and_modify(|surplus| *surplus -= 1);
            }
        }
    }
    events.iter().for_each(|(at, event)| checker.replay(*at, event));
    checker.conclude(&history.ends);
    overlap::judge(&events, &mut checker.verdict);
    checker.verdict
}

impl Checker {
    fn foresee(&mut self, at: Duration, event: &Event) {
        match *event {
            Event::Produced { partition, offset, lane, digest, aborted } => {
                let log = self.logs.entry(partition).or_default();
                let lane = Lane::of(offset, lane);
                log.records.insert(offset, Record { lane, digest, aborted, last: None });
                if !aborted {
                    self.verdict.records += 1;
                    log.not_done.insert(offset);
                    log.not_done_by_lane.entry(lane).or_default().insert(offset);
                }
            }
            Event::Withdrawn { batch } => drop(self.withdrawn.insert(batch)),
            Event::Left { client, cleanly: false } => drop(self.broken.insert(client)),
            Event::Stale { batch, ref offsets } => {
                offsets.iter().for_each(|&offset| *self.stale.entry((batch, offset)).or_default() += 1);
            }
            Event::Unanswered { batch, ref offsets } => {
                self.unanswered.extend(offsets.iter().map(|&offset| (batch, offset)))
            }
            Event::Excuse { owner, cause, since } => self.excuses.push((owner, cause, since..at)),
            _ => {}
        }
    }

    fn replay(&mut self, at: Duration, event: &Event) {
        match *event {
            Event::Assigned { client, partition } => drop(self.revoked.remove(&(client, partition))),
            Event::Revoked { client, partition } => drop(self.revoked.insert((client, partition))),
            Event::Delivered { owner, client, batch, partition, ref records } => {
                if self.revoked.contains(&(client, partition)) {
                    self.verdict.object(
                        Invariant::OneOwner,
                        format!("{at:?}: batch {batch} of {partition} came after its revoke"),
                    );
                }
                self.batches.insert(batch, Delivery { owner, client, partition, at, fates: BTreeMap::new() });
                self.batches_of.entry(client).or_default().push(batch);
                records.iter().for_each(|&(offset, digest)| self.deliver(batch, offset, digest));
            }
            Event::Settled { batch, ref offsets, outcome } => self.settle(batch, offsets, outcome),
            Event::Withdrawn { batch } => self.withdraw(batch),
            Event::Left { client, cleanly: true } => {
                self.batches_of.remove(&client).into_iter().flatten().for_each(|batch| self.withdraw(batch));
            }
            Event::Abandoned { partition, ref offsets, .. } => {
                for offset in offsets.iter().cloned().flatten() {
                    self.abandoned.entry((partition, offset)).or_insert(at);
                }
            }
            Event::DeadLettered { partition, offset } => self.bury(partition, offset),
            Event::Compacted { partition, offset } => {
                let log = self.logs.entry(partition).or_default();
                log.complete(offset);
                log.is_compacted = true;
            }
            Event::Committed { partition, offset, ref done } => self.commit(at, partition, offset, done),
            Event::Reset { partition, offset } => {
                let log = self.logs.entry(partition).or_default();
                log.not_done
                    .range(..offset)
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|gone| log.complete(gone));
                (log.commit, log.reset_at) = (None, Some(at));
            }
            _ => {}
        }
    }

    fn deliver(&mut self, batch: Batch, offset: i64, digest: u64) {
        self.verdict.deliveries += 1;
        let Delivery { partition, client, at, .. } = self.batches[&batch];
        let what = || format!("{at:?}: offset {offset} of {partition}, in batch {batch} to client {client},");
        let log = self.logs.entry(partition).or_default();
        let Some(record) = log.records.get_mut(&offset).filter(|record| record.digest == digest) else {
            return self.verdict.object(Invariant::Fidelity, format!("{} is not what was produced", what()));
        };
        let (lane, aborted, previous) = (record.lane, record.aborted, record.last.replace(batch));

        // Those before the nearest were checked when it was delivered.
        let nearest = log.not_done_by_lane.get(&lane).and_then(|offsets| offsets.range(..offset).next_back().copied());
        let held = log.held.entry(lane).or_default();
        let passed = nearest.filter(|&earlier| {
            let mut holders = held.range((earlier, 0)..=(earlier, Batch::MAX));
            !holders.any(|(_, holder)| self.batches[holder].client == client)
        });
        held.insert((offset, batch));
        self.batches.get_mut(&batch).expect("it was just added").fates.insert(offset, Fate::Held);

        if aborted {
            self.verdict.object(Invariant::NoAbortedReads, format!("{} was aborted", what()));
        }
        // A batch can cross the retry that takes it back, and is then withdrawn.
        let crossed = |earlier: i64| {
            let last = self.logs[&partition].records[&earlier].last;
            self.withdrawn.contains(&batch) && last.is_some_and(|last| self.batches[&last].client == client)
        };
        if let Some(earlier) = passed.filter(|&earlier| !crossed(earlier)) {
            self.verdict.object(Invariant::Order, format!("{} passed offset {earlier} of its lane", what()));
        }
        if let Some(previous) = previous {
            match self.explain(previous, batch, offset) {
                Ok(Some(cause)) => *self.verdict.repeats.entry(cause).or_default() += 1,
                Ok(None) => {}
                Err(why) => {
                    self.verdict.object(Invariant::CausedRepeats, format!("{} {why} (batch {previous})", what()))
                }
            }
        }
    }

    /// The cause of a repeat, or None for the redelivery of a record that was not acked.
    fn explain(&self, previous: Batch, batch: Batch, offset: i64) -> Result<Option<Cause>, &'static str> {
        let (before, now) = (&self.batches[&previous], &self.batches[&batch]);
        let log = &self.logs[&now.partition];
        let fate = before.fates[&offset];
        let repeat = |cause| Ok((fate == Fate::Acked).then_some(cause));
        let mut excuses = self.excuses.iter().filter(|(.., during)| during.start <= now.at);
        if let Some((_, cause, _)) =
            excuses.clone().find(|(owner, _, during)| *owner == Some(now.owner) && now.at < during.end)
        {
            // A frozen owner cannot know that it was replaced, and may still be reading again after a seek of its own.
            let was_done = fate == Fate::Acked && !self.withdrawn.contains(&previous);
            if before.owner != now.owner || !was_done || log.reset_at.is_some_and(|at| before.at <= at) {
                return repeat(*cause);
            }
        }
        // A client that has stopped reading can find a batch whose deadline passed before the other client got the record.
        let was_taken_back = self.abandoned.get(&(now.partition, offset)).is_some_and(|&at| at <= before.at);
        if was_taken_back && self.withdrawn.contains(&batch) && before.client != now.client {
            return repeat(Cause::LateAck);
        }
        let may_lack_a_hash = log.is_compacted
            && log.commit.as_ref().is_some_and(|(point, _)| offset >= *point)
            && excuses.clone().any(|(_, cause, _)| *cause == Cause::CheckpointOverflow);
        if log.is_committed(offset) && !may_lack_a_hash {
            return Err("came again though a commit covers it");
        }
        if matches!(fate, Fate::Rejected | Fate::Returned | Fate::Withdrawn) {
            return Ok(None);
        }
        if let Some((_, cause, _)) =
            excuses.find(|(owner, _, during)| owner.is_none_or(|o| o == before.owner) && before.at <= during.end)
        {
            return repeat(*cause);
        }
        let doubtful = self.stale.contains_key(&(previous, offset)) || self.unanswered.contains(&(previous, offset));
        let late = self.withdrawn.contains(&previous) && (fate == Fate::Held || doubtful);
        if late || self.broken.contains(&before.client) || self.is_void(previous, offset) {
            return repeat(Cause::LateAck);
        }
        match log.reset_at.filter(|&at| before.at <= at) {
            Some(_) => repeat(Cause::Reset),
            None if fate == Fate::Held => Err("came again while it was held"),
            None => Err("came again after its ack, with no cause"),
        }
    }

    fn is_void(&self, batch: Batch, offset: i64) -> bool {
        self.stale.get(&(batch, offset)).is_some_and(|&surplus| surplus >= 0)
    }

    fn decide(&mut self, batch: Batch, offset: i64, fate: Fate) -> Option<Lane> {
        let delivery = self.batches.get_mut(&batch)?;
        *delivery.fates.get_mut(&offset).filter(|fate| **fate == Fate::Held)? = fate;
        let log = self.logs.get_mut(&delivery.partition)?;
        let lane = log.records[&offset].lane;
        log.held.get_mut(&lane)?.remove(&(offset, batch));
        Some(lane)
    }

    /// A settlement of a record that the client no longer holds changes nothing.
    fn settle(&mut self, batch: Batch, offsets: &[i64], outcome: Outcome) {
        let Some(&Delivery { partition, client, .. }) = self.batches.get(&batch) else { return };
        for &offset in offsets {
            let fate = match outcome {
                Outcome::Ack => Fate::Acked,
                Outcome::Reject => Fate::Rejected,
                Outcome::Retry | Outcome::Release => Fate::Returned,
            };
            let Some(lane) = self.decide(batch, offset, fate) else { continue };
            if outcome != Outcome::Ack {
                let later: Vec<_> = self.logs[&partition].held[&lane].range((offset + 1, 0)..).copied().collect();
                for (offset, batch) in later {
                    if self.batches[&batch].client == client {
                        self.decide(batch, offset, Fate::Returned);
                    }
                }
            } else if !self.is_void(batch, offset) {
                self.logs.entry(partition).or_default().complete(offset);
            }
        }
    }

    fn bury(&mut self, partition: Partition, offset: i64) {
        let log = self.logs.entry(partition).or_default();
        log.complete(offset);
        let last = log.records.get(&offset).and_then(|record| record.last);
        let fate = last.and_then(|batch| self.batches.get_mut(&batch)?.fates.get_mut(&offset));
        if let Some(fate @ Fate::Rejected) = fate
            && self.long_drains
        {
            *fate = Fate::Acked;
        }
    }

    fn withdraw(&mut self, batch: Batch) {
        let offsets: Vec<_> = self.batches.get(&batch).into_iter().flat_map(|b| b.fates.keys().copied()).collect();
        for offset in offsets {
            self.decide(batch, offset, Fate::Withdrawn);
        }
    }

    fn commit(&mut self, at: Duration, partition: Partition, offset: i64, done: &[Range<i64>]) {
        let log = self.logs.entry(partition).or_default();
        let covered = std::iter::once(i64::MIN..offset).chain(done.iter().cloned());
        let lost = covered.filter_map(|range| log.not_done.range(range).next().copied()).next();
        let before = log.commit.replace((offset, done.to_vec())).map(|(before, _)| before);
        if let Some(lost) = lost {
            self.verdict.object(
                Invariant::NoLoss,
                format!("{at:?}: the commit of {partition} at {offset} covers {lost}, which is not done"),
            );
        }
        if let Some(before) = before.filter(|&before| before > offset) {
            self.verdict.object(
                Invariant::CommitsAdvance,
                format!("{at:?}: the commit of {partition} went from {before} to {offset}"),
            );
        }
    }

    fn conclude(&mut self, ends: &[(Partition, i64)]) {
        for &(partition, end) in ends {
            let log = self.logs.entry(partition).or_default();
            let (unseen, commit) = (log.not_done.first().copied(), log.commit.as_ref().map(|(offset, _)| *offset));
            if let Some(offset) = unseen {
                self.verdict.object(Invariant::NothingUnseen, format!("offset {offset} of {partition} was never done"));
            } else if commit != Some(end) {
                self.verdict.object(
                    Invariant::NothingUnseen,
                    format!("{partition} ends at {end}, and its commit is {commit:?}"),
                );
            }
        }
    }
}
