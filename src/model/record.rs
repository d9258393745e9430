//! One record, and a batch of them on its way to a client. Both only point into chunks.

use std::{ops::Range, sync::Arc};

use super::{Chunk, LeaseId, RecordOrigin, Shown, TopicPartition, mark::MARK_PREFIX, rendering, wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp_ms: i64,
    /// These two are as they were fetched. A client gets `shown`.
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// As on the wire. The origin of a redriven record comes before them.
    pub(super) headers: &'a [u8],
    pub(super) names_are_text: bool,
    pub(super) rendering: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Kafka says that this is UTF-8, and no broker checks.
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    pub fn of_text((name, value): &'a (&str, String)) -> Self {
        Self { name: name.as_bytes(), value: Some(value.as_bytes()) }
    }

    /// Whether it is named as those of a `Mark` are.
    #[inline]
    pub fn is_of_mark(&self) -> bool {
        self.name.starts_with(MARK_PREFIX)
    }
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut rest = self.headers;
        wire::take_origin(&mut rest);
        std::iter::from_fn(move || wire::take_header(&mut rest))
    }

    /// The last one of this name.
    pub fn header(&self, name: &str) -> Option<Header<'a>> {
        self.headers().filter(|header| header.name == name.as_bytes()).last()
    }

    /// The value of that header, unless it is null or not UTF-8.
    pub fn header_text(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.header(name)?.value?).ok()
    }

    /// Set only once a subscription has found that the record was redriven for its group.
    #[inline]
    pub fn redriven_from(&self) -> Option<RecordOrigin<'a>> {
        wire::take_origin(&mut { self.headers })
    }

    #[inline(always)]
    pub fn shown(&self) -> Shown<'a> {
        Shown::new(self.key, self.value, self.rendering)
    }

    /// Why it can never be given in the formats that were asked for.
    #[inline]
    pub fn undecodable(&self) -> Option<&'a str> {
        rendering::cause(self.rendering)
    }

    /// What the record counts toward a window's `max_bytes`.
    #[inline(always)]
    pub fn size(&self) -> usize {
        let Shown { key, value, .. } = self.shown();
        key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len) + self.headers.len()
    }

    /// No less than the record takes in a response. The encoder's tests hold it to that.
    #[inline(always)]
    pub fn wire_size(&self, text: bool) -> usize {
        // Every field's tag and longest varint. A schema id counts thrice, to cover its own.
        const FRAMING: usize = 64;
        // A name that is not UTF-8 gains a readable copy, with a tag and a length, and its header's length may grow.
        const MENDING: usize = 7;
        let Shown { key, value, schemas, messages } = self.shown();
        let (key, value) = (key.unwrap_or_default(), value.unwrap_or_default());
        let mut size = FRAMING + key.len() + value.len() + self.headers.len();
        size += 3 * (schemas[0].len() + schemas[1].len() + messages[0].len() + messages[1].len());
        if !self.names_are_text {
            let mended = self.headers().filter(|header| str::from_utf8(header.name).is_err());
            size += mended.map(|header| text_len(header.name) + MENDING).sum::<usize>();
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

/// One record of a batch. It keeps its chunk in memory.
pub struct KeptRecord {
    pub lease: LeaseId,
    pub partition: TopicPartition,
    pub tries: Tries,
    chunk: Arc<Chunk>,
    index: usize,
}

impl KeptRecord {
    pub fn get(&self) -> Record<'_> {
        self.chunk.get(self.index)
    }

    pub fn offset(&self) -> i64 {
        self.chunk.offset(self.index)
    }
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

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.runs.iter().map(|(_, run)| run.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The stretches of chunks that make up the batch's records on the wire, if none has anything to add to them.
    pub fn verbatim(&self) -> Option<Vec<(&Chunk, Range<usize>)>> {
        let stretches = self.runs.iter().map(|(chunk, run)| Some((&**chunk, chunk.verbatim(run)?)));
        self.tries.is_empty().then(|| stretches.collect())?
    }

    /// For a client that works on the records apart from each other.
    pub fn into_records(self) -> Vec<KeptRecord> {
        let places = self.runs.iter().flat_map(|(chunk, run)| run.clone().map(move |index| (chunk, index)));
        let keep = |((chunk, index), (_, tries)): ((&Arc<Chunk>, usize), _)| KeptRecord {
            lease: self.lease.expect("a tail keeps no records"),
            partition: self.partition.clone(),
            tries,
            chunk: chunk.clone(),
            index,
        };
        places.zip(self.records()).map(keep).collect()
    }

    pub fn records(&self) -> impl Iterator<Item = (Record<'_>, Tries)> {
        let mut tries = self.tries.iter().peekable();
        self.runs.iter().flat_map(|(chunk, run)| run.clone().map(|index| chunk.get(index))).map(move |record| {
            (record, tries.next_if(|(offset, _)| *offset == record.offset).map_or_else(Tries::default, |&(_, t)| t))
        })
    }
}
