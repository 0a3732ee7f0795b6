//! One partition on its worker: its reader, its position, and whether it is quiet or idle.
//!
//! A partition is *quiet* while its reader confirms that it is at the end. It becomes *idle* once
//! two such reports, with no rows in between, are the idle timeout apart. So time spent unread
//! never makes it idle. A partition whose rows are *withheld* lets the others be read, as a quiet
//! one does, but never becomes idle.

use std::time::{Duration, Instant};

use tidejoin_graph::{Next, PartitionReader, Records, Source, Waiting};
use tidejoin_operators::{EventTime, Result};
use timely::scheduling::SyncActivator;

use super::Partition;
use super::lateness::PartitionWatermark;
use super::threaded::{Report, Threaded};
use super::woken::Woken;
use crate::checkpoint::PartitionState;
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
    Records(Box<dyn Records>),
}

impl OpenPartition {
    pub fn new(
        saved: PartitionState,
        partition: Partition,
        source: &Source,
        wake: &SyncActivator,
    ) -> Result<Self> {
        let delay = source.delay.map(|delay| delay.max(partition.delay.unwrap_or(delay)));
        let delay = delay.map(|delay| if partition.is_sorted { 0 } else { delay });
        let (progress, name) =
            (PartitionWatermark::new(delay, partition.first_time, &saved), partition.name.clone());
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
        let saved = PartitionState { has_ended: false, ..saved };
        Ok(Self {
            name,
            progress,
            saved,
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
        (self.progress.watermark, self.saved.rank)
    }

    pub fn saved(&self) -> PartitionState {
        PartitionState {
            watermark: self.progress.watermark,
            newest: self.progress.newest,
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
        let news = report.map_or(News::None, |report| self.note(report, source));
        if self.is_sorting {
            // The other workers can help, but get no rows that would wake them.
            shared.wake();
        }
        Ok(news)
    }

    fn note(&mut self, Report { next, cursor, is_at_end, at }: Report, source: &Source) -> News {
        self.saved.cursor = Some(cursor);
        self.is_withheld = matches!(next, Next::Withheld);
        self.is_sorting = matches!(next, Next::Sorting);
        match next {
            Next::Finished => self.saved.has_ended = true,
            Next::Unknown | Next::Sorting => self.quiet = None,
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
                return News::Records(records);
            }
        }
        News::State
    }
}
