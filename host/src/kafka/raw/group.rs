//! Consumer groups under either protocol: which there are, who is in them, and what they read.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientContext, TopicPartitionList, bindings};

use super::{PartitionOffset, Queue, text};

#[derive(Default)]
pub struct GroupDescription {
    /// It has members, and no rebalance is under way.
    pub is_stable: bool,
    pub client_ids: Vec<String>,
    /// The topic and the index of each partition that some member has.
    pub assigned: Vec<(String, i32)>,
}

pub fn describe_group(
    client: &Client<impl ClientContext>,
    group: &str,
    wait: Duration,
) -> Result<GroupDescription, RDKafkaErrorCode> {
    let group = CString::new(group).map_err(|_| RDKafkaErrorCode::InvalidGroupId)?;
    let answers = Queue::new(client);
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
        let mut described = GroupDescription::default();
        for group in (0..count).map(|index| *groups.add(index)) {
            ok(bindings::rd_kafka_error_code(bindings::rd_kafka_ConsumerGroupDescription_error(group)))?;
            described.is_stable = bindings::rd_kafka_ConsumerGroupDescription_state(group)
                == bindings::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE;
            for index in 0..bindings::rd_kafka_ConsumerGroupDescription_member_count(group) {
                let member = bindings::rd_kafka_ConsumerGroupDescription_member(group, index);
                described.client_ids.push(text(bindings::rd_kafka_MemberDescription_client_id(member)));
                let assignment = bindings::rd_kafka_MemberDescription_assignment(member);
                let partitions = PartitionOffset::read_all(bindings::rd_kafka_MemberAssignment_partitions(assignment));
                described.assigned.extend(partitions.into_iter().map(|it| (it.topic, it.partition)));
            }
        }
        Ok(described)
    }
}

pub fn group_names(client: &Client<impl ClientContext>, wait: Duration) -> Result<Vec<String>, RDKafkaErrorCode> {
    let answers = Queue::new(client);
    // SAFETY: as in `describe_group`.
    unsafe {
        bindings::rd_kafka_ListConsumerGroups(answers.client, std::ptr::null(), answers.queue.as_ptr());
        let event = answers.poll(wait).ok_or(RDKafkaErrorCode::OperationTimedOut)?;
        ok(bindings::rd_kafka_event_error(event.0.as_ptr()))?;
        let (result, mut count) = (bindings::rd_kafka_event_ListConsumerGroups_result(event.0.as_ptr()), 0);
        let groups = bindings::rd_kafka_ListConsumerGroups_result_valid(result, &mut count);
        Ok((0..count).map(|index| text(bindings::rd_kafka_ConsumerGroupListing_group_id(*groups.add(index)))).collect())
    }
}

/// Unlike a consumer, which serves one group, any client can ask this.
pub fn group_offsets(
    client: &Client<impl ClientContext>,
    group: &str,
    partitions: &TopicPartitionList,
    wait: Duration,
) -> Result<Vec<PartitionOffset>, RDKafkaErrorCode> {
    let name = CString::new(group).map_err(|_| RDKafkaErrorCode::InvalidGroupId)?;
    let answers = Queue::new(client);
    // SAFETY: the question copies the name and the list, and the call copies the question. The rest is as
    // in `describe_group`.
    unsafe {
        let mut question = bindings::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), partitions.ptr());
        let queue = answers.queue.as_ptr();
        bindings::rd_kafka_ListConsumerGroupOffsets(answers.client, &mut question, 1, std::ptr::null(), queue);
        bindings::rd_kafka_ListConsumerGroupOffsets_destroy(question);
        let event = answers.poll(wait).ok_or(RDKafkaErrorCode::OperationTimedOut)?;
        ok(bindings::rd_kafka_event_error(event.0.as_ptr()))?;
        let (result, mut count) = (bindings::rd_kafka_event_ListConsumerGroupOffsets_result(event.0.as_ptr()), 0);
        let groups = bindings::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
        let mut commits = Vec::new();
        for group in (0..count).map(|index| *groups.add(index)) {
            ok(bindings::rd_kafka_error_code(bindings::rd_kafka_group_result_error(group)))?;
            commits.extend(PartitionOffset::read_all(bindings::rd_kafka_group_result_partitions(group)));
        }
        Ok(commits)
    }
}

pub(super) fn ok(code: bindings::rd_kafka_resp_err_t) -> Result<(), RDKafkaErrorCode> {
    match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(code),
    }
}
