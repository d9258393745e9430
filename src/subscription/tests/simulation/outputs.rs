//! Outputs and transactions: the brokers' side of them, and the judge.
//!
//! Each output names the record that it is for. In a transaction, a record must become done exactly when its output or
//! its dead letter is written.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};

use super::{Fault, World};
use crate::{
    delivery::{Ordering, Parcel},
    model::{
        Batch, CommitFailure, Committed, NewRecord, Output, Outputs, TopicPartition, Transaction, TransactionEnd,
        Unwritten, UnwrittenKind,
    },
    subscription::tests::history::{Event, check::Invariant},
};

/// What has become of one partition's records.
#[derive(Default)]
pub struct Results {
    /// Those with an output or a dead letter that a reader can see.
    written: BTreeSet<i64>,
    pub skipped: BTreeSet<i64>,
    /// By key: the offset that its last output was for.
    last: BTreeMap<u8, i64>,
    /// A batch has had several records of each of these keys, which a simulated client acks in any order.
    unordered: BTreeSet<u8>,
    /// Nothing is promised after a seek or a reset, or once an operator has accepted a guess.
    pub was_moved: bool,
    pub was_guessed: bool,
}

/// Handlers write nothing for some records.
fn has_output(offset: i64) -> bool {
    offset % 5 != 4
}

/// The partition and the offset that it is for, and whether it is a dead letter.
fn source(Output { topic, record }: &Output) -> (usize, i64, bool) {
    if &**topic == "dead" {
        let header = |name: &str| {
            let (_, value) = record.headers.iter().find(|(it, _)| it == name.as_bytes()).unwrap();
            str::from_utf8(value.as_ref().unwrap()).unwrap().parse::<i64>().unwrap()
        };
        return (header("outrigger.partition") as usize, header("outrigger.offset"), true);
    }
    let mut value = record.value.clone().unwrap();
    (value.get_u8().into(), value.get_i64(), false)
}

impl World {
    pub(super) fn may_undo_acks(&self) -> bool {
        self.has_torn_ack
            || self.fired.contains_key(&Fault::OutputRefused)
            || self.policy.exactly_once && self.metadata_limit < 4096
    }

    /// The checker knows no ack that is undone, and no lane that goes on before its dead letter is confirmed. The judge of
    /// outputs stands in for it.
    pub(super) fn misleads_checker(&self, invariant: Invariant) -> bool {
        match invariant {
            Invariant::Order => self.may_undo_acks() || self.policy.exactly_once,
            Invariant::CausedRepeats | Invariant::NoOverlap => self.may_undo_acks(),
            Invariant::NoLoss | Invariant::NothingUnseen => self.has_torn_ack && self.is_finished(),
            _ => false,
        }
    }

    /// None if an ack of these records has none.
    pub(super) fn outputs_for(&self, partition: usize, offsets: &[i64]) -> Option<Outputs> {
        let output = |&offset: &i64| {
            let mut value = vec![partition as u8];
            value.put_i64(offset);
            Output { topic: "out".into(), record: NewRecord { value: Some(value.into()), ..NewRecord::default() } }
        };
        let outputs: Outputs =
            offsets.iter().filter(|&&offset| self.writes && has_output(offset)).map(output).collect();
        (!outputs.is_empty()).then_some(outputs)
    }

    pub(super) fn note_keys(&mut self, batch: &Batch) {
        let mut seen = BTreeSet::new();
        let repeated = batch.records().filter_map(|(record, _)| record.key).filter(|key| !seen.insert(key[0]));
        self.partitions[batch.partition.partition as usize].results.unordered.extend(repeated.map(|key| key[0]));
    }

    fn refusal(&mut self) -> Option<Unwritten> {
        use UnwrittenKind::*;
        let kind = self.rng.choice([Never, Missing, TooSlow, Suspect, InRefusedBatch]).unwrap();
        self.strikes(Fault::OutputRefused).then(|| Unwritten { kind, cause: "is refused".into() })
    }

    pub(super) fn note_written(&mut self, partition: usize, offset: i64) {
        self.partitions[partition].results.written.insert(offset);
    }

