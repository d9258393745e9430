//! The records of a partition that are in memory and not done.
//!
//! A record leaves it when it is done, or when it is shelved. So what the ledger lacks is done only if no shelf has it,
//! and `Partition::commit_point` asks both. Nothing here counts offsets, so compaction gaps, aborted records and
//! transaction markers cannot hold a commit back.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use slab::Slab;

use crate::model::{Chunk, Position, Record};

/// Finds a record that is not done, in constant time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub offset: i64,
    segment: u32,
}

struct Segment {
    chunk: Arc<Chunk>,
    /// This segment's key in `Ledger::order`. None if its records have come back from shelves.
    key: Option<i64>,
    /// For each record: it has left the ledger.
    done: Vec<bool>,
    live_records: usize,
    live_bytes: usize,
    /// For each record: done records have left the ledger between it and the one before it, in whichever segment.
    /// Any other gap is one of the log, or of records that were passed over, and is not worth a range in a checkpoint.
    follows_done: Vec<bool>,
    /// It is in `Ledger::sparse`.
    listed: bool,
}

impl Segment {
    fn new(chunk: Chunk, key: Option<i64>, follows_done: Vec<bool>) -> Self {
        let (live_records, live_bytes) = (chunk.len(), chunk.footprint());
        Self {
            chunk: Arc::new(chunk),
            key,
            done: vec![false; live_records],
            live_records,
            live_bytes,
            follows_done,
            listed: false,
        }
    }

    fn footprint(&self) -> usize {
        // The segment, the chunk's header, the entry in `order`, and the allocator's rounding of them.
        const OVERHEAD: usize = 256;
        // Each record that has come back has an entry in `Ledger::taken_back`.
        let per_record = if self.key.is_some() { 2 } else { 34 };
        self.chunk.footprint() + per_record * self.done.len() + OVERHEAD
    }
}

pub struct Ledger {
    segments: Slab<Segment>,
    /// The segments of the first reader, which do not overlap.
    order: BTreeMap<i64, u32>,
    /// Each record of the second reader, with its segment. They lie anywhere between the others.
    taken_back: BTreeMap<i64, u32>,
    bytes_taken_back: usize,
    /// The segments with records that `next_unseen` has yet to pass, and how far it is in the first.
    unseen: VecDeque<u32>,
    cursor: usize,
    unseen_records: usize,
    unseen_bytes: usize,
    /// Segments of which less than half is still needed.
    sparse: Vec<u32>,
    position: Position,
    /// Of the records that are done or shelved.
    highest_done: i64,
    records: usize,
    bytes: usize,
    version: u64,
    completed: u64,
}

impl Ledger {
    pub fn new(start: Position) -> Self {
        Self {
            segments: Slab::new(),
            order: BTreeMap::new(),
            taken_back: BTreeMap::new(),
            bytes_taken_back: 0,
            unseen: VecDeque::new(),
            cursor: 0,
            unseen_records: 0,
            unseen_bytes: 0,
            sparse: Vec::new(),
            position: start,
            highest_done: -1,
            records: 0,
            bytes: 0,
            version: 0,
            completed: 0,
        }
    }

    /// Takes in the first reader's records. `done` is empty, or says of each whether the previous owner had done it.
    pub fn append(&mut self, chunk: Chunk, done: &[bool]) {
        assert!(chunk.offset(0) >= self.position.offset, "a fetch went backwards");
        let end = Position { offset: chunk.last_offset() + 1, leader_epoch: chunk.leader_epoch };
        let last_done = done.iter().rposition(|&done| done).map(|index| chunk.offset(index));
        let (chunk, mut follows_done) = if last_done.is_some() {
            let kept = (0..done.len()).filter(|&index| !done[index]);
            (chunk.filter(|index| !done[index]), kept.map(|index| index > 0 && done[index - 1]).collect())
        } else {
            let follows_done = vec![false; chunk.len()];
            (Some(chunk), follows_done)
        };
        if let Some(chunk) = chunk {
            let key = chunk.offset(0);
            let last = self.order.last_key_value().map(|(_, &id)| self.segments[id as usize].chunk.last_offset());
            follows_done[0] |= last.is_some_and(|last| last < self.highest_done);
            self.unseen_records += chunk.len();
            self.unseen_bytes += chunk.footprint();
            let id = self.insert(Segment::new(chunk, Some(key), follows_done));
            self.order.insert(key, id);
            self.unseen.push_back(id);
        }
        self.note_done(last_done.unwrap_or(-1));
        self.advance(end);
    }

