//! A live reader on a thread of its own, so that waiting for data never holds up a worker.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use tidejoin_graph::{Cursor, Next, PartitionReader, catch_panic};
use tidejoin_operators::{Error, EventTime, Result};
use timely::scheduling::SyncActivator;

/// How long one read may wait. It bounds how stale a clock's watermark gets, and how long the
/// thread outlives its job.
const PATIENCE: Duration = Duration::from_millis(50);

/// How often to tell the worker that a partition is still quiet. With an idle timeout, every report
/// is passed on.
const REMINDER: Duration = Duration::from_secs(1);

/// The result of a read, and the reader's state after it.
pub(super) struct Report {
    pub next: Next,
    pub cursor: Cursor,
    pub is_at_end: bool,
    pub at: Instant,
}

impl Report {
    pub fn of(reader: &mut dyn PartitionReader, timeout: Duration) -> Result<Self> {
        let next = reader.next_with_timeout(Instant::now(), timeout)?;
        Ok(Self {
            next,
            cursor: reader.cursor(),
            is_at_end: reader.is_at_end(),
            at: Instant::now(),
        })
    }
}

/// A handle to the reader's thread, which ends when this is dropped.
pub(super) struct Threaded {
    reports: Receiver<Result<Report>>,
    _alive: Arc<()>,
}

impl Threaded {
    pub fn spawn(
        open: Box<dyn FnOnce() -> Result<Box<dyn PartitionReader>> + Send>,
        activator: SyncActivator,
        can_be_idle: bool,
    ) -> Result<Self> {
        let ((sender, reports), alive) = (crossbeam_channel::bounded(2), Arc::new(()));
        let job = Arc::downgrade(&alive);
        let read = move || {
            let deliver = |next| sender.send(next).is_ok() && activator.activate().is_ok();
            let outcome = catch_panic(AssertUnwindSafe(|| {
                // After records, read again without waiting, to learn at once if the partition is
                // quiet.
                let (mut reader, mut timeout) = (open()?, Duration::ZERO);
                let mut quiet_at = None;
                while job.strong_count() > 0 {
                    let report = Report::of(&mut *reader, timeout)?;
                    let is_last = matches!(report.next, Next::Finished);
                    let may_have_more =
                        matches!(report.next, Next::Records(_)) && !report.is_at_end;
                    timeout = if may_have_more { Duration::ZERO } else { PATIENCE };
                    let is_quiet = matches!(report.next, Next::Quiet(EventTime::START));
                    if is_quiet
                        && !can_be_idle
                        && quiet_at.is_some_and(|at| report.at < at + REMINDER)
                    {
                        continue;
                    }
                    quiet_at = is_quiet.then_some(report.at);
                    if !deliver(Ok(report)) || is_last {
                        break;
                    }
                }
                Ok(())
            }));
            if let Err(error) = outcome {
                deliver(Err(error));
            }
        };
        std::thread::Builder::new().name("reader".into()).spawn(read).map_err(Error::failed)?;
        Ok(Self { reports, _alive: alive })
    }

    /// What the thread has read, if anything.
    pub fn poll(&mut self) -> Result<Option<Report>> {
        match self.reports.try_recv() {
            Ok(next) => next.map(Some),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => {
                Err(Error::failed("a reader stopped before its end"))
            }
        }
    }
}
