//! How an ASOF join runs: it takes the nearest right row in a range, then tests that one row.
//!
//! That is right if each condition is either settled before the choice (a key, a filter on one side,
//! a constant bound), or is one that no farther row could pass if the nearest fails it. With any other
//! condition the join searches outward, and so must keep every row in the range.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};
use tidejoin_bounds::{Column, lag_after_waiting};
use tidejoin_operators::{Range, Side};

use super::join::Solved;
use super::projection::base_of;
use super::scope::Scope;
use crate::expr::{Key, side_of, span_of};
use crate::functions::as_cast;
use crate::times::{Keep, Strategy, Timing};
use crate::{Asof, Checked, Join, Mistake, Node, column_index, columns_in, show};

/// The column that an expression is, looking through casts.
fn bare_column(expr: &Expr) -> Option<usize> {
    if let Some((value, None)) = as_cast(expr) { bare_column(value) } else { column_index(expr) }
}

pub(super) fn infer(
    join: &mut Join,
    asof: &Asof,
    inputs: &[Node],
    timing: &mut Timing,
) -> Checked<()> {
    if let Some(input) = inputs.iter().find(|input| input.timing.changes) {
        let kind = if asof.primary_key.is_empty() { "an ASOF join" } else { "a temporal join" };
        let remedy = if inputs[0].timing.changes {
            ""
        } else {
            ", or read a changelog FOR SYSTEM_TIME AS OF"
        };
        let problem = format!(
            "the rows of {} can change, and {kind} cannot take back a match. Use an interval join{remedy}",
            input.label
        );
        return Err(Mistake::new(span_of([&asof.order]), problem));
    }
    // Facts about other columns must not make the solver prefer another pair of times.
    let timings: Vec<_> =
        inputs.iter().map(|input| Timing { facts: Vec::new(), ..input.timing.clone() }).collect();
    let mut scope = Scope::over(inputs.iter().map(|input| &input.columns[..]).zip(&timings));
    scope.links_zones = false;
    let bounds = scope.solve([&asof.order], &[]);
    let mut solved = Solved { scope, bounds, conditions: vec![asof.order.clone()], inputs };
    let order = solved.bounds.times().map(|times| (times, solved.bounds.range(times[0], times[1])));
    let is_exact = |(times, range): &(_, Range)| {
        range.width().is_none() && solved.range_proves(*times, *range, &asof.order)
    };
    let Some((times, direction)) = order.filter(is_exact) else {
        let columns = &solved.scope.columns;
        let mut named = columns_in([&asof.order]).into_iter().map(|index| &columns[index]);
        let remedy = match named.find(|column| column.data_type.is_string()) {
            Some(text) => format!(
                "{} is text. Convert it in a subquery, with CAST or strptime, and compare that time",
                text.name
            ),
            None => "Compare a time of each side, as in a.ts >= b.ts, with at most a fixed interval added".into(),
        };
        let problem = format!("{} cannot order an ASOF join. {remedy}", show(&asof.order, columns));
        return Err(Mistake::new(span_of([&asof.order]), problem));
    };
    let mut strategy = Strategy { looks_forward: direction.max.is_none(), ..Strategy::default() };
    if asof.primary_key.is_empty() {
        sort_conditions(join, &mut solved, times, &mut strategy);
    } else {
        sort_version_conditions(join, asof, &solved, &mut strategy)?;
    }
    solved.bounds = solved.scope.solve(&solved.conditions, &[]);
    strategy.range = solved.bounds.range(times[0], times[1]);
    for side in Side::BOTH {
        let own = &mut strategy.sides[side];
        own.filters.extend(solved.bounds.is_empty().then(|| lit(false)));
        own.time = Some(solved.scope.value(times[side]).clone());
        own.lag = solved.lag(times[side]);
        own.keep = if strategy.searches {
            solved.keep(side, join)
        } else {
            keep(&solved, join, times, strategy.range, side)
        };
    }
    let [left_lag, right_lag] = times.map(|time| solved.lag(time));
    // A left row waits for the right watermark to pass its interval, and a right row may wait with it.
    let left_lag =
        strategy.range.max.and_then(|max| Some(lag_after_waiting(left_lag?, right_lag?, max)));
    let chooser_lag =
        if strategy.looks_forward && !strategy.searches { solved.lag(times[0]) } else { left_lag };
    let right_lag = strategy
        .range
        .min
        .and_then(|min| Some(lag_after_waiting(right_lag?, chooser_lag?, min.checked_neg()?)));
    solved.output(join, timing, |side, column| {
        let index = |column| column_index(&solved.scope.value(column).value);
        let first = if side == Side::Left { 0 } else { solved.scope.split };
        let Some(time) = index(times[side]) else {
            let computed = &solved.scope.value(times[side]).value;
            let (base, offsets) = base_of(&mut solved.scope.clone(), computed)?;
            let spread = offsets.max.filter(|_| index(column) == Some(base))?;
            return [left_lag, right_lag][side]?.checked_add(spread);
        };
        let pair = [index(column)? - first, time - first];
        let spread =
            inputs[side as usize].timing.facts.iter().find_map(|fact| match [fact.from, fact.to] {
                forward if forward == pair => fact.range.max,
                [to, from] if [from, to] == pair => fact.range.reversed().max,
                _ => None,
            });
        [left_lag, right_lag][side]?.checked_add(if column == times[side] { 0 } else { spread? })
    });
    let kept_facts = inputs[0].timing.facts.iter().copied();
    let split = solved.scope.split;
    timing.facts.extend(kept_facts.chain(
        inputs[1].timing.facts.iter().filter_map(|fact| fact.moved(|index| Some(index + split))),
    ));
    join.strategy = strategy;
    Ok(())
}

