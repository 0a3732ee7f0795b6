//! A view of a running job.
//!
//! Workers measure only when asked, a few times a second, and each process tells all the others. So
//! any process can show the whole job, and nothing here is on the way of a row but one histogram.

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
    /// The latest.
    pub fn read(&self) -> Overview {
        self.0.lock().clone()
    }

    /// Replaces all but the checkpoint, which outlasts a start of the dataflow.
    pub(crate) fn post(&self, next: Overview) {
        let mut overview = self.0.lock();
        *overview = Overview { checkpoint: overview.checkpoint, ..next };
    }

    /// Notes that a checkpoint has been committed, or with `None` that the first is awaited.
    pub(crate) fn set_checkpoint(&self, taken: Option<Duration>) {
        self.0.lock().checkpoint = Some((wall_time(), taken));
    }

    pub(crate) fn set_phase(&self, phase: Phase) {
        self.0.lock().phase = phase;
    }
}

/// How far a run has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// It is opening its inputs, its outputs and its checkpoint.
    #[default]
    Starting,
    /// Not all processes are there. If one was lost, this says which and how.
    Connecting(Option<String>),
    /// Its workers have started.
    Running,
}

/// A whole job, over all its processes.
#[derive(Clone, Debug, Default)]
pub struct Overview {
    /// How far it has come.
    pub phase: Phase,
    /// When the rest was put together.
    pub at: EventTime,
    /// Its counts.
    pub stats: Stats,
    /// Those of its last checkpoint, which no crash takes back. `None` without `--state`.
    pub committed: Option<Stats>,
    /// Its filters, and the inputs of its keyed operators.
    pub steps: Vec<StepView>,
    /// The sources that have not ended.
    pub tables: Vec<TableView>,
    /// What each input of each keyed operator holds.
    pub state: Vec<StateView>,
    /// The share of the input that is read, if all of it is in files that end.
    pub progress: Option<f64>,
    /// Whether any output waits for a watermark.
    pub is_waiting: bool,
    /// Whether the state is past its limit, so that the leading inputs have paused.
    pub is_full: bool,
    /// The worker that has left a question open for longest, and for how long.
    pub slowest: Option<(usize, Duration)>,
    /// When this run last committed a checkpoint, and how long it took to store and commit it.
    /// Before the first it is when the run began, and without `--state` it is `None`.
    pub checkpoint: Option<(EventTime, Option<Duration>)>,
    /// The time from the reading of rows until a sink has what they gave at once.
    pub latency: Latency,
}

/// A source that has not ended.
#[derive(Clone, Debug)]
pub struct TableView {
    /// Its name.
    pub name: String,
    /// Its watermark.
    pub watermark: EventTime,
    /// How many messages are still to be read, if that is known.
    pub lag: Option<u64>,
    /// Whether it has event times at all.
    pub has_times: bool,
    /// Whether it has a timeout for quiet partitions.
    pub can_be_idle: bool,
    /// Those of its partitions that are furthest behind, in that order.
    pub partitions: Vec<PartitionView>,
}

/// A partition that has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionView {
    /// Its name in messages.
    pub name: String,
    /// Its watermark.
    pub watermark: EventTime,
    /// What it is doing.
    pub activity: Activity,
    /// The time since it last gave rows, or was found.
    pub silent_for: Duration,
    /// How many messages are still to be read, if that is known.
    pub lag: Option<u64>,
}

/// What a partition is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    /// It is a file whose turn has not come.
    Queued,
    /// It has rows to give, or may have.
    Reading,
    /// Its next rows are in an open transaction, or its broker is away.
    Withheld,
    /// It is confirmed to be at its end for now.
    Quiet,
    /// It has been so for its timeout, and holds nothing back.
    Idle,
}

/// What an operator holds of one input.
#[derive(Clone, Debug)]
pub struct StateView {
    /// The operator's name.
    pub operator: String,
    /// The input's place among the operator's.
    pub port: usize,
    /// How much.
    pub size: Size,
}
