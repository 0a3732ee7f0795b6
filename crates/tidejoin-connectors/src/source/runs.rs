//! A stable merge sort of Arrow batches by time, whose runs can be on disk.
//!
//! A run is a series of small chunks. A merge opens the chunks of all runs in the order of their first
//! rows. All open rows before the next chunk's first are then a *slice*, which is sorted by itself.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use tidejoin_columnar::{Columns, event_times, tick_of};
use tidejoin_operators::spill::Memory;
use tidejoin_operators::{Batch, Error, EventTime, Result, Rows, sort_by_time};

/// The times in a column, with nulls at the end of time.
pub(super) fn times_of(rows: &RecordBatch, column: usize) -> Result<Vec<EventTime>> {
    let column = rows.column(column);
    let mut times = event_times(column, tick_of(column.data_type()))?;
    if let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| times[row] = EventTime::END);
    }
    Ok(times)
}

/// Some rows of a run.
pub(super) struct Chunk {
    first_time: EventTime,
    pub rows: Batch,
    /// The memory that it takes, which is none once it is spilled.
    pub bytes: usize,
}

impl Chunk {
    pub fn spill(&mut self, memory: &Memory) -> Result<()> {
        if std::mem::take(&mut self.bytes) > 0 {
            self.rows = memory.spill(&self.rows)?;
        }
        Ok(())
    }
}

/// Sorts batches by the time in `column`, into chunks of about `chunk_bytes` and at most `most_rows`.
pub(super) fn sort(
    parts: Vec<RecordBatch>,
    column: usize,
    (chunk_bytes, most_rows): (usize, usize),
) -> Result<Vec<Chunk>> {
    let Some(first) = parts.first() else { return Ok(Vec::new()) };
    let all = Columns(concat_batches(first.schema_ref(), &parts).map_err(Error::failed)?);
    drop(parts);
    let mut order = Vec::from_iter(times_of(&all.0, column)?.into_iter().zip(0..));
    sort_by_time(&mut order);
    let row_bytes = all.weight().max(1);
    let chunks = order.chunks((chunk_bytes / row_bytes).clamp(1, most_rows)).map(|order| {
        let rows = all.take(&Vec::from_iter(order.iter().map(|(_, row)| *row as u32)))?;
        Ok(Chunk { first_time: order[0].0, rows: Batch::new(rows), bytes: order.len() * row_bytes })
    });
    chunks.collect()
}

/// The rest of a chunk that has been opened.
struct Open {
    run: usize,
    rows: Columns,
    times: Vec<EventTime>,
}

pub(super) struct Merge {
    column: usize,
    /// Each with the index of its run. The next to be opened is last.
    closed: Vec<(usize, Chunk)>,
    open: Vec<Open>,
    /// The memory that the closed chunks take.
    pub bytes: usize,
}

impl Merge {
    /// Of rows with equal times, those of the earlier run come first.
    pub fn new(runs: impl Iterator<Item = Vec<Chunk>>, column: usize) -> Self {
        let chunks =
            runs.enumerate().flat_map(|(run, own)| own.into_iter().map(move |chunk| (run, chunk)));
        let mut closed = Vec::from_iter(chunks);
        closed.sort_by_key(|(run, chunk)| (chunk.first_time, *run));
        closed.reverse();
        let bytes = closed.iter().map(|(_, chunk)| chunk.bytes).sum();
        Self { column, closed, open: Vec::new(), bytes }
    }

    pub fn spill(&mut self, memory: &Memory) -> Result<()> {
        if std::mem::take(&mut self.bytes) > 0 {
            self.closed.iter_mut().rev().try_for_each(|(_, chunk)| chunk.spill(memory))?;
        }
        Ok(())
    }

    /// Opens this many more chunks, and returns the next slice, unless all rows have been given.
    pub fn next_slice(&mut self, chunks: usize) -> Result<Option<Vec<RecordBatch>>> {
        if self.closed.is_empty() {
            return Ok(None);
        }
        for (run, chunk) in self.closed.drain(self.closed.len().saturating_sub(chunks)..).rev() {
            let rows: Columns = chunk.rows.into_rows()?;
            self.bytes -= chunk.bytes;
            self.open.push(Open { run, times: times_of(&rows.0, self.column)?, rows });
        }
        self.open.sort_by_key(|open| open.run);
        let bound = self.closed.last().map(|(run, chunk)| (chunk.first_time, *run));
        let mut slice = Vec::new();
        for Open { run, rows, times } in &mut self.open {
            let is_before = |time: &EventTime| bound.is_none_or(|bound| (*time, *run) <= bound);
            let count = times[times.len() - rows.count()..].partition_point(is_before);
            if count > 0 {
                let rest = rows.split_off(count);
                slice.push(std::mem::replace(rows, rest).0);
            }
        }
        self.open.retain(|open| open.rows.count() > 0);
        Ok(Some(slice))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, TimestampNanosecondArray, UInt64Array};
    use arrow::datatypes::UInt64Type;
    use tidejoin_columnar::unnamed;

    use super::*;

    #[test]
    fn merged_runs_equal_a_stable_sort() -> Result<()> {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (count, spread) = (rng.u64(..300), 1 << rng.u8(..10));
            let time = |id| ((rng.u8(..20) > 0).then(|| rng.i64(-spread..spread)), id);
            let mut rows = Vec::from_iter((0..count).map(time));
            let runs = rows.chunks(rng.usize(1..50)).map(|rows| {
                let times = TimestampNanosecondArray::from_iter(rows.iter().map(|row| row.0));
                let ids = UInt64Array::from_iter_values(rows.iter().map(|row| row.1));
                let batch = unnamed(vec![Arc::new(times), Arc::new(ids)], rows.len())?;
                sort(vec![batch], 0, (usize::MAX, rng.usize(1..9)))
            });
            let (mut merge, mut found) =
                (Merge::new(runs.collect::<Result<Vec<_>>>()?.into_iter(), 0), Vec::<u64>::new());
            while let Some(slice) = merge.next_slice(rng.usize(1..6))? {
                for chunk in sort(slice, 0, (usize::MAX, 7))? {
                    found.extend(
                        Columns::of(chunk.rows)?.column(1).as_primitive::<UInt64Type>().values(),
                    );
                }
            }
            rows.sort_by_key(|(time, _)| time.unwrap_or(i64::MAX));
            assert_eq!(found, Vec::from_iter(rows.iter().map(|row| row.1)), "seed {seed}");
            assert_eq!(merge.bytes, 0);
        }
        Ok(())
    }
}
