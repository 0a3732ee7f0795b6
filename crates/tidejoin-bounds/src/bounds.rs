//! The solver's answers: what a join can index, drop and promise downstream.
//!
//! A join compares one time column of each side. A row is of no more use once the watermark of
//! the other side's column is past the latest time that could match it.

use std::fmt;

use tracing::debug;

use crate::column::Declared;
use crate::zone::Zone;
use crate::{Column, EventTime, Range, Side};

/// How long the rows of one side must be kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// No pair of rows can match, so none need be kept.
    Nothing,
    /// A row is kept while the watermark of `against` is at most its `column` plus `keep`.
    #[non_exhaustive]
    Until {
        /// A column of this side.
        column: Column,
        /// Nanoseconds, perhaps negative.
        keep: i64,
        /// A column of the other side.
        against: Column,
        /// Whether `column` is some value that the row carries, and not its event time.
        by_row: bool,
    },
    /// Rows must be kept until the other side ends.
    Unbounded(Unbounded),
}

/// Why a side has no state watermark. It prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unbounded {
    /// The predicate sets no latest value for the other side's event time, named here.
    NoUpperBound(String),
    /// The predicate bounds this column of the other side, but it has no watermark.
    NoWatermark(Column, String),
    /// The other side has no column with a watermark.
    NoEventTime,
}

impl fmt::Display for Unbounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoUpperBound(name) => {
                write!(f, "nothing limits how late {name} can be in a match")
            }
            Self::NoWatermark(_, name) => write!(f, "{name} has no watermark"),
            Self::NoEventTime => write!(f, "the other side has no column with a watermark"),
        }
    }
}

impl std::error::Error for Unbounded {}

/// A column of a row that limits the other side's time more than the row's own time does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowLimit {
    /// The column.
    pub column: Column,
    /// The other side's time less this column.
    pub range: Range,
}

/// What holds for every pair of rows that matches.
#[derive(Clone, Debug)]
pub struct Bounds {
    columns: Vec<Declared>,
    /// What holds for all rows, matched or not.
    given: Option<Zone>,
    matching: Option<Zone>,
    times: Option<[Column; 2]>,
}

/// A bound as an offset. One that does not fit is widened.
fn offset(max: i128) -> Option<i64> {
    i64::try_from(max.max(i128::from(-i64::MAX))).ok()
}

impl Bounds {
    pub(crate) fn new(columns: Vec<Declared>, given: Option<Zone>, matching: Option<Zone>) -> Self {
        let mut bounds = Self { columns, given, matching, times: None };
        bounds.times = bounds.related().min_by_key(|times| bounds.cost(*times));
        for side in Side::BOTH {
            debug!(?side, retention = ?bounds.retention(side), "solved");
        }
        bounds
    }

    /// The same answers for a join whose index can search spans, that is, rows that each say how
    /// late their matches can be.
    ///
    /// Its [`times`](Self::times) may be two columns that the predicate does not compare with each
    /// other, such as the starts of two spans that must overlap. The ends are then their
    /// [`row_limits`](Self::row_limits).
    #[must_use]
    pub fn with_spans(mut self) -> Self {
        let is_span = |times: &[Column; 2]| {
            Side::BOTH.iter().all(|side| {
                self.present(*side).any(|own| self.range(own, times[side.other()]).max.is_some())
            })
        };
        if let Some(chosen) = self.times.filter(|times| !is_span(times)) {
            let best = self.pairs().filter(is_span).min_by_key(|times| self.cost(*times));
            self.times = best.filter(|times| self.cost(*times) <= self.cost(chosen)).or(self.times);
        }
        self
    }

    /// The pairs of columns that would serve as well as the [`times`](Self::times) do.
    pub fn rival_times(&self) -> impl Iterator<Item = [Column; 2]> {
        let least = self.times.map(|times| self.cost(times));
        self.related().filter(move |times| Some(self.cost(*times)) == least)
    }

    /// The answers for a join that goes by these two columns, which must have a value in every match.
    #[must_use]
    pub fn with_times(self, times: [Column; 2]) -> Self {
        Self { times: Some(times), ..self }
    }

    /// Each left column with each right one, of those that have a value in every match.
    fn pairs(&self) -> impl Iterator<Item = [Column; 2]> {
        self.present(Side::Left)
            .flat_map(|left| self.present(Side::Right).map(move |right| [left, right]))
    }

    /// The pairs whose distance the predicate limits.
    fn related(&self) -> impl Iterator<Item = [Column; 2]> {
        self.pairs().filter(|[left, right]| self.range(*left, *right) != Range::ANY)
    }

    /// Orders the choices of time columns: first by what they prune, then by what they scan.
    fn cost(&self, times: [Column; 2]) -> (usize, usize, u64) {
        let unpruned = Side::BOTH.iter().filter(|side| self.until(times, **side).is_none());
        let unmarked = times.iter().filter(|time| self.columns[time.0].lag.is_none());
        let width = self.range(times[0], times[1]).width();
        (unpruned.count(), unmarked.count(), width.unwrap_or(u64::MAX))
    }

    fn on(&self, side: Side) -> impl Iterator<Item = Column> {
        (0..self.columns.len()).filter(move |i| self.columns[*i].side == Some(side)).map(Column)
    }

