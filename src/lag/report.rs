//! A group's verdict and figures, worked out from the store without changing it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{
    Delay, Entry, Status, Store,
    delay::Rates,
    millis,
    store::Group,
    verdict::{completeness, judge, since_last_stop},
    window::{Outline, Samples, Window},
};
use crate::model::{GroupMember, rough};

static NO_ENTRIES: VecDeque<Entry> = VecDeque::new();

/// Figures are old once a sample has been missed, and the next one is this late.
const LATE_MS: i64 = 5000;
/// The age that was found for an earlier commit stands in for this long.
const AGE_LASTS_MS: i64 = 120_000;
/// Kafka deletes the offsets of a group that has been empty for long, by default a week. So a group that is scaled to
/// zero must run and commit now and then, though it has no work.
const WAKE_AFTER_MS: i64 = 12 * 3_600_000;

pub struct PartitionReport<'a> {
    pub topic: &'a Arc<str>,
    pub partition: i32,
    pub status: Status,
    /// It is OK only for want of samples, or of recent ones.
    pub undecided: bool,
    /// Set if its figures are old: for how long none have come.
    pub old_for: Option<Duration>,
    pub delay: Delay,
    pub complete: f64,
    pub entries: &'a VecDeque<Entry>,
    pub lag: i64,
    /// The lag, less what the checkpoint counts as done.
    pub backlog: i64,
    /// The part of that which has failed or is parked, or waits behind such a record.
    pub blocked: i64,
    /// What a consumer could work on now: the backlog less blocked and paused records, and 1 for any retries that are due.
    pub ready: i64,
    pub paused: bool,
    /// It has had records, and the group has no offset for it. Its lag counts as zero, as in Burrow.
    pub is_unread: bool,
    /// The offset of the record that keeps the commit below others that are done.
    pub held_back_by: Option<i64>,
    pub owner: Option<&'a GroupMember>,
    ends: &'a Samples,
    /// When its figures were last known to be current.
    as_of_ms: i64,
}

/// A group without its partitions.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub status: Status,
    pub undecided: bool,
    pub old_for: Option<Duration>,
    pub delay: Delay,
    /// The share of its partitions that have a full window.
    pub complete: f64,
    pub partitions: usize,
    pub lag: i64,
    pub backlog: i64,
    pub blocked: i64,
    /// The part of the backlog that is in paused partitions, and is not blocked.
    pub paused: i64,
    pub ready: i64,
    pub is_any_paused: bool,
    pub is_any_unread: bool,
}

pub struct GroupReport<'a> {
    pub group: &'a Arc<str>,
    pub summary: Summary,
    pub partitions: Vec<PartitionReport<'a>>,
}

