//! Runs a user's operator under the runtime's operator contract.

use std::rc::Rc;

use tidejoin_graph::Route;
use tidejoin_operators as contract;
use tidejoin_operators::{Batch, Output, Part, Progress, Redistribution, Saved, Share};

use super::context::Inner;
use crate::item::{Element, Stamp, emit};
use crate::{Context, EventTime, Operator, Punctuation, Result};

pub(super) struct Host<O: Operator> {
    operator: O,
    context: Rc<Inner<O::Output>>,
    routes: Vec<Route>,
    /// Each port's watermark, and the last that the operator was told.
    watermarks: Vec<(EventTime, EventTime)>,
    has_shut_down: bool,
    /// How many tuples it has submitted at one watermark, with none as their cause.
    uncaused: (EventTime, u64),
}

impl<O: Operator> Host<O> {
    pub fn new(
        context: Context<O::Output>,
        parameters: &O::Parameters,
        routes: Vec<Route>,
    ) -> Result<Self> {
        let inner = Rc::clone(&context.0);
        let operator = O::new(context, parameters).map_err(|error| error.at(&inner.name))?;
        let watermarks = vec![(EventTime::START, EventTime::START); routes.len()];
        let uncaused = (EventTime::START, 0);
        Ok(Self { operator, context: inner, routes, watermarks, has_shut_down: false, uncaused })
    }

    /// Calls a handler because of the tuple with this stamp, or of none.
    fn call(
        &mut self,
        cause: Option<Stamp>,
        handler: impl FnOnce(&mut O) -> Result<()>,
    ) -> Result<()> {
        let own = Stamp(self.context.watermark.get(), [self.context.share.worker as u64, 0]);
        self.context.cause.set(cause.unwrap_or(own));
        let goes_on = cause.is_none() && self.uncaused.0 == own.0;
        self.context.effects.set(if goes_on { self.uncaused.1 } else { 0 });
        handler(&mut self.operator).map_err(|error| error.at(&self.context.name))?;
        if cause.is_none() {
            self.uncaused = (own.0, self.context.effects.get());
        }
        Ok(())
    }

    fn emit_all(&self, out: &mut Output) {
        let mut ports = self.context.submitted.borrow_mut();
        ports
            .iter_mut()
            .enumerate()
            .for_each(|(port, elements)| emit(out, port, std::mem::take(elements)));
    }

    fn least_told(&self) -> EventTime {
        self.watermarks.iter().map(|(_, told)| *told).fold(EventTime::END, Ord::min)
    }
}

impl<O: Operator> contract::Operator for Host<O> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let elements: Vec<_> = if self.routes[port] == Route::ByKey {
            batch.into_keyed()?.into_rows()
        } else {
            batch.into_rows()?
        };
        for element in elements {
            match element {
                Element::Item(stamp, tuple) => {
                    self.call(Some(stamp), |operator| operator.process_tuple(tuple, port))?
                }
                Element::Window => self.call(None, |operator| {
                    operator.process_punctuation(Punctuation::Window, port)
                })?,
            }
        }
        self.emit_all(out);
        Ok(())
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermarks.iter_mut().zip(watermarks).for_each(|((own, _), given)| *own = *given);
    }

    /// The driver calls this before anything is pushed, so it is where the ports become ready.
    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if self.has_shut_down {
            return Ok(Progress::Idle);
        }
        if !self.context.is_open.replace(true) {
            self.call(None, O::all_ports_ready)?;
        }
        for port in 0..self.watermarks.len() {
            let (watermark, told) = &mut self.watermarks[port];
            if std::mem::replace(told, *watermark) < *watermark {
                let punctuation = if *watermark == EventTime::END {
                    Punctuation::Final
                } else {
                    Punctuation::Watermark(*watermark)
                };
                self.call(None, |operator| operator.process_punctuation(punctuation, port))?;
            }
        }
        if self.least_told() == EventTime::END {
            self.call(None, O::shutdown)?;
            self.context.is_open.set(false);
            self.has_shut_down = true;
        }
        self.context.watermark.set(self.least_told());
        self.emit_all(out);
        Ok(Progress::Idle)
    }

    /// The state belongs to the worker, unless it has no size.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let has_state = size_of::<O::Snapshot>() > 0;
        Ok(Vec::from_iter(has_state.then(|| {
            Saved::once(0, Redistribution::SameWorker, Batch::new(vec![self.operator.snapshot()]))
        })))
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, _: Share) -> Result<()> {
        self.watermarks = watermarks.iter().map(|watermark| (*watermark, *watermark)).collect();
        self.context.watermark.set(self.least_told());
        self.has_shut_down = self.least_told() == EventTime::END;
        for part in parts {
            let snapshots: Vec<O::Snapshot> = part.rows.into_rows()?;
            snapshots.into_iter().for_each(|snapshot| self.operator.restore(snapshot));
        }
        Ok(())
    }
}
