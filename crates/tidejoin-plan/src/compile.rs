//! Makes expressions ready to run on batches. Integer arithmetic that overflows is an error.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion_common::DFSchema;
use datafusion_common::cast::as_boolean_array;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DataFusionError, ScalarValue, plan_datafusion_err};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{Cast, Expr, ExprSchemable, Operator, cast, lit};
use datafusion_physical_expr::expressions::{BinaryExpr, Column as PhysicalColumn};
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use tidejoin_columnar::for_each_second;
use tidejoin_columnar::{Expression, batch_of, conform, in_sql_terms, nanos_per, with_one_zero};
use tidejoin_operators::{Error, Result};

use crate::functions::checked_cast;
use crate::kernel::Kernel;
use crate::{Column, column_at, columns_in, literal_text, schema_of, show};

/// For batches that start with the `columns` at `indices`.
pub fn compile(expr: &Expr, columns: &[Column], indices: &[usize]) -> Result<Expression> {
    // With all columns in each schema, a wide table would take a time that grows with their square.
    let named = columns_in([expr]);
    let places = Vec::from_iter((0..indices.len()).filter(|at| named.contains(&indices[*at])));
    let (schema, text) =
        (schema_of(columns, places.iter().map(|at| indices[*at])), show(expr, columns));
    let is_plain = |of: &DataType| of.is_numeric() || of.is_string() || *of == DataType::Boolean;
    let mend = |part| match part {
        Expr::Negative(value) if value.get_type(&schema)?.is_integer() => {
            Ok(Transformed::yes(cast(lit(0), value.get_type(&schema)?) - *value))
        }
        Expr::Cast(Cast { expr, field })
            if is_plain(&expr.get_type(&schema)?) && is_plain(field.data_type()) =>
        {
            Ok(Transformed::yes(checked_cast(*expr, field.data_type())))
        }
        Expr::ScalarFunction(call) if let Some(quicker) = text_of_seconds(&call, &schema) => {
            Ok(Transformed::yes(quicker))
        }
        Expr::Case(mut case) if case.expr.is_some() => {
            let tested = case.when_then_expr.iter_mut().map(|(value, _)| value);
            for operand in tested.chain(&mut case.expr) {
                **operand = comparable(std::mem::take(operand), &schema)?;
            }
            Ok(Transformed::yes(Expr::Case(case)))
        }
        other if compares(&other) => {
            other.map_children(|operand| comparable(operand, &schema).map(Transformed::yes))
        }
        other => Ok(Transformed::no(other)),
    };
    let check = |part: Arc<dyn PhysicalExpr>| match part.downcast_ref::<BinaryExpr>() {
        Some(binary) => {
            Ok(Transformed::yes(Arc::new(binary.clone().with_fail_on_overflow(true)) as _))
        }
        None if let Some(own) = part.downcast_ref::<PhysicalColumn>() => Ok(Transformed::yes(
            Arc::new(PhysicalColumn::new(own.name(), places[own.index()])) as _,
        )),
        None => Ok(Transformed::no(part)),
    };
    let physical = expr.clone().transform_up(mend).and_then(|expr| {
        create_physical_expr(&expr.data, &schema, &ExecutionProps::new(), &Default::default())?
            .transform_up(check)
    });
    let physical =
        physical.map_err(|error| Error::invalid(in_sql_terms(error.message())).at(&text))?.data;
    Ok(Expression::new(move |rows| {
        evaluate(&physical, rows).map_err(|error| {
            Error::failed(in_sql_terms(error.find_root().message()))
                .at(format_args!("cannot compute {text}"))
        })
    }))
}

