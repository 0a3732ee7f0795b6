//! From DataFusion's groupings and our window nodes to the nodes of our plan.

use std::collections::HashSet;

use datafusion_common::{DFSchema, Result, ScalarValue, not_impl_err, plan_err};
use datafusion_expr::expr::AggregateFunction;
use datafusion_expr::{Expr, logical_plan};
use tidejoin_columnar::{Step, Zone, tick_of};
use tidejoin_operators::window::Windowing;
use tidejoin_plan::functions::is_rounding;
use tidejoin_plan::{
    Aggregate, Column, Emits, Node, Op, Windows, column_at, column_index, show, type_of,
};

use super::catalog::Catalog;
use super::lower::by_index;
use super::window_node::WindowNode;

/// Adds to `input` a column for `value`, unless it is one already. Returns the column's place.
pub(super) fn as_column(input: Node, value: &Expr) -> Result<(Node, usize)> {
    if let Some(index) = column_index(value) {
        return Ok((input, index));
    }
    let (width, name) = (input.columns.len(), show(value, &input.columns));
    let column = Column { name, data_type: type_of(value, &input.columns)? };
    Ok((input.extended(vec![(value.clone(), column)]), width))
}

/// As [`as_column`], for a value that rows are grouped by.
pub(super) fn as_key(mut input: Node, mut key: Expr) -> Result<(Node, usize)> {
    // The timing follows a rounded time only from a single column.
    if let Expr::ScalarFunction(call) = &mut key
        && is_rounding(call.name())
    {
        let (wider, index) = as_column(input, &call.args[1])?;
        (input, call.args[1]) = (wider, column_at(index));
    }
    as_column(input, &key)
}

pub(super) fn check_call(call: &AggregateFunction) -> Result<()> {
    match call.func.name() {
        name @ ("first_value" | "last_value" | "nth_value") if call.params.order_by.is_empty() => {
            plan_err!("{name} needs an order, as in {name}(x ORDER BY ts)")
        }
        "grouping" => not_impl_err!("GROUPING"),
        _ => Ok(()),
    }
}

pub(super) fn aggregate(
    aggregate: &logical_plan::Aggregate,
    mut input: Node,
    mut columns: Vec<Column>,
    is_batch: bool,
) -> Result<Node> {
    let (schema, mut keys): (&DFSchema, _) = (aggregate.input.schema(), Vec::new());
    let mut named = columns.iter_mut();
    // A key that is given twice has only one column.
    let mut seen = HashSet::new();
    for (key, column) in aggregate.group_expr.iter().filter(|key| seen.insert(*key)).zip(&mut named)
    {
        let key = by_index(key, schema)?;
        if matches!(key, Expr::GroupingSet(_)) {
            return not_impl_err!("GROUPING SETS, ROLLUP and CUBE");
        }
        let (wider, index) = as_key(input, key)?;
        input = wider;
        column.clone_from(&input.columns[index]);
        keys.push(index);
    }
    let calls =
        aggregate.aggr_expr.iter().zip(named).map(|(call, column)| match by_index(call, schema)? {
            Expr::AggregateFunction(call) => {
                column.name = show(&Expr::AggregateFunction(call.clone()), &input.columns);
                check_call(&call).map(|()| call)
            }
            other => not_impl_err!("the aggregate {other}"),
        });
    let aggregate = Aggregate {
        keys,
        calls: calls.collect::<Result<_>>()?,
        is_batch,
        is_distinct: false,
        wants_no_sign: false,
        closing: None,
        is_updating: true,
        emits: Emits::Changes,
    };
    Ok(Node::new(Op::Aggregate(aggregate), vec![input], columns))
}

/// Tells the groupings that give a node its rows that those cannot be taken back.
pub(super) fn ask_for_no_sign(node: &mut Node) {
    match &mut node.op {
        Op::Aggregate(aggregate) => aggregate.wants_no_sign = true,
        Op::Project(_) | Op::Filter(_) | Op::Union | Op::Join(_) => {
            node.inputs.iter_mut().for_each(ask_for_no_sign)
        }
        _ => {}
    }
}

/// Each different row once.
pub(super) fn distinct(input: Node, is_batch: bool) -> Node {
    let (keys, columns) = ((0..input.columns.len()).collect(), input.columns.clone());
    let aggregate = Aggregate {
        keys,
        calls: Vec::new(),
        is_batch,
        is_distinct: true,
        wants_no_sign: false,
        closing: None,
        is_updating: true,
        emits: Emits::Changes,
    };
    Node::new(Op::Aggregate(aggregate), vec![input], columns)
}

impl Catalog {
    pub(super) fn windows(
        &self,
        node: &WindowNode,
        input: Node,
        columns: &[Column],
    ) -> Result<Node> {
        let exprs = node
            .exprs
            .iter()
            .map(|expr| by_index(expr, node.input.schema()))
            .collect::<Result<Vec<_>>>()?;
        let [size, period, offset] = [1, 2, 3].map(|at| match exprs[at].as_literal() {
            Some(ScalarValue::Int64(Some(nanos))) => *nanos,
            _ => 0,
        });
        let data_type = &columns[columns.len() - 1].data_type;
        let tick = tick_of(data_type);
        if [size, period, offset].iter().any(|length| length % tick != 0) {
            return plan_err!(
                "this window is finer than its time. Give it whole milliseconds, or declare a TIMESTAMP(9)"
            );
        }
        let (period, step) = if period < 0 { (size, Some(-period)) } else { (period, None) };
        let windowing = if period == 0 {
            Windowing::Sessions { gap: size }
        } else {
            Windowing::Regular { size, period, offset }
        };
        let (width, (mut input, time)) = (input.columns.len(), as_column(input, &exprs[0])?);
        if period == 0 {
            ask_for_no_sign(&mut input);
        }
        let added = super::windows::COLUMNS
            .map(|name| Column { name: name.into(), data_type: data_type.clone() });
        let all = [&input.columns[..], &added].concat();
        let kept = (0..width)
            .chain(all.len() - 3..all.len())
            .map(|index| (column_at(index), all[index].clone()))
            .collect();
        let zone = match period {
            1.. if !self.settings.job.is_as_first_released => {
                Zone::of(data_type).for_steps(Step::Fixed(period))
            }
            _ => Zone::default(),
        };
        let is_inclusive =
            period == 0 && self.is_as_in_flink("SESSION, of rows exactly the gap apart");
        let windows = Windows {
            windowing,
            step,
            is_of_panes: false,
            zone,
            is_inclusive,
            time,
            tick,
            keys: exprs[4..].to_vec(),
            lag: None,
        };
        Ok(Node::new(Op::Windows(windows), vec![input], all).project(kept))
    }
}
