//! Lets subqueries that differ only in their intervals and aggregates share one copy of their rows.

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::Expr;
use tidejoin_operators::sequence::Lookback;

use super::lateral::solve;
use crate::times::Strategy;
use crate::{Column, Gives, Node, Op, Subquery, Table, column_at, column_index};

/// The subquery with other indices for its columns, if `index` has one for each.
fn moved(subquery: &Subquery, index: impl Fn(usize) -> Option<usize>) -> Option<Subquery> {
    let replace = |expr: Expr| {
        let mut is_whole = true;
        let replaced = expr.transform_up(|part| {
            let Some(old) = column_index(&part) else { return Ok(Transformed::no(part)) };
            is_whole &= index(old).is_some();
            let mut column = part.try_as_col().cloned().unwrap_or_else(|| "".into());
            column.name = index(old).unwrap_or_default().to_string();
            Ok(Transformed::yes(column.into()))
        });
        replaced.ok().filter(|_| is_whole).map(|replaced| replaced.data)
    };
    let (mut moved, Gives::Aggregates(calls)) = (subquery.clone(), &subquery.gives) else {
        return None;
    };
    let calls = calls.iter().map(|call| match replace(Expr::AggregateFunction(call.clone()))? {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    });
    moved.gives = Gives::Aggregates(calls.collect::<Option<_>>()?);
    moved.join.conditions =
        moved.join.conditions.into_iter().map(replace).collect::<Option<_>>()?;
    Some(moved)
}

fn can_share(a: &Strategy, b: &Strategy) -> bool {
    let describe = |strategy: &Strategy| {
        let keys = strategy.keys.iter().map(|key| (key.values.clone(), key.is_null_safe));
        let sides = strategy
            .sides
            .clone()
            .map(|side| (side.filters, side.time.map(|time| (time.value, time.scale))));
        let is_plain = strategy.residual.is_empty()
            && strategy.sides.iter().all(|side| side.limits.is_empty())
            && (strategy.range.min.is_some() || strategy.lookback == Lookback::Folded);
        is_plain.then(|| (Vec::from_iter(keys), sides, strategy.range.max.is_some()))
    };
    describe(a).is_some() && describe(a) == describe(b)
}

/// Adds a subquery on `node` and `inner` to those that `node` is made of, if it can be.
fn attach(node: &mut Node, subquery: &Subquery, inner: &Node, results: &[Column]) -> bool {
    let Some(input) = node.inputs.first() else { return false };
    let (width, input_width) = (node.columns.len(), input.columns.len());
    let moved = |own: &dyn Fn(usize) -> Option<usize>| {
        moved(subquery, |index| {
            index.checked_sub(width).map_or_else(|| own(index), |at| Some(input_width + at))
        })
    };
    match &mut node.op {
        Op::Project(values) => {
            let Some(subquery) = moved(&|index| column_index(&values[index])) else { return false };
            if !attach(&mut node.inputs[0], &subquery, inner, results) {
                return false;
            }
            values.extend((input_width..).take(results.len()).map(column_at));
        }
        Op::Lateral(subqueries) if matches!(subqueries[0].gives, Gives::Aggregates(_)) => {
            let rows = |node: &Node| {
                (
                    node.identity.rows,
                    Vec::from_iter(node.identity.columns.iter().map(|id| id.digest)),
                )
            };
            let Some(mut subquery) =
                moved(&|index| Some(index).filter(|index| *index < input_width))
                    .filter(|_| rows(&node.inputs[1]) == rows(inner))
            else {
                return false;
            };
            solve(&mut subquery, &node.inputs);
            if !can_share(&subqueries[0].join.strategy, &subquery.join.strategy) {
                return false;
            }
            subqueries.push(subquery);
        }
        _ => return false,
    }
    node.columns.extend_from_slice(results);
    // The times of the new columns are worked out again later.
    node.timing.times.resize(node.columns.len(), None);
    true
}

/// Merges the subqueries in a plan whose times are known.
pub(super) fn merge(node: &mut Node, tables: &[Table]) {
    node.inputs.iter_mut().for_each(|input| merge(input, tables));
    if let (Op::Lateral(subqueries), [outer, inner]) = (&node.op, &mut node.inputs[..]) {
        inner.identify(tables);
        if attach(outer, &subqueries[0], inner, &node.columns[outer.columns.len()..]) {
            let (label, timing) = (node.label.clone(), node.timing.clone());
            *node =
                Node { label, timing, columns: node.columns.clone(), ..node.inputs.swap_remove(0) };
        }
    }
}
