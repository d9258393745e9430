//! `ProducerService`: checks each request, and passes it on.

use std::sync::Arc;

use tonic::Request;

use super::{generated::producer_service_server::ProducerService, service::Answer};
use crate::{
    api::{Access, formats, request, request::invalid},
    decode::{Decoder, Encoder, Side, Subject},
    error::Error,
    kafka::{Cause, Failure},
    proto,
    proto::new_record::{KeyForm, ValueForm},
    publish::{NewRecord, Publisher, Room},
};

pub struct Service {
    pub publisher: Arc<Publisher>,
    pub decoder: Arc<Decoder>,
    pub access: Arc<Access>,
}

/// A schema's defaults can make a record far larger than its JSON.
const MAX_ENCODED_BYTES: usize = 8 << 20;

impl Service {
    async fn encode(
        &self,
        topic: &Arc<str>,
        mut records: Vec<NewRecord>,
        wanted: [Option<proto::Encoding>; 2],
    ) -> Result<Vec<NewRecord>, Error> {
        let mut encoders = Vec::new();
        for (side, wanted) in Side::BOTH.into_iter().zip(wanted) {
            let Some(wanted) = wanted else { continue };
            let of_topic = Subject::Of { cluster_id: self.publisher.cluster_id().await?, topic: topic.clone(), side };
            let encoding = formats::encoding(side, wanted, of_topic.clone())?;
            encoders
                .push((side, self.decoder.encoder(&format!("{}_encoding", side.name()), encoding, of_topic).await?));
        }
        if encoders.is_empty() {
            return Ok(records);
        }
        self.decoder.encode(move || encode_all(&mut records, &encoders).map(|()| records)).await
    }
}

fn encode_all(records: &mut [NewRecord], encoders: &[(Side, Encoder)]) -> Result<(), Error> {
    let mut bytes = 0;
    for (index, record) in records.iter_mut().enumerate() {
        for (side, encoder) in encoders {
            let Some(json) = (if *side == Side::Key { &mut record.key } else { &mut record.value }) else { continue };
            let misfit = |cause| invalid(&format!("records[{index}].{}", side.name()), format_args!("it {cause}"));
            *json = encoder.encode(json).or_else(misfit)?.into();
            bytes += json.len();
            record.headers.retain(|(name, _)| !str::from_utf8(name).is_ok_and(|name| side.names_schema_in(name)));
        }
        if bytes > MAX_ENCODED_BYTES {
            return Err(Error::Limit(format!(
                "records: once encoded, they take over {} MiB; split them",
                MAX_ENCODED_BYTES >> 20
            )));
        }
    }
    Ok(())
}

#[tonic::async_trait]
impl ProducerService for Service {
    async fn publish(&self, mut call: Request<proto::PublishRequest>) -> Answer<proto::PublishResponse> {
        let room = call.extensions_mut().remove::<Arc<Room>>().expect("the middleware gave it one");
        let proto::PublishRequest { topic, records, key_encoding, value_encoding } = call.into_inner();
        let topic = request::topic("topic", &topic)?;
        self.access.publishing(&topic)?;

        let records = records.into_iter().enumerate().map(record).collect::<Result<_, _>>()?;
        let records = self.encode(&topic, records, [key_encoding, value_encoding]).await?;
        self.publisher.check_log_has_room(&topic, &records).await?;
        let results = self.publisher.publish(topic.clone(), records, room).await;
        Ok(proto::PublishResponse { results: results.into_iter().map(|written| result(&topic, written)).collect() }
            .into())
    }
}

fn record((index, record): (usize, proto::NewRecord)) -> Result<NewRecord, Error> {
    let proto::NewRecord { key_form, value_form, headers, partition, timestamp_ms } = record;
    let field = |name: &str| format!("records[{index}].{name}");
    let key = key_form.map(|key| match key {
        KeyForm::Key(bytes) => bytes,
        KeyForm::KeyText(text) => text.into(),
    });
    let value = match value_form {
        Some(ValueForm::Value(bytes)) => Some(bytes),
        Some(ValueForm::ValueText(text)) => Some(text.into()),
        Some(ValueForm::Tombstone(true)) => None,
        _ => return invalid(&field("value"), "it is missing; set `value`, `value_text` or `tombstone`"),
    };
    if let Some(partition @ ..0) = partition {
        return invalid(&field("partition"), format_args!("{partition} is negative; leave it out to go by the key"));
    }
    if timestamp_ms < 0 {
        return invalid(&field("timestamp_ms"), "it is negative; leave it out for the present time");
    }
    let header = |(position, proto::Header { name, value, raw_name })| match raw_name {
        None => Ok((name.into_bytes(), value)),
        Some(bytes) if name.is_empty() || name == String::from_utf8_lossy(&bytes) => Ok((bytes.into(), value)),
        Some(_) => invalid(&field(&format!("headers[{position}].name")), "it differs from `raw_name`; leave one out"),
    };
    Ok(NewRecord {
        key,
        value,
        headers: headers.into_iter().enumerate().map(header).collect::<Result<_, _>>()?,
        partition,
        timestamp_ms,
    })
}

fn result(topic: &str, written: Result<(i32, i64), Failure>) -> proto::PublishResult {
    let error = |Failure { cause, text, .. }| {
        let code = match cause {
            Cause::NotFound => "TOPIC_NOT_FOUND",
            Cause::Forbidden => "TOPIC_FORBIDDEN",
            Cause::TooLarge => "RECORD_TOO_LARGE",
            Cause::Invalid => "RECORD_INVALID",
            Cause::InRefusedBatch => "BATCH_REFUSED",
            Cause::Unconfirmed => "UNCONFIRMED",
        };
        proto::PublishError { code: code.into(), message: format!("the topic {topic} {text}") }
    };
    let (partition, offset) = written.as_ref().ok().map(|&(partition, offset)| (partition, offset.max(-1))).unzip();
    proto::PublishResult { partition, offset, error: written.err().map(error) }
}