    /// Takes in records that were shelved. The cursor has passed them before.
    pub fn take_back(&mut self, chunk: Chunk) -> Vec<Slot> {
        let (segment, follows_done) = (self.segments.vacant_key() as u32, vec![false; chunk.len()]);
        let slots: Vec<_> = (0..chunk.len()).map(|index| Slot { offset: chunk.offset(index), segment }).collect();
        self.taken_back.extend(slots.iter().map(|slot| (slot.offset, segment)));
        self.insert(Segment::new(chunk, None, follows_done));
        slots
    }

    fn insert(&mut self, segment: Segment) -> u32 {
        self.records += segment.live_records;
        self.resize(segment.key, 0, segment.footprint());
        self.segments.insert(segment) as u32
    }

    /// The footprint of the segment with this key has changed.
    fn resize(&mut self, key: Option<i64>, from: usize, to: usize) {
        self.bytes = self.bytes + to - from;
        if key.is_none() {
            self.bytes_taken_back = self.bytes_taken_back + to - from;
        }
    }

    /// The record at this offset is done or shelved, and has never been here.
    pub fn note_done(&mut self, offset: i64) {
        self.highest_done = self.highest_done.max(offset);
    }

    /// Done records have left the end of the segment with this key. If no segment follows, `append` sees to it.
    fn note_done_after(&mut self, key: Option<i64>) {
        if let Some((_, &next)) = key.and_then(|key| self.order.range(key + 1..).next()) {
            self.segments[next as usize].follows_done[0] = true;
        }
    }

    /// Every record below `position` has been appended.
    pub fn advance(&mut self, position: Position) {
        if position.offset > self.position.offset {
            self.position = position;
            self.version += 1;
        }
    }

    /// The oldest record that no lane has been given yet.
    #[inline(always)]
    pub fn next_unseen(&self) -> Option<(Slot, Record<'_>)> {
        let &segment = self.unseen.front()?;
        let record = self.segments[segment as usize].chunk.get(self.cursor);
        Some((Slot { offset: record.offset, segment }, record))
    }

    #[inline(always)]
    pub fn pass_unseen(&mut self) {
        let chunk = &self.segments[self.unseen[0] as usize].chunk;
        self.unseen_records -= 1;
        self.unseen_bytes -= chunk.footprint_of(self.cursor);
        self.cursor += 1;
        if self.cursor == chunk.len() {
            self.unseen.pop_front();
            self.cursor = 0;
        }
    }

    #[inline]
    pub fn locate(&self, slot: Slot) -> (&Arc<Chunk>, usize) {
        let chunk = &self.segments[slot.segment as usize].chunk;
        (chunk, chunk.index_of(slot.offset))
    }

