//! All that is known of one cluster's groups. It does no IO, and time is passed in.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Entry, Rules, millis,
    window::{Order, Outline, Samples, Window},
};
use crate::model::{GroupMember, TopicPartition};

/// Commits that wait for their topic to be looked up. Past it they are dropped.
const MAX_DEFERRED: usize = 50_000;
/// Of a group's backlog, for its chart. By default they span ten minutes.
const BACKLOG_SAMPLES: usize = 60;

#[derive(Clone, Debug)]
pub struct Commit {
    pub group: Arc<str>,
    pub name: TopicPartition,
    pub offset: i64,
    pub time_ms: i64,
    pub order: Order,
    /// It was made before we looked, so its lag is not known.
    pub is_history: bool,
    pub outline: Outline,
}

/// Why a commit was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dropped {
    Filtered,
    Expired,
    Negative,
    NoEndOffset,
    OutOfOrder,
    Unreadable,
}

impl Dropped {
    pub fn as_str(self) -> &'static str {
        ["filtered", "expired", "negative", "no_end_offset", "out_of_order", "unreadable"][self as usize]
    }
}

#[derive(Default)]
pub struct Group {
    /// By partition.
    pub topics: BTreeMap<Arc<str>, Vec<Window>>,
    /// Of its latest commit.
    pub newest_ms: i64,
    /// When it was first seen.
    pub since_ms: i64,
    /// One for each time that its offsets and members were all read.
    pub backlogs: Samples,
    /// The last try to read them has failed.
    pub has_failed: bool,
}

pub struct Store {
    pub rules: Rules,
    /// The high watermarks, by partition.
    pub(super) topics: BTreeMap<Arc<str>, Vec<Samples>>,
    pub(super) groups: BTreeMap<Arc<str>, Group>,
    deferred: Vec<Commit>,
    pub dropped: BTreeMap<Dropped, u64>,
}

impl Store {
    pub fn new(rules: Rules) -> Self {
        Self { rules, topics: BTreeMap::new(), groups: BTreeMap::new(), deferred: Vec::new(), dropped: BTreeMap::new() }
    }

    pub fn set_partitions(&mut self, topic: &Arc<str>, count: usize) {
        self.topics.entry(topic.clone()).or_default().resize_with(count, Samples::default);
    }

    /// The others leave all groups too.
    pub fn retain_topics(&mut self, keep: impl Fn(&str) -> bool) {
        self.topics.retain(|topic, _| keep(topic));
        self.groups.retain(|_, group| {
            group.topics.retain(|topic, _| self.topics.contains_key(topic));
            !group.topics.is_empty()
        });
    }

    pub fn add_end(&mut self, name: &TopicPartition, offset: i64, now_ms: i64) {
        if let Some(ends) = self.topics.get_mut(&name.topic).and_then(|all| all.get_mut(name.partition as usize)) {
            ends.add(offset, now_ms, self.rules.intervals, &self.rules);
        }
    }

    pub fn end(&self, name: &TopicPartition) -> Option<i64> {
        self.topics.get(&name.topic)?.get(name.partition as usize)?.newest()
    }

    pub fn count_drop(&mut self, reason: Dropped) {
        *self.dropped.entry(reason).or_default() += 1;
    }

    pub fn add(&mut self, commit: &Commit, now_ms: i64) {
        if let Err(reason) = self.try_add(commit, now_ms) {
            self.count_drop(reason);
        }
    }

    /// For a commit that comes only once. If its topic is new to us, it waits for `take_deferred`, and this returns true.
    pub fn add_or_defer(&mut self, commit: Commit, now_ms: i64) -> bool {
        match self.try_add(&commit, now_ms) {
            Ok(()) => {}
            Err(Dropped::NoEndOffset) if !commit.is_history && self.deferred.len() < MAX_DEFERRED => {
                self.deferred.push(commit);
                return true;
            }
            Err(reason) => self.count_drop(reason),
        }
        false
    }

    pub fn take_deferred(&mut self) -> Vec<Commit> {
        std::mem::take(&mut self.deferred)
    }

    fn try_add(&mut self, commit: &Commit, now_ms: i64) -> Result<(), Dropped> {
        let Commit { group, name, offset, time_ms, .. } = commit;
        let end = match self.end(name) {
            _ if !self.rules.admits(group) => return Err(Dropped::Filtered),
            _ if self.has_expired(*time_ms, now_ms) => return Err(Dropped::Expired),
            _ if name.partition < 0 || *offset < 0 => return Err(Dropped::Negative),
            end => end.ok_or(Dropped::NoEndOffset)?,
        };
        let (topic, ends) = self.topics.get_key_value(&name.topic).expect("it has an end");
        let group = self.groups.entry(group.clone()).or_insert_with(|| Group { since_ms: now_ms, ..Group::default() });
        let windows = group.topics.entry(topic.clone()).or_default();
        windows.reserve_exact(ends.len().saturating_sub(windows.len()));
        windows.resize_with(ends.len(), Window::default);
        let window = &mut windows[name.partition as usize];
        let lag = (!commit.is_history).then(|| (end - offset).max(0));
        let done = commit.outline.counts.done.try_into().unwrap_or(i64::MAX);
        let entry = Entry { offset: *offset, done, time_ms: *time_ms, observed_ms: now_ms, lag };
        if !window.add(entry, commit.order, &self.rules) {
            return Err(Dropped::OutOfOrder);
        }
        // ZooKeeper's copy of a commit has no checkpoint.
        if !matches!(commit.order, Order::Zxid(_)) {
            window.outline = commit.outline;
        }
        group.newest_ms = group.newest_ms.max(*time_ms);
        Ok(())
    }

