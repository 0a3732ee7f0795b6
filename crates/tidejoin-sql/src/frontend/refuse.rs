//! Syntax that we do not run. It is refused here, by name and with its span, because the planner
//! would ignore some of it.

use std::ops::ControlFlow;

use datafusion_expr::Volatility;
use datafusion_sql::planner::ContextProvider;
use datafusion_sql::sqlparser::ast::{
    BinaryOperator, Distinct, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentClause, FunctionArgumentList, FunctionArguments, JoinOperator, NullTreatment,
    ObjectName, Query, Select, SetExpr, SetOperator, SetQuantifier, Spanned, TableFactor, Value,
    visit_expressions,
};
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_formats::nearest;
use tidejoin_plan::{Checked, Mistake};

use super::catalog::Catalog;
use super::flink::TRANSLATED;
use super::using::name_of;
use super::window_functions::NEED_OVER;

const CLOCKS: [&str; 3] = ["localtime", "localtimestamp", "rand"];
const MAX_QUANTIFIERS: usize = 4;

fn refuse(span: Span, what: &str, advice: &str) -> Checked<()> {
    Err(Mistake::new(
        span,
        format!("{what} is not supported{}{advice}", if advice.is_empty() { "" } else { ". " }),
    ))
}

pub(super) fn query(query: &Query) -> Checked<()> {
    if let Some(fetch) = &query.fetch {
        return refuse(fetch.span(), "FETCH", "Write LIMIT");
    }
    if let Some(with) = query.with.as_ref().filter(|with| with.recursive) {
        return refuse(with.with_token.0.span, "WITH RECURSIVE", "");
    }
    body(&query.body)
}

fn body(body_of_query: &SetExpr) -> Checked<()> {
    match body_of_query {
        SetExpr::Select(select) => clauses(select),
        SetExpr::SetOperation { op, set_quantifier: SetQuantifier::All, right, .. }
            if *op != SetOperator::Union =>
        {
            refuse(
                right.span(),
                &format!("{op} ALL"),
                "Leave out ALL, or compare the counts of a GROUP BY on each side",
            )
        }
        SetExpr::SetOperation { left, right, .. } => body(left).and_then(|()| body(right)),
        _ => Ok(()),
    }
}

fn clauses(select: &Select) -> Checked<()> {
    let start = select.select_token.0.span;
    select.prewhere.as_ref().map_or(Ok(()), |clause| refuse(clause.span(), "PREWHERE", ""))?;
    if matches!(select.distinct, Some(Distinct::On(_))) {
        return refuse(
            start,
            "DISTINCT ON",
            "Write QUALIFY row_number() OVER (PARTITION BY ... ORDER BY ...) = 1",
        );
    }
    let others = [
        ("TOP", select.top.is_some()),
        ("CONNECT BY", !select.connect_by.is_empty()),
        ("INTO", select.into.is_some()),
        ("SORT BY", !select.sort_by.is_empty()),
    ];
    others
        .into_iter()
        .find(|(_, is_used)| *is_used)
        .map_or(Ok(()), |(name, _)| refuse(start, name, ""))
}

/// DataFusion takes `count(t.*)` for `count(*)`, which is right unless `t` can be padded with nulls.
pub(super) fn starred_arguments(select: &Select) -> Checked<()> {
    use JoinOperator::{FullOuter, Left, LeftOuter, Right, RightOuter};
    let may_be_padded = |name: &ObjectName| {
        select.from.iter().flat_map(|from| &from.joins).any(|join| match join.join_operator {
            Left(_) | LeftOuter(_) => name_of(&join.relation).is_none_or(|own| own == *name),
            Right(_) | RightOuter(_) | FullOuter(_) => true,
            _ => false,
        })
    };
    let check = |expr: &Expr| match expr {
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if let [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(input))] =
                &list.args[..]
                && may_be_padded(input) =>
        {
            ControlFlow::Break(refuse(
                name.span(),
                &format!("{expr} here"),
                "Name a column, such as the key",
            ))
        }
        _ => ControlFlow::Continue(()),
    };
    let found = visit_expressions(&select.projection, check).break_value();
    found.or(visit_expressions(&select.having, check).break_value()).unwrap_or(Ok(()))
}

