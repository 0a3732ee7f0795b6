//! From DataFusion's plan to ours. A node that has no counterpart is refused, never left out.

use std::any::Any;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{
    DFSchema, JoinType, NullEquality, Result, ScalarValue, not_impl_err, plan_datafusion_err,
    plan_err,
};
use datafusion_expr::Distinct;
use datafusion_expr::Limit;
use datafusion_expr::utils::{split_binary, split_conjunction, split_conjunction_owned};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit};
use datafusion_optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion_optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion_optimizer::optimize_unions::OptimizeUnions;
use datafusion_optimizer::simplify_expressions::SimplifyExpressions;
use datafusion_optimizer::{Analyzer, Optimizer, OptimizerContext};
use tidejoin_columnar::batch_of;
use tidejoin_operators::join::Kind;
use tidejoin_plan::{
    Asof, Checked, Column, Node, Op, column_at, column_index, constant, schema_of, show,
};

use super::arithmetic::{check_constants, map_expressions};
use super::asof::AsofNode;
use super::catalog::{Catalog, Relation};
use super::growth::PushDownSmallFilters;
use super::lateral_node::LateralNode;
use super::window_node::WindowNode;
use super::{grouping, join_order, labels, order, subqueries};

/// The expression with each column named by its index in `schema`.
pub(super) fn by_index(expr: &Expr, schema: &DFSchema) -> Result<Expr> {
    let placed = expr.clone().unalias_nested().data.transform_up(|part| match &part {
        Expr::Column(column) => {
            let placed = datafusion_common::Column::new_unqualified(schema.index_of_column(column)?.to_string());
            Ok(Transformed::yes(placed.with_spans(column.spans.clone()).into()))
        }
        Expr::ScalarSubquery(_) => plan_err!("a subquery cannot be a value here. Give it a name in the SELECT or in a view, or move it into the WHERE"),
        Expr::Exists(_) | Expr::InSubquery(_) | Expr::OuterReferenceColumn(..) => {
            plan_err!("[NOT] EXISTS and IN must be joined to the rest of a WHERE by AND, and have their conditions in their own WHERE")
        }
        Expr::Placeholder(placeholder) => plan_err!("{} has no value. Variables are written ${{NAME}}", placeholder.id),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.supports_propagation() && !op.is_numerical_operators() && (has_months(left) || has_months(right)) => {
            plan_err!("months have no fixed length to compare with. Add the interval to one of the times instead")
        }
        _ => Ok(labels::without_label(part)),
    });
    Ok(placed?.data)
}

/// `a = b OR (a IS NULL AND b IS NULL)` as `a IS NOT DISTINCT FROM b`, which a join takes as a key.
fn as_null_safe(condition: &Expr) -> Option<Expr> {
    let uncast = |value: &Expr| match value {
        Expr::Cast(cast) => cast.expr.clone(),
        other => other.clone().into(),
    };
    let [first, second] = split_binary(condition, Operator::Or)[..] else { return None };
    [(first, second), (second, first)].into_iter().find_map(|(equality, nulls)| {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = equality else {
            return None;
        };
        let [Expr::IsNull(a), Expr::IsNull(b)] = split_conjunction(nulls)[..] else { return None };
        let (tested, [own, other]) = ([uncast(a), uncast(b)], [uncast(left), uncast(right)]);
        (tested == [own.clone(), other.clone()] || tested == [other, own])
            .then(|| binary_expr(*left.clone(), Operator::IsNotDistinctFrom, *right.clone()))
    })
}

fn has_months(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _) if length.months != 0)
}

impl Catalog {
    /// Settles the types, turns subqueries into joins and moves filters down. A job's joins keep the
    /// order in which they were written.
    pub fn lower(&self, plan: LogicalPlan) -> Checked<Node> {
        let plan = map_expressions(plan, |expr, schema| self.mend(expr, schema))?;
        let plan = self.mend_columns(plan)?;
        let plan = Analyzer::new().execute_and_check(plan, &self.config, |_, _| {})?;
        let plan = map_expressions(plan, |expr, schema| self.settings.take_over(expr, schema))?;
        check_constants(&plan)?;
        let optimizer = Optimizer::with_rules(vec![
            Arc::new(OptimizeUnions::new()),
            Arc::new(SimplifyExpressions::new()),
            Arc::new(DecorrelatePredicateSubquery::new()),
            Arc::new(EliminateOuterJoin::new()),
            Arc::new(PushDownSmallFilters::default()),
        ]);
        let context = OptimizerContext::new_with_config_options(Arc::clone(&self.config));
        let optimized = optimizer.optimize(plan.clone(), &context, |_, _| {});
        let mut node = optimized
            .and_then(|optimized| self.node(&optimized))
            .map_err(|error| subqueries::check_reach(&plan).err().unwrap_or(error))?;
        if self.is_batch() {
            join_order::avoid_products(&mut node);
        }
        Ok(node)
    }

