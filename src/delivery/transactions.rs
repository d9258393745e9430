//! Makes a commit a transaction: chooses the acks that it holds, and takes in how it ended.
//!
//! The acks of a transaction must be exactly those that its checkpoint adds to what is done. With one more, its outputs
//! would be written again after a restart. With one less, they would never be written.

use std::{collections::BTreeMap, time::Instant};

use super::{DeadLetter, Delivery, commit::Answer, journal::Entry, partition::Partition, progress::Stored};
use crate::model::{
    AssignmentId, CommitFailure, Committed, Output, TopicPartition, Transaction, TransactionEnd, Unwritten,
    UnwrittenKind,
};

/// Each try describes the partition anew. After this many, the transaction goes without its acks.
const MAX_TRIES: usize = 3;

/// One partition's share of a transaction.
pub struct Part {
    /// The numbers of its entries, in order.
    entries: Vec<u64>,
    pub bytes: usize,
    /// The ledger's version when it was chosen.
    version: u64,
    /// It left entries for the next transaction, to keep this one small.
    is_partial: bool,
    frontier: i64,
    /// As in `Choice`.
    too_wide: Option<u64>,
}

/// Of the `supposed` entries, those that a checkpoint which is complete to `cut` has as done, as far as they fit.
struct Choice {
    entries: Vec<u64>,
    bytes: usize,
    /// The checkpoint says nothing of the others.
    is_exact: bool,
    is_partial: bool,
    /// The entry that stopped it by having records on both sides of the cut.
    too_wide: Option<u64>,
}

impl Partition {
    fn choose(&self, supposed: &[u64], cut: i64, room: Option<usize>) -> Choice {
        let mut choice = Choice { entries: Vec::new(), bytes: 0, is_exact: true, is_partial: false, too_wide: None };
        for &number in supposed {
            let entry = self.journal.get(number).expect("it was just listed");
            if entry.first() >= cut {
                continue;
            }
            choice.is_partial = room.is_some_and(|room| {
                self.journal.retry_through.is_some_and(|through| number > through)
                    || choice.bytes > 0 && choice.bytes + entry.bytes > room
            });
            // Later entries may follow this one in a lane, so they must wait too.
            if choice.is_partial || entry.last() >= cut {
                return Choice { is_exact: false, too_wide: (!choice.is_partial).then_some(number), ..choice };
            }
            choice.entries.push(number);
            choice.bytes += entry.bytes;
        }
        choice
    }
}

impl Delivery {
    pub fn is_transactional(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_some_and(|partition| partition.journal.is_transactional)
    }

    /// In place of `dead_letter_written`: the letter goes with the transaction that commits its record. Its lane goes on
    /// meanwhile, as after an ack, since a checkpoint that is short of room may need the lane's next record to be read.
    pub fn add_dead_letter(&mut self, letter: &DeadLetter, output: Output, now: Instant) {
        let partition = self.partitions.get_mut(&letter.partition).expect("the letter was just polled");
        partition.failures.end_write();
        let rejected = partition.failures.rejected(letter.record().offset).expect("the letter was just polled");
        let (slot, lane) = (rejected.slot, rejected.lane);
        partition.lanes.remove_waiting(lane, slot, &partition.failures);
        let entry = Entry::new(vec![(slot, lane)], Some([output].into()), None, true);
        self.add_to_journal(letter.partition, entry, now);
        self.partition_changed(letter.partition, now);
    }

    /// What a commit would store if these entries were done, and its commit point.
    fn next_commit_with(&mut self, id: AssignmentId, entries: &[u64], now: Instant) -> (Stored, i64) {
        let Partition { journal, ledger, supposed, .. } = self.partitions.get_mut(&id).expect("the caller looked");
        for entry in entries.iter().filter_map(|&number| journal.get(number)) {
            supposed.extend(entry.slots().map(|slot| (slot, entry.is_exception)));
        }
        let before = ledger.suppose_done(supposed.iter().map(|&(slot, _)| slot));
        let (stored, commit_point) = (self.next_commit(id, None, now), self.reached(id));
        let Partition { ledger, supposed, .. } = self.partitions.get_mut(&id).expect("it was there above");
        ledger.stop_supposing(supposed.drain(..).map(|(slot, _)| slot), before);
        (stored, commit_point)
    }

