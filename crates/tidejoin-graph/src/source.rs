//! Where rows enter the dataflow: the traits that a connector implements.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidejoin_operators::{Batch, EventTime, Result};

use crate::{Cursor, SourceCounters};

/// A table or a stream: some partitions, each with its own watermark.
pub struct Source {
    /// The source's name in counts and messages. A source with an empty name is not counted.
    pub name: String,
    /// Lists and opens the source's partitions.
    pub connector: Arc<dyn Connector>,
    /// How far a watermark trails the greatest event time so far. With `None` the rows have no
    /// event time, and the watermark stays at [`EventTime::START`] until the input ends.
    pub delay: Option<i64>,
    /// The job fails if more than this share of the rows is late.
    pub max_late_fraction: Option<f64>,
    /// The most rows per second to read from each partition.
    pub rows_per_second: Option<f64>,
    /// How long a partition may be quiet before it no longer holds the watermark back.
    pub idle_timeout: Option<Duration>,
    /// How often to look for new partitions.
    pub search_interval: Option<Duration>,
    /// Whether listing the partitions is so cheap that the watermark can wait for a new listing
    /// before it passes the rows read since the last one. A new partition is then never found after
    /// the watermark has passed it.
    pub is_search_cheap: bool,
    /// Whether suspending a run leaves the source open even though it has no event time.
    pub can_be_suspended: bool,
    /// Whether the source may never end.
    pub is_endless: bool,
    /// Whether a partition can be read again from a cursor.
    pub can_replay: bool,
    /// Whether its partitions are read through once, before the run, to measure their disorder.
    pub is_measured: bool,
    /// Whether only process 0 can read the source.
    pub is_central: bool,
    /// Whether the source is read from its beginning at each start. The nodes that only such
    /// sources feed, and the operators that read those nodes, are left out of checkpoints. They
    /// must hold no other state once the source has ended.
    pub is_reloaded: bool,
    /// Whether rows that can be taken back are looked up in it. They must find what they found when they came.
    pub meets_changes: bool,
    /// Whether the other sources wait for its end, instead of all being read in step.
    pub is_read_first: bool,
    /// The source's counts since the dataflow last started.
    pub counters: Arc<SourceCounters>,
}

impl Source {
    /// A finite source that can be replayed, and that any process can read.
    pub fn new(name: impl Into<String>, connector: Arc<dyn Connector>, delay: Option<i64>) -> Self {
        Self {
            name: name.into(),
            connector,
            delay,
            max_late_fraction: None,
            rows_per_second: None,
            idle_timeout: None,
            search_interval: None,
            is_search_cheap: false,
            can_be_suspended: false,
            is_endless: false,
            can_replay: true,
            is_measured: false,
            is_central: false,
            is_reloaded: false,
            meets_changes: false,
            is_read_first: false,
            counters: Arc::default(),
        }
    }

    /// Whether a run that is suspended leaves it open for the next.
    pub fn stays_open(&self) -> bool {
        self.delay.is_some() || self.can_be_suspended
    }

    /// Whether the watermark waits for each listing of the partitions.
    pub fn waits_for_search(&self) -> bool {
        self.is_search_cheap && self.search_interval.is_some() && self.delay.is_some()
    }
}

/// Finds and opens the partitions of a source.
pub trait Connector: Send + Sync {
    /// The ids of the partitions, in the order that breaks ties in event time. Called only in
    /// process 0.
    fn list(&self) -> Result<Vec<String>>;

    /// Prepares a partition for reading. `rank` is its index in the order of [`Connector::list`],
    /// and never changes.
    fn partition(self: Arc<Self>, id: &str, rank: u32, start: Start) -> Result<Partition>;

