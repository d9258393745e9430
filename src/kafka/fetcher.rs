//! Fetches partitions by manual assignment, each into a queue of its own.
//!
//! Back-pressure is not reading a queue: librdkafka stops fetching a partition whose queue is full, and goes on with
//! the others. That prefetch is outside the memory budget, and a compressed fetch can unpack to any size. So while the
//! queues that nobody reads hold too much, their partitions rest: they are unassigned, which frees the queue, until
//! they are read again.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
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

/// What the queues that nobody reads may hold together. Resting costs a repeated fetch, so this is enough for the
/// number of partitions that most sidecars own.
const MAX_PREFETCH_BYTES: usize = 64 << 20;
/// A queue that was read more lately than this is about to be read again, and does not rest.
const UNREAD_FOR: Duration = Duration::from_millis(100);
/// Partitions may rest many times a second, and memory that is returned must be faulted in again.
const PURGE_DELAY: Duration = Duration::from_secs(1);
/// What librdkafka adds to each queued record.
const QUEUED_RECORD_BYTES: usize = 400;
/// Between tries of a batch that cannot be unpacked.
const CORRUPTION_RETRY: Duration = Duration::from_secs(5);
/// A partition that is not at its end and gives nothing for this long has no leader, or a batch that librdkafka takes
/// for a cut one and fetches for ever. It reports neither.
const SILENCE: Duration = Duration::from_secs(15);
/// A chunk is freed or compacted as a whole, and should fit the CPU's second-level cache beside its messages.
const CHUNK_RECORDS: usize = 512;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub enum Trouble {
    /// The position is not in the log, or the log was truncated there. The partition fetches no more.
    OutOfRange(Error),
    /// It is tried again.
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
    /// The mean of the last chunk, and the largest of late. They turn a limit in bytes into one in records.
    record_bytes: usize,
    largest_record_bytes: usize,
    /// Since when records have been due. None at the end of the log, and once the silence is reported.
    awaited_since: Option<Instant>,
    /// It met a corrupt batch, and rests until then.
    not_before: Option<Instant>,
}

pub struct Fetcher {
    handle: Handle,
    wake: Arc<Notify>,
    sources: BTreeMap<PartitionId, Source>,
    /// Filled by librdkafka's threads.
    arrivals: Arc<Mutex<Vec<PartitionId>>>,
    /// Assigned and not wanted now, and since when.
    unread: BTreeMap<PartitionId, Instant>,
    next_rest: Instant,
    purge_at: Option<Instant>,
    to_assign: BTreeSet<PartitionId>,
}

