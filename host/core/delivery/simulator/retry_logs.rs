//! The simulated retry topics and checkpoint topic. The rule tests use them too.

use std::collections::BTreeMap;
use std::convert::Infallible;

use crate::checkpoint::{
    CommittedRetryLog, CopyLocation, LogRecord, Logs, Recovery, RecoveryRequest, RouteNames, recover,
};
use crate::delivery::{CopiesRead, CopyRequest, Job, Write, WriteResult};
use crate::letter::redrive::RedriveHeaders;
use crate::letter::{self, FailedRecord, LetterMetadata, ReadContext};
use crate::record::{Content, Millis, Origin, PartitionId, Record, Timestamp};

pub const GROUP: &str = "group";
pub const SOURCE: &str = "source";
const CHECKPOINTS: (u8, i32) = (0, 0);

#[derive(Default)]
pub struct RetryLogs {
    /// A log is named by its retry tier and its partition. Each record has its timestamp.
    logs: BTreeMap<(u8, i32), Vec<(Content, Millis)>>,
    /// Retention has deleted the records that are older.
    pub expired_before: Millis,
    pub committed_by_earlier_release: Vec<CopyLocation>,
}

pub fn names() -> RouteNames {
    RouteNames { group: GROUP.into(), checkpoint_topic: topic_name(0).into(), sources: vec![SOURCE.into()] }
}

pub fn topic_name(retry_tier: u8) -> String {
    if retry_tier == 0 { "checkpoints".into() } else { format!("retry-{retry_tier}") }
}

impl RetryLogs {
    pub fn append(&mut self, retry_tier: u8, partition: i32, content: Content, now: Millis) -> CopyLocation {
        let log = self.logs.entry((retry_tier, partition)).or_default();
        log.push((content, now));
        CopyLocation { retry_tier, partition, offset: log.len() as i64 - 1 }
    }

    pub fn append_to_checkpoints(&mut self, content: Content, now: Millis) -> i64 {
        self.append(0, 0, content, now).offset
    }

    pub fn redrive(&mut self, partition: PartitionId, original: &Content, now: Millis) -> i64 {
        let headers = RedriveHeaders {
            has_new_idempotency_key: false,
            topic: &topic_name(0),
            is_addressed: false,
            for_partition: Some(&names().address(partition)),
            batch: "batch",
            operator: "operator",
            traceparent: None,
        };
        self.append_to_checkpoints(headers.record(&LetterMetadata::default(), original), now)
    }

    /// Stores a retry or a copy, and returns the answer that the daemon's writer gives.
    pub fn store_copy(&mut self, job: &Job, write: &Write, now: Millis) -> WriteResult {
        let (retry_tier, due_at, evidence) = match write {
            Write::Retry { retry_tier, due_at, evidence } => (*retry_tier, *due_at, Some(evidence)),
            Write::Copy { retry_tier, due_at, evidence } => (*retry_tier, *due_at, evidence.as_ref()),
            other => panic!("{other:?} is no copy"),
        };
        let topic = topic_name(retry_tier);
        let record = &*job.record;
        let content = match evidence {
            Some(evidence) => FailedRecord { record, evidence, group: GROUP, owner: None, traceparent: String::new() }
                .retry(&topic, due_at),
            None => letter::follower_copy(record, GROUP, &topic),
        };
        // The retry topics have fewer partitions than the source may have.
        let copy = self.append(retry_tier, if retry_tier == 0 { 0 } else { job.partition.index % 2 }, content, now);
        WriteResult::Copied(copy, self.copy_at(copy).filter(|_| matches!(write, Write::Retry { .. })).map(Box::new))
    }

    pub fn copy_at(&self, copy: CopyLocation) -> Option<Record> {
        let (here, content) = self.stored_at(copy)?;
        let context = ReadContext { group: GROUP, retry_tier: copy.retry_tier.into(), delay: 1000, now: Millis::MAX };
        letter::read(here, content, &context)
    }

