//! Runs an operator of each left row's nearby rows on inputs that end, and that have no order.
//!
//! Such inputs give no output until they end, so we are free to choose the order of the work. Rows are dealt
//! into partitions by key, and a new operator then takes each partition whole, within the cache. Once the left
//! input has ended, a right row that no left row wants is dropped as it arrives.
//!
//! A flush gives all the rows to one operator, which from then on gets every call. Only that can be saved.

mod filter;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

pub use filter::Deciding;
use filter::Filter;

use crate::{
    Batch, Deferred, Error, EventTime, Keyed, Operator, Output, Part, Progress, Range, Result,
    Rows, Saved, Share, Size,
};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const PARTITION_BITS: u32 = if cfg!(test) { 2 } else { 7 };
/// Rows are dealt once they take this much, so that each partition gets many at once.
const BUFFER_BYTES: usize = if cfg!(test) { 500 } else { 2 << 20 };
/// Small partitions share an operator, until it has this many rows.
const LEAST_ROWS: usize = if cfg!(test) { 40 } else { 32_768 };

/// The rows of one input, by partition.
struct Partitions<R> {
    dealt: Vec<Vec<Keyed<R>>>,
    /// The batches that are still to be dealt, and which of their rows go to each partition.
    buffer: Vec<Keyed<R>>,
    picks: Vec<Vec<(usize, usize)>>,
    buffer_bytes: usize,
    size: Size,
}

fn size_of_rows<R: Rows>(rows: &Keyed<R>) -> Size {
    Size { rows: rows.count(), bytes: rows.bytes() }
}

impl<R: Rows> Partitions<R> {
    fn new() -> Self {
        Self {
            dealt: vec![Vec::new(); 1 << PARTITION_BITS],
            buffer: Vec::new(),
            picks: vec![Vec::new(); 1 << PARTITION_BITS],
            buffer_bytes: 0,
            size: Size::default(),
        }
    }

    fn add(&mut self, rows: Keyed<R>) -> Result<()> {
        for (row, hash) in rows.hashes.iter().enumerate() {
            // Neither the workers nor the hash tables go by these bits.
            let partition = hash >> (u64::BITS - PARTITION_BITS);
            self.picks[partition as usize].push((self.buffer.len(), row));
        }
        self.buffer_bytes += rows.bytes();
        self.buffer.push(rows);
        if self.buffer_bytes > BUFFER_BYTES { self.deal() } else { Ok(()) }
    }

    fn deal(&mut self) -> Result<()> {
        let batch_rows = Keyed::batch_rows(&self.buffer);
        for (dealt, picks) in self.dealt.iter_mut().zip(&mut self.picks) {
            for picks in picks.chunks(batch_rows) {
                let rows = dealt.push_mut(Keyed::gather(&self.buffer, picks)?);
                self.size = self.size + size_of_rows(rows);
            }
            picks.clear();
        }
        (self.buffer, self.buffer_bytes) = Default::default();
        Ok(())
    }
}

/// The rows that no operator has seen.
struct Held<R> {
    sides: [Partitions<R>; 2],
    /// The right rows that wait for the filter, and their size.
    unfiltered: (VecDeque<Keyed<R>>, Size),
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
            side.deal()?;
            let Some(mut batches) = side.dealt.pop() else { continue };
            if let Some(filter) = self.filter.as_mut().filter(|_| port == RIGHT) {
                batches = filter.reselect(batches)?;
            }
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
        let held = Some(Held { sides, unfiltered: Default::default(), filter: None });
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
        match (port, rows.matchable) {
            (_, false) => self.operator.push(port, Batch::keyed(rows), out),
            (LEFT, _) => held.sides[LEFT].add(rows),
            _ => {
                held.unfiltered.1 = held.unfiltered.1 + size_of_rows(&rows);
                held.unfiltered.0.push_back(rows);
                Ok(())
            }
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
        if let Some(mut held) = self.held.take_if(|_| self.is_flushing) {
            while held.hand_over(&mut *self.operator, out)?.is_some() {}
            let mut rest = held.unfiltered.0.into_iter();
            rest.try_for_each(|rows| feed(&mut *self.operator, RIGHT, rows, out))?;
            self.operator.advance(&self.watermarks);
            return Ok(Progress::Busy);
        }
        let is_free = progress == Progress::Idle && self.watermarks[LEFT] == EventTime::END;
        let Some(held) = self.held.as_mut().filter(|_| is_free) else { return Ok(progress) };
        if let Some(rows) = held.unfiltered.0.pop_front() {
            let [left, right] = &mut held.sides;
            let filter = match &mut held.filter {
                Some(filter) => filter,
                none => {
                    left.deal()?;
                    let left = Vec::from_iter(left.dealt.iter().flatten());
                    none.insert(Filter::new(&left, self.range, self.deciding)?)
                }
            };
            let (wanted, size) = (filter.select(&rows), &mut held.unfiltered.1);
            *size = Size { rows: size.rows - rows.count(), bytes: size.bytes - rows.bytes() };
            right.add(rows.select(&wanted)?)?;
        } else if has_ended {
            let mut count = 0;
            held.filter.take_if(|_| self.deciding == Deciding::All);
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
        let side = &held.sides[port];
        let waiting = side.picks.iter().map(Vec::len).sum();
        let more = match port {
            LEFT => Size { rows: 0, bytes: held.filter.as_ref().map_or(0, Filter::bytes) },
            _ => held.unfiltered.1,
        };
        side.size + Size { rows: waiting, bytes: side.buffer_bytes } + more
    }

    fn is_waiting(&self) -> bool {
        self.held.is_some() || self.operator.is_waiting()
    }
}
