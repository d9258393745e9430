//! Writes responses straight from the chunks that hold the records.
//!
//! Building a `proto::Record` for each would cost several allocations and two walks for lengths. The tests hold this
//! file to what the generated code decodes.

use bytes::BufMut;
use prost::encoding::{encoded_len_varint, message};
use tonic::codec::EncodeBuf;

use super::codec::Encode;
use crate::{
    model::{Batch, Header, Record, Shown, Tries},
    proto,
    subscription::{BatchId, Token},
};

/// A `ConsumeResponse`, `PullResponse` or `TailResponse`, which have the same fields.
#[derive(Default)]
pub struct Response {
    pub batches: Vec<Batch>,
    pub events: Vec<proto::Event>,
    /// That of the subscription whose leases the batches are.
    pub token: Option<Token>,
    pub text: bool,
}

/// Where fields go: into a buffer, or only into a count of bytes. All our field numbers fit a one-byte tag.
trait Sink {
    /// A tag, and then a value or a length.
    fn head(&mut self, tag: u8, varint: u64);
    fn raw(&mut self, bytes: &[u8]);

    #[inline]
    fn number(&mut self, field: u8, value: u64) {
        self.head(field << 3, value);
    }

    #[inline]
    fn open(&mut self, field: u8, len: usize) {
        self.head(field << 3 | 2, len as u64);
    }

    #[inline]
    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.open(field, bytes.len());
        self.raw(bytes);
    }
}

#[derive(Default)]
struct Length(usize);

impl Sink for Length {
    #[inline]
    fn head(&mut self, _: u8, varint: u64) {
        self.0 += 1 + encoded_len_varint(varint);
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }
}

/// Gathers tags and numbers, which are too small to be worth a call into the buffer each.
struct Writer<'a, B> {
    buf: &'a mut B,
    pending: [u8; 128],
    len: usize,
}

impl<B: BufMut> Writer<'_, B> {
    #[inline]
    fn flush(&mut self) {
        self.buf.put_slice(&self.pending[..self.len]);
        self.len = 0;
    }
}

impl<B: BufMut> Sink for Writer<'_, B> {
    #[inline]
    fn head(&mut self, tag: u8, mut varint: u64) {
        const LONGEST: usize = 11;
        if self.len + LONGEST > self.pending.len() {
            self.flush();
        }
        let out = &mut self.pending[self.len..][..LONGEST];
        out[0] = tag;
        let mut last = 1;
        while varint >= 0x80 {
            out[last] = varint as u8 | 0x80;
            varint >>= 7;
            last += 1;
        }
        out[last] = varint as u8;
        self.len += last + 1;
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        self.flush();
        self.buf.put_slice(bytes);
    }
}

fn write_header(sink: &mut impl Sink, header: Header<'_>) {
    sink.bytes(1, String::from_utf8_lossy(header.name).as_bytes());
    if let Some(value) = header.value {
        sink.bytes(2, value);
    }
}

#[inline]
fn write_record(sink: &mut impl Sink, record: &Record<'_>, tries: Tries, text: bool) {
    sink.number(1, record.offset as u64);
    sink.number(2, record.timestamp_ms as u64);
    let Shown { key, value, schemas } = record.shown();
    if let Some(key) = key {
        sink.bytes(3, key);
    }
    match value {
        Some(value) => sink.bytes(4, value),
        None => sink.number(5, 1),
    }
    for header in record.headers() {
        let mut length = Length::default();
        write_header(&mut length, header);
        sink.open(6, length.0);
        write_header(sink, header);
    }
    if tries != Tries::default() {
        sink.number(7, tries.redeliveries.into());
        sink.number(8, tries.failed.into());
    }
    for (field, schema) in [9, 10].into_iter().zip(schemas).filter(|(_, schema)| !schema.is_empty()) {
        sink.bytes(field, schema);
    }
    if text {
        for (field, bytes) in [(11, key), (12, value)] {
            sink.bytes(field, String::from_utf8_lossy(bytes.unwrap_or_default()).as_bytes());
        }
    }
}

/// A batch with the lengths that precede it and its records on the wire.
struct Measured<'a> {
    batch: &'a Batch,
    id: String,
    record_lens: Vec<u32>,
    len: usize,
}

impl Measured<'_> {
    fn write_head(&self, sink: &mut impl Sink) {
        sink.bytes(1, self.id.as_bytes());
        sink.bytes(2, self.batch.partition.topic.as_bytes());
        sink.number(3, self.batch.partition.partition as u64);
    }
}

