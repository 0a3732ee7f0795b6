//! Makes expressions ready to run on batches. Integer arithmetic that overflows is an error.

use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::{Expr, ExprSchemable, cast, lit};
use datafusion_physical_expr::expressions::BinaryExpr;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use tidejoin_columnar::Expression;
use tidejoin_operators::{Error, Result};

use crate::explain::show;
use crate::plan::{Column, schema_of};

/// For batches that start with the `columns` at `places`.
pub(crate) fn compile(expr: &Expr, columns: &[Column], places: &[usize]) -> Result<Expression> {
    let (schema, text) = (schema_of(columns, places.iter().copied()), show(expr, columns));
    let subtract = |part| match part {
        Expr::Negative(value) if value.get_type(&schema)?.is_integer() => {
            Ok(Transformed::yes(cast(lit(0), value.get_type(&schema)?) - *value))
        }
        other => Ok(Transformed::no(other)),
    };
    let check = |part: Arc<dyn PhysicalExpr>| match part.downcast_ref::<BinaryExpr>() {
        Some(binary) => {
            Ok(Transformed::yes(Arc::new(binary.clone().with_fail_on_overflow(true)) as _))
        }
        None => Ok(Transformed::no(part)),
    };
    let physical = expr.clone().transform_up(subtract).and_then(|expr| {
        create_physical_expr(&expr.data, &schema, &ExecutionProps::new(), &Default::default())?
            .transform_up(check)
    });
    let physical = physical.map_err(|error| Error::invalid(error.message()).at(&text))?.data;
    Ok(Expression::new(move |rows| {
        let values = physical.evaluate(rows).and_then(|values| values.into_array(rows.num_rows()));
        values.map_err(|error| {
            Error::failed(error.find_root().message()).at(format_args!("cannot compute {text}"))
        })
    }))
}
