//! The type of a column of text, from the kinds of value in it.

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::datatypes::{DataType, Field, TimeUnit};
use tidejoin_formats::marks::{FITS, HOLDS_JSON};
use tidejoin_formats::time::{Anchor, Time};
use tidejoin_formats::{TimeSpelling, excerpt, is_any};

use super::InferredColumn;
use super::amounts::{Marks, groups, has_unit};
use super::why_text::{Cause, Likeness};

/// Once this many more strings were not ISO times than were, the column is not one of times.
const MOST_STRAYS: i64 = 100;
/// A column has times or numbers in another spelling if one of this many strings is one. The first may be a note.
const SAMPLES: i64 = 3;

static PLAIN: LazyLock<TimeSpelling> = LazyLock::new(TimeSpelling::default);

/// The kinds of value that a column has shown.
#[derive(Clone, Default)]
pub(super) struct Seen {
    integers: bool,
    quoted_integers: bool,
    /// Whether every JSON string that is not empty holds a number, and is no code. `None` before the first.
    quoted_numbers: Option<bool>,
    /// Whole numbers that a double cannot hold.
    wide_integers: bool,
    doubles: bool,
    /// JSON numbers that a double cannot hold.
    long_numbers: bool,
    /// Numbers that are not JSON, such as `007`.
    odd_numbers: bool,
    /// Digits that would lose something as a number, such as `007`, `+4420`, `12e4567` or thirty in a row.
    codes: bool,
    /// Numbers with a point or an exponent.
    fractions: bool,
    /// Whether any of those cannot be a whole number in groups, as `1.200` can. And the first that can.
    sure_fractions: bool,
    first_grouped: Option<String>,
    /// Numbers such as `4.11111E+15`.
    rounded_numbers: bool,
    /// `NaN` and `inf`, in any case.
    infinities: bool,
    /// Digits with a comma among them, such as `9,50` or `1,000.5`.
    commas: bool,
    marks: Marks,
    /// Numbers below zero, which no code is.
    negatives: bool,
    booleans: bool,
    /// `True` and `FALSE`.
    odd_booleans: bool,
    dates: bool,
    times: Times,
    text: bool,
    nested: bool,
    /// How many more values were numbers than were text, and the first that was text.
    lead: i64,
    first_text: Option<String>,
    null_word: Option<String>,
    /// The same for ISO times among the strings.
    time_lead: i64,
    first_non_time: Option<String>,
    other_spelling: Option<(Likeness, String)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Times {
    pub count: u64,
    /// How many times have an offset. `walls` counts those that have none and are not numbers.
    pub zoned: u64,
    pub walls: u64,
    /// Whether any has an offset other than that of UTC.
    pub is_local: bool,
    /// The finest unit that any needs, from 0 for milliseconds to 2 for nanoseconds.
    fineness: usize,
    outside_nanos: bool,
}

impl Times {
    pub fn see(&mut self, time: Time) {
        self.count += 1;
        self.zoned += u64::from(matches!(time.anchor, Anchor::Offset(_)));
        self.walls += u64::from(time.anchor == Anchor::Wall);
        self.is_local |= matches!(time.anchor, Anchor::Offset(offset) if offset != 0);
        let fineness = usize::from(!time.nanos.is_multiple_of(1_000_000))
            + usize::from(!time.nanos.is_multiple_of(1_000));
        self.fineness = self.fineness.max(fineness);
        self.outside_nanos |= time.count(TimeUnit::Nanosecond).is_none();
    }

    /// Whether some need nanoseconds, and some are too far off for those.
    fn is_beyond_one_type(self) -> bool {
        self.fineness == 2 && self.outside_nanos
    }

