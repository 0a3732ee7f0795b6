//! One pass over a query's syntax tree, which leaves only what DataFusion plans as we mean it.

mod columns;
mod inputs;
mod joins;

use std::ops::ControlFlow;

pub(super) use columns::name_of;
use columns::{name_columns, name_fields};
use datafusion_sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    Interval, Query, Select, SelectFlavor, SelectItem, SetExpr, Spanned, TableFactor, Value,
    VisitMut, VisitorMut, With,
};
pub(super) use inputs::input_names;
use tidejoin_plan::{Checked, Mistake};

use super::catalog::Catalog;
use super::coercion::repeat_casts_in_values;
use super::flink::{template, translate};
use super::respell::{require_replaced_columns, respell_call};
use super::{constant_keys, interval, labels, refuse, windows};

/// Expressions are planned and evaluated by recursion.
const MAX_DEPTH: usize = 128;

/// DataFusion takes twice as long for each `EXISTS` or `IN` that a subquery is inside.
const MAX_SUBQUERY_DEPTH: usize = 10;

pub(super) fn query(query: &mut Query, catalog: &mut Catalog, is_view: bool) -> Checked<()> {
    let mut rewrite = Rewrite { queries: is_view.into(), ..Rewrite::new(catalog) };
    query.visit(&mut rewrite).break_value().map_or(Ok(()), Err)
}

pub(super) fn expression(expr: &mut Expr, catalog: &mut Catalog) -> Checked<()> {
    expr.visit(&mut Rewrite::new(catalog)).break_value().map_or(Ok(()), Err)
}

struct Rewrite<'a> {
    catalog: &'a mut Catalog,
    depth: usize,
    /// How many calls of aggregates the visit is inside.
    aggregates: usize,
    /// How many subqueries in expressions it is inside.
    subqueries: usize,
    /// How many `LATERAL` subqueries it is inside.
    laterals: usize,
    /// How many queries it is inside. A view counts as inside those that will use it.
    queries: usize,
    /// The `WITH` of each, which is out of its query until that has been visited.
    withs: Vec<Option<With>>,
}

