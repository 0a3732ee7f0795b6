//! Rows waiting for a watermark.
//!
//! Each batch is sorted once, and a heap orders the batches, so a row costs a fraction of what it
//! would in a heap of rows.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use super::RowId;
use super::sort::sort_by_time;
use crate::EventTime;

/// A row, and the time that a watermark must pass.
pub(crate) type Timed = (EventTime, RowId);

/// The rows of one batch in time order. Those from `taken` on still wait, and there is at least one.
struct Run<T> {
    rows: Vec<Timed>,
    taken: usize,
    tag: T,
}

impl<T> Ord for Run<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rows[other.taken].cmp(&self.rows[self.taken])
    }
}

impl<T> PartialOrd for Run<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Run<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for Run<T> {}

/// The owner can give each batch a tag of type `T`, which comes back with its rows.
#[derive(Default)]
pub(crate) struct TimeQueue<T = ()>(BinaryHeap<Run<T>>);

impl TimeQueue {
    pub fn extend(&mut self, rows: impl Iterator<Item = Timed>) {
        self.push(rows.collect(), ());
    }

    /// Removes up to `limit` rows that `watermark` is past. They come in ascending runs.
    pub fn pop(&mut self, watermark: EventTime, limit: usize) -> Vec<Timed> {
        concat(self.pop_runs(watermark, limit))
    }
}

/// Puts the rows of some runs end to end.
pub(crate) fn concat<T>(runs: Vec<(T, Vec<Timed>)>) -> Vec<Timed> {
    let count: usize = runs.iter().map(|(_, rows)| rows.len()).sum();
    let mut runs = runs.into_iter().map(|(_, rows)| rows);
    let mut all = runs.next().unwrap_or_default();
    all.reserve_exact(count - all.len());
    runs.for_each(|rows| all.extend(rows));
    all
}

impl<T: Clone> TimeQueue<T> {
    /// Adds a batch. Rows with equal times keep their order.
    pub fn push(&mut self, mut rows: Vec<Timed>, tag: T) {
        if !rows.is_empty() {
            sort_by_time(&mut rows);
            self.0.push(Run { rows, taken: 0, tag });
        }
    }

    /// Removes up to `limit` rows that `watermark` is past, as one ascending run for each batch.
    pub fn pop_runs(&mut self, watermark: EventTime, mut limit: usize) -> Vec<(T, Vec<Timed>)> {
        let mut runs = Vec::new();
        while let Some(mut run) = self.0.peek_mut() {
            let waiting = &run.rows[run.taken..];
            let count = waiting.partition_point(|(time, _)| watermark.is_past(*time)).min(limit);
            limit -= count;
            if count == 0 {
                break;
            } else if count == waiting.len() {
                let Run { mut rows, taken, tag } = PeekMut::pop(run);
                rows.drain(..taken);
                runs.push((tag, rows));
            } else {
                runs.push((run.tag.clone(), waiting[..count].to_vec()));
                run.taken += count;
                if run.taken > run.rows.len() / 8 * 7 {
                    (run.rows, run.taken) = (run.rows[run.taken..].to_vec(), 0);
                }
            }
        }
        runs
    }

    /// The rows with these `times`, in order, unless there are over `most` of them or of the batches.
    pub fn within(&self, times: Range<EventTime>, most: usize) -> Option<Vec<Timed>> {
        let mut rows = (self.0.len() <= most).then(Vec::new)?;
        for waiting in self.0.iter().map(|run| &run.rows[run.taken..]) {
            let [start, end] =
                [times.start, times.end].map(|bound| waiting.partition_point(|row| row.0 < bound));
            if rows.len() + (end - start) > most {
                return None;
            }
            rows.extend_from_slice(&waiting[start..end]);
        }
        sort_by_time(&mut rows);
        Some(rows)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The rows that still wait, in no order.
    pub fn ids(&self) -> impl Iterator<Item = RowId> {
        self.0.iter().flat_map(|run| run.rows[run.taken..].iter().map(|(_, id)| *id))
    }

    /// Gives each row the id that `moved` says.
    pub fn renumber(&mut self, moved: impl Fn(RowId) -> RowId) {
        let mut runs = std::mem::take(&mut self.0).into_vec();
        let rows = runs.iter_mut().flat_map(|run| &mut run.rows[run.taken..]);
        rows.for_each(|(_, id)| *id = moved(*id));
        self.0 = runs.into();
    }
}
