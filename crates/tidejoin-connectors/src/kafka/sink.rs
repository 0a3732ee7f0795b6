//! Writes to a topic at least once: rows are sent as they come, and a checkpoint waits until the
//! brokers have all that came before it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use rdkafka::producer::Producer as _;
use tidejoin_columnar::Columns;
use tidejoin_formats::Format;
use tidejoin_graph::{Opening, Seal, Sink, SinkCounters, SinkWriter};
use tidejoin_operators::{Batch, Result};

use super::Kafka;
use super::delivery::{ALONE, Failure, Failures, POLL_INTERVAL, Producer, Standstill, Verdict};
use super::encode::{Encoder, messages};
use super::transaction::Transactional;

impl Kafka {
    /// The topic as the sink of the table `name`.
    pub fn sink(
        &self,
        name: &str,
        format: Format,
        schema: SchemaRef,
        counters: Arc<SinkCounters>,
    ) -> Result<Arc<dyn Sink>> {
        let (kafka, encoder) = (
            self.clone(),
            Encoder::new(self, format, &schema, Arc::clone(&counters))
                .map_err(|error| error.at(format_args!("cannot write {name}")))?,
        );
        if self.is_exactly_once == Some(true) {
            return Ok(Arc::new(Transactional::new(
                kafka,
                encoder,
                format!("{}-{name}", self.transaction_prefix),
                counters,
            )));
        }
        let failures = Failures::default();
        let producer =
            Arc::new(self.producer(None, self.batch_bytes(), Arc::clone(&failures))?).into();
        Ok(Arc::new(Direct {
            kafka,
            encoder,
            producer,
            prober: Mutex::default(),
            failures,
            counters,
        }))
    }

    /// Fails if the topic is not there.
    pub(super) fn check_topic(&self) -> Result<()> {
        self.partitions(&self.consumer(None, &[])?, &self.topics[0]).map(drop)
    }
}

struct Direct {
    kafka: Kafka,
    encoder: Encoder,
    producer: Mutex<Arc<Producer>>,
    /// A producer that sends each message alone, to find the invalid one in a failed batch.
    prober: Mutex<Option<Producer>>,
    failures: Failures,
    counters: Arc<SinkCounters>,
}

impl Direct {
    /// A producer whose batches have at most this size.
    fn producer(&self, batch_bytes: usize) -> Result<Arc<Producer>> {
        let mut producer = self.producer.lock();
        if batch_bytes < producer.context().batch_bytes {
            *producer =
                Arc::new(self.kafka.producer(None, batch_bytes, Arc::clone(&self.failures))?);
        }
        Ok(Arc::clone(&producer))
    }

    fn send_alone(&self, failure: &Failure) -> Result<()> {
        let mut prober = self.prober.lock();
        let prober = match &mut *prober {
            Some(prober) => prober,
            none => none.insert(self.kafka.producer(None, ALONE, Arc::clone(&self.failures))?),
        };
        self.kafka.send(prober, failure.message(), &failure.ticket.held, 0)
    }

    /// Handles the refused messages, and resends those that failed only by sharing their batch.
    fn settle_failures(&self) -> Result<()> {
        let failures = std::mem::take(&mut *self.failures.lock());
        let outcome = failures.iter().try_for_each(|failure| match failure.verdict() {
            Verdict::Refused => {
                let problem = self.kafka.refusal(failure.message(), &failure.error);
                self.counters.check_skips(&problem).map(|()| self.counters.add_refused(&problem))
            }
            Verdict::Suspect => self.send_alone(failure),
            Verdict::Again(bytes) => {
                self.kafka.send(&*self.producer(bytes)?, failure.message(), &failure.ticket.held, 0)
            }
            Verdict::Trouble(error) => Err(self.kafka.unwritable(&error)),
        });
        if outcome.is_err() {
            // Put the failures back, so that no checkpoint treats them as delivered.
            self.failures.lock().extend(failures);
        }
        outcome
    }
}

impl Sink for Direct {
    fn open(&self, _: &Opening<'_>) -> Result<()> {
        self.kafka.check_topic().and_then(|()| self.encoder.open())
    }

    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Sender { sink: self, held: Arc::default() }))
    }
}

struct Sender {
    sink: Arc<Direct>,
    /// Each in-flight message of this epoch holds a clone.
    held: Arc<()>,
}

impl SinkWriter for Sender {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let (sink, mut encoded) = (&self.sink, Vec::new());
        sink.encoder.encode(&Columns::of(batch)?, &mut encoded)?;
        let producer = sink.producer(usize::MAX)?;
        messages(&encoded)
            .try_for_each(|message| sink.kafka.send(&producer, message, &self.held, 0))?;
        sink.settle_failures()
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        let (sink, mut held) = (Arc::clone(&self.sink), std::mem::take(&mut self.held));
        Ok(Some(Box::new(move || {
            let mut standstill = Standstill::default();
            while Arc::get_mut(&mut held).is_none() {
                sink.settle_failures()?;
                if standstill.is_hopeless(Arc::strong_count(&held)) {
                    return Err(sink.kafka.abandoned());
                }
                std::thread::sleep(POLL_INTERVAL);
            }
            Ok(None)
        })))
    }
}
