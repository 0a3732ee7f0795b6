//! Flink's windows, in both spellings, as calls of three marker functions.
//!
//! `TABLE(TUMBLE(TABLE t, ...))` becomes a subquery that selects them beside the columns of `t`. The
//! older `GROUP BY TUMBLE(...)` groups by them, and `TUMBLE_START(...)` is the first of them.

use datafusion_sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident, ObjectName, Query,
    Select, SelectItem, SetExpr, Spanned, TableAlias, TableFactor,
};
use datafusion_sql::sqlparser::parser::Parser;
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_operators::window::Windowing;
use tidejoin_plan::{Checked, Mistake};

use super::flink::template;
use super::interval;
use crate::parse::JobDialect;

/// The columns that a window adds. Each has a marker, whose name has two underscores in front. Its
/// arguments are the time, the size, the period, the offset, and any keys. The period is 0 for sessions,
/// and for cumulative windows it is their step, negated.
pub(super) const COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];
const KINDS: [&str; 4] = ["tumble", "hop", "cumulate", "session"];

/// A window as it was written.
struct Call {
    time: Expr,
    /// The size, the period and the offset.
    lengths: [i64; 3],
    keys: Vec<Expr>,
}

/// The arguments without their names, which Flink also wants in this order.
fn unnamed(arguments: &[FunctionArg], span: Span) -> Checked<Vec<&Expr>> {
    let rank = |name: &str| {
        ["data", "timecol", "slide", "step", "size", "gap", "offset"]
            .iter()
            .position(|known| *known == name)
    };
    let mut values = Vec::new();
    for argument in arguments {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => values.push((Some(0), value)),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                if rank(&name.value).is_some() =>
            {
                values.push((rank(&name.value), value))
            }
            other => return Err(Mistake::new(span, format!("a window has no argument {other}"))),
        }
    }
    values.sort_by_key(|(rank, _)| *rank);
    Ok(values.into_iter().map(|(_, value)| value).collect())
}

fn arguments_of(expr: &Expr) -> Option<(String, &[FunctionArg])> {
    match expr {
        Expr::Function(function) if let FunctionArguments::List(list) = &function.args => {
            Some((function.name.to_string(), &list.args))
        }
        _ => None,
    }
}

impl Call {
    fn new(
        kind: &str,
        time: &Expr,
        intervals: &[&Expr],
        keys: Vec<Expr>,
        span: Span,
    ) -> Checked<Self> {
        let length = |expr: &&Expr| match expr {
            Expr::Interval(literal) if let (0, nanos) = interval::length(literal)? => Ok(nanos),
            _ => Err(Mistake::new(
                span,
                "a window's lengths are fixed intervals, such as INTERVAL '5' MINUTE. For months, GROUP BY date_trunc",
            )),
        };
        let lengths = match (kind, &intervals.iter().map(length).collect::<Checked<Vec<_>>>()?[..])
        {
            ("tumble", &[size]) => [size, size, 0],
            ("tumble", &[size, offset]) => [size, size, offset],
            ("hop", &[period, size]) => [size, period, 0],
            ("hop", &[period, size, offset]) => [size, period, offset],
            ("cumulate", &[step, size, ref offset @ ..]) if offset.len() < 2 => {
                if step <= 0 || size % step != 0 {
                    return Err(Mistake::new(
                        span,
                        "the size of CUMULATE must be a whole number of its steps",
                    ));
                }
                [size, -step, offset.first().copied().unwrap_or(0)]
            }
            ("session", &[gap]) => [gap, 0, 0],
            _ => {
                return Err(Mistake::new(
                    span,
                    "after the time, TUMBLE takes a size, HOP a slide and a size, CUMULATE a step and a size, and SESSION a gap",
                ));
            }
        };
        let [size, period, offset] = lengths;
        let windowing = if kind == "session" {
            Windowing::Sessions { gap: size }
        } else {
            Windowing::Regular {
                size,
                period: if kind == "cumulate" { -period } else { period },
                offset,
            }
        };
        windowing.check().map_err(|error| Mistake::new(span, error))?;
        Ok(Self { time: time.clone(), lengths, keys })
    }

    /// That of the older spelling, in which the time comes first.
    fn grouped(kind: &str, arguments: &[FunctionArg], span: Span) -> Checked<Self> {
        match &unnamed(arguments, span)?[..] {
            [time, intervals @ ..] => Self::new(kind, time, intervals, Vec::new(), span),
            [] => Err(Mistake::new(span, "a window needs a time and a length")),
        }
    }

