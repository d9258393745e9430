//! Seeks, pauses and resumes a group that has no members, by writing its offsets from outside.
//!
//! The coordinator takes such a commit only while the group is empty, so a member that joins meanwhile makes it fail.
//! ZooKeeper has no such fence, so the members are read again afterwards.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use tracing::warn;

use super::{
    Admin, PATIENCE, Paused, Seek, Selector, Sought,
    seek::{keep_pauses, logs, starts},
};
use crate::{
    checkpoint::{Checkpoint, Reading},
    delivery::Scope,
    error::Error,
    group::{
        Coordination,
        zookeeper::{OffsetStorage, StoredOffset},
    },
    kafka::{Client, ErrorCode},
    lag::{LookupError, now_ms},
    model::{Committed, TopicPartition},
    subscription::Move,
};

/// A refusal names this many.
const NAMED_MEMBERS: usize = 5;

/// The selected partitions, and what the group has stored where this sidecar keeps offsets.
struct Stopped {
    names: Vec<TopicPartition>,
    in_kafka: Option<BTreeMap<TopicPartition, Committed>>,
    in_zookeeper: Option<BTreeMap<TopicPartition, StoredOffset>>,
}

impl Admin {
    /// Whether this sidecar has no subscription for the selector. One that is leaving its group gets time to.
    pub(super) async fn is_absent(&self, selector: &Selector) -> Result<bool, Error> {
        let deadline = Instant::now() + PATIENCE * 2;
        loop {
            let selected = self.find(selector).await?.1;
            if selected.is_empty() || !selected.iter().all(|(_, it)| it.is_leaving) || Instant::now() >= deadline {
                return Ok(selected.is_empty());
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub(super) async fn seek_stopped(&self, Seek { selector, target, dry_run, .. }: Seek) -> Result<Sought, Error> {
        let (stopped, group) = (self.find_stopped(&selector).await?, &selector.group);
        let client = Client::new(&self.subscriptions.settings().cluster);
        let mut starts = starts(&client, stopped.names.clone(), target).await?;
        if stopped.in_kafka.is_some() {
            keep_pauses(&client, group, &mut starts).await?;
        }
        let (mut moves, mut commits) = (Vec::new(), Vec::new());
        for start in starts {
            let (name, position) = (start.log.name.clone(), start.position);
            let in_kafka = stopped.in_kafka.as_ref().and_then(|all| Some(all.get(&name)?.position.offset));
            let in_zookeeper = stopped.in_zookeeper.as_ref().and_then(|all| Some(all.get(&name)?.offset));
            moves.push(Move { name: name.clone(), from: in_kafka.max(in_zookeeper), to: position.offset });
            // The group may be one of other consumers, which have no use for a checkpoint.
            let is_bare = start.checkpoint == Checkpoint::default();
            let metadata = if is_bare { String::new() } else { start.log.write(position.offset, &start.checkpoint) };
            commits.push((name, Committed { position, metadata: metadata.into() }));
        }
        if !dry_run {
            if stopped.in_kafka.is_some() {
                self.commit_stopped(group, &commits).await?;
            }
            if let Some(before) = &stopped.in_zookeeper {
                self.write_to_zookeeper(group, &moves, before).await?;
            }
            for Move { name, from, to } in &moves {
                warn!(?group, partition = %name, from, to, "an operator moved a stopped group");
            }
        }
        Ok(Sought { moves, elsewhere: Vec::new(), stopped: true })
    }

    pub(super) async fn pause_stopped(&self, selector: &Selector, paused: bool) -> Result<Paused, Error> {
        if !paused && !self.subscriptions.settings().coordination.store_traits().keeps_checkpoints {
            self.subscriptions.resume_ended(&selector.group, &selector.scope, now_ms() as u64);
        }
        let Stopped { names, in_kafka, .. } = self.find_stopped(selector).await?;
        let Some(mut stored) = in_kafka.or((!paused).then(BTreeMap::new)) else {
            return Err(self.not_found(selector, ". Offsets in ZooKeeper have no room for a pause").await);
        };
        let is_ours = self.subscriptions.idle().iter().any(|idle| idle.spec.group == selector.group);
        let (mut answer, mut commits) = (Paused { stopped: true, ..Paused::default() }, Vec::new());
        for log in logs(&self.observer.client, names).await? {
            let committed = stored.remove(&log.name);
            let found = committed.as_ref().map(|it| (it, log.read(it.position.offset, &it.metadata)));
            let (position, mut checkpoint) = match found {
                Some((it, Reading::Ours(checkpoint))) => (it.position, checkpoint),
                Some((it, Reading::Foreign)) if is_ours && it.metadata.is_empty() => {
                    (it.position, Checkpoint::default())
                }
                // There is no offset to store a pause with, or it is that of a consumer which would not heed one.
                _ => {
                    answer.not_stored.extend(paused.then_some(log.name));
                    continue;
                }
            };
            answer.partitions.push(log.name.clone());
            if checkpoint.paused_at_ms.is_some() != paused {
                checkpoint.paused_at_ms = paused.then_some(now_ms() as u64);
                let metadata = log.write(position.offset, &checkpoint).into();
                commits.push((log.name, Committed { position, metadata }));
            }
        }
        self.commit_stopped(&selector.group, &commits).await?;
        warn!(group = ?selector.group, "an operator has {} a stopped group", if paused { "paused" } else { "resumed" });
        Ok(answer)
    }

    async fn find_stopped(&self, selector: &Selector) -> Result<Stopped, Error> {
        let (group, Scope { topic, partition }) = (&selector.group, &selector.scope);
        // The members are read before the offsets, since one that leaves in between commits as it goes.
        let members = match self.observer.members(group).await {
            Err(LookupError::Unsupported(_)) => return Err(self.not_found(selector, "").await),
            members => members?,
        };
        if !members.is_empty() {
            let named: Vec<_> = members
                .iter()
                .take(NAMED_MEMBERS)
                .map(|it| format!("{:?} on the host {:?}", it.id, it.address()))
                .collect();
            let more = format!(
                ". The group is not stopped, since it has members ({} in all): {}. Call their sidecars, or stop them; \
                 one that was killed counts until its session has timed out",
                members.len(),
                named.join(", ")
            );
            return Err(self.not_found(selector, &more).await);
        }
        let mut stopped = self.stored_offsets(group).await?;

        let counts = self.observer.client.partition_counts().await.map_err(|error| self.observer.explain(error))?;
        let mut specs: Vec<_> = self.subscriptions.idle().into_iter().map(|idle| idle.spec).collect();
        specs.retain(|spec| spec.group == *group && spec.name.is_some());
        let stored = stopped
            .in_kafka
            .iter()
            .flat_map(BTreeMap::keys)
            .chain(stopped.in_zookeeper.iter().flat_map(BTreeMap::keys));
        let stored: BTreeSet<_> = stored.map(|name| name.topic.clone()).collect();
        let is_read = |name: &Arc<str>| {
            specs.iter().any(|spec| spec.topics.includes(name)) || stored.contains(name) && !selector.only_named
        };
        let mut topics: Vec<_> = counts.into_iter().filter(|(name, _)| is_read(name)).collect();
        topics.retain(|(name, _)| topic.as_ref().is_none_or(|topic| topic == name));
        if partition.is_some() && topics.len() > 1 {
            return Err(Error::Invalid(
                "topic: the group reads several topics; say which one the partition is of".into(),
            ));
        }
        let each = topics
            .into_iter()
            .flat_map(|(topic, count)| (0..count).map(move |it| TopicPartition::new(topic.clone(), it)));
        stopped.names = each.filter(|name| selector.scope.includes(name)).collect();
        if stopped.names.is_empty() {
            return Err(self.not_found(selector, ". Nor has a stopped group such offsets, so check the names").await);
        }
        Ok(stopped)
    }

    async fn stored_offsets(&self, group: &str) -> Result<Stopped, LookupError> {
        let storage = match &self.subscriptions.settings().coordination {
            Coordination::Brokers => OffsetStorage::Kafka,
            Coordination::Zookeeper(settings) => settings.storage,
        };
        let mut stopped = Stopped { names: Vec::new(), in_kafka: None, in_zookeeper: None };
        if storage != OffsetStorage::Zookeeper {
            let offsets = self.observer.client.group_offsets(group, None).await;
            stopped.in_kafka = Some(offsets.map_err(|error| self.observer.explain(error))?);
        }
        if let Some(directory) = self.observer.directory().await?.filter(|_| storage != OffsetStorage::Kafka) {
            stopped.in_zookeeper = Some(directory.offsets(group).await?.0);
        }
        Ok(stopped)
    }

    async fn commit_stopped(&self, group: &Arc<str>, commits: &[(TopicPartition, Committed)]) -> Result<(), Error> {
        let results = self.observer.client.commit(group, commits).await;
        let Some(error) = results.iter().find_map(|result| result.as_ref().err()) else {
            return self.check_still_stopped(group).await;
        };
        let outcome = format!("{} of {} partitions were changed", results.iter().flatten().count(), commits.len());
        Err(match error.code {
            ErrorCode::UnknownMemberId => Error::Clash(format!("a member has joined the group meanwhile; {outcome}")),
            ErrorCode::GroupAuthorizationFailed | ErrorCode::TopicAuthorizationFailed => {
                Error::Forbidden(format!("{error}; grant Read on the group and its topics; {outcome}"))
            }
            _ => Error::NotCommitted(format!("the commit failed: {}; {outcome}", error.with_advice())),
        })
    }

    async fn write_to_zookeeper(
        &self,
        group: &Arc<str>,
        moves: &[Move],
        before: &BTreeMap<TopicPartition, StoredOffset>,
    ) -> Result<(), Error> {
        let directory = self.observer.directory().await?.expect("the offsets were read from there");
        for (written, Move { name, to, .. }) in moves.iter().enumerate() {
            directory.set_offset(group, name, *to, before.get(name).copied()).await.map_err(|problem| {
                Error::NotCommitted(format!(
                    "{problem}; {written} of {} partitions were moved in ZooKeeper",
                    moves.len()
                ))
            })?;
        }
        self.check_still_stopped(group).await
    }

    async fn check_still_stopped(&self, group: &Arc<str>) -> Result<(), Error> {
        if self.observer.ensemble.is_some() && !self.observer.members(group).await?.is_empty() {
            let message = "a member has joined the group meanwhile, and may have started from the old offsets";
            return Err(Error::NotCommitted(message.into()));
        }
        Ok(())
    }
}
