//! Constants among the keys of a `GROUP BY`, which DataFusion plans wrongly as they are written.

use datafusion_sql::sqlparser::ast::{Expr, GroupByExpr, Select, SelectItem, Value};
use tidejoin_plan::Checked;

use super::catalog::Catalog;
use super::flink::template;

fn constant_in(expr: &Expr) -> Option<&Value> {
    match expr {
        Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => constant_in(inner),
        Expr::Value(value) => Some(&value.value),
        _ => None,
    }
}

/// Hides each whole number whose alias is a key from DataFusion, which would take it for the position of a column.
pub(super) fn hide_numbers(select: &mut Select) -> Checked<()> {
    let GroupByExpr::Expressions(keys, _) = &select.group_by else { return Ok(()) };
    for item in &mut select.projection {
        if let SelectItem::ExprWithAlias { expr, alias } = item
            && matches!(constant_in(expr), Some(Value::Number(digits, _)) if digits.parse::<i64>().is_ok())
            && keys
                .iter()
                .any(|key| matches!(key, Expr::Identifier(own) if own.value == alias.value))
        {
            *expr = template("CAST($1 AS BIGINT)", &[expr])?;
        }
    }
    Ok(())
}

/// Drops a `GROUP BY ALL` beside nothing but constants and aggregates, which give a row even for no input.
pub(super) fn drop_from_all(select: &mut Select, catalog: &Catalog) {
    let values = select.projection.iter().map(|item| match item {
        SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    let is_total = |value: Option<&Expr>| {
        value.is_some_and(|value| {
            catalog.is_aggregate(value)
                && matches!(value, Expr::Function(call) if call.over.is_none())
        })
    };
    if matches!(select.group_by, GroupByExpr::All(_))
        && values.clone().any(is_total)
        && values.clone().all(|value| is_total(value) || value.and_then(constant_in).is_some())
    {
        select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
    }
}
