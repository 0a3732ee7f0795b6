//! Window markers on their way from one operator to the next.
//!
//! A marker is a row of nulls, flagged in its schema's metadata. As a row, it keeps its order among
//! the other rows.

use std::collections::HashMap;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use tidejoin_columnar::{Columns, batch_of};
use tidejoin_operators::{Batch, EventTime, Keyed, Keys, Result, Rows, Share};

const MARK: &str = "tidejoin.window";

pub(crate) fn marker(schema: &SchemaRef) -> Result<Columns> {
    let fields: Vec<_> =
        schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
    let nulls = fields.iter().map(|field| new_null_array(field.data_type(), 1)).collect();
    batch_of(
        &Schema::new_with_metadata(fields, HashMap::from([(MARK.to_owned(), String::new())]))
            .into(),
        nulls,
        1,
    )
    .map(Columns)
}

pub(crate) fn is_marker(rows: &RecordBatch) -> bool {
    rows.schema_ref().metadata().contains_key(MARK)
}

/// If the batch is a marker, returns a copy for each worker, keyed so that it goes to that worker.
pub fn address_marker(rows: &RecordBatch, workers: usize) -> Result<Option<Batch>> {
    if !is_marker(rows) {
        return Ok(None);
    }
    let mut keys = Keys::default();
    (0..workers).for_each(|worker| keys.push_for(Share::new(worker, workers)));
    Ok(Some(Batch::keyed(Keyed::new(
        Columns(rows.clone()).take(&vec![0; workers])?,
        keys,
        vec![EventTime::START; workers],
    ))))
}