/// An operand of a comparison. Arrow would tell the two zeros apart, put the NaN of 0 / 0 below all numbers,
/// and fail on a length of time that no interval holds, such as that until the year 9999.
fn comparable(operand: Expr, schema: &DFSchema) -> datafusion_common::Result<Expr> {
    let data_type = operand.get_type(schema)?;
    Ok(match operand {
        Expr::Cast(Cast { expr, .. })
            if let (DataType::Duration(unit), DataType::Interval(_)) =
                (expr.get_type(schema)?, &data_type) =>
        {
            let most = i64::MAX / nanos_per(unit);
            let clamped = Kernel::giving("clamped", data_type, move |call| {
                let counts = conform(&call.array(0)?, &DataType::Int64)?;
                let counts: Int64Array =
                    counts.as_primitive::<Int64Type>().unary(|count| count.clamp(-most, most));
                conform(&conform(&(Arc::new(counts) as _), &DataType::Duration(unit))?, call.result)
            });
            clamped.call(vec![*expr])
        }
        Expr::Literal(ScalarValue::Float64(Some(value)), _) if value.is_normal() => operand,
        other if !data_type.is_floating() => other,
        other => {
            let equated =
                Kernel::giving("equated", data_type, |call| with_one_zero(&call.array(0)?));
            equated.call(vec![other])
        }
    })
}

/// Whether a step compares its operands.
fn compares(step: &Expr) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    match step {
        Expr::BinaryExpr(binary) => matches!(
            binary.op,
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
        ),
        Expr::ScalarFunction(call) => {
            matches!(call.name().trim_start_matches("strict_"), "greatest" | "least" | "nullif")
        }
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    }
}

/// `to_char` with a pattern that shows no fraction of a second, as a call that writes each second once.
fn text_of_seconds(call: &ScalarFunction, schema: &DFSchema) -> Option<Expr> {
    let ("to_char", [time, pattern]) = (call.name(), &call.args[..]) else { return None };
    let mut directives = literal_text(pattern)?.split('%').skip(1);
    let has_fraction = directives.any(|rest| {
        rest.trim_start_matches(|c: char| c == '.' || c.is_ascii_digit()).starts_with(['f', '+'])
    });
    let column = Column { name: String::new(), data_type: time.get_type(schema).ok()? };
    if has_fraction || !matches!(column.data_type, DataType::Timestamp(..)) {
        return None;
    }
    let (plain, own) =
        (call.func.call(vec![column_at(0), pattern.clone()]), schema_of(&[column], 0..1));
    let physical =
        create_physical_expr(&plain, &own, &ExecutionProps::new(), &Default::default()).ok()?;
    let kernel = Kernel::giving("to_char", plain.get_type(&own).ok()?, move |call| {
        for_each_second(&call.array(0)?, |times| {
            let count = times.len();
            evaluate(&physical, &batch_of(own.inner(), vec![times], count)?)
                .map_err(|error| Error::failed(error.message()))
        })
    });
    Some(kernel.varying(pattern).call(vec![time.clone()]))
}

/// In `a AND b` and `a OR b`, `b` may fail on the rows that `a` has decided, as in `n <> 0 AND 1 / n`.
fn evaluate(
    expr: &Arc<dyn PhysicalExpr>,
    rows: &RecordBatch,
) -> datafusion_common::Result<ArrayRef> {
    let at_once = expr.evaluate(rows).and_then(|values| values.into_array(rows.num_rows()));
    let Some(logic) = expr
        .downcast_ref::<BinaryExpr>()
        .filter(|binary| at_once.is_err() && binary.op().is_logic_operator())
    else {
        return at_once;
    };
    let truth =
        |part, rows| Ok::<_, DataFusionError>(as_boolean_array(&evaluate(part, rows)?)?.clone());
    let (left, decisive) = (truth(logic.left(), rows)?, Some(*logic.op() == Operator::Or));
    let undecided =
        filter_record_batch(rows, &left.iter().map(|value| Some(value != decisive)).collect())?;
    let right = truth(logic.right(), &undecided)?;
    let mut right = right.iter();
    let values = left.iter().map(|left| {
        match if left == decisive { left } else { right.next().flatten() } {
            right if right == decisive => right,
            right => left.and(right),
        }
    });
    Ok(Arc::new(values.collect::<BooleanArray>()))
}

/// The value of an expression that names no column.
pub fn constant(expr: &Expr) -> datafusion_common::Result<ScalarValue> {
    let value =
        || compile(expr, &[], &[])?.evaluate(&batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?);
    ScalarValue::try_from_array(&value().map_err(|error| plan_datafusion_err!("{error}"))?, 0)
}
