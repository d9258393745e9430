//! Seeing and steering a sidecar. It joins what the subscriptions know with what the cluster says of their groups.

mod operator;
mod sampler;
mod seek;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub use operator::{Records, Wanted};
pub use seek::{Seek, Sought, Target};
use tokio::time::timeout;

use crate::{
    delivery::Scope,
    error::Error,
    group::Coordination,
    lag::{LookupError, Observer, Rules},
    model::Code,
    subscription::{Snapshot, Subscriptions},
};

/// Status is wanted most when brokers do not answer, so it waits no longer than this for them.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Selector {
    pub group: Arc<str>,
    pub scope: Scope,
}

pub struct Status {
    pub brokers: String,
    /// None while no subscription runs.
    pub brokers_reachable: Option<bool>,
    pub buffered_bytes: usize,
    pub memory_budget: usize,
    /// Open streams and waiting Pulls.
    pub streams: usize,
    pub subscriptions: Vec<Snapshot>,
    /// Some partition's end is that of the last sample.
    pub ends_are_old: bool,
}

pub struct Admin {
    pub subscriptions: Arc<Subscriptions>,
    pub observer: Observer,
    /// The groups whose lag was asked for, and when.
    asked: Mutex<BTreeMap<Arc<str>, Instant>>,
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
    pub fn new(subscriptions: Arc<Subscriptions>, rules: Rules) -> Self {
        let settings = subscriptions.settings();
        let ensemble = match &settings.coordination {
            Coordination::Zookeeper(zookeeper) => Some(zookeeper.ensemble.clone()),
            Coordination::Brokers => None,
        };
        Self {
            observer: Observer::new(settings.cluster.clone(), ensemble, rules),
            subscriptions,
            asked: Mutex::default(),
        }
    }

    /// With the end offsets of the last sample. It asks no broker.
    pub async fn status(&self) -> Status {
        let mut subscriptions: Vec<_> =
            self.subscriptions.running().await.into_iter().map(|(_, snapshot)| snapshot).collect();
        let store = self.observer.store();
        for partition in subscriptions.iter_mut().flat_map(|subscription| &mut subscription.partitions) {
            partition.set_end(store.end(&partition.name));
        }
        let reaches = |subscription: &Snapshot| {
            subscription.conditions.iter().all(|notice| notice.code != Code::BrokersUnreachable)
        };
        let settings = self.subscriptions.settings();
        Status {
            brokers: settings.cluster.brokers.clone(),
            brokers_reachable: subscriptions.iter().map(reaches).min(),
            buffered_bytes: self.subscriptions.budget().used(),
            memory_budget: settings.memory_budget,
            streams: self.subscriptions.streams(),
            ends_are_old: true,
            subscriptions,
        }
    }

    /// Of one group if it is given, and with the ends as they are now.
    pub async fn fresh_status(&self, group: Option<&str>, scope: &Scope) -> Status {
        let mut status = self.status().await;
        status.subscriptions.retain(|Snapshot { spec, .. }| {
            group.is_none_or(|group| *spec.group == *group)
                && scope.topic.as_ref().is_none_or(|topic| spec.topics.includes(topic))
        });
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
