//! CSV and JSON lines.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::writer::{LineDelimited, NullableEncoder, make_encoder};
use arrow::json::{Encoder, EncoderFactory, EncoderOptions};
use parking_lot::Mutex;
use tidejoin_columnar::{Columns, batch_of, conform};
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Sink, SinkWriter};

use super::staged::Target;
use super::{Written, spreadsheet};
use crate::Format;
use crate::infer::holds_json;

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

/// The rows under the names of `schema`, with only such columns as fit in a cell.
pub(super) fn flatten(schema: &Schema, rows: &RecordBatch) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, array) in schema.fields().iter().zip(rows.columns()) {
        let flat = if array.data_type().is_nested() {
            Arc::new(as_text(array)?)
        } else {
            without_json(field, array)
        };
        fields.push(Field::new(field.name(), flat.data_type().clone(), true));
        columns.push(flat);
    }
    batch_of(&Schema::new(fields).into(), columns, rows.num_rows())
}

/// The JSON writer would print an error in place of a time that it cannot format.
fn times_as_text(rows: &RecordBatch) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (rows.schema().fields().to_vec(), rows.columns().to_vec());
    for (field, column) in
        fields.iter_mut().zip(&mut columns).filter(|(field, _)| field.data_type().is_temporal())
    {
        *column = Arc::new(
            as_text(column).map_err(|error| error.at(format_args!("column {}", field.name())))?,
        );
        *field = Arc::new(Field::new(field.name(), DataType::Utf8, true));
    }
    batch_of(&Schema::new(fields).into(), columns, rows.num_rows())
}

/// Writes the text columns that hold JSON as they are.
#[derive(Debug)]
struct Verbatim;

impl EncoderFactory for Verbatim {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        struct Values<'a>(&'a StringArray);
        impl Encoder for Values<'_> {
            fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
                out.extend_from_slice(self.0.value(row).as_bytes());
            }
        }
        let values = array.as_string_opt().filter(|_| holds_json(field));
        Ok(values
            .map(|values| NullableEncoder::new(Box::new(Values(values)), array.nulls().cloned())))
    }
}

pub(super) struct TextSink {
    target: Mutex<Target>,
    format: Format,
    is_for_spreadsheet: bool,
    schema: SchemaRef,
}

impl TextSink {
    pub fn open(mut target: Target, written: Written, schema: SchemaRef) -> Result<Self> {
        let format = written.format;
        let is_for_spreadsheet = written.is_for_spreadsheet && format != Format::Json;
        if is_for_spreadsheet {
            target.send(spreadsheet::BYTE_ORDER_MARK.as_bytes())?;
        }
        let sink = Self { target: Mutex::new(target), format, is_for_spreadsheet, schema };
        sink.send(&RecordBatch::new_empty(Arc::clone(&sink.schema)), true)?;
        Ok(sink)
    }

    fn send(&self, rows: &RecordBatch, with_header: bool) -> Result<()> {
        let bytes = if self.is_for_spreadsheet {
            let rows = spreadsheet::defuse(&flatten(&self.schema, rows)?)?;
            encode(rows.schema_ref(), &rows, self.format, with_header)?
        } else {
            encode(&self.schema, rows, self.format, with_header)?
        };
        self.target.lock().send(&bytes)
    }
}

fn encode(
    schema: &Schema,
    rows: &RecordBatch,
    format: Format,
    with_header: bool,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Format::Csv(separator) = format {
        super::csv::write(&flatten(schema, rows)?, separator, with_header, &mut bytes)?;
    } else {
        let writer = arrow::json::WriterBuilder::new().with_explicit_nulls(true);
        let mut writer =
            writer.with_encoder_factory(Arc::new(Verbatim)).build::<_, LineDelimited>(&mut bytes);
        writer
            .write(&times_as_text(rows)?)
            .and_then(|()| writer.finish())
            .map_err(Error::failed)?;
    }
    Ok(bytes)
}

/// Each row as a record of CSV or JSON, without a line break at its end.
pub(crate) fn each_record(rows: &RecordBatch, format: Format) -> Result<StringArray> {
    let text = String::from_utf8(encode(rows.schema_ref(), rows, format, false)?)
        .map_err(Error::failed)?;
    // Every quote that CSV writes opens or closes a value, or is one of a pair.
    let mut is_quoted = false;
    let records = text.split(|c| {
        is_quoted ^= c == '"' && format != Format::Json;
        c == '\n' && !is_quoted
    });
    Ok(records.take(rows.num_rows()).map(Some).collect())
}

impl Sink for TextSink {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(TextWriter(self)))
    }

    fn close(&self) -> Result<()> {
        self.target.lock().commit()
    }
}

struct TextWriter(Arc<TextSink>);

impl SinkWriter for TextWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.0.send(&Columns::of(batch)?, false)
    }
}
