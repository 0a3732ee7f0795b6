//! Keeps DataFusion from copying a part of an expression, where nesting would double it again and again.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::and_kleene;
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::{Between, Expr, LogicalPlan};
use datafusion_optimizer::push_down_filter::PushDownFilter;
use datafusion_optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use tidejoin_operators::Error;
use tidejoin_plan::kernel::Kernel;

/// An expression of more steps than this is never copied.
const MOST_COPIED_STEPS: usize = 200;

/// Whether these expressions are too large to copy. Constants do not count.
pub(super) fn are_large<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> bool {
    let mut steps = 0;
    for expr in exprs {
        let _ = expr.apply(|part| {
            steps += usize::from(!matches!(part, Expr::Literal(..)));
            Ok(if steps > MOST_COPIED_STEPS {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        });
    }
    steps > MOST_COPIED_STEPS
}

/// Makes a call of each `BETWEEN` with a large value, which would become two comparisons of it.
pub(super) fn seal_betweens(expr: Expr) -> Result<Transformed<Expr>> {
    let seal = |part: Expr| match part {
        Expr::Between(Between { expr, negated, low, high })
            if has_betweens(&expr) || are_large([&*expr]) =>
        {
            let kernel = Kernel::giving("between", DataType::Boolean, |call| {
                let (value, low, high) = (call.array(0)?, call.array(1)?, call.array(2)?);
                let both = gt_eq(&value, &low)
                    .and_then(|above| and_kleene(&above, &lt_eq(&value, &high)?));
                Ok(Arc::new(both.map_err(Error::failed)?) as ArrayRef)
            });
            let call = kernel.call(vec![*expr, *low, *high]);
            Ok(Transformed::yes(if negated { !call } else { call }))
        }
        other => Ok(Transformed::no(other)),
    };
    expr.transform_up(seal)
}

fn has_betweens(expr: &Expr) -> bool {
    let mut count = 0;
    let is_second = |part: &Expr| {
        count += usize::from(matches!(part, Expr::Between(_)));
        Ok(count > 1)
    };
    expr.exists(is_second).unwrap_or_default()
}

/// Moves filters down, but not through a projection whose values would make them much larger. Nor through an
/// aggregate with no keys, which gives a row even if none is left: DataFusion would move a constant condition.
#[derive(Debug, Default)]
pub(super) struct PushDownSmallFilters(PushDownFilter);

impl OptimizerRule for PushDownSmallFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let (mut input, mut predicates) = (&plan, Vec::new());
        while let LogicalPlan::Filter(filter) = input {
            predicates.push(&filter.predicate);
            input = &filter.input;
        }
        if matches!(input, LogicalPlan::Aggregate(total) if total.group_expr.is_empty()) {
            return Ok(Transformed::no(plan));
        }
        if let LogicalPlan::Projection(projection) = input
            && are_large(predicates.iter().copied())
            && predicates.into_iter().flat_map(Expr::column_refs).any(|column| {
                let value = projection
                    .schema
                    .maybe_index_of_column(column)
                    .map(|at| projection.expr[at].clone().unalias());
                value.is_some_and(|value| value.try_as_col().is_none())
            })
        {
            return Ok(Transformed::no(plan));
        }
        self.0.rewrite(plan, config)
    }
}
