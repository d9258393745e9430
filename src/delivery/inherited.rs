//! What the previous owner's checkpoint says of the records that we have not read yet.
//!
//! It sorts each fetched chunk into what is done and what is not, and learns the keys of the checkpoint's lanes as their
//! anchors go by. What it has not reached goes into our own checkpoints.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

use foldhash::HashSet;

use super::exceptions::Exceptions;
use crate::{
    checkpoint::{Anchor, Done, Lane, key_hash},
    model::{Chunk, Position},
};

/// Past this many keys in `admitted`, every key counts as one of them. That only keeps more ranges in the checkpoint.
const MAX_ADMITTED: usize = 1 << 14;
/// A higher count in a checkpoint is cut to this, so that no sum of counts can overflow.
const MAX_COUNT: u64 = 1 << 40;

/// A lane whose anchor has gone by.
#[derive(Clone, Copy)]
pub struct OpenLane {
    /// Of the last record that was read with its key.
    pub previous: Position,
    pub hash: u16,
    /// How many more records the checkpoint counts for it.
    pub unread: u64,
}

#[derive(Default)]
pub struct Inherited {
    /// All of these lie at or beyond `position`.
    ranges: VecDeque<Range<i64>>,
    ahead: VecDeque<Lane>,
    position: i64,
    horizon: i64,
    /// By `Lanes::hash`.
    open: BTreeMap<u64, OpenLane>,
    /// The hashes of lanes whose anchors are no longer in the log.
    gone: BTreeSet<u16>,
    /// As in `Done`. They count as `gone` once an anchor without a hash is.
    pooled_hashes: Vec<u16>,
    pub is_pool_gone: bool,
    /// The keys of the records that were not done, while there are `ranges` to come.
    admitted: HashSet<u64>,
    /// About how many records of the lanes are neither read nor counted on a shelf.
    pub uncounted: u64,
    /// The anchor at this offset was gone and had no hash of its own, so done records after it must come again.
    pub blind_from: Option<i64>,
    /// The anchor at this offset was gone, with a hash or without.
    pub lost_anchor: Option<i64>,
    leader_epoch: i32,
}

impl Inherited {
    /// `done_offsets` is the checkpoint's count.
    pub fn new(done: Done, done_offsets: u64, position: i64) -> Self {
        let Done { ranges, horizon, lanes, pooled_hashes, leader_epoch } = done;
        let mut new = Self {
            ranges: ranges.into(),
            ahead: lanes.into(),
            horizon,
            pooled_hashes,
            leader_epoch,
            ..Self::default()
        };
        let counted: Option<u64> = new.ahead.iter().map(|lane| Some(lane.records?.min(MAX_COUNT))).sum();
        new.advance(position);
        if new.has_lanes() {
            new.uncounted = counted.unwrap_or((new.offsets_ahead() as u64).saturating_sub(done_offsets));
        }
        new
    }

    pub fn is_spent(&self) -> bool {
        self.ranges.is_empty() && !self.has_lanes()
    }

    pub fn has_lanes(&self) -> bool {
        self.position < self.horizon
    }

