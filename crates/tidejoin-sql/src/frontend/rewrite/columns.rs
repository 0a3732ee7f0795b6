//! Names the columns of a `SELECT`, since DataFusion would name one by its whole text, and refuses a name twice.

use std::collections::HashSet;

use datafusion_sql::sqlparser::ast::{Expr, Ident, Select, SelectItem};
use tidejoin_formats::numbered_name;

use super::inputs::input_names;
use crate::frontend::catalog::Catalog;

fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_))
        || matches!(expr, Expr::CompoundIdentifier(parts) if parts.len() < 3)
}

fn unquoted(column: &Expr) -> String {
    column.to_string().replace(['"', '`'], "")
}

/// Gives an alias to each value but the first mention of a column.
pub(super) fn name_columns(select: &mut Select, catalog: &mut Catalog) {
    let mut named = HashSet::new();
    let mut taken =
        HashSet::<_>::from_iter(select.projection.iter().filter_map(|item| match item {
            SelectItem::UnnamedExpr(expr) if !is_column(expr) => None,
            item => name_of(item),
        }));
    for (item, number) in select.projection.iter_mut().zip(1..) {
        match item {
            SelectItem::ExprWithAlias { alias, .. } => catalog.note_spelling(alias),
            SelectItem::UnnamedExpr(column)
                if is_column(column) && named.insert(unquoted(column)) => {}
            SelectItem::UnnamedExpr(expr) => {
                let expr = std::mem::replace(expr, Expr::Tuple(Vec::new()));
                let name = match &expr {
                    column if is_column(column) => format!(
                        "{}_{number}",
                        column.to_string().rsplit('.').next().unwrap_or_default()
                    ),
                    Expr::CompoundIdentifier(parts) => {
                        numbered_name(&parts[parts.len() - 1].value, |name| {
                            taken.insert(name.into())
                        })
                    }
                    Expr::Function(function) => format!("{}_{number}", function.name),
                    _ => format!("column_{number}"),
                };
                *item = SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) };
            }
            _ => {}
        }
    }
}

pub(in crate::frontend) fn name_of(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.value.clone()),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
            Some(parts.last()?.value.clone())
        }
        _ => None,
    }
}

/// Names `bid.auction` after its field, where `bid` is no input and that name is free.
pub(super) fn name_fields(select: &mut Select) {
    let mut inputs = Vec::new();
    select.from.iter().for_each(|from| input_names(from, &mut inputs));
    // What `*` stands for is not known yet.
    let names: Option<Vec<_>> = select.projection.iter().map(name_of).collect();
    let columns = |own: &Ident| names.iter().flatten().filter(|name| **name == own.value).count();
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts)) = &*item
            && let [row, field] = &parts[..]
            && !inputs.contains(&row.value.as_str())
            && columns(field) == 1
        {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: field.clone() };
        }
    }
}
