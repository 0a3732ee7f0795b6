//! Retries requests to a remote store until they succeed, fail permanently or time out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tidejoin_graph::{PROCESS_LOG, is_stopping};
use tidejoin_operators::{Error, Result};
use tracing::warn;

/// How long to retry once the store has answered. Until then `FIRST_CONTACT` applies.
const OUTAGE: Duration = Duration::from_secs(330);
const FIRST_CONTACT: Duration = Duration::from_secs(15);
/// How long to retry while the job is stopping.
const STOP_TIMEOUT: Duration = Duration::from_millis(1_500);
const LONGEST_PAUSE: Duration = Duration::from_millis(1_000);
/// How long an outage must last before we warn about it.
const NOTICE: Duration = Duration::from_secs(2);

pub(super) struct Retries {
    runtime: tokio::runtime::Runtime,
    name: String,
    is_remote: bool,
    has_answered: AtomicBool,
}

/// The HTTP status in an error. `object_store` gives it only in the message.
fn status_of(error: &object_store::Error) -> Option<u16> {
    error.to_string().split_once("status code: ")?.1.get(..3)?.parse().ok()
}

fn may_pass(error: &object_store::Error) -> bool {
    let is_final = |status| (400..500).contains(&status) && ![408, 409, 412, 429].contains(&status);
    matches!(error, object_store::Error::Generic { .. })
        && (!status_of(error).is_some_and(is_final) || error.to_string().contains("RequestTimeout"))
}

impl Retries {
    pub fn new(name: &str, is_remote: bool) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, has_answered) = (runtime.map_err(Error::failed)?, AtomicBool::new(false));
        Ok(Self { runtime, name: name.into(), is_remote, has_answered })
    }

    /// Sends a request, with retries. The request must be idempotent.
    pub fn run<T>(
        &self,
        request: impl AsyncFn() -> object_store::Result<T>,
    ) -> object_store::Result<T> {
        if !self.is_remote {
            // Under tokio a local file is read on a thread of its pool. The allocator then takes
            // long to reuse the buffers, and a restore holds all that it has read.
            return futures_executor::block_on(request());
        }
        let (start, mut pause, mut has_warned) = (Instant::now(), Duration::from_millis(50), false);
        loop {
            let error = match self.runtime.block_on(request()) {
                Err(error) if may_pass(&error) => error,
                answer => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return answer;
                }
            };
            let is_there = self.has_answered.load(Ordering::Relaxed) || status_of(&error).is_some();
            let patience = match is_there {
                _ if is_stopping() => STOP_TIMEOUT,
                true => OUTAGE,
                false => FIRST_CONTACT,
            };
            if start.elapsed() > patience {
                return Err(error);
            } else if is_there
                && start.elapsed() > NOTICE
                && !std::mem::replace(&mut has_warned, true)
            {
                let (name, minutes) = (&self.name, OUTAGE.as_secs() / 60);
                warn!(target: PROCESS_LOG, "{name} fails, and the job waits {minutes} minutes for it: {error}");
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
