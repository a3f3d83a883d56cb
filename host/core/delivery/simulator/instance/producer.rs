//! An instance's simulated producer. It keeps writes in order, and Kafka may delay, fail or refuse them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Instance;
use crate::delivery::simulator::broker::identify;
use crate::delivery::simulator::planted_bug::Bug;
use crate::delivery::simulator::scenario::{RecordKind, pick};
use crate::delivery::simulator::violation::{Checked, Violation, require};
use crate::delivery::simulator::world::Environment;
use crate::delivery::{Job, Write, WriteResult};
use crate::record::{Millis, PartitionId};

#[derive(Default)]
pub struct Producer {
    queue: VecDeque<QueuedWrite>,
    /// Writes were abandoned during this run of actions, so those that are queued now are resends.
    has_just_abandoned: bool,
}

struct QueuedWrite {
    job: Job,
    write: Arc<Write>,
    answered_at: Millis,
    /// The machine is to be told how it ends.
    is_awaited: bool,
    is_partition_released: bool,
}

impl Producer {
    pub fn next_answer_at(&self) -> Option<Millis> {
        self.queue.front().map(|queued| queued.answered_at)
    }

    pub fn stop_answering(&mut self) {
        self.queue.iter_mut().for_each(|queued| queued.is_awaited = false);
    }

    pub fn released(&mut self, partitions: &[PartitionId]) {
        self.queue.iter_mut().for_each(|it| it.is_partition_released |= partitions.contains(&it.job.partition));
    }

    pub fn end_of_actions(&mut self, env: &Environment) {
        match env.scenario.bug.filter(|_| std::mem::take(&mut self.has_just_abandoned)) {
            Some(Bug::DropsResentWrites) => self.queue.clear(),
            Some(Bug::ReversesResentWrites) => self.queue.make_contiguous().reverse(),
            _ => {}
        }
    }
}

impl Instance {
    pub(super) fn send(&mut self, job: Job, write: Arc<Write>, env: &mut Environment) {
        let is_trusted = env.scenario.has(Bug::TrustsUnsentDeadLetters) && matches!(*write, Write::Park(..));
        if is_trusted {
            self.machine.write_finished(job.handle, WriteResult::Acknowledged);
        }
        let slowest = if env.scenario.writes_are_slow.contains(&env.now) { 4000 } else { 300 };
        let longest = pick(&mut env.scenario.random, [5, 5, 5, slowest]);
        let answered_at = env.now + env.scenario.random.i64(1..=longest);
        let queued = QueuedWrite { job, write, answered_at, is_awaited: !is_trusted, is_partition_released: false };
        self.producer.queue.push_back(queued);
    }

    /// The first of them may have reached the broker.
    pub(super) fn abandon_writes(&mut self, env: &mut Environment) -> Checked {
        let mut queue = std::mem::take(&mut self.producer.queue);
        if !queue.is_empty() {
            env.count("abandoned write");
        }
        self.producer.has_just_abandoned = true;
        queue.truncate(env.scenario.random.usize(..=queue.len()));
        queue.iter().try_for_each(|queued| self.store_unless_refused(queued, env))
    }

    pub(super) fn answer_writes(&mut self, env: &mut Environment) -> Checked {
        while let Some(queued) = self.producer.queue.pop_front_if(|queued| queued.answered_at <= env.now) {
            let has_failed = env.scenario.writes_fail.contains(&env.now) && env.scenario.random.u8(..10) > 0;
            // A write can fail and be stored all the same.
            if !has_failed || env.scenario.random.u8(..10) == 0 {
                self.store_unless_refused(&queued, env)?;
            }
            let result = if has_failed {
                env.count("failed write");
                env.checker.write_failed(queued.job.partition);
                WriteResult::Failed("not enough replicas".into())
            } else if is_refused(&queued, env) {
                env.count("refused output");
                if env.scenario.has(Bug::ClassifiesOutsideLimits) {
                    self.check_may_call(&queued.job, env)?;
                }
                WriteResult::OutputRefused("too large".into())
            } else {
                WriteResult::Acknowledged
            };
            if queued.is_awaited && !(has_failed && env.scenario.has(Bug::ForgetsFailedWrites)) {
                self.machine.write_finished(queued.job.handle, result);
            }
        }
        Ok(())
    }

    fn store_unless_refused(&self, queued: &QueuedWrite, env: &mut Environment) -> Checked {
        if is_refused(queued, env) {
            return Ok(());
        }
        let (position, _) = identify(&queued.job);
        require(!queued.is_partition_released, Violation::WriteLandedAfterRelease { position })?;
        env.store(&queued.job, &queued.write, !self.consumer.is_fenced())
    }
}

fn is_refused(queued: &QueuedWrite, env: &Environment) -> bool {
    let (_, serial) = identify(&queued.job);
    matches!(*queued.write, Write::Outputs(_)) && env.checker.records[serial].kind == RecordKind::BadOutput
}
