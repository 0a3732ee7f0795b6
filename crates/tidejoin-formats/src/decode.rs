//! Reads a piece of a file as the types that its table declares.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StructArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use tidejoin_columnar::{batch_of, conform, tick_of};
use tidejoin_operators::{Error, Result};

use crate::convert::member;
use crate::names::excerpt;
use crate::text::blocks::Block;
use crate::text::debezium::{find_unavailable, first_text};
use crate::text::logical_types::{DAY, LogicalTypes};
use crate::text::split::{Part, Raw, Split};
use crate::text::splitter::Splitter;
use crate::text::values::Values;
use crate::text::{Fault, Span, json};
use crate::write::as_text;
use crate::{Doubt, Format, Layout, OnError, SourceColumn, TimeSpelling, marks};

/// Computes a table's rows from the columns that were read, row by row.
pub type Derive = Arc<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// A table's event time.
#[derive(Clone, Debug)]
pub struct Watermark {
    /// The index of the event time among the table's columns.
    pub column: usize,
    /// Whether to read each file beforehand, and widen its delay until none of its rows is late.
    pub measure: bool,
    /// Rows further than this past the wall clock are bad.
    pub max_ahead: Option<i64>,
    /// Whether a row may have no time. It is then never late, and moves no watermark.
    pub takes_nulls: bool,
    /// Whether it is the time at which a row was read. No row is then late.
    pub is_clock: bool,
}

/// How to make a table's rows.
///
/// Each batch ends in four more columns: `_partition`, `_offset`, and the two numbers of a row's
/// position, which order the rows of all tables. Those that are not needed have the null type. A
/// table of upserts has two more: when each event was written, and the watermark that it was judged by.
#[derive(Clone)]
pub struct Decoder {
    /// How the files are written.
    pub layout: Layout,
    /// The columns to read from the files.
    pub columns: Vec<SourceColumn>,
    /// Computes the table's columns from `columns`.
    pub derive: Derive,
    /// The table's columns.
    pub schema: SchemaRef,
    /// The event time, unless the table is static.
    pub watermark: Option<Watermark>,
    /// Whether a bad record fails the job or is set aside.
    pub on_error: OnError,
    /// Whether accepted rows need `_partition`, and whether they need `_offset`. Late and rejected
    /// rows always have both.
    pub with_origin: [bool; 2],
    /// The table's number, if rows need their position.
    pub position: Option<u32>,
}

impl Decoder {
    /// The names of the columns that are in the records.
    pub fn names(&self) -> Vec<String> {
        self.columns[..self.columns.len() - usize::from(self.layout.changelog.is_some())]
            .iter()
            .map(|column| column.field.name().clone())
            .collect()
    }
}

pub enum Piece {
    Text(Block, Arc<Splitter>),
    /// The wanted columns as the file has them, and the number of the first row, counted from 1.
    Arrow(RecordBatch, u64),
    /// The same, once it has been decoded, which any thread can do.
    Deferred(Deferred, u64),
    Split(Split),
}

pub type Deferred = Box<dyn FnOnce() -> Result<RecordBatch> + Send>;

/// The decoded records of a piece, including the faulty ones.
pub struct Decoded {
    pub batch: RecordBatch,
    /// The line of each record, or its row number in a file without lines.
    pub offsets: Vec<u64>,
    pub faults: Vec<Fault>,
    /// The offsets of the records that move no watermark.
    pub snapshots: Vec<u64>,
    /// As in [`Split`].
    pub doubts: Vec<(u64, Doubt)>,
    pub written: Vec<(u64, i64)>,
    pub updates: Vec<u64>,
    /// Returns the original text of the record at an index.
    pub raw: Box<dyn Fn(usize) -> String>,
}

