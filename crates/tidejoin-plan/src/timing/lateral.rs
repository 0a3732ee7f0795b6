//! How a subquery finds the rows for each outer row, and how long it keeps them.
//!
//! An outer row waits for its interval to close, as an unmatched row of a left join does. The
//! conditions that the interval proves are not tested again. If none is left, aggregates never look
//! at a pair.

use datafusion_expr::{Expr, lit};
use tidejoin_bounds::{Bounds, Column, Unbounded};
use tidejoin_operators::Side;
use tidejoin_operators::sequence::Lookback;

use super::join::Solved;
use super::scope::Scope;
use crate::expr::{Key, compared_either_way, side_of};
use crate::times::{Keep, Mark, Strategy, Timing};
use crate::{Gives, Node, Subquery, aggregate_function, columns_in};

/// Ties go by the right time. So where they matter, its choice must not depend on the order of the conditions.
fn settling_ties(bounds: Bounds, scope: &Scope, Subquery { gives, join }: &Subquery) -> Bounds {
    let has_ties =
        |call| aggregate_function(call, &scope.columns).is_ok_and(|(own, _)| own.needs_positions());
    let first = match gives {
        Gives::Rows { order, .. } => order.first().map(|(key, _)| key),
        Gives::Aggregates(calls) if calls.iter().any(has_ties) => None,
        Gives::Aggregates(_) => return bounds,
    };
    let rank = |[left, right]: &[Column; 2]| {
        (Some(&scope.value(*right).value) != first, scope.index_of(*right), scope.index_of(*left))
    };
    let best = scope.order_in(&join.conditions).or_else(|| bounds.rival_times().min_by_key(rank));
    best.into_iter().fold(bounds, Bounds::with_times)
}

/// Works out the strategy of a subquery.
pub(super) fn solve<'a>(subquery: &mut Subquery, inputs: &'a [Node]) -> Solved<'a> {
    let conditions = subquery.join.conditions.clone();
    let mut scope = Scope::naming(inputs, &columns_in(&conditions));
    let bounds = settling_ties(scope.solve(&conditions, &[]), &scope, subquery);
    let bounds = scope.finest(bounds);
    let solved = Solved { scope, bounds, conditions, inputs };
    // A range on another column would not prove the conditions, so they would be tested on every pair.
    let times = solved.bounds.times().map(|times| times.map(|time| solved.as_named(time)));
    let mut strategy = Strategy::default();
    // The pairs of columns whose distance the operator keeps within a range.
    let mut enforced = Vec::new();
    if let Some([left, right]) = times {
        strategy.range = solved.bounds.range(left, right);
        enforced.push(([left, right], strategy.range));
        let limits = solved.bounds.row_limits(Side::Left);
        enforced.extend(limits.iter().map(|limit| ([limit.column, right], limit.range)));
        let value = |column: Column| solved.scope.value(column).clone();
        strategy.sides[Side::Left].limits =
            limits.iter().map(|limit| (value(limit.column), limit.range)).collect();
        for (own, time) in strategy.sides.iter_mut().zip([left, right]) {
            (own.time, own.lag) = (Some(value(time)), solved.lag(time));
        }
    }
    for condition in &solved.conditions {
        let split = solved.scope.split;
        if let Some(key) = Key::of(condition, split) {
            strategy.keys.push(key);
        } else if let Some(side) =
            side_of(condition, split).or(columns_in([condition]).is_empty().then_some(Side::Left))
        {
            strategy.sides[side].filters.push(condition.clone());
        } else if let Some(values) = compared_either_way(condition, split) {
            strategy.require(values);
        } else if !enforced
            .iter()
            .any(|(times, range)| solved.range_proves(*times, *range, condition))
        {
            strategy.residual.push(condition.clone());
        }
    }
    strategy
        .sides
        .iter_mut()
        .for_each(|own| own.filters.extend(solved.bounds.is_empty().then(|| lit(false))));
    strategy.lookback = lookback(&subquery.gives, &strategy, &solved);
    strategy.sides[Side::Left].keep = solved.keep(Side::Left, &subquery.join);
    strategy.sides[Side::Right].keep = keep_right(subquery, &strategy, &solved);
    strategy.use_own_units();
    subquery.join.strategy = strategy;
    solved
}

