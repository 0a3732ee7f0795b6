//! Where rows leave the dataflow.
//!
//! A transactional sink holds back each epoch's rows. Its writers seal the rows and return a
//! receipt, which goes into the checkpoint. Once the checkpoint is committed, the sink publishes
//! what the receipts name. After a crash it gets the same receipts again.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tidejoin_operators::{Batch, Error, Result};

use crate::{PROCESS_LOG, Throttle};

/// Whether a path stands for standard output. Opening that by its name would empty a file that it has been sent to.
pub fn names_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1"].iter().any(|name| path == Path::new(name))
}

/// A sink's counts since the dataflow last started, and its policy for refused rows.
#[derive(Debug, Default)]
pub struct SinkCounters {
    /// The rows sent to the sink, including those that it refused.
    pub taken: AtomicU64,
    /// The rows that the sink refused.
    pub refused: AtomicU64,
    /// Throttles the warnings about skipped rows. `None` if a refused row fails the job.
    log: Option<Mutex<Throttle>>,
}

impl SinkCounters {
    /// With `skips`, refused rows are skipped. Otherwise the first one fails the job.
    pub fn new(skips: bool) -> Self {
        Self { log: skips.then(Mutex::default), ..Self::default() }
    }

    /// Counts rows that were sent to the sink.
    pub fn add_taken(&self, rows: usize) {
        self.taken.fetch_add(rows as u64, Ordering::Relaxed);
    }

    /// Fails unless refused rows are skipped. `problem` names the row.
    pub fn check_skips(&self, problem: &Error) -> Result<()> {
        let remedy = "To skip such rows, give the table 'on-error' = 'reject'";
        self.log.as_ref().map(drop).ok_or_else(|| Error::failed(format!("{problem}. {remedy}")))
    }

    /// Logs and counts a row that has been skipped.
    pub fn add_refused(&self, problem: &Error) {
        self.refused.fetch_add(1, Ordering::Relaxed);
        if let Some(rows) = self.log.as_ref().and_then(|log| log.lock().add(1)) {
            tracing::warn!(target: PROCESS_LOG, "skipped {rows} that a sink refused. The last: {problem}");
        }
    }
}

/// What a sink needs to publish the rows that one writer took in one epoch.
pub type Receipt = Vec<u8>;

/// Makes an epoch's rows durable. It runs outside the worker threads.
pub type Seal = Box<dyn FnOnce() -> Result<Option<Receipt>> + Send>;

/// What a sink is told when a run starts or resumes.
pub struct Opening<'a> {
    /// The job's unique id, which sorts after those of earlier jobs and survives restarts.
    pub job: &'a str,
    /// A number that grows with each restart.
    pub generation: u64,
    /// Whether the run keeps checkpoints.
    pub is_durable: bool,
    /// The number of the checkpoint that the run resumes from, or 0.
    pub checkpoint: u64,
    /// This process's index.
    pub process: usize,
    /// How many processes the run has.
    pub processes: usize,
    /// The processes that left receipts in that checkpoint. Its run may have had more than this one.
    pub issuers: Vec<usize>,
    /// Reads the receipts of one of the `issuers`. Any of them may be published already.
    pub receipts_of: &'a dyn Fn(usize) -> Result<Vec<Receipt>>,
}

impl Opening<'_> {
    /// Reads the receipts of all processes.
    pub fn receipts(&self) -> Result<Vec<Receipt>> {
        let each = self.issuers.iter().map(|issuer| (self.receipts_of)(*issuer));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// A destination that workers write to.
pub trait Sink: Send + Sync {
    /// Whether the sink exists only in process 0, so that all rows must be sent there.
    fn is_central(&self) -> bool {
        false
    }

    /// Prepares the sink for its writers, and finishes any publishing that a crash interrupted.
    fn open(&self, _opening: &Opening<'_>) -> Result<()> {
        Ok(())
    }

    /// Creates the writer for one worker.
    fn writer(self: Arc<Self>, worker: usize) -> Result<Box<dyn SinkWriter>>;

    /// Makes visible what this process's writers sealed for a checkpoint.
    fn publish(&self, _checkpoint: u64, _receipts: &[Receipt]) -> Result<()> {
        Ok(())
    }

    /// Ends the output. It is not called if the run fails.
    fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// One worker's writer to a [`Sink`]. While a call blocks, the sources wait.
pub trait SinkWriter {
    /// Writes a batch.
    fn write(&mut self, batch: Batch) -> Result<()>;

    /// Whether the writer holds so much that reading should pause until the next checkpoint.
    fn is_full(&self) -> bool {
        false
    }

    /// Ends an epoch. The whole job waits for this call, but not for the returned [`Seal`].
    fn seal(&mut self) -> Result<Option<Seal>> {
        Ok(None)
    }
}
