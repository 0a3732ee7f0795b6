//! One source's partitions on one worker. The partition furthest behind is read first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tidejoin_graph::Cursor;
use tidejoin_graph::{Records, Source, wall_time};
use tidejoin_operators::{EventTime, Result};
use timely::scheduling::SyncActivator;

use super::Assignment;
use super::partition::{News, OpenPartition};
use super::watermark::{TableWatermark, Watermarks};
use crate::checkpoint::{PartitionState, SourceState};
use crate::message::{Event, Message};
use crate::status::TableGauges;
use crate::worker::edge::Outlet;
use crate::worker::timestamp::{Epoch, LowerBound};
use crate::worker::{Shared, check_late, edge};

/// How many batches a source may read ahead, so that workers need not wait for each other's status.
const LEAD: usize = 4;
/// How many batches a build side reads beyond its lead, since the join has yet to see those in flight.
const MARGIN: usize = 8;
/// An endless source's fraction of late rows is checked only after this many rows.
const ROWS_TO_JUDGE: u64 = 1_000;

/// How many partitions of a source each worker reports: those furthest behind.
const MOST_SHOWN: usize = 100;

/// How far a table may read.
#[derive(Clone, Copy)]
pub(super) struct ReadLimit {
    /// The least watermark of the partitions that the table must keep in step with.
    pub others: EventTime,
    /// Whether the table must not read past `others` at all, even from quiet partitions.
    pub is_strict: bool,
}

pub(crate) struct Table {
    shared: Arc<Shared>,
    index: usize,
    outlets: Vec<Outlet>,
    /// The partitions that have data, or may have.
    active: BTreeMap<(EventTime, u32), OpenPartition>,
    /// The live partitions that are quiet or idle, or whose rows are withheld.
    quiet: Vec<OpenPartition>,
    ended: Vec<PartitionState>,
    /// The greatest watermark that the rows of any partition have set.
    newest: EventTime,
    pub(super) table_watermark: TableWatermark,
    /// As in [`Watermarks`].
    pub(super) listings: u64,
    /// The watermarks at which batches were read that are still ahead of the others.
    ahead: VecDeque<EventTime>,
    /// Those of the last [`MARGIN`] batches.
    recent: VecDeque<EventTime>,
    /// If it is a [build side](super::build_side), how far it is to be ahead.
    pub(super) lead: Option<i64>,
    alarm: Option<Instant>,
    /// The total length of all files. `bytes_ended` counts only those that have ended.
    bytes: u64,
    bytes_ended: u64,
    /// When the table last yielded rows.
    pub(super) last_rows: Option<Instant>,
}

impl Table {
    pub fn new(shared: Arc<Shared>, index: usize, outlets: Vec<Outlet>) -> Self {
        let stored = shared.manifest.snapshot.sources[index].watermark;
        let table_watermark = match shared.replay {
            Some(_) => TableWatermark::of_replay(),
            None => TableWatermark::new(
                &shared.job.graph.sources[index],
                shared.job.run.options.at_end,
                stored,
            ),
        };
        let (active, quiet, ended, ahead, recent) = Default::default();
        Self {
            shared,
            index,
            outlets,
            active,
            quiet,
            ended,
            newest: EventTime::START,
            table_watermark,
            listings: 0,
            ahead,
            recent,
            lead: None,
            alarm: None,
            bytes: 0,
            bytes_ended: 0,
            last_rows: None,
        }
    }

    pub(super) fn source(&self) -> &Source {
        &self.shared.job.graph.sources[self.index]
    }

    pub(super) fn add(&mut self, assigned: Assignment, wake: &SyncActivator) -> Result<()> {
        let route = self
            .shared
            .replay
            .as_ref()
            .and_then(|replay| replay.routes[self.index].get(&assigned.saved.id))
            .cloned();
        let mut open =
            OpenPartition::new(assigned.saved, assigned.partition, self.source(), route, wake)?;
        open.progress.raise(self.table_watermark.time);
        self.bytes += open.bytes;
        self.file(open);
        Ok(())
    }

