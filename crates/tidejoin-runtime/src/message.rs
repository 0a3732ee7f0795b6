//! What the workers and the processes of a run tell its coordinating threads.

use serde::{Deserialize, Serialize};
use tidejoin_graph::{Counts, Cursor};
use tidejoin_operators::{Error, ErrorKind, EventTime};

use crate::checkpoint::{Drained, Manifest, PartitionState, Replay, Snapshot};
use crate::status::Gauges;

/// What one process tells another, or itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// To the leader: the sender is connected to all other processes.
    Ready,
    /// To all: start from this manifest, perhaps to rebuild state. The counts are those that were last committed.
    Start(Box<Manifest>, Counts, Option<Box<Replay>>),
    /// To all: a source's new partitions, each with its worker, and how far the source's watermark
    /// may now advance.
    Found { source: usize, partitions: Vec<(usize, PartitionState)>, cleared: EventTime },
    /// To the leader: a partition ended at this cursor. Sent only for sources that are searched.
    Ended(usize, String, Cursor),
    /// To the leader: take a last checkpoint.
    Stop,
    /// To the leader: the stop came from a signal.
    Signalled,
    /// To all: the run will end without waiting for its epoch.
    Abandon,
    /// To the leader: the answer to that, with the counts of the sender.
    Abandoned(Counts),
    /// To the leader: this process's part of a checkpoint is stored.
    Stored(Box<Snapshot>),
    /// To all: the checkpoint with these counts is committed, so publish its output.
    Committed(Counts),
    /// To the leader: the sender has published its output. Holds the number of rows that each sink
    /// has refused since the start.
    Published(Vec<u64>),
    /// To all: the run is over, with these counts. The sinks are closed only if `is_whole`.
    Done { counts: Counts, has_finished: bool, is_whole: bool },
    /// To all: the replay is over and its checkpoint is committed, so start again from that.
    Upgraded,
    /// To all: the sender was stopped while it waited, so the run ends at its last checkpoint.
    Interrupted,
    /// To the leader: the sender knows that the run is over.
    Leaving,
    /// To all: the sender has lost this process, and is about to close its own connections.
    Lost(String),
    /// To the leader: the gauges of the process with this index.
    Gauges(usize, Box<Gauges>),
    /// To all: the sum of all processes' gauges.
    Totals(Box<Gauges>),
    /// To all: a process has failed with this error.
    Failed { process: usize, kind: ErrorKind, message: String },
}

/// What the coordinating thread waits for.
pub(crate) enum Event {
    Message(Message),
    /// A worker's message, to be forwarded to the leader.
    ForLeader(Message),
    /// All of this process's workers have ended an epoch, with these counts.
    Drained(Vec<Drained>, Counts),
    /// Every partition has ended, on all workers.
    Exhausted,
    /// A sink is full and needs an early checkpoint.
    SinkFull,
    /// A source's partitions, listed after this watermark was proposed.
    Listed(usize, Vec<String>, EventTime),
    Failed(Error),
    /// Which process was lost, and how.
    Lost(String),
}
