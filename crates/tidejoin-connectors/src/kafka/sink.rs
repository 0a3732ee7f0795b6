//! Writes to a topic at least once: rows are sent as they come, and a checkpoint waits until the
//! brokers have all that came before it.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, Producer as _, ThreadedProducer};
use tidejoin_columnar::Columns;
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Opening, Seal, Sink, SinkWriter};

use super::Kafka;
use super::client::Context;
use super::encode::{Encoder, messages};
use super::transaction::Transactional;
use crate::Format;

const GLANCE: Duration = Duration::from_millis(1);

pub(super) type Producer = ThreadedProducer<Context>;

impl Kafka {
    /// The topic as the sink of the table `name`.
    pub fn sink(&self, name: &str, format: Format, schema: SchemaRef) -> Result<Arc<dyn Sink>> {
        let (kafka, encoder) = (self.clone(), Encoder::new(self, format, &schema));
        Ok(match &self.transactions {
            Some(prefix) => {
                Arc::new(Transactional::new(kafka, encoder, format!("{prefix}-{name}")))
            }
            None => Arc::new(Direct { producer: self.producer(&[])?, kafka, encoder }),
        })
    }

    pub(super) fn producer(&self, fixed: &[(&str, &str)]) -> Result<Producer> {
        // Keys go to the same partitions as with the Java client.
        let defaults = [
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("linger.ms", "1"),
            ("queue.buffering.max.kbytes", "32768"),
        ];
        self.client(&defaults, fixed)
    }

    /// Fails if the topic is not there.
    pub(super) fn check_topic(&self) -> Result<()> {
        self.partitions(&self.consumer(self.group())?, &self.topics[0]).map(drop)
    }

    /// Queues encoded messages, waiting while the queue is full. Each holds `held` until it is settled.
    pub(super) fn send(
        &self,
        producer: &Producer,
        encoded: &[u8],
        held: &Arc<()>,
    ) -> KafkaResult<()> {
        for message in messages(encoded) {
            let mut record = BaseRecord::with_opaque_to(&self.topics[0], Arc::clone(held))
                .payload(message.value);
            (record.key, record.timestamp) = (message.key, message.timestamp);
            while let Err((error, refused)) = producer.send(record) {
                if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                    return Err(error);
                }
                std::thread::sleep(GLANCE);
                record = refused;
            }
        }
        producer.context().undelivered.lock().clone().map_or(Ok(()), Err)
    }

    pub(super) fn unwritable(&self, error: impl ToString) -> Error {
        Error::failed(error).at(format_args!("cannot write to the topic '{}'", self.topics[0]))
    }
}

struct Direct {
    kafka: Kafka,
    encoder: Encoder,
    producer: Producer,
}

impl Sink for Direct {
    fn open(&self, _: &Opening<'_>) -> Result<()> {
        self.kafka.check_topic()
    }

    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Sender { sink: self, held: Arc::default() }))
    }
}

struct Sender {
    sink: Arc<Direct>,
    /// Held by each message of this epoch that is on its way.
    held: Arc<()>,
}

impl SinkWriter for Sender {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let (Direct { kafka, encoder, producer }, mut encoded) = (&*self.sink, Vec::new());
        encoder.encode(&Columns::of(batch)?, &mut encoded)?;
        kafka.send(producer, &encoded, &self.held).map_err(|error| kafka.unwritable(error))
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        let (sink, mut held) = (Arc::clone(&self.sink), std::mem::take(&mut self.held));
        Ok(Some(Box::new(move || {
            while Arc::get_mut(&mut held).is_none() {
                std::thread::sleep(GLANCE);
            }
            sink.kafka
                .send(&sink.producer, &[], &held)
                .map(|()| None)
                .map_err(|error| sink.kafka.unwritable(error))
        })))
    }
}
