//! Sends commits to the broker, one request at a time, so that they arrive in order and polling never waits for them.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::Subscription;
use crate::kafka::error_reporter::ErrorReporter;
use crate::kafka::raw::{PartitionOffset, Queue, QueueEvent};
use crate::record::{OffsetCommit, OffsetCommits, PartitionId};

/// The default of a broker's `offset.metadata.max.bytes`.
const METADATA_BYTES: usize = 4096;
const RESEND_AFTER: Duration = Duration::from_millis(100);

/// Where the group stands on this member's partitions.
pub enum CommitEvent {
    /// The commits that the partitions had when they were assigned.
    Fetched(Vec<(PartitionId, i64)>),
    /// The broker has stored these commits. They lack what did not fit the metadata.
    Acknowledged { commits: OffsetCommits, sent_at: Instant, took: Duration },
    /// This member commits nothing more for these partitions.
    Released(Vec<PartitionId>),
}

pub struct Committer<'a> {
    client: &'a BaseConsumer<ErrorReporter>,
    subscription: &'a Subscription,
    answers: Queue<'a>,
    unsent: BTreeMap<PartitionId, OffsetCommit>,
    /// What the unanswered request holds.
    sent: Option<BTreeMap<PartitionId, OffsetCommit>>,
    sent_at: Instant,
    send_at: Instant,
    commit_events: Sender<CommitEvent>,
    metadata_bytes: usize,
}

impl<'a> Committer<'a> {
    pub fn new(
        client: &'a BaseConsumer<ErrorReporter>,
        subscription: &'a Subscription,
        commit_events: Sender<CommitEvent>,
    ) -> Self {
        Self {
            client,
            subscription,
            answers: Queue::new(client.client()).waking_this_thread(),
            unsent: BTreeMap::new(),
            sent: None,
            sent_at: Instant::now(),
            send_at: Instant::now(),
            commit_events,
            metadata_bytes: METADATA_BYTES,
        }
    }

    pub fn add(&mut self, commits: OffsetCommits) {
        self.unsent.extend(commits);
    }

    /// Another member may own these partitions now, and its commits must not be undone.
    pub fn forget(&mut self, partitions: &[PartitionId]) {
        for commits in [&mut self.unsent].into_iter().chain(&mut self.sent) {
            commits.retain(|id, _| !partitions.contains(id));
        }
        self.notify(CommitEvent::Released(partitions.into()));
    }

    pub fn notify(&self, event: CommitEvent) {
        // Nobody listens once the route has ended.
        let _ = self.commit_events.send(event);
    }

    pub fn must_resend(&self) -> bool {
        self.sent.is_none() && !self.unsent.is_empty()
    }

    /// Returns whether everything was committed in time.
    pub fn flush(&mut self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        while self.sent.is_some() || !self.unsent.is_empty() {
            if Instant::now() >= deadline || self.client.assignment_lost() {
                return false;
            }
            self.send();
            self.take_answer(RESEND_AFTER);
        }
        true
    }

    pub fn poll(&mut self) {
        if self.sent.is_some() {
            self.take_answer(Duration::ZERO);
        }
        self.send();
    }

    fn send(&mut self) {
        if self.sent.is_some()
            || self.unsent.is_empty()
            || Instant::now() < self.send_at
            || self.client.assignment_lost()
        {
            return;
        }
        let mut list = TopicPartitionList::with_capacity(self.unsent.len());
        for (id, commit) in &self.unsent {
            let (topic, partition) = self.subscription.name(*id);
            let mut element = list.add_partition(topic, partition);
            element.set_offset(Offset::Offset(commit.offset)).expect("a checkpoint is not negative");
            element.set_metadata(commit.metadata(self.metadata_bytes));
        }
        self.sent = Some(std::mem::take(&mut self.unsent));
        self.sent_at = Instant::now();
        match self.answers.commit(&list) {
            RDKafkaErrorCode::NoError => {}
            code => self.answered(code, &[]),
        }
    }

    fn take_answer(&mut self, wait: Duration) {
        if let Some(mut event) = self.answers.poll(wait)
            && let QueueEvent::Committed(code, positions) = event.decode()
        {
            self.answered(code, &positions);
        }
    }

    fn answered(&mut self, code: RDKafkaErrorCode, positions: &[PartitionOffset]) {
        let sent = self.sent.take().unwrap_or_default();
        let mut codes = positions.iter().map(|position| position.error).chain([code]);
        let Some(code) = codes.find(|code| *code != RDKafkaErrorCode::NoError) else {
            let stored = |commit: OffsetCommit| OffsetCommit {
                taken_at: commit.taken_at,
                ..OffsetCommit::from_commit(commit.offset, commit.metadata(self.metadata_bytes).as_bytes())
            };
            let commits = sent.into_iter().map(|(id, commit)| (id, stored(commit))).collect();
            return self.notify(CommitEvent::Acknowledged {
                commits,
                sent_at: self.sent_at,
                took: self.sent_at.elapsed(),
            });
        };
        for (id, commit) in sent {
            self.unsent.entry(id).or_insert(commit);
        }
        self.send_at = Instant::now() + RESEND_AFTER;
        match code {
            RDKafkaErrorCode::OffsetMetadataTooLarge if self.metadata_bytes > 0 => self.metadata_bytes /= 2,
            // A rebalance is under way, and is reported as such.
            RDKafkaErrorCode::RebalanceInProgress
            | RDKafkaErrorCode::IllegalGeneration
            | RDKafkaErrorCode::StaleMemberEpoch => {}
            _ => self.client.context().report_error(code, &format!("a commit failed, and will be repeated: {code}")),
        }
    }
}
