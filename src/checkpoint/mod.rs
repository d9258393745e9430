//! The checkpoint in a commit's metadata: which records above the committed offset are done, which have failed, and
//! whether the partition is paused.
//!
//! Users' groups store this. `docs/reference/checkpoint.md` specifies it, and every later release must read it.

mod fit;
mod format;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use self::{
    fit::{Fitted, Terms, fit, max_entries},
    format::{LogIdentity, Reading, encoded_len},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub done: Done,
    /// In a checkpoint that is written or read, they are in ascending order.
    pub troubles: Vec<Trouble>,
    /// The Unix time from which the waits in `troubles` count.
    pub written_at_s: u64,
    /// The Unix time at which an operator paused the partition.
    pub paused_at_ms: Option<u64>,
    /// How many partitions the topic had when the group first read it.
    pub first_partitions: Option<u32>,
    pub counts: Counts,
}

/// What is done above a committed offset: all in `ranges`, and all below `horizon` that is in none of `lanes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Done {
    /// In ascending order.
    pub ranges: Vec<Range<i64>>,
    /// Zero if only `ranges` are done.
    pub horizon: i64,
    /// In ascending order, and below `horizon`.
    pub lanes: Vec<Lane>,
    /// Empty, or it has the hash of every lane that lacks its own. It is in ascending order, and so takes less room.
    pub pooled_hashes: Vec<u16>,
    /// No done record has a later leader epoch, or -1 if that is not known. One that does was written after the log was
    /// truncated, and only shares its offset with the record that was done.
    pub leader_epoch: i32,
}

/// The records of one key from an offset on. The reader learns the key from the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub offset: i64,
    pub anchor: Anchor,
    /// The `key_hash` of its key, which stands in for the record at `offset` if the log loses that.
    pub hash: Option<u16>,
    /// How many records it has below the horizon.
    pub records: Option<u64>,
}

/// What the record at a lane's offset is to that lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anchor {
    /// Nothing. Only the hash is left to tell the key by.
    Gone,
    First,
    /// It has the lane's key, and is done. The writer had not yet read the next one again.
    Previous,
}

/// A record that has failed, or must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub offset: i64,
    pub attempts: u32,
    pub suspicion: Suspicion,
    pub hold: Option<Hold>,
}

/// Whether streams broke or deadlines passed while a record was held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    None,
    Once,
    Hangs,
    Crashes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Backoff { seconds: u32 },
    NotNow { seconds: u32 },
    Parked,
}

/// For those who judge a group without reading its topics. They are true also when `Done` had to leave something out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Offsets above the committed one that hold no record which is still to do.
    pub done: u64,
    /// Records that have failed or are parked, or wait behind one that has or is.
    pub blocked: u64,
    /// The partition is one lane, and that is blocked. So all up to the end of the log waits.
    pub blocks_all: bool,
}

/// A false match only repeats a key's records, so it can be short.
pub fn key_hash(key: &[u8]) -> u16 {
    crc32fast::hash(key) as u16
}

impl Checkpoint {
    /// What still holds when the partition goes on from another offset.
    pub fn moved(&self) -> Self {
        Self { paused_at_ms: self.paused_at_ms, first_partitions: self.first_partitions, ..Self::default() }
    }
}

impl Default for Done {
    fn default() -> Self {
        Self { ranges: Vec::new(), horizon: 0, lanes: Vec::new(), pooled_hashes: Vec::new(), leader_epoch: -1 }
    }
}

impl Done {
    /// It says nothing of the offsets from this one on.
    pub fn end(&self) -> i64 {
        self.ranges.last().map_or(0, |range| range.end).max(self.horizon)
    }

    /// If the log lost the anchor of some lane, nothing would tell that lane's key.
    pub fn lacks_hashes(&self) -> bool {
        self.pooled_hashes.is_empty() && self.lanes.iter().any(|lane| lane.hash.is_none())
    }

    /// What it says of the offsets below `end`. The lanes' counts hold only for the whole horizon.
    pub fn below(&self, end: i64) -> Self {
        let ranges = self.ranges.iter().take_while(|range| range.start < end);
        let lanes = self.lanes.iter().take_while(|lane| lane.offset < end);
        Self {
            ranges: ranges.map(|range| range.start..range.end.min(end)).collect(),
            horizon: self.horizon.min(end),
            lanes: lanes.map(|lane| Lane { records: lane.records.filter(|_| end >= self.horizon), ..*lane }).collect(),
            pooled_hashes: self.pooled_hashes.clone(),
            leader_epoch: self.leader_epoch,
        }
    }

    /// Adds ranges, which may overlap those that it has.
    pub fn add(&mut self, more: impl IntoIterator<Item = Range<i64>>) {
        self.ranges.extend(more.into_iter().filter(|range| !range.is_empty()));
        self.ranges.sort_by_key(|range| range.start);
        self.ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
    }
}
