//! Verdicts, and the table of a group's partitions.

use maud::{Markup, html};

use super::{count, foreign};
use crate::lag::{GroupReport, PartitionReport, Status, now_ms};

/// Past it the page shows those that are worst off.
const MAX_ROWS: usize = 500;
const CHART: (f64, f64) = (120.0, 24.0);

/// A sign and a word, so that it reads without colour.
pub fn verdict(status: Status, undecided: bool) -> Markup {
    let (class, sign) = match status {
        _ if undecided => return html! { span .verdict .faint { "… no verdict yet" } },
        Status::Ok => ("good", "✓"),
        Status::Warn => ("warn", "▲"),
        _ => ("bad", "✕"),
    };
    html! { span .verdict .(class) { (sign) " " (status.as_str()) } }
}

/// The lag at each commit of the window, and now, from zero to its highest.
fn chart(partition: &PartitionReport<'_>) -> Markup {
    let lags: Vec<_> = partition.entries.iter().filter_map(|entry| entry.lag).chain([partition.lag]).collect();
    let (highest, (width, height)) = (lags.iter().copied().max().unwrap_or(0), CHART);
    let point = |(index, lag): (usize, &i64)| {
        let x = width * index as f64 / (lags.len() - 1).max(1) as f64;
        format!("{x:.0},{:.1} ", height - 1.0 - (height - 2.0) * *lag as f64 / highest.max(1) as f64)
    };
    html! {
        svg width=(width) height=(height) role="img" {
            title { "Lag from " (lags[0]) " to " (partition.lag) ", at most " (highest) }
            line x1="0" y1=(height - 1.0) x2=(width) y2=(height - 1.0) {}
            polyline points=(lags.iter().enumerate().map(point).collect::<String>()) {}
        }
    }
}

fn rate(rate: Option<f64>) -> String {
    match rate {
        Some(rate @ ..100.0) => format!("{rate:.1}"),
        rate => count(rate.map(|rate| rate as i64)),
    }
}

pub fn table(report: &GroupReport<'_>) -> Markup {
    let mut rows: Vec<_> = report.partitions.iter().collect();
    if rows.len() > MAX_ROWS {
        rows.sort_by_key(|row| std::cmp::Reverse((row.status, row.lag)));
    }
    html! {
        table {
            tr {
                th { "Partition" } th { "Verdict" } th { "Recent lag" } th .n { "Lag" } th .n { "Not done" } th .n { "Blocked" }
                th .n { "Written/s" } th .n { "Committed/s" } th { "Owner" } th { "Why" }
            }
            @for row in rows.iter().take(MAX_ROWS) {
                tr {
                    td { (foreign(&format!("{}[{}]", row.topic, row.partition))) }
                    td { (verdict(row.status, row.undecided)) }
                    td { (chart(row)) }
                    td .n { (count(row.committed().and(Some(row.lag)))) }
                    td .n { (count(row.committed().and(Some(row.backlog)))) }
                    td .n { (count(row.committed().and(Some(row.blocked)))) }
                    td .n { (rate(row.produce_rate())) }
                    td .n { (rate(row.commit_rate(now_ms()))) }
                    td {
                        @match row.owner {
                            Some(owner) => (foreign(if owner.host.is_empty() { &owner.id } else { &owner.host })),
                            None => "none",
                        }
                    }
                    td { @if !row.undecided { (row.explanation()) } }
                }
            }
        }
        @if rows.len() > MAX_ROWS { p .faint { "These are the " (MAX_ROWS) " worst of " (rows.len()) " partitions." } }
    }
}
