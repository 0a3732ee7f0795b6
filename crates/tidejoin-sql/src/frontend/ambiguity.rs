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

/// The columns with this name, if there are several, among those that the expressions of a step can name. These go down
/// to its query's `FROM`. Only `ORDER BY` is above the query's own projection.
fn namesakes(step: &LogicalPlan, name: &str, is_order: bool) -> Option<Vec<Column>> {
    use LogicalPlan::{Aggregate, Distinct, Filter, Projection, Window};
    let inputs = step.inputs();
    match (&merge_schema(&inputs).columns_with_unqualified_name(name)[..], &inputs[..]) {
        (all @ [_, _, ..], _) => Some(all.to_vec()),
        (_, [input @ (Aggregate(_) | Distinct(_) | Filter(_) | Window(_))]) => {
            namesakes(input, name, is_order)
        }
        (_, [input @ Projection(_)]) if is_order => namesakes(input, name, false),
        _ => None,
    }
}

/// For each use of an outer column that is not marked, its namesakes in the subquery.
fn doubts(plan: &LogicalPlan) -> Result<Vec<Vec<Column>>> {
    let mut doubts = Vec::new();
    let mut visit = |step: &LogicalPlan, part: &Expr| {
        match part {
            Expr::Case(case) if case.expr.as_deref().and_then(literal_text) == Some(MARK) => {
                return Ok(TreeNodeRecursion::Jump);
            }
            Expr::OuterReferenceColumn(_, outer) => {
                doubts.extend(namesakes(step, &outer.name, matches!(step, LogicalPlan::Sort(_))));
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
    doubts: Vec<Vec<Column>>,
    /// The names of the inputs of each query and each `SELECT` that the visit is inside.
    scopes: Vec<Vec<String>>,
}

/// The table and the column in `t.c`, or at the start of `t.c[1]`.
fn qualified_name(expr: &ast::Expr) -> Option<[&String; 2]> {
    use ast::Expr::{CompoundFieldAccess, CompoundIdentifier, Identifier};
    match expr {
        CompoundIdentifier(parts) if let [table, column] = &parts[..] => {
            Some([&table.value, &column.value])
        }
        CompoundFieldAccess { root, access_chain }
            if let (Identifier(table), [ast::AccessExpr::Dot(Identifier(column)), ..]) =
                (&**root, &access_chain[..]) =>
        {
            Some([&table.value, &column.value])
        }
        _ => None,
    }
}

impl Marking {
    /// Whether a name that is in doubt is of an outer table here. An input may have that table's name, and lack the column.
    fn is_outer(&self, table: &str, column: &str) -> bool {
        let is_input =
            |name: &str| self.scopes.last().is_some_and(|own| own.iter().any(|own| own == name));
        let is_of_other_input = |inner: &Column| {
            inner.relation.as_ref().is_some_and(|own| is_input(own.table()) && own.table() != table)
        };
        self.doubts.iter().any(|inner| {
            inner[0].name == column && (!is_input(table) || inner.iter().all(is_of_other_input))
        })
    }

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
        if qualified_name(expr).is_some_and(|[table, column]| self.is_outer(table, column)) {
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
    let Some(inner) = doubts(&labels::plan(&query, catalog)?)?.into_iter().flatten().next() else {
        return Ok(());
    };
    let problem = format!(
        "several tables of a subquery have a column '{}'. Say which is meant, as in {inner}",
        inner.name
    );
    Err(Mistake::new(Span::empty(), problem))
}
