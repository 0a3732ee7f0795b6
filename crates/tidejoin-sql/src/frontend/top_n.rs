//! Finds the filters that keep only the first ranks of an `OVER`.

use datafusion_common::ScalarValue;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, Operator};
use tidejoin_operators::sequence::{Edge, Prefix};
use tidejoin_plan::{FrameCall, Node, Op, Over, column_index, columns_in};

fn whole_number(value: &Expr) -> Option<i64> {
    if let ScalarValue::Int64(number) = value.as_literal()? { *number } else { None }
}

/// The one column in a value, and if that is known, the most it can be for the value to be at most `most`.
fn bounded_column(value: &Expr, most: Option<i64>) -> Option<(usize, Option<i64>)> {
    let [index] = Vec::from_iter(columns_in([value]))[..] else { return None };
    let added = match value {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus, right }) => {
            column_index(left).and(whole_number(right))
        }
        _ => column_index(value).map(|_| 0),
    };
    Some((index, most.zip(added).and_then(|(most, added)| most.checked_sub(added))))
}

/// The rows of each partition that decide all the results in which one call is at most `most`.
fn prefix(over: &Over, call: usize, most: i64) -> Option<Prefix> {
    let count = |more: i64| usize::try_from(most.saturating_add(more).max(0)).ok();
    let (frame, call) = &over.calls[call];
    let prefix = match (frame.end, call) {
        (Edge::BeforeRow(1), FrameCall::Count) => Prefix::Rows(count(0)?),
        (Edge::BeforePeers, FrameCall::Count) => Prefix::WithTies(count(1)?),
        (Edge::BeforeRow(1), FrameCall::Peers) => Prefix::Peers(count(0)?),
        _ => return None,
    };
    let looks_back = |edge: Edge| match edge {
        Edge::BeforeRow(offset) => offset <= 1,
        Edge::AfterPeers => !matches!(prefix, Prefix::Rows(_)),
        other => other == Edge::BeforePeers,
    };
    over.calls.iter().all(|(frame, _)| looks_back(frame.end)).then_some(prefix)
}

/// Tells the `OVER` that gives a column of `node` that only its first ranks are kept.
fn mark_rank(node: &mut Node, (index, most): (usize, Option<i64>), has_signs: bool) {
    let width = node.inputs.first().map_or(0, |input| input.columns.len());
    let below = match &mut node.op {
        Op::Project(values) => bounded_column(&values[index], most),
        Op::Filter(_) => Some((index, most)),
        // This one needs the rows that the filter drops.
        Op::Over(_) if index < width => Some((index, None)),
        Op::Over(over) => {
            let (frame, call) = &over.calls[index - width];
            if matches!(call, FrameCall::Count | FrameCall::Peers) && frame.start == Edge::First {
                over.is_top_n |= has_signs;
                over.prefix =
                    most.and_then(|most| prefix(over, index - width, most)).unwrap_or(over.prefix);
            }
            None
        }
        _ => None,
    };
    below.into_iter().for_each(|column| mark_rank(&mut node.inputs[0], column, has_signs));
}

/// Finds the Top-Ns among the conditions of a filter on `input`. `has_signs` says whether their rows
/// are to come out as changes.
pub(super) fn mark(input: &mut Node, predicate: &Expr, has_signs: bool) {
    for condition in split_conjunction(predicate) {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { continue };
        let (rank, limit) = match op {
            Operator::Eq if left.as_literal().is_some() => (right, left),
            Operator::Lt | Operator::LtEq | Operator::Eq => (left, right),
            Operator::Gt | Operator::GtEq => (right, left),
            _ => continue,
        };
        let most = whole_number(limit)
            .map(|most| most.saturating_sub(matches!(op, Operator::Lt | Operator::Gt).into()));
        if let Some(column) = limit.as_literal().and(bounded_column(rank, most)) {
            mark_rank(input, column, has_signs);
        }
    }
}
