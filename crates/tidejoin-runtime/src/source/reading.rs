//! Reads one worker's partitions of all sources, the one furthest behind first.
//!
//! Workers tell each other how far behind they are, and a source may be only a few batches ahead
//! of the furthest behind. So a backfill holds no more state than a live run. A quiet partition
//! holds back its source's watermark, but not the reading of the others.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidejoin_operators::{EventTime, Progress, Result};
use timely::Bincode;
use timely::communication::{Pull, Push};
use timely::scheduling::SyncActivator;

use super::lateness::Judge;
use super::threaded::Threaded;
use super::{Next, Partition, PartitionReader, Records};
use crate::edge::{self, Outlet};
use crate::execute::Shared;
use crate::timestamp::{Epoch, Floor};

/// How many batches a source may lead by, so that workers need not wait for each other's news.
const LEAD: usize = 4;
/// An endless source's share of late rows is judged once it has read this many.
const ROWS_TO_JUDGE: u64 = 1_000;

/// What a worker tells all the others.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    worker: usize,
    /// The least watermark among its partitions that have data.
    behind: i64,
    epoch: Epoch,
    has_finished: bool,
}

enum Reader {
    Waiting(Partition),
    Direct(Box<dyn PartitionReader>),
    Threaded(Threaded),
}

/// One source's partitions on this worker.
pub(crate) struct Table {
    index: usize,
    outlets: Vec<Outlet>,
    /// The partitions that have data, by watermark and number.
    active: BTreeMap<(EventTime, usize), (Reader, Judge)>,
    /// The live partitions that are at their end for now.
    quiet: Vec<(usize, Reader, Judge)>,
    /// The watermarks at which its last batches were read.
    lead: VecDeque<EventTime>,
}

impl Table {
    pub fn new(
        index: usize,
        outlets: Vec<Outlet>,
        partitions: Vec<Partition>,
        wake: &SyncActivator,
    ) -> Result<Self> {
        let mut active = BTreeMap::new();
        for (number, partition) in partitions.into_iter().enumerate() {
            let judge = Judge::new(partition.delay, partition.first_time);
            let reader = match partition.is_live {
                true => Reader::Threaded(Threaded::spawn(partition.open, wake.clone())?),
                false => Reader::Waiting(partition),
            };
            active.insert((judge.watermark, number), (reader, judge));
        }
        Ok(Self { index, outlets, active, quiet: Vec::new(), lead: VecDeque::new() })
    }

    fn behind(&self) -> EventTime {
        self.active.keys().next().map_or(EventTime::END, |(watermark, _)| *watermark)
    }

    fn watermark(&self) -> EventTime {
        self.quiet.iter().map(|(_, _, judge)| judge.watermark).fold(self.behind(), Ord::min)
    }

    /// Reads what it may while everyone else is at `others` or beyond. Says whether it read anything.
    fn read(&mut self, others: EventTime, shared: &Shared) -> Result<bool> {
        let mut has_read = false;
        for (number, reader, judge) in std::mem::take(&mut self.quiet) {
            if self.outlets.iter_mut().all(Outlet::has_credit) {
                has_read |= self.poll(number, reader, judge, true, shared)?;
            } else {
                self.quiet.push((number, reader, judge));
            }
        }
        self.lead.retain(|watermark| *watermark > others);
        if !self.outlets.iter_mut().all(Outlet::has_credit) {
            return Ok(has_read);
        }
        let Some(furthest_behind) = self.active.first_entry() else {
            return Ok(has_read);
        };
        let &(watermark, number) = furthest_behind.key();
        let may_lead =
            self.lead.len() < LEAD && !matches!(furthest_behind.get().0, Reader::Waiting(_));
        if watermark <= others || may_lead {
            let (reader, judge) = furthest_behind.remove();
            if self.poll(number, reader, judge, false, shared)? {
                self.lead.push_back(watermark);
                has_read = true;
            }
        }
        Ok(has_read)
    }

