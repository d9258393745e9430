//! The settings that have a named subscription pushed to an HTTP endpoint.

use std::{path::Path, time::Duration};

use super::{
    sources::{Setting, Sources},
    values::{choice, duration, path},
};
use crate::{
    delivery::Ordering,
    http_client::TlsFiles,
    model::{LEGAL_NAME, is_legal_name},
    push::{Batching, Dialect, Settings, secret_headers},
    secret::Secret,
    subscription::Spec,
};

const URL: Setting = Setting::key("push-url");
const DIALECT: Setting = Setting::key("push-dialect");
const HEADERS_FILE: Setting = Setting::key("push-headers-file");
const CA_FILE: Setting = Setting::key("push-ca-file");
const CONCURRENCY: Setting = Setting::key("push-concurrency");
const TIMEOUT: Setting = Setting::key("push-timeout");
const BATCH_SIZE: Setting = Setting::key("push-batch-size");
const BATCH_WAIT: Setting = Setting::key("push-batch-wait");
const REPLY_TOPIC: Setting = Setting::key("push-reply-topic");

pub const SETTINGS: &[Setting] =
    &[URL, DIALECT, HEADERS_FILE, CA_FILE, CONCURRENCY, TIMEOUT, BATCH_SIZE, BATCH_WAIT, REPLY_TOPIC];

/// Each request takes a connection, and so a file descriptor.
const MAX_CONCURRENCY: u32 = 10_000;
const DEFAULT_BATCH_WAIT: Duration = Duration::from_millis(100);

/// None if there is no URL, or with a problem. Files are relative to `folder`.
pub fn read(section: &mut Sources<'_>, folder: &Path) -> Option<Settings> {
    if !section.is_given(&URL) {
        section.refuse(&SETTINGS[1..], "push-url");
        return None;
    }
    let file = |text: &str| path(&folder.join(text).to_string_lossy());
    let up_to = |most: u32| {
        move |text: &str| text.parse().ok().filter(|it| (1..=most).contains(it)).ok_or(format!("give 1 to {most}"))
    };
    let target = section.optional(&URL, str::parse);
    let dialect = section.optional(&DIALECT, choice(&[("cloudevents", Dialect::CloudEvents), ("dapr", Dialect::Dapr)]));
    let headers = section.optional(&HEADERS_FILE, |text| {
        let secret = Secret::File(file(text)?);
        secret_headers(&secret.read()?).map(|_| secret)
    });
    let ca = section.optional(&CA_FILE, |text| {
        let ca = Secret::File(file(text)?);
        TlsFiles { ca: Some(ca.clone()), identity: None }.check().map(|()| ca)
    });
    let concurrency = section.optional(&CONCURRENCY, up_to(MAX_CONCURRENCY));
    let timeout = section.optional(&TIMEOUT, |text| duration(text, Duration::from_millis(10)));
    let records = section.optional(&BATCH_SIZE, up_to(Settings::MAX_BATCH_RECORDS));
    let wait = section.optional(&BATCH_WAIT, |text| duration(text, Duration::ZERO)).unwrap_or(DEFAULT_BATCH_WAIT);
    let reply_topic = section.optional(&REPLY_TOPIC, |text| {
        if is_legal_name(text) { Ok(text.into()) } else { Err(format!("give {LEGAL_NAME}")) }
    });
    if dialect == Some(Dialect::Dapr) {
        section.refuse(&[BATCH_SIZE, BATCH_WAIT, REPLY_TOPIC], "push-dialect = \"cloudevents\"");
    } else if !section.is_given(&BATCH_SIZE) {
        section.refuse(&[BATCH_WAIT], "push-batch-size");
    }
    let default = Settings::new(target?);
    if default.target.url.scheme() != "https" {
        section.refuse(&[CA_FILE], "a push-url that starts with https://");
    }
    Some(Settings {
        dialect: dialect.unwrap_or(default.dialect),
        headers,
        ca,
        concurrency: concurrency.unwrap_or(default.concurrency),
        timeout: timeout.unwrap_or(default.timeout),
        batching: records.map(|records| Batching { records, wait }),
        reply_topic,
        ..default
    })
}

/// What the rest of the subscription must agree with.
pub fn check(settings: &Settings, spec: &Spec) -> Result<(), String> {
    let is_single = settings.dialect == Dialect::CloudEvents && settings.batching.is_none();
    if is_single && matches!(spec.policy.ordering, Ordering::Key { max_per_key: 2.. }) {
        return Err("max-per-key: a key has one request at a time, so more records need push-batch-size".into());
    }
    match settings.reply_topic.as_ref().filter(|topic| spec.topics.includes(topic)) {
        Some(topic) => Err(format!(
            "push-reply-topic: the subscription reads {topic}, so replies would go round for ever; name another topic"
        )),
        None => Ok(()),
    }
}
