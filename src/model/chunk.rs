//! Records in memory. They lie side by side in immutable chunks, as they go on the wire, so that between the fetch and
//! the socket a record costs one copy and no allocation of its own.

use std::ops::Range;

use bytes::Bytes;

use super::{Header, Mark, Record, RecordOrigin, Rendering, wire, wire::Sink};

/// The stored length of a null key or value.
const NULL: u32 = u32::MAX;
/// Tags, lengths, an offset and a timestamp seldom take more.
const USUAL_FRAMING: usize = 24;

/// Records of one partition and one leader epoch, in offset order. Never empty.
#[derive(Debug)]
pub struct Chunk {
    entries: Vec<Entry>,
    /// For each record: the field that it makes in a `Batch` as it was fetched, and then its rendering.
    data: Bytes,
    /// No record has a rendering, or a header name that must be mended.
    verbatim: bool,
    may_have_marks: bool,
    pub leader_epoch: i32,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    offset: i64,
    timestamp_ms: i64,
    start: u32,
    end: u32,
    key_len: u32,
    value_len: u32,
    headers_len: u32,
    /// The bytes of framing before each.
    before_key: u8,
    before_value: u8,
    names_are_text: bool,
    rendered: bool,
}

impl Entry {
    #[inline]
    fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

fn length(bytes: Option<&[u8]>) -> u32 {
    // Kafka's own lengths are 31 bits wide.
    bytes.map_or(NULL, |bytes| bytes.len() as u32)
}

#[inline]
fn split_off<'a>(bytes: &mut &'a [u8], framing: u8, len: u32) -> Option<&'a [u8]> {
    let (head, rest) = bytes[framing.into()..].split_at(if len == NULL { 0 } else { len as usize });
    *bytes = rest;
    (len != NULL).then_some(head)
}

impl Chunk {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn offset(&self, index: usize) -> i64 {
        self.entries[index].offset
    }

    pub fn last_offset(&self) -> i64 {
        self.offset(self.len() - 1)
    }

    /// Returned through memory, a record stalls the reads that follow, and that doubles the cost of a handout.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Record<'_> {
        let entry = &self.entries[index];
        let Entry { offset, timestamp_ms, names_are_text, .. } = *entry;
        let mut rest = &self.data[entry.span()];
        let key = split_off(&mut rest, entry.before_key, entry.key_len);
        let value = split_off(&mut rest, entry.before_value, entry.value_len);
        let (headers, rendering) = rest.split_at(entry.headers_len as usize);
        Record { offset, timestamp_ms, key, value, headers, names_are_text, rendering }
    }

    /// Where these records lie in `data`, if they go out just so.
    pub fn verbatim(&self, records: &Range<usize>) -> Option<Range<usize>> {
        self.verbatim.then(|| self.entries[records.start].span().start..self.entries[records.end - 1].span().end)
    }

    /// False if no record has a header of a `Mark`, which spares a search for one in each.
    pub fn may_have_marks(&self) -> bool {
        self.may_have_marks
    }

    pub fn data(&self) -> &Bytes {
        &self.data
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
    #[inline]
    pub fn footprint_of(&self, index: usize) -> usize {
        self.entries[index].span().len() + size_of::<Entry>()
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        self.data.len() + self.len() * size_of::<Entry>()
    }

    /// Only the records whose flag is set, if there are any. It copies only if it must.
    pub fn retain(self, keep: &[bool]) -> Option<Self> {
        if keep.contains(&false) { self.filter(|index| keep[index]) } else { Some(self) }
    }

    /// A copy with only the records whose index passes `keep`, if there are any.
    pub fn filter(&self, keep: impl Fn(usize) -> bool) -> Option<Self> {
        let kept = || (0..self.len()).filter(|&index| keep(index)).map(|index| self.entries[index]);
        let mut copy = ChunkBuilder::new(self.leader_epoch, 0, kept().map(|entry| entry.span().len()).sum());
        copy.may_have_marks = self.may_have_marks;
        for entry in kept() {
            let start = copy.end();
            copy.data.extend_from_slice(&self.data[entry.span()]);
            copy.entries.push(Entry { start, end: copy.end(), ..entry });
        }
        copy.finish()
    }
}

pub struct ChunkBuilder {
    entries: Vec<Entry>,
    data: Vec<u8>,
    /// Those of one record, whose length must be written before them.
    headers: Vec<u8>,
    may_have_marks: bool,
    leader_epoch: i32,
}

