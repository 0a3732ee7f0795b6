//! Sliding and cumulative windows by panes. A row is in many windows but in one pane, so the rows are first grouped by
//! that, and only each pane's results go into its windows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_expr::expr::AggregateFunction;
use datafusion_expr::{Expr, ExprSchemable, cast};
use datafusion_functions_aggregate::count::count_udaf;
use datafusion_functions_aggregate::sum::sum_udaf;
use tidejoin_columnar::Step;
use tidejoin_operators::window::Windowing;
use tidejoin_plan::functions::DAY;
use tidejoin_plan::{
    Aggregate, Column, Node, Op, Windows, column_at, column_index, columns_in, schema_of,
    substituted, type_of,
};

use super::grouping::as_column;

/// With fewer windows for each row than this, panes save too little.
const LEAST_OVERLAP: i64 = 3;

/// The first step below some projections, and their columns as values of its own.
fn below_projections(node: &Node) -> (&Node, Vec<Expr>) {
    let Op::Project(values) = &node.op else {
        return (node, (0..node.columns.len()).map(column_at).collect());
    };
    let (below, given) = below_projections(&node.inputs[0]);
    (below, values.iter().map(|value| substituted(value, |index| given[index].clone())).collect())
}

/// The aggregate that makes a call's result from its results for parts of the rows, which are at `index`.
fn merging(call: &AggregateFunction, index: usize) -> Option<AggregateFunction> {
    let function = match call.func.name() {
        _ if call.params.distinct => return None,
        "count" | "sum" => sum_udaf(),
        "min" | "max" => Arc::clone(&call.func),
        _ => return None,
    };
    Some(AggregateFunction::new_udf(
        function,
        vec![column_at(index)],
        false,
        None,
        Vec::new(),
        None,
    ))
}

/// The same result as a grouping, by way of panes, if it is one of overlapping windows that can be done so.
/// A mean of floats is made of a sum and a count, since those can be merged.
pub(super) fn by_panes(node: &Node) -> Option<Result<Node>> {
    let (Op::Aggregate(aggregate), [input]) = (&node.op, &node.inputs[..]) else { return None };
    let Op::Windows(_) = below_projections(input).0.op else { return None };
    let (mut parts, mut columns) = (aggregate.clone(), node.columns.clone());
    let mut shown = Vec::from_iter((0..columns.len()).map(column_at));
    for (at, call) in aggregate.calls.iter().enumerate() {
        let is_of_floats =
            || type_of(&call.params.args[0], &input.columns).ok() == Some(DataType::Float64);
        if call.func.name() == "avg" && is_of_floats() {
            let index = aggregate.keys.len() + at;
            shown[index] = column_at(index) / cast(column_at(columns.len()), DataType::Float64);
            parts.calls[at].func = sum_udaf();
            parts.calls.push(AggregateFunction { func: count_udaf(), ..call.clone() });
            columns.push(Column { data_type: DataType::Int64, ..columns[index].clone() });
        }
    }
    if parts.calls.len() == aggregate.calls.len() {
        return merged_by_panes(node);
    }
    let merged = merged_by_panes(&Node::new(Op::Aggregate(parts), node.inputs.clone(), columns))?;
    Some(merged.map(|merged| merged.project(shown.into_iter().zip(node.columns.clone()).collect())))
}

fn merged_by_panes(node: &Node) -> Option<Result<Node>> {
    let Op::Aggregate(aggregate) = &node.op else { return None };
    let (hop, values) = below_projections(&node.inputs[0]);
    let Op::Windows(
        windows @ Windows { windowing: Windowing::Regular { size, period, offset }, step, .. },
    ) = &hop.op
    else {
        return None;
    };
    let width = hop.inputs[0].columns.len();
    let is_of_row = |value: &Expr| columns_in([value]).range(width..).next().is_none();
    let edge = |value: &Expr| column_index(value)?.checked_sub(width);
    let keys = Vec::from_iter(aggregate.keys.iter().map(|key| &values[*key]));
    let calls = aggregate.calls.iter().map(|call| {
        match substituted(&Expr::AggregateFunction(call.clone()), |index| values[index].clone()) {
            whole if !is_of_row(&whole) => None,
            Expr::AggregateFunction(call) => Some(call),
            _ => None,
        }
    });
    let calls: Vec<_> = calls.collect::<Option<_>>()?;
    let own_keys = BTreeSet::from_iter((0..keys.len()).filter(|key| is_of_row(keys[*key])));
    let first_result = own_keys.len() + 1;
    let merged: Vec<_> = calls
        .iter()
        .zip(first_result..)
        .map(|(call, index)| merging(call, index))
        .collect::<Option<_>>()?;
    let edges = keys.iter().filter_map(|key| edge(key)).count();
    let length = step.unwrap_or(*period);
    // A cumulative window whose start is skipped starts at the change, which may be within a pane. And if the
    // clocks change and change back within one, its steps take no notice.
    let has_even_steps = step.is_none()
        || windows.zone.is_utc()
        || (*size <= DAY && !windows.zone.changes_within_a_step(length, *offset));
    if size % length != 0
        || size / length < LEAST_OVERLAP
        || !has_even_steps
        || edges == 0
        || edges + own_keys.len() < keys.len()
    {
        return None;
    }
    let build = || {
        let windowing = Windowing::Regular { size: length, period: length, offset: *offset };
        let zone = windows.zone.for_steps(Step::Fixed(length));
        let mut rows = Node::new(
            Op::Windows(Windows { windowing, step: None, zone, ..windows.clone() }),
            hop.inputs.clone(),
            hop.columns.clone(),
        );
        let mut pane_keys = Vec::new();
        for key in own_keys.iter().map(|key| keys[*key].clone()).chain([column_at(width + 1)]) {
            let (wider, index) = as_column(rows, &key)?;
            pane_keys.push(index);
            rows = wider;
        }
        let mut columns = Vec::from_iter(pane_keys.iter().map(|key| rows.columns[*key].clone()));
        columns.extend_from_slice(&node.columns[keys.len()..]);
        let panes = Node::new(
            Op::Aggregate(Aggregate { keys: pane_keys, calls, ..aggregate.clone() }),
            vec![rows],
            columns.clone(),
        );
        let first_edge = columns.len();
        columns.extend_from_slice(&hop.columns[width..]);
        let types = schema_of(&columns, 0..columns.len());
        let spread = Node::new(
            Op::Windows(Windows { time: own_keys.len(), is_of_panes: true, ..windows.clone() }),
            vec![panes],
            columns,
        );
        let places = keys.iter().enumerate().map(|(index, key)| {
            edge(key).map_or(own_keys.range(..index).count(), |edge| first_edge + edge)
        });
        let (mut columns, mut shown) =
            (node.columns.clone(), Vec::from_iter((0..node.columns.len()).map(column_at)));
        for (index, call) in (keys.len()..).zip(&merged) {
            // A sum of decimals has more digits than they do.
            columns[index].data_type = Expr::AggregateFunction(call.clone()).get_type(&types)?;
            if columns[index].data_type != node.columns[index].data_type {
                shown[index] = cast(column_at(index), node.columns[index].data_type.clone());
            }
        }
        let whole = Node::new(
            Op::Aggregate(Aggregate { keys: places.collect(), calls: merged, ..aggregate.clone() }),
            vec![spread],
            columns,
        );
        Ok(whole.project(shown.into_iter().zip(node.columns.clone()).collect()))
    };
    Some(build())
}
