//! A subquery made flat: rows that do not depend on the outer row, conditions on them, at most one aggregate
//! or limit, and then values. The inner columns get names that no query can have.

use datafusion_common::{DFSchema, JoinType, Result, plan_err};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, SortExpr, ident, lit, when};

use super::filters::{filtered, has_exists_or_in};
use super::{columns_of, project, substitute};
use crate::frontend::lateral_node::{LateralNode, Shape};
use crate::frontend::order::{options_of, ranks_of};

/// What a subquery does with the rows that meet its conditions.
enum Stage {
    Rows,
    Limit(std::ops::Range<usize>),
    Aggregates(Vec<Expr>),
}

pub(super) struct Flat {
    /// The start of the names of its columns.
    name: String,
    /// Its last column is true, to tell a match from a row of nulls.
    inner: LogicalPlan,
    conditions: Vec<Expr>,
    order: Vec<SortExpr>,
    stage: Stage,
    /// The conditions on what the aggregate or the limit gives.
    pub having: Vec<Expr>,
    /// Its columns.
    pub values: Vec<Expr>,
}

fn unsupported<T>(what: &str) -> Result<T> {
    plan_err!(
        "a subquery that names the outer row cannot have {what}. It can name it in its WHERE and its values, and have aggregates with no GROUP BY, or ORDER BY and LIMIT"
    )
}

impl Flat {
    pub fn of(plan: &LogicalPlan, outer: &DFSchema, name: String) -> Result<Self> {
        if let LogicalPlan::Subquery(subquery) = plan {
            return Self::of(&subquery.subquery, outer, name);
        } else if !is_correlated(plan) {
            let columns = columns_of(plan.schema()).into_iter().chain([lit(true)]).enumerate();
            let inner = project(
                columns.map(|(at, value)| value.alias(format!("{name}_{at}"))).collect(),
                plan.clone(),
            )?;
            let values = columns_of(inner.schema())[..plan.schema().fields().len()].to_vec();
            let (conditions, order, having) = Default::default();
            return Ok(Self { name, inner, conditions, order, stage: Stage::Rows, having, values });
        }
        if let LogicalPlan::Filter(filter) = plan
            && let Some(split) = with_own_tests_first(filter)?
        {
            return Self::of(&split, outer, name);
        }
        let [input] = plan.inputs()[..] else { return unsupported("that in a join or a union") };
        let mut flat = Self::of(input, outer, name)?;
        let given = flat.values.clone();
        let own = |expr: &Expr| substitute(expr, input.schema(), &given, outer);
        match (plan, &flat.stage) {
            (LogicalPlan::SubqueryAlias(_), _) | (LogicalPlan::Sort(_), Stage::Aggregates(_)) => {}
            (LogicalPlan::Projection(projection), _) => {
                flat.values = projection.expr.iter().map(own).collect::<Result<_>>()?
            }
            (LogicalPlan::Filter(filter), Stage::Rows) if has_exists_or_in(&filter.predicate) => {
                return plan_err!(
                    "in this subquery, EXISTS and IN cannot be part of a condition on the outer row. Test that in the outer query"
                );
            }
            (LogicalPlan::Filter(filter), Stage::Rows) => {
                flat.conditions.push(own(&filter.predicate)?)
            }
            (LogicalPlan::Filter(filter), _) => flat.having.push(own(&filter.predicate)?),
            (LogicalPlan::Sort(sort), Stage::Rows) => {
                flat.order = sort
                    .expr
                    .iter()
                    .map(|key| Ok(key.with_expr(own(&key.expr)?)))
                    .collect::<Result<_>>()?;
            }
            (LogicalPlan::Limit(limit), Stage::Rows) => {
                let ranks = ranks_of(limit)?;
                flat.stage = Stage::Limit(ranks.start as usize..ranks.end as usize);
            }
            (LogicalPlan::Limit(limit), Stage::Aggregates(_)) => {
                flat.having.extend((!ranks_of(limit)?.contains(&0)).then(|| lit(false)))
            }
            (LogicalPlan::Aggregate(aggregate), Stage::Rows) if aggregate.group_expr.is_empty() => {
                let calls = aggregate.aggr_expr.iter().map(own).collect::<Result<Vec<_>>>()?;
                flat.values = (0..calls.len())
                    .map(|at| ident(format!("{}_result_{at}", flat.name)))
                    .collect();
                flat.stage = Stage::Aggregates(calls);
            }
            (LogicalPlan::Aggregate(_), Stage::Rows) => return unsupported("GROUP BY"),
            (LogicalPlan::Window(_), _) => return unsupported("OVER"),
            (_, Stage::Limit(_)) => return unsupported("such a step after its LIMIT"),
            _ => return unsupported("this step"),
        }
        Ok(flat)
    }

