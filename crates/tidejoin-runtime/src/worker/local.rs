//! The state that the operators of one worker share.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidejoin_graph::{Role, wall_time};
use tidejoin_operators::{EventTime, Operator, Result, Share, Size};
use timely::scheduling::Activator;

use super::Shared;
use super::driver::Machine;
use super::sweeps::Sweeps;
use crate::checkpoint::{Drained, SourceState};
use crate::status::{TableGauges, WorkerGauges};

/// How long an epoch may take to drain before joins defer the rest of their rows.
const DRAINING_TIME: Duration = Duration::from_millis(250);

pub(crate) struct Local {
    pub shared: Arc<Shared>,
    pub share: Share,
    /// Set by every turn of an operator.
    pub was_called: Cell<bool>,
    /// Set when the last epoch has ended on all workers.
    pub is_over: Cell<bool>,
    /// Whether a sink wants the epoch to end before more is read.
    pub is_sink_full: Cell<bool>,
    /// Schedules the operator that reads the sources.
    pub sources: OnceCell<Activator>,
    /// When the epoch began to drain, if joins may be paused to end it.
    draining_since: Cell<Option<Instant>>,
    /// The activators of the paused nodes.
    paused: RefCell<Vec<Activator>>,
    /// How many nodes have a backlog.
    pub backlogs: Cell<usize>,
    pub sweeps: Sweeps,
    /// For each of the graph's `joined_sources`, the port whose source is read ahead.
    pub build_sides: Vec<Cell<Option<usize>>>,
    drained: RefCell<Drained>,
    /// How many nodes have ended the epoch.
    ended: Cell<usize>,
    /// For each node, the size of its state by input, and whether any output waits for a watermark.
    held: Vec<(Vec<Cell<Size>>, Cell<bool>)>,
}

impl Local {
    pub fn new(shared: Arc<Shared>, worker: usize) -> Rc<Self> {
        let nodes = shared.job.graph.nodes.iter();
        let held = nodes.map(|node| (vec![Cell::default(); node.inputs.len()], Cell::default()));
        Rc::new(Self {
            share: Share::new(worker, shared.job.shape.workers()),
            held: held.collect(),
            build_sides: vec![Cell::default(); shared.inflows.len()],
            shared,
            was_called: Cell::default(),
            is_over: Cell::default(),
            is_sink_full: Cell::default(),
            sources: OnceCell::new(),
            draining_since: Cell::default(),
            paused: RefCell::default(),
            backlogs: Cell::default(),
            sweeps: Sweeps::default(),
            drained: RefCell::default(),
            ended: Cell::default(),
        })
    }

    pub fn measure(&self, node: usize, operator: &dyn Operator) {
        let (sizes, is_waiting) = &self.held[node];
        sizes.iter().enumerate().for_each(|(port, size)| size.set(operator.size(port)));
        is_waiting.set(operator.is_waiting());
    }

    /// The bytes of state on this worker, and whether any output waits for a watermark.
    pub fn held(&self) -> (usize, bool) {
        let sizes = self.held.iter().flat_map(|(sizes, _)| sizes);
        let is_waiting = self.held.iter().any(|(_, is_waiting)| is_waiting.get());
        (sizes.map(|size| size.get().bytes).sum(), is_waiting)
    }

    /// Reports this worker's gauges, if they have been requested.
    pub fn answer(&self, is_full: bool, tables: impl FnOnce() -> Vec<TableGauges>) {
        self.shared.answer(self.share.worker, || WorkerGauges {
            tables: tables(),
            held: self
                .held
                .iter()
                .map(|(sizes, _)| sizes.iter().map(Cell::get).collect())
                .collect(),
            is_waiting: self.held().1,
            is_full,
            ..WorkerGauges::default()
        });
    }

