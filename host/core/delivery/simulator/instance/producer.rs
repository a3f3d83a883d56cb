//! An instance's simulated producer. It keeps writes in order, and Kafka may delay, fail or refuse them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Instance;
use crate::checkpoint::CopyLocation;
use crate::delivery::simulator::broker::serial_of;
use crate::delivery::simulator::planted_bug::Bug;
use crate::delivery::simulator::scenario::{RecordKind, pick};
use crate::delivery::simulator::violation::{Checked, Violation, require};
use crate::delivery::simulator::world::Environment;
use crate::delivery::{CheckpointHandle, Job, Write, WriteResult};
use crate::record::{Content, Millis, PartitionId};

#[derive(Default)]
pub struct Producer {
    queue: VecDeque<QueuedWrite>,
    /// They go to another topic, so they keep no order with the other writes.
    checkpoints: VecDeque<(Millis, CheckpointHandle, Content)>,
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
        let of_checkpoint = self.checkpoints.front().map(|(at, ..)| *at);
        self.queue.front().map(|queued| queued.answered_at).into_iter().chain(of_checkpoint).min()
    }

    pub fn stop_answering(&mut self) {
        self.queue.iter_mut().for_each(|queued| queued.is_awaited = false);
    }

    pub fn released(&mut self, partitions: &[PartitionId]) {
        self.queue.iter_mut().for_each(|it| it.is_partition_released |= partitions.contains(&it.job.partition));
    }

    pub fn send_checkpoint(&mut self, handle: CheckpointHandle, record: Content, env: &mut Environment) {
        self.checkpoints.push_back((answer_time(env), handle, record));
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
        if matches!(*write, Write::Park(..) | Write::Skip(_)) {
            env.checker.finished(serial_of(&job.record));
        }
        let guessed =
            |retry_tier| CopyLocation { retry_tier, partition: 0, offset: env.broker.retry_logs.end(retry_tier) };
        let early_answer = match (env.scenario.bug, &*write) {
            (Some(Bug::TrustsUnsentDeadLetters), Write::Park(..)) => Some(WriteResult::Acknowledged),
            (Some(Bug::TrustsUnsentCopies), Write::Copy { .. }) if job.copy.is_none() => {
                Some(WriteResult::Copied(guessed(1), None))
            }
            _ => None,
        };
        let is_awaited = early_answer.is_none();
        if let Some(answer) = early_answer {
            self.machine.write_finished(job.handle, answer);
        }
        let answered_at = answer_time(env);
        self.producer.queue.push_back(QueuedWrite {
            job,
            write,
            answered_at,
            is_awaited,
            is_partition_released: false,
        });
    }

    /// The first of them may have reached the broker.
    pub(super) fn abandon_writes(&mut self, env: &mut Environment) -> Checked {
        let mut checkpoints = std::mem::take(&mut self.producer.checkpoints);
        checkpoints.truncate(env.scenario.random.usize(..=checkpoints.len()));
        for (.., record) in checkpoints {
            self.store_checkpoint(record, env);
        }
        let mut queue = std::mem::take(&mut self.producer.queue);
        if !queue.is_empty() {
            env.count("abandoned write");
        }
        self.producer.has_just_abandoned = true;
        queue.truncate(env.scenario.random.usize(..=queue.len()));
        queue.iter().try_for_each(|queued| self.store_unless_refused(queued, env).map(drop))
    }

    pub(super) fn answer_writes(&mut self, env: &mut Environment) -> Checked {
        while let Some((_, handle, record)) = self.producer.checkpoints.pop_front_if(|(at, ..)| *at <= env.now) {
            let (has_failed, is_stored) = fate(env);
            let end = env.broker.retry_logs.end(0);
            if is_stored {
                self.store_checkpoint(record, env);
            }
            let is_trusted = !has_failed || env.scenario.has(Bug::TrustsFailedCheckpoints);
            self.machine
                .checkpoint_written(handle, if is_trusted { Ok(end) } else { Err("not enough replicas".into()) });
        }
        while let Some(queued) = self.producer.queue.pop_front_if(|queued| queued.answered_at <= env.now) {
            let (has_failed, is_stored) = fate(env);
            let stored = is_stored.then(|| self.store_unless_refused(&queued, env)).transpose()?;
            let result = stored.filter(|_| !has_failed).unwrap_or_else(|| {
                env.count("failed write");
                env.checker.write_failed(queued.job.partition);
                WriteResult::Failed("not enough replicas".into())
            });
            if matches!(result, WriteResult::OutputRefused(_)) && env.scenario.has(Bug::ClassifiesOutsideLimits) {
                self.check_may_call(serial_of(&queued.job.record), env)?;
            }
            if queued.is_awaited && !(has_failed && env.scenario.has(Bug::ForgetsFailedWrites)) {
                self.machine.write_finished(queued.job.handle, result);
            }
        }
        Ok(())
    }

    fn store_checkpoint(&self, record: Content, env: &mut Environment) {
        env.count(if self.consumer.is_fenced() { "checkpoint of a fenced owner" } else { "checkpoint" });
        let now = env.wall();
        env.broker.retry_logs.append_to_checkpoints(record, now);
    }

    fn store_unless_refused(&self, queued: &QueuedWrite, env: &mut Environment) -> Result<WriteResult, Violation> {
        let serial = serial_of(&queued.job.record);
        match *queued.write {
            Write::Outputs(_) if env.checker.records[serial].kind == RecordKind::BadOutput => {
                env.count("refused output");
                return Ok(WriteResult::OutputRefused("too large".into()));
            }
            Write::Retry { .. } | Write::Copy { .. } if env.scenario.has_large_records && serial.is_multiple_of(7) => {
                env.count("refused copy");
                return Ok(WriteResult::TooLargeToRetry);
            }
            _ => {}
        }
        require(!queued.is_partition_released, Violation::WriteLandedAfterRelease { serial })?;
        env.store(&queued.job, &queued.write, !self.consumer.is_fenced())
    }
}

fn answer_time(env: &mut Environment) -> Millis {
    let slowest = if env.scenario.writes_are_slow.contains(&env.now) { 4000 } else { 300 };
    let longest = pick(&mut env.scenario.random, [5, 5, 5, slowest]);
    env.now + env.scenario.random.i64(1..=longest)
}

/// Says whether a write fails, and whether it is stored. It can fail and be stored all the same.
fn fate(env: &mut Environment) -> (bool, bool) {
    let has_failed = env.scenario.writes_fail.contains(&env.now) && env.scenario.random.u8(..10) > 0;
    (has_failed, !has_failed || env.scenario.random.u8(..10) == 0)
}
