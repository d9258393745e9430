//! Where each dead letter goes, and whether it is safe to write there.

use std::collections::BTreeSet;

use super::Request;
use crate::{
    kafka::{Client, ErrorCode, Returned},
    model::{PartitionCounts, is_internal},
    tools::Error,
};

pub struct Target<'a> {
    pub topic: &'a str,
    /// None leaves it to the key, which keeps a key's letters together and so in order.
    pub partition: Option<i32>,
}

pub struct Targets {
    client: Client,
    to: Option<String>,
    /// As they were when the run began, so that a topic which is created later is never written to unchecked.
    partition_counts: PartitionCounts,
    known_safe: BTreeSet<String>,
}

impl Targets {
    pub async fn new(client: Client, request: &Request, partition_counts: PartitionCounts) -> Result<Self, Error> {
        let mut targets = Self { client, to: request.to.clone(), partition_counts, known_safe: BTreeSet::new() };
        if let Some(to) = &request.to {
            if *to == request.topic || is_internal(to) {
                return Err(Error(format!("--to: {to} is the dead-letter topic, or one of Kafka's own; give another")));
            }
            if !targets.partition_counts.contains_key(&**to) {
                return Err(Error(format!("--to: the topic {to} does not exist, or an ACL hides it")));
            }
            targets.refuse_if_compacted(to).await?;
        }
        Ok(targets)
    }

    /// None if the letter's partition does not exist.
    pub fn of<'a>(&'a self, letter: &Returned<'a>) -> Option<Target<'a>> {
        if let Some(topic) = &self.to {
            return Some(Target { topic, partition: None });
        }
        let (topic, partition) = (letter.source.topic, letter.source.partition);
        (partition < *self.partition_counts.get(topic)?).then_some(Target { topic, partition: Some(partition) })
    }

    /// Fails unless the letter can be written without harm to its topic.
    pub async fn check(&mut self, letter: &Returned<'_>) -> Result<(), Error> {
        match self.of(letter) {
            Some(Target { topic, .. }) if !self.known_safe.contains(topic) => {
                let topic = topic.to_owned();
                self.refuse_if_compacted(&topic).await
            }
            _ => Ok(()),
        }
    }

    /// Compaction keeps the last record of each key, so a record that is sent back would erase the newer ones.
    async fn refuse_if_compacted(&mut self, topic: &str) -> Result<(), Error> {
        let refusal = match self.client.topic_settings(topic, ["cleanup.policy"]).await.map(|[policy]| policy) {
            Ok(policy) if policy.split(',').all(|part| part.trim() != "compact") => {
                self.known_safe.insert(topic.to_owned());
                return Ok(());
            }
            Ok(_) => format!(
                "the topic {topic} is compacted, so an old record would erase the newer ones of its key; give --to with \
                 a topic that is not compacted, and that the group reads too"
            ),
            Err(error) if error.code == ErrorCode::TopicAuthorizationFailed => format!(
                "an ACL hides whether the topic {topic} is compacted, where an old record would erase newer ones; grant \
                 DescribeConfigs on it"
            ),
            Err(error) => format!("the brokers did not say whether the topic {topic} is compacted: {error}"),
        };
        Err(Error(format!("nothing was written: {refusal}")))
    }
}
