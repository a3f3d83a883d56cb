//! The poll loop: one member of the group, from joining to leaving.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::ClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::mpsc::Sender;

use super::committer::Committer;
use super::partition_state::PartitionState;
use super::recreation::TopicIds;
use super::start_offsets::refused_position;
use super::{Command, CommitEvent, ConsumerEvent, Subscription};
use crate::kafka::client_builder::ConsumerClient;
use crate::kafka::error_reporter::{self, ErrorReporter};
use crate::kafka::offsets;
use crate::kafka::raw::{PartitionOffset, Queue, QueueEvent};
use crate::record::{FetchedBatch, PartitionId, PartitionMap};
use crate::telemetry::Heartbeat;

/// Events, answers and commands wake the thread. Only the broker's `max.poll.interval.ms` needs this.
const IDLE_WAIT: Duration = Duration::from_secs(1);
/// The thread waits no longer while something is to be asked or sent again.
const RETRY_WAIT: Duration = Duration::from_millis(100);
const LEAVING_WAIT: Duration = Duration::from_millis(10);
pub const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);
/// The route bounds its drain well below this.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(60);

/// The channels between a member and its route.
pub struct RouteLink {
    pub heartbeat: Heartbeat,
    pub events: Sender<ConsumerEvent>,
    pub commands: Receiver<Command>,
    /// The embedded broker gives no topic ids.
    pub has_topic_ids: bool,
    pub max_batch_bytes: usize,
}

pub struct Member<'a> {
    pub client: &'a BaseConsumer<ErrorReporter>,
    pub subscription: &'a Subscription,
    pub committer: Committer<'a>,
    pub partitions: PartitionMap<PartitionState>,
    /// The group waits for the answer to an assignment, which may have no partitions.
    pub owes_assignment: bool,
    /// When the broker may next be asked about a refused position.
    pub next_lookup_at: Instant,
    pub topic_ids: TopicIds<'a>,
    queue: Queue<'a>,
    batch: FetchedBatch,
    link: &'a RouteLink,
    must_rejoin: bool,
    is_closing: bool,
}

pub fn serve(
    client: ConsumerClient,
    subscription: &Subscription,
    link: &RouteLink,
    commit_events: mpsc::Sender<CommitEvent>,
) {
    let mut member = Member {
        client: &client,
        subscription,
        committer: Committer::new(&client, subscription, commit_events),
        partitions: PartitionMap::default(),
        owes_assignment: false,
        next_lookup_at: Instant::now(),
        topic_ids: TopicIds::new(&client, subscription, link.has_topic_ids),
        queue: Queue::of_consumer(client.client()).waking_this_thread(),
        batch: FetchedBatch::new(subscription.topics.as_slice().into()),
        link,
        must_rejoin: false,
        is_closing: false,
    };
    if let Err(error) = member.run() {
        member.emit(ConsumerEvent::Failed(error));
        while !member.is_closing {
            member.await_release();
        }
    }
    let (committed, _) = member.commit_last(&member.assigned());
    let has_left = member.leave();
    drop(member);
    // Dropping a consumer waits for the broker without a deadline.
    if has_left {
        drop(client)
    } else {
        std::mem::forget(client)
    }
    let _ = link.events.blocking_send(ConsumerEvent::Closed(committed));
}

