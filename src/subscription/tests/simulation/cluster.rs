//! The simulated log and offset store, and what clients were promised about them.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use super::{Fault, World, outputs::Results};
use crate::{
    checkpoint::{Anchor, Checkpoint, Done, Hold, Reading, key_hash},
    delivery::{Ordering, tests::rig},
    fetch::{Problem, Read},
    kafka::{self, Edge, ErrorCode, Topic, Topics},
    model::{
        ChunkBuilder, CommitFailure, Committed, Header, Mark, Notice, PartitionCounts, Position, Record, RecordOrigin,
        TopicPartition,
    },
    subscription::{
        member::survey::Broker,
        tests::{UNWANTED, history::Event},
    },
};

/// Too large for the smallest clients.
const LARGE_VALUE: usize = 20_000;

struct Entry {
    offset: i64,
    key: Option<[u8; 1]>,
    value_len: usize,
    headers: Vec<(&'static str, String)>,
    is_wanted: bool,
    is_compacted: bool,
}

#[derive(Default)]
pub struct Partition {
    entries: Vec<Entry>,
    pub start: i64,
    pub end: i64,
    pub committed: Option<Committed>,
    pub results: Results,
    /// That of `committed`, and the offsets that it has as done.
    pub checkpoint: Checkpoint,
    done: Vec<Range<i64>>,
    /// What any of its checkpoints has had as parked.
    pub parked: BTreeSet<i64>,
    /// The index of a sidecar.
    pub owner: Option<usize>,
    /// Somebody was told that these will not come again.
    promised: BTreeSet<i64>,
    /// How often it was moved by a seek or a reset, either of which may repeat what was promised.
    pub moves: u32,
    /// How many more commits may go back, for seeks.
    rewinds: u32,
    /// The checker forgets the commit at a move, also at one by a member that was put out.
    moved_since_commit: bool,
    keeps_no_promises: bool,
}

/// A record that was acked or skipped.
#[derive(Clone, Copy, Debug)]
pub struct Ack {
    partition: usize,
    offset: i64,
    moves: u32,
}

impl Partition {
    pub fn covers(&self, offset: i64) -> bool {
        self.committed.as_ref().is_some_and(|committed| offset < committed.position.offset)
            || self.done.iter().any(|range| range.contains(&offset))
    }

    fn cannot_come_again(&self, offset: i64) -> bool {
        self.covers(offset) || self.is_compacted(offset)
    }

    pub fn is_compacted(&self, offset: i64) -> bool {
        self.entry(offset).unwrap().is_compacted
    }

    pub fn covered_records(&self) -> impl Iterator<Item = i64> {
        let entries = self.entries.iter().filter(|entry| entry.is_wanted && !entry.is_compacted);
        entries.map(|entry| entry.offset).filter(|&offset| self.covers(offset))
    }

    fn entry(&self, offset: i64) -> Option<&Entry> {
        self.entries.binary_search_by_key(&offset, |entry| entry.offset).ok().map(|index| &self.entries[index])
    }

    pub fn key_at(&self, offset: i64) -> Option<u8> {
        self.entry(offset)?.key.map(|[key]| key)
    }

    pub fn has_moved(&self) -> bool {
        self.moved_since_commit
    }

    pub fn records_not_covered(&self) -> usize {
        self.entries.iter().filter(|entry| entry.is_wanted && !self.covers(entry.offset)).count()
    }

    /// The offsets that a checkpoint has as done, by the rule in `docs/reference/checkpoint.md`.
    fn spell_out(&self, offset: i64, done: &Done) -> Vec<Range<i64>> {
        let is_in_lane = |entry: &&Entry| {
            done.lanes.iter().any(|lane| match (lane.anchor, entry.key) {
                (Anchor::Gone, key) => lane.offset <= entry.offset && key.map(|key| key_hash(&key)) == lane.hash,
                (Anchor::First, _) if lane.offset == entry.offset => true,
                (_, key) => {
                    lane.offset < entry.offset && key.is_some_and(|[key]| self.key_at(lane.offset) == Some(key))
                }
            })
        };
        let below = self.entries.iter().filter(|entry| (offset..done.horizon).contains(&entry.offset));
        let mut next = offset;
        let between = below.filter(is_in_lane).map(|entry| entry.offset).chain([done.horizon]);
        let mut all = done.clone();
        all.add(between.map(|not_done| std::mem::replace(&mut next, not_done + 1)..not_done));
        all.ranges
    }

