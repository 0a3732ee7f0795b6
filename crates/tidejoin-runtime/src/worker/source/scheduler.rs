//! Reads one worker's partitions of all sources, in step with the other workers, and ends epochs.
//!
//! Workers tell each other how far behind they are, and a source may be only a few batches ahead
//! of the furthest behind. So a backfill holds no more state than a live run. A quiet partition
//! holds back its source's watermark, but not the reading of the others, unless the state is full. Only a
//! [build side](super::build_side) keeps further ahead.
//!
//! Worker 0 opens each epoch. A worker reads in it only when all have drained the one before.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidejoin_operators::{Error, EventTime, Progress, Result};
use timely::Bincode;
use timely::communication::{Pull, Push};
use timely::scheduling::SyncActivator;

use super::build_side::BuildSide;
use super::table::{ReadLimit, Table};
use super::watermark::Watermarks;
use crate::message::{Event, Message};
use crate::worker::timestamp::Epoch;
use crate::worker::{Local, Request};

/// How often to check the size of the state and the clock, in jobs that depend on them.
const TICK: Duration = Duration::from_millis(50);
/// How often to check in other endless jobs, for the warning about a stall.
const SLOW_TICK: Duration = Duration::from_secs(1);
/// How long a watermark update is held back after live rows, so that propagating it does not delay
/// them.
const HEAD_START: Duration = Duration::from_micros(300);
/// How long a quiet partition may hold up the output before a warning names it.
const STALL: Duration = Duration::from_secs(10);

/// How long all reading pauses before state that has outgrown its limit fails the job. A watermark
/// that frees the state may still be in flight.
const GRACE: Duration = Duration::from_secs(1);

/// What a worker tells all the others.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    worker: usize,
    /// The least watermark among its partitions that have data.
    behind: EventTime,
    tables: Vec<Watermarks>,
    epoch: Epoch,
    /// Why the previous epoch ends. `may_pause` says whether joins may defer rows to end it.
    request: Request,
    may_pause: bool,
    /// The worker has drained all epochs before this one.
    drained: Epoch,
    /// Whether the worker has deferred rows. `backlog_in` is the last epoch that began with some.
    has_backlog: bool,
    backlog_in: Option<Epoch>,
    /// The size of the worker's state, or 0 if there is no limit.
    bytes: usize,
    /// Whether the worker has output that waits for a watermark.
    is_waiting: bool,
    is_sink_full: bool,
}

/// Tracks the size of the state while it is over its limit.
#[derive(Clone, Copy)]
struct Full {
    since: Instant,
    /// The size when this worker next read rows, which includes the rows that were in flight.
    settled: usize,
    last: usize,
    /// When the state was seen to grow although the leading inputs had paused, and to what size.
    overgrown: Option<(Instant, usize)>,
}

type Channel = (Box<dyn Push<Bincode<Status>>>, Box<dyn Pull<Bincode<Status>>>);

pub(crate) struct Scheduler {
    local: Rc<Local>,
    tables: Vec<Table>,
    build_sides: Vec<BuildSide>,
    channel: Channel,
    wake: SyncActivator,
    /// The latest status of each worker. This worker's own entry is always current.
    statuses: Vec<Status>,
    sent: Status,
    alarms: [Option<Instant>; 2],
    /// When to send the watermarks of the rows already read. See `HEAD_START`.
    news_due: Option<Instant>,
    full: Option<Full>,
    has_asked_to_end: bool,
    /// The last epoch that this worker has asked to end early.
    hurried: Option<Epoch>,
}

impl Scheduler {
    pub fn new(
        local: Rc<Local>,
        tables: Vec<Table>,
        channel: Channel,
        wake: SyncActivator,
    ) -> Self {
        let start = |worker| Status {
            worker,
            behind: EventTime::START,
            tables: vec![Watermarks::UNKNOWN; tables.len()],
            epoch: Epoch::default(),
            request: Request::Checkpoint,
            may_pause: false,
            has_backlog: false,
            backlog_in: None,
            drained: Epoch::default(),
            bytes: 0,
            is_waiting: false,
            is_sink_full: false,
        };
        let (statuses, sent) =
            ((0..local.share.workers).map(start).collect(), start(local.share.worker));
        Self {
            build_sides: local.build_sides.iter().map(|_| BuildSide::default()).collect(),
            local,
            tables,
            channel,
            wake,
            statuses,
            sent,
            alarms: [None; 2],
            news_due: None,
            full: None,
            has_asked_to_end: false,
            hurried: None,
        }
    }

