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
    /// Its name in counts and messages. With an empty one it is left out of the counts.
    pub name: String,
    /// What finds and opens its partitions.
    pub connector: Arc<dyn Connector>,
    /// How far a watermark trails the greatest event time so far. With `None` the rows have no
    /// event time, and the watermark stays at the start until they end.
    pub delay: Option<i64>,
    /// The job fails if more than this share of the rows is late.
    pub max_late_fraction: Option<f64>,
    /// The most rows that a partition may give in a second.
    pub rows_per_second: Option<f64>,
    /// How long a partition may be quiet before it no longer holds the watermark back.
    pub idle_timeout: Option<Duration>,
    /// How often to look for new partitions.
    pub search_interval: Option<Duration>,
    /// Whether a look is so cheap that the watermark can wait for one, before it passes the rows that
    /// were read since the last. A new partition is then never found too late.
    pub is_search_cheap: bool,
    /// Whether a run that is suspended leaves it open although it has no event time.
    pub can_be_suspended: bool,
    /// Whether it may never end.
    pub is_endless: bool,
    /// Whether a partition can be read again from a cursor.
    pub can_replay: bool,
    /// Whether only process 0 can read it.
    pub is_central: bool,
    /// Whether each start reads it from the beginning. What it alone feeds, and the operators that
    /// read that, are left out of checkpoints: they must hold nothing else once it has ended.
    pub is_reloaded: bool,
    /// Its counts since the dataflow last started.
    pub counters: Arc<SourceCounters>,
}

impl Source {
    /// A source that ends, and that can be read again by any process.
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
            is_central: false,
            is_reloaded: false,
            counters: Arc::default(),
        }
    }

    /// Whether its watermark waits for each look for new partitions.
    pub fn waits_for_search(&self) -> bool {
        self.is_search_cheap && self.search_interval.is_some() && self.delay.is_some()
    }
}

/// Finds and opens the partitions of a source.
pub trait Connector: Send + Sync {
    /// The ids of the partitions, in the order that settles ties in time. Only process 0 is asked.
    fn list(&self) -> Result<Vec<String>>;

    /// Gets a partition ready to be read. `rank` is its index in that order, for good.
    fn partition(self: Arc<Self>, id: &str, rank: u32, start: Start) -> Result<Partition>;

    /// As [`Connector::partition`], for all that this process is to read, which may be quicker.
    fn partitions(self: Arc<Self>, wanted: &[Wanted<'_>]) -> Result<Vec<Partition>> {
        wanted
            .iter()
            .map(|(id, rank, start)| Arc::clone(&self).partition(id, *rank, start.clone()))
            .collect()
    }

    /// Whether a partition that ended at this cursor may have more now. Only process 0 is asked.
    fn has_changed(&self, _id: &str, _end: &Cursor) -> bool {
        false
    }

    /// Learns, in process 0, how far the partitions were read at a committed checkpoint.
    fn committed(&self, _cursors: &[(&str, Cursor)]) {}
}

/// A partition's id, its rank and its start.
pub type Wanted<'a> = (&'a str, u32, Start);

/// Where to start reading a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    /// Where the source's options say, since the job is new.
    First,
    /// At its beginning, since it has appeared while the job was under way.
    Found,
    /// Where a checkpoint left off.
    At(Cursor),
    /// Likewise, but it had ended there, and the job now wants what has come since.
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
    /// It has no need to.
    Never,
    /// In a read, so it gets a thread of its own.
    Blocks,
    /// A read returns at once, and it [wakes](PartitionReader::set_waker) its worker for the next.
    Wakes,
}

/// One file, pipe, Kafka partition or channel.
pub struct Partition {
    /// Its name in messages.
    pub name: String,
    /// The delay that it needs, if that may be longer than its source's.
    pub delay: Option<i64>,
    /// The time of the first row, if it is known without reading on. The partition is then not
    /// opened until the others have come that far.
    pub first_time: Option<EventTime>,
    /// Where it starts, if that would be another place at another time.
    pub cursor: Option<Cursor>,
    /// How its reader waits for data.
    pub waiting: Waiting,
    /// Its length if it is a file that ends, and otherwise 0.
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
    /// Where it is, after all the records that it has given.
    fn cursor(&self) -> Cursor;

    /// The next records. A live reader waits for them until `start + timeout` at most.
    fn next_with_timeout(&mut self, start: Instant, timeout: Duration) -> Result<Next>;

    /// Whether it knows that the records it just gave were all there was. This saves asking again.
    fn is_at_end(&self) -> bool {
        false
    }

    /// Takes what to wake whenever it has news. Only a reader that [`Waiting::Wakes`] is given one.
    fn set_waker(&mut self, _waker: Waker) {}

    /// How many records its partition has that it has not given, if it can tell.
    fn lag(&self) -> Option<u64> {
        None
    }

    /// How much of a file it has given, from 0 to 1, if it can tell.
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
    /// Does a short piece of it, and says whether there was any.
    fn read_ahead(&self) -> bool;
}

/// What a read found.
pub enum Next {
    /// Some records.
    Records(Box<dyn Records>),
    /// The partition is at its end for now. No record still to come is before this time, which is
    /// [`EventTime::START`] unless the times come from a clock.
    Quiet(EventTime),
    /// Nothing came, but more may be on its way.
    Unknown,
    /// More may be there, but it cannot be had for now: a transaction is open, or a broker is down.
    Withheld,
    /// It has passed over this many records that are gone.
    Skipped(u64),
    /// The partition has ended.
    Finished,
}

/// Consecutive records of one partition, good and bad.
pub trait Records: Send {
    /// The event time of each good record. Empty if the source has none.
    fn times(&self) -> &[EventTime];

    /// Whether the good record at `row` tells of the past, so that it moves no watermark.
    fn is_snapshot(&self, _row: usize) -> bool {
        false
    }

    /// Whether the good record at `row` is postponed to the watermark instead of being late.
    fn can_wait(&self, _row: usize) -> bool {
        false
    }

    /// Gives later times to records that [`Records::can_wait`].
    fn postpone(&mut self, _rows: &[(usize, EventTime)]) -> Result<()> {
        Ok(())
    }

    /// The number of good records and of bad ones.
    fn counts(&self) -> (usize, usize);

    /// Where the first bad record is, and what is wrong with it.
    fn first_rejected(&self) -> Option<(Offset, &str)> {
        None
    }

    /// Where the good record at `row` is.
    fn offset(&self, row: usize) -> Offset;

    /// An offset in this partition as a person would look for it, such as a file and a line.
    fn describe(&self, offset: Offset) -> String;

    /// Sorts the records, given the ascending indices of the late ones among the good.
    fn sort(self: Box<Self>, late: &[u32]) -> Result<Sorted>;
}

/// Records by their fate. A kind that nobody reads may be left out.
#[derive(Default)]
pub struct Sorted {
    /// The good records that came in time.
    pub accepted: Option<Batch>,
    /// The other good records.
    pub late: Option<Batch>,
    /// The bad records.
    pub rejected: Option<Batch>,
}
