//! From DataFusion's window functions to our plan. Each becomes an expression of a few counts,
//! aggregates and picked values of frames.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion_expr::expr::{
    AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion_expr::{
    Expr, ExprSchemable, Window, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, cast, lit, when,
};
use datafusion_sql::planner::ContextProvider;
use tidejoin_columnar::sql_name;
use tidejoin_operators::sequence::Prefix;
use tidejoin_operators::sequence::{Edge, Frame};
use tidejoin_plan::{
    Column, Fate, FrameCall, Node, Op, Over, column_at, column_index, schema_of, show, type_of,
};

use super::catalog::Catalog;
use super::grouping::as_key;
use super::lower::by_index;
use super::order::{count_in, sort_columns};
use super::window_functions::NTH_VALUE;

fn up_to(end: Edge) -> Frame {
    Frame { start: Edge::First, end }
}

/// The offset of a bound, in rows, in nanoseconds or in the whole numbers of the order.
fn offset_of(offset: &ScalarValue) -> Result<i64> {
    let count = match offset {
        ScalarValue::IntervalMonthDayNano(Some(length))
            if length.months == 0 && length.days == 0 =>
        {
            length.nanoseconds
        }
        ScalarValue::IntervalMonthDayNano(_) => {
            return plan_err!(
                "a RANGE of times needs a fixed length, such as INTERVAL '3' DAY. For months, use a subquery with the interval in its WHERE"
            );
        }
        whole if whole.data_type().is_integer() => {
            count_in(&lit(whole.clone()), "the offset of a frame")?
        }
        other => {
            return plan_err!(
                "RANGE with an offset needs an order of times or whole numbers, and this is of {}. Use ROWS",
                sql_name(&other.data_type())
            );
        }
    };
    if count < 0 { plan_err!("the offset of a frame cannot be negative") } else { Ok(count) }
}

fn frame_of(frame: &WindowFrame) -> Result<Frame> {
    if frame.units == WindowFrameUnits::Groups {
        return not_impl_err!("a frame in GROUPS");
    }
    let edge = |bound: &WindowFrameBound, is_end: bool| -> Result<_> {
        let offset = match bound {
            WindowFrameBound::Preceding(offset) if offset.is_null() => return Ok(Edge::First),
            WindowFrameBound::Following(offset) if offset.is_null() => return Ok(Edge::Last),
            WindowFrameBound::Preceding(offset) => Some(-offset_of(offset)?),
            WindowFrameBound::Following(offset) => Some(offset_of(offset)?),
            WindowFrameBound::CurrentRow => None,
        };
        Ok(match (frame.units, offset, is_end) {
            (WindowFrameUnits::Rows, ..) => {
                Edge::BeforeRow(offset.unwrap_or(0).saturating_add(is_end.into()))
            }
            (_, Some(offset), false) => Edge::BeforeTime(offset),
            (_, Some(offset), true) => Edge::AfterTime(offset),
            (_, None, false) => Edge::BeforePeers,
            (_, None, true) => Edge::AfterPeers,
        })
    };
    Ok(Frame { start: edge(&frame.start_bound, false)?, end: edge(&frame.end_bound, true)? })
}

/// The calls of one `PARTITION BY` and `ORDER BY`, and their columns after those of the input.
struct Calls<'a> {
    catalog: &'a Catalog,
    calls: Vec<(Frame, FrameCall)>,
    columns: Vec<Column>,
}

