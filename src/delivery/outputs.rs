//! Has the outputs of acks written, and takes an ack back if the brokers refuse one of them.
//!
//! Without transactions, outputs go in *parcels*. Acks that must stay in order share a *track*, and a track has one
//! parcel under way at a time. So a slow or absent broker holds up only the lanes that write to it.

use std::{
    collections::hash_map,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::{
    Action, Delivery, NotStored, Timer,
    failures::{Cause, Rules, Setback},
    journal::{Ack, Entry, Load},
    partition::Partition,
    policy::Ordering,
};
use crate::model::{AssignmentId, Outputs, Unwritten, UnwrittenKind};

/// The producer has already tried for seconds by itself, unless it was the batch that failed.
const REWRITE_DELAY: Duration = Duration::from_millis(250);
/// As a journal counts. If an output of a parcel fails, those behind it are written again.
const PARCEL_BYTES: usize = 4 << 20;
/// Each try of an ack that is too large for the brokers' pace holds up other outputs for a whole timeout.
const TOO_SLOW_WAIT: Duration = Duration::from_secs(30);
/// How long after the outputs have made room their streams may still have acks that are not read.
pub const UNREAD_GRACE: Duration = Duration::from_secs(1);
/// A deadline waits this long at most for such acks, or a client that hangs would go unnoticed while the brokers are slow.
pub const MAX_UNREAD: Duration = Duration::from_secs(300);

/// Outputs to write in this order. Answer with `Delivery::parcel_written`.
pub struct Parcel {
    pub outputs: Vec<Outputs>,
    /// Each must go in a batch of its own, to find out which the brokers refuse.
    pub has_suspect: bool,
    partition: AssignmentId,
    track: u64,
    entries: Vec<u64>,
}

impl Partition {
    /// This entry, and those of the `others` that are tied to it by a lane, directly or through one that comes before.
    fn with_same_lanes<'a>(&self, number: u64, others: impl Iterator<Item = (&'a u64, &'a Entry)>) -> Vec<u64> {
        let lanes_of = |entry: &Entry| {
            Vec::from_iter(entry.slots().filter_map(|slot| self.lanes.identity_of(&self.ledger.record(slot))))
        };
        let mut lanes = HashSet::from_iter(self.journal.get(number).into_iter().flat_map(lanes_of));
        let mut numbers = vec![number];
        for (&other, entry) in others {
            let theirs = lanes_of(entry);
            if theirs.iter().any(|lane| lanes.contains(lane)) {
                lanes.extend(theirs);
                numbers.push(other);
            }
        }
        numbers
    }

    /// The entry with the lowest offset, after the earlier entries of its lanes. Their outputs must not be overtaken, and a
    /// checkpoint cannot have an ack as done while its lane's dead letter is not.
    pub(super) fn oldest_entry_with_forerunners(&self) -> Vec<u64> {
        let Some((&oldest, _)) = self.journal.from(0).min_by_key(|(_, entry)| entry.first()) else { return Vec::new() };
        let earlier = self.journal.from(0).rev().filter(|&(&number, _)| number < oldest);
        self.with_same_lanes(oldest, earlier).into_iter().rev().collect()
    }
}

impl Delivery {
    pub(super) fn add_to_journal(&mut self, id: AssignmentId, entry: Entry, now: Instant) {
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        partition.ledger.note_change();
        let number = partition.ledger.version();
        self.load.writable += entry.bytes;
        if !partition.journal.is_transactional {
            let track = match (partition.lanes.ordering(), &entry.ack) {
                (Ordering::Partition, _) => 0,
                (Ordering::Key { max_per_key: 2.. }, Some(ack)) => ack.lease.0,
                _ => number,
            };
            if !partition.journal.tracks.contains_key(&track) {
                self.parcels.push_back((id, track));
            }
            partition.journal.tracks.entry(track).or_default().push(number);
        } else if self.load.writable >= self.commits.max_output_bytes() / 2 {
            // The other half of the room can fill while this half is written.
            self.commits.begin_round(now);
        }
        partition.journal.push(number, entry);
    }

    /// While it is full, no records go out, and clients should send no outputs. It empties without their help.
    pub fn is_full_of_outputs(&self) -> bool {
        self.load.writable >= self.commits.max_output_bytes()
    }

    /// Whether clients may have sent acks that wait, unread, for room.
    pub(super) fn may_have_unread_acks(&self, now: Instant) -> bool {
        self.is_full_of_outputs() || self.was_full_at.is_some_and(|at| now < at + UNREAD_GRACE)
    }

