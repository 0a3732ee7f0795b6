//! Carries ASOF and one-to-one joins through DataFusion.
//!
//! They are planned as plain joins with a marker in the condition. Before the optimizer runs, each
//! becomes a node that it does not know, so that no filter moves across it: one that did would
//! change which match is the nearest, or which rows are still free.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{
    DFSchemaRef, JoinConstraint, JoinType, Result, exec_err, plan_datafusion_err, plan_err,
};
use datafusion_expr::utils::{split_binary, split_conjunction_owned};
use datafusion_expr::{
    Between, BinaryExpr, ColumnarValue, Expr, Extension, Join, LogicalPlan, Operator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, UserDefinedLogicalNodeCore,
    Volatility, build_join_schema, lit,
};
use tidejoin_plan::{Column, show};

use super::catalog::Catalog;
use super::lower::by_index;
use crate::parse::{ASOF_MARKER, ONE_TO_ONE_MARKER};

/// What counts against a comparison of other values than times, in the choice of the order.
const NOT_TIMES: usize = 3;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker(Signature, &'static str);

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        self.1
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("MATCH_CONDITION must be joined to the rest of an ASOF join's condition by AND")
    }
}

pub(super) fn markers() -> [ScalarUDF; 2] {
    [ASOF_MARKER, ONE_TO_ONE_MARKER]
        .map(|name| Marker(Signature::variadic_any(Volatility::Immutable), name).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct AsofNode {
    pub sides: Vec<LogicalPlan>,
    pub join_type: JoinType,
    /// The order, the other conditions, and then the columns of the primary key.
    pub exprs: Vec<Expr>,
    /// If so, it has no order.
    pub is_one_to_one: bool,
    schema: DFSchemaRef,
}

impl PartialOrd for AsofNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl AsofNode {
    fn new(sides: Vec<LogicalPlan>, join_type: JoinType, exprs: Vec<Expr>) -> Result<Self> {
        let schema = Arc::new(build_join_schema(sides[0].schema(), sides[1].schema(), &join_type)?);
        Ok(Self { sides, join_type, exprs, is_one_to_one: false, schema })
    }
}

impl UserDefinedLogicalNodeCore for AsofNode {
    fn name(&self) -> &str {
        "ASOF JOIN"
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
        Ok(Self { is_one_to_one: self.is_one_to_one, ..Self::new(sides, self.join_type, exprs)? })
    }
}

/// Replaces each marked join by an [`AsofNode`].
pub(super) fn protect(plan: LogicalPlan, catalog: &Catalog) -> Result<LogicalPlan> {
    let replace = |plan| match &plan {
        LogicalPlan::Join(join) => Ok(match marked(join, catalog)? {
            Some(node) => {
                Transformed::yes(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
            }
            None => Transformed::no(plan),
        }),
        _ => Ok(Transformed::no(plan)),
    };
    Ok(plan.transform_up_with_subqueries(replace)?.data)
}

fn marked(join: &Join, catalog: &Catalog) -> Result<Option<AsofNode>> {
    let sides = || Vec::from([&join.left, &join.right].map(|side| LogicalPlan::clone(side)));
    if let (JoinConstraint::Using, [keys @ .., time, again]) = (join.join_constraint, &join.on[..])
        && time == again
    {
        let keys = keys.iter().cloned().map(|(left, right)| left.eq(right));
        let exprs =
            vec![time.0.clone().gt_eq(time.1.clone()), keys.reduce(Expr::and).unwrap_or(lit(true))];
        return AsofNode::new(sides(), join.join_type, exprs).map(Some);
    }
    let mut either =
        Vec::from_iter(join.filter.iter().flat_map(|all| split_binary(all, Operator::Or)));
    if matches!(either.first(), Some(Expr::ScalarFunction(call)) if call.name() == ONE_TO_ONE_MARKER)
    {
        let condition = either.drain(1..).cloned().reduce(Expr::or).unwrap_or(lit(true));
        let node = AsofNode::new(sides(), join.join_type, vec![lit(true), condition])?;
        return Ok(Some(AsofNode { is_one_to_one: true, ..node }));
    }
    let (mut markers, mut conditions, mut betweens) = (Vec::new(), Vec::new(), Vec::new());
    for condition in join.filter.iter().cloned().flat_map(split_conjunction_owned) {
        match condition {
            Expr::ScalarFunction(call) if call.name() == ASOF_MARKER => markers.push(call.args),
            Expr::Between(Between { expr, negated: false, low, high }) => {
                betweens.push(conditions.len());
                conditions.extend([expr.clone().gt_eq(*low), expr.lt_eq(*high)])
            }
            other => conditions.push(other),
        }
    }
    let Some(mut exprs) = markers.into_iter().min_by_key(|arguments| arguments[0] == lit(true))
    else {
        return Ok(None);
    };
    if !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
        return plan_err!("an ASOF join must be an inner or a left join");
    }
    if exprs[0] == lit(true) {
        // Of two bounds, the one with an offset is the tolerance; failing that, the second.
        let orders = conditions
            .iter()
            .enumerate()
            .filter_map(|(index, condition)| Some((offsets(condition, join)?, index)));
        let (fewest, index) = orders.clone().min().ok_or_else(|| {
            plan_datafusion_err!("an ASOF join needs a comparison of the two sides' times, such as a.ts >= b.ts, joined to the keys by AND")
        })?;
        let mut rivals = orders.filter(|(count, other)| *count < NOT_TIMES && *other != index);
        let is_between = betweens.contains(&index) || betweens.contains(&index.wrapping_sub(1));
        if rivals.any(|(count, other)| count == fewest || other < index || is_between) {
            let named = Vec::from_iter(join.schema.columns().iter().zip(join.schema.fields()).map(
                |(column, field)| Column {
                    name: column.flat_name(),
                    data_type: field.data_type().clone(),
                },
            ));
            let order =
                by_index(&conditions[index], &join.schema).map(|order| show(&order, &named))?;
            catalog.warn(format!(
                "an ASOF condition can be read in either direction. It is taken to look for the nearest row with {order}. \
                 Put the comparison that is meant in MATCH_CONDITION (...), before ON"
            ));
        }
        exprs[0] = conditions.remove(index);
    }
    exprs.insert(1, conditions.into_iter().reduce(Expr::and).unwrap_or(lit(true)));
    AsofNode::new(sides(), join.join_type, exprs).map(Some)
}

/// If the condition orders a time of one side against one of the other: how many of the two are
/// more than a column.
fn offsets(condition: &Expr, join: &Join) -> Option<usize> {
    use datafusion_expr::ExprSchemable;
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq,
        right,
    }) = condition
    else {
        return None;
    };
    let columns = condition.column_refs();
    let is_on_both = [&join.left, &join.right]
        .iter()
        .all(|side| columns.iter().any(|column| side.schema().has_column(column)));
    let is_time = left.get_type(&join.schema).is_ok_and(|data_type| data_type.is_temporal());
    is_on_both.then(|| {
        [left, right].iter().filter(|operand| operand.try_as_col().is_none()).count()
            + NOT_TIMES * usize::from(!is_time)
    })
}
