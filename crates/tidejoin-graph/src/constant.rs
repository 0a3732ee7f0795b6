//! A source that yields one given batch, which has no event time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidejoin_operators::{Batch, EventTime, Result};

use super::{Connector, Cursor, Next, Offset, Partition, PartitionReader, Records, Sorted, Start};

/// The connector of such a source. Without a batch, it lists no partition.
pub(crate) struct Constant(pub Mutex<Option<Batch>>);

impl Connector for Constant {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.0.lock().iter().map(|_| String::new()).collect())
    }

    fn partition(self: Arc<Self>, _: &str, _: u32, start: Start) -> Result<Partition> {
        let batch = self.0.lock().clone().filter(|_| matches!(start, Start::First | Start::Found));
        Ok(Partition::new("the given rows", || Ok(Once(batch))))
    }
}

struct Once(Option<Batch>);

impl PartitionReader for Once {
    fn cursor(&self) -> Cursor {
        Cursor::new("read")
    }

    fn next_with_timeout(&mut self, _start: Instant, _timeout: Duration) -> Result<Next> {
        Ok(self.0.take().map_or(Next::Finished, |batch| Next::Records(Box::new(batch))))
    }
}

impl Records for Batch {
    fn times(&self) -> &[EventTime] {
        &[]
    }

    fn counts(&self) -> (usize, usize) {
        (self.count(), 0)
    }

    fn offset(&self, row: usize) -> Offset {
        Offset(row as u64)
    }

    fn describe(&self, offset: Offset) -> String {
        format!("row {}", offset.0)
    }

    fn split(self: Box<Self>, _late: &[u32]) -> Result<Sorted> {
        Ok(Sorted { accepted: Some(*self), ..Sorted::default() })
    }
}
