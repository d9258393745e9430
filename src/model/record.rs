//! Records in memory. They lie side by side in immutable chunks, so that a record costs no allocation of its own
//! between the fetch and the wire.

use std::{ops::Range, sync::Arc};

use super::{LeaseId, Rendering, Shown, TopicPartition, rendering};

/// The stored length of a null key, value or header value.
const NULL: u32 = u32::MAX;

/// Records of one partition and one leader epoch, in offset order. Never empty.
#[derive(Debug)]
pub struct Chunk {
    entries: Vec<Entry>,
    /// For each record: its key, its value, each header as two lengths, a name and a value, and its rendering.
    data: Vec<u8>,
    pub leader_epoch: i32,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    offset: i64,
    timestamp_ms: i64,
    start: u32,
    key_len: u32,
    value_len: u32,
    headers_len: u32,
    rendering_len: u32,
}

impl Entry {
    fn size(&self) -> usize {
        stored(self.key_len) + stored(self.value_len) + self.headers_len as usize + self.rendering_len as usize
    }
}

fn stored(len: u32) -> usize {
    if len == NULL { 0 } else { len as usize }
}

fn length(bytes: Option<&[u8]>) -> u32 {
    // Kafka's own lengths are 31 bits wide.
    bytes.map_or(NULL, |bytes| bytes.len() as u32)
}

fn split_off<'a>(bytes: &mut &'a [u8], len: u32) -> Option<&'a [u8]> {
    let (head, rest) = bytes.split_at(stored(len));
    *bytes = rest;
    (len != NULL).then_some(head)
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn offset(&self, index: usize) -> i64 {
        self.entries[index].offset
    }

    pub fn last_offset(&self) -> i64 {
        self.offset(self.len() - 1)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        let entry = &self.entries[index];
        let mut rest = &self.data[entry.start as usize..][..entry.size()];
        let key = split_off(&mut rest, entry.key_len);
        let value = split_off(&mut rest, entry.value_len);
        let (headers, rendering) = rest.split_at(entry.headers_len as usize);
        Record { offset: entry.offset, timestamp_ms: entry.timestamp_ms, key, value, headers, rendering }
    }

    /// The index of the record at `offset`, which must be in this chunk.
    #[inline]
    pub fn index_of(&self, offset: i64) -> usize {
        let without_gaps = (offset - self.offset(0)) as usize;
        if self.entries.get(without_gaps).is_some_and(|entry| entry.offset == offset) {
            return without_gaps;
        }
        self.find(offset).expect("the offset is in the chunk")
    }

    pub fn find(&self, offset: i64) -> Option<usize> {
        self.entries.binary_search_by_key(&offset, |entry| entry.offset).ok()
    }

    /// The memory that one record takes here.
    pub fn footprint_of(&self, index: usize) -> usize {
        self.entries[index].size() + size_of::<Entry>()
    }

    pub fn footprint(&self) -> usize {
        self.data.len() + self.len() * size_of::<Entry>()
    }

    /// A copy with only the records whose index passes `keep`, if there are any.
    pub fn filter(&self, keep: impl Fn(usize) -> bool) -> Option<Self> {
        let kept = || (0..self.len()).filter(|&index| keep(index));
        let bytes = kept().map(|index| self.entries[index].size()).sum();
        let mut copy = ChunkBuilder::new(self.leader_epoch, kept().count(), bytes);
        for entry in kept().map(|index| self.entries[index]) {
            copy.0.entries.push(Entry { start: copy.0.data.len() as u32, ..entry });
            copy.0.data.extend_from_slice(&self.data[entry.start as usize..][..entry.size()]);
        }
        copy.finish()
    }
}

pub struct ChunkBuilder(Chunk);

impl ChunkBuilder {
    pub fn new(leader_epoch: i32, records: usize, bytes: usize) -> Self {
        Self(Chunk { entries: Vec::with_capacity(records), data: Vec::with_capacity(bytes), leader_epoch })
    }

    #[inline]
    pub fn push(&mut self, offset: i64, timestamp_ms: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let Chunk { entries, data, .. } = &mut self.0;
        let start = u32::try_from(data.len()).expect("a chunk is cut long before 4 GiB");
        data.extend_from_slice(key.unwrap_or_default());
        data.extend_from_slice(value.unwrap_or_default());
        entries.push(Entry {
            offset,
            timestamp_ms,
            start,
            key_len: length(key),
            value_len: length(value),
            headers_len: 0,
            rendering_len: 0,
        });
    }

    /// Adds a header to the record pushed last.
    pub fn push_header(&mut self, header: Header<'_>) {
        let Chunk { entries, data, .. } = &mut self.0;
        let before = data.len();
        data.extend_from_slice(&length(Some(header.name)).to_ne_bytes());
        data.extend_from_slice(&length(header.value).to_ne_bytes());
        data.extend_from_slice(header.name);
        data.extend_from_slice(header.value.unwrap_or_default());
        entries.last_mut().expect("a header follows its record").headers_len += (data.len() - before) as u32;
    }

