//! Writes a partition's checkpoints, and works out what may be committed.
//!
//! A checkpoint is the source position and the index at one instant. Once the index has changed, the position may be
//! committed only after such a checkpoint is acknowledged, and together with a pointer to it.
//!
//! An owner's first checkpoint is its *claim*. Until the broker has taken a commit that points to the claim, and a
//! further checkpoint has confirmed that, the commit does not move. So if the pointer is erased later, the last
//! confirmed checkpoint has every record that the commit had passed.

use std::collections::VecDeque;

use super::partition::Partition;
use super::writes::RESEND_BACKOFF;
use super::{Action, CheckpointHandle, Machine};
use crate::checkpoint::{Link, PartitionState, encode_bodies, encode_record};
use crate::record::{Chain, CheckpointPointer, Millis, MonotonicTime, OffsetCommit, PartitionId};

/// A partition whose index keeps changing appends a checkpoint this often.
const CHECKPOINT_INTERVAL: Millis = 1_000;
/// A chain with no waiting record is kept this long, so that each short wait does not cost a claim.
const IDLE_CHAIN_KEPT_FOR: Millis = 30_000;
/// A takeover reads the checkpoint topic from the snapshot on, so a new one is due after this many bytes.
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = if cfg!(test) { 2_000 } else { 16 << 20 };
/// A large index waits longer, so that snapshots stay a small part of the topic.
const BYTES_BETWEEN_SNAPSHOTS_PER_ENTRY: usize = 200;
/// A commit's metadata is sure to hold this many settled ranges, under the broker's default limit.
const RANGES_THAT_FIT: usize = 256;

#[derive(Default)]
pub struct CheckpointWriter {
    chain: Option<OpenChain>,
    pub write: Option<CheckpointWrite>,
    /// A checkpoint is due although the index may not have changed.
    pub is_forced: bool,
    /// The offset that the group has, as far as this owner knows.
    committed_offset: Option<i64>,
    /// The newest position that may be committed.
    pub committable: Option<OffsetCommit>,
    /// `committable` has not been handed to the driver yet.
    pub is_unsent: bool,
    /// The offset of this owner's last record on the checkpoint topic.
    pub last_offset: Option<i64>,
}

struct OpenChain {
    epoch: i64,
    sequence: i64,
    offsets: Chain,
    /// The broker has taken a commit that points to this owner's claim.
    is_claimed: bool,
    written_at: MonotonicTime,
    snapshot_at: MonotonicTime,
    /// How many bytes the inbox reader had seen at the snapshot.
    bytes_before_snapshot: usize,
    /// The source position in the last checkpoint.
    source: OffsetCommit,
}

/// Its records are written one after another, since each names the offset of the one before.
pub struct CheckpointWrite {
    serial: u64,
    link: Link,
    bodies: VecDeque<Vec<u8>>,
    /// This lacks only the chain.
    commit: OffsetCommit,
    pub began_at: MonotonicTime,
    pub failures: u32,
    pub last_error: Option<String>,
    /// `None` while a record is in flight.
    resend_at: Option<MonotonicTime>,
}

impl CheckpointWriter {
    pub fn begin(&mut self, committed_offset: Option<i64>, needs_claim: bool) {
        *self = Self { committed_offset, is_forced: needs_claim, ..Self::default() };
    }

    /// The chain is of no more use, because the source's log or the checkpoint topic was replaced.
    pub fn start_over(&mut self, is_source_replaced: bool) {
        let needs_claim = self.is_forced || self.chain.is_some() || self.write.is_some();
        self.begin(self.committed_offset.filter(|_| !is_source_replaced), needs_claim);
    }

    pub fn has_chain(&self) -> bool {
        self.chain.is_some() || self.write.is_some()
    }

    pub fn is_in_flight(&self) -> bool {
        self.write.as_ref().is_some_and(|write| write.resend_at.is_none())
    }

    /// A drain waits for this to end, unless the checkpoint topic refuses writes.
    pub fn is_busy(&self) -> bool {
        self.write.as_ref().map_or_else(|| self.awaits_claim(), |write| write.failures == 0)
    }

    fn awaits_claim(&self) -> bool {
        self.chain.as_ref().is_some_and(|chain| !chain.is_claimed)
    }

    fn offer(&mut self, commit: OffsetCommit) {
        self.committed_offset = Some(commit.offset);
        self.is_unsent = true;
        self.committable = Some(commit);
    }
}

