//! Warnings for a column that looks like numbers or times, but is text. Text has another order, so a
//! comparison or a `max` would be wrong in silence.

use std::sync::LazyLock;

use regex::bytes::Regex;
use tidejoin_formats::{Form, TimeSpelling};

use super::amounts::{Marks, is_like_amount};

/// The start of a date such as `31/01/2026`, `2026.1.31`, `31 Jan 2026` or `January 31, 2026`.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    let month = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*";
    let spellings = [
        r"\d\d?[-/.]\d\d?[-/.]\d{4}",
        r"\d\d?/\d\d?/\d\d",
        r"[0-3]\d\.[01]\d\.\d\d",
        r"\d{4}[-/.]\d\d?[-/.]\d\d?",
        r"\d{4}(?u:[年년]) ?\d\d?(?u:[月월]) ?\d\d?(?u:[日일])",
        &format!(r"\d\d?(st|nd|rd|th)?[-/ ]?{month}[-/ ]?\d\d(\d\d)?"),
        &format!(r"{month} +\d\d? \d\d:\d\d"),
        &format!(r"{month}\.? \d\d?(st|nd|rd|th)?,? \d{{4}}"),
    ];
    let pattern = format!("(?i-u)^([a-z]{{3}},? )?({})([ T,:]|$)", spellings.join("|"));
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Whether a value starts with a date in any common spelling.
fn is_like_date(value: &[u8]) -> bool {
    // Most text is ruled out before the pattern has to be compiled.
    value.iter().filter(|byte| byte.is_ascii_digit()).count() >= 3 && DATE.is_match(value)
}

fn is_elapsed(value: &[u8]) -> bool {
    TimeSpelling::default().with_form(Form::Elapsed).parse(value).is_ok()
}

/// Whether a value is a time of day that does not sort as its text does, such as `9:30` or `01:00 PM`.
fn is_like_clock(value: &[u8]) -> bool {
    let is_odd = value.get(1) == Some(&b':') || matches!(value.last(), Some(b'M' | b'm'));
    is_odd && value.contains(&b':') && is_elapsed(value)
}

/// Whether a value is a length of time such as `9 days 01:00:00`.
fn is_like_days(value: &[u8]) -> bool {
    value.split(|byte| *byte == b' ').nth(1) == Some(b"days")
        && value.contains(&b':')
        && is_elapsed(value)
}

/// What a value is that has a type to people, and is text to a query.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Likeness {
    Date,
    Amount,
    TimeOfDay,
    /// A length of time as pandas writes it.
    Days,
}

impl Likeness {
    pub fn of(value: &[u8]) -> Option<Self> {
        match value {
            _ if is_like_date(value) => Some(Self::Date),
            _ if is_like_amount(value) => Some(Self::Amount),
            _ if is_like_days(value) => Some(Self::Days),
            _ => is_like_clock(value).then_some(Self::TimeOfDay),
        }
    }
}

/// Why a column is text. Values are given as excerpts.
pub(super) enum Cause<'a> {
    QuotedNumbers,
    /// It is a pipe's, and has had numbers so far.
    Unseen,
    AmongNumbers {
        stray: &'a str,
        marks: Marks,
    },
    /// It has negative numbers beside ones such as `+5` or `05`.
    Signs,
    /// It has fractions beside whole numbers that a double would round.
    WideIntegers,
    AmongTimes {
        stray: &'a str,
        are_zoned: bool,
    },
    SomeOffsets,
    BeyondNanos {
        are_zoned: bool,
    },
    Spelling {
        example: &'a str,
        like: Likeness,
        marks: Marks,
    },
    NoValues,
    Codes,
    Units {
        example: &'a str,
    },
}

/// A cause in words, with its remedy.
#[derive(Clone, Debug)]
pub struct WhyText {
    /// What the user is told.
    pub message: String,
    /// If not, the column is likely to be meant as text, so this is only said if a query cannot be planned.
    pub is_warning: bool,
}

impl WhyText {
    /// One that is said to whoever computes with the column.
    pub fn warning(message: String) -> Self {
        Self { message, is_warning: true }
    }
}

