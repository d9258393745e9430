//! Fetches partitions by manual assignment, each into a queue of its own.
//!
//! Back-pressure is not reading a queue: librdkafka stops fetching a partition whose queue is full, and goes on with
//! the others. That prefetch is outside the memory budget, so only so many unread partitions may keep theirs. Any
//! further one rests: it is unassigned, which frees its queue, until it is read again.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::{Arc, Mutex},
};

use rdkafka::{Offset, TopicPartitionList, consumer::Consumer};
use tokio::sync::Notify;
use tracing::warn;

use super::{
    Cluster, Error, ErrorCode, Handle,
    handle::list_at,
    native::{self, Message, PartitionQueue},
};
use crate::model::{Chunk, ChunkBuilder, PartitionId, Position, TopicPartition};

/// How many partitions may keep prefetched records that nobody wants yet. Resting costs a repeated fetch, so this is
/// above the number of partitions that most sidecars own.
const MAX_PREFETCHING: usize = 32;
/// A chunk is freed or compacted as a whole, and should fit the CPU's second-level cache beside its messages.
const CHUNK_RECORDS: usize = 512;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub enum Trouble {
    /// The position is not in the log, or the log was truncated there. The partition fetches no more.
    OutOfRange(Error),
    /// librdkafka keeps trying.
    Failed(Error),
    /// The record at this offset comes without its headers.
    Headers(i64),
}

pub struct Read {
    pub chunks: Vec<Chunk>,
    /// Every record below this has been returned.
    pub position: Position,
    /// The broker had nothing beyond `position` when it answered.
    pub at_end: bool,
    pub troubles: Vec<Trouble>,
}

struct Source {
    name: TopicPartition,
    queue: PartitionQueue,
    position: Position,
    assigned: bool,
    /// Of the last chunk, to turn a limit in bytes into one in records.
    record_bytes: usize,
}

pub struct Fetcher {
    handle: Handle,
    wake: Arc<Notify>,
    sources: BTreeMap<PartitionId, Source>,
    /// Filled by librdkafka's threads.
    arrivals: Arc<Mutex<Vec<PartitionId>>>,
    /// Assigned, with records in their queue that are not wanted now.
    prefetching: BTreeSet<PartitionId>,
    to_assign: BTreeSet<PartitionId>,
    to_rest: BTreeSet<PartitionId>,
}

impl Fetcher {
    /// Blocks, as `Handle::open` does.
    pub fn open(cluster: &Cluster, group: &str, wake: Arc<Notify>) -> Result<Self, Error> {
        Ok(Self {
            handle: Handle::open(&cluster.fetcher(group), wake.clone())?,
            wake,
            sources: BTreeMap::new(),
            arrivals: Arc::default(),
            prefetching: BTreeSet::new(),
            to_assign: BTreeSet::new(),
            to_rest: BTreeSet::new(),
        })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Fetching begins with the first `read`.
    pub fn add(&mut self, id: PartitionId, name: TopicPartition, position: Position) {
        let (arrivals, wake) = (self.arrivals.clone(), self.wake.clone());
        let queue = PartitionQueue::split(&self.handle, &name, move || {
            arrivals.lock().expect("a panic ends the process").push(id);
            wake.notify_one();
        });
        // Until the size of its records is known, a partition is read with care.
        self.sources.insert(id, Source { name, queue, position, assigned: false, record_bytes: CHUNK_BYTES / 4 });
    }

    pub fn remove(&mut self, ids: &[PartitionId]) {
        self.unassign(ids);
        for id in ids {
            self.sources.remove(id);
            self.to_assign.remove(id);
        }
    }

    fn unassign(&mut self, ids: &[PartitionId]) {
        let assigned = ids.iter().filter_map(|id| self.sources.get(id)).filter(|source| source.assigned);
        let list = list_at(assigned.map(|source| &source.name), Offset::Invalid);
        if list.count() > 0
            && let Err(error) = self.handle.consumer().incremental_unassign(&list)
        {
            warn!(%error, "librdkafka did not stop fetching");
        }
        for id in ids {
            self.prefetching.remove(id);
            self.to_rest.remove(id);
            if let Some(source) = self.sources.get_mut(id) {
                source.assigned = false;
                source.discard();
            }
        }
    }

    /// The partitions whose queue has stopped being empty since the last call.
    pub fn take_arrivals(&self) -> Vec<PartitionId> {
        mem::take(&mut self.arrivals.lock().expect("a panic ends the process"))
    }

    /// Returns about `max_bytes` of what has been fetched, and at least one record if there is one. None means that
    /// the queue is empty, and that `take_arrivals` will name the partition when it no longer is.
    pub fn read(&mut self, id: PartitionId, max_bytes: usize) -> Option<Read> {
        let source = self.sources.get_mut(&id)?;
        self.prefetching.remove(&id);
        self.to_rest.remove(&id);
        if !source.assigned {
            self.to_assign.insert(id);
            return None;
        }
        (!source.queue.is_empty()).then(|| source.read(max_bytes))
    }

    /// The partition's records are not wanted for now.
    pub fn set_aside(&mut self, id: PartitionId) {
        if self.sources.get(&id).is_some_and(|source| source.assigned && !source.queue.is_empty()) {
            if self.prefetching.len() < MAX_PREFETCHING || self.prefetching.contains(&id) {
                self.prefetching.insert(id);
            } else {
                self.to_rest.insert(id);
            }
        }
    }

    /// Carries out the starts and rests that `read` and `set_aside` called for, each kind in one go.
    pub fn sync(&mut self) {
        if !self.to_rest.is_empty() {
            self.unassign(&Vec::from_iter(self.to_rest.iter().copied()));
        }
        if self.to_assign.is_empty() {
            return;
        }
        let mut list = TopicPartitionList::new();
        for id in &self.to_assign {
            let source = self.sources.get_mut(id).expect("`remove` takes it off the list");
            source.discard();
            native::add_position(&mut list, &source.name, source.position);
        }
        match self.handle.consumer().incremental_assign(&list) {
            Ok(()) => {
                for id in mem::take(&mut self.to_assign) {
                    self.sources.get_mut(&id).expect("it was there above").assigned = true;
                }
            }
            Err(error) => warn!(%error, "librdkafka did not start fetching; trying again"),
        }
    }
}

impl Source {
    /// librdkafka drops the records of an earlier assignment when they are read, but not all of its errors.
    fn discard(&mut self) {
        while !self.queue.is_empty() {
            self.queue.consume(CHUNK_RECORDS);
        }
    }

