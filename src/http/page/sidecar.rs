//! A sidecar's page: a summary of its groups, and then each of them, the worst first.

use std::time::SystemTime;

use axum::response::Response;
use bytesize::ByteSize;
use maud::{Markup, html};

use super::{
    MAX_ROWS, Viewer, count, document,
    endpoints::endpoint,
    foreign, lag, records,
    standing::{Badge, Standing, Tone, headline},
    table,
};
use crate::{
    admin::Status,
    delivery::{BreakerReport, GateReport},
    lag::{Delay, GroupReport, Store, now_ms},
    model::{Code, Notice, printable, rough},
    subscription::{PartitionSnapshot, PartitionState, Snapshot, Spec},
};

/// A subscription, running or idle.
struct Section<'a> {
    spec: &'a Spec,
    running: Option<&'a Snapshot>,
    no_client_since: Option<SystemTime>,
    report: Option<GroupReport<'a>>,
    backlogs: Vec<(i64, i64)>,
    standing: Standing,
}

pub fn sidecar(status: &Status, lags: &Store, viewer: &Viewer) -> Response {
    let running =
        status.subscriptions.iter().map(|it| Section::new(&it.spec, Some(it), it.no_client_since, status, lags));
    let idle = status.idle.iter().map(|it| Section::new(&it.spec, None, Some(it.since), status, lags));
    let mut sections: Vec<_> = running.chain(idle).collect();
    sections.sort_by_cached_key(|section| {
        let (delay, backlog) =
            section.report.as_ref().map(|it| (it.summary.delay, it.summary.backlog)).unwrap_or_default();
        (lag::rank(&section.standing, delay, backlog), &section.spec.group)
    });
    let headline = match status.brokers_reachable {
        Some(false) => Badge(Tone::Bad, "Brokers unreachable".into()),
        _ if status.endpoints.iter().any(|it| it.trouble.is_some()) => {
            Badge(Tone::Bad, "Waiting for an endpoint".into())
        }
        _ => headline(sections.iter().map(|section| &section.standing)),
    };
    let facts = html! {
        span { "Brokers " (foreign(&status.brokers)) }
        span { (ByteSize(status.buffered_bytes as u64)) " of " (ByteSize(status.memory_budget as u64)) " buffered" }
    };
    let row = |it: &Section<'_>| {
        let summary = it.report.as_ref().map(|report| &report.summary);
        lag::group_row(&it.spec.group, &format!("#{}", it.id()), &it.standing, summary, &it.backlogs)
    };
    let content = html! {
        @if !status.endpoints.is_empty() {
            section data-key="endpoints" { @for report in &status.endpoints { (endpoint(report, viewer)) } }
        }
        @if sections.len() > 1 { section { (table("groups", &lag::groups_head(), sections.iter().map(row), MAX_ROWS)) } }
        @for section in &sections { (section.render(status, viewer)) }
        @if sections.is_empty() && status.endpoints.is_empty() { section { "No subscription runs. One starts when a client attaches." } }
        @if !viewer.private { p .faint { "Keys and reasons are left out, since this port is open beyond this host. " code { "outrigger status" } " has them." } }
    };
    document("Outrigger", &headline, facts, content)
}

impl<'a> Section<'a> {
    fn new(
        spec: &'a Spec,
        running: Option<&'a Snapshot>,
        no_client_since: Option<SystemTime>,
        status: &Status,
        lags: &'a Store,
    ) -> Self {
        let report = lags.report_on(&spec.group, |topic| spec.topics.includes(topic), now_ms());
        // Other pods may well serve a subscription that this one has no client for.
        let mut owners = report.iter().flat_map(|report| &report.partitions).map(|partition| partition.owner);
        let runs_elsewhere = running.is_none() && report.is_some() && owners.all(|owner| owner.is_some());
        let mut standing = Standing::default()
            .with(status.brokers_reachable == Some(false), Tone::Bad, "BROKERS UNREACHABLE")
            .with(no_client_since.is_some(), if runs_elsewhere { Tone::Warn } else { Tone::Bad }, "NO CLIENT")
            .and(Standing::of_group(report.as_ref().map(|report| &report.summary)));
        if let Some(snapshot) = running {
            standing = standing.and(own_standing(snapshot));
        }
        Self { spec, running, no_client_since, report, backlogs: lags.backlogs(&spec.group), standing }
    }

    fn id(&self) -> String {
        format!("{:08x}", crc32fast::hash(format!("{} {}", self.spec.group, self.spec.topics).as_bytes()))
    }

    fn render(&self, status: &Status, viewer: &Viewer) -> Markup {
        let group = &self.spec.group;
        html! {
            section id=(self.id()) data-key=(self.id()) {
                header {
                    h2 { (foreign(group)) }
                    span { (self.standing) }
                    span .faint { "reads " (foreign(&self.spec.topics.to_string())) }
                }
                @if let Some(since) = self.no_client_since {
                    p .callout data-key="no client" {
                        strong { "No client since " (humantime::format_rfc3339_seconds(since)) }
                        ", which is " (rough(since.elapsed().unwrap_or_default())) " ago. This sidecar delivers nothing until one attaches."
                    }
                }
                @if let Some(report) = &self.report { (lag::overview(&report.summary, &self.backlogs)) }
                @if let Some(snapshot) = self.running {
                    (gate(group, &snapshot.gate, viewer))
                    (records::callouts(group, &snapshot.partitions, is_in_outage(snapshot), viewer))
                    (notices("Conditions", snapshot.conditions.iter().map(|notice| (None, notice)), viewer))
                    (records::blocked(group, &snapshot.partitions, viewer))
                }
                @if let Some(report) = &self.report { div data-key="group" { h3 { "The whole group" } (lag::partitions(report)) } }
                @if let Some(snapshot) = self.running {
                    h3 { "In this sidecar" }
                    (partitions(snapshot, status))
                    h3 { "Clients" }
                    ul {
                        @for client in &snapshot.clients {
                            li { (foreign(&client.name)) " holds " (count(client.held as i64)) @if !client.attached { ", and is not attached" } }
                        }
                        @if snapshot.clients.is_empty() { li { "None is attached." } }
                    }
                    (notices("Recent notices", snapshot.recent.iter().rev().map(|(time, notice)| (Some(*time), notice)), viewer))
                }
            }
        }
    }
}