    /// Puts a partition into `ended`, `quiet` or `active`, according to its state.
    fn file(&mut self, open: OpenPartition) {
        if open.progress.newest.0 > EventTime::START && open.progress.watermark < EventTime::END {
            self.newest = self.newest.max(open.progress.watermark);
        }
        if open.has_ended() {
            self.bytes_ended += open.bytes;
            let PartitionState { id, cursor, .. } = self.ended.push_mut(open.saved()).clone();
            if let Some(end) = cursor.filter(|_| self.source().search_interval.is_some()) {
                self.shared.report(Event::ForLeader(Message::Ended(self.index, id, end)));
            }
        } else if open.is_idle || open.is_withheld || open.quiet_for().is_some() {
            self.quiet.push(open);
        } else {
            self.active.insert(open.priority(), open);
        }
    }

    /// How far its watermark is meant to be ahead of the other tables'.
    fn offset(&self) -> i64 {
        let Some(lead) = self.lead else { return 0 };
        let mut times = self.recent.iter().filter(|watermark| **watermark > EventTime::START);
        let margin = times.next().zip(self.recent.back());
        let margin = margin.map_or(0, |(first, last)| last.0.saturating_sub(first.0).max(0));
        lead.saturating_add(margin)
    }

    /// The time that other tables wait at: the least watermark among the partitions that have data.
    pub(super) fn behind(&self) -> EventTime {
        match self.active.keys().next() {
            Some(_) if self.source().is_read_first => EventTime::START,
            Some((watermark, _)) => watermark.trailing(self.offset()),
            None => EventTime::END,
        }
    }

    /// The partition that holds the watermark back.
    pub(super) fn laggard(&mut self) -> Option<&mut OpenPartition> {
        let quiet = self.quiet.iter_mut().filter(|open| !open.is_idle);
        self.active.values_mut().take(1).chain(quiet).min_by_key(|open| open.priority())
    }

    pub(super) fn watermarks(&mut self) -> Watermarks {
        Watermarks {
            least: self.laggard().map_or(EventTime::END, |open| open.priority().0),
            newest: self.newest,
            table_watermark: self.table_watermark.time,
            has_more: !self.active.is_empty() || !self.quiet.is_empty(),
            listings: self.listings,
        }
    }

    /// When the rate limit next allows a read that was postponed.
    pub(super) fn take_alarm(&mut self) -> Option<Instant> {
        self.alarm.take()
    }

    pub(super) fn state(&self) -> SourceState {
        let open = self.active.values().chain(&self.quiet).map(OpenPartition::saved);
        SourceState {
            watermark: self.table_watermark.time,
            partitions: open.chain(self.ended.iter().cloned()).collect(),
            ..SourceState::default()
        }
    }

    pub(super) fn gauges(&self) -> TableGauges {
        let mut all_open = Vec::from_iter(self.active.values().take(MOST_SHOWN).chain(&self.quiet));
        let read =
            self.bytes_ended + self.active.values().map(OpenPartition::bytes_read).sum::<u64>();
        all_open.sort_by_key(|open| (open.is_idle, open.priority()));
        let partitions = all_open.into_iter().take(MOST_SHOWN).map(OpenPartition::view).collect();
        let lag = self
            .active
            .values()
            .chain(&self.quiet)
            .filter_map(OpenPartition::lag)
            .reduce(u64::saturating_add);
        TableGauges {
            table_watermark: self.table_watermark.time,
            partitions,
            lag,
            bytes: self.bytes,
            bytes_read: read,
        }
    }

    /// Promises that no more rows will be sent below the table's watermark or in an earlier epoch.
    pub(super) fn advance(&mut self, epoch: Epoch) {
        let table_watermark = LowerBound { epoch, time: self.table_watermark.time };
        self.outlets.iter_mut().for_each(|outlet| outlet.advance(table_watermark));
    }

    fn has_credit(&mut self) -> bool {
        self.outlets.iter_mut().all(Outlet::has_credit)
    }

