//! Writes to a topic exactly once.
//!
//! librdkafka cannot resume a transaction, so an epoch's messages go into the checkpoint, and are
//! sent only after it is committed. The same transaction records the checkpoint's number, as the
//! offset of a consumer group of the sink's own. Each start fences the old producer, reads that
//! number, and sends the last checkpoint's messages if the number is behind.
//!
//! Each process has its own transactional id and group. Messages only ever go out under the id of the
//! process that encoded them, even if a restart with fewer processes leaves them to another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{Producer as _, PurgeConfig};
use tidejoin_columnar::Columns;
use tidejoin_graph::{
    Opening, Receipt, Seal, Sink, SinkCounters, SinkWriter, is_stopping, wall_time,
};
use tidejoin_operators::{Batch, Error, Result};

use super::Kafka;
use super::client::{
    ATTEMPT_TIMEOUT, OUTAGE, REQUEST_TIMEOUT, Reader, denial, denied, list_of, offsets_in,
};
use super::delivery::{ALONE, Failure, POLL_INTERVAL, Producer, STOP_TIMEOUT, Standstill, Verdict};
use super::encode::{Encoded, Encoder, messages};
use crate::sink::check_not_ahead;

/// A writer that holds this much asks for a checkpoint.
const EPOCH_BYTES: usize = 16 << 20;

struct Session {
    id: String,
    producer: Arc<Producer>,
    /// A consumer in the group that records the last checkpoint sent.
    group: Arc<Reader>,
    /// The last checkpoint that has been sent, once the producer is ready.
    sent: Option<u64>,
}

/// Why a transaction did not go through.
enum Setback {
    Kafka(KafkaError),
    /// Some messages were found to be refused, suspect or in need of smaller batches.
    Messages,
    Final(Error),
}

impl From<KafkaError> for Setback {
    fn from(error: KafkaError) -> Self {
        Self::Kafka(error)
    }
}

/// A checkpoint's messages, and what is known about their failures, by message index.
struct Shipment<'a> {
    messages: Vec<Encoded<'a>>,
    refused: BTreeMap<usize, Error>,
    /// The messages of an invalid batch. Each is tried alone, in a transaction that is never
    /// committed.
    suspects: Vec<usize>,
    batch_bytes: usize,
}

/// Whether the brokers, having refused one message, would refuse another for the same reason. Each
/// refusal costs a transaction, and often thousands of rows have the same fault.
fn is_as_bad(other: Encoded<'_>, refused: &Failure, now: i64) -> bool {
    match (refused.error.rdkafka_error_code(), other.timestamp.zip(refused.message().timestamp)) {
        (Some(RDKafkaErrorCode::InvalidTimestamp), Some((other, own))) => {
            if own > now {
                other >= own
            } else {
                other <= own
            }
        }
        (Some(RDKafkaErrorCode::InvalidRecord), _) => {
            other.key.is_none() && refused.message().key.is_none()
        }
        _ => false,
    }
}

pub(super) struct Transactional {
    kafka: Kafka,
    encoder: Encoder,
    name: String,
    counters: Arc<SinkCounters>,
    session: Mutex<Option<Session>>,
}

impl Transactional {
    pub fn new(kafka: Kafka, encoder: Encoder, name: String, counters: Arc<SinkCounters>) -> Self {
        Self { kafka, encoder, name, counters, session: Mutex::default() }
    }

    fn session(&self, id: String, batch_bytes: usize) -> Result<Session> {
        let producer = self.kafka.producer(Some(&id), batch_bytes, Arc::default())?.into();
        let mut committed = self.kafka.clone();
        committed.properties.0.remove("isolation.level");
        Ok(Session { group: committed.consumer(Some(&id), &[])?.into(), id, producer, sent: None })
    }

    /// Runs a producer call on its own thread, since the call cannot be interrupted and may hang
    /// forever despite its timeout.
    fn step<T: Send + 'static>(
        &self,
        session: &Session,
        call: impl FnOnce(&Producer, &Reader) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T, Setback> {
        let (producer, group, start) =
            (Arc::clone(&session.producer), Arc::clone(&session.group), Instant::now());
        let (done, outcome) = std::sync::mpsc::channel();
        let thread =
            std::thread::Builder::new().spawn(move || drop(done.send(call(&producer, &group))));
        thread.map_err(|error| Setback::Final(Error::failed(error)))?;
        while start.elapsed() < REQUEST_TIMEOUT + ATTEMPT_TIMEOUT {
            match outcome.recv_timeout(ATTEMPT_TIMEOUT / 10) {
                Ok(outcome) => return Ok(outcome?),
                Err(_) if is_stopping() && start.elapsed() > STOP_TIMEOUT => {
                    return Err(Setback::Final(self.kafka.abandoned()));
                }
                Err(_) => denied(&session.group, true)
                    .map_or(Ok(()), |denied| Err(Setback::Final(denied)))?,
            }
        }
        Err(KafkaError::Global(RDKafkaErrorCode::OperationTimedOut).into())
    }

