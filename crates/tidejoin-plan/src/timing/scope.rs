//! The times that one node's expressions can name, as columns of the solver.

use std::collections::BTreeSet;

use datafusion_common::DFSchema;
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::Expr;
use tidejoin_bounds::{Bounds, Column, Predicate, Range, Side, Solver, Term};

use crate::expr::{compared_either_way, side_of};
use crate::functions::DAY;
use crate::times::{Fact, Time, Timing};
use crate::{Node, TimeValue, column_at, column_index, columns_in, expr, schema_of, show};

/// Near the number of columns that the solver takes.
const MANY_COLUMNS: usize = 100;

#[derive(Clone)]
pub(super) struct Scope {
    pub solver: Solver,
    pub schema: DFSchema,
    /// Where the right input's columns start.
    pub split: usize,
    pub columns: Vec<expr::Column>,
    /// The inputs' times, by index.
    pub given: Vec<Option<Time>>,
    /// As in the job's settings.
    pub is_as_first_released: bool,
    /// Whether the solver is told how far a time in another zone is from the column that it is made of.
    pub links_zones: bool,
    declared: Vec<(Column, TimeValue, Time)>,
}

impl Scope {
    pub fn new(inputs: &[Node]) -> Self {
        Self::over(inputs.iter().map(|input| (&input.columns[..], &input.timing)))
    }

    /// As [`Scope::new`], with room for the columns at `named` however many others there are.
    pub fn naming(inputs: &[Node], named: &BTreeSet<usize>) -> Self {
        Self::with(inputs.iter().map(|input| (&input.columns[..], &input.timing)), named)
    }

