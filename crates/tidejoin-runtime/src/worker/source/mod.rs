//! Reads a worker's partitions of all sources, detects late rows, and advances the watermarks.

mod build_side;
mod lateness;
mod marks;
mod partition;
mod scheduler;
mod table;
mod threaded;
mod watermark;
mod woken;

pub(crate) use build_side::Inflow;
pub(crate) use lateness::{Losses, check_late};
pub(crate) use scheduler::Scheduler;
pub(crate) use table::Table;
use tidejoin_graph::Partition;

use crate::checkpoint::PartitionState;

/// A partition that has been assigned to a worker.
pub(crate) struct Assignment {
    pub source: usize,
    pub worker: usize,
    pub saved: PartitionState,
    pub partition: Partition,
}
