//! The operator contract: rows in, watermarks advanced, snapshot, restore.
//!
//! After each `push` and each `advance`, the driver calls `work` until it reports
//! [`Progress::Idle`], and calls nothing else meanwhile. Only then does it let the watermarks pass
//! downstream. So an operator may take as many calls as it needs, and must keep each one short.

use crate::{Batch, Deferred, EventTime, Part, Result, Saved, Share, Size};

/// Whether an operator has more to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Everything that follows from its rows and watermarks has been emitted.
    Idle,
    /// It must be called again.
    Busy,
}

/// What one call emitted, in order.
#[derive(Default)]
pub struct Output(Vec<(usize, Batch)>);

impl Output {
    /// Sends a batch out of `port`. An empty one is dropped.
    pub fn emit(&mut self, port: usize, batch: Batch) {
        if batch.count() > 0 {
            self.0.push((port, batch));
        }
    }

    /// Takes the batches, each with its port.
    pub fn drain(&mut self) -> impl Iterator<Item = (usize, Batch)> {
        self.0.drain(..)
    }
}

/// A step of a dataflow, on one worker.
pub trait Operator {
    /// Takes rows at input `port`. None of them is behind that port's watermark.
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()>;

    /// Takes the watermark of every input port, when any has moved.
    fn advance(&mut self, _watermarks: &[EventTime]) {}

    /// Does a bounded part of the work that is waiting.
    fn work(&mut self, _out: &mut Output) -> Result<Progress> {
        Ok(Progress::Idle)
    }

    /// The furthest that its output frontier may move, for an operator that cannot say in advance
    /// how long it holds rows back. It is asked only when idle, and the frontier never goes back.
    fn hold(&self) -> EventTime {
        EventTime::END
    }

    /// Asks it to put off the rows that it has not begun on, so that an epoch can end, or lets it go
    /// on with them. While it is paused it may be idle with such a backlog, which is in its snapshot.
    fn set_paused(&mut self, _is_paused: bool) {}

    /// Whether it has rows that were put off.
    fn has_backlog(&self) -> bool {
        false
    }

    /// Whether it has set rows or watermarks aside, to work on many at once. It is idle meanwhile,
    /// and holds its output frontier.
    fn is_deferring(&self) -> bool {
        false
    }

    /// Makes what it has deferred a backlog. Unless that `is_urgent`, it does so only if it soon
    /// would anyway.
    fn flush(&mut self, _is_urgent: bool) {}

    /// The state at the end of an epoch. The whole job waits for it.
    fn snapshot(&mut self) -> Result<Vec<Saved>>;

    /// The rest of that state, if the operator can copy it out while the job goes on. It is asked
    /// right after `snapshot`, and all of it is taken before the next.
    fn deferred_snapshot(&mut self) -> Deferred {
        Box::new(std::iter::empty())
    }

    /// All the state of an idle operator, with no page left out as known. Nothing is called after
    /// this, so it may give its rows away.
    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.snapshot()
    }

    /// Gives a new operator the watermarks at the end of an epoch, and the parts that are
    /// redistributed to it, in the order in which each worker saved them. It keeps the keys in
    /// `share`. A part's rows are read when they are unwrapped, so it should take one at a time.
    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()>;

    /// What it holds of the rows that came in at `port`.
    fn size(&self, _port: usize) -> Size {
        Size::default()
    }

    /// Whether any output may be waiting for a watermark.
    fn is_waiting(&self) -> bool {
        false
    }
}

/// An operator that is a function of each batch.
pub struct Stateless<F>(pub F);

impl<F: FnMut(Batch, &mut Output) -> Result<()>> Operator for Stateless<F> {
    fn push(&mut self, _port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        (self.0)(batch, out)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        Ok(Vec::new())
    }

    fn restore(&mut self, _: &[EventTime], _: Vec<Part>, _: Share) -> Result<()> {
        Ok(())
    }
}
