//! Asks Kafka and ZooKeeper about groups and topics, and keeps the answers in a store.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use futures_util::future::join_all;

use super::{
    Rules, Store, now_ms,
    store::Commit,
    window::{Order, Outline},
};
use crate::{
    checkpoint::{LogIdentity, Reading},
    group::zookeeper::{Directory, Ensemble, StoredOffset},
    kafka,
    kafka::{Client, Cluster, Edge, ErrorCode, Layout},
    model::{Committed, GroupMember, Notice, TopicId, TopicPartition},
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{0}")]
    Forbidden(String),
    /// The embedded broker describes no groups.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Unreachable(String),
}

impl From<Notice> for LookupError {
    fn from(notice: Notice) -> Self {
        Self::Unreachable(notice.message)
    }
}

pub struct Observer {
    pub cluster: Cluster,
    pub ensemble: Option<Ensemble>,
    store: Mutex<Store>,
    /// These two connect when they are first needed.
    pub client: Client,
    directory: tokio::sync::Mutex<Option<Arc<Directory>>>,
}

/// What a group has stored.
#[derive(Default)]
pub struct Offsets {
    pub kafka: BTreeMap<TopicPartition, Committed>,
    pub zookeeper: BTreeMap<TopicPartition, StoredOffset>,
    pub cluster_id: String,
}

/// What a commit's checkpoint says of its partition. It is all zero for another consumer's.
pub fn outline(cluster_id: &str, name: &TopicPartition, offset: i64, metadata: &[u8]) -> Outline {
    if metadata.is_empty() {
        return Outline::default();
    }
    let log = LogIdentity { cluster_id: cluster_id.into(), name: name.clone(), topic_id: TopicId(0) };
    match log.read(offset, metadata) {
        Reading::Ours(checkpoint) => Outline::of(&checkpoint),
        Reading::EarlierTopic | Reading::Foreign => Outline::default(),
    }
}

impl Observer {
    pub fn new(cluster: Cluster, ensemble: Option<Ensemble>, rules: Rules) -> Self {
        // The ends that it finds are high watermarks.
        let client = Client::new(&cluster.isolated("read_uncommitted"));
        Self { cluster, ensemble, client, store: Mutex::new(Store::new(rules)), directory: None.into() }
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().expect("a panic ends the process")
    }

    /// Closes the connections, until they are needed again.
    pub async fn rest(&self) {
        self.client.disconnect();
        *self.directory.lock().await = None;
    }

    pub fn explain(&self, error: kafka::Error) -> LookupError {
        match error.code {
            ErrorCode::GroupAuthorizationFailed | ErrorCode::TopicAuthorizationFailed => {
                LookupError::Forbidden(format!("{error}; grant Describe on the group and its topics"))
            }
            ErrorCode::UnsupportedFeature => LookupError::Unsupported(error.text),
            _ => LookupError::Unreachable(format!("asking {} failed: {}", self.cluster.brokers, error.with_advice())),
        }
    }

    /// None without a ZooKeeper.
    pub async fn directory(&self) -> Result<Option<Arc<Directory>>, LookupError> {
        let Some(ensemble) = &self.ensemble else { return Ok(None) };
        let mut directory = self.directory.lock().await;
        if directory.as_ref().is_none_or(|directory| directory.has_ended()) {
            *directory = Some(Arc::new(Directory::open(ensemble).await?));
        }
        Ok(directory.clone())
    }

    pub async fn members(&self, group: &Arc<str>) -> Result<Vec<GroupMember>, LookupError> {
        self.members_of_each(std::slice::from_ref(group)).await.remove(0)
    }

    /// Of each group, those in ZooKeeper, or else those that the brokers coordinate.
    pub async fn members_of_each(&self, groups: &[Arc<str>]) -> Vec<Result<Vec<GroupMember>, LookupError>> {
        let mut found = match self.directory().await {
            Ok(Some(directory)) => join_all(groups.iter().map(async |group| Ok(directory.members(group).await?))).await,
            Ok(None) => vec![Ok(Vec::new()); groups.len()],
            Err(trouble) => return vec![Err(trouble); groups.len()],
        };
        let open = groups.iter().zip(&mut found).filter(|(_, members)| members.as_ref().is_ok_and(Vec::is_empty));
        let (names, open): (Vec<_>, Vec<_>) = open.map(|(group, members)| (group.to_string(), members)).unzip();
        for (members, described) in open.into_iter().zip(self.client.members(&names).await) {
            *members = described.map_err(|error| self.explain(error));
        }
        found
    }

    /// Looks up the partitions of these topics, or of all, and returns those that have a leader.
    pub(super) async fn refresh_topics(
        &self,
        only: Option<BTreeSet<Arc<str>>>,
    ) -> Result<Vec<TopicPartition>, LookupError> {
        let layout: Layout = self.client.layout(only.as_ref()).await.map_err(|error| self.explain(error))?;
        let mut store = self.store();
        store.retain_topics(|topic| {
            layout.contains_key(topic) || only.as_ref().is_some_and(|only| !only.contains(topic))
        });
        let mut led = Vec::new();
        for (topic, leaders) in layout.iter().filter(|(_, leaders)| !leaders.is_empty()) {
            store.set_partitions(topic, leaders.len());
            let partitions = (0..).zip(leaders).filter(|(_, has_leader)| **has_leader);
            led.extend(partitions.map(|(partition, _)| TopicPartition::new(topic.clone(), partition)));
        }
        Ok(led)
    }