    /// Counts rows sent to a sink. If `arrival` says when their source rows were read, also records
    /// their latency.
    pub fn count_written(&self, node: usize, rows: usize, arrival: Option<EventTime>) {
        if let Role::Sink(number, _) = self.shared.job.graph.nodes[node].role {
            self.shared.job.graph.sink_counters[number].add_taken(rows);
        }
        if let Some(arrival) = arrival {
            // The clock of another machine may be ahead.
            let taken = wall_time().0.saturating_sub(arrival.0).max(0);
            self.shared.latency.lock().record(Duration::from_nanos(taken as u64), rows);
        }
    }

    /// Records whether an epoch is draining for which joins may be paused. If not, resumes all
    /// paused nodes.
    pub fn set_draining(&self, is_draining: bool) {
        let since = is_draining.then(|| self.draining_since.get().unwrap_or_else(Instant::now));
        self.draining_since.set(since);
        if !is_draining {
            self.paused.take().iter().for_each(Activator::activate);
        }
    }

    /// Whether checkpoints would lose the rows that a node has put off.
    pub fn would_lose_rows(&self, node: usize) -> bool {
        let job = &self.shared.job;
        job.store.is_some() && !matches!(job.graph.nodes[node].role, Role::Operator(Some(_), _))
    }

    /// Whether a node should put off its rows.
    pub fn should_pause(&self, node: usize) -> bool {
        self.draining_since.get().is_some_and(|since| since.elapsed() > DRAINING_TIME)
            && !self.would_lose_rows(node)
    }

    /// Records that a node has gained or cleared a backlog.
    pub fn count_backlog(&self, has_one: bool) {
        self.backlogs.update(|count| if has_one { count + 1 } else { count - 1 });
        self.sources.get().inspect(|sources| sources.activate());
    }

    /// Schedules a paused node once the next epoch has begun.
    pub fn resume_later(&self, node: Activator) {
        self.paused.borrow_mut().push(node);
    }

    pub fn ask_for_checkpoint(&self) {
        // A replay has only the one checkpoint at its end.
        self.is_sink_full.set(self.shared.replay.is_none());
        self.sources.get().inspect(|sources| sources.activate());
    }

    /// Takes an operator's snapshot, or seals a sink's rows, at the end of an epoch.
    pub fn end_epoch(
        &self,
        node: usize,
        machine: &mut Machine,
        watermarks: &[EventTime],
    ) -> Result<()> {
        let (job, mut drained) = (&self.shared.job, self.drained.borrow_mut());
        match (machine, &job.graph.nodes[node].role) {
            (Machine::Operator(operator), Role::Operator(Some(number), _))
                if job.store.is_some()
                    && self
                        .shared
                        .replay
                        .as_ref()
                        .is_none_or(|replay| replay.rebuilt.contains(number)) =>
            {
                let pieces =
                    std::iter::once(Ok(operator.snapshot()?)).chain(operator.deferred_snapshot());
                let sizes = (0..watermarks.len()).map(|port| operator.size(port)).collect();
                drained.is_deferring |= operator.is_deferring();
                drained.operators.push((*number, watermarks.to_vec(), sizes, Box::new(pieces)));
            }
            (Machine::Sink(Some(writer)), Role::Sink(number, _)) => {
                drained.seals.extend(writer.seal()?.map(|seal| (*number, seal)));
            }
            _ => {}
        }
        self.ended.update(|ended| ended + 1);
        self.sources.get().inspect(|sources| sources.activate());
        Ok(())
    }

    /// If every node has ended the epoch, hands over this worker's state and returns true.
    pub fn hand_over(&self, sources: impl FnOnce() -> Vec<SourceState>) -> bool {
        let is_drained = self.ended.get() == self.held.len();
        if is_drained {
            self.ended.set(0);
            self.is_sink_full.set(false);
            self.shared.deposit(Drained {
                worker: self.share.worker,
                sources: sources(),
                has_backlog: self.backlogs.get() > 0,
                ..self.drained.take()
            });
        }
        is_drained
    }
}
