//! Finds the subscriptions and partitions that a selector means; steers them, and retries, skips or rejects their records.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{Admin, PATIENCE, Selector};
use crate::{
    delivery::{BreakerReport, LimitChange, LimitReport, Ordering, Scope},
    error::Error,
    model::{GroupMember, Selection, TopicPartition},
    subscription::{Confirmation, Found, Running, Snapshot, Target},
};

/// A subscription, with only its selected partitions.
pub type Selected = (Running, Snapshot);

/// One record, as an operator names it. The selector has a partition.
pub struct Wanted {
    pub selector: Selector,
    pub offset: i64,
    pub take_back: bool,
}

/// The records that a retry or a skip is for.
pub enum Records {
    One(Wanted),
    /// Those that block this key, or with None all that block a lane.
    Blocking(Selector, Option<Arc<str>>),
}

/// The selected partitions that this sidecar has.
#[derive(Default)]
pub struct Paused {
    pub partitions: Vec<TopicPartition>,
    pub not_stored: Vec<TopicPartition>,
    /// The group has no members, and these are all of its selected partitions.
    pub stopped: bool,
}

impl Admin {
    /// Never empty. With a partition, the scope that it returns has a topic, and the subscription has that partition.
    pub(super) async fn select(&self, selector: &Selector) -> Result<(Scope, Vec<Selected>), Error> {
        let (scope, mut selected) = self.find(selector).await?;
        if let Some(clash) = self.disowned(&selector.group, &scope, &selected).await {
            return Err(Error::Clash(clash));
        }
        selected.retain(|(_, snapshot)| scope.partition.is_none() || !snapshot.partitions.is_empty());
        if selected.is_empty() {
            return Err(self.not_found(selector, "").await);
        }
        Ok((scope, selected))
    }

    pub(super) async fn find(&self, Selector { group, scope, .. }: &Selector) -> Result<(Scope, Vec<Selected>), Error> {
        let mut selected = self.subscriptions.running().await;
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
        Ok((scope, selected))
    }

    /// If the scope is one partition that this sidecar lacks, says who has it.
    async fn disowned(&self, group: &Arc<str>, scope: &Scope, selected: &[Selected]) -> Option<String> {
        let name = TopicPartition { topic: scope.topic.clone()?, partition: scope.partition? };
        if selected.iter().any(|(_, snapshot)| !snapshot.partitions.is_empty()) {
            return None;
        }
        let members = self.members(group).await;
        let owner = members.iter().flatten().find(|member| member.partitions.contains(&name));
        let whose = match (owner, &members) {
            (Some(owner), _) => format!("the member {:?} on the host {:?} has it", owner.id, owner.address()),
            (None, _) if selected.is_empty() => return None,
            (None, Some(_)) => "no member of the group has it now".into(),
            (None, None) => "the brokers do not say who has it".into(),
        };
        Some(format!("{name} is not this sidecar's: {whose}"))
    }

    /// `more` continues the message.
    pub(super) async fn not_found(&self, Selector { group, scope, .. }: &Selector, more: &str) -> Error {
        let others: BTreeSet<_> = self.subscriptions.running().await.into_iter().map(|(_, it)| it.spec.group).collect();
        let of_topic = scope.topic.as_ref().map(|topic| format!(" to the topic {topic}")).unwrap_or_default();
        Error::NotFound(format!(
            "this sidecar has no subscription of the group {group:?}{of_topic}; one runs only while a client is \
             attached, and the groups that have one are {others:?}{more}"
        ))
    }

    pub(super) async fn members(&self, group: &Arc<str>) -> Option<Vec<GroupMember>> {
        timeout(PATIENCE * 2, self.observer.members(group)).await.ok()?.ok()
    }

    /// It holds for the partitions that this sidecar lacks too, should they come.
    pub async fn set_paused(&self, selector: &Selector, paused: bool) -> Result<Paused, Error> {
        if self.is_absent(selector).await? {
            return self.pause_stopped(selector, paused).await;
        }
        let (scope, selected) = self.find(selector).await?;
        if selected.is_empty() {
            return Err(self.not_found(selector, "").await);
        }
        let mut pending = Vec::new();
        for (running, snapshot) in &selected {
            let mut scope = scope.clone();
            // Its only topic is all of it.
            scope.topic.take_if(|_| {
                scope.partition.is_none()
                    && matches!(&snapshot.spec.topics, Selection::Named(topics) if topics.len() == 1)
            });
            let asked = scope.clone();
            let begun = running.with(move |task| (task.is_locating(&asked), task.set_paused(asked, paused))).await?;
            pending.push((running, scope, begun));
        }
        if let Some(whose) = self.disowned(&selector.group, &scope, &selected).await {
            return Err(Error::Clash(format!("{whose}; this will hold here if the partition comes")));
        }
        let done = if paused { "this sidecar is paused" } else { "this sidecar has resumed" };
        for (running, scope, (is_locating, mut confirmation)) in pending {
            if is_locating {
                let located = timeout(PATIENCE * 3, await_located(running, &scope)).await;
                located.map_err(|_| unconfirmed(done))??;
                confirmation = running.with(move |task| task.set_paused(scope, paused)).await?;
            }
            confirm(Some(confirmation), done).await?;
        }
        let mut answer = Paused::default();
        for partition in self.find(selector).await?.1.into_iter().flat_map(|(_, snapshot)| snapshot.partitions) {
            match (paused, partition.report.is_some_and(|report| report.is_pause_stored)) {
                (true, false) => answer.not_stored.push(partition.name.clone()),
                (false, true) => return Err(unconfirmed(done)),
                _ => {}
            }
            answer.partitions.push(partition.name);
        }
        Ok(answer)
    }

