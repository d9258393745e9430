//! Counts the items of a request's repeated fields before the request is decoded.
//!
//! An empty item takes one or two bytes on the wire and up to 150 in memory, so the limit on a request's size does not
//! bound what decoding it takes. Each count is a total over the whole request. That also covers a message field that is
//! sent many times, whose lists the decoder joins. The proto files state these limits.

use prost::{
    DecodeError,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};

use crate::{
    api::{
        filters::{MAX_FILTERS, MAX_TEXTS_PER_FILTER},
        request::{MAX_DELAYS, MAX_TOPICS},
    },
    decode::local::MAX_FILES,
    error::Error,
    proto,
};

/// A field that is repeated, or that is a message with such a field in it.
pub struct Field {
    tag: u32,
    list: Option<List>,
    /// The fields to look at inside it, if it is a message.
    inner: &'static [Field],
}

#[derive(Clone, Copy)]
enum List {
    Topics,
    Partitions,
    Settlements,
    Offsets,
    Records,
    Headers,
    Filters,
    FilterTexts,
    SchemaFiles,
    Delays,
    HandedOver,
    Groups,
    Outputs,
}

/// The items seen so far, for each kind of `List`.
type Counts = [usize; 13];

impl List {
    fn name_and_limit(self) -> (&'static str, usize) {
        match self {
            Self::Topics => ("subscription.topics", MAX_TOPICS),
            Self::SchemaFiles => ("files", MAX_FILES),
            Self::Delays => ("subscription.retry.delays", MAX_DELAYS),
            Self::Partitions => ("partitions", 10_000),
            Self::HandedOver => ("hand_over.partitions", 10_000),
            Self::Groups => ("groups", 1000),
            Self::Settlements => ("settlements", 10_000),
            Self::Offsets => ("offsets", 200_000),
            Self::Outputs => ("outputs", 10_000),
            Self::Records => ("records", 10_000),
            Self::Headers => ("headers", 100_000),
            Self::Filters => ("subscription.filters", MAX_FILTERS),
            Self::FilterTexts => ("the texts of subscription.filters", MAX_FILTERS * MAX_TEXTS_PER_FILTER),
        }
    }

    /// Numbers may be packed, with many of them behind one tag.
    fn holds_numbers(self) -> bool {
        matches!(self, Self::Partitions | Self::Offsets)
    }

    fn add(self, items: usize, counts: &mut Counts) -> Result<(), Error> {
        let (name, limit) = self.name_and_limit();
        counts[self as usize] += items;
        if counts[self as usize] <= limit {
            return Ok(());
        }
        let problem = format!("{name}: a request may have at most {limit}");
        Err(match self {
            Self::Topics => Error::Invalid(format!("{problem}; give a topic_pattern")),
            Self::Partitions => Error::Invalid(format!("{problem}; leave it out to read them all")),
            Self::Filters | Self::FilterTexts | Self::SchemaFiles => Error::Invalid(format!("{problem}; give fewer")),
            Self::Delays => Error::Invalid(format!("{problem}; the last one holds for all later attempts")),
            _ => Error::Limit(format!("{problem}; split it")),
        })
    }
}

const fn message(tag: u32, inner: &'static [Field]) -> Field {
    Field { tag, list: None, inner }
}

const fn repeated(tag: u32, list: List, inner: &'static [Field]) -> Field {
    Field { tag, list: Some(list), inner }
}

const FILTER: &[Field] = &[repeated(2, List::FilterTexts, &[]), repeated(3, List::FilterTexts, &[])];
const SCHEMA: &[Field] = &[repeated(1, List::SchemaFiles, &[])];
const SUBSCRIPTION: &[Field] = &[
    repeated(3, List::Topics, &[]),
    repeated(15, List::Filters, FILTER),
    message(10, &[repeated(5, List::Delays, &[])]),
    message(16, SCHEMA),
    message(17, SCHEMA),
];
const NEW_RECORD: &[Field] = &[repeated(6, List::Headers, &[])];
const SETTLEMENT: &[Field] = &[repeated(2, List::Offsets, &[]), repeated(9, List::Outputs, &[message(2, NEW_RECORD)])];
const SETTLE: &[Field] = &[repeated(1, List::Settlements, SETTLEMENT)];