impl Calls<'_> {
    fn add(&mut self, frame: Frame, call: FrameCall, name: &str) -> Result<Expr> {
        let types = schema_of(&self.columns, 0..self.columns.len());
        let data_type = match &call {
            FrameCall::Count | FrameCall::Peers => DataType::Int64,
            FrameCall::Aggregate(call) => Expr::AggregateFunction(call.clone()).get_type(&types)?,
            FrameCall::Nth(_, value) => value.get_type(&types)?,
        };
        self.calls.push((frame, call));
        self.columns.push(Column { name: name.into(), data_type });
        Ok(column_at(self.columns.len() - 1))
    }

    fn count(&mut self, frame: Frame, name: &str) -> Result<Expr> {
        self.add(frame, FrameCall::Count, name)
    }

    /// `lag` or `lead`, of the row that is `offset` rows later.
    fn neighbour(
        &mut self,
        params: &WindowFunctionParams,
        offset: i64,
        name: &str,
    ) -> Result<Expr> {
        let (value, default) = (params.args[0].clone(), params.args.get(2).cloned());
        if params.null_treatment != Some(NullTreatment::IgnoreNulls) || offset == 0 {
            let frame = Frame {
                start: Edge::BeforeRow(offset),
                end: Edge::BeforeRow(offset.saturating_add(1)),
            };
            let found = self.add(frame, FrameCall::Nth(0, value), name)?;
            let Some(default) = default else { return Ok(found) };
            return when(self.count(frame, name)?.gt(lit(0i64)), found).otherwise(default);
        }
        let (function, frame) = match offset {
            -1 => ("last", up_to(Edge::BeforeRow(0))),
            1 => ("first", Frame { start: Edge::BeforeRow(1), end: Edge::Last }),
            _ => return not_impl_err!("IGNORE NULLS with an offset other than 1"),
        };
        let Some(function) = self.catalog.get_aggregate_meta(function) else {
            return not_impl_err!("{function}");
        };
        let call = AggregateFunction::new_udf(
            function,
            vec![value],
            false,
            None,
            Vec::new(),
            params.null_treatment,
        );
        let found = self.add(frame, FrameCall::Aggregate(call), name)?;
        default.map_or(Ok(found.clone()), |default| {
            when(found.clone().is_not_null(), found).otherwise(default)
        })
    }

    /// The first `total % tiles` tiles have one row more than the others.
    fn ntile(&mut self, tiles: i64, name: &str) -> Result<Expr> {
        let (before, total) =
            (self.count(up_to(Edge::BeforeRow(0)), name)?, self.count(up_to(Edge::Last), name)?);
        let (size, larger, one) = (total.clone() / lit(tiles), total % lit(tiles), || lit(1i64));
        let in_larger = larger.clone() * (size.clone() + one());
        when(before.clone().lt(in_larger.clone()), before.clone() / (size.clone() + one()) + one())
            .otherwise(larger + (before - in_larger) / size + one())
    }

    fn lower(&mut self, call: &WindowFunction) -> Result<Expr> {
        let WindowFunctionDefinition::AggregateUDF(function) = &call.fun else {
            return not_impl_err!("{}", call.fun.name());
        };
        let (params, kind) = (&call.params, function.name().trim_start_matches('_'));
        let arguments = Vec::from_iter(params.args.iter().map(|value| show(value, &self.columns)));
        let name = &format!("{kind}({})", arguments.join(", "));
        let positive =
            |at: usize| match count_in(&params.args[at], &format!("the number in {kind}"))? {
                count @ 1.. => Ok(count),
                _ => plan_err!("the number in {kind} must be at least 1"),
            };
        let double = |count: Expr| cast(count, DataType::Float64);
        match function.name() {
            "row_number" => self.count(up_to(Edge::BeforeRow(1)), name),
            "rank" => Ok(self.count(up_to(Edge::BeforePeers), "rows_before()")? + lit(1i64)),
            "dense_rank" => self.add(up_to(Edge::BeforeRow(1)), FrameCall::Peers, name),
            "percent_rank" => {
                let (before, total) = (
                    self.count(up_to(Edge::BeforePeers), name)?,
                    self.count(up_to(Edge::Last), name)?,
                );
                when(total.clone().gt(lit(1i64)), double(before) / double(total - lit(1i64)))
                    .otherwise(lit(0.0))
            }
            "cume_dist" => Ok(double(self.count(up_to(Edge::AfterPeers), name)?)
                / double(self.count(up_to(Edge::Last), name)?)),
            "ntile" => self.ntile(positive(0)?, name),
            "lag" | "lead" => {
                let rows = params
                    .args
                    .get(1)
                    .map_or(Ok(1), |rows| count_in(rows, &format!("the offset of {kind}")))?;
                self.neighbour(
                    params,
                    if kind == "lag" { rows.saturating_neg() } else { rows },
                    name,
                )
            }
            NTH_VALUE
                if params.null_treatment == Some(NullTreatment::IgnoreNulls)
                    || params.filter.is_some() =>
            {
                not_impl_err!("nth_value with IGNORE NULLS or FILTER")
            }
            NTH_VALUE => {
                let call = FrameCall::Nth(positive(1)? as usize - 1, params.args[0].clone());
                self.add(frame_of(&params.window_frame)?, call, name)
            }
            _ => {
                let is_list = matches!(kind, "array_agg" | "string_agg") && !params.distinct;
                let (function, arguments) = (Arc::clone(function), params.args.clone());
                let call = AggregateFunction::new_udf(
                    function,
                    arguments,
                    params.distinct,
                    params.filter.clone(),
                    if is_list { params.order_by.clone() } else { Vec::new() },
                    params.null_treatment,
                );
                self.add(frame_of(&params.window_frame)?, FrameCall::Aggregate(call), name)
            }
        }
    }
}