    /// With None, the clients' limits hold again.
    pub async fn change_limits(
        &self,
        selector: &Selector,
        change: Option<LimitChange>,
    ) -> Result<Vec<LimitReport>, Error> {
        let (_, selected) = self.select(selector).await?;
        let is_keyed = |(_, snapshot): &Selected| matches!(snapshot.spec.policy.ordering, Ordering::Key { .. });
        if change.is_some_and(|change| change.per_key.flatten().is_some()) && !selected.iter().all(is_keyed) {
            return Err(Error::Clash("max_rate_per_key needs a subscription with key ordering; use max_rate".into()));
        }
        let mut reports = Vec::new();
        for (running, _) in selected {
            reports.push(running.with(move |task| task.change_limits(change)).await?);
        }
        Ok(reports)
    }

    /// With None, it is on again.
    pub async fn switch_breaker_off(
        &self,
        selector: &Selector,
        time: Option<Duration>,
    ) -> Result<Vec<BreakerReport>, Error> {
        let mut reports = Vec::new();
        for (running, _) in self.select(selector).await?.1 {
            reports.push(running.with(move |task| task.switch_breaker_off(time)).await?);
        }
        Ok(reports)
    }

    async fn select_one(&self, Wanted { selector, offset, take_back }: Wanted) -> Result<(Running, Target), Error> {
        let (running, mut snapshot) = self.select(&selector).await?.1.remove(0);
        Ok((running, Target { name: snapshot.partitions.remove(0).name, offset, take_back }))
    }

    pub async fn retry(&self, records: Records) -> Result<Vec<Found>, Error> {
        let (selector, key) = match records {
            Records::One(wanted) => {
                let (running, target) = self.select_one(wanted).await?;
                return Ok(vec![running.with(move |task| task.retry(&target)).await??]);
            }
            Records::Blocking(selector, key) => (selector, key),
        };
        let ((scope, selected), mut found) = (self.select(&selector).await?, Vec::new());
        for (running, _) in selected {
            let (scope, key) = (scope.clone(), key.clone());
            found.extend(running.with(move |task| task.retry_blocked(&scope, key.as_deref())).await??);
        }
        found_for(key.as_deref(), found)
    }

    pub async fn reject(&self, wanted: Wanted, reason: Arc<str>, same_schema: bool) -> Result<Found, Error> {
        let (running, target) = self.select_one(wanted).await?;
        running.with(move |task| task.reject(&target, reason, same_schema)).await?
    }

    pub async fn skip(&self, records: Records, dry_run: bool) -> Result<Vec<Found>, Error> {
        let (selector, key) = match records {
            Records::One(wanted) => {
                let (running, target) = self.select_one(wanted).await?;
                let (found, confirmation) = running.with(move |task| task.skip(&target, dry_run)).await??;
                return confirm(confirmation, "the record is skipped").await.map(|()| vec![found]);
            }
            Records::Blocking(selector, key) => (selector, key),
        };
        let ((scope, selected), mut all) = (self.select(&selector).await?, Vec::new());
        for (running, _) in selected {
            let (scope, key) = (scope.clone(), key.clone());
            let (found, confirmation) =
                running.with(move |task| task.skip_blocked(&scope, key.as_deref(), dry_run)).await??;
            all.extend(found);
            confirm(confirmation, &format!("{} records are skipped", all.len())).await?;
        }
        found_for(key.as_deref(), all)
    }
}

async fn await_located(running: &Running, scope: &Scope) -> Result<(), Error> {
    loop {
        let scope = scope.clone();
        if !running.with(move |task| task.is_locating(&scope)).await? {
            return Ok(());
        }
        sleep(Duration::from_millis(20)).await;
    }
}

fn found_for(key: Option<&str>, found: Vec<Found>) -> Result<Vec<Found>, Error> {
    if key.is_some() && found.is_empty() {
        return Err(Error::NotFound(
            "no record of that key is blocked in the selected partitions of this sidecar; `outrigger status` lists those \
             that are"
                .into(),
        ));
    }
    Ok(found)
}

fn unconfirmed(done: &str) -> Error {
    Error::NotCommitted(format!(
        "{done}, but no commit has confirmed that, so a restart or a rebalance would undo it; see `outrigger status`"
    ))
}

pub(super) async fn confirm(confirmation: Option<Confirmation>, done: &str) -> Result<(), Error> {
    let Some(confirmation) = confirmation else { return Ok(()) };
    confirmation.await.ok().and_then(Result::ok).ok_or_else(|| unconfirmed(done))
}

fn sole_topic(selected: &[Selected]) -> Result<Arc<str>, Error> {
    let mut topics = BTreeSet::new();
    for (_, Snapshot { spec, .. }) in selected {
        match &spec.topics {
            Selection::Named(names) => topics.extend(names.iter().cloned().map(Some)),
            Selection::Pattern { .. } => topics.extend([None]),
        }
    }
    let sole = if topics.len() == 1 { topics.pop_first().flatten() } else { None };
    sole.ok_or_else(|| {
        Error::Invalid("topic: the group reads several topics; say which one the partition is of".into())
    })
}
