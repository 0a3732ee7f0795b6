//! Lets an epoch end in the middle of a large fan-out.
//!
//! A paused join finishes the rows whose search is under way, and keeps all others in a backlog. Until
//! that is empty the join is given no newer watermark, and its own output's stays where it is.

use std::collections::{BTreeMap, VecDeque};

use crate::{
    Batch, EventTime, Keyed, Operator, Output, Part, Progress, Redistribution, Result, Rows, Saved,
    Share, Size, decode, encode,
};

/// The backlog of port `n` is saved in the slot `FIRST_SLOT + n`.
const FIRST_SLOT: usize = 2;
/// Starts marks that have the join's watermarks in front. MessagePack never uses this byte.
const WITH_WATERMARKS: u8 = 0xc1;

/// A join that can leave off between two rows of a batch.
pub trait WindDown<R>: Operator {
    /// Begins on no further row of the batch that it is working on.
    fn wind_down(&mut self);

    /// Once it is idle again, the rows that it left, and their port.
    fn take_rest(&mut self) -> Option<(usize, Keyed<R>)>;
}

/// A join that can be [paused](Operator::set_paused).
pub struct Pausable<R, J> {
    join: J,
    backlog: VecDeque<(usize, Keyed<R>)>,
    is_paused: bool,
    /// The latest watermarks, and those that the join has.
    given: Vec<EventTime>,
    applied: Vec<EventTime>,
}

impl<R, J> Pausable<R, J> {
    /// Wraps a new join.
    pub fn new(join: J) -> Self {
        let (given, applied) = (vec![EventTime::START; 2], vec![EventTime::START; 2]);
        Self { join, backlog: VecDeque::new(), is_paused: false, given, applied }
    }
}

impl<R: Rows, J: WindDown<R>> Pausable<R, J> {
    fn with_backlog(&self, mut saved: Vec<Saved>) -> Result<Vec<Saved>> {
        if self.has_backlog() {
            saved.extend(self.backlog.iter().map(|(port, rows)| {
                Saved::once(FIRST_SLOT + port, Redistribution::ByKey, Batch::keyed(rows.clone()))
            }));
            let mut front = vec![WITH_WATERMARKS];
            encode(&self.applied, &mut front)?;
            saved.iter_mut().for_each(|piece| piece.marks = [&front[..], &piece.marks].concat());
        }
        Ok(saved)
    }
}

impl<R: Rows, J: WindDown<R>> Operator for Pausable<R, J> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let rows = batch.into_keyed::<R>()?;
        if self.is_paused && rows.matchable {
            self.backlog.push_back((port, rows));
            return Ok(());
        }
        self.join.push(port, Batch::keyed(rows), out)
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.given.copy_from_slice(watermarks);
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if self.backlog.is_empty() && self.applied != self.given {
            self.applied.copy_from_slice(&self.given);
            self.join.advance(&self.applied);
        }
        if self.join.work(out)? == Progress::Busy {
            return Ok(Progress::Busy);
        }
        self.join.take_rest().into_iter().for_each(|rest| self.backlog.push_front(rest));
        match self.backlog.front_mut().filter(|_| !self.is_paused) {
            None => Ok(Progress::Idle),
            // An empty batch keeps the index of the one that is under way.
            Some((_, rows)) if rows.count() == 0 => {
                self.backlog.pop_front();
                Ok(Progress::Busy)
            }
            Some((port, rows)) => {
                self.join.push(*port, Batch::keyed(rows.split_off(0)), out)?;
                Ok(Progress::Busy)
            }
        }
    }

    fn hold(&self) -> EventTime {
        if self.has_backlog() { EventTime::START } else { EventTime::END }
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        if is_paused {
            self.join.wind_down();
        }
    }

    fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        self.join.snapshot().and_then(|saved| self.with_backlog(saved))
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.join.take_state().and_then(|saved| self.with_backlog(saved))
    }

    /// Each part is restored under the watermarks of the worker that saved it.
    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        let mut groups = BTreeMap::from([(watermarks.to_vec(), Vec::new())]);
        for mut part in parts {
            let mut own = watermarks.to_vec();
            if let [WITH_WATERMARKS, rest @ ..] = &part.marks[..] {
                let mut rest = rest;
                own = decode(&mut rest)?;
                part.marks = rest.to_vec();
            }
            let group = groups.entry(own).or_default();
            match part.slot.checked_sub(FIRST_SLOT) {
                None => group.push(part),
                Some(port) => self
                    .backlog
                    .push_back((port, Keyed::restored(part.rows, share, |_, _| true)?.0)),
            }
        }
        (self.given, self.applied) = (watermarks.to_vec(), watermarks.to_vec());
        for (own, parts) in groups {
            self.join.restore(&own, parts, share)?;
            self.applied.iter_mut().zip(own).for_each(|(least, own)| *least = own.min(*least));
        }
        self.join.advance(&self.applied);
        Ok(())
    }

    fn size(&self, port: usize) -> Size {
        let own = self.backlog.iter().filter(|(own, _)| *own == port);
        let sizes = own.map(|(_, rows)| Size { rows: rows.count(), bytes: rows.rows().bytes() });
        self.join.size(port) + sizes.sum()
    }

    fn is_waiting(&self) -> bool {
        self.join.is_waiting()
    }
}
