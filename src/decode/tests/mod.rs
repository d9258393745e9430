mod avro;
mod json_schema;
mod protobuf;
mod steps;

use super::{
    avro::TrailingBytes,
    framing::{Choice, Frame, SchemaId},
    schema::{Purpose, Schema, SchemaText},
};

fn compile(kind: &str, text: &str) -> Schema {
    let source = SchemaText { kind: kind.into(), text: text.into(), references: Vec::new() };
    Schema::compile(&source, Purpose::Decoding).unwrap()
}

/// Whatever comes out is checked to be JSON.
fn decode(schema: &Schema, payload: &[u8]) -> Result<String, String> {
    let mut out = Vec::new();
    let frame =
        Frame { id: SchemaId::Number(1), choice: Choice::Indexes { in_header: None }, payload, is_packed: false };
    schema.decode(frame, TrailingBytes::Refuse, &mut out).map_err(|fault| fault.to_string())?;
    super::json::check(&out).unwrap_or_else(|fault| panic!("{fault}: {}", out.escape_ascii()));
    Ok(String::from_utf8(out).unwrap())
}

fn damage(bytes: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=bytes.len());
        match rng.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, rng.u8(..)),
            _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
    bytes
}
