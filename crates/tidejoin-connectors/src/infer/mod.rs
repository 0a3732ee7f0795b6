//! Infers the columns of files and their types. Text files are read in full, so no later row can
//! contradict a type. This also measures how far their event times are out of order.
//!
//! Inference never changes a value: a column is read as whole numbers only if each prints as it was
//! typed. Any other column stays text, with a note of what its values are for the output formats
//! that have types.

mod amounts;
mod batches;
mod doubtful_header;
mod names;
mod parquet;
mod seen;
mod text;
mod typed;
mod why_text;
mod widen;

use std::path::{Path, PathBuf};

use arrow::datatypes::{DataType, Field, TimeUnit};
use seen::{Seen, Times};
use tidejoin_formats::text::blocks::last_break;
use tidejoin_formats::text::csv::Dialect;
use tidejoin_formats::time::Unfit;
use tidejoin_formats::{DataFrame, Form, Format, Layout, TimeSpelling, find_name};
use tidejoin_operators::{Error, Result};

use self::why_text::Cause;
pub use self::why_text::WhyText;
use crate::Pipe;
use crate::paths::{below_root, folder_columns, root_of};
use crate::source::no_column;

/// What inference found in one column, or in a part of one.
#[derive(Clone, Debug)]
pub struct InferredColumn {
    /// The column's name, and a type that reads it without changing a value.
    pub field: Field,
    /// The path of nested members, if this is a part of a column.
    pub path: Vec<String>,
    /// The type of the values: `Null` if there are none, `Utf8` if they have no type in common.
    pub value_type: DataType,
    /// The type that SQL gives it. In a text file, that also takes dates, and numbers such as `.50`.
    pub query_type: DataType,
    /// If it is text that looks like numbers or times, or numbers that may be misread, what to tell whoever computes with it.
    pub why_text: Option<WhyText>,
    /// Whether `why_text` is of times that only a pattern can read.
    pub needs_pattern: bool,
    /// Whether its values are timestamps that all fit in 64 bits of nanoseconds.
    pub has_event_times: bool,
    /// Whether any value may be a whole number as it would be printed.
    pub has_integers: bool,
    /// Whether any value is a number spelled in another way, such as `007` or `7.0`.
    pub has_other_numbers: bool,
    /// Whether it is text, though its values look like numbers that may have fractions, as `19,90` does.
    pub has_amounts_as_text: bool,
    /// Whether any value is a whole number that a double cannot hold.
    pub has_wide_integers: bool,
    /// Whether any value may be a whole number that a `BIGINT` cannot hold.
    pub has_huge_integers: bool,
    /// Whether any value is a number such as `4.11111E+15`, which a spreadsheet makes of a long one.
    pub has_rounded_numbers: bool,
    /// Whether any value is a JSON object or array, which is kept as text.
    pub has_nested_json: bool,
    /// The first of its values that some tools write for null, such as `NULL` or `\N`.
    pub null_word: Option<String>,
}

/// What inference found in a table.
#[derive(Clone, Debug)]
pub struct Inferred {
    /// The columns, in the order of the files, and then the parts that the layout requires.
    pub columns: Vec<InferredColumn>,
    /// For each column that the layout requires, its index in `columns`.
    pub required: Vec<usize>,
    /// The type that holds the event times exactly.
    pub time_type: DataType,
    /// How the event times are written.
    pub spelling: TimeSpelling,
    /// Whether some event times have no zone.
    pub has_wall_times: bool,
    /// Whether some event times are in a zone other than UTC.
    pub has_local_times: bool,
    /// The least delay with which no row is late, unless the format is not read for inference.
    pub disorder: Option<i64>,
}

/// What to infer. The first column that the layout requires, if any, is the event time.
pub struct Inference<'a> {
    /// The table's path.
    pub path: &'a Path,
    /// How the table's files are written.
    pub layout: &'a Layout,
    /// How the event time is written.
    pub spelling: &'a TimeSpelling,
    /// Whether a row may have no event time.
    pub takes_null_times: bool,
    /// Whether a record that cannot be split into its fields is passed over, since the job will set it aside.
    pub skips_faults: bool,
    /// Whether to infer exactly as the first release did, since its checkpoints hold rows of those
    /// types.
    pub is_as_first_released: bool,
}

/// A column's name, and a path of nested members in it.
type Part = (String, Vec<String>);

/// The event times of a table, as far as they have been read.
struct EventTimes {
    spelling: TimeSpelling,
    seen: Times,
}

impl EventTimes {
    /// Parses an event time into nanoseconds, if it fits. The first value decides whether the times
    /// have dates or are durations.
    fn see(&mut self, value: &[u8]) -> Result<Option<i64>, Unfit> {
        let mut time = self.spelling.parse(value);
        if time.is_err() && self.seen.count == 0 && matches!(self.spelling.form, Form::Plain) {
            let elapsed = TimeSpelling::default().with_form(Form::Elapsed);
            if let Ok(own) = elapsed.parse(value) {
                (time, self.spelling) = (Ok(own), elapsed);
            }
        }
        self.seen.see(time?);
        Ok(self.spelling.clock.instant(time?)?.count(TimeUnit::Nanosecond))
    }

    fn inferred(
        self,
        columns: Vec<InferredColumn>,
        required: Vec<usize>,
        mut time_type: DataType,
    ) -> Inferred {
        let Self { spelling, seen } = self;
        if let DataType::Timestamp(_, zone) = &mut time_type
            && !spelling.clock.zone.is_utc()
            && (zone.is_none() || seen.walls > 0)
        {
            *zone = Some(spelling.clock.zone.name());
        }
        let has_local_times = seen.is_local || !tidejoin_columnar::Zone::of(&time_type).is_utc();
        let has_wall_times = seen.walls > 0;
        Inferred {
            columns,
            required,
            time_type,
            spelling,
            has_wall_times,
            has_local_times,
            disorder: None,
        }
    }
}

