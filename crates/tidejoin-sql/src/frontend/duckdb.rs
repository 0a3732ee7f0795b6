//! DuckDB's functions, written with those of the catalog.

use datafusion_sql::sqlparser::ast::{Expr, Spanned, Value};
use tidejoin_plan::{Checked, Mistake};

use super::flink::template;
use super::interval::{self, text_of};
use super::java_pattern::to_read_by;

pub(super) const TRANSLATED: [&str; 2] = ["time_bucket", "strftime"];

/// The pattern with its microseconds, milliseconds and nanoseconds spelled as `fractions` has them.
fn pattern(expr: &Expr, fractions: [&str; 3]) -> Checked<Expr> {
    let text = text_of(expr)
        .ok_or_else(|| Mistake::new(expr.span(), "a pattern must be a text in quotes"))?;
    let respell = |part: &str| {
        let pairs = ["%f", "%g", "%n"].into_iter().zip(fractions);
        pairs.fold(part.to_owned(), |part, (given, own)| part.replace(given, own))
    };
    Ok(Expr::value(Value::SingleQuotedString(
        Vec::from_iter(text.split("%%").map(respell)).join("%%"),
    )))
}

/// The replacement for a call, if its function is one of these.
pub(super) fn call(name: &str, arguments: &[&Expr]) -> Checked<Option<Expr>> {
    let translated = match (name, arguments) {
        ("time_bucket", [Expr::Interval(width), _]) => {
            // Weeks start on a Monday.
            let day = if interval::length(width)?.0 == 0 { 3 } else { 1 };
            template(&format!("date_bin($1, $2, TIMESTAMP '2000-01-0{day} 00:00:00')"), arguments)
        }
        ("time_bucket", [width, _]) => Err(Mistake::new(
            width.span(),
            "give the width of the buckets first, as in time_bucket(INTERVAL '5 minutes', ts)",
        )),
        ("strptime", [text, given]) => {
            let pattern = pattern(given, ["%f", "%3f", "%9f"])?;
            let read = to_read_by(&text_of(&pattern).unwrap_or_default())
                .map_err(|error| Mistake::new(given.span(), error))?;
            let function = if read.has_zone() { "strptime" } else { "to_timestamp" };
            template(&format!("{function}($1, $2)"), &[text, &pattern])
        }
        ("strftime" | "to_char", [first, second])
            if let Some(fixed) =
                text_of(second).or_else(|| text_of(first).filter(|_| name == "strftime"))
                && !fixed.contains('%') =>
        {
            Err(Mistake::new(
                first.span().union(&second.span()),
                format!(
                    "{name} takes a pattern such as '%Y-%m-%d %H:%M:%S', and this has no %. To write a time by one such as 'yyyy-MM-dd HH:mm', use DATE_FORMAT"
                ),
            ))
        }
        ("strftime", [first, second]) => {
            let [time, given] =
                if text_of(second).is_some() { [first, second] } else { [second, first] };
            template("to_char($1, $2)", &[time, &pattern(given, ["%6f", "%3f", "%9f"])?])
        }
        _ => return Ok(None),
    };
    translated.map(Some)
}
