//! The broker, the group and the faults, and the clock that runs them.

use std::collections::BTreeMap;

use super::checker::{Checked, Checker, Serial, Tally, Violation};
use super::instance::Instance;
use super::scenario::{Nature, STORM_ENDS, Scenario};
use crate::record::{Checkpoint, PartitionId};
use crate::record::{Content, Millis};

pub const GROUP: &str = "group";
const COMMIT_INTERVAL: Millis = 200;
const DRAIN: Millis = 1000;
/// Good records keep coming after the storm, since only a success proves another record bad.
const CALM_ARRIVAL_GAP: Millis = 500;
const SETTLED_BY: Millis = STORM_ENDS + 1_800_000;

/// Topic 0 is the source, and topic N its retry topic N.
pub fn topic_name(topic: usize) -> String {
    format!("topic-{topic}")
}

#[derive(Default)]
pub struct Log {
    pub records: BTreeMap<i64, Stored>,
    pub end: i64,
}

pub struct Stored {
    pub content: Content,
    pub written_at: Millis,
    pub due_at: Millis,
}

/// All that outlives a process.
pub struct Outside {
    pub now: Millis,
    pub scenario: Scenario,
    pub logs: BTreeMap<PartitionId, Log>,
    pub commits: BTreeMap<PartitionId, Checkpoint>,
    pub checker: Checker,
}

impl Outside {
    pub fn append(&mut self, topic: usize, serial: Serial, content: Content, due_at: Millis) {
        let spread = self.checker.records[serial].key.map_or(serial, |key| key as usize);
        let id = PartitionId { topic, index: (spread % self.scenario.partitions as usize) as i32 };
        let log = self.logs.get_mut(&id).expect("the partition exists");
        self.checker.stored((id, log.end));
        log.records.insert(log.end, Stored { content, written_at: self.now, due_at });
        // Compaction and transactions leave gaps.
        log.end += if self.scenario.random.u8(..8) == 0 { 3 } else { 1 };
    }

    pub fn commit(&mut self, checkpoints: Vec<(PartitionId, Checkpoint)>) -> Checked {
        for (id, checkpoint) in checkpoints {
            let stored = Checkpoint::from_commit(
                checkpoint.offset,
                checkpoint.metadata(self.scenario.metadata_bytes).as_bytes(),
            );
            if !stored.settled.is_empty() {
                self.checker.count("metadata");
            }
            self.checker.committed(id, &stored)?;
            self.commits.insert(id, stored);
        }
        Ok(())
    }

    fn is_all_committed(&self) -> bool {
        self.logs.iter().all(|(id, log)| self.commits.get(id).map_or(0, |commit| commit.offset) == log.end)
    }
}

pub struct World {
    outside: Outside,
    instances: Vec<Instance>,
}

impl World {
    pub fn new(scenario: Scenario) -> Self {
        let ids = (0..=scenario.policy.delays.len())
            .flat_map(|topic| (0..scenario.partitions).map(move |index| PartitionId { topic, index }));
        let (logs, checker) = (ids.map(|id| (id, Log::default())).collect(), Checker::new(scenario.policy.ordering));
        let mut outside = Outside { now: 0, scenario, logs, commits: BTreeMap::new(), checker };
        let instances = (0..outside.scenario.instances).map(|_| Instance::new(&mut outside)).collect();
        Self { outside, instances }
    }

    pub fn run(mut self) -> Result<Tally, Violation> {
        let (mut arrival_at, mut fault_at, mut commit_at) = (0, 0, 0);
        loop {
            let (now, is_storm) = (self.outside.now, self.outside.now < STORM_ENDS);
            if now >= arrival_at {
                let gap = if is_storm { self.outside.scenario.arrival_gap } else { CALM_ARRIVAL_GAP };
                arrival_at = now + self.outside.scenario.random.i64(1..2 * gap);
                if is_storm || !self.outside.is_all_committed() {
                    self.produce(is_storm);
                }
            }
            if now >= fault_at && is_storm {
                fault_at = now + self.outside.scenario.random.i64(1..2 * self.outside.scenario.fault_gap);
                self.fault()?;
            }
            self.assign_orphans(is_storm);
            self.instances.iter_mut().try_for_each(|instance| instance.step(&mut self.outside))?;
            if now >= commit_at {
                commit_at = now + COMMIT_INTERVAL;
                self.instances.iter_mut().try_for_each(|instance| instance.commit(&mut self.outside))?;
                if !is_storm && (self.outside.is_all_committed() || now >= SETTLED_BY) {
                    return self.verdict();
                }
            }
            let own = [arrival_at, commit_at].into_iter().chain(is_storm.then_some(fault_at));
            self.outside.now =
                self.instances.iter().filter_map(Instance::next_event_at).chain(own).min().unwrap_or(now).max(now + 1);
        }
    }

    fn verdict(self) -> Result<Tally, Violation> {
        let checker = &self.outside.checker;
        if let Some(serial) = checker.first_unended().or((!self.outside.is_all_committed()).then_some(Serial::MAX)) {
            return Err(Violation::NeverSettled { serial });
        }
        if self.outside.scenario.policy.delays.is_empty() {
            checker.newest_had_last_word()?;
        }
        Ok(self.outside.checker.tally)
    }

    fn produce(&mut self, is_storm: bool) {
        let scenario = &mut self.outside.scenario;
        let nature = if is_storm { scenario.next_nature() } else { Nature::Good { has_output: false } };
        let key = Some(scenario.random.u32(..scenario.keys)).filter(|_| scenario.random.u8(..10) > 0);
        let serial = self.outside.checker.produced(nature, key);
        let content =
            Content::new(key.map(u32::to_be_bytes).as_ref().map(|key| &key[..]), Some(&serial.to_be_bytes()), []);
        self.outside.append(0, serial, content, 0);
    }

    fn fault(&mut self) -> Checked {
        let outside = &mut self.outside;
        let random = &mut outside.scenario.random;
        let instance = random.choice(&mut self.instances).expect("there are instances");
        let partition = *random.choice(outside.logs.keys()).expect("there are partitions");
        match random.u8(..3) {
            0 => {
                outside.checker.count("crash");
                return std::mem::replace(instance, Instance::new(outside)).abandon_writes(outside);
            }
            1 if instance.owns(partition) => {
                outside.checker.count("revoke");
                instance.revoke(partition, outside.now + DRAIN);
            }
            _ if instance.owns(partition) => {
                outside.checker.count("loss");
                return instance.give_up(partition, true, outside);
            }
            _ => {}
        }
        Ok(())
    }

    /// After the storm one instance takes all: one that has only retry partitions may never see a success.
    fn assign_orphans(&mut self, is_storm: bool) {
        for partition in Vec::from_iter(self.outside.logs.keys().copied()) {
            match self.instances.iter().position(|instance| instance.owns(partition)) {
                Some(owner @ 1..) if !is_storm => self.instances[owner].revoke(partition, self.outside.now + DRAIN),
                Some(_) => {}
                None => {
                    let heir = if is_storm { self.outside.scenario.random.usize(..self.instances.len()) } else { 0 };
                    self.instances[heir].assign(partition, &mut self.outside);
                }
            }
        }
    }
}
