//! Burrow's JSON documents. The fields from `backlog` on are ours.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::lag::{CatchUp, Delay, Entry, GroupReport, PartitionReport, Status};

fn entry(entry: &Entry) -> Value {
    json!({"offset": entry.offset, "timestamp": entry.time_ms, "observedAt": entry.observed_ms, "lag": entry.lag})
}

/// Its host, and its client id.
fn owner<'a>(partition: &PartitionReport<'a>) -> (&'a str, &'a str) {
    partition.owner.map_or(("", ""), |owner| (&owner.host, &owner.client_id))
}

fn partition(partition: &PartitionReport<'_>) -> Value {
    let (owner, client_id) = owner(partition);
    let document = json!({
        "topic": **partition.topic,
        "partition": partition.partition,
        "owner": owner,
        "client_id": client_id,
        "status": partition.status.as_str(),
        "start": partition.entries.front().map(entry),
        "end": partition.entries.back().map(entry),
        "current_lag": partition.lag,
        "complete": partition.complete,
        "backlog": partition.backlog,
        "blocked": partition.blocked,
        "paused": partition.paused,
        "held_back_by": partition.held_back_by,
    });
    with_times(document, partition.delay, partition.undecided, partition.old_for)
}

/// Burrow has no status for "not known", so its `OK` must be read together with `undecided`.
pub fn with_times(mut document: Value, delay: Delay, undecided: bool, old_for: Option<Duration>) -> Value {
    document["undecided"] = undecided.into();
    document["figures_old_seconds"] = old_for.map_or(0, |time| time.as_secs().max(1)).into();
    document["oldest_age_seconds"] = delay.oldest_age.map(|age| age.as_secs()).into();
    document["catch_up_seconds"] =
        if let CatchUp::In(time) = delay.catch_up { time.as_secs().into() } else { Value::Null };
    document["not_catching_up"] = (delay.catch_up == CatchUp::Never).into();
    document
}

/// Without `all`, it lists only the partitions that are not OK.
pub fn group_status(cluster: &str, group: &str, report: Option<&GroupReport<'_>>, all: bool) -> Value {
    let summary = report.map(|report| report.summary);
    let listed = report.iter().flat_map(|report| &report.partitions).filter(|found| all || found.status != Status::Ok);
    let document = json!({
        "cluster": cluster,
        "group": group,
        "status": summary.map_or(Status::NotFound, |summary| summary.status).as_str(),
        "complete": summary.map_or(1.0, |summary| summary.complete),
        "partitions": listed.map(partition).collect::<Value>(),
        "partition_count": summary.map_or(0, |summary| summary.partitions),
        "maxlag": report.and_then(GroupReport::furthest_behind).map(partition),
        "totallag": summary.map_or(0, |summary| summary.lag),
        "backlog": summary.map_or(0, |summary| summary.backlog),
        "blocked": summary.map_or(0, |summary| summary.blocked),
    });
    let (delay, old_for) = summary.map(|summary| (summary.delay, summary.old_for)).unwrap_or_default();
    with_times(document, delay, summary.is_some_and(|summary| summary.undecided), old_for)
}

/// Each topic's windows, by partition.
pub fn windows(report: &GroupReport<'_>, intervals: usize) -> Value {
    let window = |partition: &PartitionReport<'_>| {
        let unfilled = if partition.entries.is_empty() { 0 } else { intervals - partition.entries.len() };
        let offsets: Value =
            std::iter::repeat_n(Value::Null, unfilled).chain(partition.entries.iter().map(entry)).collect();
        let (owner, client_id) = owner(partition);
        let fields = [
            ("offsets", offsets),
            ("owner", owner.into()),
            ("client_id", client_id.into()),
            ("current-lag", partition.lag.into()),
        ];
        Value::from_iter(fields)
    };
    let topics = report.partitions.chunk_by(|one, other| one.topic == other.topic);
    topics.map(|all| (all[0].topic.to_string(), all.iter().map(window).collect())).collect::<Map<_, _>>().into()
}
