//! The inputs of `tidejoin join`, as tables.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use tidejoin_connectors::Source;
use tidejoin_connectors::{
    Inference, Inferred, InferredColumn, Pipe, TableOptions, WhyText, is_endless, list_files,
};
use tidejoin_formats::marks::FITS;
use tidejoin_formats::{
    Clock, Form, Format, Pattern, SourceColumn, TimeSpelling, find_encoding, find_zone,
};
use tidejoin_graph::Fingerprint;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{Pace, Table, TableColumn, column_at, is_of_first_release};

use super::JoinCommand;
use super::keys::{KeyReading, as_event_time, common_reading};
use super::times::{TimeKind, end_field, in_nanoseconds, times_or_counts};

/// The indices of a column: as it is shown, and as it is compared.
pub(super) struct Readings {
    pub shown: usize,
    pub compared: usize,
}

pub(super) struct Input {
    pub table: Table,
    pub options: TableOptions,
    /// How many of the table's columns are the file's own. The others are parts or second readings of those.
    pub width: usize,
    pub time: usize,
    /// The time as it is shown.
    pub shown_time: usize,
    /// If its rows are spans, their end as it is shown, and in nanoseconds.
    pub end: Option<Readings>,
    /// What its times are, and then what their ends are, as far as it has any.
    pub time_kinds: Vec<TimeKind>,
    pub keys: Vec<Readings>,
    /// Whether some times have no zone, and whether some have one other than UTC.
    pub has_wall_times: bool,
    pub has_local_times: bool,
    /// For each of the file's own columns that is text but looks like numbers or times, why.
    why_text: Vec<Option<WhyText>>,
    /// For each of those columns that is written as text, the type that it is computed with, if that is another.
    computing_types: Vec<Option<DataType>>,
}

impl Input {
    pub fn shown(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.table.columns[..self.width].iter().map(|column| &column.field).enumerate()
    }

    /// A shown column for SQL to compute with.
    pub fn computed(&self, index: usize) -> Field {
        let mut field = self.table.columns[index].field.clone();
        if let (true, Some(found)) = (field.data_type().is_string(), &self.computing_types[index]) {
            field.metadata_mut().insert(FITS, found.to_string());
        }
        field
    }

    /// Warns of each such text whose name is in `sql`, since that may be why it cannot be planned.
    pub fn warn_of_text_in(&self, sql: &str) {
        let sql = sql.to_lowercase();
        let named = self.shown().filter(|(_, field)| sql.contains(&field.name().to_lowercase()));
        for (index, _) in named {
            self.warn_of_text(0, [index]);
            self.why_text[index]
                .iter()
                .filter(|why| !why.is_warning)
                .for_each(|why| self.warn(why));
        }
    }

    /// Warns of each such text that is computed with. This input's columns start at `first`.
    pub fn warn_of_text(&self, first: usize, used: impl IntoIterator<Item = usize>) {
        let own = used.into_iter().filter_map(|at| {
            let index = at.checked_sub(first)?;
            // The event time is read by its own spelling, and stays text only if it has no date.
            let own = self.table.columns.get(index)?.field.data_type();
            self.why_text.get(index).filter(|_| own.is_string() || own.is_floating())
        });
        own.flatten().filter(|why| why.is_warning).for_each(|why| self.warn(why));
    }

    fn warn(&self, why: &WhyText) {
        tracing::warn!(
            "{}: {}",
            self.options.path.clone().unwrap_or_default().display(),
            why.message
        );
    }
}

fn why_text(column: &InferredColumn) -> Option<WhyText> {
    let is_kept_as_text = column.value_type == DataType::Utf8 && column.query_type.is_numeric();
    let name = column.field.name();
    column.why_text.clone().or_else(|| {
        is_kept_as_text.then(|| WhyText::warning(format!(
            "the column {name} has numbers that would be written back in another way, as .5, +5, NaN or one of 17 digits would. \
             So it is kept as text, and is ordered as text. \
             CAST(\"{name}\" AS DOUBLE) gives the numbers"
        )))
    })
}

/// An input, read through once.
struct Surveyed {
    table: Table,
    options: TableOptions,
    inferred: Inferred,
}