impl Response {
    fn measure<'a>(&self, batch: &'a Batch) -> Measured<'a> {
        let id = self.token.zip(batch.lease).map(|(token, lease)| BatchId(token, lease).to_string());
        let mut measured =
            Measured { batch, id: id.unwrap_or_default(), record_lens: Vec::with_capacity(batch.len()), len: 0 };
        let mut total = Length::default();
        measured.write_head(&mut total);
        batch.records().for_each(|(record, tries)| {
            let mut length = Length::default();
            write_record(&mut length, &record, tries, self.text);
            measured.record_lens.push(length.0 as u32);
            total.open(4, length.0);
            total.0 += length.0;
        });
        Measured { len: total.0, ..measured }
    }

    /// What the batches take on the wire.
    pub fn batches_len(&self) -> usize {
        total_len(&self.batches.iter().map(|batch| self.measure(batch)).collect::<Vec<_>>())
    }

    fn write<B: BufMut>(&self, buf: &mut B, reserve: impl FnOnce(&mut B, usize)) {
        let batches: Vec<_> = self.batches.iter().map(|batch| self.measure(batch)).collect();
        reserve(buf, total_len(&batches));
        let mut writer = Writer { buf, pending: [0; 128], len: 0 };
        for measured in &batches {
            writer.open(1, measured.len);
            measured.write_head(&mut writer);
            measured.batch.records().enumerate().for_each(|(index, (record, tries))| {
                writer.open(4, measured.record_lens[index] as usize);
                write_record(&mut writer, &record, tries, self.text);
            });
        }
        writer.flush();
        message::encode_repeated(2, &self.events, buf);
    }
}

fn total_len(batches: &[Measured<'_>]) -> usize {
    batches.iter().map(|batch| 1 + encoded_len_varint(batch.len as u64) + batch.len).sum()
}

impl Encode for Response {
    fn encode_to(self, buf: &mut EncodeBuf<'_>) {
        self.write(buf, |buf, len| buf.reserve(len));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Bytes;
    use prost::Message;

    use super::*;
    use crate::model::{ChunkBuilder, Decoded, LeaseId, Rendering, TopicPartition};

    fn bytes(rng: &mut fastrand::Rng) -> Option<Bytes> {
        let len = *rng.choice(&[0, 1, 5, 127, 128, 20_000]).unwrap();
        let top = *rng.choice(&[127, 255]).unwrap();
        (rng.u8(..4) > 0).then(|| (0..len).map(|_| rng.u8(..=top)).collect())
    }

    fn lossy(bytes: &Option<Bytes>) -> String {
        String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()).into_owned()
    }

    #[test]
    fn any_batch_decodes_to_its_records_and_stays_within_its_estimate() {
        for seed in 0..150 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let text = rng.bool();
            let first = *rng.choice(&[0, 127, i64::MAX - 10]).unwrap();
            let mut chunk = ChunkBuilder::new(0, 0, 0);
            let mut records = Vec::new();
            for offset in first..first + rng.i64(1..5) {
                let (key, value, timestamp_ms) = (bytes(rng), bytes(rng), *rng.choice(&[-1, 0, 1 << 41]).unwrap());
                chunk.push(offset, timestamp_ms, key.as_deref(), value.as_deref());
                let mut headers = Vec::new();
                for _ in 0..rng.u8(..3) {
                    let (name, value) = (bytes(rng), bytes(rng));
                    chunk.push_header(Header { name: name.as_deref().unwrap_or_default(), value: value.as_deref() });
                    headers.push(proto::Header { name: lossy(&name), value });
                }
                let redeliveries = *rng.choice(&[0, 1, u32::MAX]).unwrap();
                records.push(proto::Record {
                    offset: Some(offset),
                    timestamp_ms,
                    tombstone: value.is_none(),
                    key_text: if text { lossy(&key) } else { String::new() },
                    value_text: if text { lossy(&value) } else { String::new() },
                    key,
                    value,
                    headers,
                    redeliveries,
                    failed_attempts: redeliveries,
                    ..Default::default()
                });
            }
            let fetched = chunk.finish().unwrap();
            let mut chunk = ChunkBuilder::new(0, 0, 0);
            for (index, record) in records.iter_mut().enumerate() {
                let json = bytes(rng).filter(|_| record.value.is_some() && rng.bool());
                let value = json.as_deref().map(|json| Decoded { json, schema: "7" });
                chunk.push_rendered(&fetched.get(index), Rendering::Decoded { key: None, value });
                if json.is_some() {
                    record.value_text = if text { lossy(&json) } else { String::new() };
                    (record.value, record.value_schema) = (json, "7".into());
                }
            }
            let chunk = Arc::new(chunk.finish().unwrap());
            let name = TopicPartition::new("t".repeat(rng.usize(1..250)), *rng.choice(&[0, i32::MAX]).unwrap());
            let mut batch = Batch::new(Some(LeaseId(u64::MAX)), name.clone());
            let mut estimate = Batch::framing(&name);
            for (index, record) in records.iter().enumerate() {
                batch.push(&chunk, index, Tries { redeliveries: record.redeliveries, failed: record.failed_attempts });
                estimate += chunk.get(index).wire_size(text);
            }

            let id = format!("00000000000000ff-{}", u64::MAX);
            let token = BatchId::parse(&id).map(|id| id.0);
            let response = Response { batches: vec![batch], events: Vec::new(), token, text };
            let mut wire = Vec::new();
            response.write(&mut wire, Vec::reserve);
            assert_eq!(wire.len(), response.batches_len(), "seed {seed}");
            assert!(wire.len() <= estimate, "seed {seed}: {} > {estimate}", wire.len());
            let expected = proto::Batch { id, topic: name.topic.to_string(), partition: Some(name.partition), records };
            assert_eq!(proto::ConsumeResponse::decode(&wire[..]).unwrap().batches, [expected], "seed {seed}");
        }
    }
}
