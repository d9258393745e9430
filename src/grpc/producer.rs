//! `ProducerService`: checks each request, and passes it on.

use std::sync::Arc;

use tonic::Request;

use super::{generated::producer_service_server::ProducerService, service::Answer};
use crate::{
    api::{
        Access, request,
        request::invalid,
        writing,
        writing::{Encoders, MAX_ENCODED_BYTES},
    },
    decode::{Decoder, Side},
    error::Error,
    kafka::{Cause, Failure},
    model::NewRecord,
    proto,
    publish::{Publisher, Room},
};

pub struct Service {
    pub publisher: Arc<Publisher>,
    pub decoder: Arc<Decoder>,
    pub access: Arc<Access>,
}

fn encode_all(records: &mut [NewRecord], encoders: &Encoders) -> Result<(), Error> {
    let mut bytes = 0;
    for (index, record) in records.iter_mut().enumerate() {
        let misfit = |(side, cause): (Side, _)| {
            invalid(&format!("records[{index}].{}", side.name()), format_args!("it {cause}"))
        };
        bytes += writing::encode(record, encoders).or_else(misfit)?;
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

        let check = |(index, record)| {
            writing::record(record).map_err(|error| Error::Invalid(format!("records[{index}].{error}")))
        };
        let mut records: Vec<_> = records.into_iter().enumerate().map(check).collect::<Result<_, _>>()?;
        let encoders =
            writing::encoders(&self.decoder, &self.publisher, &topic, [key_encoding, value_encoding]).await?;
        if !encoders.is_empty() {
            records = self.decoder.encode(move || encode_all(&mut records, &encoders).map(|()| records)).await?;
        }
        self.publisher.check_log_has_room(&topic, &records).await?;
        let results = self.publisher.publish(topic.clone(), records, room).await;
        Ok(proto::PublishResponse { results: results.into_iter().map(|written| result(&topic, written)).collect() }
            .into())
    }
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
