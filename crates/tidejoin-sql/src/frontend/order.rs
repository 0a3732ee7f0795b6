//! `ORDER BY` and `LIMIT`: where nulls go, and the sort in our plan.

use std::ops::ControlFlow;

use arrow::compute::SortOptions;
use datafusion_common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion_expr::{Expr, Limit, SortExpr};
use datafusion_sql::sqlparser::ast::{
    self, Function, FunctionArgumentClause, FunctionArguments, NamedWindowExpr, OrderByExpr,
    OrderByKind, OrderBySort, Query, Select, SelectItem, SetExpr, WindowSpec, WindowType,
    visit_expressions, visit_expressions_mut,
};
use tidejoin_columnar::{is_sortable, sql_name};
use tidejoin_plan::{Node, Op, Sort, constant};

use super::Settings;
use super::catalog::Catalog;
use super::grouping::as_column;
use super::lower::by_index;

/// Where nulls go if a query does not say. Inside the aggregates of the first release they stay
/// where DataFusion puts them.
impl Settings {
    fn place_nulls(&self, order: &mut [OrderByExpr]) {
        for OrderByExpr { options, .. } in order {
            options
                .nulls_first
                .get_or_insert(self.is_flink() && options.sort != Some(OrderBySort::Desc));
        }
    }

    pub(super) fn place_nulls_in_query(&self, query: &mut Query) {
        if let Some(OrderByKind::Expressions(order)) =
            query.order_by.as_mut().map(|by| &mut by.kind)
        {
            self.place_nulls(order);
        }
    }

    pub(super) fn place_nulls_in_windows(&self, select: &mut Select) {
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(WindowSpec { order_by, .. }) = &mut window.1 {
                self.place_nulls(order_by);
            }
        }
    }

    pub(super) fn place_nulls_in_call(&self, call: &mut Function) {
        if let Some(WindowType::WindowSpec(window)) = &mut call.over {
            self.place_nulls(&mut window.order_by);
        }
        if let ("first" | "last", FunctionArguments::List(list)) =
            (&*call.name.to_string(), &mut call.args)
        {
            for clause in &mut list.clauses {
                if let FunctionArgumentClause::OrderBy(order) = clause {
                    self.place_nulls(order);
                }
            }
        }
    }
}

/// In `SELECT sum(n) AS n ... ORDER BY max(n)`, the aggregate is of the input's column. DataFusion would take the alias.
pub(super) fn see_past_aliases(query: &mut Query, catalog: &Catalog) {
    let (Some(order), SetExpr::Select(select)) = (&mut query.order_by, &*query.body) else {
        return;
    };
    let _ = visit_expressions_mut(order, |part| {
        if matches!(part, ast::Expr::Function(Function { over: None, .. }))
            && catalog.is_aggregate(part)
        {
            for item in &select.projection {
                let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
                let mention = visit_expressions(expr, |own| match own {
                    ast::Expr::Identifier(own) if own.value == alias.value => {
                        ControlFlow::Break(())
                    }
                    _ => ControlFlow::Continue(()),
                });
                super::using::qualify(part, (alias, mention.is_break()), select, catalog);
            }
        }
        ControlFlow::<()>::Continue(())
    });
}

pub(super) fn options_of(key: &SortExpr) -> SortOptions {
    SortOptions::new(!key.asc, key.nulls_first)
}

/// Adds to `input` a column for each key that is not one yet. The keys name columns by index.
pub(super) fn sort_columns(
    mut input: Node,
    keys: &[SortExpr],
) -> Result<(Node, Vec<(usize, SortOptions)>)> {
    let mut order = Vec::new();
    for key in keys.iter().filter(|key| key.expr.as_literal().is_none()) {
        let (wider, index) = as_column(input, &key.expr)?;
        let column = &wider.columns[index];
        if !is_sortable(&column.data_type) {
            return plan_err!(
                "{} is a {}, which cannot be sorted. Sort by a part of it",
                column.name,
                sql_name(&column.data_type)
            );
        }
        order.push((index, options_of(key)));
        input = wider;
    }
    Ok((input, order))
}

/// A count of rows, which must be a constant.
pub(super) fn count_in(value: &Expr, what: &str) -> Result<i64> {
    let value = by_index(value, &DFSchema::empty()).and_then(|value| constant(&value));
    match value
        .ok()
        .filter(|value| value.data_type().is_integer())
        .map(|value| value.cast_to(&arrow::datatypes::DataType::Int64))
    {
        Some(Ok(ScalarValue::Int64(Some(count)))) => Ok(count),
        _ => plan_err!("{what} must be a whole number that does not depend on the row"),
    }
}

/// The ranks that a limit keeps, counted from 0.
pub(super) fn ranks_of(limit: &Limit) -> Result<std::ops::Range<u64>> {
    let count = |value: &Option<Box<Expr>>, what: &str, otherwise: u64| match value.as_deref() {
        None | Some(Expr::Literal(ScalarValue::Null | ScalarValue::Int64(None), _)) => {
            Ok(otherwise)
        }
        Some(value) => u64::try_from(count_in(value, what)?)
            .or_else(|_| plan_err!("{what} cannot be negative")),
    };
    let start = count(&limit.skip, "OFFSET", 0)?;
    Ok(start..start.saturating_add(count(&limit.fetch, "LIMIT", u64::MAX)?))
}

pub(super) fn sort(input: Node, keys: &[SortExpr]) -> Result<Node> {
    let shown = Vec::from_iter((0..).map(tidejoin_plan::column_at).zip(input.columns.clone()));
    let (input, order) = sort_columns(input, keys)?;
    let (columns, sort) = (
        input.columns.clone(),
        Sort { order, wanted: 0..u64::MAX, sequencing: Default::default() },
    );
    Ok(Node::new(Op::Sort(sort), vec![input], columns).project(shown))
}

/// Keeps the `wanted` ranks of the sort that `node` is, or else of its rows in the order of the input.
pub(super) fn limit(mut node: Node, wanted: std::ops::Range<u64>) -> Result<Node> {
    let mut below = &mut node;
    while let Op::Project(_) = below.op {
        below = &mut below.inputs[0];
    }
    let Op::Sort(Sort { wanted: own, .. }) = &mut below.op else {
        return limit(sort(node, &[])?, wanted);
    };
    let [start, end] =
        [wanted.start, wanted.end].map(|rank| own.start.saturating_add(rank).min(own.end));
    *own = start..end;
    Ok(node)
}
