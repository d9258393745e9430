//! Decimals, as strings in plain notation.

use num_bigint::BigInt;

use crate::decode::json::{Fault, Writer};

/// Finding the digits takes more than linear time. This holds PostgreSQL's widest `numeric`, of 147,455 digits.
const MAX_BYTES: usize = 64 << 10;

/// `unscaled` is big-endian, in two's complement.
pub fn write(unscaled: &[u8], scale: i64, json: &mut Writer<'_>) -> Result<(), Fault> {
    let negative = unscaled.first().is_some_and(|first| *first >= 0x80);
    let digits = match unscaled.len() {
        ..=16 => {
            let mut wide = [if negative { 0xff } else { 0 }; 16];
            wide[16 - unscaled.len()..].copy_from_slice(unscaled);
            i128::from_be_bytes(wide).unsigned_abs().to_string()
        }
        17..=MAX_BYTES => BigInt::from_signed_bytes_be(unscaled).magnitude().to_string(),
        _ => return Err(Fault::new(format_args!("a decimal is longer than the limit of {} KiB", MAX_BYTES >> 10))),
    };
    let places = usize::try_from(scale.unsigned_abs()).unwrap_or(usize::MAX);
    json.reserve(places)?;
    let zeros = |json: &mut Writer<'_>, count| json.out.extend(std::iter::repeat_n(b'0', count));
    json.raw(if negative { b"\"-" } else { b"\"" });
    if scale <= 0 {
        json.raw(digits.as_bytes());
        zeros(json, if digits == "0" { 0 } else { places });
    } else {
        let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(places));
        json.raw(if whole.is_empty() { b"0" } else { whole });
        json.raw(b".");
        zeros(json, places - fraction.len());
        json.raw(fraction);
    }
    json.raw(b"\"");
    Ok(())
}