impl Decoder {
    pub fn decode(&self, piece: Piece) -> Result<Decoded> {
        let (mut faults, mut snapshots, mut written, mut updates, mut doubts) = Default::default();
        let in_files = self.columns.iter().map(SourceColumn::as_in_files);
        let (columns, offsets, raw): (Result<Vec<_>>, _, Box<dyn Fn(usize) -> String>) = match piece
        {
            Piece::Text(block, splitter) => {
                return self.decode(Piece::Split(splitter.split(block)));
            }
            Piece::Deferred(decode, first) => return self.decode(Piece::Arrow(decode()?, first)),
            Piece::Split(Split {
                mut text,
                columns,
                records,
                is_binary,
                offsets,
                faults: broken,
                doubts: doubtful,
                snapshots: found,
                written: times,
                updates: amended,
                schemas,
            }) => {
                (snapshots, faults, written, updates) = (found, broken, times, amended);
                doubts = doubtful;
                let logical_types = LogicalTypes::of(&text, &schemas);
                let signs = match columns.last() {
                    Some(Raw::Array(signs)) if self.layout.deletes_by_key() => {
                        signs.as_primitive::<Int64Type>().values().clone()
                    }
                    _ => Default::default(),
                };
                let mut read = |column: &SourceColumn, raw, faults: &mut Vec<Fault>| match raw {
                    Raw::Array(array) => {
                        let field = Field::new("", array.data_type().clone(), true);
                        self.convert(column, &field, &array, &column.path, faults)
                    }
                    Raw::Parts(parts) => self.unite(column, &parts, records.len(), faults),
                    Raw::Text { mut cells, is_json } => {
                        if let Some(literal) =
                            self.layout.null_literal.as_ref().filter(|_| !is_json)
                        {
                            let nulls = cells
                                .iter_mut()
                                .filter(|cell| cell.of(&text) == Some(literal.as_bytes()));
                            nulls.for_each(|cell| *cell = Span::NULL);
                        }
                        if !schemas.is_empty() {
                            logical_types.decode(
                                column.field.name(),
                                column.field.data_type(),
                                &mut text,
                                &mut cells,
                            );
                            let values = cells.iter().map(|cell| first_text(cell.of(&text)?));
                            faults.extend(find_unavailable(&column.full_name(), values));
                        }
                        json::descend(&text, &mut cells, &column.path);
                        let is_json = is_json || !column.path.is_empty();
                        let is_quoted = is_json && !marks::holds_json(&column.field);
                        self.read_cells(column, &mut text, &cells, is_quoted, faults)
                    }
                };
                let columns = in_files.zip(columns).map(|(column, raw)| {
                    let mut own = Vec::new();
                    let array = read(&column, raw, &mut own);
                    if !self.layout.primary_key.contains(column.field.name()) {
                        own.retain(|fault| signs.get(fault.row).is_none_or(|sign| *sign > 0));
                    }
                    faults.extend(own);
                    array
                });
                let columns = columns.collect();
                let raw = move |row: usize| {
                    let record = records[row].of(&text).unwrap_or_default();
                    if is_binary {
                        hex::encode(record)
                    } else {
                        String::from_utf8_lossy(record).into()
                    }
                };
                (columns, offsets, Box::new(raw))
            }
            Piece::Arrow(batch, first) => {
                let given = batch.schema_ref().fields().iter().zip(batch.columns());
                let columns = in_files.zip(given).map(|(ref column, (field, array))| {
                    self.convert(column, field, array, &column.path, &mut faults)
                });
                let columns = columns.collect();
                let rows = (first..first + batch.num_rows() as u64).collect();
                let raw = move |row| {
                    let record: ArrayRef = Arc::new(StructArray::from(batch.slice(row, 1)));
                    as_text(&Field::new("", record.data_type().clone(), true), &record)
                        .map_or_else(|error| error.to_string(), |text| text.value(0).into())
                };
                (columns, rows, Box::new(raw))
            }
        };
        let schema =
            Schema::new(self.columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>());
        let columns = columns?.into_iter().zip(schema.fields());
        let columns: Result<_> =
            columns.map(|(array, field)| conform(&array, field.data_type())).collect();
        Ok(Decoded {
            batch: batch_of(&schema.into(), columns?, offsets.len())?,
            offsets,
            faults,
            snapshots,
            doubts,
            written,
            updates,
            raw,
        })
    }

    fn read_cells(
        &self,
        column: &SourceColumn,
        text: &mut Vec<u8>,
        cells: &[Span],
        is_json: bool,
        faults: &mut Vec<Fault>,
    ) -> Result<ArrayRef> {
        let mut values = Values { text, spelling: &column.spelling, misfits: Vec::new() };
        let array = if is_json {
            values.read_json(cells, &column.field)?
        } else {
            values.read_as(cells, &column.field)?
        };
        let misfits = values.misfits;
        faults.extend(misfits.into_iter().map(|row| {
            let mut cell = [cells[row]];
            if is_json && column.field.data_type().is_temporal() {
                json::unquote(text, &mut cell);
            }
            self.misfit(column, row, cell[0].of(text).unwrap_or_default())
        }));
        Ok(array)
    }

