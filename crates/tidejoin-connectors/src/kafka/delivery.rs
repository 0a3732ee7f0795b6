//! A producer, and the handling of the messages that it could not deliver.
//!
//! A broker refuses a whole batch for one bad message, and does not reliably say which. So a
//! message counts as refused only once it has failed in a batch of its own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientContext, Message};
use tidejoin_formats::names::excerpt;
use tidejoin_graph::is_stopping;
use tidejoin_operators::{Error, Result};

use super::Kafka;
use super::client::{Context, denial};
use super::encode::Encoded;

/// A batch size that puts each message in a batch of its own.
pub(super) const ALONE: usize = 1;
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long to wait, while the job is stopping, for brokers that accept no message.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_millis(1_500);

/// What goes with a message, and comes back if it is not delivered.
#[derive(Clone)]
pub(super) struct Ticket {
    /// A reference that is held while the message is in flight.
    pub held: Arc<()>,
    /// The message's index in its transaction.
    pub number: usize,
    /// The message's timestamp, which librdkafka forgets when delivery fails.
    timestamp: Option<i64>,
    /// Its headers, as they are encoded.
    headers: Vec<u8>,
}

/// A message that was not delivered.
pub(super) struct Failure {
    pub error: KafkaError,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    /// The batch size of the producer that sent the message.
    batch_bytes: usize,
    pub ticket: Ticket,
}

pub(super) enum Verdict {
    /// The brokers will never accept the message.
    Refused,
    /// This message, or another in its batch, is invalid.
    Suspect,
    /// The message may be retried, in a batch of at most this size.
    Again(usize),
    /// The failure has nothing to do with the message.
    Trouble(KafkaError),
}

impl Failure {
    pub fn message(&self) -> Encoded<'_> {
        Encoded {
            timestamp: self.ticket.timestamp,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: &self.ticket.headers,
        }
    }

    pub fn verdict(&self) -> Verdict {
        use RDKafkaErrorCode::*;
        let bytes = [&self.key, &self.value].into_iter().flatten().map(Vec::len).sum::<usize>();
        let was_alone = bytes.max(ALONE) >= self.batch_bytes;
        match self.error.rdkafka_error_code() {
            Some(MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidTimestamp)
                if was_alone =>
            {
                Verdict::Refused
            }
            Some(MessageSizeTooLarge | MessageBatchTooLarge) => {
                Verdict::Again(self.batch_bytes / 2)
            }
            Some(InvalidRecord | InvalidTimestamp | InvalidDifferentRecord) => Verdict::Suspect,
            Some(PurgeQueue | PurgeInflight) => Verdict::Again(self.batch_bytes),
            _ => Verdict::Trouble(self.error.clone()),
        }
    }
}

pub(super) type Failures = Arc<Mutex<Vec<Failure>>>;

pub(super) struct Deliveries {
    pub client: Context,
    pub failures: Failures,
    pub batch_bytes: usize,
}

impl Deliveries {
    fn fail(
        &self,
        error: &KafkaError,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        batch_bytes: usize,
        ticket: Ticket,
    ) {
        let (error, key, value) = (error.clone(), key.map(Vec::from), value.map(Vec::from));
        self.failures.lock().push(Failure { error, key, value, batch_bytes, ticket });
    }
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.client.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.client.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Box<Ticket>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Box<Ticket>) {
        if let Err((error, message)) = result {
            self.fail(error, message.key(), message.payload(), self.batch_bytes, *ticket);
        }
    }
}

pub(super) type Producer = ThreadedProducer<Deliveries>;

impl Kafka {
    /// The initial batch size.
    pub(super) fn batch_bytes(&self) -> usize {
        self.property("batch.size").and_then(|bytes| bytes.parse().ok()).unwrap_or(1_000_000)
    }