fn keep(solved: &Solved<'_>, join: &Join, times: [Column; 2], range: Range, side: Side) -> Keep {
    let is_newest_enough = side == Side::Right && range.min.is_none();
    match solved.keep(side, join) {
        Keep::UntilLoaded if side == Side::Right && range.max.is_some() => {
            Keep::Newest { against: solved.name(times[1]) }
        }
        Keep::Unbounded { .. }
            if is_newest_enough && times.iter().all(|time| solved.lag(*time).is_some()) =>
        {
            Keep::Newest { against: solved.name(times[0]) }
        }
        unbounded @ Keep::Unbounded { .. } => solved.lost(times[side.other()]).unwrap_or(unbounded),
        keep => keep,
    }
}

fn sort_conditions(
    join: &Join,
    solved: &mut Solved<'_>,
    times: [Column; 2],
    strategy: &mut Strategy,
) {
    let split = solved.scope.split;
    for condition in &join.conditions {
        if let Some(key) = Key::of(condition, split) {
            strategy.keys.push(key);
            continue;
        } else if let Some(side) =
            side_of(condition, split).or(columns_in([condition]).is_empty().then_some(Side::Left))
        {
            strategy.sides[side].filters.push(condition.clone());
            continue;
        }
        let range = solved.scope.solve([condition], &[]).range(times[0], times[1]);
        if !solved.range_proves(times, range, condition) {
            strategy.searches |=
                !is_tolerance(condition, solved, times[1], range, strategy.looks_forward);
            strategy.residual.push(condition.clone());
        }
        if range != Range::ANY {
            solved.conditions.push(condition.clone());
        }
    }
}

/// Whether a later right time can give a part of the condition an earlier value. The time of day starts over, text
/// has an order of its own, and a month from 31 January ends on the same day as one from 30 January.
fn breaks_order(condition: &Expr, scope: &Scope) -> bool {
    let type_of = |part: &Expr| part.get_type(&scope.schema).unwrap_or(DataType::Null);
    let has_months = |part: &Expr| {
        Ok(
            matches!(part.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(own))) if own.months != 0),
        )
    };
    let breaks = |part: &Expr| {
        let is_unordered = as_cast(part).is_some_and(|(value, _)| {
            matches!(type_of(value), DataType::Timestamp(..))
                && matches!(
                    type_of(part),
                    DataType::Time32(_) | DataType::Time64(_) | DataType::Utf8 | DataType::Utf8View
                )
        });
        Ok(side_of(part, scope.split) == Some(Side::Right)
            && (is_unordered || part.exists(has_months)?))
    };
    !scope.is_as_first_released && condition.exists(breaks).unwrap_or_default()
}

/// Whether the condition only limits how far the right time may be, in the join's direction.
fn is_tolerance(
    condition: &Expr,
    solved: &Solved<'_>,
    right_time: Column,
    range: Range,
    looks_forward: bool,
) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return false;
    };
    let (small, large) = match op {
        Operator::Lt | Operator::LtEq => (left, right),
        Operator::Gt | Operator::GtEq => (right, left),
        _ => return false,
    };
    let (split, time) = (solved.scope.split, column_index(&solved.scope.value(right_time).value));
    let (near, far) = if looks_forward { (small, large) } else { (large, small) };
    let is_against_left_value =
        time.is_some() && bare_column(near) == time && side_of(far, split) == Some(Side::Left);
    let names_only_time = columns_in([condition]).range(split..).copied().eq(time);
    let is_one_sided = if looks_forward {
        range.min.is_none() && range.max.is_some()
    } else {
        range.max.is_none() && range.min.is_some()
    };
    (is_against_left_value || (names_only_time && is_one_sided))
        && !breaks_order(condition, &solved.scope)
}

fn sort_version_conditions(
    join: &Join,
    asof: &Asof,
    solved: &Solved<'_>,
    strategy: &mut Strategy,
) -> Checked<()> {
    let mut missing = asof.primary_key.clone();
    for condition in &join.conditions {
        let key = Key::of(condition, solved.scope.split);
        match key.and_then(|key| {
            Some((
                missing.iter().position(|index| bare_column(&key.values[1]) == Some(*index))?,
                key,
            ))
        }) {
            Some((found, key)) => {
                missing.remove(found);
                strategy.keys.push(key);
            }
            None => strategy.residual.push(condition.clone()),
        }
    }
    missing.first().map_or(Ok(()), |index| {
        let name = &solved.scope.columns[*index].name;
        Err(Mistake::new(span_of(&join.conditions), format!("a join FOR SYSTEM_TIME AS OF must match the whole primary key. Equate {name} with a column of the other side. For a constant, give that side a view with it as a column")))
    })
}
