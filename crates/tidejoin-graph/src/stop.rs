//! The flags that end work early: that of a signal, for every run in the process, and that of one run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tidejoin_operators::{Error, ErrorKind, Result};

/// Whether SIGINT or SIGTERM has arrived. The runtime sets the flag, and clears it when the last
/// run ends.
pub static HAS_SIGNAL_COME: AtomicBool = AtomicBool::new(false);

/// Whether the runs of this process have been asked to stop. Slow operations should check this.
pub fn is_stopping() -> bool {
    HAS_SIGNAL_COME.load(Ordering::SeqCst)
}

/// Ends a run quietly if it has been asked to stop. Use it only in work that can be abandoned
/// without losing a row.
pub fn check_stop() -> Result<()> {
    if is_stopping() { Err(Error::new(ErrorKind::Closed, "stopped by a signal")) } else { Ok(()) }
}

/// Abandons one run, and the planning before it, from another thread. Unlike a stop, it does not
/// wait for the rows that are on their way.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Returns at once. The work fails at its next `check`.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Ends the work quietly if it has been cancelled.
    pub fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Closed, "cancelled")),
            false => Ok(()),
        }
    }
}
