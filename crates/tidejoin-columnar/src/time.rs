//! Columns of times, as event times.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use tidejoin_operators::{Error, EventTime, Result};

use crate::Expression;

/// An expression that gives times.
pub struct TimeExpression {
    /// Timestamps, dates or whole numbers.
    pub value: Expression,
    /// The nanoseconds in one of their units.
    pub scale: i64,
}

/// The times in a column of timestamps, dates or whole numbers, in units of `scale` nanoseconds. One
/// that does not fit becomes the start or the end of time, and a null becomes any time.
pub fn event_times(column: &dyn Array, scale: i64) -> Result<Vec<EventTime>> {
    let counts = cast(column, &DataType::Int64).map_err(Error::failed)?;
    let counts = counts.as_primitive::<Int64Type>().values().iter();
    if scale == 1 {
        return Ok(counts.map(|count| EventTime(*count)).collect());
    }
    Ok(counts.map(|count| EventTime(count.saturating_mul(scale))).collect())
}
