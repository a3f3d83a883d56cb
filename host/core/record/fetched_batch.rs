//! Records as the poll thread hands them over. They share one buffer, so one that succeeds in a batch is never
//! allocated.

use std::sync::Arc;

use super::{Content, Origin, PartitionId, Record, Timestamp};

const MAX_ITEMS: usize = 2048;

#[derive(Default)]
pub struct FetchedBatch {
    /// A [`PartitionId`]'s topic is an index into this list.
    topics: Arc<[Arc<str>]>,
    items: Vec<BatchItem>,
    bytes: Vec<u8>,
}

struct BatchItem {
    partition: PartitionId,
    offset: i64,
    timestamp: Option<Timestamp>,
    /// `None` marks the partition's end.
    place: Option<Place>,
}

/// Where a record's key, value and headers lie in the buffer. Kafka's own lengths have 31 bits.
struct Place {
    start: usize,
    length: u32,
    key_length: Option<u32>,
    value_length: Option<u32>,
}

pub enum Fetched<'a> {
    Record(FetchedRecord<'a>),
    /// There is nothing more below `next`.
    End {
        partition: PartitionId,
        next: i64,
    },
}

pub struct FetchedRecord<'a> {
    pub partition: PartitionId,
    pub offset: i64,
    pub content: Content<&'a [u8]>,
    timestamp: Option<Timestamp>,
    topics: &'a [Arc<str>],
}

impl FetchedRecord<'_> {
    pub fn origin(&self) -> Origin {
        let Self { partition, offset, timestamp, .. } = *self;
        Origin { topic: self.topics[partition.topic].clone(), partition: partition.index, offset, timestamp }
    }

    /// Copies a record that has no block of nixie's.
    pub fn to_record(&self) -> Record {
        Record::fresh(self.origin(), self.content.copied())
    }
}

impl FetchedBatch {
    pub fn new(topics: Arc<[Arc<str>]>) -> Self {
        Self { topics, ..Self::default() }
    }

    /// `headers` are in the record batch format, without their count.
    #[inline]
    pub fn push(
        &mut self,
        partition: PartitionId,
        offset: i64,
        timestamp: Option<Timestamp>,
        [key, value]: [Option<&[u8]>; 2],
        headers: &[u8],
    ) {
        let start = self.bytes.len();
        for field in [key.unwrap_or_default(), value.unwrap_or_default(), headers] {
            self.bytes.extend_from_slice(field);
        }
        let [key_length, value_length] = [key, value].map(|field| field.map(|bytes| bytes.len() as u32));
        let place = Place { start, length: (self.bytes.len() - start) as u32, key_length, value_length };
        self.items.push(BatchItem { partition, offset, timestamp, place: Some(place) });
    }

    pub fn push_end(&mut self, partition: PartitionId, next: i64) {
        self.items.push(BatchItem { partition, offset: next, timestamp: None, place: None });
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_full(&self, max_bytes: usize) -> bool {
        self.items.len() >= MAX_ITEMS || self.bytes.len() >= max_bytes
    }

    /// Leaves an empty batch with room for as much again.
    pub fn hand_over(&mut self, max_bytes: usize) -> Self {
        let items = Vec::with_capacity(self.items.len());
        let bytes = Vec::with_capacity(self.bytes.len().min(max_bytes + max_bytes / 8));
        std::mem::replace(self, Self { topics: self.topics.clone(), items, bytes })
    }

    #[inline]
    pub fn get(&self, index: usize) -> Fetched<'_> {
        let BatchItem { partition, offset, timestamp, ref place } = self.items[index];
        let Some(place) = place else { return Fetched::End { partition, next: offset } };
        let [key_length, value_length] = [place.key_length, place.value_length].map(|it| it.map(|it| it as usize));
        let content = Content::in_place(&self.bytes[place.start..][..place.length as usize], key_length, value_length);
        Fetched::Record(FetchedRecord { partition, offset, content, timestamp, topics: &self.topics })
    }

    /// `None` for a partition's end.
    #[inline]
    pub fn record(&self, index: usize) -> Option<FetchedRecord<'_>> {
        match self.get(index) {
            Fetched::Record(record) => Some(record),
            Fetched::End { .. } => None,
        }
    }
}
