//! A route's consumer. It polls on threads of its own, which no wait of the route ever stops.
//!
//! It is two members of the group: one for the sources, and one for the retry topics. Kafka's assignors even out
//! only each member's count of partitions, so with one member a new instance would get nothing but retry topics.

mod batch;
mod commits;
mod member;
mod placing;
mod recreation;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, mpsc as sync};
use std::thread::Thread;

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use tokio::sync::mpsc;

pub use batch::{Batch, Fetched};
pub use commits::CommitNews;

use super::reporter::Reporter;
use super::{OffsetGap, Settings};
use crate::config::{OutOfRange, Start};
use crate::record::{Checkpoint, PartitionId};
use crate::telemetry::Heartbeat;

const BATCHES_AHEAD: usize = 2;

pub struct Subscription {
    pub route: String,
    pub group: String,
    /// A [`PartitionId`]'s topic is its place here.
    pub topics: Vec<(Arc<str>, Start, MemberRole)>,
    pub out_of_range: OutOfRange,
    /// The embedded broker tells none.
    pub has_topic_ids: bool,
}

/// Which member reads a topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberRole {
    Sources,
    Retries,
}

impl Subscription {
    fn id(&self, topic: &[u8], index: i32) -> Option<PartitionId> {
        self.topics.iter().position(|(name, ..)| name.as_bytes() == topic).map(|topic| PartitionId { topic, index })
    }

    fn name(&self, id: PartitionId) -> (&str, i32) {
        (&self.topics[id.topic].0, id.index)
    }
}

pub enum Event {
    Assigned(Vec<(PartitionId, Option<Checkpoint>)>),
    Batch(Batch),
    /// Answer with [`Consumer::release`]. Lost partitions may have a new owner already.
    Revoking {
        by: MemberRole,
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
    /// Answer with [`Consumer::restarted`].
    Recreated {
        partition: PartitionId,
        is_held: bool,
    },
    /// Nothing more is read. Answer with [`Consumer::close`].
    Failed(anyhow::Error),
    /// Of one member. The error says that its last commit did not get through.
    Closed(Result<()>),
}

type Checkpoints = Vec<(PartitionId, Checkpoint)>;

enum Command {
    Pause(Vec<(PartitionId, bool)>),
    Restarted(PartitionId),
    Commit(Checkpoints),
    Release(Checkpoints),
    Close(Checkpoints),
}

struct Mailbox {
    /// Bounded by its use: a few commands for each event or tick, and each is taken at the next poll.
    commands: sync::Sender<Command>,
    thread: Thread,
}

impl Mailbox {
    fn send(&self, command: Command) {
        // If the thread has ended, `Consumer::next` says so.
        let _ = self.commands.send(command);
        self.thread.unpark();
    }
}

pub struct Consumer {
    events: mpsc::Receiver<Event>,
    members: BTreeMap<MemberRole, Mailbox>,
    /// Bounded by its use: at most one for each command or rebalance.
    news: sync::Receiver<CommitNews>,
    subscription: Arc<Subscription>,
}

impl Consumer {
    pub fn start(settings: &Settings, mut subscription: Subscription, pulse: impl Fn() -> Heartbeat) -> Result<Self> {
        // It serves one instance, and is slow to take in a second member.
        if settings.is_for_mock() {
            subscription.has_topic_ids = false;
            subscription.topics.iter_mut().for_each(|(.., role)| *role = MemberRole::Sources);
        }
        let mut clients = Vec::new();
        for role in [MemberRole::Sources, MemberRole::Retries] {
            let topics = Vec::from_iter(subscription.topics.iter().filter(|it| it.2 == role).map(|it| &*it.0));
            if !topics.is_empty() {
                let config = settings.member(&subscription.group, role);
                let client: BaseConsumer<_> = config.create_with_context(Reporter::for_route(&subscription.route))?;
                client.subscribe(&topics)?;
                clients.push((role, client));
            }
        }
        let ((event_sender, events), (news_sender, news)) = (mpsc::channel(BATCHES_AHEAD), sync::channel());
        let mut consumer = Self { events, members: BTreeMap::new(), news, subscription: Arc::new(subscription) };
        let unfinished = Arc::new(AtomicUsize::new(clients.len()));
        for (role, client) in clients {
            let (sender, commands) = sync::channel();
            let (subscription, events) = (consumer.subscription.clone(), event_sender.clone());
            let post = member::Post { role, pulse: pulse(), events, commands, unfinished: unfinished.clone() };
            let news = news_sender.clone();
            let poll = move || member::serve(client, &subscription, &post, news);
            let running =
                std::thread::Builder::new().name("poll".into()).spawn(poll).context("cannot start a thread")?;
            consumer.members.insert(role, Mailbox { commands: sender, thread: running.thread().clone() });
        }
        Ok(consumer)
    }

    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    pub fn commit_news(&self) -> impl Iterator<Item = CommitNews> {
        self.news.try_iter()
    }

    /// `true` pauses a partition, and `false` resumes it.
    pub fn pause(&self, changes: Vec<(PartitionId, bool)>) {
        self.tell_of(changes, Command::Pause);
    }

    /// A commit that fails is repeated, unless a newer one has come.
    pub fn commit(&self, checkpoints: Checkpoints) {
        self.tell_of(checkpoints, Command::Commit);
    }

    pub fn restarted(&self, partition: PartitionId) {
        self.members[&self.subscription.topics[partition.topic].2].send(Command::Restarted(partition));
    }

    pub fn release(&self, by: MemberRole, last: Checkpoints) {
        self.members[&by].send(Command::Release(last));
    }

    /// Commits and leaves the group. [`Self::closed`] tells how that ends.
    pub fn close(&self, last: Checkpoints) {
        self.shares(last).for_each(|(member, last)| member.send(Command::Close(last)));
    }

    /// The error says that a last commit did not get through.
    pub async fn closed(&mut self) -> Result<()> {
        let (mut open, mut outcome) = (self.members.len(), Ok(()));
        while open > 0 {
            match self.next().await {
                Some(Event::Closed(committed)) => (open, outcome) = (open - 1, outcome.and(committed)),
                Some(_) => {}
                None => bail!("its consumer has ended; report this as a bug"),
            }
        }
        outcome
    }

    fn tell_of<T>(&self, items: Vec<(PartitionId, T)>, command: fn(Vec<(PartitionId, T)>) -> Command) {
        if !items.is_empty() {
            let shares = self.shares(items).filter(|(_, share)| !share.is_empty());
            shares.for_each(|(member, share)| member.send(command(share)));
        }
    }

    /// For each member, those of its partitions.
    fn shares<T>(&self, mut items: Vec<(PartitionId, T)>) -> impl Iterator<Item = (&Mailbox, Vec<(PartitionId, T)>)> {
        self.members.iter().map(move |(role, member)| {
            (member, items.extract_if(.., |(id, _)| self.subscription.topics[id.topic].2 == *role).collect())
        })
    }
}
