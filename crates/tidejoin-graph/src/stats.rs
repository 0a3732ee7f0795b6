//! The counts of a run. Every row read is accepted, late or rejected.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize, Serializer};
use tidejoin_operators::{EventTime, Range};

/// The counts of a whole job. As JSON, the sources and the sinks are maps by name.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Each source's name and counts.
    #[serde(serialize_with = "by_name")]
    pub sources: Vec<(String, SourceStats)>,
    /// The counts of each join, after those of the joins that it reads.
    pub joins: Vec<JoinStats>,
    /// Each sink's name and counts.
    #[serde(serialize_with = "by_name")]
    pub sinks: Vec<(String, SinkStats)>,
    /// Whether the input has ended and all rows were emitted. False after a stop or a suspension.
    #[serde(rename = "finished")]
    pub has_finished: bool,
    /// How many bytes have been written to disk for lack of memory.
    pub spilled_bytes: u64,
    /// The checkpoints so far.
    pub checkpoints: CheckpointStats,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn by_name<S: Serializer>(entries: &[(String, impl Serialize)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(entries.iter().map(|(name, counts)| (name, counts)))
}

/// The counts of a source.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SourceStats {
    /// All rows, the late and the rejected ones too.
    pub read: u64,
    /// Rows that were behind their partition's watermark.
    pub late: u64,
    /// Bad rows that were set aside.
    pub rejected: u64,
    /// Offsets that were passed over, because Kafka no longer had them.
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped: u64,
    /// The worst case among the late rows.
    #[serde(skip)]
    pub worst_late: Option<Lateness>,
}

/// The running counts of a source, which all workers add to.
#[derive(Debug, Default)]
pub struct SourceCounters(pub parking_lot::Mutex<SourceStats>);

impl SourceCounters {
    /// Counts rows.
    pub fn add_read(&self, rows: usize) {
        self.0.lock().read += rows as u64;
    }

    /// Counts rows that were already counted as read as late. `set_by` describes the row at time
    /// `set_at` that had set the watermark.
    pub fn add_late(&self, rows: usize, earliest: EventTime, set_at: EventTime, set_by: &str) {
        let (mut stats, delay_needed_ns) = (self.0.lock(), set_at.0.abs_diff(earliest.0));
        stats.late += rows as u64;
        if stats.worst_late.as_ref().is_none_or(|worst| worst.delay_needed_ns < delay_needed_ns) {
            stats.worst_late = Some(Lateness { delay_needed_ns, set_by: set_by.into(), set_at });
        }
    }
}

/// Why a row was late.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lateness {
    /// The shortest watermark delay, in nanoseconds, that would have accepted the row.
    pub delay_needed_ns: u64,
    /// The location of the row that had set the watermark.
    pub set_by: String,
    /// That row's time.
    pub set_at: EventTime,
}

/// Builds a [`Lateness`] for other crates, which cannot use a struct literal.
pub fn lateness(delay_needed_ns: u64, set_by: String, set_at: EventTime) -> Lateness {
    Lateness { delay_needed_ns, set_by, set_at }
}

/// The counts of a join.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JoinStats {
    /// The join's name, which gives its inputs and its kind.
    pub name: String,
    /// Rows that came out with a match.
    pub matched: u64,
    /// Rows that came out without one.
    pub unmatched: u64,
    /// The rows that this process has given its left input, if it compares times.
    #[doc(hidden)]
    #[serde(skip)]
    pub left_rows: u64,
    /// The time spans of two inputs, if they are so far apart that a mistake is likely.
    #[doc(hidden)]
    #[serde(skip)]
    pub apart: Option<[TimeSpan; 2]>,
}

/// The earliest and the latest of some times.
pub type TimeSpan = [EventTime; 2];

fn widen(spans: &mut Vec<Option<TimeSpan>>, input: usize, [first, last]: TimeSpan) {
    spans.resize(spans.len().max(input + 1), None);
    let own = spans[input].get_or_insert([first, last]);
    *own = [own[0].min(first), own[1].max(last)];
}

/// The running counts of a join, which all workers add to.
#[derive(Debug, Default)]
pub struct JoinCounters {
    rows: [AtomicU64; 2],
    pub(crate) left_rows: AtomicU64,
    /// The span of event times seen on each input, if the join reports them.
    spans: parking_lot::Mutex<Vec<Option<TimeSpan>>>,
    /// The range in which the right time minus the left time must lie for a match.
    pub range: OnceLock<Range>,
}

impl JoinCounters {
    /// Counts rows of output.
    pub fn add(&self, matched: usize, unmatched: usize) {
        self.rows[0].fetch_add(matched as u64, Ordering::Relaxed);
        self.rows[1].fetch_add(unmatched as u64, Ordering::Relaxed);
    }

    /// Widens an input's time span to include `times`.
    pub fn see(&self, input: usize, times: &[EventTime]) {
        if input == 0 {
            self.left_rows.fetch_add(times.len() as u64, Ordering::Relaxed);
        }
        if let Some(&time) = times.first() {
            let wider =
                |[first, last]: TimeSpan, time: &EventTime| [first.min(*time), last.max(*time)];
            let span = times.iter().fold([time, time], wider);
            widen(&mut self.spans.lock(), input, span);
        }
    }

