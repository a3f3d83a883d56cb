//! The loop that runs the clock, the traffic, the faults and the group's assignments.

use std::collections::BTreeMap;

use super::broker::{Broker, Log};
use super::control_checker::ControlChecker;
use super::instance::Instance;
use super::planted_bug::Bug;
use super::record_checker::{Arrival, ProducedRecord, RecordChecker, Serial};
use super::retry_logs::unindexed_retry;
use super::scenario::{FAULTS_END, RecordKind, Scenario, pick};
use super::violation::{Checked, Violation};
use crate::checkpoint::RetryAction;
use crate::control::ControlRecord;
use crate::record::{ClockReading, Content, Millis, MonotonicTime, PartitionId};

const WALL_CLOCK_START: Millis = 1_700_000_000_000;
/// Good records keep coming after the faults, since only a success proves another record bad.
const CALM_ARRIVAL_GAP: Millis = 500;
/// After the faults, an operator looks this often whether the route is held.
const OPERATOR_INTERVAL: Millis = 3_000;
const SETTLED_BY: Millis = FAULTS_END + 1_800_000;

/// How often each kind of event happened in a run.
pub type EventCounts = BTreeMap<&'static str, usize>;

/// All that outlives a process.
pub struct Environment {
    /// The true time, which is also every instance's monotonic clock.
    pub now: Millis,
    wall_clock_offset: Millis,
    pub clock_stepped_at: Option<Millis>,
    pub scenario: Scenario,
    pub broker: Broker,
    /// The fingerprint of the plugins that the config names.
    pub plugins: String,
    pub checker: RecordChecker,
    pub control_checker: ControlChecker,
    counts: EventCounts,
}

impl Environment {
    pub fn wall(&self) -> Millis {
        self.now + self.wall_clock_offset
    }

    pub fn clock(&self) -> ClockReading {
        let monotonic = if self.scenario.has(Bug::WaitsOnWallClock) { self.wall() } else { self.now };
        ClockReading { monotonic: MonotonicTime(monotonic), wall: self.wall() }
    }

    pub fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }

    fn step_wall_clock(&mut self) {
        let step = pick(&mut self.scenario.random, [-3_600_000, -5_000, -100, 100, 5_000, 3_600_000]);
        self.count(if step < 0 { "clock back" } else { "clock forward" });
        self.wall_clock_offset += step;
        self.clock_stepped_at = Some(self.now);
    }

    /// `store` puts the record where it first reaches nixie.
    pub fn produce(
        &mut self,
        kind: RecordKind,
        key: Option<u32>,
        store: impl FnOnce(&mut Self, PartitionId, Content) -> Arrival,
    ) {
        let serial = self.checker.records.len();
        let index = key.map_or(serial, |key| key as usize) % self.scenario.partitions as usize;
        let partition = PartitionId { topic: 0, index: index as i32 };
        let key_bytes = key.map(u32::to_be_bytes);
        let content = Content::new(key_bytes.as_ref().map(|key| &key[..]), Some(&serial.to_be_bytes()), []);
        let arrival = store(self, partition, content);
        self.checker.produced(ProducedRecord { kind, partition, key, arrival });
    }

    fn produce_to_source(&mut self, kind: RecordKind, key: Option<u32>) {
        self.produce(kind, key, |env, partition, content| Arrival::Source {
            offset: env.append_to_source(partition, content),
        });
    }

    /// The earlier release chose the retry topic by a record's attempts, so a key's records lie on several.
    fn leave_unindexed_retry(&mut self) {
        self.count("unindexed retry");
        let kind = self.scenario.next_record_kind();
        let key = self.scenario.next_key();
        self.produce(kind, key, |env, partition, content| {
            let retry_tier = env.scenario.random.u8(1..=env.scenario.policy.delays.len() as u8);
            let now = env.wall();
            let retry =
                unindexed_retry(retry_tier, partition.index, env.checker.records.len() as i64, &content, now + 300);
            env.broker.retry_logs.append(retry_tier, env.scenario.random.i32(0..2), retry, now);
            Arrival::RetryTopic
        });
    }
}

pub struct World {
    env: Environment,
    instances: Vec<Instance>,
}

impl World {
    pub fn new(scenario: Scenario) -> Self {
        let mut broker = Broker::default();
        broker.source.extend((0..scenario.partitions).map(|index| (PartitionId { topic: 0, index }, Log::default())));
        let mut env = Environment {
            now: 0,
            wall_clock_offset: WALL_CLOCK_START,
            clock_stepped_at: None,
            broker,
            plugins: "a".into(),
            checker: RecordChecker::new(scenario.policy.ordering),
            control_checker: ControlChecker::default(),
            counts: EventCounts::new(),
            scenario,
        };
        for _ in 0..env.scenario.unindexed_retries {
            env.leave_unindexed_retry();
        }
        let instances = (0..env.scenario.instances).map(|_| Instance::start(&mut env)).collect();
        Self { env, instances }
    }

