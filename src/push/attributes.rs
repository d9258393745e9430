//! A record as a CloudEvent's attributes, whatever form the event then takes. `docs/reference/push.md` lists them.
//!
//! Every name here is lower-case letters and digits, and every value is text with no control character. So nothing that
//! a producer wrote can break out of a header, or become one of HTTP's own.

use std::{collections::BTreeMap, fmt::Write};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    decode::Format,
    model::{KeptRecord, Record},
};

/// The attributes that every CloudEvent has.
const REQUIRED: [&str; 4] = ["ce_specversion", "ce_id", "ce_source", "ce_type"];
const HEADER_PREFIX: &str = "kafkaheader";

/// What the record is, by the Kafka binding of CloudEvents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// No event. It is given the attributes that Knative would give it.
    Plain,
    /// An event whose attributes are in `ce_` headers.
    Binary,
    /// An event that is whole in the value.
    Structured,
}

impl Kind {
    pub fn of(record: &Record<'_>) -> Self {
        let content_type = text_of(record, "content-type").and_then(|it| it.get(.."application/cloudevents".len()));
        if record.value.is_some() && content_type.is_some_and(|it| it.eq_ignore_ascii_case("application/cloudevents")) {
            Self::Structured
        } else if REQUIRED.iter().all(|name| text_of(record, name).is_some_and(|value| !value.is_empty())) {
            Self::Binary
        } else {
            Self::Plain
        }
    }
}

/// The bytes, if CloudEvents allows them as a string.
pub fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control))
}

/// The last header of this name, in any letter case.
fn text_of<'a>(record: &Record<'a>, name: &str) -> Option<&'a str> {
    text(record.headers().filter(|header| header.name.eq_ignore_ascii_case(name.as_bytes())).last()?.value?)
}

/// Only if it has the form that W3C Trace Context gives it.
pub fn traceparent<'a>(record: &Record<'a>) -> Option<&'a str> {
    ["traceparent", "ce_traceparent"].into_iter().find_map(|name| text_of(record, name).filter(|it| is_traceparent(it)))
}

pub fn is_traceparent(text: &str) -> bool {
    let is_hex = |part: &str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.split('-').map(str::len).eq([2, 32, 16, 2]) && text.split('-').all(is_hex)
}

pub fn tracestate<'a>(record: &Record<'a>) -> Option<&'a str> {
    ["tracestate", "ce_tracestate"].into_iter().find_map(|name| text_of(record, name).filter(|it| it.is_ascii()))
}

/// That of the value, as the application gets it. Only a real event has a say in it.
pub fn content_type<'a>(record: &Record<'a>, kind: Kind, format: &Format) -> &'a str {
    let own = text_of(record, "content-type").filter(|own| kind != Kind::Plain && own.is_ascii() && !own.is_empty());
    match (format, own) {
        (Format::Bytes | Format::Text | Format::Json, Some(own)) => own,
        (_, Some(_)) if kind == Kind::Structured => "application/cloudevents+json",
        (Format::Bytes, None) => "application/octet-stream",
        (Format::Text, None) => "text/plain; charset=utf-8",
        _ => "application/json",
    }
}

pub enum Value<'a> {
    Text(&'a str),
    Number(i64),
    True,
}

/// Gives each attribute once. `scratch` saves an allocation for each record.
pub fn each(kept: &KeptRecord, kind: Kind, scratch: &mut String, mut give: impl FnMut(&str, Value<'_>)) {
    let (record, topic, partition) = (kept.get(), &*kept.partition.topic, kept.partition.partition);
    let offset = record.offset;
    let mut own = BTreeMap::new();
    match kind {
        Kind::Plain => {
            give("specversion", Value::Text("1.0"));
            give("id", written(scratch, format_args!("partition:{partition}/offset:{offset}")));
            give("source", written(scratch, format_args!("/outrigger#{topic}")));
            give("type", Value::Text("dev.knative.kafka.event"));
            give("subject", written(scratch, format_args!("partition:{partition}#{offset}")));
            // RFC 3339 has no years beyond 9999, and neither has this type.
            if let Some(time) =
                jiff::Timestamp::from_millisecond(record.timestamp_ms).ok().filter(|_| record.timestamp_ms >= 0)
            {
                give("time", written(scratch, format_args!("{time}")));
            }
        }
        Kind::Binary => {
            own = own_attributes(&record);
            own.iter().for_each(|(name, value)| give(name, Value::Text(value)));
        }
        Kind::Structured => {}
    }
    give("kafkatopic", Value::Text(topic));
    give("kafkapartition", Value::Number(partition.into()));
    // An event's integers have only 32 bits.
    give("kafkaoffset", written(scratch, format_args!("{offset}")));
    give("kafkaattempt", Value::Number(i64::from(kept.tries.failed) + 1));
    if record.value.is_none() {
        give("kafkatombstone", Value::True);
    }
    if let Some(key) = record.shown().key {
        match text(key) {
            Some(key) => {
                let names = if kind == Kind::Plain { &["kafkakey", "key", "partitionkey"][..] } else { &["kafkakey"] };
                names.iter().for_each(|name| give(name, Value::Text(key)));
            }
            None => give("kafkakeybase64", Value::Text(&BASE64_STANDARD.encode(key))),
        }
    }
    if let Some(parent) = traceparent(&record).filter(|_| kind != Kind::Structured && !own.contains_key("traceparent"))
    {
        give("traceparent", Value::Text(parent));
    }
    if record.headers().next().is_some() {
        headers(&record, kind, scratch, give);
    }
}

fn written<'a>(scratch: &'a mut String, text: std::fmt::Arguments<'_>) -> Value<'a> {
    scratch.clear();
    scratch.write_fmt(text).expect("writing to a string cannot fail");
    Value::Text(scratch)
}

fn own_attributes<'a>(record: &Record<'a>) -> BTreeMap<String, &'a str> {
    let attribute = |name: &[u8]| {
        let name = str::from_utf8(name).ok()?.to_ascii_lowercase().strip_prefix("ce_")?.to_owned();
        let is_taken = name.starts_with("kafka") || ["", "data", "datacontenttype"].contains(&&*name);
        (!is_taken && name.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(name)
    };
    record.headers().filter_map(|header| Some((attribute(header.name)?, text(header.value?)?))).collect()
}

/// Each header in Knative's short form where that can hold it, and all of them in a form that loses nothing.
fn headers(record: &Record<'_>, kind: Kind, all: &mut String, mut give: impl FnMut(&str, Value<'_>)) {
    let mut short = BTreeMap::new();
    all.clear();
    for (index, header) in record.headers().enumerate() {
        if index > 0 {
            all.push(',');
        }
        BASE64_STANDARD.encode_string(header.name, all);
        let Some(value) = header.value else { continue };
        all.push(':');
        BASE64_STANDARD.encode_string(value, all);

        let letters = header.name.iter().filter(|byte| byte.is_ascii_alphanumeric());
        let name: String = HEADER_PREFIX.chars().chain(letters.map(|byte| byte.to_ascii_lowercase().into())).collect();
        let is_attribute = kind == Kind::Binary && header.name.starts_with(b"ce_");
        if name.len() > HEADER_PREFIX.len() && !is_attribute {
            short.extend(text(value).map(|value| (name, value)));
        }
    }
    short.iter().for_each(|(name, value)| give(name, Value::Text(value)));
    give("kafkarawheaders", Value::Text(all));
}
