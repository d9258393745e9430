//! The bytes of a commit: as a request, as an answer, and as Kafka stores it.

use bytes::{Buf, BufMut};
use prost::encoding::{decode_varint, encode_varint};

use crate::support::checkpoint::Checkpoint;

const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;

fn take(bytes: &mut &[u8], length: usize) -> String {
    String::from_utf8(bytes.copy_to_bytes(length).into()).unwrap()
}

fn string(bytes: &mut &[u8]) -> String {
    let length = bytes.get_i16().max(0);
    take(bytes, length as usize)
}

fn compact_length(bytes: &mut &[u8]) -> u64 {
    decode_varint(bytes).unwrap().saturating_sub(1)
}

fn compact_string(bytes: &mut &[u8]) -> String {
    let length = compact_length(bytes);
    take(bytes, length as usize)
}

fn no_tags(bytes: &mut &[u8]) {
    assert_eq!(bytes.get_u8(), 0, "a commit request has tagged fields");
}

/// The requests that commit something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OffsetCommit,
    /// Adds a group's offsets to the open transaction.
    TxnOffsetCommit,
    /// Commits or aborts the open transaction.
    EndTxn,
}

/// The kind and the correlation id of a request, if it commits something.
pub fn identify(mut request: &[u8]) -> Option<(Api, i32)> {
    let (key, _version) = (request.get_i16(), request.get_i16());
    let api = match key {
        8 => Api::OffsetCommit,
        26 => Api::EndTxn,
        28 => Api::TxnOffsetCommit,
        _ => return None,
    };
    Some((api, request.get_i32()))
}

/// Whether the broker's `response` to the EndTxn `request` reports no error.
pub fn end_succeeded(mut request: &[u8], response: &[u8]) -> bool {
    let (_key, version) = (request.get_i16(), request.get_i16());
    // The error follows the correlation id, from version 3 on the header's tagged fields, and the throttle time.
    (&response[8 + usize::from(version >= 3)..]).get_i16() == 0
}

/// The answer of a coordinator that cannot take this commit yet.
pub fn refusal(mut request: &[u8]) -> Vec<u8> {
    let request = &mut request;
    let (_key, version, id, _client) = (request.get_i16(), request.get_i16(), request.get_i32(), string(request));
    assert!(matches!(version, 8 | 9), "cannot read version {version} of OffsetCommit");
    no_tags(request);
    let (_group, _generation) = (compact_string(request), request.get_i32());
    let (_member, _instance) = (compact_string(request), compact_string(request));

    let mut response = id.to_be_bytes().to_vec();
    // No tagged fields, and no throttle time.
    response.put_bytes(0, 5);
    let topics = compact_length(request);
    encode_varint(topics + 1, &mut response);
    for _ in 0..topics {
        let (name, partitions) = (compact_string(request), compact_length(request));
        encode_varint(name.len() as u64 + 1, &mut response);
        response.put_slice(name.as_bytes());
        encode_varint(partitions + 1, &mut response);
        for _ in 0..partitions {
            response.put_i32(request.get_i32());
            let (_offset, _epoch, _metadata) = (request.get_i64(), request.get_i32(), compact_string(request));
            no_tags(request);
            response.put_i16(COORDINATOR_LOAD_IN_PROGRESS);
            response.put_u8(0);
        }
        no_tags(request);
        response.put_u8(0);
    }
    response.put_u8(0);
    response
}

pub struct Commit {
    pub group: String,
    pub partition: i32,
    pub offset: i64,
    pub checkpoint: Checkpoint,
    /// When the coordinator took it.
    pub timestamp_ms: i64,
}

/// Reads a record of `__consumer_offsets`. None if it is about something else.
pub fn stored_commit(mut key: &[u8], mut value: &[u8]) -> Option<Commit> {
    let (key, value) = (&mut key, &mut value);
    if key.get_i16() > 1 {
        return None;
    }
    let (group, _topic, partition) = (string(key), string(key), key.get_i32());
    let (version, offset, _epoch) = (value.get_i16(), value.get_i64(), value.get_i32());
    let metadata = match version {
        3 => string(value),
        4 => compact_string(value),
        _ => panic!("cannot read version {version} of a stored commit"),
    };
    Some(Commit {
        group,
        partition,
        offset,
        checkpoint: Checkpoint::parse(&metadata).unwrap_or_default(),
        timestamp_ms: value.get_i64(),
    })
}
