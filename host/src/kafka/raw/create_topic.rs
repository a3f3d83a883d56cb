//! CreateTopics with the broker's own reason for a refusal, which the rdkafka crate drops.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientContext, bindings};

use super::{Queue, text};

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub replicas: i32,
    pub config: &'a BTreeMap<&'static str, String>,
    pub is_validated_only: bool,
}

/// The outer error is the request's. The inner pair is the broker's code and reason for this topic.
pub fn create_topic(
    client: &Client<impl ClientContext>,
    topic: &NewTopic,
    wait: Duration,
) -> Result<(RDKafkaErrorCode, String), RDKafkaErrorCode> {
    let c_string = |text: &str| CString::new(text).unwrap_or_default();
    let (answers, millis, mut reason) = (Queue::new(client), wait.as_millis() as i32, [0; 256]);
    let (to_reason, room) = (reason.as_mut_ptr(), reason.len());
    // SAFETY: each call copies its arguments, and ends the reason with a NUL. The queue gets no other event, and all that
    // is read from the event is copied while it lives.
    unsafe {
        let name = c_string(topic.name);
        let mut new = bindings::rd_kafka_NewTopic_new(name.as_ptr(), topic.partitions, topic.replicas, to_reason, room);
        if new.is_null() {
            return Ok((RDKafkaErrorCode::InvalidArgument, text(to_reason)));
        }
        for (key, value) in topic.config {
            bindings::rd_kafka_NewTopic_set_config(new, c_string(key).as_ptr(), c_string(value).as_ptr());
        }
        let operation = bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS;
        let options = bindings::rd_kafka_AdminOptions_new(answers.client, operation);
        bindings::rd_kafka_AdminOptions_set_request_timeout(options, millis, to_reason, room);
        bindings::rd_kafka_AdminOptions_set_operation_timeout(options, millis, to_reason, room);
        bindings::rd_kafka_AdminOptions_set_validate_only(options, topic.is_validated_only.into(), to_reason, room);
        bindings::rd_kafka_CreateTopics(answers.client, &mut new, 1, options, answers.queue.as_ptr());
        bindings::rd_kafka_AdminOptions_destroy(options);
        bindings::rd_kafka_NewTopic_destroy(new);

        let event = answers.poll(2 * wait).ok_or(RDKafkaErrorCode::OperationTimedOut)?;
        super::group::ok(bindings::rd_kafka_event_error(event.0.as_ptr()))?;
        let (result, mut count) = (bindings::rd_kafka_event_CreateTopics_result(event.0.as_ptr()), 0);
        let topics = bindings::rd_kafka_CreateTopics_result_topics(result, &mut count);
        let answer = (count > 0).then(|| *topics).ok_or(RDKafkaErrorCode::BadMessage)?;
        Ok((
            bindings::rd_kafka_topic_result_error(answer).into(),
            text(bindings::rd_kafka_topic_result_error_string(answer)),
        ))
    }
}
