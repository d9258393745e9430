//! The records that hold a sidecar's partitions back, and the commands that free them.

use std::{cmp::Reverse, time::Duration};

use maud::{Markup, html};

use super::{Viewer, count, foreign, table};
use crate::{
    delivery::{RecordReport, RecordState},
    model::rough,
    subscription::{PartitionSnapshot, age},
};

/// A record that is held for longer is worth pointing at.
const LONG_HELD: Duration = Duration::from_secs(10);
const MAX_CALLOUTS: usize = 5;
const MAX_BLOCKED_ROWS: usize = 100;

pub fn blocking(partition: &PartitionSnapshot) -> Option<&RecordReport> {
    partition.report.as_ref()?.blocking.as_ref()
}

fn stalled(partition: &PartitionSnapshot) -> &[RecordReport] {
    partition.report.as_ref().map_or(&[], |report| &report.oldest_stalled)
}

fn is_stalled(partition: &PartitionSnapshot, record: &RecordReport) -> bool {
    stalled(partition).iter().any(|stalled| stalled.offset == record.offset)
}

pub fn state(partition: &PartitionSnapshot, record: &RecordReport) -> Markup {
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
            RecordState::Writing => "waiting for the brokers to confirm it",
            RecordState::DeadLettering => "waiting for its dead letter",
        }
    }
}

fn key(record: &RecordReport) -> Markup {
    html! { @if let Some(key) = &record.key { (foreign(key)) @if record.key_is_cut { span .faint { "… (cut short)" } } } }
}

/// For the records that most need someone, the oldest first.
pub fn callouts(group: &str, partitions: &[PartitionSnapshot], in_outage: bool, viewer: &Viewer) -> Markup {
    let stuck = partitions.iter().filter_map(|partition| Some((partition, blocking(partition)?)));
    let stuck = stuck.filter(|(partition, record)| match record.state {
        _ if is_stalled(partition, record) => false,
        // In an outage every partition has a record that fails, and skipping it would be the wrong advice.
        RecordState::Retrying { .. } | RecordState::Waiting if in_outage => false,
        RecordState::PutOff { .. } | RecordState::Limited { .. } => false,
        RecordState::Held { since, .. } if since > LONG_HELD => true,
        RecordState::Held { .. } | RecordState::Waiting => record.attempts > 0,
        _ => true,
    });
    let mut stuck: Vec<_> = stuck.collect();
    stuck.sort_by_key(|(_, record)| (record.state != RecordState::Parked, record.timestamp_ms));
    let stalled = partitions.iter().flat_map(|it| stalled(it).iter().map(move |record| (it, record)));
    html! { @for (partition, record) in stalled.chain(stuck).take(MAX_CALLOUTS) { (callout(group, partition, record, viewer)) } }
}

fn callout(group: &str, partition: &PartitionSnapshot, record: &RecordReport, viewer: &Viewer) -> Markup {
    let (name, offset) = (&partition.name, record.offset);
    let is_stalled = is_stalled(partition, record);
    let take_back = if is_stalled { " --take-back" } else { "" };
    let flags = format!("--topic={} --partition={} --offset={offset}{take_back}", name.topic, name.partition);
    html! {
        // With this key, a command that someone has selected never turns into that for another record.
        div .callout data-key=(flags) {
            p {
                strong { (foreign(&name.to_string())) " is held back by offset " (offset) ", which is " (state(partition, record)) "." }
                " Failed attempts: " (record.attempts) "."
                @if let Some(age) = age(record) { " Age: " (rough(age)) "." }
                @if viewer.private && record.key.is_some() { " Key: " (key(record)) }
            }
            @if let Some(reason) = record.reason.as_ref().filter(|reason| viewer.private && !reason.is_empty()) {
                p { "Last reason: " (foreign(reason)) }
            }
            @if is_stalled || !matches!(record.state, RecordState::Held { .. } | RecordState::Undecoded) {
                p data-key="command" { "To give it up: " (viewer.command("skip", group, &flags)) }
            }
        }
    }
}

/// The blocked keys that have the most records waiting.
pub fn blocked(group: &str, partitions: &[PartitionSnapshot], viewer: &Viewer) -> Markup {
    let reports = || partitions.iter().filter_map(|partition| Some((partition, partition.report.as_ref()?)));
    let keys: usize = reports().map(|(_, report)| report.blocked_lanes).sum();
    let mut rows: Vec<_> =
        reports().flat_map(|(it, report)| report.oldest_blocked.iter().map(move |record| (it, record))).collect();
    rows.sort_by_key(|(_, record)| Reverse(record.waiting_behind));
    rows.truncate(MAX_BLOCKED_ROWS);
    let head = html! {
        th { "Partition" } th .n { "Offset" } @if viewer.private { th { "Key" } } th { "State" } th .n { "Failed attempts" }
        th .n { "Waiting behind" } @if viewer.private { th { "Last reason" } }
    };
    let row = |(partition, record): &(&PartitionSnapshot, &RecordReport)| {
        html! {
            tr data-key={ (partition.name) " " (record.offset) } {
                td { span .wrap { (foreign(&partition.name.to_string())) } }
                td .n { (record.offset) }
                @if viewer.private { td { span .wrap .wide { (key(record)) } } }
                td { span .wrap .wide { (state(partition, record)) } }
                td .n { (record.attempts) }
                td .n { (count(record.waiting_behind as i64)) }
                @if viewer.private { td { span .wrap .wide { @if let Some(reason) = &record.reason { (foreign(reason)) } } } }
            }
        }
    };
    html! {
        @if keys > 0 {
            div data-key="blocked" {
                h3 { "Blocked keys: " (count(keys as i64)) @if rows.len() < keys { ", of which " (rows.len()) " are shown" } }
                (table("keys", &head, rows.iter().map(row), MAX_BLOCKED_ROWS))
                p { "To try them all again now: " (viewer.command("retry", group, "--all")) }
            }
        }
    }
}
