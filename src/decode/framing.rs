//! Which schema a key or value was written with, and where its payload starts: in the framing of Confluent, Apicurio or Glue.

use std::fmt;

use uuid::Uuid;

use crate::model::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(i32),
    Guid(Uuid),
    /// Apicurio numbers each version, and also each content. It is the content that Confluent's API names.
    Global(i64),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
            Self::Global(id) => write!(f, "global:{id}"),
        }
    }
}

/// What the prefix of a record means. It cannot be told from the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    #[default]
    Confluent,
    /// A global id of 8 bytes.
    Apicurio2,
    /// A content id of 4 bytes.
    Apicurio3,
    /// The byte 3, one that says whether zlib has packed the payload, and a UUID.
    Glue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Key,
    Value,
}

/// Expands to the key's name of a header or the value's.
macro_rules! header {
    ($record:expr, $side:expr, $before:literal, $after:literal) => {{
        let name = if $side == Side::Key { concat!($before, "key", $after) } else { concat!($before, "value", $after) };
        $record.header(name).and_then(|header| header.value)
    }};
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Key, Self::Value];

    pub fn name(self) -> &'static str {
        if self == Self::Key { "key" } else { "value" }
    }

    /// Whether readers take this side's schema from such a header, in preference to the prefix.
    pub fn names_schema_in(self, header: &str) -> bool {
        let after = |prefix| header.strip_prefix(prefix)?.strip_prefix(self.name());
        after("__") == Some("_schema_id") || after("apicurio.").is_some_and(|rest| rest.starts_with('.'))
    }

    #[inline]
    pub fn of<'a>(self, record: &Record<'a>) -> Option<&'a [u8]> {
        if self == Self::Key { record.key } else { record.value }
    }
}

/// How a Protobuf payload says which of the schema's messages it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice<'a> {
    /// By Confluent's message indexes. They follow the id, so they are in the header if that is.
    Indexes { in_header: Option<&'a [u8]> },
    /// By a name in a header, or else it is the first.
    Name(Option<&'a str>),
    /// By a name at the start of the payload, as a delimited message whose first field it is.
    LeadingName,
    /// By a varint at the start of the payload, which counts through the names of the file's messages in sorted order.
    SortedIndex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub id: SchemaId,
    pub choice: Choice<'a>,
    pub payload: &'a [u8],
    /// With zlib.
    pub is_packed: bool,
}

impl<'a> Frame<'a> {
    /// `bytes` are the record's `side`. The error goes on from "the value".
    #[inline]
    pub fn read(framing: Framing, record: &Record<'a>, side: Side, bytes: &'a [u8]) -> Result<Self, String> {
        let mut also = "";
        if framing != Framing::Glue && record.headers().next().is_some() {
            match header!(record, side, "__", "_schema_id").map(|header| split_id(Framing::Confluent, header)) {
                Some(Ok((id, rest))) => {
                    return Ok(Self {
                        id,
                        choice: Choice::Indexes { in_header: Some(rest) },
                        payload: bytes,
                        is_packed: false,
                    });
                }
                Some(Err(_)) => also = ", and its schema id header holds no id",
                None => {}
            }
            if let Some(frame) = Self::in_apicurios_headers(record, side, bytes) {
                return frame;
            }
        }
        Self::prefixed(framing, bytes).map_err(|cause| format!("is not in Schema Registry framing: {cause}{also}"))
    }

    pub fn prefixed(framing: Framing, bytes: &'a [u8]) -> Result<Self, String> {
        if framing == Framing::Glue {
            let [3, packing @ (0 | 5), rest @ ..] = bytes else {
                return Err("it does not begin with Glue's bytes, which are 3 and then 0 or 5".into());
            };
            let (version, payload) = rest.split_first_chunk().ok_or("it ends within the schema id")?;
            let id = SchemaId::Guid(Uuid::from_bytes(*version));
            return Ok(Self { id, choice: Choice::SortedIndex, payload, is_packed: *packing == 5 });
        }
        let (id, payload) = split_id(framing, bytes)?;
        let choice =
            if framing == Framing::Confluent { Choice::Indexes { in_header: None } } else { Choice::LeadingName };
        Ok(Self { id, choice, payload, is_packed: false })
    }

    fn in_apicurios_headers(record: &Record<'a>, side: Side, payload: &'a [u8]) -> Option<Result<Self, String>> {
        let number = |bytes: &[u8]| Some(i64::from_be_bytes(bytes.try_into().ok()?)).filter(|id| *id >= 0);
        let global = header!(record, side, "apicurio.", ".globalId").and_then(number).map(SchemaId::Global);
        let content = header!(record, side, "apicurio.", ".contentId").and_then(number);
        let id = global.or(content.and_then(|id| id.try_into().ok()).map(SchemaId::Number))?;
        if header!(record, side, "apicurio.", ".encoding") == Some(b"JSON") {
            return Some(Err("is in Avro's JSON encoding; read it with the format `json`".into()));
        }
        // The second header has the Java class, whose last part is the message's name.
        let name =
            header!(record, side, "apicurio.protobuf.type.", "").or(header!(record, side, "apicurio.", ".msgType"));
        let name = name.and_then(|name| str::from_utf8(name).ok()?.rsplit(['.', '$']).next());
        Some(Ok(Self {
            id,
            choice: Choice::Name(name.filter(|name| *name != "DynamicMessage")),
            payload,
            is_packed: false,
        }))
    }
}

#[inline]
fn split_id(framing: Framing, bytes: &[u8]) -> Result<(SchemaId, &[u8]), String> {
    let split = match bytes {
        [0, rest @ ..] if framing == Framing::Apicurio2 => {
            rest.split_first_chunk().map(|(id, rest)| (SchemaId::Global(i64::from_be_bytes(*id)), rest))
        }
        [0, rest @ ..] => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(i32::from_be_bytes(*id)), rest)),
        [1, rest @ ..] => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(Uuid::from_bytes(*guid)), rest)),
        [3, 0 | 5, ..] => return Err("its magic byte is 0x03, as in Glue's framing; check --schema-registry".into()),
        [magic, ..] => return Err(format!("its magic byte is {magic:#04x}, not 0 or 1")),
        [] => return Err("it is empty".into()),
    };
    match split {
        // No registry gives these out, and some answer them with an error that reads as an outage.
        Some((id @ (SchemaId::Number(..0) | SchemaId::Global(..0)), _)) => {
            Err(format!("its schema id is negative ({id})"))
        }
        Some(split) => Ok(split),
        None => Err("it ends within the schema id".into()),
    }
}

/// Confluent's prefix.
pub fn write_id(id: SchemaId, out: &mut Vec<u8>) {
    match id {
        SchemaId::Number(id) => out.extend([0].into_iter().chain(id.to_be_bytes())),
        SchemaId::Guid(guid) => out.extend([1].into_iter().chain(guid.into_bytes())),
        SchemaId::Global(_) => unreachable!("a caller cannot name one"),
    }
}
