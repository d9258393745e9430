//! Checks requests and turns them into our own types. Each error names the field and the fix.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Access, filters, formats::formats};
use crate::{
    backoff::Backoff,
    delivery::{
        ClientOptions, DEFAULT_MAX_MESSAGE_BYTES, Gather, Limits, Offsets, Ordering, Outcome, Policy, Retry, Schedule,
        Settlement, Window,
    },
    error::Error,
    model::{LEGAL_NAME, Selection, TopicPartition, check_group_name, is_legal_name},
    proto,
    proto::tail_request::Position,
    subscription::{AttachRequest, BatchName, BatchSettlement, Given, Spec, StartAt},
    tail,
};

pub const MAX_DELAYS: usize = 100;
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);
/// Of a client's name or a batch id. They are repeated in logs, metrics and events.
const MAX_NAME_BYTES: usize = 255;
pub const MAX_TOPICS: usize = 1000;
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_REASON_BYTES: usize = 1024;
/// Events are cut into responses of this size, so every client must be able to take one.
pub const MIN_MESSAGE_BYTES: u32 = 16 << 10;

pub fn invalid<T>(field: &str, fix: impl std::fmt::Display) -> Result<T, Error> {
    Err(Error::Invalid(format!("{field}: {fix}")))
}

pub fn known<E: TryFrom<i32>>(field: &str, value: i32, choices: &str) -> Result<E, Error> {
    E::try_from(value)
        .or_else(|_| invalid(field, format_args!("this sidecar does not know the value {value}; use {choices}")))
}

pub fn duration(field: &str, value: Option<prost_types::Duration>) -> Result<Option<Duration>, Error> {
    duration_up_to(field, value, (MAX_DURATION, "24 hours"))
}

/// A wait before a record comes again.
fn wait(field: &str, value: Option<prost_types::Duration>) -> Result<Option<Duration>, Error> {
    duration_up_to(field, value, (MAX_DURATION * 30, "30 days"))
}

fn duration_up_to(
    field: &str,
    value: Option<prost_types::Duration>,
    (max, in_words): (Duration, &str),
) -> Result<Option<Duration>, Error> {
    let Some(prost_types::Duration { seconds, nanos }) = value else { return Ok(None) };
    let parts = u64::try_from(seconds).ok().zip(u32::try_from(nanos).ok().filter(|&nanos| nanos < 1_000_000_000));
    match parts.map(|(seconds, nanos)| Duration::new(seconds, nanos)) {
        Some(duration) if duration <= max => Ok(Some(duration)),
        _ => invalid(field, format_args!("{seconds} s and {nanos} ns is out of range; give 0 to {in_words}")),
    }
}

fn duration_or(field: &str, value: Option<prost_types::Duration>, default: Duration) -> Result<Duration, Error> {
    Ok(duration(field, value)?.filter(|duration| !duration.is_zero()).unwrap_or(default))
}

pub fn short(field: &str, text: &str) -> Result<(), Error> {
    if text.len() > MAX_NAME_BYTES {
        return invalid(field, format_args!("it has {} bytes; give at most {MAX_NAME_BYTES}", text.len()));
    }
    Ok(())
}

pub fn topic(field: &str, name: &str) -> Result<Arc<str>, Error> {
    if !is_legal_name(name) {
        let shown = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        return invalid(field, format_args!("{shown:?} is not a topic's name; give {LEGAL_NAME}"));
    }
    Ok(name.into())
}

pub fn group(field: &str, name: &str) -> Result<Arc<str>, Error> {
    check_group_name(name).or_else(|fix| invalid(field, fix))?;
    Ok(name.into())
}

pub fn time_ms(field: &str, time: prost_types::Timestamp) -> Result<i64, Error> {
    match (time.seconds.checked_mul(1000), time.nanos) {
        (Some(millis), nanos @ 0..1_000_000_000) => Ok(millis.saturating_add(i64::from(nanos / 1_000_000))),
        _ => invalid(field, "it is not a valid timestamp; give seconds since 1970 and 0 to 999,999,999 nanos"),
    }
}

fn message_bytes(field: &str, value: Option<u32>) -> Result<Option<u32>, Error> {
    match value {
        Some(bytes) if bytes < MIN_MESSAGE_BYTES => {
            invalid(field, format_args!("{bytes} is too small; give at least {MIN_MESSAGE_BYTES}"))
        }
        value => Ok(value),
    }
}

