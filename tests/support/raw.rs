//! Kafka's wire format by hand, since client libraries insist on header names and commit metadata that are text, and
//! rdkafka cannot change one setting of a group.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::SystemTime,
};

use bytes::BufMut;
use prost::encoding::encode_varint;

use super::{PATIENCE, Topic, broker, eventually_eq};

/// An API key and its version.
pub type Api = (i16, i16);
const PRODUCE: Api = (0, 3);
const FETCH: Api = (1, 4);
const OFFSET_COMMIT: Api = (8, 2);
const INCREMENTAL_ALTER_CONFIGS: Api = (44, 0);
const ALTER_CLIENT_QUOTAS: Api = (49, 0);

/// Appends one record with a null key to partition 0.
pub fn write_with_headers(topic: &Topic, value: &[u8], headers: &[(&[u8], &[u8])]) {
    let batch = record_batch(&record(value, headers));
    let mut request = Vec::new();
    request.put_i16(-1); // no transactional id
    request.put_i16(-1); // acks=all
    request.put_i32(PATIENCE.as_millis() as i32);
    put_first_partition(&mut request, topic);
    request.put_i32(batch.len() as i32);
    request.put_slice(&batch);
    assert_eq!(error_code(topic, &call(topic, PRODUCE, &request)), 0, "the broker's error code");
}

/// Whether an uncompressed record of partition 0 has this header.
pub fn has_header(topic: &Topic, name: &[u8], value: &[u8]) -> bool {
    let mut request = Vec::new();
    request.put_i32(-1); // not a replica
    request.put_i32(0); // longest wait
    request.put_i32(0); // fewest bytes
    request.put_i32(1 << 20); // most bytes
    request.put_i8(0); // read_uncommitted
    put_first_partition(&mut request, topic);
    request.put_i64(0); // offset
    request.put_i32(1 << 20); // most bytes
    let mut header = Vec::new();
    put_sized(&mut header, name);
    put_sized(&mut header, value);
    call(topic, FETCH, &request).windows(header.len()).any(|bytes| bytes == header)
}

/// Commits partition 0 from outside the group, as a tool does. Waits until the group has no member.
#[track_caller]
pub fn commit(topic: &Topic, offset: i64, metadata: &[u8]) {
    let mut request = Vec::new();
    put_string(&mut request, topic.group.as_bytes());
    request.put_i32(-1); // no generation
    put_string(&mut request, b""); // no member id
    request.put_i64(-1); // the broker's own retention
    put_first_partition(&mut request, topic);
    request.put_i64(offset);
    put_string(&mut request, metadata);
    eventually_eq("the commit's error code", 0, || error_code(topic, &call(topic, OFFSET_COMMIT, &request)));
}

/// Changes a setting of the topic's group, which need not exist yet.
pub fn configure_group(topic: &Topic, name: &str, value: &str) {
    let mut request = Vec::new();
    request.put_i32(1); // resources
    request.put_i8(32); // a group
    put_string(&mut request, topic.group.as_bytes());
    request.put_i32(1); // settings
    put_string(&mut request, name.as_bytes());
    request.put_i8(0); // set
    put_string(&mut request, value.as_bytes());
    request.put_i8(0); // no dry run
    let response = call(topic, INCREMENTAL_ALTER_CONFIGS, &request);
    // The error code follows the throttle time and the resource count.
    assert_eq!(response[8..10], [0, 0], "the broker answered {}", String::from_utf8_lossy(&response));
}

/// Asks the topic's broker, and returns the body of its response.
fn call(topic: &Topic, api: Api, body: &[u8]) -> Vec<u8> {
    call_at(topic.config.get("bootstrap.servers").unwrap(), api, body)
}

pub fn call_at(broker: &str, (key, version): Api, body: &[u8]) -> Vec<u8> {
    let mut request = Vec::new();
    request.put_i32(2 + 2 + 4 + 2 + body.len() as i32);
    request.put_i16(key);
    request.put_i16(version);
    request.put_i32(1); // correlation id
    put_string(&mut request, b""); // client id
    request.put_slice(body);

    let mut socket = TcpStream::connect(broker).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(&request).unwrap();
    let mut size = [0; 4];
    socket.read_exact(&mut size).unwrap();
    let mut response = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut response).unwrap();
    response.split_off(4)
}

/// It follows the topic count, the topic, the partition count and the partition.
fn error_code(topic: &Topic, response: &[u8]) -> i16 {
    i16::from_be_bytes(*response[4 + 2 + topic.name.len() + 4 + 4..].first_chunk().unwrap())
}

fn put_first_partition(out: &mut Vec<u8>, topic: &Topic) {
    out.put_i32(1); // topics
    put_string(out, topic.name.as_bytes());
    out.put_i32(1); // partitions
    out.put_i32(0);
}

pub fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_i16(bytes.len() as i16);
    out.put_slice(bytes);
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

pub fn set_quota(client_id: &str, name: &str, bytes_per_second: f64) {
    let mut request = Vec::new();
    request.put_i32(1); // entries
    request.put_i32(1); // parts of the entity's name
    put_string(&mut request, b"client-id");
    put_string(&mut request, client_id.as_bytes());
    request.put_i32(1); // changes
    put_string(&mut request, name.as_bytes());
    request.put_f64(bytes_per_second);
    request.extend([0, 0]); // no removal, and no dry run
    let response = call_at(&broker().address(), ALTER_CLIENT_QUOTAS, &request);
    // The error code follows the throttle time and the entry count.
    assert_eq!(response[8..10], [0, 0], "the broker answered {}", String::from_utf8_lossy(&response));
}
