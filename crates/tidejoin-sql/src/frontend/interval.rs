//! Interval literals, in every spelling, as months and nanoseconds.
//!
//! A day is 24 hours. Arrow would keep days apart, and then take one day for longer than any number
//! of hours when it compares two intervals.

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use datafusion_sql::sqlparser::ast::{
    DateTimeField, Expr, Interval, Spanned, UnaryOperator, Value,
};
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_plan::functions::DAY;
use tidejoin_plan::{Checked, Mistake};

/// The months and the nanoseconds of a literal.
pub(super) fn length(literal: &Interval) -> Checked<(i32, i64)> {
    let wrong = || {
        let examples =
            "INTERVAL '5' SECOND, INTERVAL '1 hour 30 minutes' or INTERVAL '1 02:30' DAY TO MINUTE";
        Mistake::new(
            literal.value.span(),
            format!("this is not an interval of at most 292 years, such as {examples}"),
        )
    };
    let text = text_of(&literal.value).ok_or_else(wrong)?;
    let name = |field: &Option<_>| field.as_ref().map(|field| format!("{field}").to_lowercase());
    let spelled = match (name(&literal.leading_field), name(&literal.last_field)) {
        (None, _) if text.trim().parse::<f64>().is_ok() => None,
        (None, _) => Some(text),
        (Some(quarter), None) if quarter == "quarter" => {
            text.trim().parse::<i16>().ok().map(|n| format!("{} month", 3 * i32::from(n)))
        }
        (Some(unit), None) => Some(format!("{} {unit}", text.trim())),
        (Some(first), Some(last)) => compound(&text, &first, &last),
    };
    let parsed = parse_interval_month_day_nano(&spelled.ok_or_else(wrong)?).map_err(|_| wrong())?;
    let nanos = i64::from(parsed.days)
        .checked_mul(DAY)
        .and_then(|days| days.checked_add(parsed.nanoseconds));
    Ok((parsed.months, nanos.ok_or_else(wrong)?))
}

/// The months and the nanoseconds of one `unit`.
pub(super) fn unit_length(unit: &DateTimeField, span: Span) -> Checked<(i32, i64)> {
    let value = Box::new(Expr::Value(Value::Number("1".into(), false).with_span(span)));
    length(&Interval {
        value,
        leading_field: Some(unit.clone()),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    })
}

/// The text of a string or a number.
pub(super) fn text_of(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) | Value::Number(text, _) => Some(text.clone()),
            _ => None,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Some(format!("-{}", text_of(expr)?)),
        _ => None,
    }
}

/// Spells out the likes of `'1 02:30' DAY TO MINUTE`.
fn compound(text: &str, first: &str, last: &str) -> Option<String> {
    const UNITS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];
    let index = |unit: &str| UNITS.iter().position(|known| *known == unit.trim_end_matches('s'));
    let units = UNITS.get(index(first)?..=index(last)?)?;
    let (sign, text) = text.trim().strip_prefix('-').map_or(("", text.trim()), |rest| ("-", rest));
    let numbers: Vec<_> = text.split([' ', ':', '-']).collect();
    let parts = numbers.iter().zip(units).map(|(number, unit)| format!("{sign}{number} {unit}"));
    (numbers.len() == units.len()).then(|| parts.collect::<Vec<_>>().join(" "))
}