    /// Sends the suspects, or else all the messages that are not refused. Returns those that
    /// failed.
    fn deliver(&self, producer: &Producer, shipment: &Shipment<'_>) -> Result<Vec<Failure>> {
        let (held, mut standstill, mut failures) =
            (Arc::default(), Standstill::default(), Vec::new());
        let all = (0..shipment.messages.len()).filter(|number| {
            shipment.suspects.is_empty() && !shipment.refused.contains_key(number)
        });
        for number in all.chain(shipment.suspects.iter().copied()) {
            self.kafka.send(producer, shipment.messages[number], &held, number)?;
        }
        while Arc::strong_count(&held) > 1 + failures.len() {
            if standstill.is_hopeless(Arc::strong_count(&held)) {
                return Err(self.kafka.abandoned());
            }
            std::thread::sleep(POLL_INTERVAL);
            failures.append(&mut producer.context().failures.lock());
            if !failures.is_empty() {
                // A batch that was sent just behind a refused one would wait until the transaction times out.
                producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
            }
        }
        Ok(failures)
    }

    /// Updates `shipment` with what the failures reveal about its messages.
    fn judge(&self, failures: &[Failure], shipment: &mut Shipment<'_>) -> Result<Setback> {
        let (known, now) =
            ((shipment.refused.len(), shipment.batch_bytes), wall_time().0 / 1_000_000);
        let mut trouble = KafkaError::MessageProduction(RDKafkaErrorCode::PurgeQueue);
        shipment.suspects.clear();
        for failure in failures {
            match failure.verdict() {
                Verdict::Refused if shipment.refused.contains_key(&failure.ticket.number) => {}
                Verdict::Refused => {
                    self.counters
                        .check_skips(&self.kafka.refusal(failure.message(), &failure.error))?;
                    let all = shipment.messages.iter().copied().enumerate();
                    let alike = all.filter(|(number, other)| {
                        *number == failure.ticket.number || is_as_bad(*other, failure, now)
                    });
                    shipment.refused.extend(alike.map(|(number, other)| {
                        (number, self.kafka.refusal(other, &failure.error))
                    }));
                }
                Verdict::Suspect => shipment.suspects.push(failure.ticket.number),
                Verdict::Again(bytes) if bytes > ALONE => {
                    shipment.batch_bytes = shipment.batch_bytes.min(bytes)
                }
                Verdict::Again(_) => {}
                Verdict::Trouble(error) => trouble = error,
            }
        }
        shipment.suspects.sort_by_key(|number| {
            shipment.messages[*number].timestamp.map(|own| own.abs_diff(now))
        });
        let has_learnt = (shipment.refused.len(), shipment.batch_bytes) != known
            || !shipment.suspects.is_empty();
        Ok(if has_learnt { Setback::Messages } else { Setback::Kafka(trouble) })
    }

    fn try_to_send(
        &self,
        session: &mut Session,
        checkpoint: u64,
        shipment: &mut Shipment<'_>,
    ) -> Result<(), Setback> {
        let (Session { producer, .. }, first) = (&*session, (self.kafka.topics[0].clone(), 0));
        let progress = list_of([(&first, Offset::Offset(checkpoint as i64))])?;
        let sent = match session.sent {
            Some(sent) => sent,
            None => {
                // This also ends whatever transaction the last producer had open.
                let asked = progress.clone();
                self.step(session, |producer, _| producer.init_transactions(REQUEST_TIMEOUT))?;
                let found = self.step(session, |_, group| {
                    offsets_in(&group.committed_offsets(asked, REQUEST_TIMEOUT)?)
                })?;
                let sent = found.get(&first).map_or(0, |sent| *sent as u64);
                check_not_ahead(sent, checkpoint).map_err(|error| {
                    Setback::Final(error.at(format_args!("cannot write to the topic {}", first.0)))
                })?;
                sent
            }
        };
        if sent < checkpoint && !shipment.messages.is_empty() {
            producer.begin_transaction()?;
            let failures = self.deliver(producer, shipment).map_err(Setback::Final)?;
            let has_failed = !failures.is_empty() || !shipment.suspects.is_empty();
            let setback =
                has_failed.then(|| self.judge(&failures, shipment).unwrap_or_else(Setback::Final));
            if let Some(setback @ (Setback::Final(_) | Setback::Messages)) = setback {
                return Err(setback);
            }
            // If the messages were only purged, this call returns the underlying error.
            self.step(session, move |producer, group| {
                let metadata = group
                    .group_metadata()
                    .ok_or(KafkaError::Global(RDKafkaErrorCode::UnknownGroup))?;
                producer.send_offsets_to_transaction(&progress, &metadata, REQUEST_TIMEOUT)
            })?;
            setback.map_or(Ok(()), Err)?;
            self.step(session, |producer, _| producer.commit_transaction(REQUEST_TIMEOUT))?;
        }
        session.sent = Some(sent.max(checkpoint));
        Ok(())
    }
}

