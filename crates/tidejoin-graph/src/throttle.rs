//! Keeps a per-row warning from flooding the log.

use std::time::{Duration, Instant};

/// The log target for events that only one process of a cluster sees.
pub const PROCESS_LOG: &str = "tidejoin::process";

const INTERVAL: Duration = Duration::from_secs(10);

/// Lets a warning through at once, and then at most every ten seconds.
#[derive(Debug, Default)]
pub struct Throttle {
    last: Option<Instant>,
    unreported: usize,
}

impl Throttle {
    /// A throttle that lets no warning through in its first ten seconds.
    pub fn delayed() -> Self {
        Self { last: Some(Instant::now()), unreported: 0 }
    }

    /// Counts rows. If a warning is due, returns the count since the last one, such as "3 rows".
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
