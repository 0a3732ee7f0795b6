//! The request to stop that a signal makes of every run in the process.

use std::sync::atomic::{AtomicBool, Ordering};

use tidejoin_operators::{Error, ErrorKind, Result};

/// Whether SIGINT or SIGTERM has come. The runtime sets it, and clears it when the last run ends.
pub static HAS_SIGNAL_COME: AtomicBool = AtomicBool::new(false);

/// Whether the runs of this process have been asked to stop. Whatever may take long looks at this.
pub fn is_stopping() -> bool {
    HAS_SIGNAL_COME.load(Ordering::SeqCst)
}

/// Ends a run quietly if it has been asked to stop. It is for work whose loss costs no row.
pub fn check_stop() -> Result<()> {
    if is_stopping() { Err(Error::new(ErrorKind::Closed, "stopped by a signal")) } else { Ok(()) }
}
