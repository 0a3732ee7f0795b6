//! Copies rows of an Arrow column of any type and size.

use arrow::array::{Array, AsArray, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{Field, Int64Type, Schema};
use arrow::error::ArrowError;
use arrow_pyarrow::{PyArrowType, Table};
use pyo3::prelude::*;
use std::sync::Arc;

use crate::collect::BATCH_ROWS;
use crate::raised;

fn taken(values: &Table, rows: &Table) -> Result<Table, ArrowError> {
    let data_type = values.schema().field(0).data_type().clone();
    let null = new_null_array(&data_type, 1);
    let mut parts =
        Vec::from_iter(values.record_batches().iter().map(|batch| batch.column(0) as &dyn Array));
    let ends = parts.iter().scan(0, |end, part| {
        *end += part.len();
        Some(*end)
    });
    let starts = Vec::from_iter([0].into_iter().chain(ends));
    parts.push(&null);
    let numbers =
        rows.record_batches().iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>());
    let picks = Vec::from_iter(numbers.map(|number| {
        let row = number.map_or(starts[starts.len() - 1], |number| number as usize);
        let part = starts.partition_point(|start| *start <= row) - 1;
        (part, row - starts[part])
    }));
    let schema =
        Arc::new(Schema::new(vec![Field::clone(values.schema().field(0)).with_nullable(true)]));
    let batches = picks
        .chunks(BATCH_ROWS)
        .map(|picks| RecordBatch::try_new(Arc::clone(&schema), vec![interleave(&parts, picks)?]));
    Table::try_new(batches.collect::<Result<_, _>>()?, schema)
}

/// Each table has one column. A null among the numbers of the rows gives a null.
#[pyfunction]
pub fn take(
    python: Python<'_>,
    values: PyArrowType<Table>,
    rows: PyArrowType<Table>,
) -> PyResult<PyArrowType<Table>> {
    python.detach(|| taken(&values.0, &rows.0)).map(PyArrowType).map_err(raised)
}