impl Catalog {
    /// Whether a row counts as later than those that came before it with the same value in a column. That is
    /// so for the clock, and in Flink for an event time.
    fn follows_arrival(&self, node: &Node, index: usize) -> bool {
        match &node.op {
            Op::Scan { table, fate: Fate::Accepted } => {
                let table = &self.tables[*table];
                table.columns.get(index).is_some_and(|column| column.value.is_volatile())
                    || (self.settings.is_flink()
                        && table.watermark.is_some_and(|own| own.0 == index))
            }
            Op::Project(values) => column_index(&values[index]).map_or_else(
                || values[index].is_volatile(),
                |index| self.follows_arrival(&node.inputs[0], index),
            ),
            Op::Union => node.inputs.iter().all(|input| self.follows_arrival(input, index)),
            Op::Filter(_) | Op::Windows(_) | Op::Over(_) | Op::Unnest { .. } | Op::Join(_) => {
                let first = &node.inputs[0];
                match index.checked_sub(first.columns.len()) {
                    None => self.follows_arrival(first, index),
                    Some(index) => {
                        node.inputs.get(1).is_some_and(|right| self.follows_arrival(right, index))
                    }
                }
            }
            _ => false,
        }
    }

    /// Gives the columns of `input`, and then one for each window function.
    pub(super) fn over(&self, window: &Window, mut input: Node) -> Result<Node> {
        let (mut values, mut rest) =
            (Vec::from_iter((0..input.columns.len()).map(column_at)), Vec::new());
        for call in &window.window_expr {
            let Expr::WindowFunction(call) = by_index(call, window.input.schema())? else {
                return not_impl_err!("{call} with OVER");
            };
            rest.push((values.len(), call));
            values.push(lit(0));
        }
        while let Some(WindowFunctionParams { partition_by, order_by, .. }) =
            rest.first().map(|(_, call)| call.params.clone())
        {
            let mut keys = Vec::new();
            for key in &partition_by {
                let (wider, index) = as_key(input, key.clone())?;
                keys.push(index);
                input = wider;
            }
            let is_alike = |call: &WindowFunction| {
                call.params.partition_by == partition_by && call.params.order_by == order_by
            };
            let mut sorted_by = order_by.clone();
            // The least unsigned number would be as far from all others as a null is.
            if let [only] = &mut sorted_by[..]
                && type_of(&only.expr, &input.columns)? == DataType::UInt64
                && rest.iter().any(|(_, call)| {
                    is_alike(call)
                        && frame_of(&call.params.window_frame).is_ok_and(|own| own.has_offset())
                })
            {
                only.expr = cast(only.expr.clone(), DataType::Int64);
            }
            let (wider, order) = sort_columns(input, &sorted_by)?;
            let mut calls =
                Calls { catalog: self, calls: Vec::new(), columns: wider.columns.clone() };
            for (index, call) in rest.extract_if(.., |(_, call)| is_alike(call)) {
                values[index] = calls.lower(&call)?;
            }
            let is_latest_first = matches!(order[..], [(index, options)]
                if options.descending && self.follows_arrival(&wider, index));
            let over = Over {
                keys,
                is_latest_first,
                order,
                calls: calls.calls,
                is_top_n: false,
                prefix: Prefix::All,
                revises: false,
                sequencing: Default::default(),
            };
            input = Node::new(Op::Over(over), vec![wider], calls.columns);
        }
        let types = schema_of(&input.columns, 0..input.columns.len());
        let column = |value: Expr| {
            let column =
                Column { name: show(&value, &input.columns), data_type: value.get_type(&types)? };
            Ok((value, column))
        };
        let columns = values.into_iter().map(column).collect::<Result<_>>()?;
        Ok(input.project(columns))
    }
}
