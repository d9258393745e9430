//! Avro to JSON, in one pass over the datum. `apache-avro` parses the schema.
//!
//! Its own reader builds a tree of values first, with an allocation for each field and no bound on the whole.

mod compile;
mod decimal;

use uuid::Uuid;

use super::{
    json::{Fault, Writer, take, take_array, varint, zigzag},
    time,
};

/// An index into `Plan::types`.
type TypeId = usize;

enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Binary(Size, Meaning),
    /// Each symbol as JSON.
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    /// A branch that is wrapped has its key.
    Union(Vec<(TypeId, Option<Box<[u8]>>)>),
    Record(Vec<Field>),
    Date,
    /// With the number of decimals of its unit.
    Time(u32),
    Timestamp {
        decimals: u32,
        utc: bool,
    },
}

#[derive(Clone, Copy)]
enum Size {
    Prefixed,
    Fixed(u64),
}

#[derive(Clone, Copy)]
enum Meaning {
    Bytes,
    Decimal { scale: i64 },
    BigDecimal,
    Uuid,
    Duration,
}

struct Field {
    name: String,
    key: Box<[u8]>,
    of: TypeId,
}

pub struct Plan {
    types: Vec<Type>,
    root: TypeId,
}

#[inline]
fn long(input: &mut &[u8]) -> Result<i64, Fault> {
    varint(input).map(zigzag)
}

#[inline]
fn int(input: &mut &[u8]) -> Result<i64, Fault> {
    let value = long(input)?;
    i32::try_from(value).map(i64::from).map_err(|_| Fault::new("an int has more than 32 bits"))
}

#[inline]
fn prefixed<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    let len = u64::try_from(long(input)?).map_err(|_| Fault::new("a length is negative"))?;
    take(input, len)
}

#[inline]
fn choose<'a, T>(choices: &'a [T], input: &mut &[u8], what: &str) -> Result<&'a T, Fault> {
    let chosen = usize::try_from(long(input)?).ok().and_then(|index| choices.get(index));
    chosen.ok_or_else(|| Fault::new(format_args!("an index is not among the {} {what}", choices.len())))
}

impl Plan {
    pub fn decode(&self, mut input: &[u8], json: &mut Writer<'_>) -> Result<(), Fault> {
        // Confluent's serializers write a top-level `bytes` without its length.
        if let Type::Binary(Size::Prefixed, meaning) = self.types[self.root] {
            return binary(meaning, input, json);
        }
        self.value(self.root, &mut input, json)?;
        if input.is_empty() { Ok(()) } else { Err(Fault::new(format_args!("{} bytes are left over", input.len()))) }
    }

    fn value(&self, of: TypeId, input: &mut &[u8], json: &mut Writer<'_>) -> Result<(), Fault> {
        match &self.types[of] {
            Type::Null => json.raw(b"null"),
            Type::Boolean => match take_array(input)? {
                [0] => json.raw(b"false"),
                [1] => json.raw(b"true"),
                _ => return Err(Fault::new("a boolean is neither 0 nor 1")),
            },
            Type::Int => json.value(int(input)?),
            Type::Long => json.value(long(input)?),
            Type::Float => json.float(f32::from_le_bytes(take_array(input)?)),
            Type::Double => json.float(f64::from_le_bytes(take_array(input)?)),
            Type::String => json.string(prefixed(input)?)?,
            Type::Binary(Size::Prefixed, meaning) => binary(*meaning, prefixed(input)?, json)?,
            Type::Binary(Size::Fixed(size), meaning) => binary(*meaning, take(input, *size)?, json)?,
            Type::Enum(symbols) => json.raw(choose(symbols, input, "symbols of an enum")?.as_bytes()),
            Type::Array(items) => self.blocks(*b"[]", *items, input, json)?,
            Type::Map(values) => self.blocks(*b"{}", *values, input, json)?,
            Type::Union(branches) => match choose(branches, input, "branches of a union")? {
                (branch, None) => self.value(*branch, input, json)?,
                (branch, Some(key)) => {
                    json.raw(b"{");
                    json.raw(key);
                    self.value(*branch, input, json)?;
                    json.raw(b"}");
                }
            },
            Type::Record(fields) => {
                json.open(b'{')?;
                for field in fields {
                    json.raw(&field.key);
                    self.value(field.of, input, json).map_err(|fault| fault.within(&field.name))?;
                    json.comma()?;
                }
                json.close(b'}');
            }
            Type::Date => {
                let days = int(input)?;
                time::date(json.out, days).unwrap_or_else(|| json.value(days));
            }
            &Type::Time(decimals) => {
                let count = long(input)?;
                time::time_of_day(json.out, time::split(count, decimals), decimals)
                    .unwrap_or_else(|| json.value(count));
            }
            &Type::Timestamp { decimals, utc } => {
                let count = long(input)?;
                time::timestamp(json.out, time::split(count, decimals), decimals, utc)
                    .unwrap_or_else(|| json.value(count));
            }
        }
        Ok(())
    }

    /// An array or a map.
    fn blocks(
        &self,
        [open, close]: [u8; 2],
        of: TypeId,
        input: &mut &[u8],
        json: &mut Writer<'_>,
    ) -> Result<(), Fault> {
        json.open(open)?;
        loop {
            let count = match long(input)? {
                0 => break,
                // The block's size in bytes follows, for readers that skip it.
                negative @ ..0 => long(input).map(|_| negative.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            // Items may take no bytes at all, but each takes two in JSON.
            let least = usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(2);
            json.reserve(least).map_err(|fault| Fault::new(format_args!("it claims {count} items, and {fault}")))?;
            for _ in 0..count {
                if open == b'{' {
                    json.string(prefixed(input)?)?;
                    json.raw(b":");
                }
                self.value(of, input, json)?;
                json.comma()?;
            }
        }
        json.close(close);
        Ok(())
    }

    pub fn parts(&self) -> usize {
        let parts = |of: &Type| match of {
            Type::Enum(symbols) => symbols.len(),
            Type::Record(fields) => fields.len(),
            _ => 1,
        };
        self.types.iter().map(parts).sum()
    }
}

fn binary(meaning: Meaning, mut bytes: &[u8], json: &mut Writer<'_>) -> Result<(), Fault> {
    match meaning {
        Meaning::Bytes => json.base64(bytes)?,
        Meaning::Decimal { scale } => decimal::write(bytes, scale, json)?,
        Meaning::BigDecimal => decimal::write(prefixed(&mut bytes)?, int(&mut bytes)?, json)?,
        Meaning::Uuid => json
            .value(&*Uuid::from_bytes(take_array(&mut bytes)?).hyphenated().encode_lower(&mut Uuid::encode_buffer())),
        Meaning::Duration => {
            for key in [&br#"{"months":"#[..], br#","days":"#, br#","millis":"#] {
                json.raw(key);
                json.value(u32::from_le_bytes(take_array(&mut bytes)?));
            }
            json.raw(b"}");
        }
    }
    Ok(())
}
