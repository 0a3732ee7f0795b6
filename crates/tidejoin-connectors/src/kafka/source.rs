//! Finds the partitions of topics, and where each starts and ends.
//!
//! The authoritative offsets are those in our checkpoints. The consumer group's offsets serve only
//! as a starting point for a new job, and for tools that show lag.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use tidejoin_formats::Decoder;
use tidejoin_graph::{Connector, Cursor, PROCESS_LOG, Partition, Start, Waiting, Wanted};
use tidejoin_operators::{Error, Result};
use tracing::warn;

use super::client::{
    ATTEMPT_TIMEOUT, Offsets, PartitionId, Reader, denied, list_of, offsets_at, offsets_in,
};
use super::decode::TableReader;
use super::fetcher::Fetcher;
use super::native::{TopicId, topic_id};
use super::reader::KafkaReader;
use super::{Kafka, Position};
use crate::source::PartitionInfo;

pub(super) struct Topics {
    pub kafka: Kafka,
    pub table: TableReader,
    decoder: Arc<Decoder>,
    /// A client for metadata and offset requests. It reads no messages.
    control: Arc<Reader>,
    /// The shared fetcher, which lives as long as any reader does.
    fetcher: Mutex<Weak<Fetcher>>,
    /// Held by the thread that commits offsets to the group.
    committing: Arc<()>,
}

/// How far a partition has been read.
#[derive(Clone, Copy)]
pub(super) struct KafkaPosition {
    pub next: u64,
    pub end: Option<u64>,
    topic: TopicId,
}

/// A cursor is four numbers: the next offset, the end offset plus 1 (or 0 for none), and the two
/// halves of the topic's id.
impl From<KafkaPosition> for Cursor {
    fn from(KafkaPosition { next, end, topic }: KafkaPosition) -> Self {
        Self::new([next, end.map_or(0, |end| end + 1), topic[0], topic[1]])
    }
}

impl From<[u64; 4]> for KafkaPosition {
    fn from([next, end, topic @ ..]: [u64; 4]) -> Self {
        Self { next, end: end.checked_sub(1), topic }
    }
}

impl KafkaPosition {
    pub fn has_finished(&self) -> bool {
        self.end.is_some_and(|end| self.next >= end)
    }

    pub fn is_of_other_than(&self, topic: TopicId) -> bool {
        self.topic != topic && ![self.topic, topic].contains(&TopicId::default())
    }
}

/// The offsets that a partition currently holds, and the id of its topic.
#[derive(Clone, Copy)]
pub(super) struct Range {
    low: u64,
    high: u64,
    topic: TopicId,
}

impl Kafka {
    /// The topics as a source.
    pub fn source(&self, decoder: Arc<Decoder>) -> Result<Arc<dyn Connector>> {
        let control = Arc::new(self.consumer(self.property("group.id"), &[])?);
        let (fetcher, committing) = Default::default();
        let table = TableReader::new(self, Arc::clone(&decoder))?;
        Ok(Arc::new(Topics { kafka: self.clone(), table, decoder, control, fetcher, committing }))
    }
}

fn parse(id: &str) -> PartitionId {
    let (topic, number) = id.rsplit_once('-').unwrap_or((id, ""));
    (topic.into(), number.parse().unwrap_or_default())
}

impl Topics {
    fn offsets_at(&self, partitions: &[PartitionId], at: Offset) -> Result<Offsets> {
        self.kafka.ask(&self.control, |timeout| offsets_at(&self.control, partitions, at, timeout))
    }

    /// The first offset of each partition from a time on, or else its end. A client that reads only committed
    /// messages would not look past an open transaction.
    fn offsets_from_time(&self, partitions: &[PartitionId], millis: i64) -> Result<Offsets> {
        let mut kafka = self.kafka.clone();
        kafka.properties.0.insert("isolation.level".into(), "read_uncommitted".into());
        let client = kafka.consumer(None, &[])?;
        let ask = |at| kafka.ask(&client, |timeout| offsets_at(&client, partitions, at, timeout));
        let mut offsets = ask(Offset::End)?;
        offsets.extend(ask(Offset::Offset(millis))?);
        Ok(offsets)
    }

