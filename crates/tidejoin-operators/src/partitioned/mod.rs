//! Runs an operator of each left row's nearby rows on inputs that end, and that have no order.
//!
//! Such inputs give no output until they end, so we are free to choose the order of the work. Rows are dealt
//! into partitions by key, and a new operator then takes each partition whole, within the cache. Once the left
//! input has ended, a right row that no left row wants is dropped as it is dealt.
//!
//! A flush gives all the rows to one operator, which from then on gets every call. Only that can be saved.

mod filter;
mod partitions;
#[cfg(test)]
mod tests;

pub use filter::Deciding;
use filter::Filter;
use partitions::Partitions;

use crate::{
    Batch, Deferred, Error, EventTime, Keyed, Operator, Output, Part, Progress, Range, Result,
    Rows, Saved, Share, Size,
};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const PARTITION_BITS: u32 = if cfg!(test) { 2 } else { 8 };
/// Small partitions share an operator, until it has this many rows.
const LEAST_ROWS: usize = if cfg!(test) { 40 } else { 8_192 };

/// The rows that no operator has seen.
struct Held<R> {
    sides: [Partitions<R>; 2],
    filter: Option<Filter>,
}

impl<R: Rows> Held<R> {
    /// Gives an operator, whose watermarks have not moved, the last partition. Returns its number of rows.
    fn hand_over(
        &mut self,
        operator: &mut dyn Operator,
        out: &mut Output,
    ) -> Result<Option<usize>> {
        let mut count = None;
        for (port, side) in self.sides.iter_mut().enumerate() {
            let Some(batches) = side.pop(self.filter.as_mut().filter(|_| port == RIGHT))? else {
                continue;
            };
            *count.get_or_insert(0) += batches.iter().map(Keyed::count).sum::<usize>();
            batches.into_iter().try_for_each(|rows| feed(operator, port, rows, out))?;
        }
        Ok(count)
    }
}

/// This is quick, since rows give little output before a watermark, or none.
fn feed<R: Rows>(
    operator: &mut dyn Operator,
    port: usize,
    rows: Keyed<R>,
    out: &mut Output,
) -> Result<()> {
    operator.push(port, Batch::keyed(rows), out)?;
    while operator.work(out)? == Progress::Busy {}
    Ok(())
}

/// Port 0 is the left and port 1 the right.
pub struct Partitioned<R, B> {
    /// Makes an operator whose output for a left row depends only on the right rows in its reach.
    build: B,
    range: Range,
    deciding: Deciding,
    watermarks: [EventTime; 2],
    held: Option<Held<R>>,
    is_flushing: bool,
    /// While rows are held, it gets those that match nothing, and then some partitions.
    operator: Box<dyn Operator>,
}

impl<R: Rows, B: Fn() -> Result<Box<dyn Operator>>> Partitioned<R, B> {
    /// One with no rows. `range` holds the right time less the left time of any match.
    pub fn new(build: B, range: Range, deciding: Deciding) -> Result<Self> {
        let sides = [Partitions::new(), Partitions::new()];
        let held = Some(Held { sides, filter: None });
        let watermarks = [EventTime::START; 2];
        Ok(Self {
            operator: build()?,
            build,
            range,
            deciding,
            watermarks,
            held,
            is_flushing: false,
        })
    }

    fn has_ended(&self) -> bool {
        self.watermarks == [EventTime::END; 2]
    }

    /// The operator that has all the state.
    fn flushed(&mut self) -> Result<&mut Box<dyn Operator>> {
        let problem = || Error::failed("internal error: partitioned rows cannot be saved");
        self.held.is_none().then_some(&mut self.operator).ok_or_else(problem)
    }
}

impl<R: Rows, B: Fn() -> Result<Box<dyn Operator>>> Operator for Partitioned<R, B> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Some(held) = &mut self.held else { return self.operator.push(port, batch, out) };
        let rows = batch.into_keyed::<R>()?;
        match rows.matchable {
            true => held.sides[port].add(&rows),
            false => self.operator.push(port, Batch::keyed(rows), out),
        }
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermarks = [watermarks[LEFT], watermarks[RIGHT]];
        if self.held.is_none() {
            self.operator.advance(watermarks);
        }
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        let (progress, has_ended) = (self.operator.work(out)?, self.has_ended());
        if let Some(held) = self.held.take_if(|_| self.is_flushing) {
            for (port, side) in held.sides.into_iter().enumerate() {
                side.into_batches()
                    .try_for_each(|rows| feed(&mut *self.operator, port, rows, out))?;
            }
            self.operator.advance(&self.watermarks);
            return Ok(Progress::Busy);
        }
        let is_free = progress == Progress::Idle;
        let Some(held) = self.held.as_mut().filter(|_| is_free) else { return Ok(progress) };
        let ([left, right], has_left_ended) =
            (&mut held.sides, self.watermarks[LEFT] == EventTime::END);
        if left.deal(None, has_left_ended)? {
            return Ok(Progress::Busy);
        } else if !has_left_ended {
            return Ok(Progress::Idle);
        }
        let filter = match &mut held.filter {
            Some(filter) => filter,
            none => none.insert(Filter::new(&left.dealt(), self.range, self.deciding)?),
        };
        if right.deal(Some(filter), has_ended)? {
            return Ok(Progress::Busy);
        } else if has_ended {
            let mut count = 0;
            self.operator = (self.build)()?;
            while count < LEAST_ROWS {
                let Some(rows) = held.hand_over(&mut *self.operator, out)? else {
                    self.held = None;
                    break;
                };
                count += rows;
            }
            self.operator.advance(&self.watermarks);
        } else {
            return Ok(Progress::Idle);
        }
        Ok(Progress::Busy)
    }

    fn hold(&self) -> EventTime {
        if self.held.is_some() { EventTime::START } else { self.operator.hold() }
    }

    /// No source is read meanwhile, since a later join could only keep its rows.
    fn has_backlog(&self) -> bool {
        self.held.is_some() && self.has_ended()
    }

    fn is_deferring(&self) -> bool {
        self.held.is_some()
    }

    fn flush(&mut self, is_urgent: bool) {
        self.is_flushing |= is_urgent && !self.has_ended();
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        self.flushed()?.snapshot()
    }

    fn deferred_snapshot(&mut self) -> Deferred {
        self.operator.deferred_snapshot()
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.flushed()?.take_state()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.held = None;
        self.operator.restore(watermarks, parts, share)
    }

    fn size(&self, port: usize) -> Size {
        let Some(held) = &self.held else { return self.operator.size(port) };
        let filter = held.filter.as_ref().filter(|_| port == LEFT);
        held.sides[port].size() + Size { rows: 0, bytes: filter.map_or(0, Filter::bytes) }
    }

    fn is_waiting(&self) -> bool {
        self.held.is_some() || self.operator.is_waiting()
    }
}
