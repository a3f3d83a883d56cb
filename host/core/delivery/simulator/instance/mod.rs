//! One simulated process. Like the daemon's driver, it only tells the machine of events and carries out its actions.

mod batches;
mod consumer;
mod producer;
mod readers;

use super::broker::serial_of;
use super::control_checker::InstanceView;
use super::planted_bug::Bug;
use super::record_checker::Serial;
use super::retry_logs::names;
use super::scenario::{DRAIN_TIMEOUT, pick};
use super::service::Call;
use super::violation::{Checked, Violation, require};
use super::world::Environment;
use crate::control::{Attribution, ControlRecord, ControlState, FloodRecord};
use crate::delivery::{Action, FailingInPlace, HoldReason, Job, Machine, MachineOptions, Ordering};
use crate::record::{Class, Content, Millis};
use consumer::Consumer;
use producer::Producer;
use readers::Readers;

/// The group gives up a member that is silent for longer.
const SESSION_TIMEOUT: Millis = 6_000;

pub struct Instance {
    machine: Machine,
    consumer: Consumer,
    producer: Producer,
    readers: Readers,
    calls: Vec<Call>,
    /// The control topic as far as this instance has read it.
    control_state: ControlState,
    control_records_read: usize,
    plugins: String,
    undisturbed_since: Millis,
    holds_for_flood_since: Option<Millis>,
    frozen_until: Option<Millis>,
    /// When a stop must be over.
    stop_deadline: Option<Millis>,
    pub has_exited: bool,
}

impl Instance {
    pub fn start(env: &mut Environment) -> Self {
        let mut policy = env.scenario.policy.clone();
        if env.scenario.has(Bug::IgnoresOrder) {
            policy.ordering = Ordering::None;
        }
        let options = MachineOptions {
            seed: env.scenario.random.u64(..),
            drain_timeout: if env.scenario.has(Bug::DrainsWithNoDeadline) { Millis::MAX } else { DRAIN_TIMEOUT },
            plugins: env.plugins.clone(),
            names: Some(names()),
            retention: env.scenario.retention,
            passes_over_missing: false,
            max_waiting: env.scenario.max_waiting,
        };
        let mut machine = Machine::new(policy, options, env.clock());
        machine.join_control_topic("instance", &env.broker.control_state);
        Self {
            machine,
            consumer: Consumer::default(),
            producer: Producer::default(),
            readers: Readers::default(),
            calls: Vec::new(),
            control_state: env.broker.control_state.clone(),
            control_records_read: env.broker.control_log.len(),
            plugins: env.plugins.clone(),
            undisturbed_since: env.now,
            holds_for_flood_since: None,
            frozen_until: None,
            stop_deadline: None,
            has_exited: false,
        }
    }

    pub fn is_running(&self) -> bool {
        self.frozen_until.is_none() && !self.consumer.is_fenced()
    }

    pub fn is_held(&self) -> bool {
        self.machine.is_held(HoldReason::Flood) || self.machine.is_held(HoldReason::Paused)
    }

    pub fn is_fenced(&self) -> bool {
        self.consumer.is_fenced()
    }

    pub fn failing_in_place(&self) -> Vec<FailingInPlace> {
        self.machine.failing_in_place(100).0
    }

    pub fn crash(&mut self, env: &mut Environment) -> Checked {
        self.has_exited = true;
        self.abandon_writes(env)
    }

    pub fn stop(&mut self, env: &Environment) {
        self.machine.set_clock(env.clock());
        self.machine.stop();
        self.stop_deadline.get_or_insert(env.now + DRAIN_TIMEOUT);
    }

    pub fn freeze(&mut self, env: &mut Environment) {
        let length = pick(&mut env.scenario.random, [2_500, 5_000, 8_000]);
        let wakes_at = env.now + length;
        self.frozen_until = Some(wakes_at);
        self.stop_deadline = self.stop_deadline.map(|deadline| deadline.max(wakes_at));
        self.consumer.freeze(wakes_at, env);
        if length > SESSION_TIMEOUT {
            env.count("fence");
            self.consumer.fence(wakes_at + env.scenario.random.i64(0..3000));
            self.calls.iter_mut().for_each(|call| call.is_stale = true);
        }
        // A plugin takes its timeout for the record's fault, and the machine must not believe it.
        for call in &mut self.calls {
            call.failure = call.failure.or(Some(Class::Rejected).filter(|_| env.scenario.random.bool()));
            call.has_stalled = true;
        }
    }

    pub fn next_event_at(&self, env: &Environment) -> Millis {
        let deadline = env.now + (self.machine.next_deadline() - env.clock().monotonic);
        let answers = self.calls.iter().map(|call| call.ends_at).chain(self.producer.next_answer_at());
        let answers = answers.chain(self.readers.next_answer_at());
        self.frozen_until.unwrap_or_else(|| answers.chain(self.consumer.next_answer_at()).fold(deadline, Ord::min))
    }

    pub fn step(&mut self, env: &mut Environment) -> Checked {
        if self.frozen_until.take_if(|until| *until <= env.now).is_some() {
            self.undisturbed_since = env.now;
        }
        if self.frozen_until.is_some() {
            return Ok(());
        }
        self.machine.set_clock(env.clock());
        self.end_calls(env)?;
        self.answer_writes(env)?;
        self.answer_reads(env);
        self.poll(env)?;
        if self.has_exited {
            return Ok(());
        }
        self.follow_control_topic(env);
        if self.plugins != env.plugins && env.scenario.random.u8(..4) == 0 {
            self.swap_plugins(env)?;
        }
        self.carry_out_actions(env)?;
        // The reports must not panic, whatever the state.
        if env.scenario.random.u8(..50) == 0 {
            let waiting = self.machine.waiting();
            assert!(waiting.failing <= waiting.records, "{waiting:?}");
            drop((self.machine.stuck_partitions(), self.machine.retry_problems()));
        }
        self.check_deadlines(env)
    }

