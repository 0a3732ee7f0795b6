//! Warns of expressions that run, but seldom give what someone who comes from another engine means.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast};
use datafusion_sql::sqlparser::ast;
use tidejoin_formats::convert::item_of;
use tidejoin_plan::literal_text;

use super::catalog::Catalog;
use super::java_pattern::to_read_by;
use super::reading::is_reader;

pub(super) const COUNTED_TIME: &str = "a number that is cast to a DATE is taken as days since 1970, and to a TIMESTAMP as units of its precision. \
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

fn is_a(value: &Expr, is_wanted: fn(&DataType) -> bool, schema: &DFSchema) -> bool {
    value.get_type(schema).is_ok_and(|of| is_wanted(&of))
}

fn is_computed_text(value: &Expr, schema: &DFSchema) -> bool {
    value.as_literal().is_none() && is_a(value, DataType::is_string, schema)
}

/// For the values of which `CASE` or `IFNULL` gives one.
fn of_choices<'a>(
    choices: impl Iterator<Item = &'a Expr> + Clone,
    schema: &DFSchema,
) -> Option<&'static str> {
    let has = |is_wanted| choices.clone().any(|own| is_a(own, is_wanted, schema));
    if has(DataType::is_numeric)
        && choices
            .clone()
            .filter_map(literal_text)
            .any(|text| text.parse::<f64>().is_ok_and(f64::is_finite))
    {
        Some(
            "a choice between a number and a number in quotes gives text, which is ordered as text. Leave out the quotes",
        )
    } else {
        (has(DataType::is_integer) && has(|of| *of == DataType::Date32)).then_some(COUNTED_TIME)
    }
}

fn of_comparison(
    BinaryExpr { left, op, right }: &BinaryExpr,
    schema: &DFSchema,
) -> Option<&'static str> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, Minus, Multiply, NotEq, Plus};
    let is_inexact = |value: &Expr| {
        matches!(value, Expr::BinaryExpr(BinaryExpr { op: Plus | Minus | Multiply, .. }))
            && is_a(value, DataType::is_floating, schema)
    };
    let is_cut = |text, date| {
        is_computed_text(text, schema) && is_a(date, |of| *of == DataType::Date32, schema)
    };
    let is_blank = |text: &Expr, time| {
        literal_text(text) == Some("") && is_a(time, DataType::is_temporal, schema)
    };
    match op {
        Eq | NotEq | Gt if is_blank(left, right) || is_blank(right, left) => Some(
            "empty text is a null time, so a comparison of a time with '' is never true. Write IS NULL or IS NOT NULL",
        ),
        Eq | NotEq if is_inexact(left) || is_inexact(right) => Some(
            "arithmetic on a DOUBLE is not exact, so 0.3 - 0.1 does not equal 0.2. To compare amounts, write round(a - b, 2) = c",
        ),
        Lt | LtEq | Gt | GtEq if is_cut(left, right) || is_cut(right, left) => Some(
            "text that is compared with a DATE is read as one, without any time of day. To keep that, CAST it to TIMESTAMP",
        ),
        _ => None,
    }
}

fn of_call(name: &str, arguments: &[Expr], schema: &DFSchema) -> Option<&'static str> {
    let has = |is_wanted| arguments.iter().any(|own| is_a(own, is_wanted, schema));
    Some(match (name, arguments) {
        ("to_date", [_]) if has(DataType::is_numeric) => COUNTED_TIME,
        ("array_element", [_, Expr::Literal(ScalarValue::Int64(Some(0)), _)]) => {
            "the items of a list count from 1, so [0] is always null. For the first, write [1]"
        }
        ("concat_ws", _) if has(|of| item_of(of).is_some()) => {
            "CONCAT_WS writes a list whole, with its brackets. To join its items, write array_to_string(list, ',')"
        }
        ("coalesce", _)
            if has(DataType::is_numeric)
                && arguments.iter().any(|own| is_computed_text(own, schema)) =>
        {
            "COALESCE of text and a number reads the text as a number, so '007' becomes 7. CAST the one to the type of the other"
        }
        ("nvl", _) => return of_choices(arguments.iter(), schema),
        (_, [number, patterns @ ..])
            if is_reader(name)
                && is_a(number, DataType::is_numeric, schema)
                && let Some(text) = patterns.first().and_then(literal_text)
                && !text.contains("%s")
                && (patterns.len() > 1
                    || to_read_by(text).is_ok_and(|own| own.digits().is_none())) =>
        {
            "a number is read as a count since 1970, unless it has one pattern of nothing but digits. \
             To read it by another, CAST it to STRING first"
        }
        ("timezone", [_, time @ Expr::ScalarFunction(read)])
            if read.name() == "to_timestamp"
                && matches!(&read.args[..], [number] if is_a(number, DataType::is_numeric, schema))
                && is_a(time, |of| matches!(of, DataType::Timestamp(_, None)), schema) =>
        {
            "TO_TIMESTAMP gives a time with no zone, which AT TIME ZONE takes to be in that zone. \
             To convert from UTC, write TO_TIMESTAMP_LTZ(n, 0)"
        }
        _ => return None,
    })
}

impl Catalog {
    /// Warns of two columns that are tested for equality, if different ids of a file would become one number.
    pub(super) fn warn_of_merged_ids(&self, operands: [(&Expr, &DFSchema); 2]) {
        let [Some(first), Some(second)] =
            operands.map(|(own, schema)| own.try_as_col().zip(own.get_type(schema).ok()))
        else {
            return;
        };
        for ((column, own), (_, other)) in [(&first, &second), (&second, &first)] {
            let has = |test| self.has_inferred(&column.name, test);
            if own.is_string() && other.is_numeric() && has(|found| found.has_other_numbers) {
                self.warn(
                    "text that is compared with a number is read as one, so '007' equals 7. \
                     To compare them as text, CAST the number to STRING"
                        .into(),
                );
            } else if own.is_numeric()
                && !own.is_floating()
                && other.is_floating()
                && has(|found| found.has_wide_integers)
            {
                self.warn(
                    "a whole number that is compared with a DOUBLE is rounded to about 16 digits, so longer ids can match the wrong rows. \
                     Save both columns as whole numbers or as text".into(),
                );
            }
        }
    }

    /// Warns of the outermost step of an expression, if it is such a one.
    pub(super) fn warn_of_surprise(&self, part: &Expr, schema: &DFSchema) {
        let warning = match part {
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                expr.get_type(schema).ok().and_then(|from| of_cast(&from, field.data_type()))
            }
            Expr::ScalarFunction(call) => of_call(call.name(), &call.args, schema),
            Expr::BinaryExpr(binary @ BinaryExpr { left, op, right }) => {
                if matches!(op, Operator::Eq | Operator::IsNotDistinctFrom) {
                    self.warn_of_merged_ids([(left, schema), (right, schema)]);
                }
                of_comparison(binary, schema)
            }
            Expr::Case(case) => {
                let results = case.when_then_expr.iter().map(|(_, result)| result);
                of_choices(results.chain(&case.else_expr).map(|result| &**result), schema)
            }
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
