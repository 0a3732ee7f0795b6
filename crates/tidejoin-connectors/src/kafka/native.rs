//! The parts of librdkafka that the `rdkafka` crate lacks: a partition's queue that needs no
//! consumer group and gives its messages in batches, and the id of a topic.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use rdkafka::Timestamp;
use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::client::Reader;

const BATCH: usize = 256;

/// Distinguishes a topic from an earlier one of the same name. Zero if the brokers are too old to
/// report it.
pub(super) type TopicId = [u64; 2];

fn c_name(topic: &str) -> KafkaResult<CString> {
    CString::new(topic).map_err(KafkaError::Nul)
}

fn last_error() -> KafkaError {
    // SAFETY: the call only reads a thread-local variable.
    KafkaError::MessageConsumption(unsafe { sys::rd_kafka_last_error() }.into())
}

/// A message, or an error or end-of-partition event.
pub(super) struct Fetched<'a> {
    pub error: RDKafkaErrorCode,
    pub offset: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp: Timestamp,
    message: *const sys::rd_kafka_message_t,
}

impl<'a> Fetched<'a> {
    /// The name and the value of each header.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut headers = std::ptr::null_mut();
        // SAFETY: the message is alive. If it has no headers, the pointer stays null.
        unsafe { sys::rd_kafka_message_headers(self.message, &raw mut headers) };
        (0..).take_while(move |_| !headers.is_null()).map_while(move |index| {
            let (mut name, mut value, mut length) = (std::ptr::null(), std::ptr::null(), 0);
            // SAFETY: the headers belong to the message, and live as long as its key and its value. A name ends in
            // a zero, and a value that is not null has the length that is given.
            unsafe {
                let status = sys::rd_kafka_header_get_all(
                    headers,
                    index,
                    &raw mut name,
                    &raw mut value,
                    &raw mut length,
                );
                (status == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| {
                    (
                        CStr::from_ptr(name).to_bytes(),
                        (!value.is_null())
                            .then(|| std::slice::from_raw_parts(value.cast::<u8>(), length)),
                    )
                })
            }
        })
    }
}

/// The queue of one partition's fetched messages. The consumer stops fetching while it is full.
pub(super) struct Queue {
    queue: *mut sys::rd_kafka_queue_t,
    topic: *mut sys::rd_kafka_topic_t,
    name: CString,
    partition: i32,
    is_started: bool,
    /// The offset after the last message that was taken.
    next: i64,
    waker: Option<Box<Waker>>,
    /// The consumer, which must outlive `queue` and `topic`.
    consumer: Arc<Reader>,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for Queue {}

unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, waker: *mut c_void) {
    // SAFETY: `Queue` takes the callback away before it frees the waker.
    unsafe { &*waker.cast::<Waker>() }.wake_by_ref();
}

impl Queue {
    pub fn new(consumer: Arc<Reader>, topic: &str, partition: i32) -> KafkaResult<Self> {
        let (name, client) = (c_name(topic)?, consumer.client().native_ptr());
        // SAFETY: the client is alive, the name ends in a zero, and no settings are passed.
        let topic = unsafe { sys::rd_kafka_topic_new(client, name.as_ptr(), std::ptr::null_mut()) };
        if topic.is_null() {
            return Err(last_error());
        }
        // SAFETY: the client is alive.
        let queue = unsafe { sys::rd_kafka_queue_new(client) };
        Ok(Self {
            queue,
            topic,
            name,
            partition,
            is_started: false,
            next: 0,
            waker: None,
            consumer,
        })
    }

    /// Continues from the same offset with another consumer.
    pub fn move_to(&mut self, consumer: Arc<Reader>) -> KafkaResult<()> {
        let mut moved = Self::new(consumer, &self.name.to_string_lossy(), self.partition)?;
        self.waker.iter().for_each(|waker| moved.set_waker(Waker::clone(waker)));
        if self.is_started {
            moved.start(self.next)?;
        }
        *self = moved;
        Ok(())
    }

