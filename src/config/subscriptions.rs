//! Named subscriptions. They are held to the same rules as one that a client sends.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use super::{
    filters::{self, FILTERS},
    push,
    sources::{Setting, Sources},
    values::{choice, duration},
};
use crate::{
    api::{Named, formats::read_schema, request},
    model::Selection,
    proto,
    proto::{Format, Ordering, RateScope, Start},
    push::{Dialect, Settings, Target},
    subscription::Spec,
};

pub const SUBSCRIPTIONS: Setting = Setting::sections("subscriptions");

const GROUP: Setting = Setting::key("group");
const TOPICS: Setting = Setting::many("topics", "", Some(""), "");
const TOPIC_PATTERN: Setting = Setting::key("topic-pattern");
const START: Setting = Setting::key("start");
const ORDERING: Setting = Setting::key("ordering");
const MAX_PER_KEY: Setting = Setting::key("max-per-key");
const KEY_FORMAT: Setting = Setting::key("key-format");
const VALUE_FORMAT: Setting = Setting::key("value-format");
const SCHEMAS: [Setting; 2] =
    [Setting::many("key-schema", "", Some(""), ""), Setting::many("value-schema", "", Some(""), "")];
const MESSAGES: [Setting; 2] = [Setting::key("key-message"), Setting::key("value-message")];
const MAX_ATTEMPTS: Setting = Setting::key("max-attempts");
const INITIAL_BACKOFF: Setting = Setting::key("initial-backoff");
const MAX_BACKOFF: Setting = Setting::key("max-backoff");
const RETRY_DELAYS: Setting = Setting::many("retry-delays", "", Some(""), "");
const DEAD_LETTER_TOPIC: Setting = Setting::key("dead-letter-topic");
const DRAIN_TIMEOUT: Setting = Setting::key("drain-timeout");
const MAX_RATE: Setting = Setting::key("max-rate");
const MAX_RATE_PER_KEY: Setting = Setting::key("max-rate-per-key");
const RATE_SCOPE: Setting = Setting::key("rate-scope");
const EXACTLY_ONCE: Setting = Setting::key("exactly-once");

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
    EXACTLY_ONCE,
];

pub fn named(sources: &mut Sources<'_>) -> BTreeMap<String, Named> {
    let folder = sources.folder();
    let read = |name: &str, section: &mut Sources<'_>| {
        let (wanted, push) = (subscription(section, &folder), push::read(section, &folder));
        let checked = section.problems.is_empty().then(|| check(name, wanted, push))?;
        let named = checked.map_err(|error| section.problems.push(format!("[subscriptions.{name}]: {error}"))).ok()?;
        Some((name.to_owned(), named))
    };
    sources.sections(&SUBSCRIPTIONS, &[KEYS, &SCHEMAS, &MESSAGES, push::SETTINGS], read).into_iter().flatten().collect()
}

/// The one that `demo --push` adds.
pub fn of_demo(target: Target) -> (String, Named) {
    let (name, topics, value_format) = ("push", vec!["orders".into()], Format::Json.into());
    let wanted = proto::Subscription { group: name.into(), topics, value_format, ..Default::default() };
    (name.into(), check(name, wanted, Some(Settings::new(target))).expect("it is valid"))
}

fn check(name: &str, mut wanted: proto::Subscription, push: Option<Settings>) -> Result<Named, String> {
    // Partition order would give an endpoint one request at a time for each partition.
    if push.is_some() && wanted.ordering() == Ordering::Unspecified {
        wanted.set_ordering(Ordering::Key);
    }
    // A Dapr application names its own topics. The rest is checked as if it had one.
    let is_dapr = push.as_ref().is_some_and(|push| push.dialect == Dialect::Dapr);
    let has_no_topics = is_dapr && wanted.topics.is_empty() && wanted.topic_pattern.is_empty();
    if has_no_topics {
        wanted.topics.push("__any".into());
    }
    let mut spec = request::spec(wanted).map_err(|error| error.to_string())?;
    if has_no_topics {
        spec.topics = Selection::Named(BTreeSet::new());
    }
    // Whether there is a registry is checked when a client asks for the subscription.
    spec.formats.check(true).map_err(|error| error.to_string())?;
    push.iter().try_for_each(|push| push::check(push, &spec))?;
    Ok(Named { spec: Spec { name: Some(name.into()), ..spec }, push })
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
        exactly_once: section.optional(&EXACTLY_ONCE, choice(&[("true", true), ("false", false)])).unwrap_or(false),
    }
}

/// Before a record comes again. Its range is checked with the rest of the subscription.
fn wait(text: &str) -> Result<prost_types::Duration, String> {
    let wait = humantime::parse_duration(text).ok().and_then(|wait| wait.try_into().ok());
    wait.ok_or_else(|| "give a duration with its unit, such as 500ms, 10s or 2d".into())
}
