//! What keeps a route from moving and what waits in it, for whoever reports it.

use std::sync::Arc;

use super::partition::Partition;
use super::pending_record::{RecordState, Slot};
use super::{Machine, MissingCopy, Write};
use crate::checkpoint::{CopyLocation, RecoveryError, RetryTarget, key_hash};
use crate::record::{Class, Millis, MonotonicTime, PartitionId, Record};

/// A partition counts as blocked once a write has failed this often, or gone unanswered this long.
const BLOCKED_AFTER_FAILURES: u32 = 5;
const BLOCKED_AFTER: Millis = 10_000;
/// With too few keys to open the breaker, a route that has had no success for this long is reported.
const NO_SUCCESS_REPORTED_AFTER: Millis = 60_000;

/// Why the whole route is held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HoldReason {
    Breaker,
    BrokenDeploy,
    Flood,
    Paused,
}

impl HoldReason {
    pub const ALL: [Self; 4] = [Self::Breaker, Self::BrokenDeploy, Self::Flood, Self::Paused];

    pub fn name(self) -> &'static str {
        ["breaker", "broken_deploy", "flood", "paused"][self as usize]
    }
}

/// A partition whose commit cannot move, and the record that holds it.
#[derive(Debug)]
pub struct StuckPartition {
    pub partition: PartitionId,
    pub record: Arc<Record>,
    pub reason: StuckReason,
}

#[derive(Debug)]
pub enum StuckReason {
    /// The record's write does not get through. With no cause, Kafka has not answered.
    Blocked { write: Arc<Write>, cause: Option<String> },
    /// The record keeps failing, and can neither be parked nor move to a retry topic.
    Stranded,
    /// The record is failing, and the records behind it have filled `max_pending`.
    FillsMemory,
}

/// A problem with the waiting records that is not about a record in memory.
#[derive(Debug, Clone)]
pub enum RetryProblem {
    /// The partition's checkpoint does not get through. With no cause, Kafka has not answered.
    CheckpointBlocked {
        partition: PartitionId,
        cause: Option<String>,
    },
    /// The partition's waiting records are still being loaded.
    SlowTakeover {
        partition: PartitionId,
    },
    /// The partition is held, because its waiting records cannot be loaded.
    CannotRecover {
        partition: PartitionId,
        error: RecoveryError,
    },
    /// Each of these records holds its key.
    CopiesMissing {
        first: MissingCopy,
        count: usize,
    },
    CannotReadCopies {
        cause: String,
    },
    IndexFull {
        limit: usize,
    },
    /// The breaker is closed, but every call has failed for a while.
    NothingSucceeds,
}

impl RetryProblem {
    /// The partition waits for Kafka.
    pub fn blocked_partition(&self) -> Option<PartitionId> {
        match self {
            Self::CheckpointBlocked { partition, .. } | Self::SlowTakeover { partition } => Some(*partition),
            _ => None,
        }
    }

    /// Records are held because Kafka no longer has what they need.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::CannotRecover { .. } | Self::CopiesMissing { .. })
    }
}

/// The records that have failed or follow one that has, in memory and on Kafka.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WaitingSummary {
    pub records: usize,
    pub failing: usize,
    /// When the record that has been failing longest first failed, on the wall clock.
    pub oldest_failure_at: Option<Millis>,
    /// For each partition, how many have their copy on the checkpoint topic, and then on each retry topic.
    pub on_kafka: Vec<(PartitionId, Vec<u64>)>,
    /// Some partition's waiting records are not loaded, so the counts are too low.
    pub is_incomplete: bool,
}

/// A failing record whose latest failure only this instance knows.
#[derive(Debug)]
pub struct FailingInPlace {
    pub partition: PartitionId,
    pub target: RetryTarget,
    pub record: Arc<Record>,
    pub copy: Option<CopyLocation>,
    pub class: Class,
    pub error_type: String,
    pub attempts: u32,
    /// These two are on the wall clock.
    pub first_failure_at: Millis,
    pub due_at: Millis,
    /// The followers that are in memory. The index may have more.
    pub followers: usize,
}

/// What the route allows itself now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub concurrency: usize,
    pub rate: Option<f64>,
}

impl Machine {
    pub fn is_held(&self, reason: HoldReason) -> bool {
        match reason {
            HoldReason::Breaker => self.breaker.is_open(),
            HoldReason::BrokenDeploy => self.deploy.is_holding(),
            HoldReason::Flood => self.flood.is_holding(),
            HoldReason::Paused => self.is_paused,
        }
    }

    /// When the failures of a broken deploy will be believed.
    pub fn deploy_hold_ends_at(&self) -> Option<MonotonicTime> {
        self.deploy.hold_ends_at()
    }

    pub fn limits(&self) -> Limits {
        let concurrency = if self.breaker.is_open() { 1 } else { self.concurrency.limit() };
        Limits { concurrency, rate: self.rate.current() }
    }

    pub fn stranded_count(&self) -> usize {
        self.partitions.iter().map(|(_, partition)| self.stranded(partition).count()).sum()
    }

    /// This reads every record in memory, so ask seldom.
    pub fn stuck_partitions(&self) -> Vec<StuckPartition> {
        let stuck = |(id, partition): (PartitionId, &Partition)| {
            let blocked = partition.slots().find_map(|slot| Some((slot, self.blocked_write(slot)?)));
            let (slot, reason) = blocked.or_else(|| self.failing_head(partition))?;
            Some(StuckPartition { partition: id, record: self.records[slot].record.clone(), reason })
        };
        self.partitions.iter().filter_map(stuck).collect()
    }

