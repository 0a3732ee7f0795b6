//! A run from start to end, on the thread that called for it.
//!
//! Every process is a [`member`], which starts workers, stores their snapshots and publishes their
//! output. Process 0 is also the [`leader`], which decides when. If a process is lost, all the
//! others stop their workers, connect anew and start again from the last checkpoint.

mod attempt;
mod job;
mod leader;
mod member;
mod search;

use std::sync::Arc;
use std::time::Duration;

use attempt::{Ending, attempt};
pub(crate) use job::Job;
use serde::{Deserialize, Serialize};
use tidejoin_operators::{Error, ErrorKind, EventTime, Result};
use tracing::{info, warn};

use crate::checkpoint::{Bookmark, Manifest, Snapshot};
use crate::cluster::{self, Children, Membership, Mesh};
use crate::execute::Drained;
use crate::stats::Tally;
use crate::watch::Gauges;
use crate::{Cursor, Graph, Phase, Run, Stats};

/// How often in a row `--processes` are started again without a checkpoint in between.
const MOST_RESTARTS: usize = 3;

/// What one process tells another, or itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// To the leader: it is connected to all the others.
    Ready,
    /// To all: start from this manifest. The counts are those that were last committed.
    Start(Box<Manifest>, Tally),
    /// To all: a source's new partitions, each with its worker, and how far its watermark may now go.
    Found { source: usize, partitions: Vec<(usize, Bookmark)>, cleared: EventTime },
    /// To the leader: a partition of a source that is searched has ended here.
    Ended(usize, String, Cursor),
    /// To the leader: take a last checkpoint.
    Stop,
    /// To the leader: this process's part of a checkpoint is stored.
    Stored(Box<Snapshot>),
    /// To all: the checkpoint with these counts is committed, so publish its output.
    Committed(Tally),
    /// To the leader: it has, and each sink has refused this many rows since the start.
    Published(Vec<u64>),
    /// To all: the run is over, with these counts. If the job is whole, the sinks are closed.
    Done { counts: Tally, has_finished: bool, is_whole: bool },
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
    Drained(Vec<Drained>, Tally),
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

impl Graph {
    /// Runs until every source has ended, or until it is asked to stop.
    pub fn run(self, run: &Run) -> Result<Stats> {
        let Some(turn) = cluster::Turn::take(&run.options)? else {
            return Ok(Stats::default());
        };
        let (shape, membership) = cluster::resolve(&run.options)?;
        let job = Arc::new(Job::new(self, run.clone(), shape)?);
        let _lock = job
            .store
            .as_ref()
            .filter(|_| shape.process == 0)
            .map(|store| store.lock())
            .transpose()?;
        let stats = supervise(&job, membership, &turn)?;
        if let Some(path) = run.options.stats.as_ref().filter(|_| shape.process == 0) {
            stats.write(path)?;
        }
        Ok(stats)
    }
}

/// Starts the dataflow as often as it takes.
fn supervise(job: &Arc<Job>, membership: Membership, turn: &cluster::Turn) -> Result<Stats> {
    let (is_parent, is_child) =
        (matches!(membership, Membership::Parent), matches!(membership, Membership::Child(..)));
    let mesh = |addresses, listener| Mesh::new(job.shape, job.identity(), addresses, listener);
    let mut connections = match membership {
        Membership::Child(addresses, listener) | Membership::Host(addresses, listener) => {
            Some(mesh(addresses, listener)?)
        }
        Membership::Alone | Membership::Parent => None,
    };
    let mut checkpoints = Vec::new();
    if job.shape.processes > 1 {
        job.announce(Phase::Connecting(None));
    }
    loop {
        let latest = job.latest()?;
        let stored = job.stats(&latest.snapshot.counts, latest.is_finished());
        if latest.is_finished() && latest.snapshot.receipts.is_empty() {
            info!(
                "the job has finished already, so nothing is read. To run it anew, give it a new --state"
            );
            return Ok(stored);
        }
        let mut children = None;
        if is_parent {
            let (started, addresses, listener) = Children::start(job.shape.processes, turn)?;
            (children, connections) = (Some(started), Some(mesh(addresses, listener)?));
        }
        let gives_up = || {
            Ok(job.is_stopping()
                || children.as_mut().map_or(Ok(()), Children::check).map(|()| false)?)
        };
        let Some(pairs) =
            connections.as_ref().map_or(Ok(Some(Vec::new())), |mesh| mesh.connect(gives_up))?
        else {
            return Ok(stored);
        };
        job.announce(Phase::Starting);
        // The parent has been told of a child's error, and reports it.
        let quietly =
            |error: Error| if is_child { Error::new(ErrorKind::Closed, error) } else { error };
        let ending = match attempt(job, pairs) {
            Err(error) if error.kind() == ErrorKind::Closed && job.is_stopping() => {
                return Ok(stored);
            }
            other => other.map_err(quietly)?,
        };
        let (lost, had_started) = match ending {
            Ending::Done(stats) => {
                children.into_iter().for_each(Children::finish);
                return Ok(stats);
            }
            Ending::Lost { who, had_started } => (who, had_started),
        };
        job.announce(Phase::Connecting(Some(lost.clone())));
        checkpoints.retain(|checkpoint| *checkpoint == latest.checkpoint);
        checkpoints.push(latest.checkpoint);
        if is_child {
            return Err(Error::new(ErrorKind::Closed, lost));
        } else if had_started && job.store.is_none() {
            return Err(Error::failed(format!(
                "{lost}. With --state the job would wait for it, and resume"
            )));
        } else if is_parent && checkpoints.len() > MOST_RESTARTS {
            return Err(Error::failed(format!(
                "{lost}, and {MOST_RESTARTS} restarts have brought the job no further"
            )));
        } else if had_started {
            warn!(
                "{lost}. The job will resume from its last checkpoint when all processes are back"
            );
        }
        // All close their old connections before any makes new ones.
        std::thread::sleep(Duration::from_millis(200));
    }
}