    /// It stops after `count` of the offsets.
    pub fn read_copies(&self, request: &CopyRequest, count: usize) -> CopiesRead {
        let CopyRequest { retry_tier, partition, .. } = *request;
        let mut read = CopiesRead::default();
        let mut bytes = 0;
        for &offset in request.offsets.iter().take(count) {
            read.records.extend(self.copy_at(CopyLocation { retry_tier, partition, offset }));
            read.read_until = offset + 1;
            bytes += read.records.last().map_or(0, |record| record.content.size());
            if bytes >= request.max_bytes {
                break;
            }
        }
        read
    }

    pub fn end(&self, retry_tier: u8) -> i64 {
        self.logs.iter().filter(|((tier, _), _)| *tier == retry_tier).map(|(_, log)| log.len() as i64).sum()
    }

    pub fn inbox_record(&self, offset: i64) -> Option<(PartitionId, LogRecord)> {
        let (here, content) = self.stored_at(CopyLocation { retry_tier: 0, partition: 0, offset })?;
        LogRecord::read(&names(), here, content, Millis::MAX)
    }

    pub fn recover(&self, requests: Vec<RecoveryRequest>, now: Millis) -> Vec<Recovery> {
        let Ok(recoveries) = recover(requests, &mut &*self, now);
        recoveries.collect()
    }

    pub fn recreate_checkpoint_topic(&mut self) {
        self.logs.remove(&CHECKPOINTS);
    }

    fn stored_at(&self, CopyLocation { retry_tier, partition, offset }: CopyLocation) -> Option<(Origin, Content)> {
        let stored = self.logs.get(&(retry_tier, partition))?.get(offset as usize);
        let (content, millis) = stored.filter(|(_, at)| *at >= self.expired_before)?;
        let timestamp = Some(Timestamp { millis: *millis, log_append: false });
        Some((Origin { topic: topic_name(retry_tier).into(), partition, offset, timestamp }, content.clone()))
    }
}

impl Logs for &RetryLogs {
    type Error = Infallible;

    fn read_checkpoints(
        &mut self,
        from: i64,
        last: Option<i64>,
        each: &mut dyn FnMut(i64, PartitionId, LogRecord),
    ) -> Result<i64, Infallible> {
        let end = last.map_or(self.end(0), |last| self.end(0).min(last + 1));
        for offset in from..end {
            if let Some((partition, record)) = self.inbox_record(offset) {
                each(offset, partition, record);
            }
        }
        Ok(end)
    }

    fn read_retry_topics(
        &mut self,
        each: &mut dyn FnMut(PartitionId, CopyLocation, Record),
    ) -> Result<Vec<CommittedRetryLog>, Infallible> {
        for (&(retry_tier, partition), log) in self.logs.iter().filter(|(name, _)| **name != CHECKPOINTS) {
            for copy in (0..log.len() as i64).map(|offset| CopyLocation { retry_tier, partition, offset }) {
                if let Some(record) = self.copy_at(copy).filter(|_| !self.committed_by_earlier_release.contains(&copy))
                {
                    each(PartitionId { topic: 0, index: record.origin.partition }, copy, record);
                }
            }
        }
        Ok(self.committed_by_earlier_release.iter().map(|last| CommittedRetryLog { source: 0, last: *last }).collect())
    }
}

/// A retry record as release 0.1 wrote it, which no index names.
pub fn unindexed_retry(
    retry_tier: u8,
    partition: i32,
    origin_offset: i64,
    original: &Content,
    due_at: Millis,
) -> Content {
    let fields = [
        ("kafka_dlt-original-topic", SOURCE.to_owned()),
        ("kafka_dlt-original-partition", partition.to_string()),
        ("kafka_dlt-original-offset", origin_offset.to_string()),
        ("kafka_dlt-original-consumer-group", GROUP.to_owned()),
        ("x-retry-count", 3.to_string()),
        ("x-retry-due-at", due_at.to_string()),
    ];
    let marker = ("x-nixie", format!("version=1,kind=retry,topic={},count={}", topic_name(retry_tier), fields.len()));
    let headers = std::iter::once(&marker).chain(&fields);
    let headers =
        headers.map(|(name, value)| crate::record::Header { name: name.as_bytes(), value: Some(value.as_bytes()) });
    Content::new(original.key(), original.value(), headers)
}