    fn columns(&self, schema: &DFSchema) -> Vec<Column> {
        let column =
            |(qualifier, field): (Option<&datafusion_common::TableReference>, &Arc<Field>)| {
                let name = self.spelling(field.name());
                let name = qualifier.map_or_else(
                    || name.clone(),
                    |qualifier| format!("{}.{name}", qualifier.table()),
                );
                Column { name, data_type: field.data_type().clone() }
            };
        schema.iter().map(column).collect()
    }

    fn node(&self, plan: &LogicalPlan) -> Result<Node> {
        let mut columns = self.columns(plan.schema());
        match plan {
            LogicalPlan::TableScan(scan) => {
                let source: &dyn Any = &*scan.source;
                let Some(&Relation::Rows { table, fate, .. }) = source.downcast_ref() else {
                    return not_impl_err!("reading {} in this way", scan.table_name);
                };
                let node = Node::scan(&self.tables, table, fate);
                let indices =
                    scan.projection.clone().unwrap_or_else(|| (0..columns.len()).collect());
                let sign = self.tables[table].sign(fate);
                let kept = indices
                    .into_iter()
                    .map(|index| index + usize::from(sign.is_some_and(|sign| index >= sign)))
                    .map(|index| (column_at(index), node.columns[index].clone()))
                    .collect();
                Ok(node.project(kept))
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let input = self.node(&alias.input)?;
                let is_made_up = alias.alias.table().starts_with("__");
                Ok(if is_made_up {
                    input
                } else {
                    Node { label: alias.alias.table().into(), columns, ..input }
                })
            }
            LogicalPlan::Projection(projection) => {
                let input = self.node(&projection.input)?;
                let values =
                    projection.expr.iter().map(|expr| by_index(expr, projection.input.schema()));
                let values: Vec<_> = values.collect::<Result<_>>()?;
                let schema = schema_of(&input.columns, 0..input.columns.len());
                for (column, value) in columns.iter_mut().zip(&values) {
                    if column.name.starts_with(subqueries::INNER) {
                        column.name = show(value, &input.columns);
                    }
                    column.data_type = value.get_type(&schema)?;
                }
                Ok(input.project(values.into_iter().zip(columns).collect()))
            }
            LogicalPlan::Filter(filter) => {
                let (mut input, predicate) = (
                    self.node(&filter.input)?,
                    by_index(&filter.predicate, filter.input.schema())?,
                );
                super::top_n::mark(&mut input, &predicate, !self.is_batch());
                Ok(input.filter(predicate))
            }
            LogicalPlan::Limit(Limit { skip: None, fetch: None, input }) => self.node(input),
            LogicalPlan::Limit(limit) => {
                order::limit(self.node(&limit.input)?, order::ranks_of(limit)?)
            }
            LogicalPlan::Sort(sort) => {
                let keys = sort
                    .expr
                    .iter()
                    .map(|key| Ok(key.with_expr(by_index(&key.expr, sort.input.schema())?)));
                let sorted =
                    order::sort(self.node(&sort.input)?, &keys.collect::<Result<Vec<_>>>()?)?;
                order::limit(sorted, 0..sort.fetch.map_or(u64::MAX, |rows| rows as u64))
            }
            LogicalPlan::Window(window) => self.over(window, self.node(&window.input)?),
            _ if let Some(lateral) = LateralNode::of(plan) => {
                lateral.lower([self.node(&lateral.sides[0])?, self.node(&lateral.sides[1])?])
            }
            LogicalPlan::Union(union) => {
                let inputs =
                    union.inputs.iter().map(|input| self.node(input)).collect::<Result<_>>()?;
                Ok(Node::new(Op::Union, inputs, columns))
            }
            LogicalPlan::Join(join) if join.null_aware => {
                plan_err!(
                    "IN with a subquery is not supported as a value or under NOT. Write EXISTS, to which a null is just no match"
                )
            }
            LogicalPlan::Join(join) => {
                let equal = if join.null_equality == NullEquality::NullEqualsNull {
                    Operator::IsNotDistinctFrom
                } else {
                    Operator::Eq
                };
                let keys = join
                    .on
                    .iter()
                    .map(|(left, right)| binary_expr(left.clone(), equal, right.clone()));
                let conditions: Vec<_> = keys.chain(join.filter.clone()).collect();
                let mut node =
                    self.join([&join.left, &join.right], join.join_type, &conditions, None)?;
                // This is INTERSECT or EXCEPT, for which each different right row is needed only once.
                if equal == Operator::IsNotDistinctFrom
                    && let Some(right) = node.inputs.pop()
                {
                    node.inputs.push(grouping::distinct(right, self.is_batch()));
                }
                Ok(node)
            }
            LogicalPlan::Extension(extension)
                if let Some(asof) = extension.node.as_any().downcast_ref::<AsofNode>() =>
            {
                let order = (&asof.exprs[0], &asof.exprs[2..]);
                let mut join = self.join(
                    [&asof.sides[0], &asof.sides[1]],
                    asof.join_type,
                    &asof.exprs[1..2],
                    Some(order).filter(|_| !asof.is_one_to_one),
                )?;
                grouping::ask_for_no_sign(&mut join);
                Ok(join.one_to_one(asof.is_one_to_one))
            }
            LogicalPlan::Extension(extension)
                if let Some(window) = extension.node.as_any().downcast_ref::<WindowNode>() =>
            {
                self.windows(window, self.node(&window.input)?, &columns)
            }
            LogicalPlan::Aggregate(aggregate) => {
                let node = grouping::aggregate(
                    aggregate,
                    self.node(&aggregate.input)?,
                    columns,
                    self.is_batch(),
                )?;
                super::panes::by_panes(&node)
                    .filter(|_| !self.settings.job.is_as_first_released)
                    .unwrap_or(Ok(node))
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                Ok(grouping::distinct(self.node(input)?, self.is_batch()))
            }
            LogicalPlan::Unnest(unnest) => {
                super::unnest::lower(unnest, self.node(&unnest.input)?, columns)
            }
            LogicalPlan::Values(values) => literal_rows(&values.values, columns),
            LogicalPlan::EmptyRelation(empty) => {
                literal_rows(&vec![Vec::new(); usize::from(empty.produce_one_row)], columns)
            }
            other => not_impl_err!(
                "{}",
                other.display().to_string().split(':').next().unwrap_or_default()
            ),
        }
    }

