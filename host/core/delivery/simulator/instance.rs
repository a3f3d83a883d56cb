//! One simulated process: the machine, with a consumer, a producer and a service around it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::checker::{Checked, Copy, Fate, Serial, Violation};
use super::scenario::{Bug, Nature, pick};
use super::world::{GROUP, Outside, topic_name};
use crate::delivery::{Action, Job, Machine, Ordering, Write, Written};
use crate::letter::{self, FailedRecord, ReadContext};
use crate::record::{Class, ClassifiedFailure, Failure, Millis, Origin, Output, ParkTarget, PartitionId, Timestamp};

pub struct Instance {
    machine: Machine,
    /// The next offset to fetch, for each partition that it owns.
    positions: BTreeMap<PartitionId, i64>,
    paused: BTreeSet<PartitionId>,
    /// With the deadline of each drain.
    revoking: BTreeMap<PartitionId, Millis>,
    calls: Vec<Call>,
    /// In order, each with when it is answered.
    writes: VecDeque<(Millis, Job, Arc<Write>)>,
}

struct Call {
    ends_at: Millis,
    job: Job,
    /// Of the series that it is the first of. They are handed back when it ends.
    rest: Option<Vec<Job>>,
    failure: Option<Class>,
    /// Its partition has gone since it began.
    is_stale: bool,
}

impl Instance {
    pub fn new(outside: &mut Outside) -> Self {
        let mut policy = outside.scenario.policy.clone();
        if outside.scenario.bug == Some(Bug::IgnoresOrder) {
            policy.ordering = Ordering::None;
        }
        let machine = Machine::new(policy, outside.scenario.random.u64(..));
        Self {
            machine,
            positions: BTreeMap::new(),
            paused: BTreeSet::new(),
            revoking: BTreeMap::new(),
            calls: Vec::new(),
            writes: VecDeque::new(),
        }
    }

    pub fn owns(&self, partition: PartitionId) -> bool {
        self.positions.contains_key(&partition)
    }

    pub fn assign(&mut self, partition: PartitionId, outside: &mut Outside) {
        let commit = outside.commits.get(&partition).cloned();
        self.positions.insert(partition, commit.as_ref().map_or(0, |commit| commit.offset));
        self.machine.assign(partition, commit);
        outside.checker.changed_owner(partition);
    }

    pub fn revoke(&mut self, partition: PartitionId, deadline: Millis) {
        self.machine.drain(&[partition]);
        self.revoking.entry(partition).or_insert(deadline);
    }

    /// The partition is gone at once. If it was lost, and not revoked, nothing is committed.
    pub fn give_up(&mut self, partition: PartitionId, is_lost: bool, outside: &mut Outside) -> Checked {
        let has_writes = self.machine.has_writes_in_flight(&[partition]);
        let last_commits = self.machine.release(&[partition]);
        if !is_lost {
            outside.commit(last_commits)?;
        }
        self.positions.remove(&partition);
        self.paused.remove(&partition);
        self.revoking.remove(&partition);
        self.calls.iter_mut().for_each(|call| call.is_stale |= call.job.partition == partition);
        if has_writes {
            outside.checker.count("abandoned write");
            self.abandon_writes(outside)?;
            self.machine.repeat_writes_in_flight();
        }
        Ok(())
    }

    /// Some of them had reached the broker.
    pub fn abandon_writes(&mut self, outside: &mut Outside) -> Checked {
        self.writes.truncate(outside.scenario.random.usize(..=self.writes.len()));
        self.writes.drain(..).try_for_each(|(_, job, write)| store(&job, &write, outside))
    }

    pub fn next_event_at(&self) -> Option<Millis> {
        let answers = self.calls.iter().map(|call| call.ends_at).chain(self.writes.front().map(|(at, ..)| *at));
        answers.chain(self.revoking.values().copied()).chain(self.machine.next_deadline()).min()
    }

