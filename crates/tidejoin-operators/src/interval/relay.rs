//! A logic whose instances live elsewhere, and are called a batch at a time.

use std::collections::HashMap;

use super::{Inputs, Logic, Step, Trigger, Visit};
use crate::store::RowId;
use crate::{Error, Output, Picks, Result, Rows};

/// The most calls in a batch. The other side may be slow over each.
const BATCH_CALLS: usize = 1_024;

/// What an instance is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// It is built, for the next left row.
    Open = 0,
    /// The next right row matches it.
    Match = 1,
    /// Its interval has closed.
    Close = 2,
}

/// Where the instances are. Each has a number.
pub trait Remote<R> {
    /// Makes the calls in order, with these left and right rows, and emits what comes of them.
    fn visit(
        &mut self,
        calls: &[(u64, Call)],
        rows: &[Picks<'_, R>],
        out: &mut Output,
    ) -> Result<()>;

    /// The state of every open instance.
    fn save(&mut self) -> Result<HashMap<u64, Vec<u8>>>;

    /// Builds instances from such states.
    fn revive(&mut self, states: Vec<(u64, Vec<u8>)>) -> Result<()>;
}

/// The logic for one right input.
pub struct Relay<T> {
    remote: T,
    numbers: std::ops::RangeFrom<u64>,
    calls: Vec<(u64, Call)>,
    rows: [Vec<Option<RowId>>; 2],
    saved: HashMap<u64, Vec<u8>>,
    to_revive: Vec<(u64, Vec<u8>)>,
}

impl<T> Relay<T> {
    /// One with no instances.
    pub fn new(remote: T) -> Self {
        let (calls, rows, saved, to_revive) = Default::default();
        Self { remote, numbers: 0.., calls, rows, saved, to_revive }
    }

    fn revive<R>(&mut self) -> Result<()>
    where
        T: Remote<R>,
    {
        if self.to_revive.is_empty() {
            Ok(())
        } else {
            self.remote.revive(std::mem::take(&mut self.to_revive))
        }
    }
}

impl<R: Rows, T: Remote<R>> Logic<R> for Relay<T> {
    type State = u64;

    fn trigger(&self) -> Trigger {
        Trigger::EachOnce
    }

    fn open(&mut self, visit: &Visit<'_, R>) -> Result<u64> {
        let number = self.numbers.next().unwrap_or_default();
        self.calls.push((number, Call::Open));
        self.rows[0].push(Some(visit.left));
        Ok(number)
    }

    fn step(&mut self, number: &mut u64, visit: &mut Visit<'_, R>) -> Result<Step> {
        while self.calls.len() < BATCH_CALLS.min(visit.limit) {
            match visit.next_match() {
                Some((_, found)) => self.rows[1].push(Some(found.id)),
                None if !visit.is_closing => return Ok(Step::Wait),
                None => {
                    self.calls.push((*number, Call::Close));
                    return Ok(Step::Done);
                }
            }
            self.calls.push((*number, Call::Match));
        }
        Ok(Step::Pause)
    }

    fn waiting(&self) -> usize {
        self.calls.len()
    }

    fn flush(&mut self, inputs: &Inputs<'_, R>, out: &mut Output) -> Result<()> {
        self.revive()?;
        self.saved.clear();
        let (calls, rows) = (std::mem::take(&mut self.calls), std::mem::take(&mut self.rows));
        if calls.is_empty() { Ok(()) } else { self.remote.visit(&calls, &inputs.pick(&rows), out) }
    }

    fn before_saving(&mut self) -> Result<()> {
        self.revive()?;
        self.remote.save().map(|saved| self.saved = saved)
    }

    fn save(&self, number: &u64) -> Result<Vec<u8>> {
        self.saved
            .get(number)
            .cloned()
            .ok_or_else(|| Error::failed("internal error: an open logic has no snapshot"))
    }

    fn load(&mut self, bytes: &[u8]) -> Result<u64> {
        let number = self.numbers.next().unwrap_or_default();
        self.to_revive.push((number, bytes.to_vec()));
        Ok(number)
    }
}
