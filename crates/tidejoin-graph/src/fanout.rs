//! How large a batch must be, so that each worker's share of it is worth a message.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Up to this many workers, batches have their usual size.
const FEW_WORKERS: usize = 8;
const MOST_TIMES: usize = 16;

/// The number of workers among which a source's batches are divided. The runtime sets it.
#[derive(Clone, Debug, Default)]
pub struct Fanout(Arc<AtomicUsize>);

impl Fanout {
    /// Takes effect for the partitions that are opened afterwards.
    pub fn set(&self, workers: usize) {
        self.0.store(workers, Ordering::Relaxed);
    }

    /// The size of a batch, in the unit of the `usual` size.
    pub fn scale(&self, usual: usize) -> usize {
        let workers = self.0.load(Ordering::Relaxed);
        usual * workers.clamp(FEW_WORKERS, FEW_WORKERS * MOST_TIMES) / FEW_WORKERS
    }
}
