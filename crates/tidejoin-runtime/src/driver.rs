//! The one driver, which holds the capabilities for every operator.
//!
//! An operator's outputs stay at the least of its input frontiers, counting batches that it has not
//! yet taken, and move only when it has done all the work that those frontiers allow.

use tidejoin_operators::{Batch, EventTime, Operator, Output, Part, Progress, Result, Share};
use timely::progress::frontier::MutableAntichain;

use crate::edge::{self, Inlet, Outlet};
use crate::timestamp::{Epoch, Floor, Timestamp};

/// How many calls an operator gets before the others have their turn.
const CALLS_PER_TURN: usize = 64;

type Rebuild = Box<dyn Fn() -> Result<Box<dyn Operator>>>;

pub(crate) struct Driver {
    operator: Box<dyn Operator>,
    /// If set, each epoch ends with the operator's state being restored into a new one.
    rebuild: Option<Rebuild>,
    share: Share,
    inlets: Vec<(Inlet, Option<i64>)>,
    outlets: Vec<Outlet>,
    watermarks: Vec<EventTime>,
    epoch: Epoch,
    progress: Progress,
}

impl Driver {
    /// `inlets` come with the lags of their watermarks.
    pub fn new(
        operator: Box<dyn Operator>,
        rebuild: Option<Rebuild>,
        share: Share,
        inlets: Vec<(Inlet, Option<i64>)>,
        outlets: Vec<Outlet>,
    ) -> Self {
        let (watermarks, epoch) = (vec![EventTime::START; inlets.len()], Epoch::default());
        Self {
            operator,
            rebuild,
            share,
            inlets,
            outlets,
            watermarks,
            epoch,
            progress: Progress::Busy,
        }
    }

    /// Takes a turn. It is `Busy` if it wants another without waiting for anything.
    pub fn turn(&mut self, frontiers: &[MutableAntichain<Timestamp>]) -> Result<Progress> {
        self.inlets.iter_mut().for_each(|(inlet, _)| inlet.receive());
        let mut out = Output::default();
        for _ in 0..CALLS_PER_TURN {
            if self.progress == Progress::Idle && !self.catch_up(frontiers)? {
                return Ok(Progress::Idle);
            }
            if !self.outlets.iter_mut().all(Outlet::has_credit) {
                return Ok(Progress::Idle);
            }
            if self.progress == Progress::Busy {
                self.progress = self.operator.work(&mut out)?;
            } else if let Some((port, batch)) = self.next_batch() {
                self.operator.push(port, batch, &mut out)?;
                self.progress = Progress::Busy;
            }
            out.drain().try_for_each(|(port, batch)| edge::send(&mut self.outlets, port, batch))?;
        }
        Ok(Progress::Busy)
    }

    /// Whether its inputs have closed and all its work is done.
    pub fn is_over(&self) -> bool {
        self.epoch == Floor::CLOSED.epoch
    }

    /// Passes the frontiers on, to the operator or else beyond it. Says whether there is work.
    fn catch_up(&mut self, frontiers: &[MutableAntichain<Timestamp>]) -> Result<bool> {
        let mut least = Floor::CLOSED;
        for (port, ((inlet, lag), frontier)) in self.inlets.iter().zip(frontiers).enumerate() {
            let floor =
                Floor::of(&*frontier.frontier()).meet(inlet.waiting().unwrap_or(Floor::CLOSED));
            least = least.meet(floor);
            let ended = if floor.time == EventTime::END { floor.time } else { EventTime::START };
            let watermark = lag.map_or(ended, |lag| floor.time.trailing(lag));
            if std::mem::replace(&mut self.watermarks[port], watermark) != watermark {
                self.progress = Progress::Busy;
            }
        }
        if self.progress == Progress::Busy {
            self.operator.advance(&self.watermarks);
            return Ok(true);
        }
        if std::mem::replace(&mut self.epoch, least.epoch) < least.epoch
            && least.time < EventTime::END
        {
            self.end_epoch()?;
        }
        least.time = least.time.min(self.operator.hold());
        self.outlets.iter_mut().for_each(|outlet| outlet.advance(least));
        let has_batches = self.inlets.iter().any(|(inlet, _)| inlet.waiting().is_some());
        Ok(has_batches || self.progress == Progress::Busy)
    }

    /// The next batch of the input that is furthest behind.
    fn next_batch(&mut self) -> Option<(usize, Batch)> {
        let waiting = self.inlets.iter().enumerate();
        let (_, port) =
            waiting.filter_map(|(port, (inlet, _))| Some((inlet.waiting()?.time, port))).min()?;
        Some((port, self.inlets[port].0.take()?))
    }

    fn end_epoch(&mut self) -> Result<()> {
        let Some(rebuild) = &self.rebuild else {
            return Ok(());
        };
        let stored = |Part { slot, rows }| {
            Ok(Part { slot, rows: Batch::encoded(rows.count(), rows.encode()?) })
        };
        let parts = self.operator.snapshot()?.into_iter().map(stored).collect::<Result<_>>()?;
        self.operator = rebuild()?;
        self.operator.restore(&self.watermarks, parts, self.share)?;
        self.progress = Progress::Busy;
        Ok(())
    }
}