    /// Adds a copy of a fetched record, with what decoding made of it.
    pub fn push_rendered(&mut self, record: &Record<'_>, rendering: Rendering<'_>) {
        self.push(record.offset, record.timestamp_ms, record.key, record.value);
        let Chunk { entries, data, .. } = &mut self.0;
        data.extend_from_slice(record.headers);
        let before = data.len();
        rendering.write(data);
        let entry = entries.last_mut().expect("it was just pushed");
        (entry.headers_len, entry.rendering_len) = (record.headers.len() as u32, (data.len() - before) as u32);
    }

    pub fn finish(mut self) -> Option<Chunk> {
        // Room to spare would be memory that no budget counts.
        self.0.data.shrink_to_fit();
        self.0.entries.shrink_to_fit();
        (!self.0.entries.is_empty()).then_some(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp_ms: i64,
    /// These two are as they were fetched. A client gets `shown`.
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
    rendering: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Kafka says that this is UTF-8, and no broker checks.
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            let (name_len, tail) = rest.split_first_chunk()?;
            let (value_len, tail) = tail.split_first_chunk()?;
            rest = tail;
            let name = split_off(&mut rest, u32::from_ne_bytes(*name_len))?;
            Some(Header { name, value: split_off(&mut rest, u32::from_ne_bytes(*value_len)) })
        })
    }

    #[inline]
    pub fn shown(&self) -> Shown<'a> {
        Shown::new(self.key, self.value, self.rendering)
    }

    /// Why it can never be given in the formats that were asked for.
    #[inline]
    pub fn undecodable(&self) -> Option<&'a str> {
        rendering::cause(self.rendering)
    }

    /// What the record counts toward a window's `max_bytes`.
    #[inline]
    pub fn size(&self) -> usize {
        let Shown { key, value, .. } = self.shown();
        key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len) + self.headers.len()
    }

    /// No less than the record takes in a response. The encoder's tests hold it to that.
    #[inline]
    pub fn wire_size(&self, text: bool) -> usize {
        // Every field's tag and longest varint. A schema id counts thrice, to cover its own.
        const FRAMING: usize = 64;
        const HEADER_FRAMING: usize = 18;
        let Shown { key, value, schemas } = self.shown();
        let (key, value) = (key.unwrap_or_default(), value.unwrap_or_default());
        let mut size = FRAMING + key.len() + value.len() + 3 * (schemas[0].len() + schemas[1].len());
        for header in self.headers() {
            size += HEADER_FRAMING + text_len(header.name) + header.value.map_or(0, <[u8]>::len);
        }
        if text { size + text_len(key) + text_len(value) } else { size }
    }
}

fn text_len(bytes: &[u8]) -> usize {
    String::from_utf8_lossy(bytes).len()
}

/// How often a record was sent before, and how many of those were failed attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tries {
    pub redeliveries: u32,
    pub failed: u32,
}

/// Records of one partition on their way to a client, in offset order.
#[derive(Debug)]
pub struct Batch {
    /// None in a tail, whose records are not settled.
    pub lease: Option<LeaseId>,
    pub partition: TopicPartition,
    runs: Vec<(Arc<Chunk>, Range<usize>)>,
    /// By offset, for the few records that were sent before.
    tries: Vec<(i64, Tries)>,
}

impl Batch {
    pub fn new(lease: Option<LeaseId>, partition: TopicPartition) -> Self {
        Self { lease, partition, runs: Vec::new(), tries: Vec::new() }
    }

    /// No less than a batch takes in a response, beyond its records.
    pub fn framing(partition: &TopicPartition) -> usize {
        80 + partition.topic.len()
    }

    #[inline]
    pub fn push(&mut self, chunk: &Arc<Chunk>, index: usize, tries: Tries) {
        if tries != Tries::default() {
            self.tries.push((chunk.offset(index), tries));
        }
        match self.runs.last_mut() {
            Some((last, run)) if run.end == index && Arc::ptr_eq(last, chunk) => run.end += 1,
            _ => self.runs.push((chunk.clone(), index..index + 1)),
        }
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(|(_, run)| run.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn records(&self) -> impl Iterator<Item = (Record<'_>, Tries)> {
        let mut tries = self.tries.iter().peekable();
        self.runs.iter().flat_map(|(chunk, run)| run.clone().map(|index| chunk.get(index))).map(move |record| {
            (record, tries.next_if(|(offset, _)| *offset == record.offset).map_or_else(Tries::default, |&(_, t)| t))
        })
    }
}
