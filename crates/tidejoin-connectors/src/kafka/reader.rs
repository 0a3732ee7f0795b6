//! Reads one Kafka partition, with a consumer of its own, so that it can be held back on its own.
//!
//! librdkafka says once that it has reached the end, and nothing if the broker then goes away. So
//! the partition counts as quiet only while the broker keeps answering questions about it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tidejoin_operators::{Error, EventTime, Result};
use tidejoin_runtime::{Cursor, Next, PartitionReader};

use super::client::{OUTAGE, Reader};
use super::decode::Messages;
use super::source::{Topics, list_of, offset_in};
use crate::source::Place;
use crate::text::blocks::BLOCK_BYTES;

/// The longest that a quiet partition goes without a question to its broker.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The error for an offset that a partition does not have.
pub(super) fn gone(id: &str, offset: i64, range: Option<(i64, i64)>) -> Error {
    let range = range
        .map(|(low, high)| format!(", which now goes from {low} to {high}"))
        .unwrap_or_default();
    Error::failed(format!(
        "offset {offset} is not in {id}{range}. Retention has removed messages that were not read, or the topic was made \
         anew. To go on without them, start over with a new --state and 'scan.startup.mode' = 'earliest-offset'"
    ))
}

pub(super) struct KafkaReader {
    topics: Arc<Topics>,
    place: Arc<Place>,
    consumer: Reader,
    topic: String,
    number: i32,
    cursor: Cursor,
    is_at_end: bool,
    /// When the broker was last heard from, and whether it has failed to answer since.
    heard: Instant,
    is_cut_off: bool,
}

impl KafkaReader {
    pub fn open(
        topics: Arc<Topics>,
        place: Arc<Place>,
        topic: String,
        number: i32,
        cursor: Cursor,
    ) -> Result<Self> {
        let consumer = topics.kafka.consumer(topics.kafka.group())?;
        list_of(&topic, number, cursor.offset.0 as i64)
            .and_then(|list| consumer.assign(&list))
            .map_err(Error::failed)?;
        Ok(Self {
            topics,
            place,
            consumer,
            topic,
            number,
            cursor,
            is_at_end: false,
            heard: Instant::now(),
            is_cut_off: false,
        })
    }

    fn has_finished(&self) -> bool {
        self.cursor.more[0].checked_sub(1).is_some_and(|end| self.cursor.offset.0 >= end)
    }

    fn range(&self) -> Result<(i64, i64), KafkaError> {
        self.topics.control.fetch_watermarks(&self.topic, self.number, CHECK_INTERVAL)
    }

    /// Takes what has come, waiting until `deadline` for the first of it.
    fn gather(&mut self, deadline: Instant) -> Result<Messages> {
        use RDKafkaErrorCode::*;
        let (layout, mut messages) = (&self.place.decoder.layout, Messages::default());
        let (most_bytes, most_rows) =
            (layout.block_bytes.unwrap_or(BLOCK_BYTES), layout.block_rows.unwrap_or(usize::MAX));
        while !self.has_finished() && messages.bytes() < most_bytes && messages.count() < most_rows
        {
            let wait = if messages.count() == 0 {
                deadline.saturating_duration_since(Instant::now())
            } else {
                Duration::ZERO
            };
            match self.consumer.poll(wait) {
                None => break,
                Some(Ok(message)) => {
                    (self.cursor.offset.0, self.is_at_end) = (message.offset() as u64, false);
                    if !self.has_finished() {
                        self.cursor.offset.0 += 1;
                        messages.push(&message);
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    // The markers of transactions have offsets too.
                    let position = self
                        .consumer
                        .position()
                        .and_then(|list| offset_in(&list))
                        .map_err(Error::failed)?;
                    self.cursor.offset.0 =
                        self.cursor.offset.0.max(position.unwrap_or_default() as u64);
                    (self.is_at_end, self.heard) = (true, Instant::now());
                    break;
                }
                Some(Err(KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange))) => {
                    return Err(gone(
                        &self.place.name,
                        self.cursor.offset.0 as i64,
                        self.range().ok(),
                    ));
                }
                Some(Err(KafkaError::MessageConsumption(
                    BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut,
                ))) => {}
                Some(Err(error)) => {
                    return Err(
                        Error::failed(error).at(format_args!("cannot read {}", self.place.name))
                    );
                }
            }
        }
        Ok(messages)
    }

    /// Asks the broker if that is due, and says whether it is there.
    fn is_connected(&mut self) -> Result<bool> {
        let interval = self
            .topics
            .kafka
            .idle_timeout
            .map_or(CHECK_INTERVAL, |idle| CHECK_INTERVAL.min(idle / 10));
        if self.heard.elapsed() < interval {
            return Ok(true);
        }
        let outcome = self.range();
        match (&outcome, std::mem::replace(&mut self.is_cut_off, outcome.is_err())) {
            (Ok(_), _) => self.heard = Instant::now(),
            (Err(error), _) if self.heard.elapsed() > OUTAGE => {
                return Err(self.topics.kafka.unreachable(self.consumer.context(), error));
            }
            (Err(_), false) => tracing::warn!(
                "the broker of {} does not answer. The job waits {} minutes for it",
                self.place.name,
                OUTAGE.as_secs() / 60
            ),
            (Err(_), true) => {}
        }
        Ok(outcome.is_ok())
    }
}

impl PartitionReader for KafkaReader {
    fn cursor(&self) -> Cursor {
        self.cursor
    }

    fn next_with_timeout(&mut self, start: Instant, timeout: Duration) -> Result<Next> {
        let messages = self.gather(start + timeout)?;
        Ok(if messages.count() > 0 {
            self.heard = Instant::now();
            let piece =
                messages.split(&self.topics.kafka, &self.place.decoder, &self.topic, self.number);
            Next::Records(Box::new(self.place.records(piece)?))
        } else if self.has_finished() {
            Next::Finished
        } else if self.is_connected()? && self.is_at_end {
            Next::Quiet(EventTime::START)
        } else {
            Next::Unknown
        })
    }

    fn is_at_end(&self) -> bool {
        self.is_at_end && !self.has_finished()
    }
}