    fn join(
        &self,
        sides: [&LogicalPlan; 2],
        join_type: JoinType,
        conditions: &[Expr],
        asof: Option<(&Expr, &[Expr])>,
    ) -> Result<Node> {
        let kind = match join_type {
            JoinType::Inner => Kind::Inner,
            JoinType::Left => Kind::Left,
            JoinType::Right => Kind::Right,
            JoinType::Full => Kind::Full,
            JoinType::LeftSemi => Kind::Semi,
            JoinType::LeftAnti => Kind::Anti,
            _ => {
                return plan_err!(
                    "EXISTS or IN under OR, or as a value, is not supported. Write it as (SELECT count(*) FROM ... WHERE ...) > 0"
                );
            }
        };
        let schema = sides[0].schema().join(sides[1].schema())?;
        let mut placed = Vec::new();
        for condition in conditions {
            placed.extend(
                split_conjunction_owned(by_index(condition, &schema)?)
                    .into_iter()
                    .filter(|part| *part != lit(true))
                    .map(|part| {
                        let key =
                            as_null_safe(&part).filter(|_| !self.settings.job.is_as_first_released);
                        key.unwrap_or(part)
                    }),
            );
        }
        let asof = asof.map(|(order, key)| {
            let key: Vec<_> =
                key.iter().map(|column| by_index(column, &schema)).collect::<Result<_>>()?;
            by_index(order, &schema).map(|order| Asof {
                order,
                primary_key: key.iter().filter_map(column_index).collect(),
            })
        });
        let sides = [self.node(sides[0])?, self.node(sides[1])?];
        match asof.transpose()? {
            Some(asof) if !asof.primary_key.is_empty() => {
                self.temporal_join(sides, kind, placed, asof)
            }
            asof => Ok(Node::join(sides, kind, placed, asof)),
        }
    }
}

fn literal_rows(rows: &[Vec<Expr>], columns: Vec<Column>) -> Result<Node> {
    let schema = Arc::clone(schema_of(&columns, 0..columns.len()).inner());
    let mut batch = RecordBatch::new_empty(Arc::clone(&schema));
    if !rows.is_empty() {
        let arrays = columns.iter().enumerate().map(|(index, column)| {
            let values = rows.iter().map(|row| {
                constant(&by_index(&row[index], &DFSchema::empty())?)?.cast_to(&column.data_type)
            });
            ScalarValue::iter_to_array(values.collect::<Result<Vec<_>>>()?)
        });
        batch = batch_of(&schema, arrays.collect::<Result<_>>()?, rows.len())
            .map_err(|error| plan_datafusion_err!("{error}"))?;
    }
    Ok(Node { label: "values".into(), ..Node::new(Op::Values(batch), Vec::new(), columns) })
}
