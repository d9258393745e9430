//! Finds when the record at a committed offset was written.
//!
//! Kafka can only look up the first offset at or after a time, so this bisects the time. To fetch the record would need
//! the right to read its topic, and would cost up to a megabyte for each partition.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{Observer, Store, now_ms};
use crate::{kafka::Edge, model::TopicPartition};

/// In one round. Those that have waited longest go first.
const MAX_SEARCHES: usize = 10_000;
/// A search ends when it is this close, or within a fiftieth of the age.
const PRECISION_MS: i64 = 1000;
/// A timestamp that lies further ahead comes from a wrong clock, and hides the timestamps of all later records.
const CLOCK_SKEW_MS: i64 = 60_000;

#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub offset: i64,
    /// None if the timestamps do not tell.
    pub at_ms: Option<i64>,
    pub found_ms: i64,
}

/// If timestamps are out of order, it finds the latest one up to the offset.
pub struct Search {
    offset: i64,
    /// The time sought is at or after the first, and before the second.
    from_ms: Option<i64>,
    until_ms: i64,
    now_ms: i64,
}

impl Search {
    pub fn new(offset: i64, earlier: Option<Written>, now_ms: i64) -> Self {
        let from_ms = earlier.filter(|earlier| earlier.offset <= offset).and_then(|earlier| earlier.at_ms);
        Self { offset, from_ms, until_ms: now_ms, now_ms }
    }

    /// The time to look up next, or None when it has ended.
    pub fn question(&self) -> Option<i64> {
        let Some(from_ms) = self.from_ms else { return (self.until_ms > 0).then_some(0) };
        let (oldest, youngest) = (self.now_ms - from_ms, (self.now_ms - self.until_ms).max(PRECISION_MS / 2));
        let is_open = self.until_ms - from_ms > PRECISION_MS.max(oldest / 50);
        // Ages range from seconds to years, so it halves their logarithm.
        is_open.then(|| self.now_ms - (oldest as f64 * youngest as f64).sqrt() as i64)
    }

    /// `found` is the offset and timestamp of the first record at or after `asked_ms`. Another search may have asked.
    pub fn learn(&mut self, asked_ms: i64, found: Option<(i64, i64)>) {
        match found {
            Some((offset, time_ms)) if offset < self.offset => self.from_ms = self.from_ms.max(Some(time_ms)),
            // The log may begin after the offset.
            Some((offset, time_ms)) if offset == self.offset || asked_ms == 0 => {
                (self.from_ms, self.until_ms) = (Some(time_ms), time_ms)
            }
            _ => self.until_ms = self.until_ms.min(asked_ms),
        }
    }

    pub fn result(&self) -> Written {
        let at_ms = self.from_ms.filter(|time_ms| *time_ms <= self.now_ms + CLOCK_SKEW_MS);
        Written { offset: self.offset, at_ms, found_ms: self.now_ms }
    }
}

/// With each search, its group.
type Searches = BTreeMap<TopicPartition, Vec<(Arc<str>, Search)>>;

impl Store {
    /// For the commits that have a lag, and have moved since their age was found.
    fn searches(&self, only: Option<&str>, now_ms: i64) -> Searches {
        let mut due = Vec::new();
        for (group, found) in self.groups.iter().filter(|(group, _)| only.is_none_or(|only| only == &***group)) {
            for (topic, windows) in &found.topics {
                for (partition, (window, ends)) in (0..).zip(windows.iter().zip(&self.topics[topic])) {
                    if let Some((newest, end)) = window.entries.back().zip(ends.newest())
                        && end - newest.offset > self.rules.allowed_lag
                        && window.written.is_none_or(|written| written.offset != newest.offset)
                    {
                        due.push((window.written, group, TopicPartition::new(topic.clone(), partition), newest.offset));
                    }
                }
            }
        }
        due.sort_by_key(|(written, ..)| written.map(|written| written.found_ms));
        let mut searches = Searches::new();
        for (written, group, name, offset) in due.into_iter().take(MAX_SEARCHES) {
            searches.entry(name).or_default().push((group.clone(), Search::new(offset, written, now_ms)));
        }
        searches
    }
}

impl Observer {
    /// Of one group, or of all. What is not found in time is left for the next call.
    pub async fn find_ages(&self, only: Option<&str>, patience: Duration) {
        if self.cluster.check_time_lookup().is_ok() {
            let searches = self.store().searches(only, now_ms());
            let _ = timeout(patience, async { tokio::join!(self.search(searches), self.find_log_starts(only)) }).await;
        }
    }

    async fn find_log_starts(&self, only: Option<&str>) {
        let mut blocked = BTreeMap::<_, Vec<_>>::new();
        for (group, found) in self.store().groups.iter().filter(|(group, _)| only.is_none_or(|it| it == &***group)) {
            for (topic, windows) in &found.topics {
                for (partition, _) in (0..).zip(windows).filter(|(_, window)| window.outline.counts.blocked > 0) {
                    blocked.entry(TopicPartition::new(topic.clone(), partition)).or_default().push(group.clone());
                }
            }
        }
        if blocked.is_empty() {
            return;
        }
        let starts = self.client.offsets(&Vec::from_iter(blocked.keys().cloned()), Edge::Earliest).await;
        for ((name, groups), start) in blocked.iter().zip(starts) {
            for group in groups {
                if let (Some(window), Ok(start)) = (self.store().window_mut(group, name), &start) {
                    window.log_start = *start;
                }
            }
        }
    }

    async fn search(&self, mut searches: Searches) {
        loop {
            // A request may name a partition only once.
            let mut questions = BTreeMap::new();
            for (name, open) in &mut searches {
                for (group, ended) in open.extract_if(.., |(_, search)| search.question().is_none()) {
                    if let Some(window) = self.store().window_mut(&group, name) {
                        window.written = Some(ended.result());
                    }
                }
                questions.extend(open.first().and_then(|(_, search)| Some((name.clone(), search.question()?))));
            }
            if questions.is_empty() {
                return;
            }
            let answers = self.client.records_at(&questions).await;
            searches.retain(|name, open| {
                let Some((asked_ms, found)) = questions.get(name).zip(answers.get(name)) else { return false };
                open.iter_mut().for_each(|(_, search)| search.learn(*asked_ms, *found));
                true
            });
        }
    }
}
