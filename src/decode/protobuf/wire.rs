//! The wire format: finding a message's fields, and writing those that hold no others.

use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use super::{Kind, Message, Shape};
use crate::decode::json::{Fault, Writer, take, take_array, varint, zigzag};

/// In the messages being written at one time. Each takes 32 bytes here, and at least two in the payload.
const MAX_OCCURRENCES: usize = 2 << 20;

/// One field as it came. A number is in `bits`, and anything else in `bytes`.
#[derive(Clone, Copy)]
pub struct Occurrence<'a> {
    /// An index into `Message::fields`.
    pub field: u32,
    pub wire: WireType,
    pub bits: u64,
    pub bytes: &'a [u8],
}

impl<'a> Occurrence<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { field: 0, wire: WireType::LengthDelimited, bits: 0, bytes }
    }
}

#[derive(Clone, Copy)]
pub enum Scalar {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
}

impl Scalar {
    #[inline]
    pub fn write(self, Occurrence { bits, bytes, .. }: Occurrence<'_>, json: &mut Writer<'_>) -> Result<(), Fault> {
        match self {
            Self::Double => json.float(f64::from_bits(bits)),
            Self::Float => json.float(f32::from_bits(bits as u32)),
            Self::Int32 | Self::Sfixed32 => json.value(bits as i32),
            Self::Uint32 | Self::Fixed32 => json.value(bits as u32),
            Self::Sint32 => json.value(zigzag(u64::from(bits as u32))),
            Self::Int64 | Self::Sfixed64 => json.quoted(bits as i64),
            Self::Uint64 | Self::Fixed64 => json.quoted(bits),
            Self::Sint64 => json.quoted(zigzag(bits)),
            Self::Bool => json.value(bits != 0),
            Self::String => json.string(bytes)?,
            Self::Bytes => json.base64(bytes)?,
        }
        Ok(())
    }
}

impl Kind {
    #[inline]
    pub fn wire(self) -> WireType {
        match self {
            Self::Scalar(Scalar::Double | Scalar::Fixed64 | Scalar::Sfixed64) => WireType::SixtyFourBit,
            Self::Scalar(Scalar::Float | Scalar::Fixed32 | Scalar::Sfixed32) => WireType::ThirtyTwoBit,
            Self::Scalar(Scalar::String | Scalar::Bytes) | Self::Message(_) => WireType::LengthDelimited,
            Self::Scalar(_) | Self::Enum(_) => WireType::Varint,
            Self::Group(_) => WireType::StartGroup,
        }
    }
}

#[inline]
pub fn read<'a>(wire: WireType, number: u32, input: &mut &'a [u8]) -> Result<Occurrence<'a>, Fault> {
    let (bits, bytes) = match wire {
        WireType::Varint => (varint(input)?, &[][..]),
        WireType::SixtyFourBit => (u64::from_le_bytes(take_array(input)?), &[][..]),
        WireType::ThirtyTwoBit => (u32::from_le_bytes(take_array(input)?).into(), &[][..]),
        WireType::LengthDelimited => (0, varint(input).and_then(|len| take(input, len))?),
        WireType::StartGroup => (0, group(number, input)?),
        WireType::EndGroup => return Err(Fault::new("a group ends that has not begun")),
    };
    Ok(Occurrence { field: 0, wire, bits, bytes })
}

/// What lies before the end of the group with this number.
fn group<'a>(number: u32, input: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    let all = *input;
    loop {
        let len = all.len() - input.len();
        match decode_key(input).map_err(Fault::new)? {
            (ending, WireType::EndGroup) if ending == number => return Ok(&all[..len]),
            (inner, wire) => skip_field(wire, inner, input, DecodeContext::default()).map_err(Fault::new)?,
        }
    }
}

/// Adds the fields that `message` knows. One of another wire type counts as unknown, as in Google's parsers.
pub fn scan<'a>(message: &Message, mut input: &'a [u8], found: &mut Vec<Occurrence<'a>>) -> Result<(), Fault> {
    while !input.is_empty() {
        let (number, wire) = decode_key(&mut input).map_err(Fault::new)?;
        let occurrence = read(wire, number, &mut input)?;
        // Most messages number their fields from 1, with no gaps.
        let dense = Some(number as usize - 1).filter(|&i| message.fields.get(i).is_some_and(|f| f.number == number));
        let Some(index) = dense.or_else(|| message.fields.binary_search_by_key(&number, |f| f.number).ok()) else {
            continue;
        };
        let field = &message.fields[index];
        let packed =
            field.shape == Shape::List && wire == WireType::LengthDelimited && !matches!(field.kind, Kind::Group(_));
        if wire == field.kind.wire() || packed {
            if found.len() == MAX_OCCURRENCES {
                return Err(Fault::new(format_args!("it has more fields than the limit of {MAX_OCCURRENCES}")));
            }
            found.push(Occurrence { field: index as u32, ..occurrence });
        }
    }
    Ok(())
}

/// Sorts the fields from `start` on, and drops those that a later member of their oneof has replaced.
pub fn arrange(message: &Message, found: &mut Vec<Occurrence<'_>>, start: usize) {
    let oneof = |occurrence: &Occurrence<'_>| match message.fields[occurrence.field as usize].shape {
        Shape::Optional(oneof) => oneof,
        _ => None,
    };
    if found[start..].iter().filter(|occurrence| oneof(occurrence).is_some()).nth(1).is_some() {
        // From the back: each oneof's last member, until another has been passed.
        let mut winners = std::collections::BTreeMap::new();
        let counts = |occurrence: &Occurrence<'_>| {
            oneof(occurrence).is_none_or(|oneof| {
                let winner = winners.entry(oneof).or_insert(Some(occurrence.field));
                winner.take_if(|winner| *winner != occurrence.field);
                winner.is_some()
            })
        };
        let kept: Vec<_> = found.drain(start..).rev().filter(counts).collect();
        found.extend(kept.into_iter().rev());
    }
    found[start..].sort_by_key(|occurrence| occurrence.field);
}