    /// Wakes `waker` whenever the queue ceases to be empty.
    pub fn set_waker(&mut self, waker: Waker) {
        let mut waker = Box::new(waker);
        // SAFETY: the box is kept below, and the one before is freed only after this has replaced
        // it.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue, Some(wake), (&raw mut *waker).cast())
        };
        self.waker = Some(waker);
    }

    /// Fetches from `offset` on, dropping what was fetched before.
    pub fn start(&mut self, offset: i64) -> KafkaResult<()> {
        self.stop();
        // SAFETY: both handles are alive.
        let status = unsafe {
            sys::rd_kafka_consume_start_queue(self.topic, self.partition, offset, self.queue)
        };
        (self.is_started, self.next) = (status == 0, offset);
        if self.is_started { Ok(()) } else { Err(last_error()) }
    }

    fn stop(&mut self) {
        if std::mem::take(&mut self.is_started) {
            // SAFETY: the topic's handle is alive. The call fails only if the partition has gone.
            unsafe { sys::rd_kafka_consume_stop(self.topic, self.partition) };
        }
    }

    /// Calls `take` with up to `most` of the fetched messages. Returns whether there were any.
    pub fn take(&mut self, most: usize, mut take: impl FnMut(Fetched<'_>)) -> bool {
        let mut batch = [std::ptr::null_mut(); BATCH];
        // SAFETY: the array has room for as many as are asked for.
        let count = unsafe {
            sys::rd_kafka_consume_batch_queue(self.queue, 0, batch.as_mut_ptr(), most.min(BATCH))
        };
        for &message in &batch[..count.max(0) as usize] {
            // SAFETY: each is a valid message until it is destroyed, with a key and a value of the
            // lengths that it gives. `take` cannot keep them.
            unsafe {
                let bytes = |start: *mut c_void, length| {
                    (!start.is_null())
                        .then(|| std::slice::from_raw_parts(start.cast::<u8>(), length))
                };
                use sys::rd_kafka_timestamp_type_t::*;
                let (own, mut kind) = (&*message, RD_KAFKA_TIMESTAMP_NOT_AVAILABLE);
                let millis = sys::rd_kafka_message_timestamp(message, &raw mut kind);
                if own.err == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                    self.next = own.offset + 1;
                }
                take(Fetched {
                    message,
                    error: own.err.into(),
                    offset: own.offset,
                    key: bytes(own.key, own.key_len),
                    value: bytes(own.payload, own.len),
                    timestamp: match kind {
                        RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => Timestamp::NotAvailable,
                        RD_KAFKA_TIMESTAMP_CREATE_TIME => Timestamp::CreateTime(millis),
                        RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => Timestamp::LogAppendTime(millis),
                    },
                });
                sys::rd_kafka_message_destroy(message);
            }
        }
        count > 0
    }

    /// The offset after the last message at the last fetch, even if that is in an open transaction.
    pub fn high_watermark(&self) -> Option<u64> {
        let (client, mut low, mut high) = (self.consumer.client().native_ptr(), -1, -1);
        // SAFETY: the client is alive, and the name ends in a zero.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                client,
                self.name.as_ptr(),
                self.partition,
                &raw mut low,
                &raw mut high,
            )
        };
        high.try_into().ok()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.stop();
        // SAFETY: both handles are ours, and are not used again.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue, None, std::ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.queue);
            sys::rd_kafka_topic_destroy(self.topic);
        }
    }
}

pub(super) fn topic_id(client: &Reader, topic: &str, timeout: Duration) -> KafkaResult<TopicId> {
    let (name, client) = (c_name(topic)?, client.client().native_ptr());
    let failed = |code: sys::rd_kafka_resp_err_t| Err(KafkaError::MetadataFetch(code.into()));
    let (millis, mut problem) = (timeout.as_millis() as i32, [0; 128]);
    // SAFETY: each object is made here and destroyed once, after its last use. The request copies
    // its arguments, and ends in one event, at the latest after its timeout.
    unsafe {
        let operation = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let (queue, options) =
            (sys::rd_kafka_queue_new(client), sys::rd_kafka_AdminOptions_new(client, operation));
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options,
            millis,
            problem.as_mut_ptr(),
            problem.len(),
        );
        let topics =
            sys::rd_kafka_TopicCollection_of_topic_names([CStr::as_ptr(&name)].as_mut_ptr(), 1);
        sys::rd_kafka_DescribeTopics(client, topics, options, queue);
        let (event, mut count) = (sys::rd_kafka_queue_poll(queue, -1), 0);
        let found = sys::rd_kafka_DescribeTopics_result_topics(event, &raw mut count);
        let id = if count == 0 {
            failed(sys::rd_kafka_event_error(event))
        } else if let Some(error) = sys::rd_kafka_TopicDescription_error(*found).as_ref() {
            failed(sys::rd_kafka_error_code(error))
        } else {
            let id = sys::rd_kafka_TopicDescription_topic_id(*found);
            Ok([
                sys::rd_kafka_Uuid_most_significant_bits(id),
                sys::rd_kafka_Uuid_least_significant_bits(id),
            ]
            .map(|half| half as u64))
        };
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_TopicCollection_destroy(topics);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_queue_destroy(queue);
        id
    }
}
