//! Expressions ready to run on batches. Integer arithmetic that overflows is an error.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options, prep_null_mask_filter};
use arrow::datatypes::DataType;
use datafusion_common::DataFusionError;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::{Expr, ExprSchemable, cast, lit};
use datafusion_physical_expr::expressions::BinaryExpr;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use tidejoin_operators::{Error, Result};

use crate::explain::show;
use crate::plan::{Column, schema_of};

pub(crate) struct Compiled {
    physical: Arc<dyn PhysicalExpr>,
    text: String,
}

/// The array as exactly `data_type`. A value that does not fit is an error.
pub(super) fn conform(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(Arc::clone(array));
    }
    cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(Error::failed)
}

impl Compiled {
    /// For batches that start with the `columns` at `places`.
    pub fn new(expr: &Expr, columns: &[Column], places: &[usize]) -> Result<Self> {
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
        Ok(Self { physical, text })
    }

    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let values =
            self.physical.evaluate(rows).and_then(|values| values.into_array(rows.num_rows()));
        values.map_err(|error: DataFusionError| {
            Error::failed(error.find_root().message())
                .at(format_args!("cannot compute {}", self.text))
        })
    }

    /// Where the expression is true. The answer has no nulls.
    pub fn test(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let values = conform(&self.evaluate(rows)?, &DataType::Boolean)?;
        let values = values.as_boolean();
        Ok(if values.nulls().is_some() { prep_null_mask_filter(values) } else { values.clone() })
    }
}