fn is_in_outage(snapshot: &Snapshot) -> bool {
    matches!(snapshot.gate.breaker, BreakerReport::Open { .. })
}

/// What the subscription knows, and its commits do not show.
fn own_standing(snapshot: &Snapshot) -> Standing {
    let is_any = |state| snapshot.partitions.iter().any(|partition| partition.state == state);
    let mut standing = Standing::default().with(is_any(PartitionState::Stalled), Tone::Bad, "STALLED");
    for notice in &snapshot.conditions {
        let tone = match notice.code {
            Code::NoPartitions | Code::Limited => continue,
            Code::Joining => Tone::Unknown,
            Code::Paused
            | Code::PutOff
            | Code::BreakerOff
            | Code::Throttled
            | Code::Suspended
            | Code::SlowRebalance => Tone::Warn,
            Code::DeadLetterTopicMissing | Code::NoCheckpoint | Code::CheckpointFull | Code::FrequentRebalances => {
                Tone::Warn
            }
            _ => Tone::Bad,
        };
        standing = standing.with(true, tone, &notice.code.as_str().replace('_', " "));
    }
    standing.with(snapshot.paused, Tone::Warn, "PAUSED").with(is_in_outage(snapshot), Tone::Bad, "BREAKER OPEN")
}

fn gate(group: &str, GateReport { breaker, limits, put_off }: &GateReport, viewer: &Viewer) -> Markup {
    let shown = |reason: &str| (viewer.private && !reason.is_empty()).then(|| foreign(reason));
    html! {
        @match breaker {
            BreakerReport::Open { since, reason } => div .callout data-key="breaker" {
                p {
                    strong { "Nearly all records have been failing for " (rough(*since)) ", which looks like an outage." }
                    " No attempts are counted, and only probes are sent. It goes on by itself when one succeeds."
                }
                @if let Some(reason) = shown(reason) { p { "Commonest reason: " (reason) } }
                p data-key="command" { "If it is the records that are bad: " (viewer.command("breaker off", group, "")) }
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

fn partitions(snapshot: &Snapshot, status: &Status) -> Markup {
    let mut rows: Vec<_> = snapshot.partitions.iter().map(|it| (it, status.delay(&snapshot.spec.group, it))).collect();
    rows.sort_by_cached_key(|(partition, delay)| {
        let standing = Standing::default().with(partition.state != PartitionState::Flowing, Tone::Warn, "");
        lag::rank(&standing, *delay, partition.backlog().unwrap_or(0) as i64)
    });
    let head = html! {
        th { "Partition" } th { "State" } th .n { "Not done" } (lag::delay_head()) th .n { "Committed" } th .n { "End" }
        th .n { "Held" } th .n { "Waiting" } th .n { "Parked" } th .n { "Shelved" } th { "First not done" }
    };
    table("own", &head, rows.into_iter().map(partition), MAX_ROWS)
}

fn partition((partition, delay): (&PartitionSnapshot, Delay)) -> Markup {
    let report = partition.report.as_ref();
    html! {
        tr data-key=(partition.name) {
            td { span .wrap { (foreign(&partition.name.to_string())) } }
            td { (format!("{:?}", partition.state).to_lowercase()) }
            td .n { (count(partition.backlog().map(|backlog| backlog as i64))) }
            (lag::delay_cells(delay))
            td .n { (count(report.and_then(|report| report.committed))) }
            td .n { (count(partition.end)) }
            @for records in [report.map(|r| r.held), report.map(|r| r.waiting), report.map(|r| r.rejected), report.map(|r| r.shelved)] {
                td .n { (count(records.map(|records| records as i64))) }
            }
            td {
                @if let Some(record) = records::blocking(partition) {
                    span .wrap .wide { "offset " (record.offset) ", " (records::state(partition, record)) }
                }
            }
        }
    }
}

fn notices<'a>(
    title: &str,
    notices: impl ExactSizeIterator<Item = (Option<SystemTime>, &'a Notice)>,
    viewer: &Viewer,
) -> Markup {
    html! {
        @if notices.len() > 0 {
            div data-key=(title) {
                h3 { (title) }
                ul {
                    @for (time, notice) in notices {
                        @let time = time.map(|time| format!("{} ", humantime::format_rfc3339_seconds(time))).unwrap_or_default();
                        li data-key={ (time) (notice.code.as_str()) } {
                            span .faint { (time) } strong { (notice.code.as_str()) } " " (printable(&notice.message))
                            @if viewer.private { (printable(&notice.private)) }
                        }
                    }
                }
            }
        }
    }
}
