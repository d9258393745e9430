//! Keys and values in `FORMAT_TEXT`, `FORMAT_JSON` and `FORMAT_REGISTRY`.
//!
//! What the JSON should be is settled by serializers that are not ours (`writers`). The cases about failures frame
//! their records by hand, and get their schemas from a `StubRegistry`.

mod calls;
mod encoding;
mod files;
mod glue;
mod mapping;
mod memory;
mod missing;
mod outages;
mod registries;
mod security;
mod undecodable;
mod writers;

use prost::encoding::encode_varint;
use serde_json::{Value, json};

use crate::support::{
    stub_registry::{Fault, StubRegistry},
    *,
};

const UNAVAILABLE: &str = "REGISTRY_UNAVAILABLE";
const NO_SCHEMA: &str = "SCHEMA_UNAVAILABLE";
const UNDECODABLE: &str = "RECORD_UNDECODABLE";

impl Subscribe {
    fn keys_as(self, format: Format) -> Self {
        self.with(|subscription| subscription.set_key_format(format))
    }

    fn values_as(self, format: Format) -> Self {
        self.with(|subscription| subscription.set_value_format(format))
    }
}

impl Topic {
    fn subscribe_decoded(&self) -> Subscribe {
        self.subscribe().values_as(Format::Registry)
    }

    fn tail_decoded(&self) -> TailRequest {
        let position = Some(tail_request::Position::Beginning(true));
        TailRequest { position, value_format: Format::Registry.into(), ..self.tail() }
    }

    /// A topic of one partition.
    fn holding(entries: impl IntoIterator<Item = Entry>) -> Self {
        let topic = Self::new(1);
        topic.write(entries);
        topic
    }
}

impl Sidecar {
    fn asking(url: &str) -> Self {
        Self::with(&["--schema-registry", url])
    }
}

impl StubRegistry {
    /// Each id gets the schema of `numbered`.
    fn knowing(self, ids: impl IntoIterator<Item = u32>) -> Self {
        let schema = json!({"type": "record", "name": "Numbered", "fields": [{"name": "n", "type": "long"}]});
        ids.into_iter().for_each(|id| self.add_avro(id, schema.clone()));
        self
    }
}

fn protobuf(text: &str) -> Value {
    json!({"schemaType": "PROTOBUF", "schema": format!("syntax = \"proto3\"; {text}")})
}

/// An Avro record of this name, whose only field is of the type `other`, from the subject `other`.
fn referring(name: &str, other: &str) -> Value {
    let schema = json!({"type": "record", "name": name, "fields": [{"name": "inner", "type": other}]});
    json!({"schema": schema.to_string(), "references": [{"name": other, "subject": other, "version": 1}]})
}

/// Each value of the topic, as a tail gives it.
#[track_caller]
fn tailed(sidecar: &Sidecar, topic: &Topic) -> Vec<Value> {
    let read = sidecar.client().tail(topic.tail_decoded()).unwrap();
    assert_eq!(read.events, []);
    records(&read.batches).iter().map(|record| parse(record.value())).collect()
}

fn framed(id: u32, payload: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), payload].concat()
}

/// In Avro's encoding.
fn long(value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(((value << 1) ^ (value >> 63)) as u64, &mut bytes);
    bytes
}

/// A record whose value decodes to `{"n": n}`.
fn numbered(id: u32, n: i64) -> Entry {
    Entry::of(framed(id, &long(n)))
}

/// What `numbered` was given.
fn numbers<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<i64> {
    records(batches).iter().map(|record| parse(record.value())["n"].as_i64().unwrap()).collect()
}

#[track_caller]
fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_else(|error| panic!("{error} in {}", String::from_utf8_lossy(json)))
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}
