//! Keeps apart the expressions that DataFusion would give one name. It finds the keys, aggregates and
//! `OVER` calls of a query by their names, and leaves casts and brackets out of those.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion_sql::planner::SqlToRel;
use datafusion_sql::sqlparser::ast::{self, Query, Statement, Value, visit_expressions_mut};
use tidejoin_plan::Checked;

use super::arithmetic::map_expressions;
use super::catalog::Catalog;
use super::flink::template;

/// `(value, label)`: the value, under a name that has the label.
const LABELLED: &str = "__labelled";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Labelled(Signature);

impl ScalarUDFImpl for Labelled {
    fn name(&self) -> &str {
        LABELLED
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(arguments.args.swap_remove(0))
    }
}

pub(super) fn function() -> ScalarUDF {
    Labelled(Signature::any(2, Volatility::Immutable)).into()
}

pub(super) fn labelled(value: &ast::Expr, label: String) -> Checked<ast::Expr> {
    let label = ast::Expr::value(Value::SingleQuotedString(label));
    template(&format!("{LABELLED}($1, $2)"), &[value, &label])
}

/// The label of a cast.
pub(super) fn of_cast(expr: &ast::Expr) -> Option<String> {
    let ast::Expr::Cast { kind, data_type, .. } = expr else { return None };
    Some(format!("{kind:?} {data_type}"))
}

pub(super) fn without_label(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::ScalarFunction(mut call) if call.name() == LABELLED => {
            Transformed::yes(call.args.swap_remove(0))
        }
        other => Transformed::no(other),
    }
}

/// Labels each cast, and each operator, whose label then stands for its brackets.
fn label_all(query: &mut Query) -> Checked<()> {
    let outcome = visit_expressions_mut(query, |expr| {
        let is_operator = matches!(expr, ast::Expr::BinaryOp { .. });
        match of_cast(expr).or(is_operator.then(String::new)).map(|label| labelled(expr, label)) {
            Some(Err(mistake)) => return ControlFlow::Break(mistake),
            Some(Ok(new)) => *expr = new,
            None => {}
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(()), Err)
}

/// Plans a query, with labels if two of its expressions would otherwise have one name. Other queries
/// get none, since their names show in errors, and their plans must fit their checkpoints.
pub(super) fn plan(query: &Query, catalog: &Catalog) -> Checked<LogicalPlan> {
    let plan = |query| SqlToRel::new(catalog).sql_statement_to_plan(Statement::Query(query));
    let is_clash = |message: String| {
        ["Schema contains duplicate", "require unique expression names"]
            .iter()
            .any(|words| message.contains(words))
    };
    let clash = match plan(query.clone().into()) {
        Err(error) if is_clash(error.to_string()) => error,
        other => return Ok(other?),
    };
    let mut query = query.clone();
    label_all(&mut query)?;
    let labelled = plan(query.into()).map_err(|_| clash)?;
    Ok(map_expressions(labelled, |expr, _| expr.transform_up(|part| Ok(without_label(part))))?)
}
