//! Reads a piece of a file as the types that its table declares.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use tidejoin_columnar::batch_of;
use tidejoin_operators::Result;

use super::file::{Piece, Raw, Split};
use super::{Decoder, SourceColumn};
use crate::names::excerpt;
use crate::sink::as_text;
use crate::text::values::Values;
use crate::text::{Fault, Span};
use crate::{TimeSpelling, marks};

pub(super) const MISSING_TIME: &str = "the event time is missing. Give the row one, or remove it";

/// A piece's records, the faulty ones too.
pub(super) struct Decoded {
    pub batch: RecordBatch,
    /// The line of each record, or its row number in a file without lines.
    pub offsets: Vec<u64>,
    pub faults: Vec<Fault>,
    /// The offsets of the records that move no watermark.
    pub snapshots: Vec<u64>,
    /// A record as the file has it.
    pub raw: Box<dyn Fn(usize) -> String>,
}

/// What a value of this type is called in a message.
fn noun(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(..) => "a time".into(),
        DataType::Date32 => "a date".into(),
        DataType::Boolean => "true or false".into(),
        DataType::Struct(_) => "an object with the declared fields".into(),
        DataType::List(_) => "an array of the declared type".into(),
        DataType::Decimal128(precision, scale) => {
            format!("a number that fits DECIMAL({precision}, {scale})")
        }
        whole if whole.is_integer() => {
            format!("a whole number of {} bits", 8 * whole.primitive_width().unwrap_or(8))
        }
        number if number.is_numeric() => "a number".into(),
        other => format!("a value of the type {other}"),
    }
}

/// Why `value` cannot be read as `field`, and what to do about it.
pub(crate) fn misfit(field: &Field, value: &[u8], time_remedy: &str) -> String {
    if value.is_empty() {
        return format!("column {}: {MISSING_TIME}", field.name());
    }
    let (problem, remedy) = match field.data_type() {
        _ if str::from_utf8(value).is_err() => ("UTF-8".into(), "Save the file as UTF-8"),
        DataType::Utf8 => ("Unicode text".into(), "Correct its escapes"),
        time @ DataType::Timestamp(..) => (noun(time), time_remedy),
        other => {
            (noun(other), "Correct the value, declare another type, or set 'on-error' = 'reject'")
        }
    };
    format!("column {}: {} is not {problem}. {remedy}", field.name(), excerpt(value))
}

impl Decoder {
    pub(super) fn decode(&self, piece: Piece) -> Result<Decoded> {
        let (mut faults, mut snapshots) = (Vec::new(), Vec::new());
        let (columns, offsets, raw): (Result<_>, _, Box<dyn Fn(usize) -> String>) = match piece {
            Piece::Text(block, splitter) => {
                return self.decode(Piece::Split(splitter.split(block)));
            }
            Piece::Split(Split {
                mut text,
                columns,
                records,
                offsets,
                faults: broken,
                snapshots: found,
            }) => {
                snapshots = found;
                faults = broken;
                let columns = self.columns.iter().zip(columns).map(|(column, raw)| match raw {
                    Raw::Array(array) => self.convert(column, &array, &mut faults),
                    Raw::Text { mut cells, is_json } => {
                        if let Some(literal) =
                            self.layout.null_literal.as_ref().filter(|_| !is_json)
                        {
                            let nulls = cells
                                .iter_mut()
                                .filter(|cell| cell.of(&text) == Some(literal.as_bytes()));
                            nulls.for_each(|cell| *cell = Span::NULL);
                        }
                        let is_quoted = is_json && !marks::holds_json(&column.field);
                        self.read_cells(column, &mut text, &cells, is_quoted, &mut faults)
                    }
                });
                let columns = columns.collect();
                let raw = move |row: usize| {
                    String::from_utf8_lossy(records[row].of(&text).unwrap_or_default()).into()
                };
                (columns, offsets, Box::new(raw))
            }
            Piece::Arrow(batch, first) => {
                let columns = self.columns.iter().zip(batch.columns());
                let columns = columns
                    .map(|(column, array)| self.convert(column, array, &mut faults))
                    .collect();
                let rows = (first..first + batch.num_rows() as u64).collect();
                let raw = move |row| {
                    let record: ArrayRef =
                        Arc::new(arrow::array::StructArray::from(batch.slice(row, 1)));
                    as_text(&record)
                        .map_or_else(|error| error.to_string(), |text| text.value(0).into())
                };
                (columns, rows, Box::new(raw))
            }
        };
        let schema =
            Schema::new(self.columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>());
        Ok(Decoded {
            batch: batch_of(&schema.into(), columns?, offsets.len())?,
            offsets,
            faults,
            snapshots,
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
        let data_type = column.field.data_type();
        let array = if is_json {
            values.read_json(cells, data_type)?
        } else {
            values.read(cells, data_type)?
        };
        faults.extend(values.misfits.into_iter().map(|row| {
            let value = cells[row].of(text).unwrap_or_default();
            Fault { row, problem: misfit(&column.field, value, self.layout.time_remedy) }
        }));
        Ok(array)
    }

    /// Converts a typed column. Where a cast could lose something in silence, the values go through
    /// text, and so are judged as those of a text file are.
    fn convert(
        &self,
        column: &SourceColumn,
        array: &ArrayRef,
        faults: &mut Vec<Fault>,
    ) -> Result<ArrayRef> {
        let (from, to) = (array.data_type(), column.field.data_type());
        if from == to {
            return Ok(Arc::clone(array));
        }
        let is_instant = |of: &DataType| {
            matches!(of, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
        };
        let is_exact = (is_instant(from) && is_instant(to))
            || (from.is_integer() && to.is_numeric())
            || (from.is_numeric() && to.is_floating());
        if is_exact {
            let mut values = Values {
                text: &mut Vec::new(),
                spelling: &TimeSpelling::Plain,
                misfits: Vec::new(),
            };
            let converted = values.cast(array, to)?;
            if values.misfits.is_empty() {
                return Ok(converted);
            }
        }
        let (mut text, cells) = Span::gather(&as_text(array)?);
        self.read_cells(column, &mut text, &cells, false, faults)
    }
}
