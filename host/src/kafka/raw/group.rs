//! Who is in a consumer group, under either group protocol.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientContext, bindings};

use super::{Queue, text};

pub fn member_client_ids(
    client: &Client<impl ClientContext>,
    group: &str,
    wait: Duration,
) -> Result<Vec<String>, RDKafkaErrorCode> {
    let group = CString::new(group).map_err(|_| RDKafkaErrorCode::InvalidGroupId)?;
    let answers = Queue::new(client);
    let ok = |code: bindings::rd_kafka_resp_err_t| match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(code),
    };
    // SAFETY: the name is copied, and null stands for the default options. The queue gets no other event,
    // and all that is read from the event is copied while it lives.
    unsafe {
        let mut names = [group.as_ptr()];
        bindings::rd_kafka_DescribeConsumerGroups(
            answers.client,
            names.as_mut_ptr(),
            1,
            std::ptr::null(),
            answers.queue.as_ptr(),
        );
        let event = answers.poll(wait).ok_or(RDKafkaErrorCode::OperationTimedOut)?;
        ok(bindings::rd_kafka_event_error(event.0.as_ptr()))?;

        let (result, mut count) = (bindings::rd_kafka_event_DescribeConsumerGroups_result(event.0.as_ptr()), 0);
        let groups = bindings::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        let mut ids = Vec::new();
        for group in (0..count).map(|index| *groups.add(index)) {
            ok(bindings::rd_kafka_error_code(bindings::rd_kafka_ConsumerGroupDescription_error(group)))?;
            for index in 0..bindings::rd_kafka_ConsumerGroupDescription_member_count(group) {
                let member = bindings::rd_kafka_ConsumerGroupDescription_member(group, index);
                ids.push(text(bindings::rd_kafka_MemberDescription_client_id(member)));
            }
        }
        Ok(ids)
    }
}
