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

use super::{Message, Position, text};

pub struct Queue<'client> {
    pub(super) client: *mut bindings::rd_kafka_t,
    pub(super) queue: NonNull<bindings::rd_kafka_queue_t>,
    pub(super) sleeper: Option<Arc<Thread>>,
    borrow: PhantomData<&'client ()>,
}

pub struct Event<'client>(pub(super) NonNull<bindings::rd_kafka_event_t>, PhantomData<&'client ()>);

pub enum Notice<'event> {
    Record(Message<'event>),
    Assign(Vec<Position>),
    Revoke(Vec<Position>),
    Committed(RDKafkaErrorCode, Vec<Position>),
    Error { code: RDKafkaErrorCode, reason: String, at: Option<Position> },
    Log { level: RDKafkaLogLevel, facility: String, line: String },
    Other,
}

impl<'client> Queue<'client> {
    /// For the answers to requests of our own.
    pub fn new(client: &'client Client<impl ClientContext>) -> Self {
        Self::open(client, bindings::rd_kafka_queue_new)
    }

    /// Records, rebalances, errors and logs. The client must have a `group.id`.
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

    pub fn poll(&self, wait: Duration) -> Option<Event<'client>> {
        // SAFETY: the queue is live, and the event becomes ours.
        let event = unsafe { bindings::rd_kafka_queue_poll(self.queue.as_ptr(), wait.as_millis() as i32) };
        NonNull::new(event).map(|event| Event(event, PhantomData))
    }

    /// The answer comes to this queue, as [`Notice::Committed`].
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

impl Event<'_> {
    pub fn notice(&mut self) -> Notice<'_> {
        let event = self.0.as_ptr();
        // SAFETY: each accessor is called for the type of event that has it. What they return belongs to
        // the event, except the one partition, which is ours to destroy.
        unsafe {
            let code = || RDKafkaErrorCode::from(bindings::rd_kafka_event_error(event));
            let list = || Position::read_all(bindings::rd_kafka_event_topic_partition_list(event));
            match bindings::rd_kafka_event_type(event) {
                bindings::RD_KAFKA_EVENT_FETCH => {
                    let message = bindings::rd_kafka_event_message_next(event);
                    if message.is_null() { Notice::Other } else { Notice::Record(Message::read(message)) }
                }
                bindings::RD_KAFKA_EVENT_REBALANCE if code() == RDKafkaErrorCode::AssignPartitions => {
                    Notice::Assign(list())
                }
                bindings::RD_KAFKA_EVENT_REBALANCE => Notice::Revoke(list()),
                bindings::RD_KAFKA_EVENT_OFFSET_COMMIT => Notice::Committed(code(), list()),
                bindings::RD_KAFKA_EVENT_ERROR => {
                    let at = NonNull::new(bindings::rd_kafka_event_topic_partition(event)).map(|element| {
                        let position = Position::read(element.as_ref());
                        bindings::rd_kafka_topic_partition_destroy(element.as_ptr());
                        position
                    });
                    Notice::Error { code: code(), reason: text(bindings::rd_kafka_event_error_string(event)), at }
                }
                bindings::RD_KAFKA_EVENT_LOG => {
                    let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
                    bindings::rd_kafka_event_log(event, &mut facility, &mut line, &mut level);
                    let level = if level <= 4 { RDKafkaLogLevel::Warning } else { RDKafkaLogLevel::Debug };
                    Notice::Log { level, facility: text(facility), line: text(line) }
                }
                _ => Notice::Other,
            }
        }
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and nothing borrows from it any more.
        unsafe { bindings::rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}
