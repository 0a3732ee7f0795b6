//! Columns of times, as event times.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use tidejoin_operators::{Error, EventTime, Result};

use crate::Expression;

/// The nanoseconds in a unit.
pub fn nanos_per(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The nanoseconds in one step of a timestamp, a date, a time of day or a duration. Whole numbers count nanoseconds.
pub fn tick_of(data_type: &DataType) -> i64 {
    match data_type {
        DataType::Timestamp(unit, _)
        | DataType::Time32(unit)
        | DataType::Time64(unit)
        | DataType::Duration(unit) => nanos_per(*unit),
        DataType::Date64 => nanos_per(TimeUnit::Millisecond),
        DataType::Date32 => 86_400 * nanos_per(TimeUnit::Second),
        _ => 1,
    }
}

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
    Ok(counts.map(|count| EventTime(count.saturating_mul(scale))).collect())
}
