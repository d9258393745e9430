//! A record's metadata, as Dapr's Kafka component gives it.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::{
    model::KeptRecord,
    push::{attributes, cloudevents},
};

/// Dapr passes a record's headers on under their own names. These would then mean something to a server, a framework or
/// a proxy, so they are left out. A name that ends in `-` stands for all that begin with it.
const OF_HTTP: &str = "-- accept accept- access-control- age allow alt- authorization baggage cache-control cdn- ce- cf- \
    connection content- cookie cookie2 dapr- date dnt early-data etag expect expires forwarded from host http2-settings \
    if- keep-alive l5d- last-modified link location max-forwards origin pragma prefer priority proxy proxy- range \
    referer remote- retry-after script-name sec- server set-cookie te traceparent tracestate trailer transfer-encoding \
    true-client-ip upgrade upgrade- user-agent vary via warning www-authenticate x-accel- x-api-key x-auth- x-csrf- \
    x-envoy- x-forwarded x-forwarded- x-host x-http-method x-http-method- x-method-override x-original- x-real-ip \
    x-rewrite-url";

fn is_of_http(name: &HeaderName) -> bool {
    // Many servers cannot tell an underscore from a hyphen.
    let name = name.as_str().replace('_', "-");
    OF_HTTP.split(' ').any(|taken| if taken.ends_with('-') { name.starts_with(taken) } else { name == taken })
}

/// Text stays as it is, and other bytes are percent-encoded.
fn text(bytes: &[u8]) -> String {
    attributes::text(bytes).map_or_else(|| percent_encode(bytes, NON_ALPHANUMERIC).to_string(), Into::into)
}

pub fn value(bytes: &[u8]) -> HeaderValue {
    HeaderValue::try_from(text(bytes).trim_matches(' ')).expect("it has no control characters")
}

fn place(kept: &KeptRecord) -> impl Iterator<Item = (&'static str, String)> {
    let record = kept.get();
    let always = [
        ("__topic", kept.partition.topic.to_string()),
        ("__partition", kept.partition.partition.to_string()),
        ("__offset", record.offset.to_string()),
        ("__timestamp", record.timestamp_ms.to_string()),
        ("__attempt", kept.tries.failed.saturating_add(1).to_string()),
    ];
    let key = record.shown().key.map(|key| ("__key", text(key)));
    always.into_iter().chain(key).chain(record.value.is_none().then(|| ("__tombstone", "true".into())))
}

/// Of an entry in a bulk.
pub fn metadata(kept: &KeptRecord) -> BTreeMap<String, String> {
    let headers = kept.get().headers().filter(|header| !header.name.starts_with(b"__"));
    let headers = headers.map(|header| (text(header.name), text(header.value.unwrap_or_default())));
    headers.chain(place(kept).map(|(name, value)| (name.into(), value))).collect()
}

pub fn of_request(kept: &KeptRecord, event: &[u8]) -> Result<HeaderMap, String> {
    cloudevents::check_headers(kept)?;
    let mut headers = HeaderMap::new();
    for header in kept.get().headers() {
        if let Some(name) = HeaderName::from_bytes(header.name).ok().filter(|name| !is_of_http(name)) {
            headers.insert(name, value(header.value.unwrap_or_default()));
        }
    }
    headers.extend(place(kept).map(|(name, text)| (HeaderName::from_static(name), value(text.as_bytes()))));
    cloudevents::add_trace(&mut headers, kept);
    // Dapr's own publishers put the trace into the event.
    let members = cloudevents::members(event).unwrap_or_default();
    let member = |name: &str| serde_json::from_str::<String>(members.get(name)?.get()).ok();
    if let Some(parent) =
        ["traceparent", "traceid"].into_iter().filter_map(member).find(|it| attributes::is_traceparent(it))
    {
        headers.insert("traceparent", value(parent.as_bytes()));
        headers.remove("tracestate");
        let state = member("tracestate").filter(|it| !it.is_empty());
        headers.extend(state.map(|state| (HeaderName::from_static("tracestate"), value(state.as_bytes()))));
    }
    Ok(headers)
}
