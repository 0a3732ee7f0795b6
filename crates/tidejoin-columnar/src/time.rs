//! Columns of times, as event times.

use arrow::array::{Array, AsArray};
use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::cast;
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use tidejoin_operators::{Error, EventTime, Result};

use crate::Expression;
use crate::{conform, tick_of};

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

/// Calls `compute` with one timestamp for each different second, and gives each row the result for its own.
pub fn for_each_second(
    times: &ArrayRef,
    compute: impl Fn(ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    const SLOTS: usize = 64;
    let (counts, per_second) =
        (conform(times, &DataType::Int64)?, 1_000_000_000 / tick_of(times.data_type()));
    let (mut recent, mut firsts, mut last) = ([None; SLOTS], Vec::new(), (0..0, 0));
    let indices = counts.as_primitive::<Int64Type>().iter().zip(0..).map(|(count, row)| {
        let count = count?;
        if !last.0.contains(&count) {
            let second = count.div_euclid(per_second);
            let slot = &mut recent[second as usize % SLOTS];
            let (_, index) =
                *slot.insert(slot.filter(|(own, _)| *own == second).unwrap_or_else(|| {
                    firsts.push(row);
                    (second, firsts.len() as u32 - 1)
                }));
            let start = second.saturating_mul(per_second);
            last = (start..start.saturating_add(per_second), index);
        }
        Some(last.1)
    });
    let indices = UInt32Array::from_iter(indices);
    let results = compute(take(times, &UInt32Array::from(firsts), None).map_err(Error::failed)?)?;
    take(&results, &indices, None).map_err(Error::failed)
}
