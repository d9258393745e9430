//! The HTTP binding of CloudEvents: a record as a binary event, several as a batch of JSON events, and their answers.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD, write::EncoderWriter};
use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use reqwest::{
    StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    attributes::{self, Kind, Value},
    endpoint::{Answer, Call, MAX_ANSWER_BYTES},
    reply::Reply,
    verdict::{Fault, Said, Verdict, reason, wait_of},
};
use crate::{decode::Format, model::KeptRecord};

/// What the binding has encoded in a header, beside all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
/// No server takes nearly as many, or as much.
const MAX_HEADERS: usize = 1000;
const MAX_HEADER_BYTES: usize = 1 << 20;

/// The error is why the record can never be sent.
pub fn single(url: &Url, kept: &KeptRecord, format: &Format, wants_reply: bool) -> Result<Call, String> {
    let record = kept.get();
    check_headers(kept)?;
    let (kind, mut headers, mut text) = (Kind::of(&record), HeaderMap::with_capacity(24), String::new());
    let mut is_named_well = true;
    attributes::each(kept, kind, &mut String::new(), |name, value| {
        text.clear();
        text.extend(["ce-", name]);
        let Ok(name) = HeaderName::try_from(&text) else { return is_named_well = false };
        let value = match value {
            Value::Text(value) => {
                text.clear();
                text.extend(utf8_percent_encode(value, ESCAPED));
                HeaderValue::try_from(&text).expect("it is encoded")
            }
            Value::Number(number) => number.into(),
            Value::True => HeaderValue::from_static("true"),
        };
        headers.insert(name, value);
    });
    if !is_named_well {
        return Err("the record has a header whose name is too long for HTTP".into());
    }
    let value = record.shown().value;
    headers.insert(CONTENT_TYPE, plain(attributes::content_type(&record, kind, format)));
    add_trace(&mut headers, kept);
    if wants_reply {
        headers.insert("prefer", HeaderValue::from_static("reply"));
    }
    Ok(Call { url: url.clone(), headers, body: Bytes::copy_from_slice(value.unwrap_or_default()) })
}

/// Whether the record's key and headers can go in a request's head.
pub fn check_headers(kept: &KeptRecord) -> Result<(), String> {
    let record = kept.get();
    let (count, bytes) = (record.headers().count(), record.size() - record.shown().value.map_or(0, <[u8]>::len));
    if count > MAX_HEADERS || bytes > MAX_HEADER_BYTES {
        return Err(format!(
            "the record's key and its {count} headers take {bytes} bytes, and a request carries at most {MAX_HEADERS} \
             headers and {MAX_HEADER_BYTES} bytes; a batch carries any number"
        ));
    }
    Ok(())
}

fn plain(text: &str) -> HeaderValue {
    HeaderValue::try_from(text).expect("`attributes` gives no control characters")
}

/// As HTTP's own headers, which is where an application's tracing looks.
pub fn add_trace(headers: &mut HeaderMap, kept: &KeptRecord) {
    let record = kept.get();
    if let Some(parent) = attributes::traceparent(&record) {
        headers.insert("traceparent", plain(parent));
        headers.extend(attributes::tracestate(&record).map(|it| (HeaderName::from_static("tracestate"), plain(it))));
    }
}

pub fn batch(url: &Url, records: &[&KeptRecord], format: &Format) -> Call {
    let mut body = Vec::with_capacity(records.iter().map(|kept| 450 + kept.get().size() * 3 / 2).sum());
    let mut scratch = String::new();
    for (index, kept) in records.iter().enumerate() {
        body.push(if index == 0 { b'[' } else { b',' });
        write_event(&mut body, kept, format, &mut scratch);
    }
    body.push(b']');
    let content_type = (CONTENT_TYPE, HeaderValue::from_static("application/cloudevents-batch+json"));
    Call { url: url.clone(), headers: HeaderMap::from_iter([content_type]), body: body.into() }
}

/// A JSON object whose values stay as they were written, so that no number changes.
pub fn members(json: &[u8]) -> serde_json::Result<std::collections::BTreeMap<String, &RawValue>> {
    serde_json::from_slice(json)
}

pub fn write_json(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("writing to memory cannot fail");
}

/// The record as one event in the JSON format.
pub fn write_event(out: &mut Vec<u8>, kept: &KeptRecord, format: &Format, scratch: &mut String) {
    let record = kept.get();
    let (mut kind, mut value) = (Kind::of(&record), record.shown().value);
    out.push(b'{');
    if kind == Kind::Structured {
        // One that is not a whole event would make the application refuse the whole batch, so it is wrapped.
        let is_whole = |event: &std::collections::BTreeMap<_, _>| {
            ["specversion", "id", "source", "type"].iter().all(|name| event.contains_key(*name))
        };
        match value.and_then(|value| members(value).ok()).filter(is_whole) {
            Some(event) => {
                for (name, member) in event.iter().filter(|(name, _)| !name.starts_with("kafka")) {
                    write_json(out, name);
                    out.push(b':');
                    out.extend_from_slice(member.get().as_bytes());
                    out.push(b',');
                }
                value = None;
            }
            None => kind = Kind::Plain,
        }
    }
    let mut member = |name: &str, value: Value<'_>| {
        out.push(b'"');
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b"\":");
        match value {
            Value::Text(text) => write_json(out, text),
            Value::Number(number) => write_json(out, &number),
            Value::True => out.extend_from_slice(b"true"),
        }
        out.push(b',');
    };
    attributes::each(kept, kind, scratch, &mut member);
    match value {
        Some(value) => {
            let content_type = attributes::content_type(&record, kind, format);
            member("datacontenttype", Value::Text(content_type));
            write_data(out, value, content_type);
        }
        None => {
            out.pop();
        }
    }
    out.push(b'}');
}

