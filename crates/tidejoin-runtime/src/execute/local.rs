//! What the operators of one worker have in common.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tidejoin_operators::{EventTime, Operator, Result, Share, Size};
use timely::scheduling::Activator;

use super::{Drained, Shared};
use crate::checkpoint::SourceState;
use crate::driver::Machine;
use crate::graph::Role;

pub(crate) struct Local {
    pub shared: Arc<Shared>,
    pub share: Share,
    /// Set by every turn of an operator.
    pub was_called: Cell<bool>,
    /// Set when the last epoch has ended on all workers.
    pub is_over: Cell<bool>,
    /// Whether a sink wants the epoch to end before more is read.
    pub is_sink_full: Cell<bool>,
    /// Gives the sources a turn.
    pub sources: OnceCell<Activator>,
    drained: RefCell<Drained>,
    /// How many nodes have ended the epoch.
    ended: Cell<usize>,
    /// What each node holds, and whether any of that waits to come out.
    held: Vec<Cell<(Size, bool)>>,
}

impl Local {
    pub fn new(shared: Arc<Shared>, worker: usize) -> Rc<Self> {
        Rc::new(Self {
            share: Share { worker, workers: shared.job.shape.workers() },
            held: vec![Cell::default(); shared.job.graph.nodes.len()],
            shared,
            was_called: Cell::default(),
            is_over: Cell::default(),
            is_sink_full: Cell::default(),
            sources: OnceCell::new(),
            drained: RefCell::default(),
            ended: Cell::default(),
        })
    }

    pub fn measure(&self, node: usize, operator: &dyn Operator) {
        let ports = 0..self.shared.job.graph.nodes[node].inputs.len();
        self.held[node].set((ports.map(|port| operator.size(port)).sum(), operator.is_waiting()));
    }

    /// The bytes of state on this worker, and whether any output waits for a watermark.
    pub fn held(&self) -> (usize, bool) {
        let held = || self.held.iter().map(Cell::get);
        (held().map(|(size, _)| size.bytes).sum(), held().any(|(_, is_waiting)| is_waiting))
    }

    pub fn count_written(&self, node: usize, rows: usize) {
        if let Role::Sink(number, _) = self.shared.job.graph.nodes[node].role {
            self.shared.written[number].fetch_add(rows as u64, Ordering::Relaxed);
        }
    }

    pub fn ask_for_checkpoint(&self) {
        self.is_sink_full.set(true);
        self.sources.get().inspect(|sources| sources.activate());
    }

    /// Takes what a node has at the end of an epoch.
    pub fn end_epoch(
        &self,
        node: usize,
        machine: &mut Machine,
        watermarks: &[EventTime],
    ) -> Result<()> {
        let (job, mut drained) = (&self.shared.job, self.drained.borrow_mut());
        match (machine, &job.graph.nodes[node].role) {
            (Machine::Operator(operator), Role::Operator(Some(number), _))
                if job.store.is_some() =>
            {
                drained.operators.push((*number, watermarks.to_vec(), operator.snapshot()?));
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

    /// Hands over the epoch if every node has ended it, and says whether they have.
    pub fn hand_over(&self, sources: impl FnOnce() -> Vec<SourceState>) -> bool {
        let is_drained = self.ended.get() == self.held.len();
        if is_drained {
            self.ended.set(0);
            self.is_sink_full.set(false);
            self.shared.deposit(Drained {
                worker: self.share.worker,
                sources: sources(),
                ..self.drained.take()
            });
        }
        is_drained
    }
}