impl Machine {
    /// Begins a checkpoint if one is due, or else brings the committable position up to date.
    pub(super) fn advance_checkpoints(&mut self, id: PartitionId) {
        let now = self.now();
        let Some(partition) = self.partitions.get(id).filter(|partition| partition.takeover.is_none()) else { return };
        let writer = &partition.checkpoints;
        if let Some(write) = &writer.write {
            if write.resend_at.is_some_and(|at| at <= now) {
                self.send_checkpoint(id);
            }
            return;
        }
        if writer.awaits_claim() || partition.offsets.next().is_none() {
            return;
        }
        // A last commit gets the help of a checkpoint if its metadata may be too small.
        let is_last = partition.is_draining && partition.in_flight == 0 && self.options.names.is_some();
        let has_many_ranges = |it: &OffsetCommit| it.settled.len() > RANGES_THAT_FIT;
        let overflowing = is_last.then(|| partition.offsets.commit().filter(has_many_ranges)).flatten();
        let is_unwritten = |source: &OffsetCommit| writer.chain.as_ref().is_none_or(|chain| chain.source != *source);
        let is_snapshot_due = writer.chain.as_ref().is_some_and(|chain| self.is_snapshot_due(chain));
        if partition.index.has_changes()
            || writer.is_forced
            || is_snapshot_due
            || overflowing.as_ref().is_some_and(is_unwritten)
        {
            let may_write = |chain: &OpenChain| chain.sequence == 0 || now - chain.written_at >= CHECKPOINT_INTERVAL;
            if is_last || partition.index.is_empty() || writer.chain.as_ref().is_none_or(may_write) {
                self.begin_checkpoint(id, is_snapshot_due);
            }
            return;
        }

        let has_inbox = self.options.names.is_some();
        let partition = self.partitions.get_mut(id).expect("it was just found");
        let writer = &mut partition.checkpoints;
        // The next owner would take a checkpoint that it reads in its inbox for a stale one, and make a claim.
        let is_unneeded =
            partition.index.is_empty() && overflowing.is_none() && Some(partition.inbox_offset) > writer.last_offset;
        writer.chain.take_if(|chain| is_unneeded && (is_last || now - chain.written_at >= IDLE_CHAIN_KEPT_FOR));
        let pointer = has_inbox.then(|| pointer(partition));
        let writer = &mut partition.checkpoints;
        if partition.offsets.take_changed() | writer.committable.as_ref().is_none_or(|it| it.pointer != pointer) {
            let source = partition.offsets.commit().expect("the reader's position is known");
            writer.offer(OffsetCommit { pointer, taken_at: now, ..source });
        }
    }

    fn is_snapshot_due(&self, chain: &OpenChain) -> bool {
        let bytes = self.inbox.bytes_seen - chain.bytes_before_snapshot;
        self.now() - chain.snapshot_at >= self.options.retention / 2
            || (bytes >= MIN_BYTES_BETWEEN_SNAPSHOTS
                && bytes >= self.waiting_count() * BYTES_BETWEEN_SNAPSHOTS_PER_ENTRY)
    }

    fn begin_checkpoint(&mut self, id: PartitionId, is_snapshot_due: bool) {
        let times = self.times();
        let partition = self.partitions.get_mut(id).expect("the partition is assigned");
        let link = match &partition.checkpoints.chain {
            None => Link { is_snapshot: true, ..Link::default() },
            Some(chain) => Link {
                epoch: Some(chain.epoch),
                sequence: chain.sequence + 1,
                first: (!is_snapshot_due).then_some(chain.offsets.first),
                parent: (!is_snapshot_due).then_some(chain.offsets.last),
                is_snapshot: is_snapshot_due,
                is_complete: false,
            },
        };
        partition.offsets.take_changed();
        let state = PartitionState {
            source: partition.offsets.commit().expect("the reader's position is known"),
            topic_id: partition.topic_id,
            base: partition.base,
            inbox_offset: partition.inbox_offset,
            waiting: partition.index.len() as u64,
            migrated: partition.migrated.clone(),
        };
        let changed = partition.index.take_changes();
        let index = &partition.index;
        let bodies = if link.is_snapshot {
            encode_bodies(index.iter().map(|(id, entry)| (id.position, Some(entry.store(times)))), &state)
        } else {
            encode_bodies(changed.into_iter().map(|id| (id.position, index.get(id).map(|it| it.store(times)))), &state)
        };
        let commit =
            OffsetCommit { pointer: Some(pointer(partition)), taken_at: times.clock.monotonic, ..state.source };
        partition.checkpoints.is_forced = false;
        partition.checkpoints.write = Some(CheckpointWrite {
            serial: 0,
            link,
            bodies: bodies.into(),
            commit,
            began_at: times.clock.monotonic,
            failures: 0,
            last_error: None,
            resend_at: None,
        });
        self.send_checkpoint(id);
    }

