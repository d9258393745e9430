//! A sidecar's page.

use std::time::Duration;

use axum::response::Response;
use bytesize::ByteSize;
use maud::{Markup, html};

use super::{count, document, foreign, lag};
use crate::{
    admin::Status,
    delivery::{BreakerReport, GateReport, RecordReport, RecordState},
    lag::{Store, now_ms},
    model::{Notice, printable, quoted},
    subscription::{PartitionSnapshot, Snapshot, age},
};

/// A record that is held for longer is worth pointing at.
const LONG_HELD: Duration = Duration::from_secs(10);
const MAX_CALLOUTS: usize = 5;
const MAX_BLOCKED_ROWS: usize = 20;

/// Without `private`, it shows no key and no client's reason.
pub fn sidecar(status: &Status, lags: &Store, private: bool) -> Response {
    let facts = html! {
        span {
            "Brokers " (foreign(&status.brokers)) " "
            @match status.brokers_reachable {
                Some(true) => span .verdict .good { "✓ reachable" },
                Some(false) => span .verdict .bad { "✕ unreachable" },
                None => {},
            }
        }
        span { (ByteSize(status.buffered_bytes as u64)) " of " (ByteSize(status.memory_budget as u64)) " buffered" }
    };
    let content = html! {
        @for snapshot in &status.subscriptions { (subscription(snapshot, lags, private)) }
        @if status.subscriptions.is_empty() { section { "No subscription runs. One starts when a client attaches." } }
        @if !private { p .faint { "Keys and reasons are left out, since this port is open beyond this host. " code { "outrigger status" } " has them." } }
    };
    document("Outrigger", facts, content)
}

fn subscription(snapshot: &Snapshot, lags: &Store, private: bool) -> Markup {
    let (group, report) = (&snapshot.spec.group, lags.report(&snapshot.spec.group, now_ms()));
    let stuck = snapshot.partitions.iter().filter_map(|partition| Some((partition, blocking(partition)?)));
    // In an outage every partition has a record that fails, and skipping it would be the wrong advice.
    let in_outage = matches!(snapshot.gate.breaker, BreakerReport::Open { .. });
    let stuck = stuck.filter(|(_, record)| match record.state {
        RecordState::Retrying { .. } | RecordState::Waiting if in_outage => false,
        RecordState::PutOff { .. } | RecordState::Limited { .. } => false,
        RecordState::Held { since, .. } if since > LONG_HELD => true,
        RecordState::Held { .. } | RecordState::Waiting => record.attempts > 0,
        _ => true,
    });
    let stalled = snapshot.partitions.iter().flat_map(|it| stalled(it).iter().map(move |record| (it, record)));
    let stuck = stalled.clone().chain(stuck.filter(|(partition, record)| !is_stalled(partition, record)));
    html! {
        section {
            header {
                h2 { (foreign(group)) }
                @match &report {
                    Some(report) => (lag::verdict(report.summary.status, report.summary.undecided)),
                    None => (lag::verdict(crate::lag::Status::Ok, true)),
                }
                @if snapshot.paused { span .verdict .warn { "‖ PAUSED" } }
                @if stalled.count() > 0 { span .verdict .bad { "✕ STALLED" } }
                @if in_outage { span .verdict .bad { "✕ BREAKER OPEN" } }
                span .faint { "reads " (foreign(&snapshot.spec.topics.to_string())) }
            }
            (gate(group, &snapshot.gate, private))
            @for (partition, record) in stuck.take(MAX_CALLOUTS) { (callout(group, partition, record, private)) }
            (blocked(group, &snapshot.partitions, private))
            @if let Some(report) = &report { h3 { "The whole group" } (lag::table(report)) }
            h3 { "In this sidecar" }
            (partitions(&snapshot.partitions))
            h3 { "Clients" }
            ul {
                @for client in &snapshot.clients {
                    li { (foreign(&client.name)) " holds " (count(client.held as i64)) @if !client.attached { ", and is not attached" } }
                }
                @if snapshot.clients.is_empty() { li { "None is attached." } }
            }
            @if !snapshot.conditions.is_empty() {
                h3 { "Conditions" }
                ul { @for found in &snapshot.conditions { li { (notice(found, private)) } } }
            }
            @if !snapshot.recent.is_empty() {
                h3 { "Recent notices" }
                ul {
                    @for (time, found) in snapshot.recent.iter().rev() {
                        li { span .faint { (humantime::format_rfc3339_seconds(*time)) } " " (notice(found, private)) }
                    }
                }
            }
        }
    }
}

fn gate(group: &str, GateReport { breaker, limits, put_off }: &GateReport, private: bool) -> Markup {
    let shown = |reason: &str| (private && !reason.is_empty()).then(|| foreign(reason));
    html! {
        @match breaker {
            BreakerReport::Open { since, reason } => div .callout {
                p {
                    strong { "Nearly all records have been failing for " (rough(*since)) ", which looks like an outage." }
                    " No attempts are counted, and only probes are sent. It goes on by itself when one succeeds."
                }
                @if let Some(reason) = shown(reason) { p { "Commonest reason: " (reason) } }
                p { "If it is the records that are bad: " (foreign(&format!("outrigger breaker off --group={}", quoted(group)))) }
            },
            BreakerReport::Recovering => p { "An outage has just ended, and the rate is rising." },
            BreakerReport::Closed | BreakerReport::Off { .. } => {},
        }
        @if let Some((left, reason)) = put_off {
            p { "A client has put off all records for another " (rough(*left)) ". " @if let Some(reason) = shown(reason) { "Its reason: " (reason) } }
        }
        @if let Some(rate) = limits.share {
            p { "This sidecar may send " (format!("{:.4}", rate).trim_end_matches('0').trim_end_matches('.')) " records a second" @if limits.reached { ", and records wait for that" } "." }
        }
        @if let Some(rate) = limits.in_force.per_key { p { "Each key may have " (rate) " records a second." } }
    }
}

