//! The one consumer that fetches a table's partitions in a process, and the thread that keeps watch.
//!
//! librdkafka says once that a partition has reached its end, and nothing if the broker then goes
//! away. So the brokers are asked for all the ends again and again, and each reader is told.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use tidejoin_operators::{Error, Result};

use super::Kafka;
use super::client::{OUTAGE, Offsets, PartitionId, Reader, SLICE, offsets_at};
use super::native::{TopicId, topic_id};

/// What all the partitions of a table may have fetched ahead, and the limits for one of them.
const PREFETCH_BYTES: usize = 64 << 20;
const PARTITION_BYTES: [usize; 2] = [16 << 10, 1 << 20];

/// What the last question found of a partition.
#[derive(Clone, Default)]
pub(super) enum Contact {
    #[default]
    Untried,
    /// It has this end, in the topic with this id.
    Made(u64, TopicId),
    Lost,
    GivenUp(Error),
}

pub(super) struct Watch {
    pub id: PartitionId,
    pub contact: Mutex<Contact>,
    waker: Waker,
}

pub(super) struct Fetcher {
    pub consumer: Arc<Reader>,
    watches: Mutex<Vec<Weak<Watch>>>,
}

impl Fetcher {
    /// For about this many partitions. `control` asks the questions.
    pub fn start(kafka: &Kafka, control: &Arc<Reader>, partitions: usize) -> Result<Arc<Self>> {
        let bytes =
            (PREFETCH_BYTES / partitions.max(1)).clamp(PARTITION_BYTES[0], PARTITION_BYTES[1]);
        let tuning = [
            ("max.partition.fetch.bytes", bytes),
            (
                "queued.max.messages.kbytes",
                if partitions > 16 { bytes >> 10 } else { 2 * (bytes >> 10) },
            ),
            // A message keeps the whole answer that it came in alive.
            ("fetch.max.bytes", 4 * PARTITION_BYTES[1]),
            // A partition whose queue was full is not fetched before the others have had their answer.
            ("fetch.wait.max.ms", if partitions > 100 { 100 } else { 25 }),
            ("fetch.queue.backoff.ms", 2),
            ("fetch.error.backoff.ms", 100),
        ]
        .map(|(name, value)| (name, value.to_string()));
        let consumer =
            kafka.consumer(None, &tuning.each_ref().map(|(name, value)| (*name, &**value)))?;
        let fetcher = Arc::new(Self { consumer: Arc::new(consumer), watches: Mutex::default() });
        let (weak, kafka, control) = (Arc::downgrade(&fetcher), kafka.clone(), Arc::clone(control));
        let thread = std::thread::Builder::new().name("kafka-watch".into());
        thread.spawn(move || keep_watch(&weak, &kafka, &control)).map_err(Error::failed)?;
        Ok(fetcher)
    }

    /// Wakes `waker` with news of a partition, for as long as the result lives.
    pub fn watch(&self, id: PartitionId, waker: Waker) -> Arc<Watch> {
        let watch = Arc::new(Watch { id, contact: Mutex::default(), waker });
        self.watches.lock().push(Arc::downgrade(&watch));
        watch
    }

    fn watches(&self) -> Vec<Arc<Watch>> {
        // Its reports of trouble would pile up.
        while self.consumer.poll(Duration::ZERO).is_some() {}
        let mut watches = self.watches.lock();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.iter().filter_map(Weak::upgrade).collect()
    }
}

fn look<'a>(
    control: &Reader,
    partitions: &'a [PartitionId],
) -> KafkaResult<(Offsets, HashMap<&'a str, TopicId>)> {
    let mut topics = HashMap::new();
    for (topic, _) in partitions {
        if !topics.contains_key(&**topic) {
            topics.insert(&**topic, topic_id(control, topic, 2 * SLICE)?);
        }
    }
    Ok((offsets_at(control, partitions, Offset::End, 2 * SLICE)?, topics))
}

fn keep_watch(fetcher: &Weak<Fetcher>, kafka: &Kafka, control: &Reader) {
    let interval = kafka.idle_timeout.map_or(SLICE, |idle| SLICE.min(idle / 10));
    let (mut heard, mut is_lost, mut pause) = (Instant::now(), false, interval);
    loop {
        std::thread::sleep(pause);
        let Some(watches) = fetcher.upgrade().map(|fetcher| fetcher.watches()) else {
            return;
        };
        let (start, partitions) =
            (Instant::now(), Vec::from_iter(watches.iter().map(|watch| watch.id.clone())));
        if partitions.is_empty() {
            continue;
        }
        let answer = look(control, &partitions);
        while control.poll(Duration::ZERO).is_some() {}
        match (&answer, std::mem::replace(&mut is_lost, answer.is_err())) {
            (Ok(_), _) => {
                (heard, pause) = (Instant::now(), interval.max(SLICE.min(10 * start.elapsed())))
            }
            (Err(error), false) if fetcher.strong_count() > 0 => tracing::warn!(
                "the broker of {} does not answer ({error}). The job waits {} minutes for it",
                kafka.topics.join(" and "),
                OUTAGE.as_secs() / 60
            ),
            (Err(_), _) => {}
        }
        for watch in watches {
            *watch.contact.lock() = match &answer {
                Ok((ends, topics)) => Contact::Made(ends[&watch.id] as u64, topics[&*watch.id.0]),
                Err(error) if heard.elapsed() > OUTAGE => {
                    Contact::GivenUp(kafka.unreachable(control.context(), error))
                }
                Err(_) => Contact::Lost,
            };
            watch.waker.wake_by_ref();
        }
    }
}
