//! The spellings of a time that need no pattern: with the year first, or with the month's name.

use chrono::NaiveDate;

use super::write::CYCLE_DAYS;
use super::{Anchor, Clock, DAY_SECONDS, Time, Unfit, zones};
use crate::numbers::digits;

/// Reads the commonest spelling, `2026-03-04 13:05:00.250`, perhaps with `T` and `Z`. The times of
/// a stream are close together, so the full parser is asked only when the minute changes.
#[derive(Default)]
pub(crate) struct QuickTimes {
    /// The latest odd and the latest even minute, each as text and as seconds since 1970.
    minutes: [Option<([u8; 16], i64)>; 2],
}

impl QuickTimes {
    /// The time in the first `length` bytes of `rest`, if it has that spelling.
    #[inline]
    pub fn parse(&mut self, rest: &[u8], length: usize) -> Option<Time> {
        let (minute, [b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9', tail @ ..]) =
            rest[..length].split_first_chunk::<16>()?
        else {
            return None;
        };
        let (fraction, is_zoned) =
            tail.strip_suffix(b"Z").map_or((tail, false), |fraction| (fraction, true));
        let nanos = match fraction {
            [] => 0,
            [b'.', given @ ..] => {
                let (count, value) =
                    digits(&rest[20..], given.len()).filter(|(count, _)| *count == given.len())?;
                value as u32
                    * [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10]
                        [count - 1]
            }
            _ => return None,
        };
        let known = &mut self.minutes[usize::from(minute[15] % 2)];
        let start = match known {
            Some((text, seconds)) if text == minute => *seconds,
            _ => known.insert((*minute, Self::start_of(minute)?)).1,
        };
        let anchor = if is_zoned { Anchor::Offset(0) } else { Anchor::Wall };
        Some(Time {
            seconds: start + i64::from((tens - b'0') * 10 + ones - b'0'),
            nanos,
            anchor,
            is_date: false,
        })
    }

    fn start_of(minute: &[u8; 16]) -> Option<i64> {
        let fits = |(byte, shape): (&u8, &u8)| {
            if *shape == b'0' {
                byte.is_ascii_digit()
            } else {
                byte == shape || (*shape, *byte) == (b' ', b'T')
            }
        };
        let is_plain =
            minute.iter().zip(b"0000-00-00 00:00").all(fits) && minute[11..13] < b"24"[..];
        year_first(minute).filter(|_| is_plain).map(|(time, _)| time.seconds)
    }
}

pub(super) struct Scanner<'a>(pub &'a [u8]);

impl<'a> Scanner<'a> {
    #[inline]
    fn skip(&mut self, any_of: &[u8]) -> Option<u8> {
        let (first, rest) =
            self.0.split_first().filter(|(first, _)| any_of.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(*first)
    }

    #[inline]
    fn digit(&mut self) -> Option<u32> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| first.is_ascii_digit())?;
        self.0 = rest;
        Some(u32::from(first - b'0'))
    }

    /// A number of one or two digits.
    #[inline]
    fn number(&mut self) -> Option<u32> {
        let first = self.digit()?;
        Some(self.digit().map_or(first, |second| first * 10 + second))
    }

    #[inline]
    fn two_digits(&mut self) -> Option<u32> {
        Some(self.digit()? * 10 + self.digit()?)
    }

    /// The digits of a fraction, in billionths.
    #[inline]
    pub fn fraction(&mut self) -> Option<u32> {
        let (mut nanos, mut scale) = (self.digit()? * 100_000_000, 100_000_000);
        while let Some(digit) = self.digit() {
            scale /= 10;
            nanos += digit * scale;
        }
        Some(nanos)
    }

    fn word(&mut self, word: &[u8]) -> bool {
        let rest = self.0.trim_ascii_start().split_at_checked(word.len());
        rest.filter(|(first, _)| first.eq_ignore_ascii_case(word))
            .map(|(_, rest)| self.0 = rest)
            .is_some()
    }

    /// The seconds and the nanoseconds into the day. An hour alone needs AM or PM, unless
    /// `is_dated`.
    #[inline]
    fn clock(&mut self, is_dated: bool) -> Option<(u32, u32)> {
        let has_digit = |scanner: &Self| scanner.0.first().is_some_and(u8::is_ascii_digit);
        let mut hour = self.number()?;
        let has_colons = self.skip(b":").is_some();
        let has_minutes = has_colons || (is_dated && has_digit(self));
        let part = if has_colons { Self::number } else { Self::two_digits };
        let minute = if has_minutes { part(self)? } else { 0 };
        let has_seconds =
            if has_colons { self.skip(b":").is_some() } else { has_minutes && has_digit(self) };
        let second = if has_seconds { part(self)? } else { 0 };
        let nanos = if has_seconds && self.skip(b".,").is_some() { self.fraction()? } else { 0 };
        let is_followed = matches!(self.0.trim_ascii_start(), [b'a' | b'A' | b'p' | b'P', ..]);
        let is_word = |scanner: &Self| !scanner.0.first().is_some_and(u8::is_ascii_alphabetic);
        let mut is_next = |word: &&str| {
            let mut after = Scanner(self.0);
            (after.word(word.as_bytes()) && is_word(&after)).then(|| self.0 = after.0).is_some()
        };
        let half = is_followed.then(|| HALVES.iter().position(&mut is_next)).flatten();
        if let Some(half) = half {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * (half as u32 % 2);
        }
        let of_day = hour * 3_600 + minute * 60 + second;
        let is_valid = minute < 60 && second <= 60 && (hour < 24 || (of_day, nanos) == (86_400, 0));
        (is_valid && (has_minutes || is_dated || half.is_some())).then_some((of_day, nanos))
    }