    pub fn is_committed_to_its_end(&self) -> bool {
        !self.moved_since_commit && self.committed.as_ref().is_some_and(|it| it.position.offset == self.end)
    }

    pub fn read(&self, from: i64, count: i64) -> Read {
        let mut read = Read::at(Position::at(from));
        if from < self.start {
            read.problem = Some(Problem::OutOfRange(ErrorCode::OffsetOutOfRange.into()));
            return read;
        }
        let to = self.end.min(from + count);
        let mut chunk = ChunkBuilder::new(0, 0, 0);
        for entry in self.entries.iter().filter(|entry| (from..to).contains(&entry.offset) && !entry.is_compacted) {
            let key = entry.key.as_ref().map(|key| &key[..]);
            chunk.push(
                (entry.offset, 0),
                key,
                Some(&[0; LARGE_VALUE][..entry.value_len]),
                entry.headers.iter().map(Header::of_text),
            );
        }
        read.chunk = chunk.finish();
        (read.position, read.at_end) = (Position { offset: to, leader_epoch: 0 }, to == self.end);
        read
    }
}

pub fn digest(record: &Record<'_>) -> u64 {
    digest_of(record.key.map(|key| key[0]), record.value.unwrap().len(), record.offset)
}

fn digest_of(key: Option<u8>, value_len: usize, offset: i64) -> u64 {
    key.map_or(0, |key| u64::from(key) + 1) << 48 | (value_len as u64) << 24 | offset as u64
}

impl Broker for Vec<Partition> {
    async fn cluster_id(&self) -> String {
        rig::log(0).cluster_id
    }

    async fn partition_counts(&self) -> Result<PartitionCounts, kafka::Error> {
        unreachable!("the topic is named")
    }

    async fn describe(&self, topics: &[Arc<str>]) -> Result<Topics, kafka::Error> {
        Ok([(topics[0].clone(), Ok(Topic { id: rig::log(0).topic_id, partitions: self.len() as i32 }))].into())
    }

    async fn committed(&self, names: &[TopicPartition]) -> Vec<Result<Option<Committed>, Notice>> {
        names.iter().map(|name| Ok(self[name.partition as usize].committed.clone())).collect()
    }

    async fn offsets(&self, names: &[TopicPartition], edge: Edge) -> Vec<Result<i64, kafka::Error>> {
        assert!(edge == Edge::Earliest || names.is_empty());
        names.iter().map(|name| Ok(self[name.partition as usize].start)).collect()
    }
}

impl World {
    pub(super) fn produce(&mut self) {
        let burst = if self.rng.u8(..10) == 0 { self.rng.usize(..12) } else { 0 };
        for _ in 0..burst {
            let partition = self.rng.usize(..self.partitions.len());
            match self.rng.u8(..12) {
                // A transaction marker, or records that were compacted away.
                0 => self.partitions[partition].end += self.rng.i64(1..4),
                kind => self.append(partition, kind == 1),
            }
        }
        if self.strikes(Fault::Retention) {
            let log = self.rng.choice(&mut self.partitions).unwrap();
            log.start = self.rng.i64(log.start..=log.end);
        }
        if self.strikes(Fault::Compaction) {
            let partition = self.rng.usize(..self.partitions.len());
            self.compact(partition);
        }
    }

    /// Takes some records out of the log that a later one of their key has replaced.
    fn compact(&mut self, partition: usize) {
        let (log, mut later_keys, mut gone) = (&mut self.partitions[partition], BTreeSet::new(), Vec::new());
        let below = self.rng.i64(0..=log.end);
        for entry in log.entries.iter_mut().rev() {
            if entry.key.is_some() && !later_keys.insert(entry.key) && entry.offset < below && self.rng.bool() {
                entry.is_compacted = true;
                gone.push(entry.offset);
            }
        }
        // A lane that had no room for its hash then brings back what is done above it.
        if self.metadata_limit < 4096 {
            (log.keeps_no_promises, log.promised) = (true, BTreeSet::new());
        }
        for offset in gone {
            self.record(Event::Compacted { partition: partition as u32, offset });
        }
    }

