//! Keeps a warning that can come with every row from flooding the log.

use std::time::{Duration, Instant};

/// The target of a log event that only one process of a cluster knows of.
pub const OWN_NEWS: &str = "tidejoin::process";

const INTERVAL: Duration = Duration::from_secs(10);

/// Lets a warning through at once, and then at most every ten seconds.
#[derive(Debug, Default)]
pub struct Throttle {
    last: Option<Instant>,
    unreported: usize,
}

impl Throttle {
    /// One that lets none through in its first ten seconds.
    pub fn delayed() -> Self {
        Self { last: Some(Instant::now()), unreported: 0 }
    }

    /// Counts rows. If it is time to report them, says how many there have been since the last time.
    pub fn add(&mut self, rows: usize) -> Option<String> {
        self.unreported += rows;
        if rows == 0 || self.last.is_some_and(|last| last.elapsed() < INTERVAL) {
            return None;
        }
        self.last = Some(Instant::now());
        Some(match std::mem::take(&mut self.unreported) {
            1 => "1 row".into(),
            rows => format!("{rows} rows"),
        })
    }
}
