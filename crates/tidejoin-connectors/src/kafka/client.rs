//! Creates librdkafka's clients, and turns their failures into errors that name the cause.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tidejoin_graph::check_stop;
use tidejoin_operators::{Error, Result};

use super::Kafka;

/// How long a job that is starting waits for its first answer.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a running job waits for the brokers to come back: five minutes, and time to reconnect.
pub(super) const OUTAGE: Duration = Duration::from_secs(330);
/// The longest wait between two checks of whether the job is stopping.
pub(super) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);

/// What to do when a topic that matched a pattern is gone.
pub(super) const WITHOUT_TOPIC: &str =
    "To go on without it, restart the job with 'scan.on-missing-offset' = 'skip'";

/// Records the errors that a client reports through callbacks.
#[derive(Default)]
pub(super) struct Context {
    /// Why the last connection failed, and whether that was a refusal.
    trouble: Mutex<Option<(String, bool)>>,
    has_been_answered: AtomicBool,
    denied: Mutex<Option<Error>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("kafka: {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, PartitionEOF, SSL};
        let code = error.rdkafka_error_code();
        if let Some(denied) = denial(&error) {
            *self.denied.lock() = Some(denied);
        }
        // A handshake that is cut short has the same code as one that is refused.
        let is_refusal = matches!(code, Some(Authentication | SSL)) && !reason.contains("Local: ");
        if !matches!(code, Some(AllBrokersDown | PartitionEOF)) {
            *self.trouble.lock() = Some((reason.into(), is_refusal));
        }
    }
}

impl ConsumerContext for Context {}

pub(super) type Reader = BaseConsumer<Context>;

/// A topic, and the number of a partition in it.
pub(super) type PartitionId = (String, i32);
pub(super) type Offsets = HashMap<PartitionId, i64>;

pub(super) fn list_of<'a>(
    offsets: impl IntoIterator<Item = (&'a PartitionId, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        list.add_partition(topic, *number).set_offset(offset)?;
    }
    Ok(list)
}

/// The offsets in an answer. A partition may have none.
pub(super) fn offsets_in(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert((element.topic().into(), element.partition()), offset);
        }
    }
    Ok(offsets)
}

/// Each partition's offset at its beginning, its end or a timestamp, in one request per broker.
pub(super) fn offsets_at(
    client: &Reader,
    partitions: &[PartitionId],
    at: Offset,
    timeout: Duration,
) -> KafkaResult<Offsets> {
    let offsets = offsets_in(
        &client.offsets_for_times(list_of(partitions.iter().map(|id| (id, at)))?, timeout)?,
    )?;
    match offsets.len() < partitions.len() && !matches!(at, Offset::Offset(_)) {
        true => Err(KafkaError::OffsetFetch(RDKafkaErrorCode::LeaderNotAvailable)),
        false => Ok(offsets),
    }
}

/// Whether OpenSSL would look for certificates in a folder that this machine does not have. A binary that was
/// built on another distribution does that.
fn lacks_certificates() -> bool {
    let folder = openssl::version::dir().split('"').nth(1).unwrap_or_default();
    !Path::new(folder).join("certs").exists()
        && ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none())
}