    /// Polls each quiet partition, and the active partition that is furthest behind. Returns
    /// whether any yielded records or changed its state.
    pub(super) fn read(&mut self, ReadLimit { others, is_strict }: ReadLimit) -> Result<bool> {
        let (mut has_news, mut unread) = (false, Vec::new());
        for open in Vec::from_iter(self.quiet.extract_if(.., |open| open.may_have_news())) {
            if self.has_credit()
                && (!is_strict || open.is_idle || open.progress.watermark <= others)
            {
                has_news |= self.poll(open)?;
            } else {
                unread.push(open);
            }
        }
        // The skipped partitions come first next time, so that none is starved.
        self.quiet.splice(..0, unread);
        let offset = self.offset();
        let is_in_step = |watermark: &EventTime| watermark.trailing(offset) <= others;
        self.ahead.retain(|watermark| !is_in_step(watermark));
        let may_lead = !is_strict && self.ahead.len() < LEAD;
        let allowed = self.active.iter().take_while(|((watermark, _), open)| {
            is_in_step(watermark) || (may_lead && open.is_open())
        });
        let next =
            allowed.filter(|(_, open)| open.may_have_news()).map(|(priority, _)| *priority).next();
        if self.has_credit()
            && let Some(((watermark, _), open)) =
                next.and_then(|next| self.active.remove_entry(&next))
        {
            let last_rows = self.last_rows;
            has_news |= self.poll(open)?;
            if self.last_rows != last_rows {
                self.ahead.push_back(watermark);
                self.recent.push_back(watermark);
                self.recent.drain(..self.recent.len().saturating_sub(MARGIN));
            }
        }
        Ok(has_news)
    }

    fn poll(&mut self, mut open: OpenPartition) -> Result<bool> {
        if let Some(due) = open.due.filter(|due| Instant::now() < *due) {
            self.alarm = Some(self.alarm.map_or(due, |alarm| alarm.min(due)));
            self.file(open);
            return Ok(false);
        }
        let news = open.poll(self.source(), &self.shared)?;
        let has_news = !matches!(news, News::None);
        if let News::Records(mut records, cursor) = news {
            self.last_rows = Some(Instant::now());
            open.progress.raise(self.table_watermark.time);
            while let Some(rest) = open.follow_route(&mut *records, self.source()) {
                self.deliver(std::mem::replace(&mut records, rest), None, &mut open)?;
                open.take_break();
            }
            self.deliver(records, cursor, &mut open)?;
        }
        self.file(open);
        Ok(has_news)
    }

    fn deliver(
        &mut self,
        mut records: Box<dyn Records>,
        cursor: Option<Cursor>,
        open: &mut OpenPartition,
    ) -> Result<()> {
        let (source, mut stats) = (self.source(), self.source().counters.0.lock());
        let (is_first_time, (good, bad)) = (self.shared.replay.is_none(), records.counts());
        let is_marked = is_first_time && self.shared.job.graph.outline.is_some();
        let mark = is_marked.then(|| open.progress.mark(&open.history, cursor, &*records));
        let late = open.progress.find_late(&mut *records, &mut stats)?;
        if let Some(mark) = mark {
            open.history.add(mark, (good, bad), open.progress.latest_of(&*records));
        }
        if is_first_time {
            self.shared.losses[self.index].lock().report(
                &source.name,
                &*records,
                &late,
                &open.progress,
            );
        }
        if is_first_time && source.is_endless && stats.read >= ROWS_TO_JUDGE {
            check_late(&stats, &source.name, source.max_late_fraction)?;
        }
        drop(stats);
        self.shared.batches_read.fetch_add(u64::from(!source.is_reloaded), Ordering::Relaxed);
        let arrival = Some(wall_time().minus(open.last_rows.elapsed().as_nanos() as i64));
        self.outlets.iter_mut().for_each(|outlet| outlet.decoder = records.decoded_by());
        let sorted = records.split(&late)?;
        let batches = [sorted.accepted, sorted.late, sorted.rejected].into_iter().enumerate();
        let mut batches = batches.filter_map(|(port, batch)| Some((port, batch?)));
        batches
            .try_for_each(|(port, batch)| edge::send(&mut self.outlets, port, batch, arrival))?;
        self.outlets.iter_mut().try_for_each(Outlet::flush)
    }
}