    /// Call it when entries have left the journals.
    pub(super) fn weigh_journals(&mut self) {
        let loads = self.partitions.values().map(|partition| partition.journal.load());
        self.load = loads.fold(Load::default(), |sum, load| Load {
            writable: sum.writable + load.writable,
            left_out: sum.left_out + load.left_out,
        });
    }

    pub fn poll_parcel(&mut self) -> Option<Parcel> {
        loop {
            let (id, track) = self.parcels.pop_front()?;
            // After the drain no commit would cover the records, and the next owner would write the outputs again.
            let Some(partition) = self.partitions.get_mut(&id).filter(|it| !it.phase.is_past_drain()) else { continue };
            let journal = &mut partition.journal;
            let mut entries = std::mem::take(journal.tracks.get_mut(&track).expect("it was due"));
            entries.retain(|&number| journal.get(number).is_some());
            if entries.is_empty() {
                journal.tracks.remove(&track);
                continue;
            }
            let entry = |number: &u64| journal.get(*number).expect("it was just kept");
            let (has_suspect, mut bytes) = (entry(&entries[0]).is_suspect, 0);
            let fits = |it: &&Entry| {
                bytes += it.bytes;
                it.is_suspect == has_suspect && bytes <= PARCEL_BYTES
            };
            let rest = entries.split_off(entries.iter().map(entry).take_while(fits).count().max(1));
            let outputs = entries.iter().filter_map(|number| entry(number).outputs.clone()).collect();
            journal.tracks.insert(track, rest);
            return Some(Parcel { outputs, has_suspect, partition: id, track, entries });
        }
    }

    /// There is a result for each of the parcel's `outputs`.
    pub fn parcel_written(&mut self, parcel: Parcel, results: Vec<Result<(), Unwritten>>, now: Instant) {
        let Parcel { partition: id, track, entries, .. } = parcel;
        if !self.partitions.contains_key(&id) {
            return;
        }
        let mut again = Vec::new();
        for (&number, result) in entries.iter().zip(results) {
            match result {
                // This takes the later entries of its lanes along, even those that are written.
                Err(unwritten) if unwritten.is_refusal() => self.undo(id, number, &unwritten, now),
                Err(unwritten) => {
                    if unwritten.kind == UnwrittenKind::Suspect {
                        self.partitions.get_mut(&id).expect("it was there above").journal.set_suspect(number, true);
                    }
                    self.report_unwritten(id, Some(&unwritten), now);
                    again.push(number);
                }
                // It must follow what is written again, or the lane's last output would be an old one.
                Ok(()) if !again.is_empty() => again.push(number),
                Ok(()) => self.complete_entry(id, number, now),
            }
        }
        let partition = self.partitions.get_mut(&id).expect("it was there above");
        let hash_map::Entry::Occupied(mut waiting) = partition.journal.tracks.entry(track) else {
            unreachable!("a track lasts while its parcel is under way")
        };
        if !again.is_empty() {
            waiting.get_mut().splice(..0, again);
            self.timers.insert((now + REWRITE_DELAY, Timer::Parcel(id, track)));
        } else if waiting.get().is_empty() {
            waiting.remove();
        } else {
            self.parcels.push_back((id, track));
        }
        self.flush_written(id, entries[0], now);
        self.partition_changed(id, now);
    }

    /// The brokers have what the entry had to write, so its records are done.
    pub(super) fn complete_entry(&mut self, id: AssignmentId, number: u64, now: Instant) {
        if self.is_full_of_outputs() {
            self.was_full_at = Some(now);
        }
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        let Some(entry) = partition.journal.remove(number) else { return };
        self.load.writable = self.load.writable.saturating_sub(entry.bytes);
        for &(slot, lane) in &entry.records {
            if entry.is_exception {
                partition.note_exception(slot);
            }
            partition.failures.forget(slot.offset);
            if partition.journal.is_transactional {
                partition.ledger.complete_as_stored(slot);
            } else {
                partition.ledger.complete(slot);
                partition.lanes.finish(lane, &partition.failures);
            }
        }
        partition.tally.dead_lettered += u64::from(entry.ack.is_none());
        if let Some((outputs, ack)) = entry.outputs.as_ref().zip(entry.ack.as_ref()) {
            partition.tally.outputs += outputs.len() as u64;
            // Had the ack itself counted as a success, a topic that is missing would not look like an outage.
            self.history.gate.breaker.succeeded(entry.records.len(), (ack.stamp.batch, entry.last()), ack.lane, now);
            self.report_unwritten(id, None, now);
        }
    }

