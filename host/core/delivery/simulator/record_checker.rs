//! Judges records and commits by what the service and the broker saw. It knows nothing of the machine's state.

use std::collections::{BTreeMap, BTreeSet};

use super::scenario::RecordKind;
use super::violation::{Checked, Violation, require};
use crate::delivery::Ordering;
use crate::record::{Class, Millis, OffsetCommit, PartitionId};

/// The manual promises that every commit is sent again within 30 s.
const LATE_COMMIT_REPAIRED_WITHIN: Millis = 31_000;

/// A record's number among all that were produced.
pub type Serial = usize;

/// The records that must keep their order. Redriven records keep theirs among each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct OrderGroup {
    partition: PartitionId,
    key: Option<u32>,
    is_redriven: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Processed,
    DeadLettered,
    Quarantined,
    Skipped,
}

/// Where a record first reaches nixie.
#[derive(Clone, Copy)]
pub enum Arrival {
    Source {
        offset: i64,
    },
    Inbox {
        offset: i64,
    },
    /// An earlier release has left it on a retry topic.
    RetryTopic,
}

pub struct ProducedRecord {
    pub kind: RecordKind,
    pub partition: PartitionId,
    pub key: Option<u32>,
    pub arrival: Arrival,
}

#[derive(Default)]
pub struct RecordChecker {
    pub records: Vec<ProducedRecord>,
    ordering: Ordering,
    /// The records whose end Kafka or the service has not seen.
    unended: BTreeSet<(PartitionId, Serial)>,
    /// The records that no owner has finished, and that the later ones of their group must therefore wait for.
    unfinished: BTreeSet<(OrderGroup, Serial)>,
    commits: BTreeMap<PartitionId, i64>,
    /// When a late commit must have been replaced.
    repair_deadlines: BTreeMap<PartitionId, Millis>,
    /// Under the present owner: the newest record that took effect.
    turns: BTreeMap<OrderGroup, Serial>,
    /// Under the present owner: the partitions and keys that have a call in flight.
    in_flight: BTreeSet<(PartitionId, Option<u32>)>,
    /// Under the present owner: the records whose outputs have landed.
    outputs: BTreeMap<OrderGroup, BTreeSet<Serial>>,
    /// Under the present owner: when a record's `retry-after` ends.
    not_before: BTreeMap<Serial, Millis>,
    /// Kafka has refused a write of the present owner, so later outputs may pass it.
    had_refused_write: BTreeSet<PartitionId>,
    /// The newest record that took effect, and the one that did so last.
    effects: BTreeMap<OrderGroup, (Serial, Serial)>,
}

impl RecordChecker {
    pub fn new(ordering: Ordering) -> Self {
        Self { ordering, ..Self::default() }
    }

    pub fn produced(&mut self, record: ProducedRecord) {
        let serial = self.records.len();
        self.unended.insert((record.partition, serial));
        self.records.push(record);
        self.unfinished.extend(self.order_group(serial).map(|group| (group, serial)));
    }

    pub fn changed_owner(&mut self, partition: PartitionId) {
        self.turns.retain(|group, _| group.partition != partition);
        self.in_flight.retain(|(of, _)| *of != partition);
        self.outputs.retain(|group, _| group.partition != partition);
        self.not_before.retain(|serial, _| self.records[*serial].partition != partition);
        self.had_refused_write.remove(&partition);
        self.excuse_late_commit(partition);
    }

    pub fn call_began(&mut self, now: Millis, serial: Serial, takes_effect: bool) -> Checked {
        require(self.not_before.remove(&serial) <= Some(now), Violation::RanEarly { serial })?;
        let Some(group) = self.order_group(serial) else { return Ok(()) };
        let goes_back = self.turns.get(&group) > Some(&serial);
        if takes_effect {
            self.turns.insert(group, serial);
            let (newest, last) = self.effects.entry(group).or_default();
            *newest = serial.max(*newest);
            *last = serial;
        }
        let passes_another = self.unfinished.range((group, 0)..(group, serial)).next().is_some();
        let is_alone = self.in_flight.insert((group.partition, group.key));
        require(is_alone && !passes_another && !goes_back, Violation::CallOutOfOrder { serial })
    }

    /// A call in a batch takes effect only if the machine takes its result, but it must keep its key's order either way.
    pub fn runs_in_batch(&self, serial: Serial, succeeded_in_batch: &BTreeSet<Serial>) -> Checked {
        let Some(group) = self.order_group(serial) else { return Ok(()) };
        let mut earlier = self.unfinished.range((group, 0)..(group, serial));
        let is_alone = !self.in_flight.contains(&(group.partition, group.key));
        let has_turn = earlier.all(|(_, earlier)| succeeded_in_batch.contains(earlier));
        require(is_alone && has_turn, Violation::OutOfOrderInBatch { serial })
    }

