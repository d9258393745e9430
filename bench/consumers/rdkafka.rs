//! The peer that uses rust-rdkafka directly: a `BaseConsumer::poll` loop.

use std::time::Duration;

use rdkafka::{
    ClientConfig, Message,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    message::Headers,
};

use super::{Job, Tally, tally::check_headers};
use crate::Result;

const SETTINGS: &[(&str, &str)] = &[
    ("auto.offset.reset", "earliest"),
    // In the background, and as often as the sidecar.
    ("auto.commit.interval.ms", "1000"),
    // At the defaults, a full queue stops fetching for a second, and a drained partition for half of one.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "10"),
];

pub fn consume(job: &Job, tally: &mut Tally) -> Result {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &job.address).set("group.id", &job.group);
    config.extend(SETTINGS.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
    config.extend(job.settings.iter().filter(|(key, _)| key != "headers").cloned());
    let headers = job.headers()?;
    let consumer: BaseConsumer = config.create()?;
    consumer.subscribe(&[&job.topic])?;
    while !tally.is_complete() {
        if let Some(message) = consumer.poll(Duration::from_millis(100)) {
            let message = message?;
            if let Some(expected) = headers {
                let all = message.headers().into_iter().flat_map(Headers::iter);
                check_headers(all.map(|header| (header.key, header.value)), expected)?;
            }
            tally.count(message.payload())?;
        }
    }
    match consumer.commit_consumer_state(CommitMode::Sync) {
        // The commit in the background may just have covered everything.
        Ok(()) | Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