impl Cause<'_> {
    pub fn explain(&self, name: &str) -> WhyText {
        let cause = match self {
            Self::NoValues => "no values".into(),
            Self::Codes => "numbers that may be codes, as 007 and +44 are".into(),
            Self::QuotedNumbers => "numbers in quotes".into(),
            Self::Unseen => "values that are yet to come".into(),
            Self::AmongNumbers { stray, .. } => format!("{stray} among its numbers"),
            Self::AmongTimes { stray, .. } => format!("{stray} among its times"),
            Self::Signs => "numbers that start with + or 0, or are very long".into(),
            Self::WideIntegers => {
                "fractions, and whole numbers that are too long for a DOUBLE".into()
            }
            Self::BeyondNanos { .. } => {
                "times finer than microseconds, and times outside the years 1677 to 2262".into()
            }
            Self::SomeOffsets => "times with an offset and times without".into(),
            Self::Spelling { example, like: Likeness::Date, .. } => {
                format!("times such as {example}, which is not ISO 8601")
            }
            Self::Spelling { example, .. } | Self::Units { example } => {
                format!("values such as {example}")
            }
        };
        let try_cast = |to: &str, values: &str| {
            format!("TRY_CAST(\"{name}\" AS {to}) gives the {values}, with null for the rest")
        };
        let on_failure = |value: String| WhyText {
            message: format!(
                "the column {name} has {cause}, so it is text. For numbers, write CAST({value} AS DOUBLE)"
            ),
            is_warning: false,
        };
        let remedy = match self {
            Self::NoValues | Self::Codes => return on_failure(format!("\"{name}\"")),
            Self::Units { .. } => {
                return on_failure(format!(r#"regexp_replace("{name}", ' *\pL+$', '')"#));
            }
            Self::AmongNumbers { marks, .. }
            | Self::Spelling { like: Likeness::Amount, marks, .. }
                if *marks != Marks::default() =>
            {
                marks.remedy(name)
            }
            Self::QuotedNumbers | Self::Unseen | Self::Signs | Self::AmongNumbers { .. } => {
                try_cast("DOUBLE", "numbers")
            }
            Self::WideIntegers => try_cast("DECIMAL(38, 9)", "numbers"),
            Self::AmongTimes { are_zoned: false, .. } | Self::BeyondNanos { are_zoned: false } => {
                try_cast("TIMESTAMP", "times")
            }
            Self::AmongTimes { .. } | Self::BeyondNanos { .. } | Self::SomeOffsets => {
                try_cast("TIMESTAMP_LTZ", "times")
            }
            Self::Spelling { like: Likeness::Days, .. } => format!(
                "TRY_CAST(split_part(\"{name}\", ' ', 1) AS INT) * 86400 + epoch(TRY_CAST(ltrim(split_part(\"{name}\", ' ', 3), '+') AS TIME)) \
                 gives the seconds"
            ),
            Self::Spelling { like: Likeness::TimeOfDay, .. } => try_cast("TIME", "times"),
            Self::Spelling { .. } => {
                format!(
                    "Read it by its own pattern, as strptime(\"{name}\", '%d/%m/%Y %H:%M') reads 31/01/2026 10:00"
                )
            }
        };
        WhyText::warning(format!(
            "the column {name} has {cause}, so it is text, and is ordered as text. {remedy}"
        ))
    }
}

#[test]
fn dates_are_told_from_versions_and_addresses() {
    let dates =
        ["31/01/2026 10:00", "1/2/26", "31.01.2026", "2026/1/31", "31-JAN-26", "March 2, 2026"];
    let logged = [
        "31.01.26 10:00",
        "2026年9月2日",
        "March 2nd, 2026",
        "1st March 2026",
        "Mon, 02 Mar 2026 10:00:00 GMT",
        "02/Mar/2026:10:00:00",
        "02MAR2026:10:00:00",
        "Mon Mar  2 10:00:00 UTC 2026",
    ];
    for date in dates.into_iter().chain(logged) {
        assert!(is_like_date(date.as_bytes()), "{date}");
    }
    for other in ["10.1.2.3", "1.2.30", "555-12-1234", "12-34-56", "2026.1.2.7", "May 2026", "n/a"]
    {
        assert!(!is_like_date(other.as_bytes()), "{other}");
    }
}