    fn own(&mut self) -> &mut Status {
        &mut self.statuses[self.local.share.worker]
    }

    /// Reads at most one batch from each source. Returns `Busy` if there may be more.
    pub fn turn(&mut self) -> Result<Progress> {
        let worker = self.local.share.worker;
        while let Some(Bincode { payload: status }) = self.channel.1.recv() {
            if let Some(known) =
                self.statuses.get_mut(status.worker).filter(|_| status.worker != worker)
            {
                *known = status;
            }
        }
        let mut inbox = self.local.shared.inbox.lock();
        let assigned =
            Vec::from_iter(inbox.assigned.extract_if(.., |assigned| assigned.worker == worker));
        for (index, table) in self.tables.iter_mut().enumerate() {
            table.table_watermark.cleared = inbox.cleared[index];
            table.listings = inbox.listings[index];
        }
        drop(inbox);
        assigned
            .into_iter()
            .try_for_each(|assigned| self.tables[assigned.source].add(assigned, &self.wake))?;
        let (mut has_news, mut next_sweep) = (false, None);
        self.own().has_backlog = self.local.backlogs.get() > 0;
        if !self.is_paused() && !self.is_last() {
            has_news = self.read()?;
            self.raise_watermarks();
            let is_prompt = self.local.shared.job.graph.is_prompt();
            next_sweep = self.local.sweeps.prompt(self.has_backlog(), is_prompt, Instant::now());
            if worker == 0 {
                self.lead();
            }
        }
        let now = Instant::now();
        if has_news && self.local.shared.job.is_endless() {
            self.news_due.get_or_insert(now + HEAD_START);
        }
        let is_between_epochs =
            self.is_paused() || self.statuses[0].epoch != self.statuses[worker].epoch;
        self.news_due.take_if(|due| *due <= now || is_between_epochs);
        if self.news_due.is_none() {
            self.follow();
            self.report();
        }
        self.set_alarm(now, next_sweep);
        self.local.answer(self.full.is_some(), || self.tables.iter().map(Table::gauges).collect());
        Ok(if has_news { Progress::Busy } else { Progress::Idle })
    }

    fn is_paused(&self) -> bool {
        let epoch = self.statuses[self.local.share.worker].epoch;
        self.statuses.iter().any(|status| status.drained < epoch)
    }

    /// Whether the run ends once all workers have drained the previous epoch.
    fn is_last(&self) -> bool {
        let Status { epoch, request, .. } = self.statuses[self.local.share.worker];
        let is_done = self.statuses.iter().all(|status| status.backlog_in != Some(epoch));
        request == Request::Stop || (request == Request::Finish && is_done)
    }

    fn has_backlog(&self) -> bool {
        self.statuses.iter().any(|status| status.has_backlog)
    }

    /// A table's watermarks, combined over all workers.
    fn overall(&self, table: usize) -> Watermarks {
        self.statuses[1..]
            .iter()
            .fold(self.statuses[0].tables[table], |all, status| all.with(status.tables[table]))
    }

    fn refresh(&mut self) {
        let (bytes, is_waiting) = self.local.held();
        let own = &mut self.statuses[self.local.share.worker];
        own.behind = self.tables.iter().map(Table::behind).fold(EventTime::END, Ord::min);
        own.tables
            .iter_mut()
            .zip(&mut self.tables)
            .for_each(|(watermarks, table)| *watermarks = table.watermarks());
        let job = &self.local.shared.job;
        (own.bytes, own.is_waiting) =
            (job.graph.max_state_bytes.map_or(0, |_| bytes), is_waiting && job.is_endless());
    }

    fn choose_build_sides(&mut self) {
        let shared = &self.local.shared;
        for (index, join) in shared.job.graph.joined_sources.iter().enumerate() {
            let watermarks = join.sources.map(|table| self.overall(table).least);
            let chosen = self.build_sides[index].choose(join, &shared.inflows[index], watermarks);
            self.local.build_sides[index].set(chosen);
            for (port, table) in join.sources.into_iter().enumerate() {
                self.tables[table].lead = join.leads[port].filter(|_| chosen == Some(port));
            }
        }
    }