    pub(super) fn send_checkpoint(&mut self, id: PartitionId) {
        let serial = self.take_serial();
        let write = self.partitions.get_mut(id).and_then(|partition| partition.checkpoints.write.as_mut());
        let (Some(write), Some(names)) = (write, &self.options.names) else { return };
        write.serial = serial;
        write.resend_at = None;
        let link = Link { is_complete: write.bodies.len() == 1, ..write.link };
        let record = encode_record(&names.address(id), link, &write.bodies[0]);
        self.outbox.push_back(Action::WriteCheckpoint(CheckpointHandle { partition: id, serial }, record));
    }

    /// Answers an [`Action::WriteCheckpoint`] with the record's offset, or with the cause of the failure and its fix.
    pub fn checkpoint_written(&mut self, handle: CheckpointHandle, result: Result<i64, String>) {
        let now = self.now();
        let Some(partition) = self.partitions.get_mut(handle.partition) else { return };
        let writer = &mut partition.checkpoints;
        let Some(write) = writer.write.as_mut().filter(|write| write.serial == handle.serial) else { return };
        let offset = match result {
            Ok(offset) => offset,
            Err(cause) => {
                write.failures = write.failures.saturating_add(1);
                write.last_error = Some(cause);
                write.resend_at = Some(now + RESEND_BACKOFF.after(write.failures, &mut self.random));
                return;
            }
        };
        if writer.last_offset.replace(offset) >= Some(offset) {
            // The topic was recreated or truncated, so the parent may be gone.
            return writer.start_over(false);
        }
        write.bodies.pop_front();
        let epoch = *write.link.epoch.get_or_insert(offset);
        let offsets = Chain { first: *write.link.first.get_or_insert(offset), last: offset };
        write.link.parent = Some(offset);
        if !write.bodies.is_empty() {
            return self.send_checkpoint(handle.partition);
        }

        let CheckpointWrite { link, mut commit, .. } = writer.write.take().expect("it was just found");
        let unchanged = writer.chain.as_ref().filter(|_| !link.is_snapshot);
        writer.chain = Some(OpenChain {
            epoch,
            sequence: link.sequence,
            offsets,
            is_claimed: link.sequence > 0,
            written_at: now,
            snapshot_at: unchanged.map_or(now, |chain| chain.snapshot_at),
            bytes_before_snapshot: unchanged.map_or(self.inbox.bytes_seen, |chain| chain.bytes_before_snapshot),
            source: OffsetCommit::new(commit.offset, commit.settled.clone()),
        });
        commit.pointer.as_mut().expect("a checkpoint has a pointer").chain = Some(offsets);
        if link.sequence == 0 {
            commit.offset = writer.committed_offset.or(partition.offsets.first()).map_or(0, |it| it.min(commit.offset));
            commit.settled.clear();
        } else {
            partition.migrated = Vec::new();
        }
        writer.offer(commit.clone());
        writer.is_unsent = false;
        self.outbox.push_back(Action::Commit(vec![(handle.partition, commit)]));
    }

    /// The broker takes a commit only from a member, so one that points to the claim shows that the claim is good.
    pub(super) fn confirm_claim(&mut self, id: PartitionId, acknowledged: &OffsetCommit) {
        let Some(writer) = self.partitions.get_mut(id).map(|partition| &mut partition.checkpoints) else { return };
        if let Some(chain) =
            writer.chain.as_mut().filter(|it| !it.is_claimed && acknowledged.chain() == Some(it.offsets))
        {
            chain.is_claimed = true;
            writer.is_forced = true;
            self.advance_checkpoints(id);
        }
    }
}

fn pointer(partition: &Partition) -> CheckpointPointer {
    CheckpointPointer {
        inbox_offset: partition.inbox_offset,
        chain: partition.checkpoints.chain.as_ref().map(|chain| chain.offsets),
        waiting: partition.index.by_retry_tier().into(),
    }
}
