//! Expressions as people would write them.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::{Cast, Expr, ReturnFieldArgs, TryCast, ident};
use tidejoin_columnar::{Zone, sql_name};
use tidejoin_graph::format_duration;

use crate::functions::{AS_TYPED, INTERVAL_TIMES, as_cast};
use crate::{Column, column_index};

/// An expression much as it was written.
pub fn show(expr: &Expr, columns: &[Column]) -> String {
    let spelled = expr.clone().transform_up(|part| {
        let text = match &part {
            Expr::Column(_) => column_index(&part).map(|index| columns[index].name.clone()),
            Expr::ScalarFunction(call)
                if let Some((value, Some(_))) = as_cast(&part)
                    && let none = (ReturnFieldArgs { arg_fields: &[], scalar_arguments: &[] })
                    && call
                        .func
                        .return_field_from_args(none)
                        .is_ok_and(|of| *of.data_type() == DataType::Date32) =>
            {
                Some(format!("CAST({value} AS DATE)"))
            }
            Expr::ScalarFunction(_) if let Some((value, zone)) = as_cast(&part) => {
                let shown = |zone: &Zone| ident(format!("{value} AT TIME ZONE '{}'", zone.name()));
                return Ok(Transformed::yes(zone.map_or(value.clone(), shown)));
            }
            Expr::Cast(Cast { expr, field }) => match field.data_type() {
                DataType::Timestamp(..) | DataType::Float64 | DataType::Interval(_) => {
                    return Ok(Transformed::yes(*expr.clone()));
                }
                other => Some(format!("CAST({expr} AS {})", sql_name(other))),
            },
            Expr::TryCast(TryCast { expr, field }) => {
                Some(format!("TRY_CAST({expr} AS {})", sql_name(field.data_type())))
            }
            Expr::ScalarFunction(call) if call.name() == AS_TYPED => {
                return Ok(Transformed::yes(call.args[0].clone()));
            }
            Expr::ScalarFunction(call) if call.name() == INTERVAL_TIMES => {
                return Ok(Transformed::yes(call.args[1].clone() * call.args[0].clone()));
            }
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _) => {
                let months = (length.months != 0).then(|| format!("{} months", length.months));
                let rest = (length.nanoseconds != 0 || length.months == 0)
                    .then(|| format_duration(length.nanoseconds.into()));
                Some(format!(
                    "INTERVAL '{}'",
                    months.into_iter().chain(rest).collect::<Vec<_>>().join(" ")
                ))
            }
            Expr::Literal(value, _) => {
                let text = value
                    .to_array()
                    .ok()
                    .and_then(|array| arrow::util::display::array_value_to_string(&array, 0).ok());
                let is_quoted = value.data_type().is_string() || value.data_type().is_temporal();
                text.map(|text| {
                    if value.is_null() {
                        "NULL".into()
                    } else if is_quoted {
                        format!("'{text}'")
                    } else {
                        text
                    }
                })
            }
            _ => None,
        };
        Ok(text.map_or(Transformed::no(part), |text| Transformed::yes(ident(text))))
    });
    spelled.map_or_else(|_| expr.to_string(), |spelled| spelled.data.to_string())
}

pub(crate) fn show_all<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    columns: &[Column],
) -> String {
    let shown = exprs.into_iter().map(|expr| match expr {
        Expr::BinaryExpr(either) if either.op == datafusion_expr::Operator::Or => {
            format!("({})", show(expr, columns))
        }
        _ => show(expr, columns),
    });
    shown.collect::<Vec<_>>().join(" AND ")
}
