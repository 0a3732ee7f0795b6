//! Writes times as ISO 8601, in any year and with any offset.

use std::io::Write;

use chrono::{Datelike, NaiveDate};
use tidejoin_columnar::Zone;

use super::DAY_SECONDS;

/// The calendar repeats after 400 years.
pub(super) const CYCLE_DAYS: i64 = 146_097;

fn write_digits<const N: usize>(before: &[u8], mut value: u32, out: &mut Vec<u8>) {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    out.extend_from_slice(before);
    out.extend(digits);
}

/// Writes the date that is `days` after the start of 1970.
#[inline]
pub(crate) fn write_date(days: i64, out: &mut Vec<u8>) {
    let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
    match i64::from(date.year()) + 400 * days.div_euclid(CYCLE_DAYS) {
        year @ 0..10_000 => write_digits::<4>(b"", year as u32, out),
        year => out.extend(format!("{year:+05}").bytes()),
    }
    write_digits::<2>(b"-", date.month(), out);
    write_digits::<2>(b"-", date.day(), out);
}

/// Writes a timestamp that is `count / per_second` seconds after the start of 1970.
#[inline]
pub(crate) fn write_timestamp(count: i64, per_second: i64, zone: Option<&Zone>, out: &mut Vec<u8>) {
    let seconds = count.div_euclid(per_second);
    let nanos = (count.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32;
    let offset = zone.map(|zone| zone.offset_at(seconds));
    let wall = seconds.saturating_add(offset.unwrap_or(0));
    let clock = wall.rem_euclid(DAY_SECONDS) as u32;
    write_date(wall.div_euclid(DAY_SECONDS), out);
    write_digits::<2>(b"T", clock / 3_600, out);
    write_digits::<2>(b":", clock / 60 % 60, out);
    write_digits::<2>(b":", clock % 60, out);
    match nanos {
        0 => {}
        _ if nanos.is_multiple_of(1_000_000) => write_digits::<3>(b".", nanos / 1_000_000, out),
        _ if nanos.is_multiple_of(1_000) => write_digits::<6>(b".", nanos / 1_000, out),
        _ => write_digits::<9>(b".", nanos, out),
    }
    match offset {
        None => {}
        Some(0) => out.push(b'Z'),
        Some(offset) => {
            let length = offset.unsigned_abs() as u32;
            write_digits::<2>(if offset < 0 { b"-" } else { b"+" }, length / 3_600, out);
            write_digits::<2>(b":", length / 60 % 60, out);
            if !length.is_multiple_of(60) {
                write_digits::<2>(b":", length % 60, out);
            }
        }
    }
}

/// Writes a duration of months, days and nanoseconds.
pub(crate) fn write_duration(months: i64, days: i64, nanos: i128, out: &mut Vec<u8>) {
    let sign = if nanos < 0 { "-" } else { "" };
    let (seconds, fraction) = (nanos.abs() / 1_000_000_000, nanos.abs() % 1_000_000_000);
    let fraction = format!(".{fraction:09}");
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    let written = match (months, days, nanos) {
        (0, 0, 0) => write!(out, "P0D"),
        (0, 0, _) => write!(out, "{sign}PT{seconds}{fraction}S"),
        (0, ..) => write!(out, "P{days}DT{sign}{seconds}{fraction}S"),
        _ => write!(out, "P{months}M{days}DT{sign}{seconds}{fraction}S"),
    };
    written.expect("a vector takes any bytes");
}
