//! Finds the columns of files, their types and their disorder, by reading them whole.
//!
//! So no later row can contradict a type. And no value changes: a column is read as whole numbers
//! only if each prints as it was typed. Any other stays text, with a note of what its values are,
//! for the output formats that have types.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use arrow::datatypes::{DataType, Field, TimeUnit};
use tidejoin_operators::{Error, EventTime, Result};

use crate::marks::{FITS, HOLDS_JSON};
use crate::source::{Contents, Disorder, Piece, Raw, locate, misfit, open_parquet};
use crate::text::blocks::{Blocks, last_break};
use crate::text::csv::Dialect;
use crate::text::header::read_header;
use crate::text::{MOST_COLUMNS, Span, json};
use crate::{Format, Layout, Pipe, TimeSpelling, find_name};

/// What inference found in one column.
#[derive(Clone, Debug)]
pub struct InferredColumn {
    /// Its name, and how to read it without changing a value.
    pub field: Field,
    /// The type of its values: `Null` if it has none, `Utf8` if they have none in common.
    pub value_type: DataType,
    /// Whether any value may be a whole number as it would be printed.
    pub has_integers: bool,
    /// Whether any value is a number spelled in another way, such as `007` or `7.0`.
    pub has_other_numbers: bool,
    /// Whether any value is a whole number that a double cannot hold.
    pub has_wide_integers: bool,
}

/// What inference found in a table.
#[derive(Clone, Debug)]
pub struct Inferred {
    /// The columns, in the order of the files.
    pub columns: Vec<InferredColumn>,
    /// The type that holds the event times exactly.
    pub time_type: DataType,
    /// The least delay with which no row is late, unless the format is not read for inference.
    pub disorder: Option<i64>,
}

/// The kinds of value that a column has shown.
#[derive(Clone, Copy, Default)]
struct Seen {
    integers: bool,
    quoted_integers: bool,
    /// Whole numbers that a double cannot hold.
    wide_integers: bool,
    doubles: bool,
    /// JSON numbers that a double cannot hold.
    long_numbers: bool,
    /// Numbers that are not JSON, such as `007`.
    odd_numbers: bool,
    booleans: bool,
    times: Times,
    text: bool,
    nested: bool,
}

#[derive(Clone, Copy, Default)]
struct Times {
    count: u64,
    zoned: u64,
    /// The finest unit that any needs, from 0 for milliseconds to 2 for nanoseconds.
    fineness: usize,
    outside_nanos: bool,
}

impl Times {
    fn see(&mut self, time: crate::text::time::Time) {
        self.count += 1;
        self.zoned += u64::from(time.is_zoned);
        let fineness = usize::from(!time.nanos.is_multiple_of(1_000_000))
            + usize::from(!time.nanos.is_multiple_of(1_000));
        self.fineness = self.fineness.max(fineness);
        self.outside_nanos |= time.count(TimeUnit::Nanosecond).is_none();
    }

