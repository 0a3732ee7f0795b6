//! A view of a running job.
//!
//! Workers measure only when asked, a few times a second. Process 0 adds up the gauges of all
//! processes, and sends the sum back. So any process can show the whole job, and rows pay only for
//! one histogram.

mod gauges;
mod latency;

use std::time::Duration;

pub(crate) use gauges::{Gauges, TableGauges, WorkerGauges};
pub use latency::Latency;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidejoin_graph::{Stats, StepView, wall_time};
use tidejoin_operators::{EventTime, Size};

/// Where a run posts its [`Overview`].
#[derive(Debug, Default)]
pub struct StatusView(Mutex<Overview>);

impl StatusView {
    /// The latest overview.
    pub fn read(&self) -> Overview {
        self.0.lock().clone()
    }

    /// Replaces the overview, but keeps its `checkpoint`, which survives a restart of the dataflow.
    pub(crate) fn post(&self, next: Overview) {
        let mut overview = self.0.lock();
        *overview = Overview { checkpoint: overview.checkpoint, ..next };
    }

    /// Records that a checkpoint was committed in the time `taken`. `None` marks the start of the
    /// wait for the first checkpoint.
    pub(crate) fn set_checkpoint(&self, taken: Option<Duration>) {
        self.0.lock().checkpoint = Some((wall_time(), taken));
    }

    /// Records the stage that the run is in.
    pub fn set_phase(&self, phase: Phase) {
        self.0.lock().phase = phase;
    }
}

/// The stage that a run is in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The run is opening its inputs, its outputs and its checkpoint.
    #[default]
    Starting,
    /// The run is reading its files, to find their columns or their disorder.
    Measuring,
    /// Some processes are not connected. If one was lost, the text says which and how.
    Connecting(Option<String>),
    /// The workers have started.
    Running,
}

/// The status of a whole job, over all its processes.
#[derive(Clone, Debug, Default)]
pub struct Overview {
    /// The stage that the run is in.
    pub phase: Phase,
    /// When this overview was made.
    pub at: EventTime,
    /// The job's current counts.
    pub stats: Stats,
    /// The counts at the last checkpoint, which no crash can undo. `None` without `--state`.
    pub committed: Option<Stats>,
    /// The job's filters, and the inputs of its keyed operators.
    pub steps: Vec<StepView>,
    /// The sources that have not ended.
    pub tables: Vec<TableView>,
    /// The size of the state for each input of each keyed operator.
    pub state: Vec<StateView>,
    /// The bytes of state and of sorted rows that count against the limits on memory.
    pub in_memory: u64,
    /// The bytes in the spill files.
    pub on_disk: u64,
    /// The fraction of the input that has been read, if all input is in finite files.
    pub progress: Option<f64>,
    /// Whether any output waits for a watermark.
    pub is_waiting: bool,
    /// Whether the state is past its limit, so that the leading inputs have paused.
    pub is_full: bool,
    /// The worker that has left a request for gauges unanswered the longest, and for how long.
    pub slowest: Option<(usize, Duration)>,
    /// When this run last committed a checkpoint, and how long it took to store and commit it.
    /// Before the first it is when the run began, and without `--state` it is `None`.
    pub checkpoint: Option<(EventTime, Option<Duration>)>,
    /// The time from reading a row until its output reaches a sink. Output that waited for a
    /// watermark is not counted.
    pub latency: Latency,
}

/// A source that has not ended.
#[derive(Clone, Debug)]
pub struct TableView {
    /// The source's name.
    pub name: String,
    /// The source's watermark.
    pub watermark: EventTime,
    /// How many messages are still to be read, if that is known.
    pub lag: Option<u64>,
    /// Whether the source has event times.
    pub has_times: bool,
    /// Whether the source has an idle timeout.
    pub can_be_idle: bool,
    /// The partitions that are furthest behind, starting with the furthest.
    pub partitions: Vec<PartitionView>,
}

/// A partition that has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionView {
    /// The partition's name in messages.
    pub name: String,
    /// The partition's watermark.
    pub watermark: EventTime,
    /// What the partition is doing.
    pub activity: Activity,
    /// The time since the partition last yielded rows, or else since it was found.
    pub silent_for: Duration,
    /// How many messages are still to be read, if that is known.
    pub lag: Option<u64>,
}

/// What a partition is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    /// A file that has not been opened yet.
    Queued,
    /// The partition has, or may have, rows to read.
    Reading,
    /// A file that is being sorted, and gives no rows until it is.
    Sorting,
    /// The next rows are in an open transaction, or the broker is unreachable.
    Withheld,
    /// The reader has confirmed that it is at the end for now.
    Quiet,
    /// The partition has been quiet for its idle timeout, and no longer holds the watermark back.
    Idle,
}

/// The state that an operator holds for one input.
#[derive(Clone, Debug)]
pub struct StateView {
    /// The operator's name.
    pub operator: String,
    /// The index of the input.
    pub port: usize,
    /// The size of the state.
    pub size: Size,
}
