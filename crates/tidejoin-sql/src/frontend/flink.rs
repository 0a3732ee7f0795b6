//! Flink's functions, written with DataFusion's.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    CeilFloorKind, DateTimeField, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned,
    Value, visit_expressions_mut,
};
use datafusion_sql::sqlparser::parser::Parser;

use super::interval::text_of;
use super::time_functions::TIMESTAMP_DIFF;
use crate::parse::{Checked, JobDialect, Mistake};

const UNITS: [&str; 10] = [
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "hour",
    "minute",
    "second",
    "millisecond",
    "microsecond",
];

/// The expression that `sql` spells, with `$1`, `$2` and so on replaced by the arguments.
pub(super) fn template(sql: &str, arguments: &[&Expr]) -> Checked<Expr> {
    let mut expr = Parser::new(&JobDialect).try_with_sql(sql)?.parse_expr()?;
    let _ = visit_expressions_mut(&mut expr, |part| {
        if let Expr::Value(value) = part
            && let Value::Placeholder(name) = &value.value
            && let Some(argument) = name[1..]
                .parse::<usize>()
                .ok()
                .and_then(|number| arguments.get(number.checked_sub(1)?))
        {
            *part = Expr::Nested(Box::new(Expr::clone(argument)));
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(Expr::Nested(Box::new(expr)))
}

fn string(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

fn unit(name: &str, at: &Expr) -> Checked<&'static str> {
    let name = name.to_lowercase();
    let found =
        UNITS.into_iter().find(|unit| *unit == name.trim_matches('\'').trim_end_matches('s'));
    found.ok_or_else(|| {
        Mistake::new(
            at.span(),
            format!("{name} is not a unit of time. There are {}", UNITS.join(", ")),
        )
    })
}

fn one(unit: &str) -> String {
    match unit {
        "quarter" => "INTERVAL '3 month'".into(),
        "week" => "INTERVAL '168 hour'".into(),
        "day" => "INTERVAL '24 hour'".into(),
        unit => format!("INTERVAL '1 {unit}'"),
    }
}

/// A pattern of Java's, as strftime has it. One with a `%` is taken for strftime already.
fn pattern(expr: &Expr) -> Checked<Expr> {
    let wrong = |problem: String| Mistake::new(expr.span(), problem);
    let java = text_of(expr).ok_or_else(|| wrong("a pattern must be a text in quotes".into()))?;
    if java.contains('%') {
        return Ok(string(java));
    }
    let mut strftime = String::new();
    for (index, part) in java.split('\'').enumerate() {
        if index % 2 == 1 {
            strftime.push_str(if part.is_empty() { "'" } else { part });
            continue;
        }
        for run in part.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b) {
            let run = String::from_iter(run);
            strftime.push_str(match run.as_str() {
                "yyyy" | "uuuu" | "y" => "%Y",
                "yy" => "%y",
                "MMMM" => "%B",
                "MMM" => "%b",
                "MM" => "%m",
                "M" => "%-m",
                "dd" => "%d",
                "d" => "%-d",
                "DDD" => "%j",
                "EEEE" => "%A",
                "EEE" | "E" => "%a",
                "HH" => "%H",
                "H" => "%-H",
                "hh" => "%I",
                "h" => "%-I",
                "a" => "%p",
                "mm" => "%M",
                "ss" => "%S",
                "SSS" => "%3f",
                "SSSSSS" => "%6f",
                "SSSSSSSSS" => "%9f",
                "XXX" | "xxx" => "%:z",
                "Z" | "XX" | "xx" => "%z",
                letters if letters.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                    return Err(wrong(format!("'{letters}' is not supported in a pattern. Write one like 'yyyy-MM-dd HH:mm:ss.SSS'")));
                }
                other => other,
            });
        }
    }
    Ok(string(strftime))
}

/// The replacement for an expression, if it is one of Flink's.
pub(super) fn translate(expr: &Expr) -> Checked<Option<Expr>> {
    let field = |kind: &CeilFloorKind| match kind {
        CeilFloorKind::DateTimeField(field) if *field != DateTimeField::NoDateTime => {
            Some(unit(&field.to_string(), expr))
        }
        _ => None,
    };
    match expr {
        Expr::Floor { expr, field: kind } => field(kind)
            .map(|unit| template(&format!("date_trunc('{}', $1)", unit?), &[expr]))
            .transpose(),
        Expr::Ceil { expr, field: kind } => {
            let ceiling = |unit| {
                format!("date_trunc('{unit}', $1 - INTERVAL '1 nanosecond') + {}", one(unit))
            };
            field(kind).map(|unit| template(&ceiling(unit?), &[expr])).transpose()
        }
        Expr::Function(function) => {
            let FunctionArguments::List(list) = &function.args else {
                return Ok(None);
            };
            let arguments = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
                _ => None,
            });
            arguments
                .collect::<Option<Vec<_>>>()
                .map_or(Ok(None), |arguments| call(&function.name.to_string(), &arguments))
        }
        _ => Ok(None),
    }
}

