//! The state that the workers of one process share during one start of the dataflow.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tidejoin_graph::{CheckpointStats, Counts, ReadAhead, SourceStats};
use tidejoin_operators::{Error, EventTime};
use timely::scheduling::SyncActivator;

use super::Assignment;
use super::source::{Inflow, Losses};
use crate::Latency;
use crate::checkpoint::Replay;
use crate::checkpoint::{Drained, Manifest};
use crate::job::Job;
use crate::message::Event;
use crate::status::{Gauges, WorkerGauges};

/// What worker 0 is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Request {
    /// End the epoch.
    Checkpoint,
    /// End the epoch and the run, unless some join is left with a backlog.
    Finish,
    /// End the run in any case.
    Stop,
}

/// Updates about the sources' partitions, for the workers to pick up.
pub(crate) struct Inbox {
    /// The partitions that their workers have not yet taken.
    pub assigned: Vec<Assignment>,
    /// For each source, how far its watermark may advance. All partitions with earlier rows have
    /// been assigned.
    pub cleared: Vec<EventTime>,
    /// For each source, how many listings have brought new partitions, for any process.
    pub listings: Vec<u64>,
}

pub(crate) struct Shared {
    pub job: Arc<Job>,
    /// The checkpoint that this start resumes from.
    pub manifest: Manifest,
    /// Set if this start only rebuilds state for an upgrade.
    pub replay: Option<Replay>,
    pub events: Sender<Event>,
    pub request: Mutex<Option<Request>>,
    /// Whether joins may defer rows, so that an epoch can end.
    pub may_pause: AtomicBool,
    pub inbox: Mutex<Inbox>,
    /// For each source, the watermark that worker 0 would set if no new partition were found.
    pub proposed: Vec<Arc<AtomicI64>>,
    pub batches_read: AtomicU64,
    /// For each source, the log of its late and rejected rows.
    pub losses: Vec<Mutex<Losses>>,
    /// For each of the graph's `joined_sources`.
    pub inflows: Vec<Inflow>,
    /// When worker 0 stopped reading for the current checkpoint.
    pub paused_since: Mutex<Option<Instant>>,
    pub latency: Mutex<Latency>,
    /// Each thread's latest gauges, and the time of any unanswered request for new ones.
    gauges: Vec<Mutex<(WorkerGauges, Option<Instant>)>>,
    longest_pause_ns: AtomicU64,
    drained: Mutex<Vec<Drained>>,
    read_ahead: Mutex<Vec<Weak<dyn ReadAhead>>>,
    readers: Mutex<Vec<SyncActivator>>,
    is_halted: AtomicBool,
}

impl Shared {
    pub fn new(
        job: Arc<Job>,
        manifest: Manifest,
        replay: Option<Replay>,
        events: Sender<Event>,
    ) -> Self {
        job.graph
            .sources
            .iter()
            .for_each(|source| *source.counters.0.lock() = SourceStats::default());
        job.graph.joins.iter().for_each(|(_, counters)| counters.reset());
        let sinks = job.graph.sink_counters.iter().flat_map(|sink| [&sink.taken, &sink.refused]);
        sinks.for_each(|count| count.store(0, Ordering::Relaxed));
        job.spill_file.written().store(0, Ordering::Relaxed);
        let sources = job.graph.sources.iter();
        let cleared = sources.clone().map(|source| match source.waits_for_search() {
            true => EventTime::START,
            false => EventTime::END,
        });
        let cleared = replay.as_ref().map_or(cleared.collect(), |replay| replay.watermarks.clone());
        Self {
            may_pause: AtomicBool::new(
                replay.is_none() && (job.store.is_some() || job.is_endless()),
            ),
            inbox: Mutex::new(Inbox {
                assigned: Vec::new(),
                cleared,
                listings: vec![0; sources.len()],
            }),
            losses: sources.clone().map(|_| Losses::new(job.is_endless()).into()).collect(),
            proposed: sources.map(|_| Arc::new(EventTime::START.0.into())).collect(),
            gauges: (0..job.shape.threads).map(|_| Mutex::default()).collect(),
            inflows: job.graph.joined_sources.iter().map(|_| Inflow::default()).collect(),
            latency: Mutex::default(),
            job,
            manifest,
            replay,
            events,
            request: Mutex::default(),
            batches_read: AtomicU64::default(),
            paused_since: Mutex::default(),
            longest_pause_ns: AtomicU64::default(),
            drained: Mutex::default(),
            read_ahead: Mutex::default(),
            readers: Mutex::default(),
            is_halted: AtomicBool::default(),
        }
    }

