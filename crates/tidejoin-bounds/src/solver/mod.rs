//! What is known of a join's time columns before its predicate is read.

mod narrow;

use narrow::Narrowing;

use crate::column::Declared;
use crate::zone::Zone;
use crate::{Bounds, Column, Predicate, Range, Side};

/// The time columns of one join, and what holds for every row that reaches it.
#[derive(Clone, Debug, Default)]
pub struct Solver {
    pub(crate) columns: Vec<Declared>,
    facts: Vec<(Column, Column, Range)>,
}

impl Solver {
    /// A solver with no columns.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a time column of one side. With `None` for the side it belongs to some third
    /// input, and serves only to carry bounds from one side to the other.
    ///
    /// Until told otherwise, the column has no watermark, may be null and counts nanoseconds.
    pub fn column(&mut self, name: impl Into<String>, side: impl Into<Option<Side>>) -> Column {
        let (name, side) = (name.into(), side.into());
        self.columns.push(Declared { name, side, lag: None, tick: 1, never_null: false });
        Column(self.columns.len() - 1)
    }

    /// Says that `column` has a watermark, which trails that of its side by `lag`.
    pub fn watermark(&mut self, column: Column, lag: i64) {
        self.columns[column.0].lag = Some(lag);
    }

    /// Says that every value of `column` is a multiple of `tick`, which tightens strict bounds.
    pub fn resolution(&mut self, column: Column, tick: i64) {
        self.columns[column.0].tick = tick.max(1);
    }

    /// Says that `column` is never null, which lets assumptions chain through it.
    pub fn never_null(&mut self, column: Column) {
        self.columns[column.0].never_null = true;
    }

    /// Says that `to - from` lies in `range` wherever neither is null, as an earlier join proved.
    pub fn assume(&mut self, from: Column, to: Column, range: Range) {
        self.facts.push((from, to, range));
    }

    /// What holds for every pair of rows on which `predicate` is true.
    pub fn solve(&self, predicate: &Predicate) -> Bounds {
        let given = self.given();
        let zones =
            Narrowing::new(self).apply(Vec::from_iter(given.clone()), &predicate.0, true, 0);
        Bounds::new(self.columns.clone(), given, zones.into_iter().reduce(Zone::hull))
    }

    /// Whether `predicate` is true on every pair of rows, so that it need not be evaluated.
    pub fn proves(&self, predicate: &Predicate) -> bool {
        let mut narrowing = Narrowing::new(self);
        let refuted = narrowing.apply(Vec::from_iter(self.given()), &predicate.0, false, 0);
        let never_null = |column: &Column| self.columns[column.0].never_null;
        refuted.is_empty() && narrowing.complete && narrowing.columns.iter().all(never_null)
    }

    fn given(&self) -> Option<Zone> {
        let mut zone = Zone::new(self.columns.iter().map(|column| column.tick));
        for &(from, to, range) in &self.facts {
            if let Some(max) = range.max {
                zone.assume(from, to, max.into());
            }
            if let Some(min) = range.min {
                zone.assume(to, from, -i128::from(min));
            }
        }
        let never_null = (0..self.columns.len()).filter(|i| self.columns[*i].never_null);
        never_null.map(Column).try_fold(zone, Zone::with_value)
    }

    pub(crate) fn name(&self, column: Option<Column>) -> &str {
        column.map_or("0", |column| &self.columns[column.0].name)
    }
}
