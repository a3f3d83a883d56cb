//! Records on their way to the route's thread. They share one buffer, so that each record's own
//! allocation is made and freed on one thread.

use std::collections::VecDeque;

use crate::kafka::raw::Message;
use crate::record::{Content, PartitionId, Timestamp};

const MAX_ITEMS: usize = 2048;
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct FetchedBatch {
    items: VecDeque<BatchItem>,
    bytes: Vec<u8>,
    bytes_read: usize,
}

struct BatchItem {
    partition: PartitionId,
    offset: i64,
    timestamp: Option<Timestamp>,
    /// The lengths of the key, the value and the headers. `None` marks the partition's end.
    lengths: Option<[Option<usize>; 3]>,
}

pub enum Fetched {
    Record {
        offset: i64,
        timestamp: Option<Timestamp>,
        content: Content,
    },
    /// There is nothing more below `next`.
    End {
        next: i64,
    },
}

impl FetchedBatch {
    pub(super) fn push(&mut self, partition: PartitionId, message: &Message) {
        let fields = [message.key, message.value, Some(message.headers)];
        fields.iter().flatten().for_each(|field| self.bytes.extend_from_slice(field));
        let lengths = Some(fields.map(|field| field.map(<[u8]>::len)));
        self.items.push_back(BatchItem { partition, offset: message.offset, timestamp: message.timestamp, lengths });
    }

    pub(super) fn push_end(&mut self, partition: PartitionId, next: i64) {
        self.items.push_back(BatchItem { partition, offset: next, timestamp: None, lengths: None });
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.items.len() >= MAX_ITEMS || self.bytes.len() >= MAX_BYTES
    }

    /// Leaves an empty batch with room for as much again.
    pub(super) fn hand_over(&mut self) -> Self {
        let (items, bytes) =
            (VecDeque::with_capacity(self.items.len()), Vec::with_capacity(self.bytes.len().min(MAX_BYTES)));
        std::mem::replace(self, Self { items, bytes, bytes_read: 0 })
    }
}

impl Iterator for FetchedBatch {
    type Item = (PartitionId, Fetched);

    fn next(&mut self) -> Option<Self::Item> {
        let BatchItem { partition, offset, timestamp, lengths } = self.items.pop_front()?;
        let Some(lengths) = lengths else { return Some((partition, Fetched::End { next: offset })) };
        let mut rest = &self.bytes[self.bytes_read..];
        let [key, value, headers] = lengths.map(|length| rest.split_off(..length?));
        let content = Content::with_encoded_headers(key, value, headers.unwrap_or_default());
        self.bytes_read += content.size();
        Some((partition, Fetched::Record { offset, timestamp, content }))
    }
}