fn write_data(out: &mut Vec<u8>, value: &[u8], content_type: &str) {
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let is_json = media_type.ends_with("/json") || media_type.ends_with("+json");
    if is_json && let Ok(json) = serde_json::from_slice::<&RawValue>(value) {
        out.extend_from_slice(b"\"data\":");
        out.extend_from_slice(json.get().as_bytes());
    } else if let Some(text) = str::from_utf8(value).ok().filter(|_| !is_json && media_type.starts_with("text/")) {
        out.extend_from_slice(b"\"data\":");
        write_json(out, text);
    } else {
        out.extend_from_slice(b"\"data_base64\":\"");
        EncoderWriter::new(&mut *out, &BASE64_STANDARD).write_all(value).expect("writing to memory cannot fail");
        out.push(b'"');
    }
}

/// Of a success. A 202 only says that the work was taken on, so its body is no result.
pub fn read_reply(Answer { status, headers, body, is_cut }: Answer) -> Verdict {
    if status == StatusCode::ACCEPTED || body.is_empty() && !headers.contains_key("ce-id") {
        return Verdict::Done(None);
    }
    if is_cut {
        return Verdict::Reject(format!("the reply is longer than {MAX_ANSWER_BYTES} bytes").into());
    }
    let decoded = |value: &HeaderValue| Bytes::from_iter(percent_decode(value.as_bytes()));
    let header = |(name, value): (&HeaderName, &HeaderValue)| match name.as_str() {
        name @ ("content-type" | "traceparent" | "tracestate") => {
            Some((name.into(), Some(Bytes::copy_from_slice(value.as_bytes()))))
        }
        name => Some((format!("ce_{}", name.strip_prefix("ce-")?).into(), Some(decoded(value)))),
    };
    let (key, headers) = (headers.get("ce-partitionkey").map(decoded), headers.iter().filter_map(header).collect());
    Verdict::Done(Some(Box::new(Reply { key, value: body.into(), headers })))
}

/// What a batch's answer says of one record.
#[derive(Deserialize)]
struct RecordResult<'a> {
    status: u16,
    reason: Option<String>,
    retry_after: Option<f64>,
    #[serde(borrow)]
    reply: Option<&'a RawValue>,
    reply_key: Option<String>,
}

/// Of a success. A body such as `OK` says that all are done. One that may be meant to say more, and cannot be read, must
/// not be taken so.
pub fn read_batch(answer: &Answer, records: usize, wants_replies: bool) -> Said {
    let body = answer.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&answer.body);
    if !matches!(body.trim_ascii_start(), [b'[' | b'{', ..]) {
        return Said::All(Verdict::Done(None));
    }
    let verdict = |RecordResult { status, reason: said, retry_after, reply, reply_key }| {
        let status = StatusCode::from_u16(status).map_err(|_| format!("{status} is no HTTP status"))?;
        Ok(match Verdict::of_status(status, retry_after.and_then(wait_of), said.unwrap_or_default().as_bytes()) {
            Verdict::Done(_) => Verdict::Done(reply.filter(|_| wants_replies).map(|json| {
                let headers = vec![(b"content-type".into(), Some("application/json".into()))];
                Box::new(Reply { key: reply_key.map(Into::into), value: json.get().to_owned().into(), headers })
            })),
            Verdict::Fault(Fault::Busy(Some(wait)), reason) => Verdict::NotNow(wait, reason),
            Verdict::Refuse(reason) => Verdict::Reject(reason),
            other => other,
        })
    };
    let verdicts = match serde_json::from_slice::<Vec<RecordResult<'_>>>(body) {
        _ if answer.is_cut => Err(format!("it is longer than {MAX_ANSWER_BYTES} bytes")),
        Ok(results) if results.len() == records => results.into_iter().map(verdict).collect(),
        Ok(results) => Err(format!("it has {} results for {records} records", results.len())),
        Err(error) => Err(error.to_string()),
    };
    verdicts.map_or_else(
        |cause: String| {
            let problem = r#"the answer to a batch must be empty, or a list with a {"status": ...} for each record"#;
            Said::All(Verdict::Fault(Fault::Misnamed, reason(problem, cause.as_bytes())))
        },
        Said::Each,
    )
}

pub fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}
