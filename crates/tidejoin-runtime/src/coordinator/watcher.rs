//! Collects this process's gauges, and combines those of all processes into an overview.

use std::time::{Duration, Instant};

use tidejoin_graph::{Counts, Route, StepView, wall_time};
use tidejoin_operators::{EventTime, Result};

use super::{Gauges, Phase};
use crate::cluster::Links;
use crate::job::Job;
use crate::message::Message;
use crate::status::WorkerGauges;
use crate::worker::Shared;
use crate::{Overview, StateView, TableView};

const INTERVAL: Duration = Duration::from_millis(250);

/// Gathers the gauges for one start of the dataflow.
pub(crate) struct Watcher<'a> {
    job: &'a Job,
    due: Instant,
    processes: Vec<Gauges>,
    /// When the workers handed over the checkpoint that is being stored.
    storing_since: Instant,
    /// The number of the last checkpoint of this start.
    checkpoint: Option<u64>,
    committed: Counts,
}

impl<'a> Watcher<'a> {
    pub fn new(job: &'a Job) -> Self {
        let (now, processes) = (Instant::now(), vec![Gauges::default(); job.shape.processes]);
        Self {
            job,
            due: now,
            processes,
            storing_since: now,
            checkpoint: None,
            committed: Counts::default(),
        }
    }

    /// Broadcasts this process's gauges if they are due and some process may display them.
    pub fn prompt(&mut self, shared: &Shared, links: &Links) -> Result<()> {
        let (now, shape) = (Instant::now(), self.job.shape);
        if now < self.due || (self.job.run.status_view.is_none() && shape.processes == 1) {
            return Ok(());
        }
        self.due = now + INTERVAL;
        links.broadcast(&Message::Gauges(shape.process, Box::new(shared.gauges())))
    }

    pub fn set_committed(&mut self, counts: Counts) {
        self.committed = counts;
    }

    pub fn begin_checkpoint(&mut self) {
        self.storing_since = Instant::now();
    }

    pub fn end_checkpoint(&mut self, number: u64) {
        if self.job.store.is_some() {
            self.checkpoint = Some(number);
            self.job.run.status_view.iter().for_each(|status_view| {
                status_view.set_checkpoint(Some(self.storing_since.elapsed()))
            });
        }
    }

    pub fn take(&mut self, process: usize, gauges: Gauges, shared: &Shared) {
        if let Some(known) = self.processes.get_mut(process) {
            *known = gauges;
        }
        if let Some(status_view) =
            self.job.run.status_view.as_ref().filter(|_| process == self.job.shape.process)
        {
            status_view.post(self.overview(shared));
        }
    }

    fn workers(&self) -> impl Iterator<Item = &WorkerGauges> + Clone {
        self.processes.iter().flat_map(|process| &process.workers)
    }

    fn overview(&self, shared: &Shared) -> Overview {
        let mut counts = shared.manifest.snapshot.counts.clone();
        let mut latency = crate::Latency::default();
        let mut steps = vec![StepView::default(); self.job.graph.steps.len()];
        for process in &self.processes {
            steps.iter_mut().zip(&process.steps).for_each(|(all, own)| all.add(own));
            counts.add(&process.counts);
            latency.add(&process.latency);
        }
        if let Some(number) = self.checkpoint {
            counts.checkpoints.taken = number;
        }
        let tables = self.workers().flat_map(|worker| &worker.tables);
        let all: u64 = tables.clone().map(|table| table.bytes).sum();
        let read: u64 = tables.map(|table| table.bytes_read).sum();
        let waits = self.workers().map(|worker| worker.unanswered).enumerate();
        Overview {
            phase: Phase::Running,
            at: wall_time(),
            stats: self.job.graph.stats(&counts, false),
            committed: self
                .job
                .store
                .as_ref()
                .map(|_| self.job.graph.stats(&self.committed, false)),
            steps,
            tables: self.tables(),
            state: self.state(),
            in_memory: self.processes.iter().map(|process| process.in_memory).sum(),
            on_disk: self.processes.iter().map(|process| process.on_disk).sum(),
            progress: (all > 0 && !self.job.is_endless()).then(|| read as f64 / all as f64),
            is_waiting: self.workers().any(|worker| worker.is_waiting),
            is_full: self.workers().any(|worker| worker.is_full),
            slowest: waits.max_by_key(|(_, wait)| *wait),
            checkpoint: None,
            latency,
        }
    }

    fn tables(&self) -> Vec<TableView> {
        let sources = self.job.graph.sources.iter().enumerate();
        let views =
            sources.filter(|(_, source)| !source.name.is_empty()).filter_map(|(index, source)| {
                let parts = self.workers().filter_map(|worker| worker.tables.get(index));
                let mut partitions: Vec<_> =
                    parts.clone().flat_map(|part| part.partitions.iter().cloned()).collect();
                partitions.sort_by_key(|partition| partition.watermark);
                Some(TableView {
                    name: source.name.clone(),
                    lag: parts.clone().filter_map(|part| part.lag).reduce(u64::saturating_add),
                    watermark: parts
                        .map(|part| part.table_watermark)
                        .min()
                        .filter(|at| *at < EventTime::END)?,
                    has_times: source.delay.is_some(),
                    can_be_idle: source.idle_timeout.is_some(),
                    partitions,
                })
            });
        views.collect()
    }

    fn state(&self) -> Vec<StateView> {
        let (mut views, mut names) = (Vec::new(), Vec::new());
        for (index, node) in self.job.graph.nodes.iter().enumerate() {
            if !node
                .inputs
                .iter()
                .any(|input| matches!(input.route, Route::ByKey | Route::Broadcast))
            {
                continue;
            }
            names.push(node.name.as_str());
            for port in 0..node.inputs.len() {
                let held = self.workers().filter_map(|worker| worker.held.get(index)?.get(port));
                let size = held.copied().sum();
                views.push(StateView { operator: tidejoin_graph::last_name(&names), port, size });
            }
        }
        views
    }
}
