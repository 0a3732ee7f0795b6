//! Refuses a bare name that several tables of a subquery have. DataFusion would take it for the outer query's column.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{Result, plan_err};
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{Expr, LogicalPlan};
use datafusion_sql::sqlparser::ast::{self, Query, visit_expressions};

/// The columns that a query names with their table, each as both names.
type Qualified = HashSet<(String, String)>;

pub(super) fn qualified_names(query: &Query) -> Qualified {
    let mut names = Qualified::new();
    let _ = visit_expressions(query, |expr| {
        if let ast::Expr::CompoundIdentifier(parts) = expr
            && let [table, column, ..] = &parts[..]
        {
            names.insert((table.value.clone(), column.value.clone()));
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

/// A plan does not tell how a name was written, so only those that are never `qualified` are looked at.
pub(super) fn check(plan: &LogicalPlan, qualified: &Qualified) -> Result<()> {
    let check_step = |step: &LogicalPlan, part: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = part
            && let (table, name) = (column.relation.as_ref().map(|own| own.table()), &column.name)
            && !qualified.contains(&(table.unwrap_or_default().to_owned(), name.clone()))
            && let [first, _, ..] =
                &merge_schema(&step.inputs()).columns_with_unqualified_name(name)[..]
        {
            return plan_err!(
                "several tables of a subquery have a column '{name}'. Say which is meant, as in {first}"
            );
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| expr.apply(|part| check_step(step, part)))
    })
    .map(drop)
}
