//! The consumer's events: records, and partitions that come and go.

use super::Driver;
use crate::clock::now;
use crate::kafka::{Event, Fetched, OffsetGap};
use crate::letter::{self, ReadContext};
use crate::record::{Millis, Origin, PartitionId};
use crate::route::inputs::Input;
use crate::route::observers;

impl Driver {
    pub(super) fn take(&mut self, event: Event) {
        let now = now();
        self.took_event_at = now;
        match event {
            Event::Batch(batch) => self.unread = batch,
            Event::Assigned(starts) => {
                let ids: Vec<_> = starts.iter().map(|(id, _)| *id).collect();
                observers::log_rebalance(&self.route, "partitions assigned", &self.inputs, &ids);
                // What is told of an earlier assignment must not be taken for this one.
                self.tell_commits();
                starts.into_iter().for_each(|(id, commit)| self.machine.assign(id, commit));
                if self.stop_by.is_some() {
                    self.machine.drain(&ids);
                }
            }
            Event::Revoking { by, partitions, are_lost } => {
                let what = if are_lost { "partitions lost" } else { "partitions revoked" };
                observers::log_rebalance(&self.route, what, &self.inputs, &partitions);
                self.machine.drain(&partitions);
                self.revoking.insert(by, (partitions, if are_lost { now } else { now + self.drain_time }));
            }
            Event::OutOfRange { partition, gap, new_position: Some(next) } => {
                observers::log_passed_gap(&self.route, &gap);
                self.machine.repositioned(partition, next);
            }
            Event::OutOfRange { partition, gap, new_position: None } => {
                self.gaps.insert(partition, gap);
                self.look(now);
            }
            Event::Recreated { partition, is_held } => {
                self.machine.repositioned(partition, 0);
                self.consumer.restarted(partition);
                let gap = OffsetGap::of_recreated(&self.inputs[partition.topic].topic, partition.index);
                if is_held {
                    self.gaps.insert(partition, gap);
                    self.look(now);
                } else {
                    observers::log_passed_gap(&self.route, &gap);
                }
            }
            Event::Failed(error) => {
                self.failure = Some(error);
                self.begin_stop();
            }
            Event::Closed(_) => unreachable!("only `close` asks for it"),
        }
    }

    pub(super) fn admit_some(&mut self, now: Millis, count: usize) {
        for _ in 0..count {
            let Some((id, fetched)) = self.unread.next() else { break };
            self.admit(now, id, fetched);
        }
    }

    fn admit(&mut self, now: Millis, id: PartitionId, fetched: Fetched) {
        let (offset, timestamp, content) = match fetched {
            Fetched::Record { offset, timestamp, content } => (offset, timestamp, content),
            Fetched::End { next } => return self.machine.advance(id, next),
        };
        let Input { topic, retry_tier, delay, .. } = &self.inputs[id.topic];
        let here = Origin { topic: topic.clone(), partition: id.index, offset, timestamp };
        match letter::read(
            here,
            content,
            &ReadContext { group: self.route.group(), retry_tier: *retry_tier, delay: *delay, now },
        ) {
            Some(record) => self.machine.fetched(id, record),
            None => self.machine.advance(id, offset + 1),
        }
    }
}