    pub fn data_type(self) -> DataType {
        let unit =
            [TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond][self.fineness];
        DataType::Timestamp(unit, (self.zoned > 0).then(|| "UTC".into()))
    }
}

/// A whole number that prints as it is written.
fn plain_integer(value: &[u8]) -> Option<i64> {
    let digits = value.strip_prefix(b"-").unwrap_or(value);
    let is_plain = matches!(digits, [b'1'..=b'9', ..]) || value == b"0";
    is_plain.then(|| lexical_core::parse(value).ok()).flatten()
}

/// How much a word speaks for a column being text. One that stands for a missing value does not.
fn weight(word: &[u8]) -> i64 {
    i64::from(!tidejoin_formats::is_null_word(word))
}

impl Seen {
    pub fn see_bare(&mut self, value: &[u8]) {
        self.lead += 1;
        self.negatives |= matches!(value, [b'-', b'0'..=b'9', ..]);
        if let Some(integer) = plain_integer(value) {
            self.integers = true;
            self.wide_integers |= integer.unsigned_abs() > 1 << 53;
        } else if matches!(value, b"true" | b"false") {
            self.booleans = true;
            self.see_stray(value);
        } else if let Ok(double) = lexical_core::parse::<f64>(value.trim_ascii())
            && value.iter().any(u8::is_ascii_digit)
        {
            let is_json = value == value.trim_ascii()
                && serde_json::from_slice::<serde::de::IgnoredAny>(value).is_ok();
            let is_short = value.len() <= 15
                && (double.is_normal() || !value.iter().any(|byte| matches!(byte, b'1'..=b'9')));
            let is_exact = is_short || double.to_string().as_bytes() == value;
            self.doubles |= is_json && is_exact;
            self.long_numbers |= is_json && !is_exact;
            self.odd_numbers |= !is_json;
            let bare = value.trim_ascii();
            let digits = bare.strip_prefix(b"-").unwrap_or(bare);
            let is_whole = digits.iter().all(|byte| byte.is_ascii_digit() || *byte == b'+');
            self.fractions |= !is_whole;
            if !is_whole && !self.sure_fractions {
                self.sure_fractions = groups(bare, b'.') == 0;
                self.first_grouped.get_or_insert_with(|| excerpt(bare));
            }
            self.rounded_numbers |= matches!(value, [.., b'E', b'+', _, _]);
            self.codes |= matches!(digits, [b'0', b'0'..=b'9', ..])
                || double.is_infinite()
                || (is_whole && digits != b"0" && plain_integer(bare).is_none());
        } else if is_any(value, &["true", "false"]) {
            self.odd_booleans = true;
            self.see_stray(value);
        } else if is_any(value, &["nan", "inf", "-inf", "infinity", "-infinity"]) {
            self.infinities = true;
            if is_any(value, &["nan"]) {
                self.see_null_word(value);
            }
        } else {
            self.see_string(value);
            let has_comma = value.iter().all(|byte| b"0123456789,.-".contains(byte))
                && value.contains(&b',')
                && value.last().is_some_and(u8::is_ascii_digit);
            self.commas |= has_comma;
            self.lead -= if has_comma { 0 } else { 1 + weight(value) };
            self.first_text.get_or_insert_with(|| excerpt(value));
        }
    }

    /// Notes that a value which has been counted as a number is none.
    fn see_stray(&mut self, value: &[u8]) {
        self.lead -= 2;
        self.first_text.get_or_insert_with(|| excerpt(value));
    }

    fn see_null_word(&mut self, word: &[u8]) {
        self.null_word.get_or_insert_with(|| String::from_utf8_lossy(word).into());
    }

    fn see_string(&mut self, value: &[u8]) {
        let could_be_time =
            self.time_lead > -MOST_STRAYS && value.len() >= 10 && value[0].is_ascii_digit();
        self.time_lead += 1;
        match could_be_time.then(|| PLAIN.parse(value).ok()).flatten() {
            Some(time) if value.len() > 10 => self.times.see(time),
            Some(_) if value[4] == b'-' => self.dates = true,
            _ => self.see_non_time(value),
        }
    }

