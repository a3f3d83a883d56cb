//! A machine with a Kafka that never fails. A test sees only the calls, and the writes that are not copies.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::checkpoint::{Position, RetryAction, RetryCommand, RetryTarget, key_hash};
use crate::control::{Attribution, ControlRecord, ControlState, OperatorCommand};
use crate::delivery::simulator::retry_logs::{self, RetryLogs, names};
use crate::delivery::{Action, Job, MAX_WAITING, Machine, MachineOptions, Policy, Write, WriteResult};
use crate::record::{
    Class, ClassifiedFailure, ClockReading, Content, Failure, Millis, MonotonicTime, OffsetCommit, OffsetCommits,
    Origin, PartitionId, Record, TopicId,
};

pub const SOURCE: PartitionId = PartitionId { topic: 0, index: 0 };
pub const OTHER: PartitionId = PartitionId { topic: 0, index: 1 };
pub const DAY: Millis = 86_400_000;

pub struct Rig {
    pub machine: Machine,
    /// The time on both clocks.
    pub now: Millis,
    pub logs: RetryLogs,
    pub commits: BTreeMap<PartitionId, OffsetCommit>,
    pub control: ControlState,
    pub topic_id: Option<TopicId>,
    pub passes_over_missing: bool,
    pub max_waiting: usize,
    pub retention: Millis,
    pub refuses_copies: bool,
    pub refuses_checkpoints: bool,
    pub acknowledges_commits: bool,
    pub copy_reads: usize,
    pub policy: Policy,
    control_offset: i64,
    inbox_position: Option<i64>,
    /// The actions that came while time passed.
    unseen: VecDeque<Action>,
}

pub fn clock(now: Millis) -> ClockReading {
    ClockReading { monotonic: MonotonicTime(now), wall: now }
}

impl Rig {
    /// The policy is the default one, with no jitter.
    pub fn new(adjust: impl FnOnce(&mut Policy)) -> Self {
        let mut policy = Policy::default();
        policy.backoff.jitter = 0.0;
        adjust(&mut policy);
        let mut rig = Self {
            machine: Machine::new(policy.clone(), options(MAX_WAITING, DAY, false), clock(0)),
            now: 1000,
            logs: RetryLogs::default(),
            commits: BTreeMap::new(),
            control: ControlState::default(),
            topic_id: None,
            passes_over_missing: false,
            max_waiting: MAX_WAITING,
            retention: 30 * DAY,
            refuses_copies: false,
            refuses_checkpoints: false,
            acknowledges_commits: true,
            copy_reads: 0,
            policy,
            control_offset: 0,
            inbox_position: None,
            unseen: VecDeque::new(),
        };
        rig.crash();
        rig
    }

    /// A new process takes over, with the rig's present settings.
    pub fn crash(&mut self) {
        let options = options(self.max_waiting, self.retention, self.passes_over_missing);
        self.machine = Machine::new(self.policy.clone(), options, clock(self.now));
        self.machine.join_control_topic("me", &self.control);
        self.unseen.clear();
        self.inbox_position = None;
        self.assign(SOURCE);
    }

    pub fn restart(&mut self) {
        self.stop();
        self.crash();
    }

    pub fn stop(&mut self) {
        self.machine.stop();
        while !matches!(self.next(), Action::Close(_)) {}
    }

    pub fn assign(&mut self, id: PartitionId) {
        let commit = self.commits.get(&id).cloned();
        self.machine.assign(id, commit.clone(), self.topic_id);
        self.machine.advance(id, commit.map_or(0, |commit| commit.offset));
        self.settle();
    }

    /// Lets time pass. What the machine asks for meanwhile is kept for [`Self::action`].
    pub fn wait(&mut self, time: Millis) {
        let until = self.now + time;
        self.settle();
        while self.now < until {
            self.step(until);
        }
    }

    /// Goes to the machine's next deadline, but not beyond `until`.
    pub fn step(&mut self, until: Millis) {
        self.now = self.machine.next_deadline().0.clamp(self.now + 1, until.max(self.now + 1));
        self.machine.set_clock(clock(self.now));
        self.settle();
    }

