//! Makes librdkafka's clients, and turns what goes wrong with them into errors that name it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use tidejoin_operators::{Error, Result};

use super::Kafka;

/// How long a question may go unanswered.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);
/// How long a running job waits for the brokers to come back.
pub(super) const OUTAGE: Duration = Duration::from_secs(300);

/// Keeps what a client reports on the side.
#[derive(Default)]
pub(super) struct Context {
    /// Why the last connection failed, and whether trying again is of no use.
    trouble: Mutex<Option<(String, bool)>>,
    /// Why the first message that was given up could not be delivered.
    pub undelivered: Mutex<Option<KafkaError>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("kafka: {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, PartitionEOF, SSL};
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(AllBrokersDown | PartitionEOF)) {
            *self.trouble.lock() =
                Some((reason.into(), matches!(code, Some(Authentication | SSL))));
        }
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    /// A message holds one of these until it is delivered or given up.
    type DeliveryOpaque = Arc<()>;

    fn delivery(&self, result: &DeliveryResult<'_>, _held: Arc<()>) {
        if let Err((error, _)) = result {
            self.undelivered.lock().get_or_insert_with(|| error.clone());
        }
    }
}

pub(super) type Reader = BaseConsumer<Context>;

impl Kafka {
    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.properties.0.get(name).map(String::as_str)
    }

    /// A client with the user's properties, which override `defaults` but not `fixed`.
    pub(super) fn client<C: FromClientConfigAndContext<Context>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<C> {
        let common = [
            ("client.id", "tidejoin"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "1000"),
        ];
        let given = self.properties.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        for (name, value) in
            common.iter().chain(defaults).copied().chain(given).chain(fixed.iter().copied())
        {
            config.set(name, value);
        }
        config.create_with_context(Context::default()).map_err(|error| match error {
            // The error as a whole would show the value.
            KafkaError::ClientConfig(_, problem, name, _) => Error::invalid(format!(
                "'properties.{name}': {problem}. The names and the values are those of librdkafka"
            )),
            other => Error::invalid(other),
        })
    }

    /// A consumer that never moves or commits an offset by itself.
    pub(super) fn consumer(&self, group: &str) -> Result<Reader> {
        let defaults = [
            ("isolation.level", "read_committed"),
            ("queued.max.messages.kbytes", "4096"),
            ("fetch.queue.backoff.ms", "5"),
            ("session.timeout.ms", "6000"),
        ];
        let fixed = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("allow.auto.create.topics", "false"),
        ];
        self.client(&defaults, &fixed)
    }

    pub(super) fn unreachable(&self, context: &Context, error: impl ToString) -> Error {
        let reason =
            context.trouble.lock().clone().map_or_else(|| error.to_string(), |(reason, _)| reason);
        let brokers = self.property("bootstrap.servers").unwrap_or_default();
        Error::failed(format!(
            "cannot reach Kafka at {brokers}: {reason}. Check that it runs, and the 'properties.*' of the table"
        ))
    }

    /// Asks until there is an answer, or no hope of one. `control` must have no partitions.
    pub(super) fn ask<T>(
        &self,
        control: &Reader,
        question: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let (start, mut timeout) = (Instant::now(), Duration::from_secs(1));
        loop {
            let answer = question(timeout);
            // Only polling brings in the reports of trouble.
            while control.poll(Duration::ZERO).is_some() {}
            let is_hopeless =
                control.context().trouble.lock().as_ref().is_some_and(|(_, is_final)| *is_final);
            match answer {
                Ok(answer) => return Ok(answer),
                Err(error) if is_hopeless || start.elapsed() >= PATIENCE => {
                    return Err(self.unreachable(control.context(), error));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
            timeout = (2 * timeout).min(PATIENCE.saturating_sub(start.elapsed()));
        }
    }

    /// The numbers of a topic's partitions, in order.
    pub(super) fn partitions(&self, control: &Reader, topic: &str) -> Result<Vec<i32>> {
        use RDKafkaErrorCode::{InvalidTopic, TopicAuthorizationFailed, UnknownTopicOrPartition};
        let found = self.ask(control, |timeout| {
            let metadata = control.fetch_metadata(Some(topic), timeout)?;
            match metadata
                .topics()
                .iter()
                .find_map(|topic| topic.error())
                .map(RDKafkaErrorCode::from)
            {
                Some(
                    code @ (UnknownTopicOrPartition | InvalidTopic | TopicAuthorizationFailed),
                ) => Ok(Err(code)),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
                None => Ok(Ok(metadata
                    .topics()
                    .iter()
                    .flat_map(|topic| topic.partitions())
                    .map(|partition| partition.id())
                    .collect())),
            }
        })?;
        let mut numbers: Vec<_> = found.map_err(|code| match code {
            TopicAuthorizationFailed => Error::failed(format!(
                "access to the topic '{topic}' is denied. Grant it, or change the user"
            )),
            _ => {
                Error::failed(format!("there is no topic '{topic}'. Create it, or check its name"))
            }
        })?;
        numbers.sort_unstable();
        Ok(numbers)
    }
}
