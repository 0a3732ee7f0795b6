//! What people and programs see of a running job: a progress bar, a status page and metrics.

mod diagnosis;
pub mod http;
mod metrics;
pub mod progress;
mod status;

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat};
use tidejoin_operators::EventTime;
use tidejoin_runtime::{StateView, StatusView};

/// A job that is being watched.
pub struct Watched {
    /// The job's file name, or else the command.
    pub name: String,
    /// The job's plan, as `explain` prints it.
    pub plan: String,
    pub status_view: Arc<StatusView>,
}

pub fn iso(time: EventTime) -> String {
    DateTime::from_timestamp_nanos(time.0).to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// The watermark, or `None` if it has not advanced yet.
fn known(watermark: EventTime) -> Option<EventTime> {
    (watermark > EventTime::START).then_some(watermark)
}

fn seconds_between(earlier: EventTime, later: EventTime) -> f64 {
    (i128::from(later.0) - i128::from(earlier.0)) as f64 / 1e9
}

/// Names an operator's input as the `join` command does.
fn side(state: &StateView) -> String {
    match state.port {
        0 => "left".into(),
        1 => "right".into(),
        port => format!("right{port}"),
    }
}
