//! A route's reads outside its consumer group: takeovers, the copies of waiting records, and the inbox.
//!
//! Each blocks, so each has a thread, which starts when it is first needed. They are plain threads, because the
//! runtime would wait for its own at a stop.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc as sync};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;

use super::RouteContext;
use crate::checkpoint::{Recovery, RecoveryRequest, recover};
use crate::clock::now;
use crate::config::Route;
use crate::delivery::{CopiesRead, CopyRequest};
use crate::kafka::{Cluster, CopyReader, InboxEvent, InboxReader};
use crate::retries::{KafkaLogs, read_copy};

const RECOVER_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub enum ReadEvent {
    Recovered(Box<Recovery>),
    /// The recovery is tried again.
    RecoveryFailed(String),
    Copies(Result<CopiesRead, String>),
    Inbox(Vec<InboxEvent>),
}

pub struct Readers {
    cluster: Arc<Cluster>,
    route: Arc<Route>,
    logs: KafkaLogs,
    /// Their use bounds them: there is one request for each rebalance, and one read of copies at a time.
    recovery_requests: Option<sync::Sender<Vec<RecoveryRequest>>>,
    copy_requests: Option<sync::Sender<CopyRequest>>,
    inbox: Option<InboxReader>,
    event_sender: mpsc::Sender<ReadEvent>,
    events: mpsc::Receiver<ReadEvent>,
    last_recovery_error: Option<String>,
}

impl Readers {
    pub fn new(RouteContext { cluster, snapshot, .. }: &RouteContext, route: &Arc<Route>) -> Self {
        let (event_sender, events) = mpsc::channel(1);
        Self {
            cluster: cluster.clone(),
            route: route.clone(),
            logs: KafkaLogs::new(cluster, snapshot, route),
            recovery_requests: None,
            copy_requests: None,
            inbox: None,
            event_sender,
            events,
            last_recovery_error: None,
        }
    }

    pub fn recover(&mut self, requests: Vec<RecoveryRequest>) -> Result<()> {
        let logs = self.logs.clone();
        let events = self.event_sender.clone();
        send(&mut self.recovery_requests, "takeover", requests, move |requests| {
            serve_recoveries(logs, &requests, &events)
        })
    }

    pub fn read_copies(&mut self, request: CopyRequest) -> Result<()> {
        let (cluster, route, events) = (self.cluster.clone(), self.route.clone(), self.event_sender.clone());
        send(&mut self.copy_requests, "copies", request, move |requests| {
            let mut reader = None;
            for request in requests {
                let read = read_copies(&cluster, &route, &mut reader, &request).map_err(|error| format!("{error:#}"));
                // Nobody listens once the route has ended.
                let _ = events.blocking_send(ReadEvent::Copies(read));
            }
        })
    }

    pub fn follow_inbox(&mut self, from: i64) -> Result<()> {
        let open = || self.cluster.inbox_reader(self.route.group(), &self.route.checkpoint_topic());
        let reader = self.inbox.take().map_or_else(open, Ok)?;
        self.inbox.insert(reader).start_at(from);
        Ok(())
    }

    pub fn stop_following_inbox(&mut self) {
        self.inbox = None;
    }

    pub async fn next(&mut self, wants_inbox: bool) -> ReadEvent {
        let inbox = OptionFuture::from(self.inbox.as_mut().filter(|_| wants_inbox).map(InboxReader::next));
        let event = tokio::select! {
            Some(batch) = inbox => ReadEvent::Inbox(batch),
            event = self.events.recv() => event.expect("a sender is kept"),
        };
        match &event {
            ReadEvent::RecoveryFailed(cause) => self.last_recovery_error = Some(cause.clone()),
            ReadEvent::Recovered(_) => self.last_recovery_error = None,
            ReadEvent::Copies(_) | ReadEvent::Inbox(_) => {}
        }
        event
    }

    pub fn last_recovery_error(&self) -> Option<&str> {
        self.last_recovery_error.as_deref()
    }
}

/// Sends a request to a thread that runs `serve`, and starts that thread at the first.
fn send<T: Send + 'static>(
    sender: &mut Option<sync::Sender<T>>,
    name: &str,
    request: T,
    serve: impl FnOnce(sync::Receiver<T>) + Send + 'static,
) -> Result<()> {
    if sender.is_none() {
        let (new, requests) = sync::channel();
        std::thread::Builder::new().name(name.into()).spawn(|| serve(requests)).context("cannot start a thread")?;
        *sender = Some(new);
    }
    sender.as_ref().and_then(|sender| sender.send(request).ok()).context("a reader has ended; report this as a bug")
}

fn serve_recoveries(
    mut logs: KafkaLogs,
    requests: &sync::Receiver<Vec<RecoveryRequest>>,
    events: &mpsc::Sender<ReadEvent>,
) {
    let mut pending = BTreeMap::new();
    while !events.is_closed() {
        let first =
            if pending.is_empty() { requests.recv().ok() } else { requests.recv_timeout(RECOVER_AGAIN_AFTER).ok() };
        pending.extend(first.into_iter().chain(requests.try_iter()).flatten().map(|it| (it.partition, it)));
        // A commit with no pointer takes a search of whole topics, which the others must not wait for.
        let has_pointer = |it: &RecoveryRequest| it.commit.as_ref().is_some_and(|commit| commit.pointer.is_some());
        let any_has_pointer = pending.values().any(has_pointer);
        let batch = Vec::from_iter(pending.values().filter(|it| has_pointer(it) == any_has_pointer).cloned());
        // Nobody listens once the route has ended.
        match recover(batch.clone(), &mut logs, now()) {
            Ok(recoveries) => {
                pending.retain(|id, _| batch.iter().all(|it| it.partition != *id));
                recoveries.for_each(|recovery| drop(events.blocking_send(ReadEvent::Recovered(Box::new(recovery)))));
            }
            Err(error) => drop(events.blocking_send(ReadEvent::RecoveryFailed(format!("{error:#}")))),
        }
    }
}

fn read_copies(
    cluster: &Cluster,
    route: &Route,
    reader: &mut Option<CopyReader>,
    request: &CopyRequest,
) -> Result<CopiesRead> {
    let open = reader.take().map_or_else(|| cluster.copy_reader(route.group()), Ok)?;
    let topic = route.copy_topic(&route.topics[request.source.topic], request.retry_tier);
    let batch = reader.insert(open).read(&topic, request.partition, &request.offsets, request.max_bytes)?;
    let records =
        batch.records.into_iter().filter_map(|(here, content)| read_copy(route, request.retry_tier, here, content));
    Ok(CopiesRead { records: records.collect(), read_until: batch.read_until })
}
