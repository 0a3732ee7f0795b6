//! Reads times. A spelling that could mean two things is never guessed.

use arrow::datatypes::TimeUnit;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveTime};
use tidejoin_columnar::nanos_per;
use tidejoin_operators::{Error, Result};

use super::numbers::digits;

/// How a column writes its times. ISO 8601 is always understood too.
#[derive(Clone, Debug, Default)]
pub enum TimeSpelling {
    /// With the year first, or with the month's name.
    #[default]
    Plain,
    /// By a strftime pattern.
    Pattern(Vec<Item<'static>>),
    /// As a number of these units since 1970, perhaps with a fraction.
    Epoch(TimeUnit),
}

/// A time since 1970 UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Time {
    pub seconds: i64,
    pub nanos: u32,
    /// Whether the text gave a zone.
    pub is_zoned: bool,
}

impl Time {
    /// Rounded down to a count of `unit`, if it fits.
    #[inline]
    pub fn count(self, unit: TimeUnit) -> Option<i64> {
        let scaled = |per_second: i64, nanos: u32| {
            self.seconds.checked_mul(per_second)?.checked_add(nanos.into())
        };
        match unit {
            TimeUnit::Second => Some(self.seconds),
            TimeUnit::Millisecond => scaled(1_000, self.nanos / 1_000_000),
            TimeUnit::Microsecond => scaled(1_000_000, self.nanos / 1_000),
            TimeUnit::Nanosecond => scaled(1_000_000_000, self.nanos),
        }
    }
}

impl TimeSpelling {
    /// The spelling of a strftime pattern.
    pub fn pattern(pattern: &str) -> Result<Self> {
        let items = StrftimeItems::new(pattern).parse_to_owned();
        let wrong = |_| {
            Error::invalid(format!(
                "'{pattern}' is not a strftime pattern such as '%d/%m/%Y %H:%M:%S'"
            ))
        };
        items.map(Self::Pattern).map_err(wrong)
    }

    #[inline]
    pub(crate) fn parse(&self, text: &[u8]) -> Option<Time> {
        let own = match self {
            Self::Plain => None,
            Self::Pattern(items) => by_pattern(text, items.iter()),
            Self::Epoch(unit) => epoch(text, *unit),
        };
        own.or_else(|| year_first(text)).or_else(|| with_month_name(text))
    }
}

/// Reads the commonest spelling, `2026-03-04 13:05:00.250`, perhaps with `T` and `Z`. The times of a
/// stream are close together, so the full parser is asked only when the minute changes.
#[derive(Default)]
pub(crate) struct QuickTimes {
    /// The text of the last odd and the last even minute, and its seconds since 1970.
    minutes: [Option<([u8; 16], i64)>; 2],
}

impl QuickTimes {
    /// The time in the first `length` bytes of `rest`, if it is spelled so.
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
        Some(Time { seconds: start + i64::from((tens - b'0') * 10 + ones - b'0'), nanos, is_zoned })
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
        year_first(minute).filter(|_| is_plain).map(|time| time.seconds)
    }
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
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
    fn fraction(&mut self) -> Option<u32> {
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

    /// The time of day on `date`, with its zone, up to the end of the text.
    #[inline]
    fn clock(mut self, date: NaiveDate) -> Option<Time> {
        let midnight = i64::from(date.to_epoch_days()) * 86_400;
        if self.0.is_empty() {
            return Some(Time { seconds: midnight, nanos: 0, is_zoned: false });
        }
        self.skip(b" Tt")?;
        let mut hour = self.number()?;
        let has_colons = self.skip(b":").is_some();
        let minute = self.two_digits()?;
        let has_seconds = if has_colons {
            self.skip(b":").is_some()
        } else {
            self.0.first().is_some_and(u8::is_ascii_digit)
        };
        let second = if has_seconds { self.two_digits()? } else { 0 };
        let nanos = if has_seconds && self.skip(b".,").is_some() { self.fraction()? } else { 0 };
        let zone = if self.0.is_empty() { None } else { self.suffix(&mut hour)? };
        let of_day = hour * 3_600 + minute * 60 + second;
        let is_valid = minute < 60 && second <= 60 && (hour < 24 || (of_day, nanos) == (86_400, 0));
        let seconds = midnight + i64::from(of_day) - zone.unwrap_or(0);
        is_valid.then_some(Time { seconds, nanos, is_zoned: zone.is_some() })
    }

    /// Applies AM or PM to `hour`, and returns the zone's seconds east, if there is a zone.
    fn suffix(&mut self, hour: &mut u32) -> Option<Option<i64>> {
        if let Some(half) = [b"am", b"pm"].iter().position(|word| self.word(*word)) {
            *hour = Some(*hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * half as u32;
        }
        let mut zone = (self.word(b"z") || self.word(b"utc") || self.word(b"gmt")).then_some(0);
        self.0 = self.0.trim_ascii_start();
        if let Some(sign) = self.skip(b"+-") {
            let hours = self.two_digits().filter(|hours| *hours < 24)?;
            self.skip(b":");
            let minutes = if self.0.is_empty() {
                0
            } else {
                self.two_digits().filter(|minutes| *minutes < 60)?
            };
            zone =
                Some(i64::from(hours * 3_600 + minutes * 60) * if sign == b'-' { -1 } else { 1 });
        }
        self.0.is_empty().then_some(zone)
    }
}

/// ISO 8601, and its relatives with slashes, dots, short numbers or a twelve-hour clock.
#[inline]
fn year_first(text: &[u8]) -> Option<Time> {
    let mut scanner = Scanner(text);
    let year = scanner.two_digits()? * 100 + scanner.two_digits()?;
    let (month, day) = match scanner.skip(b"-/.") {
        Some(separator) => {
            (scanner.number()?, scanner.skip(&[separator]).and_then(|_| scanner.number())?)
        }
        // Digits alone might be a number, so the compact form needs its time of day.
        None if text.get(8) == Some(&b'T') => (scanner.two_digits()?, scanner.two_digits()?),
        None => return None,
    };
    scanner.clock(NaiveDate::from_ymd_opt(year as i32, month, day)?)
}

#[cold]
fn with_month_name(text: &[u8]) -> Option<Time> {
    let text = str::from_utf8(text).ok()?;
    let patterns =
        ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%A, %d %B %Y", "%A, %B %d, %Y"];
    let dates =
        patterns.iter().filter_map(|pattern| NaiveDate::parse_and_remainder(text, pattern).ok());
    // A year of two digits would be taken for one of the first century.
    let mut dates = dates.filter(|(date, _)| chrono::Datelike::year(date) >= 1000);
    dates.find_map(|(date, rest)| Scanner(rest.trim_start_matches(',').as_bytes()).clock(date))
}

fn by_pattern<'a>(text: &[u8], items: impl Iterator<Item = &'a Item<'static>>) -> Option<Time> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, str::from_utf8(text).ok()?, items).ok()?;
    let local = if parsed.timestamp().is_none() && parsed.hour_mod_12().is_none() {
        parsed.to_naive_date().ok()?.and_time(NaiveTime::MIN)
    } else {
        parsed.to_naive_datetime_with_offset(parsed.offset().unwrap_or(0)).ok()?
    };
    let seconds = local.and_utc().timestamp() - i64::from(parsed.offset().unwrap_or(0));
    Some(Time {
        seconds,
        nanos: local.and_utc().timestamp_subsec_nanos(),
        is_zoned: parsed.offset().is_some(),
    })
}