    /// Returns the next action that a test must answer, if there is one now.
    pub fn action(&mut self) -> Option<Action> {
        self.unseen.pop_front().or_else(|| self.serve())
    }

    /// Waits for the next action that a test must answer.
    pub fn next(&mut self) -> Action {
        let deadline = self.now + DAY;
        loop {
            if let Some(action) = self.action() {
                return action;
            }
            assert!(self.now < deadline, "no action follows");
            self.step(deadline);
        }
    }

    fn settle(&mut self) {
        while let Some(action) = self.serve() {
            self.unseen.push_back(action);
        }
    }

    /// Carries out what Kafka alone answers, and returns the first other action.
    fn serve(&mut self) -> Option<Action> {
        loop {
            let Some(action) = self.machine.next_action() else {
                let position = self.inbox_position.as_mut().filter(|position| **position < self.logs.end(0))?;
                self.machine.inbox_record(*position, self.logs.inbox_record(*position));
                *position += 1;
                continue;
            };
            match action {
                Action::Write(job, write) if matches!(*write, Write::Retry { .. } | Write::Copy { .. }) => {
                    let is_refused = self.refuses_copies;
                    let result = if is_refused {
                        WriteResult::TooLargeToRetry
                    } else {
                        self.logs.store_copy(&job, &write, self.now)
                    };
                    self.machine.write_finished(job.handle, result);
                }
                Action::WriteCheckpoint(handle, _) if self.refuses_checkpoints => {
                    self.machine.checkpoint_written(handle, Err("refused".into()));
                }
                Action::WriteCheckpoint(handle, record) => {
                    self.machine.checkpoint_written(handle, Ok(self.logs.append_to_checkpoints(record, self.now)));
                }
                Action::Recover(requests) => {
                    for (request, outcome) in self.logs.recover(requests, self.now) {
                        self.machine.recovered(request, outcome);
                    }
                }
                Action::FollowInbox { from } => self.inbox_position = Some(from),
                Action::ReadCopies(request) => {
                    self.copy_reads += 1;
                    self.machine.copies_read(Ok(self.logs.read_copies(&request, usize::MAX)));
                }
                Action::Commit(commits) => self.store_commits(&commits),
                Action::Release { ref commits, .. } | Action::Close(ref commits) => {
                    self.store_commits(commits);
                    return Some(action);
                }
                other => return Some(other),
            }
        }
    }

    fn store_commits(&mut self, commits: &OffsetCommits) {
        if self.acknowledges_commits {
            let stored = |it: &OffsetCommit| OffsetCommit::from_commit(it.offset, it.metadata(4096).as_bytes());
            self.commits.extend(commits.iter().map(|(id, commit)| (*id, stored(commit))));
            self.machine.commit_acknowledged(MonotonicTime(self.now), commits);
        }
    }

    pub fn command(&mut self, record: fn(OperatorCommand) -> ControlRecord, park: usize) {
        let attribution = Attribution { at: self.now, by: "operator".into() };
        let record = record(OperatorCommand { attribution, reason: None, park: [("me".into(), park)].into() });
        self.control.apply(self.control_offset, &record.encode()).unwrap();
        self.control_offset += 1;
        self.machine.sync_control(&self.control);
    }

    /// Gives a command about the source's record with this offset and key.
    pub fn steer(&mut self, action: RetryAction, offset: i64, key: u8) {
        let targets = vec![RetryTarget { key_hash: key_hash(Some(&[key])), position: Position::of_source(offset) }];
        self.logs.append_to_checkpoints(RetryCommand { action, targets }.encode(&names().address(SOURCE)), self.now);
    }

    /// Revokes the source, and returns the actions that follow at once.
    pub fn revoke(&mut self, are_lost: bool) -> Vec<Action> {
        self.machine.revoke(vec![SOURCE], are_lost);
        std::iter::from_fn(|| self.action()).collect()
    }