    pub(super) fn write_parcel(&mut self, parcel: &Parcel) -> Vec<Result<(), Unwritten>> {
        let mut write = |outputs: &Outputs| {
            self.refusal().map_or(Ok(()), Err)?;
            let is_confirmed = !self.strikes(Fault::OutputUnconfirmed);
            if is_confirmed || self.rng.bool() {
                outputs.iter().map(source).for_each(|(partition, offset, _)| self.note_written(partition, offset));
            }
            is_confirmed.then_some(()).ok_or(Unwritten { kind: UnwrittenKind::Unconfirmed, cause: "timed out".into() })
        };
        parcel.outputs.iter().map(&mut write).collect()
    }

    /// As `kafka::Transactions` and the brokers together. `is_current`: the member's generation still holds.
    pub(super) fn transact(
        &mut self,
        offsets: &[(TopicPartition, Committed)],
        Transaction { outputs, builds_on, .. }: Transaction,
        is_current: bool,
    ) -> TransactionEnd {
        let found = |world: &Self| {
            let stored = |name: &TopicPartition| world.partitions[name.partition as usize].committed.clone();
            BTreeMap::from_iter(offsets.iter().filter_map(|(name, _)| Some((name.clone(), stored(name)?))))
        };
        let before = found(self);
        if builds_on.iter().any(|(name, ours)| before.get(name).is_some_and(|it| !it.agrees_with(ours))) {
            return TransactionEnd::Found(before);
        }
        let with_outputs = (0..outputs.len()).filter(|&index| !outputs[index].is_empty());
        let refusals: Vec<_> = with_outputs.filter_map(|index| Some((index, self.refusal()?))).collect();
        if !refusals.is_empty() {
            return TransactionEnd::Refused(refusals);
        }
        if self.strikes(Fault::TransactionTooSlow) {
            return TransactionEnd::Aborted(CommitFailure::Transient, "timed out".into());
        }
        if let Err(failure) = self.admit(offsets, is_current) {
            return if self.strikes(Fault::CommitReplyLost) {
                TransactionEnd::Found(before)
            } else {
                TransactionEnd::Aborted(failure, "refused".into())
            };
        }
        let written: Vec<_> = outputs.iter().flat_map(|list| list.iter()).map(source).collect();
        for &(partition, offset, is_dead_letter) in &written {
            self.judge_output(partition, offset, is_dead_letter);
        }
        self.store(offsets);
        self.transactions += u64::from(!written.is_empty());
        for (partition, offset, _) in written {
            let log = &self.partitions[partition];
            let is_excused = log.results.was_moved || log.results.was_guessed || log.is_compacted(offset);
            assert!(is_excused || log.covers(offset), "{offset} of {partition} has its output, and is not done");
        }
        if self.strikes(Fault::CommitReplyLost) {
            TransactionEnd::Found(found(self))
        } else {
            TransactionEnd::Committed
        }
    }

    fn judge_output(&mut self, partition: usize, offset: i64, is_dead_letter: bool) {
        if is_dead_letter {
            self.record(Event::DeadLettered { partition: partition as u32, offset });
        }
        let key = self.partitions[partition].key_at(offset);
        let results = &mut self.partitions[partition].results;
        let is_first = results.written.insert(offset);
        if results.was_moved || results.was_guessed {
            return;
        }
        assert!(is_first, "{offset} of {partition} has been written twice");
        let is_keyed = matches!(self.policy.ordering, Ordering::Key { .. });
        if let Some(key) = key.filter(|key| is_keyed && !is_dead_letter && !results.unordered.contains(key)) {
            let last = results.last.insert(key, offset);
            assert!(last < Some(offset), "the output for {offset} of {partition} follows that for {last:?}");
        }
    }

    /// With or without transactions, no commit may cover a record whose output is not written.
    pub(super) fn judge_commit(&self, name: &TopicPartition) {
        let log = &self.partitions[name.partition as usize];
        let Results { written, skipped, was_moved, .. } = &log.results;
        let is_missing = |offset: &i64| has_output(*offset) && !written.contains(offset) && !skipped.contains(offset);
        let missing = log.covered_records().find(is_missing).filter(|_| self.writes && !was_moved);
        assert_eq!(missing, None, "a record of {name} is done without its output");
    }
}
