//! Reads a time by a pattern, as Python's `strptime` does.
//!
//! Every field that the pattern names counts, and one that it leaves out has its least value. A
//! number takes as many digits as it can while the rest of the text still fits.

use std::ops::RangeInclusive;

use chrono::format::{Fixed, Item, Numeric, Pad, StrftimeItems};
use chrono::{Datelike, Days, NaiveDate, Weekday};
use tidejoin_columnar::parse_offset;
use tidejoin_operators::{Error, Result};

use super::plain::Scanner;
use super::{Anchor, Clock, DAY_SECONDS, Time, Unfit, zones};

/// The most fields in a pattern, since each can double the backtracking.
const MOST_FIELDS: usize = 16;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Year,
    Century,
    ShortYear,
    IsoYear,
    ShortIsoYear,
    Quarter,
    Month,
    Day,
    DayOfYear,
    WeekFromSunday,
    WeekFromMonday,
    IsoWeek,
    /// Monday is 1, and Sunday 0 or 7.
    Weekday,
    Hour,
    Hour12,
    /// AM is 1, and PM 2.
    Half,
    Minute,
    Second,
    Nanos,
    Offset,
    Epoch,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(Box<str>),
    Spaces,
    /// With this many digits, and within this range.
    Number(Field, RangeInclusive<usize>, RangeInclusive<i64>),
    /// One of these names, or its first three letters. They count from 1.
    Name(Field, &'static [&'static str]),
    /// Of this many digits, unless only another number of them fits.
    Fraction(usize),
    /// A point and a fraction, or nothing.
    OptionalFraction,
    Zone,
}

/// A strftime pattern.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    parts: Vec<Part>,
    /// The year of a time that gives none.
    least_year: i64,
}

/// The field values parsed from a text.
#[derive(Default)]
struct Found<'a> {
    values: [Option<i64>; Field::Epoch as usize + 1],
    zone: Option<&'a [u8]>,
    /// Whether the text gives two different values for one field.
    is_contradictory: bool,
}

fn part_of(item: Item<'_>) -> Option<Part> {
    let number = |field, digits, range| Some(Part::Number(field, digits, range));
    let is = |directive| StrftimeItems::new(directive).next().as_ref() == Some(&item);
    match &item {
        Item::Literal(text) => Some(Part::Literal((*text).into())),
        Item::Space(_) => Some(Part::Spaces),
        Item::Numeric(numeric, _) => match numeric {
            Numeric::Year => number(Field::Year, 4..=4, 0..=9_999),
            Numeric::YearDiv100 => number(Field::Century, 1..=2, 0..=99),
            Numeric::YearMod100 => number(Field::ShortYear, 2..=2, 0..=99),
            Numeric::IsoYear => number(Field::IsoYear, 4..=4, 0..=9_999),
            Numeric::IsoYearMod100 => number(Field::ShortIsoYear, 2..=2, 0..=99),
            Numeric::Quarter => number(Field::Quarter, 1..=1, 1..=4),
            Numeric::Month => number(Field::Month, 1..=2, 1..=12),
            Numeric::Day => number(Field::Day, 1..=2, 1..=31),
            Numeric::Ordinal => number(Field::DayOfYear, 1..=3, 1..=366),
            Numeric::WeekFromSun => number(Field::WeekFromSunday, 1..=2, 0..=53),
            Numeric::WeekFromMon => number(Field::WeekFromMonday, 1..=2, 0..=53),
            Numeric::IsoWeek => number(Field::IsoWeek, 1..=2, 1..=53),
            Numeric::NumDaysFromSun => number(Field::Weekday, 1..=1, 0..=6),
            Numeric::WeekdayFromMon => number(Field::Weekday, 1..=1, 1..=7),
            Numeric::Hour => number(Field::Hour, 1..=2, 0..=23),
            Numeric::Hour12 => number(Field::Hour12, 1..=2, 1..=12),
            Numeric::Minute => number(Field::Minute, 1..=2, 0..=59),
            Numeric::Second => number(Field::Second, 1..=2, 0..=60),
            Numeric::Nanosecond => Some(Part::Fraction(6)),
            Numeric::Timestamp => number(Field::Epoch, 1..=13, 0..=i64::MAX),
            _ => None,
        },
        Item::Fixed(fixed) => match fixed {
            Fixed::ShortMonthName | Fixed::LongMonthName => Some(Part::Name(Field::Month, &MONTHS)),
            Fixed::ShortWeekdayName | Fixed::LongWeekdayName => {
                Some(Part::Name(Field::Weekday, &WEEKDAYS))
            }
            Fixed::LowerAmPm | Fixed::UpperAmPm => Some(Part::Name(Field::Half, &["am", "pm"])),
            Fixed::Nanosecond | Fixed::Nanosecond3 | Fixed::Nanosecond6 | Fixed::Nanosecond9 => {
                Some(Part::OptionalFraction)
            }
            _ if let Some(at) = ["%3f", "%6f", "%9f"].into_iter().position(is) => {
                Some(Part::Fraction(3 + 3 * at))
            }
            _ => ["%Z", "%z", "%:z", "%::z", "%:::z", "%#z"]
                .into_iter()
                .any(is)
                .then_some(Part::Zone),
        },
        _ => None,
    }
}

