//! Mends what DataFusion's arithmetic would get wrong in silence.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::expr::WindowFunctionParams;
use datafusion_expr::expr_rewriter::NamePreserver;
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, WindowFrameUnits, cast, lit,
};
use tidejoin_plan::functions::{DATE_CEIL, DATE_FLOOR, TIMESTAMP_DIFF};
use tidejoin_plan::{constant, literal_text};

use super::catalog::Catalog;
use super::dialect::at_least_zero;

/// The hours, minutes and seconds of a length of time are its fields, and not its whole.
fn field_of_length(part: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(call) = part else {
        return None;
    };
    let [field, length] = &call.args[..] else {
        return None;
    };
    let is_length =
        matches!(length.get_type(schema).ok()?, DataType::Duration(_) | DataType::Interval(_));
    let limit = match literal_text(field)?.to_lowercase().trim_end_matches('s') {
        "hour" => 24,
        "minute" | "second" => 60,
        _ => return None,
    };
    (call.name() == "date_part" && is_length).then(|| part.clone() % lit(limit))
}

/// Mends a single step that needs no look at the job's settings.
fn mend_step(part: &Expr, schema: &DFSchema) -> Option<Expr> {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    match part {
        // DataFusion panics at a negative length.
        Expr::ScalarFunction(call)
            if matches!(call.name(), "lpad" | "rpad") && call.args.len() > 1 =>
        {
            let mut arguments = call.args.clone();
            arguments[1] = at_least_zero(&arguments[1]);
            Some(call.func.call(arguments))
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), TIMESTAMP_DIFF | DATE_FLOOR | DATE_CEIL) =>
        {
            let as_time = |(at, time): (usize, &Expr)| match type_of(time) {
                text if at > 0 && (text.is_string() || text.is_null()) => {
                    cast(time.clone(), DataType::Timestamp(TimeUnit::Microsecond, None))
                }
                _ => time.clone(),
            };
            Some(call.func.call(call.args.iter().enumerate().map(as_time).collect()))
        }
        _ => field_of_length(part, schema),
    }
}

/// Widens what an aggregate takes, where its own type has no room for the result or for a frame.
fn widen_operands(part: &mut Expr, schema: &DFSchema) {
    let (name, arguments) = match part {
        Expr::AggregateFunction(call) => (call.func.name(), &mut call.params.args),
        Expr::WindowFunction(call) => {
            let WindowFunctionParams { args, order_by, window_frame, .. } = &mut call.params;
            // DataFusion drops an offset that does not fit the type of the order.
            if let ([key], WindowFrameUnits::Range) = (&mut order_by[..], window_frame.units)
                && !window_frame.free_range()
                && key
                    .expr
                    .get_type(schema)
                    .is_ok_and(|of| of.is_integer() && of.primitive_width() < Some(4))
            {
                key.expr = cast(key.expr.clone(), DataType::Int64);
            }
            (call.fun.name(), args)
        }
        _ => return,
    };
    if let ("avg" | "median", [length]) = (name, &mut arguments[..])
        && let Ok(DataType::Duration(TimeUnit::Second | TimeUnit::Millisecond)) =
            length.get_type(schema)
    {
        *length = cast(length.clone(), DataType::Duration(TimeUnit::Microsecond));
    }
}

impl Catalog {
    /// Mends an expression whose types are not yet settled.
    pub(super) fn mend(&self, expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        expr.transform_up(|part| {
            self.warn_of_surprise(&part, schema);
            let mut part = self
                .marked_as_text(&part, schema)
                .or_else(|| self.in_dialect(&part, schema))
                .unwrap_or(part);
            if !self.settings.job.is_as_first_released {
                self.spell_members(&mut part, schema);
                widen_operands(&mut part, schema);
            }
            if let Expr::ScalarFunction(call) = &part {
                part = self
                    .own_reading(call, schema)?
                    .or_else(|| mend_step(&part, schema))
                    .unwrap_or(part);
            }
            let part = match part {
                Expr::InSubquery(lookup) => self.mend_lookup(lookup, schema)?,
                other => self.mend_comparison(other, schema)?,
            };
            Ok(Transformed::yes(self.meet(part, schema)?.data))
        })
    }
}

/// Changes every expression of a plan. The columns keep their names.
pub(super) fn map_expressions(
    plan: LogicalPlan,
    change: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let change_node = |node: LogicalPlan| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let changed = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(change(expr, &schema)?.update_data(|expr| name.restore(expr)))
        });
        changed?.map_data(LogicalPlan::recompute_schema)
    };
    Ok(plan.transform_up_with_subqueries(change_node)?.data)
}

/// Fails on arithmetic of constants that overflows, which DataFusion would fold by wrapping.
pub(super) fn check_constants(plan: &LogicalPlan) -> Result<()> {
    let check = |expr: &Expr| {
        let is_arithmetic = matches!(
            expr,
            Expr::BinaryExpr(BinaryExpr {
                op: Operator::Plus | Operator::Minus | Operator::Multiply,
                ..
            })
        );
        let is_variable = |part: &Expr| {
            Ok(!matches!(
                part,
                Expr::BinaryExpr(_) | Expr::Literal(..) | Expr::Cast(_) | Expr::Negative(_)
            ))
        };
        if !is_arithmetic || expr.exists(is_variable)? {
            return Ok(TreeNodeRecursion::Continue);
        }
        constant(expr).map(|_| TreeNodeRecursion::Jump)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(check))).map(drop)
}
