//! When the operators that have spilled work off what they have deferred.
//!
//! No source is read while any worker has a backlog, so all workers sweep together. In a job whose
//! output is awaited, sweeps also take a fixed share of the time.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use timely::scheduling::Activator;

/// The time between two sweeps, as a multiple of how long the first took.
const REST_PER_SWEEP: u32 = 2;
const LEAST_REST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Sweeps {
    /// The nodes on this worker that are deferring.
    deferring: RefCell<Vec<(usize, Activator)>>,
    /// Goes up each time that they are asked to flush.
    pub round: Cell<u64>,
    /// Since when some worker has had a backlog.
    began: Cell<Option<Instant>>,
    due: Cell<Option<Instant>>,
    /// Whether the epoch that is draining is meant to be the last.
    pub is_ending: Cell<bool>,
}

impl Sweeps {
    pub fn add(&self, node: usize, activator: Activator) {
        self.deferring.borrow_mut().push((node, activator));
    }

    pub fn remove(&self, node: usize) {
        self.deferring.borrow_mut().retain(|(other, _)| *other != node);
    }

    /// Starts a sweep if one is due, and returns when to call again. `has_backlog` is of all workers.
    pub fn prompt(&self, has_backlog: bool, is_prompt: bool, now: Instant) -> Option<Instant> {
        if let Some(began) = self.began.get().filter(|_| !has_backlog) {
            self.due.set(Some(now + LEAST_REST.max((now - began) * REST_PER_SWEEP)));
        }
        let has_begun = has_backlog && self.began.get().is_none();
        self.began.set(has_backlog.then(|| self.began.get().unwrap_or(now)));
        let deferring = self.deferring.borrow();
        let is_timed = is_prompt && !has_backlog && !deferring.is_empty();
        if has_begun || (is_timed && self.due.get().is_none_or(|due| due <= now)) {
            self.due.set(Some(now + LEAST_REST));
            self.round.update(|round| round + 1);
            deferring.iter().for_each(|(_, node)| node.activate());
        }
        self.due.get().filter(|_| is_timed)
    }
}