    pub fn report(&self, event: Event) {
        // Nobody listens once the run has ended.
        let _ = self.events.send(event);
    }

    pub fn fail(&self, error: Error) {
        self.report(Event::Failed(error));
        self.halt();
    }

    /// Makes the workers stop at once, without finishing the epoch.
    pub fn halt(&self) {
        self.is_halted.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted.load(Ordering::SeqCst)
    }

    pub fn add_reader(&self, activator: SyncActivator) {
        self.readers.lock().push(activator);
    }

    /// Schedules the source operator on every worker that is still running.
    pub fn wake(&self) {
        self.readers.lock().retain(|reader| reader.activate().is_ok());
    }

    /// Collects a worker's state at the end of an epoch. When the last worker's arrives nothing is
    /// running, so the counts are exact.
    pub fn deposit(&self, drained: Drained) {
        let mut all = self.drained.lock();
        all.push(drained);
        if all.len() == self.job.shape.threads {
            self.report(Event::Drained(std::mem::take(&mut all), self.counts()));
        }
    }

    pub fn end_pause(&self) {
        if let Some(since) = self.paused_since.lock().take() {
            self.longest_pause_ns.fetch_max(since.elapsed().as_nanos() as u64, Ordering::Relaxed);
        }
    }

    /// This process's counts since the dataflow last started.
    pub fn counts(&self) -> Counts {
        let sinks = self.job.graph.sink_counters.iter();
        let mut checkpoints = CheckpointStats::default();
        checkpoints.longest_pause_ns = self.longest_pause_ns.load(Ordering::Relaxed);
        Counts {
            sources: self
                .job
                .graph
                .sources
                .iter()
                .map(|source| source.counters.0.lock().clone().into())
                .collect(),
            joins: self.job.graph.joins.iter().map(|(_, counters)| counters.read()).collect(),
            spans: self.job.graph.joins.iter().map(|(_, counters)| counters.spans()).collect(),
            sinks: sinks.clone().map(|sink| sink.taken.load(Ordering::Relaxed)).collect(),
            refused: sinks.map(|sink| sink.refused.load(Ordering::Relaxed)).collect(),
            spilled_bytes: self.job.spill_file.written().load(Ordering::Relaxed),
            checkpoints,
        }
    }

    /// Returns the gauges that this process's workers last reported, and requests new ones.
    pub fn gauges(&self) -> Gauges {
        let (shape, mut workers) = (self.job.shape, WorkerGauges::default());
        for (worker, latest) in (shape.process * shape.threads..).zip(&self.gauges) {
            let (gauges, asked) = &mut *latest.lock();
            gauges.slowest = Some((worker, asked.get_or_insert_with(Instant::now).elapsed()));
            workers.add(gauges);
        }
        self.wake();
        let steps = self.job.graph.steps.iter().map(|step| step.view()).collect();
        let (in_memory, on_disk) =
            (self.job.graph.memory.total() as u64, self.job.spill_file.used());
        Gauges {
            in_memory,
            on_disk,
            counts: self.counts(),
            latency: self.latency.lock().clone(),
            workers,
            steps,
        }
    }

    /// Measures a worker's gauges, if it has been asked for them.
    pub fn answer(&self, worker: usize, measure: impl FnOnce() -> WorkerGauges) {
        let (gauges, asked) = &mut *self.gauges[worker % self.gauges.len()].lock();
        if asked.take().is_some() {
            *gauges = measure();
        }
    }

    /// Lets idle workers decode for a reader. Only a few are helped at a time, to bound memory.
    pub fn offer_help(&self, reader: Option<Weak<dyn ReadAhead>>) {
        let mut readers = self.read_ahead.lock();
        readers.retain(|reader| reader.strong_count() > 0);
        if readers.len() < 2 * self.job.shape.threads {
            readers.extend(reader);
        }
    }

    pub fn help(&self, worker: usize) -> bool {
        let readers: Vec<_> = self.read_ahead.lock().iter().filter_map(Weak::upgrade).collect();
        readers.iter().any(|reader| reader.read_ahead(worker))
    }
}