    fn marker(&self, column: &str) -> Checked<Expr> {
        let arguments: Vec<_> = [&self.time].into_iter().chain(&self.keys).collect();
        let (keys, [size, period, offset]) = (
            (2..=arguments.len()).map(|number| format!(", ${number}")).collect::<String>(),
            self.lengths,
        );
        template(&format!("__{column}($1, {size}, {period}, {offset}{keys})"), &arguments)
    }
}

/// Rewrites a window table function.
pub(super) fn relation(relation: &mut TableFactor) -> Checked<()> {
    let (kind, arguments, alias) = match &*relation {
        TableFactor::TableFunction { expr, alias }
            if let Some((kind, arguments)) = arguments_of(expr) =>
        {
            (kind, arguments, alias)
        }
        TableFactor::Table { name, args: Some(arguments), alias, .. } => {
            (name.to_string(), &arguments.args[..], alias)
        }
        _ => return Ok(()),
    };
    if !KINDS.contains(&kind.as_str()) {
        return Ok(());
    }
    let span = relation.span();
    let (arguments, usage) = (unnamed(arguments, span)?, || {
        Mistake::new(span, "write it as TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' MINUTE)")
    });
    let descriptor = arguments.iter().enumerate().find_map(|(at, argument)| {
        Some((at, arguments_of(argument).filter(|(name, _)| name == "descriptor")?.1))
    });
    let (at, times) = descriptor
        .filter(|(at, _)| *at == 1 || (*at > 1 && kind == "session"))
        .ok_or_else(usage)?;
    let [time] = unnamed(times, span)?[..] else {
        return Err(usage());
    };
    let keys = arguments[1..at].iter().flat_map(|key| {
        if let Expr::Tuple(keys) = key { keys.clone() } else { vec![Expr::clone(key)] }
    });
    let call = Call::new(&kind, time, &arguments[at + 1..], keys.collect(), span)?;
    let mut query: Box<Query> =
        Parser::new(&JobDialect).try_with_sql("SELECT * FROM t")?.parse_query()?;
    let SetExpr::Select(select) = &mut *query.body else {
        return Err(usage());
    };
    let named =
        |name: Ident| Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
    let own_name = match (arguments[0], &mut select.from[0].relation) {
        (Expr::Identifier(table), TableFactor::Table { name, .. }) => {
            *name = ObjectName::from(vec![table.clone()]);
            table.clone()
        }
        (path, TableFactor::Table { name, .. }) if let Some(text) = interval::text_of(path) => {
            *name = ObjectName::from(vec![Ident::with_quote_and_span('\'', path.span(), text)]);
            Ident::new(&kind)
        }
        (Expr::Subquery(subquery), from) => {
            *from = TableFactor::Derived {
                lateral: false,
                subquery: subquery.clone(),
                alias: None,
                sample: None,
            };
            Ident::new(&kind)
        }
        _ => return Err(usage()),
    };
    for column in COLUMNS {
        select.projection.push(SelectItem::ExprWithAlias {
            expr: call.marker(column)?,
            alias: Ident::new(column),
        });
    }
    *relation = TableFactor::Derived {
        lateral: false,
        subquery: query,
        alias: alias.clone().or(named(own_name)),
        sample: None,
    };
    Ok(())
}

/// Rewrites a window in `GROUP BY`.
pub(super) fn group_by(select: &mut Select) -> Checked<()> {
    if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        for key in std::mem::take(keys) {
            match arguments_of(&key).filter(|(kind, _)| KINDS.contains(&kind.as_str())) {
                Some((kind, arguments)) => {
                    let call = Call::grouped(&kind, arguments, key.span())?;
                    keys.extend(
                        COLUMNS
                            .iter()
                            .map(|column| call.marker(column))
                            .collect::<Checked<Vec<_>>>()?,
                    );
                }
                None => keys.push(key),
            }
        }
    }
    Ok(())
}

/// Rewrites `TUMBLE_START(...)` and its like.
pub(super) fn expression(expr: &mut Expr) -> Checked<()> {
    if let Some((name, arguments)) = arguments_of(expr)
        && let Some((kind, part)) = name.split_once('_').filter(|(kind, _)| KINDS.contains(kind))
        && let Some(column) = ["start", "end", "rowtime"].iter().position(|known| *known == part)
    {
        *expr = Call::grouped(kind, arguments, expr.span())?.marker(COLUMNS[column])?;
    }
    Ok(())
}
