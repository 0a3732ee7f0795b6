//! Columns as the formats that have only text take them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::EncoderOptions;
use arrow::json::writer::make_encoder;
use tidejoin_columnar::{batch_of, conform};
use tidejoin_operators::{Error, Result};

use crate::marks::holds_json;

/// Any column as text. Nested values are written as JSON.
pub(crate) fn as_text(array: &ArrayRef) -> Result<StringArray> {
    if !array.data_type().is_nested() {
        return Ok(conform(array, &DataType::Utf8)?.as_string().clone());
    }
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, array, &options).map_err(Error::failed)?;
    let values = (0..array.len()).map(|row| {
        let mut json = Vec::new();
        array.is_valid(row).then(|| {
            encoder.encode(row, &mut json);
            String::from_utf8_lossy(&json).into_owned()
        })
    });
    Ok(values.collect())
}

/// A column as a format without JSON values takes it: JSON strings lose their quotes.
pub(super) fn without_json(field: &Field, array: &ArrayRef) -> ArrayRef {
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

/// The rows with each column, which `schema` describes, changed and renamed. An error names its column.
pub(super) fn map_columns(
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

/// A column under this name, with no marks.
pub(super) fn named(name: &str, array: ArrayRef) -> (Field, ArrayRef) {
    (Field::new(name, array.data_type().clone(), true), array)
}

/// The rows under the names of `schema`, with only such columns as fit in a cell.
pub(super) fn flatten(schema: &Schema, rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(schema, rows, |field, array| {
        let is_nested = array.data_type().is_nested();
        let flat = if is_nested { Arc::new(as_text(array)?) } else { without_json(field, array) };
        Ok(named(field.name(), flat))
    })
}
