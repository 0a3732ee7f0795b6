//! The trait by which a flow reads a live input.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::{Data, EventTime, Result, WallClock};

/// Reads one partition of an input, a record at a time, on a thread of its own.
///
/// The flow judges lateness, keeps the partitions aligned and stops asking while it is behind.
///
/// ```
/// use std::time::Duration;
/// use tidejoin::{Clock, EventTime, Flow, Options, Polled, Reader, Result, WallClock};
///
/// struct Counter(u64);
///
/// impl Reader for Counter {
///     type Item = u64;
///
///     fn offset(&self) -> u64 {
///         self.0
///     }
///
///     fn next_with_timeout(&mut self, clock: &dyn WallClock, _: EventTime, _: Duration) -> Result<Polled<u64>> {
///         if self.0 == 3 {
///             return Ok(Polled::Finished);
///         }
///         self.0 += 1;
///         Ok(Polled::Record { item: self.0, arrived: clock.now() })
///     }
/// }
///
/// let flow = Flow::new();
/// flow.read("counts", 2, |_partition, offset| Ok(Counter(offset)), Clock::system());
/// assert_eq!(flow.run(&Options::default())?.sources[0].1.read, 6);
/// # Ok::<(), tidejoin::Error>(())
/// ```
pub trait Reader: Send + 'static {
    /// What a record is.
    type Item: Data;

    /// The position of the next record, or the start if none was read. It grows with each record.
    fn offset(&self) -> u64;

    /// The next record. If there is none yet, waits until `clock` shows `start + timeout`.
    fn next_with_timeout(
        &mut self,
        clock: &dyn WallClock,
        start: EventTime,
        timeout: Duration,
    ) -> Result<Polled<Self::Item>>;
}

/// What a [`Reader`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Polled<T> {
    /// A record.
    Record {
        /// What it holds.
        item: T,
        /// When it arrived, by the clock that was given.
        arrived: EventTime,
    },
    /// No record came in time. There may be more later.
    TimedOut,
    /// There will be no more records.
    Finished,
}

/// Reads a channel, until all its senders are dropped.
#[derive(Debug)]
pub struct ChannelReader<T> {
    receiver: Receiver<T>,
    offset: u64,
}

impl<T> ChannelReader<T> {
    /// A reader at offset 0.
    pub fn new(receiver: Receiver<T>) -> Self {
        Self { receiver, offset: 0 }
    }

    pub(crate) fn starting_at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }
}

impl<T: Data> Reader for ChannelReader<T> {
    type Item = T;

    fn offset(&self) -> u64 {
        self.offset
    }

    fn next_with_timeout(
        &mut self,
        clock: &dyn WallClock,
        start: EventTime,
        timeout: Duration,
    ) -> Result<Polled<T>> {
        // The clock need not keep pace with real time, so it is looked at again after this long.
        const GLANCE: Duration = Duration::from_millis(50);
        loop {
            let remaining =
                if timeout.is_zero() { timeout } else { clock.remaining(start, timeout) };
            match self.receiver.recv_timeout(remaining.min(GLANCE)) {
                Ok(item) => {
                    self.offset += 1;
                    return Ok(Polled::Record { item, arrived: clock.now() });
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(Polled::Finished),
                Err(RecvTimeoutError::Timeout) if remaining.is_zero() => {
                    return Ok(Polled::TimedOut);
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}
