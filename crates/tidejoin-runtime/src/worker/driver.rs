//! Drives every operator, and holds its timely capabilities.
//!
//! An operator's output frontier is the minimum of its input frontiers and its queued batches. It
//! advances only when the operator has done all the work that those frontiers allow. Sources pause
//! between epochs, so when an operator's frontiers reach the next epoch, its state is exactly that
//! of the checkpoint.

use std::rc::Rc;

use tidejoin_graph::SinkWriter;
use tidejoin_operators::{Batch, EventTime, Operator, Output, Progress, Result};
use timely::progress::frontier::MutableAntichain;
use timely::scheduling::Activator;

use super::edge;
use super::edge::{Inlet, Outlet};
use super::timestamp::{Epoch, LowerBound, Timestamp};
use crate::worker::Local;

/// How many calls an operator gets before the others have their turn.
const CALLS_PER_TURN: usize = 64;

/// One worker's instance of a node.
pub(crate) enum Machine {
    Operator(Box<dyn Operator>),
    /// A sink's writer, or `None` if the node gets no rows on this worker or is to drop them.
    Sink(Option<Box<dyn SinkWriter>>),
}

pub(crate) struct Driver {
    pub local: Rc<Local>,
    pub node: usize,
    /// Which of the graph's `joined_sources` it joins, if any.
    pub joined: Option<usize>,
    pub machine: Machine,
    /// Each input, with the lag of its watermark.
    pub inlets: Vec<(Inlet, Option<i64>)>,
    pub outlets: Vec<Outlet>,
    pub watermarks: Vec<EventTime>,
    pub epoch: Epoch,
    pub progress: Progress,
    /// When the rows being processed were read. `None` while a watermark is being processed.
    pub arrival: Option<EventTime>,
    pub activator: Activator,
    pub is_paused: bool,
    pub has_backlog: bool,
    pub is_deferring: bool,
    /// The last [round](super::sweeps::Sweeps::round) of sweeps that it has seen.
    pub round: u64,
    /// The input frontier that the operator's watermarks came from.
    pub frontier: EventTime,
}

impl Driver {
    /// Runs the node for one turn. Returns `Busy` if it can continue without waiting.
    pub fn turn(&mut self, frontiers: &[MutableAntichain<Timestamp>]) -> Result<Progress> {
        self.inlets.iter_mut().for_each(|(inlet, _)| inlet.receive());
        if let Machine::Operator(operator) = &mut self.machine
            && self.is_paused != self.local.should_pause(self.node)
        {
            (self.is_paused, self.progress) = (!self.is_paused, Progress::Busy);
            operator.set_paused(self.is_paused);
            if self.is_paused {
                self.local.resume_later(self.activator.clone());
            }
        }
        let progress = self.call(frontiers)?;
        self.outlets.iter_mut().try_for_each(Outlet::flush)?;
        if let Machine::Operator(operator) = &self.machine {
            self.local.measure(self.node, &**operator);
            if self.has_backlog != operator.has_backlog() {
                self.has_backlog = !self.has_backlog;
                self.local.count_backlog(self.has_backlog);
            }
        }
        Ok(progress)
    }

    fn call(&mut self, frontiers: &[MutableAntichain<Timestamp>]) -> Result<Progress> {
        let mut out = Output::default();
        for _ in 0..CALLS_PER_TURN {
            if self.progress == Progress::Idle && !self.catch_up(frontiers)? {
                return Ok(Progress::Idle);
            }
            if !self.outlets.iter_mut().all(Outlet::has_credit) {
                return Ok(Progress::Idle);
            }
            let next = if self.progress == Progress::Idle { self.next_batch() } else { None };
            self.progress = match (&mut self.machine, next) {
                (Machine::Operator(operator), None) => operator.work(&mut out)?,
                (Machine::Operator(operator), Some((port, batch))) => {
                    operator.push(port, batch, &mut out)?;
                    Progress::Busy
                }
                (Machine::Sink(Some(writer)), Some((_, batch))) => {
                    let rows = batch.count();
                    writer.write(batch)?;
                    self.local.count_written(self.node, rows, self.arrival);
                    if writer.is_full() {
                        self.local.ask_for_checkpoint();
                    }
                    Progress::Idle
                }
                (Machine::Sink(_), _) => Progress::Idle,
            };
            out.drain().try_for_each(|(port, batch)| {
                edge::send(&mut self.outlets, port, batch, self.arrival)
            })?;
        }
        Ok(Progress::Busy)
    }

