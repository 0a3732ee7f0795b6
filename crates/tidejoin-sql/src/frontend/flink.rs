//! Flink's functions, written with DataFusion's.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    CeilFloorKind, CharacterLength, DataType, DateTimeField, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Spanned, Value, visit_expressions_mut,
};
use datafusion_sql::sqlparser::parser::Parser;
use tidejoin_formats::find_zone;
use tidejoin_plan::functions::{DATE_CEIL, DATE_FLOOR, TIMESTAMP_DIFF};
use tidejoin_plan::{Checked, Mistake};

use super::catalog::Catalog;
use super::interval::text_of;
use super::java_pattern;
use crate::parse::JobDialect;

/// The functions that are written with others, and so are not in the catalog.
pub(super) const TRANSLATED: [&str; 19] = [
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "hour",
    "minute",
    "second",
    "dayofmonth",
    "dayofyear",
    "dayofweek",
    "epoch",
    "sign",
    "mod",
    "if",
    "timestampadd",
    "timestampdiff",
    "unix_timestamp",
    "date_format",
];

const UNITS: [&str; 11] = [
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
    "nanosecond",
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

/// A pattern as the functions that write times take it. Those that read them take either kind.
fn pattern(expr: &Expr, is_read: bool) -> Checked<Expr> {
    let wrong = |problem: &dyn ToString| Mistake::new(expr.span(), problem.to_string());
    match text_of(expr) {
        Some(text) if is_read => java_pattern::to_read_by(&text).map(|_| string(text)),
        Some(text) => java_pattern::to_strftime(&text, false).map(string),
        None if is_read => Ok(expr.clone()),
        None => return Err(wrong(&"a pattern must be a text in quotes")),
    }
    .map_err(|error| wrong(&error))
}

/// `EXTRACT`, where Flink counts from another start or leaves out a part.
fn extract(field: &DateTimeField, catalog: &Catalog) -> Option<String> {
    let field = field.to_string().to_lowercase();
    let field = field.trim_matches('\'').trim_end_matches('s');
    let part = format!("date_part('{field}', $1)");
    let own = match field {
        "dow" => format!("{part} + 1"),
        "millisecond" => format!("{part} % 1000"),
        "microsecond" => format!("{part} % 1000000"),
        "nanosecond" => format!("{part} % 1000000000"),
        "epoch" => format!("CAST({part} AS BIGINT)"),
        _ => return None,
    };
    catalog.is_as_in_flink(&format!("EXTRACT({})", field.to_uppercase())).then_some(own)
}

/// A cast to text of a given length, which in Flink cuts or pads it.
fn sized_text(data_type: &DataType, catalog: &Catalog) -> Option<String> {
    let length = |length: &Option<CharacterLength>| match length {
        Some(CharacterLength::IntegerLength { length, .. }) => Some(*length),
        _ => None,
    };
    let (name, own) = match data_type {
        DataType::Varchar(size) | DataType::CharacterVarying(size) => {
            ("VARCHAR(n)", format!("left(CAST($1 AS STRING), {})", length(size)?))
        }
        DataType::Char(size) => {
            ("CHAR(n)", format!("rpad(CAST($1 AS STRING), {})", length(size).unwrap_or(1)))
        }
        _ => return None,
    };
    catalog.is_as_in_flink(&format!("a cast to {name}")).then_some(own)
}

/// The replacement for an expression, if it is one of Flink's.
pub(super) fn translate(expr: &Expr, catalog: &Catalog) -> Checked<Option<Expr>> {
    let field = |kind: &CeilFloorKind| match kind {
        CeilFloorKind::DateTimeField(field) if *field != DateTimeField::NoDateTime => {
            unit(&field.to_string(), expr).map(Some)
        }
        _ => Ok(None),
    };
    let filled =
        |sql: Option<String>, value: &Expr| sql.map(|sql| template(&sql, &[value])).transpose();
    match expr {
        Expr::Floor { expr, field: kind } => {
            let floor = |unit| {
                let is_flink = catalog.settings.is_flink()
                    || (unit == "week" && catalog.is_as_in_flink("FLOOR TO WEEK"));
                format!("{}('{unit}', $1)", if is_flink { DATE_FLOOR } else { "date_trunc" })
            };
            filled(field(kind)?.map(floor), expr)
        }
        Expr::Ceil { expr, field: kind } => {
            // Flink drops the time of day before it rounds up to a week or more.
            let ceiling = |unit: &str| match UNITS[..4].contains(&unit)
                && catalog.is_as_in_flink(&format!("CEIL TO {}", unit.to_uppercase()))
            {
                true => format!("{DATE_CEIL}('{unit}', {DATE_FLOOR}('day', $1))"),
                false => format!("{DATE_CEIL}('{unit}', $1)"),
            };
            filled(field(kind)?.map(ceiling), expr)
        }
        Expr::Extract { field, expr, .. } => filled(extract(field, catalog), expr),
        Expr::Cast { expr, data_type, .. } => filled(sized_text(data_type, catalog), expr),
        Expr::AtTimeZone { timestamp, time_zone } if let Some(name) = text_of(time_zone) => {
            let zone = find_zone(&name).map_err(|error| Mistake::new(time_zone.span(), error))?;
            let name =
                if catalog.settings.job.is_as_first_released { name.into() } else { zone.name() };
            Ok(Some(Expr::AtTimeZone {
                timestamp: timestamp.clone(),
                time_zone: string(&*name).into(),
            }))
        }
        Expr::Function(function) => {
            let FunctionArguments::List(list) = &function.args else {
                return Ok(None);
            };
            let arguments = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
                _ => None,
            });
            let (Some(arguments), name) =
                (arguments.collect::<Option<Vec<_>>>(), function.name.to_string())
            else {
                return Ok(None);
            };
            let of_text = super::strings::call(expr, &name, &arguments, &list.clauses, catalog)?;
            of_text.map_or_else(|| call(&name, &arguments, catalog), |own| Ok(Some(own)))
        }
        _ => Ok(None),
    }
}

