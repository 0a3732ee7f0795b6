//! Difference constraints, closed by shortest paths.
//!
//! An entry `to - from <= max` holds whenever neither column is null. So a path may pass only
//! through columns that are known not to be null; a column becomes a pivot when that is learnt.

use crate::Column;
use crate::linear::{Difference, gcd};

/// Columns past this many are ignored.
pub(crate) const MAX_COLUMNS: usize = 127;
/// No two times differ by this much, so it stands for "no bound".
const UNBOUNDED: i128 = 1 << 65;

/// The values that the columns can take together. Node 0 is the constant zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Zone {
    ticks: Vec<i64>,
    max: Vec<i128>,
    not_null: u128,
}

impl Zone {
    /// No constraints, on columns whose values are multiples of these ticks.
    pub fn new(ticks: impl Iterator<Item = i64>) -> Self {
        let ticks: Vec<_> = [0].into_iter().chain(ticks.take(MAX_COLUMNS)).collect();
        let nodes = ticks.len();
        let max = (0..nodes * nodes).map(|i| if i / nodes == i % nodes { 0 } else { UNBOUNDED });
        Self { max: max.collect(), ticks, not_null: 1 }
    }

    fn node(&self, column: Option<Column>) -> Option<usize> {
        Some(column.map_or(0, |column| column.0 + 1)).filter(|node| *node < self.ticks.len())
    }

    fn get(&self, from: usize, to: usize) -> i128 {
        self.max[from * self.ticks.len() + to]
    }

    /// The greatest value of `to - from`.
    pub fn max(&self, from: Column, to: Column) -> Option<i128> {
        let max = self.get(self.node(Some(from))?, self.node(Some(to))?);
        (max < UNBOUNDED).then_some(max)
    }

    pub fn is_not_null(&self, column: Column) -> bool {
        self.node(Some(column)).is_some_and(|node| self.not_null & 1 << node != 0)
    }

    fn tighten(&mut self, from: usize, to: usize, max: i128) {
        if max < self.get(from, to) {
            let tick = gcd(self.ticks[from].into(), self.ticks[to].into()).max(1);
            let max = max.max(-UNBOUNDED);
            self.max[from * self.ticks.len() + to] = max - max.rem_euclid(tick);
        }
    }

    /// Shortens every path that can use the edge from `start` to `end`.
    fn route_through(&mut self, start: usize, end: usize) {
        let edge = self.get(start, end);
        for from in 0..self.ticks.len() {
            let before = self.get(from, start);
            if edge == UNBOUNDED || before == UNBOUNDED {
                continue;
            }
            for to in 0..self.ticks.len() {
                let after = self.get(end, to);
                if after < UNBOUNDED {
                    self.tighten(from, to, before + edge + after);
                }
            }
        }
    }

    fn unless_empty(self) -> Option<Self> {
        let absurd = |node: usize| self.not_null & 1 << node != 0 && self.get(node, node) < 0;
        (!(0..self.ticks.len()).any(absurd)).then_some(self)
    }

    /// Adds a fact without closing the zone, so it must come before any column is a pivot.
    pub fn assume(&mut self, from: Column, to: Column, max: i128) {
        if let Some((from, to)) = self.node(Some(from)).zip(self.node(Some(to))) {
            self.tighten(from, to, max);
        }
    }

    /// The part of the zone where `column` is not null, if there is any.
    pub fn with_value(mut self, column: Column) -> Option<Self> {
        if let Some(node) = self.node(Some(column)).filter(|_| !self.is_not_null(column)) {
            self.not_null |= 1 << node;
            self.route_through(node, node);
        }
        self.unless_empty()
    }

    /// The part of the zone where the constraint holds, if there is any.
    pub fn with(mut self, constraint: Difference) -> Option<Self> {
        for column in constraint.from.into_iter().chain(constraint.to) {
            self = self.with_value(column)?;
        }
        if let Some((from, to)) = self.node(constraint.from).zip(self.node(constraint.to))
            && constraint.max < self.get(from, to)
        {
            self.tighten(from, to, constraint.max);
            self.route_through(from, to);
        }
        self.unless_empty()
    }

    /// The least zone that holds both.
    pub fn hull(mut self, other: Self) -> Self {
        for (max, other) in self.max.iter_mut().zip(other.max) {
            *max = other.max(*max);
        }
        self.not_null &= other.not_null;
        self
    }
}
