//! Keeps a keyed operator within the memory of its process.
//!
//! While the state fits, every call goes straight to the operator. Past that, all its keys are
//! [`Spilled`], and their output is deferred until the next sweep. They come back once the state has
//! become small.

use std::sync::Arc;

use super::partition::{Partition, Piece, Watermarks, loaded_bytes};
use super::spilled::{Context, Spilled, bytes_of};
use super::{Account, Memory, saving};
use crate::{
    Batch, Deferred, EventTime, Operator, Output, Part, Progress, Result, Rows, Saved, Share, Size,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// All output that follows from the input has been given.
    Current,
    Deferring,
    Sweeping,
}

/// An operator that takes [`Keyed`](crate::Keyed) rows of type `R` at every port, and all of whose
/// state is redistributed by key.
pub struct Spilling<R, B> {
    /// Makes a new operator.
    build: B,
    account: Account,
    share: Share,
    watermarks: Watermarks,
    /// It has every key, unless they are spilled. It then gets only the rows that match nothing.
    resident: Box<dyn Operator>,
    spilled: Option<Spilled<R>>,
    status: Status,
    is_paused: bool,
    next_page: u64,
}

impl<R: Rows, B: Fn() -> Result<Box<dyn Operator>>> Spilling<R, B> {
    /// One with no rows, and this many input ports.
    pub fn new(build: B, ports: usize, share: Share, memory: Arc<Memory>) -> Result<Self> {
        Ok(Self {
            resident: build()?,
            build,
            account: Account::new(memory),
            share,
            watermarks: vec![EventTime::START; ports].into(),
            spilled: None,
            status: Status::Current,
            is_paused: false,
            next_page: 0,
        })
    }

    fn restored(&self, parts: Vec<Part>) -> Result<Box<dyn Operator>> {
        let mut operator = (self.build)()?;
        operator.restore(&self.watermarks, parts, self.share)?;
        operator.set_paused(self.is_paused);
        Ok(operator)
    }

    fn has_ended(&self) -> bool {
        self.watermarks.iter().all(|watermark| *watermark == EventTime::END)
    }

    fn defer(&mut self) {
        if self.spilled.is_some() && self.status == Status::Current {
            self.status = Status::Deferring;
        }
    }

    fn spill_if_overdrawn(&mut self, out: &mut Output) -> Result<Progress> {
        self.account.set(bytes_of(&*self.resident, self.watermarks.len()));
        if self.account.is_overdrawn() && !self.resident.has_backlog() && !self.has_ended() {
            if self.resident.is_deferring() {
                self.resident.flush(true);
                return Ok(Progress::Busy);
            }
            let empty = self.restored(Vec::new())?;
            let full = std::mem::replace(&mut self.resident, empty);
            let Self { build, account, watermarks, .. } = &*self;
            let whole = Partition::new(self.share, Arc::clone(watermarks));
            let spilled = Spilled::of(full, whole, &Context { build, account, watermarks }, out)?;
            self.account.set(self.spilled.insert(spilled).allowance);
        }
        Ok(Progress::Idle)
    }

    /// Ends a sweep, and takes the keys back if they fit with room to spare.
    fn end_sweep(&mut self) -> Result<()> {
        self.status = Status::Current;
        if let Some(spilled) = self.spilled.take_if(|own| own.state_bytes() <= own.allowance / 2) {
            let pieces = spilled.partitions.iter().flat_map(|partition| &partition.state);
            self.resident = self.restored(pieces.map(Piece::part).collect())?;
        }
        Ok(())
    }
}

impl<R: Rows, B: Fn() -> Result<Box<dyn Operator>>> Operator for Spilling<R, B> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Self { build, account, watermarks, spilled: Some(spilled), .. } = self else {
            return self.resident.push(port, batch, out);
        };
        let rows = batch.into_keyed::<R>()?;
        if !rows.matchable {
            return self.resident.push(port, Batch::keyed(rows), out);
        }
        spilled.push(port, rows, &Context { build, account, watermarks })?;
        self.defer();
        Ok(())
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermarks = watermarks.into();
        self.resident.advance(watermarks);
        self.defer();
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if self.resident.work(out)? == Progress::Busy {
            return Ok(Progress::Busy);
        }
        let has_ended = self.has_ended();
        let Self { build, account, watermarks, spilled: Some(spilled), status, .. } = self else {
            return self.spill_if_overdrawn(out);
        };
        spilled.allowance = account.share();
        account.set(spilled.allowance);
        if *status == Status::Deferring && (has_ended || spilled.is_filled_to(100)) {
            *status = Status::Sweeping;
        }
        if *status != Status::Sweeping || (self.is_paused && spilled.can_pause()) {
            return Ok(Progress::Idle);
        }
        if spilled.sweep(&Context { build, account, watermarks }, out)? == Progress::Idle {
            self.end_sweep()?;
        }
        Ok(Progress::Busy)
    }

    fn hold(&self) -> EventTime {
        if self.is_deferring() { EventTime::START } else { self.resident.hold() }
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.resident.set_paused(is_paused);
    }

    fn has_backlog(&self) -> bool {
        self.status == Status::Sweeping || self.resident.has_backlog()
    }

    fn is_deferring(&self) -> bool {
        self.status != Status::Current
    }

    fn flush(&mut self, is_urgent: bool) {
        let is_wanted = |spilled: &Spilled<R>| is_urgent || spilled.is_filled_to(50);
        if self.is_deferring() && self.spilled.as_ref().is_some_and(is_wanted) {
            self.status = Status::Sweeping;
        }
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let Self { build, account, watermarks, spilled: Some(spilled), .. } = self else {
            return self.resident.snapshot();
        };
        spilled.write_buffer(&Context { build, account, watermarks })?;
        saving::save(&mut spilled.partitions, &mut self.next_page)
    }

    fn deferred_snapshot(&mut self) -> Deferred {
        match self.spilled {
            Some(_) => Box::new(std::iter::empty()),
            None => self.resident.deferred_snapshot(),
        }
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        (self.watermarks, self.share) = (watermarks.into(), share);
        self.account.set(parts.iter().map(|part| loaded_bytes(&part.rows)).sum());
        if !self.account.is_overdrawn() && !parts.iter().any(saving::is_spilled) {
            return self.resident.restore(watermarks, parts, share);
        }
        let partitions = saving::restore(parts, &self.watermarks, share, self.account.memory())?;
        self.spilled = Some(Spilled::new(partitions, self.account.share()));
        self.defer();
        self.resident.restore(watermarks, Vec::new(), share)
    }

    fn size(&self, port: usize) -> Size {
        let spilled = self.spilled.as_ref().map(|spilled| spilled.sizes[port]);
        self.resident.size(port) + spilled.unwrap_or_default()
    }

    fn is_waiting(&self) -> bool {
        self.spilled.is_some() || self.resident.is_waiting()
    }
}