pub(super) fn relation(relation: &TableFactor) -> Checked<()> {
    let what = match relation {
        TableFactor::Table { version: Some(version), name, .. } => {
            let advice =
                "Only the right side of an inner or a left join can be read FOR SYSTEM_TIME AS OF";
            return refuse(name.span(), &format!("{} here", version.to_string().trim()), advice);
        }
        TableFactor::Table { sample: Some(_), .. }
        | TableFactor::Derived { sample: Some(_), .. } => "TABLESAMPLE",
        TableFactor::Table { with_hints, partitions, .. }
            if !with_hints.is_empty() || !partitions.is_empty() =>
        {
            "a table hint"
        }
        TableFactor::Table { args: None, .. }
        | TableFactor::Derived { .. }
        | TableFactor::NestedJoin { .. } => return Ok(()),
        TableFactor::Table { name, .. } => {
            return refuse(
                name.span(),
                &format!("the table function {name}"),
                "There are TUMBLE, HOP, CUMULATE, SESSION, UNNEST, late(t) and rejected(t)",
            );
        }
        TableFactor::TableFunction { expr: Expr::Function(function), .. } => {
            return refuse(
                function.name.span(),
                &format!("the table function {}", function.name),
                "There are TUMBLE, HOP, CUMULATE and SESSION",
            );
        }
        TableFactor::Function { .. } => "LATERAL with a function",
        TableFactor::UNNEST { .. } => "UNNEST of several lists, or WITH ORDINALITY,",
        TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => "PIVOT",
        _ => "this kind of table",
    };
    refuse(relation.span(), what, "")
}

/// The functions that are written with others.
fn translated<'a>() -> impl Iterator<Item = &'a str> {
    TRANSLATED.into_iter().chain(super::strings::TRANSLATED).chain(super::duckdb::TRANSLATED)
}

/// Refuses a call that is left after the translations, unless the catalog has its function.
pub(super) fn unknown_function(expr: &Expr, catalog: &Catalog) -> Checked<()> {
    let Expr::Function(function) = expr else {
        return Ok(());
    };
    let name = function.name.to_string();
    let name = name.trim_matches(['"', '`']);
    if matches!(name, "unnest" | "make_map")
        || catalog.function(name).is_some()
        || catalog.get_aggregate_meta(name).is_some()
    {
        return Ok(());
    }
    let known = [catalog.udf_names(), catalog.udaf_names()].concat();
    let known = Vec::from_iter(known.iter().map(String::as_str).chain(translated()));
    let problem = match nearest(name, &known) {
        Some(own) if own == name => format!("{name} does not take this number of arguments"),
        Some(near) => format!("there is no function '{name}'. Did you mean '{near}'?"),
        None => format!("there is no function '{name}'"),
    };
    Err(Mistake::new(function.name.span(), problem))
}

/// The first of a call's clauses that only an aggregate or a window function can have.
fn aggregate_clause(call: &Function) -> Option<&'static str> {
    let list = if let FunctionArguments::List(list) = &call.args { Some(list) } else { None };
    let clauses = [
        ("OVER", call.over.is_some()),
        ("FILTER", call.filter.is_some()),
        ("IGNORE NULLS", call.null_treatment == Some(NullTreatment::IgnoreNulls)),
        ("DISTINCT", list.is_some_and(is_distinct)),
        ("ORDER BY", list.is_some_and(|list| list.clauses.iter().any(is_order))),
    ];
    clauses.into_iter().find_map(|(name, is_used)| is_used.then_some(name))
}

pub(super) fn is_order(clause: &FunctionArgumentClause) -> bool {
    matches!(clause, FunctionArgumentClause::OrderBy(_))
}

pub(super) fn is_distinct(list: &FunctionArgumentList) -> bool {
    list.duplicate_treatment == Some(DuplicateTreatment::Distinct)
}