    /// Prepares all the partitions that this process will read, which may be faster than calling
    /// [`Connector::partition`] for each.
    fn partitions(self: Arc<Self>, wanted: &[Wanted<'_>]) -> Result<Vec<Partition>> {
        wanted
            .iter()
            .map(|(id, rank, start)| Arc::clone(&self).partition(id, *rank, start.clone()))
            .collect()
    }

    /// The path that the partitions' ids are relative to, if they are files.
    fn root(&self) -> Option<String> {
        None
    }

    /// Whether a partition that ended at this cursor may have grown. Called only in process 0.
    fn has_changed(&self, _id: &str, _end: &Cursor) -> bool {
        false
    }

    /// Whether a job may resume without a partition that is no longer listed, though it had not ended.
    fn can_lose_partitions(&self) -> bool {
        false
    }

    /// The offset of the first record after a cursor, if the records come in the order of their offsets.
    fn offset_of(&self, _cursor: &Cursor) -> Option<Offset> {
        None
    }

    /// Fails unless a partition still has the records between two cursors. With no `from`, they start
    /// at its beginning.
    fn check_history(&self, _id: &str, _from: Option<&Cursor>, _to: &Cursor) -> Result<()> {
        Ok(())
    }

    /// Receives each partition's cursor once a checkpoint is committed. Called only in process 0.
    fn committed(&self, _cursors: &[(&str, Cursor)]) {}
}

/// A partition's id, its rank and its start.
pub type Wanted<'a> = (&'a str, u32, Start);

/// Where to start reading a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    /// Where the source's options say, since the job is new.
    First,
    /// At the beginning, since the partition appeared after the job had started.
    Found,
    /// Where a checkpoint left off.
    At(Cursor),
    /// Where the partition had ended, to read what has been added since.
    Past(Cursor),
}

impl Start {
    /// The connector's own position in the cursor, if there is one.
    pub fn position<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        match self {
            Self::At(cursor) | Self::Past(cursor) => cursor.read().map(Some),
            Self::First | Self::Found => Ok(None),
        }
    }
}

/// How a reader waits for data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// The reader never has to wait.
    Never,
    /// A read blocks, so the reader gets a thread of its own.
    Blocks,
    /// A read returns at once, and the reader [wakes](PartitionReader::set_waker) its worker when
    /// there is more.
    Wakes,
}

/// One file, pipe, Kafka partition or channel.
pub struct Partition {
    /// The partition's name in messages.
    pub name: String,
    /// The watermark delay that this partition needs, if it may be longer than the source's.
    pub delay: Option<i64>,
    /// Whether the reader gives its rows in time order, so that they need no delay at all.
    pub is_sorted: bool,
    /// The event time of the first row, if it is known in advance. The partition is then not opened
    /// until the other partitions have reached that time.
    pub first_time: Option<EventTime>,
    /// The starting position, if it depends on when the partition is opened.
    pub cursor: Option<Cursor>,
    /// How the reader waits for data.
    pub waiting: Waiting,
    /// The length of a finite file, or 0 for any other partition.
    pub bytes: u64,
    /// Opens the reader.
    pub open: Box<dyn FnOnce() -> Result<Box<dyn PartitionReader>> + Send>,
}

impl Partition {
    /// A partition that never waits, and about which nothing is known before it is opened.
    pub fn new<R: PartitionReader + 'static>(
        name: impl Into<String>,
        open: impl FnOnce() -> Result<R> + Send + 'static,
    ) -> Self {
        let open = Box::new(|| Ok(Box::new(open()?) as _));
        Self {
            name: name.into(),
            delay: None,
            is_sorted: false,
            first_time: None,
            cursor: None,
            waiting: Waiting::Never,
            bytes: 0,
            open,
        }
    }
}

/// The position of a record in its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub u64);

/// Reads one partition, in order.
pub trait PartitionReader: Send {
    /// The position after the last record returned.
    fn cursor(&self) -> Cursor;

    /// The next records. A live reader waits for them until `start + timeout` at most.
    fn next_with_timeout(&mut self, start: Instant, timeout: Duration) -> Result<Next>;

    /// Whether the reader knows that nothing follows the records just returned. This saves a read.
    fn is_at_end(&self) -> bool {
        false
    }

    /// Sets the waker to call when there is something new to read. Called only for
    /// [`Waiting::Wakes`].
    fn set_waker(&mut self, _waker: Waker) {}

    /// How many of the partition's records are still unread, if known.
    fn lag(&self) -> Option<u64> {
        None
    }

    /// The fraction of a file that has been read, from 0 to 1, if known.
    fn share_read(&self) -> f64 {
        0.0
    }

    /// Work that idle workers can do for this reader.
    fn read_ahead(&self) -> Option<Weak<dyn ReadAhead>> {
        None
    }
}

/// Decoding that any thread can do before a reader needs it.
pub trait ReadAhead: Send + Sync {
    /// Does a short piece of decoding, and returns whether there was any to do.
    /// `worker` is the one that does it.
    fn read_ahead(&self, worker: usize) -> bool;
}

