//! SIGINT and SIGTERM. The first asks the runs that listen to stop. A later one, or one that comes
//! while no run listens, ends the process as it would without us.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tidejoin_operators::{Error, ErrorKind, Result};

/// Signals this close together count as one, since `timeout` signals a child and then its group.
const ECHO: Duration = Duration::from_millis(200);

static HAS_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// Whether the next one ends the process.
static IS_FATAL: LazyLock<Result<Arc<AtomicBool>>> = LazyLock::new(|| {
    let is_fatal = Arc::new(AtomicBool::new(true));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&is_fatal))
            .and_then(|_| flag::register(signal, Arc::clone(&HAS_COME)))
            .map_err(Error::failed)?;
    }
    Ok(is_fatal)
});
static LISTENERS: Mutex<usize> = Mutex::new(0);

/// Whether the runs of this process have been asked to stop. Whatever may take long looks at this.
pub fn is_stopping() -> bool {
    HAS_COME.load(Ordering::SeqCst)
}

/// Ends a run quietly if it has been asked to stop. It is for work whose loss costs no row.
pub fn check_stop() -> Result<()> {
    if is_stopping() { Err(Error::new(ErrorKind::Closed, "stopped by a signal")) } else { Ok(()) }
}

/// Listens for as long as it lives.
pub(crate) struct Signals {
    is_fatal: Arc<AtomicBool>,
    /// Dropping it ends the thread that makes a second signal fatal.
    _alive: Sender<()>,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let (is_fatal, mut listeners) = (IS_FATAL.clone()?, LISTENERS.lock());
        let ((alive, end), flag) = (crossbeam_channel::bounded(0), Arc::clone(&is_fatal));
        let watch = move || {
            let mut had_come = false;
            while end.recv_timeout(ECHO) == Err(RecvTimeoutError::Timeout) {
                flag.fetch_or(std::mem::replace(&mut had_come, is_stopping()), Ordering::SeqCst);
            }
        };
        std::thread::Builder::new().name("signals".into()).spawn(watch).map_err(Error::failed)?;
        if *listeners == 0 {
            is_fatal.store(false, Ordering::SeqCst);
        }
        *listeners += 1;
        Ok(Self { is_fatal, _alive: alive })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock();
        *listeners -= 1;
        if *listeners == 0 {
            self.is_fatal.store(true, Ordering::SeqCst);
            HAS_COME.store(false, Ordering::SeqCst);
        }
    }
}
