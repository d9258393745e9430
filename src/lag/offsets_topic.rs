//! The records of `__consumer_offsets`. Their format is Kafka's own, so only offset commits are read.
//!
//! A group's deletion needs no record of its own, since each of its offsets is deleted too. And Kafka also writes one
//! when a live group changes its protocol.

use std::sync::Arc;

use bytes::{Buf, TryGetError};
use prost::encoding::decode_varint;

use crate::model::TopicPartition;

pub const TOPIC: &str = "__consumer_offsets";

#[derive(Debug, PartialEq, Eq)]
pub struct Unreadable;

impl From<TryGetError> for Unreadable {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Value<'a> {
    pub offset: i64,
    pub metadata: &'a [u8],
    pub time_ms: i64,
}

fn string<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Unreadable> {
    let len = input.try_get_i16()?.max(0);
    input.split_off(..len as usize).ok_or(Unreadable)
}

/// The group and the partition. None for a record of any other type.
pub fn key(mut input: &[u8]) -> Result<Option<(Arc<str>, TopicPartition)>, Unreadable> {
    if !matches!(input.try_get_i16()?, 0 | 1) {
        return Ok(None);
    }
    let mut text = || Ok::<Arc<str>, Unreadable>(String::from_utf8_lossy(string(&mut input)?).into());
    let (group, topic) = (text()?, text()?);
    Ok(Some((group, TopicPartition::new(topic, input.try_get_i32()?))))
}

/// Versions after 4 may only add tagged fields, which come last.
pub fn value(mut input: &[u8]) -> Result<Value<'_>, Unreadable> {
    let (version, offset) = (input.try_get_i16()?, input.try_get_i64()?);
    if version >= 3 {
        let _leader_epoch = input.try_get_i32()?;
    }
    let metadata = match version {
        ..0 => return Err(Unreadable),
        0..4 => string(&mut input)?,
        4.. => {
            let len = decode_varint(&mut input).map_err(|_| Unreadable)?.saturating_sub(1);
            usize::try_from(len).ok().and_then(|len| input.split_off(..len)).ok_or(Unreadable)?
        }
    };
    Ok(Value { offset, metadata, time_ms: input.try_get_i64()? })
}