    /// Those of the `supposed` entries that a checkpoint can express, and the commit that has exactly them as done.
    fn narrow(
        &mut self,
        id: AssignmentId,
        mut supposed: Vec<u64>,
        room: Option<usize>,
        now: Instant,
    ) -> (Stored, Part) {
        let (mut is_partial, mut frontier, mut too_wide) = (false, None, None);
        for tries in 1.. {
            let (stored, commit_point) = self.next_commit_with(id, &supposed, now);
            let frontier = *frontier.get_or_insert(stored.complete_to.max(commit_point));
            let choice = self.partitions[&id].choose(&supposed, stored.complete_to, room);
            (is_partial, too_wide) = (is_partial || choice.is_partial, choice.too_wide.or(too_wide));
            let Choice { entries, bytes, is_exact, .. } = choice;
            if is_exact {
                let part = Part { bytes, version: stored.version, is_partial, frontier, too_wide, entries };
                return (stored, part);
            }
            supposed = if tries < MAX_TRIES { entries } else { Vec::new() };
        }
        unreachable!("to choose from no entries is exact")
    }

    /// The partition's commit, and the entries that go with it. They take about `room` bytes at most.
    pub(super) fn next_part(&mut self, id: AssignmentId, room: usize, now: Instant) -> (Stored, Part) {
        let all = |partition: &Partition| partition.journal.from(0).map(|(&number, _)| number).collect();
        let (mut stored, mut part) = self.narrow(id, all(&self.partitions[&id]), Some(room), now);
        if part.is_partial && part.entries.is_empty() {
            // The first acks fill the room, and fit the checkpoint only after that of the oldest record. So it goes first.
            let (oldest, frontier) = (self.partitions[&id].oldest_entry_with_forerunners(), part.frontier);
            (stored, part) = self.narrow(id, oldest, None, now);
            (part.is_partial, part.frontier) = (true, frontier);
        }
        if part.is_partial && part.entries.is_empty() {
            // They may fit only all together. A large transaction is better than none.
            (stored, part) = self.narrow(id, all(&self.partitions[&id]), None, now);
        }
        let partition = &self.partitions[&id];
        let (chosen, left): (Vec<_>, Vec<_>) =
            partition.journal.from(0).partition(|(number, _)| part.entries.binary_search(number).is_ok());
        stored.completed += chosen.iter().map(|(_, entry)| entry.records.len() as u64).sum::<u64>();
        let covered = match partition.progress.stored() {
            // Whoever waits for acks to be stored goes on waiting.
            Some(before) if part.is_partial => {
                stored.version = before.version;
                before.complete_to
            }
            _ => left.iter().map(|(_, entry)| entry.first()).min().unwrap_or(i64::MAX),
        };
        stored.complete_to = stored.complete_to.min(covered);
        (stored, part)
    }

    /// The entries of the commit in flight, in the order of `Transaction::outputs`.
    fn entries_in_flight(&self) -> impl Iterator<Item = (AssignmentId, u64)> {
        self.commits.parts().flat_map(|(id, part)| part.entries.iter().map(move |&number| (id, number)))
    }

    /// If the commit that `poll_commit` has just given is a transaction: the rest of it. Answer with `transaction_ended`.
    pub fn transaction(&self) -> Option<Transaction> {
        self.commits.parts().next()?;
        let entry = |(id, number)| self.partitions[&id].journal.get(number).expect("it was just chosen");
        let entries = || self.entries_in_flight().map(entry);
        let outputs = entries().map(|entry| entry.outputs.clone().unwrap_or_default());
        let suspects = entries().enumerate().filter(|(_, entry)| entry.is_suspect).map(|(index, _)| index).collect();
        let builds_on = self.commits.parts().filter_map(|(id, _)| {
            let partition = &self.partitions[&id];
            Some((partition.name().clone(), partition.last_stored()?.committed.clone()))
        });
        Some(Transaction { outputs: outputs.collect(), suspects, builds_on: builds_on.collect() })
    }