    /// Stores the ends that the brokers tell, and fails if any is not among them.
    pub async fn refresh_ends(&self, names: Vec<TopicPartition>) -> Result<(), LookupError> {
        let ends = self.client.offsets(&names, Edge::Latest).await;
        let (mut store, now) = (self.store(), now_ms());
        let mut result = Ok(());
        for (name, end) in names.iter().zip(ends) {
            match end {
                Ok(end) => store.add_end(name, end, now),
                Err(error) => {
                    result = Err(LookupError::Unreachable(format!("the end of {name} is not known: {error}")))
                }
            }
        }
        result
    }

    pub async fn ends_of(&self, names: Vec<TopicPartition>) -> Result<BTreeMap<TopicPartition, i64>, LookupError> {
        let ends = self.client.offsets(&names, Edge::Latest).await;
        Ok(names.into_iter().zip(ends).filter_map(|(name, end)| Some((name, end.ok()?))).collect())
    }

    pub(super) async fn offsets_in_kafka(
        &self,
        group: &Arc<str>,
        only: Option<Vec<TopicPartition>>,
    ) -> Result<Offsets, LookupError> {
        let kafka = self.client.group_offsets(group, only.as_deref()).await.map_err(|error| self.explain(error))?;
        Ok(Offsets { kafka, cluster_id: self.client.cluster_id().await, ..Offsets::default() })
    }

    /// Takes one sample of a group, with its topics. `own` are its partitions that the caller has.
    pub async fn sample(&self, group: &Arc<str>, own: Vec<TopicPartition>) -> Result<(), LookupError> {
        self.try_to_sample(group, own).await.inspect_err(|_| self.store().note_failed(group))
    }

    async fn try_to_sample(&self, group: &Arc<str>, own: Vec<TopicPartition>) -> Result<(), LookupError> {
        let (members, only) = match self.members(group).await {
            Err(LookupError::Unsupported(_)) => {
                // The embedded broker tells only the offsets that are asked for by name.
                let mut names = BTreeSet::from_iter(own.iter().cloned());
                if let Some(report) = self.store().report(group, now_ms()) {
                    names
                        .extend(report.partitions.iter().map(|it| TopicPartition::new(it.topic.clone(), it.partition)));
                }
                let this = GroupMember { id: "this sidecar".into(), partitions: own, ..GroupMember::default() };
                (vec![this], Some(names.into_iter().collect()))
            }
            members => (members?, None),
        };
        let mut offsets = self.offsets_in_kafka(group, only).await?;
        if let Some(directory) = self.directory().await? {
            offsets.zookeeper = directory.offsets(group).await?.0;
        }
        // After the offsets, so that none is beyond its end.
        let topics = offsets.kafka.keys().chain(offsets.zookeeper.keys()).map(|name| name.topic.clone()).collect();
        let led = self.refresh_topics(Some(topics)).await?;
        // A partition that does not answer keeps its last end, and its figures are soon marked as old.
        let _ = self.refresh_ends(led).await;
        self.record(group, &offsets, &members);
        let mut store = self.store();
        store.forget(group, |topic, partition, _| !offsets.has(&TopicPartition::new(topic, partition)));
        let lacks_end = |name: &&TopicPartition| store.ends(&name.topic).is_some() && store.end(name).is_none();
        match offsets.kafka.keys().chain(offsets.zookeeper.keys()).find(lacks_end) {
            Some(name) if store.report(group, now_ms()).is_none() => {
                Err(LookupError::Unreachable(format!("no broker tells where {name} ends")))
            }
            _ => Ok(()),
        }
    }

    /// Stores polled offsets. Of a partition that has two, the further counts, as it does for a consumer.
    pub(super) fn record(&self, group: &Arc<str>, offsets: &Offsets, members: &[GroupMember]) {
        let (mut store, now) = (self.store(), now_ms());
        let owned: BTreeSet<_> = members.iter().flat_map(|member| &member.partitions).collect();
        let commit = |name: &TopicPartition, offset, time_ms, order| Commit {
            group: group.clone(),
            name: name.clone(),
            offset,
            time_ms,
            order,
            is_history: false,
            outline: Outline::default(),
        };
        for (name, committed) in &offsets.kafka {
            let offset = committed.position.offset;
            let newest = store.window(group, name).and_then(|window| window.entries.back());
            // A poll does not tell when the commit was made. So an absent consumer falls silent, and a stuck one stalls.
            let counts = owned.contains(name) || newest.is_none_or(|newest| newest.offset != offset);
            let outline = outline(&offsets.cluster_id, name, offset, &committed.metadata);
            if counts && offsets.zookeeper.get(name).is_none_or(|stored| stored.offset <= offset) {
                store.add(&Commit { outline, ..commit(name, offset, now, Order::Polled) }, now);
            } else if !counts && let Some(window) = store.window_mut(group, name) {
                // An operator may have paused or resumed it from outside.
                window.outline = outline;
            }
        }
        for (name, stored) in &offsets.zookeeper {
            let window = store.window(group, name).filter(|window| !window.entries.is_empty());
            let is_news = window.is_none_or(|window| window.would_take(Order::Zxid(stored.zxid), stored.time_ms));
            if is_news && offsets.kafka.get(name).is_none_or(|kafka| kafka.position.offset < stored.offset) {
                let commit = commit(name, stored.offset, stored.time_ms, Order::Zxid(stored.zxid));
                let is_history = window.is_none();
                store.add(&Commit { is_history, ..commit }, now);
            }
        }
        store.set_members(group, members);
        store.note_sampled(group, now);
    }
}

impl Offsets {
    pub fn has(&self, name: &TopicPartition) -> bool {
        self.kafka.contains_key(name) || self.zookeeper.contains_key(name)
    }
}
