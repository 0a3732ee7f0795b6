//! Infers a table whose files say what their types are.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Float64Type, TimeUnit};

use tidejoin_columnar::{computing_type, conform, sql_name};
use tidejoin_formats::convert::member;
use tidejoin_formats::marks::is_interval;
use tidejoin_formats::text::{Span, json};
use tidejoin_formats::{Form, Format, Layout, TimeSpelling, find_name, is_uuid};
use tidejoin_operators::{Error, Result};

use super::seen::Seen;
use super::widen::{may_outgrow_double, widen};
use super::{Inference, Inferred, InferredColumn, Part, no_member};
use super::{batches, parquet};
use crate::paths::for_each_file;
use crate::source::Contents;
use crate::source::columns::note_difference;

/// The inferred column for a field, from its type alone.
pub(super) fn column_of(field: &Field) -> InferredColumn {
    let value_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        DataType::Date64 => &DataType::Date32,
        other => other,
    };
    let value_type = if value_type.is_string() { DataType::Utf8 } else { value_type.clone() };
    let mut own = Field::new(field.name(), value_type.clone(), true);
    if is_uuid(field) || is_interval(field) {
        own.metadata_mut().clone_from(field.metadata());
        own.metadata_mut().retain(|key, _| !key.starts_with("PARQUET:"));
    }
    InferredColumn {
        field: own,
        path: Vec::new(),
        has_integers: true,
        has_other_numbers: false,
        has_amounts_as_text: false,
        has_wide_integers: false,
        has_huge_integers: value_type == DataType::UInt64,
        has_rounded_numbers: false,
        has_nested_json: false,
        null_word: None,
        has_event_times: matches!(value_type, DataType::Timestamp(TimeUnit::Nanosecond, _)),
        query_type: computing_type(&value_type),
        why_text: None,
        needs_pattern: false,
        value_type,
    }
}

/// The part of a column at `path`, as text. Text or a map along the path is read as JSON.
fn descend(field: &Field, array: &ArrayRef, path: &[String]) -> Result<(Vec<u8>, Vec<Span>)> {
    if let Some((structs, (name, rest))) = array.as_struct_opt().zip(path.split_first())
        && let Some((field, array)) = member(structs, name)?
    {
        return descend(&field, &array, rest);
    }
    let (mut text, mut cells) = TimeSpelling::cells(field, array)?;
    json::descend(&text, &mut cells, path);
    if !path.is_empty() {
        json::unquote(&mut text, &mut cells);
    }
    Ok((text, cells))
}

