//! The last commits of one group for one partition, and the last ends of a partition.

use std::{collections::VecDeque, sync::Arc};

use super::{Rules, ages::Written, millis};
use crate::{
    checkpoint::{Checkpoint, Counts, Hold, Trouble},
    model::GroupMember,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The next offset to read.
    pub offset: i64,
    /// How many offsets above it its checkpoint counts as done.
    pub done: i64,
    pub time_ms: i64,
    pub observed_ms: i64,
    /// None for a commit that was made before we looked.
    pub lag: Option<i64>,
}

/// Where a commit stands among those from its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Its offset in `__consumer_offsets`.
    Log(i64),
    Zxid(i64),
    Polled,
}

/// What a checkpoint says that can be understood without reading the topic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outline {
    pub counts: Counts,
    pub paused: bool,
    /// When the first of the blocked records is to be tried again. None if they are all parked.
    pub next_try_ms: Option<i64>,
}

impl Outline {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let Checkpoint { troubles, done, counts, .. } = checkpoint;
        let due = |trouble: &Trouble| match trouble.hold {
            Some(Hold::Parked) => None,
            Some(Hold::Backoff { seconds } | Hold::NotNow { seconds }) => {
                Some((checkpoint.written_at_s.saturating_add(seconds.into()) as i64).saturating_mul(1000))
            }
            None => Some(0),
        };
        // The next owner tries at once what the checkpoint had no room for.
        let has_unlisted = counts.blocked > 0 && troubles.len() < done.lanes.len().max(1);
        let leading = troubles.iter().take(if counts.blocks_all { 1 } else { usize::MAX });
        let next_try_ms = leading.filter_map(due).chain(has_unlisted.then_some(0)).min();
        Self { counts: *counts, paused: checkpoint.paused_at_ms.is_some(), next_try_ms }
    }
}

#[derive(Default)]
pub struct Window {
    /// Oldest first.
    pub entries: VecDeque<Entry>,
    /// Of the last commit. Its entry may bear an earlier time.
    last: Option<(Order, i64)>,
    in_kafka: bool,
    /// Of the last commit.
    pub outline: Outline,
    /// When the record at a recent commit's offset was written.
    pub written: Option<Written>,
    /// Where the log began at the last look. It is looked up only while records are blocked.
    pub log_start: i64,
    /// Without its partitions.
    pub owner: Option<Arc<GroupMember>>,
}

impl Window {
    /// Whether such a commit is later than the last.
    pub fn would_take(&self, order: Order, time_ms: i64) -> bool {
        match (self.last, order) {
            (None, _) => true,
            (Some((Order::Log(last), _)), Order::Log(new)) | (Some((Order::Zxid(last), _)), Order::Zxid(new)) => {
                new > last
            }
            // A clock that is set back must not stop the polls from counting.
            (Some((Order::Polled, _)), Order::Polled) => true,
            (Some((_, last_ms)), _) => time_ms > last_ms,
        }
    }

    pub fn is_from_zookeeper_alone(&self) -> bool {
        !self.in_kafka
    }

    /// Returns false if a later commit is already here.
    pub fn add(&mut self, entry: Entry, order: Order, rules: &Rules) -> bool {
        self.in_kafka |= !matches!(order, Order::Zxid(_));
        if !self.would_take(order, entry.time_ms) {
            return false;
        }
        self.last = Some((order, entry.time_ms));
        match self.entries.back_mut() {
            // It keeps its time, or a fast committer would never get a second entry.
            Some(newest) if entry.time_ms.saturating_sub(newest.time_ms) < millis(rules.min_distance) => {
                *newest = Entry { time_ms: newest.time_ms, ..entry };
            }
            _ => push(&mut self.entries, entry, rules.intervals),
        }
        true
    }
}

/// A figure as it was at each of the last samples.
#[derive(Clone, Default)]
pub struct Samples {
    /// Times and values, oldest first.
    pub points: VecDeque<(i64, i64)>,
    /// When the last was taken. Its point may bear an earlier time.
    pub taken_ms: i64,
}

impl Samples {
    pub fn add(&mut self, value: i64, now_ms: i64, capacity: usize, rules: &Rules) {
        self.taken_ms = now_ms;
        // Or someone who asks often would erase the history.
        match self.points.back_mut() {
            Some((then, last)) if now_ms - *then < millis(rules.offset_refresh) / 2 => *last = value,
            _ => push(&mut self.points, (now_ms, value), capacity),
        }
    }

    pub fn newest(&self) -> Option<i64> {
        self.points.back().map(|&(_, value)| value)
    }
}

fn push<T>(ring: &mut VecDeque<T>, value: T, capacity: usize) {
    if ring.len() == capacity {
        ring.pop_front();
    }
    ring.reserve_exact(capacity - ring.len());
    ring.push_back(value);
}
