//! CSV and JSON lines.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;
use tidejoin_columnar::Columns;
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Sink, SinkWriter};

use super::cells::flatten;
use super::staged::Target;
use super::{Written, spreadsheet};
use crate::Format;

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
        super::json::write(rows, &mut bytes)?;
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

/// The start of a row, for a message.
pub fn describe_row(rows: &RecordBatch, row: usize) -> String {
    let record = each_record(&rows.slice(row, 1), Format::CSV);
    crate::names::excerpt(record.as_ref().map_or(&[], |text| text.value(0).as_bytes()))
}
