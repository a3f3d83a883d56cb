//! The last span of a record that has failed: the commit that settles it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use opentelemetry::trace::{SpanId, SpanKind};

use super::{ReadAt, TracedRecord};
use crate::clock;
use crate::delivery::Job;
use crate::kafka::CommitEvent;
use crate::record::{MonotonicTime, PartitionId};
use crate::telemetry::{SpanBuilder, random_span_id};

/// Reached while commits do not get through, or in a flood of failures.
const MAX_RECORDS: usize = 8192;

/// The records that await their commit, by source partition.
#[derive(Default)]
pub struct Uncommitted {
    records: BTreeMap<PartitionId, Vec<Settled>>,
    count: usize,
}

struct Settled {
    read_at: ReadAt,
    /// A record that has waited on Kafka is settled by the first checkpoint after this time, and not by an offset.
    left_index_at: Option<MonotonicTime>,
    traced: TracedRecord,
    last_attempt: SpanId,
}

impl Uncommitted {
    /// A record that succeeded at once gets no commit span.
    pub(super) fn add(&mut self, job: &Job, read_at: ReadAt, traced: TracedRecord, last_attempt: SpanId) {
        if !traced.is_of_failure {
            return;
        }
        if self.count >= MAX_RECORDS {
            return traced.telemetry.tracer.count_dropped();
        }
        self.count += 1;
        let left_index_at = job.copy.as_ref().map(|_| clock::read().monotonic);
        self.records.entry(job.partition).or_default().push(Settled { read_at, left_index_at, traced, last_attempt });
    }

    pub fn committed(&mut self, event: &CommitEvent) {
        let (commits, times) = match event {
            CommitEvent::Acknowledged { commits, sent_at, took } => {
                let began = SystemTime::now() - sent_at.elapsed();
                (commits, began..began + *took)
            }
            CommitEvent::Released(partitions) => {
                self.count -=
                    partitions.iter().filter_map(|id| self.records.remove(id)).map(|it| it.len()).sum::<usize>();
                return;
            }
            CommitEvent::Fetched(_) => return,
        };
        for (id, commit) in commits {
            let is_covered = |it: &mut Settled| {
                it.left_index_at.map_or(commit.covers(it.read_at.offset), |at| at <= commit.taken_at)
            };
            for Settled { read_at, traced, last_attempt, .. } in
                self.records.entry(*id).or_default().extract_if(.., is_covered)
            {
                self.count -= 1;
                let span = SpanBuilder::messaging(("commit", "settle"), Some(&read_at.topic), SpanKind::Client)
                    .with_ids_and_times(random_span_id(), last_attempt, times.clone())
                    .at(read_at.partition, read_at.offset);
                traced.export(span.with("nixie.committed_offset", commit.offset));
            }
        }
    }
}
