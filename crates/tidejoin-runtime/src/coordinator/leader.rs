//! What only process 0 does: it finds partitions, times the checkpoints and commits them.
//!
//! One checkpoint is in progress at a time. The next does not begin until every process has
//! published this one's output, because the next manifest drops this one's receipts.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use tidejoin_graph::Graph;
use tidejoin_graph::{Counts, wall_time};
use tidejoin_operators::{Error, EventTime, Result};
use tracing::{debug, info, warn};

use super::Job;
use super::search::{Known, search, warn_of_changed_lookup};
use crate::checkpoint::{Manifest, Snapshot, SourceState, Upgrade};
use crate::cluster::Links;
use crate::message::{Event, Message};
use crate::worker::{Request, Shared, check_late};

/// How long after a signal a job that will keep nothing still works on the rows that it has read.
const PATIENCE: Duration = Duration::from_millis(1_500);

pub(super) struct Leader<'a> {
    job: &'a Job,
    links: &'a Links,
    events: Sender<Event>,
    manifest: Manifest,
    /// The latest checkpoint that was in the store before this start.
    reached: u64,
    /// The counts before this start.
    earlier: Counts,
    known: Vec<Known>,
    /// The round-robin counter that assigns new partitions to workers.
    turn: usize,
    /// Dropping these ends the threads that look for new partitions.
    searches: Option<Vec<Sender<()>>>,
    /// How many processes have answered in the current step. `stored` merges their snapshots.
    answers: usize,
    stored: Snapshot,
    under_way: Option<Request>,
    /// Whether that still waits for some process to store its part.
    is_draining: bool,
    due: Option<Instant>,
    /// The request that will end the run, once there is one.
    ending: Option<Request>,
    signalled_at: Option<Instant>,
    done: Option<Message>,
    /// Whether this start is a replay. `upgrade` is what it is for, until that is committed.
    is_replay: bool,
    upgrade: Option<Upgrade>,
}

impl<'a> Leader<'a> {
    pub fn new(job: &'a Job, links: &'a Links, events: Sender<Event>, reached: u64) -> Self {
        Self {
            job,
            links,
            events,
            manifest: Manifest::default(),
            reached,
            earlier: Counts::default(),
            known: Vec::new(),
            turn: 0,
            searches: None,
            answers: 0,
            stored: Snapshot::default(),
            under_way: None,
            is_draining: false,
            due: None,
            ending: None,
            signalled_at: None,
            done: None,
            is_replay: false,
            upgrade: None,
        }
    }

    /// Begins a checkpoint if one is due. Otherwise returns when the next is due.
    pub fn prompt(&mut self, shared: &Shared) -> Result<Option<Instant>> {
        if self.searches.is_none() {
            let sources = self.job.graph.sources.iter().enumerate().take(self.known.len());
            let searches = sources.filter_map(|(index, source)| {
                let (proposed, events) = (Arc::clone(&shared.proposed[index]), self.events.clone());
                Some(search((index, source), source.search_interval?, proposed, events))
            });
            self.searches = Some(searches.collect::<Result<_>>()?);
        }
        if self.ending == Some(Request::Stop) && !shared.may_pause.swap(true, Ordering::Relaxed) {
            shared.wake();
        }
        let now = Instant::now();
        if self.is_draining
            && self.job.is_all_or_nothing()
            && self.signalled_at.is_some_and(|at| at + PATIENCE <= now)
        {
            (self.is_draining, self.answers, self.stored) = (false, 0, Snapshot::default());
            self.links.broadcast(&Message::Abandon)?;
        }
        if self.under_way.is_none()
            && (self.ending.is_some() || self.due.is_some_and(|due| due <= now))
        {
            self.under_way = Some(self.ending.unwrap_or(Request::Checkpoint));
            self.is_draining = true;
            self.ending.take_if(|ending| *ending == Request::Finish);
            self.due = now.checked_add(self.job.run.checkpoint_interval());
            *shared.request.lock() = self.under_way;
            shared.wake();
        }
        Ok(self.due.filter(|_| self.under_way.is_none()))
    }

