//! What the Avro and Protobuf targets share.

use std::cell::RefCell;

use serde::de::IgnoredAny;

use crate::{
    decode::{
        avro::TrailingBytes,
        framing::{Choice, Frame, SchemaId},
        json::MAX_BYTES,
        schema::{Purpose, Schema, SchemaText},
    },
    memory,
};

/// The framing of a value that was written with schema 1.
pub const FRAMING: &[u8] = &[0, 0, 0, 0, 1];
/// A few bytes can stand for 32 MiB of JSON, and writing that for input after input would leave no time to fuzz. So
/// the output buffer starts with only this much room below the decoders' limit.
const ROOM: usize = 64 << 10;
/// The decoders notice their limit after the item that passes it, so they may write somewhat more.
const OVERSHOOT: usize = 8 << 20;
const MAX_SCHEMA_BYTES: usize = 32 << 20;

thread_local! {
    static OUT: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_BYTES + OVERSHOOT]);
}

pub fn compile(kind: &str, text: &str) -> Result<Schema, String> {
    let source = SchemaText { kind: kind.into(), text: text.into(), references: Vec::new() };
    memory::within(MAX_SCHEMA_BYTES, || Schema::compile(&source, Purpose::Decoding))
}

/// Checks that the result is JSON within the limit, and that memory grows with the payload and not with its claims.
pub fn decode(schema: &Schema, frame: Frame<'_>) -> Result<String, String> {
    OUT.with_borrow_mut(|out| {
        let start = MAX_BYTES - ROOM;
        out.truncate(start);
        let decoded =
            memory::within((64 << 10) + 256 * frame.payload.len(), || schema.decode(frame, TrailingBytes::Refuse, out));
        decoded.map_err(|fault| fault.to_string())?;
        assert!(out.len() <= MAX_BYTES, "the JSON passes the limit");
        let json = str::from_utf8(&out[start..]).expect("the JSON is not UTF-8");
        if let Err(error) = serde_json::from_str::<IgnoredAny>(json) {
            panic!("{error}: {json}");
        }
        Ok(json.to_owned())
    })
}

/// The input is a schema's text, a zero byte, and a payload without its framing.
pub fn check_schema(kind: &str, input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (text, payload) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let Ok(text) = str::from_utf8(text) else { return false };
    let Ok(schema) = compile(kind, text) else { return false };
    decode(
        &schema,
        Frame { id: SchemaId::Number(1), choice: Choice::Indexes { in_header: None }, payload, is_packed: false },
    )
    .is_ok()
}

pub fn schema_seed(text: &str, payload: &[u8]) -> Vec<u8> {
    [text.as_bytes(), &[0], payload].concat()
}
