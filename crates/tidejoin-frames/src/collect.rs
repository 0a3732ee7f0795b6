//! Puts the output of a run together in memory, in order.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{Int64Type, SchemaRef};
use parking_lot::Mutex;
use tidejoin_jobs::{Prepared, ResultLayout, TableOptions};
use tidejoin_operators::{Error, Result};
use tidejoin_runtime::Run;

/// Values are put in order this many at a time, so that no column of text outgrows its offsets.
pub const BATCH_ROWS: usize = 1 << 16;

/// A query's output, with row numbers counted from 0, and how to make the result of it.
pub struct Collected {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    pub layout: ResultLayout,
}

fn counts(rows: &RecordBatch, column: usize) -> &Int64Array {
    rows.column(column).as_primitive::<Int64Type>()
}

/// A column of row numbers, each put at the place of its row.
fn scattered(batches: &[RecordBatch], column: usize, rows: usize) -> Int64Array {
    let mut numbers = vec![-1; rows];
    for batch in batches {
        for (place, number) in counts(batch, 0).values().iter().zip(counts(batch, column)) {
            numbers[*place as usize - 1] = number.unwrap_or(0) - 1;
        }
    }
    let is_valid = BooleanBuffer::collect_bool(rows, |row| numbers[row] >= 0);
    Int64Array::new(
        numbers.into(),
        Some(NullBuffer::new(is_valid)).filter(|nulls| nulls.null_count() > 0),
    )
}

/// For each place, the batch and the row that belong there.
fn order_of(batches: &[RecordBatch], rows: usize) -> Vec<(usize, usize)> {
    let mut order = vec![(0, 0); rows];
    for (index, batch) in batches.iter().enumerate() {
        for (row, place) in counts(batch, 0).values().iter().enumerate() {
            order[*place as usize - 1] = (index, row);
        }
    }
    order
}

impl Collected {
    fn is_numbers(&self, index: usize) -> bool {
        self.layout.columns.iter().any(|column| column.index == index && column.source.is_some())
    }

    fn with_numbers_from_zero(&self) -> Result<Vec<RecordBatch>> {
        let batches = self.batches.iter().map(|batch| {
            let columns = batch.columns().iter().enumerate().map(|(index, column)| {
                match self.is_numbers(index) {
                    true => Arc::new(
                        counts(batch, index).unary::<_, Int64Type>(|number| number.wrapping_sub(1)),
                    ),
                    false => Arc::clone(column),
                }
            });
            RecordBatch::try_new(batch.schema(), columns.collect()).map_err(Error::failed)
        });
        batches.collect()
    }

    /// The rows in the order of their places. Those are then known, so their column is left empty.
    fn in_order(&self) -> Result<Vec<RecordBatch>> {
        let (rows, width) =
            (self.batches.iter().map(RecordBatch::num_rows).sum(), self.schema.fields().len());
        let numbers = (0..width).map(|index| match index {
            0 => Some(Int64Array::from(vec![0; rows])),
            _ => self.is_numbers(index).then(|| scattered(&self.batches, index, rows)),
        });
        let numbers = Vec::from_iter(numbers);
        let (order, step) = match numbers.iter().all(Option::is_some) {
            true => (Vec::new(), rows.max(1)),
            false => (order_of(&self.batches, rows), BATCH_ROWS),
        };
        let batches = (0..rows).step_by(step).map(|first| {
            let count = step.min(rows - first);
            let columns = numbers.iter().enumerate().map(|(index, numbers)| match numbers {
                Some(numbers) => Ok(Arc::new(numbers.slice(first, count)) as ArrayRef),
                None => {
                    let parts = Vec::from_iter(
                        self.batches.iter().map(|batch| batch.column(index) as &dyn Array),
                    );
                    interleave(&parts, &order[first..first + count])
                }
            });
            RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_, _>>()?)
        });
        batches.collect::<Result<_, _>>().map_err(Error::failed)
    }
}

pub fn results(prepared: Prepared, run: &Run) -> Result<Vec<Collected>> {
    let results = prepared.results();
    let outputs = Vec::from_iter(results.iter().map(|_| Arc::<Mutex<Vec<_>>>::default()));
    let targets = outputs.iter().cloned().map(|output| {
        TableOptions::received(move |rows| {
            output.lock().push(rows);
            Ok(())
        })
    });
    prepared.run(targets.collect(), run)?;
    let collected = results.into_iter().zip(outputs).map(|((schema, layout), output)| {
        let own = Collected { schema, batches: std::mem::take(&mut output.lock()), layout };
        let batches =
            if own.layout.is_scattered { own.in_order() } else { own.with_numbers_from_zero() }?;
        Ok(Collected { batches, ..own })
    });
    collected.collect()
}