    fn read(&mut self, max_bytes: usize) -> Read {
        let messages = self.queue.consume((max_bytes.min(CHUNK_BYTES) / self.record_bytes).clamp(1, CHUNK_RECORDS));
        let mut read = Read { chunks: Vec::new(), position: self.position, at_end: false, troubles: Vec::new() };
        let mut rest = &messages[..];
        while let Some(first) = rest.first() {
            if first.is_record() {
                rest = read.copy_chunk(rest);
                continue;
            }
            rest = &rest[1..];
            match first.error() {
                // This is how the position passes transaction markers, aborted records and compacted gaps at the end
                // of the log. It comes through the queue, so it cannot overtake a record.
                Error { code: ErrorCode::PartitionEOF, .. } => {
                    read.at_end = true;
                    if first.offset() > read.position.offset {
                        read.position = Position::at(first.offset());
                    }
                }
                error @ Error { code: ErrorCode::AutoOffsetReset | ErrorCode::LogTruncation, .. } => {
                    read.troubles.push(Trouble::OutOfRange(error));
                    break;
                }
                error => read.troubles.push(Trouble::Failed(error)),
            }
        }
        if let Some(chunk) = read.chunks.last() {
            self.record_bytes = chunk.footprint() / chunk.len();
        }
        self.position = read.position;
        read
    }
}

impl Read {
    /// Copies the leading records of `messages` into one chunk, and returns the messages after them.
    fn copy_chunk<'a, 'queue>(&mut self, messages: &'a [Message<'queue>]) -> &'a [Message<'queue>] {
        let leader_epoch = messages[0].leader_epoch();
        let (mut count, mut bytes, mut has_headers) = (0, 0, false);
        for message in messages {
            if bytes >= CHUNK_BYTES || !message.is_record() || message.leader_epoch() != leader_epoch {
                break;
            }
            count += 1;
            bytes += message.key().map_or(0, <[u8]>::len) + message.value().map_or(0, <[u8]>::len);
            match message.headers() {
                Ok(headers) => headers.for_each(|header| {
                    has_headers = true;
                    bytes += ChunkBuilder::HEADER_OVERHEAD + header.name.len() + header.value.map_or(0, <[u8]>::len);
                }),
                Err(_) => self.troubles.push(Trouble::Headers(message.offset())),
            }
        }
        let (records, rest) = messages.split_at(count);
        let mut chunk = ChunkBuilder::new(leader_epoch, count, bytes);
        for message in records {
            if message.offset() < self.position.offset {
                // Offsets that go back belong to another log. The caller must start afresh.
                let text = format!("the log went back from offset {} to {}", self.position.offset, message.offset());
                self.troubles.push(Trouble::OutOfRange(Error { code: ErrorCode::LogTruncation, text }));
                self.chunks.extend(chunk.finish());
                return &[];
            }
            chunk.push(message.offset(), message.timestamp_ms(), message.key(), message.value());
            if has_headers {
                message.headers().into_iter().flatten().for_each(|header| chunk.push_header(header));
            }
            self.position = Position { offset: message.offset() + 1, leader_epoch };
        }
        self.chunks.extend(chunk.finish());
        self.at_end = false;
        rest
    }
}