impl Store {
    pub fn report(&self, group: &str, now_ms: i64) -> Option<GroupReport<'_>> {
        self.report_on(group, |_| true, now_ms)
    }

    /// On some of the group's topics. None if it has no offsets for any of them.
    pub fn report_on(&self, group: &str, is_wanted: impl Fn(&str) -> bool, now_ms: i64) -> Option<GroupReport<'_>> {
        let (name, group) = self.group(group, now_ms)?;
        let mut partitions = Vec::new();
        for (topic, windows) in group.topics.iter().filter(|(topic, _)| is_wanted(topic)) {
            let report = |index| self.report_partition(group, (topic, index), windows.get(index), now_ms);
            partitions.extend((0..self.topics[topic].len()).map(report));
        }
        let mut summary = Summary::of(&partitions);
        if now_ms - group.newest_ms > WAKE_AFTER_MS {
            summary.ready = summary.ready.max(1);
        }
        (!partitions.is_empty()).then_some(GroupReport { group: name, summary, partitions })
    }

    fn report_partition<'a>(
        &'a self,
        group: &Group,
        (topic, index): (&'a Arc<str>, usize),
        window: Option<&'a Window>,
        now_ms: i64,
    ) -> PartitionReport<'a> {
        let (rules, ends) = (&self.rules, &self.topics[topic][index]);
        let entries = window.map_or(&NO_ENTRIES, |window| &window.entries);
        let offset = entries.back().map(|entry| entry.offset);
        let lag = ends.newest().zip(offset).map_or(0, |(end, offset)| (end - offset).max(0));

        let as_of_ms = group.backlogs.taken_ms.max(group.since_ms).min(ends.taken_ms);
        let is_late = now_ms - as_of_ms > 2 * millis(rules.offset_refresh) + LATE_MS;
        let is_old = offset.is_some() && (group.has_failed || is_late);
        // A commit is not stored without its end, so such a partition may have any lag.
        let lacks_end = ends.newest().is_none();
        let lowest_end = ends.points.iter().map(|&(_, end)| end).min().unwrap_or(0);
        // That we hear of no commits does not show that the group has ceased to make them.
        let verdict_on = |entries| judge(entries, lowest_end, lag, if is_old { as_of_ms } else { now_ms }, rules);
        let (owner, complete) = (window.and_then(|window| window.owner.as_deref()), completeness(entries, rules));
        // A commit to a stopped group that still has no owner is an operator's, and no sign of recovery.
        let since_stop =
            if owner.is_none() && lag > rules.allowed_lag { since_last_stop(entries, rules) } else { None };
        let status = verdict_on(entries).max(since_stop.as_ref().map_or(Status::Ok, verdict_on));
        let time_to_fill = millis(rules.offset_refresh.max(rules.min_distance)) * (rules.intervals as i64 - 1);
        let lacks_samples = since_stop.is_some()
            || complete < rules.minimum_complete && (now_ms - group.since_ms < time_to_fill || lag > rules.allowed_lag);

        let Outline { counts, paused, next_try_ms } = window.map(|window| window.outline).unwrap_or_default();
        let [done, blocked] = [counts.done, counts.blocked].map(|count| count.try_into().unwrap_or(i64::MAX));
        // The checkpoint may be newer than the end offset.
        let backlog = (lag - done).max(lag.min(1));
        let blocked = if counts.blocks_all { backlog } else { blocked.min(backlog) };
        // Once retention has deleted the record that blocked them, the next owner goes on with those behind it.
        let is_deleted = window.zip(offset).is_some_and(|(window, offset)| offset < window.log_start);
        let is_due = blocked > 0 && (is_deleted || next_try_ms.is_some_and(|time| time <= now_ms));
        // A partition that was added while no member ran has no offset yet.
        let is_unread = offset.is_none() && ends.newest() > Some(0);
        let mut report = PartitionReport {
            topic,
            partition: index as i32,
            status,
            undecided: status == Status::Ok && (is_old || lacks_end || offset.is_some() && lacks_samples),
            old_for: is_old.then(|| Duration::from_millis((now_ms - as_of_ms).max(0) as u64)),
            delay: Delay::NONE,
            complete,
            entries,
            lag,
            backlog,
            blocked,
            ready: if paused { 0 } else { backlog - blocked + i64::from(is_due || is_unread) },
            paused,
            is_unread,
            held_back_by: if done > 0 { offset } else { None },
            owner,
            ends,
            as_of_ms,
        };
        if let Some(window) = window.filter(|_| lag > rules.allowed_lag) {
            report.delay = report.estimate_delay(window, now_ms);
        } else if is_old || lacks_end || is_unread {
            report.delay = Delay::default();
        }
        report
    }
}

