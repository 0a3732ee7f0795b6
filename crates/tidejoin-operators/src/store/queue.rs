//! Rows waiting for a watermark.
//!
//! Each batch is sorted once, and a heap orders the batches, so a row costs a fraction of what it
//! would in a heap of rows.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use super::RowId;
use crate::EventTime;

/// Rows with the earliest last. Never empty.
#[derive(PartialEq, Eq)]
struct Run(Vec<(EventTime, RowId)>);

impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.last().cmp(&self.0.last())
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Default)]
pub(crate) struct TimeQueue(BinaryHeap<Run>);

impl TimeQueue {
    pub fn extend(&mut self, rows: impl Iterator<Item = (EventTime, RowId)>) {
        let mut run: Vec<_> = rows.collect();
        if !run.is_empty() {
            run.sort_unstable_by_key(|(time, _)| Reverse(*time));
            self.0.push(Run(run));
        }
    }

    /// Removes up to `limit` rows that `watermark` is past. They come in ascending runs.
    pub fn pop(&mut self, watermark: EventTime, limit: usize) -> Vec<(EventTime, RowId)> {
        let mut due = Vec::new();
        while due.len() < limit
            && let Some(mut top) = self.0.peek_mut()
        {
            let run = &mut top.0;
            let waiting = run.partition_point(|(time, _)| !watermark.is_past(*time));
            if waiting == run.len() {
                break;
            }
            let kept = waiting.max(run.len().saturating_sub(limit - due.len()));
            due.extend(run.drain(kept..).rev());
            if run.is_empty() {
                std::collections::binary_heap::PeekMut::pop(top);
            } else if run.len() < run.capacity() / 8 {
                run.shrink_to_fit();
            }
        }
        due
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = RowId> {
        self.0.iter().flat_map(|run| run.0.iter().map(|(_, id)| *id))
    }
}