    pub fn run(mut self) -> Result<EventCounts, Violation> {
        let mut arrival_at = 0;
        let mut intervention_at = 0;
        loop {
            let now = self.env.now;
            let is_calm = now >= FAULTS_END;
            if now >= arrival_at {
                arrival_at = now + self.arrive(is_calm);
            }
            if now >= intervention_at {
                intervention_at = now + if is_calm { self.help_where_held()? } else { self.fault()? };
            }
            self.rebalance();
            for instance in &mut self.instances {
                instance.step(&mut self.env)?;
            }
            self.env.checker.check_late_commits(now)?;
            if is_calm && (self.is_settled() || now >= SETTLED_BY) {
                return self.final_check();
            }
            let next = self.instances.iter().map(|instance| instance.next_event_at(&self.env));
            self.env.now = next.fold(arrival_at.min(intervention_at), Ord::min).max(now + 1);
        }
    }

    fn is_settled(&self) -> bool {
        self.env.broker.is_all_committed() && self.instances.iter().all(Instance::is_running)
    }

    fn final_check(self) -> Result<EventCounts, Violation> {
        let checker = &self.env.checker;
        if let Some(serial) = checker.first_unended().or((!self.is_settled()).then_some(Serial::MAX)) {
            return Err(Violation::NeverSettled { serial });
        }
        checker.check_newest_ran_last()?;
        Ok(self.env.counts)
    }

    /// Returns the time until the next record.
    fn arrive(&mut self, is_calm: bool) -> Millis {
        let env = &mut self.env;
        if !is_calm {
            let kind = env.scenario.next_record_kind();
            let key = env.scenario.next_key();
            env.produce_to_source(kind, key);
        } else if !env.broker.is_all_committed() {
            let new_key = env.scenario.keys + env.checker.records.len() as u32;
            env.produce_to_source(RecordKind::Good { has_output: false }, Some(new_key));
        }
        let gap = if is_calm { CALM_ARRIVAL_GAP } else { env.scenario.arrival_gap };
        env.scenario.random.i64(1..2 * gap)
    }

    /// Returns the time until the next look.
    fn help_where_held(&mut self) -> Result<Millis, Violation> {
        if self.instances.iter().any(Instance::is_held) {
            self.env.command("resume", ControlRecord::Resume);
        }
        if self.env.scenario.needs_operator() {
            self.env.steer_bad_records(&self.instances, RetryAction::GiveUp)?;
        }
        Ok(OPERATOR_INTERVAL)
    }

    /// Returns the time until the next fault.
    fn fault(&mut self) -> Result<Millis, Violation> {
        let random = &mut self.env.scenario.random;
        let kind = random.u8(..20);
        let instance = random.usize(..self.instances.len());
        match kind {
            _ if self.env.scenario.is_quiet => self.fault_of_instance(instance)?,
            0 | 1 => self.env.step_wall_clock(),
            2 => {
                self.env.count("swap");
                self.env.plugins = pick(&mut self.env.scenario.random, ["a", "b", "c"]).into();
            }
            3 if self.env.scenario.random.bool() => self.env.command("pause", ControlRecord::Pause),
            3..=5 => self.env.command("resume", ControlRecord::Resume),
            6 => self.env.redrive(),
            7 => {
                let action = pick(&mut self.env.scenario.random, [RetryAction::Now, RetryAction::GiveUp]);
                self.env.steer_bad_records(&self.instances, action)?;
            }
            8 => self.reset_offsets()?,
            _ if self.instances[instance].is_running() => self.fault_of_instance(instance)?,
            _ => {}
        }
        Ok(self.env.scenario.random.i64(1..2 * self.env.scenario.fault_gap))
    }

    /// Kafka allows it only while the group has no members. A fenced instance is none, and may still write.
    fn reset_offsets(&mut self) -> Checked {
        self.env.count("reset");
        for instance in self.instances.iter_mut().filter(|instance| !instance.is_fenced()) {
            instance.crash(&mut self.env)?;
        }
        Vec::from_iter(self.env.broker.source.keys().copied()).into_iter().try_for_each(|id| self.env.reset_offset(id))
    }

    fn fault_of_instance(&mut self, index: usize) -> Checked {
        let env = &mut self.env;
        let instance = &mut self.instances[index];
        let owned = Vec::from_iter(env.broker.source.keys().copied().filter(|id| instance.owns(*id)));
        let partition = env.scenario.random.choice(owned);
        let fault = pick(&mut env.scenario.random, ["crash", "stop", "stall", "revoke", "loss", "commit"]);
        let fault = if env.scenario.is_quiet { "commit" } else { fault };
        match (fault, partition) {
            ("crash", _) => instance.crash(env)?,
            ("stop", _) => instance.stop(env),
            ("stall", _) => instance.freeze(env),
            ("revoke" | "loss", Some(partition)) => instance.revoke(vec![partition], fault == "loss", env),
            ("commit", Some(partition)) => env.commit_late(partition),
            _ => return Ok(()),
        }
        env.count(fault);
        Ok(())
    }

    fn rebalance(&mut self) {
        for instance in self.instances.iter_mut().filter(|instance| instance.has_exited) {
            *instance = Instance::start(&mut self.env);
        }
        for partition in Vec::from_iter(self.env.broker.source.keys().copied()) {
            if !self.instances.iter().any(|instance| instance.owns(partition)) {
                let heir = self.env.scenario.random.usize(..self.instances.len());
                if self.instances[heir].is_running() {
                    self.instances[heir].assign(partition, &mut self.env);
                }
            }
        }
    }
}
