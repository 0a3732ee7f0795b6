//! Retries the requests to a service until they succeed, fail for good or time out.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tracing::warn;

use crate::{PROCESS_LOG, is_stopping};

/// How long to retry once the service has answered. Until then `FIRST_CONTACT` applies.
const OUTAGE: Duration = Duration::from_secs(330);
const FIRST_CONTACT: Duration = Duration::from_secs(15);
/// How long to retry while the job is stopping.
const STOP_TIMEOUT: Duration = Duration::from_millis(1_500);
const LONGEST_PAUSE: Duration = Duration::from_millis(1_000);
/// How long an outage must last before we warn about it.
const NOTICE: Duration = Duration::from_secs(2);

/// What kind of failure an error is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Another try would get the same.
    Permanent,
    /// The service says that it cannot serve the request now.
    Temporary,
    /// No answer came, which at first may mean that the address is wrong.
    Unanswered,
}

/// The patience of a job with one service.
pub struct Retries {
    name: String,
    has_answered: AtomicBool,
}

impl Retries {
    /// `name` is what warnings call the service. It must hold no credentials.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), has_answered: false.into() }
    }

    /// Sends a request, with retries. The request must be idempotent.
    pub fn run<T, E: Display>(
        &self,
        mut request: impl FnMut() -> Result<T, E>,
        judge: impl Fn(&E) -> Failure,
    ) -> Result<T, E> {
        let (start, mut pause, mut has_warned) = (Instant::now(), Duration::from_millis(50), false);
        loop {
            let error = match request() {
                Err(error) if judge(&error) != Failure::Permanent => error,
                answer => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return answer;
                }
            };
            let is_there =
                self.has_answered.load(Ordering::Relaxed) || judge(&error) == Failure::Temporary;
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