/// Which rows of an interval with no start can decide the result.
fn lookback(gives: &Gives, strategy: &Strategy, solved: &Solved<'_>) -> Lookback {
    let is_plain = strategy.residual.is_empty() && strategy.sides[Side::Left].limits.is_empty();
    let is_inner =
        |value: &Expr| columns_in([value]).iter().all(|index| *index >= solved.scope.split);
    match gives {
        _ if !is_plain => Lookback::All,
        Gives::Aggregates(calls) => {
            let is_mergeable = |call| {
                aggregate_function(call, &solved.scope.columns)
                    .is_ok_and(|(function, _)| function.is_mergeable())
                    && is_inner(&Expr::AggregateFunction(call.clone()))
            };
            if strategy.range.min.is_none() && calls.iter().all(is_mergeable) {
                Lookback::Folded
            } else {
                Lookback::All
            }
        }
        Gives::Rows { order, wanted, .. } => {
            match (order.first(), &strategy.sides[Side::Right].time) {
                (Some((first, options)), Some(time))
                    if options.descending && time.value == *first =>
                {
                    Lookback::Latest(wanted.end)
                }
                _ => Lookback::All,
            }
        }
    }
}

fn keep_right(subquery: &Subquery, strategy: &Strategy, solved: &Solved<'_>) -> Keep {
    let keep = solved.keep(Side::Right, &subquery.join);
    let marked =
        solved.bounds.times().filter(|times| times.iter().all(|time| solved.lag(*time).is_some()));
    let against =
        marked.filter(|_| strategy.range.max.is_some()).map(|times| solved.name(times[0]));
    match (keep, strategy.lookback, against) {
        (keep @ (Keep::Nothing | Keep::Whole), ..) => keep,
        (keep @ Keep::Until { .. }, ..) if strategy.range.min.is_some() => keep,
        (_, Lookback::Folded, Some(against)) => Keep::PerKey { against, rows: 1, is_folded: true },
        (_, Lookback::Latest(rows), Some(against)) => {
            Keep::PerKey { against, rows, is_folded: false }
        }
        (keep @ Keep::Unbounded { .. }, ..) => keep,
        // A join would drop such rows at once, or by their own columns, but here they wait in order.
        _ => {
            let time = solved.bounds.times().map(|times| solved.name(times[0]));
            solved.unbounded(
                Side::Right,
                &time.map_or(Unbounded::NoEventTime, Unbounded::NoUpperBound),
            )
        }
    }
}

pub(super) fn infer(subqueries: &mut [Subquery], inputs: &[Node], timing: &mut Timing) {
    let (outer, width) = (&inputs[0], inputs[0].columns.len());
    // The inner rows are read once their changes are all in.
    timing.changes = outer.timing.changes;
    for (number, subquery) in subqueries.iter_mut().enumerate() {
        let solved = solve(subquery, inputs);
        let given =
            if let Gives::Rows { .. } = subquery.gives { timing.times.len() } else { width };
        let mut own = Timing { times: vec![None; given], ..Timing::default() };
        solved.output(&subquery.join, &mut own, |side, column| {
            solved.bounds.output_lag(column, true).filter(|_| side == Side::Left)
        });
        for (time, mut new) in timing.times.iter_mut().zip(own.times) {
            if let Some((old, new)) = time.take().zip(new.as_mut()).filter(|_| number > 0) {
                new.mark = old.mark.either(new.mark.clone());
            }
            *time = new;
        }
        timing.facts = own.facts;
    }
    let lost = Mark::Lost(format!("a subquery of {}", inputs[1].label));
    let results = timing.times[width..].iter_mut().flatten();
    results.filter(|time| time.mark.lag().is_some()).for_each(|time| time.mark = lost.clone());
}
