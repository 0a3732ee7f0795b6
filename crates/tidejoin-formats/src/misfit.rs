//! Error messages for values that do not fit their type.

use arrow::datatypes::{DataType, Field, TimeUnit};
use tidejoin_columnar::sql_name;
use tidejoin_operators::Error;

use crate::marks::is_uuid;
use crate::names::excerpt;
use crate::time::Unfit;
use crate::{Form, TimeSpelling};

/// What to do about text that is not UTF-8.
pub(crate) const ENCODING_REMEDY: &str = "Save it as UTF-8, or name its encoding: in a job with \
    'encoding' = 'windows-1252', and in join for each side, as in --encoding windows-1252=utf-8. \
    A column that is not text can be declared as BYTES";

/// What a user can do about a bad value, which depends on where it is read.
#[derive(Debug)]
pub struct Remedies {
    /// For a time in no known spelling.
    pub time: &'static str,
    /// For a word in place of a time, if that has a remedy of its own.
    pub word: Option<&'static str>,
    /// For a time that does not fit its pattern, or is not the number that it should be.
    pub pattern: &'static str,
    /// For an abbreviation that stands for several zones.
    pub zone: &'static str,
    /// For a local time that occurs twice because the clocks went back.
    pub ambiguous: &'static str,
    /// For a row with no event time.
    pub no_time: &'static str,
    /// For a word such as `NA` in a CSV file, if it can be read as null. The word follows, in quotes.
    pub null_word: Option<&'static str>,
    /// For any other value.
    pub value: &'static str,
    /// What is added when a bad record stops the job.
    pub go_on: &'static str,
}

/// Whether programs write this word for a missing value.
#[inline]
pub fn is_null_word(word: &[u8]) -> bool {
    let words = ["na", "n/a", "#n/a", "null", "none", "nil", "nat", "\\n", "-", ".", "?"];
    word.len() <= 4 && crate::is_any(word, &words)
}

/// What a value of this field is called in a message.
fn noun(field: &Field) -> String {
    match field.data_type() {
        _ if is_uuid(field) => "a UUID".into(),
        DataType::Timestamp(..) => "a time".into(),
        DataType::Date32 => "a date such as 2026-03-04".into(),
        DataType::Time32(_) | DataType::Time64(_) => "a time of day such as 09:30:00".into(),
        DataType::Boolean => "true or false".into(),
        DataType::Utf8 => "Unicode text".into(),
        decimal if decimal.is_decimal() => format!("a number that fits {}", sql_name(decimal)),
        whole if whole.is_integer() => {
            format!("a whole number of {} bits", 8 * whole.primitive_width().unwrap_or(8))
        }
        number if number.is_numeric() => "a number".into(),
        other => format!("a value of the type {}", sql_name(other)),
    }
}

/// Where the time may be in a JSON object. Or what a number may be, if taking it for seconds since 1970 would be
/// wrong in silence.
fn likeness(value: &[u8]) -> &'static str {
    match lexical_core::parse::<f64>(value.trim_ascii()) {
        Ok(30_000.0..60_000.0) => {
            ". If it is a spreadsheet's count of days, save it as a date, and give no unit"
        }
        Ok(19_000_101.0..21_000_101.0) => {
            ". If it is a date, its pattern is %Y%m%d, and it has no unit"
        }
        Ok(19e12..21e12) => {
            ". If it is a date and a time, its pattern is %Y%m%d%H%M%S, and it has no unit"
        }
        _ if value.starts_with(b"{") => {
            ". If a member holds the time, name it as column.member, in a job from a column of the type ROW"
        }
        _ => "",
    }
}

impl Remedies {
    /// For a word among the times of a file.
    pub const STRAY_ROW: &str =
        "Correct the value, or take its row out if that is a note or a second header";

    /// The error for a bad record that stops the job.
    pub fn fatal(&self, problem: &str) -> Error {
        match self.go_on {
            "" => Error::failed(problem),
            go_on if problem.ends_with('?') => Error::failed(format!("{problem} {go_on}")),
            go_on => Error::failed(format!("{problem}. {go_on}")),
        }
    }

    /// Says that the event time in `column` is missing.
    pub fn missing_time(&self, column: &str) -> String {
        format!("column {column}: the event time is missing. {}", self.no_time)
    }

    /// Says how to read `value` as null, if it seems to stand for that.
    pub(crate) fn null_word(&self, field: &Field, value: &[u8]) -> Option<String> {
        let remedy = self.null_word.filter(|_| is_null_word(value))?;
        let word = String::from_utf8_lossy(value);
        Some(format!("'{word}' is not {}. {remedy} '{word}'", noun(field)))
    }

    /// Why `value` cannot be read as `field`, and what to do about it.
    pub fn misfit(&self, field: &Field, value: &[u8], spelling: &TimeSpelling) -> String {
        let data_type = field.data_type();
        let is_time = data_type.is_temporal() && str::from_utf8(value).is_ok();
        let is_not = |what: &str| format!("is not {what}");
        let in_zone = || match spelling.parse(value.trim_ascii()) {
            Ok(_) => spelling.clock.zone.name(),
            Err(_) => "its zone".into(),
        };
        let unfit = spelling.read(value.trim_ascii(), data_type).err().filter(|_| is_time);
        let (problem, remedy) = match (unfit, &spelling.form) {
            _ if str::from_utf8(value).is_err() => (is_not("UTF-8"), ENCODING_REMEDY),
            (Some(Unfit::Zone), _) => {
                ("does not end in the name of just one zone".into(), self.zone)
            }
            (Some(Unfit::Repeated), _) => {
                (format!("came twice in {}, when the clocks went back", in_zone()), self.ambiguous)
            }
            (Some(Unfit::Skipped), _) => (
                format!("never came in {}, since the clocks went forward past it", in_zone()),
                "Correct the value, or the zone",
            ),
            (Some(Unfit::Early | Unfit::Late), form) => {
                let is_fine = matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _));
                let years = if is_fine { ", the years 1677 to 2262" } else { "" };
                let is_number = matches!(form, Form::Epoch(_));
                (
                    format!("is out of the range of {}{years}", sql_name(data_type)),
                    if is_number { "Check its unit" } else { self.value },
                )
            }
            (Some(_), Form::PatternsOrPlain(patterns)) if let [pattern] = &patterns[..] => {
                (format!("does not fit the pattern '{}'", pattern.text()), self.pattern)
            }
            (Some(_), Form::Patterns(_) | Form::PatternsOrPlain(_)) => {
                ("does not fit its pattern".into(), self.pattern)
            }
            (Some(_), Form::Epoch(_)) => (is_not("a number"), self.pattern),
            (Some(_), Form::Elapsed) => {
                (is_not("a time of day or a duration, as the first time is"), "Correct the value")
            }
            (Some(_), _) if matches!(data_type, DataType::Timestamp(..)) => {
                let is_word = !value.iter().any(u8::is_ascii_digit);
                (
                    is_not("a time") + likeness(value),
                    self.word.filter(|_| is_word).unwrap_or(self.time),
                )
            }
            _ => (is_not(&noun(field)), self.value),
        };
        format!("{} {problem}. {remedy}", excerpt(value))
    }
}