    fn see_non_time(&mut self, value: &[u8]) {
        let weight = weight(value);
        (self.text, self.time_lead) = (true, self.time_lead - 1 - weight);
        self.first_non_time.get_or_insert_with(|| excerpt(value));
        self.marks.see(value);
        if weight == 0 {
            self.see_null_word(value);
        }
        if (-SAMPLES..0).contains(&self.time_lead) && self.other_spelling.is_none() {
            self.other_spelling = Likeness::of(value).map(|like| (like, excerpt(value)));
        }
    }

    pub fn see_json(&mut self, value: &[u8]) {
        match value {
            [b'"', string @ .., b'"'] => {
                self.quoted_integers |= plain_integer(string).is_some();
                if self.quoted_numbers != Some(false) && !string.is_empty() {
                    let mut bare = Self::default();
                    bare.see_bare(string);
                    self.quoted_numbers =
                        Some(bare.query_type().is_numeric() && !bare.wide_integers);
                }
                self.see_string(string);
                self.lead -= weight(string);
                self.first_text.get_or_insert_with(|| excerpt(string));
            }
            [b'{' | b'[', ..] => {
                (self.nested, self.lead) = (true, self.lead + 1);
                self.see_stray(value);
            }
            b"NaN" | b"Infinity" | b"-Infinity" => (self.doubles, self.fractions) = (true, true),
            _ => self.see_bare(value),
        }
    }

    /// The assumption for a column of which only the start is known: any value may follow.
    pub fn anything(is_json: bool) -> Self {
        Self { text: true, nested: is_json, ..Self::default() }
    }

    /// The type in which a query computes with the values. It need not keep how they were spelled.
    fn query_type(&self) -> DataType {
        let numbers = self.integers || self.doubles || self.long_numbers || self.odd_numbers;
        let is_zoned_alike =
            self.times.zoned == 0 || (self.times.zoned == self.times.count && !self.dates);
        match (
            numbers || self.infinities,
            self.booleans || self.odd_booleans,
            self.dates || self.times.count > 0,
        ) {
            _ if self.text || self.nested || self.codes => DataType::Utf8,
            (true, false, false) if !self.fractions && !self.infinities => DataType::Int64,
            (true, false, false) if numbers && !self.wide_integers => DataType::Float64,
            (false, true, false) => DataType::Boolean,
            (false, false, true) if self.times.count == 0 => DataType::Date32,
            (false, false, true) if is_zoned_alike && !self.times.is_beyond_one_type() => {
                self.times.data_type()
            }
            _ => DataType::Utf8,
        }
    }

    /// Whether a query would read the values as anything but text.
    pub fn has_type(&self) -> bool {
        self.query_type() != DataType::Utf8
    }

    pub fn has_decimal_commas(&self) -> bool {
        self.marks.has_decimal_commas()
    }

    /// For a file that has decimal commas elsewhere, a warning if the points of this column may group digits.
    pub fn doubt_points(&self, name: &str) -> Option<String> {
        let example =
            self.first_grouped.as_ref().filter(|_| !self.sure_fractions && self.has_type())?;
        Some(format!(
            "the column {name} has numbers such as {example}, which are read as fractions, though another column has decimal commas. \
             If its points group digits, declare it as a STRING, and read it with CAST(replace(\"{name}\", '.', '') AS BIGINT)"
        ))
    }

