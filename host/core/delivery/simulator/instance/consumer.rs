//! An instance's simulated consumer: its assignment, its fetches and its commits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Instance;
use crate::delivery::simulator::planted_bug::Bug;
use crate::delivery::simulator::retry_logs::SOURCE;
use crate::delivery::simulator::scenario::{DRAIN_TIMEOUT, pick};
use crate::delivery::simulator::violation::Checked;
use crate::delivery::simulator::world::Environment;
use crate::record::{FetchedBatch, Millis, MonotonicTime, OffsetCommit, OffsetCommits, PartitionId};

#[derive(Default)]
pub struct Consumer {
    /// The next offset to fetch, for each partition that the instance takes for its own.
    positions: BTreeMap<PartitionId, i64>,
    paused: BTreeSet<PartitionId>,
    revoke: Option<PendingRevoke>,
    /// The group has given up the instance, which learns of it at this time.
    learns_of_fence_at: Option<Millis>,
    acknowledgements: VecDeque<CommitAcknowledgement>,
    last_sent: BTreeMap<PartitionId, OffsetCommit>,
}

struct PendingRevoke {
    deadline: Millis,
    are_lost: bool,
}

struct CommitAcknowledgement {
    arrives_at: Millis,
    sent_at: MonotonicTime,
    commits: OffsetCommits,
}

impl Consumer {
    pub fn is_fenced(&self) -> bool {
        self.learns_of_fence_at.is_some()
    }

    pub fn fence(&mut self, learns_of_it_at: Millis) {
        self.learns_of_fence_at = Some(learns_of_it_at);
    }

    pub fn freeze(&mut self, wakes_at: Millis, env: &mut Environment) {
        self.revoke.iter_mut().for_each(|revoke| revoke.deadline = revoke.deadline.max(wakes_at));
        self.positions.keys().for_each(|partition| env.checker.excuse_late_commit(*partition));
    }

    pub fn next_answer_at(&self) -> Option<Millis> {
        self.acknowledgements.front().map(|acknowledgement| acknowledgement.arrives_at)
    }

    pub fn revoke_deadline(&self) -> Option<Millis> {
        self.revoke.as_ref().map(|revoke| revoke.deadline)
    }

    pub fn release(&mut self, partitions: &[PartitionId], commits: &OffsetCommits, env: &mut Environment) -> Checked {
        let revoke = self.revoke.take().expect("only a revoke is answered");
        self.positions.retain(|id, _| !partitions.contains(id));
        self.paused.retain(|id| !partitions.contains(id));
        self.last_sent.retain(|id, _| !partitions.contains(id));
        if revoke.are_lost || self.is_fenced() { Ok(()) } else { env.commit(commits) }
    }

    fn fetch(&mut self, env: &mut Environment) -> FetchedBatch {
        let mut fetched = FetchedBatch::new([SOURCE.into()].into());
        for (&id, position) in self.positions.iter_mut().filter(|(id, _)| !self.paused.contains(id)) {
            let log = &env.broker.source[&id];
            let most = pick(&mut env.scenario.random, [0, 1, 20]);
            for (&offset, content) in log.records.range(*position..).take(env.scenario.random.usize(..=most)) {
                fetched.push(id, offset, None, [content.key(), content.value()], &[]);
                *position = offset + 1;
            }
            if log.records.range(*position..).next().is_none() {
                *position = log.end;
                fetched.push_end(id, log.end);
            }
        }
        fetched
    }

    pub fn close(&mut self, commits: &OffsetCommits, env: &mut Environment) -> Checked {
        let is_losing = self.revoke.iter().any(|revoke| revoke.are_lost);
        if is_losing || self.is_fenced() { Ok(()) } else { env.commit(commits) }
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
        self.machine.assign(partition, commit, None);
        env.checker.changed_owner(partition);
    }

    /// A member answers one revoke before it gets the next.
    pub fn revoke(&mut self, partitions: Vec<PartitionId>, are_lost: bool, env: &Environment) {
        if self.consumer.revoke.is_none() && !partitions.is_empty() {
            let deadline = env.now + if are_lost { 0 } else { DRAIN_TIMEOUT };
            self.consumer.revoke = Some(PendingRevoke { deadline, are_lost });
            self.machine.set_clock(env.clock());
            self.machine.revoke(partitions, are_lost);
        }
    }

    /// The broker takes a commit only from a member.
    pub(super) fn commit(&mut self, mut commits: OffsetCommits, env: &mut Environment) -> Checked {
        if env.scenario.has(Bug::SkipsRecommits) && !self.machine.stall.is_holding() {
            let last_sent = &mut self.consumer.last_sent;
            commits.retain(|(id, it)| last_sent.insert(*id, it.clone()).as_ref() != Some(it));
        }
        if !self.consumer.is_fenced() {
            env.commit(&commits)?;
        } else if !env.scenario.has(Bug::TrustsCommitsAfterStall) {
            return Ok(());
        }
        self.consumer.acknowledgements.push_back(CommitAcknowledgement {
            arrives_at: env.now + env.scenario.random.i64(1..150),
            sent_at: env.clock().monotonic,
            commits,
        });
        Ok(())
    }

    pub(super) fn poll(&mut self, env: &mut Environment) -> Checked {
        while let Some(it) = self.consumer.acknowledgements.pop_front_if(|it| it.arrives_at <= env.now) {
            self.machine.commit_acknowledged(it.sent_at, &it.commits);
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
        if env.scenario.runs_batches {
            self.carry_out_actions(env)?;
        }
        let fetched = self.consumer.fetch(env);
        self.take_fetched(&fetched, env)
    }

    /// The instance joins the group again once it has given up all that it had.
    fn lose_all_partitions(&mut self, env: &Environment) {
        if self.consumer.positions.is_empty() {
            self.consumer.learns_of_fence_at = None;
        }
        self.revoke(self.consumer.positions.keys().copied().collect(), true, env);
    }
}
