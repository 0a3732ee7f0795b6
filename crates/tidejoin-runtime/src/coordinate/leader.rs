//! What only process 0 does: it finds partitions, times the checkpoints and commits them.
//!
//! One checkpoint is under way at a time. The next is not begun until every process has published
//! this one, because its manifest no longer has this one's receipts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{RecvTimeoutError, Sender};
use tidejoin_operators::{Error, Result};
use tracing::{debug, info, warn};

use super::{Event, Job, Message};
use crate::checkpoint::{Bookmark, Manifest, Snapshot, SourceState};
use crate::cluster::Links;
use crate::execute::{Request, Shared};
use crate::stats::Tally;
use crate::{SourceStats, wall_time};

/// The partitions of a source that have a rank, and the next rank.
#[derive(Default)]
struct Known(HashSet<String>, u32);

impl Known {
    fn add(&mut self, listed: Vec<String>) -> Vec<Bookmark> {
        let new = listed.into_iter().filter(|id| self.0.insert(id.clone()));
        let new: Vec<_> = new.zip(self.1..).map(|(id, rank)| Bookmark::new(id, rank)).collect();
        self.1 += new.len() as u32;
        new
    }
}

pub(super) struct Leader<'a> {
    job: &'a Job,
    links: &'a Links,
    events: Sender<Event>,
    manifest: Manifest,
    /// The counts before this start.
    earlier: Tally,
    known: Vec<Known>,
    /// Whose turn it is for a new partition.
    turn: usize,
    /// Dropping these ends the threads that look for new partitions.
    searches: Vec<Sender<()>>,
    /// How many processes have given the answer that is awaited, and what they have stored.
    answers: usize,
    stored: Snapshot,
    under_way: Option<Request>,
    due: Option<Instant>,
    wants_last: bool,
    done: Option<Message>,
}

impl<'a> Leader<'a> {
    pub fn new(job: &'a Job, links: &'a Links, events: Sender<Event>) -> Self {
        Self {
            job,
            links,
            events,
            manifest: Manifest::default(),
            earlier: Tally::default(),
            known: Vec::new(),
            turn: 0,
            searches: Vec::new(),
            answers: 0,
            stored: Snapshot::default(),
            under_way: None,
            due: None,
            wants_last: false,
            done: None,
        }
    }

    /// Begins a checkpoint if it is time. Otherwise says when it will be.
    pub fn prompt(&mut self, shared: &Shared) -> Option<Instant> {
        let now = Instant::now();
        if self.under_way.is_none() && (self.wants_last || self.due.is_some_and(|due| due <= now)) {
            self.under_way =
                Some(if self.wants_last { Request::EndLastEpoch } else { Request::EndEpoch });
            self.due = now.checked_add(self.job.run.checkpoint_interval());
            *shared.request.lock() = self.under_way;
            shared.wake();
        }
        self.due.filter(|_| self.under_way.is_none())
    }

    /// Counts an answer, and says whether it was the last one awaited.
    fn all_have_answered(&mut self) -> bool {
        self.answers = (self.answers + 1) % self.job.shape.processes;
        self.answers == 0
    }