    fn data_type(self) -> DataType {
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

impl Seen {
    fn see_bare(&mut self, value: &[u8]) {
        if let Some(integer) = plain_integer(value) {
            self.integers = true;
            self.wide_integers |= integer.unsigned_abs() > 1 << 53;
        } else if matches!(value, b"true" | b"false") {
            self.booleans = true;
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
        } else {
            self.see_string(value);
        }
    }

    fn see_string(&mut self, value: &[u8]) {
        let could_be_time = !self.text && value.len() > 10 && value[0].is_ascii_digit();
        match could_be_time.then(|| TimeSpelling::Plain.parse(value)).flatten() {
            Some(time) => self.times.see(time),
            None => self.text = true,
        }
    }

    fn see_json(&mut self, value: &[u8]) {
        match value {
            [b'"', string @ .., b'"'] => {
                self.quoted_integers |= plain_integer(string).is_some();
                self.see_string(string);
            }
            [b'{' | b'[', ..] => self.nested = true,
            _ => self.see_bare(value),
        }
    }

    fn column(self, name: &str, is_json: bool) -> InferredColumn {
        let fractions = self.doubles || self.long_numbers;
        let numbers = self.integers || fractions;
        let strings = self.text || self.odd_numbers || self.times.count > 0;
        let times_fit = !(self.text || self.odd_numbers || self.times.outside_nanos)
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
        InferredColumn {
            field,
            value_type,
            has_integers: self.integers || self.quoted_integers,
            has_other_numbers: self.doubles || self.odd_numbers,
            has_wide_integers: self.wide_integers,
        }
    }
}

/// The names of a text file's columns.
fn column_names(path: &Path, layout: &Layout) -> Result<Vec<String>> {
    let mut blocks = Blocks::open(path, layout)?;
    if layout.format != Format::Json {
        return read_header(&mut blocks, layout);
    }
    let (mut names, mut known) = (Vec::new(), std::collections::HashSet::new());
    while let Some(block) = blocks.next()? {
        for (_, _, line) in json::lines(&block) {
            // A line that is not an object is reported by the pass after this one.
            let _ = json::members(line, |_, key, _| {
                if names.len() <= MOST_COLUMNS
                    && !known.contains(key)
                    && known.insert(key.to_owned())
                {
                    names.push(key.to_owned());
                }
            });
        }
        if names.len() > MOST_COLUMNS {
            return Err(Error::failed(format!(
                "there are more than {MOST_COLUMNS} different keys, the limit on columns"
            )));
        }
    }
    Ok(names)
}

/// What the files of a table have shown so far.
struct Survey<'a> {
    layout: &'a Layout,
    names: Vec<String>,
    seen: Vec<Seen>,
    time_column: Option<usize>,
    spelling: &'a TimeSpelling,
    times: Times,
    disorder: i64,
}

impl Survey<'_> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let is_json = self.layout.format == Format::Json;
        let mut contents = Contents::open(path, self.layout, self.names.clone(), None)
            .map_err(|error| error.at(path.display()))?;
        let mut disorder = Disorder::default();
        while let Some(Piece::Text(block, splitter)) =
            contents.next().map_err(|error| error.at(path.display()))?
        {
            let mut cells = splitter.split(block);
            let text_of =
                |column| if let Raw::Text { cells, .. } = column { cells } else { Vec::new() };
            let mut columns: Vec<_> =
                std::mem::take(&mut cells.columns).into_iter().map(text_of).collect();
            let fail = |row: usize, problem: &str| {
                let unit = self.layout.format.unit_of(path);
                Error::failed(problem).at(format!(
                    "{}, {unit} {}",
                    path.display(),
                    cells.offsets[row]
                ))
            };
            if let Some(fault) = cells.faults.first() {
                return Err(fail(fault.row, &fault.problem));
            }
            for (seen, column) in self.seen.iter_mut().zip(&columns) {
                let values = column.iter().filter_map(|cell| cell.of(&cells.text));
                values.for_each(
                    |value| if is_json { seen.see_json(value) } else { seen.see_bare(value) },
                );
            }
            let Some(column) = self.time_column else { continue };
            let times: &mut [Span] = &mut columns[column];
            if is_json {
                json::unquote(&mut cells.text, times);
            }
            for (row, cell) in times.iter().enumerate() {
                let value = cell.of(&cells.text).unwrap_or_default().trim_ascii();
                let Some(time) = self.spelling.parse(value) else {
                    let field = Field::new(&self.names[column], self.times.data_type(), true);
                    return Err(fail(row, &misfit(&field, value, self.layout.time_remedy)));
                };
                self.times.see(time);
                time.count(TimeUnit::Nanosecond)
                    .into_iter()
                    .for_each(|nanos| disorder.see(EventTime(nanos)));
            }
        }
        self.disorder = self.disorder.max(disorder.worst);
        Ok(())
    }
}

