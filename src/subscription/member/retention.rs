//! Warns when a topic's retention comes near a record that is not done. A shelved record exists only in Kafka, and so
//! does every record after a restart.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use humantime::format_duration;

use crate::{
    kafka::{Client, Edge},
    model::{Code, Notice, TopicPartition},
};

/// No broker is asked about a partition whose records get done sooner.
const WORTH_A_LOOK: Duration = Duration::from_secs(60);
const LOOK_INTERVAL: Duration = Duration::from_secs(60);
/// Kafka's default, for a topic whose settings we may not read.
const USUAL_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// A topic's settings. Each is None if it takes no records away.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
    pub tombstones: Option<Duration>,
}

/// What the brokers say of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Log {
    /// None without the ACL DescribeConfigs.
    pub limits: Option<Limits>,
    pub start: i64,
    pub end: i64,
}

/// Leaves out the partitions that no broker tells of.
pub async fn look(client: &Client, names: Vec<TopicPartition>) -> BTreeMap<TopicPartition, Log> {
    let mut limits = BTreeMap::new();
    for name in &names {
        if !limits.contains_key(&name.topic) {
            limits.insert(name.topic.clone(), limits_of(client, &name.topic).await);
        }
    }
    let (starts, ends) = (client.offsets(&names, Edge::Earliest).await, client.offsets(&names, Edge::Latest).await);
    let logs = names.into_iter().zip(starts.into_iter().zip(ends)).filter_map(|(name, (start, end))| {
        let log = Log { limits: limits[&name.topic], start: start.ok()?, end: end.ok()? };
        Some((name, log))
    });
    logs.collect()
}

async fn limits_of(client: &Client, topic: &str) -> Option<Limits> {
    let names = ["cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms"];
    let [policy, time, bytes, tombstones] = client.topic_settings(topic, names).await.ok()?;
    // No limit is written as -1.
    let under = |word: &str, number: String| number.parse().ok().filter(|_| policy.contains(word));
    Some(Limits {
        time: under("delete", time).map(Duration::from_millis),
        bytes: under("delete", bytes),
        tombstones: under("compact", tombstones).map(Duration::from_millis),
    })
}

/// A partition's oldest record that is not done.
pub struct Oldest {
    pub name: TopicPartition,
    pub offset: i64,
    /// None if it has no timestamp.
    pub age: Option<Duration>,
    pub has_shelves: bool,
    /// Its checkpoint would gain from knowing that the topic is not compacted.
    pub is_short_of_room: bool,
    pub bytes_per_offset: usize,
}

#[derive(Default)]
pub struct Retention {
    /// Each with the start that its log had when we first looked.
    logs: BTreeMap<TopicPartition, (Log, i64)>,
    looked_at: Option<Instant>,
    is_looking: bool,
    /// How long each partition's oldest record has left, by the topic's retention time.
    left: BTreeMap<TopicPartition, Duration>,
}

fn rough(duration: Duration) -> humantime::FormattedDuration {
    format_duration(Duration::from_secs(duration.as_secs() / 60 * 60))
}

impl Retention {
    pub fn left(&self, name: &TopicPartition) -> Option<Duration> {
        self.left.get(name).copied()
    }

    pub fn may_be_compacted(&self, name: &TopicPartition) -> bool {
        self.logs.get(name).and_then(|(log, _)| log.limits).is_none_or(|limits| limits.tombstones.is_some())
    }

    pub fn answered(&mut self, logs: BTreeMap<TopicPartition, Log>) {
        self.is_looking = false;
        for (name, log) in logs {
            self.logs.entry(name).or_insert((log, log.start)).0 = log;
        }
    }

