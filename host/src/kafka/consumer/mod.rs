//! A route's member of its consumer group. It polls on a thread of its own, which no wait of the route ever stops.

mod committer;
mod member;
mod partition_state;
mod recreation;
mod start_offsets;

use std::sync::{Arc, mpsc as sync};
use std::thread::Thread;

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use tokio::sync::mpsc;

pub use committer::CommitEvent;

use super::error_reporter::ErrorReporter;
use super::{OffsetGap, Settings};
use crate::config::{OutOfRange, Start};
use crate::kafka::client_builder::ConsumerClient;
use crate::record::{FetchedBatch, OffsetCommit, OffsetCommits, PartitionId, TopicId};
use crate::telemetry::Heartbeat;

const BATCHES_AHEAD: usize = 2;

pub struct Subscription {
    pub route: String,
    pub group: String,
    /// A [`PartitionId`]'s topic is an index into this list.
    pub topics: Vec<Arc<str>>,
    pub start: Start,
    pub out_of_range: OutOfRange,
}

impl Subscription {
    fn subscribe(&self, client: &BaseConsumer<ErrorReporter>) -> Result<()> {
        Ok(client.subscribe(&Vec::from_iter(self.topics.iter().map(|topic| &**topic)))?)
    }

    fn id(&self, topic: &[u8], index: i32) -> Option<PartitionId> {
        self.topics.iter().position(|name| name.as_bytes() == topic).map(|topic| PartitionId { topic, index })
    }

    fn name(&self, id: PartitionId) -> (&str, i32) {
        (&self.topics[id.topic], id.index)
    }
}

pub struct AssignedPartition {
    pub id: PartitionId,
    pub commit: Option<OffsetCommit>,
    /// Old brokers and the embedded one give none.
    pub topic_id: Option<TopicId>,
}

pub enum ConsumerEvent {
    Assigned(Vec<AssignedPartition>),
    Batch(FetchedBatch),
    /// Answer with [`Consumer::release`]. Lost partitions may have a new owner already.
    Revoking {
        partitions: Vec<PartitionId>,
        are_lost: bool,
    },
    /// With no new position, the partition is held.
    OutOfRange {
        partition: PartitionId,
        gap: OffsetGap,
        new_position: Option<i64>,
    },
    /// Its topic is a new one of the same name. Reading starts again at offset 0, unless it is held.
    /// Answer with [`Consumer::confirm_recreation`].
    Recreated {
        partition: PartitionId,
        topic_id: Option<TopicId>,
        is_held: bool,
    },
    /// Nothing more is read. Answer with [`Consumer::close`].
    Failed(anyhow::Error),
    /// The member has closed. An error says that its last commit did not get through.
    Closed(Result<()>),
}

enum Command {
    Pause(Vec<(PartitionId, bool)>),
    ConfirmRecreation(PartitionId),
    Rejoin,
    Commit(OffsetCommits),
    Release(OffsetCommits),
    Close(OffsetCommits),
}

pub struct Consumer {
    events: mpsc::Receiver<ConsumerEvent>,
    /// Its use bounds it: there are a few commands for each event or tick, and each is taken at the next poll.
    commands: sync::Sender<Command>,
    thread: Thread,
    /// Its use bounds it: there is at most one for each command or rebalance.
    commit_events: sync::Receiver<CommitEvent>,
}

impl Consumer {
    pub fn start(settings: &Settings, subscription: Subscription, heartbeat: Heartbeat) -> Result<Self> {
        let client: ConsumerClient =
            settings.consumer(&subscription.group).build(ErrorReporter::for_route(&subscription.route))?;
        subscription.subscribe(&client)?;
        let (event_sender, events) = mpsc::channel(BATCHES_AHEAD);
        let (commit_sender, commit_events) = sync::channel();
        let (commands, command_receiver) = sync::channel();
        let link = member::RouteLink {
            heartbeat,
            events: event_sender,
            commands: command_receiver,
            has_topic_ids: !settings.is_for_mock(),
            max_batch_bytes: settings.max_batch_bytes(),
        };
        let poll = move || member::serve(client, &subscription, &link, commit_sender);
        let running = std::thread::Builder::new().name("poll".into()).spawn(poll).context("cannot start a thread")?;
        Ok(Self { events, commands, thread: running.thread().clone(), commit_events })
    }

    pub async fn next(&mut self) -> Option<ConsumerEvent> {
        self.events.recv().await
    }

    pub fn commit_events(&self) -> impl Iterator<Item = CommitEvent> {
        self.commit_events.try_iter()
    }

    /// `true` pauses a partition, and `false` resumes it.
    pub fn pause(&self, changes: Vec<(PartitionId, bool)>) {
        if !changes.is_empty() {
            self.send(Command::Pause(changes));
        }
    }

    /// A commit that fails is repeated, unless a newer one has come.
    pub fn commit(&self, commits: OffsetCommits) {
        self.send(Command::Commit(commits));
    }

    /// Gives up the partitions and joins again, which makes the group rebalance.
    pub fn rejoin(&self) {
        self.send(Command::Rejoin);
    }

    pub fn confirm_recreation(&self, partition: PartitionId) {
        self.send(Command::ConfirmRecreation(partition));
    }

    pub fn release(&self, last: OffsetCommits) {
        self.send(Command::Release(last));
    }

    /// Commits and leaves the group. [`Self::closed`] tells how that ends.
    pub fn close(&self, last: OffsetCommits) {
        self.send(Command::Close(last));
    }

    /// The error says that the last commit did not get through.
    pub async fn closed(&mut self) -> Result<()> {
        loop {
            match self.next().await {
                Some(ConsumerEvent::Closed(committed)) => return committed,
                Some(_) => {}
                None => bail!("its consumer has ended; report this as a bug"),
            }
        }
    }

    fn send(&self, command: Command) {
        // If the thread has ended, `Self::next` says so.
        let _ = self.commands.send(command);
        self.thread.unpark();
    }
}