    /// Returns the partitions that another owner has committed to. They must start again from what is stored.
    pub fn transaction_ended(&mut self, end: TransactionEnd, now: Instant) -> Vec<TopicPartition> {
        let mut overtaken = Vec::new();
        match end {
            TransactionEnd::Committed => self.commit_finished(Ok(()), now),
            TransactionEnd::Aborted(failure, _) => self.commit_finished(Err(failure), now),
            TransactionEnd::Refused(refusals) => {
                let entries: Vec<_> = self.entries_in_flight().collect();
                for (id, part) in self.commits.parts() {
                    if let Some(partition) = self.partitions.get_mut(&id) {
                        // Those that are still suspects are among the refusals again.
                        part.entries.iter().for_each(|&number| partition.journal.set_suspect(number, false));
                        partition.journal.retry_through.get_or_insert(part.version);
                    }
                }
                self.commit_answered(|_, _| Answer::Again, now);
                for (index, unwritten) in refusals {
                    let (id, number) = entries[index];
                    let Some(partition) = self.partitions.get_mut(&id) else { continue };
                    if unwritten.is_refusal() {
                        self.undo(id, number, &unwritten, now);
                        self.partition_changed(id, now);
                    } else {
                        partition.journal.set_suspect(number, unwritten.kind == UnwrittenKind::Suspect);
                    }
                }
            }
            TransactionEnd::Found(found) => {
                self.commit_answered(|partition, sent| judge(partition, sent, &found, &mut overtaken), now);
            }
        }
        overtaken
    }

    pub(super) fn part_committed(&mut self, id: AssignmentId, part: Part, now: Instant) {
        for &number in &part.entries {
            self.complete_entry(id, number, now);
        }
        // It may be waiting for records that in turn wait for it. One at a time, its records will always fit.
        if let Some(number) = part.too_wide.filter(|_| part.entries.is_empty() && !part.is_partial) {
            let cause = "is for several records, and the checkpoint has no room for them all".into();
            self.undo(id, number, &Unwritten { kind: UnwrittenKind::Never, cause }, now);
        }
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        partition.journal.set_left_out((!part.is_partial).then_some(part.version));
        (partition.journal.frontier, partition.journal.retry_through) = (part.frontier, None);
        if part.is_partial {
            partition.ledger.note_change();
            self.commits.want(&mut partition.progress, now);
        }
    }

    /// Memory is full of acks that wait for older records, and those are not in memory. The partition must be read, if
    /// only a little, whatever the budget says.
    pub fn must_read(&self, id: AssignmentId) -> bool {
        let Some(Partition { journal, lanes, inherited, ledger, .. }) = self.partitions.get(&id) else { return false };
        let is_awaited =
            || lanes.shelves.iter().any(|(_, it)| it.is_hungry() && it.previous.offset <= journal.frontier);
        journal.overflows()
            && !self.is_at_work(id)
            && (inherited.has_lanes() && ledger.unseen_records() == 0 || is_awaited())
    }
}

/// Each partition is judged by itself. The next owner of one that we have lost may have stored the very same bytes, and
/// that says nothing of the others.
fn judge(
    partition: &Partition,
    sent: &Committed,
    found: &BTreeMap<TopicPartition, Committed>,
    overtaken: &mut Vec<TopicPartition>,
) -> Answer {
    let Some(found) = found.get(partition.name()) else { return Answer::Failed(CommitFailure::Transient) };
    if found.agrees_with(sent) {
        return Answer::FoundStored;
    }
    if partition.last_stored().is_some_and(|stored| !found.agrees_with(&stored.committed)) {
        overtaken.push(partition.name().clone());
    }
    Answer::Failed(CommitFailure::Transient)
}
