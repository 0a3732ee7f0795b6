//! Mends two things in DataFusion's arithmetic that would change an answer in silence.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, cast};

use super::lower::constant;

/// Makes a decimal that meets a float a float. DataFusion would round the float to 15 places, and
/// fail on a large one.
pub(super) fn prefer_floats(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        let has_peers = match &part {
            Expr::ScalarFunction(call) => {
                matches!(call.name(), "coalesce" | "nvl" | "nullif" | "least" | "greatest")
            }
            other => matches!(
                other,
                Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_)
            ),
        };
        let is = |child: &Expr, test: fn(&DataType) -> bool| {
            child.get_type(schema).is_ok_and(|of| test(&of))
        };
        let mut has_float = false;
        if has_peers {
            part.apply_children(|child| {
                has_float |= is(child, DataType::is_floating);
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        part.map_children(|child| match has_float && is(&child, DataType::is_decimal) {
            true => Ok(Transformed::yes(cast(child, DataType::Float64))),
            false => Ok(Transformed::no(child)),
        })
    })
}

/// Applies [`prefer_floats`] to a plan whose types are not yet settled.
pub(super) fn prefer_floats_in(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mend = |node: LogicalPlan| {
        let schema = merge_schema(&node.inputs());
        node.map_expressions(|expr| prefer_floats(expr, &schema))?
            .map_data(LogicalPlan::recompute_schema)
    };
    Ok(plan.transform_up_with_subqueries(mend)?.data)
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