/// A job that resumes keeps the columns that it began with, in the order in which `header` lists them.
fn keep_columns(inferred: &mut Inferred, header: &str, path: &Path) {
    // A name comes again for each second reading of its column, and the first counts.
    let names = super::names_in_header(header).into_iter().enumerate().rev();
    let indices = HashMap::<_, _>::from_iter(names.map(|(index, name)| (name, index)));
    let index_of = |field: &Field| indices.get(field.name()).copied();
    for at in (0..inferred.columns.len()).rev() {
        let InferredColumn { field, path: part, .. } = &inferred.columns[at];
        if part.is_empty() && !inferred.required.contains(&at) && index_of(field).is_none() {
            tracing::warn!(
                "{}: the column {} is new since the job began, so it is left out",
                path.display(),
                field.name()
            );
            inferred.columns.remove(at);
            inferred.required.iter_mut().for_each(|index| *index -= usize::from(*index > at));
        }
    }
    let mut order = Vec::from_iter(std::mem::take(&mut inferred.columns).into_iter().enumerate());
    order.sort_by_key(|(_, column)| {
        index_of(&column.field).filter(|_| column.path.is_empty()).unwrap_or(usize::MAX)
    });
    for index in &mut inferred.required {
        *index = order.iter().position(|(old, _)| old == index).unwrap_or(*index);
    }
    inferred.columns = order.into_iter().map(|(_, column)| column).collect();
}

