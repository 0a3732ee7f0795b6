//! Runs a [`Graph`](tidejoin_graph::Graph) on timely dataflow, with checkpoints, in one process or
//! in several.
//!
//! The timestamp is (epoch, event time), and the least event time in a frontier is the watermark.
//! The modules are layers, and each uses only those below it: `coordinator` runs the workers of a
//! process and commits their checkpoints, `worker` drives the operators on one thread, `cluster`
//! connects the processes, and `checkpoint` stores state.
//!
//! This is the only crate that sees timely. It is internal to tidejoin and has no stable API.

mod checkpoint;
mod cluster;
mod coordinator;
mod job;
mod message;
mod options;
mod shared_windows;
mod signals;
mod spill;
mod status;
#[cfg(target_os = "linux")]
mod tuning;
mod worker;

pub use checkpoint::{Checkpoint, Forecast, HeldRows, Judged, Verdict};
pub use cluster::{is_child, is_child_done};
pub use coordinator::{execute, saved_fingerprint};
pub use options::{AtEnd, Options, Run, StopHandle};
pub use shared_windows::SharedWindows;
pub use spill::state_limit;
pub use status::{
    Activity, Latency, Overview, PartitionView, Phase, StateView, StatusView, TableView,
};
