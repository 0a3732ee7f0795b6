//! One partition on its worker: its reader, its position, and whether it is quiet or idle.
//!
//! A partition is *quiet* while its reader confirms that it is at the end. It becomes *idle* once
//! two such reports, with no rows in between, are the idle timeout apart. So time spent unread
//! never makes it idle. A partition whose rows are *withheld* lets the others be read, as a quiet
//! one does, but never becomes idle.

use std::time::{Duration, Instant};

use tidejoin_graph::{Cursor, Next, Offset, PartitionReader, Records, Source, Waiting};
use tidejoin_operators::{Error, EventTime, Result};
use timely::scheduling::SyncActivator;

use super::Partition;
use super::lateness::PartitionWatermark;
use super::threaded::{Report, Threaded};
use super::woken::Woken;
use crate::checkpoint::{History, PartitionState, Route};
use crate::worker::Shared;
use crate::{Activity, PartitionView};

/// How much lost time a rate-limited partition may make up by reading faster.
const CATCH_UP: Duration = Duration::from_millis(50);

enum Reader {
    Waiting(Partition),
    Direct(Box<dyn PartitionReader>),
    Threaded(Threaded),
    Woken(Woken),
    Closed,
}

pub(super) struct OpenPartition {
    pub name: String,
    pub progress: PartitionWatermark,
    saved: PartitionState,
    pub history: History,
    /// In a replay, what is still to be read.
    route: Option<Route>,
    reader: Reader,
    /// When the rate limit allows the next read.
    pub due: Option<Instant>,
    /// The times of the first and the latest report that the reader is at the end.
    quiet: Option<(Instant, Instant)>,
    pub is_idle: bool,
    pub is_withheld: bool,
    is_sorting: bool,
    /// When the reader last returned rows, or else when the partition was found.
    pub last_rows: Instant,
    /// The length of the partition, if it is a finite file.
    pub bytes: u64,
    /// Whether we have warned, since its last row, that this partition holds up the output.
    pub is_reported: bool,
}

/// The result of a read.
pub(super) enum News {
    None,
    /// The partition changed its state, but returned no records.
    State,
    /// Records, and the cursor before them.
    Records(Box<dyn Records>, Option<Cursor>),
}

impl OpenPartition {
    pub fn new(
        saved: PartitionState,
        partition: Partition,
        source: &Source,
        route: Option<Route>,
        wake: &SyncActivator,
    ) -> Result<Self> {
        let delay = source.delay.map(|delay| delay.max(partition.delay.unwrap_or(delay)));
        let delay = delay.map(|delay| if partition.is_sorted { 0 } else { delay });
        let (mut progress, name) =
            (PartitionWatermark::new(delay, partition.first_time, &saved), partition.name.clone());
        route.iter().for_each(|route| progress.go_back_to(&route.marks[0].1));
        let bytes = partition.bytes;
        let reader = match partition.waiting {
            Waiting::Blocks => Reader::Threaded(Threaded::spawn(
                partition.open,
                wake.clone(),
                source.idle_timeout.is_some(),
            )?),
            Waiting::Wakes => Reader::Woken(Woken::new((partition.open)()?, wake.clone())),
            Waiting::Never => Reader::Waiting(partition),
        };
        let history = saved.history();
        let saved = PartitionState { has_ended: false, history: None, ..saved };
        Ok(Self {
            name,
            progress,
            saved,
            history,
            route,
            reader,
            due: None,
            quiet: None,
            last_rows: Instant::now(),
            bytes,
            is_idle: false,
            is_withheld: false,
            is_sorting: false,
            is_reported: false,
        })
    }

    /// The key that orders partitions for reading: the lowest watermark first, then by rank.
    pub fn priority(&self) -> (EventTime, u32) {
        // A file that was opened again went on under the table's watermark, which may have been lower.
        let ahead =
            self.route.iter().flat_map(|route| &route.marks).map(|(_, mark)| mark.watermark);
        (ahead.fold(self.progress.watermark, Ord::min), self.saved.rank)
    }

    pub fn saved(&self) -> PartitionState {
        PartitionState {
            watermark: self.progress.watermark,
            newest: self.progress.newest,
            history: Some(self.history.clone()),
            ..self.saved.clone()
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.reader, Reader::Waiting(_))
    }

    pub fn may_have_news(&self) -> bool {
        !matches!(&self.reader, Reader::Woken(reader) if !reader.has_news())
    }

    /// How many records are still unread, if known.
    pub fn lag(&self) -> Option<u64> {
        if let Reader::Woken(woken) = &self.reader { woken.reader.lag() } else { None }
    }

    pub fn has_ended(&self) -> bool {
        self.saved.has_ended
    }

    /// How long the partition is known to have had no new records.
    pub fn quiet_for(&self) -> Option<Duration> {
        self.quiet.map(|(first, latest)| latest - first)
    }

