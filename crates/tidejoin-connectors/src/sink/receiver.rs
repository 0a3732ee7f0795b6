//! A sink that hands its rows to code in this process.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tidejoin_columnar::Columns;
use tidejoin_graph::{Sink, SinkWriter};
use tidejoin_operators::{Batch, Result};

/// Takes each batch, on the worker that has made it.
#[derive(Clone)]
pub struct Receiver(pub Arc<dyn Fn(RecordBatch) -> Result<()> + Send + Sync>);

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Receiver")
    }
}

impl Sink for Receiver {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Self::clone(&self)))
    }
}

impl SinkWriter for Receiver {
    fn write(&mut self, batch: Batch) -> Result<()> {
        (self.0)(Columns::of(batch)?)
    }
}