/// What a read found.
pub enum Next {
    /// Some records.
    Records(Box<dyn Records>),
    /// The partition is at its end for now. No record still to come is before this time, which is
    /// [`EventTime::START`] unless the times come from a clock.
    Quiet(EventTime),
    /// Nothing arrived, but the reader cannot confirm that it is at the end.
    Unknown,
    /// More records may exist but cannot be read yet: a transaction is open, or a broker is down.
    Withheld,
    /// The reader skipped this many records, because they no longer exist.
    Skipped(u64),
    /// The reader has done a part of its sorting, and has no records yet.
    Sorting,
    /// The partition has ended.
    Finished,
}

/// Consecutive records of one partition, good and bad.
pub trait Records: Send {
    /// The event time of each good record. Empty if the source has none.
    fn times(&self) -> &[EventTime];

    /// A summary of the times, if it was made in advance and no record comes from a snapshot.
    fn spread(&self) -> Option<TimeSpread> {
        None
    }

    /// The worker that decoded the records, if that was not the one that reads the partition.
    fn decoded_by(&self) -> Option<usize> {
        None
    }

    /// Whether the good record at `row` comes from a snapshot, and so must not move the watermark.
    fn is_snapshot(&self, _row: usize) -> bool {
        false
    }

    /// Whether the good record at `row` is postponed to the watermark instead of being late.
    fn can_wait(&self, _row: usize) -> bool {
        false
    }

    /// Whether the good record at `row` has no time of its own, and so is postponed to the greatest
    /// time so far.
    fn is_undated(&self, _row: usize) -> bool {
        false
    }

    /// Where to put the watermark that each good record is judged by, if that is wanted.
    fn watermarks(&mut self) -> Option<&mut Vec<EventTime>> {
        None
    }

    /// Assigns later event times to records that can wait, or that are undated.
    fn postpone(&mut self, _rows: &[(usize, EventTime)]) -> Result<()> {
        Ok(())
    }

    /// The number of good records and of bad ones.
    fn counts(&self) -> (usize, usize);

    /// The offset of the first bad record, and what is wrong with it.
    fn first_rejected(&self) -> Option<(Offset, &str)> {
        None
    }

    /// The offset of the good record at `row`.
    fn offset(&self, row: usize) -> Offset;

    /// Describes an offset for a message, for example as a file and a line.
    fn describe(&self, offset: Offset) -> String;

    /// Keeps the records before an offset, and returns the others. It is called only if the connector
    /// knows the [offsets](Connector::offset_of) of its cursors.
    fn split_off(&mut self, _offset: Offset) -> Option<Box<dyn Records>> {
        None
    }

    /// Splits the records into accepted, late and rejected. `late` holds ascending indices into the
    /// good records.
    fn split(self: Box<Self>, late: &[u32]) -> Result<Sorted>;
}

/// What decides whether any of some consecutive records can be late.
#[derive(Clone, Copy, Debug)]
pub struct TimeSpread {
    /// The least time.
    pub earliest: EventTime,
    /// The greatest time.
    pub latest: EventTime,
    /// The index of the first record that has the greatest time.
    pub latest_row: usize,
    /// The furthest that a record is behind an earlier one.
    pub disorder: u64,
}

impl TimeSpread {
    /// That of these times, unless there are none.
    pub fn of(times: &[EventTime]) -> Option<Self> {
        let (mut earliest, mut latest, mut disorder) = (*times.first()?, *times.last()?, 0);
        if !times.is_sorted() {
            latest = earliest;
            for time in times {
                (earliest, latest) = (earliest.min(*time), latest.max(*time));
                disorder = disorder.max(latest.0.wrapping_sub(time.0) as u64);
            }
        }
        let latest_row = match disorder {
            0 => times.partition_point(|time| *time < latest),
            _ => times.iter().position(|time| *time == latest)?,
        };
        Some(Self { earliest, latest, latest_row, disorder })
    }
}

/// Records split into accepted, late and rejected. A kind that no node reads may be left out.
#[derive(Default)]
pub struct Sorted {
    /// The good records that were not late.
    pub accepted: Option<Batch>,
    /// The good records that were late.
    pub late: Option<Batch>,
    /// The bad records.
    pub rejected: Option<Batch>,
}
