//! The rows near each row: what the sequencing operators compute of a frame, on Arrow values.

mod choice;
mod diagnosis;
mod extremes;
mod numbers;
mod pairs;
mod panes;
mod repeats;
mod summaries;

use std::sync::Arc;

use arrow::array::Int64Array;
pub use choice::{Choice, Direction};
pub use diagnosis::Diagnosis;
pub use summaries::Summaries;
use summaries::Summarizer;
use tidejoin_operators::sequence::{Frame, Lateral, Lookback, Over, Partitions, Sorting};
use tidejoin_operators::spill::Memory;
use tidejoin_operators::{Batch, Error, Operator, Picks, Range, Result};

use crate::packed::Packed;
use crate::{Columns, Computed, Function, Gather, Measure, unnamed};

/// An aggregate of the rows in a frame.
#[derive(Clone)]
pub struct Aggregated {
    /// What it computes. Its arguments are among the `values`.
    pub measure: Measure,
    /// Computed from a row of the frame, or from the current row and that if it `is_on_pairs`.
    pub values: Computed,
    /// Whether it must look at each pair.
    pub is_on_pairs: bool,
    /// Whether it counts the runs of equal `values` instead, as `dense_rank` does.
    pub counts_runs: bool,
}

impl Aggregated {
    fn failed(&self, error: Error) -> Error {
        error.at(format_args!("cannot compute {}", self.measure.name))
    }
}

impl Measure {
    /// Whether the order of a frame's rows shows in its result. Sums in panes keep what they round away.
    pub fn heeds_order_in_frame(&self, is_on_pairs: bool) -> bool {
        let is_compensated =
            !is_on_pairs && matches!(self.function, Function::Sum | Function::Average { .. });
        self.function.needs_positions() || (self.is_rounded() && !is_compensated)
    }
}

/// A result for a frame.
#[derive(Clone)]
pub enum Answer {
    /// The number of its rows.
    Count,
    /// The aggregate with this index.
    Aggregate(usize),
    /// A value of the row with this index in it, or null if it has too few.
    Nth(usize, Computed),
}

impl Answer {
    fn aggregate(&self) -> Option<usize> {
        if let Self::Aggregate(at) = self { Some(*at) } else { None }
    }
}

impl Summaries {
    /// The operator for subqueries with these intervals.
    pub fn lateral(self, ranges: Vec<Range>, have_signs: bool) -> Result<Box<dyn Operator>> {
        let lookback = if self.is_folded { Lookback::Folded } else { Lookback::All };
        Ok(Box::new(Lateral::new(ranges, lookback, have_signs, Box::new(Summarizer::new(self)?))))
    }

    /// The operator for `OVER` with these frames.
    pub fn over(self, frames: Vec<Frame>, partitions: Partitions) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Over::new(frames, partitions, Box::new(Summarizer::new(self)?))))
    }
}

impl Choice {
    /// The operator for this interval.
    pub fn lateral(self, range: Range, lookback: Lookback, have_signs: bool) -> Box<dyn Operator> {
        let search = choice::Search { choice: self, depth: 0 };
        Box::new(Lateral::new(vec![range], lookback, have_signs, Box::new(search)))
    }
}

impl Gather {
    /// The operator that gives these columns of the `wanted` rows, in order. If the rows
    /// `have_signs`, it gives those that are not deleted, with a sign of 1.
    pub fn sorting(
        self,
        wanted: std::ops::Range<u64>,
        have_signs: bool,
        on_last: Box<dyn FnOnce()>,
        memory: Arc<Memory>,
    ) -> Box<dyn Operator> {
        let assemble = move |picks: &[Picks<'_, Packed>]| {
            let (_, mut columns, count) = self.apply(picks)?.into_parts();
            if have_signs {
                columns.push(Arc::new(Int64Array::from_value(1, count)));
            }
            Ok(Batch::new(Columns(unnamed(columns, count)?)))
        };
        Box::new(Sorting::new(wanted, have_signs, Box::new(assemble), on_last, memory))
    }
}