    fn carry_out_actions(&mut self, env: &mut Environment) -> Checked {
        while let Some(action) = self.machine.next_action() {
            match action {
                Action::Call(job) => self.begin_call(job, env)?,
                Action::Classify(job, _) => self.begin_classification(job, env)?,
                Action::Write(job, write) => self.send(job, write, env),
                Action::WriteCheckpoint(handle, record) => self.producer.send_checkpoint(handle, record, env),
                Action::Recover(requests) => self.readers.recover(requests, env),
                Action::FollowInbox { from } => self.readers.follow_inbox(from, env),
                Action::ReadCopies(request) => self.readers.read_copies(request, env),
                Action::AbandonWrites if env.scenario.has(Bug::KeepsAbandonedWrites) => self.producer.stop_answering(),
                Action::AbandonWrites => self.abandon_writes(env)?,
                Action::Commit(commits) => self.commit(commits, env)?,
                Action::Release { partitions, commits } => {
                    self.calls.iter_mut().for_each(|call| call.is_stale |= partitions.contains(&call.job.partition));
                    self.producer.released(&partitions);
                    self.consumer.release(&partitions, &commits, env)?;
                }
                Action::PublishFloodHold { .. } if env.scenario.has(Bug::KeepsFloodHoldToItself) => {}
                Action::PublishFloodHold { plugins } => {
                    env.count("flood hold");
                    let attribution = Attribution { at: env.wall(), by: "instance".into() };
                    env.write_control(ControlRecord::Flood(FloodRecord { attribution, plugins }).encode());
                }
                Action::EraseFloodHold if env.scenario.has(Bug::KeepsFloodHoldAfterSwap) => {}
                Action::EraseFloodHold => {
                    env.count("erased flood hold");
                    env.write_control(Content::new(Some(ControlRecord::FLOOD_KEY.as_bytes()), None, []));
                }
                Action::Close(commits) => {
                    self.has_exited = true;
                    return self.consumer.close(&commits, env);
                }
            }
        }
        self.producer.end_of_actions(env);
        Ok(())
    }

    fn begin_call(&mut self, job: Job, env: &mut Environment) -> Checked {
        self.check_may_call(serial_of(&job.record), env)?;
        self.calls.push(env.begin_call(job)?);
        Ok(())
    }

    fn begin_classification(&mut self, job: Job, env: &mut Environment) -> Checked {
        self.check_may_call(serial_of(&job.record), env)?;
        self.calls.push(env.begin_classification(job));
        Ok(())
    }

    fn end_calls(&mut self, env: &mut Environment) -> Checked {
        let now = env.now;
        for call in self.calls.extract_if(.., |call| call.ends_at <= now) {
            let result = env.end_call(&call)?;
            match result {
                Err(classified) if call.is_classification => {
                    self.machine.classification_finished(call.job.handle, classified);
                }
                result => self.machine.call_finished(call.job.handle, result),
            }
        }
        Ok(())
    }

    fn follow_control_topic(&mut self, env: &Environment) {
        let unread = &env.broker.control_log[self.control_records_read..];
        for (_, record) in unread.iter().take_while(|(readable_at, _)| *readable_at <= env.now) {
            let is_flood_hold = record.key() == Some(ControlRecord::FLOOD_KEY.as_bytes());
            if !(is_flood_hold && env.scenario.has(Bug::IgnoresFloodHoldOfOthers)) {
                self.control_state.apply(self.control_records_read as i64, record).expect("nixie wrote it");
            }
            self.control_records_read += 1;
        }
        self.machine.sync_control(&self.control_state);
    }

    fn swap_plugins(&mut self, env: &mut Environment) -> Checked {
        let old_plugins = std::mem::replace(&mut self.plugins, env.plugins.clone());
        let undisturbed_since = std::mem::replace(&mut self.undisturbed_since, env.now);
        self.machine.plugins_swapped(&self.plugins, Some(&self.control_state));
        self.holds_for_flood_since = None;
        self.carry_out_actions(env)?;
        env.control_checker.swapped(env.now, &InstanceView { plugins: &old_plugins, undisturbed_since })
    }

    fn check_may_call(&self, serial: Serial, env: &Environment) -> Checked {
        require(!self.consumer.is_fenced(), Violation::CalledAfterFence { serial })?;
        require(self.calls.len() < env.scenario.policy.concurrency, Violation::TooManyCalls)?;
        env.control_checker.call_began(env.now, &self.view())
    }

    fn check_deadlines(&mut self, env: &Environment) -> Checked {
        let deadlines = self.consumer.revoke_deadline().into_iter().chain(self.stop_deadline);
        require(self.has_exited || deadlines.min().is_none_or(|deadline| env.now < deadline), Violation::DrainOverdue)?;
        let is_holding = self.machine.is_held(HoldReason::Flood);
        self.holds_for_flood_since = is_holding.then(|| self.holds_for_flood_since.unwrap_or(env.now));
        let check = |since| env.control_checker.holds_for_flood(env.now, &self.view(), since);
        self.holds_for_flood_since.map_or(Ok(()), check)
    }

    fn view(&self) -> InstanceView<'_> {
        InstanceView { plugins: &self.plugins, undisturbed_since: self.undisturbed_since }
    }
}
