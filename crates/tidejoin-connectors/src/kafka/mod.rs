//! Kafka topics as sources and sinks. Their options are known to every build, so that any can plan
//! and explain a job; only the clients need the feature `kafka`.

#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod decode;
#[cfg(feature = "kafka")]
mod delivery;
#[cfg(feature = "kafka")]
mod encode;
#[cfg(feature = "kafka")]
mod fetcher;
mod message_format;
#[cfg(feature = "kafka")]
mod message_reader;
#[cfg(feature = "kafka")]
mod native;
#[cfg(feature = "kafka")]
mod reader;
#[cfg(feature = "kafka")]
mod registry;
#[cfg(feature = "kafka")]
mod sink;
#[cfg(feature = "kafka")]
mod source;
#[cfg(feature = "kafka")]
mod transaction;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub use message_format::{MessageFormat, Registry};

/// A table on Kafka.
#[derive(Clone, Debug, Default)]
pub struct Kafka {
    /// The topics to read, or the one to write.
    pub topics: Vec<String>,
    /// If there are no `topics`, what the whole name of each topic to read matches.
    pub pattern: Option<regex::Regex>,
    /// The settings passed to librdkafka.
    pub properties: Properties,
    /// Where a new job starts.
    pub start: Position,
    /// Where reading ends, if anywhere.
    pub end: Option<Position>,
    /// Whether to skip offsets that no longer exist, instead of failing.
    pub skips_missing: bool,
    /// Whether the job keeps state, which a start in the middle of the topic would lack.
    pub feeds_state: bool,
    /// How long a partition may be quiet before it counts as idle.
    pub idle_timeout: Option<Duration>,
    /// Whether a message is the latest row of its key, and one with no value deletes that.
    pub is_upsert: bool,
    /// How a key is written.
    pub key_format: MessageFormat,
    /// How a value is written.
    pub value_format: MessageFormat,
    /// What the names of the key's columns have before those of its fields.
    pub key_prefix: String,
    /// The columns of a message's key, in order.
    pub key_columns: Vec<String>,
    /// The columns of a message's value, in order.
    pub value_columns: Vec<String>,
    /// The columns of the key and the value, as the table declares them.
    pub declared: Vec<arrow::datatypes::Field>,
    /// The columns that hold a message's metadata.
    pub metadata: Vec<(String, Metadata)>,
    /// What makes an instant of a `timestamp` that is written from a wall time.
    pub clock: tidejoin_formats::Clock,
    /// Whether a sink is exactly once, if the table says.
    pub is_exactly_once: Option<bool>,
    /// The prefix of the transactional id of such a sink.
    pub transaction_prefix: String,
}

impl Kafka {
    /// What messages call its topics.
    pub fn topic_names(&self) -> String {
        self.pattern.as_ref().map_or_else(
            || self.topics.join(" and "),
            |pattern| format!("the topics that match {pattern}"),
        )
    }

    /// The name of the key's field for a column.
    pub fn key_field<'a>(&self, column: &'a str) -> &'a str {
        column.get(self.key_prefix.len()..).unwrap_or(column)
    }
}

/// Settings of librdkafka. The values may be secrets, so `Debug` prints only the names.
#[derive(Clone, Default)]
pub struct Properties(pub BTreeMap<String, String>);

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

/// A position in each partition.
#[derive(Clone, Debug, Default)]
pub enum Position {
    /// The first message that is still there.
    Earliest,
    /// The end, as it is when the job first starts.
    Latest,
    /// What the consumer group has committed.
    #[default]
    Group,
    /// The first message with this timestamp, in milliseconds, or a later one.
    Timestamp(i64),
    /// An offset for each partition.
    Offsets(BTreeMap<i32, i64>),
}

/// A piece of a message's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metadata {
    /// The topic's name.
    Topic,
    /// The partition's number.
    Partition,
    /// The message's offset.
    Offset,
    /// When the message was created, or appended to the log.
    Timestamp,
    /// Whether the timestamp is the time of creation or of appending.
    TimestampType,
    /// The headers, of which the last of each name counts.
    Headers,
}

#[cfg(not(feature = "kafka"))]
mod absent {
    use std::sync::Arc;

    use arrow::datatypes::SchemaRef;
    use tidejoin_graph::{Connector, Sink, SinkCounters};
    use tidejoin_operators::{Error, Result};

    use tidejoin_formats::{Decoder, Format};

    const ABSENT: &str = "this build has no Kafka. Build it with the feature kafka";

    impl super::Kafka {
        /// Fails, since this build has no Kafka.
        pub fn source(&self, _: Arc<Decoder>) -> Result<Arc<dyn Connector>> {
            Err(Error::invalid(ABSENT))
        }

        /// Fails, since this build has no Kafka.
        pub fn registered_columns(&self, _: bool) -> Result<Option<Vec<arrow::datatypes::Field>>> {
            Err(Error::invalid(ABSENT))
        }

        /// Fails, since this build has no Kafka.
        pub fn sink(
            &self,
            _: &str,
            _: Format,
            _: SchemaRef,
            _: Arc<SinkCounters>,
        ) -> Result<Arc<dyn Sink>> {
            Err(Error::invalid(ABSENT))
        }
    }
}