impl Member<'_> {
    fn run(&mut self) -> Result<()> {
        loop {
            self.link.heartbeat.beat();
            self.take_commands();
            if self.is_closing {
                return Ok(());
            }
            self.look_for_recreated_topics(false)?;
            self.committer.poll();
            self.find_start_offsets()?;
            if std::mem::take(&mut self.must_rejoin) {
                self.client.unsubscribe();
                self.subscription.subscribe(self.client)?;
            }

            let is_drained = self.fill_batch()?;
            self.send_batch();
            if is_drained {
                let must_retry =
                    self.committer.must_resend() || self.owes_assignment || self.oldest_refused().is_some();
                std::thread::park_timeout(if must_retry { RETRY_WAIT } else { IDLE_WAIT });
            }
        }
    }

    /// Returns whether the queue has run empty.
    fn fill_batch(&mut self) -> Result<bool> {
        while let Some(mut event) = self.queue.poll(Duration::ZERO) {
            if !self.handle(event.decode())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns whether the batch can go on.
    fn handle(&mut self, event: QueueEvent) -> Result<bool> {
        match event {
            QueueEvent::Record(message) => {
                if let Some(id) = self.id_to_read(message.topic, message.partition) {
                    self.batch.push(
                        id,
                        message.offset,
                        message.timestamp,
                        [message.key, message.value],
                        message.headers,
                    );
                }
                return Ok(!self.batch.is_full(self.link.max_batch_bytes));
            }
            QueueEvent::Assign(partitions) => {
                self.owes_assignment = true;
                self.ids(&partitions).into_iter().for_each(|id| self.partitions.insert(id, PartitionState::Offered));
            }
            QueueEvent::Revoke(partitions) => self.revoke(self.ids(&partitions))?,
            QueueEvent::Error { code, reason, at } => self.error(code, &reason, at)?,
            QueueEvent::Log { level, facility, line } => self.client.context().log(level, &facility, &line),
            QueueEvent::Committed(..) | QueueEvent::Other => {}
        }
        Ok(false)
    }

    fn error(&mut self, code: RDKafkaErrorCode, reason: &str, at: Option<PartitionOffset>) -> Result<()> {
        use RDKafkaErrorCode::*;
        if let Some((code, reason)) = self.client.client().fatal_error() {
            bail!("the consumer cannot go on: {reason}; {}", error_reporter::fix(code));
        }
        let undecodable = at.as_ref().and_then(|at| error_reporter::undecodable(code, reason, at));
        let at = at.and_then(|at| Some((self.id_to_read(at.topic.as_bytes(), at.partition)?, at.offset)));
        match (code, at) {
            (PartitionEOF, Some((id, next))) if next >= 0 => self.batch.push_end(id, next),
            (AutoOffsetReset, Some((id, at))) => {
                if let Some(state) = self.partitions.get_mut(id) {
                    state.refuse_position(refused_position(at, reason));
                }
            }
            (PartitionEOF | AutoOffsetReset, None) => {}
            // librdkafka says these once, and the route would then wait in silence.
            (TopicAuthorizationFailed, Some((id, _))) => {
                bail!("it may not read its topic; grant Read on the topic `{}`", self.subscription.name(id).0)
            }
            (GroupAuthorizationFailed, _) => {
                bail!("it may not join its group; grant Read on the group `{}`", self.subscription.group)
            }
            (_, Some(_)) if let Some(cause) = undecodable => bail!("{cause}, or move the group's offset past it"),
            _ => self.client.context().report_error(code, reason),
        }
        Ok(())
    }

    fn revoke(&mut self, partitions: Vec<PartitionId>) -> Result<()> {
        let mut recreated = Vec::new();
        if !self.is_closing {
            let are_lost = self.client.assignment_lost();
            self.emit(ConsumerEvent::Revoking { partitions: partitions.clone(), are_lost });
            self.await_release();
            let committed;
            (committed, recreated) = self.commit_last(&partitions);
            if let (Err(error), false) = (committed, are_lost) {
                tracing::warn!(route = self.subscription.route, "{error}");
            }
        }
        self.committer.forget(&partitions);
        for id in &partitions {
            self.partitions.remove(*id);
        }
        // A pause would outlive the assignment.
        let list = self.list(&partitions);
        self.client.resume(&list)?;
        self.client.incremental_unassign(&list)?;
        self.restart_recreated(&recreated)
    }

    /// Returns whether the group was left in time.
    fn leave(&mut self) -> bool {
        let client = self.client;
        if client.close_queue().is_err() {
            return false;
        }
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        while !client.closed() && Instant::now() < deadline {
            if std::mem::take(&mut self.owes_assignment) {
                // The group must have its answer. A consumer that is closing takes nothing.
                let _ = self.client.incremental_assign(&self.list(&[]));
            }
            if let Some(mut event) = self.queue.poll(LEAVING_WAIT)
                && let event @ (QueueEvent::Assign(_) | QueueEvent::Revoke(_)) = event.decode()
            {
                let _ = self.handle(event);
            }
        }
        client.closed()
    }

    fn take_commands(&mut self) {
        loop {
            match self.link.commands.try_recv() {
                Ok(command) => self.apply_command(command),
                Err(error) => return self.is_closing |= error == TryRecvError::Disconnected,
            }
        }
    }

    fn await_release(&mut self) {
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        loop {
            // The last checkpoint may need a commit before it.
            self.committer.poll();
            let command = match self.link.commands.recv_timeout(LEAVING_WAIT) {
                Ok(command) => command,
                Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => continue,
                Err(error) => return self.is_closing |= error == RecvTimeoutError::Disconnected,
            };
            let is_answer = matches!(command, Command::Release(_) | Command::Close(_));
            self.apply_command(command);
            if is_answer {
                return;
            }
        }
    }

    fn apply_command(&mut self, command: Command) {
        self.is_closing |= matches!(command, Command::Close(_));
        match command {
            Command::Commit(mut commits) | Command::Release(mut commits) | Command::Close(mut commits) => {
                commits.retain(|(id, _)| !matches!(self.partitions.get(*id), Some(PartitionState::Recreated { .. })));
                self.committer.add(commits)
            }
            Command::ConfirmRecreation(partition) => {
                if let Some(state) = self.partitions.get_mut(partition) {
                    state.confirm_recreation();
                }
            }
            Command::Rejoin => self.must_rejoin = true,
            Command::Pause(mut changes) => {
                changes.retain(|(id, _)| !self.is_held(*id));
                let those = |wanted| {
                    offsets::list(
                        changes.iter().filter(|(_, pause)| *pause == wanted).map(|(id, _)| self.subscription.name(*id)),
                    )
                };
                if let Err(error) = self.client.pause(&those(true)).and_then(|()| self.client.resume(&those(false))) {
                    self.client.context().report_error(error_reporter::code(&error), &error.to_string());
                }
            }
        }
    }

    /// Sends the event after the records that came before it.
    pub fn emit(&mut self, event: ConsumerEvent) {
        self.send_batch();
        self.send(event);
    }

    fn send_batch(&mut self) {
        if !self.batch.is_empty() {
            let batch = self.batch.hand_over(self.link.max_batch_bytes);
            self.send(ConsumerEvent::Batch(batch));
        }
    }

    /// The route takes an event at least every few dozen milliseconds, however busy it is.
    fn send(&mut self, event: ConsumerEvent) {
        self.is_closing |= self.link.events.blocking_send(event).is_err();
    }

    pub fn list(&self, partitions: &[PartitionId]) -> rdkafka::TopicPartitionList {
        offsets::list(partitions.iter().map(|id| self.subscription.name(*id)))
    }

    /// Leaves out the partitions that are only offered.
    pub fn assigned(&self) -> Vec<PartitionId> {
        let assigned = self.partitions.iter().filter(|(_, state)| !matches!(state, PartitionState::Offered));
        assigned.map(|(id, _)| id).collect()
    }

    fn is_held(&self, id: PartitionId) -> bool {
        self.partitions.get(id).is_some_and(PartitionState::is_held)
    }

    fn id_to_read(&self, topic: &[u8], index: i32) -> Option<PartitionId> {
        self.subscription.id(topic, index).filter(|id| !self.is_held(*id))
    }

    fn ids(&self, partitions: &[PartitionOffset]) -> Vec<PartitionId> {
        partitions.iter().filter_map(|at| self.subscription.id(at.topic.as_bytes(), at.partition)).collect()
    }
}
