//! Moves conditions on the outer rows below a subquery, since DataFusion moves none into a node of ours.

use std::sync::Arc;

use datafusion_common::tree_node::TreeNode;
use datafusion_common::{DFSchema, Result};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, LogicalPlan, lit};

use super::{columns_of, project};
use crate::frontend::lateral_node::LateralNode;

pub(super) fn has_exists_or_in(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_)))).unwrap_or(true)
}

/// Filters `plan`, each condition as early as it can be.
pub(super) fn filtered(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    let mut conditions = Vec::from_iter(conditions.into_iter().flat_map(split_conjunction_owned));
    conditions.retain(|condition| *condition != lit(true));
    let mut movable = |outer: &DFSchema| {
        let is_on_outer = |condition: &mut Expr| {
            !condition.contains_outer()
                && condition.column_refs().into_iter().all(|column| outer.has_column(column))
                && !has_exists_or_in(condition)
        };
        Vec::from_iter(conditions.extract_if(.., is_on_outer))
    };
    let plan = match &plan {
        _ if let Some(node) = LateralNode::of(&plan) => {
            let outer = filtered(node.sides[0].clone(), movable(node.sides[0].schema()))?;
            LateralNode::new(
                vec![outer, node.sides[1].clone()],
                node.exprs.clone(),
                node.shape.clone(),
            )?
            .into_plan()
        }
        // The projection that names a subquery's columns has the outer ones first, as they are.
        LogicalPlan::Projection(names)
            if let Some(node) = LateralNode::of(&names.input)
                && names.expr.starts_with(&columns_of(node.sides[0].schema())) =>
        {
            project(
                names.expr.clone(),
                filtered(LogicalPlan::clone(&names.input), movable(node.sides[0].schema()))?,
            )?
        }
        _ => plan,
    };
    conjunction(conditions).map_or(Ok(plan.clone()), |all| {
        Filter::try_new(all, Arc::new(plan)).map(LogicalPlan::Filter)
    })
}