    /// Puts it beside each row of `outer`, and returns its columns. If it `is_outer`, a row for which it
    /// has none gets nulls. If it `is_single`, several are an error.
    pub fn join(
        mut self,
        outer: LogicalPlan,
        is_outer: bool,
        is_single: bool,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let is_matched = columns_of(self.inner.schema()).pop().unwrap_or(lit(true));
        let is_many = !is_single && !matches!(&self.stage, Stage::Limit(ranks) if ranks.len() <= 1);
        let (mut exprs, mut having) = (Vec::new(), conjunction(std::mem::take(&mut self.having)));
        let shape = match std::mem::replace(&mut self.stage, Stage::Rows) {
            Stage::Aggregates(calls) => {
                let names =
                    (0..calls.len()).map(|at| format!("{}_result_{at}", self.name)).collect();
                exprs = calls;
                Some(Shape::Aggregates(names))
            }
            Stage::Rows if !is_single => {
                self.conditions.extend(having.take());
                None
            }
            Stage::Limit(_) if is_outer && is_many && having.is_some() => {
                return plan_err!(
                    "a LEFT JOIN of a subquery with LIMIT takes only ON TRUE. Move the condition into the subquery"
                );
            }
            stage => {
                let mut wanted =
                    if let Stage::Limit(ranks) = stage { ranks } else { 0..usize::MAX };
                wanted.end = if is_single {
                    wanted.end.min(wanted.start.saturating_add(2))
                } else {
                    wanted.end
                };
                exprs.extend(self.order.iter().map(|key| key.expr.clone()));
                let (options, is_single) =
                    (self.order.iter().map(options_of).collect(), is_single && wanted.len() > 1);
                Some(Shape::Rows { options, wanted, is_single, is_outer })
            }
        };
        let (condition, has_nulls) = (
            conjunction(self.conditions).unwrap_or(lit(true)),
            !matches!(shape, Some(Shape::Aggregates(_))),
        );
        let joined = match shape {
            Some(shape) => LateralNode::new(
                vec![outer, self.inner.clone()],
                [vec![condition], exprs].concat(),
                shape,
            )?
            .into_plan(),
            None => {
                let kind = if is_outer { JoinType::Left } else { JoinType::Inner };
                LogicalPlanBuilder::from(outer)
                    .join_on(self.inner.clone(), kind, [condition])?
                    .build()?
            }
        };
        if !is_outer {
            return Ok((filtered(joined, having.into_iter().collect())?, self.values));
        }
        let or_null = |value: Expr| {
            let is_inner =
                value.try_as_col().is_some_and(|column| self.inner.schema().has_column(column));
            let needs_match =
                (has_nulls && (!is_inner || having.is_some())).then(|| is_matched.clone());
            match conjunction(needs_match.into_iter().chain(having.clone())) {
                Some(condition) => when(condition, value).end(),
                None => Ok(value),
            }
        };
        Ok((joined, self.values.into_iter().map(or_null).collect::<Result<_>>()?))
    }
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Subquery(_))
        || plan.contains_outer_reference()
        || plan.inputs().into_iter().any(is_correlated)
}

/// A filter as two, if it has an `EXISTS` or an `IN` that is not about the outer row. Those are joins, so they
/// go with the rows of the subquery, and not with its conditions.
fn with_own_tests_first(filter: &Filter) -> Result<Option<LogicalPlan>> {
    let (own, others): (Vec<_>, _) = split_conjunction_owned(filter.predicate.clone())
        .into_iter()
        .partition(|part| has_exists_or_in(part) && !part.contains_outer());
    if own.is_empty() || is_correlated(&filter.input) {
        return Ok(None);
    }
    filtered(filtered(LogicalPlan::clone(&filter.input), own)?, others).map(Some)
}
