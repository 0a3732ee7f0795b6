//! Where rows leave the dataflow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tidejoin_operators::{Batch, EventTime, Operator, Output, Part, Progress, Result, Share};

/// A destination that all workers write to.
pub trait Sink: Send + Sync {
    /// The writer of one worker.
    fn writer(self: Arc<Self>, worker: usize) -> Result<Box<dyn SinkWriter>>;

    /// Makes the output visible. It is called once every writer has finished, and only if the job
    /// succeeded.
    fn commit(&self) -> Result<()> {
        Ok(())
    }
}

/// One worker's end of a [`Sink`]. While it blocks, the sources wait.
pub trait SinkWriter {
    /// Writes a batch.
    fn write(&mut self, batch: Batch) -> Result<()>;

    /// Hands over whatever is buffered. No more batches will come.
    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Writing {
    writer: Option<Box<dyn SinkWriter>>,
    written: Arc<AtomicU64>,
    has_ended: bool,
}

impl Writing {
    pub fn new(writer: Box<dyn SinkWriter>, written: Arc<AtomicU64>) -> Self {
        Self { writer: Some(writer), written, has_ended: false }
    }
}

impl Operator for Writing {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        self.written.fetch_add(batch.count() as u64, Ordering::Relaxed);
        self.writer.as_mut().map_or(Ok(()), |writer| writer.write(batch))
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.has_ended = watermarks.iter().all(|watermark| *watermark == EventTime::END);
    }

    fn work(&mut self, _out: &mut Output) -> Result<Progress> {
        if let Some(writer) = self.writer.take_if(|_| self.has_ended) {
            writer.finish()?;
        }
        Ok(Progress::Idle)
    }

    fn snapshot(&mut self) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }

    fn restore(&mut self, _: &[EventTime], _: Vec<Part>, _: Share) -> Result<()> {
        Ok(())
    }
}