/// What is wrong with a pattern that has a letter in the wrong case.
fn slip_in(parts: &[Part]) -> Option<&'static str> {
    use Field::{Day, DayOfYear, Epoch, Hour, Hour12, Minute, Month, Quarter, ShortYear, Year};
    let has = |any: &[Field]| {
        parts.iter().any(|part| matches!(part, Part::Number(field, ..) | Part::Name(field, _) if any.contains(field)))
    };
    let weeks = [Field::WeekFromSunday, Field::WeekFromMonday, Field::IsoWeek];
    let has_no_month =
        has(&[Year, ShortYear]) && !has(&[Month, DayOfYear, Quarter]) && !has(&weeks);
    if has_no_month && has(&[Minute]) && (has(&[Day]) || !has(&[Hour, Hour12, Field::Second])) {
        Some("has a year and minutes, but no month. The month is %m, or MM in a Java pattern")
    } else {
        (has(&[Epoch]) && has(&[Minute])).then_some(
            "has minutes and %s, which counts the seconds since 1970. Those of a minute are %S",
        )
    }
}

impl Pattern {
    /// Parses a pattern. If it has no year, its times are in `least_year`.
    pub fn new(text: &str, least_year: i64) -> Result<Self> {
        // DuckDB has two more letters for a fraction.
        let spelled = text.replace(".%g", ".%f").replace(".%n", ".%f");
        let spelled = spelled.replace("%+", "%Y-%m-%dT%H:%M:%S%.f%z");
        let (mut parts, mut follows_text) = (Vec::new(), false);
        for item in StrftimeItems::new(spelled.trim()) {
            // A number may be padded with spaces, where that cannot be taken for the end of
            // another.
            if matches!(&item, Item::Numeric(_, pad) if follows_text || *pad == Pad::Space) {
                parts.push(Some(Part::Spaces));
            }
            follows_text = matches!(item, Item::Literal(_));
            parts.push(part_of(item));
        }
        let parts: Option<Vec<_>> = parts.into_iter().collect();
        let fields = |parts: &[Part]| {
            parts.iter().filter(|part| !matches!(part, Part::Literal(_) | Part::Spaces)).count()
        };
        match parts {
            Some(parts) if let Some(slip) = slip_in(&parts) => {
                Err(Error::invalid(format!("'{text:.80}' {slip}")))
            }
            Some(parts) if (1..=MOST_FIELDS).contains(&fields(&parts)) && parts.len() < 100 => {
                Ok(Self { text: text.into(), parts, least_year })
            }
            _ => Err(Error::invalid(format!(
                "'{text:.80}' is not a strftime pattern of up to {MOST_FIELDS} fields, such as '%d/%m/%Y %H:%M:%S'"
            ))),
        }
    }

    /// Requires numbers with nothing between them to have all their digits.
    #[must_use]
    pub fn with_full_widths(mut self) -> Self {
        let are_numbers =
            |a: &Part, b: &Part| matches!((a, b), (Part::Number(..), Part::Number(..)));
        for part in self.parts.chunk_by_mut(are_numbers).filter(|run| run.len() > 1).flatten() {
            if let Part::Number(_, digits, _) = part {
                *digits = *digits.end()..=*digits.end();
            }
        }
        self
    }

