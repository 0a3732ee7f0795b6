//! Lets a join with a static table look up a range of any numbers, such as a band of prices.
//!
//! A join can search by columns of [whole numbers](super::whole_numbers). So each compared value gets a
//! column of ranks, which never fall as the value rises. The ranks only find candidates: the conditions
//! that were written stay.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion_expr::{BinaryExpr, Case, Expr, Operator};
use tidejoin_columnar::{conform, with_one_zero};
use tidejoin_operators::Side;

use super::whole_numbers::{compares_times, is_whole, needs_no_times};
use crate::expr::side_of;
use crate::kernel::Kernel;
use crate::{
    Checked, Column, Join, Node, Op, Plan, column_at, column_index, show, substituted, type_of,
};

/// The lesser and the greater value of a comparison of numbers, if they are on different sides.
fn compared<'a>(condition: &'a Expr, columns: &[Column], split: usize) -> Option<[&'a Expr; 2]> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let is_numeric = type_of(left, columns).is_ok_and(|of| of.is_numeric());
    match op {
        _ if !is_numeric || side_of(left, split)? == side_of(right, split)? => None,
        Operator::Lt | Operator::LtEq => Some([left, right]),
        Operator::Gt | Operator::GtEq => Some([right, left]),
        _ => None,
    }
}

/// A value's rank, and the type of that. A whole number is its own.
fn rank(value: &Expr, columns: &[Column]) -> (Expr, DataType) {
    if let Some(whole) = type_of(value, columns).ok().filter(is_whole) {
        return (value.clone(), whole);
    }
    let kernel = Kernel::giving("rank", DataType::Int64, |call| {
        let doubles = with_one_zero(&conform(&call.array(0)?, &DataType::Float64)?)?;
        let ranks: Int64Array = doubles.as_primitive::<Float64Type>().unary(|value| {
            let size = value.abs().to_bits() as i64;
            if value < 0.0 { -size } else { size }
        });
        Ok(Arc::new(ranks))
    });
    (kernel.call(vec![value.clone()]), DataType::Int64)
}

/// A value where each of `filters` holds in turn, and else null. They may be there to keep it from failing.
fn guarded(value: Expr, filters: &[Expr]) -> Expr {
    filters.iter().rev().fold(value, |value, filter| {
        Expr::Case(Case::new(None, vec![(filter.clone().into(), value.into())], None))
    })
}

/// Whether the join would test far more pairs than it gives, though it might search.
fn tests_all_pairs(node: &Node, join: &Join) -> bool {
    let is_narrow =
        join.strategy.sides[Side::Left].time.is_some() && join.strategy.range.width().is_some();
    needs_no_times(node)
        && join.asof.is_none()
        && !join.is_one_to_one
        && join.strategy.keys.is_empty()
        && !is_narrow
        && !compares_times(node, &join.conditions)
}

fn by_ranks(node: &Node) -> Option<Node> {
    let join = match &node.op {
        Op::Join(join) if tests_all_pairs(node, join) => join,
        _ => return None,
    };
    let (columns, split) = (node.input_columns(), node.inputs[0].columns.len());
    let pairs =
        Vec::from_iter(join.conditions.iter().filter_map(|own| compared(own, &columns, split)));
    // For each side, the values that need a column of ranks.
    let mut values = [Vec::new(), Vec::new()];
    for &value in pairs.iter().flatten() {
        let own = &mut values[usize::from(side_of(value, split) == Some(Side::Right))];
        let is_rank = column_index(value).is_some_and(|at| is_whole(&columns[at].data_type));
        own.extend((!is_rank && !own.contains(&value)).then_some(value));
    }
    if values.iter().all(Vec::is_empty) {
        return None;
    }
    let moved =
        |index: usize| column_at(if index < split { index } else { index + values[0].len() });
    let ranked = |value: &Expr| {
        let mut firsts = values.iter().zip([split, columns.len() + values[0].len()]);
        let index =
            firsts.find_map(|(own, first)| Some(first + own.iter().position(|own| *own == value)?));
        index.map_or_else(|| substituted(value, moved), column_at)
    };
    let written = join.conditions.iter().map(|condition| substituted(condition, moved));
    let searched = pairs.iter().map(|[lesser, greater]| ranked(lesser).lt_eq(ranked(greater)));
    let sides = [0, 1].map(|side| {
        let ranks = values[side].iter().map(|value| {
            let (own, data_type) = rank(value, &columns);
            let own = guarded(own, &join.strategy.sides[side].filters);
            let own = substituted(&own, |index| column_at(index - side * split));
            (own, Column { name: show(value, &columns), data_type })
        });
        node.inputs[side].clone().extended(ranks.collect())
    });
    let wider = Node::join(sides, join.kind, written.chain(searched).collect(), None);
    Some(wider.project((0..).map(moved).zip(node.columns.clone()).collect()))
}

/// Rewrites each such join in a tree whose timing is known, and says whether there was one.
fn rewrite(node: &mut Node) -> bool {
    let has_changed = node.inputs.iter_mut().map(rewrite).fold(false, |any, own| any | own);
    let Some(ranked) = by_ranks(node) else { return has_changed };
    *node = Node { label: node.label.clone(), timing: node.timing.clone(), ..ranked };
    true
}

impl Plan {
    /// The plan to run, if it differs. What is explained to people has no ranks.
    pub fn with_ranks(&self) -> Checked<Option<Self>> {
        let mut is_needed = false;
        for query in self.queries() {
            query.node.walk(&mut |node| is_needed |= by_ranks(node).is_some());
        }
        let Some(mut plan) = is_needed.then(|| self.clone()) else { return Ok(None) };
        let of_operators = plan.operators.iter_mut().flat_map(|own| &mut own.inputs);
        let of_sinks = plan.sinks.iter_mut().flat_map(|sink| &mut sink.inputs);
        for query in of_operators.map(|input| &mut input.rows).chain(of_sinks) {
            if rewrite(&mut query.node) {
                super::analyse(&mut query.node, &plan.tables)?;
            }
        }
        Ok(Some(plan))
    }
}
