//! Parses all times: in files, flags, casts and functions. A spelling that could mean two things is
//! never guessed.

mod elapsed;
mod pattern;
mod plain;
#[cfg(test)]
mod tests;
mod write;
mod zones;

use arrow::datatypes::{DataType, TimeUnit};
pub use pattern::Pattern;
pub(crate) use plain::QuickTimes;
use tidejoin_columnar::{Shown, Zone, nanos_per, tick_of};
pub(crate) use write::{write_date, write_duration, write_timestamp};
pub use zones::find_zone;

const SECOND: i128 = 1_000_000_000;
const DAY_SECONDS: i64 = 86_400;

/// Which instant a time means if the clocks showed it twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ambiguous {
    /// Neither: such a time is bad.
    #[default]
    Refuse,
    /// The instant before the clocks went back.
    Earlier,
    /// The instant after the clocks went back.
    Later,
}

/// How to convert times that have no zone into instants.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// The zone that such times are in.
    pub zone: Zone,
    /// What to do with a time that occurs twice because the clocks went back.
    pub ambiguous: Ambiguous,
}

/// The way in which times are written.
#[derive(Clone, Debug, Default)]
pub enum Form {
    /// With the year first, or with the month's name.
    #[default]
    Plain,
    /// By the first of these patterns that fits.
    Patterns(Vec<Pattern>),
    /// As that, or else plainly.
    PatternsOrPlain(Vec<Pattern>),
    /// As a number of these units since 1970, perhaps with a fraction, or else plainly.
    Epoch(TimeUnit),
    /// As a time of day or a duration, which counts from the start of 1970.
    Elapsed,
}

/// How a column writes its times.
#[derive(Clone, Debug, Default)]
pub struct TimeSpelling {
    /// The form in which the times are written.
    pub form: Form,
    /// How to interpret the times that have no zone.
    pub clock: Clock,
}

/// Why a text cannot be read as a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    Spelling,
    /// The text ends in a word that names no zone, or several.
    Zone,
    Skipped,
    Repeated,
    /// The time is earlier than its type can hold. `Late` is the opposite.
    Early,
    Late,
}

/// What a time's seconds are counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// 1970 in local time: the time had no zone.
    Wall,
    /// 1970 UTC, for a time that was written with this offset.
    Offset(i32),
    /// 1970 UTC, for a time that was written as a number.
    Epoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
    pub anchor: Anchor,
    /// Whether only a date was given, so that this is the start of that day.
    pub is_date: bool,
}

impl Time {
    fn wall(seconds: i64, nanos: u32) -> Self {
        Self { seconds, nanos, anchor: Anchor::Wall, is_date: false }
    }

    pub fn of_nanos(nanos: i128, anchor: Anchor) -> Option<Self> {
        let seconds = nanos.div_euclid(SECOND).try_into().ok()?;
        Some(Self { seconds, nanos: nanos.rem_euclid(SECOND) as u32, anchor, is_date: false })
    }

    /// Converts this wall time to an instant, for a zone that is `offset` seconds ahead of UTC.
    fn at_offset(self, offset: i64) -> Self {
        let seconds = self.seconds.saturating_sub(offset);
        Self { seconds, anchor: Anchor::Offset(offset as i32), ..self }
    }

    /// Rounded down to a count of `unit`, if it fits.
    #[inline]
    pub fn count(self, unit: TimeUnit) -> Option<i64> {
        let scaled = |per_second: i128, part: u32| {
            (i128::from(self.seconds) * per_second + i128::from(part)).try_into().ok()
        };
        match unit {
            TimeUnit::Second => Some(self.seconds),
            TimeUnit::Millisecond => scaled(1_000, self.nanos / 1_000_000),
            TimeUnit::Microsecond => scaled(1_000_000, self.nanos / 1_000),
            TimeUnit::Nanosecond => scaled(SECOND, self.nanos),
        }
    }
}

impl Clock {
    /// The instant that a time stands for.
    pub fn instant(&self, time: Time) -> Result<Time, Unfit> {
        if time.anchor != Anchor::Wall || self.zone.is_utc() {
            return Ok(time);
        }
        let instant = match (self.zone.instants(time.seconds), self.ambiguous) {
            (Shown::Twice(first, _), _) if time.is_date => first,
            (Shown::Once(instant), _)
            | (Shown::Twice(instant, _), Ambiguous::Earlier)
            | (Shown::Twice(_, instant), Ambiguous::Later) => instant,
            (Shown::Skipped(first), _) if time.is_date => first,
            (Shown::Twice(..), Ambiguous::Refuse) => return Err(Unfit::Repeated),
            (Shown::Skipped(_), _) => return Err(Unfit::Skipped),
        };
        Ok(time.at_offset(time.seconds - instant))
    }

