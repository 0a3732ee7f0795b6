//! What every process does around its workers: it opens its partitions and sinks, stores its part
//! of each checkpoint, and publishes its output once that is committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::Sender;
use tidejoin_graph::{Counts, Opening, Receipt, Start};
use tidejoin_operators::{Error, ErrorKind, EventTime, Result};

use super::Job;
use crate::checkpoint::{Drained, Manifest, PartitionState, Replay, Snapshot, Store, Writer};
use crate::cluster::Links;
use crate::message::{Event, Message};
use crate::worker::{Assignment, Shared, Workers};
use crate::{Phase, worker};

pub(super) struct Member<'a> {
    pub shared: Arc<Shared>,
    links: &'a Links,
    /// Dropping the workers joins their threads.
    workers: Option<Workers>,
    writer: Writer,
    /// The number of the last checkpoint that this process stored. `receipts` holds each sink's
    /// receipts for it.
    pub checkpoint: u64,
    receipts: Vec<Vec<Receipt>>,
}

impl<'a> Member<'a> {
    pub fn start(
        job: &Arc<Job>,
        links: &'a Links,
        manifest: Manifest,
        replay: Option<Replay>,
        events: Sender<Event>,
    ) -> Result<Self> {
        if let Some(store) = job.store.as_ref().filter(|_| job.shape.process > 0)
            && store
                .latest()?
                .is_none_or(|own| (own.job, own.number) != (manifest.job.clone(), manifest.number))
        {
            // Once the job has run, its arguments are right, and a mount is more likely to be missing.
            let kind =
                if manifest.checkpoint == 0 { ErrorKind::Invalid } else { ErrorKind::Failed };
            return Err(Error::new(
                kind,
                format!(
                    "{} does not have the checkpoints of process 0. All processes need one --state: a shared directory, or S3",
                    store.name
                ),
            ));
        }
        let (checkpoint, shared) =
            (manifest.checkpoint, Arc::new(Shared::new(Arc::clone(job), manifest, replay, events)));
        let mut member = Self {
            shared,
            links,
            workers: None,
            writer: Writer::default(),
            checkpoint,
            receipts: Vec::new(),
        };
        if job.graph.sources.iter().any(|source| source.is_measured) {
            job.announce(Phase::Measuring);
        }
        for (source, partitions) in member.assign().into_iter().enumerate() {
            member.take(source, partitions, checkpoint > 0, EventTime::START)?;
        }
        job.announce(Phase::Starting);
        member.open_sinks()?;
        member.workers = Some(worker::start(&member.shared, links.data_streams())?);
        Ok(member)
    }

    /// Assigns each source's partitions to the workers in turn, starting with the unfinished ones.
    fn assign(&self) -> Vec<Vec<(usize, PartitionState)>> {
        let (job, sources) = (&self.shared.job, &self.shared.manifest.snapshot.sources);
        let all = sources
            .iter()
            .enumerate()
            .flat_map(|(source, state)| state.partitions.iter().map(move |saved| (source, saved)));
        let (mut all, mut assigned) = (Vec::from_iter(all), vec![Vec::new(); sources.len()]);
        all.sort_by_key(|(source, saved)| (saved.has_ended, *source, saved.rank));
        for (turn, (source, saved)) in all.into_iter().enumerate() {
            let is_central = job.graph.sources[source].is_central;
            let workers = if is_central { job.shape.threads } else { job.shape.workers() };
            assigned[source].push((turn % workers, saved.clone()));
        }
        assigned
    }