impl Fetcher {
    /// Blocks, as `Handle::open` does.
    pub fn open(cluster: &Cluster, group: &str, wake: Arc<Notify>) -> Result<Self, Error> {
        Ok(Self {
            handle: Handle::open(cluster, cluster.fetcher(group), wake.clone())?,
            wake,
            sources: BTreeMap::new(),
            arrivals: Arc::default(),
            unread: BTreeMap::new(),
            next_rest: Instant::now(),
            purge_at: None,
            to_assign: BTreeSet::new(),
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
        let record_bytes = CHUNK_BYTES / 4;
        self.sources.insert(
            id,
            Source {
                name,
                queue,
                position,
                assigned: false,
                record_bytes,
                largest_record_bytes: 1,
                awaited_since: None,
                not_before: None,
            },
        );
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
            self.unread.remove(id);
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
    pub fn read(&mut self, id: PartitionId, max_bytes: usize, now: Instant) -> Option<Read> {
        let source = self.sources.get_mut(&id)?;
        self.unread.remove(&id);
        if !source.assigned {
            source.not_before.take_if(|at| *at <= now);
            self.to_assign.extend(source.not_before.is_none().then_some(id));
            return None;
        }
        if source.queue.len() == 0 {
            source.awaited_since.take_if(|since| now >= *since + SILENCE)?;
            let text = format!(
                "no broker has answered with the record at offset {}, or with the log's end; the partition may have no leader, or a corrupt batch there",
                source.position.offset
            );
            let troubles = vec![Trouble::Failed(Error { code: ErrorCode::OperationTimedOut, text })];
            return Some(Read { chunks: Vec::new(), position: source.position, at_end: false, troubles });
        }
        let read = source.read(max_bytes, now);
        if source.not_before.is_some() {
            self.unassign(&[id]);
        }
        Some(read)
    }

    /// The partition's records are not wanted for now.
    pub fn set_aside(&mut self, id: PartitionId, now: Instant) {
        if self.sources.get(&id).is_some_and(|source| source.assigned) {
            self.unread.entry(id).or_insert(now);
        }
    }

    fn rest_if_too_much_is_unread(&mut self, now: Instant) {
        let mut unread: Vec<_> = self.unread.iter().filter(|(_, since)| now >= **since + UNREAD_FOR).collect();
        // Those read last are the likeliest to be read again.
        unread.sort_by_key(|(_, since)| std::cmp::Reverse(**since));
        let mut kept = 0;
        let overflows = |id: &PartitionId| {
            let source = &self.sources[id];
            let bytes = source.queue.len() * (source.record_bytes + QUEUED_RECORD_BYTES);
            kept += bytes;
            bytes > 0 && kept > MAX_PREFETCH_BYTES
        };
        let resting: Vec<_> = unread.into_iter().map(|(id, _)| *id).filter(overflows).collect();
        self.unassign(&resting);
        // The allocator returns freed memory only in the course of later work, and a stalled sidecar has none.
        if !resting.is_empty() {
            self.purge_at.get_or_insert(now + PURGE_DELAY);
        }
        if self.purge_at.take_if(|at| *at <= now).is_some() {
            mimalloc::collect(true);
        }
    }

    /// Carries out the starts and rests that `read` and `set_aside` called for, each kind in one go.
    pub fn sync(&mut self, now: Instant) {
        if now >= self.next_rest {
            self.next_rest = now + UNREAD_FOR / 4;
            self.rest_if_too_much_is_unread(now);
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
                    let source = self.sources.get_mut(&id).expect("it was there above");
                    (source.assigned, source.awaited_since) = (true, Some(now));
                }
            }
            Err(error) => warn!(%error, "librdkafka did not start fetching; trying again"),
        }
    }
}

impl Source {
    /// librdkafka drops the records of an earlier assignment when they are read, but not all of its errors.
    fn discard(&mut self) {
        while self.queue.len() > 0 {
            self.queue.consume(CHUNK_RECORDS);
        }
    }

    fn read(&mut self, max_bytes: usize, now: Instant) -> Read {
        let fitting = max_bytes / self.record_bytes.max(self.largest_record_bytes);
        let messages = self.queue.consume(fitting.min(CHUNK_BYTES / self.record_bytes).clamp(1, CHUNK_RECORDS));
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
                // librdkafka goes on behind such a batch, and following it would commit past records that nobody saw.
                error @ Error {
                    code: ErrorCode::BadMessage | ErrorCode::BadCompression | ErrorCode::NotImplemented,
                    ..
                } => {
                    self.not_before = Some(now + CORRUPTION_RETRY);
                    read.troubles.push(Trouble::Failed(error));
                    break;
                }
                error => read.troubles.push(Trouble::Failed(error)),
            }
        }
        if let Some(chunk) = read.chunks.last() {
            self.record_bytes = chunk.footprint() / chunk.len();
            let fading = self.largest_record_bytes - self.largest_record_bytes / 16;
            self.largest_record_bytes =
                (0..chunk.len()).map(|index| chunk.footprint_of(index)).fold(fading, usize::max);
        }
        self.position = read.position;
        self.awaited_since = (!read.at_end && read.troubles.is_empty()).then_some(now);
        read
    }
}

impl Read {
    /// Copies the leading records of `messages` into one chunk, and returns the messages after them.
    fn copy_chunk<'a, 'queue>(&mut self, messages: &'a [Message<'queue>]) -> &'a [Message<'queue>] {
        let leader_epoch = messages[0].leader_epoch();
        let (mut count, mut bytes) = (0, 0);
        for message in messages {
            if bytes >= CHUNK_BYTES || !message.is_record() || message.leader_epoch() != leader_epoch {
                break;
            }
            count += 1;
            bytes += message.key().map_or(0, <[u8]>::len) + message.value().map_or(0, <[u8]>::len);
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
            // After the value, whose copy has brought the header count into the cache.
            match message.headers() {
                Ok(headers) => headers.for_each(|header| chunk.push_header(header)),
                Err(_) => self.troubles.push(Trouble::Headers(message.offset())),
            }
            self.position = Position { offset: message.offset() + 1, leader_epoch };
        }
        self.chunks.extend(chunk.finish());
        self.at_end = false;
        rest
    }
}
