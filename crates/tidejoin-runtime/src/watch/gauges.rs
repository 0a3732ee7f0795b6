//! What workers and processes report of themselves.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidejoin_operators::EventTime;

use super::{Latency, PartitionView};
use crate::stats::Tally;

/// One source's partitions on one worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableGauges {
    pub floor: EventTime,
    pub partitions: Vec<PartitionView>,
    /// The bytes of its files that are read, and all their bytes.
    pub bytes: [u64; 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkerGauges {
    /// By source. Empty until it first answers.
    pub tables: Vec<TableGauges>,
    /// The rows and the bytes that each node holds of each input.
    pub held: Vec<Vec<[usize; 2]>>,
    pub is_waiting: bool,
    /// For how long it has been asked for newer gauges than these.
    pub unanswered: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gauges {
    /// Since this start.
    pub counts: Tally,
    pub latency: Latency,
    pub workers: Vec<WorkerGauges>,
}
