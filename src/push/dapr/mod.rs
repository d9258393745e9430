//! Dapr's dialect, for an application that was written for its pub/sub. The behaviour follows Dapr's
//! `pkg/runtime/subscription`, and `docs/reference/push.md` lists where it differs.

mod discovery;
mod headers;
mod rules;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
pub use discovery::Listing;
use reqwest::{
    StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use self::rules::Rules;
use super::{
    attributes::{self, Kind},
    cloudevents::{self, base64, members, write_json},
    endpoint::{Answer, Call},
    verdict::{Fault, Said, Verdict, reason},
};
use crate::{decode::Format, model::KeptRecord};

/// What the application has asked for one topic.
pub struct Routing {
    pubsub: Arc<str>,
    is_raw: bool,
    format: Format,
    rules: Rules,
}

impl Routing {
    /// The path that takes the record, or else what becomes of it.
    pub fn route(&self, kept: &KeptRecord) -> Result<&str, Verdict> {
        let event = self.event(kept).map_err(|cause| Verdict::Reject(cause.into()))?;
        let expiration = members(&event).ok().and_then(|event| {
            serde_json::from_str::<String>(event.get("expiration")?.get()).ok()?.parse::<jiff::Timestamp>().ok()
        });
        if let Some(time) = expiration.filter(|time| time.as_millisecond() < crate::lag::now_ms()) {
            return Err(Verdict::Drop(format!("the event expired at {time}").into()));
        }
        match self.rules.path_for(&event) {
            Ok(Some(path)) => Ok(path),
            Ok(None) => Err(Verdict::Drop("no routing rule matches the event, and there is no default route".into())),
            Err(cause) => Err(Verdict::Reject(reason("a routing rule failed", cause.as_bytes()))),
        }
    }

    /// The JSON that the application gets. Dapr's own publishers write just that to Kafka.
    fn event(&self, kept: &KeptRecord) -> Result<Vec<u8>, String> {
        let (record, mut event) = (kept.get(), Vec::new());
        let value = record.shown().value;
        if self.is_raw {
            let mut envelope = json!({
                "specversion": "1.0",
                "id": entry_id(kept),
                "source": "Dapr",
                "type": "com.dapr.event.sent",
                "topic": &*kept.partition.topic,
                "pubsubname": &*self.pubsub,
                "datacontenttype": "application/octet-stream",
                "data_base64": base64(value.unwrap_or_default()),
            });
            if let Some(parent) = attributes::traceparent(&record) {
                (envelope["traceparent"], envelope["traceid"]) = (parent.into(), parent.into());
                envelope["tracestate"] = attributes::tracestate(&record).unwrap_or_default().into();
            }
            write_json(&mut event, &envelope);
        } else if Kind::of(&record) == Kind::Binary {
            cloudevents::write_event(&mut event, kept, &self.format, &mut String::new());
        } else {
            const FIX: &str = "to take any value, give the subscription the metadata rawPayload = true";
            let value = value.ok_or_else(|| format!("the record is a tombstone, and no CloudEvent; {FIX}"))?;
            members(value).map_err(|_| format!("the value is no JSON object, and so no CloudEvent; {FIX}"))?;
            event.extend_from_slice(value);
        }
        Ok(event)
    }

    /// The error is why the one record can never be sent.
    pub fn call(&self, base: &Url, route: &str, records: &[&KeptRecord], is_bulk: bool) -> Result<Call, String> {
        let (mut headers, body, content_type) = if is_bulk {
            (HeaderMap::new(), self.bulk(records)?, "application/json")
        } else {
            let event = self.event(records[0])?;
            (headers::of_request(records[0], &event)?, event, "application/cloudevents+json")
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert("pubsubname", headers::value(self.pubsub.as_bytes()));
        Ok(Call { url: below(base, route), headers, body: Bytes::from(body) })
    }

    fn bulk(&self, records: &[&KeptRecord]) -> Result<Vec<u8>, String> {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry {
            entry_id: String,
            event: Box<RawValue>,
            metadata: BTreeMap<String, String>,
            content_type: &'static str,
        }
        #[derive(serde::Serialize)]
        struct Envelope<'a> {
            id: String,
            r#type: &'static str,
            topic: &'a str,
            pubsubname: &'a str,
            metadata: Value,
            entries: Vec<Entry>,
        }
        let entry = |kept: &&KeptRecord| {
            let (event, content_type) = if self.is_raw {
                let text = base64(kept.get().shown().value.unwrap_or_default());
                (serde_json::value::to_raw_value(&text), "application/octet-stream")
            } else {
                (serde_json::from_slice(&self.event(kept)?), "application/cloudevents+json")
            };
            let event = event.map_err(|error| error.to_string())?;
            Ok(Entry { entry_id: entry_id(kept), event, metadata: headers::metadata(kept), content_type })
        };
        let envelope = Envelope {
            id: uuid::Uuid::new_v4().to_string(),
            r#type: "com.dapr.event.sent.bulk",
            topic: &records[0].partition.topic,
            pubsubname: &self.pubsub,
            metadata: json!({"pubsubName": &*self.pubsub}),
            entries: records.iter().map(entry).collect::<Result<_, String>>()?,
        };
        let mut body = Vec::new();
        write_json(&mut body, &envelope);
        Ok(body)
    }
}

/// The same at each delivery, so that an application can tell a repeat.
fn entry_id(kept: &KeptRecord) -> String {
    format!("{}-{}-{}", kept.partition.topic, kept.partition.partition, kept.offset())
}

/// Only the path and the query change, so no route can lead to another host.
fn below(base: &Url, route: &str) -> Url {
    let (path, query) = route.split_once('?').map_or((route, base.query()), |(path, query)| (path, Some(query)));
    let mut url = base.clone();
    url.set_path(&format!("{}/{}", base.path().trim_end_matches('/'), path.trim_start_matches('/')));
    url.set_query(query);
    url
}

/// Reads the first JSON value of `json`. Go matches a field's name in any letter case, and applications rely on it.
fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    fn lowered(value: Value) -> Value {
        match value {
            Value::Object(members) => {
                members.into_iter().map(|(name, it)| (name.to_lowercase(), lowered(it))).collect()
            }
            Value::Array(values) => values.into_iter().map(lowered).collect(),
            other => other,
        }
    }
    let value = Value::deserialize(&mut serde_json::Deserializer::from_slice(json));
    value.and_then(|value| T::deserialize(lowered(value))).map_err(|error| error.to_string())
}

