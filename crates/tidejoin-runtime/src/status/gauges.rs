//! The measurements that workers and processes report. They refer to sources and nodes by index,
//! and are never stored.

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
    /// The total length of the finite files. `bytes_read` is how much of that has been read.
    pub bytes: u64,
    pub bytes_read: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkerGauges {
    /// One entry for each source. Empty until the worker first answers.
    pub tables: Vec<TableGauges>,
    /// The size of each node's state, by input.
    pub held: Vec<Vec<Size>>,
    pub is_waiting: bool,
    pub is_full: bool,
    /// How long a request for newer gauges has gone unanswered.
    pub unanswered: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gauges {
    /// The counts since the dataflow last started.
    pub counts: Counts,
    pub latency: Latency,
    pub in_memory: u64,
    pub on_disk: u64,
    pub workers: Vec<WorkerGauges>,
    pub steps: Vec<tidejoin_graph::StepView>,
}