impl JoinCommand {
    fn spelling(&self, side: usize) -> Result<TimeSpelling> {
        let form = match (self.time_unit.as_ref().map(|units| &*units[side]), &self.time_format) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "give either --time-unit or --time-format, not both. If one input has numbers and the \
                     other a pattern, write a job, with TO_TIMESTAMP_LTZ for one and TO_TIMESTAMP for the other",
                ));
            }
            (Some("s"), _) => Form::Epoch(TimeUnit::Second),
            (Some("ms"), _) => Form::Epoch(TimeUnit::Millisecond),
            (Some("us"), _) => Form::Epoch(TimeUnit::Microsecond),
            (Some(_), _) => Form::Epoch(TimeUnit::Nanosecond),
            (None, Some(pattern)) => Form::PatternsOrPlain(vec![
                Pattern::new(pattern, 1900).map_err(|error| error.at("--time-format"))?,
            ]),
            (None, None) => Form::Plain,
        };
        let utc = Clock { ambiguous: self.ambiguous, ..Clock::default() };
        Ok(TimeSpelling { form, clock: self.clock(side)?.unwrap_or(utc) })
    }

    /// That of a side's times with no zone, if their zone is given.
    pub(super) fn clock(&self, side: usize) -> Result<Option<Clock>> {
        let zone = self.time_zone.as_ref().map(|zones| find_zone(&zones[side])).transpose();
        let zone = zone.map_err(|error| error.at(self.terms().zone))?;
        Ok(zone.map(|zone| Clock { zone, ambiguous: self.ambiguous }))
    }

    /// Dates among times are not ordered as their text is. Dates alone are, but as text they would be read in
    /// the zone of whichever time they meet.
    fn time_type_of(&self, column: &InferredColumn) -> Option<DataType> {
        let has_two_zones = self.time_zone.as_ref().is_some_and(|[left, right]| left != right);
        Some(column.query_type.clone()).filter(|of| match of {
            DataType::Date32 => has_two_zones,
            other => other.is_temporal(),
        })
    }

    fn sample(&self, path: &Path) -> Result<Arc<Pipe>> {
        let problem = if self.caller.is_some() {
            "a pipe cannot be an input. Read it into a frame first"
        } else if self.delay.is_none() {
            "the disorder of a pipe cannot be measured beforehand. Give --delay, such as --delay 5s"
        } else if self.inputs.iter().filter(|input| *input == path).count() > 1 {
            "a pipe can be only one of the inputs"
        } else if self.is_clustered {
            "only one process can infer the columns of a pipe. Write a job that declares them"
        } else {
            return Pipe::sampled(path).map(Arc::new);
        };
        Err(Error::invalid(problem).at(path.display()))
    }

    fn survey(&self, index: usize, path: &Path, saved: Option<&Fingerprint>) -> Result<Surveyed> {
        let is_as_first_released = is_of_first_release(saved);
        let spelling = &self.spelling(index.min(1))?;
        let data_frame = self.caller.as_ref().and_then(|caller| match &caller.sources[index] {
            Source::InMemory(rows) => Some(Arc::clone(rows)),
            Source::Path(_) => None,
        });
        let is_pipe = data_frame.is_none() && is_endless(path);
        let (pipe, side) = (is_pipe.then(|| self.sample(path)).transpose()?, index.min(1));
        let files =
            if is_pipe || data_frame.is_some() { vec![path.into()] } else { list_files(path)? };
        let unknown = || {
            let problem = match files.is_empty() {
                true => "it has no files to infer the columns from. Put one there, or write a job that declares them".into(),
                false => format!("its name does not give its format. End it in {}", Format::EXTENSIONS),
            };
            Error::invalid(problem).at(path.display())
        };
        let sniffed = pipe.as_ref().map(|pipe| pipe.format());
        let format = files.first().and_then(|file| Format::of(file)).or(sniffed);
        let format = data_frame.as_ref().map(|_| Format::Parquet).or(format).ok_or_else(unknown)?;
        let name = match index {
            0 => "left".into(),
            1 => "right".into(),
            _ => format!("right{index}"),
        };
        let encoding = self.encoding.as_ref().map_or(Ok(None), |names| find_encoding(&names[side]));
        let encoding =
            encoding.map_err(|error| error.at("--encoding"))?.filter(|_| !format.is_typed());
        let options = TableOptions {
            opened: pipe.clone(),
            encoding,
            cancel: self.caller.as_ref().map(|caller| caller.cancel.clone()).unwrap_or_default(),
            ..data_frame
                .map_or_else(|| TableOptions::files(path.into(), format), TableOptions::in_memory)
        };
        let named = [&self.time].into_iter().chain(&self.on).map(|names| names[side].clone());
        let mut table = Table {
            name,
            stored: Vec::new(),
            required: named
                .chain(self.caller.as_ref().and_then(|caller| caller.ends[side].clone()))
                .collect(),
            columns: Vec::new(),
            watermark: None,
            primary_key: Vec::new(),
            changelog: None,
            metadata: String::new(),
            pace: Pace {
                is_endless: options.is_endless,
                is_piped: options.is_pipe(),
                ..Pace::default()
            },
            remedies: self.terms().remedies,
            takes_null_times: self.takes_null_times,
            is_as_first_released,
            producer: None,
            upstream: Default::default(),
        };
        let (layout, takes_null_times) =
            (&options.layout(table.required.clone(), table.remedies), self.takes_null_times);
        let inference = Inference {
            path,
            layout,
            spelling,
            takes_null_times,
            skips_faults: false,
            is_as_first_released,
        };
        let mut inferred = match pipe {
            Some(pipe) => inference.of_pipe(&pipe)?,
            None if self.caller.is_some() => times_or_counts(&inference, &files)?,
            None => inference.of_files(&files)?,
        };
        if let Some(header) =
            saved.and_then(|saved| saved.text_of(&super::header_subject(&table.name)))
        {
            keep_columns(&mut inferred, header, path);
        }
        table.required =
            inferred.required.iter().map(|at| inferred.columns[*at].field.name().clone()).collect();
        Ok(Surveyed { table, options, inferred })
    }

    pub(super) fn read_inputs(&self, saved: Option<&Fingerprint>) -> Result<Vec<Input>> {
        let surveyed = std::thread::scope(|scope| {
            let threads = self
                .inputs
                .iter()
                .enumerate()
                .map(|(index, path)| scope.spawn(move || self.survey(index, path, saved)));
            let threads: Vec<_> = threads.collect();
            threads
                .into_iter()
                .map(|thread| {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect::<Result<Vec<_>>>()
        })?;
        let readings = (0..self.on.len()).map(|key| {
            let inferred = surveyed.iter().map(|input| &input.inferred);
            if let Some(reading) =
                as_event_time(inferred, key).filter(|_| !is_of_first_release(saved))
            {
                return Ok(reading);
            }
            let columns =
                surveyed.iter().zip(&self.inputs).map(|(Surveyed { inferred, .. }, path)| {
                    (path.as_path(), &inferred.columns[inferred.required[1 + key]])
                });
            common_reading(&columns.collect::<Vec<_>>(), is_of_first_release(saved), self.terms())
        });
        let readings = readings.collect::<Result<Vec<_>>>()?;
        Ok(surveyed.into_iter().map(|input| self.input(input, &readings)).collect())
    }

    fn input(
        &self,
        Surveyed { mut table, mut options, inferred }: Surveyed,
        readings: &[KeyReading],
    ) -> Input {
        let (time, spelling) = (inferred.required[0], &inferred.spelling);
        let (keys, end) = inferred.required[1..].split_at(self.on.len());
        let width = inferred.columns.iter().filter(|column| column.path.is_empty()).count();
        let as_found = |column: &InferredColumn| SourceColumn {
            path: column.path.clone(),
            ..SourceColumn::new(column.field.clone(), &Clock::default())
        };
        let mut stored: Vec<_> = inferred.columns.iter().map(as_found).collect();
        // The column at `index` read as `field`: itself if it is read so already.
        let reread = |stored: &mut Vec<SourceColumn>,
                      index: usize,
                      field: &Field,
                      spelling: &TimeSpelling| {
            let field = field.clone().with_name(stored[index].field.name());
            let is_marked =
                field.data_type().is_string() && !stored[index].field.metadata().is_empty();
            if stored[index].field.data_type() == field.data_type() && !is_marked {
                return index;
            }
            stored.push(SourceColumn {
                field,
                spelling: spelling.clone(),
                ..stored[index].clone()
            });
            stored.len() - 1
        };
        for (index, reading) in keys.iter().zip(readings) {
            stored[*index].field = reading.shown.clone().with_name(stored[*index].field.name());
        }
        // A number, a time of day or a duration stays as it was; any other time is written as ISO 8601.
        let timestamps = Field::new(stored[time].field.name(), inferred.time_type.clone(), true);
        let is_kept = match spelling.form {
            Form::Epoch(_) => {
                inferred.columns[time].value_type.is_numeric()
                    && !stored[time].field.data_type().is_temporal()
            }
            ref other => matches!(other, Form::Elapsed),
        };
        if self.caller.is_some() && inferred.columns[time].query_type == DataType::Date32 {
            stored[time].field = timestamps.clone().with_data_type(DataType::Date32);
        } else if !is_kept {
            (stored[time].field, stored[time].spelling) = (timestamps.clone(), spelling.clone());
        }
        let event_time = reread(&mut stored, time, &timestamps, spelling);
        let keys = keys.iter().zip(readings).map(|(&shown, reading)| {
            let mut compared = reading.compared.clone();
            let mut own = if shown == time { spelling.clone() } else { TimeSpelling::default() };
            if let (DataType::Timestamp(unit, _), Some(_)) = (compared.data_type(), &self.time_zone)
            {
                compared.set_data_type(DataType::Timestamp(*unit, Some("UTC".into())));
                own.clock = spelling.clock.clone();
            }
            Readings { shown, compared: reread(&mut stored, shown, &compared, &own) }
        });
        let keys = keys.collect();
        let end = end.first().map(|&shown| {
            let field = end_field(&inferred.columns[shown], &inferred);
            Readings { shown, compared: reread(&mut stored, shown, &field, spelling) }
        });
        let column = |(index, stored): (usize, &SourceColumn)| TableColumn {
            field: stored.field.clone(),
            value: column_at(index),
            not_null: false,
            is_written: true,
        };
        table.columns = stored.iter().enumerate().map(column).collect();
        table.stored = stored;
        let end = end.map(|Readings { shown, compared }| {
            table.columns.push(in_nanoseconds(&table.columns[compared]));
            Readings { shown, compared: table.columns.len() - 1 }
        });
        let ends = end.iter().map(|end| TimeKind::of(&inferred.columns[end.shown].value_type));
        let time_kinds =
            [TimeKind::of_event_time(&inferred)].into_iter().chain(ends).flatten().collect();
        table.watermark = Some((event_time, self.delay.or(inferred.disorder).unwrap_or_default()));
        options.measure = self.delay.or(inferred.disorder).is_none();
        options.disorder = inferred.disorder.filter(|_| self.delay.is_none());
        table.pace.is_measured = options.measure;
        let Inferred { has_wall_times, has_local_times, .. } = inferred;
        Input {
            table,
            options,
            width,
            time: event_time,
            shown_time: time,
            end,
            time_kinds,
            keys,
            has_wall_times,
            has_local_times,
            why_text: inferred.columns[..width].iter().map(why_text).collect(),
            computing_types: inferred.columns.iter().map(|own| self.time_type_of(own)).collect(),
        }
    }
}