fn schedule(policy: &proto::RetryPolicy) -> Result<Schedule, Error> {
    const MAX_FIELD: &str = "subscription.retry.max_backoff";
    const DELAYS_FIELD: &str = "subscription.retry.delays";
    let initial = wait("subscription.retry.initial_backoff", policy.initial_backoff)?.filter(|it| !it.is_zero());
    let max = wait(MAX_FIELD, policy.max_backoff)?.filter(|max| !max.is_zero());
    match policy.delays.len() {
        0 => {}
        _ if initial.or(max).is_some() => {
            return invalid(DELAYS_FIELD, "it takes the place of initial_backoff and max_backoff; give it or them");
        }
        count @ ..=MAX_DELAYS => {
            let delay =
                |index| Ok(wait(&format!("{DELAYS_FIELD}[{index}]"), Some(policy.delays[index]))?.unwrap_or_default());
            return (0..count).map(delay).collect::<Result<_, _>>().map(Schedule::Listed);
        }
        count => {
            return invalid(
                DELAYS_FIELD,
                format_args!("it has {count}; give at most {MAX_DELAYS}, as the last repeats"),
            );
        }
    }
    // A default gives way to the other end of the range, if that is set beyond it.
    let default = Schedule::DEFAULT_BACKOFF;
    let initial = initial.unwrap_or(default.initial.min(max.unwrap_or(Duration::MAX)));
    let max = max.unwrap_or(initial.max(default.max));
    if max < initial {
        return invalid(MAX_FIELD, "it is shorter than initial_backoff; raise it, or lower that");
    }
    Ok(Schedule::Doubling(Backoff { initial, max }))
}

fn retry(policy: proto::RetryPolicy) -> Result<Retry, Error> {
    let schedule = schedule(&policy)?;
    let dead_letter_topic = match &*policy.dead_letter_topic {
        "" => None,
        name => Some(topic("subscription.retry.dead_letter_topic", name)?),
    };
    Ok(Retry { max_attempts: policy.max_attempts, schedule, dead_letter_topic })
}

/// None: no limit.
pub fn rate(field: &str, rate: f64) -> Result<Option<f64>, Error> {
    match rate {
        0.0 => Ok(None),
        0.0001..=1e9 => Ok(Some(rate)),
        _ => invalid(
            field,
            format_args!("{rate} is out of range; give 0.0001 to 1,000,000,000 a second, or 0 for no limit"),
        ),
    }
}

/// Whether the limit is for the whole group, if the request says.
pub fn rate_scope(field: &str, scope: i32) -> Result<Option<bool>, Error> {
    Ok(match known(field, scope, "RATE_SCOPE_SIDECAR or RATE_SCOPE_GROUP")? {
        proto::RateScope::Unspecified => None,
        scope => Some(scope == proto::RateScope::Group),
    })
}

fn limits(wanted: &proto::Subscription) -> Result<Limits, Error> {
    const PER_KEY: &str = "subscription.max_rate_per_key";
    let limits = Limits {
        rate: rate("subscription.max_rate", wanted.max_rate)?,
        per_key: rate(PER_KEY, wanted.max_rate_per_key)?,
        for_group: rate_scope("subscription.rate_scope", wanted.rate_scope)?.unwrap_or(false),
    };
    if limits.per_key.is_some() && wanted.ordering() != proto::Ordering::Key {
        return invalid(PER_KEY, "it needs ORDERING_KEY, where a key can wait by itself; set that, or leave it out");
    }
    Ok(limits)
}

fn selection(names: &[String], pattern: &str) -> Result<Selection, Error> {
    const PATTERN: &str = "subscription.topic_pattern";
    match (names.len(), pattern.len()) {
        (0, 1..=MAX_PATTERN_BYTES) => Selection::pattern(pattern)
            .or_else(|cause| invalid(PATTERN, format_args!("{cause}; give a regular expression, such as orders\\..*"))),
        (1..=MAX_TOPICS, 0) => {
            let topics =
                names.iter().enumerate().map(|(index, name)| topic(&format!("subscription.topics[{index}]"), name));
            topics.collect::<Result<_, _>>().map(Selection::Named)
        }
        (_, 0) => invalid("subscription.topics", format_args!("give 1 to {MAX_TOPICS} topics, or a topic_pattern")),
        (0, bytes) => invalid(PATTERN, format_args!("it has {bytes} bytes; give at most {MAX_PATTERN_BYTES}")),
        _ => invalid(PATTERN, "both it and `topics` are set; give one of them"),
    }
}

