//! Where rows leave the dataflow.
//!
//! A sink that commits holds each epoch's rows back. Its writers seal them and give a receipt, which
//! goes into the checkpoint. Once that is committed, the sink publishes what the receipts name, and
//! after a crash it gets the same receipts again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tidejoin_operators::{Batch, Error, Result};

use crate::{OWN_NEWS, Throttle};

/// The counts of a sink since the dataflow last started, and what becomes of a row that it refuses.
#[derive(Debug, Default)]
pub struct SinkCounters {
    /// All the rows that came for it, the refused ones too.
    pub taken: AtomicU64,
    /// The rows that it refused.
    pub refused: AtomicU64,
    /// Set if a refused row is skipped.
    log: Option<Mutex<Throttle>>,
}

impl SinkCounters {
    /// For a sink that skips the rows that it refuses, or else fails at the first.
    pub fn new(skips: bool) -> Self {
        Self { log: skips.then(Mutex::default), ..Self::default() }
    }

    /// Counts rows that came for the sink.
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
            tracing::warn!(target: OWN_NEWS, "skipped {rows} that a sink refused. The last: {problem}");
        }
    }
}

/// What a sink needs to publish the rows that one writer took in one epoch.
pub type Receipt = Vec<u8>;

/// Makes an epoch's rows durable, away from the workers.
pub type Seal = Box<dyn FnOnce() -> Result<Option<Receipt>> + Send>;

/// What a sink is told when a run starts or resumes.
pub struct Opening<'a> {
    /// Tells this job from any other, and sorts it after earlier ones. A restart keeps it.
    pub job: &'a str,
    /// It grows with each restart.
    pub generation: u64,
    /// Whether there are checkpoints.
    pub is_durable: bool,
    /// The number of the checkpoint that the run resumes from, or 0.
    pub checkpoint: u64,
    /// That checkpoint's receipts, from all workers. Any of them may be published already.
    pub receipts: Vec<Receipt>,
}

/// A destination that workers write to.
pub trait Sink: Send + Sync {
    /// Whether it exists only in process 0, to which the rows are then sent.
    fn is_central(&self) -> bool {
        false
    }

    /// Gets ready for writers, and finishes the publishing that a crash cut short.
    fn open(&self, _opening: &Opening<'_>) -> Result<()> {
        Ok(())
    }

    /// The writer of one worker.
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

/// One worker's end of a [`Sink`]. While it blocks, the sources wait.
pub trait SinkWriter {
    /// Writes a batch.
    fn write(&mut self, batch: Batch) -> Result<()>;

    /// Whether it holds so much that reading should wait for a checkpoint.
    fn is_full(&self) -> bool {
        false
    }

    /// Ends an epoch. The whole job waits for this call, but not for the seal.
    fn seal(&mut self) -> Result<Option<Seal>> {
        Ok(None)
    }
}