    pub fn step(&mut self, outside: &mut Outside) -> Checked {
        self.end_calls(outside)?;
        self.answer_writes(outside)?;
        self.fetch(outside);
        let mut series = self.machine.start_series(outside.now, pick(&mut outside.scenario.random, [0, 0, 0, 6]));
        if !series.is_empty() {
            outside.checker.count("series");
            self.begin_call(series.remove(0), Some(series), outside)?;
        }
        while let Some(action) = self.machine.next_action(outside.now) {
            match action {
                Action::Call(job) => self.begin_call(job, None, outside)?,
                Action::Write(job, write) => self.begin_write(job, write, outside),
            }
        }
        for (partition, deadline) in self.revoking.clone() {
            if outside.now >= deadline || self.machine.is_drained(&[partition]) {
                self.give_up(partition, false, outside)?;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self, outside: &mut Outside) -> Checked {
        outside.commit(self.machine.take_checkpoints())
    }

    fn fetch(&mut self, outside: &mut Outside) {
        for (partition, is_paused) in self.machine.take_flow_changes() {
            self.paused.remove(&partition);
            if is_paused {
                self.paused.insert(partition);
                outside.checker.count("pause");
            }
        }
        for (&id, position) in self.positions.iter_mut().filter(|(id, _)| !self.paused.contains(id)) {
            let log = &outside.logs[&id];
            let delay = id.topic.checked_sub(1).map_or(0, |index| outside.scenario.policy.delays[index]);
            let reading = ReadContext { group: GROUP, retry_tier: id.topic, delay, now: outside.now };
            for (&offset, stored) in log.records.range(*position..).take(outside.scenario.random.usize(1..20)) {
                let timestamp = Some(Timestamp { millis: stored.written_at, log_append: false });
                let here = Origin { topic: topic_name(id.topic).into(), partition: id.index, offset, timestamp };
                self.machine
                    .fetched(id, letter::read(here, stored.content.clone(), &reading).expect("there is one group"));
                *position = offset + 1;
            }
            if log.records.range(*position..).next().is_none() {
                *position = log.end;
                self.machine.advance(id, log.end);
            }
        }
    }

    fn begin_call(&mut self, job: Job, rest: Option<Vec<Job>>, outside: &mut Outside) -> Checked {
        let Outside { now, scenario, checker, logs, .. } = outside;
        let (copy, serial) = identify(&job);
        let mut longest = pick(&mut scenario.random, [5, 5, 5, 5, 50, 400]);
        let failure = if scenario.outage.contains(now) {
            checker.count("outage call");
            longest = pick(&mut scenario.random, [5, 5000]);
            let class = pick(&mut scenario.random, [Class::Transient, Class::Transient, Class::Systemic]);
            Some(if scenario.bug == Some(Bug::CallsOutageADefect) { Class::Defect } else { class })
        } else {
            match checker.records[serial].nature {
                Nature::Good { .. } => None,
                Nature::Bad(class) => Some(class),
            }
        };
        checker.call_began(*now, copy, serial, logs[&copy.0].records[&copy.1].due_at, failure.is_none())?;
        self.calls.push(Call { ends_at: *now + scenario.random.i64(1..=longest), job, rest, failure, is_stale: false });
        if self.calls.len() > scenario.policy.concurrency { Err(Violation::TooManyCalls) } else { Ok(()) }
    }

    fn end_calls(&mut self, outside: &mut Outside) -> Checked {
        let now = outside.now;
        for Call { job, rest, failure, is_stale, .. } in self.calls.extract_if(.., |call| call.ends_at <= now) {
            let (copy, serial) = identify(&job);
            if !is_stale {
                outside.checker.call_ended(copy, serial);
            }
            let result = match (failure, outside.checker.records[serial].nature) {
                (Some(class), _) => {
                    let retry_after = pick(&mut outside.scenario.random, [None, None, None, Some(50), Some(1000)]);
                    Err(Box::new(ClassifiedFailure {
                        failure: Failure { hint: Some(class), retry_after, ..Failure::default() },
                        ..ClassifiedFailure::default()
                    }))
                }
                (None, Nature::Good { has_output: true }) => {
                    Ok(vec![Output { topic: "out".into(), content: None, label: None }])
                }
                (None, _) => outside.checker.ended(copy, serial, Fate::Processed).map(|()| Ok(Vec::new()))?,
            };
            rest.into_iter().for_each(|rest| self.machine.end_series(1, rest));
            self.machine.call_finished(now, job.ticket, result);
        }
        Ok(())
    }

    fn begin_write(&mut self, job: Job, write: Arc<Write>, outside: &mut Outside) {
        if self.is_trusted(&write, outside) {
            self.machine.write_finished(outside.now, job.ticket, Written::Acknowledged);
        }
        let longest = pick(&mut outside.scenario.random, [5, 5, 5, 300]);
        self.writes.push_back((outside.now + outside.scenario.random.i64(1..=longest), job, write));
    }

    fn answer_writes(&mut self, outside: &mut Outside) -> Checked {
        while let Some((_, job, write)) = self.writes.pop_front_if(|(at, ..)| *at <= outside.now) {
            let has_failed =
                outside.scenario.writes_fail.contains(&outside.now) && outside.scenario.random.u8(..10) > 0;
            // A write can fail and be stored all the same.
            if !has_failed || outside.scenario.random.u8(..10) == 0 {
                store(&job, &write, outside)?;
            }
            if has_failed {
                outside.checker.count("failed write");
            }
            let is_forgotten = has_failed && outside.scenario.bug == Some(Bug::ForgetsFailedWrites);
            if !is_forgotten && !self.is_trusted(&write, outside) {
                let written = if has_failed { Written::Failed("refused".into()) } else { Written::Acknowledged };
                self.machine.write_finished(outside.now, job.ticket, written);
            }
        }
        Ok(())
    }

    fn is_trusted(&self, write: &Write, outside: &Outside) -> bool {
        outside.scenario.bug == Some(Bug::TrustsUnsentLetters) && matches!(write, Write::Park(..))
    }
}

fn store(job: &Job, write: &Write, outside: &mut Outside) -> Checked {
    let (copy, serial) = identify(job);
    let (event, fate) = match write {
        Write::Retry { retry_tier, due_at, evidence } => {
            let content =
                FailedRecord { record: &job.record, evidence, group: GROUP, owner: None, traceparent: String::new() }
                    .retry(&topic_name(*retry_tier), *due_at);
            outside.append(*retry_tier, serial, content, *due_at);
            outside.checker.count("retry");
            outside.checker.handed_on(copy);
            return Ok(());
        }
        Write::Outputs(_) => ("output", Fate::Processed),
        Write::Park(ParkTarget::Quarantine, _) => ("park", Fate::Quarantined),
        Write::Park(..) => ("park", Fate::DeadLettered),
        Write::Skip(_) => ("skip", Fate::Skipped),
    };
    outside.checker.count(event);
    outside.checker.ended(copy, serial, fate)
}

fn identify(job: &Job) -> (Copy, Serial) {
    let value = job.record.content.value().and_then(|value| value.try_into().ok()).expect("the value is the serial");
    ((job.partition, job.record.offset), Serial::from_be_bytes(value))
}
