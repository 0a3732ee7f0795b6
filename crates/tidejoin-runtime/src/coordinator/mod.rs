//! A run from start to end, on the thread that called for it.
//!
//! Every process is a [`member`], which starts workers, stores their snapshots and publishes their
//! output. Process 0 is also the [`leader`], which decides when to checkpoint. If a process is
//! lost, the others stop their workers, reconnect and restart from the last checkpoint.

mod attempt;
mod leader;
mod member;
mod search;
mod watcher;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use attempt::{Ending, attempt};
use tidejoin_graph::{Fingerprint, Graph, Stats, names_stdout};
use tidejoin_operators::{Error, ErrorKind, Result};
use tracing::{info, warn};

use crate::checkpoint::{READ_AS_TEXT, Store};
use crate::cluster::{Children, Membership, Mesh};
use crate::job::Job;
use crate::status::Gauges;
use crate::{Options, Phase, Run, cluster};

/// The most consecutive restarts of `--processes` without a new checkpoint.
const MOST_RESTARTS: usize = 3;
/// Lets every process close its old connections before any makes new ones.
const CLOSING_TIME: Duration = Duration::from_millis(200);
/// How long after a rebuild a host that is asked to stop still waits for the others, in order to tell them.
const REJOINING_TIME: Duration = Duration::from_secs(10);

/// Runs a graph until every source has ended, or until it is asked to stop.
pub fn execute(graph: Graph, run: &Run) -> Result<Stats> {
    let Some(turn) = cluster::Turn::take(&run.options)? else {
        return Ok(Stats::default());
    };
    let (shape, membership) = cluster::resolve(&run.options)?;
    let job = Arc::new(Job::new(graph, run.clone(), shape)?);
    #[cfg(target_os = "linux")]
    if run.owns_process {
        crate::tuning::tune_process(&job);
    }
    let _lock =
        job.store.as_ref().filter(|_| shape.process == 0).map(|store| store.lock()).transpose()?;
    let stats = supervise(&job, membership, &turn)?;
    if let Some(path) = run.options.stats.as_ref().filter(|_| shape.process == 0) {
        write_stats(path, &stats).map_err(|error| {
            Error::failed(error).at(format_args!("cannot write {}", path.display()))
        })?;
    }
    Ok(stats)
}

fn write_stats(path: &Path, stats: &Stats) -> io::Result<()> {
    let text = format!("{:#}\n", serde_json::json!(stats));
    if names_stdout(path) {
        return io::stdout().write_all(text.as_bytes());
    }
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::write(path, text)
}

/// The fingerprint of the checkpoint that a run with these options resumes from, if there is one.
pub fn saved_fingerprint(options: &Options) -> Result<Option<Fingerprint>> {
    let Some(state) = &options.state else {
        return Ok(None);
    };
    let latest = Store::open(state, Box::new(|| Ok(())))?.latest()?;
    Ok(latest.filter(|manifest| manifest.checkpoint > 0).map(|manifest| manifest.fingerprint))
}

/// Runs the dataflow, and restarts it whenever a process is lost.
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
    let (mut checkpoints, mut waits_until, mut reached) = (Vec::new(), Instant::now(), 0);
    if job.shape.processes > 1 {
        job.announce(Phase::Connecting(None));
    }
    loop {
        let (latest, upgrade) = job.latest()?;
        reached = latest.checkpoint.max(reached);
        let stored = job.graph.stats(&latest.snapshot.counts, latest.is_finished());
        let is_replay = upgrade.is_some_and(|own| own.needs_replay());
        if latest.is_finished() && latest.snapshot.receipts.is_empty() && !is_replay {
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
            Ok((job.is_stopping() && waits_until <= Instant::now())
                || children.as_mut().map_or(Ok(()), Children::check).map(|()| false)?)
        };
        let Some(pairs) =
            connections.as_ref().map_or(Ok(Some(Vec::new())), |mesh| mesh.connect(gives_up))?
        else {
            return Ok(stored);
        };
        job.announce(Phase::Starting);
        let reported = |error: Error| match error.kind() {
            // A child has sent its error to the parent, which reports it.
            _ if is_child => Error::new(ErrorKind::Closed, error),
            ErrorKind::Failed if is_replay => Error::failed(format!(
                "{error}\nThe upgrade was reading old rows again. If a value is at fault, it can neither be corrected nor rejected. {READ_AS_TEXT}"
            )),
            _ => error,
        };
        let (lost, had_started) = match attempt(job, pairs, reached).map_err(reported)? {
            Ending::Interrupted => return Ok(stored),
            Ending::Done(stats) => {
                children.into_iter().for_each(Children::finish);
                return Ok(stats);
            }
            Ending::Upgraded if is_child => return Ok(stored),
            Ending::Upgraded => {
                children.into_iter().for_each(Children::finish);
                std::thread::sleep(CLOSING_TIME * u32::from(job.shape.processes > 1));
                waits_until = Instant::now() + REJOINING_TIME * u32::from(!is_parent);
                continue;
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
        std::thread::sleep(CLOSING_TIME);
    }
}
