//! What is inferred from the values of a table in memory, in Avro or in Arrow IPC, where Parquet would have
//! it in a footer.

use std::path::Path;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use tidejoin_columnar::{conform, tick_of};
use tidejoin_formats::parquet_schema::with_wide_keys;
use tidejoin_formats::{DataFrame, Layout};
use tidejoin_operators::{EventTime, Result};

use super::InferredColumn;
use super::typed::column_of;
use crate::source::{Contents, Disorder, Unread};

/// Calls `see` with each value of a column of times or whole numbers, in its own unit.
fn each_count(column: &ArrayRef, see: impl FnMut(i64)) -> Result<()> {
    match conform(column, &DataType::Int64)?.as_primitive::<Int64Type>() {
        counts if counts.null_count() == 0 => counts.values().iter().copied().for_each(see),
        counts => counts.iter().flatten().for_each(see),
    }
    Ok(())
}

pub(super) fn columns_of(path: &Path, layout: &Layout) -> Result<Vec<InferredColumn>> {
    let schema = Unread::open(path, layout, None)?.schema;
    let mut columns = Vec::from_iter(schema.fields().iter().map(|field| {
        let column = column_of(&with_wide_keys(field));
        InferredColumn {
            has_wide_integers: matches!(column.value_type, DataType::Int64 | DataType::UInt64),
            ..column
        }
    }));
    // Unless the event time is known, any timestamp may yet become it.
    let is_candidate = |column: &&mut InferredColumn| {
        layout.required.is_empty() && matches!(column.value_type, DataType::Timestamp(..))
    };
    let mut times = Vec::from_iter(columns.iter_mut().filter(is_candidate));
    times.iter_mut().for_each(|column| column.has_event_times = true);
    let names = Vec::from_iter(times.iter().map(|column| column.field.name().clone()));
    let mut contents =
        if names.is_empty() { Contents::Empty } else { Contents::open(path, layout, names, None)? };
    while let Some(rows) = contents.next_batch()? {
        for (column, values) in times.iter_mut().zip(rows.columns()) {
            let (most, mut farthest) = (i64::MAX / tick_of(&column.value_type), 0);
            each_count(values, |count| farthest = count.unsigned_abs().max(farthest))?;
            column.has_event_times &= farthest < most as u64;
        }
    }
    Ok(columns)
}

/// The disorder of a column that is read with no change of zone, if its type gives its unit.
pub(super) fn disorder_of(rows: &DataFrame, column: usize) -> Result<Option<i64>> {
    let Some(data_type) = rows.schema.fields().get(column).map(|field| field.data_type()) else {
        return Ok(None);
    };
    if !matches!(data_type, DataType::Timestamp(..) | DataType::Date32) {
        return Ok(None);
    }
    let mut disorder = Disorder::default();
    rows.batches.iter().try_for_each(|batch| {
        each_count(batch.column(column), |count| disorder.see(EventTime(count)))
    })?;
    Ok(Some(disorder.worst.saturating_mul(tick_of(data_type))))
}
