//! What is inferred from the values of a table in memory, where Parquet would have it in a footer.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use tidejoin_columnar::{conform, tick_of};
use tidejoin_formats::DataFrame;
use tidejoin_operators::{EventTime, Result};

use super::InferredColumn;
use super::parquet::column_of;
use crate::source::Disorder;

/// Calls `see` with each value of a column of times or whole numbers, in its own unit.
fn each_count(rows: &DataFrame, column: usize, mut see: impl FnMut(i64)) -> Result<()> {
    for batch in &rows.batches {
        let counts = conform(batch.column(column), &DataType::Int64)?;
        match counts.as_primitive::<Int64Type>() {
            counts if counts.null_count() == 0 => {
                counts.values().iter().copied().for_each(&mut see)
            }
            counts => counts.iter().flatten().for_each(&mut see),
        }
    }
    Ok(())
}

/// `seeks_times` says whether any column may yet become the event time.
pub(super) fn columns_of(rows: &DataFrame, seeks_times: bool) -> Result<Vec<InferredColumn>> {
    let columns = rows.schema.fields().iter().enumerate().map(|(index, field)| {
        let mut column = column_of(field);
        column.has_wide_integers = matches!(column.value_type, DataType::Int64 | DataType::UInt64);
        if seeks_times && matches!(field.data_type(), DataType::Timestamp(..)) {
            let (most, mut farthest) = (i64::MAX / tick_of(field.data_type()), 0);
            each_count(rows, index, |count| farthest = count.unsigned_abs().max(farthest))?;
            column.has_event_times = farthest < most as u64;
        }
        Ok(column)
    });
    columns.collect()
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
    each_count(rows, column, |count| disorder.see(EventTime(count)))?;
    Ok(Some(disorder.worst.saturating_mul(tick_of(data_type))))
}
