//! Status and lag, for people.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

use crate::{
    cli::table::{or_dash, print_table, say},
    proto,
    proto::{BreakerState, RateScope, RecordState, Verdict},
};

const SHOWN_NOTICES: usize = 5;
/// Of each partition, unless there is only one.
const SHOWN_BLOCKED: usize = 10;

fn rough(duration: prost_types::Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(duration.seconds.max(0) as u64))
}

/// An enum value's name, without its prefix.
fn word(name: &str) -> &str {
    name.rsplit('_').next().unwrap_or(name)
}

pub fn record(record: &proto::RecordStatus) -> String {
    let state = match record.state() {
        RecordState::Waiting | RecordState::Unspecified => "waiting for a client".into(),
        RecordState::Held => format!("held by {:?} for {}", record.holder, rough(record.held_for.unwrap_or_default())),
        RecordState::Retrying => format!("to be tried again in {}", rough(record.retry_in.unwrap_or_default())),
        RecordState::PutOff => format!("put off for another {}", rough(record.retry_in.unwrap_or_default())),
        RecordState::Limited => "waiting for its key's rate limit".into(),
        RecordState::Undecoded => "waiting for its schema".into(),
        RecordState::Damaged => "in a damaged batch".into(),
        RecordState::TooLarge => "too large for any client".into(),
        RecordState::Parked => "parked".into(),
        RecordState::DeadLettering => "waiting for its dead letter".into(),
    };
    let facts = [
        Some(record.key.as_ref().map_or("null key".into(), |key| format!("key {key:?}"))),
        record.age.map(|age| format!("age {}", rough(age))),
        Some(format!("{} failed attempts", record.attempts)),
        (record.waiting_behind > 0).then(|| format!("{} records wait behind it", record.waiting_behind)),
        (!record.last_reason.is_empty()).then(|| format!("last reason {:?}", record.last_reason)),
    ];
    format!("offset {} ({state}): {}", record.offset(), facts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

pub fn breaker(breaker: &proto::BreakerStatus) -> String {
    match breaker.state() {
        BreakerState::Closed | BreakerState::Unspecified => "closed".into(),
        BreakerState::Open => format!(
            "OPEN for {}, since nearly all records fail; commonest reason {:?}",
            rough(breaker.open_for.unwrap_or_default()),
            breaker.reason
        ),
        BreakerState::Recovering => "recovering, with a slow start".into(),
        BreakerState::Off => format!("OFF for another {}", rough(breaker.off_for.unwrap_or_default())),
    }
}

pub fn limits(limits: &proto::LimitStatus) -> String {
    let in_all = match (limits.max_rate, limits.rate_scope()) {
        (0.0, _) => "no overall limit".into(),
        (rate, RateScope::Group) => format!("{rate} records/s for the group, {} here", limits.sidecar_rate as f32),
        (rate, _) => format!("{rate} records/s"),
    };
    let facts = [
        Some(in_all),
        (limits.max_rate_per_key > 0.0).then(|| format!("{} records/s for each key", limits.max_rate_per_key)),
        limits.by_operator.then(|| "set by an operator".into()),
        limits.reached.then(|| "records wait for it".into()),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

pub fn status(address: &str, status: &proto::StatusResponse) {
    let reach =
        status.brokers_reachable.map_or("not in use", |reachable| if reachable { "reachable" } else { "UNREACHABLE" });
    let (buffered, budget) = (ByteSize(status.buffered_bytes), ByteSize(status.memory_budget_bytes));
    say(format!(
        "Sidecar {address}, version {}: brokers {} {reach}; {buffered} of {budget} buffered",
        status.version, status.brokers
    ));
    if status.ends_are_old {
        say("The brokers did not tell where every partition ends, so some backlogs may be larger than shown.");
    }
    if status.subscriptions.is_empty() {
        say("No subscription to show. One starts when a client attaches.");
    }
    status.subscriptions.iter().for_each(subscription);
}

fn subscription(status: &proto::SubscriptionStatus) {
    let spec = status.subscription.clone().unwrap_or_default();
    let topics = if spec.topics.is_empty() { format!("/{}/", spec.topic_pattern) } else { spec.topics.join(", ") };
    let (ordering, paused) =
        (word(spec.ordering().as_str_name()).to_lowercase(), if status.paused { "; PAUSED" } else { "" });
    say("");
    say(format!("Group {} reads {topics}; ordering: {ordering}{paused}", spec.group));
    let client = |client: &proto::ClientStatus| {
        format!("{} holds {}{}", client.name, client.held_records, if client.attached { "" } else { " (not attached)" })
    };
    let clients: Vec<_> = status.clients.iter().map(client).collect();
    say(format!("Clients: {}", if clients.is_empty() { "none".into() } else { clients.join("; ") }));
    if let Some(found) = status.breaker.as_ref().filter(|found| found.state() != BreakerState::Closed) {
        say(format!("Breaker: {}", breaker(found)));
    }
    if let Some(found) = &status.limits {
        say(format!("Rate limit: {}", limits(found)));
    }
    if let Some(left) = status.put_off_for {
        say(format!("Put off by a client for another {}; reason {:?}", rough(left), status.put_off_reason));
    }
    say("");
    let row = |p: &proto::PartitionStatus| {
        let [held, waiting, parked, blocked, shelved] =
            [p.held, p.waiting, p.parked, p.blocked, p.shelved].map(|count| count.to_string());
        let [committed, end] = [p.committed_offset, p.end_offset].map(or_dash);
        let state = word(p.state().as_str_name()).to_lowercase();
        [
            p.topic.clone(),
            p.partition().to_string(),
            state,
            committed,
            end,
            or_dash(p.backlog),
            held,
            waiting,
            parked,
            blocked,
            shelved,
        ]
    };
    print_table(
        [
            "TOPIC",
            "PARTITION",
            "STATE",
            "COMMITTED",
            "END",
            "BACKLOG",
            "HELD",
            "WAITING",
            "PARKED",
            "BLOCKED",
            "SHELVED",
        ],
        status.partitions.iter().map(row),
    );

    let blocking = status.partitions.iter().filter_map(|p| Some((p, p.blocking.as_ref()?)));
    section("Blocking", blocking.map(|(p, found)| format!("{}[{}] {}", p.topic, p.partition(), record(found))));
    let most = if status.partitions.len() == 1 { usize::MAX } else { SHOWN_BLOCKED };
    section("Also blocked", status.partitions.iter().flat_map(|p| also_blocked(p, most)));
    let paused = status.partitions.iter().filter_map(|p| Some((p, SystemTime::try_from(p.paused_since?).ok()?)));
    let since = |time| humantime::format_rfc3339_seconds(time);
    section("Paused", paused.map(|(p, time)| format!("{}[{}] since {}", p.topic, p.partition(), since(time))));
    let stalled = status.partitions.iter().flat_map(|p| p.stalled_records.iter().map(move |found| (p, found)));
    section("Stalled", stalled.map(|(p, found)| format!("{}[{}] {}", p.topic, p.partition(), record(found))));
    section("Conditions", status.conditions.iter().map(|notice| format!("{}: {}", notice.code, notice.message)));
    let past = |past: &proto::PastNotice| {
        let (time, notice) = (SystemTime::try_from(past.time?).ok()?, past.notice.as_ref()?);
        Some(format!("{} {}: {}", humantime::format_rfc3339_seconds(time), notice.code, notice.message))
    };
    section("Recent notices", status.recent_notices.iter().rev().take(SHOWN_NOTICES).rev().filter_map(past));
}

/// The partition's blocked keys, but for the one that is shown as blocking.
fn also_blocked(p: &proto::PartitionStatus, most: usize) -> Vec<String> {
    let (name, shown) =
        (format!("{}[{}]", p.topic, p.partition()), &p.blocked_records[..p.blocked_records.len().min(most)]);
    let others =
        shown.iter().filter(|found| p.blocking.as_ref().is_none_or(|blocking| blocking.offset != found.offset));
    let more = p.blocked_keys.saturating_sub(shown.len() as u64);
    let lines = others.map(|found| format!("{name} {}", record(found)));
    lines.chain((more > 0).then(|| format!("{name} and {more} more keys"))).collect()
}

fn section(title: &str, lines: impl Iterator<Item = String>) {
    for (index, line) in lines.enumerate() {
        if index == 0 {
            say("");
            say(format!("{title}:"));
        }
        say(format!("  {line}"));
    }
}

pub fn lag(lag: &proto::LagResponse) {
    let verdict = |verdict: Verdict| (verdict != Verdict::Unspecified).then(|| word(verdict.as_str_name()));
    let overall = verdict(lag.verdict()).unwrap_or("no verdict yet, since there are too few samples");
    let blocked = if lag.blocked > 0 { format!(", and {} of those blocked", lag.blocked) } else { String::new() };
    say(format!("Group {}: {overall}; lag {}, of which {} not done{blocked}", lag.group, lag.lag, lag.backlog));
    say("");
    let row = |p: &proto::PartitionLag| {
        let owner = or_dash([&p.host, &p.member].into_iter().find(|name| !name.is_empty()));
        let [committed, end] = [p.committed_offset, p.end_offset].map(or_dash);
        let [lag, backlog, blocked] =
            [p.lag, p.backlog, p.blocked].map(|count| or_dash(p.committed_offset.and(Some(count))));
        [
            p.topic.clone(),
            p.partition().to_string(),
            or_dash(verdict(p.verdict())),
            committed,
            end,
            lag,
            backlog,
            blocked,
            owner,
            p.explanation.clone(),
        ]
    };
    print_table(
        ["TOPIC", "PARTITION", "VERDICT", "COMMITTED", "END", "LAG", "BACKLOG", "BLOCKED", "OWNER", "WHY"],
        lag.partitions.iter().map(row),
    );
}
