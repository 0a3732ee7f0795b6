//! Finds the rows that a sink cannot take.

use arrow::array::RecordBatch;
use tidejoin_formats::describe_row;
use tidejoin_graph::SinkCounters;
use tidejoin_operators::{Error, Result};

/// Gives the rows to `take`, which must take all or none. Those that it refuses are found by halving,
/// and fail the job or are skipped, as `counters` say. Returns how many were skipped.
pub fn sift(
    rows: &RecordBatch,
    counters: &SinkCounters,
    take: &mut dyn FnMut(&RecordBatch) -> Result<()>,
) -> Result<usize> {
    let (count, half) = (rows.num_rows(), rows.num_rows() / 2);
    match take(rows) {
        Err(error) if count == 1 => {
            let problem = Error::failed(format!("{error}. The row is {}", describe_row(rows, 0)));
            counters.check_skips(&problem)?;
            counters.add_refused(&problem);
            Ok(1)
        }
        Err(_) if count > 1 => Ok(sift(&rows.slice(0, half), counters, take)?
            + sift(&rows.slice(half, count - half), counters, take)?),
        other => other.map(|()| 0),
    }
}
