//! The simulated Kafka: the source, the retry and checkpoint topics, the group's commits, and the control topic.

use std::collections::{BTreeMap, BTreeSet};

use super::record_checker::{Outcome, Serial};
use super::retry_logs::RetryLogs;
use super::violation::{Checked, Violation};
use super::world::Environment;
use crate::checkpoint::{Recovered, RecoveryRequest};
use crate::control::ControlState;
use crate::delivery::{Job, Write, WriteResult};
use crate::record::{Chain, Content, Millis, OffsetCommit, OffsetCommits, ParkTarget, PartitionId, Record};

pub fn serial_of(record: &Record) -> Serial {
    Serial::from_be_bytes(record.content.value().and_then(|it| it.try_into().ok()).expect("the value is the serial"))
}

#[derive(Default)]
pub struct Broker {
    pub source: BTreeMap<PartitionId, Log>,
    pub retry_logs: RetryLogs,
    pub commits: BTreeMap<PartitionId, OffsetCommit>,
    /// For each partition, the commit that the present one replaced.
    previous_commits: BTreeMap<PartitionId, OffsetCommit>,
    /// For each partition, the records that a takeover would find through the last chain that was committed.
    committed_waiting: BTreeMap<PartitionId, (Option<Chain>, BTreeSet<Serial>)>,
    /// The control topic's records, each with the time from which its readers get it.
    pub control_log: Vec<(Millis, Content)>,
    pub control_state: ControlState,
}

#[derive(Default)]
pub struct Log {
    pub records: BTreeMap<i64, Content>,
    pub end: i64,
}

impl Broker {
    pub fn is_all_committed(&self) -> bool {
        self.source.iter().all(|(id, log)| {
            self.commits.get(id).is_some_and(|commit| {
                let has_read_inbox =
                    commit.pointer.as_ref().is_some_and(|it| it.inbox_offset == self.retry_logs.end(0));
                commit.offset == log.end && commit.waiting() == Some(0) && has_read_inbox
            })
        })
    }
}

impl Environment {
    /// Returns the record's offset.
    pub fn append_to_source(&mut self, partition: PartitionId, content: Content) -> i64 {
        let log = self.broker.source.get_mut(&partition).expect("the partition exists");
        let offset = log.end;
        log.records.insert(offset, content);
        // Compaction and transactions leave gaps.
        log.end += if self.scenario.random.u8(..8) == 0 { 3 } else { 1 };
        offset
    }

    /// `is_from_owner` is false for a fenced instance, whose writes still land but keep no order.
    pub fn store(&mut self, job: &Job, write: &Write, is_from_owner: bool) -> Result<WriteResult, Violation> {
        let serial = serial_of(&job.record);
        let (event, outcome) = match write {
            Write::Retry { .. } | Write::Copy { .. } => {
                let is_copy = matches!(write, Write::Copy { .. });
                self.count(if !is_copy {
                    "retry"
                } else if job.copy.is_some() {
                    "renewed copy"
                } else {
                    "follower"
                });
                let now = self.wall();
                return Ok(self.broker.retry_logs.store_copy(job, write, now));
            }
            Write::Outputs(_) => ("output", Outcome::Processed),
            Write::Park(ParkTarget::Quarantine, _) => ("park", Outcome::Quarantined),
            Write::Park(..) => ("park", Outcome::DeadLettered),
            Write::Skip(_) => ("skip", Outcome::Skipped),
        };
        if outcome == Outcome::Processed && is_from_owner {
            self.checker.output_landed(serial)?;
        }
        self.count(event);
        self.checker.ended(serial, outcome).map(|()| WriteResult::Acknowledged)
    }

    pub fn commit(&mut self, commits: &OffsetCommits) -> Checked {
        for (id, commit) in commits {
            let metadata = commit.metadata(self.scenario.metadata_bytes);
            let stored = OffsetCommit::from_commit(commit.offset, metadata.as_bytes());
            if !stored.settled.is_empty() {
                self.count("commit metadata");
            }
            let chain = stored.chain();
            if let Some(previous) = self.broker.commits.insert(*id, stored) {
                self.broker.previous_commits.insert(*id, previous);
            }
            if self.broker.committed_waiting.get(id).is_none_or(|(known, _)| *known != chain) {
                let waiting = self.serials_in(&self.load(*id)?);
                self.broker.committed_waiting.insert(*id, (chain, waiting));
            }
            self.checker.committed(*id, &self.broker.commits[id], &self.broker.committed_waiting[id].1)?;
        }
        Ok(())
    }

    /// Loads what a new owner would.
    pub fn load(&self, partition: PartitionId) -> Result<Recovered, Violation> {
        let commit = self.broker.commits.get(&partition).cloned();
        let request = RecoveryRequest { partition, assignment: 0, commit, topic_id: None };
        let (_, outcome) = self.broker.retry_logs.recover(vec![request], self.wall()).remove(0);
        outcome.map_err(|_| Violation::CheckpointMissing { partition })
    }

    fn serials_in(&self, recovered: &Recovered) -> BTreeSet<Serial> {
        let copies = recovered.entries.values().filter_map(|entry| self.broker.retry_logs.copy_at(entry.copy));
        copies.map(|record| serial_of(&record)).collect()
    }

    /// A broker that has stalled takes a commit that had timed out, after the one that replaced it.
    pub fn commit_late(&mut self, id: PartitionId) {
        if let Some(previous) = self.broker.previous_commits.remove(&id) {
            self.count("late commit");
            self.checker.committed_late(self.now, id, previous.offset);
            self.broker.commits.insert(id, previous);
        }
    }

    /// Kafka's reset tool moves the offset back or leaves it, and erases the metadata. Expiry erases both.
    pub fn reset_offset(&mut self, id: PartitionId) -> Checked {
        let random = &mut self.scenario.random;
        let committed = self.broker.commits.remove(&id).map_or(0, |commit| commit.offset);
        let earlier = (committed - random.i64(0..30)).max(0);
        let offset = random.choice([None, Some(committed), Some(committed), Some(earlier)]).flatten();
        self.broker.commits.extend(offset.map(|offset| (id, OffsetCommit::new(offset, []))));
        self.broker.previous_commits.remove(&id);
        let recovered = self.load(id)?;
        let waiting = self.serials_in(&recovered);
        self.checker.reset(id, offset.unwrap_or(0), recovered.inbox_offset, &waiting)
    }

    pub fn write_control(&mut self, record: Content) {
        let offset = self.broker.control_log.len() as i64;
        self.broker.control_state.apply(offset, &record).expect("nixie wrote it");
        self.control_checker.control_topic_changed(self.now, &self.broker.control_state);
        self.broker.control_log.push((self.now + self.scenario.random.i64(1..300), record));
    }
}
