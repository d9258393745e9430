//! Finds the subscriptions and partitions that a selector means; pauses them, and retries or skips their records.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::timeout;

use super::{Admin, PATIENCE, Selector};
use crate::{
    delivery::{RecordReport, Scope},
    model::{GroupMember, Selection, TopicPartition},
    subscription::{Confirmation, Error, Running, Snapshot},
};

/// A subscription, with only its selected partitions.
pub type Selected = (Running, Snapshot);

impl Admin {
    /// Never empty. With a partition, the scope that it returns has a topic, and the subscription has that partition.
    pub(super) async fn select(&self, selector: &Selector) -> Result<(Scope, Vec<Selected>), Error> {
        self.find(selector, true).await
    }

    async fn find(
        &self,
        Selector { group, scope }: &Selector,
        must_own: bool,
    ) -> Result<(Scope, Vec<Selected>), Error> {
        let mut selected = self.registry.running().await;
        let others: BTreeSet<_> = selected.iter().map(|(_, snapshot)| snapshot.spec.group.clone()).collect();
        selected.retain(|(_, Snapshot { spec, .. })| {
            spec.group == *group && scope.topic.as_ref().is_none_or(|topic| spec.topics.includes(topic))
        });
        let mut scope = scope.clone();
        if scope.partition.is_some() && scope.topic.is_none() && !selected.is_empty() {
            scope.topic = Some(sole_topic(&selected)?);
        }
        selected
            .iter_mut()
            .for_each(|(_, snapshot)| snapshot.partitions.retain(|partition| scope.includes(&partition.name)));

        if let Some((topic, partition)) = scope.topic.clone().zip(scope.partition).filter(|_| must_own) {
            let subscribed = !selected.is_empty();
            selected.retain(|(_, snapshot)| !snapshot.partitions.is_empty());
            if selected.is_empty() {
                let name = TopicPartition { topic, partition };
                let members = self.members(group).await;
                let owner = members.iter().flatten().find(|member| member.partitions.contains(&name));
                let whose = match (owner, &members) {
                    (Some(GroupMember { id, host, .. }), _) => {
                        Some(format!("the member {id:?} on the host {host:?} has it"))
                    }
                    (None, _) if !subscribed => None,
                    (None, Some(_)) => Some("no member of the group has it now".into()),
                    (None, None) => Some("the brokers do not say who has it".into()),
                };
                if let Some(whose) = whose {
                    return Err(Error::Clash(format!("{name} is not this sidecar's: {whose}")));
                }
            }
        }
        if selected.is_empty() {
            let of_topic = scope.topic.map(|topic| format!(" to the topic {topic}")).unwrap_or_default();
            return Err(Error::NotFound(format!(
                "this sidecar has no subscription of the group {group:?}{of_topic}; one runs only while a client is \
                 attached, and the groups that have one are {others:?}"
            )));
        }
        Ok((scope, selected))
    }

    pub(super) async fn members(&self, group: &Arc<str>) -> Option<Vec<GroupMember>> {
        timeout(PATIENCE * 2, self.observer.members(group)).await.ok()?.ok()
    }

    /// Returns the selected partitions that this sidecar has now. It holds for the others too, should they come.
    pub async fn set_paused(&self, selector: &Selector, paused: bool) -> Result<Vec<TopicPartition>, Error> {
        let (scope, selected) = self.find(selector, false).await?;
        let mut names = Vec::new();
        for (running, snapshot) in selected {
            let mut scope = scope.clone();
            // Its only topic is all of it.
            scope.topic.take_if(|_| {
                scope.partition.is_none()
                    && matches!(&snapshot.spec.topics, Selection::Named(topics) if topics.len() == 1)
            });
            running.with(move |task| task.set_paused(scope, paused)).await?;
            names.extend(snapshot.partitions.into_iter().map(|partition| partition.name));
        }
        if names.is_empty()
            && scope.partition.is_some()
            && let Err(Error::Clash(whose)) = self.select(selector).await
        {
            return Err(Error::Clash(format!("{whose}; this will hold here if the partition comes")));
        }
        Ok(names)
    }

    async fn select_one(&self, selector: &Selector) -> Result<(Running, TopicPartition), Error> {
        let (running, mut snapshot) = self.select(selector).await?.1.remove(0);
        Ok((running, snapshot.partitions.remove(0).name))
    }

    /// The selector must have a partition, as for `skip`.
    pub async fn retry(&self, selector: &Selector, offset: i64) -> Result<(TopicPartition, RecordReport), Error> {
        let (running, name) = self.select_one(selector).await?;
        running.with(move |task| task.retry(&name, offset).map(|record| (name, record))).await?
    }

    pub async fn skip(
        &self,
        selector: &Selector,
        offset: i64,
        dry_run: bool,
    ) -> Result<(TopicPartition, RecordReport), Error> {
        let (running, name) = self.select_one(selector).await?;
        let target = name.clone();
        let (record, confirmation) = running.with(move |task| task.skip(&target, offset, dry_run)).await??;
        confirm(confirmation, "the record is skipped").await?;
        Ok((name, record))
    }
}

pub(super) async fn confirm(confirmation: Option<Confirmation>, done: &str) -> Result<(), Error> {
    let Some(confirmation) = confirmation else { return Ok(()) };
    confirmation.await.ok().and_then(Result::ok).ok_or_else(|| {
        Error::NotCommitted(format!("{done}, but no commit has confirmed that, so a restart or a rebalance would undo it; see `outrigger status`"))
    })
}

fn sole_topic(selected: &[Selected]) -> Result<Arc<str>, Error> {
    let mut topics = BTreeSet::new();
    for (_, Snapshot { spec, .. }) in selected {
        match &spec.topics {
            Selection::Named(names) => topics.extend(names.iter().cloned().map(Some)),
            Selection::Pattern { .. } => drop(topics.insert(None)),
        }
    }
    let sole = topics.first().filter(|_| topics.len() == 1).cloned().flatten();
    sole.ok_or_else(|| {
        Error::Invalid("topic: the group reads several topics; say which one the partition is of".into())
    })
}
