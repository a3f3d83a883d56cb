//! An instance's simulated consumer: its assignment, its fetches and its commits.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Instance;
use crate::delivery::simulator::broker::{GROUP, topic_name};
use crate::delivery::simulator::planted_bug::Bug;
use crate::delivery::simulator::scenario::DRAIN_TIMEOUT;
use crate::delivery::simulator::violation::Checked;
use crate::delivery::simulator::world::Environment;
use crate::letter::{self, ReadContext};
use crate::record::{Checkpoint, Checkpoints, MemberRole, Millis, MonotonicTime, Origin, PartitionId, Timestamp};

#[derive(Default)]
pub struct Consumer {
    /// The next offset to fetch, for each partition that the instance takes for its own.
    positions: BTreeMap<PartitionId, i64>,
    paused: BTreeSet<PartitionId>,
    revokes: BTreeMap<MemberRole, PendingRevoke>,
    /// The group has given up the instance, which learns of it at this time.
    learns_of_fence_at: Option<Millis>,
    acknowledgements: VecDeque<CommitAcknowledgement>,
    last_sent: BTreeMap<PartitionId, Checkpoint>,
}

struct PendingRevoke {
    deadline: Millis,
    are_lost: bool,
}

struct CommitAcknowledgement {
    arrives_at: Millis,
    sent_at: MonotonicTime,
    partitions: Vec<PartitionId>,
}

fn member_of(partition: PartitionId) -> MemberRole {
    if partition.topic == 0 { MemberRole::Sources } else { MemberRole::Retries }
}

impl Consumer {
    pub fn is_fenced(&self) -> bool {
        self.learns_of_fence_at.is_some()
    }

    pub fn fence(&mut self, learns_of_it_at: Millis) {
        self.learns_of_fence_at = Some(learns_of_it_at);
    }

    pub fn freeze(&mut self, wakes_at: Millis, env: &mut Environment) {
        self.revokes.values_mut().for_each(|revoke| revoke.deadline = revoke.deadline.max(wakes_at));
        self.positions.keys().for_each(|partition| env.checker.excuse_late_commit(*partition));
    }

    pub fn next_answer_at(&self) -> Option<Millis> {
        self.acknowledgements.front().map(|acknowledgement| acknowledgement.arrives_at)
    }

    pub fn revoke_deadlines(&self) -> impl Iterator<Item = Millis> {
        self.revokes.values().map(|revoke| revoke.deadline)
    }

    pub fn release(
        &mut self,
        member: MemberRole,
        partitions: &[PartitionId],
        checkpoints: &Checkpoints,
        env: &mut Environment,
    ) -> Checked {
        let revoke = self.revokes.remove(&member).expect("only a revoke is answered");
        self.positions.retain(|id, _| !partitions.contains(id));
        self.paused.retain(|id| !partitions.contains(id));
        self.last_sent.retain(|id, _| !partitions.contains(id));
        if revoke.are_lost || self.is_fenced() { Ok(()) } else { env.commit(checkpoints) }
    }

    pub fn close(&mut self, checkpoints: &Checkpoints, env: &mut Environment) -> Checked {
        let is_losing = self.revokes.values().any(|revoke| revoke.are_lost);
        if is_losing || self.is_fenced() { Ok(()) } else { env.commit(checkpoints) }
    }
}

impl Instance {
    /// Whether the group counts this instance as the partition's owner.
    pub fn owns(&self, partition: PartitionId) -> bool {
        self.consumer.positions.contains_key(&partition) && !self.consumer.is_fenced()
    }

    pub fn assign(&mut self, partition: PartitionId, env: &mut Environment) {
        let commit = env.broker.commits.get(&partition).cloned();
        self.consumer.positions.insert(partition, commit.as_ref().map_or(0, |commit| commit.offset));
        self.machine.set_clock(env.clock());
        self.machine.assign(partition, commit);
        env.checker.changed_owner(partition);
    }

    /// A member answers one revoke before it gets the next.
    pub fn revoke(&mut self, partitions: Vec<PartitionId>, are_lost: bool, env: &Environment) {
        let Some(member) = partitions.first().copied().map(member_of) else { return };
        if let Entry::Vacant(revoke) = self.consumer.revokes.entry(member) {
            let deadline = env.now + if are_lost { 0 } else { DRAIN_TIMEOUT };
            revoke.insert(PendingRevoke { deadline, are_lost });
            self.machine.set_clock(env.clock());
            self.machine.revoke(member, partitions, are_lost);
        }
    }

    /// The broker takes a commit only from a member.
    pub(super) fn commit(&mut self, mut checkpoints: Checkpoints, env: &mut Environment) -> Checked {
        if env.scenario.has(Bug::SkipsRecommits) && !self.machine.stall.is_holding() {
            let last_sent = &mut self.consumer.last_sent;
            checkpoints.retain(|(id, it)| last_sent.insert(*id, it.clone()).as_ref() != Some(it));
        }
        if !self.consumer.is_fenced() {
            env.commit(&checkpoints)?;
        } else if !env.scenario.has(Bug::TrustsCommitsAfterStall) {
            return Ok(());
        }
        self.consumer.acknowledgements.push_back(CommitAcknowledgement {
            arrives_at: env.now + env.scenario.random.i64(1..150),
            sent_at: env.clock().monotonic,
            partitions: checkpoints.iter().map(|(id, _)| *id).collect(),
        });
        Ok(())
    }

    pub(super) fn poll(&mut self, env: &mut Environment) {
        while let Some(it) = self.consumer.acknowledgements.pop_front_if(|it| it.arrives_at <= env.now) {
            self.machine.commit_acknowledged(it.sent_at, it.partitions);
        }
        if self.consumer.learns_of_fence_at.is_some_and(|at| at <= env.now) {
            self.lose_all_partitions(env);
        }
        for (partition, is_paused) in self.machine.take_pause_changes() {
            self.consumer.paused.remove(&partition);
            if is_paused {
                self.consumer.paused.insert(partition);
                env.count("paused partition");
            }
        }
        self.fetch(env);
    }

    /// The instance joins the group again once it has given up all that it had.
    fn lose_all_partitions(&mut self, env: &Environment) {
        if self.consumer.positions.is_empty() {
            self.consumer.learns_of_fence_at = None;
        }
        let (sources, retries) = self.consumer.positions.keys().partition(|id| member_of(**id) == MemberRole::Sources);
        self.revoke(sources, true, env);
        self.revoke(retries, true, env);
    }

    fn fetch(&mut self, env: &mut Environment) {
        let Consumer { positions, paused, .. } = &mut self.consumer;
        for (&id, position) in positions.iter_mut().filter(|(id, _)| !paused.contains(id)) {
            let log = &env.broker.logs[&id];
            let delay = id.topic.checked_sub(1).map_or(0, |index| env.scenario.policy.delays[index]);
            let context = ReadContext { group: GROUP, retry_tier: id.topic, delay, now: env.wall() };
            for (&offset, stored) in log.records.range(*position..).take(env.scenario.random.usize(1..20)) {
                let timestamp = Some(Timestamp { millis: stored.timestamp, log_append: false });
                let here = Origin { topic: topic_name(id.topic).into(), partition: id.index, offset, timestamp };
                let record = letter::read(here, stored.content.clone(), &context).expect("there is one group");
                self.machine.fetched(id, record);
                *position = offset + 1;
            }
            if log.records.range(*position..).next().is_none() {
                *position = log.end;
                self.machine.advance(id, log.end);
            }
        }
    }
}