    pub fn ranges(&self, partitions: &[PartitionId]) -> Result<Vec<Range>> {
        let mut topics = HashMap::new();
        for topic in BTreeSet::from_iter(partitions.iter().map(|(topic, _)| topic)) {
            self.kafka.partitions(&self.control, topic)?;
            topics.insert(
                topic,
                self.kafka.ask(&self.control, |timeout| topic_id(&self.control, topic, timeout))?,
            );
        }
        let (low, high) = (
            self.offsets_at(partitions, Offset::Beginning)?,
            self.offsets_at(partitions, Offset::End)?,
        );
        let range = |id: &PartitionId| Range {
            low: low[id] as u64,
            high: high[id] as u64,
            topic: topics.get(&id.0).copied().unwrap_or_default(),
        };
        Ok(partitions.iter().map(range).collect())
    }

    /// Moves `at` into the partition's current range, and returns how many offsets were skipped.
    pub fn fit(
        &self,
        name: &str,
        at: &mut KafkaPosition,
        Range { low, high, topic }: Range,
    ) -> Result<u64> {
        let (next, is_new) = (at.next, at.is_of_other_than(topic));
        let was_cut = next > high && at.topic == topic;
        let (cause, resumed) = match (is_new, next < low) {
            (true, _) => ("The topic was deleted and made anew", low),
            (_, true) => ("Retention has removed messages that were not read", low),
            _ if was_cut => ("The partition has been cut short", high),
            _ if next > high => ("The topic was cut short or made anew", low),
            _ => {
                at.topic = topic;
                return Ok(0);
            }
        };
        let problem =
            format!("offset {next} is not in {name}, which now goes from {low} to {high}. {cause}");
        if !self.kafka.skips_missing {
            return Err(Error::failed(format!(
                "{problem}. To go on from offset {resumed} and keep the state, give the table 'scan.on-missing-offset' = 'skip'"
            )));
        }
        warn!(target: PROCESS_LOG, "{problem}. Going on from offset {resumed}");
        *at = KafkaPosition {
            next: resumed,
            end: at.end.map(|end| if is_new { high } else { end.min(high) }),
            topic,
        };
        Ok(if is_new { low } else { resumed.saturating_sub(next) })
    }

    /// The offsets of these partitions at a position.
    fn offsets(
        &self,
        partitions: &[PartitionId],
        ranges: &[Range],
        position: &Position,
        is_start: bool,
    ) -> Result<Vec<u64>> {
        let Self { kafka, control, .. } = self;
        let found = match position {
            Position::Timestamp(millis) => self.offsets_from_time(partitions, *millis)?,
            Position::Group if kafka.property("group.id").is_some() => {
                kafka.ask(control, |timeout| {
                    let asked = list_of(partitions.iter().map(|id| (id, Offset::Invalid)))?;
                    offsets_in(&control.committed_offsets(asked, timeout)?)
                })?
            }
            _ => Offsets::new(),
        };
        let offset =
            |(id, range): (&PartitionId, &Range)| {
                match (
            position,
            kafka.property("auto.offset.reset"),
        ) {
            _ if let Some(offset) = found.get(id) => Ok(*offset as u64),
            (Position::Earliest, _) => Ok(range.low),
            (Position::Latest | Position::Timestamp(_), _) => Ok(range.high),
            (Position::Offsets(offsets), _) => {
                offsets.get(&id.1).map(|offset| *offset as u64).ok_or_else(|| {
                    Error::invalid(format!(
                        "the specific offsets have none for {}-{}. Give one for every partition",
                        id.0, id.1
                    ))
                })
            }
            (Position::Group, Some("latest" | "largest" | "end")) if is_start => Ok(range.high),
            (Position::Group, None | Some("earliest" | "smallest" | "beginning")) if is_start => {
                Ok(range.low)
            }
            (Position::Group, _) => Err(Error::failed(format!(
                "the consumer group has committed no offset for {}-{}. Choose another mode",
                id.0, id.1
            ))),
        }
            };
        let is_midway = |(id, range): (&PartitionId, &Range)| {
            found.get(id).is_some_and(|at| *at as u64 > range.low)
        };
        if is_start
            && kafka.feeds_state
            && matches!(position, Position::Group)
            && partitions.iter().zip(ranges).any(is_midway)
        {
            warn!(
                "this job has no checkpoint, and starts {} at the offsets of its consumer group. If an earlier job left \
                 those, the rows that waited in its joins and windows are not read again, and so are lost. To read \
                 them, set 'scan.startup.mode' to 'earliest-offset' or 'timestamp'",
                kafka.topic_names()
            );
        }
        partitions.iter().zip(ranges).map(offset).collect()
    }

