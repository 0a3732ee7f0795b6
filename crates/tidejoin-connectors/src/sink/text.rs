//! CSV and JSON lines.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use tidejoin_columnar::Columns;
use tidejoin_formats::Format;
use tidejoin_formats::write::cells::flatten;
use tidejoin_formats::write::{encode, spreadsheet};
use tidejoin_graph::{Sink, SinkWriter};
use tidejoin_operators::{Batch, Result};

use super::Written;
use super::staged::Target;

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
