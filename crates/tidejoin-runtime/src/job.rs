//! What stays the same for a whole run, through every restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tidejoin_graph::{Graph, Sink, Source, is_stopping};
use tidejoin_operators::{Error, Redistribution, Result};
use tracing::warn;

use crate::checkpoint::{Manifest, Store, Upgrade, difference, match_state};
use crate::cluster::Shape;
use crate::signals::Signals;
use crate::spill::{SpillFile, state_limit};
use crate::{AtEnd, Phase, Run};

/// Counts the steps of the commit protocol, for a test that crashes at one.
#[derive(Clone)]
pub(crate) struct Steps(Option<u64>, Arc<AtomicU64>);

impl Steps {
    pub fn take(&self) -> Result<()> {
        let step = self.1.fetch_add(1, Ordering::Relaxed);
        if self.0.is_some_and(|crash| crash <= step) {
            Err(Error::failed("crashed on purpose"))
        } else {
            Ok(())
        }
    }
}

pub(crate) struct Job {
    pub graph: Graph,
    pub run: Run,
    pub shape: Shape,
    pub store: Option<Arc<Store>>,
    pub steps: Steps,
    pub spill_file: SpillFile,
    signals: Option<Signals>,
}

impl Job {
    pub fn new(graph: Graph, run: Run, shape: Shape) -> Result<Self> {
        let (options, steps) = (&run.options, Steps(run.crash_at, Arc::default()));
        if options.at_end == AtEnd::Suspend && options.state.is_none() {
            return Err(Error::invalid(
                "--at-end suspend needs --state, to keep the waiting rows in",
            ));
        }
        let may_grow = |source: &Source| source.stays_open() || source.is_endless;
        if options.at_end == AtEnd::Suspend && !graph.sources.iter().any(may_grow) {
            warn!(
                "no table has a WATERMARK, so each is read only once, and the job finishes in spite of --at-end suspend. \
                 To read more of a table in a later run, give it one"
            );
        }
        let spill_file = SpillFile::new(options.spill.clone())?;
        let neighbours = if options.cluster.is_some() { 1 } else { shape.processes };
        graph.memory.set_limit(state_limit(options, neighbours), Arc::new(spill_file.clone()));
        graph.fanout.set(shape.workers());
        let open = |state: &String| {
            let steps = steps.clone();
            Store::open(state, Box::new(move || steps.take())).map(Arc::new)
        };
        let store = options.state.as_ref().map(open).transpose()?;
        for source in graph.sources.iter().filter(|source| store.is_some() && !source.can_replay) {
            warn!(
                "{} cannot be read again, so a crash loses the rows that it gave since the last checkpoint, and a stop those not yet taken",
                source.name
            );
        }
        run.status_view
            .iter()
            .filter(|_| store.is_some())
            .for_each(|status_view| status_view.set_checkpoint(None));
        let signals = (run.owns_process || store.is_some()).then(Signals::listen).transpose()?;
        Ok(Self { graph, run, shape, store, steps, spill_file, signals })
    }

    pub fn is_stopping(&self) -> bool {
        self.is_asked_to_stop() || self.is_complete()
    }

    pub fn is_asked_to_stop(&self) -> bool {
        self.run.options.stop.is_set() || self.is_signalled()
    }

    pub fn is_signalled(&self) -> bool {
        self.signals.is_some() && is_stopping()
    }

    /// Whether nothing is kept of a run that stops now.
    pub fn is_all_or_nothing(&self) -> bool {
        self.store.is_none() && !self.is_endless() && !self.is_complete()
    }

    /// Whether the output is whole although the input is not. Only one process of a cluster would
    /// know, so a cluster whose input ends reads on to that.
    pub fn is_complete(&self) -> bool {
        self.graph.is_complete.load(Ordering::Relaxed)
            && (self.shape.processes == 1 || self.is_endless())
    }

    pub fn announce(&self, phase: Phase) {
        self.run.status_view.iter().for_each(|status_view| status_view.set_phase(phase.clone()));
    }

    /// Whether some source may never end.
    pub fn is_endless(&self) -> bool {
        self.graph.sources.iter().any(|source| source.is_endless)
    }

