//! What the workers and the processes of a run tell its coordinating threads.

use serde::{Deserialize, Serialize};
use tidejoin_graph::{Counts, Cursor};
use tidejoin_operators::{Error, ErrorKind, EventTime};

use crate::checkpoint::{Drained, Manifest, PartitionState, Snapshot};
use crate::status::Gauges;

/// What one process tells another, or itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// To the leader: it is connected to all the others.
    Ready,
    /// To all: start from this manifest. The counts are those that were last committed.
    Start(Box<Manifest>, Counts),
    /// To all: a source's new partitions, each with its worker, and how far its watermark may now go.
    Found { source: usize, partitions: Vec<(usize, PartitionState)>, cleared: EventTime },
    /// To the leader: a partition of a source that is searched has ended here.
    Ended(usize, String, Cursor),
    /// To the leader: take a last checkpoint.
    Stop,
    /// To the leader: this process's part of a checkpoint is stored.
    Stored(Box<Snapshot>),
    /// To all: the checkpoint with these counts is committed, so publish its output.
    Committed(Counts),
    /// To the leader: it has, and each sink has refused this many rows since the start.
    Published(Vec<u64>),
    /// To all: the run is over, with these counts. If the job is whole, the sinks are closed.
    Done { counts: Counts, has_finished: bool, is_whole: bool },
    /// To the leader: it knows that.
    Leaving,
    /// To all: the sender has lost this process, and is about to close its own connections.
    Lost(String),
    /// To all: how this process stands.
    Gauges(usize, Box<Gauges>),
    /// To all.
    Failed { process: usize, kind: ErrorKind, message: String },
}

/// What the coordinating thread waits for.
pub(crate) enum Event {
    Message(Message),
    /// A worker has this for the leader.
    ForLeader(Message),
    /// All of this process's workers have ended an epoch, with these counts.
    Drained(Vec<Drained>, Counts),
    /// Every partition has ended, on all workers.
    Exhausted,
    /// A sink wants a checkpoint before its time.
    SinkFull,
    /// A source has these partitions, after its rows had asked for this watermark.
    Listed(usize, Vec<String>, EventTime),
    Failed(Error),
    /// Which process was lost, and how.
    Lost(String),
}
