//! Values computed from a batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::DataType;
use tidejoin_operators::Result;

use crate::conform;

type Evaluate = dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync;

/// A function that gives a value for each row.
#[derive(Clone)]
pub struct Expression(Arc<Evaluate>);

impl Expression {
    /// Wraps a function.
    pub fn new(
        evaluate: impl Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(evaluate))
    }

    /// The value of each row.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        (self.0)(rows)
    }

    /// Where the value is true. The answer has no nulls.
    pub fn test(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let values = conform(&self.evaluate(rows)?, &DataType::Boolean)?;
        let values = values.as_boolean();
        Ok(if values.nulls().is_some() { prep_null_mask_filter(values) } else { values.clone() })
    }
}