    /// If its times are nothing but digits, as with `%d%m%Y`, the width to which zeros must bring a number.
    pub fn digits(&self) -> Option<usize> {
        let widths = self.parts.iter().map(|part| match part {
            Part::Number(field, digits, _) if *field != Field::Epoch => Some(*digits.end()),
            Part::Fraction(digits) => Some(*digits),
            _ => None,
        });
        // A number has lost no zero of a year.
        let has_zeros = !matches!(self.parts[0], Part::Number(Field::Year, ..));
        widths.sum::<Option<usize>>().map(|width| if has_zeros { width } else { 0 })
    }

    /// Whether its times have an offset or the name of a zone.
    pub fn has_zone(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Zone))
    }

    /// The pattern as it was written.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn has_day_between_year_and_month(&self) -> bool {
        let fields = self.parts.iter().filter_map(|part| match part {
            Part::Number(field, ..) => Some(*field),
            _ => None,
        });
        fields.take(3).eq([Field::Year, Field::Day, Field::Month])
    }

    pub(super) fn parse(&self, text: &[u8], clock: &Clock) -> Result<Time, Unfit> {
        let mut found = Found::default();
        if !found.read(&self.parts, text) || found.is_contradictory {
            return Err(Unfit::Spelling);
        }
        let nanos = found.get(Field::Nanos).unwrap_or(0) as u32;
        if let Some(seconds) = found.get(Field::Epoch) {
            return Ok(Time { seconds, nanos, anchor: Anchor::Epoch, is_date: false });
        }
        let (date, seconds) =
            found.date(self.least_year).zip(found.clock()).ok_or(Unfit::Spelling)?;
        let time = Time::wall(i64::from(date.to_epoch_days()) * DAY_SECONDS + seconds, nanos);
        let time =
            Time { is_date: found.get(Field::Hour).or(found.get(Field::Hour12)).is_none(), ..time };
        match (found.get(Field::Offset), found.zone) {
            (Some(offset), _) => Ok(time.at_offset(offset)),
            (None, Some(name)) => zones::apply(time, name, clock),
            (None, None) => Ok(time),
        }
    }
}

impl<'a> Found<'a> {
    fn get(&self, field: Field) -> Option<i64> {
        self.values[field as usize]
    }

    /// Whether `text` fits `parts`. If so, records `value` for `field`.
    fn read_after(&mut self, field: Field, value: i64, parts: &[Part], text: &'a [u8]) -> bool {
        let fits = self.read(parts, text);
        if fits {
            let value = if field == Field::Weekday { (value + 6) % 7 } else { value };
            self.is_contradictory |= *self.values[field as usize].get_or_insert(value) != value;
        }
        fits
    }

    /// Whether `text` fits `parts`. Fields are recorded only if it does.
    fn read(&mut self, parts: &[Part], text: &'a [u8]) -> bool {
        let Some((part, rest)) = parts.split_first() else {
            return text.is_empty();
        };
        let digits = |text: &[u8]| text.iter().take(18).take_while(|c| c.is_ascii_digit()).count();
        let after = |word: &[u8]| {
            let (start, rest) = text.split_at_checked(word.len())?;
            start.eq_ignore_ascii_case(word).then_some(rest)
        };
        match part {
            Part::Literal(word) => after(word.as_bytes()).is_some_and(|text| self.read(rest, text)),
            Part::Spaces => {
                let spaces = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
                self.read(rest, &text[spaces.len() - spaces.trim_start().len()..])
            }
            Part::Number(field, lengths, range) => {
                let (sign, text) = match text {
                    [b'-', text @ ..] if *field == Field::Epoch => (-1, text),
                    _ => (1, text),
                };
                (*lengths.start()..=digits(text).min(*lengths.end())).rev().any(|length| {
                    let value = text[..length].iter().fold(0, |n, c| n * 10 + i64::from(c - b'0'));
                    range.contains(&value)
                        && self.read_after(*field, sign * value, rest, &text[length..])
                })
            }
            Part::Name(field, names) => names.iter().zip(1..).any(|(name, value)| {
                let forms = [name.as_bytes(), &name.as_bytes()[..name.len().min(3)]];
                let mut texts = forms.into_iter().filter_map(after);
                texts.any(|text| self.read_after(*field, value, rest, text))
            }),
            Part::Fraction(_) | Part::OptionalFraction => {
                let (text, usual) = match (part, after(b".")) {
                    (Part::Fraction(usual), _) => (text, *usual),
                    (_, Some(text)) => (text, 9),
                    (_, None) => return self.read(rest, text),
                };
                (1..=digits(text).min(usual)).rev().chain(usual + 1..=digits(text)).any(|length| {
                    let nanos = Scanner(&text[..length]).fraction().unwrap_or(0);
                    self.read_after(Field::Nanos, nanos.into(), rest, &text[length..])
                })
            }
            Part::Zone if text.first().is_some_and(u8::is_ascii_alphabetic) => {
                let is_in_name = |c: &&u8| c.is_ascii_alphanumeric() || b"/_+-:".contains(c);
                let whole = text.iter().take_while(is_in_name).count();
                let letters = text.iter().take_while(|c| c.is_ascii_alphabetic()).count();
                let length = [whole, letters].into_iter().find(|at| self.read(rest, &text[*at..]));
                length.map(|length| self.zone = Some(&text[..length])).is_some()
            }
            Part::Zone => (2..=text.len().min(9)).rev().any(|length| {
                parse_offset(&text[..length]).is_some_and(|offset| {
                    self.read_after(Field::Offset, offset, rest, &text[length..])
                })
            }),
        }
    }

