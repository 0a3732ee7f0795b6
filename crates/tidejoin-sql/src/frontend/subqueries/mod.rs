//! Turns `LATERAL` subqueries, and subqueries that are values, into joins and [`LateralNode`]s.

mod filters;
mod flat;

use std::cell::Cell;
use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema, JoinType, Result, UnnestOptions, plan_err};
use datafusion_expr::expr_rewriter::NamePreserver;
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, Projection, ident, lit};
use filters::filtered;
use flat::Flat;

use super::lateral_node::LateralNode;

/// The start of the names of inner columns.
pub(super) const INNER: &str = "__inner";

fn too_far_out<T>(column: &Column) -> Result<T> {
    plan_err!(
        "{column} is not a column of the rows just outside this subquery. Join its table with JOIN, before the subquery"
    )
}

/// Fails if an `EXISTS` or an `IN` names a row that is further out than those of the step that it is in.
pub(super) fn check_reach(plan: &LogicalPlan) -> Result<()> {
    let check = |step: &LogicalPlan| {
        step.apply_subqueries(|inner| {
            let LogicalPlan::Subquery(inner) = inner else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let near = merge_schema(&step.inputs());
            inner.outer_ref_columns.iter().try_for_each(|value| match value {
                Expr::OuterReferenceColumn(_, column) if !near.has_column(column) => {
                    too_far_out(column)
                }
                _ => Ok(()),
            })?;
            Ok(TreeNodeRecursion::Continue)
        })
    };
    plan.apply_with_subqueries(check).map(drop)
}

fn project(values: Vec<Expr>, input: LogicalPlan) -> Result<LogicalPlan> {
    Projection::try_new(values, Arc::new(input)).map(LogicalPlan::Projection)
}

fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::from).collect()
}

/// The expression with `values` in place of the columns of `schema`. Other columns stay.
fn substitute(expr: &Expr, schema: &DFSchema, values: &[Expr], outer: &DFSchema) -> Result<Expr> {
    let replace = |part: Expr| match &part {
        Expr::Column(column) => {
            Ok(match schema.maybe_index_of_column(column).map(|at| &values[at]) {
                Some(Expr::Column(own)) => {
                    Transformed::yes(own.clone().with_spans(column.spans.clone()).into())
                }
                Some(value) => Transformed::yes(value.clone()),
                None => Transformed::no(part),
            })
        }
        Expr::OuterReferenceColumn(_, column) if outer.has_column(column) => {
            Ok(Transformed::yes(column.clone().into()))
        }
        Expr::OuterReferenceColumn(_, column) => too_far_out(column),
        _ => Ok(Transformed::no(part)),
    };
    Ok(expr.clone().unalias_nested().data.transform_up(replace)?.data)
}

fn has_value_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)))).unwrap_or_default()
}

/// If a subquery only unnests a value of the outer row: the outer rows with each item, in a column
/// with this name, and the subquery's columns.
fn unnested(
    plan: &LogicalPlan,
    outer: &LogicalPlan,
    name: &str,
    is_outer: bool,
) -> Result<Option<(LogicalPlan, Vec<Expr>)>> {
    let below = |input| unnested(input, outer, name, is_outer);
    Ok(match plan {
        LogicalPlan::Subquery(subquery) => below(&subquery.subquery)?,
        LogicalPlan::SubqueryAlias(alias) => below(&alias.input)?,
        LogicalPlan::Projection(projection)
            if let Some((joined, values)) = below(&projection.input)? =>
        {
            let own = projection
                .expr
                .iter()
                .map(|expr| substitute(expr, projection.input.schema(), &values, outer.schema()));
            Some((joined, own.collect::<Result<_>>()?))
        }
        LogicalPlan::Unnest(unnest)
            if let LogicalPlan::Projection(Projection { expr, input, .. }) = &*unnest.input
                && let ([list], LogicalPlan::EmptyRelation(_), [_]) =
                    (&expr[..], &**input, &unnest.list_type_columns[..]) =>
        {
            let list = substitute(list, input.schema(), &[], outer.schema())?.alias(name);
            let lists = project(
                columns_of(outer.schema()).into_iter().chain([list]).collect(),
                outer.clone(),
            )?;
            let options = UnnestOptions::new().with_preserve_nulls(is_outer);
            let joined = LogicalPlanBuilder::from(lists)
                .unnest_column_with_options(Column::new_unqualified(name), options)?;
            Some((joined.build()?, vec![ident(name)]))
        }
        _ => None,
    })
}

struct Rewrite<'a>(&'a Cell<usize>);