    pub fn over<'a>(inputs: impl IntoIterator<Item = (&'a [expr::Column], &'a Timing)>) -> Self {
        Self::with(inputs, &BTreeSet::new())
    }

    pub fn with<'a>(
        inputs: impl IntoIterator<Item = (&'a [expr::Column], &'a Timing)>,
        named: &BTreeSet<usize>,
    ) -> Self {
        let (mut columns, mut given, mut facts, mut split) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        let mut is_as_first_released = false;
        for (more, timing) in inputs {
            is_as_first_released |= timing.is_as_first_released;
            facts.extend(
                timing
                    .facts
                    .iter()
                    .filter_map(|fact| fact.moved(|index| Some(index + columns.len()))),
            );
            columns.extend_from_slice(more);
            given.extend_from_slice(&timing.times);
            split.get_or_insert(columns.len());
        }
        let (schema, split) = (schema_of(&columns, 0..columns.len()), split.unwrap_or_default());
        let mut scope = Self {
            solver: Solver::new(),
            schema,
            split,
            columns,
            given,
            is_as_first_released,
            links_zones: true,
            declared: Vec::new(),
        };
        // The solver takes a limited number of columns, so the others wait until they are named.
        let is_marked = |index: &usize| {
            scope.given[*index].as_ref().is_some_and(|time| time.mark.lag().is_some())
        };
        let mut marked = Vec::from_iter((0..scope.given.len()).filter(is_marked));
        if marked.len() > MANY_COLUMNS {
            marked.sort_by_key(|index| !named.contains(index));
        }
        for index in marked {
            scope.column(index);
        }
        for Fact { from, to, range } in facts {
            if let Some((from, to)) = scope.column(from).zip(scope.column(to)) {
                scope.solver.assume(from, to, range);
            }
        }
        scope
    }

    /// The solver's column for the input column at `index`, if that holds times.
    pub fn column(&mut self, index: usize) -> Option<Column> {
        let time = self.given[index].clone()?;
        self.declare(column_at(index), &time)
    }

    /// The solver's column for an expression on one side's columns.
    pub fn declare(&mut self, value: Expr, time: &Time) -> Option<Column> {
        if let Some((column, ..)) = self.declared.iter().find(|(_, known, _)| known.value == value)
        {
            return Some(*column);
        }
        let column = self.solver.column(show(&value, &self.columns), side_of(&value, self.split)?);
        self.solver.resolution(column, time.scale);
        time.mark.lag().into_iter().for_each(|lag| self.solver.watermark(column, lag));
        if time.never_null {
            self.solver.never_null(column);
        }
        self.declared.push((column, TimeValue { value, scale: time.scale }, time.clone()));
        Some(column)
    }

    pub fn value(&self, column: Column) -> &TimeValue {
        let found = self.declared.iter().find(|(declared, ..)| *declared == column);
        &found.expect("the solver answers only with columns declared to it").1
    }

    /// What is known of a column.
    pub fn time(&self, column: Column) -> Option<&Time> {
        self.declared.iter().find(|(declared, ..)| *declared == column).map(|(.., time)| time)
    }

    pub fn side(&self, index: usize) -> Side {
        if index < self.split { Side::Left } else { Side::Right }
    }

    /// The input columns that the solver knows, with their indices, in order.
    pub fn known(&self) -> Vec<(usize, Column)> {
        let known = self
            .declared
            .iter()
            .filter_map(|(column, time, _)| Some((column_index(&time.value)?, *column)));
        let mut known: Vec<_> = known.collect();
        known.sort_unstable();
        known
    }

    /// The solver's columns that occur in an expression.
    pub fn named_in(&self, expr: &Expr) -> impl Iterator<Item = Column> {
        let occurs = |value: &Expr| expr.exists(|part| Ok(part == value)).unwrap_or_default();
        let named = self.declared.iter().filter(move |(_, time, _)| occurs(&time.value));
        named.map(|(column, ..)| *column)
    }

    /// The times that a condition [compares either way](compared_either_way).
    pub fn order_in(&self, conditions: &[Expr]) -> Option<[Column; 2]> {
        let values = conditions.iter().find_map(|own| compared_either_way(own, self.split))?;
        let [left, right] = values.map(|value| self.named_in(value).next());
        Some([left?, right?])
    }

    /// The index of the first input column that one of the solver's is made of.
    pub fn index_of(&self, column: Column) -> usize {
        columns_in([&self.value(column).value]).pop_first().unwrap_or_default()
    }

    pub fn solve<'a>(
        &mut self,
        conditions: impl IntoIterator<Item = &'a Expr>,
        demands: &[Fact],
    ) -> Bounds {
        let mut parts: Vec<_> =
            conditions.into_iter().map(|condition| self.predicate(condition)).collect();
        for Fact { from, to, range } in demands {
            if let Some((from, to)) = self.column(*from).zip(self.column(*to)) {
                let difference = Term::from(to) - from;
                parts.extend(range.min.map(|min| difference.clone().at_least(min)));
                parts.extend(range.max.map(|max| difference.at_most(max)));
            }
        }
        self.solver.solve(&Predicate::all(parts))
    }

    /// Goes by finer times than dates, if the conditions bring any closer. Equal dates are as wide as a day.
    pub fn finest(&self, bounds: Bounds) -> Bounds {
        let width = |[left, right]: [Column; 2]| {
            let tick = self.value(left).scale.min(self.value(right).scale);
            bounds.range(left, right).width()?.checked_add(tick.unsigned_abs())
        };
        let are_dates =
            |times: &[Column; 2]| times.iter().all(|time| self.value(*time).scale >= DAY);
        let Some(chosen) = bounds.times().filter(are_dates).and_then(width) else { return bounds };
        let marked = |side: Side| {
            let is_marked =
                |column: Column| self.time(column).is_some_and(|time| time.mark.lag().is_some());
            let own = self.known().into_iter().filter(|(index, column)| {
                self.side(*index) == side && is_marked(*column) && bounds.is_never_null(*column)
            });
            Vec::from_iter(own.map(|(_, column)| column))
        };
        let [lefts, rights] = Side::BOTH.map(marked);
        let pairs = lefts.iter().flat_map(|left| rights.iter().map(|right| [*left, *right]));
        let finer = pairs.filter(|times| width(*times).is_some_and(|own| own < chosen));
        let best = finer.min_by_key(|times| width(*times)).filter(|_| !self.is_as_first_released);
        best.into_iter().fold(bounds, Bounds::with_times)
    }

    /// The inputs' times, in the rows within `bounds`.
    pub fn times(&self, bounds: &Bounds) -> Vec<Option<Time>> {
        let mut times = self.given.clone();
        for (index, column) in self.known() {
            times[index].iter_mut().for_each(|time| time.never_null = bounds.is_never_null(column));
        }
        times
    }

    /// What `bounds` says of each pair of input columns whose indices pass `is_wanted`.
    pub fn facts(&self, bounds: &Bounds, is_wanted: impl Fn([usize; 2]) -> bool) -> Vec<Fact> {
        let known = self.known();
        let pairs = known
            .iter()
            .enumerate()
            .flat_map(|(index, from)| known[index + 1..].iter().map(move |to| (from, to)));
        let facts = pairs.map(|(from, to)| Fact {
            from: from.0,
            to: to.0,
            range: bounds.range(from.1, to.1),
        });
        facts.filter(|fact| fact.range != Range::ANY && is_wanted([fact.from, fact.to])).collect()
    }

    /// What the input rows must meet to pass the conditions and meet the demands.
    pub fn demands<'a>(
        mut self,
        conditions: impl IntoIterator<Item = &'a Expr>,
        demands: &[Fact],
    ) -> Vec<Fact> {
        let bounds = self.solve(conditions, demands);
        let times = self.times(&bounds);
        self.facts(&bounds, |indices| {
            indices.iter().all(|index| times[*index].as_ref().is_some_and(|time| time.never_null))
        })
    }
}