#[derive(Deserialize)]
struct Status {
    entryid: Option<String>,
    status: Option<String>,
}

#[derive(Deserialize)]
struct Statuses {
    statuses: Option<Vec<Status>>,
}

pub fn read(answer: &Answer, records: &[&KeptRecord], is_bulk: bool) -> Said {
    if !answer.status.is_success() {
        return Said::All(match Verdict::of_failure(answer) {
            Verdict::Fault(_, reason) if answer.status == StatusCode::NOT_FOUND => {
                Verdict::Fault(Fault::NotFound, reason)
            }
            Verdict::Reject(reason) | Verdict::Refuse(reason) => Verdict::Retry(reason),
            other => other,
        });
    }
    let verdict = |status: &str| match status {
        "SUCCESS" => Verdict::Done(None),
        "DROP" => Verdict::Drop("the application answered DROP".into()),
        "RETRY" => Verdict::Retry("the application answered RETRY".into()),
        "" => Verdict::Retry("the application's answer has no status for this entry".into()),
        other => Verdict::Retry(reason("the application answered an unknown status", other.as_bytes())),
    };
    if !is_bulk {
        let status = parse::<Status>(&answer.body).ok().and_then(|it| it.status).filter(|it| !it.is_empty());
        return Said::All(status.map_or(Verdict::Done(None), |status| verdict(&status)));
    }
    match parse::<Statuses>(&answer.body) {
        Ok(Statuses { statuses }) => {
            let by_id: BTreeMap<_, _> =
                statuses.into_iter().flatten().filter_map(|it| it.entryid.zip(it.status)).collect();
            Said::Each(records.iter().map(|kept| verdict(by_id.get(&entry_id(kept)).map_or("", |it| it))).collect())
        }
        Err(cause) => {
            Said::All(Verdict::Fault(Fault::Misnamed, reason("the answer to a bulk has no statuses", cause.as_bytes())))
        }
    }
}