/// Calls `see` with each value of a part, as text, until `see` returns true.
fn each_value(
    files: &[PathBuf],
    layout: &Layout,
    (name, path): &Part,
    mut see: impl FnMut(&[u8]) -> bool,
) -> Result<()> {
    for file in files {
        let at_file = |error: Error| error.at(file.display());
        let mut contents =
            Contents::open(file, layout, vec![name.clone()], None).map_err(at_file)?;
        while let Some(rows) = contents.next_batch().map_err(at_file)? {
            let (text, cells) = descend(rows.schema_ref().field(0), rows.column(0), path)?;
            if cells.iter().filter_map(|cell| cell.of(&text)).filter(|value| see(value)).count() > 0
            {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Whether a column of numbers has one whose whole part a double may not hold.
fn has_wide_values(files: &[PathBuf], layout: &Layout, name: &str) -> Result<bool> {
    for file in files {
        let at_file = |error: Error| error.at(file.display());
        let mut contents =
            Contents::open(file, layout, vec![name.into()], None).map_err(at_file)?;
        while let Some(rows) = contents.next_batch().map_err(at_file)? {
            let numbers = conform(rows.column(0), &DataType::Float64).map_err(at_file)?;
            if numbers
                .as_primitive::<Float64Type>()
                .iter()
                .flatten()
                .any(|own| own.abs() >= 2f64.powi(53))
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The field of a part, if structs lead all the way to it. It is an error if they have no such
/// member.
fn typed_part(whole: &Field, part: &Part) -> Result<Option<Field>> {
    let mut field = Arc::new(whole.clone());
    for name in &part.1 {
        let DataType::Struct(members) = field.data_type() else {
            return Ok(None);
        };
        let names = Vec::from_iter(members.iter().map(|member| member.name()));
        field = Arc::clone(&members[find_name(&names, name).ok_or_else(|| no_member(part))?]);
    }
    Ok(Some(Field::clone(&field).with_name(whole.name())))
}

/// Columns are read by name, so the second of two with one name could not be.
fn check_names(columns: &[InferredColumn]) -> Result<()> {
    let (mut seen, mut names) = (HashSet::new(), columns.iter().map(|column| column.field.name()));
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| {
        Err(Error::invalid(format!("it has two columns named '{name}'. Rename one")))
    })
}

impl Inference<'_> {
    /// The columns of all the files, and then those of their folders.
    fn united(&self, files: &[PathBuf]) -> Result<Vec<InferredColumn>> {
        let (mut columns, mut folders) =
            (Vec::<InferredColumn>::new(), Vec::<(String, Seen)>::new());
        let names = |columns: &[InferredColumn]| {
            Vec::from_iter(columns.iter().map(|column| column.field.name().clone()))
        };
        let files = &files[..if self.is_as_first_released { 1 } else { files.len() }];
        let stored = for_each_file(files, |path| {
            let columns = match self.layout.format {
                Format::Parquet => parquet::columns_of(path, self.is_as_first_released),
                _ => batches::columns_of(path, self.layout).map(|columns| (columns, false)),
            };
            let checked = columns.and_then(|found| check_names(&found.0).map(|()| found));
            checked.map_err(|error| error.at(path.display()))
        })?;
        // The types of a file with no rows are often just its writer's defaults.
        let has_rows = stored.iter().any(|(_, is_empty)| !is_empty);
        for (path, (mut stored, is_empty)) in files.iter().zip(stored) {
            for column in stored.iter_mut().filter(|_| is_empty && has_rows) {
                let untyped = column_of(&Field::new(column.field.name(), DataType::Null, true));
                *column = InferredColumn { has_event_times: true, ..untyped };
            }
            let known = names(&columns);
            for new in stored {
                let Some(own) = find_name(&known, new.field.name()).map(|at| &mut columns[at])
                else {
                    columns.push(new);
                    continue;
                };
                own.has_wide_integers |= new.has_wide_integers;
                own.has_huge_integers |= new.has_huge_integers;
                let wider = widen(&own.field, &new.field, own.has_wide_integers);
                let [before, other, both] =
                    [&own.field, &new.field, &wider].map(|of| sql_name(of.data_type()));
                if before != other && !is_empty {
                    let (name, path) = (wider.name(), path.display());
                    note_difference(self.layout, || {
                        format!(
                            "column {name} is {other} in {path} and {before} before it, so it is read as {both}"
                        )
                    });
                }
                let is_fraction = |of: &DataType| of.is_numeric() && !of.is_integer();
                own.has_other_numbers |= wider.data_type().is_string()
                    && (is_fraction(&own.value_type) || is_fraction(&new.value_type));
                own.has_event_times &= new.has_event_times && wider.data_type().is_temporal();
                own.query_type = computing_type(wider.data_type());
                (own.value_type, own.field) = (wider.data_type().clone(), wider);
            }
            for (name, value) in self.folders(path) {
                let at = find_name(&Vec::from_iter(folders.iter().map(|(name, _)| name)), &name);
                let seen = match at {
                    Some(at) => &mut folders[at].1,
                    None => &mut folders.push_mut((name, Seen::default())).1,
                };
                value.into_iter().for_each(|value| seen.see_bare(value.as_bytes()));
            }
        }
        let own = names(&columns);
        let folders = folders.into_iter().filter(|(name, _)| find_name(&own, name).is_none());
        columns.extend(folders.map(|(name, seen)| seen.column(&name, false)));
        Ok(columns)
    }

    pub(super) fn of_typed(&self, files: &[PathBuf]) -> Result<Inferred> {
        let mut columns = match &self.layout.data_frame {
            Some(_) => batches::columns_of(Path::new(""), self.layout)?,
            None => self.united(files)?,
        };
        let names = Vec::from_iter(columns.iter().map(|column| column.field.name().clone()));
        let at_table = |error: Error| error.at(self.path.display());
        let (parts, required) = self.parts(&names).map_err(at_table)?;
        let layout = self.layout_for(&parts, &required);
        for part in &parts[names.len()..] {
            let whole = &columns[find_name(&names, &part.0).unwrap_or_default()];
            let column = match typed_part(&whole.field, part).map_err(at_table)? {
                Some(field) => InferredColumn {
                    has_wide_integers: whole.has_wide_integers
                        && may_outgrow_double(field.data_type()),
                    ..column_of(&field)
                },
                None => {
                    let mut seen = Seen::default();
                    each_value(files, &layout, part, |value| {
                        seen.see_bare(value);
                        false
                    })?;
                    Some(seen.column(&part.0, false))
                        .filter(|column| column.value_type != DataType::Null)
                        .ok_or_else(|| at_table(no_member(part)))?
                }
            };
            columns.push(InferredColumn { path: part.1.clone(), ..column });
        }
        for at in &required {
            let column = &mut columns[*at];
            // Without statistics, only the values can tell.
            if column.value_type.is_decimal()
                && may_outgrow_double(&column.value_type)
                && column.path.is_empty()
                && (column.has_wide_integers
                    || self.layout.format != Format::Parquet
                    || self.layout.data_frame.is_some())
            {
                column.has_wide_integers = has_wide_values(files, &layout, column.field.name())?;
            }
        }
        let (mut times, mut time_type) =
            (self.event_times(), DataType::Timestamp(TimeUnit::Nanosecond, None));
        match required.first().map_or(&DataType::Null, |time| columns[*time].field.data_type()) {
            timestamp @ DataType::Timestamp(_, zone) => {
                (time_type, times.seen.walls) = (timestamp.clone(), zone.is_none().into());
            }
            DataType::Date32 => times.seen.walls = 1,
            DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) => {
                times.spelling = TimeSpelling::default().with_form(Form::Elapsed);
            }
            DataType::Utf8 if !self.is_as_first_released => {
                // The first batch shows how the times are written. A bad time is reported later.
                each_value(files, &layout, &parts[required[0]], |value| {
                    let _ = times.see(value.trim_ascii());
                    true
                })?;
                time_type = DataType::Timestamp(
                    TimeUnit::Nanosecond,
                    (times.seen.zoned > 0).then(|| "UTC".into()),
                );
            }
            _ => {}
        }
        let disorder = match (&self.layout.data_frame, required.first()) {
            (Some(rows), Some(&time))
                if times.seen.walls == 0 || self.spelling.clock.zone.is_utc() =>
            {
                batches::disorder_of(rows, time)?
            }
            _ => None,
        };
        Ok(Inferred { disorder, ..times.inferred(columns, required, time_type) })
    }
}