    /// The seconds into the day.
    fn clock(&self) -> Option<i64> {
        let is_afternoon = self.get(Field::Half).map(|half| half == 2);
        let hour = match (self.get(Field::Hour), self.get(Field::Hour12), is_afternoon) {
            (Some(hour), Some(short), _) if hour % 12 != short % 12 => return None,
            (Some(13..), _, Some(false)) | (Some(0), _, Some(true)) => return None,
            (Some(hour), _, None) => hour,
            (long, short, _) => {
                long.or(short).unwrap_or(0) % 12 + 12 * i64::from(is_afternoon == Some(true))
            }
        };
        let [minute, second] = [Field::Minute, Field::Second].map(|at| self.get(at).unwrap_or(0));
        Some(hour * 3_600 + minute * 60 + second)
    }

    fn date(&self, least_year: i64) -> Option<NaiveDate> {
        let get = |field| self.get(field).map(|value| value as u32);
        let year_of = |long, short| {
            let century =
                |year| self.get(Field::Century).unwrap_or(if year < 69 { 20 } else { 19 });
            self.get(long).or(self.get(short).map(|year| 100 * century(year) + year))
        };
        let given_year = year_of(Field::Year, Field::ShortYear);
        let given_year = given_year.or(self.get(Field::Century).map(|century| 100 * century));
        let iso_year = year_of(Field::IsoYear, Field::ShortIsoYear);
        let year = given_year.or(iso_year).unwrap_or(least_year) as i32;
        let (day, weekday) = (get(Field::Day), get(Field::Weekday));
        let week = get(Field::WeekFromMonday).map(|week| (week, 0));
        let date = match (get(Field::DayOfYear), week.or(get(Field::WeekFromSunday).zip(Some(6)))) {
            (Some(ordinal), _) => NaiveDate::from_yo_opt(year, ordinal)?,
            (None, Some((week, first_weekday))) if day.is_none() => {
                let new_year = NaiveDate::from_yo_opt(year, 1)?;
                let into_week = |weekday: u32| u64::from((weekday + 7 - first_weekday) % 7);
                let before = into_week(new_year.weekday().num_days_from_monday());
                let weeks = u64::from(if before == 0 { week.saturating_sub(1) } else { week });
                let days = 7 * weeks + into_week(weekday.unwrap_or(first_weekday));
                new_year.checked_add_days(Days::new(days))?.checked_sub_days(Days::new(before))?
            }
            _ if let (Some(week), None) = (get(Field::IsoWeek), day) => {
                let weekday = Weekday::try_from(weekday.unwrap_or(0) as u8).ok()?;
                NaiveDate::from_isoywd_opt(
                    iso_year.map_or(year, |year| year as i32),
                    week,
                    weekday,
                )?
            }
            _ => {
                let month =
                    get(Field::Month).or(get(Field::Quarter).map(|quarter| 3 * quarter - 2));
                NaiveDate::from_ymd_opt(year, month.unwrap_or(1), day.unwrap_or(1))?
            }
        };
        let is_whole = given_year.is_some() && get(Field::Month).is_some() && day.is_some();
        let checks = [
            (get(Field::Month), date.month()),
            (day, date.day()),
            (get(Field::Quarter), date.quarter()),
            (weekday.filter(|_| is_whole), date.weekday().num_days_from_monday()),
        ];
        checks.iter().all(|(said, own)| said.is_none_or(|said| said == *own)).then_some(date)
    }
}