/// The codec takes only requests that have this, and a test holds `FIELDS` to the proto files.
pub trait Counted {
    const FIELDS: &'static [Field];
}

macro_rules! requests {
    ($($request:ident: $fields:expr,)*) => {
        $(impl Counted for proto::$request {
            const FIELDS: &'static [Field] = $fields;
        })*

        #[cfg(test)]
        const REQUESTS: &[(&str, &[Field])] = &[$((stringify!($request), proto::$request::FIELDS)),*];
    };
}

requests! {
    ConsumeRequest: &[message(1, &[message(1, SUBSCRIPTION)]), message(2, SETTLE), message(4, &[repeated(1, List::HandedOver, &[])])],
    PullRequest: &[message(1, SUBSCRIPTION)],
    SettleRequest: SETTLE,
    TailRequest: &[repeated(2, List::Partitions, &[]), message(13, SCHEMA), message(14, SCHEMA)],
    PublishRequest: &[repeated(2, List::Records, NEW_RECORD)],
    StatusRequest: &[],
    LagRequest: &[],
    GroupsRequest: &[repeated(1, List::Groups, &[])],
    TopicsRequest: &[],
    PauseRequest: &[],
    ResumeRequest: &[],
    SeekRequest: &[],
    RetryRequest: &[],
    SkipRequest: &[],
    RejectRequest: &[],
    LimitRequest: &[],
    BreakerRequest: &[],
}

pub fn unreadable(error: DecodeError) -> Error {
    Error::Invalid(format!("{error}; generate the client from our proto files"))
}

/// Bytes that cannot be walked are refused too, since the decoder might allocate much before it found the fault.
pub fn check<Request: Counted>(request: &[u8]) -> Result<(), Error> {
    count(request, Request::FIELDS, &mut Counts::default())
}

fn count(mut bytes: &[u8], fields: &[Field], counts: &mut Counts) -> Result<(), Error> {
    while !bytes.is_empty() {
        let (tag, content) = next_field(&mut bytes).map_err(unreadable)?;
        let Some(field) = fields.iter().find(|field| field.tag == tag) else { continue };
        if let Some(list) = field.list {
            let items = match content {
                // Only the last byte of a varint has its high bit clear.
                Some(packed) if list.holds_numbers() => packed.iter().filter(|byte| **byte < 0x80).count(),
                _ => 1,
            };
            list.add(items, counts)?;
        }
        if let Some(content) = content
            && !field.inner.is_empty()
        {
            count(content, field.inner, counts)?;
        }
    }
    Ok(())
}

/// Takes one field off the front. Returns its tag, and its content if it is of the kind that has a length.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Option<&'a [u8]>), DecodeError> {
    let (tag, wire_type) = decode_key(bytes)?;
    let before = *bytes;
    skip_field(wire_type, tag, bytes, DecodeContext::default())?;
    if wire_type != WireType::LengthDelimited {
        return Ok((tag, None));
    }
    let mut content = &before[..before.len() - bytes.len()];
    decode_varint(&mut content)?;
    Ok((tag, Some(content)))
}

#[cfg(test)]
mod tests {
    use prost_reflect::{DescriptorPool, MessageDescriptor};

    use super::*;

    fn assert_covered(message: &MessageDescriptor, fields: &[Field]) {
        for declared in message.fields() {
            let field = fields.iter().find(|field| field.tag == declared.number());
            let list = field.and_then(|field| field.list);
            assert_eq!(list.is_some(), declared.is_list() || declared.is_map(), "{}", declared.full_name());
            assert_eq!(list.is_some_and(List::holds_numbers), declared.is_packed(), "{}", declared.full_name());
            if let Some(inner) = declared.kind().as_message() {
                assert_covered(inner, field.map_or(&[], |field| field.inner));
            }
        }
    }

    #[test]
    fn every_repeated_field_of_every_request_has_a_limit() {
        let pool = DescriptorPool::decode(crate::grpc::DESCRIPTORS).unwrap();
        for service in pool.services() {
            for request in service.methods().map(|method| method.input()) {
                let (_, fields) = REQUESTS.iter().find(|(name, _)| *name == request.name()).unwrap();
                assert_covered(&request, fields);
            }
        }
    }
}