impl Rewrite<'_> {
    fn flat(&self, subquery: &LogicalPlan, outer: &DFSchema) -> Result<Flat> {
        Flat::of(subquery, outer, self.name())
    }

    fn name(&self) -> String {
        format!("{INNER}{}", self.0.replace(self.0.get() + 1))
    }

    fn lateral(&self, join: &Join) -> Result<LogicalPlan> {
        if !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
            return plan_err!("a LATERAL subquery takes an inner or a left join");
        }
        let (outer, shown) = (join.left.schema(), join.right.schema());
        let keys = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let conditions = Vec::from_iter(
            keys.chain(join.filter.clone()).filter(|condition| *condition != lit(true)),
        );
        let on = |values: &[Expr]| {
            conditions
                .iter()
                .map(|condition| substitute(condition, shown, values, outer))
                .collect::<Result<Vec<_>>>()
        };
        let (is_outer, name) = (join.join_type == JoinType::Left, self.name());
        let is_item = |value: &Expr| {
            matches!(value, Expr::Column(_))
                || matches!(value, Expr::ScalarFunction(call) if call.name() == super::unnest::MEMBER)
        };
        let (joined, values) = match unnested(&join.right, &join.left, &name, is_outer)? {
            Some((_, values))
                if is_outer && !(conditions.is_empty() && values.iter().all(is_item)) =>
            {
                return plan_err!(
                    "a LEFT JOIN of UNNEST gives only the items, and takes only ON TRUE. Compute the rest after it"
                );
            }
            Some((joined, values)) => (filtered(joined, on(&values)?)?, values),
            None => {
                let mut flat = self.flat(&join.right, outer)?;
                flat.having.extend(on(&flat.values)?);
                flat.join(LogicalPlan::clone(&join.left), is_outer, false)?
            }
        };
        let named = values
            .into_iter()
            .zip(shown.columns())
            .map(|(value, Column { relation, name, .. })| value.alias_qualified(relation, name));
        project(columns_of(outer).into_iter().chain(named).collect(), joined)
    }

    /// Joins the subqueries that are values in a step to its input.
    fn values(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut input = plan.inputs()[0].clone();
        let (outer, shown, names) =
            (Arc::clone(input.schema()), columns_of(plan.schema()), NamePreserver::new(&plan));
        let mut known = Vec::<(Expr, Expr)>::new();
        let mut replace = |part: Expr| {
            let Expr::ScalarSubquery(subquery) = &part else { return Ok(Transformed::no(part)) };
            if let Some((_, value)) = known.iter().find(|(same, _)| *same == part) {
                return Ok(Transformed::yes(value.clone()));
            } else if subquery.subquery.schema().fields().len() != 1 {
                return plan_err!(
                    "a subquery that is used as a value must give one column. For more, use LEFT JOIN LATERAL"
                );
            }
            let (joined, mut values) =
                self.flat(&subquery.subquery, &outer)?.join(input.clone(), true, true)?;
            input = joined;
            Ok(Transformed::yes(known.push_mut((part, values.remove(0))).1.clone()))
        };
        let exprs = plan.expressions().into_iter().map(|expr| {
            let name = names.save(&expr);
            Ok(name.restore(expr.transform_down(&mut replace)?.data))
        });
        let exprs = exprs.collect::<Result<Vec<_>>>()?;
        match plan {
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
                plan.with_new_exprs(exprs, vec![input])
            }
            LogicalPlan::Filter(_) => project(shown, filtered(input, exprs)?),
            _ => project(shown, plan.with_new_exprs(exprs, vec![input])?),
        }
    }
}

/// Rewrites all the subqueries of a query but `EXISTS` and `IN`. `count` numbers them through the job.
pub(super) fn decorrelate(plan: LogicalPlan, count: &Cell<usize>) -> Result<LogicalPlan> {
    let is_lateral = |side: &LogicalPlan| match side {
        LogicalPlan::SubqueryAlias(alias) => matches!(*alias.input, LogicalPlan::Subquery(_)),
        other => matches!(other, LogicalPlan::Subquery(_)),
    };
    let has_subquery = |input: &LogicalPlan| {
        input.inputs().first().is_some_and(|below| LateralNode::of(below).is_some())
    };
    let replace = |plan: LogicalPlan| match &plan {
        LogicalPlan::Join(join) if is_lateral(&join.right) => {
            Rewrite(count).lateral(join).map(Transformed::yes)
        }
        _ if plan.inputs().len() == 1 && plan.expressions().iter().any(has_value_subquery) => {
            Rewrite(count).values(plan).map(Transformed::yes)
        }
        LogicalPlan::Filter(filter) if has_subquery(&filter.input) => {
            filtered(LogicalPlan::clone(&filter.input), vec![filter.predicate.clone()])
                .map(Transformed::yes)
        }
        _ => Ok(Transformed::no(plan)),
    };
    Ok(plan.transform_up_with_subqueries(replace)?.data)
}
