//! The simulated Kafka: the logs of the source and its retry topics, the group's commits, and the control topic.

use std::collections::BTreeMap;

use super::record_checker::{Outcome, Position, Serial};
use super::violation::Checked;
use super::world::Environment;
use crate::control::ControlState;
use crate::delivery::{Job, Write};
use crate::letter::FailedRecord;
use crate::record::{Checkpoint, Checkpoints, Content, Millis, ParkTarget, PartitionId};

pub const GROUP: &str = "group";

/// Topic 0 is the source, and topic N its retry topic N.
pub fn topic_name(topic: usize) -> String {
    format!("topic-{topic}")
}

pub fn identify(job: &Job) -> (Position, Serial) {
    let value = job.record.content.value().and_then(|value| value.try_into().ok()).expect("the value is the serial");
    ((job.partition, job.record.offset), Serial::from_be_bytes(value))
}

#[derive(Default)]
pub struct Broker {
    pub logs: BTreeMap<PartitionId, Log>,
    pub commits: BTreeMap<PartitionId, Checkpoint>,
    /// For each partition, the commit that the present one replaced.
    previous_commits: BTreeMap<PartitionId, Checkpoint>,
    /// The control topic's records, each with the time from which its readers get it.
    pub control_log: Vec<(Millis, Content)>,
    pub control_state: ControlState,
}

#[derive(Default)]
pub struct Log {
    pub records: BTreeMap<i64, StoredRecord>,
    pub end: i64,
}

pub struct StoredRecord {
    pub content: Content,
    pub timestamp: Millis,
    /// This is on the wall clock, like the timestamp.
    pub due_at: Millis,
}

impl Broker {
    pub fn is_all_committed(&self) -> bool {
        self.logs.iter().all(|(id, log)| self.commits.get(id).map_or(0, |commit| commit.offset) == log.end)
    }
}

impl Environment {
    pub fn append(&mut self, topic: usize, serial: Serial, content: Content, due_at: Millis) {
        let spread = self.checker.records[serial].key.map_or(serial, |key| key as usize);
        let id = PartitionId { topic, index: (spread % self.scenario.partitions as usize) as i32 };
        let timestamp = self.wall();
        let log = self.broker.logs.get_mut(&id).expect("the partition exists");
        self.checker.stored((id, log.end));
        log.records.insert(log.end, StoredRecord { content, timestamp, due_at });
        // Compaction and transactions leave gaps.
        log.end += if self.scenario.random.u8(..8) == 0 { 3 } else { 1 };
    }

    /// `is_from_owner` is false for a fenced instance, whose writes still land but keep no order.
    pub fn store(&mut self, job: &Job, write: &Write, is_from_owner: bool) -> Checked {
        let (position, serial) = identify(job);
        let (event, outcome) = match write {
            Write::Retry { retry_tier, due_at, evidence } => {
                let failed = FailedRecord {
                    record: &job.record,
                    evidence,
                    group: GROUP,
                    owner: None,
                    traceparent: String::new(),
                };
                self.append(*retry_tier, serial, failed.retry(&topic_name(*retry_tier), *due_at), *due_at);
                self.count("retry");
                self.checker.settled(position);
                return Ok(());
            }
            Write::Outputs(_) => ("output", Outcome::Processed),
            Write::Park(ParkTarget::Quarantine, _) => ("park", Outcome::Quarantined),
            Write::Park(..) => ("park", Outcome::DeadLettered),
            Write::Skip(_) => ("skip", Outcome::Skipped),
        };
        if outcome == Outcome::Processed && is_from_owner {
            self.checker.output_landed(position, serial)?;
        }
        self.count(event);
        self.checker.ended(position, serial, outcome)
    }

    pub fn commit(&mut self, checkpoints: &Checkpoints) -> Checked {
        for (id, checkpoint) in checkpoints {
            let metadata = checkpoint.metadata(self.scenario.metadata_bytes);
            let stored = Checkpoint::from_commit(checkpoint.offset, metadata.as_bytes());
            if !stored.settled.is_empty() {
                self.count("commit metadata");
            }
            self.checker.committed(*id, &stored)?;
            if let Some(previous) = self.broker.commits.insert(*id, stored) {
                self.broker.previous_commits.insert(*id, previous);
            }
        }
        Ok(())
    }

    /// A broker that has stalled takes a commit that had timed out, after the one that replaced it.
    pub fn commit_late(&mut self, id: PartitionId) {
        if let Some(previous) = self.broker.previous_commits.remove(&id) {
            self.count("late commit");
            self.checker.committed_late(self.now, id, previous.offset);
            self.broker.commits.insert(id, previous);
        }
    }

    pub fn write_control(&mut self, record: Content) {
        let offset = self.broker.control_log.len() as i64;
        self.broker.control_state.apply(offset, &record).expect("nixie wrote it");
        self.control_checker.control_topic_changed(self.now, &self.broker.control_state);
        self.broker.control_log.push((self.now + self.scenario.random.i64(1..300), record));
    }
}