    /// Follows an idle operator that may have spilled. Returns whether it has been told to flush.
    fn sweep_if_asked(&mut self) -> bool {
        let (Machine::Operator(operator), local) = (&mut self.machine, &self.local) else {
            return false;
        };
        let is_asked = std::mem::replace(&mut self.round, local.sweeps.round.get()) != self.round;
        let was_deferring = std::mem::replace(&mut self.is_deferring, operator.is_deferring());
        match (was_deferring, self.is_deferring) {
            (false, true) => {
                local.sweeps.add(self.node, self.activator.clone());
                local.sources.get().inspect(|sources| sources.activate());
            }
            (true, false) => {
                // The next watermarks will be deferred again, so this is when the frontier can move.
                local.sweeps.remove(self.node);
                let time = self.frontier.min(operator.hold());
                let bound = LowerBound { epoch: self.epoch, time };
                self.outlets.iter_mut().for_each(|outlet| outlet.advance(bound));
            }
            (true, true) if is_asked => {
                operator.flush(local.shared.job.graph.is_prompt());
                (self.progress, self.arrival) = (Progress::Busy, None);
                return true;
            }
            _ => {}
        }
        false
    }

    /// Passes new watermarks to the operator or, if there are none, advances the output frontiers.
    /// Returns whether there is work to do.
    fn catch_up(&mut self, frontiers: &[MutableAntichain<Timestamp>]) -> Result<bool> {
        if self.sweep_if_asked() {
            return Ok(true);
        }
        let (mut least, mut has_moved) = (LowerBound::CLOSED, false);
        for (port, ((inlet, lag), frontier)) in self.inlets.iter().zip(frontiers).enumerate() {
            let bound = LowerBound::of(&*frontier.frontier())
                .meet(inlet.waiting().unwrap_or(LowerBound::CLOSED));
            least = least.meet(bound);
            let ended = if bound.time == EventTime::END { bound.time } else { EventTime::START };
            let watermark = lag.map_or(ended, |lag| bound.time.trailing(lag));
            // After a restore the frontiers start over, and the watermarks must not.
            if watermark > self.watermarks[port] {
                (self.watermarks[port], has_moved) = (watermark, true);
            }
        }
        if let Machine::Operator(operator) = &mut self.machine {
            let holds = self.local.shared.job.graph.nodes[self.node].holds_frontier;
            self.frontier =
                if holds && least.time < EventTime::END { EventTime::START } else { least.time };
            if has_moved {
                operator.advance(&self.watermarks);
                (self.progress, self.arrival) = (Progress::Busy, None);
                return Ok(true);
            }
            if self.epoch < least.epoch
                && (self.local.sweeps.is_ending.get() || self.local.would_lose_rows(self.node))
                && operator.is_deferring()
                && !operator.has_backlog()
            {
                operator.flush(true);
                self.progress = Progress::Busy;
                return Ok(true);
            }
            least.time = self.frontier.min(operator.hold());
        }
        if std::mem::replace(&mut self.epoch, least.epoch) < least.epoch {
            self.local.end_epoch(self.node, &mut self.machine, &self.watermarks)?;
        }
        self.outlets.iter_mut().for_each(|outlet| outlet.advance(least));
        Ok(self.inlets.iter().any(|(inlet, _)| inlet.waiting().is_some()))
    }

    /// The next batch of the build side, or else of the input that is furthest behind.
    fn next_batch(&mut self) -> Option<(usize, Batch)> {
        let build_side = self.joined.and_then(|joined| self.local.build_sides[joined].get());
        let waiting = self.inlets.iter().enumerate().filter_map(|(port, (inlet, _))| {
            Some((Some(port) != build_side, inlet.waiting()?.time, port))
        });
        let (.., port) = waiting.min()?;
        let (batch, arrival) = self.inlets[port].0.take()?;
        if let Some(joined) = self.joined {
            self.local.shared.inflows[joined].add(port, batch.keyed_bytes().unwrap_or_default());
        }
        self.arrival = arrival;
        Some((port, batch))
    }
}
