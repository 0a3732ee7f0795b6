//! The conditions on which a left row and a right row match.

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, cast, lit};
use tidejoin_plan::{column_at, substituted};

use super::inputs::Input;

/// One end of an interval, in nanoseconds from the left row's time.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub offset: i64,
    /// Whether a time that is exactly there is outside.
    pub is_strict: bool,
}

/// Where the right times must be. An end with no bound is open.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub lower: Option<Bound>,
    pub upper: Option<Bound>,
}

/// The left input and a right one, where their columns are in some join.
pub(super) struct Matching<'a> {
    pub inputs: [&'a Input; 2],
    /// The index of each one's first column.
    pub firsts: [usize; 2],
    /// The further conditions, in which the right input's columns start at `given_from`.
    pub given: Vec<Expr>,
    pub given_from: usize,
}

fn moved(time: Expr, by: i64) -> Expr {
    time + lit(ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(0, 0, by))))
}

impl Matching<'_> {
    fn column(&self, side: usize, index: usize) -> Expr {
        column_at(self.firsts[side] + index)
    }

    /// A side's time, in nanoseconds.
    pub fn time(&self, side: usize) -> Expr {
        cast(
            self.column(side, self.inputs[side].time),
            DataType::Timestamp(TimeUnit::Nanosecond, None),
        )
    }

    fn end(&self, side: usize) -> Option<Expr> {
        self.inputs[side].end.as_ref().map(|end| self.column(side, end.compared))
    }

    pub fn lower(&self, Bound { offset, is_strict }: Bound) -> Expr {
        let (own, limit) =
            (self.end(1).unwrap_or_else(|| self.time(1)), moved(self.time(0), offset));
        if is_strict { own.gt(limit) } else { own.gt_eq(limit) }
    }

    pub fn upper(&self, Bound { offset, is_strict }: Bound) -> Expr {
        // An end may be the last of all times, to which nothing can be added.
        let (own, limit) = match self.end(0) {
            Some(end) => (moved(self.time(1), offset.saturating_neg()), end),
            None => (self.time(1), moved(self.time(0), offset)),
        };
        if is_strict { own.lt(limit) } else { own.lt_eq(limit) }
    }

    /// The conditions on the keys, and the given ones, around those on the `times`.
    pub fn conditions_with(&self, times: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
        let keys = self.inputs[0].keys.iter().zip(&self.inputs[1].keys);
        let keys = keys
            .map(|(left, right)| self.column(0, left.compared).eq(self.column(1, right.compared)));
        let placed = |index: usize| {
            index
                .checked_sub(self.given_from)
                .map_or(self.column(0, index), |own| self.column(1, own))
        };
        keys.chain(times).chain(self.given.iter().map(|part| substituted(part, placed))).collect()
    }

    pub fn conditions(&self, Interval { lower, upper }: Interval) -> Vec<Expr> {
        let bounds = [lower.map(|bound| self.lower(bound)), upper.map(|bound| self.upper(bound))];
        match bounds {
            // The times still give the order, and a null one matches nothing.
            [None, None] => {
                let [left, right] = [0, 1].map(|side| self.time(side));
                self.conditions_with([right.clone().gt_eq(left.clone()).or(right.lt(left))])
            }
            _ => self.conditions_with(bounds.into_iter().flatten()),
        }
    }
}