    /// What an output that cannot be written costs the `records` that were acked with it.
    pub(super) fn cause_of<'a>(
        &self,
        kind: UnwrittenKind,
        reason: &'a Arc<str>,
        records: usize,
        has_fixed_topic: bool,
    ) -> Cause<'a> {
        match kind {
            UnwrittenKind::Never if records > 1 => Cause::InBadCompany,
            UnwrittenKind::Never => Cause::Reject { reason },
            UnwrittenKind::Missing if !has_fixed_topic => Cause::Retry { delay: None, reason },
            // A quota or a distant broker is no fault of the record, so this costs no attempt.
            UnwrittenKind::TooSlow => Cause::NotNow { delay: TOO_SLOW_WAIT, reason },
            _ => Cause::Excused { delay: self.policy.retry.schedule.first(), reason },
        }
    }

    /// The brokers refuse an output of this entry. Its records fail, and the later acks of their lanes are undone, so
    /// that the lanes go on in order. Records of those lanes that are held come back when they are acked.
    pub(super) fn undo(&mut self, id: AssignmentId, number: u64, unwritten: &Unwritten, now: Instant) {
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        let Some(failed) = partition.journal.get(number) else { return };
        let (offsets, is_ack) = (Vec::from_iter(failed.slots().map(|slot| slot.offset)), failed.ack.is_some());
        let (batch, has_fixed_topic) =
            failed.ack.as_ref().map_or((0, false), |it| (it.stamp.batch, it.has_fixed_topic));
        let reason = format!("the {} {}", if is_ack { "output" } else { "dead-letter" }, unwritten.cause).into();
        let later_acks = partition.journal.from(number + 1).filter(|(_, entry)| entry.ack.is_some());
        let numbers = partition.with_same_lanes(number, later_acks);
        let cause = self.cause_of(unwritten.kind, &reason, offsets.len(), has_fixed_topic);

        let partition = self.partitions.get_mut(&id).expect("it was there above");
        let (mut first_ack, mut senders, mut lanes) = (None, Vec::new(), HashSet::default());
        for undone in numbers {
            let Entry { records, ack, .. } = partition.journal.remove(undone).expect("it was just listed");
            let cause = if undone == number { cause } else { Cause::Recalled };
            for &(slot, lane) in &records {
                let held_in = (!partition.journal.is_transactional).then_some(lane);
                let lane = partition.lanes.bring_back(slot, &partition.ledger.record(slot), held_in);
                let leads_lane = lanes.insert(lane);
                let Some(ack) = &ack else {
                    partition.failures.move_rejected(slot.offset, lane);
                    continue;
                };
                let breaker = &mut self.history.gate.breaker;
                let rules = Rules { policy: &self.policy.retry, breaker, rng: &mut self.rng, now };
                let due = partition.charge(id, (slot, lane), Setback { cause, sent: ack.stamp, leads_lane }, rules);
                self.timers.extend(due.map(|due| (due, Timer::Lane(id, lane))));
            }
            if let Some(Ack { sender, lease, .. }) = ack {
                first_ack.get_or_insert((undone, records[0].0.offset));
                senders.push((sender, records[records.len() - 1].0.offset));
                partition.tally.undone += records.len() as u64;
                let offsets = records.iter().map(|(slot, _)| slot.offset).collect();
                self.actions.extend(sender.map(|client| Action::Undone { client, lease, offsets }));
            }
        }
        let mut lanes = Vec::from_iter(lanes);
        lanes.sort_unstable();
        lanes.into_iter().for_each(|lane| partition.lanes.review(lane, &partition.failures));
        if let Some((undone, offset)) = first_ack {
            let why = NotStored::OutputRefused { name: partition.name().clone(), offset, reason };
            self.note_undone_acks(id, undone, &senders, &why);
        }
        if is_ack {
            for &offset in &offsets {
                self.dispose_if_rejected(id, offset);
                if self.partitions[&id].failures.accused(offset).is_some() {
                    self.accuse(id, offset, batch, offsets.len() == 1, now);
                }
            }
            self.report_unwritten(id, Some(unwritten), now);
        } else {
            self.dead_letter_failed(id, offsets[0], unwritten, now);
        }
        self.failures_changed(id, now);
        self.weigh_journals();
    }
}
