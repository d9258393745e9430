//! Named subscriptions. They are held to the same rules as one that a client sends.

use std::{collections::BTreeMap, path::Path, time::Duration};

use super::{
    filters::{self, FILTERS},
    sources::{Setting, Sources},
    values::{choice, duration},
};
use crate::{
    api::{formats::read_schema, request},
    proto,
    proto::{Format, Ordering, RateScope, Start},
    subscription::Spec,
};

pub const SUBSCRIPTIONS: Setting = Setting::sections("subscriptions");

const fn key(name: &'static str) -> Setting {
    Setting::one(name, "", None, "")
}

const GROUP: Setting = key("group");
const TOPICS: Setting = Setting::many("topics", "", Some(""), "");
const TOPIC_PATTERN: Setting = key("topic-pattern");
const START: Setting = key("start");
const ORDERING: Setting = key("ordering");
const MAX_PER_KEY: Setting = key("max-per-key");
const KEY_FORMAT: Setting = key("key-format");
const VALUE_FORMAT: Setting = key("value-format");
const SCHEMAS: [Setting; 2] =
    [Setting::many("key-schema", "", Some(""), ""), Setting::many("value-schema", "", Some(""), "")];
const MESSAGES: [Setting; 2] = [key("key-message"), key("value-message")];
const MAX_ATTEMPTS: Setting = key("max-attempts");
const INITIAL_BACKOFF: Setting = key("initial-backoff");
const MAX_BACKOFF: Setting = key("max-backoff");
const RETRY_DELAYS: Setting = Setting::many("retry-delays", "", Some(""), "");
const DEAD_LETTER_TOPIC: Setting = key("dead-letter-topic");
const DRAIN_TIMEOUT: Setting = key("drain-timeout");
const MAX_RATE: Setting = key("max-rate");
const MAX_RATE_PER_KEY: Setting = key("max-rate-per-key");
const RATE_SCOPE: Setting = key("rate-scope");

const KEYS: &[Setting] = &[
    GROUP,
    TOPICS,
    TOPIC_PATTERN,
    START,
    ORDERING,
    MAX_PER_KEY,
    KEY_FORMAT,
    VALUE_FORMAT,
    FILTERS,
    MAX_ATTEMPTS,
    INITIAL_BACKOFF,
    MAX_BACKOFF,
    RETRY_DELAYS,
    DEAD_LETTER_TOPIC,
    DRAIN_TIMEOUT,
    MAX_RATE,
    MAX_RATE_PER_KEY,
    RATE_SCOPE,
];

pub fn named(sources: &mut Sources<'_>) -> BTreeMap<String, Spec> {
    let folder = sources.folder();
    let read = |name: &str, section: &mut Sources<'_>| {
        let wanted = subscription(section, &folder);
        let checked = section.problems.is_empty().then(|| request::spec(wanted))?;
        // Whether there is a registry is checked when a client asks for the subscription.
        let checked = checked.and_then(|spec| spec.formats.check(true).map(|()| spec));
        let spec = checked.map_err(|error| section.problems.push(format!("[subscriptions.{name}]: {error}"))).ok()?;
        Some((name.to_owned(), Spec { name: Some(name.into()), ..spec }))
    };
    sources.sections(&SUBSCRIPTIONS, &[KEYS, &SCHEMAS, &MESSAGES], read).into_iter().flatten().collect()
}

/// An enum's value, with or without the prefix that the proto file gives it.
fn value<T: Copy + Into<i32>>(
    section: &mut Sources<'_>,
    setting: &Setting,
    prefix: &str,
    choices: &[(&str, T)],
) -> i32 {
    section
        .optional(setting, |text| choice(choices)(text.to_lowercase().trim_start_matches(prefix)))
        .map_or(0, Into::into)
}

/// Schema files are relative to `folder`.
fn subscription(section: &mut Sources<'_>, folder: &Path) -> proto::Subscription {
    let text = |text: &str| Ok(text.to_owned());
    let formats = [
        ("bytes", Format::Bytes),
        ("text", Format::Text),
        ("json", Format::Json),
        ("registry", Format::Registry),
        ("avro", Format::Avro),
        ("avro-single-object", Format::AvroSingleObject),
        ("avro_single_object", Format::AvroSingleObject),
        ("protobuf", Format::Protobuf),
    ];
    let [key_schema, value_schema] = [0, 1].map(|side| {
        let paths = section.many(&SCHEMAS[side], text).into_iter().filter(|path| !path.is_empty());
        let paths: Vec<_> = paths.map(|path| folder.join(path)).collect();
        let schema = read_schema(&paths, section.optional(&MESSAGES[side], text));
        schema.map_err(|problem| section.problems.push(problem)).ok()?
    });
    let orderings = [("partition", Ordering::Partition), ("key", Ordering::Key), ("none", Ordering::None)];
    let [max_per_key, max_attempts] = [&MAX_PER_KEY, &MAX_ATTEMPTS].map(|setting| {
        section.optional(setting, |text| text.parse().map_err(|_| "give a whole number".into())).unwrap_or(0)
    });
    let [initial_backoff, max_backoff] =
        [&INITIAL_BACKOFF, &MAX_BACKOFF].map(|setting| section.optional(setting, wait));
    let delays = if section.is_given(&RETRY_DELAYS) { section.many(&RETRY_DELAYS, wait) } else { Vec::new() };
    let drain_timeout = section.optional(&DRAIN_TIMEOUT, |text| duration(text, Duration::ZERO));
    let [max_rate, max_rate_per_key] = [&MAX_RATE, &MAX_RATE_PER_KEY].map(|setting| {
        section
            .optional(setting, |text| text.parse().map_err(|_| "give a number of records a second".into()))
            .unwrap_or(0.0)
    });
    let scopes = [("sidecar", RateScope::Sidecar), ("group", RateScope::Group)];
    let dead_letter_topic = section.optional(&DEAD_LETTER_TOPIC, text).unwrap_or_default();
    proto::Subscription {
        name: String::new(),
        group: section.exact_name(&GROUP).unwrap_or_default(),
        topics: section.many(&TOPICS, text).into_iter().filter(|topic| !topic.is_empty()).collect(),
        topic_pattern: section.optional(&TOPIC_PATTERN, text).unwrap_or_default(),
        start: value(section, &START, "start_", &[("earliest", Start::Earliest), ("latest", Start::Latest)]),
        ordering: value(section, &ORDERING, "ordering_", &orderings),
        max_per_key,
        key_format: value(section, &KEY_FORMAT, "format_", &formats),
        value_format: value(section, &VALUE_FORMAT, "format_", &formats),
        key_schema,
        value_schema,
        filters: filters::read(section),
        retry: Some(proto::RetryPolicy { max_attempts, initial_backoff, max_backoff, dead_letter_topic, delays }),
        drain_timeout: drain_timeout.and_then(|time| time.try_into().ok()),
        max_rate,
        max_rate_per_key,
        rate_scope: value(section, &RATE_SCOPE, "rate_scope_", &scopes),
    }
}

/// Before a record comes again. Its range is checked with the rest of the subscription.
fn wait(text: &str) -> Result<prost_types::Duration, String> {
    let wait = humantime::parse_duration(text).ok().and_then(|wait| wait.try_into().ok());
    wait.ok_or_else(|| "give a duration with its unit, such as 500ms, 10s or 2d".into())
}
