//! Writes a record in Kafka's wire format by hand, since client libraries insist on header names that are text.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::SystemTime,
};

use bytes::BufMut;
use prost::encoding::encode_varint;

use super::{PATIENCE, Topic, broker};

/// Appends one record with a null key to partition 0, on the shared broker.
pub fn write_with_headers(topic: &Topic, value: &[u8], headers: &[(&[u8], &[u8])]) {
    let batch = record_batch(&record(value, headers));
    let mut request = Vec::new();
    request.put_i16(0); // Produce
    request.put_i16(3); // version
    request.put_i32(1); // correlation id
    request.put_i16(-1); // no client id
    request.put_i16(-1); // no transactional id
    request.put_i16(-1); // acks=all
    request.put_i32(PATIENCE.as_millis() as i32);
    request.put_i32(1); // topics
    request.put_i16(topic.name.len() as i16);
    request.put_slice(topic.name.as_bytes());
    request.put_i32(1); // partitions
    request.put_i32(0);
    request.put_i32(batch.len() as i32);
    request.put_slice(&batch);

    let mut socket = TcpStream::connect(broker().address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(&[&(request.len() as i32).to_be_bytes(), &request[..]].concat()).unwrap();
    // Size, correlation id, topic count, topic, partition count, partition, and then the error code.
    let mut response = vec![0; 4 + 4 + 4 + 2 + topic.name.len() + 4 + 4 + 2];
    socket.read_exact(&mut response).unwrap();
    assert_eq!(response.last_chunk(), Some(&[0, 0]), "the broker's error code");
}

fn record(value: &[u8], headers: &[(&[u8], &[u8])]) -> Vec<u8> {
    // No attributes, no timestamp delta, no offset delta, and a key length of -1.
    let mut body = vec![0, 0, 0, 1];
    put_sized(&mut body, value);
    put_count(&mut body, headers.len());
    for (name, value) in headers {
        put_sized(&mut body, name);
        put_sized(&mut body, value);
    }
    let mut record = Vec::new();
    put_sized(&mut record, &body);
    record
}

fn record_batch(record: &[u8]) -> Vec<u8> {
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut checked = Vec::new();
    checked.put_i16(0); // attributes
    checked.put_i32(0); // last offset delta
    checked.put_i64(now_ms);
    checked.put_i64(now_ms);
    checked.put_bytes(0xff, 8 + 2 + 4); // no producer id, epoch or sequence
    checked.put_i32(1); // records
    checked.put_slice(record);

    let mut batch = Vec::new();
    batch.put_i64(0); // base offset
    batch.put_i32(4 + 1 + 4 + checked.len() as i32);
    batch.put_i32(-1); // no leader epoch
    batch.put_u8(2); // format version
    batch.put_u32(crc32c(&checked));
    batch.put_slice(&checked);
    batch
}

/// Zigzag encoding doubles a number that is not negative.
fn put_count(out: &mut Vec<u8>, count: usize) {
    encode_varint(count as u64 * 2, out);
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.put_slice(bytes);
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