fn blocking(partition: &PartitionSnapshot) -> Option<&RecordReport> {
    partition.report.as_ref()?.blocking.as_ref()
}

fn stalled(partition: &PartitionSnapshot) -> &[RecordReport] {
    partition.report.as_ref().map_or(&[], |report| &report.oldest_stalled)
}

fn is_stalled(partition: &PartitionSnapshot, record: &RecordReport) -> bool {
    stalled(partition).iter().any(|stalled| stalled.offset == record.offset)
}

fn rough(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(duration.as_secs()))
}

fn state(partition: &PartitionSnapshot, record: &RecordReport) -> Markup {
    html! {
        @match record.state {
            RecordState::Waiting => "waiting for a client",
            RecordState::Held { since, .. } => { "held by " (foreign(partition.holders.get(&record.offset).map_or("", String::as_str))) " for " (rough(since)) },
            RecordState::Retrying { due_in } => { "to be tried again in " (rough(due_in)) },
            RecordState::PutOff { due_in } => { "put off for another " (rough(due_in)) },
            RecordState::Limited { .. } => "waiting for its key's rate limit",
            RecordState::Undecoded => "waiting for its schema",
            RecordState::Damaged => "in a damaged batch",
            RecordState::TooLarge => "too large for any client",
            RecordState::Parked => "parked",
            RecordState::DeadLettering => "waiting for its dead letter",
        }
    }
}

fn callout(group: &str, partition: &PartitionSnapshot, record: &RecordReport, private: bool) -> Markup {
    let (name, offset) = (&partition.name, record.offset);
    let is_stalled = is_stalled(partition, record);
    let take_back = if is_stalled { " --take-back" } else { "" };
    html! {
        div .callout {
            p {
                strong { (foreign(&name.to_string())) " is held back by offset " (offset) ", which is " (state(partition, record)) "." }
                " Failed attempts: " (record.attempts) "."
                @if let Some(age) = age(record) { " Age: " (rough(age)) "." }
                @if let Some(key) = record.key.as_ref().filter(|_| private) { " Key: " (foreign(key)) }
            }
            @if let Some(reason) = record.reason.as_ref().filter(|reason| private && !reason.is_empty()) { p { "Last reason: " (foreign(reason)) } }
            @if is_stalled || !matches!(record.state, RecordState::Held { .. } | RecordState::Undecoded) {
                p {
                    "To give it up: "
                    (foreign(&format!("outrigger skip --group={} --topic={} --partition={} --offset={offset}{take_back}", quoted(group), name.topic, name.partition)))
                }
            }
        }
    }
}

/// The blocked keys that have the most records waiting.
fn blocked(group: &str, partitions: &[PartitionSnapshot], private: bool) -> Markup {
    let reports = || partitions.iter().filter_map(|partition| Some((partition, partition.report.as_ref()?)));
    let keys: usize = reports().map(|(_, report)| report.blocked_lanes).sum();
    let mut rows: Vec<_> =
        reports().flat_map(|(it, report)| report.oldest_blocked.iter().map(move |record| (it, record))).collect();
    rows.sort_by_key(|(_, record)| std::cmp::Reverse(record.waiting_behind));
    rows.truncate(MAX_BLOCKED_ROWS);
    html! {
        @if keys > 0 {
            h3 { "Blocked keys: " (count(keys as i64)) @if rows.len() < keys { ", of which " (rows.len()) " are shown" } }
            table {
                tr {
                    th { "Partition" } th .n { "Offset" } @if private { th { "Key" } } th { "State" } th .n { "Failed attempts" }
                    th .n { "Waiting behind" } @if private { th { "Last reason" } }
                }
                @for (partition, record) in rows {
                    tr {
                        td { (foreign(&partition.name.to_string())) }
                        td .n { (record.offset) }
                        @if private { td { @if let Some(key) = &record.key { (foreign(key)) } } }
                        td { (state(partition, record)) }
                        td .n { (record.attempts) }
                        td .n { (count(record.waiting_behind as i64)) }
                        @if private { td { @if let Some(reason) = &record.reason { (foreign(reason)) } } }
                    }
                }
            }
            p { "To try them all again now: " (foreign(&format!("outrigger retry --group={} --all", quoted(group)))) }
        }
    }
}

fn partitions(partitions: &[PartitionSnapshot]) -> Markup {
    html! {
        table {
            tr {
                th { "Partition" } th { "State" } th .n { "Committed" } th .n { "End" } th .n { "Not done" } th .n { "Held" }
                th .n { "Waiting" } th .n { "Parked" } th .n { "Shelved" } th { "Oldest not done" }
            }
            @for partition in partitions {
                @let report = partition.report.as_ref();
                tr {
                    td { (foreign(&partition.name.to_string())) }
                    td { (format!("{:?}", partition.state).to_lowercase()) }
                    td .n { (count(report.and_then(|report| report.committed))) }
                    td .n { (count(partition.end)) }
                    td .n { (count(partition.backlog().map(|backlog| backlog as i64))) }
                    @for records in [report.map(|r| r.held), report.map(|r| r.waiting), report.map(|r| r.rejected), report.map(|r| r.shelved)] {
                        td .n { (count(records.map(|records| records as i64))) }
                    }
                    td { @if let Some(record) = blocking(partition) { "offset " (record.offset) ", " (state(partition, record)) } }
                }
            }
        }
    }
}

fn notice(notice: &Notice, private: bool) -> Markup {
    html! { strong { (notice.code.as_str()) } " " (printable(&notice.message)) @if private { (printable(&notice.private)) } }
}