    /// Whether this process writes to the sink.
    pub fn has(&self, sink: &dyn Sink) -> bool {
        self.shape.process == 0 || !sink.is_central()
    }

    /// A hash of all that the processes of a cluster must agree on.
    pub fn identity(&self) -> u64 {
        let delays: Vec<_> = self.graph.sources.iter().map(|source| source.delay).collect();
        let common = (
            Vec::from_iter(self.graph.fingerprint.parts()),
            &self.graph.readings,
            self.graph.nodes.len(),
            delays,
            self.store.is_some(),
            self.run.options.at_end,
            self.run.options.spreadsheet,
        );
        xxhash_rust::xxh3::xxh3_64(format!("{common:?}").as_bytes())
    }

    /// The latest manifest, or a blank one if there is none. If the job has been edited, it is as the
    /// upgrade leaves it. Fails if this job cannot resume from it.
    pub fn latest(&self) -> Result<(Manifest, Option<Upgrade>)> {
        let Some(store) = &self.store else {
            return Ok((Manifest::default(), None));
        };
        let stored = store.latest()?.unwrap_or_default();
        if stored.checkpoint == 0 {
            // No checkpoint was ever committed, so any job may use this store.
            return Ok((Manifest { snapshot: Default::default(), ..stored }, None));
        }
        let mut manifest = stored.clone();
        let problem = match difference(&self.graph, &stored) {
            Some(difference) => Some(format!("is that of another job: {difference}. Undo the change")),
            None => match_state(&self.graph, &mut manifest).err().map(|problem| {
                format!("does not fit this job: {problem}. If new files have changed the type that is inferred for a column, declare the column \
                         and give --upgrade. Otherwise run the job as it was written then, with the release that ran it")
            }),
        };
        let upgrade = match problem.map(|problem| (problem, Upgrade::new(&self.graph, &stored))) {
            None => None,
            Some((_, upgrade)) if self.run.upgrade => {
                Some(upgrade.map_err(|problem| store.not_upgraded(&problem))?)
            }
            Some((problem, upgrade)) => {
                let other_way = match upgrade {
                    _ if self.run.is_join => {
                        "\nFor files whose inferred columns change from run to run, write a job that declares them.".into()
                    }
                    Ok(upgrade) => format!(
                        "\nOr go on from the checkpoint, with tidejoin run --upgrade.{}",
                        String::from_iter(
                            upgrade.forecast.lines().iter().map(|line| format!("\n  {line}"))
                        )
                    ),
                    Err(_) if self.graph.outline.is_none() => String::new(),
                    Err(problem) => format!(
                        "\ntidejoin run --upgrade would refuse this checkpoint too: {problem}"
                    ),
                };
                return Err(Error::invalid(format!(
                    "the checkpoint in {} {problem}, or start a new job with a new --state and a new output. That has none of \
                     the rows that this one holds, so it must read its input from early enough: on Kafka, set \
                     'scan.startup.mode' to 'earliest-offset' or 'timestamp'.{other_way}",
                    store.name
                )));
            }
        };
        let manifest = upgrade.as_ref().map_or(manifest, |upgrade| upgrade.new.clone());
        self.check_workers(&manifest).map(|()| (manifest, upgrade))
    }

    /// Fails if some state belongs to the workers that took it, and their number has changed.
    fn check_workers(&self, manifest: &Manifest) -> Result<()> {
        for ((_, node), state) in self.graph.stored().zip(&manifest.snapshot.operators) {
            let bound = state
                .pieces
                .iter()
                .find(|piece| piece.redistribution == Redistribution::SameWorker);
            let (before, now) = (
                bound.map(|piece| piece.workers.unwrap_or(manifest.workers)),
                self.shape.workers(),
            );
            if let Some(before) = before.filter(|before| *before != now && !manifest.is_finished())
            {
                return Err(Error::invalid(format!(
                    "the snapshots of {} belong to the {before} workers that took them, so the job cannot resume on {now}. Run it with {before} workers in all",
                    node.name
                )));
            }
        }
        Ok(())
    }
}
