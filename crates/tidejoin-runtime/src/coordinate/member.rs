//! What every process does around its workers: it opens its partitions and sinks, stores its part
//! of each checkpoint, and publishes its output once that is committed.

use std::sync::Arc;

use crossbeam_channel::Sender;
use tidejoin_operators::{Error, Result};

use super::{Event, Job, Message};
use crate::checkpoint::{Bookmark, Manifest, Snapshot, Store, Writer};
use crate::cluster::Links;
use crate::execute::{self, Drained, Shared, Workers};
use crate::source::Dealt;
use crate::stats::Tally;
use crate::{Opening, Receipt, Start};

pub(super) struct Member<'a> {
    pub shared: Arc<Shared>,
    links: &'a Links,
    /// Dropping them waits for their threads.
    workers: Option<Workers>,
    writer: Writer,
    /// The number of the last checkpoint that it stored, and each sink's receipts in it.
    pub checkpoint: u64,
    receipts: Vec<Vec<Receipt>>,
}

impl<'a> Member<'a> {
    pub fn start(
        job: &Arc<Job>,
        links: &'a Links,
        manifest: Manifest,
        events: Sender<Event>,
    ) -> Result<Self> {
        if let Some(store) = job.store.as_ref().filter(|_| job.shape.process > 0)
            && store
                .latest()?
                .is_none_or(|own| (own.job, own.number) != (manifest.job.clone(), manifest.number))
        {
            return Err(Error::invalid(format!(
                "{} does not have the checkpoints of process 0. All processes need one --state: a shared directory, or S3",
                store.name
            )));
        }
        let (checkpoint, shared) =
            (manifest.checkpoint, Arc::new(Shared::new(Arc::clone(job), manifest, events)));
        let mut member = Self {
            shared,
            links,
            workers: None,
            writer: Writer::default(),
            checkpoint,
            receipts: Vec::new(),
        };
        member.take(member.deal(), checkpoint > 0)?;
        member.open_sinks()?;
        member.workers = Some(execute::start(&member.shared, links.data_streams()?)?);
        Ok(member)
    }

    /// Spreads the partitions over all workers, first those that have more to give.
    fn deal(&self) -> Vec<(usize, usize, Bookmark)> {
        let (manifest, workers) = (&self.shared.manifest, self.shared.job.shape.workers());
        let sources = manifest.snapshot.sources.iter().enumerate();
        let mut all: Vec<_> = sources
            .flat_map(|(source, state)| {
                state.partitions.iter().map(move |bookmark| (source, bookmark))
            })
            .collect();
        all.sort_by_key(|(source, bookmark)| (bookmark.has_ended, *source, bookmark.rank));
        let dealt = all.into_iter().enumerate().map(|(turn, (source, bookmark))| {
            let is_central = self.shared.job.graph.sources[source].is_central;
            (
                source,
                turn % if is_central { self.shared.job.shape.threads } else { workers },
                bookmark.clone(),
            )
        });
        dealt.collect()
    }

    /// Hands this process's workers their partitions. `is_under_way` if the job has read before.
    pub fn take(
        &self,
        partitions: Vec<(usize, usize, Bookmark)>,
        is_under_way: bool,
    ) -> Result<()> {
        let (job, mut dealt) = (&self.shared.job, Vec::new());
        for (source, worker, mut bookmark) in
            partitions.into_iter().filter(|(_, worker, _)| job.shape.has(*worker))
        {
            let start = bookmark
                .cursor
                .map_or(if is_under_way { Start::Found } else { Start::First }, Start::At);
            let connector = Arc::clone(&job.graph.sources[source].connector);
            let partition = connector.partition(&bookmark.id, bookmark.rank, start)?;
            bookmark.cursor = partition.cursor.or(bookmark.cursor);
            dealt.push(Dealt { source, worker, bookmark, partition });
        }
        self.shared.dealt.lock().extend(dealt);
        self.shared.wake();
        Ok(())
    }

    fn open_sinks(&self) -> Result<()> {
        let (job, manifest) = (&self.shared.job, &self.shared.manifest);
        for (number, (_, sink)) in
            job.graph.sinks().enumerate().filter(|(_, (_, sink))| job.has(*sink))
        {
            let own = manifest
                .snapshot
                .receipts
                .iter()
                .filter(|(sink, _)| *sink == number)
                .map(|(_, extent)| extent);
            let receipts = job.store.as_ref().map_or(Ok(Vec::new()), |store| store.read(own))?;
            job.steps.take()?;
            let Manifest { generation, checkpoint, .. } = *manifest;
            sink.open(&Opening {
                job: &manifest.job,
                generation,
                is_durable: job.store.is_some(),
                checkpoint,
                receipts,
            })?;
        }
        Ok(())
    }

    pub fn store(&mut self, mut drained: Vec<Drained>, counts: Tally) -> Result<()> {
        let (job, mut snapshot) = (&self.shared.job, Snapshot { counts, ..Snapshot::default() });
        self.checkpoint += 1;
        self.receipts = vec![Vec::new(); self.shared.written.len()];
        drained.sort_by_key(|drained| drained.worker);
        for worker in &mut drained {
            snapshot.merge(Snapshot {
                sources: std::mem::take(&mut worker.sources),
                ..Snapshot::default()
            });
            for (sink, seal) in worker.seals.drain(..) {
                job.steps.take()?;
                self.receipts[sink].extend(seal()?);
            }
        }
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
        self.links.send(0, Message::Published)
    }

    pub fn close(&self) -> Result<()> {
        let job = &self.shared.job;
        job.graph.sinks().filter(|(_, sink)| job.has(*sink)).try_for_each(|(_, sink)| sink.close())
    }
}
