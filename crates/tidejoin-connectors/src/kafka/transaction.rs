//! Writes to a topic exactly once.
//!
//! librdkafka cannot resume a transaction, so an epoch's messages go into the checkpoint, and are
//! sent only after it is committed. The same transaction records the checkpoint's number, as the
//! offset of a consumer group of the sink's own. A start fences the old producer, reads that
//! number, and sends the last checkpoint's messages if it is behind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;
use tidejoin_columnar::Columns;
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Opening, Receipt, Seal, Sink, SinkWriter};

use super::Kafka;
use super::client::{OUTAGE, PATIENCE, Reader};
use super::encode::Encoder;
use super::sink::Producer;
use super::source::{list_of, offset_in};

/// A writer that holds this much asks for a checkpoint.
const EPOCH_BYTES: usize = 16 << 20;

struct Session {
    id: String,
    producer: Producer,
    /// In the group that records the progress.
    group: Reader,
    /// The last checkpoint that has been sent, once the producer is ready.
    sent: Option<u64>,
}

pub(super) struct Transactional {
    kafka: Kafka,
    encoder: Encoder,
    name: String,
    session: Mutex<Option<Session>>,
}

impl Transactional {
    pub fn new(kafka: Kafka, encoder: Encoder, name: String) -> Self {
        Self { kafka, encoder, name, session: Mutex::default() }
    }

    fn session(&self, id: String) -> Result<Session> {
        let producer = self.kafka.producer(&[("transactional.id", &id)])?;
        let mut committed = self.kafka.clone();
        committed.properties.0.remove("isolation.level");
        Ok(Session { group: committed.consumer(&id)?, id, producer, sent: None })
    }

    fn try_to_send(
        &self,
        session: &mut Session,
        checkpoint: u64,
        receipts: &[Receipt],
    ) -> KafkaResult<()> {
        let (Session { producer, group, .. }, progress) =
            (&*session, list_of(&self.kafka.topics[0], 0, checkpoint as i64)?);
        let sent = match session.sent {
            Some(sent) => sent,
            None => {
                // This also ends whatever transaction the last producer had open.
                producer.init_transactions(PATIENCE)?;
                offset_in(&group.committed_offsets(progress.clone(), PATIENCE)?)?
                    .unwrap_or_default() as u64
            }
        };
        if sent < checkpoint && !receipts.is_empty() {
            producer.begin_transaction()?;
            let held = Arc::default();
            receipts.iter().try_for_each(|encoded| self.kafka.send(producer, encoded, &held))?;
            let metadata =
                group.group_metadata().ok_or(KafkaError::Global(RDKafkaErrorCode::UnknownGroup))?;
            producer.send_offsets_to_transaction(&progress, &metadata, PATIENCE)?;
            producer.commit_transaction(OUTAGE)?;
        }
        session.sent = Some(sent.max(checkpoint));
        Ok(())
    }
}

/// Whether the brokers would refuse the same again, or another run has taken over.
fn is_final(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    let refusals = [
        MessageSizeTooLarge,
        InvalidRecord,
        InvalidTimestamp,
        TopicAuthorizationFailed,
        GroupAuthorizationFailed,
        Fatal,
        Fenced,
    ];
    matches!(error, KafkaError::Transaction(error) if error.is_fatal())
        || error.rdkafka_error_code().is_some_and(|code| refusals.contains(&code))
}

impl Sink for Transactional {
    fn is_central(&self) -> bool {
        true
    }

    fn open(&self, opening: &Opening<'_>) -> Result<()> {
        if !opening.is_durable {
            return Err(Error::invalid(
                "'sink.delivery-guarantee' = 'exactly-once' needs --state, where the rows wait for their transaction",
            ));
        }
        self.kafka.check_topic()?;
        *self.session.lock() = Some(self.session(format!("{}-{}", self.name, opening.job))?);
        self.publish(opening.checkpoint, &opening.receipts)
    }

    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Holder { sink: self, encoded: Vec::new() }))
    }

    fn publish(&self, checkpoint: u64, receipts: &[Receipt]) -> Result<()> {
        let (mut session, start) = (self.session.lock(), Instant::now());
        while let Some(current) = &mut *session
            && let Err(error) = self.try_to_send(current, checkpoint, receipts)
        {
            if is_final(&error) || start.elapsed() > OUTAGE {
                return Err(self.kafka.unwritable(error));
            }
            tracing::warn!("{}. Trying again", self.kafka.unwritable(error));
            std::thread::sleep(Duration::from_secs(1));
            // Whether that transaction went through is found out as after a crash.
            *current = self.session(current.id.clone())?;
        }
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
