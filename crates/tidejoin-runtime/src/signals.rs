//! SIGINT and SIGTERM. The first asks the runs that listen to stop. A second one, or one that comes
//! while no run listens, ends the process as it would without us.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tidejoin_operators::{Error, Result};

/// Whether the next signal ends the process.
static IS_RAISED: LazyLock<Result<Arc<AtomicBool>>> = LazyLock::new(|| {
    let is_raised = Arc::new(AtomicBool::new(true));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&is_raised))
            .and_then(|_| flag::register(signal, Arc::clone(&is_raised)))
            .map_err(Error::failed)?;
    }
    Ok(is_raised)
});
static LISTENERS: Mutex<usize> = Mutex::new(0);

/// Listens for as long as it lives.
pub(crate) struct Signals(Arc<AtomicBool>);

impl Signals {
    pub fn listen() -> Result<Self> {
        let (is_raised, mut listeners) = (IS_RAISED.clone()?, LISTENERS.lock());
        is_raised.fetch_and(*listeners > 0, Ordering::SeqCst);
        *listeners += 1;
        Ok(Self(is_raised))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock();
        *listeners -= 1;
        self.0.fetch_or(*listeners == 0, Ordering::SeqCst);
    }
}