    pub fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Exhausted | Event::Message(Message::Stop) => self.wants_last = true,
            Event::SinkFull => self.due = Some(Instant::now()),
            Event::Listed(source, listed) => self.deal(source, listed)?,
            Event::Message(Message::Ready) if self.all_have_answered() => self.start()?,
            Event::Message(Message::Stored(part)) => {
                self.stored.merge(*part);
                if self.all_have_answered() {
                    self.commit()?;
                }
            }
            Event::Message(Message::Leaving) if self.all_have_answered() => {
                self.done.take().map_or(Ok(()), |done| self.links.send(0, done))?
            }
            Event::Message(Message::Published) if self.all_have_answered() => self.conclude()?,
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        let (job, mut manifest) = (self.job, self.job.latest()?);
        if manifest.job.is_empty() {
            manifest.job = format!("{:x}", wall_time().0);
        }
        if manifest.checkpoint == 0 {
            manifest.fingerprint = job.graph.fingerprint.clone();
        } else {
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
            } else if source.is_read_afresh {
                *state = SourceState::default();
                started.counts.sources.get_mut(index).map(std::mem::take);
            }
            let listed = source.connector.list()?;
            let present: HashSet<_> = listed.iter().collect();
            // One that was cut short stays, for its connector to say what has become of it.
            state.partitions.retain(|old| {
                present.contains(&old.id) || (old.cursor.is_some() && !old.has_ended)
            });
            let next = state.partitions.iter().map(|old| old.rank + 1).fold(0, Ord::max);
            let mut known =
                Known(state.partitions.iter().map(|old| old.id.clone()).collect(), next);
            state.partitions.extend(known.add(listed));
            self.turn += state.partitions.len();
            self.known.push(known);
            self.search(index)?;
        }
        manifest.number += 1;
        manifest.generation += 1;
        job.store.iter().try_for_each(|store| store.claim(&manifest))?;
        // An endless source may start at what is now its end, which a restart must not skip past.
        let first = if job.is_endless() && job.store.is_some() {
            Default::default()
        } else {
            job.run.checkpoint_interval()
        };
        self.due =
            Instant::now().checked_add(first).filter(|_| job.is_endless() || job.store.is_some());
        (self.earlier, self.manifest) = (started.counts.clone(), manifest.clone());
        self.links.broadcast(&Message::Start(Box::new(Manifest { snapshot: started, ..manifest })))
    }

    /// Lists a source's partitions again and again, on a thread, since that can take long.
    fn search(&mut self, index: usize) -> Result<()> {
        let source = &self.job.graph.sources[index];
        let Some(interval) = source.search_interval else {
            return Ok(());
        };
        let (connector, events, name) =
            (Arc::clone(&source.connector), self.events.clone(), source.name.clone());
        let (alive, end) = crossbeam_channel::bounded(0);
        self.searches.push(alive);
        let search = move || {
            let mut had_failed = false;
            while end.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let listed =
                    connector.list().map(|listed| drop(events.send(Event::Listed(index, listed))));
                if let (Err(error), false) = (&listed, had_failed) {
                    warn!("cannot look for new partitions of {name}, and will try again: {error}");
                }
                had_failed = listed.is_err();
            }
        };
        std::thread::Builder::new()
            .name("search".into())
            .spawn(search)
            .map(drop)
            .map_err(Error::failed)
    }

    fn deal(&mut self, source: usize, listed: Vec<String>) -> Result<()> {
        let new = self.known[source].add(listed).into_iter().zip(self.turn..);
        let found: Vec<_> = new
            .map(|(bookmark, turn)| (source, turn % self.job.shape.workers(), bookmark))
            .collect();
        self.turn += found.len();
        if found.is_empty() { Ok(()) } else { self.links.broadcast(&Message::Found(found)) }
    }

    /// Makes `next` the latest manifest.
    fn replace(&mut self, next: Manifest) -> Result<Manifest> {
        let next = Manifest { number: self.manifest.number + 1, ..next };
        self.job.store.iter().try_for_each(|store| store.commit(&next))?;
        Ok(std::mem::replace(&mut self.manifest, next))
    }

    fn commit(&mut self) -> Result<()> {
        let (job, mut snapshot) = (self.job, std::mem::take(&mut self.stored));
        snapshot.counts.add(&self.earlier);
        let (checkpoint, workers) = (self.manifest.checkpoint + 1, job.shape.workers());
        snapshot.counts.checkpoints.taken = if job.store.is_some() { checkpoint } else { 0 };
        let next = Manifest { checkpoint, workers, snapshot, ..self.manifest.clone() };
        if next.is_finished() {
            for (source, counts) in job.graph.sources.iter().zip(&next.snapshot.counts.sources) {
                SourceStats::from(counts.clone())
                    .check_late(&source.name, source.max_late_fraction)?;
            }
        } else if job.store.is_none() && !job.is_endless() {
            warn!(
                "stopped before the end of the input, so no file is written. With --state the job could resume"
            );
            let counts = next.snapshot.counts;
            return self.end(Message::Done { counts, has_finished: false, is_whole: false });
        }
        let old = self.replace(next)?;
        debug!("committed checkpoint {checkpoint}");
        self.links.broadcast(&Message::Committed)?;
        job.store.iter().try_for_each(|store| store.retire(&old, &self.manifest))
    }

    /// Ends a checkpoint that all have published, and after the last one the run.
    fn conclude(&mut self) -> Result<()> {
        for (source, state) in self.job.graph.sources.iter().zip(&self.manifest.snapshot.sources) {
            let cursors = state
                .partitions
                .iter()
                .filter_map(|bookmark| Some((bookmark.id.as_str(), bookmark.cursor?)));
            source.connector.committed(&cursors.collect::<Vec<_>>());
        }
        if self.under_way != Some(Request::EndLastEpoch) {
            self.under_way = None;
            return Ok(());
        }
        if !self.manifest.snapshot.receipts.is_empty() {
            let mut published = self.manifest.clone();
            published.snapshot.receipts.clear();
            let old = self.replace(published)?;
            self.job.store.iter().try_for_each(|store| store.retire(&old, &self.manifest))?;
        }
        let (counts, has_finished) =
            (self.manifest.snapshot.counts.clone(), self.manifest.is_finished());
        self.end(Message::Done { counts, has_finished, is_whole: true })
    }

    /// Tells the others that the run is over. This process is told once they all know.
    fn end(&mut self, done: Message) -> Result<()> {
        (1..self.job.shape.processes)
            .try_for_each(|process| self.links.send(process, done.clone()))?;
        self.done = Some(done);
        self.links.send(0, Message::Leaving)
    }
}