    /// The numbers of matched and of unmatched rows.
    pub fn read(&self) -> [u64; 2] {
        self.rows.each_ref().map(|count| count.load(Ordering::Relaxed))
    }

    /// The span of the times seen on each input.
    pub fn spans(&self) -> Vec<Option<TimeSpan>> {
        self.spans.lock().clone()
    }

    /// Returns the spans of the left input and of a right input if no rows in them can match. With
    /// an unbounded range, spans are also reported if they differ in scale as seconds and
    /// milliseconds do.
    pub(crate) fn apart(&self, spans: &[Option<TimeSpan>]) -> Option<[TimeSpan; 2]> {
        let (range, left) = (self.range.get()?, (*spans.first()?)?);
        let dwarfs = |large: TimeSpan, small: TimeSpan| {
            small[0].0 > 0 && large[0].0 / 500 > small[1].0 && range.width().is_none()
        };
        let right = spans[1..].iter().flatten().find(|right| {
            right[1] < range.around(left[0]).0
                || right[0] > range.around(left[1]).1
                || dwarfs(left, **right)
                || dwarfs(**right, left)
        });
        right.map(|right| [left, *right])
    }

    /// Sets the numbers of rows back to zero.
    pub fn reset(&self) {
        self.rows
            .iter()
            .chain([&self.left_rows])
            .for_each(|count| count.store(0, Ordering::Relaxed));
    }
}

/// The counts of a sink.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SinkStats {
    /// Rows written.
    pub written: u64,
    /// Rows that the sink refused, and that were skipped.
    pub rejected: u64,
}

/// The checkpoints of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckpointStats {
    /// How many checkpoints the job has taken.
    pub taken: u64,
    /// The longest pause in reading for a checkpoint, in nanoseconds. A run's final checkpoint is
    /// not included.
    pub longest_pause_ns: u64,
}

/// The counts of a source, as they are stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceCounts {
    read: u64,
    late: u64,
    rejected: u64,
    latest: Option<(u64, String, EventTime)>,
    #[serde(default)]
    skipped: u64,
}

impl From<SourceStats> for SourceCounts {
    fn from(SourceStats { read, late, rejected, skipped, worst_late }: SourceStats) -> Self {
        Self {
            read,
            late,
            rejected,
            skipped,
            latest: worst_late.map(|row| (row.delay_needed_ns, row.set_by, row.set_at)),
        }
    }
}

impl From<SourceCounts> for SourceStats {
    fn from(SourceCounts { read, late, rejected, skipped, latest }: SourceCounts) -> Self {
        let worst_late = latest.map(|(delay_needed_ns, set_by, set_at)| Lateness {
            delay_needed_ns,
            set_by,
            set_at,
        });
        Self { read, late, rejected, skipped, worst_late }
    }
}

/// A job's counts, by index instead of by name. They are summed over processes and restarts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// The counts of each source.
    pub sources: Vec<SourceCounts>,
    /// For each join, the numbers of matched and unmatched rows.
    pub joins: Vec<[u64; 2]>,
    /// For each join, the time span of each input.
    #[serde(default)]
    pub spans: Vec<Vec<Option<TimeSpan>>>,
    /// The rows sent to each sink, including those that it refused.
    pub sinks: Vec<u64>,
    /// The rows that each sink refused.
    #[serde(default)]
    pub refused: Vec<u64>,
    /// The bytes written to spill files.
    #[serde(default)]
    pub spilled_bytes: u64,
    /// The checkpoints so far.
    pub checkpoints: CheckpointStats,
}

impl Counts {
    /// Adds the counts of another process, or of an earlier start.
    pub fn add(&mut self, other: &Self) {
        fn add<T: Default>(all: &mut Vec<T>, more: &[T], add: impl Fn(&mut T, &T)) {
            all.resize_with(all.len().max(more.len()), T::default);
            all.iter_mut().zip(more).for_each(|(own, more)| add(own, more));
        }
        add(&mut self.sources, &other.sources, |own, more| {
            own.read += more.read;
            own.late += more.late;
            own.rejected += more.rejected;
            own.skipped += more.skipped;
            own.latest = own.latest.take().max(more.latest.clone());
        });
        add(&mut self.joins, &other.joins, |own, more| *own = [own[0] + more[0], own[1] + more[1]]);
        add(&mut self.spans, &other.spans, |own, more| {
            let known = more.iter().enumerate().filter_map(|(input, span)| Some((input, (*span)?)));
            known.for_each(|(input, span)| widen(own, input, span));
        });
        add(&mut self.sinks, &other.sinks, |own, more| *own += more);
        add(&mut self.refused, &other.refused, |own, more| *own += more);
        self.spilled_bytes += other.spilled_bytes;
        let longest = &mut self.checkpoints.longest_pause_ns;
        *longest = other.checkpoints.longest_pause_ns.max(*longest);
    }
}