fn call(name: &str, arguments: &[&Expr]) -> Checked<Option<Expr>> {
    let with_pattern =
        |sql: &str| template(sql, &[arguments[0], &pattern(arguments[1])?]).map(Some);
    let sql = match (name, arguments) {
        ("year" | "quarter" | "month" | "week" | "day" | "hour" | "minute" | "second", [_]) => {
            format!("date_part('{name}', $1)")
        }
        ("dayofmonth", [_]) => "date_part('day', $1)".into(),
        ("dayofyear", [_]) => "date_part('doy', $1)".into(),
        ("dayofweek", [_]) => "date_part('dow', $1) + 1".into(),
        ("epoch", [_]) => "date_part('epoch', $1)".into(),
        ("sign", [_]) => "signum($1)".into(),
        ("if", [_, _, _]) => "CASE WHEN $1 THEN $2 ELSE $3 END".into(),
        ("timestampadd", [name, _, _]) => {
            format!("$3 + $2 * {}", one(unit(&name.to_string(), name)?))
        }
        ("timestampdiff", [name, _, _]) => {
            format!("{TIMESTAMP_DIFF}({}, $2, $3)", one(unit(&name.to_string(), name)?))
        }
        ("to_timestamp_ltz", [_]) => "CAST(to_timestamp_millis($1) AS timestamp_ltz(3))".into(),
        ("to_timestamp_ltz", [_, digits]) => {
            let (function, digits) = match text_of(digits).as_deref() {
                Some("0") => ("seconds", 0),
                Some("3") => ("millis", 3),
                Some("6") => ("micros", 6),
                Some("9") => ("nanos", 9),
                _ => {
                    return Err(Mistake::new(
                        digits.span(),
                        "the precision must be 0 (seconds), 3 (milliseconds), 6 or 9",
                    ));
                }
            };
            format!("CAST(to_timestamp_{function}($1) AS timestamp_ltz({digits}))")
        }
        ("unix_timestamp", [_]) => "to_unixtime($1)".into(),
        ("from_unixtime", [_]) => "to_char(to_timestamp_seconds($1), '%Y-%m-%d %H:%M:%S')".into(),
        ("from_unixtime", [_, _]) => return with_pattern("to_char(to_timestamp_seconds($1), $2)"),
        ("unix_timestamp", [_, _]) => return with_pattern("to_unixtime($1, $2)"),
        ("date_format", [_, _]) => return with_pattern("to_char($1, $2)"),
        ("to_timestamp", [_, _]) => return with_pattern("to_timestamp($1, $2)"),
        ("to_date", [_, _]) => return with_pattern("to_date($1, $2)"),
        _ => return Ok(None),
    };
    template(&sql, arguments).map(Some)
}
