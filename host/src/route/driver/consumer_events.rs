//! Passes the consumer's events to the machine: records, rebalances and acknowledged commits.

use std::sync::Arc;

use super::Driver;
use crate::clock;
use crate::kafka::{CommitEvent, ConsumerEvent, OffsetGap};
use crate::letter::{self, ReadContext};
use crate::record::{Fetched, PartitionId};
use crate::route::problems;

impl Driver {
    pub(super) fn take_event(&mut self, event: ConsumerEvent) {
        self.took_event_at = self.read_clock();
        match event {
            ConsumerEvent::Batch(batch) => (self.unread, self.fetched) = (0..batch.len(), Arc::new(batch)),
            ConsumerEvent::Assigned(starts) => {
                self.log_rebalance("partitions assigned", starts.iter().map(|it| &it.id));
                // What is told of an earlier assignment must not be taken for this one.
                self.take_commit_events();
                starts.into_iter().for_each(|it| self.machine.assign(it.id, it.commit, it.topic_id));
            }
            ConsumerEvent::Revoking { partitions, are_lost } => {
                self.log_rebalance(if are_lost { "partitions lost" } else { "partitions revoked" }, &partitions);
                self.machine.revoke(partitions, are_lost);
            }
            ConsumerEvent::OutOfRange { partition, gap, new_position } => {
                if let Some(next) = new_position {
                    self.machine.repositioned(partition, next);
                }
                self.report_gap(partition, gap, new_position.is_none());
            }
            ConsumerEvent::Recreated { partition, topic_id, is_held } => {
                self.machine.recreated(partition, topic_id);
                self.consumer.confirm_recreation(partition);
                let gap = OffsetGap::of_recreated(&self.sources[partition.topic], partition.index);
                self.report_gap(partition, gap, is_held);
            }
            ConsumerEvent::Failed(error) => {
                self.failure = Some(error);
                self.machine.stop();
            }
            ConsumerEvent::Closed(_) => unreachable!("only `close` asks for it"),
        }
    }

    pub(super) fn take_commit_events(&mut self) {
        for event in self.consumer.commit_events() {
            if let CommitEvent::Acknowledged { commits, sent_at, .. } = &event {
                self.machine.commit_acknowledged(clock::to_monotonic(*sent_at), commits);
            }
            self.observers.iter_mut().for_each(|observer| observer.commit_event(&event));
        }
    }

    /// Gives the machine up to `count` of the unread records.
    #[inline]
    pub(super) fn admit_records(&mut self, count: usize) {
        for _ in 0..count.min(self.unread.len()) {
            self.admit_next_record();
        }
    }

    fn admit_next_record(&mut self) {
        let Some(index) = self.unread.next() else { return };
        let fetched = match self.fetched.get(index) {
            Fetched::Record(fetched) => fetched,
            Fetched::End { partition, next } => return self.machine.reached_end(partition, next),
        };
        let context = ReadContext { group: self.route.group(), retry_tier: 0, delay: 0, now: self.clock.wall };
        match letter::read(fetched.origin(), fetched.content.copied(), &context) {
            Some(record) => self.machine.fetched(fetched.partition, record),
            None => self.machine.advance(fetched.partition, fetched.offset + 1),
        }
    }

    fn report_gap(&mut self, partition: PartitionId, gap: OffsetGap, is_held: bool) {
        if is_held {
            self.gaps.insert(partition, gap);
            self.report_status();
        } else {
            problems::log(&self.route, &problems::of_passed_gap(&gap));
        }
    }

    fn log_rebalance<'a>(&self, what: &str, partitions: impl IntoIterator<Item = &'a PartitionId>) {
        let name = |id: &PartitionId| format!("{}:{}", self.sources[id.topic], id.index);
        let names = Vec::from_iter(partitions.into_iter().map(name));
        if !names.is_empty() {
            tracing::info!(route = self.route.name, partitions = names.join(" "), "{what}");
        }
    }
}