    fn read(&mut self) -> Result<bool> {
        let (local, mut has_news) = (Rc::clone(&self.local), false);
        let (job, bytes) =
            (&local.shared.job, self.statuses.iter().map(|status| status.bytes).sum());
        let is_full = job.graph.max_state_bytes.is_some_and(|most| bytes > most);
        let is_stopping = local.shared.replay.is_none()
            && job
                .run
                .stop_after
                .is_some_and(|most| local.shared.batches_read.load(Ordering::Relaxed) >= most);
        if is_stopping && !std::mem::replace(&mut self.has_asked_to_end, true) {
            local.shared.report(Event::Message(Message::Stop));
        }
        let (is_sink_full, epoch) =
            (self.statuses.iter().any(|status| status.is_sink_full), self.own().epoch);
        if is_sink_full && self.hurried.replace(epoch) != Some(epoch) {
            local.shared.report(Event::SinkFull);
        }
        let is_resting =
            self.full.is_some_and(|full| full.overgrown.is_some()) || self.has_backlog();
        self.choose_build_sides();
        for index in 0..self.tables.len() {
            self.refresh();
            let others = match is_full {
                true => self.least(),
                false => {
                    self.statuses.iter().map(|status| status.behind).fold(EventTime::END, Ord::min)
                }
            };
            let table = &mut self.tables[index];
            if table.source().is_reloaded {
                has_news |= table.read(ReadLimit { others: EventTime::END, is_strict: false })?;
            } else if !is_stopping && !is_sink_full && !is_resting {
                let others =
                    if table.source().is_read_first && !is_full { EventTime::END } else { others };
                has_news |= table.read(ReadLimit { others, is_strict: is_full })?;
            }
        }
        self.refresh();
        self.check_laggard(is_full.then_some(bytes))?;
        Ok(has_news)
    }

    /// The least watermark of any partition that is not idle.
    fn least(&self) -> EventTime {
        self.statuses
            .iter()
            .flat_map(|status| &status.tables)
            .map(|table| table.least)
            .fold(EventTime::END, Ord::min)
    }

    /// If the partition that holds back the whole job is on this worker, warns about a long stall,
    /// or fails if the state keeps growing past its limit.
    fn check_laggard(&mut self, overflow: Option<usize>) -> Result<()> {
        let (least, is_waiting) =
            (self.least(), self.statuses.iter().any(|status| status.is_waiting));
        let most = self.local.shared.job.graph.max_state_bytes.unwrap_or_default();
        self.full = overflow.map(|bytes| {
            let full = self.full.unwrap_or(Full {
                since: Instant::now(),
                settled: bytes,
                last: bytes,
                overgrown: None,
            });
            let has_read = self.tables.iter().any(|table| table.last_rows > Some(full.since));
            Full { settled: if has_read { full.settled } else { bytes }, ..full }
        });
        let mut growth = None;
        if let Some((full, bytes)) = self.full.as_mut().zip(overflow) {
            full.overgrown.take_if(|(_, size)| bytes < *size);
            if bytes > full.last.max(full.settled + full.settled / 4) {
                full.overgrown.get_or_insert((Instant::now(), bytes));
            }
            growth = full.overgrown.take_if(|(since, _)| since.elapsed() >= GRACE).map(|_| bytes);
            full.last = bytes;
        }
        for table in self.tables.iter_mut().filter(|_| is_waiting || overflow.is_some()) {
            let (source, can_be_idle) =
                (table.source().name.clone(), table.source().idle_timeout.is_some());
            let Some(open) = table.laggard().filter(|open| open.progress.watermark <= least) else {
                continue;
            };
            if let Some(bytes) = growth {
                return Err(Error::failed(format!(
                    "the state has grown to {bytes} bytes, past the 'state.max-bytes' of {most}, although all else waits for \
                         {} of {source}. Raise the limit, or shorten the intervals or the delays",
                    open.name
                )));
            }
            if open.is_withheld
                && open.last_rows.elapsed() >= STALL
                && !std::mem::replace(&mut open.is_reported, true)
            {
                tracing::warn!(
                    target: tidejoin_graph::PROCESS_LOG,
                    "output is waiting for {} of {source}, where a producer's transaction is open or the broker is away",
                    open.name
                );
            } else if !can_be_idle
                && open.quiet_for() >= Some(STALL)
                && !std::mem::replace(&mut open.is_reported, true)
            {
                let effect =
                    if overflow.is_some() { "the state is full, so reading" } else { "output" };
                tracing::warn!(
                    target: tidejoin_graph::PROCESS_LOG,
                    "{effect} is waiting for {} of {source}, which has been quiet for {} s. If it may stay so, set \
                     'scan.watermark.idle-timeout' on {source}",
                    open.name,
                    STALL.as_secs()
                );
            }
        }
        Ok(())
    }

