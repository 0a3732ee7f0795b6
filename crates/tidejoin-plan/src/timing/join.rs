//! How a join finds its matches and when it drops its rows, from the bounds of its conditions.

use datafusion_expr::{Expr, lit};
use tidejoin_bounds::{Bounds, Column, Retention, Unbounded};
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Range, Side};

use super::scope::Scope;
use super::{asof, one_to_one};
use crate::expr::{Key, compared_either_way, side_of};
use crate::times::{Keep, Mark, Strategy, Timing};
use crate::{Checked, Join, Node, TimeValue, columns_in, show};

/// With more conditions than this, `explain` does not look for the ones that give a bound.
const MOST_CONDITIONS_TRACED: usize = 32;

/// A join's conditions, solved.
pub(super) struct Solved<'a> {
    pub scope: Scope,
    pub bounds: Bounds,
    pub conditions: Vec<Expr>,
    pub inputs: &'a [Node],
}

impl Solved<'_> {
    pub fn name(&self, column: Column) -> String {
        show(&self.scope.value(column).value, &self.scope.columns)
    }

    pub fn lag(&self, column: Column) -> Option<i64> {
        self.scope.time(column)?.mark.lag()
    }

    pub fn is_static(&self, side: Side) -> bool {
        self.inputs[side as usize].timing.is_static
    }

    /// A column that equals `time` and that the conditions name, such as a timestamp that is computed from a number.
    pub fn as_named(&self, time: Column) -> Column {
        let (named, known) = (columns_in(&self.conditions), self.scope.known());
        let unnamed = known.iter().find(|(index, own)| *own == time && !named.contains(index));
        let Some(side) = unnamed.map(|(index, _)| self.scope.side(*index)) else { return time };
        let is_twin = |(index, own): &&(usize, Column)| {
            named.contains(index)
                && self.scope.side(*index) == side
                && self.lag(*own) == self.lag(time)
                && self.bounds.range(time, *own) == Range::new(0, 0)
        };
        known.iter().find(is_twin).map_or(time, |(_, own)| *own)
    }

    /// Whether `condition` holds for all rows whose `times` are within `range` of each other.
    pub fn range_proves(&self, times: [Column; 2], range: Range, condition: &Expr) -> bool {
        // Facts that rest on later joins' demands are not enforced here, so they are left out.
        let bare = |input: &Node| Timing { facts: Vec::new(), ..input.timing.clone() };
        let timings: Vec<_> = self.inputs.iter().map(bare).collect();
        let mut scope = Scope::with(
            self.inputs.iter().map(|input| &input.columns[..]).zip(&timings),
            &columns_in([condition]),
        );
        let declare = |time: Column| {
            let TimeValue { value, scale } = self.scope.value(time).clone();
            scope.declare(value, &crate::times::Time::new(scale, Mark::Never, true))
        };
        let [Some(left), Some(right)] = times.map(declare) else {
            return false;
        };
        [left, right].into_iter().for_each(|time| scope.solver.never_null(time));
        scope.solver.assume(left, right, range);
        let predicate = scope.predicate(condition);
        scope.solver.proves(&predicate)
    }

    /// The conditions without which `against - own` could be more than `keep`.
    fn because(&self, own: Column, against: Column, keep: i64, join: &Join) -> Vec<String> {
        let mut needed = self.conditions.clone();
        if needed.len() > MOST_CONDITIONS_TRACED {
            return Vec::new();
        }
        let mut scope = self.scope.clone();
        for index in (0..needed.len()).rev() {
            let condition = needed.remove(index);
            // Demands come last, so that they are named only where the join's own conditions fall short.
            let holds = |scope: &mut Scope, conditions: &[Expr], demands| {
                scope.solve(conditions, demands).range(own, against).max == Some(keep)
            };
            let demands =
                if holds(&mut scope, &self.conditions, &[]) { &[][..] } else { &join.demands };
            if !holds(&mut scope, &needed, demands) {
                needed.insert(index, condition);
            }
        }
        needed.iter().map(|condition| show(condition, &self.scope.columns)).collect()
    }

    pub fn keep(&self, side: Side, join: &Join) -> Keep {
        match self.bounds.retention(side) {
            Retention::Nothing => Keep::Nothing,
            _ if self.is_static(side) => Keep::Whole,
            _ if self.is_static(side.other()) => Keep::UntilLoaded,
            Retention::Until { column, keep, against, by_row, .. } => {
                let because = self.because(column, against, keep, join);
                Keep::Until {
                    own: self.name(column),
                    keep,
                    against: self.name(against),
                    by_row,
                    because,
                }
            }
            Retention::Unbounded(why) => self.unbounded(side, &why),
            _ => self.unbounded(side, &Unbounded::NoEventTime),
        }
    }

    pub fn unbounded(&self, side: Side, why: &Unbounded) -> Keep {
        if let Unbounded::NoWatermark(column, _) = why
            && let Some(lost) = self.lost(*column)
        {
            return lost;
        }
        let event_time = |side: Side| {
            let known =
                self.scope.known().into_iter().filter(|(index, _)| self.scope.side(*index) == side);
            let compared = self.bounds.times().map(|times| times[side]);
            let is_timestamp = |column: &Column| {
                crate::column_index(&self.scope.value(*column).value)
                    .is_some_and(|index| !self.scope.columns[index].data_type.is_integer())
            };
            compared
                .into_iter()
                .chain(known.map(|(_, column)| column))
                .filter(is_timestamp)
                .find(|column| self.lag(*column).is_some())
        };
        let mend = match event_time(side).zip(event_time(side.other())) {
            Some((own, other)) => format!(
                "Add a bound such as {} <= {} + INTERVAL '1' HOUR",
                self.name(other),
                self.name(own)
            ),
            None if let Some(input) =
                self.inputs.iter().find(|input| !input.timing.has_watermark()) =>
            {
                format!(
                    "Give {} a WATERMARK, and bound the times of one side by the other's",
                    input.label
                )
            }
            None => "Select an event time on each side, and bound one by the other".into(),
        };
        Keep::Unbounded { why: why.to_string(), mend, has_lost_watermark: false }
    }

    /// The verdict for a side that depends on `column`, if that has lost its watermark.
    pub fn lost(&self, column: Column) -> Option<Keep> {
        let Mark::Lost(step) = &self.scope.time(column)?.mark else {
            return None;
        };
        let why = format!("{} has no watermark, having lost it in {step}", self.name(column));
        Some(Keep::Unbounded {
            why,
            mend: "Join on a time that still has one".into(),
            has_lost_watermark: true,
        })
    }

    /// The timing of the output, given the lag there of each column that has a watermark.
    pub fn output(
        &self,
        join: &Join,
        timing: &mut Timing,
        lag: impl Fn(Side, Column) -> Option<i64>,
    ) {
        let (kind, scope) = (join.kind, &self.scope);
        let matched = scope.times(&self.bounds);
        let labels = Side::BOTH.map(|side| &self.inputs[side as usize].label);
        for (index, time) in timing.times.iter_mut().enumerate() {
            let side = scope.side(index);
            time.clone_from(if kind.preserves(side) {
                &scope.given[index]
            } else {
                &matched[index]
            });
            if let Some(time) = time.as_mut().filter(|_| kind.preserves(side.other())) {
                let is_paired = std::mem::take(&mut time.never_null) && kind == Kind::Full;
                time.null_without = is_paired.then(|| (format!("{labels:?}"), side));
            }
        }
        for (index, column) in scope.known() {
            let side = scope.side(index);
            if let Some(Some(time)) = timing.times.get_mut(index)
                && time.mark.lag().is_some()
                && (!self.is_static(side.other()) || (join.asof.is_some() && side == Side::Right))
            {
                let lost = || {
                    Mark::Lost(format!(
                        "the {} join of {} and {}",
                        join.kind_name(),
                        labels[0],
                        labels[1]
                    ))
                };
                time.mark = lag(side, column)
                    .filter(|_| !self.is_static(side))
                    .map_or_else(lost, Mark::Lag);
            }
        }
        let width = timing.times.len();
        let is_preserved = |indices: [usize; 2]| {
            scope.side(indices[0]) == scope.side(indices[1])
                && kind.preserves(scope.side(indices[0]))
        };
        timing.facts =
            scope.facts(&self.bounds, |indices| indices[1] < width && !is_preserved(indices));
        timing.facts.extend(scope.facts(&scope.clone().solve([], &[]), |indices| {
            indices[1] < width && is_preserved(indices)
        }));
    }
}