    /// No record that we or the previous owner have done is of a later one.
    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch
    }

    /// The first reader has come this far. A done range can end there, on a marker or a record that was passed over.
    pub fn note_epoch(&mut self, position: Position) {
        if self.is_spent() {
            self.leader_epoch = self.leader_epoch.max(position.leader_epoch);
        }
    }

    /// Whether the chunk was written after all that the previous owner had done.
    pub fn predates(&self, chunk: &Chunk) -> bool {
        (0..chunk.leader_epoch).contains(&self.leader_epoch)
    }

    /// Takes all that lies ahead for not done. Returns whether that changes anything.
    pub fn distrust(&mut self) -> bool {
        let any = !self.is_spent();
        self.ranges.clear();
        self.end_lanes();
        any
    }

    fn end_lanes(&mut self) {
        (self.horizon, self.ahead) = (0, VecDeque::new());
    }

    /// Every record below `position` has been sorted, so the anchors down there that are left are not in the log.
    pub fn advance(&mut self, position: i64) {
        self.position = self.position.max(position);
        while let Some(lane) = self.ahead.pop_front_if(|lane| lane.offset < position) {
            if lane.anchor != Anchor::Gone {
                self.lost_anchor.get_or_insert(lane.offset);
            }
            match lane.hash {
                Some(hash) => drop(self.gone.insert(hash)),
                None if self.is_pool_gone => {}
                None if self.pooled_hashes.is_empty() => {
                    self.blind_from = Some(lane.offset);
                    self.end_lanes();
                }
                None => {
                    (self.blind_from, self.is_pool_gone) = (Some(lane.offset), true);
                    self.gone.extend(&self.pooled_hashes);
                }
            }
        }
        while self.ranges.pop_front_if(|range| range.end <= position).is_some() {}
        if let Some(range) = self.ranges.front_mut() {
            range.start = range.start.max(position);
        } else if !self.admitted.is_empty() {
            self.admitted = HashSet::default();
        }
    }

    /// Says of each record whether it is done. The list is empty if there is nothing left to say.
    pub fn sort(&mut self, chunk: &Chunk, hash: impl Fn(&[u8]) -> u64, exceptions: &mut Exceptions) -> Vec<bool> {
        if self.is_spent() {
            return Vec::new();
        }
        let mut done = Vec::with_capacity(chunk.len());
        // One exception serves a whole range, or the part of it that is in this chunk.
        let mut part = 0..0;
        for record in (0..chunk.len()).map(|index| chunk.get(index)) {
            let (offset, key) = (record.offset, record.key.map(|key| (hash(key), key)));
            self.advance(offset);
            let in_range = self.ranges.front().filter(|range| range.start == offset).map(|range| range.end);
            let place = Position { offset, leader_epoch: chunk.leader_epoch };
            let is_in_no_lane = self.has_lanes() && !self.is_in_lane(place, key, in_range.is_some());
            done.push(in_range.is_some() || is_in_no_lane);
            let Some((key, _)) = key else { continue };
            let is_full = self.admitted.len() >= MAX_ADMITTED;
            match in_range {
                Some(end) if is_full || self.admitted.contains(&key) || self.open.contains_key(&key) => {
                    if part.end <= offset {
                        part = offset..end.min(chunk.last_offset() + 1);
                    }
                    exceptions.add(part.clone(), Some(key));
                }
                None if !is_in_no_lane && !is_full && !self.ranges.is_empty() => drop(self.admitted.insert(key)),
                _ => {}
            }
        }
        self.advance(chunk.last_offset() + 1);
        done
    }

    fn is_in_lane(&mut self, place: Position, key: Option<(u64, &[u8])>, is_done_anyway: bool) -> bool {
        let mut is_in_lane = key.is_some_and(|(key, _)| self.open.contains_key(&key));
        while let Some(lane) = self.ahead.pop_front_if(|lane| lane.offset == place.offset) {
            is_in_lane |= lane.anchor == Anchor::First;
            if lane.anchor == Anchor::Gone {
                self.gone.extend(lane.hash);
            } else if let Some((key, bytes)) = key {
                let unread = lane.records.unwrap_or(0).min(MAX_COUNT);
                self.open.insert(key, OpenLane { previous: place, hash: key_hash(bytes), unread });
            }
        }
        is_in_lane |= !self.gone.is_empty() && key.is_some_and(|(_, bytes)| self.gone.contains(&key_hash(bytes)));
        let records = u64::from(is_in_lane && !is_done_anyway);
        self.uncounted = self.uncounted.saturating_sub(records);
        if let Some(lane) = key.and_then(|(key, _)| self.open.get_mut(&key)) {
            (lane.previous, lane.unread) = (place, lane.unread.saturating_sub(records));
        }
        is_in_lane
    }

    /// The second reader has read a record of this key, perhaps in a stretch that the first has leapt over.
    pub fn note_read(&mut self, key: u64, place: Position, was_counted: bool) {
        let records = u64::from(!was_counted);
        self.uncounted = self.uncounted.saturating_sub(records);
        if let Some(lane) = self.open.get_mut(&key) {
            lane.unread = lane.unread.saturating_sub(records);
            if lane.previous.offset < place.offset {
                lane.previous = place;
            }
        }
    }

    /// The lanes that may have more records below the horizon.
    pub fn open_lanes(&self) -> impl Iterator<Item = (u64, OpenLane)> {
        self.open.iter().take_while(|_| self.has_lanes()).map(|(&key, &lane)| (key, lane))
    }

    /// The lanes that were open, once the horizon is reached.
    pub fn take_ended_lanes(&mut self) -> BTreeMap<u64, OpenLane> {
        if self.has_lanes() {
            return BTreeMap::new();
        }
        self.gone.clear();
        std::mem::take(&mut self.open)
    }

    /// The next offset that must be read now. With `may_shelve`, the open lanes' records can be read later.
    pub fn next_needed(&self, may_shelve: bool) -> i64 {
        // A hash tells a key only once its record is read.
        let passes_lanes = self.has_lanes() && self.gone.is_empty() && (may_shelve || self.open.is_empty());
        let next = if passes_lanes { self.horizon } else { self.position };
        let range = self.ranges.get(self.ranges.partition_point(|range| range.end <= next));
        let next = range.filter(|range| range.start <= next).map_or(next, |range| range.end);
        self.ahead.front().map_or(next, |lane| lane.offset.min(next))
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<i64>> {
        self.ranges.iter().cloned()
    }

    /// Zero if it has been reached.
    pub fn horizon(&self) -> i64 {
        if self.has_lanes() { self.horizon } else { 0 }
    }

    pub fn pooled_hashes(&self) -> &[u16] {
        if self.ahead.is_empty() { &[] } else { &self.pooled_hashes }
    }

    /// The lanes whose keys we do not know.
    pub fn unknown_lanes(&self) -> impl Iterator<Item = Lane> {
        let gone = |&hash| Lane { offset: self.position, anchor: Anchor::Gone, hash: Some(hash), records: None };
        self.gone.iter().take_while(|_| self.has_lanes()).map(gone).chain(self.ahead.iter().copied())
    }

    /// How many offsets at or beyond the position are done, or are among the `uncounted`.
    pub fn offsets_ahead(&self) -> i64 {
        let from = self.horizon.max(self.position);
        from - self.position + self.ranges.iter().map(|range| (range.end - range.start.max(from)).max(0)).sum::<i64>()
    }
}
