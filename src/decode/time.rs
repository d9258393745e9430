//! Dates and times as JSON strings. Each function returns None, and writes nothing, for a value that has no such form.

use jiff::{SignedDuration, civil::Date};

const DAY: i64 = 86_400;

fn digits(out: &mut Vec<u8>, before: u8, mut value: i64, width: u32) {
    out.push(before);
    let start = out.len();
    out.resize(start + width as usize, b'0');
    for digit in out[start..].iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
}

fn open_date(out: &mut Vec<u8>, days: i64) -> Option<()> {
    let date = Date::constant(1970, 1, 1).checked_add(SignedDuration::from_secs(days.checked_mul(DAY)?)).ok();
    let date = date.filter(|date| date.year() >= 0)?;
    digits(out, b'"', date.year().into(), 4);
    digits(out, b'-', date.month().into(), 2);
    digits(out, b'-', date.day().into(), 2);
    Some(())
}

fn clock(out: &mut Vec<u8>, before: u8, seconds: i64, fraction: i64, width: u32) {
    digits(out, before, seconds / 3600, 2);
    digits(out, b':', seconds / 60 % 60, 2);
    digits(out, b':', seconds % 60, 2);
    if width > 0 {
        digits(out, b'.', fraction, width);
    }
}

/// Whole seconds and the rest, of a count in units with `width` decimals.
pub fn split(count: i64, width: u32) -> (i64, i64) {
    (count.div_euclid(10i64.pow(width)), count.rem_euclid(10i64.pow(width)))
}

pub fn date(out: &mut Vec<u8>, days: i64) -> Option<()> {
    open_date(out, days).map(|()| out.push(b'"'))
}

pub fn time_of_day(out: &mut Vec<u8>, (seconds, fraction): (i64, i64), width: u32) -> Option<()> {
    (0..DAY).contains(&seconds).then(|| {
        clock(out, b'"', seconds, fraction, width);
        out.push(b'"');
    })
}

pub fn timestamp(out: &mut Vec<u8>, (seconds, fraction): (i64, i64), width: u32, utc: bool) -> Option<()> {
    open_date(out, seconds.div_euclid(DAY))?;
    clock(out, b'T', seconds.rem_euclid(DAY), fraction, width);
    out.extend_from_slice(if utc { b"Z\"" } else { b"\"" });
    Some(())
}