pub(super) fn infer(join: &mut Join, inputs: &[Node], timing: &mut Timing) -> Checked<()> {
    if let Some(order) = join.asof.clone() {
        return asof::infer(join, &order, inputs, timing);
    }
    let mut scope = Scope::naming(inputs, &columns_in(&join.conditions));
    let mut bounds = scope.solve(&join.conditions, &join.demands);
    if join.is_one_to_one {
        bounds = one_to_one::in_order(bounds, &scope, &join.conditions);
    } else if !scope.is_as_first_released {
        bounds = scope.finest(bounds.with_spans());
    }
    let solved = Solved { scope, bounds, conditions: join.conditions.clone(), inputs };
    let (scope, bounds) = (&solved.scope, &solved.bounds);
    let mut strategy = Strategy::default();
    // Only an event time is sure to fit in nanoseconds, and one of the two is enough.
    let times = bounds.times().filter(|times| times.iter().any(|time| solved.lag(*time).is_some()));
    if let Some([left, right]) = times {
        strategy.range = bounds.range(left, right);
    }
    // Any others stop at the ends of time, which brings two closer. So they only find candidates.
    let loose = bounds.times().filter(|_| times.is_none() && !scope.is_as_first_released);
    let widened = |Range { min, max }| Range {
        min: min.map(|min| min.min(0)),
        max: max.map(|max| max.max(0)),
    };
    if let Some([left, right]) = loose {
        strategy.range = widened(bounds.range(left, right));
    }
    for condition in &join.conditions {
        if let Some(key) = Key::of(condition, scope.split) {
            strategy.keys.push(key);
        } else if let Some(side) = side_of(condition, scope.split) {
            strategy.sides[side].filters.push(condition.clone());
        } else if let Some(values) = compared_either_way(condition, scope.split)
            && !scope.is_as_first_released
        {
            strategy.require(values);
        } else if !times.is_some_and(|times| solved.range_proves(times, strategy.range, condition))
        {
            strategy.residual.push(condition.clone());
        }
    }
    for side in Side::BOTH {
        let own = &mut strategy.sides[side];
        own.keep = solved.keep(side, join);
        own.filters.extend(bounds.is_empty().then(|| lit(false)));
        own.time = times.or(loose).map(|times| scope.value(times[side]).clone());
        own.named_time = times.map(|times| scope.value(solved.as_named(times[side])).clone());
        if let Some(times) = times {
            own.lag = solved.lag(times[side]).filter(|_| !solved.is_static(side.other()));
        }
        if times.or(loose).is_some() {
            let limits = bounds.row_limits(side).into_iter().map(|limit| {
                let is_exact = times.is_some_and(|times| solved.lag(times[side.other()]).is_some());
                let range = if is_exact { limit.range } else { widened(limit.range) };
                (scope.value(limit.column).clone(), range)
            });
            own.limits = limits.collect();
        }
    }
    for (own, input) in strategy.sides.iter_mut().zip(inputs) {
        if input.timing.is_table && matches!(own.keep, Keep::Unbounded { .. }) {
            own.keep = Keep::Current;
        }
    }
    let would_wait = |side: &Side| {
        join.kind.preserves(*side)
            && matches!(strategy.sides[*side].keep, Keep::Current | Keep::Unbounded { .. })
    };
    strategy.is_eager = Side::BOTH.iter().any(would_wait)
        && timing.endless.is_some()
        && inputs.iter().any(|input| input.timing.is_table)
        && !join.is_one_to_one
        && !scope.is_as_first_released;
    timing.changes |= strategy.is_eager;
    solved
        .output(join, timing, |side, column| bounds.output_lag(column, join.kind.preserves(side)));
    join.strategy = strategy;
    Ok(())
}