    pub fn record(&self, slot: Slot) -> Record<'_> {
        let (chunk, index) = self.locate(slot);
        chunk.get(index)
    }

    pub fn position_of(&self, slot: Slot) -> Position {
        Position { offset: slot.offset, leader_epoch: self.segments[slot.segment as usize].chunk.leader_epoch }
    }

    #[inline(always)]
    pub fn complete(&mut self, slot: Slot) {
        self.completed += 1;
        self.shelve(slot);
    }

    /// As `complete`, for a record that the last commit has as done already.
    pub fn complete_as_stored(&mut self, slot: Slot) {
        self.complete(slot);
        self.version -= 1;
    }

    /// Lets these records seem done to the methods that describe the ledger. Until `stop_supposing`, which takes what
    /// this returns, nothing may change it.
    pub fn suppose_done(&mut self, slots: impl Iterator<Item = Slot>) -> i64 {
        let highest_done = self.highest_done;
        for slot in slots {
            let segment = &mut self.segments[slot.segment as usize];
            segment.done[segment.chunk.index_of(slot.offset)] = true;
            segment.live_records -= 1;
            self.records -= 1;
            self.highest_done = self.highest_done.max(slot.offset);
        }
        highest_done
    }

    pub fn stop_supposing(&mut self, slots: impl Iterator<Item = Slot>, highest_done: i64) {
        for slot in slots {
            let segment = &mut self.segments[slot.segment as usize];
            segment.done[segment.chunk.index_of(slot.offset)] = false;
            segment.live_records += 1;
            self.records += 1;
        }
        self.highest_done = highest_done;
    }

    /// Drops a record that the cursor has passed. Unless a shelf has it, it counts as done from now on.
    #[inline(always)]
    pub fn shelve(&mut self, slot: Slot) {
        let segment = &mut self.segments[slot.segment as usize];
        let index = segment.chunk.index_of(slot.offset);
        assert!(!std::mem::replace(&mut segment.done[index], true), "a record left the ledger twice");
        segment.live_records -= 1;
        segment.live_bytes -= segment.chunk.footprint_of(index);
        self.records -= 1;
        self.version += 1;
        self.highest_done = self.highest_done.max(slot.offset);
        if segment.key.is_none() {
            self.taken_back.remove(&slot.offset);
        }
        if segment.live_records == 0 {
            let segment = self.segments.remove(slot.segment as usize);
            self.resize(segment.key, segment.footprint(), 0);
            if let Some(key) = segment.key {
                self.order.remove(&key);
            }
            self.note_done_after(segment.key);
        } else if !segment.listed && segment.live_bytes * 2 < segment.chunk.footprint() {
            segment.listed = true;
            self.sparse.push(slot.segment);
        }
    }

    /// The record at this offset, if it is in memory and not done.
    pub fn find(&self, offset: i64) -> Option<Slot> {
        if let Some(&segment) = self.taken_back.get(&offset) {
            return Some(Slot { offset, segment });
        }
        let (_, &id) = self.order.range(..=offset).next_back()?;
        let segment = &self.segments[id as usize];
        (!segment.done[segment.chunk.find(offset)?]).then_some(Slot { offset, segment: id })
    }

    /// Completes a record that `next_unseen` has not passed. It is cut out, so that the cursor never meets it.
    pub fn complete_unseen(&mut self, slot: Slot) {
        let (chunk, index) = self.locate(slot);
        let (footprint, rest) = (chunk.footprint_of(index), chunk.filter(|other| other != index));
        self.unseen_records -= 1;
        self.unseen_bytes -= footprint;
        let is_first = self.unseen.front() == Some(&slot.segment);
        if rest.as_ref().map_or(0, Chunk::len) == if is_first { self.cursor } else { 0 } {
            self.unseen.retain(|&id| id != slot.segment);
            self.cursor = if is_first { 0 } else { self.cursor };
        }
        self.complete(slot);
        if let Some((segment, rest)) = self.segments.get_mut(slot.segment as usize).zip(rest) {
            self.bytes -= segment.footprint();
            segment.done.remove(index);
            segment.follows_done.remove(index);
            segment.chunk = Arc::new(rest);
            self.bytes += segment.footprint();
            let key = segment.key;
            match segment.follows_done.get_mut(index) {
                Some(follows) => *follows = true,
                None => self.note_done_after(key),
            }
        }
    }

    /// Copies the survivors out of chunks that are mostly done, so that one stuck record does not keep a thousand
    /// others in memory. Each copy at least halves its chunk, so all copies together cost no more than the fetch.
    pub fn compact(&mut self) {
        for id in std::mem::take(&mut self.sparse) {
            // The id may by now belong to another segment, which is then not listed.
            let Some(segment) = self.segments.get_mut(id as usize).filter(|segment| segment.listed) else { continue };
            if self.unseen.front() == Some(&id) {
                // The cursor counts in this chunk's indexes, so it waits for the next time.
                self.sparse.push(id);
                continue;
            }
            let chunk = segment.chunk.filter(|index| !segment.done[index]).expect("a segment has a live record");
            let (key, done, before) = (segment.key, &segment.done, segment.footprint());
            let follows_done = (0..done.len())
                .filter(|&index| !done[index])
                .map(|index| segment.follows_done[index] || index > 0 && done[index - 1]);
            let ends_done = done.ends_with(&[true]);
            *segment = Segment::new(chunk, key, follows_done.collect());
            let after = segment.footprint();
            self.resize(key, before, after);
            if ends_done {
                self.note_done_after(key);
            }
        }
    }

    pub fn oldest(&self) -> Option<Slot> {
        // Only `suppose_done` leaves a segment without a live record.
        let first = self.order.values().find(|&&id| self.segments[id as usize].live_records > 0).map(|&id| {
            let segment = &self.segments[id as usize];
            let index = segment.done.iter().position(|done| !done).expect("it has a live record");
            (segment.chunk.offset(index), id)
        });
        let taken_back = self.taken_back.iter().map(|(&offset, &id)| (offset, id)).find(|&(offset, id)| {
            let Segment { chunk, done, .. } = &self.segments[id as usize];
            !done[chunk.index_of(offset)]
        });
        first.into_iter().chain(taken_back).min().map(|(offset, segment)| Slot { offset, segment })
    }

    /// All its records, in no order.
    pub fn not_done(&self) -> impl Iterator<Item = Record<'_>> {
        self.segments.iter().flat_map(|(_, Segment { chunk, done, .. })| {
            (0..chunk.len()).filter(|&index| !done[index]).map(|index| chunk.get(index))
        })
    }

    /// No record from this offset on is done or shelved.
    pub fn done_below(&self) -> i64 {
        self.highest_done + 1
    }

    /// How many of its records lie below `end`, which is at least `done_below`.
    pub fn records_below(&self, end: i64) -> usize {
        let chunks = self.order.values().rev().map(|&id| &self.segments[id as usize].chunk);
        let beyond = chunks.take_while(|chunk| chunk.last_offset() >= end).map(|chunk| {
            if chunk.offset(0) >= end {
                chunk.len()
            } else {
                (0..chunk.len()).filter(|&i| chunk.offset(i) >= end).count()
            }
        });
        self.records - beyond.sum::<usize>()
    }

    fn in_order(&self) -> impl Iterator<Item = &Segment> {
        self.order.values().map(|&id| &self.segments[id as usize])
    }

    /// The lowest `limit` ranges above its oldest record in which it has none, and had some. None while it has records
    /// that came back from shelves.
    pub fn done_ranges(&self, limit: usize) -> Option<Vec<Range<i64>>> {
        if !self.taken_back.is_empty() {
            return None;
        }
        let mut ranges = Vec::new();
        let mut next = self.oldest().map_or(self.position.offset, |slot| slot.offset);
        let mut any_done = false;
        for segment in self.in_order() {
            if next > self.highest_done || ranges.len() >= limit {
                break;
            }
            if !any_done && segment.live_records == segment.done.len() && !segment.follows_done.contains(&true) {
                next = segment.chunk.last_offset() + 1;
                continue;
            }
            for (index, &done) in segment.done.iter().enumerate() {
                any_done |= done || segment.follows_done[index];
                if !done {
                    let offset = segment.chunk.offset(index);
                    if std::mem::take(&mut any_done) && next < offset {
                        ranges.push(next..offset);
                    }
                    next = offset + 1;
                }
            }
        }
        if ranges.len() < limit && next <= self.highest_done {
            ranges.push(next..self.position.offset);
        }
        ranges.truncate(limit);
        Some(ranges)
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Something has changed beside the records that a commit would carry, such as their attempts.
    pub fn note_change(&mut self) {
        self.version += 1;
    }

    /// Rises with every change that a commit could carry.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// How many records have become done.
    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// The records that are not done.
    pub fn records(&self) -> usize {
        self.records
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn bytes_taken_back(&self) -> usize {
        self.bytes_taken_back
    }

    pub fn unseen_records(&self) -> usize {
        self.unseen_records
    }

    pub fn unseen_bytes(&self) -> usize {
        self.unseen_bytes
    }
}