fn flow(outcome: Checked<()>) -> ControlFlow<Mistake> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewrite<'_> {
    type Break = Mistake;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Mistake> {
        self.queries += 1;
        flow(refuse::query(query))?;
        // They are visited here, so that each is known before whatever may name it.
        let mut with = query.with.take();
        for named in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            named.query.visit(self)?;
            self.catalog.add_named_query(named);
        }
        self.withs.push(with);
        self.catalog.settings.place_nulls_in_query(query);
        repeat_casts_in_values(&mut query.body);
        if let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &mut query.order_by) {
            flow(self.declare_inputs(select))?;
            super::using::spell_out_order(order, select, self.catalog, self.is_correlated());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Mistake> {
        self.queries -= 1;
        super::order::see_past_aliases(query, self.catalog);
        query.with = self.withs.pop().flatten();
        let (named, own) =
            (&mut self.catalog.named_queries, query.with.iter().flat_map(|with| &with.cte_tables));
        named.truncate(named.len() - own.count());
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Mistake> {
        if self.queries > 1 {
            name_fields(select);
        }
        flow(refuse::starred_arguments(select))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Mistake> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        select.flavor = SelectFlavor::Standard;
        flow(self.declare_inputs(select))?;
        select.projection.iter_mut().for_each(require_replaced_columns);
        flow(super::using::spell_out(select, self.catalog, self.is_correlated()))?;
        flow(windows::group_by(select))?;
        self.catalog.settings.place_nulls_in_windows(select);
        name_columns(select, self.catalog);
        flow(constant_keys::hide_numbers(select))?;
        constant_keys::drop_from_all(select, self.catalog);
        flow(
            select
                .from
                .iter_mut()
                .flat_map(|from| &mut from.joins)
                .try_for_each(|join| self.join(join)),
        )
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Mistake> {
        if let TableFactor::NestedJoin { table_with_joins, .. } = relation {
            flow(table_with_joins.joins.iter_mut().try_for_each(|join| self.join(join)))?;
        }
        flow(
            windows::relation(relation)
                .and_then(|()| super::unnest::relation(relation))
                .and_then(|()| self.set_aside_rows(relation))
                .and_then(|()| refuse::relation(relation)),
        )?;
        self.laterals +=
            usize::from(matches!(relation, TableFactor::Derived { lateral: true, .. }));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Mistake> {
        self.laterals -=
            usize::from(matches!(relation, TableFactor::Derived { lateral: true, .. }));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Mistake> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let problem = format!(
                "an expression here is more than {MAX_DEPTH} operators deep. Compute a part of it in a view"
            );
            return ControlFlow::Break(Mistake::new(
                datafusion_sql::sqlparser::tokenizer::Span::empty(),
                problem,
            ));
        }
        self.subqueries += usize::from(is_subquery(expr));
        if self.subqueries > MAX_SUBQUERY_DEPTH {
            let problem = format!(
                "subqueries can be nested {MAX_SUBQUERY_DEPTH} deep. Write the outer ones as joins, such as SEMI JOIN for EXISTS"
            );
            return ControlFlow::Break(Mistake::new(expr.span(), problem));
        }
        flow(super::overlaps::spell_out(expr))?;
        self.catalog.warn_of_whole_decimal(expr);
        balance(expr);
        if let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr
            && name.to_string() == "listagg"
            && list.args.len() == 1
        {
            list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::value(
                Value::SingleQuotedString(",".into()),
            ))));
        }
        if let Expr::Function(call) = expr {
            respell_call(call, self.catalog);
            self.catalog.settings.place_nulls_in_call(call);
            flow(super::unnest::label_list(call))?;
        }
        flow(windows::expression(expr))?;
        self.aggregates += usize::from(self.catalog.is_aggregate(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Mistake> {
        self.depth -= 1;
        self.subqueries -= usize::from(is_subquery(expr));
        self.aggregates -= usize::from(self.catalog.is_aggregate(expr));
        self.catalog.quote_members(expr);
        let replacement = refuse::expression(expr, self.catalog).and_then(|()| match &*expr {
            Expr::Interval(Interval {
                value, leading_field: Some(unit), last_field: None, ..
            }) if interval::text_of(value).is_none() => {
                let (months, nanos) = interval::unit_length(unit, value.span())?;
                template(&format!("$1 * INTERVAL '{months} months {nanos} nanoseconds'"), &[value])
                    .map(Some)
            }
            Expr::Interval(literal) => {
                let (months, nanos) = interval::length(literal)?;
                // The bound of a frame cannot be in brackets.
                let length = Value::SingleQuotedString(format!("{months} months {nanos} nanoseconds"));
                Ok(Some(Expr::Interval(Interval {
                    value: Box::new(Expr::value(length)),
                    leading_field: None,
                    leading_precision: None,
                    last_field: None,
                    fractional_seconds_precision: None,
                })))
            }
            Expr::Value(number) if matches!(&number.value, Value::Number(digits, _) if digits.contains(['e', 'E'])) => {
                template(&format!("CAST('{number}' AS DOUBLE)"), &[]).map(Some)
            }
            cast if self.aggregates > 0 && let Some(label) = labels::of_cast(cast) => {
                let own = translate(expr, self.catalog)?;
                labels::labelled(own.as_ref().unwrap_or(expr), label).map(Some)
            }
            // DataFusion does not look for the items of a list in the outer query.
            Expr::Array(list) if self.is_correlated() => {
                let items = Vec::from_iter((1..=list.elem.len()).map(|number| format!("${number}")));
                template(&format!("make_array({})", items.join(", ")), &Vec::from_iter(&list.elem)).map(Some)
            }
            // DataFusion passes over a null in the list, with which false is not certain. With an empty list, it is.
            Expr::AnyOp { right, .. } => {
                let has_null = "array_length($2) > array_length(array_compact($2))";
                template(&format!("($1 OR ({has_null} AND NULL)) AND array_length($2) > 0"), &[expr, right]).map(Some)
            }
            other => translate(other, self.catalog),
        });
        if matches!(replacement, Ok(None)) {
            flow(refuse::unknown_function(expr, self.catalog))?;
            // DataFusion labels a call by another name with its whole text, which doubles when nested.
            if let Expr::Function(call) = expr
                && let Some(function) = self.catalog.function(&call.name.to_string())
            {
                call.name = vec![Ident::with_span(call.name.span(), function.name())].into();
            }
        }
        flow(replacement.map(|replacement| replacement.into_iter().for_each(|new| *expr = new)))
    }
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Exists { .. } | Expr::InSubquery { .. } | Expr::Subquery(_))
}

/// Regroups a long chain of `AND` or of `OR`, so that its depth is the logarithm of its length.
fn balance(expr: &mut Expr) {
    const LONG: usize = 16;
    let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr else {
        return;
    };
    let op = op.clone();
    let links = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op: inner, .. } if *inner == op => Some(&**left),
        _ => None,
    });
    if links.take(LONG + 1).count() <= LONG {
        return;
    }
    let (mut rest, mut parts) = (std::mem::replace(expr, Expr::Tuple(Vec::new())), Vec::new());
    loop {
        match rest {
            Expr::BinaryOp { left, op: inner, right } if inner == op => {
                parts.push(*right);
                rest = *left;
            }
            first => break parts.push(first),
        }
    }
    parts.reverse();
    while parts.len() > 1 {
        let mut singles = std::mem::take(&mut parts).into_iter();
        while let Some(left) = singles.next() {
            parts.push(match singles.next() {
                Some(right) => {
                    Expr::BinaryOp { left: Box::new(left), op: op.clone(), right: Box::new(right) }
                }
                None => left,
            });
        }
    }
    *expr = parts.remove(0);
}

impl<'a> Rewrite<'a> {
    fn new(catalog: &'a mut Catalog) -> Self {
        // A query with a mistake may have left some.
        catalog.named_queries.clear();
        Self {
            catalog,
            depth: 0,
            aggregates: 0,
            subqueries: 0,
            laterals: 0,
            queries: 0,
            withs: Vec::new(),
        }
    }

    /// Whether the visit is where an outer row can be named.
    fn is_correlated(&self) -> bool {
        self.subqueries + self.laterals > 0
    }
}