    fn fetcher(&self, partitions: usize) -> Result<Arc<Fetcher>> {
        let mut shared = self.fetcher.lock();
        let fetcher = shared
            .upgrade()
            .map_or_else(|| Fetcher::start(&self.kafka, &self.control, partitions), Ok)?;
        *shared = Arc::downgrade(&fetcher);
        Ok(fetcher)
    }
}

impl Connector for Topics {
    fn list(&self) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        if let Some(pattern) = &self.kafka.pattern {
            let all = self
                .kafka
                .ask(&self.control, |timeout| self.control.fetch_metadata(None, timeout))?;
            // As in Kafka's own consumer, a pattern never matches the brokers' internal topics.
            let is_wanted = |name: &str| {
                pattern.is_match(name)
                    && !["__consumer_offsets", "__transaction_state"].contains(&name)
            };
            let topics = all.topics().iter().filter(|topic| is_wanted(topic.name()));
            let found: BTreeSet<_> = topics
                .flat_map(|topic| topic.partitions().iter().map(|own| (topic.name(), own.id())))
                .collect();
            if found.is_empty() && self.kafka.end.is_some() {
                return Err(Error::failed(format!(
                    "no topic matches {pattern}. Check 'topic-pattern', which must match a whole name"
                )));
            }
            ids.extend(found.into_iter().map(|(topic, number)| format!("{topic}-{number}")));
        }
        for topic in &self.kafka.topics {
            let numbers = self.kafka.partitions(&self.control, topic)?;
            ids.extend(numbers.into_iter().map(|number| format!("{topic}-{number}")));
        }
        Ok(ids)
    }

    fn partition(self: Arc<Self>, id: &str, rank: u32, start: Start) -> Result<Partition> {
        Ok(self.partitions(&[(id, rank, start)])?.remove(0))
    }

    fn partitions(self: Arc<Self>, wanted: &[Wanted<'_>]) -> Result<Vec<Partition>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let (kafka, ids) = (&self.kafka, Vec::from_iter(wanted.iter().map(|(id, ..)| parse(id))));
        let (ranges, fetcher) = (self.ranges(&ids)?, self.fetcher(ids.len())?);
        let is_first = wanted.iter().any(|(.., start)| *start == Start::First);
        let starts =
            is_first.then(|| self.offsets(&ids, &ranges, &kafka.start, true)).transpose()?;
        let stored_end = |start: &Start| {
            if let Start::At(cursor) = start {
                KafkaPosition::from(cursor.read::<[u64; 4]>().ok()?).end
            } else {
                None
            }
        };
        let end = kafka
            .end
            .as_ref()
            .filter(|_| wanted.iter().any(|(.., start)| stored_end(start).is_none()));
        let ends = end.map(|end| self.offsets(&ids, &ranges, end, false)).transpose()?;
        let partitions = wanted.iter().zip(ids).zip(ranges).enumerate().map(
            |(index, ((&(name, rank, ref start), id), range))| {
                let next = starts
                    .as_ref()
                    .filter(|_| *start == Start::First)
                    .map_or(range.low, |starts| starts[index]);
                let mut at = start.position::<[u64; 4]>()?.map_or(
                    KafkaPosition { next, end: None, topic: range.topic },
                    KafkaPosition::from,
                );
                at.end = kafka
                    .end
                    .as_ref()
                    .and_then(|_| stored_end(start).or_else(|| Some(ends.as_ref()?[index])));
                // An offset past the end may be in an open transaction, so let the broker check it.
                let is_unchecked = at.next > range.high && at.topic == range.topic;
                if is_unchecked && *start == Start::First && at.has_finished() {
                    warn!("{name} ends at offset {}, and is to be read from {next}, so it gives no rows", range.high);
                }
                if *start == Start::Found && range.low > 0 {
                    warn!("{name} is new to this job, and has already lost its offsets below {}", range.low);
                }
                let skipped = if is_unchecked { 0 } else { self.fit(name, &mut at, range)? };
                let info = Arc::new(PartitionInfo {
                    decoder: Arc::clone(&self.decoder),
                    name: name.into(),
                    unit: "offset",
                    rank,
                    rotations: 0,
                });
                let (topics, fetcher) = (Arc::clone(&self), Arc::clone(&fetcher));
                let partition = Partition::new(name, move || {
                    KafkaReader::open(topics, fetcher, info, id, (at, skipped))
                });
                Ok(Partition { waiting: Waiting::Wakes, cursor: Some(at.into()), ..partition })
            },
        );
        partitions.collect()
    }

    fn can_lose_partitions(&self) -> bool {
        self.kafka.pattern.is_some() && self.kafka.skips_missing
    }

    fn offset_of(&self, cursor: &Cursor) -> Option<tidejoin_graph::Offset> {
        cursor.read::<[u64; 4]>().ok().map(|[next, ..]| tidejoin_graph::Offset(next))
    }

    fn check_history(&self, id: &str, from: Option<&Cursor>, to: &Cursor) -> Result<()> {
        let Range { low, high, topic } = self.ranges(&[parse(id)])?.remove(0);
        let position = |cursor: &Cursor| cursor.read::<[u64; 4]>().map(KafkaPosition::from);
        let (from, to) = (position(from.unwrap_or(to))?, position(to)?);
        if from.is_of_other_than(topic) {
            Err(Error::invalid(format!("the topic of {id} was deleted and made anew")))
        } else if from.next < low || to.next > high {
            Err(Error::invalid(format!(
                "{id} now goes from offset {low} to {high}, and {} to {} are needed",
                from.next, to.next
            )))
        } else {
            Ok(())
        }
    }

    fn committed(&self, cursors: &[(&str, Cursor)]) {
        let is_free = Arc::strong_count(&self.committing) == 1 && !cursors.is_empty();
        let Some(group) = self.kafka.property("group.id").filter(|_| is_free) else {
            return;
        };
        let ids = Vec::from_iter(cursors.iter().map(|(id, _)| parse(id)));
        let list = list_of(ids.iter().zip(cursors.iter().map(|(_, cursor)| {
            cursor
                .read::<[u64; 4]>()
                .map_or(Offset::Invalid, |[next, ..]| Offset::Offset(next as i64))
        })));
        // Commit on a thread: the call has no timeout, and must not block the job during an outage.
        let (control, held) = (Arc::clone(&self.control), Arc::clone(&self.committing));
        let (done, outcome) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let outcome = list.and_then(|list| control.commit(&list, CommitMode::Sync));
            drop(held);
            done.send(outcome)
        });
        let problem = match outcome.recv_timeout(ATTEMPT_TIMEOUT) {
            Ok(outcome) => outcome.err().map(Error::failed),
            Err(_) => denied(&self.control, true),
        };
        if let Some(problem) = problem {
            warn!(
                "cannot commit offsets to the group {group}, so the lag shown for it is stale: {problem}"
            );
        }
    }
}