    /// The wall time in this clock's zone at `time`.
    fn wall(&self, time: Time) -> Time {
        let offset =
            if time.anchor == Anchor::Wall { 0 } else { self.zone.offset_at(time.seconds) };
        Time::wall(time.seconds.saturating_add(offset), time.nanos)
    }

    /// The number that stands for a time in a column of timestamps, dates or times of day.
    pub(crate) fn count(&self, time: Time, to: &DataType) -> Result<i64, Unfit> {
        let count = match to {
            DataType::Timestamp(unit, Some(_)) => self.instant(time)?.count(*unit),
            DataType::Timestamp(unit, None) => self.wall(time).count(*unit),
            DataType::Time32(unit) | DataType::Time64(unit) => {
                Time::wall(self.wall(time).seconds.rem_euclid(DAY_SECONDS), time.nanos).count(*unit)
            }
            _ => {
                let days = i32::try_from(self.wall(time).seconds.div_euclid(DAY_SECONDS)).ok();
                days.and_then(|days| {
                    i64::from(days).checked_mul(tick_of(&DataType::Date32) / tick_of(to))
                })
            }
        };
        count.ok_or(if time.seconds < 0 { Unfit::Early } else { Unfit::Late })
    }
}

impl TimeSpelling {
    /// The same clock, for times in another form.
    #[must_use]
    pub fn with_form(&self, form: Form) -> Self {
        Self { form, clock: self.clock.clone() }
    }

    #[inline]
    pub fn parse(&self, text: &[u8]) -> Result<Time, Unfit> {
        let by_first = |patterns: &[Pattern]| {
            let mut tries = patterns.iter().map(|pattern| pattern.parse(text, &self.clock));
            tries.find(|own| *own != Err(Unfit::Spelling)).unwrap_or(Err(Unfit::Spelling))
        };
        let or_plain = |own: Result<Time, Unfit>| match own {
            Err(Unfit::Spelling) => plain::parse(text, &self.clock),
            _ => own,
        };
        match &self.form {
            Form::Plain => plain::parse(text, &self.clock),
            Form::Patterns(patterns) => by_first(patterns),
            // No fallback: the plain parser would read some dates with day and month swapped.
            Form::PatternsOrPlain(patterns)
                if patterns.iter().any(Pattern::has_day_between_year_and_month) =>
            {
                by_first(patterns)
            }
            Form::PatternsOrPlain(patterns) => or_plain(by_first(patterns)),
            Form::Epoch(unit) => or_plain(epoch(text, *unit)),
            Form::Elapsed => elapsed::parse(text)
                .and_then(|nanos| Time::of_nanos(nanos, Anchor::Epoch))
                .ok_or(Unfit::Spelling),
        }
    }

    /// The number that stands for `text` in a column of timestamps, dates or times of day.
    pub(crate) fn read(&self, text: &[u8], to: &DataType) -> Result<i64, Unfit> {
        let own = match (to, &self.form) {
            (DataType::Date32 | DataType::Date64, Form::Plain) => plain::compact_date(text),
            (DataType::Time32(_) | DataType::Time64(_), Form::Plain) => plain::time_of_day(text),
            _ => None,
        };
        self.clock.count(own.map_or_else(|| self.parse(text), Ok)?, to)
    }
}

/// A decimal number of units, perhaps with an exponent. Every digit is taken as it is written.
fn epoch(text: &[u8], unit: TimeUnit) -> Result<Time, Unfit> {
    let nanos = match lexical_core::parse::<i64>(text) {
        Ok(count) => Some(i128::from(count) * i128::from(nanos_per(unit))),
        Err(_) => elapsed::scaled(text, nanos_per(unit).ilog10() as i32).ok_or(Unfit::Spelling)?,
    };
    let beyond = if text.starts_with(b"-") { Unfit::Early } else { Unfit::Late };
    nanos.and_then(|nanos| Time::of_nanos(nanos, Anchor::Epoch)).ok_or(beyond)
}
