//! A group's verdict and figures, worked out from the store without changing it.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Entry, Status, Store, millis,
    verdict::{completeness, judge},
    window::{Ends, Outline},
};
use crate::model::GroupMember;

static NO_ENTRIES: VecDeque<Entry> = VecDeque::new();

pub struct PartitionReport<'a> {
    pub topic: &'a Arc<str>,
    pub partition: i32,
    pub status: Status,
    /// It is OK only for want of samples.
    pub undecided: bool,
    pub complete: f64,
    pub entries: &'a VecDeque<Entry>,
    pub lag: i64,
    /// The lag, less what the checkpoint counts as done.
    pub backlog: i64,
    /// The part of that which has failed or is parked, or waits behind such a record.
    pub blocked: i64,
    pub paused: bool,
    /// The offset of the record that keeps the commit below others that are done.
    pub held_back_by: Option<i64>,
    pub owner: Option<&'a GroupMember>,
    ends: &'a Ends,
}

/// A group without its partitions.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub status: Status,
    pub undecided: bool,
    /// The share of its partitions that have a full window.
    pub complete: f64,
    pub partitions: usize,
    /// How many of them are not OK.
    pub troubled: usize,
    pub lag: i64,
    pub backlog: i64,
    pub blocked: i64,
}

pub struct GroupReport<'a> {
    pub group: &'a Arc<str>,
    pub summary: Summary,
    pub partitions: Vec<PartitionReport<'a>>,
}

impl Store {
    pub fn report(&self, group: &str, now_ms: i64) -> Option<GroupReport<'_>> {
        let ((name, group), rules) = (self.group(group, now_ms)?, &self.rules);
        let time_to_fill = millis(rules.offset_refresh.max(rules.min_distance)) * (rules.intervals as i64 - 1);
        let is_new = now_ms - group.since_ms < time_to_fill;
        let mut partitions = Vec::new();
        for (topic, windows) in &group.topics {
            for (index, ends) in self.topics[topic].iter().enumerate() {
                let window = windows.get(index);
                let entries = window.map_or(&NO_ENTRIES, |window| &window.entries);
                let offset = entries.back().map(|entry| entry.offset);
                let lag = ends.newest().zip(offset).map_or(0, |(end, offset)| (end - offset).max(0));
                let lowest_end = ends.0.iter().map(|&(_, end)| end).min().unwrap_or(0);
                let (status, complete) = (judge(entries, lowest_end, lag, now_ms, rules), completeness(entries, rules));
                let Outline { counts, paused } = window.map(|window| window.outline).unwrap_or_default();
                let [done, blocked] = [counts.done, counts.blocked].map(|count| count.try_into().unwrap_or(i64::MAX));
                // The checkpoint may be newer than the end offset.
                let backlog = (lag - done).max(lag.min(1));
                partitions.push(PartitionReport {
                    topic,
                    partition: index as i32,
                    status,
                    undecided: status == Status::Ok
                        && offset.is_some()
                        && complete < rules.minimum_complete
                        && (is_new || lag > rules.allowed_lag),
                    complete,
                    entries,
                    lag,
                    backlog,
                    blocked: if counts.blocks_all { backlog } else { blocked.min(backlog) },
                    paused,
                    held_back_by: if done > 0 { offset } else { None },
                    owner: window.and_then(|window| window.owner.as_deref()),
                    ends,
                });
            }
        }
        Some(GroupReport { group: name, summary: Summary::of(&partitions), partitions })
    }
}

impl Summary {
    fn of(partitions: &[PartitionReport<'_>]) -> Self {
        let count = |which: fn(&PartitionReport<'_>) -> bool| partitions.iter().filter(|p| which(p)).count();
        let status = partitions.iter().map(|p| p.status).max().unwrap_or(Status::Ok).min(Status::Err);
        Self {
            status,
            undecided: status == Status::Ok && count(|p| p.undecided) > 0,
            complete: count(|p| p.complete >= 1.0) as f64 / partitions.len().max(1) as f64,
            partitions: partitions.len(),
            troubled: count(|p| p.status != Status::Ok),
            lag: partitions.iter().fold(0, |sum, p| sum.saturating_add(p.lag)),
            backlog: partitions.iter().fold(0, |sum, p| sum.saturating_add(p.backlog)),
            blocked: partitions.iter().fold(0, |sum, p| sum.saturating_add(p.blocked)),
        }
    }
}

impl<'a> GroupReport<'a> {
    pub fn retain_topics(&mut self, keep: impl Fn(&str) -> bool) {
        self.partitions.retain(|partition| keep(partition.topic));
        self.summary = Summary::of(&self.partitions);
    }

    /// Of equals, the first.
    pub fn furthest_behind(&self) -> Option<&PartitionReport<'a>> {
        self.partitions.iter().rev().max_by_key(|partition| partition.lag)
    }
}

/// Offsets a second, between two times and offsets.
fn rate(first: Option<(i64, i64)>, last: Option<(i64, i64)>) -> Option<f64> {
    let ((from_ms, from), (to_ms, to)) = first.zip(last).filter(|((from_ms, _), (to_ms, _))| to_ms > from_ms)?;
    Some((to - from).max(0) as f64 * 1000.0 / to_ms.saturating_sub(from_ms) as f64)
}

impl PartitionReport<'_> {
    pub fn committed(&self) -> Option<i64> {
        self.entries.back().map(|entry| entry.offset)
    }

    pub fn end(&self) -> Option<i64> {
        self.ends.newest()
    }

    pub fn produce_rate(&self) -> Option<f64> {
        rate(self.ends.0.front().copied(), self.ends.0.back().copied())
    }

    /// Up to now, so that it falls when commits cease.
    pub fn commit_rate(&self, now_ms: i64) -> Option<f64> {
        let first = if self.entries.len() > 1 { self.entries.front() } else { None };
        rate(first.map(|entry| (entry.time_ms, entry.offset)), self.committed().map(|offset| (now_ms, offset)))
    }

    pub fn explanation(&self) -> String {
        match (self.status, self.held_back_by) {
            (Status::Stall | Status::Ok, _) if self.paused => "an operator has paused it".into(),
            (Status::Stall, Some(offset)) => {
                format!("held back by one record, at offset {offset}; the true backlog is {}", self.backlog)
            }
            (Status::Stall, None) => "behind, and its offset does not move".into(),
            (Status::Stop, _) if self.owner.is_some() => "behind, and its owner has ceased to commit".into(),
            (Status::Stop, _) => "behind, and nothing commits".into(),
            (Status::Rewind, _) => "its offset went back".into(),
            (Status::Warn, _) => "moving, but losing ground".into(),
            _ if self.entries.is_empty() => "no committed offset".into(),
            _ if self.undecided => "no verdict yet".into(),
            _ => String::new(),
        }
    }
}