    pub fn call_ended(&mut self, serial: Serial) {
        if let Some(group) = self.order_group(serial) {
            self.in_flight.remove(&(group.partition, group.key));
        }
    }

    pub fn asked_to_wait(&mut self, serial: Serial, until: Millis) {
        self.not_before.insert(serial, until);
    }

    /// Its call has succeeded, or its dead letter or skip event is on its way.
    pub fn finished(&mut self, serial: Serial) {
        if let Some(group) = self.order_group(serial) {
            self.unfinished.remove(&(group, serial));
        }
    }

    pub fn write_failed(&mut self, partition: PartitionId) {
        self.had_refused_write.insert(partition);
    }

    /// An output may land twice, but its first copy must come before those of later records.
    pub fn output_landed(&mut self, serial: Serial) -> Checked {
        let Some(group) = self.order_group(serial) else { return Ok(()) };
        let landed = self.outputs.entry(group).or_default();
        let was_passed = landed.insert(serial) && landed.last() != Some(&serial);
        require(
            !was_passed || self.had_refused_write.contains(&group.partition),
            Violation::OutputOutOfOrder { serial },
        )
    }

    pub fn ended(&mut self, serial: Serial, outcome: Outcome) -> Checked {
        let ProducedRecord { kind, partition, .. } = self.records[serial];
        self.unended.remove(&(partition, serial));
        let deserved = match kind {
            RecordKind::Good { .. } => Outcome::Processed,
            RecordKind::Bad(Class::Corrupt) => Outcome::Quarantined,
            RecordKind::Bad(Class::Harmless) => Outcome::Skipped,
            RecordKind::Bad(_) | RecordKind::BadOutput => Outcome::DeadLettered,
        };
        require(outcome == deserved, Violation::WrongOutcome { serial, kind, outcome })
    }

    /// `commit` is as the next owner will read it, and `waiting` are the records that it would find on Kafka.
    pub fn committed(&mut self, partition: PartitionId, commit: &OffsetCommit, waiting: &BTreeSet<Serial>) -> Checked {
        self.repair_deadlines.remove(&partition);
        let before = self.commits.insert(partition, commit.offset);
        require(before <= Some(commit.offset), Violation::CommitFell { partition })?;
        let inbox_offset = commit.pointer.as_ref().map_or(0, |pointer| pointer.inbox_offset);
        let lost = self.first_lost(partition, commit, inbox_offset, waiting);
        lost.map_or(Ok(()), |serial| Err(Violation::CommittedUnsettled { serial }))
    }

    /// The pointer has been erased. A new owner would read its inbox from `inbox_offset`, and find `waiting`.
    pub fn reset(
        &mut self,
        partition: PartitionId,
        offset: i64,
        inbox_offset: i64,
        waiting: &BTreeSet<Serial>,
    ) -> Checked {
        self.repair_deadlines.remove(&partition);
        self.commits.insert(partition, offset);
        let lost = self.first_lost(partition, &OffsetCommit::new(offset, []), inbox_offset, waiting);
        lost.map_or(Ok(()), |serial| Err(Violation::LostByReset { serial }))
    }

    fn first_lost(
        &self,
        partition: PartitionId,
        commit: &OffsetCommit,
        inbox_offset: i64,
        waiting: &BTreeSet<Serial>,
    ) -> Option<Serial> {
        let is_passed = |serial: &Serial| match self.records[*serial].arrival {
            Arrival::Source { offset } => commit.covers(offset),
            Arrival::Inbox { offset } => offset < inbox_offset,
            Arrival::RetryTopic => true,
        };
        let unended = self.unended.range((partition, 0)..=(partition, Serial::MAX)).map(|(_, serial)| *serial);
        unended.filter(is_passed).find(|serial| !waiting.contains(serial))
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
        self.unended.iter().map(|(_, serial)| *serial).min()
    }

    /// A repeat after a crash or a reset must not leave an older record's effect on top.
    pub fn check_newest_ran_last(&self) -> Checked {
        let check = |(newest, last): &(_, _)| require(newest == last, Violation::OlderRecordRanLast { serial: *last });
        self.effects.values().try_for_each(check)
    }

    fn order_group(&self, serial: Serial) -> Option<OrderGroup> {
        let ProducedRecord { partition, key, arrival, .. } = self.records[serial];
        let key = match self.ordering {
            Ordering::Key => Some(key?),
            Ordering::Partition => None,
            Ordering::None => return None,
        };
        Some(OrderGroup { partition, key, is_redriven: matches!(arrival, Arrival::Inbox { .. }) })
    }
}
