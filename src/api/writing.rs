//! Checks and encodes the records that clients want written, by Publish or with an ack.

use std::sync::Arc;

use super::{formats, request::invalid};
use crate::{
    decode::{Decoder, Encoder, Side, Subject},
    error::Error,
    model::NewRecord,
    proto,
    proto::new_record::{KeyForm, ValueForm},
    publish::Publisher,
};

/// A schema's defaults can make a record far larger than its JSON.
pub const MAX_ENCODED_BYTES: usize = 8 << 20;

pub type Encoders = Vec<(Side, Encoder)>;

/// An error names the field within the record.
pub fn record(record: proto::NewRecord) -> Result<NewRecord, Error> {
    let proto::NewRecord { key_form, value_form, headers, partition, timestamp_ms } = record;
    let key = key_form.map(|key| match key {
        KeyForm::Key(bytes) => bytes,
        KeyForm::KeyText(text) => text.into(),
    });
    let value = match value_form {
        Some(ValueForm::Value(bytes)) => Some(bytes),
        Some(ValueForm::ValueText(text)) => Some(text.into()),
        Some(ValueForm::Tombstone(true)) => None,
        _ => return invalid("value", "it is missing; set `value`, `value_text` or `tombstone`"),
    };
    if let Some(partition @ ..0) = partition {
        return invalid("partition", format_args!("{partition} is negative; leave it out to go by the key"));
    }
    if timestamp_ms < 0 {
        return invalid("timestamp_ms", "it is negative; leave it out for the present time");
    }
    let header = |(position, proto::Header { name, value, raw_name })| match raw_name {
        None => Ok((name.into_bytes(), value)),
        Some(bytes) if name.is_empty() || name == String::from_utf8_lossy(&bytes) => Ok((bytes.into(), value)),
        Some(_) => invalid(&format!("headers[{position}].name"), "it differs from `raw_name`; leave one out"),
    };
    Ok(NewRecord {
        key,
        value,
        headers: headers.into_iter().enumerate().map(header).collect::<Result<_, _>>()?,
        partition,
        timestamp_ms,
    })
}

/// `wanted` has the key's encoding and the value's.
pub async fn encoders(
    decoder: &Decoder,
    publisher: &Publisher,
    topic: &Arc<str>,
    wanted: [Option<proto::Encoding>; 2],
) -> Result<Encoders, Error> {
    let mut encoders = Vec::new();
    for (side, wanted) in Side::BOTH.into_iter().zip(wanted) {
        let Some(wanted) = wanted else { continue };
        let of_topic = Subject::Of { cluster_id: publisher.cluster_id().await?, topic: topic.clone(), side };
        let encoding = formats::encoding(side, wanted, of_topic.clone())?;
        encoders.push((side, decoder.encoder(&format!("{}_encoding", side.name()), encoding, of_topic).await?));
    }
    Ok(encoders)
}

/// Blocks. Returns how many bytes it has made. The error goes on from the side's name.
pub fn encode(record: &mut NewRecord, encoders: &Encoders) -> Result<usize, (Side, String)> {
    let mut bytes = 0;
    for (side, encoder) in encoders {
        let Some(json) = (if *side == Side::Key { &mut record.key } else { &mut record.value }) else { continue };
        *json = encoder.encode(json).map_err(|cause| (*side, cause))?.into();
        bytes += json.len();
        record.headers.retain(|(name, _)| !str::from_utf8(name).is_ok_and(|name| side.names_schema_in(name)));
    }
    Ok(bytes)
}
