//! A route's consumer. It polls on threads of its own, which no wait of the route ever stops.
//!
//! It is two members of the group: one for the sources, and one for the retry topics. Kafka's assignors even out
//! only each member's count of partitions, so with one member a new instance would get nothing but retry topics.

mod batch;
mod committer;
mod member;
mod partition_state;
mod recreation;
mod start_offsets;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, mpsc as sync};
use std::thread::Thread;

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use tokio::sync::mpsc;

pub use batch::{Fetched, FetchedBatch};
pub use committer::CommitEvent;

use super::error_reporter::ErrorReporter;
use super::{OffsetGap, Settings};
use crate::config::{OutOfRange, Start};
use crate::record::{Checkpoint, Checkpoints, MemberRole, PartitionId};
use crate::telemetry::Heartbeat;

const BATCHES_AHEAD: usize = 2;

pub struct Subscription {
    pub route: String,
    pub group: String,
    /// A [`PartitionId`]'s topic is an index into this list.
    pub topics: Vec<(Arc<str>, Start, MemberRole)>,
    pub out_of_range: OutOfRange,
    /// The embedded broker gives no topic ids.
    pub has_topic_ids: bool,
}

impl Subscription {
    fn id(&self, topic: &[u8], index: i32) -> Option<PartitionId> {
        self.topics.iter().position(|(name, ..)| name.as_bytes() == topic).map(|topic| PartitionId { topic, index })
    }

    fn name(&self, id: PartitionId) -> (&str, i32) {
        (&self.topics[id.topic].0, id.index)
    }
}

pub enum ConsumerEvent {
    Assigned(Vec<(PartitionId, Option<Checkpoint>)>),
    Batch(FetchedBatch),
    /// Answer with [`Consumer::release`]. Lost partitions may have a new owner already.
    Revoking {
        member: MemberRole,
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
        is_held: bool,
    },
    /// Nothing more is read. Answer with [`Consumer::close`].
    Failed(anyhow::Error),
    /// One member has closed. An error says that its last commit did not get through.
    Closed(Result<()>),
}

enum Command {
    Pause(Vec<(PartitionId, bool)>),
    ConfirmRecreation(PartitionId),
    Commit(Checkpoints),
    Release(Checkpoints),
    Close(Checkpoints),
}

struct MemberHandle {
    /// Its use bounds it: there are a few commands for each event or tick, and each is taken at the next poll.
    commands: sync::Sender<Command>,
    thread: Thread,
}

impl MemberHandle {
    fn send(&self, command: Command) {
        // If the thread has ended, `Consumer::next` says so.
        let _ = self.commands.send(command);
        self.thread.unpark();
    }
}

pub struct Consumer {
    events: mpsc::Receiver<ConsumerEvent>,
    members: BTreeMap<MemberRole, MemberHandle>,
    /// Its use bounds it: there is at most one for each command or rebalance.
    commit_events: sync::Receiver<CommitEvent>,
    subscription: Arc<Subscription>,
}

impl Consumer {
    pub fn start(
        settings: &Settings,
        mut subscription: Subscription,
        heartbeat: impl Fn() -> Heartbeat,
    ) -> Result<Self> {
        // The mock broker serves one instance, and is slow to take in a second member.
        if settings.is_for_mock() {
            subscription.has_topic_ids = false;
            subscription.topics.iter_mut().for_each(|(.., role)| *role = MemberRole::Sources);
        }
        let mut clients = Vec::new();
        for role in [MemberRole::Sources, MemberRole::Retries] {
            let topics = Vec::from_iter(subscription.topics.iter().filter(|it| it.2 == role).map(|it| &*it.0));
            if !topics.is_empty() {
                let config = settings.member(&subscription.group, role);
                let client: BaseConsumer<_> =
                    config.create_with_context(ErrorReporter::for_route(&subscription.route))?;
                client.subscribe(&topics)?;
                clients.push((role, client));
            }
        }
        let (event_sender, events) = mpsc::channel(BATCHES_AHEAD);
        let (commit_sender, commit_events) = sync::channel();
        let mut consumer =
            Self { events, members: BTreeMap::new(), commit_events, subscription: Arc::new(subscription) };
        let unfinished = Arc::new(AtomicUsize::new(clients.len()));
        for (role, client) in clients {
            let (sender, commands) = sync::channel();
            let subscription = consumer.subscription.clone();
            let events = event_sender.clone();
            let link =
                member::RouteLink { role, heartbeat: heartbeat(), events, commands, unfinished: unfinished.clone() };
            let commit_events = commit_sender.clone();
            let poll = move || member::serve(client, &subscription, &link, commit_events);
            let running =
                std::thread::Builder::new().name("poll".into()).spawn(poll).context("cannot start a thread")?;
            consumer.members.insert(role, MemberHandle { commands: sender, thread: running.thread().clone() });
        }
        Ok(consumer)
    }

    pub async fn next(&mut self) -> Option<ConsumerEvent> {
        self.events.recv().await
    }

    pub fn commit_events(&self) -> impl Iterator<Item = CommitEvent> {
        self.commit_events.try_iter()
    }

    /// `true` pauses a partition, and `false` resumes it.
    pub fn pause(&self, changes: Vec<(PartitionId, bool)>) {
        self.send_to_members(changes, Command::Pause);
    }

    /// A commit that fails is repeated, unless a newer one has come.
    pub fn commit(&self, checkpoints: Checkpoints) {
        self.send_to_members(checkpoints, Command::Commit);
    }

    pub fn confirm_recreation(&self, partition: PartitionId) {
        self.members[&self.subscription.topics[partition.topic].2].send(Command::ConfirmRecreation(partition));
    }

    pub fn release(&self, member: MemberRole, last: Checkpoints) {
        self.members[&member].send(Command::Release(last));
    }

    /// Commits and leaves the group. [`Self::closed`] tells how that ends.
    pub fn close(&self, last: Checkpoints) {
        self.split_by_member(last).for_each(|(member, last)| member.send(Command::Close(last)));
    }

    /// The error says that a last commit did not get through.
    pub async fn closed(&mut self) -> Result<()> {
        let mut open = self.members.len();
        let mut outcome = Ok(());
        while open > 0 {
            match self.next().await {
                Some(ConsumerEvent::Closed(committed)) => {
                    open -= 1;
                    outcome = outcome.and(committed);
                }
                Some(_) => {}
                None => bail!("its consumer has ended; report this as a bug"),
            }
        }
        outcome
    }

    fn send_to_members<T>(&self, items: Vec<(PartitionId, T)>, command: fn(Vec<(PartitionId, T)>) -> Command) {
        if !items.is_empty() {
            let split_by_member = self.split_by_member(items).filter(|(_, share)| !share.is_empty());
            split_by_member.for_each(|(member, share)| member.send(command(share)));
        }
    }

    /// Gives each member the items of its own partitions.
    fn split_by_member<T>(
        &self,
        mut items: Vec<(PartitionId, T)>,
    ) -> impl Iterator<Item = (&MemberHandle, Vec<(PartitionId, T)>)> {
        self.members.iter().map(move |(role, member)| {
            (member, items.extract_if(.., |(id, _)| self.subscription.topics[id.topic].2 == *role).collect())
        })
    }
}
