//! What workers and processes report of themselves. It has places in the graph for names, and is never stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidejoin_graph::Counts;
use tidejoin_operators::{EventTime, Size};

use super::{Latency, PartitionView};

/// One source's partitions on one worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableGauges {
    pub table_watermark: EventTime,
    pub partitions: Vec<PartitionView>,
    pub lag: Option<u64>,
    /// The length of all its files that end, and how much of that is read.
    pub bytes: u64,
    pub bytes_read: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkerGauges {
    /// By source. Empty until it first answers.
    pub tables: Vec<TableGauges>,
    /// What each node holds of each input.
    pub held: Vec<Vec<Size>>,
    pub is_waiting: bool,
    pub is_full: bool,
    /// For how long it has been asked for newer gauges than these.
    pub unanswered: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gauges {
    /// Since this start.
    pub counts: Counts,
    pub latency: Latency,
    pub workers: Vec<WorkerGauges>,
    pub steps: Vec<tidejoin_graph::StepView>,
}