    pub fn retry_problems(&self) -> Vec<RetryProblem> {
        let now = self.now();
        let mut problems = Vec::new();
        for (id, partition) in self.partitions.iter() {
            match &partition.takeover {
                Some(takeover) if let Some(error) = takeover.error.clone() => {
                    problems.push(RetryProblem::CannotRecover { partition: id, error });
                }
                Some(takeover) if now - takeover.began_at >= BLOCKED_AFTER => {
                    problems.push(RetryProblem::SlowTakeover { partition: id });
                }
                _ => {}
            }
            if let Some(write) = &partition.checkpoints.write
                && (write.failures >= BLOCKED_AFTER_FAILURES || now - write.began_at >= BLOCKED_AFTER)
            {
                problems.push(RetryProblem::CheckpointBlocked { partition: id, cause: write.last_error.clone() });
            }
            if let Some(entry) = partition.missing.iter().find_map(|entry| partition.index.get(*entry)) {
                let first = MissingCopy { source: id, copy: entry.copy };
                problems.push(RetryProblem::CopiesMissing { first, count: partition.missing.len() });
            }
        }
        if let Some((_, cause)) = self.copy_reads.error.as_ref().filter(|(since, _)| now - *since >= BLOCKED_AFTER) {
            problems.push(RetryProblem::CannotReadCopies { cause: cause.clone() });
        }
        if self.is_index_full() {
            problems.push(RetryProblem::IndexFull { limit: self.options.max_waiting });
        }
        let has_failing = self.partitions.iter().any(|(_, it)| !it.failing.is_empty() || it.index.failing() > 0);
        let fails_for_long = self.breaker.failing_since().is_some_and(|it| now - it >= NO_SUCCESS_REPORTED_AFTER);
        if has_failing && fails_for_long && !self.breaker.is_open() {
            problems.push(RetryProblem::NothingSucceeds);
        }
        problems
    }

    /// This reads every key that has records in memory, so ask seldom.
    pub fn waiting(&self) -> WaitingSummary {
        let mut summary = WaitingSummary::default();
        for (id, partition) in self.partitions.iter() {
            let index = &partition.index;
            summary.is_incomplete |= partition.takeover.is_some();
            summary.on_kafka.push((id, index.by_retry_tier().into()));
            summary.records += index.len();
            summary.failing += index.failing();
            let mut oldest = index.oldest_failure_at();
            for slot in &partition.failing {
                let pending = &self.records[*slot];
                summary.records += usize::from(pending.copy.is_none());
                summary.failing += usize::from(!index.get(self.entry_id(*slot)).is_some_and(|it| it.has_failed()));
                oldest = oldest.into_iter().chain(pending.progress.as_ref().map(|it| it.first_failure_at)).min();
            }
            summary.oldest_failure_at = summary.oldest_failure_at.into_iter().chain(oldest).min();
            if !index.is_empty() || !partition.failing.is_empty() {
                let blocked = partition.key_queues.iter().filter(|queue| self.has_followers(partition, queue));
                summary.records += blocked.map(|queue| queue.unstarted().len()).sum::<usize>();
            }
        }
        summary
    }

    /// Returns up to `limit` of them, those that have failed longest first, and how many there are in all.
    pub fn failing_in_place(&self, limit: usize) -> (Vec<FailingInPlace>, usize) {
        let slots = self.partitions.iter().flat_map(|(_, partition)| partition.failing.iter().copied());
        let with_progress = slots.filter_map(|slot| Some((slot, self.records[slot].progress.as_deref()?)));
        let mut failing = Vec::from_iter(with_progress.filter(|(_, progress)| progress.last_failure.is_some()));
        failing.sort_unstable_by_key(|(slot, progress)| (progress.first_failure_at, self.records[*slot].serial));
        let described = failing.iter().take(limit).filter_map(|(slot, progress)| {
            let pending = &self.records[*slot];
            let classified = progress.last_failure.as_ref()?;
            let queues = &self.partitions.get(pending.partition)?.key_queues;
            Some(FailingInPlace {
                partition: pending.partition,
                target: RetryTarget { key_hash: key_hash(pending.record.content.key()), position: pending.position },
                record: pending.record.clone(),
                copy: pending.copy.as_deref().copied(),
                class: classified.class(),
                error_type: classified.failure.error_type.clone(),
                attempts: progress.attempts,
                first_failure_at: progress.first_failure_at,
                due_at: self.clock.to_wall(progress.due_at).max(progress.first_failure_at),
                followers: pending.key_queue.map_or(0, |queue| queues[queue].unstarted().len()),
            })
        });
        (described.collect(), failing.len())
    }

    fn blocked_write(&self, slot: Slot) -> Option<StuckReason> {
        let RecordState::Writing(pending_write) = &self.records[slot].state else { return None };
        (pending_write.failures >= BLOCKED_AFTER_FAILURES || self.now() - pending_write.began_at >= BLOCKED_AFTER).then(
            || StuckReason::Blocked { write: pending_write.write.clone(), cause: pending_write.last_error.clone() },
        )
    }

    fn failing_head(&self, partition: &Partition) -> Option<(Slot, StuckReason)> {
        let position = |slot: &Slot| self.records[*slot].position;
        if let Some(head) = partition.offsets.unsettled().next().filter(|head| partition.failing.contains(head))
            && partition.is_paused
        {
            return Some((head, StuckReason::FillsMemory));
        }
        Some((self.stranded(partition).min_by_key(position)?, StuckReason::Stranded))
    }

    fn stranded(&self, partition: &Partition) -> impl Iterator<Item = Slot> {
        let is_stranded = |slot: &Slot| self.records[*slot].progress.as_ref().is_some_and(|it| it.is_stranded);
        partition.failing.iter().copied().filter(is_stranded)
    }
}
