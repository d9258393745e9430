//! Confluent's framing: which schema a key or value was written with, and where its payload starts.

use std::fmt;

use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(i32),
    Guid(Uuid),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub id: SchemaId,
    /// If the id was in a header: what followed it there. Protobuf's message indexes always follow the id.
    pub rest_of_header: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The error goes on from "the value".
    pub fn read(header: Option<&'a [u8]>, bytes: &'a [u8]) -> Result<Self, String> {
        if let Some(Ok((id, rest))) = header.map(split_id) {
            return Ok(Self { id, rest_of_header: Some(rest), payload: bytes });
        }
        let also = if header.is_some() { ", and its schema id header holds no id" } else { "" };
        let (id, payload) =
            split_id(bytes).map_err(|cause| format!("is not in Schema Registry framing: {cause}{also}"))?;
        Ok(Self { id, rest_of_header: None, payload })
    }
}

fn split_id(bytes: &[u8]) -> Result<(SchemaId, &[u8]), String> {
    let split = match bytes {
        [0, rest @ ..] => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(i32::from_be_bytes(*id)), rest)),
        [1, rest @ ..] => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(Uuid::from_bytes(*guid)), rest)),
        [magic, ..] => return Err(format!("its magic byte is {magic:#04x}, not 0 or 1")),
        [] => return Err("it is empty".into()),
    };
    match split {
        // No registry gives these out, and some answer them with an error that reads as an outage.
        Some((SchemaId::Number(id @ ..0), _)) => Err(format!("its schema id is negative ({id})")),
        Some(split) => Ok(split),
        None => Err("it ends within the schema id".into()),
    }
}
