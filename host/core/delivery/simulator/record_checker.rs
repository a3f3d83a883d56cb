//! Judges records and commits by what the service and the broker saw. It knows nothing of the machine's state.

use std::collections::{BTreeMap, BTreeSet};

use super::scenario::RecordKind;
use super::violation::{Checked, Violation, require};
use crate::delivery::Ordering;
use crate::record::{Checkpoint, Class, Millis, PartitionId};

/// The manual promises that every commit is sent again within 30 s.
const LATE_COMMIT_REPAIRED_WITHIN: Millis = 31_000;

/// A record's number among all that were produced.
pub type Serial = usize;
/// Where one copy of a record is, on a source or a retry topic.
pub type Position = (PartitionId, i64);
/// The records that must keep their order: a partition, with a key if the ordering is by key.
type OrderGroup = (PartitionId, Option<u32>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Processed,
    DeadLettered,
    Quarantined,
    Skipped,
}

pub struct ProducedRecord {
    pub kind: RecordKind,
    pub key: Option<u32>,
    pub produced_at: Millis,
    has_ended: bool,
}

#[derive(Default)]
pub struct RecordChecker {
    pub records: Vec<ProducedRecord>,
    ordering: Ordering,
    unsettled: BTreeMap<PartitionId, BTreeSet<i64>>,
    commits: BTreeMap<PartitionId, i64>,
    /// When a late commit must have been replaced.
    repair_deadlines: BTreeMap<PartitionId, Millis>,
    /// Under the present owner: the newest offset that was called, and whether that call is in flight.
    turns: BTreeMap<OrderGroup, (i64, bool)>,
    /// Under the present owner: the offsets whose outputs have landed.
    outputs: BTreeMap<OrderGroup, BTreeSet<i64>>,
    /// Kafka has refused a write of the present owner, so later outputs may pass it.
    had_refused_write: BTreeSet<PartitionId>,
    /// On sources: the newest record that took effect, and the one that did so last.
    effects: BTreeMap<OrderGroup, (Serial, Serial)>,
}

impl RecordChecker {
    pub fn new(ordering: Ordering) -> Self {
        Self { ordering, ..Self::default() }
    }

    pub fn produced(&mut self, now: Millis, kind: RecordKind, key: Option<u32>) -> Serial {
        self.records.push(ProducedRecord { kind, key, produced_at: now, has_ended: false });
        self.records.len() - 1
    }

    pub fn stored(&mut self, (partition, offset): Position) {
        self.unsettled.entry(partition).or_default().insert(offset);
    }

    pub fn changed_owner(&mut self, partition: PartitionId) {
        self.turns.retain(|(of, _), _| *of != partition);
        self.outputs.retain(|(of, _), _| *of != partition);
        self.had_refused_write.remove(&partition);
        self.excuse_late_commit(partition);
    }

    pub fn call_began(&mut self, position: Position, serial: Serial, takes_effect: bool) -> Checked {
        let (partition, offset) = position;
        let Some(group) = self.order_group(partition, serial) else { return Ok(()) };
        if takes_effect && partition.topic == 0 {
            let (newest, last) = self.effects.entry(group).or_default();
            *newest = serial.max(*newest);
            *last = serial;
        }
        let before = self.turns.insert(group, (offset, true));
        let is_in_order = before.is_none_or(|(previous, is_in_flight)| previous <= offset && !is_in_flight);
        require(is_in_order, Violation::CallOutOfOrder { position })
    }

    pub fn call_ended(&mut self, (partition, offset): Position, serial: Serial) {
        if let Some(group) = self.order_group(partition, serial) {
            self.turns.insert(group, (offset, false));
        }
    }

    pub fn write_failed(&mut self, partition: PartitionId) {
        self.had_refused_write.insert(partition);
    }

    /// An output may land twice, but its first copy must come before those of later records.
    pub fn output_landed(&mut self, position: Position, serial: Serial) -> Checked {
        let (partition, offset) = position;
        let Some(group) = self.order_group(partition, serial) else { return Ok(()) };
        let landed = self.outputs.entry(group).or_default();
        let was_passed = landed.insert(offset) && landed.last() != Some(&offset);
        require(!was_passed || self.had_refused_write.contains(&partition), Violation::OutputOutOfOrder { position })
    }

    /// This copy has ended, or has a successor on a retry topic.
    pub fn settled(&mut self, (partition, offset): Position) {
        self.unsettled.entry(partition).or_default().remove(&offset);
    }

    pub fn ended(&mut self, position: Position, serial: Serial, outcome: Outcome) -> Checked {
        self.settled(position);
        let ProducedRecord { kind, has_ended, .. } = &mut self.records[serial];
        *has_ended = true;
        let deserved = match kind {
            RecordKind::Good { .. } => Outcome::Processed,
            RecordKind::Bad(Class::Corrupt) => Outcome::Quarantined,
            RecordKind::Bad(Class::Harmless) => Outcome::Skipped,
            RecordKind::Bad(_) | RecordKind::BadOutput => Outcome::DeadLettered,
        };
        require(outcome == deserved, Violation::WrongOutcome { serial, kind: *kind, outcome })
    }

    /// `commit` is as the next owner will read it.
    pub fn committed(&mut self, partition: PartitionId, commit: &Checkpoint) -> Checked {
        self.repair_deadlines.remove(&partition);
        let before = self.commits.insert(partition, commit.offset);
        require(before <= Some(commit.offset), Violation::CommitFell { partition })?;
        let unsettled = self.unsettled.entry(partition).or_default();
        let mut claimed = commit.settled.iter().cloned().chain(std::iter::once(0..commit.offset));
        match claimed.find_map(|range| unsettled.range(range).next()) {
            Some(offset) => Err(Violation::CommittedUnsettled { position: (partition, *offset) }),
            None => Ok(()),
        }
    }

    /// The broker has taken an old commit after a newer one.
    pub fn committed_late(&mut self, now: Millis, partition: PartitionId, offset: i64) {
        self.commits.insert(partition, offset);
        self.repair_deadlines.entry(partition).or_insert(now + LATE_COMMIT_REPAIRED_WITHIN);
    }

    /// An owner that has gone or is frozen cannot repair it in time.
    pub fn excuse_late_commit(&mut self, partition: PartitionId) {
        self.repair_deadlines.remove(&partition);
    }

    pub fn check_late_commits(&self, now: Millis) -> Checked {
        let overdue = self.repair_deadlines.iter().find(|(_, deadline)| now > **deadline);
        overdue.map_or(Ok(()), |(partition, _)| Err(Violation::LateCommitNotRepaired { partition: *partition }))
    }

    pub fn first_unended(&self) -> Option<Serial> {
        self.records.iter().position(|record| !record.has_ended)
    }

    /// With no retry topics, a repeat after a crash must not leave an older record's effect on top.
    pub fn check_newest_ran_last(&self) -> Checked {
        let check = |(newest, last): &(_, _)| require(newest == last, Violation::OlderRecordRanLast { serial: *last });
        self.effects.values().try_for_each(check)
    }

    fn order_group(&self, partition: PartitionId, serial: Serial) -> Option<OrderGroup> {
        match self.ordering {
            Ordering::Key => Some((partition, Some(self.records[serial].key?))),
            Ordering::Partition => Some((partition, None)),
            Ordering::None => None,
        }
    }
}
