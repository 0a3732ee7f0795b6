//! CSV and JSON lines.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::writer::{LineDelimited, NullableEncoder};
use arrow::json::{Encoder, EncoderFactory, EncoderOptions};
use parking_lot::Mutex;
use tidejoin_columnar::Columns;
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Sink, SinkWriter};

use super::cells::{as_text, flatten, map_columns, named};
use super::staged::Target;
use super::{Written, spreadsheet};
use crate::Format;
use crate::marks::holds_json;

/// The JSON writer would print an error in place of a time that it cannot format.
fn times_as_text(rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(rows.schema_ref(), rows, |field, array| match field.data_type().is_temporal() {
        true => Ok(named(field.name(), Arc::new(as_text(array)?))),
        false => Ok((field.clone(), Arc::clone(array))),
    })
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
