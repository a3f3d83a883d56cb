//! What the rdkafka crate lacks, through librdkafka's C API. All of nixie's `unsafe` is here.
//!
//! The crate panics on a header name or on commit metadata that is not UTF-8, does not say which topic an
//! error is about, and can only commit with no deadline or with no result.
#![allow(unsafe_code)]

mod create_topic;
mod group;
mod message;
mod queue;
mod token;
mod topic;
mod wakeup;

use std::ffi::{CStr, CString, c_char};

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{BorrowedHeaders, OwnedHeaders};
use rdkafka::{ClientContext, TopicPartitionList, bindings};

pub use create_topic::{NewTopic, create_topic};
pub use group::{GroupDescription, describe_group, group_names, group_offsets};
pub use message::Message;
pub use queue::{Queue, QueueEvent};
pub use token::{BearerToken, Client, Native, TokenHolders};

use crate::record::Header;

/// This is room for a dead letter's headers, and a few of the record's own.
const TYPICAL_HEADER_COUNT: usize = 24;

/// One element of a list of partitions.
pub struct PartitionOffset {
    pub topic: String,
    pub partition: i32,
    /// The offset is negative if there is none.
    pub offset: i64,
    pub metadata: Vec<u8>,
    pub error: RDKafkaErrorCode,
}

impl PartitionOffset {
    /// # Safety
    /// `element` is one that librdkafka made.
    unsafe fn read(element: &bindings::rd_kafka_topic_partition_t) -> Self {
        // SAFETY: an element owns its topic's name and `metadata_size` bytes of metadata.
        let (topic, metadata) = unsafe { (text(element.topic), bytes(element.metadata.cast(), element.metadata_size)) };
        let metadata = metadata.unwrap_or_default().to_vec();
        Self { topic, partition: element.partition, offset: element.offset, metadata, error: element.err.into() }
    }

    /// # Safety
    /// `list` is null, or a live list.
    unsafe fn read_all(list: *const bindings::rd_kafka_topic_partition_list_t) -> Vec<Self> {
        // SAFETY: a list has `cnt` elements.
        unsafe {
            let Some(list) = list.as_ref() else { return Vec::new() };
            (0..list.cnt as usize).map(|index| Self::read(&*list.elems.add(index))).collect()
        }
    }
}

pub fn positions(list: &TopicPartitionList) -> Vec<PartitionOffset> {
    // SAFETY: the list is borrowed.
    unsafe { PartitionOffset::read_all(list.ptr()) }
}

/// Where a partition ended at its last fetch, with no request to the broker. It is negative before the first.
pub fn fetched_end(client: &rdkafka::client::Client<impl ClientContext>, topic: &[u8], partition: i32) -> i64 {
    let (topic, mut start, mut end) = (CString::new(topic).unwrap_or_default(), -1, -1);
    // SAFETY: all is borrowed for the call, which writes the two offsets or leaves them as they are.
    unsafe {
        bindings::rd_kafka_get_watermark_offsets(client.native_ptr(), topic.as_ptr(), partition, &mut start, &mut end);
    }
    end
}

/// Where Java's producer and librdkafka's would put a key by default.
pub fn usual_partitions(key: &[u8], partitions: i32) -> [i32; 2] {
    [bindings::rd_kafka_msg_partitioner_murmur2, bindings::rd_kafka_msg_partitioner_consistent].map(|partitioner| {
        let none = std::ptr::null_mut();
        // SAFETY: these two only hash the key, and use neither the topic nor the opaque pointers.
        unsafe { partitioner(std::ptr::null(), key.as_ptr().cast(), key.len(), partitions.max(1), none, none) }
    })
}

/// Names are taken as bytes.
pub fn headers<'a>(headers: impl Iterator<Item = Header<'a>>) -> Option<OwnedHeaders> {
    let mut owned = None;
    for Header { name, value } in headers {
        let list = owned.get_or_insert_with(|| OwnedHeaders::new_with_capacity(TYPICAL_HEADER_COUNT)).as_borrowed();
        let (value, length) = value.map_or((std::ptr::null(), 0), |value| (value.as_ptr(), value.len()));
        // SAFETY: a `&BorrowedHeaders` is the C list's address, and nobody else has this list. The call
        // copies both slices, and cannot fail on a list of our own.
        unsafe {
            let list = std::ptr::from_ref::<BorrowedHeaders>(list).cast_mut().cast();
            bindings::rd_kafka_header_add(
                list,
                name.as_ptr().cast(),
                name.len() as isize,
                value.cast(),
                length as isize,
            );
        }
    }
    owned
}

/// A mock cluster otherwise keeps a group's first member waiting for 3 s.
pub fn let_mock_groups_form_at_once(client: &rdkafka::client::Client<impl ClientContext>) {
    // SAFETY: the client is borrowed, and owns its mock cluster if it has one.
    unsafe {
        let cluster = bindings::rd_kafka_handle_mock_cluster(client.native_ptr());
        if !cluster.is_null() {
            bindings::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
    }
}

/// # Safety
/// `start` is null, or has `length` bytes that live for `'a`.
unsafe fn bytes<'a>(start: *const u8, length: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, length) })
}

/// # Safety
/// `start` is null, or a C string.
unsafe fn text(start: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if start.is_null() { String::new() } else { unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned() }
}
