//! Asks what our principal may do, without doing it (KIP-430).

use kafka_protocol::messages::{
    DescribeGroupsRequest, GroupId, MetadataRequest, metadata_request::MetadataRequestTopic,
};

use super::{Client, text, topic_name};
use crate::kafka::{Error, ErrorCode};

/// With Kafka's numbers for them.
#[derive(Clone, Copy, Debug)]
pub enum Right {
    Read = 3,
    Write = 4,
}

impl Right {
    /// None if the broker does not say. Any right implies Describe, so one that finds none has not looked.
    fn is_among(self, operations: i32) -> Option<bool> {
        (operations > 0).then_some(operations & (1 << self as i32) != 0)
    }
}

/// Brokers before Kafka 2.3 cannot be asked.
fn verdict(answer: Result<Option<bool>, Error>) -> Result<Option<bool>, Error> {
    match answer.as_ref().map_err(|error| error.code) {
        Err(ErrorCode::UnsupportedFeature) => Ok(None),
        Err(ErrorCode::TopicAuthorizationFailed | ErrorCode::GroupAuthorizationFailed) => Ok(Some(false)),
        _ => answer,
    }
}

impl Client {
    /// None if the brokers do not tell.
    pub async fn may_use_topic(&self, topic: &str, right: Right) -> Result<Option<bool>, Error> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(topic_name(topic)))]))
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true);
        let ask = async {
            let answer = self.ask_any(8..=13, |_| request.clone()).await?;
            let Some(topic) = answer.topics.first() else { return Ok(None) };
            Error::check(topic.error_code).map(|()| right.is_among(topic.topic_authorized_operations))
        };
        verdict(ask.await)
    }

    pub async fn may_join(&self, group: &str) -> Result<Option<bool>, Error> {
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![GroupId(text(group))])
            .with_include_authorized_operations(true);
        let ask = async {
            // It waits for the coordinator, which a new cluster has yet to make.
            self.members_of(group).await?;
            // Later versions refuse to describe a group that does not exist yet.
            let answer = self.ask(&self.coordinator(group).await?, 3..=5, |_| request.clone()).await?;
            let Some(group) = answer.groups.first() else { return Ok(None) };
            Error::check(group.error_code).map(|()| Right::Read.is_among(group.authorized_operations))
        };
        verdict(ask.await)
    }
}
