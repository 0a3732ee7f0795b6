//! A table that is in memory already.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

/// Rows that a caller has lent. They are read as those of one Parquet file would be.
#[derive(Debug)]
pub struct DataFrame {
    /// What messages call it.
    pub name: String,
    /// Its columns.
    pub schema: SchemaRef,
    /// Its rows, in order.
    pub batches: Vec<RecordBatch>,
}

impl DataFrame {
    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }
}
