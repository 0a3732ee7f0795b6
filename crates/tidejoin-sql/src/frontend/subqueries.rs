//! Turns `LATERAL` subqueries, and subqueries that are values, into joins and [`LateralNode`]s.
//!
//! A subquery is first made flat: rows that do not depend on the outer row, conditions on them, at
//! most one aggregate or limit, and then values. The inner columns get names that no query can have.

use std::cell::Cell;
use std::sync::Arc;

use datafusion_common::UnnestOptions;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema, JoinType, Result, plan_err};
use datafusion_expr::expr_rewriter::NamePreserver;
use datafusion_expr::utils::{conjunction, merge_schema, split_conjunction_owned};
use datafusion_expr::{
    Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, ident, lit, when,
};

use super::lateral_node::{LateralNode, Shape};
use super::order::{options_of, ranks_of};

/// The start of the names of inner columns.
pub(super) const INNER: &str = "__inner";

/// What a subquery does with the rows that meet its conditions.
enum Stage {
    Rows,
    Limit(std::ops::Range<usize>),
    Aggregates(Vec<Expr>),
}

struct Flat {
    /// The start of the names of its columns.
    name: String,
    /// Its last column is true, to tell a match from a row of nulls.
    inner: LogicalPlan,
    conditions: Vec<Expr>,
    order: Vec<SortExpr>,
    stage: Stage,
    /// The conditions on what the aggregate or the limit gives.
    having: Vec<Expr>,
    /// Its columns.
    values: Vec<Expr>,
}

fn unsupported<T>(what: &str) -> Result<T> {
    plan_err!(
        "a subquery that names the outer row cannot have {what}. It can name it in its WHERE and its values, and have aggregates with no GROUP BY, or ORDER BY and LIMIT"
    )
}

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

impl Flat {
    fn of(plan: &LogicalPlan, outer: &DFSchema, name: String) -> Result<Self> {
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
    fn join(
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

fn has_exists_or_in(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_)))).unwrap_or(true)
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

fn has_value_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)))).unwrap_or_default()
}

/// Filters `plan`. DataFusion moves no condition into a node of ours, so those on its outer rows move here.
fn filtered(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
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
