//! Where rows enter the dataflow: the traits that a connector implements.

mod constant;
mod lateness;
mod reading;
mod threaded;

use std::sync::Weak;
use std::time::{Duration, Instant};

pub(crate) use constant::constant;
pub(crate) use reading::{Reading, Table};
use tidejoin_operators::{Batch, EventTime, Result};

/// A table or a stream: some partitions, each with its own watermark.
pub struct Source {
    /// Its name in counts and messages. With an empty one it is left out of the counts.
    pub name: String,
    /// Its partitions, in the order that settles ties in time.
    pub partitions: Vec<Partition>,
    /// The job fails if more than this share of the rows is late.
    pub max_late_fraction: Option<f64>,
}

/// One file, pipe or channel.
pub struct Partition {
    /// How far the watermark trails the greatest event time so far. With `None` the rows have no
    /// event time, and the watermark stays at the start until they end.
    pub delay: Option<i64>,
    /// The time of the first row, if it is known without reading on. The partition is then not
    /// opened until the others have come that far.
    pub first_time: Option<EventTime>,
    /// Whether a read may have to wait for data. Such a reader gets a thread of its own.
    pub is_live: bool,
    /// Opens the reader.
    pub open: Box<dyn FnOnce() -> Result<Box<dyn PartitionReader>> + Send>,
}

/// The position of a record in its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub u64);

/// Reads one partition, in order.
pub trait PartitionReader: Send {
    /// The position of the next record, or the start if none was read.
    fn offset(&self) -> Offset;

    /// The next records. A live reader waits for them until `start + timeout` at most.
    fn next_with_timeout(&mut self, start: Instant, timeout: Duration) -> Result<Next>;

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
    /// The partition has ended.
    Finished,
}

/// Consecutive records of one partition, good and bad.
pub trait Records: Send {
    /// The event time of each good record. Empty if the source has none.
    fn times(&self) -> &[EventTime];

    /// The number of good records and of bad ones.
    fn counts(&self) -> (usize, usize);

    /// Where the good record at `row` is.
    fn offset(&self, row: usize) -> Offset;

    /// An offset in this partition as a person would look for it, such as a file and a line.
    fn describe(&self, offset: Offset) -> String;

    /// Sorts the records, given the ascending places of the late ones among the good.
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
