//! Writes dead letters: the record as it was, plus headers that say where it came from and why.

use std::sync::Arc;

use rdkafka::{
    ClientContext,
    config::RDKafkaLogLevel,
    error::KafkaError,
    message::OwnedHeaders,
    producer::{FutureProducer, FutureRecord, Producer},
};
use tracing::debug;

use super::{Cluster, Error, ErrorCode, handle, native};
use crate::model::{Header, Record, TopicPartition};

pub struct Letter<'a> {
    pub topic: &'a Arc<str>,
    pub record: Record<'a>,
    pub source: &'a TopicPartition,
    pub group: &'a str,
    pub attempts: u32,
    pub reason: &'a str,
}

struct Context;

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        handle::log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // Each dead letter that it affects reports it.
        debug!(%error, reason, "the dead-letter producer met an error");
    }
}

/// It connects only when the first dead letter comes.
#[derive(Default)]
pub struct DeadLetterProducer(Option<FutureProducer<Context>>);

impl DeadLetterProducer {
    /// The future ends well only once all in-sync replicas have the record. Its error is meant for a notice.
    pub fn send(&mut self, cluster: &Cluster, letter: Letter<'_>) -> impl Future<Output = Result<(), String>> + use<> {
        let topic = letter.topic.clone();
        let sent = self.producer(cluster).and_then(|producer| {
            let record = FutureRecord {
                topic: letter.topic,
                partition: None,
                key: letter.record.key,
                payload: letter.record.value,
                timestamp: Some(letter.record.timestamp_ms),
                headers: Some(headers(&letter)),
            };
            producer.send_result(record).map_err(|(error, _)| error.into())
        });
        async move {
            let error = match sent {
                Ok(delivery) => match delivery.await {
                    Ok(Ok(_)) => return Ok(()),
                    Ok(Err((error, _))) => error.into(),
                    Err(_) => ErrorCode::BrokerDestroy.into(),
                },
                Err(error) => error,
            };
            Err(explain(&topic, &error))
        }
    }

    fn producer(&mut self, cluster: &Cluster) -> Result<&FutureProducer<Context>, Error> {
        if self.0.as_ref().is_some_and(|producer| producer.client().fatal_error().is_some()) {
            *self = Self(None);
        }
        match &mut self.0 {
            Some(producer) => Ok(producer),
            none => Ok(none.insert(cluster.producer().create_with_context(Context)?)),
        }
    }
}

impl Drop for DeadLetterProducer {
    fn drop(&mut self) {
        // Dropping a producer waits for its threads.
        if let Some(producer) = self.0.take() {
            std::thread::spawn(move || drop(producer));
        }
    }
}

fn headers(letter: &Letter<'_>) -> OwnedHeaders {
    let ours = [
        ("outrigger.topic", letter.source.topic.to_string()),
        ("outrigger.partition", letter.source.partition.to_string()),
        ("outrigger.offset", letter.record.offset.to_string()),
        ("outrigger.group", letter.group.to_string()),
        ("outrigger.attempts", letter.attempts.to_string()),
        ("outrigger.reason", letter.reason.to_string()),
    ];
    let theirs = letter.record.headers().filter(|header| ours.iter().all(|(name, _)| name.as_bytes() != header.name));
    let mut headers = OwnedHeaders::new();
    for header in
        theirs.chain(ours.iter().map(|(name, value)| Header { name: name.as_bytes(), value: Some(value.as_bytes()) }))
    {
        native::add_header(&mut headers, header);
    }
    headers
}

fn explain(topic: &str, error: &Error) -> String {
    let cause = match error.code {
        ErrorCode::UnknownTopic | ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownPartition => {
            "does not exist; create it"
        }
        ErrorCode::TopicAuthorizationFailed | ErrorCode::ClusterAuthorizationFailed => {
            "is forbidden; grant this sidecar's principal Write on it"
        }
        ErrorCode::MessageSizeTooLarge | ErrorCode::MessageBatchTooLarge => {
            "refuses a record of this size; raise its max.message.bytes"
        }
        ErrorCode::InvalidRecord => "refuses the record as invalid; a compacted topic takes none without a key",
        ErrorCode::InvalidTimestamp => "refuses the record's timestamp; raise its message.timestamp.before.max.ms",
        _ => return format!("the dead-letter topic {topic} did not confirm it: {error}"),
    };
    format!("the dead-letter topic {topic} {cause}")
}
