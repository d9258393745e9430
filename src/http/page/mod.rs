//! The status pages. Each is one document with no outside assets. The templates escape all that they are given.

mod endpoints;
mod lag;
mod monitor;
mod records;
mod sidecar;
mod standing;

use std::{sync::LazyLock, time::SystemTime};

use axum::{
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS},
    response::{Html, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
pub use monitor::{group, groups};
pub use sidecar::sidecar;

use self::standing::Badge;
use crate::model::{printable, quoted};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("refresh.js");
/// A table shows this many rows, and folds the others away.
const SHOWN_ROWS: usize = 12;
/// It leaves out the rows beyond this, which are those that are best off.
const MAX_ROWS: usize = 500;

/// By hashes, since the policy of the first answer also holds for those that the script fetches.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(openssl::sha::sha256(text.as_bytes())));
    format!(
        "default-src 'none'; connect-src 'self'; img-src data:; style-src 'sha256-{style}'; script-src 'sha256-{script}'"
    )
});

/// Whoever looks at a sidecar's page.
pub struct Viewer {
    /// They may see keys and clients' reasons.
    pub private: bool,
    /// Where their commands reach this sidecar.
    pub address: String,
    /// The flags that only they can fill in.
    pub needs: Vec<&'static str>,
}

impl Viewer {
    fn command(&self, verb: &str, group: &str, flags: &str) -> Markup {
        let line = format!("outrigger {verb} --address={} --group={} {flags}", quoted(&self.address), quoted(group));
        html! {
            code .command { (line.trim_end()) }
            @if !self.needs.is_empty() { span .faint { "This sidecar also needs " (self.needs.join(" and ")) "." } }
        }
    }
}

/// The `headline` stays in view, and is in the tab's title.
fn document(title: &str, headline: &Badge, facts: Markup, content: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (headline.words()) " · " (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLE)) }
                noscript { meta http-equiv="refresh" content="5"; }
            }
            body {
                p #stale role="alert" hidden {}
                main {
                    header {
                        h1 { (title) }
                        (facts)
                        span .faint { (humantime::format_rfc3339_seconds(SystemTime::now())) }
                    }
                    p #headline { (headline) }
                    (content)
                }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    let headers =
        [(CONTENT_SECURITY_POLICY, &**POLICY), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, Html(page.into_string())).into_response()
}

/// `rows` come worst first. `key` tells the table from its neighbours when the page is refreshed.
fn table(key: &str, head: &Markup, rows: impl ExactSizeIterator<Item = Markup>, max_rows: usize) -> Markup {
    let (total, rows) = (rows.len(), rows.take(max_rows).collect::<Vec<_>>());
    let (first, rest) = rows.split_at(rows.len().min(SHOWN_ROWS));
    let part =
        |rows: &[Markup]| html! { div .scroll tabindex="0" { table { tr { (head) } @for row in rows { (row) } } } };
    html! {
        div data-key=(key) {
            (part(first))
            @if !rest.is_empty() {
                details {
                    summary { (count((total - first.len()) as i64)) " more, which are no worse off" }
                    (part(rest))
                    @if total > rows.len() { p .faint { "The last " (count((total - rows.len()) as i64)) " are left out." } }
                }
            }
        }
    }
}

/// Text from a cluster or a client.
fn foreign(text: &str) -> Markup {
    html! { code { (printable(text)) } }
}

/// With commas between its thousands, or a dash.
fn count(number: impl Into<Option<i64>>) -> String {
    let Some(digits) = number.into().map(|number| number.to_string()) else { return "–".into() };
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}
