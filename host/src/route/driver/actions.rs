//! Carries out the machine's actions, and tells it their results.

use anyhow::Result;

use super::Driver;
use crate::delivery::{Action, Write, WriteResult};
use crate::kafka::CommitEvent;
use crate::record::{Millis, OffsetCommits};
use crate::route::calls::{FinishedCall, FinishedClassification, FinishedTask};
use crate::route::writer::{FinishedCheckpoint, FinishedWrite};

/// How long the task works before it looks at its events, and lets other routes run.
const TURN: Millis = 2;
const RECORDS_ADMITTED_TOGETHER: usize = 8;
const SUCCESSES_PER_CLOCK_READING: u32 = 8;

pub enum TurnEnd {
    Idle,
    TimeIsUp,
    /// Nothing else is to be done, and the unread records may run in batches.
    Batches,
    Close(OffsetCommits),
}

impl Driver {
    /// Carries out actions for one turn.
    pub(super) fn carry_out_actions(&mut self) -> Result<TurnEnd> {
        let ends_at = self.read_clock() + TURN;
        let mut quick_successes = 0;
        while let Some(action) = self.next_action() {
            match action {
                Action::Call(job) => match self.calls.start(self.version.plugins.clone(), job) {
                    // Reading the clock would be a good part of its cost.
                    Some(success @ FinishedCall { result: Ok(_), .. })
                        if quick_successes < SUCCESSES_PER_CLOCK_READING =>
                    {
                        quick_successes += 1;
                        self.call_finished(success);
                        continue;
                    }
                    Some(finished) => self.task_finished(FinishedTask::Call(finished)),
                    None => {}
                },
                Action::Classify(job, refusal) => self.calls.classify(self.version.plugins.clone(), job, *refusal),
                Action::Write(job, write) => self.writes.push(self.writer.send(job, write)),
                Action::WriteCheckpoint(handle, record) => {
                    self.checkpoints.push(self.writer.send_checkpoint(handle, &record));
                }
                Action::Recover(requests) => self.readers.recover(requests)?,
                Action::FollowInbox { from } => self.readers.follow_inbox(from)?,
                Action::ReadCopies(request) => self.readers.read_copies(*request)?,
                Action::AbandonWrites => {
                    self.checkpoints.clear();
                    self.writes.clear();
                    self.writer.abandon_all();
                }
                Action::Commit(commits) => self.consumer.commit(commits),
                Action::Release { partitions, commits } => {
                    self.consumer.release(commits);
                    self.gaps.retain(|id, _| !partitions.contains(id));
                }
                Action::PublishFloodHold { plugins } => {
                    if let Some(control) = &self.control {
                        control.publish_flood_hold(plugins);
                    }
                }
                Action::EraseFloodHold => {
                    if let Some(control) = &self.control {
                        control.erase_flood_hold();
                    }
                }
                Action::Close(commits) => return Ok(TurnEnd::Close(commits)),
            }
            quick_successes = 0;
            if self.read_clock() >= ends_at {
                return Ok(TurnEnd::TimeIsUp);
            }
        }
        let may_batch = self.prefers_batches() && self.machine.room_for_batches() > 0;
        Ok(if may_batch { TurnEnd::Batches } else { TurnEnd::Idle })
    }

    pub(super) fn task_finished(&mut self, finished: FinishedTask) {
        self.read_clock();
        match finished {
            FinishedTask::Call(call) => self.call_finished(call),
            FinishedTask::Classification(classification) => self.classification_finished(classification),
        }
    }

    pub(super) fn write_finished(&mut self, finished: FinishedWrite) {
        self.read_clock();
        let job = &finished.job;
        let topic = || self.writer.topic(job.partition, &finished.write);
        self.observers.iter_mut().for_each(|observer| observer.write_finished(&finished, &topic));
        match (&*finished.write, &finished.result) {
            (Write::Park(_, evidence), WriteResult::Acknowledged) => {
                self.recent_outcomes.parked(self.clock.monotonic, &evidence.classified.failure.error_type);
            }
            (Write::Skip(_), WriteResult::Acknowledged) => self.recent_outcomes.skipped(),
            _ => {}
        }
        // A late answer must not bring back what observers keep for a partition.
        if !self.machine.is_assigned(job.partition) {
            let event = CommitEvent::Released(vec![job.partition]);
            self.observers.iter_mut().for_each(|observer| observer.commit_event(&event));
        }
        self.machine.write_finished(job.handle, finished.result);
    }

    pub(super) fn checkpoint_written(&mut self, FinishedCheckpoint { handle, result }: FinishedCheckpoint) {
        self.read_clock();
        self.machine.checkpoint_written(handle, result);
    }

    /// Records are let in a few at a time, and only when nothing else can start. With a quick plugin, all
    /// that the machine holds then stays in the processor's cache.
    fn next_action(&mut self) -> Option<Action> {
        loop {
            let action = self.machine.next_action();
            if action.is_some() || self.unread.is_empty() || self.prefers_batches() {
                return action;
            }
            self.admit_records(RECORDS_ADMITTED_TOGETHER);
        }
    }

    fn call_finished(&mut self, call: FinishedCall) {
        let (classifying, is_fault) =
            call.result.as_ref().map_or_else(|it| (it.took, it.failure.is_fault()), |_| Default::default());
        self.batch_sizer.single_call_finished(call.took.saturating_sub(classifying), is_fault);
        self.attempt_finished(call);
    }

    pub(super) fn attempt_finished(&mut self, call: FinishedCall) {
        self.observers.iter_mut().for_each(|observer| observer.call_finished(&call));
        if let Some(shadow) = &call.plugins.shadow {
            shadow.offer(&call.job.record, call.job.attempt, &call.result);
        }
        if let Err(classified) = &call.result {
            let last = &mut self.hold_details;
            let kept = if classified.class().may_be_outage() {
                &mut last.outage_error_type
            } else {
                &mut last.other_error_type
            };
            kept.clone_from(&classified.failure.error_type);
            self.recent_outcomes.call_failed(&classified.failure.error_type);
        } else {
            self.recent_outcomes.call_succeeded();
        }
        self.machine.call_finished(call.job.handle, call.result);
    }

    fn classification_finished(&mut self, finished: FinishedClassification) {
        self.observers.iter_mut().for_each(|observer| observer.classification_finished(&finished));
        self.machine.classification_finished(finished.job.handle, finished.classified);
    }
}
