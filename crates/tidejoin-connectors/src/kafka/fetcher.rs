//! The single consumer that fetches a table's partitions in a process, and a thread that monitors
//! it.
//!
//! librdkafka reports only once that a partition has reached its end, and reports nothing if the
//! broker then goes away. So the thread keeps asking the brokers for the end offsets, and passes
//! them to the readers.
//!
//! With many partitions, each must fetch little to bound memory. But in each response, a broker
//! returns a batch above that limit for only one partition. If the other partitions starve, the
//! consumer is replaced by one that fetches more.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use tidejoin_operators::{Error, Result};

use super::Kafka;
use super::client::{
    ATTEMPT_TIMEOUT, OUTAGE, Offsets, PartitionId, Reader, WITHOUT_TOPIC, denied, offsets_at,
};
use super::native::{Queue, TopicId, topic_id};

/// The most bytes prefetched for a whole table. `PARTITION_BYTES` bounds each partition's share.
const PREFETCH_BYTES: usize = 64 << 20;
const PARTITION_BYTES: [usize; 2] = [16 << 10, 1 << 20];

/// The result of the latest request for a partition's end offset.
#[derive(Clone, Default)]
pub(super) enum Contact {
    #[default]
    Untried,
    /// The partition's end offset, and the id of its topic.
    Made(u64, TopicId),
    Lost,
    GivenUp(Error),
}

/// What a reader and the watching thread tell each other.
pub(super) struct Watch {
    pub id: PartitionId,
    pub contact: Mutex<Contact>,
    /// If the reader has emptied its queue: at which offset, and whether the last check found that
    /// offset short of the end.
    pub emptied: Mutex<Option<(u64, bool)>>,
    queue: Weak<Mutex<Queue>>,
    worker: Waker,
}

/// The queue wakes the `Watch` when messages arrive.
impl Wake for Watch {
    fn wake(self: Arc<Self>) {
        *self.emptied.lock() = None;
        self.worker.wake_by_ref();
    }
}

impl Watch {
    /// Whether the reader got nothing between two checks, although the partition has more.
    fn is_starved(&self, end: u64) -> bool {
        self.emptied
            .lock()
            .as_mut()
            .is_some_and(|(offset, was_seen)| std::mem::replace(was_seen, *offset < end))
    }
}

pub(super) struct Fetcher {
    /// The consumer, and how much it fetches of a partition at a time.
    consumer: Mutex<(Arc<Reader>, usize)>,
    /// The most bytes that a reader has found in its queue.
    pub largest_fill: AtomicUsize,
    watches: Mutex<Vec<Weak<Watch>>>,
}

fn consumer(kafka: &Kafka, partitions: usize, bytes: usize) -> Result<(Arc<Reader>, usize)> {
    let is_few = partitions <= 32;
    let tuning = [
        ("max.partition.fetch.bytes", bytes),
        ("queued.max.messages.kbytes", if is_few { 2 * (bytes >> 10) } else { 8 }),
        // A message keeps its whole fetch response in memory.
        ("fetch.max.bytes", if is_few { 4 } else { 16 } * PARTITION_BYTES[1]),
        // A partition whose queue was full is not fetched until the others' fetch has returned.
        ("fetch.wait.max.ms", (partitions / 8).clamp(25, 250)),
        ("fetch.queue.backoff.ms", if is_few { 2 } else { 10 }),
        ("fetch.error.backoff.ms", 100),
    ]
    .map(|(name, value)| (name, value.to_string()));
    Ok((
        kafka.consumer(None, &tuning.each_ref().map(|(name, value)| (*name, &**value)))?.into(),
        bytes,
    ))
}

impl Fetcher {
    /// Starts a fetcher sized for about this many partitions. `control` requests the end offsets.
    pub fn start(kafka: &Kafka, control: &Arc<Reader>, partitions: usize) -> Result<Arc<Self>> {
        let bytes =
            (PREFETCH_BYTES / partitions.max(1)).clamp(PARTITION_BYTES[0], PARTITION_BYTES[1]);
        let (consumer, largest_fill) =
            (consumer(kafka, partitions, bytes)?.into(), AtomicUsize::new(0));
        let fetcher = Arc::new(Self { consumer, largest_fill, watches: Mutex::default() });
        let (weak, kafka, control) = (Arc::downgrade(&fetcher), kafka.clone(), Arc::clone(control));
        let thread = std::thread::Builder::new().name("kafka-watch".into());
        thread.spawn(move || keep_watch(&weak, &kafka, &control)).map_err(Error::failed)?;
        Ok(fetcher)
    }