pub fn spec(mut wanted: proto::Subscription) -> Result<Spec, Error> {
    let group = group("subscription.group", &wanted.group)?;
    let topics = selection(&wanted.topics, &wanted.topic_pattern)?;
    let formats = formats(
        "subscription.",
        (wanted.key_format, wanted.key_schema.take()),
        (wanted.value_format, wanted.value_schema.take()),
    )?;
    let filters = filters::check(&wanted.filters)?;

    let start = match known("subscription.start", wanted.start, "START_EARLIEST or START_LATEST")? {
        proto::Start::Unspecified | proto::Start::Earliest => StartAt::Earliest,
        proto::Start::Latest => StartAt::Latest,
    };
    let orderings = "ORDERING_PARTITION, ORDERING_KEY or ORDERING_NONE";
    let ordering = match known("subscription.ordering", wanted.ordering, orderings)? {
        proto::Ordering::Key => Ordering::Key { max_per_key: wanted.max_per_key.max(1) },
        _ if wanted.max_per_key > 1 => {
            return invalid("subscription.max_per_key", "it needs ORDERING_KEY; set that, or leave it out");
        }
        proto::Ordering::Unspecified | proto::Ordering::Partition => Ordering::Partition,
        proto::Ordering::None => Ordering::None,
    };
    let limits = limits(&wanted)?;
    let given = Given {
        limits: limits != Limits::default(),
        start: wanted.start() != proto::Start::Unspecified,
        retry: wanted.retry.as_ref().is_some_and(|retry| *retry != proto::RetryPolicy::default()),
    };
    let drain_timeout = duration("subscription.drain_timeout", wanted.drain_timeout)?.filter(|it| !it.is_zero());
    let retry = retry(wanted.retry.unwrap_or_default())?;
    let policy = Policy { ordering, exactly_once: wanted.exactly_once, retry, limits, drain_timeout };
    let spec = Spec { name: None, group, topics, start, formats, filters, policy, given };
    if let Some(topic) = spec.policy.retry.dead_letter_topic.as_ref().filter(|topic| spec.topics.includes(topic)) {
        let fix = format_args!(
            "the subscription reads {topic}, so a rejected record would go round for ever; name another topic"
        );
        return invalid("subscription.retry.dead_letter_topic", fix);
    }
    Ok(spec)
}

pub fn window(window: proto::Window) -> Result<Window, Error> {
    let proto::Window {
        max_records,
        max_bytes,
        max_batch_records,
        max_batches_per_partition,
        max_message_bytes,
        gather,
    } = window;
    for (field, value) in [
        ("window.max_bytes", max_bytes),
        ("window.max_batch_records", max_batch_records.map(u64::from)),
        ("window.max_batches_per_partition", max_batches_per_partition.map(u64::from)),
    ] {
        if value == Some(0) {
            return invalid(field, "only max_records may be 0; give at least 1, or leave it out");
        }
    }
    let max_message_bytes = message_bytes("window.max_message_bytes", max_message_bytes)?;
    let max_wait = duration_or("window.gather.max_wait", gather.and_then(|gather| gather.max_wait), Duration::ZERO)?;
    let gather = gather.map(|gather| Gather { max_wait, across_partitions: gather.across_partitions });
    Ok(Window { max_records, max_bytes, max_batch_records, max_batches_per_partition, max_message_bytes, gather })
}

pub fn hand_over(request: proto::Partitions) -> Result<BTreeSet<TopicPartition>, Error> {
    let name = |each: proto::TopicPartition| match each.partition {
        Some(partition) => Ok(TopicPartition { topic: topic("hand_over.partitions.topic", &each.topic)?, partition }),
        None => invalid("hand_over.partitions.partition", "it is missing; give the number, also if it is 0"),
    };
    request.partitions.into_iter().map(name).collect()
}

pub fn subscribe(request: proto::Subscribe, access: &Access) -> Result<AttachRequest, Error> {
    let spec = access.subscription(request.subscription)?;
    short("client_name", &request.client_name)?;
    let window = window(request.window.unwrap_or_default())?;
    let ack_deadline = duration_or("ack_deadline", request.ack_deadline, Duration::from_secs(300))?;
    Ok(AttachRequest {
        spec,
        options: ClientOptions { window, ack_deadline, text: request.text, hands_over: request.hands_over },
        name: request.client_name,
        pulls: false,
    })
}

/// Also returns how long to wait.
pub fn pull(request: proto::PullRequest, access: &Access) -> Result<(AttachRequest, Duration), Error> {
    let spec = access.subscription(request.subscription)?;
    let records = Some(if request.max_records == 0 { 10 } else { request.max_records });
    let max_message_bytes =
        message_bytes("max_message_bytes", Some(request.max_message_bytes).filter(|&bytes| bytes > 0))?;
    let window = Window { max_records: records, max_batch_records: records, max_message_bytes, ..Window::default() };
    let ack_deadline = duration_or("ack_deadline", request.ack_deadline, Duration::from_secs(60))?;
    let attach = AttachRequest {
        spec,
        options: ClientOptions { window, ack_deadline, text: request.text, hands_over: false },
        name: "pull".into(),
        pulls: true,
    };
    Ok((attach, duration_or("max_wait", request.max_wait, Duration::from_secs(10))?))
}