fn epoch(text: &[u8], unit: TimeUnit) -> Option<Time> {
    let (whole, fraction) = text.split_at(memchr::memchr(b'.', text).unwrap_or(text.len()));
    let mut scanner = Scanner(fraction);
    let billionths = if scanner.skip(b".").is_some() { scanner.fraction()? } else { 0 };
    let whole_units =
        i128::from(lexical_core::parse::<i64>(whole).ok().filter(|_| scanner.0.is_empty())?);
    let sign = if whole.starts_with(b"-") { -1 } else { 1 };
    let billionths = whole_units * 1_000_000_000 + sign * i128::from(billionths);
    let nanos = (billionths * i128::from(nanos_per(unit))).div_euclid(1_000_000_000);
    let seconds = i64::try_from(nanos.div_euclid(1_000_000_000)).ok()?;
    Some(Time { seconds, nanos: nanos.rem_euclid(1_000_000_000) as u32, is_zoned: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-03-04T13:05:00Z
    const MILLIS: i64 = 1_772_629_500_000;

    fn millis(spelling: &TimeSpelling, text: &str) -> Option<i64> {
        spelling.parse(text.as_bytes())?.count(TimeUnit::Millisecond)
    }

    #[test]
    fn spellings_of_one_time() {
        let spellings = [
            "2026-03-04T13:05:00Z",
            "2026-03-04 13:05:00.000999",
            "2026-03-04 13:05:00,0",
            "2026/3/4 13:05",
            "2026.03.04 1:05 PM",
            "2026-03-04T15:35:00+02:30",
            "2026-03-04 08:05:00 -05",
            "2026-03-04 13:05:00 UTC",
            "20260304T130500Z",
            "4 Mar 2026 13:05",
            "March 4, 2026, 1:05:00 pm",
            "Wed, 04 Mar 2026 13:05:00 GMT",
        ];
        for text in spellings {
            assert_eq!(millis(&TimeSpelling::Plain, text), Some(MILLIS), "{text}");
        }
    }

    #[test]
    fn doubtful_and_impossible_times_are_refused() {
        let texts = [
            "04/03/2026 13:05",
            "20260304",
            "4-Mar-26",
            "2026-02-30",
            "2026-03-04 24:01",
            "2026-03-04 13:05 EST",
            "2026-03-04 13:05 PM",
            "",
        ];
        for text in texts {
            assert_eq!(millis(&TimeSpelling::Plain, text), None, "{text}");
        }
    }

    #[test]
    fn patterns_and_epochs_also_take_iso() {
        let pattern = TimeSpelling::pattern("%d/%m/%Y %H:%M").unwrap();
        let seconds = TimeSpelling::Epoch(TimeUnit::Second);
        assert_eq!(millis(&pattern, "04/03/2026 13:05"), Some(MILLIS));
        assert_eq!(millis(&pattern, "2026-03-04T13:05"), Some(MILLIS));
        assert_eq!(millis(&seconds, "1772629500.25"), Some(MILLIS + 250));
        assert_eq!(millis(&seconds, "-0.0005"), Some(-1));
    }

    #[test]
    fn the_quick_way_agrees_with_the_full_parser() {
        let (mut rng, mut quick, mut answered) =
            (fastrand::Rng::with_seed(1), QuickTimes::default(), 0);
        for round in 0..50_000 {
            let mut text = [
                b"2024-02-29 23:59:58.123456789,12345678",
                b"1969-12-31T00:00:00.25Z,12345678123456",
            ][round % 2]
                .to_vec();
            text[rng.usize(..30)] = b"0123456789012349 TZ:-.+"[rng.usize(..23)];
            let length = rng.usize(15..30);
            if let Some(time) = quick.parse(&text, length) {
                assert_eq!(
                    Some(time),
                    TimeSpelling::Plain.parse(&text[..length]),
                    "{}",
                    text[..length].escape_ascii()
                );
                answered += 1;
            }
        }
        assert!(answered > 5_000, "{answered}");
    }
}
