//! A route's consumer. It polls on a thread of its own, which no wait of the route ever stops.

mod batch;
mod commits;
mod member;
mod placing;

use std::sync::{Arc, mpsc as sync};

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use tokio::sync::mpsc;

pub use batch::{Batch, Fetched};
pub use commits::CommitNews;

use super::reporter::Reporter;
use super::{Gap, Settings};
use crate::config::{OutOfRange, Start};
use crate::delivery::{Checkpoint, PartitionId};
use crate::telemetry::Pulse;

const BATCHES_AHEAD: usize = 2;

pub struct Subscription {
    pub route: String,
    pub group: String,
    /// A [`PartitionId`]'s topic is its place here.
    pub topics: Vec<(Arc<str>, Start)>,
    pub out_of_range: OutOfRange,
    pub pulse: Pulse,
}

impl Subscription {
    fn id(&self, topic: &[u8], index: i32) -> Option<PartitionId> {
        self.topics.iter().position(|(name, _)| name.as_bytes() == topic).map(|topic| PartitionId { topic, index })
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
        partitions: Vec<PartitionId>,
        are_lost: bool,
    },
    /// With no new position, the partition is held.
    OutOfRange {
        partition: PartitionId,
        gap: Gap,
        new_position: Option<i64>,
    },
    /// Nothing more is read. Answer with [`Consumer::close`].
    Failed(anyhow::Error),
    /// The error says that the last commit did not get through.
    Closed(Result<()>),
}

type Checkpoints = Vec<(PartitionId, Checkpoint)>;

enum Command {
    Pause(Vec<(PartitionId, bool)>),
    Commit(Checkpoints),
    Release(Checkpoints),
    Close(Checkpoints),
}

pub struct Consumer {
    events: mpsc::Receiver<Event>,
    /// Bounded by its use: a few commands for each event or tick, and each is taken at the next poll.
    commands: sync::Sender<Command>,
    /// Bounded likewise: at most one for each command or rebalance.
    news: sync::Receiver<CommitNews>,
}

impl Consumer {
    pub fn start(settings: &Settings, subscription: Subscription) -> Result<Self> {
        let client: BaseConsumer<_> =
            settings.consumer(&subscription.group).create_with_context(Reporter::for_route(&subscription.route))?;
        client.subscribe(&subscription.topics.iter().map(|(name, _)| &**name).collect::<Vec<_>>())?;

        let ((event_sender, events), (commands, command_receiver)) = (mpsc::channel(BATCHES_AHEAD), sync::channel());
        let (news_sender, news) = sync::channel();
        let poll = move || member::serve(client, &subscription, &event_sender, &command_receiver, news_sender);
        std::thread::Builder::new().name("poll".into()).spawn(poll).context("cannot start a thread")?;
        Ok(Self { events, commands, news })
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

    pub fn release(&self, last: Checkpoints) {
        self.tell(Command::Release(last));
    }

    /// Commits and leaves the group. [`Event::Closed`] follows.
    pub fn close(&self, last: Checkpoints) {
        self.tell(Command::Close(last));
    }

    fn tell_of<T>(&self, items: Vec<T>, command: fn(Vec<T>) -> Command) {
        if !items.is_empty() {
            self.tell(command(items));
        }
    }

    fn tell(&self, command: Command) {
        // If the thread has ended, `next` says so.
        let _ = self.commands.send(command);
    }
}
