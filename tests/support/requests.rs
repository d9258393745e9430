//! Short ways to write requests and to read responses.

use super::{Event, proto::*};

pub fn millis(millis: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds: millis / 1000, nanos: (millis % 1000 * 1_000_000) as i32 })
}

pub fn subscribe(group: &str, topics: &[&str]) -> Subscribe {
    let topics = topics.iter().map(|topic| topic.to_string()).collect();
    let subscription = Subscription { group: group.to_owned(), topics, ..Default::default() };
    Subscribe { subscription: Some(subscription), ..Default::default() }
}

pub fn subscribe_to_pattern(group: &str, pattern: &str) -> Subscribe {
    subscribe(group, &[]).with(|subscription| subscription.topic_pattern = pattern.to_owned())
}

impl Subscribe {
    pub fn with(mut self, change: impl FnOnce(&mut Subscription)) -> Self {
        change(self.subscription.as_mut().unwrap());
        self
    }

    pub fn with_window(mut self, change: impl FnOnce(&mut Window)) -> Self {
        change(self.window.get_or_insert_default());
        self
    }

    pub fn batches_of(self, records: u32) -> Self {
        self.with_window(|window| window.max_batch_records = Some(records))
    }

    pub fn batches_per_partition(self, batches: u32) -> Self {
        self.with_window(|window| window.max_batches_per_partition = Some(batches))
    }

    pub fn backoff_ms(self, initial: i64, max: i64) -> Self {
        self.with_retry(|policy| (policy.initial_backoff, policy.max_backoff) = (millis(initial), millis(max)))
    }

    /// A record that fails does not come again while the case runs.
    pub fn endless_backoff(self) -> Self {
        self.backoff_ms(3_600_000, 3_600_000)
    }

    pub fn max_attempts(self, attempts: u32) -> Self {
        self.with_retry(|policy| policy.max_attempts = attempts)
    }

    pub fn dead_letters_to(self, topic: &str) -> Self {
        self.with_retry(|policy| policy.dead_letter_topic = topic.to_owned())
    }

    fn with_retry(self, change: impl FnOnce(&mut RetryPolicy)) -> Self {
        self.with(|subscription| change(subscription.retry.get_or_insert_default()))
    }

    pub fn by_key(self) -> Self {
        self.with(|subscription| subscription.set_ordering(Ordering::Key))
    }

    pub fn max_per_key(self, records: u32) -> Self {
        self.by_key().with(|subscription| subscription.max_per_key = records)
    }

    pub fn unordered(self) -> Self {
        self.with(|subscription| subscription.set_ordering(Ordering::None))
    }

    pub fn holding(self, records: u32) -> Self {
        self.with_window(|window| window.max_records = Some(records))
    }

    pub fn drain_ms(self, timeout: i64) -> Self {
        self.with(|subscription| subscription.drain_timeout = millis(timeout))
    }

    /// A drain ends only when the case settles what it holds.
    pub fn endless_drain(self) -> Self {
        self.drain_ms(200_000)
    }

    pub fn starting_latest(self) -> Self {
        self.with(|subscription| subscription.set_start(Start::Latest))
    }

    pub fn deadline_ms(self, deadline: i64) -> Self {
        Self { ack_deadline: millis(deadline), ..self }
    }
}

fn settlement(batch: &Batch, outcome: Outcome) -> Settlement {
    Settlement { batch: batch.id.clone(), all: true, outcome: outcome.into(), ..Default::default() }
}

pub fn ack(batch: &Batch) -> Settlement {
    settlement(batch, Outcome::Ack)
}

pub fn retry(batch: &Batch) -> Settlement {
    settlement(batch, Outcome::Retry)
}

pub fn reject(batch: &Batch) -> Settlement {
    settlement(batch, Outcome::Reject)
}

pub fn release(batch: &Batch) -> Settlement {
    settlement(batch, Outcome::Release)
}

pub fn extend(batch: &Batch) -> Settlement {
    settlement(batch, Outcome::Extend)
}

/// Gives `outcome`, such as `ack`, to each record of `batches` whose offset is `picked`.
pub fn each_where<'a>(
    batches: impl IntoIterator<Item = &'a Batch>,
    outcome: fn(&Batch) -> Settlement,
    picked: impl Fn(i64) -> bool,
) -> Vec<Settlement> {
    let part = |batch| outcome(batch).only(offsets([batch]).into_iter().filter(|&offset| picked(offset)));
    batches.into_iter().map(part).filter(|settlement| !settlement.offsets.is_empty()).collect()
}

impl Settlement {
    pub fn because(self, reason: &str) -> Self {
        Self { reason: reason.to_owned(), ..self }
    }

    pub fn only(self, offsets: impl IntoIterator<Item = i64>) -> Self {
        Self { all: false, offsets: offsets.into_iter().collect(), ..self }
    }

    pub fn delay_ms(self, delay: i64) -> Self {
        Self { delay: millis(delay), ..self }
    }
}

pub fn records<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<&'a Record> {
    batches.into_iter().flat_map(|batch| &batch.records).collect()
}

pub fn offsets<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<i64> {
    records(batches).iter().map(|record| record.offset.unwrap()).collect()
}

pub fn sorted_offsets<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<i64> {
    let mut offsets = offsets(batches);
    offsets.sort();
    offsets
}

pub fn offsets_of(partition: i32, batches: &[Batch]) -> Vec<i64> {
    offsets(batches.iter().filter(|batch| batch.partition.unwrap() == partition))
}

pub fn values<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<String> {
    records(batches).iter().map(|record| String::from_utf8(record.value().to_vec()).unwrap()).collect()
}

pub fn range(offsets: std::ops::Range<i64>) -> Vec<i64> {
    offsets.collect()
}

/// The notice with this code among the events of a `Pull` or a `Tail`.
pub fn notice<'a>(events: &'a [super::proto::Event], code: &str) -> Option<&'a Notice> {
    events.iter().find_map(|event| match &event.event {
        Some(Event::Notice(notice)) if notice.code == code => Some(notice),
        _ => None,
    })
}
