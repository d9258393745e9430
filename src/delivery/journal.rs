//! The acks of one partition that wait for Kafka: for their outputs to be confirmed, or for their transaction.
//!
//! Their records stay in the ledger and are not done, so whatever goes wrong, they can still come back.

use std::collections::{BTreeMap, btree_map};

use foldhash::HashMap;

use super::{
    ClientId,
    breaker::{LaneName, Stamp},
    lanes::LaneId,
    ledger::Slot,
};
use crate::model::{LeaseId, Outputs};

/// librdkafka takes about this much for each record that is on its way, beside its copy of it.
const OUTPUT_BYTES: usize = 600;
/// An entry, and its place in the journal's tree.
const ENTRY_BYTES: usize = 192;

pub struct Entry {
    /// In offset order, and never empty. A lane's id holds only if the entry keeps that lane waiting.
    pub records: Vec<(Slot, LaneId)>,
    pub outputs: Option<Outputs>,
    /// None for a dead letter, whose record stays rejected.
    pub ack: Option<Ack>,
    /// An earlier record of its keys may not be done when it is.
    pub is_exception: bool,
    /// The brokers have refused a batch that had one of its outputs.
    pub is_suspect: bool,
    /// The last transaction left it out, because the checkpoint had no room for it.
    is_left_out: bool,
    pub bytes: usize,
}

pub struct Ack {
    /// The stream that it came on.
    pub sender: Option<ClientId>,
    pub lease: LeaseId,
    pub stamp: Stamp,
    /// That of its last record.
    pub lane: LaneName,
    /// As in `Outcome::AckWith`.
    pub has_fixed_topic: bool,
}

impl Entry {
    pub fn new(records: Vec<(Slot, LaneId)>, outputs: Option<Outputs>, ack: Option<Ack>, is_exception: bool) -> Self {
        let of_outputs = outputs.iter().flat_map(|all| all.iter()).map(|it| 2 * it.record.size() + OUTPUT_BYTES);
        let bytes = ENTRY_BYTES + size_of_val(&records[..]) + of_outputs.sum::<usize>();
        Self { records, outputs, ack, is_exception, is_suspect: false, is_left_out: false, bytes }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.records.iter().map(|&(slot, _)| slot)
    }

    pub fn first(&self) -> i64 {
        self.records[0].0.offset
    }

    pub fn last(&self) -> i64 {
        self.records[self.records.len() - 1].0.offset
    }
}

#[derive(Default)]
pub struct Journal {
    /// Every ack waits here for a transaction, and its lane goes on meanwhile. Otherwise only an ack with outputs does,
    /// and its records count as held in their lanes.
    pub is_transactional: bool,
    /// By the ledger's version at each ack, and so in the order of every lane.
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
    left_out_bytes: usize,
    /// Without transactions: for each track that has a parcel under way or due, the entries that wait for the next.
    pub tracks: HashMap<u64, Vec<u64>>,
    /// The last transaction had room for the records up to this offset.
    pub frontier: i64,
    /// After a refusal, no later entry than this joins the next transaction. Otherwise a steady trickle of bad outputs
    /// could abort every one.
    pub retry_through: Option<u64>,
}

impl Journal {
    pub fn new(is_transactional: bool) -> Self {
        Self { is_transactional, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn push(&mut self, number: u64, entry: Entry) {
        self.bytes += entry.bytes;
        assert!(self.entries.insert(number, entry).is_none(), "two acks have one version of the ledger");
    }

    pub fn get(&self, number: u64) -> Option<&Entry> {
        self.entries.get(&number)
    }

    pub fn set_suspect(&mut self, number: u64, is_suspect: bool) {
        if let Some(entry) = self.entries.get_mut(&number) {
            entry.is_suspect = is_suspect;
        }
    }

    pub fn remove(&mut self, number: u64) -> Option<Entry> {
        let entry = self.entries.remove(&number)?;
        self.bytes -= entry.bytes;
        self.left_out_bytes -= if entry.is_left_out { entry.bytes } else { 0 };
        Some(entry)
    }

    /// The entries with this number or a later one.
    pub fn from(&self, number: u64) -> btree_map::Range<'_, u64, Entry> {
        self.entries.range(number..)
    }

    /// Whether an ack up to this version of the ledger waits for its outputs, apart from any commit.
    pub fn is_writing_up_to(&self, version: u64) -> bool {
        !self.is_transactional && self.entries.first_key_value().is_some_and(|(&first, _)| first <= version)
    }

    pub fn has(&self, offset: i64) -> bool {
        self.entries.values().any(|entry| entry.records.binary_search_by_key(&offset, |it| it.0.offset).is_ok())
    }

    pub fn lowest_offset(&self) -> Option<i64> {
        self.entries.values().map(Entry::first).min()
    }

    /// Says which entries the checkpoint has had no room for: those up to this number, or none.
    pub fn set_left_out(&mut self, through: Option<u64>) {
        self.left_out_bytes = 0;
        for (&number, entry) in &mut self.entries {
            entry.is_left_out = through.is_some_and(|through| number <= through);
            self.left_out_bytes += if entry.is_left_out { entry.bytes } else { 0 };
        }
    }

    /// Some acks can be committed only once older records are done.
    pub fn overflows(&self) -> bool {
        self.left_out_bytes > 0
    }

    pub fn load(&self) -> Load {
        Load { writable: self.bytes - self.left_out_bytes, left_out: self.left_out_bytes }
    }

    /// What it counts toward the memory budget.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// The bytes of journals: those that come free by themselves, and those that wait for room in a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub writable: usize,
    pub left_out: usize,
}
