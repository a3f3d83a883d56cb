//! The last span of a record that has failed: the commit that settles it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use opentelemetry::trace::{SpanId, SpanKind};

use super::TracedRecord;
use crate::delivery::Job;
use crate::kafka::CommitEvent;
use crate::record::PartitionId;
use crate::route::inputs::Input;
use crate::telemetry::SpanBuilder;
use crate::telemetry::random_span_id;

/// Reached while commits do not get through, or in a flood of failures.
const MAX_RECORDS: usize = 8192;

/// The records that await their commit, by partition and offset. Each has the span id of its last attempt.
#[derive(Default)]
pub struct Uncommitted(BTreeMap<(PartitionId, i64), (TracedRecord, SpanId)>);

impl Uncommitted {
    /// A record that succeeded at once gets no commit span.
    pub fn add(&mut self, job: &Job, traced: TracedRecord, parent: SpanId) {
        match traced.is_of_failure {
            true if self.0.len() >= MAX_RECORDS => traced.telemetry.tracer.count_dropped(),
            true => drop(self.0.insert((job.partition, job.record.offset), (traced, parent))),
            false => {}
        }
    }

    pub fn committed(&mut self, event: &CommitEvent, inputs: &[Input]) {
        let (checkpoints, times) = match event {
            CommitEvent::Acknowledged { checkpoints, sent_at, took } => {
                let began = SystemTime::now() - sent_at.elapsed();
                (checkpoints, began..began + *took)
            }
            CommitEvent::Released(partitions) => return self.0.retain(|(id, _), _| !partitions.contains(id)),
            CommitEvent::Fetched(_) => return,
        };
        for (id, checkpoint) in checkpoints {
            for offsets in std::iter::once(0..checkpoint.offset).chain(checkpoint.settled.iter().cloned()) {
                for ((_, offset), (traced, parent)) in
                    self.0.extract_if((*id, offsets.start)..(*id, offsets.end), |_, _| true)
                {
                    let commit =
                        SpanBuilder::messaging(("commit", "settle"), Some(&inputs[id.topic].topic), SpanKind::Client);
                    let commit =
                        commit.with_ids_and_times(random_span_id(), parent, times.clone()).at(id.index, offset);
                    traced.export(commit.with("nixie.committed_offset", checkpoint.offset));
                }
            }
        }
    }
}
