//! Whole numbers that stand for times, in a join that compares no times and needs none to drop its rows.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion_expr::{Between, BinaryExpr, Expr, Operator};

use crate::expr::side_of;
use crate::times::{Mark, Time};
use crate::{Node, Op, columns_in};

fn is_order(condition: &Expr) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    matches!(
        condition,
        Expr::BinaryExpr(BinaryExpr { op: Lt | LtEq | Gt | GtEq, .. })
            | Expr::Between(Between { negated: false, .. })
    )
}

/// Whether a node's inputs are all static, or it is a plain join and one of them is.
pub(super) fn needs_no_times(node: &Node) -> bool {
    let timings = || node.inputs.iter().map(|input| &input.timing);
    let is_plain = matches!(&node.op, Op::Join(join) if join.asof.is_none() && !join.is_one_to_one);
    let streams = timings().filter(|timing| !timing.is_static).count();
    streams <= usize::from(is_plain) && !timings().any(|timing| timing.is_as_first_released)
}

/// Whether its values are whole numbers that all fit in a time.
pub(super) fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer() && *data_type != DataType::UInt64
}

/// Whether a condition on both inputs of a node names a time.
pub(super) fn compares_times<'a>(
    node: &Node,
    conditions: impl IntoIterator<Item = &'a Expr>,
) -> bool {
    let split = node.inputs.first().map_or(0, |left| left.columns.len());
    let across = conditions.into_iter().filter(|condition| side_of(condition, split).is_none());
    let are_times = node.inputs.iter().flat_map(|input| {
        input.columns.iter().zip(&input.timing.times).map(|(column, time)| {
            // A stream may count its event time in whole numbers.
            (time.is_some() && !input.timing.is_static) || Time::of(&column.data_type).is_some()
        })
    });
    let named = columns_in(across);
    are_times.enumerate().any(|(index, is_time)| is_time && named.contains(&index))
}

/// The input columns that are to count as times.
pub(super) fn compared(node: &Node) -> BTreeSet<usize> {
    let conditions: Vec<&Expr> = match &node.op {
        _ if !needs_no_times(node) => return BTreeSet::new(),
        Op::Join(join) if let Some(asof) = &join.asof => vec![&asof.order],
        _ => node.joins().into_iter().flat_map(|(join, _)| &join.conditions).collect(),
    };
    if conditions.is_empty() || compares_times(node, conditions.iter().copied()) {
        return BTreeSet::new();
    }
    let (columns, split) = (node.input_columns(), node.inputs[0].columns.len());
    let across = conditions.into_iter().filter(|condition| side_of(condition, split).is_none());
    let mut ordered = columns_in(across.filter(|condition| is_order(condition)));
    ordered.retain(|index| is_whole(&columns[*index].data_type));
    ordered
}

/// Makes the input columns at `indices` count as times, or no longer.
pub(super) fn mark(inputs: &mut [Node], indices: &BTreeSet<usize>, are_times: bool) {
    let times = inputs.iter_mut().flat_map(|input| &mut input.timing.times).enumerate();
    for (_, time) in times.filter(|(index, _)| indices.contains(index)) {
        *time = are_times.then(|| Time::new(1, Mark::Never, false));
    }
}
