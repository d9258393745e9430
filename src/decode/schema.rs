//! A schema, ready to decode or encode with.

use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::{
    avro::{self, TrailingBytes},
    framing::{Choice, Frame},
    json::{Fault, Writer, take, varint},
    json_schema, protobuf,
};

/// Of a payload that its serializer has packed. A kilobyte of zlib can stand for a megabyte.
const MAX_UNPACKED_BYTES: u64 = 16 << 20;

/// A schema's text, and those that it refers to.
pub struct SchemaText {
    pub kind: String,
    pub text: String,
    /// With the name that each is referred to by. Each name is there once, and the nearest come first.
    pub references: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Decoding,
    Encoding,
}

pub enum Schema {
    Avro(avro::Plan),
    Protobuf(protobuf::Plan),
    /// With a validator only if it is for encoding.
    Json(Option<json_schema::Validator>),
}

impl Schema {
    pub fn compile(source: &SchemaText, purpose: Purpose) -> Result<Self, String> {
        Ok(match (&*source.kind, purpose) {
            ("AVRO", _) => Self::Avro(avro::Plan::compile(source)?),
            ("PROTOBUF", _) => Self::Protobuf(protobuf::Plan::compile(source)?),
            ("JSON", Purpose::Decoding) => Self::Json(None),
            ("JSON", Purpose::Encoding) => Self::Json(Some(json_schema::Validator::compile(source)?)),
            (other, _) => return Err(format!("its type is {other:?}, and not AVRO, PROTOBUF or JSON")),
        })
    }

    /// How many types, fields and symbols it has, which is what its memory grows with.
    pub fn parts(&self) -> usize {
        match self {
            Self::Avro(plan) => plan.parts(),
            Self::Protobuf(plan) => plan.parts(),
            Self::Json(validator) => validator.as_ref().map_or(0, json_schema::Validator::parts),
        }
    }

    /// Returns the name of the Protobuf message if the schema has several, and else nothing.
    pub fn decode(&self, frame: Frame<'_>, trailing: TrailingBytes, out: &mut Vec<u8>) -> Result<&str, Fault> {
        let unpacked = frame.is_packed.then(|| unpack(frame.payload)).transpose()?;
        let (mut writer, mut payload, mut name) = (Writer::new(out), unpacked.as_deref().unwrap_or(frame.payload), "");
        match self {
            Self::Avro(plan) => plan.decode(payload, trailing, &mut writer)?,
            Self::Protobuf(plan) => {
                let message = match frame.choice {
                    Choice::Indexes { in_header } => plan.read_indexes(in_header, &mut payload)?,
                    Choice::Name(name) => plan.message(name).map_err(Fault::new)?,
                    Choice::SortedIndex => plan.by_sorted_index(varint(&mut payload)?)?,
                    Choice::LeadingName => plan.message(Some(leading_name(&mut payload)?)).map_err(Fault::new)?,
                };
                plan.decode(message, payload, &mut writer)?;
                name = plan.name_among_several(message);
            }
            Self::Json(_) => json_schema::decode(payload, &mut writer)?,
        }
        writer.reserve(0).map(|()| name)
    }
}

fn unpack(packed: &[u8]) -> Result<Vec<u8>, Fault> {
    let mut unpacked = Vec::new();
    match ZlibDecoder::new(packed).take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut unpacked) {
        Ok(length) if length as u64 <= MAX_UNPACKED_BYTES => Ok(unpacked),
        Ok(_) => Err(Fault::new(format_args!("unpacked, it has over {MAX_UNPACKED_BYTES} bytes"))),
        Err(error) => Err(Fault::new(format_args!("zlib cannot unpack it: {error}"))),
    }
}

fn leading_name<'a>(payload: &mut &'a [u8]) -> Result<&'a str, Fault> {
    let delimited = |input: &mut &'a [u8]| varint(input).and_then(|len| take(input, len));
    let missing = || Fault::new("it does not begin with its message's name; check --schema-registry-framing");
    let mut name = delimited(payload)?.strip_prefix(&[0x0a]).ok_or_else(missing)?;
    str::from_utf8(delimited(&mut name)?).map_err(|_| missing())
}
