//! The memory of one process, on which every holder of rows has an account.
//!
//! While the total is within the limit, nobody spills. Past it, those do that hold more than an
//! equal share.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::{Batch, Error, Fetch, Result};

/// Where spilled bytes go.
pub trait Disk: Send + Sync {
    /// Keeps some bytes until the result is dropped.
    fn write(&self, bytes: &[u8]) -> Result<Fetch>;

    /// Tells the user that this many bytes cannot be spilled.
    fn warn_of_excess(&self, bytes: usize);
}

/// It has no limit until it is given one.
#[derive(Default)]
pub struct Memory {
    limit: OnceLock<(usize, Arc<dyn Disk>)>,
    total: AtomicUsize,
    /// How many accounts hold enough to count for a share.
    holders: AtomicUsize,
    has_warned: AtomicBool,
}

impl Memory {
    /// Sets the most bytes that its accounts may hold together, and where the rest goes.
    pub fn set_limit(&self, bytes: usize, disk: Arc<dyn Disk>) {
        self.limit.get_or_init(|| (bytes, disk));
    }

    /// The most bytes that its accounts may hold together.
    pub fn limit(&self) -> usize {
        self.limit.get().map_or(usize::MAX, |(bytes, _)| *bytes)
    }

    /// The bytes that they hold or have set aside.
    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    /// Moves a batch to the disk.
    pub fn spill(&self, rows: &Batch) -> Result<Batch> {
        let none = || Error::failed("internal error: there is nowhere to spill to");
        let ((_, disk), bytes) = (self.limit.get().ok_or_else(none)?, rows.encode()?);
        Ok(Batch::stored(rows.count(), bytes.len(), disk.write(&bytes)?))
    }
}

/// What one holder has drawn. It is given back when this is dropped.
pub struct Account {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Account {
    /// One with nothing drawn.
    pub fn new(memory: Arc<Memory>) -> Self {
        Self { memory, bytes: 0 }
    }

    /// What it draws on.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    /// Records what the holder has now.
    pub fn set(&mut self, bytes: usize) {
        let (memory, before) = (&self.memory, std::mem::replace(&mut self.bytes, bytes));
        if bytes != before {
            memory.total.fetch_add(bytes.wrapping_sub(before), Relaxed);
            let [now, before] = [bytes, before].map(|bytes| bytes > memory.limit() / 1_024);
            if now != before {
                memory.holders.fetch_add(usize::from(now).wrapping_sub(before.into()), Relaxed);
            }
        }
    }

    /// An equal share of the limit.
    pub fn share(&self) -> usize {
        self.memory.limit() / self.memory.holders.load(Relaxed).max(1)
    }

    /// Whether the holder must spill.
    pub fn is_overdrawn(&self) -> bool {
        self.memory.total() > self.memory.limit() && self.bytes > self.share()
    }

    /// Says, once in a run, that the holder is past the whole limit with rows that it cannot spill.
    pub fn warn_of_excess(&self, bytes: usize) {
        if let Some((limit, disk)) = self.memory.limit.get()
            && bytes > *limit
            && !self.memory.has_warned.swap(true, Relaxed)
        {
            disk.warn_of_excess(bytes);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set(0);
    }
}