    /// Fetches one record for each character, which is its key.
    pub fn fetch(&mut self, first: i64, keys: &str) {
        (first..).zip(keys.bytes()).for_each(|(offset, key)| self.machine.fetched(SOURCE, record(offset, &[key])));
    }

    pub fn calls(&mut self) -> Vec<Job> {
        let job = |action| match action {
            Action::Call(job) => job,
            other => panic!("{other:?} is not a call"),
        };
        std::iter::from_fn(|| self.action()).map(job).collect()
    }

    pub fn call(&mut self) -> Job {
        let Action::Call(job) = self.next() else { panic!("a write came first") };
        job
    }

    pub fn write(&mut self) -> (Job, Arc<Write>) {
        let Action::Write(job, write) = self.next() else { panic!("a call came first") };
        (job, write)
    }

    pub fn succeed(&mut self, job: &Job) {
        self.machine.call_finished(job.handle, Ok(Vec::new()));
    }

    pub fn fail(&mut self, job: &Job, classified: &ClassifiedFailure) {
        self.machine.call_finished(job.handle, Err(Box::new(classified.clone())));
    }

    /// Fails the next calls, and returns the waits between them.
    pub fn fail_calls(&mut self, count: usize, classified: &ClassifiedFailure) -> Vec<Millis> {
        let times = Vec::from_iter((0..count).map(|_| {
            let job = self.call();
            self.fail(&job, classified);
            self.now
        }));
        self.settle();
        times.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    /// Lets the next calls succeed, and returns their records' offsets on the source.
    pub fn succeed_calls(&mut self, count: usize) -> Vec<i64> {
        let succeed = |_| {
            let job = self.call();
            self.succeed(&job);
            job.record.origin.offset
        };
        (0..count).map(succeed).collect()
    }

    /// Fails one record until it is given up, and says where it went.
    pub fn fail_until_written(&mut self, classified: &ClassifiedFailure) -> String {
        for _ in 0..1000 {
            match self.next() {
                Action::Call(job) => self.fail(&job, classified),
                Action::Write(job, write) => {
                    self.machine.write_finished(job.handle, WriteResult::Acknowledged);
                    return format!("{} after {}", destination(&write), job.attempt);
                }
                other => panic!("{other:?} is neither a call nor a write"),
            }
        }
        "never".into()
    }

    /// The lowest offset that is not settled, whether or not it is committed yet.
    pub fn position(&self) -> i64 {
        self.machine.partitions.get(SOURCE).unwrap().offsets.commit().unwrap().offset
    }

    /// The committed offset, and how many records wait by the commit.
    pub fn committed(&self) -> (i64, u64) {
        (self.commits[&SOURCE].offset, self.commits[&SOURCE].waiting().unwrap())
    }
}

fn options(max_waiting: usize, retention: Millis, passes_over_missing: bool) -> MachineOptions {
    let names = Some(names());
    MachineOptions {
        seed: 1,
        drain_timeout: 10_000,
        plugins: "a".into(),
        names,
        retention,
        passes_over_missing,
        max_waiting,
    }
}

pub fn record(offset: i64, key: &[u8]) -> Record {
    let origin = Origin { topic: retry_logs::SOURCE.into(), partition: 0, offset, timestamp: None };
    Record::fresh(origin, Content::new(Some(key), None, []))
}

pub fn hinted(class: Class) -> ClassifiedFailure {
    failure(class, "some-type", None)
}

pub fn failure(class: Class, error_type: &str, retry_after: Option<Millis>) -> ClassifiedFailure {
    let failure = Failure { error_type: error_type.into(), hint: Some(class), retry_after, ..Failure::default() };
    ClassifiedFailure { failure, ..ClassifiedFailure::default() }
}

pub fn destination(write: &Write) -> &str {
    match write {
        Write::Outputs(_) => "outputs",
        Write::Retry { .. } | Write::Copy { .. } => "retry topic",
        Write::Park(target, _) => target.name(),
        Write::Skip(_) => "skip",
    }
}

pub fn offsets(jobs: &[Job]) -> Vec<i64> {
    jobs.iter().map(|job| job.record.origin.offset).collect()
}
