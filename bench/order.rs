//! The record that the suite `decode` reads: an order of 20 fields and about 300 bytes.
//!
//! One list of fields gives the schemas, the bytes, and the JSON that the sidecar must make of them. An order follows
//! from its lane and its sequence number, so that a consumer can check it knowing nothing else.

use std::time::{Duration, UNIX_EPOCH};

use clap::ValueEnum;
use prost::encoding as wire;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Result, payload::Payload};

const STATUSES: [&str; 4] = ["PLACED", "PAID", "SHIPPED", "RETURNED"];
const CITIES: [&str; 4] = ["Lisbon", "Montréal", "Auckland", "Nairobi"];

/// Comparing every order in full would take the sidecar's share of the cores.
const COMPARE_EVERY: u32 = 101;

enum Field {
    Int(i32),
    Long(i64),
    Double(f64),
    Flag(bool),
    Text(String),
    MaybeText(Option<String>),
    Texts(Vec<String>),
    Status(usize),
    Millis(i64),
}

pub fn total_cents(sequence: u32) -> i64 {
    i64::from(sequence) * 37 % 100_000
}

fn fields(lane: u32, sequence: u32) -> [(&'static str, Field); 20] {
    use Field::*;
    let (n, customer) = (i64::from(sequence), u64::from(sequence) * 7919 % 1_000_000);
    [
        ("lane", Int(lane as i32)),
        ("sequence", Int(sequence as i32)),
        ("order_id", Text(format!("{sequence:08x}-{lane:04x}-4b1d-9c3e-{:012x}", customer * 104_729))),
        ("customer_id", Long(5_000_000_000 + customer as i64)),
        ("name", Text(format!("Customer Number {customer:06}"))),
        ("email", Text(format!("customer.{customer:06}@example.com"))),
        ("street", Text(format!("{} Harbour View Road, Apartment {}", n % 900 + 1, n % 40 + 1))),
        ("city", Text(CITIES[sequence as usize % 4].into())),
        ("postcode", Text(format!("{:05}", customer % 100_000))),
        ("sku", Text(format!("SKU-PADDLE-{:06}", n % 5000))),
        ("description", Text("Carbon paddle with a bent shaft, 52 inch, in a padded bag".into())),
        ("quantity", Int(sequence as i32 % 9 + 1)),
        ("total_cents", Long(total_cents(sequence))),
        ("weight_kg", Double((n % 400 * 10 + 5) as f64 / 1000.0)),
        ("discount", Double((n % 30 + 1) as f64 / 100.0)),
        ("is_gift", Flag(n % 5 == 0)),
        ("status", Status(sequence as usize % 4)),
        ("coupon", MaybeText((n % 2 == 0).then(|| format!("SPRING-{:04}", n % 10_000)))),
        ("tags", Texts(vec!["outdoor".into(), "water-sports".into(), format!("warehouse-{}", n % 12)])),
        // Odd, since Protobuf's JSON leaves out the fraction of a whole second.
        ("placed_at", Millis(1_700_000_000_001 + n * 14)),
    ]
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Encoding {
    Avro,
    Protobuf,
}

impl Encoding {
    /// The schema's type, as a registry names it, and its text.
    pub fn schema(self) -> (&'static str, String) {
        let fields = fields(0, 0).map(|(name, field)| (name, field.types()));
        match self {
            Self::Avro => {
                let fields = fields.map(|(name, (of, _))| json!({"name": name, "type": of}));
                ("AVRO", json!({"type": "record", "name": "Order", "fields": fields}).to_string())
            }
            Self::Protobuf => {
                let fields = fields.iter().zip(1..).map(|((name, (_, of)), number)| format!("{of} {name} = {number};"));
                let statuses = STATUSES.iter().zip(0..).map(|(name, number)| format!("{name} = {number};"));
                let (fields, statuses): (String, String) = (fields.collect(), statuses.collect());
                let head = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";"#;
                ("PROTOBUF", format!("{head} message Order {{ {fields} }} enum Status {{ {statuses} }}"))
            }
        }
    }

    /// Replaces `value` with an order in Schema Registry framing.
    pub fn write(self, schema_id: u32, Payload { lane, sequence, .. }: Payload, value: &mut Vec<u8>) {
        value.clear();
        value.push(0);
        value.extend(schema_id.to_be_bytes());
        if self == Self::Protobuf {
            // The index of the file's first message.
            value.push(0);
        }
        for ((_, field), number) in fields(lane, sequence).into_iter().zip(1..) {
            match self {
                Self::Avro => field.write_avro(value),
                Self::Protobuf => field.write_protobuf(number, value),
            }
        }
    }

    /// Fails unless `json` is JSON, and, for a sample of the orders, all that was written.
    pub fn read(self, json: &[u8]) -> Result<Payload> {
        #[derive(Deserialize)]
        struct Place {
            lane: u32,
            sequence: u32,
        }
        let Place { lane, sequence } = serde_json::from_slice(json)?;
        if sequence % COMPARE_EVERY == 0 {
            let members = fields(lane, sequence).into_iter().filter_map(|(name, it)| Some((name, it.json(self)?)));
            let (got, expected): (Value, Value) = (serde_json::from_slice(json)?, members.collect());
            if got != expected {
                return Err(format!("an order came as {got}, not as {expected}").into());
            }
        }
        Ok(Payload { lane, sequence, ..Payload::default() })
    }
}

impl Field {
    /// In Avro and in Protobuf.
    fn types(&self) -> (Value, &'static str) {
        match self {
            Self::Int(_) => (json!("int"), "int32"),
            Self::Long(_) => (json!("long"), "int64"),
            Self::Double(_) => (json!("double"), "double"),
            Self::Flag(_) => (json!("boolean"), "bool"),
            Self::Text(_) => (json!("string"), "string"),
            Self::MaybeText(_) => (json!(["null", "string"]), "optional string"),
            Self::Texts(_) => (json!({"type": "array", "items": "string"}), "repeated string"),
            Self::Status(_) => (json!({"type": "enum", "name": "Status", "symbols": STATUSES}), "Status"),
            Self::Millis(_) => {
                (json!({"type": "long", "logicalType": "timestamp-millis"}), "google.protobuf.Timestamp")
            }
        }
    }

    fn write_avro(self, out: &mut Vec<u8>) {
        // No number here is negative, so zigzag only doubles it.
        let long = |number: i64, out: &mut Vec<u8>| wire::encode_varint(number as u64 * 2, out);
        match self {
            Self::Int(number) => long(number.into(), out),
            Self::Long(number) | Self::Millis(number) => long(number, out),
            Self::Double(number) => out.extend(number.to_le_bytes()),
            Self::Flag(flag) => out.push(flag.into()),
            Self::Text(text) => {
                long(text.len() as i64, out);
                out.extend(text.as_bytes());
            }
            Self::MaybeText(text) => {
                long(text.is_some().into(), out);
                text.into_iter().for_each(|text| Self::Text(text).write_avro(out));
            }
            Self::Texts(texts) => {
                long(texts.len() as i64, out);
                texts.into_iter().for_each(|text| Self::Text(text).write_avro(out));
                long(0, out);
            }
            Self::Status(index) => long(index as i64, out),
        }
    }

    fn write_protobuf(self, tag: u32, out: &mut Vec<u8>) {
        match self {
            Self::Int(0) | Self::Long(0) | Self::Flag(false) | Self::Status(0) | Self::MaybeText(None) => {}
            Self::Int(number) => wire::int32::encode(tag, &number, out),
            Self::Long(number) => wire::int64::encode(tag, &number, out),
            Self::Double(number) => wire::double::encode(tag, &number, out),
            Self::Flag(flag) => wire::bool::encode(tag, &flag, out),
            Self::Text(text) | Self::MaybeText(Some(text)) => wire::string::encode(tag, &text, out),
            Self::Texts(texts) => wire::string::encode_repeated(tag, &texts, out),
            Self::Status(index) => wire::int32::encode(tag, &(index as i32), out),
            Self::Millis(millis) => {
                let time = prost_types::Timestamp { seconds: millis / 1000, nanos: (millis % 1000) as i32 * 1_000_000 };
                wire::message::encode(tag, &time, out);
            }
        }
    }

    /// `None` if the member is left out.
    fn json(self, encoding: Encoding) -> Option<Value> {
        Some(match self {
            Self::MaybeText(None) if encoding == Encoding::Protobuf => return None,
            Self::Long(number) if encoding == Encoding::Protobuf => json!(number.to_string()),
            Self::Int(number) => json!(number),
            Self::Long(number) => json!(number),
            Self::Double(number) => json!(number),
            Self::Flag(flag) => json!(flag),
            Self::Text(text) => json!(text),
            Self::MaybeText(text) => json!(text),
            Self::Texts(texts) => json!(texts),
            Self::Status(index) => json!(STATUSES[index]),
            Self::Millis(millis) => {
                json!(humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis as u64)).to_string())
            }
        })
    }
}