    /// Returns the notice that holds, and the partitions to `look` at now.
    pub fn review(&mut self, mut all: Vec<Oldest>, now: Instant) -> (Option<Notice>, Vec<TopicPartition>) {
        all.retain(|oldest| oldest.is_short_of_room || oldest.age.is_none_or(|age| age >= WORTH_A_LOOK));
        all.sort_by_key(|oldest| std::cmp::Reverse(oldest.age));
        let left = |oldest: &Oldest| {
            let time = self.logs.get(&oldest.name)?.0.limits.map_or(Some(USUAL_RETENTION), |limits| limits.time)?;
            Some((oldest.name.clone(), time.saturating_sub(oldest.age?)))
        };
        self.left = all.iter().filter_map(left).collect();
        let mut dangers = all.iter().filter_map(|oldest| Some((oldest, self.danger(oldest)?)));
        let notice = dangers.next().map(|(Oldest { name, offset, .. }, danger)| {
            let others = match dangers.count() {
                0 => String::new(),
                others => format!(", and {others} more partitions are in such danger"),
            };
            let message = format!(
                "the record at offset {offset} of {name} is not done, and {danger}{others}; free the blocked keys, add \
                 consumers, or raise the topic's retention, since a record that Kafka deletes is lost"
            );
            Notice::new(Code::RetentionNear, message)
        });
        if all.is_empty() || self.is_looking || self.looked_at.is_some_and(|at| now < at + LOOK_INTERVAL) {
            return (notice, Vec::new());
        }
        (self.is_looking, self.looked_at) = (true, Some(now));
        (notice, all.into_iter().map(|oldest| oldest.name).collect())
    }

    /// Half of what the topic allows leaves time to act, also over a weekend.
    fn danger(&self, oldest: &Oldest) -> Option<String> {
        let &(Log { limits, start, end }, first_start) = self.logs.get(&oldest.name)?;
        let aged = |limit: Option<Duration>| oldest.age.zip(limit).filter(|&(age, limit)| age >= limit / 2);
        let behind = end - oldest.offset;
        let Some(Limits { time, bytes, tombstones }) = limits else {
            if start > first_start && oldest.offset - start < behind {
                return Some("lies in the older half of a log whose start is being deleted".into());
            }
            let (age, _) = aged(Some(USUAL_RETENTION))?;
            return Some(format!(
                "is {} old; we may not read the topic's retention, which is 7 days by default",
                rough(age)
            ));
        };
        if let Some((age, limit)) = aged(time) {
            Some(format!("is {} old, of the {} that retention.ms allows", rough(age), rough(limit)))
        } else if bytes.is_some_and(|bytes| behind.saturating_mul(oldest.bytes_per_offset as i64) >= (bytes / 2) as i64)
        {
            Some("what was written after it takes about half of retention.bytes, or more".into())
        } else {
            let (age, limit) = aged(tombstones).filter(|_| oldest.has_shelves)?;
            Some(format!(
                "is {} old, while delete.retention.ms lets the tombstones that wait behind it go after {}",
                rough(age),
                rough(limit)
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// The record is at offset 400 of 1,000, each of 100 bytes. The log's start is seen at each of `starts`.
    fn warning(limits: Option<Limits>, starts: &[i64], hours: u32, has_shelves: bool) -> Option<String> {
        let (name, mut retention) = (TopicPartition::new("orders", 0), Retention::default());
        for &start in starts {
            retention.answered([(name.clone(), Log { limits, start, end: 1000 })].into());
        }
        let oldest = Oldest {
            name,
            offset: 400,
            age: Some(HOUR * hours),
            has_shelves,
            is_short_of_room: false,
            bytes_per_offset: 100,
        };
        retention.review(vec![oldest], Instant::now()).0.map(|notice| notice.message)
    }

    #[test]
    fn each_limit_warns_from_its_half_on() {
        let by_time = Some(Limits { time: Some(HOUR * 10), ..Limits::default() });
        assert_eq!(warning(by_time, &[0], 4, false), None);
        assert!(warning(by_time, &[0], 5, false).unwrap().contains("5h old, of the 10h that retention.ms"));

        let by_size = |bytes| Some(Limits { bytes: Some(bytes), ..Limits::default() });
        assert_eq!(warning(by_size(130_000), &[0], 1000, false), None);
        assert!(warning(by_size(120_000), &[0], 1, false).unwrap().contains("retention.bytes"));

        let compacted = Some(Limits { tombstones: Some(HOUR * 24), ..Limits::default() });
        assert_eq!(warning(compacted, &[0], 12, false), None);
        assert!(warning(compacted, &[0], 12, true).unwrap().contains("tombstones"));
    }

    #[test]
    fn without_the_settings_a_start_that_moves_or_the_default_tells() {
        assert_eq!(warning(None, &[300], 83, false), None);
        assert!(warning(None, &[300], 84, false).unwrap().contains("7 days by default"));
        assert!(warning(None, &[200, 300], 1, false).unwrap().contains("older half"));
    }
}
