//! Warns of expressions that run, but seldom give what someone who comes from another engine means.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{Cast, Expr, ExprSchemable, TryCast};
use datafusion_sql::sqlparser::ast;
use tidejoin_formats::convert::item_of;

use super::catalog::Catalog;

const COUNTED_TIME: &str = "a number that is cast to a DATE is taken as days since 1970, and to a TIMESTAMP as units of its precision. \
    For seconds write TO_TIMESTAMP_LTZ(n, 0), and for 20260304 cast it to STRING first";

fn of_cast(from: &DataType, to: &DataType) -> Option<&'static str> {
    match (from, to) {
        (number, DataType::Date32 | DataType::Timestamp(..)) if number.is_numeric() => {
            Some(COUNTED_TIME)
        }
        (DataType::Timestamp(unit, _), number)
            if number.is_numeric() && *unit != TimeUnit::Second =>
        {
            Some(
                "a TIMESTAMP that is cast to a number counts the units of its precision. For seconds write epoch(ts), \
             or unix_timestamp(ts) for whole ones",
            )
        }
        _ => None,
    }
}

fn of_call(name: &str, arguments: &[Expr], schema: &DFSchema) -> Option<&'static str> {
    let has = |is_wanted: fn(&DataType) -> bool| {
        arguments.iter().any(|own| own.get_type(schema).is_ok_and(|of| is_wanted(&of)))
    };
    Some(match (name, arguments) {
        ("to_date", [_]) if has(DataType::is_numeric) => COUNTED_TIME,
        ("array_element", [_, Expr::Literal(ScalarValue::Int64(Some(0)), _)]) => {
            "the items of a list count from 1, so [0] is always null. For the first, write [1]"
        }
        ("concat_ws", _) if has(|of| item_of(of).is_some()) => {
            "CONCAT_WS writes a list whole, with its brackets. To join its items, write array_to_string(list, ',')"
        }
        ("coalesce", _) if has(DataType::is_string) && has(DataType::is_numeric) => {
            "COALESCE of text and a number reads the text as a number, so '007' becomes 7. CAST the one to the type of the other"
        }
        _ => return None,
    })
}

impl Catalog {
    /// Warns of the outermost step of an expression, if it is such a one.
    pub(super) fn warn_of_surprise(&self, part: &Expr, schema: &DFSchema) {
        let warning = match part {
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                expr.get_type(schema).ok().and_then(|from| of_cast(&from, field.data_type()))
            }
            Expr::ScalarFunction(call) => of_call(call.name(), &call.args, schema),
            _ => None,
        };
        warning.into_iter().for_each(|warning| self.warn(warning.into()));
    }

    /// DuckDB and PostgreSQL keep the fraction in a cast to a `DECIMAL` with no digits given. Flink does not.
    pub(super) fn warn_of_whole_decimal(&self, expr: &ast::Expr) {
        use ast::DataType::{Dec, Decimal, Numeric};
        if let ast::Expr::Cast {
            data_type: Decimal(digits) | Numeric(digits) | Dec(digits), ..
        } = expr
            && *digits == ast::ExactNumberInfo::None
            && !self.settings.is_flink()
        {
            self.warn(
                "a cast to DECIMAL or NUMERIC with no digits rounds to a whole number. Give them, as in DECIMAL(18, 3)"
                    .into(),
            );
        }
    }
}