    fn why_text(&self, has_numbers: bool) -> Option<Cause<'_>> {
        let (are_zoned, has_commas) = (self.times.zoned > 0, self.commas);
        let has_times = self.times.count > 0 || self.dates;
        Some(match (&self.first_text, &self.first_non_time) {
            _ if self.quoted_numbers == Some(true) && !self.nested => Cause::QuotedNumbers,
            (Some(stray), _) if (has_numbers || has_commas) && self.lead >= 0 => {
                Cause::AmongNumbers { stray, marks: self.marks }
            }
            _ if self.nested || self.has_type() => return None,
            (None, _) if self.codes && self.negatives => Cause::Signs,
            (None, _) if self.fractions && self.wide_integers => Cause::WideIntegers,
            (_, Some(stray)) if has_times && self.time_lead >= 0 => {
                Cause::AmongTimes { stray, are_zoned }
            }
            (_, Some(_)) => {
                let (like, example) = self.other_spelling.as_ref()?;
                Cause::Spelling { example, like: *like, marks: self.marks }
            }
            _ if self.time_lead == 0 => return None,
            _ if self.times.is_beyond_one_type() => Cause::BeyondNanos { are_zoned },
            _ if has_numbers || self.odd_numbers => {
                Cause::AmongTimes { stray: "a number", are_zoned }
            }
            _ => are_zoned.then_some(Cause::SomeOffsets)?,
        })
    }

    /// The causes that are too common to warn of.
    fn why_no_number(&self, value_type: &DataType) -> Option<Cause<'_>> {
        match &self.first_text {
            _ if self.has_type() => None,
            _ if value_type.is_null() => Some(Cause::NoValues),
            None => self.codes.then_some(Cause::Codes),
            Some(example) => has_unit(example).then_some(Cause::Units { example }),
        }
    }

    pub fn column(&self, name: &str, is_json: bool) -> InferredColumn {
        let text = self.text || self.dates || self.infinities || self.odd_booleans;
        let fractions = self.doubles || self.long_numbers;
        let numbers = self.integers || fractions;
        let strings = text || self.odd_numbers || self.times.count > 0;
        let times_fit = !(text || self.odd_numbers || self.times.outside_nanos)
            && [0, self.times.count].contains(&self.times.zoned);
        let value_type = match (numbers, self.booleans, strings, self.nested) {
            (false, false, false, false) => DataType::Null,
            (true, false, false, false) if !fractions => DataType::Int64,
            (true, false, false, false) if !self.long_numbers && !self.wide_integers => {
                DataType::Float64
            }
            (false, true, false, false) => DataType::Boolean,
            (false, false, true, false) if times_fit => self.times.data_type(),
            _ => DataType::Utf8,
        };
        let mut notes = HashMap::new();
        let is_literal = if is_json {
            numbers || self.booleans || self.nested
        } else {
            matches!(value_type, DataType::Float64)
        };
        let read_as = if matches!(value_type, DataType::Int64 | DataType::Boolean) {
            value_type.clone()
        } else {
            notes.extend(is_literal.then(|| (HOLDS_JSON.to_owned(), String::new())));
            let fits = !matches!(value_type, DataType::Null | DataType::Utf8);
            notes.extend(fits.then(|| (FITS.to_owned(), value_type.to_string())));
            DataType::Utf8
        };
        let field = Field::new(name, read_as, true).with_metadata(notes);
        let cause = self.why_text(numbers).or_else(|| self.why_no_number(&value_type));
        InferredColumn {
            field,
            path: Vec::new(),
            query_type: self.query_type(),
            needs_pattern: matches!(cause, Some(Cause::Spelling { like: Likeness::Date, .. })),
            has_amounts_as_text: match cause {
                Some(Cause::AmongNumbers { .. }) => self.fractions || self.commas,
                _ => matches!(cause, Some(Cause::Spelling { like: Likeness::Amount, .. })),
            },
            why_text: cause.map(|cause| cause.explain(name)),
            has_event_times: matches!(value_type, DataType::Timestamp(..)),
            value_type,
            has_integers: self.integers || self.quoted_integers,
            has_other_numbers: self.doubles || self.odd_numbers,
            has_wide_integers: self.wide_integers,
            has_huge_integers: false,
            has_rounded_numbers: self.rounded_numbers,
            has_nested_json: self.nested,
            null_word: self.null_word.clone(),
        }
    }
}
