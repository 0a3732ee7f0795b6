//! Copies rows of an Arrow column of any type and size.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int64Array, RecordBatch, new_null_array,
};
use arrow::compute::{cast, interleave};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use arrow_pyarrow::{PyArrowType, Table};
use pyo3::prelude::*;

use crate::collect::BATCH_ROWS;
use crate::raised;

/// Replaces the chunks of a categorical by codes into one list of categories, which it returns. Those are in
/// the order of the chunks' own, each once. `interleave` would repeat some, and drop the unused ones.
fn unify(chunks: &mut [ArrayRef]) -> Result<ArrayRef, ArrowError> {
    let lists =
        Vec::from_iter(chunks.iter().map(|chunk| Arc::clone(chunk.as_any_dictionary().values())));
    let converter = RowConverter::new(vec![SortField::new(lists[0].data_type().clone())])?;
    let (mut codes, mut firsts) = (HashMap::new(), Vec::new());
    let mut own = Int64Array::new_null(0);
    for (part, (chunk, list)) in chunks.iter_mut().zip(&lists).enumerate() {
        // The slices of one array share their list, which may be far longer than they are.
        if part == 0 || !list.to_data().ptr_eq(&lists[part - 1].to_data()) {
            let categories = converter.convert_columns(std::slice::from_ref(list))?;
            own = Int64Array::from_iter_values(categories.iter().enumerate().map(
                |(at, category)| {
                    *codes.entry(category.owned()).or_insert_with(|| {
                        firsts.push((part, at));
                        firsts.len() as i64 - 1
                    })
                },
            ));
        }
        *chunk = arrow::compute::take(&own, chunk.as_any_dictionary().keys(), None)?;
    }
    interleave(&Vec::from_iter(lists.iter().map(AsRef::as_ref)), &firsts)
}

fn taken(values: &Table, rows: &Table) -> Result<Table, ArrowError> {
    let mut data_type = values.schema().field(0).data_type().clone();
    let parts = values.record_batches().iter().map(|batch| Arc::clone(batch.column(0)));
    let mut parts = Vec::from_iter(parts);
    let ends = parts.iter().scan(0, |end, part| {
        *end += part.len();
        Some(*end)
    });
    let starts = Vec::from_iter([0].into_iter().chain(ends));
    parts.push(new_null_array(&data_type, 1));
    let mut categories = None;
    if let DataType::Dictionary(key, _) = &mut data_type {
        let last = categories.insert(unify(&mut parts)?).len().saturating_sub(1) as i64;
        if cast(&Int64Array::from(vec![last]), key)?.is_null(0) {
            **key = DataType::Int64;
        }
    }
    let numbers =
        rows.record_batches().iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>());
    let picks = Vec::from_iter(numbers.map(|number| {
        let row = number.map_or(starts[starts.len() - 1], |number| number as usize);
        let part = starts.partition_point(|start| *start <= row) - 1;
        (part, row - starts[part])
    }));
    let field = Field::clone(values.schema().field(0)).with_data_type(data_type.clone());
    let schema = Arc::new(Schema::new(vec![field.with_nullable(true)]));
    let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
    let batches = picks.chunks(BATCH_ROWS).map(|picks| {
        let mut column = interleave(&parts, picks)?;
        if let Some(categories) = &categories {
            let codes = column.as_primitive::<Int64Type>().clone();
            column = cast(&DictionaryArray::try_new(codes, Arc::clone(categories))?, &data_type)?;
        }
        RecordBatch::try_new(Arc::clone(&schema), vec![column])
    });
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