    fn misfit(&self, column: &SourceColumn, row: usize, value: &[u8]) -> Fault {
        let problem = match (self.layout.format, str::from_utf8(value)) {
            (format, Err(_)) if format.is_typed() => {
                format!("{} is not UTF-8. Declare it as BYTES", excerpt(value))
            }
            (Format::Csv(_), _)
                if self.layout.null_literal.is_none()
                    && let Some(problem) = self.layout.remedies.null_word(&column.field, value) =>
            {
                problem
            }
            _ => self.layout.remedies.misfit(&column.field, value, &column.spelling),
        };
        Fault { row, problem: format!("column {}: {problem}", column.full_name()) }
    }

    /// Converts each part by itself, since their types may differ, and puts the values in their rows.
    fn unite(
        &self,
        column: &SourceColumn,
        parts: &[Part],
        count: usize,
        faults: &mut Vec<Fault>,
    ) -> Result<ArrayRef> {
        let mut arrays = vec![new_null_array(column.field.data_type(), 1)];
        for Part { field, values, rows } in parts {
            let known = faults.len();
            let converted = self.convert(column, field, values, &column.path, faults)?;
            faults[known..].iter_mut().for_each(|fault| fault.row = rows[fault.row] as usize);
            if rows.len() == count {
                return Ok(converted);
            }
            arrays.push(converted);
        }
        let mut picks = vec![(0, 0); count];
        for (array, part) in (1..).zip(parts) {
            part.rows
                .iter()
                .enumerate()
                .for_each(|(index, row)| picks[*row as usize] = (array, index));
        }
        interleave(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)), &picks).map_err(Error::failed)
    }

    /// Converts the part at `path` of a typed column.
    fn convert(
        &self,
        column: &SourceColumn,
        field: &Field,
        array: &ArrayRef,
        path: &[String],
        faults: &mut Vec<Fault>,
    ) -> Result<ArrayRef> {
        if let Some((name, rest)) = path.split_first() {
            let Some(structs) = array.as_struct_opt() else {
                let (mut text, mut cells) = TimeSpelling::cells(field, array)?;
                json::descend(&text, &mut cells, path);
                return self.read_cells(column, &mut text, &cells, true, faults);
            };
            return match member(structs, name)? {
                Some((field, array)) => self.convert(column, &field, &array, rest, faults),
                None => Ok(new_null_array(column.field.data_type(), array.len())),
            };
        }
        if let DataType::Time32(_) | DataType::Time64(_) = array.data_type() {
            let counts = conform(array, &DataType::Int64)?;
            if column.field.data_type().is_integer() {
                let field = field.clone().with_data_type(DataType::Int64);
                return self.convert(column, &field, &counts, path, faults);
            }
            faults.extend(outside_the_day(
                column,
                counts.as_primitive(),
                tick_of(array.data_type()),
            ));
        }
        let at_column = |error: Error| error.at(format_args!("column {}", column.full_name()));
        let (converted, misfits) =
            column.spelling.convert(field, array, &column.field).map_err(at_column)?;
        if !misfits.is_empty() {
            let (text, cells) = TimeSpelling::cells(field, array)?;
            let value = |row: usize| cells[row].of(&text).unwrap_or_default();
            faults.extend(misfits.into_iter().map(|row| self.misfit(column, row, value(row))));
        }
        Ok(converted)
    }
}

/// The faults of the times of day that are not, as those of MySQL can be. Each counts `tick` nanoseconds.
fn outside_the_day(
    column: &SourceColumn,
    counts: &Int64Array,
    tick: i64,
) -> impl Iterator<Item = Fault> {
    let day = 0..DAY / tick;
    counts.iter().enumerate().filter_map(move |(row, count)| {
        let (count, name) = (count.filter(|count| !day.contains(count))?, column.full_name());
        let problem = format!(
            "column {name}: the time is not within one day. Declare it as BIGINT, to get its count, {count}"
        );
        Some(Fault { row, problem })
    })
}

impl Decoder {
    /// Finds the rows whose computed columns fail, by bisection. `first` is the index of the first
    /// of `rows` in the whole piece.
    pub fn find_underivable(&self, rows: &RecordBatch, first: usize, faults: &mut Vec<Fault>) {
        let (count, half) = (rows.num_rows(), rows.num_rows() / 2);
        match (self.derive)(rows) {
            Err(error) if count == 1 => {
                faults.push(Fault { row: first, problem: error.to_string() })
            }
            Err(_) if count > 1 => {
                self.find_underivable(&rows.slice(0, half), first, faults);
                self.find_underivable(&rows.slice(half, count - half), first + half, faults);
            }
            _ => {}
        }
    }
}
