//! Lists the cluster's topics and groups.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::timeout;

use super::{Admin, PATIENCE};
use crate::{
    error::Error,
    kafka::Edge,
    lag::LookupError,
    model::{GroupMember, TopicPartition},
    subscription::Snapshot,
};

/// In one request to each coordinator.
const GROUPS_PER_DESCRIBE: usize = 100;

pub struct TopicListing {
    pub name: Arc<str>,
    pub partitions: i32,
    /// From its beginning to its end. None if a partition does not tell.
    pub offsets: Option<i64>,
}

pub struct GroupListing {
    pub name: Arc<str>,
    /// With each, whether it is this sidecar.
    pub members: Result<Vec<(GroupMember, bool)>, LookupError>,
}

impl Admin {
    pub async fn topics(&self, is_shown: impl Fn(&str) -> bool) -> Result<Vec<TopicListing>, Error> {
        let client = &self.observer.client;
        let mut counts = client.partition_counts().await.map_err(|error| self.observer.explain(error))?;
        counts.retain(|topic, _| is_shown(topic));
        let each =
            counts.iter().flat_map(|(topic, count)| (0..*count).map(|it| TopicPartition::new(topic.clone(), it)));
        let names: Vec<_> = each.collect();
        let (firsts, ends) = (client.offsets(&names, Edge::Earliest).await, client.offsets(&names, Edge::Latest).await);
        let mut lengths = firsts.into_iter().zip(ends).map(|(first, end)| Some(end.ok()? - first.ok()?));
        let listing = |(name, partitions): (Arc<str>, i32)| {
            let own: Vec<_> = lengths.by_ref().take(partitions as usize).collect();
            TopicListing { name, partitions, offsets: own.into_iter().sum() }
        };
        Ok(counts.into_iter().map(listing).collect())
    }

    pub async fn group_names(&self) -> Result<BTreeSet<Arc<str>>, Error> {
        let running = self.subscriptions.running().await.into_iter().map(|(_, snapshot)| snapshot.spec.group);
        let mut names: BTreeSet<_> = running.collect();
        if !self.observer.cluster.embedded {
            let listed = self.observer.client.groups().await.map_err(|error| self.observer.explain(error))?;
            names.extend(listed.into_iter().map(Arc::from));
        }
        if let Some(directory) = self.observer.directory().await? {
            names.extend(directory.groups().await.map_err(LookupError::from)?.into_iter().map(Arc::from));
        }
        Ok(names)
    }

    pub async fn groups(&self, names: BTreeSet<Arc<str>>) -> Vec<GroupListing> {
        let (names, mut described) = (Vec::from_iter(names), Vec::new());
        for some in names.chunks(GROUPS_PER_DESCRIBE) {
            let late = LookupError::Unreachable("the brokers did not tell its members in time".into());
            let found = timeout(PATIENCE * 2, self.observer.members_of_each(some)).await;
            described.extend(found.unwrap_or_else(|_| vec![Err(late); some.len()]));
        }
        // After the description, so that a member which has just joined knows its id.
        let mut own = Vec::new();
        for (running, snapshot) in self.subscriptions.running().await {
            own.push((running.with(|task| task.member_id()).await.ok().flatten(), snapshot));
        }
        let listing = |(name, members): (Arc<str>, Result<Vec<GroupMember>, _>)| {
            let own = own.iter().filter(|(_, snapshot)| snapshot.spec.group == name);
            let is_own = |member: &GroupMember| own.clone().any(|(id, _)| id.as_ref() == Some(&member.id));
            let members = match members {
                Err(LookupError::Unsupported(_)) => {
                    Ok(own.map(|(_, snapshot)| (sole_member(snapshot), true)).collect())
                }
                members => {
                    members.map(|all| all.into_iter().map(|it| (is_own(&it), it)).map(|(own, it)| (it, own)).collect())
                }
            };
            GroupListing { name, members }
        };
        names.into_iter().zip(described).map(listing).collect()
    }
}

/// The embedded broker describes no groups, and has no other sidecar.
fn sole_member(snapshot: &Snapshot) -> GroupMember {
    let partitions = snapshot.partitions.iter().map(|partition| partition.name.clone()).collect();
    GroupMember { id: "this sidecar".into(), partitions, ..GroupMember::default() }
}