    /// Counts an answer, and returns whether all processes have now answered.
    fn all_have_answered(&mut self) -> bool {
        self.answers = (self.answers + 1) % self.job.shape.processes;
        self.answers == 0
    }

    pub fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Exhausted => self.ending = self.ending.or(Some(Request::Finish)),
            Event::Message(Message::Stop) => self.ending = Some(Request::Stop),
            Event::Message(Message::Signalled) => {
                self.signalled_at.get_or_insert_with(Instant::now);
            }
            Event::Message(Message::Abandoned(counts)) => {
                self.stored.counts.add(&counts);
                if self.all_have_answered() {
                    self.abandon(self.stored.counts.clone())?;
                }
            }
            Event::SinkFull => self.due = Some(Instant::now()),
            Event::Listed(source, listed, cleared) => self.assign(source, listed, cleared)?,
            Event::Message(Message::Ended(source, id, end)) => {
                self.known.get_mut(source).map(|known| known.ends.insert(id, end));
            }
            Event::Message(Message::Ready) if self.all_have_answered() => self.start()?,
            Event::Message(Message::Stored(part)) if self.is_draining => {
                self.stored.merge(*part);
                if self.all_have_answered() {
                    self.is_draining = false;
                    self.commit()?;
                }
            }
            Event::Message(Message::Leaving) if self.all_have_answered() => {
                self.done.take().map_or(Ok(()), |done| self.links.send(0, done))?
            }
            Event::Message(Message::Published(refused)) => {
                self.stored.counts.add(&Counts { refused, ..Counts::default() });
                if self.all_have_answered() {
                    self.conclude()?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes the store over, with `manifest` as its latest.
    fn claim(&mut self, mut manifest: Manifest) -> Result<()> {
        manifest.number += 1;
        manifest.generation += 1;
        manifest.nonce = u128::from_le_bytes(crate::cluster::nonce()?) as u64;
        self.job.store.iter().try_for_each(|store| store.claim(&manifest))?;
        self.manifest = manifest;
        Ok(())
    }

    fn as_of_this_job(&self, manifest: Manifest) -> Manifest {
        let Graph { fingerprint, meaning, outline, .. } = &self.job.graph;
        Manifest {
            fingerprint: fingerprint.clone(),
            meaning: meaning.clone(),
            outline: outline.clone(),
            ..manifest
        }
    }

    /// Starts from the latest checkpoint. On S3 a later one may come before the store is claimed: the
    /// last request of a run that was killed can outlive it.
    fn start(&mut self) -> Result<()> {
        const MOST_RETRIES: usize = 3;
        let (job, turn) = (self.job, self.turn);
        let newest = || job.store.as_ref()?.numbers().ok()?.into_iter().max();
        for _ in 0..MOST_RETRIES {
            let before = newest();
            match self.start_from_latest() {
                Err(_) if self.manifest.number == 0 && newest() > before => {
                    (self.known, self.turn) = (Vec::new(), turn);
                }
                outcome => return outcome,
            }
        }
        self.start_from_latest()
    }

    fn start_from_latest(&mut self) -> Result<()> {
        let (manifest, upgrade) = self.job.latest()?;
        if let Some(store) = self.job.store.as_ref().filter(|_| manifest.checkpoint < self.reached)
        {
            return Err(Error::failed(format!(
                "{} has lost checkpoint {} while the job waited. Put it back, or the next run will write rows again that this one wrote",
                store.name, self.reached
            )));
        }
        let Some(mut upgrade) = upgrade else {
            return self.resume(manifest);
        };
        let (replay, sources) = upgrade.replay(&self.job.graph)?;
        upgrade.forecast.lines().iter().for_each(|line| info!("{line}"));
        upgrade.forecast.warnings.iter().for_each(|warning| warn!("{warning}"));
        if !upgrade.needs_replay() {
            return self.resume(manifest);
        }
        // The store keeps the old job's checkpoint until the replay has made the new one.
        self.claim(upgrade.old.clone())?;
        (self.is_replay, self.upgrade, self.earlier) =
            (true, Some(upgrade), manifest.snapshot.counts.clone());
        let snapshot = Snapshot { sources, operators: Vec::new(), ..manifest.snapshot };
        let started = Box::new(Manifest { snapshot, ..self.manifest.clone() });
        self.links.broadcast(&Message::Start(started, self.earlier.clone(), Some(replay.into())))
    }

    fn resume(&mut self, manifest: Manifest) -> Result<()> {
        let (job, mut manifest) = (self.job, self.as_of_this_job(manifest));
        if manifest.job.is_empty() {
            manifest.job = format!("{:x}", wall_time().0);
        }
        if manifest.checkpoint > 0 {
            info!("resuming from checkpoint {}", manifest.checkpoint);
        }
        let is_finished = manifest.is_finished();
        manifest.snapshot.sources.resize_with(job.graph.sources.len(), Default::default);
        let mut started = manifest.snapshot.clone();
        for (index, (source, state)) in
            job.graph.sources.iter().zip(&mut started.sources).enumerate()
        {
            if is_finished {
                state.partitions.clear();
                continue;
            }
            let has_ended = source.delay.is_none() && state.watermark == EventTime::END;
            if has_ended && !source.is_reloaded && job.graph.feeds_state(index) {
                self.known.push(Known::closed(state, source)?);
            } else {
                let listed = source.connector.list()?;
                if source.is_reloaded {
                    warn_of_changed_lookup(state, source, &listed);
                    *state = SourceState::default();
                    started.counts.sources.get_mut(index).map(std::mem::take);
                }
                self.known.push(Known::resume(state, source, listed));
            }
            self.turn += state.partitions.len();
        }
        self.claim(manifest)?;
        // An endless source may start at its current end. Checkpoint that position at once, or a
        // restart would skip the rows that arrived in between.
        let first = if job.is_endless() && job.store.is_some() {
            Default::default()
        } else {
            job.run.checkpoint_interval()
        };
        self.due =
            Instant::now().checked_add(first).filter(|_| job.is_endless() || job.store.is_some());
        self.earlier = started.counts.clone();
        let started = Box::new(Manifest { snapshot: started, ..self.manifest.clone() });
        self.links.broadcast(&Message::Start(started, self.manifest.snapshot.counts.clone(), None))
    }

    fn assign(&mut self, source: usize, listed: Vec<String>, cleared: EventTime) -> Result<()> {
        let (known, own) = (&mut self.known[source], &self.job.graph.sources[source]);
        let mut found = known.reopen(&listed, &*own.connector);
        found.extend(known.add(listed));
        let workers = (self.turn..).map(|turn| turn % self.job.shape.workers());
        let partitions = Vec::from_iter(workers.zip(found));
        self.turn += partitions.len();
        match partitions.is_empty() && !own.waits_for_search() {
            true => Ok(()),
            false => self.links.broadcast(&Message::Found { source, partitions, cleared }),
        }
    }

    /// Makes `next` the latest manifest.
    fn replace(&mut self, next: Manifest) -> Result<Manifest> {
        let next = Manifest { number: self.manifest.number + 1, ..next };
        self.job.store.iter().try_for_each(|store| store.commit(&next))?;
        Ok(std::mem::replace(&mut self.manifest, next))
    }

    fn commit(&mut self) -> Result<()> {
        let (job, mut snapshot) = (self.job, std::mem::take(&mut self.stored));
        let (checkpoint, workers) = (self.manifest.checkpoint + 1, job.shape.workers());
        if let Some(upgrade) = self.upgrade.take() {
            if self.under_way != Some(Request::Finish) {
                warn!(
                    "stopped before the upgrade was done, so the checkpoint is still that of the old job"
                );
                return self.end(Message::Done {
                    counts: self.earlier.clone(),
                    has_finished: false,
                    is_whole: false,
                });
            }
            let Manifest { generation, nonce, .. } = self.manifest;
            let upgraded = self.as_of_this_job(upgrade.complete(snapshot)?);
            return self.announce(Manifest { checkpoint, workers, generation, nonce, ..upgraded });
        }
        snapshot.counts.add(&self.earlier);
        for (state, own) in snapshot.operators.iter_mut().zip(job.graph.state_names()) {
            (state.name, state.signature) = (own.name, own.signature);
        }
        for (state, known) in snapshot.sources.iter_mut().zip(&self.known) {
            (state.next_rank, state.gone) = (known.next_rank, known.gone.clone());
            state.partitions.extend(known.closed.iter().cloned());
        }
        snapshot.sources.iter_mut().for_each(SourceState::drop_superseded);
        snapshot.counts.checkpoints.taken = if job.store.is_some() { checkpoint } else { 0 };
        let next = Manifest { checkpoint, workers, snapshot, ..self.manifest.clone() };
        if next.is_finished() {
            for (source, counts) in job.graph.sources.iter().zip(&next.snapshot.counts.sources) {
                check_late(&counts.clone().into(), &source.name, source.max_late_fraction)?;
            }
        } else if self.under_way == Some(Request::Stop) && job.is_all_or_nothing() {
            return self.abandon(next.snapshot.counts);
        }
        self.announce(next)
    }

    /// Ends the run without publishing its output.
    fn abandon(&mut self, counts: Counts) -> Result<()> {
        warn!(
            "stopped before the end of the job, so no file is written. With --state the job could resume"
        );
        self.end(Message::Done { counts, has_finished: false, is_whole: false })
    }

    /// Commits a checkpoint, and has its output published.
    fn announce(&mut self, next: Manifest) -> Result<()> {
        let (job, old) = (self.job, self.replace(next)?);
        debug!("committed checkpoint {}", self.manifest.checkpoint);
        self.links.broadcast(&Message::Committed(self.manifest.snapshot.counts.clone()))?;
        job.store.iter().try_for_each(|store| store.retire(&old, &self.manifest))
    }

    /// Completes a checkpoint that all processes have published. The final one also ends the run.
    fn conclude(&mut self) -> Result<()> {
        for (source, state) in self.job.graph.sources.iter().zip(&self.manifest.snapshot.sources) {
            let cursors = state
                .partitions
                .iter()
                .filter_map(|saved| Some((saved.id.as_str(), saved.cursor.clone()?)));
            source.connector.committed(&cursors.collect::<Vec<_>>());
        }
        let (mut counts, snapshot) =
            (std::mem::take(&mut self.stored).counts, &mut self.manifest.snapshot);
        match self.under_way {
            Some(Request::Finish) if !snapshot.has_backlog => {}
            Some(Request::Stop) if snapshot.has_backlog && self.job.store.is_none() => warn!(
                "stopped before a join had given all the matches of the rows that were read. With --state the job could resume"
            ),
            Some(Request::Stop) => {}
            _ => {
                self.under_way = None;
                return Ok(());
            }
        }
        // A sink may refuse rows as it publishes them.
        counts.add(&self.earlier);
        snapshot.counts.refused = counts.refused;
        if !self.manifest.snapshot.receipts.is_empty() {
            let mut published = self.manifest.clone();
            published.snapshot.receipts.clear();
            let old = self.replace(published)?;
            self.job.store.iter().try_for_each(|store| store.retire(&old, &self.manifest))?;
        }
        if self.is_replay && self.ending != Some(Request::Stop) {
            return self.end(Message::Upgraded);
        }
        let (counts, has_finished) = (
            self.manifest.snapshot.counts.clone(),
            self.manifest.is_finished() || self.job.is_complete(),
        );
        self.end(Message::Done { counts, has_finished, is_whole: true })
    }

    /// Tells the other processes that the run is over. This process is told only after they have
    /// all acknowledged.
    fn end(&mut self, done: Message) -> Result<()> {
        (1..self.job.shape.processes)
            .try_for_each(|process| self.links.send(process, done.clone()))?;
        self.done = Some(done);
        self.links.send(0, Message::Leaving)
    }
}
