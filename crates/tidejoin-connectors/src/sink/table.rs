//! A table for a terminal. Long output is printed a page at a time, each with its own header.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::pretty::pretty_format_batches_with_schema;
use parking_lot::Mutex;
use tidejoin_columnar::{Columns, batch_of};
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Sink, SinkWriter};

use super::staged::Target;
use super::text::{as_text, flatten};
use crate::names::printable;

const PAGE_ROWS: usize = 1_000;

struct Pages {
    target: Target,
    waiting: Vec<RecordBatch>,
    has_printed: bool,
}

pub(super) struct TableSink {
    schema: SchemaRef,
    /// The same names, made safe to print, with text for every type.
    shown: SchemaRef,
    pages: Mutex<Pages>,
}

impl TableSink {
    pub fn new(target: Target, schema: SchemaRef) -> Self {
        let fields = schema
            .fields()
            .iter()
            .map(|field| Field::new(printable(field.name()), DataType::Utf8, true));
        let pages = Mutex::new(Pages { target, waiting: Vec::new(), has_printed: false });
        Self { shown: Schema::new(fields.collect::<Vec<_>>()).into(), schema, pages }
    }

    fn print(&self, pages: &mut Pages) -> Result<()> {
        let rows = std::mem::take(&mut pages.waiting);
        let table = pretty_format_batches_with_schema(Arc::clone(&self.shown), &rows)
            .map_err(Error::failed)?;
        pages.has_printed = true;
        pages.target.send(format!("{table}\n").as_bytes())
    }
}

impl Sink for TableSink {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(TableWriter(self)))
    }

    fn commit(&self) -> Result<()> {
        let mut pages = self.pages.lock();
        if pages.has_printed && pages.waiting.is_empty() { Ok(()) } else { self.print(&mut pages) }
    }
}

struct TableWriter(Arc<TableSink>);

impl SinkWriter for TableWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let rows = flatten(&self.0.schema, &Columns::of(batch)?)?;
        let shown = |column: &ArrayRef| -> Result<ArrayRef> {
            Ok(Arc::new(
                as_text(column)?.iter().map(|value| value.map(printable)).collect::<StringArray>(),
            ))
        };
        let columns = rows.columns().iter().map(shown).collect::<Result<_>>()?;
        let mut pages = self.0.pages.lock();
        pages.waiting.push(batch_of(&self.0.shown, columns, rows.num_rows())?);
        let is_full = pages.waiting.iter().map(RecordBatch::num_rows).sum::<usize>() >= PAGE_ROWS;
        if is_full { self.0.print(&mut pages) } else { Ok(()) }
    }
}
