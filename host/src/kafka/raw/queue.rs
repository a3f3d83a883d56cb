//! librdkafka's event queues.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientContext, TopicPartitionList, bindings};

use super::{Message, PartitionOffset, text};

pub struct Queue<'client> {
    pub(super) client: *mut bindings::rd_kafka_t,
    pub(super) queue: NonNull<bindings::rd_kafka_queue_t>,
    pub(super) sleeper: Option<Arc<Thread>>,
    borrow: PhantomData<&'client ()>,
}

pub struct RawEvent<'client>(pub(super) NonNull<bindings::rd_kafka_event_t>, PhantomData<&'client ()>);

pub enum QueueEvent<'event> {
    Record(Message<'event>),
    Assign(Vec<PartitionOffset>),
    Revoke(Vec<PartitionOffset>),
    Committed(RDKafkaErrorCode, Vec<PartitionOffset>),
    Error { code: RDKafkaErrorCode, reason: String, at: Option<PartitionOffset> },
    Log { level: RDKafkaLogLevel, facility: String, line: String },
    Other,
}

impl<'client> Queue<'client> {
    /// Makes a queue for the answers to requests of our own.
    pub fn new(client: &'client Client<impl ClientContext>) -> Self {
        Self::open(client, bindings::rd_kafka_queue_new)
    }

    /// Returns the queue of records, rebalances, errors and logs. The client must have a `group.id`.
    pub fn of_consumer(client: &'client Client<impl ClientContext>) -> Self {
        Self::open(client, bindings::rd_kafka_queue_get_consumer)
    }

    fn open(
        client: &'client Client<impl ClientContext>,
        get: unsafe extern "C" fn(*mut bindings::rd_kafka_t) -> *mut bindings::rd_kafka_queue_t,
    ) -> Self {
        // SAFETY: the client outlives the queue.
        let queue = NonNull::new(unsafe { get(client.native_ptr()) }).expect("the consumer has a group");
        Self { client: client.native_ptr(), queue, sleeper: None, borrow: PhantomData }
    }

    pub fn poll(&self, wait: Duration) -> Option<RawEvent<'client>> {
        // SAFETY: the queue is live, and the event becomes ours.
        let event = unsafe { bindings::rd_kafka_queue_poll(self.queue.as_ptr(), wait.as_millis() as i32) };
        NonNull::new(event).map(|event| RawEvent(event, PhantomData))
    }

    /// The answer comes to this queue, as [`QueueEvent::Committed`].
    pub fn commit(&self, offsets: &TopicPartitionList) -> RDKafkaErrorCode {
        // SAFETY: the client and the queue are live, and the list is copied.
        unsafe {
            bindings::rd_kafka_commit_queue(self.client, offsets.ptr(), self.queue.as_ptr(), None, ptr::null_mut())
        }
        .into()
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        self.stop_waking();
        // SAFETY: this is our one handle on it.
        unsafe { bindings::rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

impl RawEvent<'_> {
    pub fn decode(&mut self) -> QueueEvent<'_> {
        let event = self.0.as_ptr();
        // SAFETY: each accessor is called for the type of event that has it. What they return belongs to
        // the event, except the one partition, which is ours to destroy.
        unsafe {
            let code = || RDKafkaErrorCode::from(bindings::rd_kafka_event_error(event));
            let list = || PartitionOffset::read_all(bindings::rd_kafka_event_topic_partition_list(event));
            match bindings::rd_kafka_event_type(event) {
                bindings::RD_KAFKA_EVENT_FETCH => {
                    let message = bindings::rd_kafka_event_message_next(event);
                    if message.is_null() { QueueEvent::Other } else { QueueEvent::Record(Message::read(message)) }
                }
                bindings::RD_KAFKA_EVENT_REBALANCE if code() == RDKafkaErrorCode::AssignPartitions => {
                    QueueEvent::Assign(list())
                }
                bindings::RD_KAFKA_EVENT_REBALANCE => QueueEvent::Revoke(list()),
                bindings::RD_KAFKA_EVENT_OFFSET_COMMIT => QueueEvent::Committed(code(), list()),
                bindings::RD_KAFKA_EVENT_ERROR => {
                    let at = NonNull::new(bindings::rd_kafka_event_topic_partition(event)).map(|element| {
                        let position = PartitionOffset::read(element.as_ref());
                        bindings::rd_kafka_topic_partition_destroy(element.as_ptr());
                        position
                    });
                    QueueEvent::Error { code: code(), reason: text(bindings::rd_kafka_event_error_string(event)), at }
                }
                bindings::RD_KAFKA_EVENT_LOG => {
                    let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
                    bindings::rd_kafka_event_log(event, &mut facility, &mut line, &mut level);
                    let level = if level <= 4 { RDKafkaLogLevel::Warning } else { RDKafkaLogLevel::Debug };
                    QueueEvent::Log { level, facility: text(facility), line: text(line) }
                }
                _ => QueueEvent::Other,
            }
        }
    }
}

impl Drop for RawEvent<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and nothing borrows from it any more.
        unsafe { bindings::rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}
