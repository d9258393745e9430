//! Turns our events into the contract's. Long lists are cut, so that each event fits the smallest response allowed.

use std::time::Duration;

use super::formats;
use crate::{
    delivery::{ClientOptions, Limits, Offsets, Ordering, Outcome, Retry, Schedule, Window},
    model::{Notice, Selection, TopicPartition},
    proto,
    proto::event::Event as Kind,
    subscription::{BatchId, BatchSettlement, Event, Spec, StartAt, Token},
};

/// At ten bytes each at most.
const OFFSETS_PER_EVENT: usize = 1500;
const PARTITION_BYTES_PER_EVENT: usize = 15_000;

pub fn convert(event: Event, token: Option<Token>) -> Vec<proto::Event> {
    let kinds = match event {
        Event::Subscribed(settings) => vec![Kind::Subscribed(subscribed(settings.0, settings.1, settings.2))],
        Event::Assigned(names) => partitions(&names).map(Kind::Assigned).collect(),
        Event::Revoking(names) => partitions(&names).map(Kind::Revoking).collect(),
        Event::Revoked(names) => partitions(&names).map(Kind::Revoked).collect(),
        Event::Withdrawn { lease, reason } => {
            let batches = token.into_iter().map(|token| BatchId(token, lease).to_string()).collect();
            vec![Kind::Withdrawn(proto::Withdrawn { batches, reason: reason.into() })]
        }
        Event::Stale(settlement) => match stale(settlement) {
            whole if whole.offsets.len() <= OFFSETS_PER_EVENT => vec![Kind::Stale(whole)],
            mut rest => {
                let offsets = std::mem::take(&mut rest.offsets);
                let piece =
                    |offsets: &[i64]| Kind::Stale(proto::Settlement { offsets: offsets.to_vec(), ..rest.clone() });
                offsets.chunks(OFFSETS_PER_EVENT).map(piece).collect()
            }
        },
        Event::Notice(notice) => vec![Kind::Notice(notice.into())],
    };
    kinds.into_iter().map(|kind| proto::Event { event: Some(kind) }).collect()
}

impl From<Notice> for proto::Notice {
    fn from(Notice { code, message, private, topic, partition, offset, .. }: Notice) -> Self {
        let topic = topic.as_deref().unwrap_or_default().into();
        Self { code: code.as_str().into(), message: message + &private, topic, partition, offset }
    }
}

impl From<&TopicPartition> for proto::TopicPartition {
    fn from(name: &TopicPartition) -> Self {
        Self { topic: name.topic.to_string(), partition: Some(name.partition) }
    }
}

fn partitions(names: &[TopicPartition]) -> impl Iterator<Item = proto::Partitions> {
    let longest = names.iter().map(|name| name.topic.len()).max().unwrap_or(0);
    names
        .chunks(PARTITION_BYTES_PER_EVENT / (longest + 12))
        .map(move |names| proto::Partitions { partitions: names.iter().map(Into::into).collect() })
}

pub fn stale(sent: BatchSettlement) -> proto::Settlement {
    let outcome = match sent.settlement.outcome {
        Outcome::Ack | Outcome::AckWith { .. } | Outcome::AckInVain(_) => proto::Outcome::Ack,
        Outcome::Retry { .. } => proto::Outcome::Retry,
        Outcome::Reject { .. } => proto::Outcome::Reject,
        Outcome::NotNow { .. } | Outcome::Excused { .. } => proto::Outcome::NotNow,
        Outcome::Release => proto::Outcome::Release,
        Outcome::Extend { .. } => proto::Outcome::Extend,
    };
    let (all, offsets) = match sent.settlement.offsets {
        Offsets::All => (true, Vec::new()),
        Offsets::These(offsets) => (false, offsets),
    };
    proto::Settlement { batch: sent.batch.to_string(), offsets, all, outcome: outcome.into(), ..Default::default() }
}

pub fn duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

pub fn subscription(spec: &Spec) -> proto::Subscription {
    let (ordering, max_per_key) = match spec.policy.ordering {
        Ordering::Partition => (proto::Ordering::Partition, 0),
        Ordering::Key { max_per_key } => (proto::Ordering::Key, max_per_key),
        Ordering::None => (proto::Ordering::None, 0),
    };
    let start = match spec.start {
        StartAt::Earliest => proto::Start::Earliest,
        StartAt::Latest => proto::Start::Latest,
    };
    let (topics, topic_pattern) = match &spec.topics {
        Selection::Named(names) => (names.iter().map(ToString::to_string).collect(), String::new()),
        Selection::Pattern { text, .. } => (Vec::new(), text.to_string()),
    };
    let retry = &spec.policy.retry;
    proto::Subscription {
        name: spec.name.as_deref().unwrap_or_default().into(),
        group: spec.group.to_string(),
        topics,
        topic_pattern,
        start: start.into(),
        ordering: ordering.into(),
        max_per_key,
        key_format: formats::name(&spec.formats.key).into(),
        key_schema: formats::outline(&spec.formats.key),
        value_format: formats::name(&spec.formats.value).into(),
        value_schema: formats::outline(&spec.formats.value),
        filters: super::filters::show(&spec.filters),
        retry: Some(retry_policy(retry)),
        drain_timeout: spec.policy.drain_timeout.and_then(duration),
        max_rate: spec.policy.limits.rate.unwrap_or(0.0),
        max_rate_per_key: spec.policy.limits.per_key.unwrap_or(0.0),
        rate_scope: rate_scope(spec.policy.limits).into(),
        exactly_once: spec.policy.exactly_once,
    }
}

pub fn rate_scope(limits: Limits) -> proto::RateScope {
    if limits.for_group { proto::RateScope::Group } else { proto::RateScope::Sidecar }
}

fn subscribed(spec: Spec, options: ClientOptions, client_name: String) -> proto::Subscribe {
    let Window { max_records, max_bytes, max_batch_records, max_batches_per_partition, max_message_bytes, gather } =
        options.window;
    proto::Subscribe {
        subscription: Some(subscription(&spec)),
        window: Some(proto::Window {
            max_records,
            max_bytes,
            max_batch_records,
            max_batches_per_partition,
            max_message_bytes,
            gather: gather
                .map(|it| proto::Gather { max_wait: duration(it.max_wait), across_partitions: it.across_partitions }),
        }),
        ack_deadline: duration(options.ack_deadline),
        client_name,
        text: options.text,
        hands_over: options.hands_over,
    }
}

fn retry_policy(retry: &Retry) -> proto::RetryPolicy {
    let (initial_backoff, max_backoff, delays) = match &retry.schedule {
        Schedule::Doubling(backoff) => (duration(backoff.initial), duration(backoff.max), Vec::new()),
        Schedule::Listed(delays) => (None, None, delays.iter().copied().filter_map(duration).collect()),
    };
    let dead_letter_topic = retry.dead_letter_topic.as_deref().unwrap_or_default().into();
    proto::RetryPolicy { max_attempts: retry.max_attempts, initial_backoff, max_backoff, dead_letter_topic, delays }
}
