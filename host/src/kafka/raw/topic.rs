//! Topic ids, by which a recreated topic differs from the one that it replaces.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::bindings;

use super::{Queue, text};
use crate::record::TopicId;

impl Queue<'_> {
    /// Exactly one answer comes to this queue, within `timeout`.
    pub fn ask_topic_ids<'a>(&self, topics: impl Iterator<Item = &'a str>, timeout: Duration) {
        let names = Vec::from_iter(topics.filter_map(|topic| CString::new(topic).ok()));
        let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let operation = bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        // SAFETY: the collection copies the names, and the call copies the collection and the options.
        unsafe {
            let wanted = bindings::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let (options, mut reason) = (bindings::rd_kafka_AdminOptions_new(self.client, operation), [0; 128]);
            let millis = timeout.as_millis() as i32;
            bindings::rd_kafka_AdminOptions_set_request_timeout(options, millis, reason.as_mut_ptr(), reason.len());
            bindings::rd_kafka_DescribeTopics(self.client, wanted, options, self.queue.as_ptr());
            bindings::rd_kafka_AdminOptions_destroy(options);
            bindings::rd_kafka_TopicCollection_destroy(wanted);
        }
    }

    /// The next answer, with those topics that the broker has described.
    pub fn topic_ids(&self, wait: Duration) -> Option<Vec<(String, TopicId)>> {
        let event = self.poll(wait)?;
        // SAFETY: the result is null for another type of event. All that is read is copied while the event lives.
        unsafe {
            let (result, mut count) = (bindings::rd_kafka_event_DescribeTopics_result(event.0.as_ptr()), 0);
            if result.is_null() || bindings::rd_kafka_event_error(event.0.as_ptr()) as i32 != 0 {
                return Some(Vec::new());
            }
            let topics = bindings::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            let described = (0..count).map(|index| *topics.add(index));
            let ids = described.filter(|it| bindings::rd_kafka_TopicDescription_error(*it).is_null()).map(|topic| {
                let id = bindings::rd_kafka_TopicDescription_topic_id(topic);
                let halves = [
                    bindings::rd_kafka_Uuid_most_significant_bits(id),
                    bindings::rd_kafka_Uuid_least_significant_bits(id),
                ];
                (
                    text(bindings::rd_kafka_TopicDescription_name(topic)),
                    (i128::from(halves[0]) << 64 | i128::from(halves[1] as u64)).to_be_bytes(),
                )
            });
            Some(ids.collect())
        }
    }
}
