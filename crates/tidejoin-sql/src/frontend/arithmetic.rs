//! Mends what DataFusion's arithmetic and coercions would get wrong in silence.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, cast, lit};

use super::lower::constant;

/// The type that an operand must be cast to, to meet operands of the types `peers`.
fn meeting_type(
    operand: &Expr,
    own: &DataType,
    peers: &[DataType],
    is_division: bool,
) -> Option<DataType> {
    let is_local =
        |of: &DataType| matches!(of, DataType::Timestamp(_, Some(zone)) if &**zone != "UTC");
    let is_coarse = |of: &&DataType| matches!(of, DataType::Timestamp(unit, _) if *unit != TimeUnit::Nanosecond);
    match own {
        // A float would be rounded to 15 places, and a quotient cut off after a few.
        _ if own.is_decimal() && (is_division || peers.iter().any(DataType::is_floating)) => {
            Some(DataType::Float64)
        }
        // A time without a zone would be taken to be in the other's zone.
        DataType::Timestamp(unit, None) if peers.iter().any(is_local) => {
            Some(DataType::Timestamp(*unit, Some("UTC".into())))
        }
        // Both would become nanoseconds, which end in 2262.
        DataType::Utf8 | DataType::Date32
            if own.is_temporal() || operand.as_literal().is_some() =>
        {
            let DataType::Timestamp(_, zone) = peers.iter().find(is_coarse)? else {
                return None;
            };
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())))
        }
        _ => None,
    }
}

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
    let limit = match field.as_literal()?.try_as_str()??.to_lowercase().trim_end_matches('s') {
        "hour" => 24,
        "minute" | "second" => 60,
        _ => return None,
    };
    (call.name() == "date_part" && is_length).then(|| part.clone() % lit(limit))
}

/// Mends an expression whose types are not yet settled.
pub(super) fn mend(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        let has_peers = match &part {
            Expr::ScalarFunction(call) => {
                matches!(call.name(), "coalesce" | "nvl" | "nullif" | "least" | "greatest")
            }
            Expr::BinaryExpr(binary) => {
                binary.op != Operator::StringConcat && !binary.op.is_logic_operator()
            }
            other => matches!(other, Expr::Between(_) | Expr::InList(_) | Expr::Case(_)),
        };
        if !has_peers {
            return Ok(
                field_of_length(&part, schema).map_or(Transformed::no(part), Transformed::yes)
            );
        }
        let mut peers = Vec::new();
        part.apply_children(|child| {
            peers.push(child.get_type(schema).unwrap_or(DataType::Null));
            Ok(TreeNodeRecursion::Continue)
        })?;
        if matches!(part, Expr::Case(_)) {
            // Its operands may be compared or returned, so only numbers are safe to change.
            peers.iter_mut().filter(|of| of.is_temporal()).for_each(|of| *of = DataType::Null);
        }
        let (is_division, mut types) = (
            matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, .. })),
            peers.iter(),
        );
        part.map_children(|child| {
            match types.next().and_then(|own| meeting_type(&child, own, &peers, is_division)) {
                Some(wanted) => Ok(Transformed::yes(cast(child, wanted))),
                None => Ok(Transformed::no(child)),
            }
        })
    })
}

/// Applies [`mend`] to a whole plan.
pub(super) fn mend_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mend_node = |node: LogicalPlan| {
        let schema = merge_schema(&node.inputs());
        node.map_expressions(|expr| mend(expr, &schema))?.map_data(LogicalPlan::recompute_schema)
    };
    Ok(plan.transform_up_with_subqueries(mend_node)?.data)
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
