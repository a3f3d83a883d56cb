//! The offsets that a scan reads.

use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};
use std::path::Path;

use crate::dlt::{DltError, RecordId, Result, archive};
use crate::kafka::{Cluster, TopicLookup};
use crate::record::Origin;

/// A damaged archive must not make this allocate without bound.
const MAX_PARTITIONS: i32 = 1_000_000;

/// This has the end offset of each partition, by topic.
pub type EndOffsets = BTreeMap<String, Vec<i64>>;

/// The bounds are the offsets to read in each partition, by topic.
pub struct ScanBounds(BTreeMap<String, Vec<Range<i64>>>);

impl ScanBounds {
    /// Covers all that the topics hold now. A topic that does not exist is left out.
    pub(super) fn fetch<'t>(cluster: &Cluster, topics: impl Iterator<Item = &'t str>) -> Result<Self> {
        let mut bounds = BTreeMap::new();
        for topic in topics {
            match cluster.topic(topic)? {
                TopicLookup::Topic(_) => {}
                TopicLookup::Nothing => continue,
                TopicLookup::Forbidden => return Err(DltError::ReadDenied { topic: topic.into() }),
            }
            let (logs, hidden) = cluster.logs_and_hidden(topic)?;
            for from in hidden {
                let fix = "run the command again when the transaction has ended";
                tracing::warn!(%from, mend = fix, "the scan is incomplete, since an open transaction hides records");
            }
            bounds.insert(topic.into(), logs);
        }
        Ok(Self(bounds))
    }

    /// Covers all that the archive holds now.
    pub(super) fn of_archive(folder: &Path) -> Result<Self> {
        let mut bounds = BTreeMap::<String, Vec<Range<i64>>>::new();
        let _ = archive::each_letter(folder, |at, _, _| {
            let logs = bounds.entry(at.topic.to_string()).or_default();
            let partition = at.partition.min(MAX_PARTITIONS) as usize;
            logs.resize(logs.len().max(partition + 1), 0..0);
            logs[partition].end = logs[partition].end.max(at.offset.saturating_add(1));
            ControlFlow::Continue(())
        })?;
        Ok(Self(bounds))
    }

    pub(super) fn contains(&self, at: &Origin) -> bool {
        self.of(&at.topic).and_then(|logs| logs.get(at.partition as usize)).is_some_and(|log| log.contains(&at.offset))
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(super) fn of(&self, topic: &str) -> Option<&[Range<i64>]> {
        self.0.get(topic).map(Vec::as_slice)
    }

    pub fn ends(&self) -> EndOffsets {
        self.0.iter().map(|(topic, logs)| (topic.clone(), logs.iter().map(|log| log.end).collect())).collect()
    }

    pub fn end_at(&mut self, ends: &EndOffsets) {
        self.narrow(|topic, partition, log| {
            let end = ends.get(topic).and_then(|ends| ends.get(partition as usize));
            log.start..end.map_or(0, |end| log.end.min(*end))
        });
    }

    pub(super) fn end_first_partitions_at<'t>(&mut self, ends: impl Iterator<Item = (&'t str, i64)>) {
        for (topic, end) in ends {
            if let Some(log) = self.0.get_mut(topic).and_then(|logs| logs.first_mut()) {
                log.end = log.end.min(end);
            }
        }
    }

    /// Keeps the newest records of each partition, and counts the others.
    pub fn keep_last(&mut self, records: i64) -> i64 {
        let before = self.records();
        self.narrow(|_, _, log| log.start.max(log.end - records)..log.end);
        before - self.records()
    }

    /// Narrows each partition to the range that has these ids. With no ids it changes nothing.
    pub fn keep_around<'i>(&mut self, ids: impl Iterator<Item = &'i RecordId>) {
        let mut ranges = HashMap::new();
        for RecordId { topic, partition, offset } in ids {
            let range = ranges.entry((&**topic, *partition)).or_insert(*offset..*offset);
            *range = range.start.min(*offset)..range.end.max(offset.saturating_add(1));
        }
        if !ranges.is_empty() {
            self.narrow(|topic, partition, log| {
                ranges.get(&(topic, partition)).map_or(0..0, |it| log.start.max(it.start)..log.end.min(it.end))
            });
        }
    }

    fn narrow(&mut self, narrowed: impl Fn(&str, i32, &Range<i64>) -> Range<i64>) {
        for (topic, logs) in &mut self.0 {
            (0..).zip(logs).for_each(|(partition, log)| *log = narrowed(topic, partition, log));
        }
    }

    pub(super) fn records(&self) -> i64 {
        self.0.values().flatten().map(|log| (log.end - log.start).max(0)).sum()
    }
}
