//! A partition of one batch, with no event time.

use std::time::{Duration, Instant};

use tidejoin_operators::{Batch, EventTime, Result};

use super::{Next, Offset, Partition, PartitionReader, Records, Sorted};

pub(crate) fn constant(batch: Batch) -> Partition {
    let open = Box::new(move || Ok(Box::new(Constant(Some(batch))) as _));
    Partition { delay: None, first_time: None, is_live: false, open }
}

struct Constant(Option<Batch>);

impl PartitionReader for Constant {
    fn offset(&self) -> Offset {
        Offset(self.0.is_none().into())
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

    fn sort(self: Box<Self>, _late: &[u32]) -> Result<Sorted> {
        Ok(Sorted { accepted: Some(*self), ..Sorted::default() })
    }
}