    /// The columns of `side` that have a value in every match.
    fn present(&self, side: Side) -> impl Iterator<Item = Column> {
        self.on(side).filter(|column| self.is_never_null(*column))
    }

    /// Whether no pair of rows can match.
    pub fn is_empty(&self) -> bool {
        self.matching.is_none()
    }

    /// Whether `column` has a value in every match.
    pub fn is_never_null(&self, column: Column) -> bool {
        self.matching.as_ref().is_none_or(|zone| zone.is_not_null(column))
    }

    /// The values of `to - from` in the matches where neither is null.
    pub fn range(&self, from: Column, to: Column) -> Range {
        let Some(zone) = &self.matching else {
            return Range::new(1, -1);
        };
        let max = |from, to| zone.max(from, to).and_then(offset);
        Range { min: max(to, from).map(|max| -max), max: max(from, to) }
    }

    /// The left and the right column by which the join should find and drop rows, if the
    /// predicate relates any two.
    pub fn times(&self) -> Option<[Column; 2]> {
        self.times
    }

    /// The columns of `side` that narrow a search for the other side's time. There are none
    /// where the range between the two [`times`](Self::times) has both its ends.
    pub fn row_limits(&self, side: Side) -> Vec<RowLimit> {
        let open = |[left, right]: &[Column; 2]| self.range(*left, *right).width().is_none();
        let Some(times) = self.times.filter(open) else {
            return Vec::new();
        };
        let (own, other) = (times[side], times[side.other()]);
        let constant = self.range(own, other);
        let limits = self.present(side).filter_map(|column| {
            let Range { min, max } = self.range(column, other);
            let min = min.filter(|_| constant.min.is_none());
            let range = Range { min, max: max.filter(|_| constant.max.is_none()) };
            (range != Range::ANY).then_some(RowLimit { column, range })
        });
        limits.collect()
    }

    fn until(&self, times: [Column; 2], side: Side) -> Option<(Column, i64)> {
        let against = times[side.other()];
        self.columns[against.0].lag?;
        let mut columns = [times[side]].into_iter().chain(self.present(side));
        columns.find_map(|column| Some((column, self.range(column, against).max?)))
    }

    /// How long the rows of `side` must be kept.
    pub fn retention(&self, side: Side) -> Retention {
        if self.is_empty() {
            return Retention::Nothing;
        }
        if let Some(times) = self.times
            && let Some((column, keep)) = self.until(times, side)
        {
            let by_row = column != times[side] || self.columns[column.0].lag.is_none();
            return Retention::Until { column, keep, against: times[side.other()], by_row };
        }
        let name = |column: Column| self.columns[column.0].name.clone();
        let has_watermark = |column: &Column| self.columns[column.0].lag.is_some();
        let bounded =
            |to: &Column| self.present(side).any(|own| self.range(own, *to).max.is_some());
        let mut unmarked = self.present(side.other()).filter(|column| !has_watermark(column));
        let compared = self.times.map(|times| times[side.other()]);
        let event_time = compared.into_iter().chain(self.on(side.other())).find(has_watermark);
        Retention::Unbounded(match (unmarked.find(bounded), event_time) {
            (Some(column), _) => Unbounded::NoWatermark(column, name(column)),
            (None, Some(column)) => Unbounded::NoUpperBound(name(column)),
            (None, None) => Unbounded::NoEventTime,
        })
    }

    /// The state watermark of `side` when that of the other side is `watermark`: a row whose value
    /// in the returned column is below the returned time can be dropped.
    ///
    /// Where no pair can match, the time is [`EventTime::END`].
    ///
    /// # Errors
    ///
    /// The reason, if no row of `side` can ever be dropped.
    pub fn state_watermark(
        &self,
        side: Side,
        watermark: EventTime,
    ) -> Result<(Column, EventTime), Unbounded> {
        match self.retention(side) {
            Retention::Until { column, keep, against, .. } => {
                let lag = self.columns[against.0].lag.unwrap_or_default();
                Ok((column, watermark.trailing(lag).trailing(keep)))
            }
            Retention::Nothing => {
                self.on(side).next().map(|any| (any, EventTime::END)).ok_or(Unbounded::NoEventTime)
            }
            Retention::Unbounded(why) => Err(why),
        }
    }

    /// How far `column` can trail, in the join's output, the lesser of the two sides' watermarks.
    /// `None` if there is no limit: the column then has no watermark downstream.
    ///
    /// Set `preserved` if rows of the column's side also come out unmatched, when they are dropped.
    pub fn output_lag(&self, column: Column, preserved: bool) -> Option<i64> {
        let Declared { side, lag, .. } = self.columns[column.0];
        let (side, arriving) = (side?, lag?);
        let behind = |other: Column, by: i64| self.columns[other.0].lag?.checked_add(by);
        let stored = match self.retention(side) {
            Retention::Nothing => Some(arriving),
            Retention::Until { column: limit, keep, against, .. } if preserved => {
                let spread = offset(self.given.as_ref()?.max(column, limit)?)?;
                behind(against, keep.checked_add(spread)?)
            }
            Retention::Unbounded(_) if preserved => None,
            _ => {
                let others = self.present(side.other());
                others.filter_map(|other| behind(other, self.range(column, other).max?)).min()
            }
        };
        Some(stored?.max(arriving))
    }
}
