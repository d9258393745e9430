//! Moves partitions to another offset.

use std::collections::BTreeSet;

use super::{Admin, Selector, operator::confirm};
use crate::{
    checkpoint::{LogIdentity, Reading},
    delivery::{Origin, Start},
    error::Error,
    kafka,
    kafka::{Client, Edge},
    model::{GroupMember, Position, TopicPartition},
    subscription::{Move, PartitionState},
};

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Edge(Edge),
    Offset(i64),
}

pub struct Seek {
    pub selector: Selector,
    pub target: Target,
    pub dry_run: bool,
    pub only_if_stopped: bool,
}

#[derive(Default)]
pub struct Sought {
    pub moves: Vec<Move>,
    /// The selected partitions that are not ours, with their owners.
    pub elsewhere: Vec<(TopicPartition, Option<GroupMember>)>,
    /// The group has no members.
    pub stopped: bool,
}

impl Admin {
    pub async fn seek(&self, seek: Seek) -> Result<Sought, Error> {
        if let Target::Edge(Edge::Time(_)) = seek.target {
            self.subscriptions.settings().cluster.check_time_lookup()?;
        }
        if self.is_absent(&seek.selector).await? {
            return self.seek_stopped(seek).await;
        }
        let Seek { selector, target, dry_run, only_if_stopped } = seek;
        if only_if_stopped {
            return Err(Error::Clash("the group is not stopped, since it runs here; nothing has moved".into()));
        }
        let (scope, selected) = self.select(&selector).await?;
        let members = if scope.partition.is_none() { self.members(&selector.group).await } else { None };
        // All are looked up before any moves, so that a wrong offset changes nothing.
        let (mut plans, mut selectable) = (Vec::new(), Vec::new());
        let client = Client::new(&self.subscriptions.settings().cluster);
        for (running, snapshot) in selected {
            let kept = snapshot.partitions.into_iter().filter(|partition| partition.state != PartitionState::Draining);
            let (names, topics): (Vec<_>, _) = (kept.map(|partition| partition.name).collect(), snapshot.spec.topics);
            let mut starts = starts(&client, names, target).await?;
            if self.subscriptions.settings().coordination.store_traits().keeps_checkpoints {
                keep_pauses(&client, &selector.group, &mut starts).await?;
            }
            let partition_counts = client.partition_counts().await.map_err(unanswered)?;
            for (topic, count) in partition_counts.into_iter().filter(|(topic, _)| topics.includes(topic)) {
                selectable.extend((0..count).map(|partition| TopicPartition::new(topic.clone(), partition)));
            }
            plans.push((running, starts));
        }

        let (mut sought, mut confirmations) = (Sought::default(), Vec::new());
        for (running, starts) in plans {
            let (moves, confirmation) = running.with(move |task| task.seek(starts, dry_run)).await??;
            sought.moves.extend(moves);
            confirmations.push(confirmation);
        }
        for confirmation in confirmations {
            confirm(confirmation, "the partitions have moved").await?;
        }
        let moved: BTreeSet<_> = sought.moves.iter().map(|moved| &moved.name).collect();
        for name in selectable.into_iter().filter(|name| scope.includes(name) && !moved.contains(name)) {
            let owner = members.iter().flatten().find(|member| member.partitions.contains(&name));
            sought.elsewhere.push((name, owner.map(|owner| GroupMember { partitions: Vec::new(), ..owner.clone() })));
        }
        Ok(sought)
    }
}

fn unanswered(error: kafka::Error) -> Error {
    Error::Unreachable(format!("the brokers did not tell the offsets, so nothing has moved: {error}"))
}

/// It asks the store, since the task may not have read a partition's checkpoint yet.
pub(super) async fn keep_pauses(client: &Client, group: &str, starts: &mut [Start]) -> Result<(), Error> {
    let names: Vec<_> = starts.iter().map(|start| start.log.name.clone()).collect();
    for (start, committed) in starts.iter_mut().zip(client.committed(group, &names).await) {
        if let Some(committed) = committed.map_err(unanswered)?
            && let Reading::Ours(checkpoint) = start.log.read(committed.position.offset, &committed.metadata)
        {
            start.checkpoint = checkpoint.moved();
        }
    }
    Ok(())
}

pub(super) async fn starts(client: &Client, names: Vec<TopicPartition>, target: Target) -> Result<Vec<Start>, Error> {
    let all = |offsets: Vec<_>| offsets.into_iter().collect::<Result<Vec<i64>, _>>().map_err(unanswered);
    let offsets = match target {
        Target::Edge(edge) => all(client.offsets(&names, edge).await)?,
        Target::Offset(offset) => {
            let firsts = all(client.offsets(&names, Edge::Earliest).await)?;
            let ends = all(client.offsets(&names, Edge::Latest).await)?;
            for (name, (first, end)) in names.iter().zip(firsts.into_iter().zip(ends)) {
                if !(first..=end).contains(&offset) {
                    return Err(Error::Invalid(format!(
                        "offset: {offset} is outside the log of {name}; give {first} to {end}"
                    )));
                }
            }
            vec![offset; names.len()]
        }
    };
    let start = |(log, offset)| Start::new(log, Position::at(offset), Origin::Unstored);
    Ok(logs(client, names).await?.into_iter().zip(offsets).map(start).collect())
}

pub(super) async fn logs(client: &Client, names: Vec<TopicPartition>) -> Result<Vec<LogIdentity>, Error> {
    let mut topics: Vec<_> = names.iter().map(|name| name.topic.clone()).collect();
    topics.dedup();
    let (topics, cluster_id) = (client.describe(&topics).await.map_err(unanswered)?, client.cluster_id().await);
    let log = |name: TopicPartition| {
        let topic = topics.get(&name.topic).copied().unwrap_or(Err(kafka::ErrorCode::UnknownTopic));
        let topic_id = topic.map_err(|code| unanswered(code.into()))?.id;
        Ok(LogIdentity { cluster_id: cluster_id.clone(), topic_id, name })
    };
    names.into_iter().map(log).collect()
}
