//! What an operator knows of its place, and its way to submit.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tidejoin_operators::Share;

use crate::item::{Element, Stamp};
use crate::{Error, EventTime, Punctuation, Result};

pub(super) struct Inner<T> {
    pub name: Arc<str>,
    pub share: Share,
    inputs: usize,
    pub is_open: Cell<bool>,
    /// The stamp of the tuple being processed, or else the watermark.
    pub cause: Cell<Stamp>,
    /// How many tuples the cause has led to.
    pub effects: Cell<u64>,
    /// The least watermark of the inputs that the operator has finished processing.
    pub watermark: Cell<EventTime>,
    /// What has been submitted on each port and not yet sent.
    pub submitted: RefCell<Vec<Vec<Element<T>>>>,
}

/// An [`Operator`](crate::Operator)'s place in its flow, and its output ports.
pub struct Context<T>(pub(super) Rc<Inner<T>>);

impl<T> Context<T> {
    pub(super) fn new(name: Arc<str>, share: Share, inputs: usize, outputs: usize) -> Self {
        Self(Rc::new(Inner {
            name,
            share,
            inputs,
            is_open: Cell::new(false),
            cause: Cell::new(Stamp(EventTime::START, [0; 2])),
            effects: Cell::new(0),
            watermark: Cell::new(EventTime::START),
            submitted: RefCell::new((0..outputs).map(|_| Vec::new()).collect()),
        }))
    }

    /// The operator's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The index of this instance's worker, from 0.
    pub fn worker_index(&self) -> usize {
        self.0.share.worker
    }

    /// The number of workers.
    pub fn worker_count(&self) -> usize {
        self.0.share.workers
    }

    /// The number of input ports.
    pub fn input_ports(&self) -> usize {
        self.0.inputs
    }

    /// The number of output ports.
    pub fn output_ports(&self) -> usize {
        self.0.submitted.borrow().len()
    }

    /// The time of the tuple being processed. At any other moment, the least watermark of the inputs
    /// before the punctuation being processed.
    pub fn time(&self) -> EventTime {
        self.0.cause.get().0
    }

    fn submit(&self, element: Option<Element<T>>, port: usize) -> Result<()> {
        if !self.0.is_open.get() {
            return Err(Error::invalid(
                "the ports are not ready. Submit in all_ports_ready or later, up to shutdown",
            ));
        }
        let mut ports = self.0.submitted.borrow_mut();
        let count = ports.len();
        let port = ports.get_mut(port).ok_or_else(|| {
            Error::invalid(format!("there is no output port {port}, only {count} from 0"))
        })?;
        port.extend(element);
        Ok(())
    }

    /// Sends a tuple out of `port`, with the present [`time`](Self::time).
    ///
    /// # Errors
    ///
    /// If the ports are not ready, or there is no such port.
    pub fn submit_tuple(&self, tuple: T, port: usize) -> Result<()> {
        self.submit_tuple_at(tuple, port, self.time())
    }

    /// Sends a tuple with a time of its own, as an operator that held it back must.
    ///
    /// # Errors
    ///
    /// As [`submit_tuple`](Self::submit_tuple), and if a watermark past `time` has moved on already.
    /// One moves on only after it has been processed.
    pub fn submit_tuple_at(&self, tuple: T, port: usize, time: EventTime) -> Result<()> {
        let watermark = self.0.watermark.get();
        if time < watermark {
            return Err(Error::invalid(format!(
                "a tuple at {time:?} would be late: the watermark {watermark:?} has moved on"
            )));
        }
        let stamp = Stamp(time, self.0.cause.get().1)
            .child(self.0.effects.replace(self.0.effects.get() + 1));
        self.submit(Some(Element::Item(stamp, tuple)), port)
    }

    /// Sends a window marker out of `port`. Watermarks and the final marker move on by themselves,
    /// so submitting one does nothing.
    ///
    /// # Errors
    ///
    /// If the ports are not ready, or there is no such port.
    pub fn submit_punctuation(&self, punctuation: Punctuation, port: usize) -> Result<()> {
        self.submit((punctuation == Punctuation::Window).then_some(Element::Window), port)
    }
}
