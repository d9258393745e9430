//! The last commits of one group for one partition, and the last ends of a partition.

use std::{collections::VecDeque, sync::Arc};

use super::{Rules, ages::Written, millis};
use crate::{checkpoint::Counts, model::GroupMember};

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
