//! A table for a terminal. Long output is printed a page at a time, each with its own header.
//!
//! The rows of a job that may never end cannot wait for a page to fill. They are printed as they
//! come, and the header again whenever a column has to grow.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::util::pretty::pretty_format_batches_with_schema;
use parking_lot::Mutex;
use tidejoin_columnar::{Columns, batch_of};
use tidejoin_formats::names::printable;
use tidejoin_formats::write::as_text;
use tidejoin_formats::write::cells::flatten;
use tidejoin_graph::{Seal, Sink, SinkWriter};
use tidejoin_operators::{Batch, Error, Result};

use super::staged::Target;

const PAGE_ROWS: usize = 1_000;
/// The lines of a table before its first row.
const HEAD_LINES: usize = 3;

struct Pages {
    target: Target,
    waiting: Vec<RecordBatch>,
    /// The top line of the last table printed.
    border: Option<String>,
}

pub(super) struct TableSink {
    schema: SchemaRef,
    /// The schema as printed: every column is text, and the names are escaped.
    shown: SchemaRef,
    is_live: bool,
    pages: Mutex<Pages>,
}

impl TableSink {
    pub fn new(target: Target, schema: SchemaRef, is_live: bool) -> Self {
        let fields = schema
            .fields()
            .iter()
            .map(|field| Field::new(printable(field.name()), DataType::Utf8, true));
        let pages = Mutex::new(Pages { target, waiting: Vec::new(), border: None });
        Self { shown: Schema::new(fields.collect::<Vec<_>>()).into(), schema, is_live, pages }
    }

    fn print(&self, pages: &mut Pages) -> Result<()> {
        let mut rows = std::mem::take(&mut pages.waiting);
        let earlier = pages.border.as_deref().filter(|_| self.is_live);
        if let Some(border) = earlier {
            // Add a last row as wide as the earlier columns, to keep them from shrinking.
            let cell = |rule: &str| Arc::new(StringArray::from(vec![&rule[2..]])) as ArrayRef;
            rows.push(batch_of(
                &self.shown,
                border.split('+').filter(|rule| !rule.is_empty()).map(cell).collect(),
                1,
            )?);
        }
        let table = pretty_format_batches_with_schema(Arc::clone(&self.shown), &rows)
            .map_err(Error::failed)?
            .to_string();
        let lines: Vec<_> = table.lines().collect();
        let first = if earlier == lines.first().copied() { HEAD_LINES } else { 0 };
        let end = lines.len() - usize::from(self.is_live) - usize::from(earlier.is_some());
        pages.border = lines.first().map(|line| (*line).into());
        pages.target.send(format!("{}\n", lines[first..end].join("\n")).as_bytes())
    }
}

impl Sink for TableSink {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(TableWriter(self)))
    }

    fn close(&self) -> Result<()> {
        let mut pages = self.pages.lock();
        if pages.border.is_some() { Ok(()) } else { self.print(&mut pages) }
    }
}

struct TableWriter(Arc<TableSink>);

impl SinkWriter for TableWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let rows = flatten(&self.0.schema, &Columns::of(batch)?)?;
        let shown = |(field, column): (&FieldRef, &ArrayRef)| -> Result<ArrayRef> {
            Ok(Arc::new(
                as_text(field, column)?
                    .iter()
                    .map(|value| value.map(printable))
                    .collect::<StringArray>(),
            ))
        };
        let columns = rows
            .schema_ref()
            .fields()
            .iter()
            .zip(rows.columns())
            .map(shown)
            .collect::<Result<_>>()?;
        let mut pages = self.0.pages.lock();
        pages.waiting.push(batch_of(&self.0.shown, columns, rows.num_rows())?);
        let is_full = pages.waiting.iter().map(RecordBatch::num_rows).sum::<usize>() >= PAGE_ROWS;
        if is_full || self.0.is_live { self.0.print(&mut pages) } else { Ok(()) }
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        let sink = Arc::clone(&self.0);
        Ok(Some(Box::new(move || {
            let mut pages = sink.pages.lock();
            if pages.waiting.is_empty() { Ok(None) } else { sink.print(&mut pages).map(|()| None) }
        })))
    }
}