/// Refuses what DataFusion would ignore or misread between the brackets of a call.
fn arguments(name: &str, span: Span, list: &FunctionArgumentList) -> Checked<()> {
    use FunctionArgExpr::{QualifiedWildcard, Wildcard};
    let is_starred =
        matches!(list.args[..], [FunctionArg::Unnamed(Wildcard | QualifiedWildcard(_))]);
    let mut order = list.clauses.iter().flat_map(|clause| match clause {
        FunctionArgumentClause::OrderBy(keys) => &keys[..],
        _ => &[],
    });
    let is_number =
        |key: &Expr| matches!(key, Expr::Value(own) if matches!(own.value, Value::Number(..)));
    if is_starred && name != "count" {
        refuse(span, &format!("{name}(*)"), "Name a column")
    } else if is_starred && is_distinct(list) {
        refuse(span, "count(DISTINCT *)", "Name a column, or count the rows of a SELECT DISTINCT")
    } else if let Some(key) = order.find(|key| is_number(&key.expr)) {
        refuse(key.span(), "a number in the ORDER BY of an aggregate", "Name the column")
    } else {
        Ok(())
    }
}

/// How many times an expression has `ANY` or `ALL` of a list.
fn quantifiers_in(expr: &Expr) -> usize {
    let mut count = 0;
    let _ = visit_expressions(expr, |part| {
        count += usize::from(matches!(part, Expr::AnyOp { .. } | Expr::AllOp { .. }));
        ControlFlow::<()>::Continue(())
    });
    count
}

pub(super) fn expression(expr: &Expr, catalog: &Catalog) -> Checked<()> {
    match expr {
        Expr::InSubquery { negated: true, .. } => refuse(
            expr.span(),
            "NOT IN with a subquery",
            "Write NOT EXISTS, to which a null is just no match",
        ),
        Expr::AnyOp { left, right, .. } | Expr::AllOp { left, right, .. }
            if matches!(**right, Expr::Subquery(_)) =>
        {
            refuse(
                left.span(),
                "ANY or ALL with a subquery",
                "Write IN for = ANY, and EXISTS or NOT EXISTS for the others",
            )
        }
        // DataFusion copies the operands up to seven times.
        Expr::AnyOp { left, .. } | Expr::AllOp { left, .. }
            if quantifiers_in(expr) > MAX_QUANTIFIERS =>
        {
            refuse(
                left.span(),
                "ANY or ALL with so many others within it",
                "Compute the inner ones in a view",
            )
        }
        Expr::RLike { expr, .. } => {
            refuse(expr.span(), "RLIKE or REGEXP here", "Write REGEXP(s, pattern)")
        }
        Expr::BinaryOp { op: BinaryOperator::BitwiseXor, left, .. } => {
            refuse(left.span(), "^", "Write power(a, b)")
        }
        Expr::Function(function) => {
            let (name, span) = (function.name.to_string(), function.name.span());
            let is_changing = !super::functions::CLOCK_NAMES.contains(&&*name)
                && catalog
                    .function(&name)
                    .is_some_and(|known| known.signature().volatility != Volatility::Immutable);
            if function.over.is_none() && NEED_OVER.contains(&name.as_str()) {
                Err(Mistake::new(
                    span,
                    format!(
                        "{name} needs a window, as in {name}(...) OVER (PARTITION BY k ORDER BY ts)"
                    ),
                ))
            } else if let Some(clause) = aggregate_clause(function)
                && (catalog.function(&name).is_some() || translated().any(|own| own == name))
            {
                Err(Mistake::new(
                    span,
                    format!(
                        "{name} is not an aggregate or a window function, so it takes no {clause}"
                    ),
                ))
            } else if function.filter.is_some() && NEED_OVER.contains(&name.as_str()) {
                refuse(span, &format!("FILTER on {name}"), "Filter the rows in a subquery")
            } else if let Some(advice) = super::foreign::advice(&name) {
                refuse(span, &name.to_uppercase(), advice)
            } else if is_changing
                || CLOCKS.contains(&name.as_str())
                || expr.to_string() == "unix_timestamp()"
            {
                refuse(
                    span,
                    &format!("{name}()"),
                    "Its result would differ from run to run. Write a value in its place, which a job can take from --var. For the time, use CURRENT_TIMESTAMP",
                )
            } else if let FunctionArguments::List(list) = &function.args {
                arguments(&name, span, list)
            } else {
                Ok(())
            }
        }
        _ => Ok(()),
    }
}
