//! Work that idle workers can do for a reader, whose results it takes in order.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidejoin_graph::ReadAhead;
use tidejoin_operators::{Error, Result};

/// It is told which worker helps with it, if any does.
type Task = Box<dyn FnOnce(Option<usize>) + Send>;

struct Queue {
    waiting: Mutex<VecDeque<Task>>,
    /// What helpers do when no task waits.
    otherwise: Option<Weak<dyn ReadAhead>>,
}

impl Queue {
    fn run_one(&self, helper: Option<usize>) -> bool {
        let task = self.waiting.lock().pop_front();
        task.map(|task| task(helper)).is_some()
    }
}

impl ReadAhead for Queue {
    fn read_ahead(&self, worker: usize) -> bool {
        let other = || self.otherwise.as_ref().and_then(Weak::upgrade);
        self.run_one(Some(worker)) || other().is_some_and(|other| other.read_ahead(worker))
    }
}

pub(super) struct Tasks<T> {
    queue: Arc<Queue>,
    results: VecDeque<Receiver<(Result<T>, Option<usize>)>>,
}

impl<T: Send + 'static> Tasks<T> {
    pub fn new(otherwise: Option<Weak<dyn ReadAhead>>) -> Self {
        let queue = Arc::new(Queue { waiting: Mutex::default(), otherwise });
        Self { queue, results: VecDeque::new() }
    }

    pub fn for_helpers(&self) -> Weak<dyn ReadAhead> {
        Arc::downgrade(&self.queue) as _
    }

    /// How many results have not been taken.
    pub fn count(&self) -> usize {
        self.results.len()
    }

    pub fn add(&mut self, task: impl FnOnce() -> Result<T> + Send + 'static) {
        let (sender, receiver) = sync_channel(1);
        self.results.push_back(receiver);
        // The receiver is gone only if the job has stopped.
        let task = move |helper| drop(sender.send((task(), helper)));
        self.queue.waiting.lock().push_back(Box::new(task));
    }

    /// The result of the oldest task, and the worker that helped with it. It runs tasks meanwhile.
    pub fn take(&mut self) -> Result<Option<(T, Option<usize>)>> {
        let Some(oldest) = self.results.pop_front() else { return Ok(None) };
        let (result, helper) = loop {
            match oldest.try_recv() {
                Ok(outcome) => break outcome,
                Err(_) if self.queue.run_one(None) => {}
                Err(_) => break oldest.recv().map_err(|_| Error::failed("a worker has failed"))?,
            }
        };
        Ok(Some((result?, helper)))
    }
}
