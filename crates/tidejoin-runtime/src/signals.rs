//! SIGINT and SIGTERM. The first asks the runs that listen to stop. A later one, or one that comes
//! while no run listens, ends the process as it would without us.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tidejoin_operators::{Error, Result};

/// Signals this close together count as one, since `timeout` signals a child and then its group.
const ECHO: Duration = Duration::from_millis(200);

/// Whether a signal has come, and whether the next one ends the process.
static FLAGS: LazyLock<Result<[Arc<AtomicBool>; 2]>> = LazyLock::new(|| {
    let [has_come, is_fatal] = [false, true].map(|value| Arc::new(AtomicBool::new(value)));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&is_fatal))
            .and_then(|_| flag::register(signal, Arc::clone(&has_come)))
            .map_err(Error::failed)?;
    }
    Ok([has_come, is_fatal])
});
static LISTENERS: Mutex<usize> = Mutex::new(0);

/// Listens for as long as it lives.
pub(crate) struct Signals {
    flags: [Arc<AtomicBool>; 2],
    noticed: Once,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let (flags, mut listeners) = (FLAGS.clone()?, LISTENERS.lock());
        if *listeners == 0 {
            flags.iter().for_each(|flag| flag.store(false, Ordering::SeqCst));
        }
        *listeners += 1;
        Ok(Self { flags, noticed: Once::new() })
    }

    pub fn has_come(&self) -> bool {
        let has_come = self.flags[0].load(Ordering::SeqCst);
        if has_come {
            self.noticed.call_once(|| {
                let [has_come, is_fatal] = self.flags.clone();
                std::thread::spawn(move || {
                    std::thread::sleep(ECHO);
                    is_fatal.fetch_or(has_come.load(Ordering::SeqCst), Ordering::SeqCst);
                });
            });
        }
        has_come
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock();
        *listeners -= 1;
        self.flags[1].fetch_or(*listeners == 0, Ordering::SeqCst);
    }
}
