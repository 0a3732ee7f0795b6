//! Reads one Kafka partition from its queue. It never waits, and wakes its worker when it has news.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tidejoin_formats::Piece;
use tidejoin_formats::text::blocks::BLOCK_BYTES;
use tidejoin_graph::{Cursor, Next, PartitionReader};
use tidejoin_operators::{Error, EventTime, Result};

use super::client::{PartitionId, denial};
use super::decode::Messages;
use super::fetcher::{Contact, Fetcher, Watch};
use super::native::Queue;
use super::source::{KafkaPosition, Topics};
use crate::source::PartitionInfo;

/// The approximate overhead of a message in a batch, beyond its key and its value.
const FRAMING_BYTES: usize = 12;

pub(super) struct KafkaReader {
    topics: Arc<Topics>,
    info: Arc<PartitionInfo>,
    id: PartitionId,
    at: KafkaPosition,
    /// How many offsets were skipped and not yet reported.
    skipped: u64,
    /// Whether the broker has said that nothing more can be read for now.
    has_caught_up: bool,
    /// Whether no message is left at all, not even one in an open transaction.
    is_at_end: bool,
    /// An error that followed the messages last returned.
    fault: Option<RDKafkaErrorCode>,
    queue: Arc<Mutex<Queue>>,
    /// The bytes taken since the queue was last empty.
    fill: usize,
    watch: Option<Arc<Watch>>,
    fetcher: Arc<Fetcher>,
}

impl KafkaReader {
    pub fn open(
        topics: Arc<Topics>,
        fetcher: Arc<Fetcher>,
        info: Arc<PartitionInfo>,
        id: PartitionId,
        (at, skipped): (KafkaPosition, u64),
    ) -> Result<Self> {
        let mut queue = Queue::new(fetcher.consumer(), &id.0, id.1).map_err(Error::failed)?;
        if !at.has_finished() {
            queue.start(at.next as i64).map_err(Error::failed)?;
        }
        let (has_caught_up, is_at_end, fault, watch) = Default::default();
        Ok(Self {
            topics,
            info,
            id,
            at,
            skipped,
            has_caught_up,
            is_at_end,
            fault,
            queue: Arc::new(queue.into()),
            fill: 0,
            watch,
            fetcher,
        })
    }

    fn contact(&self) -> Contact {
        self.watch.as_ref().map(|watch| watch.contact.lock().clone()).unwrap_or_default()
    }

    /// Takes the fetched messages from the queue, up to the size of a block.
    fn gather(&mut self) -> Messages {
        use RDKafkaErrorCode::*;
        let (layout, mut messages) = (&self.info.decoder.layout, Messages::default());
        let (most_bytes, most_rows) = (
            layout.block_bytes.unwrap_or(layout.fanout.scale(BLOCK_BYTES)),
            layout.block_rows.unwrap_or(usize::MAX),
        );
        let (at, mut has_more) = (&mut self.at, true);
        while has_more
            && self.fault.is_none()
            && !at.has_finished()
            && messages.bytes() < most_bytes
            && messages.count() < most_rows
        {
            has_more = self.queue.lock().take(most_rows - messages.count(), |message| {
                match message.error {
                    _ if self.fault.is_some() || at.has_finished() => {}
                    NoError => {
                        (at.next, self.has_caught_up) = (message.offset as u64, false);
                        if !at.has_finished() {
                            at.next += 1;
                            messages.push(&message, &self.topics.table);
                        }
                    }
                    // Move to the end offset, since transaction markers use up offsets too.
                    PartitionEOF => {
                        (at.next, self.has_caught_up) = (at.next.max(message.offset as u64), true)
                    }
                    BrokerTransportFailure
                    | AllBrokersDown
                    | Resolve
                    | OperationTimedOut
                    | Authentication
                    | UnknownTopicOrPartition
                    | UnknownPartition
                    | UnknownTopic => {}
                    other => self.fault = Some(other),
                }
            });
        }
        self.fill += messages.bytes() + FRAMING_BYTES * messages.count();
        if !has_more {
            self.fetcher.largest_fill.fetch_max(std::mem::take(&mut self.fill), Ordering::Relaxed);
        }
        if let Some(watch) = self.watch.as_ref().filter(|_| !has_more) {
            watch.emptied.lock().get_or_insert((at.next, false));
        }
        self.is_at_end =
            !has_more && self.queue.lock().high_watermark().is_some_and(|high| high <= at.next);
        messages
    }

    /// Resumes from where the partition now starts, if the table allows skipping.
    fn recover(&mut self) -> Result<Next> {
        let range = self.topics.ranges(std::slice::from_ref(&self.id))?.remove(0);
        let skipped = self.topics.fit(&self.info.name, &mut self.at, range)?;
        (self.has_caught_up, self.is_at_end, self.fault) = (false, false, None);
        self.queue.lock().start(self.at.next as i64).map_err(Error::failed)?;
        Ok(Next::Skipped(skipped))
    }
}

impl PartitionReader for KafkaReader {
    fn cursor(&self) -> Cursor {
        self.at.into()
    }

    fn set_waker(&mut self, waker: Waker) {
        let watch = self.watch.insert(self.fetcher.watch(self.id.clone(), &self.queue, waker));
        self.queue.lock().set_waker(Arc::clone(watch).into());
    }

    fn next_with_timeout(&mut self, _start: Instant, _timeout: Duration) -> Result<Next> {
        let contact = self.contact();
        if self.skipped > 0 {
            return Ok(Next::Skipped(std::mem::take(&mut self.skipped)));
        } else if let Contact::Made(_, topic) = contact
            && self.at.is_of_other_than(topic)
        {
            self.watch.iter().for_each(|watch| *watch.contact.lock() = Contact::Untried);
            return self.recover();
        }
        let messages = self.gather();
        if messages.count() > 0 {
            let piece = Piece::Split(self.topics.table.split(messages, &self.id)?);
            return Ok(Next::Records(Box::new(self.info.records(piece)?)));
        }
        Ok(match (self.fault, contact) {
            _ if self.at.has_finished() => Next::Finished,
            (Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange), _) => {
                self.recover()?
            }
            (Some(code), _) => {
                let error = KafkaError::MessageConsumption(code);
                let error = denial(&error).unwrap_or_else(|| Error::failed(error));
                return Err(error.at(format_args!("cannot read {}", self.info.name)));
            }
            (_, Contact::GivenUp(error)) => return Err(error),
            (_, Contact::Lost) => Next::Withheld,
            (_, Contact::Made(end, _)) if end > self.at.next => Next::Unknown,
            _ if self.is_at_end => Next::Quiet(EventTime::START),
            _ if self.has_caught_up => Next::Withheld,
            _ => Next::Unknown,
        })
    }

    fn is_at_end(&self) -> bool {
        self.is_at_end && !self.at.has_finished()
    }

    fn lag(&self) -> Option<u64> {
        let asked = if let Contact::Made(end, _) = self.contact() { Some(end) } else { None };
        let end = self.at.end.or_else(|| asked.or_else(|| self.queue.lock().high_watermark()))?;
        Some(end.saturating_sub(self.at.next))
    }
}