/// Infers a table whose event time is the column `time`.
pub fn infer(
    files: &[PathBuf],
    layout: &Layout,
    time: &str,
    spelling: &TimeSpelling,
) -> Result<Inferred> {
    let Some(first) = files.first() else {
        return Err(Error::invalid("there are no files, so the columns are not known"));
    };
    if layout.format == Format::Parquet {
        let read = |path: &PathBuf| {
            from_parquet(path, layout, time).map_err(|error| error.at(path.display()))
        };
        let inferred = read(first)?;
        for path in &files[1..] {
            let other = read(path)?;
            let is_alike = |own: &&InferredColumn| {
                other.columns.iter().any(|column| column.field == own.field)
            };
            if let Some(InferredColumn { field, .. }) =
                inferred.columns.iter().find(|own| !is_alike(own))
            {
                let (name, first) = (field.name(), first.display());
                let problem = format!(
                    "column {name} is not as in {first}. Write a job that declares its type"
                );
                return Err(Error::invalid(problem).at(path.display()));
            }
        }
        return Ok(inferred);
    }
    let (mut names, mut known) = (Vec::new(), std::collections::HashSet::new());
    for path in files {
        let found = column_names(path, layout).map_err(|error| error.at(path.display()))?;
        let folded = |name: &String| name.trim().to_lowercase();
        let new = Vec::from_iter(found.into_iter().filter(|name| !known.contains(&folded(name))));
        known.extend(new.iter().map(folded));
        names.extend(new);
    }
    let (seen, time_column) = (vec![Seen::default(); names.len()], find_name(&names, time));
    let mut survey =
        Survey { layout, names, seen, time_column, spelling, times: Times::default(), disorder: 0 };
    files.iter().try_for_each(|path| survey.read(path))?;
    if survey.names.is_empty() {
        // An empty file has no rows, so it may as well have just the columns that the join needs.
        survey.names.clone_from(&layout.required);
        survey.seen.resize(survey.names.len(), Seen::default());
    }
    locate(&survey.names, &layout.required).map_err(|error| error.at(first.display()))?;
    let columns = survey.seen.iter().zip(&survey.names);
    let columns =
        columns.map(|(seen, name)| seen.column(name, layout.format == Format::Json)).collect();
    Ok(Inferred { columns, time_type: survey.times.data_type(), disorder: Some(survey.disorder) })
}

/// Infers a table from the first rows of a pipe. Unless those are all, a later row may have any
/// value, so only the columns that the layout requires get a type.
pub fn infer_sample(
    pipe: &Pipe,
    name: &Path,
    layout: &Layout,
    time: &str,
    spelling: &TimeSpelling,
) -> Result<Inferred> {
    let length = if pipe.has_ended {
        pipe.sample.len()
    } else {
        let dialect = (layout.format != Format::Json).then_some(Dialect::new(b','));
        last_break(dialect, &pipe.sample).map_or(0, |at| at + 1)
    };
    let file = tempfile::NamedTempFile::new().map_err(Error::failed)?;
    std::fs::write(&file, &pipe.sample[..length]).map_err(Error::failed)?;
    let mut inferred = infer(&[file.path().into()], layout, time, spelling).map_err(|error| {
        let message = error
            .to_string()
            .replace(&file.path().display().to_string(), &name.display().to_string());
        Error::new(error.kind(), message)
    })?;
    if let (DataType::Timestamp(unit, _), false) = (&mut inferred.time_type, pipe.has_ended) {
        *unit = TimeUnit::Nanosecond;
        let is_json = layout.format == Format::Json;
        for column in inferred
            .columns
            .iter_mut()
            .filter(|column| find_name(&layout.required, column.field.name()).is_none())
        {
            *column = Seen { text: true, nested: is_json, ..Seen::default() }
                .column(column.field.name(), is_json);
        }
    }
    Ok(inferred)
}

fn from_parquet(path: &Path, layout: &Layout, time: &str) -> Result<Inferred> {
    let schema = open_parquet(path)?.schema().clone();
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
    locate(&names, &layout.required)?;
    let column = |field: &Field| {
        let value_type = match field.data_type() {
            DataType::Dictionary(_, values) => values,
            DataType::Date64 => &DataType::Date32,
            other => other,
        };
        let value_type = if value_type.is_string() { DataType::Utf8 } else { value_type.clone() };
        let field = Field::new(field.name(), value_type.clone(), true);
        InferredColumn {
            field,
            value_type,
            has_integers: true,
            has_other_numbers: false,
            has_wide_integers: false,
        }
    };
    let time_type = match find_name(&names, time).map(|place| schema.field(place).data_type()) {
        Some(timestamp @ DataType::Timestamp(..)) => timestamp.clone(),
        _ => DataType::Timestamp(TimeUnit::Nanosecond, None),
    };
    Ok(Inferred {
        columns: schema.fields().iter().map(|field| column(field)).collect(),
        time_type,
        disorder: None,
    })
}
