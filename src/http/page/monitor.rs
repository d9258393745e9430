//! The monitor's pages: all groups, and one.

use std::{collections::BTreeMap, sync::Arc};

use axum::response::Response;
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    MAX_ROWS, document, foreign, lag,
    standing::{Badge, Standing, Tone, headline},
    table,
};
use crate::{
    lag::{OffsetSource, Summary, Watch, now_ms},
    model::printable,
};

const TITLE: &str = "Outrigger monitor";
/// Of the groups that are not OK, this many are shown with their partitions.
const MAX_DETAILED: usize = 3;

struct Row<'a> {
    watch: &'a Watch,
    group: &'a str,
    summary: &'a Summary,
    standing: Standing,
}

fn troubles(watch: &Watch) -> Markup {
    html! {
        @for (job, trouble) in watch.troubles().iter() {
            p .callout data-key={ (watch.name) " " (job) } { strong { "Not current on " (watch.name) ": " (job) ". " } (printable(trouble)) }
        }
    }
}

/// Says so if the monitor cannot vouch for what it shows of a cluster.
fn doubt(watch: &Watch) -> Option<Badge> {
    if watch.troubles().is_empty() {
        (!watch.is_ready()).then(|| Badge(Tone::Unknown, format!("Still reading {}", watch.name)))
    } else {
        Some(Badge(Tone::Bad, format!("Not current on {}", watch.name)))
    }
}

fn detail(watch: &Watch, group: &str) -> Option<(Standing, Markup)> {
    let store = watch.observer.store();
    let report = store.report(group, now_ms())?;
    let standing = Standing::of_group(Some(&report.summary));
    let section = html! {
        section data-key={ (watch.name) " " (group) } {
            header { h2 { (foreign(group)) } span { (standing) } span .faint { "on " (watch.name) } }
            (lag::overview(&report.summary, &store.backlogs(group)))
            (lag::partitions(&report))
        }
    };
    Some((standing, section))
}

pub fn group(watch: &Watch, group: &str) -> Response {
    let (headline, section) = match (detail(watch, group), doubt(watch)) {
        (Some((standing, section)), doubt) => (doubt.unwrap_or_else(|| standing.worst()), section),
        (None, Some(doubt)) => (
            doubt,
            html! { section { "The monitor cannot tell yet whether " (watch.name) " has a group " (foreign(group)) "." } },
        ),
        (None, None) => {
            let section = html! { section { "There is no group " (foreign(group)) " on " (watch.name) "." } };
            (Badge(Tone::Warn, "No such group".into()), section)
        }
    };
    document(TITLE, &headline, html! { a href="?" { "All groups" } }, html! { (troubles(watch)) (section) })
}

pub fn groups<'a>(clusters: impl Iterator<Item = (&'a Watch, Arc<BTreeMap<Arc<str>, Summary>>)>) -> Response {
    let (clusters, mut rows) = (clusters.collect::<Vec<_>>(), Vec::new());
    for (watch, summaries) in &clusters {
        let each = summaries.iter().map(|(group, summary)| (group, summary, Standing::of_group(Some(summary))));
        rows.extend(each.map(|(group, summary, standing)| Row { watch, group, summary, standing }));
    }
    rows.sort_by_cached_key(|row| lag::rank(&row.standing, row.summary.delay, row.summary.backlog));
    let summary = headline(rows.iter().map(|row| &row.standing));
    let headline =
        clusters.iter().filter_map(|(watch, _)| doubt(watch)).chain([summary]).rev().max_by_key(|badge| badge.0);

    let facts = html! { @for (watch, summaries) in &clusters { span .faint { (source(watch, summaries.len())) } } };
    let row = |(index, Row { watch, group, summary, standing }): (usize, &Row<'_>)| {
        let link = format!("?cluster={}&group={}", watch.name, utf8_percent_encode(group, NON_ALPHANUMERIC));
        let name = if clusters.len() > 1 { format!("{group} on {}", watch.name) } else { group.to_string() };
        // Charts for thousands of groups would make the page megabytes long.
        let backlogs = if index < MAX_ROWS { watch.observer.store().backlogs(group) } else { Vec::new() };
        lag::group_row(&name, &link, standing, Some(summary), &backlogs)
    };
    let worst = rows.iter().take(MAX_DETAILED).filter(|row| row.standing.tone() >= Tone::Warn);
    let content = html! {
        @for (watch, _) in &clusters { (troubles(watch)) }
        @if !rows.is_empty() { section { (table("groups", &lag::groups_head(), rows.iter().enumerate().map(row), usize::MAX)) } }
        @for (_, section) in worst.filter_map(|row| detail(row.watch, row.group)) { (section) }
    };
    document(TITLE, &headline.expect("it has the summary"), facts, content)
}

fn source(watch: &Watch, groups: usize) -> String {
    match watch.source() {
        _ if !watch.is_ready() => format!("{}: not read yet", watch.name),
        OffsetSource::Polling => format!("{}: {groups} groups, by polling", watch.name),
        _ => format!("{}: {groups} groups, from __consumer_offsets", watch.name),
    }
}
