//! Seeing and steering a sidecar. It joins what the subscriptions know with what the cluster says of their groups.

mod catalog;
mod operator;
mod sampler;
mod seek;
mod stopped;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub use catalog::{GroupListing, TopicListing};
pub use operator::{Paused, Records, Wanted};
pub use seek::{Seek, Sought, Target};
use tokio::time::timeout;

use crate::{
    delivery::Scope,
    error::Error,
    group::Coordination,
    lag::{Delay, LookupError, Observer, Rules, now_ms},
    model::{Code, TopicPartition},
    push,
    subscription::{Idle, PartitionSnapshot, Snapshot, Spec, Subscriptions, age},
};

/// Status is wanted most when brokers do not answer, so it waits no longer than this for them.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Selector {
    pub group: Arc<str>,
    pub scope: Scope,
    /// Of a stopped group, it takes in only the topics of named subscriptions.
    pub only_named: bool,
}

pub struct Status {
    pub brokers: String,
    /// None while nothing needs them.
    pub brokers_reachable: Option<bool>,
    pub buffered_bytes: usize,
    pub memory_budget: usize,
    /// Open streams and waiting Pulls.
    pub streams: usize,
    pub subscriptions: Vec<Snapshot>,
    pub idle: Vec<Idle>,
    pub endpoints: Vec<push::Report>,
    /// By group, as its last sample found them.
    delays: BTreeMap<Arc<str>, BTreeMap<TopicPartition, Delay>>,
    /// Some partition's end is that of the last sample.
    pub ends_are_old: bool,
}

impl Status {
    /// The partition knows the age of a record that it has fetched, and the samples tell the rest.
    pub fn delay(&self, group: &str, partition: &PartitionSnapshot) -> Delay {
        if partition.backlog() == Some(0) {
            return if self.brokers_reachable == Some(false) { Delay::default() } else { Delay::NONE };
        }
        let sampled = self.delays.get(group).and_then(|all| all.get(&partition.name)).copied().unwrap_or_default();
        let fetched = partition.report.as_ref().and_then(|report| report.blocking.as_ref()).and_then(age);
        Delay { oldest_age: fetched, ..Delay::default() }.or(sampled)
    }
}

pub struct Admin {
    pub subscriptions: Arc<Subscriptions>,
    pub observer: Observer,
    endpoints: Vec<push::Reporter>,
    /// The groups whose lag was asked for, and when.
    asked: Mutex<BTreeMap<Arc<str>, Instant>>,
    /// Whether a broker answered the last sample. None while no group is sampled.
    samples_reach_brokers: Mutex<Option<bool>>,
}

impl From<LookupError> for Error {
    fn from(trouble: LookupError) -> Self {
        match trouble {
            LookupError::Forbidden(message) => Self::Forbidden(message),
            LookupError::Unsupported(message) | LookupError::Unreachable(message) => Self::Unreachable(message),
        }
    }
}

impl Admin {
    pub fn new(subscriptions: Arc<Subscriptions>, endpoints: Vec<push::Reporter>, rules: Rules) -> Self {
        let settings = subscriptions.settings();
        let ensemble = match &settings.coordination {
            Coordination::Zookeeper(zookeeper) => Some(zookeeper.ensemble.clone()),
            Coordination::Brokers => None,
        };
        Self {
            observer: Observer::new(settings.cluster.clone(), ensemble, rules),
            subscriptions,
            endpoints,
            asked: Mutex::default(),
            samples_reach_brokers: Mutex::default(),
        }
    }

    /// With the end offsets of the last sample. It asks no broker.
    pub async fn status(&self) -> Status {
        let mut subscriptions: Vec<_> =
            self.subscriptions.running().await.into_iter().map(|(_, snapshot)| snapshot).collect();
        let reaches = |subscription: &Snapshot| {
            subscription.conditions.iter().all(|notice| notice.code != Code::BrokersUnreachable)
        };
        let mut store = self.observer.store();
        // A subscription finds out some seconds before the next sample fails.
        subscriptions.iter().filter(|it| !reaches(it)).for_each(|it| store.note_failed(&it.spec.group));
        for partition in subscriptions.iter_mut().flat_map(|subscription| &mut subscription.partitions) {
            partition.set_end(store.end(&partition.name));
        }
        let mut delays = BTreeMap::new();
        for report in subscriptions.iter().filter_map(|it| store.report(&it.spec.group, now_ms())) {
            let each =
                report.partitions.iter().map(|it| (TopicPartition::new(it.topic.clone(), it.partition), it.delay));
            delays.insert(report.group.clone(), each.collect());
        }
        let idle = self.subscriptions.idle();
        let sampled = self.samples_reach_brokers().filter(|_| !idle.is_empty());
        let settings = self.subscriptions.settings();
        Status {
            brokers: settings.cluster.brokers.clone(),
            brokers_reachable: subscriptions.iter().map(reaches).min().or(sampled),
            buffered_bytes: self.subscriptions.budget().used(),
            memory_budget: settings.memory_budget,
            streams: self.subscriptions.streams(),
            ends_are_old: true,
            subscriptions,
            idle,
            endpoints: self.endpoints.iter().map(push::Reporter::report).collect(),
            delays,
        }
    }

    /// Of one group if it is given, and with the ends as they are now.
    pub async fn fresh_status(&self, group: Option<&str>, scope: &Scope) -> Status {
        let mut status = self.status().await;
        let is_asked = |spec: &Spec| {
            group.is_none_or(|group| *spec.group == *group)
                && scope.topic.as_ref().is_none_or(|topic| spec.topics.includes(topic))
        };
        status.subscriptions.retain(|snapshot| is_asked(&snapshot.spec));
        status.idle.retain(|idle| is_asked(&idle.spec));
        status.endpoints.retain(|endpoint| group.is_none_or(|group| *endpoint.group == *group));
        for snapshot in &mut status.subscriptions {
            snapshot.partitions.retain(|partition| scope.includes(&partition.name));
        }
        let partitions = status.subscriptions.iter().flat_map(|subscription| &subscription.partitions);
        let mut names: Vec<_> = partitions.map(|partition| partition.name.clone()).collect();
        names.sort_unstable();
        names.dedup();
        status.ends_are_old = !names.is_empty();
        if !names.is_empty()
            && status.brokers_reachable == Some(true)
            && let Ok(Ok(ends)) = timeout(PATIENCE, self.observer.ends_of(names.clone())).await
        {
            status.ends_are_old = names.iter().any(|name| !ends.contains_key(name));
            for partition in status.subscriptions.iter_mut().flat_map(|subscription| &mut subscription.partitions) {
                partition.set_end(ends.get(&partition.name).copied().or(partition.end));
            }
        }
        status
    }
}
