//! How to run a graph.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tidejoin_graph::{Cancel, parse_duration, parse_size};
use tidejoin_operators::{Error, Result};

use crate::StatusView;

/// How to run a job or a flow. Flatten it into a clap parser to give a program these flags.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "tidejoin")]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Options {
    /// The number of threads in each process, from 1 to 256; by default one for each core
    #[arg(long, value_name = "N")]
    pub workers: Option<usize>,
    /// Run as a cluster of this many processes on this machine
    #[arg(long, value_name = "N")]
    pub processes: Option<usize>,
    /// Be one process of the cluster that this file describes
    #[arg(long, value_name = "FILE")]
    pub cluster: Option<PathBuf>,
    /// Which of the cluster's hosts this is, counted from 0
    #[arg(long, value_name = "I")]
    pub process: Option<usize>,
    /// Keep checkpoints in this directory or under this s3:// URL, and resume from them
    #[arg(long, value_name = "DIR|URL")]
    pub state: Option<String>,
    /// The time from one checkpoint to the next; 10s by default
    #[arg(long, value_name = "D", value_parser = interval)]
    pub checkpoint_interval: Option<Duration>,
    /// What to do when the input runs out
    #[arg(long, value_name = "WHAT", default_value = "flush")]
    pub at_end: AtEnd,
    /// What each process may use for state and sorting, such as 4GB; by default half of all there is
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    pub memory: Option<usize>,
    /// Put what does not fit in --memory in this directory; by default the system's temporary one
    #[arg(long, value_name = "DIR")]
    pub spill: Option<PathBuf>,
    /// Write the final counts to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Write CSV for a spreadsheet: text that it would take for a formula gets an apostrophe in front
    #[arg(long)]
    pub spreadsheet: bool,
    /// The interpreter for Python operators; by default that in TIDEJOIN_PYTHON, or python3
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    #[arg(skip)]
    pub(crate) stop: StopHandle,
}

/// Stops a run from another thread. Give a clone of it to [`Options::with_stop`].
#[derive(Clone, Debug, Default)]
pub struct StopHandle(Arc<AtomicBool>);

impl StopHandle {
    /// Asks the runs that have this handle to stop, as SIGTERM does, and returns at once. It stays
    /// set, so a later run with the same handle stops as soon as it has started.
    pub fn stop(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// What a run does when its input runs out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum AtEnd {
    /// Let out every row that waits for a watermark, and finish the job
    #[default]
    Flush,
    /// Keep those rows in a checkpoint, for a later run with more input
    Suspend,
}

fn interval(text: &str) -> Result<Duration> {
    let nanos = u64::try_from(parse_duration(text)?).ok().filter(|nanos| *nanos > 0);
    nanos.map(Duration::from_nanos).ok_or_else(|| Error::invalid("it must be above zero"))
}

fn memory(text: &str) -> Result<usize> {
    let bytes = Some(parse_size(text)?).filter(|bytes| *bytes >= 1 << 20);
    bytes
        .ok_or_else(|| Error::invalid("it must be at least 1MB. Give its unit, as in 500MB or 2GB"))
}

impl Options {
    /// The same options, with this many threads.
    #[must_use]
    pub fn with_workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// The same options, with checkpoints in this directory or under this `s3://` URL.
    #[must_use]
    pub fn with_state(self, state: impl Into<String>) -> Self {
        Self { state: Some(state.into()), ..self }
    }

    /// The same options, with a handle that stops the run.
    #[must_use]
    pub fn with_stop(self, stop: StopHandle) -> Self {
        Self { stop, ..self }
    }
}

/// The user's options plus the caller's settings. The fields from `serialize` on are for tests.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// What the user chose.
    pub options: Options,
    /// Whether the run has its process to itself. SIGINT and SIGTERM then stop it cleanly even if it
    /// keeps no checkpoints.
    pub owns_process: bool,
    /// Where the run posts its status, a few times a second.
    pub status_view: Option<Arc<StatusView>>,
    /// Makes the run fail at once.
    pub cancel: Cancel,
    /// Whether an edited job may go on from the old one's checkpoint.
    pub upgrade: bool,
    /// Whether the job is given by the flags of `join`, which has no `--upgrade`.
    pub is_join: bool,
    /// Exchange rows as bytes, as if each worker were a process.
    pub serialize: bool,
    /// Stop as for a signal, once this many batches of streams have been read.
    pub stop_after: Option<u64>,
    /// Fail instead of taking the step of the commit protocol that has this number.
    pub crash_at: Option<u64>,
    /// Read in small batches: about this many bytes of text, or this many items.
    pub batch_size: Option<usize>,
}

impl Run {
    /// An ordinary run.
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// An ordinary run on this many threads.
    pub fn on(workers: usize) -> Self {
        Self::new(Options::default().with_workers(workers))
    }

    pub(crate) fn checkpoint_interval(&self) -> Duration {
        self.options.checkpoint_interval.unwrap_or(Duration::from_secs(10))
    }
}
