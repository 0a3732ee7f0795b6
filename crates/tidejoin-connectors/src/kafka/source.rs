//! Finds the partitions of topics, and where each starts and ends.
//!
//! The offsets that count are in our checkpoints. Those of the consumer group are only a place for
//! a new job to start, and for tools that show lag.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use tidejoin_operators::{Error, Result};
use tidejoin_runtime::{Connector, Cursor, Partition, Start};

use super::client::Reader;
use super::reader::{KafkaReader, gone};
use super::{Kafka, Position};
use crate::Decoder;
use crate::source::Place;

pub(super) struct Topics {
    pub kafka: Kafka,
    decoder: Arc<Decoder>,
    /// It asks questions, and reads nothing.
    pub control: Arc<Reader>,
}

impl Kafka {
    /// The topics as a source.
    pub fn source(&self, decoder: Arc<Decoder>) -> Result<Arc<dyn Connector>> {
        Ok(Arc::new(Topics {
            kafka: self.clone(),
            decoder,
            control: Arc::new(self.consumer(self.group())?),
        }))
    }

    /// librdkafka wants a group even of a consumer that joins none.
    pub(super) fn group(&self) -> &str {
        self.property("group.id").unwrap_or("tidejoin")
    }
}

/// The topic and the number in a partition's id.
fn parse(id: &str) -> (&str, i32) {
    id.rsplit_once('-')
        .map_or((id, 0), |(topic, number)| (topic, number.parse().unwrap_or_default()))
}

pub(super) fn list_of(
    topic: &str,
    number: i32,
    offset: i64,
) -> rdkafka::error::KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, number, Offset::Offset(offset)).map(|()| list)
}

/// The offset of the one partition in a list, if it has one.
pub(super) fn offset_in(list: &TopicPartitionList) -> rdkafka::error::KafkaResult<Option<i64>> {
    let elements = list.elements();
    elements.iter().try_for_each(|element| element.error())?;
    Ok(elements.first().and_then(|element| element.offset().to_raw()).filter(|offset| *offset >= 0))
}

impl Topics {
    /// The offset at a position, in a partition that has those from `low` to `high`.
    fn offset(
        &self,
        id: &str,
        position: &Position,
        (low, high): (i64, i64),
        is_start: bool,
    ) -> Result<i64> {
        let ((topic, number), Self { kafka, control, .. }) = (parse(id), self);
        match position {
            Position::Earliest => Ok(low),
            Position::Latest => Ok(high),
            Position::Timestamp(millis) => {
                let found = kafka.ask(control, |timeout| {
                    offset_in(
                        &control.offsets_for_times(list_of(topic, number, *millis)?, timeout)?,
                    )
                })?;
                Ok(found.unwrap_or(high))
            }
            Position::Offsets(offsets) => {
                let missing = || {
                    Error::invalid(format!(
                        "the specific offsets have none for {id}. Give one for every partition"
                    ))
                };
                offsets.get(&number).copied().ok_or_else(missing)
            }
            Position::Group => {
                let ask = |_| {
                    kafka.ask(control, |timeout| {
                        offset_in(&control.committed_offsets(list_of(topic, number, 0)?, timeout)?)
                    })
                };
                match (
                    kafka.property("group.id").map(ask).transpose()?.flatten(),
                    kafka.property("auto.offset.reset"),
                ) {
                    (Some(offset), _) => Ok(offset),
                    (None, Some("latest" | "largest" | "end")) if is_start => Ok(high),
                    (None, None | Some("earliest" | "smallest" | "beginning")) if is_start => {
                        Ok(low)
                    }
                    (None, _) => Err(Error::failed(format!(
                        "the consumer group has committed no offset for {id}. Choose another mode"
                    ))),
                }
            }
        }
    }
}

impl Connector for Topics {
    fn list(&self) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for topic in &self.kafka.topics {
            ids.extend(
                self.kafka
                    .partitions(&self.control, topic)?
                    .into_iter()
                    .map(|number| format!("{topic}-{number}")),
            );
        }
        Ok(ids)
    }

    /// A cursor has 1 more than the offset at which to end, or 0.
    fn partition(self: Arc<Self>, id: &str, rank: u32, start: Start) -> Result<Partition> {
        let ((topic, number), kafka) = (parse(id), &self.kafka);
        let range = kafka
            .ask(&self.control, |timeout| self.control.fetch_watermarks(topic, number, timeout))?;
        let next = match start {
            Start::First => self.offset(id, &kafka.start, range, true)?,
            Start::Found => range.0,
            Start::At(cursor) => cursor.offset.0 as i64,
        };
        if next < range.0 {
            return Err(gone(id, next, Some(range)));
        }
        let stored = start.cursor().and_then(|cursor| cursor.more[0].checked_sub(1));
        let end = kafka.end.as_ref().map(|end| {
            stored.map_or_else(|| self.offset(id, end, range, false), |end| Ok(end as i64))
        });
        let cursor = Cursor {
            more: [end.transpose()?.map_or(0, |end| end as u64 + 1), 0, 0],
            ..Cursor::at(next as u64)
        };
        let place = Arc::new(Place {
            decoder: Arc::clone(&self.decoder),
            name: id.into(),
            unit: "offset",
            rank,
        });
        let topic = topic.to_owned();
        let partition =
            Partition::new(id, move || KafkaReader::open(self, place, topic, number, cursor));
        Ok(Partition { is_live: true, cursor: Some(cursor), ..partition })
    }

    fn committed(&self, cursors: &[(&str, Cursor)]) {
        if self.kafka.property("group.id").is_none() || cursors.is_empty() {
            return;
        }
        let (mut list, control) = (TopicPartitionList::new(), Arc::clone(&self.control));
        let listed = cursors.iter().try_for_each(|(id, cursor)| {
            list.add_partition_offset(
                parse(id).0,
                parse(id).1,
                Offset::Offset(cursor.offset.0 as i64),
            )
        });
        // A commit takes no timeout, and must not hold up the job while the brokers are away.
        let (done, outcome) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            done.send(listed.and_then(|()| control.commit(&list, CommitMode::Sync)))
        });
        if let Ok(Err(error)) = outcome.recv_timeout(Duration::from_secs(2)) {
            tracing::warn!(
                "cannot commit offsets to the group {}, so the lag shown for it is stale: {error}",
                self.kafka.group()
            );
        }
    }
}