    pub(super) fn producer(
        &self,
        transactional_id: Option<&str>,
        batch_bytes: usize,
        failures: Failures,
    ) -> Result<Producer> {
        // Keys go to the same partitions as with the Java client.
        let mut defaults = vec![
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("linger.ms", "1"),
            ("queue.buffering.max.kbytes", "32768"),
        ];
        let (timeout, size) =
            (super::client::OUTAGE.as_millis().to_string(), batch_bytes.max(1).to_string());
        let mut fixed = vec![("batch.size", &*size)];
        match transactional_id {
            Some(id) => fixed.push(("transactional.id", id)),
            None if self.property("delivery.timeout.ms").is_none() => {
                defaults.push(("message.timeout.ms", &timeout))
            }
            None => {}
        }
        self.client(
            &defaults,
            &fixed,
            Deliveries { client: Context::default(), failures, batch_bytes },
        )
    }

    /// Queues a message, waiting while the queue is full. The message keeps a clone of `held` until
    /// it is delivered or its failure is handled.
    pub(super) fn send(
        &self,
        producer: &Producer,
        message: Encoded<'_>,
        held: &Arc<()>,
        number: usize,
    ) -> Result<()> {
        let ticket = Box::new(Ticket {
            held: Arc::clone(held),
            number,
            timestamp: message.timestamp,
            headers: message.headers.into(),
        });
        let mut record = BaseRecord::with_opaque_to(&self.topics[0], ticket);
        record.payload = message.value;
        record.headers = (!message.headers.is_empty()).then(|| {
            message.each_header().fold(OwnedHeaders::new(), |headers, (key, value)| {
                headers.insert(Header { key, value })
            })
        });
        (record.key, record.timestamp) = (message.key, message.timestamp);
        let mut waited = Duration::ZERO;
        while let Err((error, refused)) = producer.send(record) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                let fatal = producer
                    .client()
                    .fatal_error()
                    .map(|(code, _)| KafkaError::MessageProduction(code));
                let error = fatal.unwrap_or(error);
                // The message was refused before batching, so it failed on its own.
                producer.context().fail(
                    &error,
                    message.key,
                    message.value,
                    ALONE,
                    *refused.delivery_opaque,
                );
                break;
            } else if waited > STOP_TIMEOUT && is_stopping() {
                return Err(self.abandoned());
            }
            std::thread::sleep(POLL_INTERVAL);
            (record, waited) = (refused, waited + POLL_INTERVAL);
        }
        Ok(())
    }

    /// The error for a row that the brokers have refused.
    pub(super) fn refusal(&self, message: Encoded<'_>, error: &KafkaError) -> Error {
        let cause =
            error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string());
        let shown = message.value.or(message.key).unwrap_or_default();
        let (topic, row, bytes) = (&self.topics[0], excerpt(shown), shown.len());
        Error::failed(format!(
            "the topic '{topic}' refuses the row {row} of {bytes} bytes: {cause}"
        ))
    }

    pub(super) fn unwritable(&self, error: &KafkaError) -> Error {
        let error = denial(error).unwrap_or_else(|| Error::failed(error));
        error.at(format_args!("cannot write to the topic '{}'", self.topics[0]))
    }

    pub(super) fn abandoned(&self) -> Error {
        Error::failed(format!(
            "stopped before the topic '{}' had taken all its rows, since Kafka does not answer. With --state the next start sends them",
            self.topics[0]
        ))
    }
}

/// Detects when the job is stopping and the brokers have accepted no message for `STOP_TIMEOUT`.
#[derive(Default)]
pub(super) struct Standstill(Option<(usize, std::time::Instant)>);

impl Standstill {
    pub fn is_hopeless(&mut self, messages_left: usize) -> bool {
        self.0.take_if(|(left, _)| *left != messages_left);
        let (_, since) = self.0.get_or_insert_with(|| (messages_left, std::time::Instant::now()));
        is_stopping() && since.elapsed() > STOP_TIMEOUT
    }
}
