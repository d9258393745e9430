//! The monitor's pages: all groups, and one.

use std::{collections::BTreeMap, sync::Arc};

use axum::response::Response;
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{count, document, foreign, lag};
use crate::{
    lag::{OffsetSource, Status, Summary, Watch, now_ms},
    model::printable,
};

const TITLE: &str = "Outrigger monitor";
/// Of the groups that are not OK, this many are shown with their partitions.
const MAX_DETAILED: usize = 3;

fn troubles(watch: &Watch) -> Markup {
    html! {
        @for (job, trouble) in watch.troubles().iter() { p .callout { strong { "Not current: " (job) ". " } (printable(trouble)) } }
    }
}

fn detail(watch: &Watch, group: &str) -> Markup {
    html! {
        section {
            @if let Some(report) = watch.observer.store().report(group, now_ms()) {
                header {
                    h2 { (foreign(group)) }
                    (lag::verdict(report.summary.status, false))
                    span .faint { "on " (watch.name) ", with a lag of " (count(report.summary.lag)) }
                }
                (lag::table(&report))
            } @else {
                p { "There is no group " (foreign(group)) " on " (watch.name) "." }
            }
        }
    }
}

pub fn group(watch: &Watch, group: &str) -> Response {
    document(TITLE, html! { a href="?" { "All groups" } }, html! { (troubles(watch)) (detail(watch, group)) })
}

pub fn groups<'a>(clusters: impl Iterator<Item = (&'a Watch, Arc<BTreeMap<Arc<str>, Summary>>)>) -> Response {
    document(TITLE, html! {}, html! { @for (watch, summaries) in clusters { (cluster(watch, &summaries)) } })
}

fn cluster(watch: &Watch, summaries: &BTreeMap<Arc<str>, Summary>) -> Markup {
    let mut groups: Vec<_> = summaries.iter().collect();
    groups.sort_by_key(|(_, summary)| std::cmp::Reverse((summary.status, summary.lag)));
    let source = match watch.source() {
        OffsetSource::Unknown | OffsetSource::History => "starting",
        OffsetSource::Log => "from __consumer_offsets",
        OffsetSource::Polling => "by polling",
    };
    html! {
        section {
            header { h2 { (watch.name) } span .faint { (groups.len()) " groups, " (source) } }
            (troubles(watch))
            table {
                tr { th { "Group" } th { "Verdict" } th .n { "Lag" } th .n { "Not done" } th .n { "Blocked" } th .n { "Partitions" } th .n { "Not OK" } }
                @for (group, summary) in &groups {
                    tr {
                        td { a href={ "?cluster=" (watch.name) "&group=" (utf8_percent_encode(group, NON_ALPHANUMERIC)) } { (foreign(group)) } }
                        td { (lag::verdict(summary.status, false)) }
                        td .n { (count(summary.lag)) }
                        td .n { (count(summary.backlog)) }
                        td .n { (count(summary.blocked)) }
                        td .n { (summary.partitions) }
                        td .n { (summary.troubled) }
                    }
                }
            }
        }
        @for (group, _) in groups.iter().filter(|(_, summary)| summary.status != Status::Ok).take(MAX_DETAILED) { (detail(watch, group)) }
    }
}