/// It leaves out their outputs, which `Settlements::convert` adds.
pub fn settlements(settlements: Vec<proto::Settlement>) -> Result<Vec<BatchSettlement>, Error> {
    // The hot path: the field's full name is built only for an error.
    let placed = |index, error| Error::Invalid(format!("settlements[{index}].{error}"));
    settlements
        .into_iter()
        .enumerate()
        .map(|(index, settlement)| batch_settlement(settlement).map_err(|e| placed(index, e)))
        .collect()
}

pub fn reason(text: &str) -> Arc<str> {
    text[..text.floor_char_boundary(MAX_REASON_BYTES)].into()
}

fn batch_settlement(settlement: proto::Settlement) -> Result<BatchSettlement, Error> {
    const OUTCOMES: &str =
        "OUTCOME_ACK, OUTCOME_RETRY, OUTCOME_REJECT, OUTCOME_RELEASE, OUTCOME_EXTEND or OUTCOME_NOT_NOW";
    let proto::Settlement { batch, offsets, all, outcome, delay, reason, whole_subscription, hung, .. } = settlement;
    if batch.is_empty() {
        return invalid("batch", "it is missing; give the id of the batch");
    }
    short("batch", &batch)?;
    let offsets = match (all, offsets.is_empty()) {
        (true, true) => Offsets::All,
        (false, false) => Offsets::These(offsets),
        (true, false) => return invalid("offsets", "both it and `all` are set; give one of them"),
        (false, true) => return invalid("offsets", "it is empty; list the records' offsets, or set `all`"),
    };
    let delay = if outcome == proto::Outcome::Extend as i32 { duration("delay", delay) } else { wait("delay", delay) }?;
    let reason = || self::reason(&reason);
    let outcome = match known("outcome", outcome, OUTCOMES)? {
        proto::Outcome::Unspecified => return invalid("outcome", format_args!("it is missing; use {OUTCOMES}")),
        outcome if hung && outcome != proto::Outcome::Extend => {
            return invalid("hung", "it needs OUTCOME_EXTEND; set that, or leave it out");
        }
        proto::Outcome::NotNow => Outcome::NotNow {
            delay: delay.filter(|delay| !delay.is_zero()),
            whole_subscription,
            then: Duration::ZERO,
            reason: reason(),
        },
        _ if whole_subscription => {
            return invalid("whole_subscription", "it needs OUTCOME_NOT_NOW; set that, or leave it out");
        }
        proto::Outcome::Ack => Outcome::Ack,
        proto::Outcome::Retry => Outcome::Retry { delay, reason: reason() },
        proto::Outcome::Reject => Outcome::Reject { reason: reason() },
        proto::Outcome::Release => Outcome::Release,
        proto::Outcome::Extend => {
            Outcome::Extend { delay: delay.filter(|delay| !delay.is_zero()), hung: hung.then(reason) }
        }
    };
    Ok(BatchSettlement { batch: BatchName::parse(batch), settlement: Settlement { offsets, outcome } })
}

pub fn tail(request: proto::TailRequest) -> Result<tail::Spec, Error> {
    let topic = topic("topic", &request.topic)?;
    let formats = formats("", (request.key_format, request.key_schema), (request.value_format, request.value_schema))?;
    let mut partitions = request.partitions;
    partitions.sort_unstable();
    partitions.dedup();
    if let Some(partition) = partitions.first().filter(|partition| partition.is_negative()) {
        return invalid("partitions", format_args!("{partition} is negative; partitions count from 0"));
    }
    let from = match request.position {
        None if request.key.is_some() => tail::From::Offset(0),
        None => tail::From::Last(10),
        Some(Position::Last(records)) => tail::From::Last(records),
        Some(Position::Offset(offset @ 0..)) => tail::From::Offset(offset),
        Some(Position::Offset(offset)) => {
            return invalid("offset", format_args!("{offset} is negative; use `last` to count from the end"));
        }
        Some(Position::Beginning(true)) => tail::From::Offset(0),
        Some(Position::Beginning(false)) => {
            return invalid("beginning", "it is false; set it to true, or leave it out");
        }
        Some(Position::Time(time)) => tail::From::TimeMs(time_ms("time", time)?),
    };
    let max_message_bytes =
        message_bytes("max_message_bytes", Some(request.max_message_bytes).filter(|&bytes| bytes > 0))?;
    Ok(tail::Spec {
        topic,
        partitions,
        from,
        key: request.key,
        formats,
        follow: request.follow,
        max_records: if request.max_records == 0 { u64::MAX } else { request.max_records },
        max_message_bytes: max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES) as usize,
        text: request.text,
    })
}
