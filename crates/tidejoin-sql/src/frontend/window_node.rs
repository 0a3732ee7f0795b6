//! Carries windows through DataFusion.
//!
//! Before the optimizer runs, the markers of a window become the columns of a node that it does not
//! know, so that no filter moves below it: one that did would change the sessions.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, DFSchema, DFSchemaRef, Result, exec_err, plan_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{
    ColumnarValue, Expr, ExprSchemable, Extension, LogicalPlan, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, UserDefinedLogicalNodeCore, Volatility, lit,
};
use tidejoin_columnar::sql_name;

use super::windows::COLUMNS;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker(String, Signature);

/// A window's times have the unit of its rows', or milliseconds if those are coarser.
fn window_type(time: &DataType) -> Result<DataType> {
    match time {
        DataType::Timestamp(unit, zone) => {
            Ok(DataType::Timestamp(*unit.max(&TimeUnit::Millisecond), zone.clone()))
        }
        DataType::Date32 => Ok(DataType::Timestamp(TimeUnit::Millisecond, None)),
        other => plan_err!(
            "a window needs a TIMESTAMP or a DATE, and this time is a {}",
            sql_name(other)
        ),
    }
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        window_type(&arguments[0])
    }

    fn invoke_with_args(&self, _arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("the start or the end of a window needs that window in GROUP BY")
    }
}

pub(super) fn markers() -> [ScalarUDF; 3] {
    COLUMNS.map(|column| {
        Marker(format!("__{column}"), Signature::variadic_any(Volatility::Immutable)).into()
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct WindowNode {
    pub input: LogicalPlan,
    /// The arguments of a marker.
    pub exprs: Vec<Expr>,
    names: Vec<String>,
    schema: DFSchemaRef,
}

impl PartialOrd for WindowNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl WindowNode {
    fn new(input: LogicalPlan, exprs: Vec<Expr>, names: Vec<String>) -> Result<Self> {
        let data_type = window_type(&exprs[0].get_type(input.schema())?)?;
        let added = Schema::new(
            names.iter().map(|name| Field::new(name, data_type.clone(), true)).collect::<Vec<_>>(),
        );
        let schema = Arc::new(input.schema().join(&DFSchema::try_from(added)?)?);
        Ok(Self { input, exprs, names, schema })
    }
}

impl UserDefinedLogicalNodeCore for WindowNode {
    fn name(&self) -> &str {
        "a window"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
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

    fn with_exprs_and_inputs(
        &self,
        exprs: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        Self::new(inputs.remove(0), exprs, self.names.clone())
    }
}

fn as_marker(expr: &Expr) -> Option<&ScalarFunction> {
    match expr {
        Expr::Alias(alias) => as_marker(&alias.expr),
        Expr::ScalarFunction(call) if call.name().starts_with("__window_") => Some(call),
        _ => None,
    }
}

/// Puts a [`WindowNode`] below each projection and each grouping that has a window's markers.
pub(super) fn protect(plan: LogicalPlan) -> Result<LogicalPlan> {
    let replace = |plan: LogicalPlan| {
        let (exprs, input) = match &plan {
            LogicalPlan::Projection(projection) => (&projection.expr, &projection.input),
            LogicalPlan::Aggregate(aggregate) => (&aggregate.group_expr, &aggregate.input),
            _ => return Ok(Transformed::no(plan)),
        };
        let markers: Vec<_> = exprs.iter().filter_map(as_marker).collect();
        let mut arguments = match markers[..] {
            [] => return Ok(Transformed::no(plan)),
            [start, end, time] if start.args == end.args && end.args == time.args => {
                start.args.clone()
            }
            _ => {
                return plan_err!(
                    "a query can have one window, and the likes of TUMBLE_START need the same one in GROUP BY"
                );
            }
        };
        if matches!(plan, LogicalPlan::Aggregate(_)) && arguments[2] == lit(0i64) {
            arguments.extend(exprs.iter().filter(|key| as_marker(key).is_none()).cloned());
        }
        // Each column is named as its marker, so the names in the plan above stay right.
        let name =
            |call: &ScalarFunction| Expr::ScalarFunction(call.clone()).schema_name().to_string();
        let node = WindowNode::new(
            LogicalPlan::clone(input),
            arguments,
            markers.into_iter().map(name).collect(),
        )?;
        let placed = plan.expressions().into_iter().map(|expr| {
            let to_column = |part: Expr| match (&part, as_marker(&part)) {
                (Expr::ScalarFunction(_), Some(call)) => {
                    Ok(Transformed::yes(Column::new_unqualified(name(call)).into()))
                }
                _ => Ok(Transformed::no(part)),
            };
            Ok(expr.transform_down(to_column)?.data)
        });
        let input = LogicalPlan::Extension(Extension { node: Arc::new(node) });
        plan.with_new_exprs(placed.collect::<Result<_>>()?, vec![input]).map(Transformed::yes)
    };
    Ok(plan.transform_up_with_subqueries(replace)?.data)
}