impl Inference<'_> {
    /// Infers a table of files.
    pub fn of_files(&self, files: &[PathBuf]) -> Result<Inferred> {
        let mut named = files.iter().filter_map(|file| Some((file, Format::of(file)?.extension())));
        if let Some((first, own)) = named.next()
            && let Some((other, _)) = named.find(|(_, format)| *format != own)
        {
            let name = first.file_name().unwrap_or_default().to_string_lossy();
            let dots = name.rmatch_indices('.').nth(Format::is_compressed(first).into());
            return Err(Error::invalid(format!(
                "{} and {} are of two formats, and a table has one. Name its files with a glob, such as {}",
                first.display(),
                other.display(),
                root_of(self.path)
                    .join(format!("*{}", &name[dots.map_or(0, |(at, _)| at)..]))
                    .display()
            )));
        }
        match self.layout.format {
            _ if files.is_empty() => {
                Err(Error::invalid("there are no files, so the columns are not known"))
            }
            format if format.is_typed() => self.of_typed(files),
            _ => self.of_text(files),
        }
    }

    /// Infers a table from the first rows of a pipe. Unless those are all, a later row may have any
    /// value, so only the columns that the layout requires get a type.
    pub fn of_pipe(&self, pipe: &Pipe) -> Result<Inferred> {
        if self.layout.format.is_typed() {
            let unreadable = || {
                Error::invalid("a pipe must hold CSV, JSON lines or a stream of Arrow IPC. Save it as a file first").at(self.path.display())
            };
            let (schema, batches) = pipe.batches().ok_or_else(unreadable)?;
            let layout = &Layout {
                data_frame: Some(DataFrame { name: String::new(), schema, batches }.into()),
                ..self.layout.clone()
            };
            return Ok(Inferred {
                disorder: None,
                ..Inference { layout, ..*self }.of_typed(&[self.path.into()])?
            });
        }
        let is_json = self.layout.format == Format::Json;
        let length = if pipe.has_ended {
            pipe.sample.len()
        } else {
            last_break((!is_json).then_some(Dialect::of(self.layout, b',')), &pipe.sample)
                .map_or(0, |at| at + 1)
        };
        let file = tempfile::NamedTempFile::new().map_err(Error::failed)?;
        std::fs::write(&file, &pipe.sample[..length]).map_err(Error::failed)?;
        let sample = Inference { path: file.path(), ..*self };
        let mut inferred = sample.of_text(&[file.path().into()]).map_err(|error| {
            let [own, name] = [file.path(), self.path].map(|path| path.display().to_string());
            Error::new(error.kind(), error.to_string().replace(&own, &name))
        })?;
        if let (DataType::Timestamp(unit, _), false) = (&mut inferred.time_type, pipe.has_ended) {
            *unit = TimeUnit::Nanosecond;
            for (at, column) in inferred.columns.iter_mut().enumerate() {
                if !inferred.required.contains(&at) {
                    let (name, own) = (column.field.name(), &column.query_type);
                    let why_text = own.is_numeric().then(|| Cause::Unseen.explain(name));
                    *column = InferredColumn {
                        why_text,
                        ..Seen::anything(is_json).column(name, is_json)
                    };
                }
            }
        }
        Ok(inferred)
    }

    fn event_times(&self) -> EventTimes {
        EventTimes { spelling: self.spelling.clone(), seen: Times::default() }
    }

    /// The columns from a file's `name=value` folders: those below the table's path, and any above
    /// it that the layout requires.
    fn folders(&self, file: &Path) -> Vec<(String, Option<String>)> {
        let below = folder_columns(below_root(&root_of(self.path), file)).len();
        let mut all = folder_columns(file);
        let mut indices = 0..;
        let above = all.len() - below;
        all.retain(|(name, _)| {
            let is_below = indices.next() >= Some(above) && !self.is_as_first_released;
            is_below || find_name(&self.layout.required, name).is_some()
        });
        all
    }

    /// The columns with these names and then the required parts, and the index of each required
    /// one.
    fn parts(&self, names: &[String]) -> Result<(Vec<Part>, Vec<usize>)> {
        let mut parts = Vec::from_iter(names.iter().map(|name| (name.clone(), Vec::new())));
        let required = self.layout.required.iter().map(|wanted| {
            let nested = || {
                let (root, rest) = wanted.rmatch_indices('.').find_map(|(at, _)| {
                    Some((find_name(names, &wanted[..at])?, &wanted[at + 1..]))
                })?;
                parts.push((names[root].clone(), rest.split('.').map(String::from).collect()));
                Some(parts.len() - 1)
            };
            find_name(names, wanted).or_else(nested).ok_or_else(|| no_column(wanted, names))
        });
        let required = required.collect::<Result<_>>()?;
        Ok((parts, required))
    }

    /// The same layout, requiring the whole columns that have the required parts.
    fn layout_for(&self, parts: &[Part], required: &[usize]) -> Layout {
        Layout {
            required: required.iter().map(|at| parts[*at].0.clone()).collect(),
            ..self.layout.clone()
        }
    }
}

fn no_member((name, path): &Part) -> Error {
    Error::invalid(format!(
        "no value of the column {name} has a member '{}'. Check its name",
        path.join(".")
    ))
}