impl Kafka {
    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.properties.0.get(name).map(String::as_str)
    }

    /// A client with the user's properties, which override `defaults` but not `fixed`. The client
    /// joins no consumer group, so group settings are left out.
    pub(super) fn client<X: ClientContext, C: FromClientConfigAndContext<X>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
        context: X,
    ) -> Result<C> {
        let common = [
            ("client.id", "tidejoin"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "1000"),
        ];
        let given = self.properties.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let given = given.filter(|(name, _)| {
            !["group.id", "group.protocol", "group.remote.assignor"].contains(name)
        });
        let mut config = ClientConfig::new();
        if lacks_certificates() {
            for kind in ["ssl", "https"] {
                if self.property(&format!("{kind}.ca.pem")).is_none() {
                    config.set(format!("{kind}.ca.location"), "probe");
                }
            }
        }
        for (name, value) in
            common.iter().chain(defaults).copied().chain(given).chain(fixed.iter().copied())
        {
            config.set(name, value);
        }
        config.create_with_context(context).map_err(|error| match error {
            // Printing the whole error would show the value, which may be a secret.
            KafkaError::ClientConfig(_, problem, name, _) => Error::invalid(format!(
                "'properties.{name}': {problem}. The names and the values are those of librdkafka"
            )),
            other => Error::invalid(other),
        })
    }

    /// A consumer that never moves or commits an offset by itself.
    pub(super) fn consumer(&self, group: Option<&str>, tuning: &[(&str, &str)]) -> Result<Reader> {
        let defaults = [("isolation.level", "read_committed"), ("session.timeout.ms", "6000")];
        let mut fixed = vec![
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("allow.auto.create.topics", "false"),
        ];
        fixed.extend(group.map(|group| ("group.id", group)));
        self.client(&[&defaults, tuning].concat(), &fixed, Context::default())
    }

    pub(super) fn unreachable(&self, context: &Context, error: impl ToString) -> Error {
        let reason =
            context.trouble.lock().clone().map_or_else(|| error.to_string(), |(reason, _)| reason);
        let brokers = self.property("bootstrap.servers").unwrap_or_default();
        Error::failed(format!(
            "cannot reach Kafka at {brokers}: {reason}. Check that it runs, and the 'properties.*' of the table"
        ))
    }

    /// Retries a request until it is answered, it fails for good, or the job is stopping.
    pub(super) fn ask<T>(
        &self,
        control: &Reader,
        question: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let (start, context, mut timeout) = (Instant::now(), control.context(), ATTEMPT_TIMEOUT);
        loop {
            let answer = question(timeout);
            let denied = denied(control, answer.is_err());
            let is_refused =
                context.trouble.lock().as_ref().is_some_and(|(_, is_refusal)| *is_refusal);
            let patience =
                match context.has_been_answered.fetch_or(answer.is_ok(), Ordering::Relaxed) {
                    true => OUTAGE,
                    false if is_refused => Duration::ZERO,
                    false => REQUEST_TIMEOUT,
                };
            match answer {
                Ok(answer) => return Ok(answer),
                Err(error) if let Some(denied) = denial(&error) => return Err(denied),
                Err(KafkaError::MetadataFetch(_) | KafkaError::OffsetFetch(_))
                    if let Some(denied) =
                        denied.clone().filter(|_| start.elapsed() > 3 * ATTEMPT_TIMEOUT) =>
                {
                    return Err(denied);
                }
                Err(error) if start.elapsed() >= patience => {
                    return Err(self.unreachable(context, error));
                }
                Err(_) => check_stop()?,
            }
            std::thread::sleep(ATTEMPT_TIMEOUT / 10);
            timeout = (timeout + ATTEMPT_TIMEOUT / 4).min(2 * ATTEMPT_TIMEOUT);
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
            _ if self.pattern.is_some() => {
                Error::failed(format!("the topic '{topic}' has been deleted. {WITHOUT_TOPIC}"))
            }
            _ => {
                Error::failed(format!("there is no topic '{topic}'. Create it, or check its name"))
            }
        })?;
        numbers.sort_unstable();
        Ok(numbers)
    }
}

/// The error for a user who lacks an ACL.
pub(super) fn denial(error: &KafkaError) -> Option<Error> {
    use RDKafkaErrorCode::*;
    let code = match error {
        KafkaError::Transaction(error) => error.code(),
        other => other.rdkafka_error_code()?,
    };
    let needed = match code {
        TopicAuthorizationFailed => {
            "Read on a source's topic, Write on a sink's, and Read too if that is exactly once"
        }
        GroupAuthorizationFailed => {
            "Read on the consumer group, which for an exactly-once sink is named as its transactional id"
        }
        TransactionalIdAuthorizationFailed => {
            "Write on the transactional ids that start with 'sink.transactional-id-prefix'"
        }
        ClusterAuthorizationFailed => "IdempotentWrite on the cluster",
        _ => return None,
    };
    Some(Error::failed(format!("Kafka denies access ({error}). Grant the user {needed}")))
}

/// Polls a client's error reports, and returns the last one about a missing ACL. We need this
/// because librdkafka keeps retrying a group that it may not use, so the request only times out.
pub(super) fn denied(client: &Reader, has_failed: bool) -> Option<Error> {
    // A poll that does not wait ends at a line of the log, and those are queued ahead of the errors.
    let end = Instant::now() + Duration::from_millis(if has_failed { 10 } else { 0 });
    while let Some(report) = client.poll(end.saturating_duration_since(Instant::now())) {
        if let Some(denied) = report.err().as_ref().and_then(denial) {
            *client.context().denied.lock() = Some(denied);
        }
    }
    client.context().denied.lock().clone()
}
