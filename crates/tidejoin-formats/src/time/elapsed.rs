//! Parses durations into nanoseconds. A bare number is not a duration, since it has no unit.

use tidejoin_graph::parse_duration;

use super::{DAY_SECONDS, SECOND, plain};

const DAY: i128 = DAY_SECONDS as i128 * SECOND;

/// A decimal number times ten to the `power`, rounded down. `Some(None)` means that it overflows.
pub(super) fn scaled(text: &[u8], power: i32) -> Option<Option<i128>> {
    let text = str::from_utf8(text).ok()?;
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(power) + i64::from(exponent.parse::<i16>().ok()?);
    let size = (0..kept).try_fold(0i128, |size, _| {
        size.checked_mul(10)?.checked_add(digits.next().map_or(0, |digit| digit - b'0').into())
    });
    let has_rest = digits.any(|digit| digit != b'0');
    Some(size.map(|size| if number.starts_with('-') { -size - i128::from(has_rest) } else { size }))
}

/// `25:30` or `-0:00:01.5`
fn on_a_clock(text: &str) -> Option<i128> {
    let mut parts = text.strip_prefix(['-', '+']).unwrap_or(text).splitn(3, ':');
    let (hours, minutes) = (parts.next()?.parse::<u32>().ok()?, parts.next()?);
    let minutes = minutes.parse::<u8>().ok().filter(|count| *count < 60 && minutes.len() == 2)?;
    let seconds = scaled(parts.next().unwrap_or("0").as_bytes(), 9)??;
    let length = (i128::from(hours) * 60 + i128::from(minutes)) * 60 * SECOND + seconds;
    (0..60 * SECOND).contains(&seconds).then_some(if text.starts_with('-') {
        -length
    } else {
        length
    })
}

/// `1 days 02:30:00` as pandas writes it, or `1 day, 2:30:00` as Python does.
fn with_days(text: &str) -> Option<i128> {
    let (days, clock) = text.split_once(" day")?;
    let clock = clock.trim_start_matches(['s', ',', ' ']);
    let rest = if clock.is_empty() { 0 } else { on_a_clock(clock)? };
    Some(i128::from(days.parse::<i32>().ok()?) * DAY + rest)
}

/// `P1DT2H30M` or `-PT0.5S`
fn iso(text: &str) -> Option<i128> {
    let parts = text.strip_prefix('-').unwrap_or(text).strip_prefix('P')?;
    let (days, clock) = parts.split_once('T').unwrap_or((parts, ""));
    let mut length = None;
    for (part, units) in
        [(days, &[('D', DAY_SECONDS)][..]), (clock, &[('H', 3_600), ('M', 60), ('S', 1)])]
    {
        for count in part.split_inclusive(char::is_alphabetic) {
            let seconds = units.iter().find(|(unit, _)| count.ends_with(*unit))?.1;
            let nanos = scaled(&count.as_bytes()[..count.len() - 1], 9)??;
            length = Some(nanos.checked_mul(seconds.into())?.checked_add(length.unwrap_or(0))?);
        }
    }
    length?.checked_mul(if text.starts_with('-') { -1 } else { 1 })
}

/// A time of day, or a duration.
pub(super) fn parse(text: &[u8]) -> Option<i128> {
    if let Some(time) = plain::time_of_day(text) {
        return Some(i128::from(time.seconds) * SECOND + i128::from(time.nanos));
    }
    let text = str::from_utf8(text).ok()?;
    let with_units = || parse_duration(text).ok().filter(|_| text.ends_with(char::is_alphabetic));
    on_a_clock(text)
        .or_else(|| with_days(text))
        .or_else(|| iso(text))
        .or_else(|| Some(with_units()?.into()))
}
