//! Reads records at known offsets, with a client that is assigned by hand and joins no group. It blocks.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::client_builder::ConsumerClient;
use super::error_reporter::{self, ErrorReporter};
use super::raw::{Queue, QueueEvent};
use super::{Cluster, raw};
use crate::record::{Content, Origin};

/// A partition with no leader must not keep the reads of the others waiting for long.
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// A seek is cheaper than reading past more than this.
const MAX_BYTES_PASSED: usize = 2 << 20;
const MAX_OFFSETS_PASSED: i64 = 10_000;

pub struct CopyReader {
    client: ConsumerClient,
}

pub struct CopyBatch {
    /// The wanted records that were found, in order.
    pub records: Vec<(Origin, Content)>,
    /// A wanted offset below this that was not found is certain to be gone.
    pub read_until: i64,
}

impl Cluster {
    pub fn copy_reader(&self, group: &str) -> Result<CopyReader> {
        let mut config = self.settings.consumer(group);
        config
            // The next read waits for the last one's fetch to be answered.
            .set("fetch.wait.max.ms", "10")
            .set("queued.max.messages.kbytes", "1024")
            // Another producer's open transaction must not hide what nixie has written behind it.
            .set("isolation.level", "read_uncommitted");
        Ok(CopyReader { client: config.build(ErrorReporter::quiet())? })
    }
}

impl CopyReader {
    /// Gets past the first of the ascending `offsets`, and goes on while that is cheap and it has under `max_bytes`.
    pub fn read(&self, topic: &str, partition: i32, offsets: &[i64], max_bytes: usize) -> Result<CopyBatch> {
        let Some(&first) = offsets.first() else { return Ok(CopyBatch { records: Vec::new(), read_until: 0 }) };
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, partition, Offset::Offset(first))?;
        self.client.assign(&assignment)?;
        let batch = self.poll(topic, partition, offsets, max_bytes);
        // It would otherwise go on fetching.
        self.client.unassign()?;
        let mut batch = batch?;
        if batch.read_until <= first {
            batch.read_until = self.first_offset_not_gone(topic, partition, first)?;
        }
        Ok(batch)
    }

    fn poll(&self, topic: &str, partition: i32, mut offsets: &[i64], max_bytes: usize) -> Result<CopyBatch> {
        let queue = Queue::of_consumer(self.client.client());
        let name = std::sync::Arc::<str>::from(topic);
        let deadline = Instant::now() + READ_TIMEOUT;
        let mut batch = CopyBatch { records: Vec::new(), read_until: 0 };
        let mut bytes_kept = 0;
        let mut bytes_passed = 0;
        while Instant::now() < deadline
            && let Some(mut event) = queue.poll(deadline.saturating_duration_since(Instant::now()))
        {
            let raw::Message { offset, timestamp, key, value, headers, .. } = match event.decode() {
                QueueEvent::Record(it) if (it.topic, it.partition) == (topic.as_bytes(), partition) => it,
                QueueEvent::Error { code: code @ RDKafkaErrorCode::TopicAuthorizationFailed, .. } => {
                    bail!("cannot read `{topic}`: {code}; grant Read on the topic `{topic}`")
                }
                QueueEvent::Error {
                    code: RDKafkaErrorCode::PartitionEOF | RDKafkaErrorCode::AutoOffsetReset, ..
                } => break,
                QueueEvent::Error { code, reason, at: Some(at) }
                    if offsets.first().is_some_and(|wanted| *wanted >= at.offset)
                        && let Some(cause) = error_reporter::undecodable(code, &reason, &at) =>
                {
                    bail!(cause)
                }
                _ => continue,
            };
            batch.read_until = offset + 1;
            let bytes = [key, value, Some(headers)].into_iter().flatten().map(<[u8]>::len).sum::<usize>();
            let passed = offsets.split_off(..offsets.partition_point(|wanted| *wanted <= offset)).unwrap_or_default();
            if passed.last() == Some(&offset) {
                let origin = Origin { topic: name.clone(), partition, offset, timestamp };
                batch.records.push((origin, Content::with_encoded_headers(key, value, headers)));
                bytes_kept += bytes;
                bytes_passed = 0;
            } else {
                bytes_passed += bytes;
            }
            let is_next_near = offsets.first().is_some_and(|next| next - offset <= MAX_OFFSETS_PASSED);
            if !is_next_near || bytes_kept >= max_bytes || bytes_passed >= MAX_BYTES_PASSED {
                break;
            }
        }
        Ok(batch)
    }

    /// Only the leader's own word on where its log begins and ends shows that a record is gone.
    fn first_offset_not_gone(&self, topic: &str, partition: i32, wanted: i64) -> Result<i64> {
        let (start, end) = self.client.fetch_watermarks(topic, partition, READ_TIMEOUT).map_err(|error| {
            let code = error_reporter::code(&error);
            anyhow!("cannot read `{topic}`: {code}; {}", error_reporter::fix(code))
        })?;
        match wanted {
            _ if wanted < start => Ok(start),
            _ if wanted >= end => Ok(i64::MAX),
            _ => bail!("cannot read `{topic}`: Kafka does not answer; check that its partitions have leaders"),
        }
    }
}
