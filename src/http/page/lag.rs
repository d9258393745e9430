//! A group's figures: its row in a list of groups, its chart, and the table of its partitions.

use std::{cmp::Reverse, time::Duration};

use maud::{Markup, html};

use super::{MAX_ROWS, count, foreign, standing::Standing, table};
use crate::{
    lag::{Delay, GroupReport, PartitionReport, Summary},
    model::rough,
};

const CHART: (f64, f64) = (120.0, 24.0);

/// The points are times and values. It goes from zero to the highest value.
fn chart(points: &[(i64, i64)]) -> Markup {
    let (Some(&(from_ms, first)), Some(&(to_ms, last))) = (points.first(), points.last()) else { return html! {} };
    let (highest, (width, height)) = (points.iter().map(|&(_, value)| value).max().unwrap_or(0), CHART);
    let y = |value: i64| height - 1.0 - (height - 2.0) * value as f64 / highest.max(1) as f64;
    let x = |time_ms: i64| {
        if to_ms > from_ms { width * (time_ms - from_ms) as f64 / (to_ms - from_ms) as f64 } else { width }
    };
    let line: String = points.iter().map(|&(time_ms, value)| format!(" {:.0},{:.1}", x(time_ms), y(value))).collect();
    let span = rough(Duration::from_millis((to_ms - from_ms).max(0) as u64));
    html! {
        svg width=(width) height=(height) role="img" {
            title { "The backlog over the last " (span) ": from " (count(first)) " to " (count(last)) ", at most " (count(highest)) }
            line x1="0" y1=(height - 1.0) x2=(width) y2=(height - 1.0) {}
            polyline points={ "0," (format!("{:.1}", y(first))) (line) } {}
        }
    }
}

fn rate(rate: Option<f64>) -> String {
    match rate {
        Some(rate @ ..100.0) => format!("{rate:.1}"),
        rate => count(rate.map(|rate| rate as i64)),
    }
}

pub fn delay_head() -> Markup {
    html! { th .n { "Oldest" } th { "Caught up" } }
}

pub fn delay_cells(delay: Delay) -> Markup {
    html! { td .n { (delay.oldest_age.map_or("–".into(), rough)) } td { (delay.catch_up.to_string().replace('-', "–")) } }
}

/// For sorting, so that the worst comes first.
pub fn rank(standing: &Standing, delay: Delay, backlog: i64) -> impl Ord + use<> {
    // Below what keeping up explains, rows would only swap places at every refresh.
    Reverse((standing.tone(), delay.behind_by().map(|age| age.as_secs() / 60), backlog.checked_ilog10()))
}

pub fn groups_head() -> Markup {
    html! { th { "Group" } th { "Verdict" } th .n { "Not done" } (delay_head()) th { "Recent backlog" } th .n { "Blocked" } th .n { "Lag" } }
}

pub fn group_row(
    group: &str,
    link: &str,
    standing: &Standing,
    summary: Option<&Summary>,
    backlogs: &[(i64, i64)],
) -> Markup {
    html! {
        tr data-key=(link) {
            td { a .wrap href=(link) { (foreign(group)) } }
            td { span .wrap { (standing) } }
            td .n { (count(summary.map(|summary| summary.backlog))) }
            (delay_cells(summary.map(|summary| summary.delay).unwrap_or_default()))
            td { (chart(backlogs)) }
            td .n { (count(summary.map(|summary| summary.blocked))) }
            td .n { (count(summary.map(|summary| summary.lag))) }
        }
    }
}

/// The group's backlog in words, and its chart.
pub fn overview(summary: &Summary, backlogs: &[(i64, i64)]) -> Markup {
    html! {
        @if let Some(time) = summary.old_for {
            p .callout data-key="old" { strong { "These figures are old." } " No newer ones have come for " (rough(time)) "." }
        }
        header data-key="overview" {
            p { strong { "The backlog is " (count(summary.backlog)) "." } " " (summary.delay) }
            (chart(backlogs))
        }
    }
}

pub fn partitions(report: &GroupReport<'_>) -> Markup {
    let mut rows: Vec<_> = report.partitions.iter().map(|row| (Standing::of_partition(row), row)).collect();
    rows.sort_by_cached_key(|(standing, row)| rank(standing, row.delay, row.backlog));
    let head = html! {
        th { "Partition" } th { "Verdict" } th .n { "Not done" } (delay_head()) th .n { "Blocked" } th .n { "Lag" }
        th .n { "Written/s" } th .n { "Done/s" } th { "Owner" } th { "Why" }
    };
    table("whole group", &head, rows.iter().map(|(standing, row)| partition(standing, row)), MAX_ROWS)
}

fn partition(standing: &Standing, row: &PartitionReport<'_>) -> Markup {
    let (name, known) =
        (format!("{}[{}]", row.topic, row.partition), |figure| count(row.committed().and(Some(figure))));
    html! {
        tr data-key=(name) {
            td { span .wrap { (foreign(&name)) } }
            td { span .wrap { (standing) } }
            td .n { (known(row.backlog)) }
            (delay_cells(row.committed().map(|_| row.delay).unwrap_or_default()))
            td .n { (known(row.blocked)) }
            td .n { (known(row.lag)) }
            td .n { (rate(row.produce_rate())) }
            td .n { (rate(row.done_rate())) }
            td {
                @match row.owner {
                    Some(owner) => span .wrap { (foreign(if owner.host.is_empty() { &owner.id } else { owner.address() })) },
                    None => "none",
                }
            }
            td { span .wrap .wide { (row.explanation().trim_start_matches("no verdict yet")) } }
        }
    }
}
