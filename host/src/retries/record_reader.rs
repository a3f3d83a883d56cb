//! Reads failing records in the order of their logs, since a seek to each would be far too slow.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::Result;

use super::entries::{FailingEntry, KnownFrom};
use super::{FailingRecord, RetryContext, read_copy};
use crate::checkpoint::{fingerprint, key_hash};
use crate::kafka::CopyReader;
use crate::record::{Content, Origin, Record};

/// No more than about this much of the records' values is in memory.
const BATCH_BYTES: usize = 8 << 20;

/// A log is a route's index, a topic and a partition.
type Log = (usize, Arc<str>, i32);

pub(super) struct RecordReader<'a> {
    context: &'a RetryContext,
    clients: BTreeMap<usize, CopyReader>,
    /// A log that has failed is not tried again, since each try may take seconds.
    errors: BTreeMap<Log, String>,
}

impl<'a> RecordReader<'a> {
    pub fn new(context: &'a RetryContext) -> Self {
        Self { context, clients: BTreeMap::new(), errors: BTreeMap::new() }
    }

    /// Returns a record for each entry, in no set order. One that cannot be read has a `problem`.
    pub fn read(&mut self, entries: impl Iterator<Item = FailingEntry>) -> Result<Vec<FailingRecord>> {
        let mut by_log = BTreeMap::<Log, Vec<_>>::new();
        for entry in entries {
            let log = (entry.partition.route, entry.location.topic.clone(), entry.location.partition);
            by_log.entry(log).or_default().push(entry);
        }
        let mut records = Vec::new();
        for (log, entries) in by_log {
            self.read_log(log, entries, &mut records)?;
        }
        Ok(records)
    }

    fn read_log(&mut self, log: Log, mut entries: Vec<FailingEntry>, records: &mut Vec<FailingRecord>) -> Result<()> {
        let context = self.context;
        let (route, topic, partition) = &log;
        let client = match self.clients.entry(*route) {
            Entry::Occupied(client) => client.into_mut(),
            Entry::Vacant(slot) => slot.insert(context.cluster.copy_reader(context.routes[*route].group())?),
        };
        entries.sort_unstable_by_key(|entry| entry.location.offset);
        let offsets = Vec::from_iter(entries.iter().map(|entry| entry.location.offset));
        let gone = format!("`{topic}` no longer has the record");
        let mut entries = entries.into_iter();
        while entries.len() > 0 && !self.errors.contains_key(&log) {
            let wanted = &offsets[offsets.len() - entries.len()..];
            match client.read(topic, *partition, wanted, BATCH_BYTES) {
                Ok(batch) => {
                    let mut found = BTreeMap::from_iter(batch.records.into_iter().map(|it| (it.0.offset, it)));
                    let passed = wanted.partition_point(|offset| *offset < batch.read_until).max(1);
                    records.extend(entries.by_ref().take(passed).map(|entry| {
                        let record = found.remove(&entry.location.offset).and_then(|it| verified(context, &entry, it));
                        FailingRecord::new(context, entry, record.as_ref().ok_or(&gone))
                    }));
                }
                Err(error) => drop(self.errors.insert(log.clone(), format!("{error:#}"))),
            }
        }
        records.extend(entries.map(|entry| FailingRecord::new(context, entry, Err(&self.errors[&log]))));
        Ok(())
    }
}

/// A topic that was recreated may have another record at the entry's offset.
fn verified(context: &RetryContext, entry: &FailingEntry, (here, content): (Origin, Content)) -> Option<Record> {
    let route = context.route(entry.partition);
    match entry.known_from {
        KnownFrom::Index { retry_tier, fingerprint: wanted } => {
            read_copy(route, retry_tier, here, content).filter(|record| fingerprint(record) == wanted)
        }
        // The tier matters only for the due time, which the report has.
        KnownFrom::Report(_) => {
            read_copy(route, 0, here, content).filter(|record| key_hash(record.content.key()) == entry.target.key_hash)
        }
    }
}
