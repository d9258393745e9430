//! Samples the lag of this sidecar's groups, idle ones included, and of those that were asked about.

use std::{
    collections::BTreeMap,
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use tokio::time::{MissedTickBehavior, interval_at};
use tracing::debug;

use super::{Admin, PATIENCE};
use crate::{
    lag::{LookupError, now_ms},
    model::TopicPartition,
};

/// A group that was asked about is sampled for this long, so that a later question gets a verdict.
const INTEREST: Duration = Duration::from_secs(15 * 60);
const MAX_ASKED: usize = 100;

impl Admin {
    fn asked(&self) -> MutexGuard<'_, BTreeMap<Arc<str>, Instant>> {
        self.asked.lock().expect("a panic ends the process")
    }

    pub(super) fn samples_reach_brokers(&self) -> MutexGuard<'_, Option<bool>> {
        self.samples_reach_brokers.lock().expect("a panic ends the process")
    }

    /// With the partitions that this sidecar has.
    async fn own_groups(&self) -> BTreeMap<Arc<str>, Vec<TopicPartition>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (_, snapshot) in self.subscriptions.running().await {
            groups.entry(snapshot.spec.group).or_default().extend(snapshot.partitions.into_iter().map(|p| p.name));
        }
        for idle in self.subscriptions.idle() {
            groups.entry(idle.spec.group).or_default();
        }
        groups
    }

    pub async fn keep_sampling(self: Arc<Self>) {
        let period = self.observer.store().rules.offset_refresh;
        let mut rounds = interval_at((Instant::now() + period).into(), period);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            let mut groups = self.own_groups().await;
            self.asked().retain(|_, at| at.elapsed() < INTEREST);
            for group in self.asked().keys() {
                groups.entry(group.clone()).or_default();
            }
            {
                let mut store = self.observer.store();
                store.retain_groups(now_ms(), |group| groups.contains_key(group));
                store.drop_unread_topics();
            }
            if groups.is_empty() {
                self.observer.rest().await;
                *self.samples_reach_brokers() = None;
            }
            for (group, own) in groups {
                // The group's figures are then marked as old, and a running subscription has a notice of the cause.
                if let Err(trouble) = self.sample(&group, own).await {
                    debug!(?group, %trouble, "cannot sample the lag");
                }
            }
            self.observer.find_ages(None, period.max(PATIENCE)).await;
        }
    }

    async fn sample(&self, group: &Arc<str>, own: Vec<TopicPartition>) -> Result<(), LookupError> {
        let result = self.observer.sample(group, own).await;
        // A failure in ZooKeeper comes before any broker is asked.
        let was_asked = self.observer.ensemble.is_none() || result.is_ok();
        *self.samples_reach_brokers() = was_asked.then(|| self.observer.client.has_answered());
        if result.is_ok() && self.observer.store().report(group, now_ms()).is_none() {
            self.subscriptions.forget_idle(group);
        }
        result
    }

    /// Takes a sample now, so that the observer's store has the group's figures.
    pub async fn sample_now(&self, group: &Arc<str>) -> Result<(), LookupError> {
        {
            let mut asked = self.asked();
            asked.insert(group.clone(), Instant::now());
            if asked.len() > MAX_ASKED {
                let oldest = asked.values().min().copied();
                asked.retain(|_, at| Some(*at) != oldest);
            }
        }
        let own = self.own_groups().await.remove(group).unwrap_or_default();
        self.sample(group, own).await?;
        self.observer.find_ages(Some(group), PATIENCE * 2).await;
        Ok(())
    }
}