impl ChunkBuilder {
    /// `bytes` is what the keys, values and headers are expected to take.
    pub fn new(leader_epoch: i32, records: usize, bytes: usize) -> Self {
        let data = Vec::with_capacity(bytes + records * USUAL_FRAMING);
        Self { entries: Vec::with_capacity(records), data, headers: Vec::new(), may_have_marks: false, leader_epoch }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// As `Chunk::footprint`.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.data.len() + self.len() * size_of::<Entry>()
    }

    #[inline]
    fn end(&self) -> u32 {
        u32::try_from(self.data.len()).expect("a chunk is cut long before 4 GiB")
    }

    #[inline]
    pub fn push<'a>(
        &mut self,
        offset_and_timestamp_ms: (i64, i64),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) {
        self.push_with_origin(offset_and_timestamp_ms, key, value, None, headers);
    }

    /// Inlined so that `push`, which runs for each record, has no test for an origin.
    #[inline(always)]
    fn push_with_origin<'a>(
        &mut self,
        (offset, timestamp_ms): (i64, i64),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        origin: Option<RecordOrigin<'_>>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) {
        self.headers.clear();
        if let Some(origin) = origin {
            self.headers.origin(origin);
        }
        let mut names_are_text = true;
        for header in headers {
            names_are_text &= str::from_utf8(header.name).is_ok();
            self.may_have_marks |= header.is_of_mark();
            self.headers.header(header);
        }
        let len = wire::head_len(offset as u64)
            + wire::head_len(timestamp_ms as u64)
            + key.map_or(0, wire::bytes_len)
            + value.map_or(wire::head_len(1), wire::bytes_len)
            + self.headers.len();

        let start = self.end();
        let data = &mut self.data;
        data.open(wire::RECORDS, len);
        data.number(wire::OFFSET, offset as u64);
        data.number(wire::TIMESTAMP_MS, timestamp_ms as u64);
        if let Some(key) = key {
            data.bytes(wire::KEY, key);
        }
        let key_end = data.len();
        match value {
            Some(value) => data.bytes(wire::VALUE, value),
            None => data.number(wire::TOMBSTONE, 1),
        }
        let before_key = (key_end - key.map_or(0, <[u8]>::len) - start as usize) as u8;
        let before_value = (data.len() - value.map_or(0, <[u8]>::len) - key_end) as u8;
        data.raw(&self.headers);
        self.entries.push(Entry {
            offset,
            timestamp_ms,
            start,
            end: self.end(),
            key_len: length(key),
            value_len: length(value),
            headers_len: self.headers.len() as u32,
            before_key,
            before_value,
            names_are_text,
            rendered: false,
        });
    }

    /// Adds a copy of a record that is not decoded.
    pub fn push_copy(&mut self, record: &Record<'_>) {
        let Record { offset, timestamp_ms, key, value, .. } = *record;
        self.push_with_origin((offset, timestamp_ms), key, value, record.redriven_from(), record.headers());
    }

    /// Adds a marked record as its group sees it. The mark's headers are left out, so that no handler can copy them.
    pub fn push_redriven(&mut self, record: &Record<'_>, mark: &Mark<'_>) {
        let stamp = (record.offset, mark.timestamp_ms.unwrap_or(record.timestamp_ms));
        let headers = record.headers().filter(|header| !header.is_of_mark());
        self.push_with_origin(stamp, record.key, record.value, Some(mark.origin), headers);
    }

    /// Adds a copy of a fetched record, with what decoding made of it.
    pub fn push_rendered(&mut self, record: &Record<'_>, rendering: Rendering<'_>) {
        self.push_copy(record);
        rendering.write(&mut self.data);
        let end = self.end();
        let entry = self.entries.last_mut().expect("it was just pushed");
        (entry.rendered, entry.end) = (end > entry.end, end);
    }

    pub fn finish(self) -> Option<Chunk> {
        let Self { mut entries, data, may_have_marks, leader_epoch, .. } = self;
        // Room to spare would be memory that no budget counts.
        entries.shrink_to_fit();
        let data = data.into_boxed_slice().into();
        let verbatim = entries.iter().all(|entry| entry.names_are_text && !entry.rendered);
        (!entries.is_empty()).then_some(Chunk { entries, data, verbatim, may_have_marks, leader_epoch })
    }
}
