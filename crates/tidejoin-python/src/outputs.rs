//! An operator's output ports. If a port declares a watermark, that is the input watermark minus
//! the declared delay, and a row behind it is late.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, NullArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{DataType, SchemaRef};
use tidejoin_columnar::{Columns, event_times, tick_of, unnamed};
use tidejoin_graph::SourceCounters;
use tidejoin_operators::{
    Batch, Error, EventTime, Operator, Output, Part, Progress, Redistribution, Result, Saved,
    Share, Size,
};

use crate::Python;

/// A declared output.
pub struct OutputTable {
    /// The output's name.
    pub name: String,
    /// The output's columns.
    pub schema: SchemaRef,
    /// The index of the event time column, and the watermark delay.
    pub watermark: Option<(usize, i64)>,
    /// The counters for the output's rows.
    pub counters: Arc<SourceCounters>,
}

/// The streams that one output gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The rows that were not late, laid out as a source's are.
    Rows,
    /// The late rows.
    Late,
    /// The declared columns of the rows that were not late, with the window markers among them.
    Marked,
    /// Always empty, since no row is ever rejected.
    Rejected,
}

/// The runtime's port for a stream of an output.
pub fn port_of(output: usize, kind: Kind) -> usize {
    4 * output + kind as usize
}

/// Adds the four columns with which a source says where rows came from.
fn as_from_source(rows: &RecordBatch) -> Result<Batch> {
    let count = rows.num_rows();
    let origin = [DataType::Utf8, DataType::Int64]
        .map(|data_type| arrow::array::new_null_array(&data_type, count));
    let unused: ArrayRef = Arc::new(NullArray::new(count));
    Ok(Batch::new(Columns(unnamed(
        [rows.columns(), &origin, &[Arc::clone(&unused), unused]].concat(),
        count,
    )?)))
}

pub(crate) struct Judged<O> {
    python: Arc<Python>,
    inner: O,
    /// The least input watermark. `passed_on` is its value when the operator last finished its
    /// work.
    given: EventTime,
    passed_on: EventTime,
    /// Each output's watermark at the checkpoint. A longer delay must not move it back.
    restored_watermarks: Vec<EventTime>,
}

/// The state slot for the outputs' watermarks, beyond any slot that the operator uses.
const WATERMARKS_SLOT: usize = 1 << 16;

impl<O: Operator> Judged<O> {
    pub fn new(python: Arc<Python>, inner: O) -> Self {
        Self {
            python,
            inner,
            given: EventTime::START,
            passed_on: EventTime::START,
            restored_watermarks: Vec::new(),
        }
    }

    fn watermark(&self, output: usize) -> EventTime {
        let own =
            self.python.outputs[output].watermark.map(|(_, delay)| self.passed_on.trailing(delay));
        own.max(self.restored_watermarks.get(output).copied()).unwrap_or(EventTime::START)
    }

    /// Counts the rows, and returns a mask of the late ones if there are any.
    fn judge(&self, output: usize, rows: &RecordBatch) -> Result<Option<BooleanArray>> {
        let table = &self.python.outputs[output];
        table.counters.add_read(rows.num_rows());
        let Some((index, _)) = table.watermark else {
            return Ok(None);
        };
        let (column, watermark) = (rows.column(index), self.watermark(output));
        let times = event_times(column, tick_of(column.data_type()))?;
        if column.null_count() > 0
            || times.iter().any(|time| [EventTime::START, EventTime::END].contains(time))
        {
            return Err(Error::failed(format!(
                "operator {}, output {}, column {}: the event time is missing, or outside the years 1677 to 2262",
                self.python.name,
                table.name,
                table.schema.field(index).name()
            )));
        }
        let Some(earliest) = times.iter().min().filter(|earliest| **earliest < watermark) else {
            return Ok(None);
        };
        let is_late = BooleanArray::from_iter(times.iter().map(|time| Some(*time < watermark)));
        table.counters.add_late(
            is_late.true_count(),
            *earliest,
            self.passed_on,
            &format!("the input of operator {}", self.python.name),
        );
        Ok(Some(is_late))
    }

    fn pass<T>(
        &mut self,
        out: &mut Output,
        call: impl FnOnce(&mut O, &mut Output) -> Result<T>,
    ) -> Result<T> {
        let mut given = Output::default();
        let result = call(&mut self.inner, &mut given)?;
        for (port, batch) in given.drain() {
            let output = port / port_of(1, Kind::Rows);
            if port != port_of(output, Kind::Rows) {
                out.emit(port, batch);
                continue;
            }
            let mut rows = Columns::of(batch)?;
            if let Some(is_late) = self.judge(output, &rows)? {
                out.emit(
                    port_of(output, Kind::Late),
                    as_from_source(&filter_record_batch(&rows, &is_late).map_err(Error::failed)?)?,
                );
                rows = not(&is_late)
                    .and_then(|in_time| filter_record_batch(&rows, &in_time))
                    .map_err(Error::failed)?;
            }
            out.emit(port, as_from_source(&rows)?);
            out.emit(port_of(output, Kind::Marked), Batch::new(Columns(rows)));
        }
        Ok(result)
    }
}

fn least(watermarks: &[EventTime]) -> EventTime {
    watermarks.iter().copied().fold(EventTime::END, Ord::min)
}

impl<O: Operator> Operator for Judged<O> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        self.pass(out, |inner, out| inner.push(port, batch, out))
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.given = least(watermarks);
        self.inner.advance(watermarks);
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        let progress = self.pass(out, O::work)?;
        if progress == Progress::Idle {
            self.passed_on = self.given;
        }
        Ok(progress)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let restored_watermarks =
            Vec::from_iter((0..self.python.outputs.len()).map(|output| self.watermark(output)));
        let mut saved = self.inner.snapshot()?;
        saved.push(Saved::once(
            WATERMARKS_SLOT,
            Redistribution::Broadcast,
            Batch::new(restored_watermarks),
        ));
        Ok(saved)
    }

    fn restore(
        &mut self,
        watermarks: &[EventTime],
        mut parts: Vec<Part>,
        share: Share,
    ) -> Result<()> {
        for part in parts.extract_if(.., |part| part.slot == WATERMARKS_SLOT) {
            self.restored_watermarks = part.rows.into_rows()?;
        }
        (self.given, self.passed_on) = (least(watermarks), least(watermarks));
        self.inner.restore(watermarks, parts, share)
    }

    fn size(&self, port: usize) -> Size {
        self.inner.size(port)
    }

    fn is_waiting(&self) -> bool {
        self.inner.is_waiting()
    }
}