    pub(super) fn append(&mut self, partition: usize, aborted: bool) {
        let key = (self.rng.u8(..8) > 0).then(|| self.rng.u8(..6).min(self.rng.u8(..6)));
        let value_len = if self.rng.u8(..50) == 0 { LARGE_VALUE } else { self.rng.usize(..self.max_value_len) };
        let log = &mut self.partitions[partition];
        let (offset, key_bytes) = (log.end, key.map(|key| [key]));
        let origin = RecordOrigin { topic: "orders", partition: 0, offset: 0 };
        let redriven_for = |group| {
            let mark = Mark { topic: "orders", group: Some(group), origin, timestamp_ms: None };
            mark.headers(key_bytes.as_ref().map(|key| &key[..]), Some(&[0; LARGE_VALUE][..value_len]))
        };
        // The first record is wanted, so that every run has one.
        let (headers, passed_over) = match self.rng.u8(..10) {
            0 | 1 if offset > 0 => (vec![(UNWANTED, String::new())], true),
            2 if offset > 0 => (redriven_for("shipping"), true),
            3 => (redriven_for("billing"), false),
            _ => (Vec::new(), false),
        };
        log.end += 1;
        if !aborted {
            log.entries.push(Entry {
                offset,
                key: key_bytes,
                value_len,
                headers,
                is_wanted: !passed_over,
                is_compacted: false,
            });
        }
        let lane = match self.policy.ordering {
            Ordering::Partition => Some(0),
            Ordering::Key { .. } => key.map(Into::into),
            Ordering::None => None,
        };
        let digest = digest_of(key, value_len, offset);
        // The checker demands the same of both: the record is never delivered, and the commits pass it by themselves.
        let aborted = aborted || passed_over;
        self.record(Event::Produced { partition: partition as u32, offset, lane, digest, aborted });
    }

    /// A sidecar goes on from `offset`, whatever is stored.
    pub(super) fn note_move(&mut self, partition: usize, offset: i64, by_seek: bool) {
        let log = &mut self.partitions[partition];
        log.promised.clear();
        log.results.was_moved |= by_seek || offset > 0 || log.committed.is_some();
        log.moves += 1;
        log.moved_since_commit = true;
        log.rewinds += u32::from(by_seek);
        self.record(Event::Reset { partition: partition as u32, offset });
    }

    pub(super) fn ack(&self, partition: usize, offset: i64) -> Ack {
        Ack { partition, offset, moves: self.partitions[partition].moves }
    }

    /// A caller was told that these will not come again. They must be stored now, and stay so.
    pub(super) fn promise(&mut self, acks: &[Ack]) {
        for ack in acks {
            let log = &mut self.partitions[ack.partition];
            if ack.moves == log.moves && !log.keeps_no_promises {
                assert!(log.cannot_come_again(ack.offset), "{ack:?} was confirmed, and is not stored");
                log.promised.insert(ack.offset);
                self.promises += 1;
            }
        }
    }

    /// Like a classic broker, it checks the member's generation, and not who owns a partition.
    pub(super) fn admit(
        &mut self,
        offsets: &[(TopicPartition, Committed)],
        is_current: bool,
    ) -> Result<(), CommitFailure> {
        if !is_current {
            return Err(CommitFailure::Transient);
        }
        if offsets.iter().any(|(_, committed)| committed.metadata.len() > self.metadata_limit) {
            return Err(CommitFailure::MetadataTooLarge);
        }
        if self.strikes(Fault::CommitRefused) {
            let failures = [CommitFailure::Transient, CommitFailure::Refused, CommitFailure::TooLarge];
            return Err(self.rng.choice(failures).unwrap());
        }
        Ok(())
    }

    pub(super) fn store(&mut self, offsets: &[(TopicPartition, Committed)]) {
        for (name, committed) in offsets {
            let (partition, offset) = (name.partition as u32, committed.position.offset);
            let log = &mut self.partitions[partition as usize];
            assert!(offset <= log.end, "a commit passed the end of the log");
            log.checkpoint = match rig::log(name.partition).read(offset, &committed.metadata) {
                Reading::Ours(checkpoint) => checkpoint,
                _ => Checkpoint::default(),
            };
            let parked = log.checkpoint.troubles.iter().filter(|trouble| trouble.hold == Some(Hold::Parked));
            log.parked.extend(parked.map(|trouble| trouble.offset));
            let done = log.spell_out(offset, &log.checkpoint.done);
            let goes_back = log.committed.as_ref().is_some_and(|before| offset < before.position.offset);
            (log.committed, log.done, log.moved_since_commit) = (Some(committed.clone()), done.clone(), false);
            let broken = log.promised.range(offset..).find(|&&it| !log.cannot_come_again(it));
            assert_eq!(broken, None, "a commit of {name} dropped an ack that was confirmed");
            if goes_back && log.rewinds > 0 {
                log.rewinds -= 1;
                self.record(Event::Reset { partition, offset: 0 });
            }
            self.record(Event::Committed { partition, offset, done });
            self.judge_commit(name);
        }
    }
}
