//! Starts the workers, and ends them all at the first error.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, UnwindSafe};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Thread;

use parking_lot::Mutex;
use tidejoin_operators::{Error, Result};
use timely::worker::Worker;
use timely::{CommunicationConfig, WorkerConfig};

use crate::assembly::assemble;
use crate::graph::{Node, Role};
use crate::{Graph, JoinCounters, Partition, ReadAhead, Run, SinkStats, SourceStats, Stats};

pub(crate) const MAX_WORKERS: usize = 256;

pub(crate) struct SharedSource {
    pub name: String,
    pub max_late_fraction: Option<f64>,
    pub stats: Mutex<SourceStats>,
    /// Each worker's partitions, until it takes them.
    pub partitions: Mutex<Vec<Vec<Partition>>>,
}

/// What the workers of one process have in common.
pub(crate) struct Shared {
    pub run: Run,
    pub workers: usize,
    pub sources: Vec<SharedSource>,
    /// Each node, with the rows that it wrote if it is a sink.
    pub nodes: Vec<(Node, Arc<AtomicU64>)>,
    joins: Vec<(String, Arc<JoinCounters>)>,
    read_ahead: Mutex<Vec<Weak<dyn ReadAhead>>>,
    threads: Mutex<Vec<Thread>>,
    failure: OnceLock<Error>,
}

impl Shared {
    fn new(graph: Graph, run: Run) -> Self {
        let workers = run.workers();
        let mut turns = (0..workers).cycle();
        let sources = graph.sources.into_iter().map(|source| {
            let mut dealt: Vec<_> = (0..workers).map(|_| Vec::new()).collect();
            for (partition, worker) in source.partitions.into_iter().zip(&mut turns) {
                dealt[worker].push(partition);
            }
            let (name, max_late_fraction) = (source.name, source.max_late_fraction);
            SharedSource {
                name,
                max_late_fraction,
                stats: Mutex::default(),
                partitions: dealt.into(),
            }
        });
        Self {
            sources: sources.collect(),
            nodes: graph.nodes.into_iter().map(|node| (node, Arc::default())).collect(),
            joins: graph.joins,
            run,
            workers,
            read_ahead: Mutex::default(),
            threads: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.threads.lock().iter().for_each(Thread::unpark);
    }

    /// Lets idle workers decode for a reader. Only a few are helped at a time, to bound memory.
    pub fn offer_help(&self, reader: Option<Weak<dyn ReadAhead>>) {
        let mut readers = self.read_ahead.lock();
        readers.retain(|reader| reader.strong_count() > 0);
        if readers.len() < 2 * self.workers {
            readers.extend(reader);
        }
    }

    fn help(&self) -> bool {
        let readers: Vec<_> = self.read_ahead.lock().iter().filter_map(Weak::upgrade).collect();
        readers.iter().any(|reader| reader.read_ahead())
    }

    fn finish(&self) -> Result<Stats> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        let joins = self.joins.iter().map(|(name, counters)| counters.read(name)).collect();
        let mut stats = Stats { joins, ..Stats::default() };
        for source in self.sources.iter().filter(|source| !source.name.is_empty()) {
            let counts = source.stats.lock().clone();
            counts.check_late(&source.name, source.max_late_fraction)?;
            stats.sources.push((source.name.clone(), counts));
        }
        for (node, written) in &self.nodes {
            if let Role::Sink(sink) = &node.role {
                sink.commit()?;
                stats.sinks.push((
                    node.name.clone(),
                    SinkStats { written: written.load(Ordering::Relaxed) },
                ));
            }
        }
        self.run.options.stats.iter().try_for_each(|path| stats.write(path))?;
        Ok(stats)
    }
}

/// Turns a panic, which can only come from users' code or a bug, into an error.
pub(crate) fn catch_panic(run: impl FnOnce() -> Result<()> + UnwindSafe) -> Result<()> {
    std::panic::catch_unwind(run).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::failed(format!("a thread panicked: {text}")))
    })
}

impl Graph {
    /// Runs until every source has ended, then commits the sinks.
    pub fn run(self, run: &Run) -> Result<Stats> {
        let workers = run.workers();
        if !(1..=MAX_WORKERS).contains(&workers) {
            return Err(Error::invalid(format!(
                "--workers must be from 1 to {MAX_WORKERS}, not {workers}"
            )));
        }
        let config = if run.serialize {
            CommunicationConfig::ProcessBinary
        } else {
            CommunicationConfig::Process
        };
        let (allocators, others) = config(workers).try_build().map_err(Error::failed)?;
        let shared = Arc::new(Shared::new(self, run.clone()));
        let workers = timely::execute::execute_from(allocators, others, WorkerConfig::default(), {
            let shared = Arc::clone(&shared);
            move |worker| {
                let outcome = catch_panic(AssertUnwindSafe(|| work(worker, &shared)));
                outcome.unwrap_or_else(|error| shared.fail(error));
                worker.installed_dataflows().into_iter().for_each(|id| worker.drop_dataflow(id));
            }
        });
        let cannot_start =
            |error| Error::failed(error).at("cannot start a worker; lower --workers");
        let outcomes =
            workers.map_err(cannot_start).inspect_err(|error| shared.fail(error.clone()))?.join();
        outcomes.into_iter().try_for_each(|outcome| outcome.map_err(Error::failed))?;
        shared.finish()
    }
}

fn work(worker: &mut Worker, shared: &Arc<Shared>) -> Result<()> {
    shared.threads.lock().push(std::thread::current());
    let was_called = Rc::new(Cell::new(false));
    worker.dataflow::<u64, _, _>(|epochs| {
        epochs.iterative::<i64, _, _>(|scope| assemble(scope, shared, &was_called))
    })?;
    while worker.step() && shared.failure.get().is_none() {
        if !was_called.take() && !shared.help() {
            worker.step_or_park(None);
        }
    }
    Ok(())
}
