//! Protobuf to its canonical JSON, and back. A schema is compiled to a `Plan`, which both directions follow.
//!
//! `protox` parses a schema's text, and `buffa-descriptor` reads descriptors and resolves the features of editions.

mod choose;
mod compile;
mod decode;
mod encode;
mod files;
mod literal;
mod names;
mod ordered;
mod source;
mod special;
mod tree;
mod wire;

use std::{collections::HashMap, sync::OnceLock};

use prost::encoding::WireType;

pub use self::files::{imports, split_descriptor_set};
use self::wire::Scalar;
use super::json::Writer;

/// An index into `Plan::messages`.
pub type MessageId = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Scalar(Scalar),
    /// An index into `Plan::enums`.
    Enum(usize),
    Message(MessageId),
    /// A group, or a delimited message of an edition.
    Group(MessageId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// Printed as its zero value when it is absent.
    Plain,
    /// A message, an `optional`, or the member of the oneof with this index. Left out when it is absent.
    Optional(Option<i32>),
    List,
    /// Its kind is a message whose two fields are the key and the value.
    Map,
}

struct Field {
    number: u32,
    name: String,
    key: Box<[u8]>,
    kind: Kind,
    /// That of `kind`, kept here because it is needed for each field of each record.
    wire: WireType,
    shape: Shape,
    is_extension: bool,
    is_required: bool,
    /// How a list is written. It is read in both forms.
    is_packed: bool,
    is_closed_enum: bool,
}

impl Field {
    fn is_single(&self) -> bool {
        matches!(self.shape, Shape::Plain | Shape::Optional(_))
    }
}

#[derive(Default)]
struct Message {
    /// With its package.
    name: String,
    /// By number.
    fields: Vec<Field>,
    /// Indexes into `fields`, sorted by name.
    by_name: Vec<usize>,
    /// How many of the fields are required.
    required: usize,
    special: Option<special::Form>,
    /// What the framing's indexes count, by the serializers that register the schema in the form that it has.
    nested: Vec<MessageId>,
    /// What the other serializers count.
    nested_otherwise: Vec<MessageId>,
    is_tried_in_one_pass: bool,
    is_built_in: bool,
    is_map_entry: bool,
    /// Each of its extensions is written as a group that holds the number and the message.
    is_message_set: bool,
}

struct Enum {
    /// Sorted, with each value's JSON.
    by_number: Vec<(i32, Box<[u8]>)>,
    by_name: HashMap<String, i32>,
    /// A number that a closed enum lacks is an unknown field.
    is_closed: bool,
    /// It is `google.protobuf.NullValue`.
    is_null: bool,
}

impl Enum {
    #[inline]
    fn json(&self, number: i32) -> Option<&[u8]> {
        let index = self.by_number.binary_search_by_key(&number, |(number, _)| *number).ok()?;
        Some(&self.by_number[index].1)
    }

    #[inline]
    fn write(&self, number: i32, json: &mut Writer<'_>) {
        match self.json(number) {
            _ if self.is_null => json.raw(b"null"),
            Some(name) => json.raw(name),
            None => json.value(number),
        }
    }
}

pub struct Plan {
    messages: Vec<Message>,
    enums: Vec<Enum>,
    top_level: Vec<MessageId>,
    by_name: HashMap<String, MessageId>,
    /// The messages of the main file by their names, once a record of Glue's has needed them.
    sorted: OnceLock<Vec<MessageId>>,
}

impl Plan {
    pub fn parts(&self) -> usize {
        let fields = self.messages.iter().map(|message| 1 + message.fields.len());
        fields.chain(self.enums.iter().map(|of| 1 + of.by_name.len())).sum()
    }
}