    pub fn consumer(&self) -> Arc<Reader> {
        Arc::clone(&self.consumer.lock().0)
    }

    /// Wakes `worker` whenever there is news of a partition, until the result is dropped.
    pub fn watch(&self, id: PartitionId, queue: &Arc<Mutex<Queue>>, worker: Waker) -> Arc<Watch> {
        let watch = Arc::new(Watch {
            id,
            contact: Mutex::default(),
            emptied: Mutex::default(),
            queue: Arc::downgrade(queue),
            worker,
        });
        self.watches.lock().push(Arc::downgrade(&watch));
        watch
    }

    fn watches(&self) -> Vec<Arc<Watch>> {
        // Drain the consumer's error reports, which would otherwise pile up.
        while self.consumer().poll(Duration::ZERO).is_some() {}
        let mut watches = self.watches.lock();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.iter().filter_map(Weak::upgrade).collect()
    }

    fn grow_if_starved(&self, kafka: &Kafka, watches: &[Arc<Watch>], ends: &Offsets) {
        let starved =
            watches.iter().filter(|watch| watch.is_starved(ends[&watch.id] as u64)).count();
        let (bytes, largest) = (self.consumer.lock().1, self.largest_fill.load(Ordering::Relaxed));
        let more = (largest + largest / 2).min(PARTITION_BYTES[1]);
        if starved > 16
            && largest > bytes
            && more > bytes
            && kafka.property("max.partition.fetch.bytes").is_none()
            && let Ok(larger) = consumer(kafka, watches.len(), more)
        {
            for queue in watches.iter().filter_map(|watch| watch.queue.upgrade()) {
                // A queue that cannot be moved keeps using the old consumer.
                let _ = queue.lock().move_to(Arc::clone(&larger.0));
            }
            *self.consumer.lock() = larger;
            self.largest_fill.store(0, Ordering::Relaxed);
        }
    }
}

fn look<'a>(
    control: &Reader,
    partitions: &'a [PartitionId],
) -> KafkaResult<(Offsets, HashMap<&'a str, TopicId>)> {
    let mut topics = HashMap::new();
    for (topic, _) in partitions {
        if !topics.contains_key(&**topic) {
            topics.insert(&**topic, topic_id(control, topic, 2 * ATTEMPT_TIMEOUT)?);
        }
    }
    Ok((offsets_at(control, partitions, Offset::End, 2 * ATTEMPT_TIMEOUT)?, topics))
}

fn keep_watch(fetcher: &Weak<Fetcher>, kafka: &Kafka, control: &Reader) {
    let interval =
        kafka.idle_timeout.map_or(ATTEMPT_TIMEOUT, |idle| ATTEMPT_TIMEOUT.min(idle / 10));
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
        denied(control, answer.is_err());
        match (&answer, std::mem::replace(&mut is_lost, answer.is_err())) {
            (Ok(_), _) => {
                (heard, pause) =
                    (Instant::now(), interval.max((2 * ATTEMPT_TIMEOUT).min(10 * start.elapsed())))
            }
            (Err(error), false)
                if kafka.pattern.is_some()
                    && error.rdkafka_error_code()
                        == Some(RDKafkaErrorCode::UnknownTopicOrPartition) =>
            {
                tracing::warn!(
                    "a topic of {} has been deleted. The job waits {} minutes for it. {WITHOUT_TOPIC}",
                    kafka.topic_names(),
                    OUTAGE.as_secs() / 60
                )
            }
            (Err(error), false) if fetcher.strong_count() > 0 => tracing::warn!(
                "the broker of {} does not answer ({error}). The job waits {} minutes for it",
                kafka.topic_names(),
                OUTAGE.as_secs() / 60
            ),
            (Err(_), _) => {}
        }
        if let (Ok((ends, _)), Some(fetcher)) = (&answer, fetcher.upgrade()) {
            fetcher.grow_if_starved(kafka, &watches, ends);
        }
        for watch in watches {
            *watch.contact.lock() = match &answer {
                Ok((ends, topics)) => Contact::Made(ends[&watch.id] as u64, topics[&*watch.id.0]),
                Err(error) if heard.elapsed() > OUTAGE => {
                    Contact::GivenUp(kafka.unreachable(control.context(), error))
                }
                Err(_) => Contact::Lost,
            };
            watch.worker.wake_by_ref();
        }
    }
}
