//! A dead letter: the record as it was, plus headers that say where it came from and why.
//!
//! It bears the time at which it is written, since retention goes by that. The record's own time is in a header.

use std::sync::Arc;

use bytes::Bytes;

use crate::model::{Header, NewRecord, Output, Record, RecordOrigin, TopicPartition};

const TOPIC: &str = "outrigger.topic";
const PARTITION: &str = "outrigger.partition";
const OFFSET: &str = "outrigger.offset";
const GROUP: &str = "outrigger.group";
const ATTEMPTS: &str = "outrigger.attempts";
const REASON: &str = "outrigger.reason";
const TIMESTAMP: &str = "outrigger.timestamp";
/// Only if the record had been redriven.
const ORIGIN: &str = "outrigger.origin";
const HEADERS: [&str; 8] = [TOPIC, PARTITION, OFFSET, GROUP, ATTEMPTS, REASON, TIMESTAMP, ORIGIN];

pub struct Letter<'a> {
    pub topic: &'a Arc<str>,
    pub record: Record<'a>,
    pub source: &'a TopicPartition,
    pub group: &'a str,
    pub attempts: u32,
    pub reason: &'a str,
}

/// A mark that was copied from another record is left out too, or it could mix with the one that a redrive adds.
fn own_headers<'a>(record: &Record<'a>) -> impl Iterator<Item = Header<'a>> + use<'a> {
    record.headers().filter(|header| !header.is_of_mark() && HEADERS.iter().all(|name| name.as_bytes() != header.name))
}

impl Letter<'_> {
    pub fn into_output(self) -> Output {
        let Self { topic, record, source, group, attempts, reason } = self;
        let mut ours = vec![
            (TOPIC, source.topic.to_string()),
            (PARTITION, source.partition.to_string()),
            (OFFSET, record.offset.to_string()),
            (GROUP, group.to_owned()),
            (ATTEMPTS, attempts.to_string()),
            (REASON, reason.to_owned()),
            (TIMESTAMP, record.timestamp_ms.to_string()),
        ];
        ours.extend(record.redriven_from().map(|origin| (ORIGIN, origin.to_string())));
        let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
        let headers = own_headers(&record).chain(ours.iter().map(Header::of_text));
        let headers = headers.map(|Header { name, value }| (name.to_vec(), copy(value))).collect();
        let record = NewRecord { key: copy(record.key), value: copy(record.value), headers, ..NewRecord::default() };
        Output { topic: topic.clone(), record }
    }
}

/// A dead letter as it is read back.
pub struct Returned<'a> {
    pub record: Record<'a>,
    /// Where the record was when it was rejected.
    pub source: RecordOrigin<'a>,
    /// Where and when it was first written, however often it has been redriven since.
    pub origin: RecordOrigin<'a>,
    pub first_timestamp_ms: i64,
    /// Empty if the letter names none.
    pub group: &'a str,
    pub reason: String,
}

impl<'a> Returned<'a> {
    /// None if the record does not say where it came from.
    pub fn read(record: Record<'a>) -> Option<Self> {
        let text = |name| record.header_text(name);
        let source = RecordOrigin::from_parts(text(TOPIC)?, text(PARTITION)?, text(OFFSET)?)?;
        let reason = record.header(REASON).and_then(|header| header.value).unwrap_or_default();
        Some(Self {
            record,
            source,
            origin: text(ORIGIN).and_then(RecordOrigin::parse).unwrap_or(source),
            // A letter without the header bears the record's time itself.
            first_timestamp_ms: text(TIMESTAMP).and_then(|text| text.parse().ok()).unwrap_or(record.timestamp_ms),
            group: text(GROUP).unwrap_or_default(),
            reason: String::from_utf8_lossy(reason).into_owned(),
        })
    }

    /// The headers that the record had before it was dead-lettered.
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        own_headers(&self.record)
    }
}