    /// Hands this process's workers their partitions of a source, and then lets its watermark
    /// advance up to `cleared`. `is_under_way` is true if the job has read input before.
    pub fn take(
        &self,
        source: usize,
        mut partitions: Vec<(usize, PartitionState)>,
        is_under_way: bool,
        cleared: EventTime,
    ) -> Result<()> {
        let (job, stored) = (&self.shared.job, &self.shared.manifest.snapshot.sources[source]);
        let is_new = |own: &PartitionState| own.cursor.is_none() && own.rank >= stored.next_rank;
        let was_suspended = stored.watermark < EventTime::END
            && partitions.iter().all(|(_, own)| own.has_ended || is_new(own));
        let wants_more = was_suspended || job.graph.sources[source].search_interval.is_some();
        let has_found = !partitions.is_empty();
        partitions.retain(|(worker, _)| job.shape.has(*worker));
        let wanted = partitions.iter().map(|(_, saved)| {
            let start = match saved.cursor.clone() {
                Some(cursor) if (saved.has_ended && wants_more) || self.shared.replay.is_some() => {
                    Start::Past(cursor)
                }
                Some(cursor) => Start::At(cursor),
                None if is_under_way => Start::Found,
                None => Start::First,
            };
            (&*saved.id, saved.rank, start)
        });
        let opened =
            Arc::clone(&job.graph.sources[source].connector).partitions(&Vec::from_iter(wanted))?;
        let mut inbox = self.shared.inbox.lock();
        for ((worker, mut saved), partition) in partitions.into_iter().zip(opened) {
            if let Some(history) = &mut saved.history {
                let cursors = [saved.cursor.as_ref(), partition.cursor.as_ref()];
                history.note_move(&*job.graph.sources[source].connector, cursors);
            }
            saved.cursor = partition.cursor.clone().or(saved.cursor);
            inbox.assigned.push(Assignment { source, worker, saved, partition });
        }
        inbox.cleared[source] = inbox.cleared[source].max(cleared);
        inbox.listings[source] += u64::from(has_found);
        drop(inbox);
        self.shared.wake();
        Ok(())
    }

    fn open_sinks(&self) -> Result<()> {
        let (job, manifest) = (&self.shared.job, &self.shared.manifest);
        for (number, (_, sink)) in
            job.graph.sinks().enumerate().filter(|(_, (_, sink))| job.has(*sink))
        {
            let mut extents = BTreeMap::<_, Vec<_>>::new();
            for (_, extent) in manifest.snapshot.receipts.iter().filter(|own| own.0 == number) {
                extents.entry(Store::writer_of(&extent.file)).or_default().push(extent);
            }
            let receipts_of = |issuer| {
                let own = extents.get(&issuer).into_iter().flatten().zip(job.store.iter().cycle());
                own.map(|(extent, store)| store.read(extent, &mut Default::default())).collect()
            };
            job.steps.take()?;
            let Manifest { generation, checkpoint, .. } = *manifest;
            sink.open(&Opening {
                job: &manifest.job,
                generation,
                is_durable: job.store.is_some(),
                checkpoint,
                process: job.shape.process,
                processes: job.shape.processes,
                issuers: extents.keys().copied().collect(),
                receipts_of: &receipts_of,
            })?;
        }
        Ok(())
    }

    pub fn store(&mut self, mut drained: Vec<Drained>, counts: Counts) -> Result<()> {
        let (job, mut snapshot) = (&self.shared.job, Snapshot { counts, ..Snapshot::default() });
        self.checkpoint += 1;
        self.receipts = vec![Vec::new(); job.graph.sink_counters.len()];
        drained.sort_by_key(|drained| drained.worker);
        for worker in &mut drained {
            snapshot.merge(Snapshot {
                sources: std::mem::take(&mut worker.sources),
                has_backlog: worker.has_backlog,
                is_deferring: worker.is_deferring,
                ..Snapshot::default()
            });
            for (sink, seal) in worker.seals.drain(..) {
                job.steps.take()?;
                self.receipts[sink].extend(seal()?);
            }
        }
        snapshot.counts.refused = self.shared.counts().refused;
        if let Some(store) = &job.store {
            let prefix =
                Store::prefix(self.shared.manifest.generation, self.checkpoint, job.shape.process);
            snapshot.merge(self.writer.write(store, &prefix, drained, &self.receipts)?);
        }
        self.links.send(0, Message::Stored(Box::new(snapshot)))
    }

    pub fn publish(&mut self) -> Result<()> {
        let job = &self.shared.job;
        for ((_, sink), receipts) in job
            .graph
            .sinks()
            .zip(std::mem::take(&mut self.receipts))
            .filter(|((_, sink), _)| job.has(*sink))
        {
            job.steps.take()?;
            sink.publish(self.checkpoint, &receipts)?;
        }
        self.links.send(0, Message::Published(self.shared.counts().refused))
    }

    pub fn close(&self) -> Result<()> {
        let job = &self.shared.job;
        job.graph.sinks().filter(|(_, sink)| job.has(*sink)).try_for_each(|(_, sink)| sink.close())
    }
}
