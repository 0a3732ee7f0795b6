//! Work on a thread of its own, which Python polls. A panic there is an error like any other.

use std::panic::AssertUnwindSafe;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_pyarrow::{PyArrowType, Table};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tidejoin_graph::catch_panic;
use tidejoin_jobs::Source;
use tidejoin_operators::{Error, ErrorKind, Result};
use tidejoin_runtime::Run;

use crate::collect::Collected;
use crate::{raised, warnings};

/// How long Python waits before it looks for a signal.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How many batches the work may be ahead of their reader.
const BATCHES_AHEAD: usize = 4;

/// Any but a batch is the last.
pub enum Event {
    Batch(RecordBatch),
    Text(String),
    Results(Vec<Collected>),
    Failed(Error),
}

#[derive(Clone)]
pub struct Events(SyncSender<Event>);

impl Events {
    pub fn send(&self, event: Event) -> Result<()> {
        self.0.send(event).map_err(|_| Error::new(ErrorKind::Closed, "cancelled"))
    }
}

#[pyclass(frozen)]
pub struct Task {
    /// `None` once it is closed.
    work: Mutex<Option<(Receiver<Event>, JoinHandle<()>)>>,
    run: Run,
    process: u32,
    /// Freeing an input may need the GIL, so it is Python that lets go of them last.
    _sources: Vec<Source>,
}

impl Task {
    pub fn start(
        sources: Vec<Source>,
        run: Run,
        work: impl FnOnce(&Run, Events) -> Result<Event> + Send + 'static,
    ) -> PyResult<Self> {
        warnings::listen();
        let (sender, receiver) = sync_channel(BATCHES_AHEAD);
        let (events, own) = (Events(sender), run.clone());
        let thread = std::thread::Builder::new().name("tidejoin".into()).spawn(move || {
            let outcome =
                catch_panic(AssertUnwindSafe(|| events.send(work(&own, events.clone())?)));
            // Nobody listens if the work was cancelled.
            let _ = outcome.or_else(|error| events.send(Event::Failed(error)));
        });
        let work = Mutex::new(Some((receiver, thread.map_err(raised)?)));
        Ok(Self { work, run, process: std::process::id(), _sources: sources })
    }

    fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }
}

#[pymethods]
impl Task {
    /// The next event, or `None` if there has been none for a moment.
    fn poll(&self, python: Python<'_>) -> PyResult<Py<PyAny>> {
        if self.is_forked() {
            return Err(raised(
                "this join was started before the process forked, and goes on only in the parent. Start it again here",
            ));
        }
        let next = python.detach(|| {
            self.work.lock().as_ref().map(|(events, _)| events.recv_timeout(POLL_INTERVAL))
        });
        match next {
            Some(Err(RecvTimeoutError::Timeout)) => Ok(python.None()),
            None | Some(Err(RecvTimeoutError::Disconnected)) => Err(raised("the join has ended")),
            Some(Ok(Event::Failed(error))) => Err(raised(error)),
            Some(Ok(Event::Text(text))) => text.into_py_any(python),
            Some(Ok(Event::Batch(rows))) => PyArrowType(rows).into_py_any(python),
            Some(Ok(Event::Results(results))) => {
                let results = results.into_iter().map(|Collected { schema, batches, layout }| {
                    let columns =
                        layout.columns.into_iter().map(|own| (own.name, own.index, own.source));
                    Ok((
                        PyArrowType(Table::try_new(batches, schema).map_err(raised)?),
                        Vec::from_iter(columns),
                    ))
                });
                results.collect::<PyResult<Vec<_>>>()?.into_py_any(python)
            }
        }
    }

    /// The share of the input that has been read, if that is known.
    fn progress(&self) -> Option<f64> {
        self.run.status_view.as_ref()?.read().progress
    }

    /// Ends the work, and waits until its threads have gone.
    fn close(&self, python: Python<'_>) {
        self.run.cancel.cancel();
        if self.is_forked() {
            // The threads are the parent's, and one of them may have held a lock of the channel.
            std::mem::forget(self.work.try_lock().map(|mut work| work.take()));
            return;
        }
        python.detach(|| {
            if let Some((events, thread)) = self.work.lock().take() {
                drop(events);
                // A panic has been caught there.
                let _ = thread.join();
            }
        });
    }
}
