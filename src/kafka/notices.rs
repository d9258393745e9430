//! Kafka's errors, in words for a person.

use std::sync::Arc;

use super::{Cluster, Error, ErrorCode};
use crate::model::{Code, Notice, TopicPartition};

pub fn cannot_read(name: &TopicPartition, error: &Error) -> Notice {
    let notice = match error.code {
        ErrorCode::TopicAuthorizationFailed => Notice::new(
            Code::TopicForbidden,
            format!("{name} is forbidden; grant this sidecar's principal Read on the topic"),
        ),
        _ => Notice::new(Code::FetchFailed, format!("{name} cannot be read now: {}", error.with_advice())),
    };
    notice.partition(name)
}

pub fn unreachable(cluster: &Cluster, cause: &Error) -> Notice {
    Notice::new(Code::BrokersUnreachable, format!("no broker of {} answers: {}", cluster.brokers, cause.with_advice()))
}

/// None for an error that passes, such as a topic that has no leader yet.
pub fn topic_trouble(topic: &Arc<str>, code: ErrorCode) -> Option<Notice> {
    let notice = match code {
        ErrorCode::UnknownTopicOrPartition | ErrorCode::InvalidTopic => {
            Notice::new(Code::TopicNotFound, format!("the topic {topic} does not exist; check its name, or create it"))
        }
        ErrorCode::TopicAuthorizationFailed => Notice::new(
            Code::TopicForbidden,
            format!("the topic {topic} is forbidden; grant this sidecar's principal Read on it"),
        ),
        _ => return None,
    };
    Some(notice.topic(topic))
}

/// As `topic_trouble`.
pub fn dead_letter_trouble(topic: &Arc<str>, code: ErrorCode) -> Option<Notice> {
    let fix = match topic_trouble(topic, code)?.code {
        Code::TopicForbidden => {
            "is forbidden, so a rejected record would wait; grant this sidecar's principal Write on it"
        }
        _ => "does not exist, so a rejected record would wait; check its name, or create it",
    };
    Some(Notice::new(Code::DeadLetterTopicMissing, format!("the dead-letter topic {topic} {fix}")).topic(topic))
}
