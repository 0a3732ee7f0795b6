//! Whole numbers that stand for times, in a join of static tables that compares no times.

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

/// The input columns that are to count as times.
pub(super) fn compared(node: &Node) -> BTreeSet<usize> {
    let is_static = |input: &Node| input.timing.is_static && !input.timing.is_as_first_released;
    let conditions: Vec<&Expr> = match &node.op {
        _ if !node.inputs.iter().all(is_static) => return BTreeSet::new(),
        Op::Join(join) if let Some(asof) = &join.asof => vec![&asof.order],
        _ => node.joins().into_iter().flat_map(|(join, _)| &join.conditions).collect(),
    };
    let (columns, split) =
        (node.input_columns(), node.inputs.first().map_or(0, |left| left.columns.len()));
    let across =
        || conditions.iter().copied().filter(|condition| side_of(condition, split).is_none());
    if columns_in(across()).iter().any(|index| Time::of(&columns[*index].data_type).is_some()) {
        return BTreeSet::new();
    }
    let mut ordered = columns_in(across().filter(|condition| is_order(condition)));
    ordered.retain(|index| {
        columns[*index].data_type.is_integer() && columns[*index].data_type != DataType::UInt64
    });
    ordered
}

/// Makes the input columns at `indices` count as times, or no longer.
pub(super) fn mark(inputs: &mut [Node], indices: &BTreeSet<usize>, are_times: bool) {
    let times = inputs.iter_mut().flat_map(|input| &mut input.timing.times).enumerate();
    for (_, time) in times.filter(|(index, _)| indices.contains(index)) {
        *time = are_times.then(|| Time::new(1, Mark::Never, false));
    }
}