    fn raise_watermarks(&mut self) {
        let worker = self.local.share.worker;
        let newest =
            self.statuses.iter().flat_map(|status| &status.tables).map(|table| table.newest).max();
        for index in 0..self.tables.len() {
            let (own, all) = (self.statuses[worker].tables[index], self.overall(index));
            let wanted =
                self.tables[index].table_watermark.raise(own, all, newest.filter(|_| worker == 0));
            if worker == 0 {
                self.local.shared.proposed[index].store(wanted.0, Ordering::Release);
            }
        }
        self.refresh();
    }

    /// Runs on worker 0. Reports when the input has run out, and opens a new epoch on request.
    fn lead(&mut self) {
        let (shared, mut tables) =
            (&self.local.shared, self.tables.iter().map(Table::source).enumerate());
        let is_settled = |table: usize| {
            let table_watermark = self.statuses[0].tables[table].table_watermark;
            self.statuses.iter().all(|status| {
                !status.tables[table].has_more
                    && status.tables[table].table_watermark == table_watermark
            })
        };
        if !self.has_asked_to_end
            && !self.has_backlog()
            && tables.clone().all(|(table, source)| {
                (source.search_interval.is_none() || shared.replay.is_some()) && is_settled(table)
            })
        {
            self.has_asked_to_end = true;
            shared.report(Event::Exhausted);
        }
        let has_loaded = shared.job.store.is_none()
            || tables.all(|(table, source)| !source.is_reloaded || is_settled(table));
        if let Some(request) = shared.request.lock().take_if(|_| has_loaded) {
            let own = &mut self.statuses[0];
            (own.epoch.0, own.request) = (own.epoch.0 + 1, request);
            // If the run goes on after all, the end of the input must be reported again.
            self.has_asked_to_end &= request != Request::Finish;
            *shared.paused_since.lock() = Some(Instant::now());
        }
    }

    /// Moves to worker 0's epoch, and hands over the previous epoch once it has drained here.
    fn follow(&mut self) {
        self.own().may_pause = self.local.shared.may_pause.load(Ordering::Relaxed);
        let Status { epoch, request, may_pause, .. } = self.statuses[0];
        (self.own().epoch, self.own().request) = (epoch, request);
        self.local.sweeps.is_ending.set(request != Request::Checkpoint);
        self.tables.iter_mut().for_each(|table| table.advance(epoch));
        let is_drained = self.own().drained == epoch;
        if !is_drained && self.local.hand_over(|| self.tables.iter().map(Table::state).collect()) {
            let own = self.own();
            (own.drained, own.backlog_in) = (epoch, own.has_backlog.then_some(epoch));
            self.local.sources.get().inspect(|sources| sources.activate());
        }
        self.local.set_draining(may_pause && (self.is_paused() || self.is_last()));
        if !self.is_paused() {
            self.local.is_over.set(self.is_last());
            if self.local.share.worker == 0 {
                self.local.shared.end_pause();
            }
        }
    }

    fn report(&mut self) {
        self.own().is_sink_full = self.local.is_sink_full.get();
        let own = &self.statuses[self.local.share.worker];
        if *own != self.sent {
            self.sent.clone_from(own);
            self.channel.0.send(own.clone().into());
            self.channel.0.done();
        }
    }

    fn set_alarm(&mut self, now: Instant, next_sweep: Option<Instant>) {
        let job = &self.local.shared.job;
        let watches = job.graph.max_state_bytes.is_some()
            || job.graph.sources.iter().any(|source| source.idle_timeout.is_some());
        let tick =
            if watches { Some(now + TICK) } else { job.is_endless().then_some(now + SLOW_TICK) };
        let soon = self
            .tables
            .iter_mut()
            .filter_map(Table::take_alarm)
            .chain(self.news_due)
            .chain(next_sweep)
            .min();
        // timely cannot cancel an alarm, so set none if one of its kind is due at least as soon.
        for (alarm, wanted) in self.alarms.iter_mut().zip([tick, soon]) {
            if let Some(wanted) =
                wanted.filter(|wanted| alarm.is_none_or(|alarm| alarm <= now || *wanted < alarm))
            {
                *alarm = Some(wanted);
                self.local.sources.get().inspect(|sources| {
                    sources.activate_after(wanted.saturating_duration_since(now))
                });
            }
        }
    }
}