fn call(name: &str, arguments: &[&Expr], catalog: &Catalog) -> Checked<Option<Expr>> {
    let with_pattern = |sql: &str| {
        template(sql, &[arguments[0], &pattern(arguments[1], !sql.starts_with("to_char"))?])
            .map(Some)
    };
    let sql = match (name, arguments) {
        ("year" | "quarter" | "month" | "week" | "day" | "hour" | "minute" | "second", [_]) => {
            format!("date_part('{name}', $1)")
        }
        ("dayofmonth", [_]) => "date_part('day', $1)".into(),
        ("dayofyear", [_]) => "date_part('doy', $1)".into(),
        ("dayofweek", [_]) => "date_part('dow', $1) + 1".into(),
        ("epoch", [_]) => "date_part('epoch', $1)".into(),
        ("sign", [_]) => "signum($1)".into(),
        ("mod", [_, _]) => "$1 % $2".into(),
        ("if", [_, _, _]) => "CASE WHEN $1 THEN $2 ELSE $3 END".into(),
        ("array_contains", [_, value])
            if !matches!(value, Expr::Value(own) if own.value != Value::Null)
                && catalog.is_as_in_flink("ARRAY_CONTAINS of a null") =>
        {
            "CASE WHEN $1 IS NOT NULL THEN array_position($1, $2) IS NOT NULL END".into()
        }
        ("timestampadd", [name, _, _]) => {
            format!("$3 + $2 * {}", one(unit(&name.to_string(), name)?))
        }
        ("timestampdiff", [name, _, _]) => {
            let unit = unit(&name.to_string(), name)?;
            if UNITS[..3].contains(&unit) {
                catalog.is_as_in_flink("TIMESTAMPDIFF in months or years");
            }
            format!("{TIMESTAMP_DIFF}({}, $2, $3)", one(unit))
        }
        ("unix_timestamp", [_]) => "to_unixtime($1)".into(),
        ("from_unixtime", [_]) => "to_char(to_timestamp_seconds($1), '%Y-%m-%d %H:%M:%S')".into(),
        ("from_unixtime", [_, _]) => return with_pattern("to_char(to_timestamp_seconds($1), $2)"),
        ("unix_timestamp", [_, _]) => return with_pattern("to_unixtime($1, $2)"),
        ("date_format", [_, given]) => {
            if text_of(given).is_some_and(|text| {
                text.contains("yy") && text.contains("mm") && !text.contains('M')
            }) {
                catalog.warn(
                    "in the pattern of DATE_FORMAT, mm is the minutes. The month is MM".into(),
                );
            }
            if let Some(text) = text_of(given)
                && let Some(whole) = java_pattern::expansions(&text).first()
                && catalog.is_as_in_flink("brackets in the pattern of DATE_FORMAT")
            {
                let whole = pattern(&string(whole), false)?;
                return template("to_char($1, $2)", &[arguments[0], &whole]).map(Some);
            }
            return with_pattern("to_char($1, $2)");
        }
        ("to_timestamp", [_, _]) => return with_pattern("to_timestamp($1, $2)"),
        ("to_date", [_, _]) => return with_pattern("to_date($1, $2)"),
        _ => return super::duckdb::call(name, arguments),
    };
    template(&sql, arguments).map(Some)
}
