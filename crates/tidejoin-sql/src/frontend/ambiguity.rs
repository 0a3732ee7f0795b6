//! Refuses a bare name that several tables of a subquery have. DataFusion would take it for the outer query's column.
//!
//! A plan does not tell how a name was written. So a query in doubt is planned once more, with a mark on each
//! such column that has the name of an outer table before it. Those with no mark were bare.

use std::ops::ControlFlow;

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, Result};
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{Expr, LogicalPlan};
use datafusion_sql::sqlparser::ast::{self, Query, Select, SetExpr, VisitMut, VisitorMut};
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_plan::{Checked, Mistake, literal_text};

use super::catalog::Catalog;
use super::flink::template;
use super::labels;
use super::rewrite::input_names;

const MARK: &str = "__qualified";

/// The first of several columns with this name, among those that the expressions of a step can name. These go down
/// to its query's `FROM`. Only `ORDER BY` is above the query's own projection.
fn first_namesake(step: &LogicalPlan, name: &str, is_order: bool) -> Option<Column> {
    use LogicalPlan::{Aggregate, Distinct, Filter, Projection, Window};
    let inputs = step.inputs();
    match (&merge_schema(&inputs).columns_with_unqualified_name(name)[..], &inputs[..]) {
        ([first, _, ..], _) => Some(first.clone()),
        (_, [input @ (Aggregate(_) | Distinct(_) | Filter(_) | Window(_))]) => {
            first_namesake(input, name, is_order)
        }
        (_, [input @ Projection(_)]) if is_order => first_namesake(input, name, false),
        _ => None,
    }
}

/// For each use of an outer column that is not marked, the first of several in the subquery that have its name.
fn doubts(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut doubts = Vec::new();
    let mut visit = |step: &LogicalPlan, part: &Expr| {
        match part {
            Expr::Case(case) if case.expr.as_deref().and_then(literal_text) == Some(MARK) => {
                return Ok(TreeNodeRecursion::Jump);
            }
            Expr::OuterReferenceColumn(_, outer) => {
                doubts.extend(first_namesake(
                    step,
                    &outer.name,
                    matches!(step, LogicalPlan::Sort(_)),
                ));
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| expr.apply(|part| visit(step, part)))?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(doubts)
}

struct Marking {
    doubts: Vec<Column>,
    /// The names of the inputs of each query and each `SELECT` that the visit is inside.
    scopes: Vec<Vec<String>>,
}

impl Marking {
    fn enter(&mut self, select: Option<&Select>) -> ControlFlow<Mistake> {
        let mut names = Vec::new();
        select.iter().flat_map(|own| &own.from).for_each(|from| input_names(from, &mut names));
        self.scopes.push(names.into_iter().map(String::from).collect());
        ControlFlow::Continue(())
    }

    fn leave(&mut self) -> ControlFlow<Mistake> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Marking {
    type Break = Mistake;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Mistake> {
        self.enter(if let SetExpr::Select(select) = &*query.body { Some(select) } else { None })
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Mistake> {
        self.leave()
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Mistake> {
        self.enter(Some(select))
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Mistake> {
        self.leave()
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Mistake> {
        if let ast::Expr::CompoundIdentifier(parts) = &*expr
            && let [table, column] = &parts[..]
            && self.doubts.iter().any(|doubt| doubt.name == column.value)
            && self.scopes.last().is_some_and(|own| !own.contains(&table.value))
        {
            match template(&format!("CASE '{MARK}' WHEN '' THEN $1 END"), &[expr]) {
                Ok(marked) => *expr = marked,
                Err(mistake) => return ControlFlow::Break(mistake),
            }
        }
        ControlFlow::Continue(())
    }
}

/// Checks the `plan` that was made of `query`.
pub(super) fn check(plan: &LogicalPlan, mut query: Query, catalog: &Catalog) -> Checked<()> {
    let mut marking = Marking { doubts: doubts(plan)?, scopes: Vec::new() };
    if marking.doubts.is_empty() {
        return Ok(());
    }
    query.visit(&mut marking).break_value().map_or(Ok(()), Err)?;
    let Some(inner) = doubts(&labels::plan(&query, catalog)?)?.into_iter().next() else {
        return Ok(());
    };
    let problem = format!(
        "several tables of a subquery have a column '{}'. Say which is meant, as in {inner}",
        inner.name
    );
    Err(Mistake::new(Span::empty(), problem))
}
