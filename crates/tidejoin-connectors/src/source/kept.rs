//! A pipe has one reader for as long as its process lives. When a cluster goes back to a checkpoint, the
//! pipe does not, so a new reader would miss the header and start in the middle of a line.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidejoin_graph::{Cursor, Next, PartitionReader};
use tidejoin_operators::Result;

/// A reader that outlives each opening of its partition.
#[derive(Clone)]
pub struct KeptReader(Arc<Mutex<dyn PartitionReader>>);

impl KeptReader {
    /// The reader in `place`, which is made with `open` the first time.
    pub(super) fn of<R: PartitionReader + 'static>(
        place: &OnceLock<Self>,
        open: impl FnOnce() -> R,
    ) -> Self {
        place.get_or_init(|| Self(Arc::new(Mutex::new(open())))).clone()
    }
}

impl PartitionReader for KeptReader {
    fn cursor(&self) -> Cursor {
        self.0.lock().cursor()
    }

    fn next_with_timeout(&mut self, start: Instant, timeout: Duration) -> Result<Next> {
        self.0.lock().next_with_timeout(start, timeout)
    }

    fn is_at_end(&self) -> bool {
        self.0.lock().is_at_end()
    }
}