impl Summary {
    fn of(partitions: &[PartitionReport<'_>]) -> Self {
        let count = |which: fn(&PartitionReport<'_>) -> bool| partitions.iter().filter(|p| which(p)).count();
        let status = partitions.iter().map(|p| p.status).max().unwrap_or(Status::Ok).min(Status::Err);
        Self {
            status,
            undecided: status == Status::Ok && count(|p| p.undecided) > 0,
            old_for: partitions.iter().filter_map(|p| p.old_for).max(),
            delay: Delay::worst(partitions.iter().map(|p| p.delay)),
            complete: count(|p| p.complete >= 1.0) as f64 / partitions.len().max(1) as f64,
            partitions: partitions.len(),
            lag: partitions.iter().fold(0, |sum, p| sum.saturating_add(p.lag)),
            backlog: partitions.iter().fold(0, |sum, p| sum.saturating_add(p.backlog)),
            blocked: partitions.iter().fold(0, |sum, p| sum.saturating_add(p.blocked)),
            is_any_paused: count(|p| p.paused) > 0,
            is_any_unread: count(|p| p.is_unread) > 0,
            ready: partitions.iter().fold(0, |sum, p| sum.saturating_add(p.ready)),
            paused: partitions.iter().filter(|p| p.paused).fold(0, |sum, p| sum.saturating_add(p.backlog - p.blocked)),
        }
    }
}

impl<'a> GroupReport<'a> {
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

    /// None for old figures, as is `done_rate`.
    pub fn produce_rate(&self) -> Option<f64> {
        rate(self.ends.points.front().copied(), self.ends.points.back().copied()).filter(|_| self.old_for.is_none())
    }

    /// Since the offset last went back. It counts up to the last sample, so that it falls when commits cease.
    pub fn done_rate(&self) -> Option<f64> {
        let newest = self.entries.back().filter(|_| self.old_for.is_none())?;
        let mut first = newest;
        // Of a commit from before we looked, `observed_ms` does not tell when it was made.
        for entry in self.entries.iter().rev().take_while(|entry| entry.lag.is_some()) {
            if entry.offset > first.offset {
                break;
            }
            first = entry;
        }
        let progress = |entry: &Entry| entry.offset.saturating_add(entry.done);
        let last = (self.as_of_ms.max(newest.observed_ms), progress(newest));
        rate(Some((first.observed_ms, progress(first))).filter(|_| !std::ptr::eq(first, newest)), Some(last))
    }

    fn estimate_delay(&self, window: &Window, now_ms: i64) -> Delay {
        let age_ms = window.written.and_then(|written| {
            if Some(written.offset) == self.committed() {
                Some(self.as_of_ms.max(written.found_ms) - written.at_ms?)
            } else {
                Some(written.found_ms - written.at_ms?).filter(|_| now_ms - written.found_ms < AGE_LASTS_MS)
            }
        });
        let rates = self.produce_rate().zip(self.done_rate()).map(|(written, done)| Rates { written, done });
        let is_stuck = self.paused || self.blocked > 0 || matches!(self.status, Status::Stop | Status::Stall);
        Delay::estimate(age_ms.map(|ms| Duration::from_millis(ms.max(1) as u64)), self.backlog, rates, is_stuck)
    }

    pub fn explanation(&self) -> String {
        match (self.status, self.held_back_by) {
            _ if let Some(time) = self.old_for => format!("these figures are {} old", rough(time)),
            (Status::Stall | Status::Ok, _) if self.paused => "an operator has paused it".into(),
            (Status::Stall, Some(offset)) => {
                format!("held back by one record, at offset {offset}; the true backlog is {}", self.backlog)
            }
            (Status::Stall, None) => "behind, and its offset does not move".into(),
            (Status::Stop, _) if self.owner.is_some() => "behind, and its owner has ceased to commit".into(),
            (Status::Stop, _) => "behind, and nothing commits".into(),
            (Status::Rewind, _) => "its offset went back".into(),
            (Status::Warn, _) => "moving, but losing ground".into(),
            _ if self.end().is_none() => "no broker tells where it ends".into(),
            _ if self.entries.is_empty() => "no committed offset".into(),
            _ if self.blocked > 0 => "records have failed or are parked, and others may wait behind them".into(),
            _ if self.undecided => "no verdict yet".into(),
            _ if self.delay.behind_by().is_some() => "it moves, but is far behind".into(),
            _ => String::new(),
        }
    }
}
