//! Converts columns for the formats that have only text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use tidejoin_columnar::{Zone, batch_of, conform, tick_of};
use tidejoin_operators::{Error, Result};

use super::json;
use crate::marks::{holds_json, is_bytes, is_interval, is_uuid};
use crate::time::{write_date, write_duration, write_timestamp};

/// Builds a text column with the nulls of `array`. `write` produces each non-null value.
pub(super) fn text_by(
    array: &dyn Array,
    mut write: impl FnMut(usize, &mut Vec<u8>),
) -> Result<StringArray> {
    let (nulls, mut text, mut ends) = (array.logical_nulls(), Vec::new(), vec![0]);
    for row in 0..array.len() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            write(row, &mut text);
        }
        let too_long = |_| Error::failed("a batch of its values has more than 2 GiB of text");
        ends.push(i32::try_from(text.len()).map_err(too_long)?);
    }
    StringArray::try_new(OffsetBuffer::new(ends.into()), text.into(), nulls).map_err(Error::failed)
}

/// Any column as text. Bytes are hexadecimal, and nested values are JSON.
pub fn as_text(field: &Field, array: &ArrayRef) -> Result<StringArray> {
    let counts = || {
        Ok::<_, Error>(
            conform(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone(),
        )
    };
    let (data_type, tick) = (array.data_type(), tick_of(array.data_type()));
    match data_type {
        DataType::Dictionary(_, values) => as_text(
            &field.clone().with_data_type(DataType::clone(values)),
            &conform(array, values)?,
        ),
        DataType::Timestamp(_, zone) => {
            let (counts, zone) = (counts()?, zone.as_ref().map(|_| Zone::of(data_type)));
            text_by(array, |row, out| {
                write_timestamp(counts[row], 1_000_000_000 / tick, zone.as_ref(), out)
            })
        }
        DataType::Date32 | DataType::Date64 => {
            let (counts, per_day) = (counts()?, tick_of(&DataType::Date32) / tick);
            text_by(array, |row, out| write_date(counts[row].div_euclid(per_day), out))
        }
        DataType::Duration(_) => {
            let counts = counts()?;
            text_by(array, |row, out| {
                write_duration(0, 0, i128::from(counts[row]) * i128::from(tick), out)
            })
        }
        DataType::Time32(_) | DataType::Time64(_) => {
            let counts = counts()?;
            text_by(array, |row, out| {
                let start = out.len();
                write_timestamp(counts[row], 1_000_000_000 / tick, None, out);
                let clock = out[start..].iter().position(|byte| *byte == b'T').unwrap_or(0);
                out.drain(start..=start + clock);
                // PostgreSQL and DuckDB allow 24:00:00 as a time of day.
                if counts[row] == tick_of(&DataType::Date32) / tick {
                    out[start..start + 2].copy_from_slice(b"24");
                }
            })
        }
        _ if is_uuid(field) => text_by(array, |row, out| {
            let uuid = uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row));
            out.extend(uuid.unwrap_or_default().hyphenated().encode_lower(&mut [0; 36]).bytes());
        }),
        _ if is_interval(field) => text_by(array, |row, out| {
            let parts = array.as_fixed_size_binary().value(row).as_chunks::<4>().0;
            let [months, days, millis] =
                [0, 1, 2].map(|at| i64::from(u32::from_le_bytes(parts[at])));
            write_duration(months, days, i128::from(millis) * 1_000_000, out);
        }),
        bytes if is_bytes(bytes) => {
            let bytes = conform(array, &DataType::Binary)?;
            text_by(array, |row, out| {
                out.extend(hex::encode(bytes.as_binary::<i32>().value(row)).bytes())
            })
        }
        nested if nested.is_nested() => json::nested_as_text(field, array),
        _ => Ok(conform(array, &DataType::Utf8)?.as_string().clone()),
    }
}

/// Unquotes the strings in a column of JSON values, for formats other than JSON.
pub fn without_json(field: &Field, array: &ArrayRef) -> ArrayRef {
    let Some(values) = array.as_string_opt::<i32>().filter(|_| holds_json(field)) else {
        return Arc::clone(array);
    };
    if !values.value_data().contains(&b'"') {
        return Arc::clone(array);
    }
    let plain =
        |value: &str| serde_json::from_str::<String>(value).unwrap_or_else(|_| value.to_owned());
    Arc::new(values.iter().map(|value| value.map(plain)).collect::<StringArray>())
}

/// Applies `change` to each column and its field in `schema`. An error names the column.
pub fn map_columns(
    schema: &Schema,
    rows: &RecordBatch,
    change: impl Fn(&Field, &ArrayRef) -> Result<(Field, ArrayRef)>,
) -> Result<RecordBatch> {
    let columns = schema.fields().iter().zip(rows.columns()).map(|(field, array)| {
        change(field, array).map_err(|error| error.at(format_args!("column {}", field.name())))
    });
    let (fields, columns): (Vec<_>, _) = columns.collect::<Result<_>>()?;
    batch_of(&Schema::new(fields).into(), columns, rows.num_rows())
}

/// A column under this name, with no field metadata.
pub(super) fn named(name: &str, array: ArrayRef) -> (Field, ArrayRef) {
    (Field::new(name, array.data_type().clone(), true), array)
}

/// The rows under the names of `schema`, with all but primitive and string columns turned into
/// text.
pub fn flatten(schema: &Schema, rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(schema, rows, |field, array| {
        let is_plain = array.data_type().is_primitive() || array.data_type().is_string();
        let flat =
            if is_plain { without_json(field, array) } else { Arc::new(as_text(field, array)?) };
        Ok(named(field.name(), flat))
    })
}
