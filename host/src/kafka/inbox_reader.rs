//! Follows the first partition of a topic from an offset that can be changed. It joins no group.

use std::sync::{Arc, mpsc as sync};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::Cluster;
use super::client_builder::{ClientBuilder, ConsumerClient};
use super::error_reporter::{self, ErrorReporter};
use super::raw::{self, Queue, QueueEvent};
use crate::record::{Content, Origin};

const MAX_BATCH_RECORDS: usize = 512;
const MAX_BATCH_BYTES: usize = 1 << 20;
const IDLE_WAIT: Duration = Duration::from_secs(60);
/// The broker answers as soon as it has a record, so a long wait only saves an idle route from asking.
const FETCH_WAIT_MS: &str = "5000";

pub enum InboxEvent {
    Record(Origin, Content),
    End { next: i64 },
    Failed(String),
}

/// Each start has a number, so that what was read before it can be dropped.
type Start = (u64, i64);

pub struct InboxReader {
    starts: Option<sync::Sender<Start>>,
    batches: mpsc::Receiver<(u64, Vec<InboxEvent>)>,
    start_number: u64,
    thread: Thread,
}

impl Cluster {
    pub fn inbox_reader(&self, group: &str, topic: &str) -> Result<InboxReader> {
        let mut config = self.settings.consumer(group);
        // A topic that was recreated is read anew.
        config.set("auto.offset.reset", "earliest").set("queued.max.messages.kbytes", "2048");
        if config.get("fetch.wait.max.ms").is_none() {
            config.set("fetch.wait.max.ms", FETCH_WAIT_MS);
        }
        let (starts, start_receiver) = sync::channel();
        let (batch_sender, batches) = mpsc::channel(1);
        let topic = Arc::from(topic);
        let work = move || serve(&config, &topic, &start_receiver, &batch_sender);
        let running = std::thread::Builder::new().name("inbox".into()).spawn(work).context("cannot start a thread")?;
        Ok(InboxReader { starts: Some(starts), batches, start_number: 0, thread: running.thread().clone() })
    }
}

impl InboxReader {
    pub fn start_at(&mut self, offset: i64) {
        self.start_number += 1;
        // If the thread has ended, `Self::next` says so.
        let _ = self.starts.as_ref().map(|starts| starts.send((self.start_number, offset)));
        self.thread.unpark();
    }

    pub async fn next(&mut self) -> Vec<InboxEvent> {
        loop {
            match self.batches.recv().await {
                Some((start_number, batch)) if start_number == self.start_number => return batch,
                Some(_) => {}
                None => return vec![InboxEvent::Failed("its inbox reader has ended; report this as a bug".into())],
            }
        }
    }
}

impl Drop for InboxReader {
    fn drop(&mut self) {
        self.starts = None;
        self.thread.unpark();
    }
}

type BatchSender = mpsc::Sender<(u64, Vec<InboxEvent>)>;

/// Each start has a client of its own, since a new assignment would wait for the fetch that is under way.
fn serve(config: &ClientBuilder, topic: &Arc<str>, starts: &sync::Receiver<Start>, batches: &BatchSender) {
    let mut next = starts.recv().ok();
    while let Some(start) = next {
        let (number, offset) = starts.try_iter().last().unwrap_or(start);
        next = match connect(config, topic, offset) {
            Ok(client) => follow(&client, topic, number, starts, batches),
            Err(error) => {
                let failed = vec![InboxEvent::Failed(format!("cannot read `{topic}`: {error}"))];
                batches.blocking_send((number, failed)).ok().and_then(|()| starts.recv().ok())
            }
        };
    }
}

fn connect(config: &ClientBuilder, topic: &str, offset: i64) -> Result<ConsumerClient> {
    let client: ConsumerClient = config.build(ErrorReporter::quiet())?;
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(topic, 0, Offset::Offset(offset))?;
    client.assign(&assignment)?;
    Ok(client)
}

/// Returns the next start, or `None` once the route has ended.
fn follow(
    client: &ConsumerClient,
    topic: &Arc<str>,
    start_number: u64,
    starts: &sync::Receiver<Start>,
    batches: &BatchSender,
) -> Option<Start> {
    let queue = Queue::of_consumer(client.client()).waking_this_thread();
    loop {
        match starts.try_recv() {
            Err(sync::TryRecvError::Empty) => {}
            start => return start.ok(),
        }
        let mut batch = read_batch(&queue, topic);
        // librdkafka tells of the end only after a fetch has waited in vain, which on a busy topic it never does.
        if let Some(InboxEvent::Record(last, _)) = batch.last()
            && let next = last.offset + 1
            && next == raw::fetched_end(client.client(), topic.as_bytes(), 0)
        {
            batch.push(InboxEvent::End { next });
        }
        if batch.is_empty() {
            std::thread::park_timeout(IDLE_WAIT);
        } else {
            batches.blocking_send((start_number, batch)).ok()?;
        }
    }
}

fn read_batch(queue: &Queue, topic: &Arc<str>) -> Vec<InboxEvent> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < MAX_BATCH_RECORDS
        && bytes < MAX_BATCH_BYTES
        && let Some(mut event) = queue.poll(Duration::ZERO)
    {
        batch.push(match event.decode() {
            QueueEvent::Record(it) => {
                let content = Content::with_encoded_headers(it.key, it.value, it.headers);
                bytes += content.size();
                InboxEvent::Record(
                    Origin { topic: topic.clone(), partition: 0, offset: it.offset, timestamp: it.timestamp },
                    content,
                )
            }
            QueueEvent::Error { code: RDKafkaErrorCode::PartitionEOF, at: Some(at), .. } if at.offset >= 0 => {
                InboxEvent::End { next: at.offset }
            }
            QueueEvent::Error { code: RDKafkaErrorCode::TopicAuthorizationFailed, .. } => {
                InboxEvent::Failed(format!("it may not read its topic; grant Read on the topic `{topic}`"))
            }
            QueueEvent::Error { code, reason, at: Some(at) }
                if let Some(cause) = error_reporter::undecodable(code, &reason, &at) =>
            {
                InboxEvent::Failed(cause)
            }
            // The route's consumer reports trouble with the cluster.
            _ => continue,
        });
    }
    batch
}
