//! The flag by which a signal asks every run in the process to stop.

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
