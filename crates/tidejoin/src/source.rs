//! Puts a typed [`Reader`] behind the runtime's partition reader, which deals in batches.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tidejoin_graph::{
    Connector, Cursor, Next, Offset, Partition, PartitionReader, Records, Sorted, Start, Waiting,
};
use tidejoin_operators::Batch;

use crate::item::{BATCH_ITEMS, Element, Stamp};
use crate::{Clock, Data, Error, EventTime, Polled, Reader, Result, WallClock};

/// A position has the number of its partition in the flow above this many bits of offset.
const OFFSET_BITS: u32 = 48;
pub(crate) const MAX_PARTITIONS: usize = 1 << (u64::BITS - OFFSET_BITS);

pub(crate) type Open<R> = Box<dyn Fn(usize, u64) -> Result<R> + Send + Sync>;

/// The partitions of a source, whose ids are their numbers.
pub(crate) struct Readers<R: Reader> {
    pub name: String,
    /// How many partitions the flow has before these.
    pub first: usize,
    pub count: usize,
    pub open: Open<R>,
    pub is_live: bool,
    pub clock: Clock<R::Item>,
    pub batch_items: Arc<OnceLock<usize>>,
}

impl<R: Reader> Connector for Readers<R> {
    fn list(&self) -> Result<Vec<String>> {
        Ok((0..self.count).map(|index| index.to_string()).collect())
    }

    fn partition(self: Arc<Self>, id: &str, _rank: u32, start: Start) -> Result<Partition> {
        let gone = || {
            Error::invalid(format!(
                "the checkpoint has a partition {id} of {}, and the flow has not",
                self.name
            ))
        };
        let index = id.parse().ok().filter(|index: &usize| *index < self.count).ok_or_else(gone)?;
        let name = if self.count == 1 {
            self.name.clone()
        } else {
            format!("{}, partition {index}", self.name)
        };
        let is_live = self.is_live;
        let (offset, earliest) = match start.position::<Vec<u64>>()?.as_deref() {
            Some(&[offset, earliest, ..]) => (offset, EventTime(earliest as i64)),
            _ => (0, EventTime::START),
        };
        let partition = Partition::new(name.clone(), move || {
            Ok(Batching {
                reader: (self.open)(index, offset).map_err(|error| error.at(&name))?,
                has_finished: false,
                clock: self.clock.clone(),
                name: name.into(),
                number: (self.first + index) as u64,
                batch_items: self.batch_items.get().copied().unwrap_or(BATCH_ITEMS),
                earliest,
            })
        });
        Ok(Partition {
            waiting: if is_live { Waiting::Blocks } else { Waiting::Never },
            ..partition
        })
    }
}

/// Reads an iterator, which never waits.
pub(crate) struct IterReader<I> {
    items: std::iter::Skip<I>,
    offset: u64,
    /// Whether anything looks at when an item arrived.
    is_timed: bool,
}

impl<I: Iterator> IterReader<I> {
    pub fn new(items: I, offset: u64, is_timed: bool) -> Self {
        Self { items: items.skip(offset as usize), offset, is_timed }
    }
}

impl<I: Iterator<Item: Data> + Send + 'static> Reader for IterReader<I> {
    type Item = I::Item;

    fn offset(&self) -> u64 {
        self.offset
    }

    #[inline]
    fn next_with_timeout(
        &mut self,
        clock: &dyn WallClock,
        start: EventTime,
        _: Duration,
    ) -> Result<Polled<I::Item>> {
        Ok(self.items.next().map_or(Polled::Finished, |item| {
            self.offset += 1;
            Polled::Record { item, arrived: if self.is_timed { clock.now() } else { start } }
        }))
    }
}

struct Batching<R: Reader> {
    reader: R,
    has_finished: bool,
    clock: Clock<R::Item>,
    name: Arc<str>,
    number: u64,
    batch_items: usize,
    /// By the system clock, no item still to come is earlier than this.
    earliest: EventTime,
}

impl<R: Reader> PartitionReader for Batching<R> {
    fn cursor(&self) -> Cursor {
        Cursor::new([self.reader.offset(), self.earliest.0 as u64])
    }

    fn next_with_timeout(&mut self, _start: Instant, mut timeout: Duration) -> Result<Next> {
        let mut batch =
            Read { name: Arc::clone(&self.name), elements: Vec::new(), times: Vec::new() };
        // On the system clock a wait counts from the last watermark, so that no step of it is missed.
        let is_following = self.clock.time_of.is_none() && !timeout.is_zero();
        let start = if is_following { self.earliest } else { self.clock.wall.now() };
        let reader = &mut self.reader;
        while !self.has_finished && batch.times.len() < self.batch_items {
            let offset = reader.offset();
            let polled =
                reader.next_with_timeout(&*self.clock.wall, start, std::mem::take(&mut timeout));
            match polled.map_err(|error| error.at(batch.describe(Offset(offset))))? {
                Polled::Record { item, arrived } => {
                    self.earliest = self.earliest.max(arrived);
                    let time =
                        self.clock.time_of.as_ref().map_or(self.earliest, |time_of| time_of(&item));
                    if time == EventTime::START || time == EventTime::END {
                        let problem = "its time is outside the years 1677 to 2262. Check the unit";
                        return Err(Error::failed(problem).at(batch.describe(Offset(offset))));
                    }
                    let position = (self.number << OFFSET_BITS) | (offset % (1 << OFFSET_BITS));
                    batch.elements.push(Element::Item(Stamp(time, [position, 0]), item));
                    batch.times.push(time);
                }
                Polled::TimedOut => break,
                Polled::Finished => self.has_finished = true,
            }
        }
        Ok(if !batch.times.is_empty() {
            Next::Records(Box::new(batch))
        } else if self.has_finished {
            Next::Finished
        } else if self.clock.time_of.is_some() {
            Next::Quiet(EventTime::START)
        } else {
            self.earliest = self.earliest.max(self.clock.wall.now());
            Next::Quiet(self.earliest)
        })
    }
}

struct Read<T> {
    name: Arc<str>,
    elements: Vec<Element<T>>,
    times: Vec<EventTime>,
}

impl<T: Data> Records for Read<T> {
    fn times(&self) -> &[EventTime] {
        &self.times
    }

    fn counts(&self) -> (usize, usize) {
        (self.times.len(), 0)
    }

    fn offset(&self, row: usize) -> Offset {
        match &self.elements[row] {
            Element::Item(stamp, _) => Offset(stamp.1[0] % (1 << OFFSET_BITS)),
            Element::Window => Offset::default(),
        }
    }

    fn describe(&self, offset: Offset) -> String {
        format!("{}, offset {}", self.name, offset.0)
    }

    fn split(mut self: Box<Self>, late: &[u32]) -> Result<Sorted> {
        let (mut rows, mut late) = (0.., late.iter().copied().peekable());
        let first = late.peek().map_or(self.elements.len(), |row| *row as usize);
        rows.start = first as u32;
        let is_late = |_: &mut _| rows.next().is_some_and(|row| late.next_if_eq(&row).is_some());
        let late: Vec<_> = self.elements.extract_if(first.., is_late).collect();
        Ok(Sorted {
            accepted: Some(Batch::new(self.elements)),
            late: Some(Batch::new(late)),
            rejected: None,
        })
    }
}
