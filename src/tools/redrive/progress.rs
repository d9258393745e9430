//! Where a redrive stands. Users' clusters store this, so later releases must read it.

use std::sync::Arc;

use super::Request;
use crate::{
    kafka,
    kafka::{Client, Edge, ErrorCode},
    model::{Committed, PartitionCounts, Position, TopicPartition},
    tools::Error,
};

/// A commit's metadata is this, and the end in decimal.
const UNTIL: &str = "redrive-until:";

/// What is left to read of one partition.
#[derive(Clone)]
pub struct Span {
    pub name: TopicPartition,
    pub start: i64,
    pub end: i64,
    /// The offsets before `start` that an earlier run has passed.
    pub passed_before: i64,
    /// An earlier run stopped short of its end.
    pub is_resumed: bool,
}

pub struct Progress {
    pub group: String,
    client: Client,
}

impl Progress {
    pub fn new(client: Client, request: &Request) -> Self {
        let Request { topic, criteria, to, progress_group, .. } = request;
        let default = || format!("outrigger-redrive.{topic}{}", criteria.suffix(to.as_deref()));
        Self { group: progress_group.clone().unwrap_or_else(default), client }
    }

    fn explain(&self, topic: &str, error: kafka::Error) -> Error {
        Error(match error.code {
            ErrorCode::UnknownTopicOrPartition => format!("the topic {topic} does not exist, or an ACL hides it"),
            ErrorCode::GroupAuthorizationFailed => format!(
                "the group {:?}, which keeps the progress, is forbidden; grant Read on it, or give --progress-group",
                self.group
            ),
            ErrorCode::TopicAuthorizationFailed => format!("the topic {topic} is forbidden; grant Read on it"),
            _ => format!("the brokers did not answer about {topic}: {}", error.with_advice()),
        })
    }

    pub async fn survey(&self, request: &Request) -> Result<(Vec<Span>, PartitionCounts), Error> {
        let (client, topic) = (&self.client, Arc::<str>::from(&*request.topic));
        let look = async {
            let partition_counts = client.partition_counts().await?;
            let count = *partition_counts.get(&topic).ok_or(ErrorCode::UnknownTopicOrPartition)?;
            let names: Vec<_> = (0..count).map(|partition| TopicPartition::new(topic.clone(), partition)).collect();
            let edge = async |edge| client.offsets(&names, edge).await.into_iter().collect::<Result<Vec<_>, _>>();
            let logs = edge(Edge::Earliest).await?.into_iter().zip(edge(Edge::Latest).await?);
            let mut stored = client.committed(&self.group, &names).await.into_iter().collect::<Result<Vec<_>, _>>()?;
            if request.again {
                stored.fill(None);
            }
            Ok((spans(names.iter().cloned().zip(logs), stored), partition_counts))
        };
        look.await.map_err(|error| self.explain(&request.topic, error))
    }

    pub async fn save(&self, reached: impl IntoIterator<Item = (&Span, i64)>) -> Result<(), Error> {
        let entry = |(span, offset): (&Span, i64)| {
            (
                span.name.clone(),
                Committed { position: Position::at(offset), metadata: format!("{UNTIL}{}", span.end).into() },
            )
        };
        let offsets: Vec<_> = reached.into_iter().map(entry).collect();
        let Some((name, _)) = offsets.first() else { return Ok(()) };
        let results = self.client.commit(&self.group, &offsets).await;
        results.into_iter().try_for_each(|result| result.map_err(|error| self.explain(&name.topic, error)))
    }
}

fn spans(logs: impl Iterator<Item = (TopicPartition, (i64, i64))>, stored: Vec<Option<Committed>>) -> Vec<Span> {
    let until = |stored: &Committed| str::from_utf8(&stored.metadata).ok()?.strip_prefix(UNTIL)?.parse::<i64>().ok();
    // What has come since the interrupted run began may be its own records, rejected again.
    let was_interrupted =
        stored.iter().flatten().any(|stored| until(stored).is_some_and(|end| stored.position.offset < end));
    let span = |((name, (first, last)), stored): ((TopicPartition, (i64, i64)), Option<Committed>)| {
        let start = stored
            .as_ref()
            .map(|stored| stored.position.offset)
            .filter(|offset| (first..=last).contains(offset))
            .unwrap_or(first);
        let end =
            if was_interrupted { stored.as_ref().and_then(until).unwrap_or(start).clamp(start, last) } else { last };
        Span { name, start, end, passed_before: start - first, is_resumed: was_interrupted }
    };
    logs.zip(stored).map(span).collect()
}
