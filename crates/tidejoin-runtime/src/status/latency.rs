//! A histogram of rows by how long they took.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Rows of output by their latency.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    /// The rows in each bucket: above the previous bound, and up to its own. The last bucket has no
    /// upper bound.
    pub counts: [u64; Latency::BOUNDS.len() + 1],
    /// The sum of all latencies, in seconds.
    pub seconds: f64,
}

impl Latency {
    /// The upper bounds of the buckets, in seconds.
    pub const BOUNDS: [f64; 15] = [
        0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0,
        10.0,
    ];

    pub(crate) fn record(&mut self, taken: Duration, rows: usize) {
        let seconds = taken.as_secs_f64();
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < seconds)] += rows as u64;
        self.seconds += seconds * rows as f64;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, more)| *own += more);
        self.seconds += other.seconds;
    }
}
