//! The endpoints that a sidecar pushes to.

use maud::{Markup, html};

use super::{Viewer, count, foreign};
use crate::{
    model::{brief, rough},
    push::Report,
};

pub fn endpoint(report: &Report, viewer: &Viewer) -> Markup {
    html! {
        div data-key={ "endpoint " (report.name) } {
            h3 { (foreign(&report.name)) " pushes to " @if viewer.private { (foreign(&report.url)) } @else { "an endpoint" } }
            @if let Some((since, trouble)) = &report.trouble {
                p .callout data-key="trouble" {
                    strong { "Waiting for the endpoint for " (rough(since.elapsed().unwrap_or_default())) "." }
                    " No record is charged for that. " @if viewer.private { (foreign(trouble)) }
                }
            }
            p data-key="load" {
                (report.in_flight) " requests are out. The limit is " (report.limit()) " now, and at most " (report.ceiling) "."
                @if let Some([median, slow]) = report.recent_latency() {
                    " Half of the recent ones took up to " (brief(median)) ", and 99% up to " (brief(slow)) "."
                }
            }
            @if !report.endings.is_empty() {
                div .scroll tabindex="0" data-key="answers" {
                    table {
                        tr { th { "Answer" } th .n { "Requests" } }
                        @for (ending, &requests) in &report.endings {
                            tr data-key=(ending) { td { (ending) } td .n { (count(requests as i64)) } }
                        }
                    }
                }
            }
        }
    }
}