    /// Reads a time of day on the day with this number. Returns the wall time and the remaining
    /// text.
    #[inline]
    fn on_day(mut self, day: i64) -> Option<(Time, &'a [u8])> {
        let (mut clock, is_date) = ((0, 0), self.0.is_empty());
        if !is_date {
            self.skip(b" Tt")?;
            self.0 = self.0.trim_ascii_start();
            clock = self.clock(true)?;
        }
        Some((
            Time { is_date, ..Time::wall(day * DAY_SECONDS + i64::from(clock.0), clock.1) },
            self.0,
        ))
    }
}

/// The days from the start of 1970 to a date.
#[inline]
fn day_number(year: i64, month: u32, day: u32) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month, day)?;
    Some(i64::from(date.to_epoch_days()) + year.div_euclid(400) * CYCLE_DAYS)
}

/// ISO 8601, and its relatives with slashes, dots, short numbers or a twelve-hour clock.
#[inline]
fn year_first(text: &[u8]) -> Option<(Time, &[u8])> {
    let mut scanner = Scanner(text);
    let sign = scanner.skip(b"+-");
    let mut year = i64::from(scanner.two_digits()? * 100 + scanner.two_digits()?);
    while sign.is_some()
        && year < 1_000_000
        && let Some(digit) = scanner.digit()
    {
        year = year * 10 + i64::from(digit);
    }
    let (month, day) = match scanner.skip(b"-/.") {
        Some(separator) => {
            (scanner.number()?, scanner.skip(&[separator]).and_then(|_| scanner.number())?)
        }
        // Digits alone might be a number, so the compact form needs its time of day.
        None if text.get(8) == Some(&b'T') => (scanner.two_digits()?, scanner.two_digits()?),
        None => return None,
    };
    scanner.on_day(day_number(if sign == Some(b'-') { -year } else { year }, month, day)?)
}

#[cold]
fn with_month_name(text: &[u8]) -> Option<(Time, &[u8])> {
    let text = str::from_utf8(text).ok()?;
    let patterns =
        ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%A, %d %B %Y", "%A, %B %d, %Y"];
    let dates =
        patterns.iter().filter_map(|pattern| NaiveDate::parse_and_remainder(text, pattern).ok());
    // A year of two digits would be taken for one of the first century.
    let mut dates = dates.filter(|(date, _)| chrono::Datelike::year(date) >= 1000);
    dates.find_map(|(date, rest)| {
        Scanner(rest.trim_start_matches(',').as_bytes()).on_day(date.to_epoch_days().into())
    })
}

/// The two halves of the day, in each spelling.
const HALVES: [&str; 6] = ["am", "pm", "a.m.", "p.m.", "a. m.", "p. m."];

/// Whether a word after an offset can be passed over. An era or a half of the day would change the time.
fn may_name_zone(word: &[u8]) -> bool {
    word[0].is_ascii_alphabetic()
        && !crate::is_any(word, &["bc", "bce"])
        && !crate::is_any(word, &HALVES)
}

#[inline]
pub(super) fn parse(text: &[u8], clock: &Clock) -> Result<Time, Unfit> {
    let (time, rest) = year_first(text).or_else(|| with_month_name(text)).ok_or(Unfit::Spelling)?;
    let mut words = rest.split(|byte| b" []()".contains(byte)).filter(|word| !word.is_empty());
    let has_offset = |word: &[u8]| word == b"Z" || word.iter().any(u8::is_ascii_digit);
    match (words.next(), words.next()) {
        (None, _) if rest.is_empty() => Ok(time),
        (None, _) => Err(Unfit::Spelling),
        (Some(zone), None) => zones::apply(time, zone, clock),
        // An offset may be followed by the name of its zone, as in `-0500 EST`.
        (Some(offset), Some(name)) if has_offset(offset) && may_name_zone(name) => {
            zones::apply(time, offset, clock)
        }
        (Some(utc), Some(offset))
            if [b"utc", b"gmt"].iter().any(|name| utc.eq_ignore_ascii_case(*name))
                && words.next().is_none() =>
        {
            zones::apply(time, offset, clock)
        }
        _ => Err(Unfit::Spelling),
    }
}

/// `20260304`, where a date is asked for and so no number is meant.
pub(super) fn compact_date(text: &[u8]) -> Option<Time> {
    let mut scanner = Scanner(Some(text).filter(|text| text.len() == 8)?);
    let year = scanner.two_digits()? * 100 + scanner.two_digits()?;
    let day = day_number(year.into(), scanner.two_digits()?, scanner.two_digits()?)?;
    Some(Time { is_date: true, ..Time::wall(day * DAY_SECONDS, 0) })
}

/// `13:05`, `13:05:00.250` or `1:05 PM`, on the first day of 1970.
pub(super) fn time_of_day(text: &[u8]) -> Option<Time> {
    let mut scanner = Scanner(text);
    let (seconds, nanos) = scanner.clock(false).filter(|(seconds, _)| *seconds < 86_400)?;
    scanner.0.is_empty().then(|| Time::wall(seconds.into(), nanos))
}
