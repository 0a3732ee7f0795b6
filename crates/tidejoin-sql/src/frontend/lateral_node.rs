//! Carries a subquery with an aggregate or a limit through DataFusion, as a node that it does not know.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema};
use datafusion_common::{DFSchema, DFSchemaRef, Result, not_impl_err};
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, UserDefinedLogicalNodeCore, lit,
};
use tidejoin_operators::join::Kind;
use tidejoin_plan::{Column, Gives, Join, Node, Op, Subquery, schema_of, show};

use super::lower::by_index;

/// What the expressions after the condition are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Shape {
    /// Aggregates, whose columns have these names.
    Aggregates(Vec<String>),
    /// What the rows are sorted by.
    Rows {
        options: Vec<SortOptions>,
        wanted: std::ops::Range<usize>,
        is_single: bool,
        is_outer: bool,
    },
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct LateralNode {
    /// The outer rows and the inner ones.
    pub sides: Vec<LogicalPlan>,
    /// The condition, and then what `shape` says.
    pub exprs: Vec<Expr>,
    pub shape: Shape,
    schema: DFSchemaRef,
}

impl PartialOrd for LateralNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl LateralNode {
    pub fn new(sides: Vec<LogicalPlan>, exprs: Vec<Expr>, shape: Shape) -> Result<Self> {
        let mut schema = sides[0].schema().join(sides[1].schema())?;
        if let Shape::Aggregates(names) = &shape {
            let fields = names
                .iter()
                .zip(&exprs[1..])
                .map(|(name, call)| Ok(Field::new(name, call.get_type(&schema)?, true)));
            let results = DFSchema::try_from(Schema::new(fields.collect::<Result<Vec<_>>>()?))?;
            schema = sides[0].schema().join(&results)?;
        } else {
            // An inner column can be null here even if it never is in its table.
            schema = datafusion_expr::build_join_schema(
                sides[0].schema(),
                sides[1].schema(),
                &datafusion_common::JoinType::Left,
            )?;
        }
        Ok(Self { sides, exprs, shape, schema: Arc::new(schema) })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    /// The node of our plan, given those of its sides.
    pub fn lower(&self, sides: [Node; 2]) -> Result<Node> {
        let schema = self.sides[0].schema().join(self.sides[1].schema())?;
        let exprs = self.exprs.iter().map(|expr| by_index(expr, &schema));
        let mut exprs = exprs.collect::<Result<Vec<_>>>()?;
        let mut conditions = split_conjunction_owned(exprs.remove(0));
        conditions.retain(|condition| *condition != lit(true));
        let mut columns = [&sides[0].columns[..], &sides[1].columns].concat();
        let (kind, gives) = match self.shape.clone() {
            Shape::Rows { options, wanted, is_single, is_outer } => {
                let order = exprs.into_iter().zip(options).collect();
                (
                    if is_outer { Kind::Left } else { Kind::Inner },
                    Gives::Rows { order, wanted, is_single },
                )
            }
            Shape::Aggregates(_) => {
                let (types, mut results, mut calls) =
                    (schema_of(&columns, 0..columns.len()), Vec::new(), Vec::new());
                for call in exprs {
                    results.push(Column {
                        name: show(&call, &columns),
                        data_type: call.get_type(&types)?,
                    });
                    let Expr::AggregateFunction(call) = call else {
                        return not_impl_err!("the aggregate {call}");
                    };
                    super::grouping::check_call(&call)?;
                    calls.push(call);
                }
                columns.splice(sides[0].columns.len().., results);
                (Kind::Left, Gives::Aggregates(calls))
            }
        };
        let subquery = Subquery { join: Join::new(kind, conditions, None), gives };
        Ok(Node::new(Op::Lateral(vec![subquery]), sides.into(), columns))
    }
}

impl UserDefinedLogicalNodeCore for LateralNode {
    fn name(&self) -> &str {
        "a subquery"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.sides.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.exprs.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, sides: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(sides, exprs, self.shape.clone())
    }
}
