//! The sidecars' answers, in words for people.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    cli::table::{or_dash, print_table, say},
    lag::Delay,
    model, proto,
    proto::{BreakerState, RateScope, RecordState, Verdict},
};

pub fn rough(duration: prost_types::Duration) -> String {
    model::rough(Duration::try_from(duration).unwrap_or_default())
}

/// An enum value's name, without its prefix.
pub fn word(name: &str) -> &str {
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
        RecordState::Writing => "waiting for the brokers to confirm it".into(),
        RecordState::DeadLettering => "waiting for its dead letter".into(),
    };
    let cut = if record.key_is_cut { "… (cut short)" } else { "" };
    let facts = [
        Some(record.key.as_ref().map_or("null key".into(), |key| format!("key {key:?}{cut}"))),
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

/// As `orders[0-3,7] refunds[1]`.
pub fn partitions(names: &[proto::TopicPartition]) -> String {
    let sorted = Vec::from_iter(BTreeSet::from_iter(names.iter().map(|name| (&name.topic, name.partition()))));
    let of_topic = |same: &[(&String, i32)]| {
        let run = |run: &[(&String, i32)]| match run {
            [(_, first), .., (_, last)] => format!("{first}-{last}"),
            _ => run[0].1.to_string(),
        };
        let runs: Vec<_> = same.chunk_by(|(_, one), (_, next)| one + 1 == *next).map(run).collect();
        format!("{}[{}]", same[0].0, runs.join(","))
    };
    sorted.chunk_by(|(one, _), (other, _)| one == other).map(of_topic).collect::<Vec<_>>().join(" ")
}

pub fn member(member: &proto::Member) -> String {
    let has = if member.partitions.is_empty() { "no partitions".into() } else { partitions(&member.partitions) };
    format!("{:?} on the host {:?}, which has {has}", member.id, member.host)
}

/// The cells for the age of the oldest record, and for when it will have caught up.
pub fn delay_cells(delay: Option<proto::Delay>) -> [String; 2] {
    let delay = Delay::from(delay.unwrap_or_default());
    [or_dash(delay.oldest_age.map(model::rough)), delay.catch_up.to_string()]
}

pub fn say_delay(delay: Delay) {
    if delay != Delay::default() {
        say(delay.to_string());
    }
}

pub fn lag(lag: &proto::LagResponse) {
    let verdict = |verdict: Verdict| (verdict != Verdict::Unspecified).then(|| word(verdict.as_str_name()));
    let delay = Delay::from(lag.delay.unwrap_or_default());
    let is_unread = |p: &proto::PartitionLag| p.committed_offset.is_none() && p.end_offset > Some(0);
    let is_paused = lag.partitions.iter().any(|p| p.paused);
    let overall = match (verdict(lag.verdict()), lag.old_for) {
        (last, Some(time)) => format!(
            "{}, since these figures are {} OLD",
            last.map_or("no verdict".into(), |it| format!("last {it}")),
            rough(time)
        ),
        (Some("OK"), None) if let Some(age) = delay.behind_by() => {
            format!("{} BEHIND, though it moves", model::rough(age))
        }
        (Some("OK"), None) if lag.partitions.iter().any(is_unread) => "some partitions have NO OFFSET".into(),
        (Some("OK"), None) if is_paused => "PAUSED".into(),
        (Some(verdict), None) => verdict.into(),
        (None, None) => "no verdict yet, since there are too few samples".into(),
    };
    let blocked = if lag.blocked > 0 { format!(", and {} of those blocked", lag.blocked) } else { String::new() };
    say(format!("Group {}: {overall}; lag {}, of which {} not done{blocked}", lag.group, lag.lag, lag.backlog));
    say_delay(delay);
    say("");
    let row = |p: &proto::PartitionLag| {
        let owner = or_dash([&p.host, &p.member].into_iter().find(|name| !name.is_empty()));
        let [committed, end] = [p.committed_offset, p.end_offset].map(or_dash);
        let [lag, backlog, blocked] =
            [p.lag, p.backlog, p.blocked].map(|count| or_dash(p.committed_offset.and(Some(count))));
        let [oldest, catches_up] = delay_cells(p.delay);
        [
            p.topic.clone(),
            p.partition().to_string(),
            or_dash(verdict(p.verdict())),
            committed,
            end,
            lag,
            backlog,
            blocked,
            oldest,
            catches_up,
            owner,
            p.explanation.clone(),
        ]
    };
    print_table(
        [
            "TOPIC",
            "PARTITION",
            "VERDICT",
            "COMMITTED",
            "END",
            "LAG",
            "BACKLOG",
            "BLOCKED",
            "OLDEST",
            "CAUGHT UP",
            "OWNER",
            "WHY",
        ],
        lag.partitions.iter().map(row),
    );
}