/// Whether a new producer would get the same error.
fn is_final(error: &KafkaError) -> bool {
    let is_misfit = |code| {
        matches!(
            code,
            RDKafkaErrorCode::InvalidTransactionTimeout | RDKafkaErrorCode::UnsupportedFeature
        )
    };
    denial(error).is_some()
        || matches!(error, KafkaError::Transaction(error) if is_misfit(error.code()))
}

impl Sink for Transactional {
    fn open(&self, opening: &Opening<'_>) -> Result<()> {
        if !opening.is_durable {
            return Err(Error::invalid(
                "'sink.delivery-guarantee' = 'exactly-once' needs --state, where the rows wait for their transaction",
            ));
        }
        self.kafka.check_topic().and_then(|()| self.encoder.open())?;
        let Opening { job, process, processes, checkpoint, .. } = *opening;
        let adopted = opening.issuers.iter().copied();
        let adopted =
            adopted.filter(|issuer| *issuer >= processes && issuer % processes == process);
        // This process comes last, so that its session stays.
        for issuer in adopted.chain([process]) {
            let id = match issuer {
                0 => format!("{}-{job}", self.name),
                _ => format!("{}-{job}-{issuer}", self.name),
            };
            *self.session.lock() = Some(self.session(id, self.kafka.batch_bytes())?);
            self.publish(checkpoint, &(opening.receipts_of)(issuer)?)?;
        }
        Ok(())
    }

    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Holder { sink: self, encoded: Vec::new() }))
    }

    fn publish(&self, checkpoint: u64, receipts: &[Receipt]) -> Result<()> {
        let mut session = self.session.lock();
        let mut shipment = Shipment {
            messages: receipts.iter().flat_map(|encoded| messages(encoded)).collect(),
            refused: BTreeMap::new(),
            suspects: Vec::new(),
            batch_bytes: session
                .as_ref()
                .map_or(0, |session| session.producer.context().batch_bytes),
        };
        let (mut start, mut has_warned) = (Instant::now(), false);
        while let Some(current) = &mut *session
            && let Err(setback) = self.try_to_send(current, checkpoint, &mut shipment)
        {
            match setback {
                Setback::Final(error) => return Err(error),
                Setback::Kafka(error) if is_final(&error) || start.elapsed() > OUTAGE => {
                    return Err(self.kafka.unwritable(&error));
                }
                _ if is_stopping() && start.elapsed() > STOP_TIMEOUT => {
                    return Err(self.kafka.abandoned());
                }
                Setback::Messages => start = Instant::now(),
                Setback::Kafka(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        let (problem, minutes) =
                            (self.kafka.unwritable(&error), OUTAGE.as_secs() / 60);
                        tracing::warn!("{problem}. Trying again for {minutes} minutes");
                    }
                    std::thread::sleep(ATTEMPT_TIMEOUT / 2);
                }
            }
            let batch_bytes =
                if shipment.suspects.is_empty() { shipment.batch_bytes } else { ALONE };
            // A new session finds out whether that transaction committed, as it would after a
            // crash.
            *current = self.session(current.id.clone(), batch_bytes)?;
        }
        shipment.refused.values().for_each(|problem| self.counters.add_refused(problem));
        Ok(())
    }
}

struct Holder {
    sink: Arc<Transactional>,
    encoded: Vec<u8>,
}

impl SinkWriter for Holder {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.sink.encoder.encode(&Columns::of(batch)?, &mut self.encoded)
    }

    fn is_full(&self) -> bool {
        self.encoded.len() >= EPOCH_BYTES
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        let encoded = std::mem::take(&mut self.encoded);
        Ok((!encoded.is_empty()).then(|| Box::new(|| Ok(Some(encoded))) as Seal))
    }
}
