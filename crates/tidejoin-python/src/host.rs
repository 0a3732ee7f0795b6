//! Drives a Python `Operator` through its life cycle: construction, restore, readiness, input, end
//! of input and deletion.
//!
//! The rows of streams wait here until every static input has ended. Few do, since the sources
//! keep in step.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, LargeBinaryArray};
use serde_json::json;
use tidejoin_columnar::{Columns, unnamed};
use tidejoin_operators::{
    Batch, Error, EventTime, Operator, Output, Part, Progress, Redistribution, Result, Rows, Saved,
    Share,
};

use crate::child::Child;
use crate::{Python, markers};

/// Requests are sized to take about this long, so that slow code is not mistaken for a hang.
const REQUEST_TIME: Duration = Duration::from_millis(200);
const FIRST_REQUEST_ROWS: usize = 64;

pub(crate) struct Host {
    python: Arc<Python>,
    share: Share,
    /// The child process, from the first call for work until the input ends.
    child: Option<Child>,
    wants_punctuation: bool,
    pickle: Option<Vec<u8>>,
    /// Rows not yet sent, each with its port.
    queue: VecDeque<(usize, Columns)>,
    request_rows: usize,
    /// When the last request was sent, if it had the full `request_rows`.
    sent_at: Option<Instant>,
    /// For each port, its watermark and the last watermark sent to the operator.
    watermarks: Vec<(EventTime, EventTime)>,
    has_ended: bool,
}

impl Host {
    pub fn new(python: Arc<Python>, share: Share) -> Self {
        Self {
            watermarks: vec![(EventTime::START, EventTime::START); python.inputs.len()],
            python,
            share,
            child: None,
            wants_punctuation: false,
            pickle: None,
            queue: VecDeque::new(),
            request_rows: FIRST_REQUEST_ROWS,
            sent_at: None,
            has_ended: false,
        }
    }

    fn start(&mut self) -> Result<Child> {
        let (mut child, wants_punctuation) = Child::start(&self.python, self.share)?;
        self.wants_punctuation = wants_punctuation;
        if let Some(pickle) = self.pickle.take() {
            child.call(&json!({"type": "restore"}), &pickle, &mut Output::default())?;
        }
        child.send(&json!({"type": "ready"}), &[]).map(|()| child)
    }

    /// Whether this port's rows may be sent yet. Streams wait until all static inputs have ended.
    fn is_open(&self, port: usize) -> bool {
        let mut ports = self.python.inputs.iter().zip(&self.watermarks);
        self.python.inputs[port].is_static
            || ports.all(|(input, (_, told))| !input.is_static || *told == EventTime::END)
    }

    /// Sends the next request, and says whether there may be more to do.
    fn ask(&mut self, child: &mut Child) -> Result<bool> {
        match self.sent_at.take().map(|sent| sent.elapsed()) {
            Some(took) if took < REQUEST_TIME / 4 => self.request_rows *= 4,
            Some(took) if took > REQUEST_TIME => self.request_rows = self.request_rows.div_ceil(2),
            _ => {}
        }
        let next = self.queue.iter().position(|(port, _)| self.is_open(*port));
        if let Some((port, mut rows)) = next.and_then(|at| self.queue.remove(at)) {
            if markers::is_marker(&rows.0) {
                return child.send(&json!({"type": "punctuation", "port": port, "kind": "window", "time": null}), &[]).map(|()| true);
            } else if rows.count() > self.request_rows {
                self.queue.push_front((port, rows.split_off(self.request_rows)));
                self.sent_at = Some(Instant::now());
            }
            let mut body = Vec::new();
            child.encode(port, &rows.0, &mut body)?;
            return child.send(&json!({"type": "rows", "port": port}), &body).map(|()| true);
        }
        let is_due = |port: &usize| {
            self.watermarks[*port].1 < self.watermarks[*port].0 && self.is_open(*port)
        };
        let Some(port) = (0..self.watermarks.len()).find(is_due) else {
            return Ok(false);
        };
        let (watermark, told) = &mut self.watermarks[port];
        *told = *watermark;
        let (kind, time) =
            if *told == EventTime::END { ("final", None) } else { ("watermark", Some(told.0)) };
        if self.wants_punctuation {
            child.send(
                &json!({"type": "punctuation", "port": port, "kind": kind, "time": time}),
                &[],
            )?;
        }
        Ok(true)
    }

    fn has_been_told_the_end(&self) -> bool {
        self.watermarks.iter().all(|(_, told)| *told == EventTime::END)
    }
}

impl Operator for Host {
    fn push(&mut self, port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        let rows = if self.python.inputs[port].is_keyed {
            batch.into_keyed()?.into_rows()
        } else {
            batch.into_rows()?
        };
        self.queue.extend((!self.has_ended).then_some((port, rows)));
        Ok(())
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermarks.iter_mut().zip(watermarks).for_each(|((own, _), given)| *own = *given);
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if self.has_ended {
            return Ok(Progress::Idle);
        }
        let mut child = self.child.take().map_or_else(|| self.start(), Ok)?;
        let is_busy = if child.is_answering {
            child.receive(out).map(|_| true)?
        } else {
            self.ask(&mut child)?
        };
        self.has_ended = !is_busy && self.has_been_told_the_end();
        if self.has_ended {
            child.stop()?;
        } else {
            self.child = Some(child);
        }
        Ok(if is_busy { Progress::Busy } else { Progress::Idle })
    }

    /// Slot 0 holds the pickle, and slot `n` the queued rows of port `n - 1`.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut saved: Vec<_> = self
            .queue
            .iter()
            .filter(|(port, _)| !self.python.inputs[*port].is_reloaded)
            .map(|(port, rows)| {
                Saved::once(port + 1, Redistribution::SameWorker, Batch::new(rows.clone()))
            })
            .collect();
        if let Some(child) = &mut self.child {
            let mut out = Output::default();
            let pickle = child.call(&json!({"type": "snapshot"}), &[], &mut out)?.body;
            if out.drain().next().is_some() {
                return Err(Error::failed(format!(
                    "operator {}: snapshot() must not submit anything",
                    self.python.name
                )));
            } else if !pickle.is_empty() {
                let rows = unnamed(vec![Arc::new(LargeBinaryArray::from_vec(vec![&pickle]))], 1)?;
                saved.push(Saved::once(0, Redistribution::SameWorker, Batch::new(Columns(rows))));
            }
        }
        Ok(saved)
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, _: Share) -> Result<()> {
        self.watermarks = watermarks.iter().map(|watermark| (*watermark, *watermark)).collect();
        for port in (0..watermarks.len()).filter(|port| !self.is_open(*port)).collect::<Vec<_>>() {
            self.watermarks[port].1 = EventTime::START;
        }
        self.has_ended = self.has_been_told_the_end();
        for (input, watermarks) in self.python.inputs.iter().zip(&mut self.watermarks) {
            if input.is_reloaded {
                *watermarks = (EventTime::START, EventTime::START);
            }
        }
        for Part { slot, rows, .. } in parts {
            let rows: Columns = rows.into_rows()?;
            match slot.checked_sub(1) {
                Some(port) => self.queue.push_back((port, rows)),
                None => self.pickle = Some(rows.0.column(0).as_binary::<i64>().value(0).to_vec()),
            }
        }
        Ok(())
    }
}