    /// Reads a partition once, and files it under what it then is. Says whether there was news.
    fn poll(
        &mut self,
        number: usize,
        reader: Reader,
        mut judge: Judge,
        was_quiet: bool,
        shared: &Shared,
    ) -> Result<bool> {
        let (next, reader) = match reader {
            Reader::Waiting(partition) => {
                let reader = (partition.open)()?;
                shared.offer_help(reader.read_ahead());
                return self.poll(number, Reader::Direct(reader), judge, was_quiet, shared);
            }
            Reader::Direct(mut reader) => (
                Some(reader.next_with_timeout(Instant::now(), Duration::ZERO)?),
                Reader::Direct(reader),
            ),
            Reader::Threaded(mut reader) => (reader.poll()?, Reader::Threaded(reader)),
        };
        let has_news = next.is_some();
        let is_quiet = match next {
            Some(Next::Finished) => return Ok(true),
            Some(Next::Quiet(floor)) => {
                judge.watermark = judge.watermark.max(floor);
                true
            }
            Some(Next::Records(records)) => {
                self.deliver(records, &mut judge, matches!(reader, Reader::Threaded(_)), shared)?;
                false
            }
            None => was_quiet,
        };
        if is_quiet {
            self.quiet.push((number, reader, judge));
        } else {
            self.active.insert((judge.watermark, number), (reader, judge));
        }
        Ok(has_news)
    }

    fn deliver(
        &mut self,
        records: Box<dyn Records>,
        judge: &mut Judge,
        is_live: bool,
        shared: &Shared,
    ) -> Result<()> {
        let source = &shared.sources[self.index];
        let mut stats = source.stats.lock();
        let late = judge.judge(&*records, &mut stats);
        if is_live && stats.read >= ROWS_TO_JUDGE {
            stats.check_late(&source.name, source.max_late_fraction)?;
        }
        drop(stats);
        let sorted = records.sort(&late)?;
        let batches = [sorted.accepted, sorted.late, sorted.rejected].into_iter().enumerate();
        let mut batches = batches.filter_map(|(port, batch)| Some((port, batch?)));
        batches.try_for_each(|(port, batch)| edge::send(&mut self.outlets, port, batch))
    }
}

type Channel = (Box<dyn Push<Bincode<Status>>>, Box<dyn Pull<Bincode<Status>>>);

pub(crate) struct Reading {
    shared: Arc<Shared>,
    tables: Vec<Table>,
    channel: Channel,
    worker: usize,
    /// The last word of each worker, this one too.
    statuses: Vec<Status>,
    reads: u64,
}

impl Reading {
    pub fn new(shared: Arc<Shared>, tables: Vec<Table>, channel: Channel, worker: usize) -> Self {
        let start = |worker| Status {
            worker,
            behind: i64::MIN,
            epoch: Epoch::default(),
            has_finished: false,
        };
        let statuses = (0..shared.workers).map(start).collect();
        Self { shared, tables, channel, worker, statuses, reads: 0 }
    }

    /// Reads at most a batch from each source. It is `Busy` if more may be there.
    pub fn turn(&mut self) -> Result<Progress> {
        while let Some(Bincode { payload: status }) = self.channel.1.recv() {
            if status.worker != self.worker {
                self.statuses[status.worker] = status;
            }
        }
        let peers = self.statuses.iter().filter(|status| status.worker != self.worker);
        let peers = peers.map(|status| EventTime(status.behind)).fold(EventTime::END, Ord::min);
        let mut epoch =
            self.statuses.iter().map(|status| status.epoch).fold(Epoch::default(), Ord::max);
        let mut progress = Progress::Idle;
        for index in 0..self.tables.len() {
            let others = self.tables.iter().map(Table::behind).fold(peers, Ord::min);
            if self.tables[index].read(others, &self.shared)? {
                progress = Progress::Busy;
                self.reads += 1;
                let every = self.shared.run.restore_every;
                epoch.0 += u64::from(every.is_some_and(|every| self.reads.is_multiple_of(every)));
            }
        }
        self.report(epoch);
        Ok(progress)
    }

    /// Whether every partition on every worker has ended.
    pub fn is_over(&self) -> bool {
        self.statuses.iter().all(|status| status.has_finished)
    }

    fn report(&mut self, epoch: Epoch) {
        let behind = self.tables.iter().map(Table::behind).fold(EventTime::END, Ord::min).0;
        let has_finished = self.tables.iter().all(|table| table.watermark() == EventTime::END);
        let status = Status { worker: self.worker, behind, epoch, has_finished };
        if std::mem::replace(&mut self.statuses[self.worker], status) != status {
            self.channel.0.send(status.into());
            self.channel.0.done();
        }
        // A finished source must go on from epoch to epoch for as long as any other reads.
        let is_over = self.is_over();
        for table in &mut self.tables {
            let floor =
                if is_over { Floor::CLOSED } else { Floor { epoch, time: table.watermark() } };
            table.outlets.iter_mut().for_each(|outlet| outlet.advance(floor));
        }
    }
}
