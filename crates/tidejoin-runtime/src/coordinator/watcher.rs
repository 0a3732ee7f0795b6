//! Sends this process's gauges to the leader, and turns the leader's sum into an overview.

use std::time::{Duration, Instant};

use tidejoin_graph::{Counts, Route, wall_time};
use tidejoin_operators::{EventTime, Result};

use super::{Gauges, Phase};
use crate::cluster::Links;
use crate::job::Job;
use crate::message::Message;
use crate::status::{TableGauges, WorkerGauges};
use crate::worker::Shared;
use crate::{Overview, StateView, TableView};

const INTERVAL: Duration = Duration::from_millis(250);

/// Gathers the gauges for one start of the dataflow.
pub(crate) struct Watcher<'a> {
    job: &'a Job,
    due: Instant,
    /// The latest gauges of each process, if this is the leader.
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

    /// Sends this process's gauges if they are due and some process may display them.
    pub fn prompt(&mut self, shared: &Shared, links: &Links) -> Result<()> {
        let (now, shape) = (Instant::now(), self.job.shape);
        if now < self.due || (self.job.run.status_view.is_none() && shape.processes == 1) {
            return Ok(());
        }
        self.due = now + INTERVAL;
        links.send(0, Message::Gauges(shape.process, Box::new(shared.gauges())))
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

    /// Runs on the leader. Its own gauges set the pace at which it sends the sum.
    pub fn take(&mut self, process: usize, gauges: Gauges, links: &Links) -> Result<()> {
        if let Some(known) = self.processes.get_mut(process) {
            *known = gauges;
        }
        if process > 0 {
            return Ok(());
        }
        let mut totals = Box::<Gauges>::default();
        self.processes.iter().for_each(|gauges| totals.add(gauges));
        links.broadcast(&Message::Totals(totals))
    }

    pub fn show(&self, totals: Gauges, shared: &Shared) {
        if let Some(status_view) = &self.job.run.status_view {
            status_view.post(self.overview(totals, shared));
        }
    }

    fn overview(&self, totals: Gauges, shared: &Shared) -> Overview {
        let Gauges { counts: recent, latency, in_memory, on_disk, workers, steps } = totals;
        let mut counts = shared.manifest.snapshot.counts.clone();
        counts.add(&recent);
        if let Some(number) = self.checkpoint {
            counts.checkpoints.taken = number;
        }
        let all: u64 = workers.tables.iter().map(|table| table.bytes).sum();
        let read: u64 = workers.tables.iter().map(|table| table.bytes_read).sum();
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
            state: self.state(&workers),
            in_memory,
            on_disk,
            progress: (all > 0 && !self.job.is_endless()).then(|| read as f64 / all as f64),
            is_waiting: workers.is_waiting,
            is_full: workers.is_full,
            slowest: workers.slowest,
            tables: self.tables(workers.tables),
            checkpoint: None,
            latency,
        }
    }

    fn tables(&self, tables: Vec<TableGauges>) -> Vec<TableView> {
        let all = self.job.graph.sources.iter().zip(tables);
        let open = all.filter(|(source, table)| {
            !source.name.is_empty() && table.table_watermark < EventTime::END
        });
        let views = open.map(|(source, mut table)| {
            table.partitions.sort_by_key(|partition| partition.watermark);
            TableView {
                name: source.name.clone(),
                lag: table.lag,
                watermark: table.table_watermark,
                has_times: source.delay.is_some(),
                can_be_idle: source.idle_timeout.is_some(),
                partitions: table.partitions,
            }
        });
        views.collect()
    }

    fn state(&self, workers: &WorkerGauges) -> Vec<StateView> {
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
                let size = workers.held.get(index).and_then(|held| held.get(port));
                let size = size.copied().unwrap_or_default();
                views.push(StateView { operator: tidejoin_graph::last_name(&names), port, size });
            }
        }
        views
    }
}