    fn has_expired(&self, time_ms: i64, now_ms: i64) -> bool {
        now_ms.saturating_sub(time_ms) > millis(self.rules.expire_group)
    }

    pub(super) fn group(&self, name: &str, now_ms: i64) -> Option<(&Arc<str>, &Group)> {
        self.groups.get_key_value(name).filter(|(_, group)| !self.has_expired(group.newest_ms, now_ms))
    }

    pub fn groups(&self, now_ms: i64) -> impl Iterator<Item = &Arc<str>> {
        self.groups.iter().filter(move |(_, group)| !self.has_expired(group.newest_ms, now_ms)).map(|(name, _)| name)
    }

    pub fn consumers_of(&self, topic: &str, now_ms: i64) -> impl Iterator<Item = &Arc<str>> {
        self.groups(now_ms).filter(move |group| self.groups[*group].topics.contains_key(topic))
    }

    /// Times and backlogs, oldest first.
    pub fn backlogs(&self, group: &str) -> Vec<(i64, i64)> {
        self.groups.get(group).map(|group| group.backlogs.points.iter().copied().collect()).unwrap_or_default()
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.keys()
    }

    /// By partition.
    pub fn ends(&self, topic: &str) -> Option<Vec<Option<i64>>> {
        Some(self.topics.get(topic)?.iter().map(Samples::newest).collect())
    }

    pub(super) fn window(&self, group: &str, name: &TopicPartition) -> Option<&Window> {
        self.groups.get(group)?.topics.get(&name.topic)?.get(name.partition as usize)
    }

    pub(super) fn window_mut(&mut self, group: &str, name: &TopicPartition) -> Option<&mut Window> {
        self.groups.get_mut(group)?.topics.get_mut(&name.topic)?.get_mut(name.partition as usize)
    }

    /// Some of its offsets are known only from there.
    pub(super) fn is_in_zookeeper(&self, group: &str) -> bool {
        let mut windows = self.groups.get(group).into_iter().flat_map(|group| group.topics.values().flatten());
        windows.any(|window| !window.entries.is_empty() && window.is_from_zookeeper_alone())
    }

    /// The group's offsets and members are current.
    pub fn note_sampled(&mut self, group: &str, now_ms: i64) {
        let backlog = self.report(group, now_ms).map(|report| report.summary.backlog);
        if let Some((group, backlog)) = self.groups.get_mut(group).zip(backlog) {
            group.backlogs.add(backlog, now_ms, BACKLOG_SAMPLES, &self.rules);
            group.has_failed = false;
        }
    }

    pub fn note_failed(&mut self, group: &str) {
        if let Some(group) = self.groups.get_mut(group) {
            group.has_failed = true;
        }
    }

    pub fn set_members(&mut self, group: &str, members: &[GroupMember]) {
        let Some(group) = self.groups.get_mut(group) else { return };
        group.topics.values_mut().flatten().for_each(|window| window.owner = None);
        for member in members {
            let owner = Arc::new(GroupMember { partitions: Vec::new(), ..member.clone() });
            for name in &member.partitions {
                let window = group.topics.get_mut(&name.topic).and_then(|all| all.get_mut(name.partition as usize));
                if let Some(window) = window {
                    window.owner = Some(owner.clone());
                }
            }
        }
    }

    /// Forgets a group's history of the partitions that `gone` names. A topic with none left goes, and then the group.
    pub fn forget(&mut self, group: &str, gone: impl Fn(&str, i32, &Window) -> bool) {
        let Some(found) = self.groups.get_mut(group) else { return };
        found.topics.retain(|topic, windows| {
            for (_, window) in (0..).zip(&mut *windows).filter(|(partition, window)| gone(topic, *partition, window)) {
                *window = Window::default();
            }
            windows.iter().any(|window| !window.entries.is_empty())
        });
        if found.topics.is_empty() {
            self.groups.remove(group);
        }
    }

    /// As `forget`, for one partition, without a look at the others while any is left.
    pub fn forget_partition(&mut self, group: &str, name: &TopicPartition) {
        self.deferred.retain(|commit| *commit.group != *group || commit.name != *name);
        let Some(windows) = self.groups.get_mut(group).and_then(|group| group.topics.get_mut(&name.topic)) else {
            return;
        };
        if let Some(window) = windows.get_mut(name.partition as usize) {
            *window = Window::default();
        }
        if windows.iter().rev().all(|window| window.entries.is_empty()) {
            self.forget(group, |_, _, _| false);
        }
    }

    pub fn retain_groups(&mut self, now_ms: i64, keep: impl Fn(&str) -> bool) {
        let oldest = now_ms - millis(self.rules.expire_group);
        self.groups.retain(|name, group| group.newest_ms >= oldest && keep(name));
    }

    /// Forgets the topics that no group has committed to.
    pub fn drop_unread_topics(&mut self) {
        self.topics.retain(|topic, _| self.groups.values().any(|group| group.topics.contains_key(topic)));
    }
}
