//! The wall clock.

use std::time::SystemTime;

use tidejoin_operators::EventTime;

/// The time of day.
pub fn wall_time() -> EventTime {
    EventTime(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64))
}
