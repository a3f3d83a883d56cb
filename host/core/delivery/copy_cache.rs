//! The values of waiting records that still fit in memory. The rest are read from their copies when they are due.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pending_record::weight;
use crate::checkpoint::Position;
use crate::record::{PartitionId, Record};

type CacheKey = (PartitionId, Position);

pub struct CopyCache {
    max_bytes: usize,
    bytes: usize,
    /// Each record has the number of its insertion.
    records: BTreeMap<CacheKey, (u64, Arc<Record>)>,
    by_age: BTreeMap<u64, CacheKey>,
    insertions: u64,
}

impl CopyCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, bytes: 0, records: BTreeMap::new(), by_age: BTreeMap::new(), insertions: 0 }
    }

    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    pub fn contains(&self, partition: PartitionId, position: Position) -> bool {
        self.records.contains_key(&(partition, position))
    }

    /// The cache may be over its size until [`Self::trim`], so that a record of any size can be taken at once.
    pub fn insert(&mut self, partition: PartitionId, position: Position, record: Arc<Record>) {
        self.take(partition, position);
        self.insertions += 1;
        self.bytes += weight(&record);
        self.by_age.insert(self.insertions, (partition, position));
        self.records.insert((partition, position), (self.insertions, record));
    }

    pub fn take(&mut self, partition: PartitionId, position: Position) -> Option<Arc<Record>> {
        let (insertion, record) = self.records.remove(&(partition, position))?;
        self.by_age.remove(&insertion);
        self.bytes -= weight(&record);
        Some(record)
    }

    /// Drops the records that came first.
    pub fn trim(&mut self) {
        while self.bytes > self.max_bytes
            && let Some((_, &(partition, position))) = self.by_age.first_key_value()
        {
            self.take(partition, position);
        }
    }

    pub fn cancel(&mut self, is_gone: impl Fn(PartitionId) -> bool) {
        for (partition, position) in Vec::from_iter(self.records.keys().copied().filter(|(id, _)| is_gone(*id))) {
            self.take(partition, position);
        }
    }
}