    pub fn bytes_read(&self) -> u64 {
        match &self.reader {
            Reader::Direct(reader) => (reader.share_read().min(1.0) * self.bytes as f64) as u64,
            _ => 0,
        }
    }

    pub fn view(&self) -> PartitionView {
        let activity = match (self.is_open(), self.is_idle, self.quiet) {
            (false, ..) => Activity::Queued,
            (_, true, _) => Activity::Idle,
            (.., Some(_)) => Activity::Quiet,
            _ if self.is_withheld => Activity::Withheld,
            _ if self.is_sorting => Activity::Sorting,
            _ => Activity::Reading,
        };
        let (name, watermark) = (self.name.clone(), self.progress.watermark);
        PartitionView {
            name,
            watermark,
            activity,
            silent_for: self.last_rows.elapsed(),
            lag: self.lag(),
        }
    }

    pub fn poll(&mut self, source: &Source, shared: &Shared) -> Result<News> {
        self.reader = match std::mem::replace(&mut self.reader, Reader::Closed) {
            Reader::Waiting(partition) => {
                let reader = (partition.open)()?;
                shared.offer_help(reader.read_ahead());
                self.saved.cursor = Some(reader.cursor());
                Reader::Direct(reader)
            }
            open => open,
        };
        let report = match &mut self.reader {
            Reader::Direct(reader) => Some(Report::of(&mut **reader, Duration::ZERO)?),
            Reader::Threaded(reader) => reader.poll()?,
            Reader::Woken(reader) => reader.poll()?,
            Reader::Waiting(_) | Reader::Closed => None,
        };
        // Whatever stops a job often ends the writer of its pipe too. The job is then to wait for the rest.
        if matches!(report, Some(Report { next: Next::Finished, .. }))
            && !source.can_replay
            && shared.job.store.is_some()
            && shared.job.is_asked_to_stop()
        {
            self.reader = Reader::Closed;
            return Ok(News::None);
        }
        let is_cut_short =
            matches!(report, Some(Report { next: Next::Finished | Next::Skipped(_), .. }));
        let news = report.map_or(News::None, |report| self.note(report, source));
        if let Some(route) = &self.route {
            (self.due, self.saved.has_ended) = (None, self.offset(source) >= Some(route.end));
            if is_cut_short && !self.saved.has_ended {
                return Err(Error::failed(
                    "cannot upgrade, since it has lost rows that the job had read",
                )
                .at(&self.name));
            }
        }
        if self.is_sorting {
            // The other workers can help, but get no rows that would wake them.
            shared.wake();
        }
        Ok(news)
    }

    fn offset(&self, source: &Source) -> Option<Offset> {
        source.connector.offset_of(self.saved.cursor.as_ref()?)
    }

    /// In a replay, cuts the records that were just read off at the end of the route, and at its next
    /// break. Returns those after the break.
    pub fn follow_route(
        &self,
        records: &mut dyn Records,
        source: &Source,
    ) -> Option<Box<dyn Records>> {
        let (route, read_to) = (self.route.as_ref()?, self.offset(source)?);
        records.split_off(route.end);
        let (offset, _) = route.marks.front().filter(|(offset, _)| *offset < read_to)?;
        records.split_off(*offset)
    }

    /// Goes on as the partition did at the next break of its route.
    pub fn take_break(&mut self) {
        if let Some((_, mark)) = self.route.as_mut().and_then(|route| route.marks.pop_front()) {
            self.progress.go_back_to(&mark);
        }
    }

    fn note(&mut self, Report { next, cursor, is_at_end, at }: Report, source: &Source) -> News {
        let before = self.saved.cursor.replace(cursor);
        self.is_withheld = matches!(next, Next::Withheld);
        self.is_sorting = matches!(next, Next::Sorting);
        match next {
            Next::Finished => self.saved.has_ended = true,
            Next::Unknown => {
                self.quiet = None;
                self.history
                    .note_move(&*source.connector, [before.as_ref(), self.saved.cursor.as_ref()]);
            }
            Next::Sorting => self.quiet = None,
            Next::Withheld => (self.quiet, self.is_idle) = (None, false),
            Next::Skipped(records) => source.counters.0.lock().skipped += records,
            Next::Quiet(table_watermark) => {
                self.progress.raise(table_watermark);
                self.quiet = Some((self.quiet.map_or(at, |(first, _)| first), at));
                self.is_idle |=
                    source.idle_timeout.is_some_and(|timeout| self.quiet_for() >= Some(timeout));
            }
            Next::Records(records) => {
                self.last_rows = at;
                (self.quiet, self.is_idle, self.is_reported) =
                    (is_at_end.then_some((at, at)), false, false);
                if let Some(rate) = source.rows_per_second {
                    let (now, (good, bad)) = (Instant::now(), records.counts());
                    let from = self.due.map_or(now, |due| due.max(now - CATCH_UP));
                    self.due = Some(from + Duration::from_secs_f64((good + bad) as f64 / rate));
                }
                return News::Records(records, before);
            }
        }
        News::State
    }
}
