//! Pipelined writes, each with its acknowledgement.

use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};

use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use tokio::sync::oneshot;

use super::client_builder::ClientBuilder;
use super::error_reporter::{self, ErrorReporter};
use super::{Settings, raw};
use crate::record::Content;

/// This is librdkafka's own default.
const MAX_BATCH_BYTES: usize = 1_000_000;
/// librdkafka takes some 60 bytes for each header. A dead letter with more goes to the overflow topic.
const MAX_HEADERS: usize = 1_000_000;

#[derive(Debug, Clone, Copy)]
pub struct RecordMetadata {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("{}; {}", .0, self.fix())]
pub struct SendError(RDKafkaErrorCode);

impl SendError {
    fn fix(self) -> &'static str {
        match self.0 {
            RDKafkaErrorCode::TopicAuthorizationFailed => "grant Write on that topic",
            RDKafkaErrorCode::Inconsistent => "no broker gave the write an offset, so it must be repeated",
            code => error_reporter::fix(code),
        }
    }

    pub fn is_too_large(self) -> bool {
        matches!(self.0, RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge)
    }

    /// The broker objects to a record, which may be another of the same batch.
    pub fn is_refusal(self) -> bool {
        self.is_too_large()
            || matches!(self.0, RDKafkaErrorCode::InvalidRecord | RDKafkaErrorCode::InvalidDifferentRecord)
    }

    /// The record was not stored. After another error it may have been.
    pub fn is_certain(self) -> bool {
        use RDKafkaErrorCode::{TopicAuthorizationFailed, UnknownPartition, UnknownTopic};
        self.is_refusal() || matches!(self.0, TopicAuthorizationFailed | UnknownTopic | UnknownPartition)
    }
}

type Outcome = Result<RecordMetadata, SendError>;

/// The record is on its way whether or not this is awaited.
pub struct DeliveryFuture(oneshot::Receiver<Outcome>);

impl Future for DeliveryFuture {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Outcome> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|outcome| outcome.unwrap_or(Err(SendError(RDKafkaErrorCode::PurgeQueue))))
    }
}

pub struct Producer {
    batched: Client,
    unbatched: Client,
}

impl Producer {
    /// Batches stay below `smallest_limit`, so that no topic refuses records that it would take singly.
    pub fn new(settings: &Settings, route: Option<&str>, smallest_limit: Option<usize>) -> Self {
        let mut batched = settings.producer();
        let mut unbatched = settings.producer();
        let wanted = batched.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(MAX_BATCH_BYTES);
        batched.set("batch.size", smallest_limit.map_or(wanted, |limit| wanted.min(limit * 9 / 10)).max(1).to_string());
        unbatched.set("batch.num.messages", "1");
        let client = |config| Client { config, route: route.map(String::from), running: Mutex::default() };
        Self { batched: client(batched), unbatched: client(unbatched) }
    }

    /// Records of one key and topic land in the order of these calls.
    pub fn send(&self, topic: &str, content: &Content) -> DeliveryFuture {
        self.batched.send(topic, None, content)
    }

    /// With no partition the key decides. Records of one partition land in the order of these calls.
    pub fn send_at(&self, topic: &str, partition: Option<i32>, content: &Content) -> DeliveryFuture {
        self.batched.send(topic, partition, content)
    }

    /// Sends the record in a batch of its own, so that a refusal is about this record.
    pub fn send_alone(&self, topic: &str, content: &Content) -> DeliveryFuture {
        self.unbatched.send(topic, None, content)
    }

    /// Sends the record in a batch of its own. Records of one partition land in the order of these calls.
    pub fn send_to(&self, topic: &str, partition: i32, content: &Content) -> DeliveryFuture {
        self.unbatched.send(topic, Some(partition), content)
    }

    /// Gives up every unanswered write. Later ones go through new clients: librdkafka purges piecemeal, and the
    /// old ones could store a record behind the gap that a purged one leaves.
    pub fn abandon_all(&self) {
        for client in [&self.batched, &self.unbatched] {
            if let Some(old) = client.running.lock().unwrap_or_else(PoisonError::into_inner).take() {
                old.purge(PurgeConfig::default().queue().inflight().non_blocking());
                tokio::task::spawn_blocking(move || drop(old));
            }
        }
    }
}

/// A client is made at its first write, and again after a fatal error or `abandon_all`.
struct Client {
    config: ClientBuilder,
    /// With no route, errors of the cluster are left to others to report.
    route: Option<String>,
    running: Mutex<Option<raw::Client<ThreadedProducer<ErrorReporter>>>>,
}

impl Client {
    fn send(&self, topic: &str, partition: Option<i32>, content: &Content) -> DeliveryFuture {
        let (answer, delivery) = oneshot::channel();
        if content.has_more_headers_than(MAX_HEADERS) {
            let _ = answer.send(Err(SendError(RDKafkaErrorCode::MessageSizeTooLarge)));
            return DeliveryFuture(delivery);
        }
        let mut record = BaseRecord::<[u8], [u8], _>::with_opaque_to(topic, Box::new(answer));
        record.key = content.key();
        record.payload = content.value();
        record.headers = raw::headers(content.headers());
        record.partition = partition;

        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        let reporter = || self.route.as_deref().map_or_else(ErrorReporter::quiet, ErrorReporter::for_route);
        let producer = running.take().map_or_else(|| self.config.build(reporter()), Ok);
        let sent = match producer {
            Ok(producer) => running.insert(producer).send(record),
            Err(error) => Err((error, record)),
        };
        if let Err((error, record)) = sent {
            let code = error_reporter::code(&error);
            if let Some(broken) = running.take_if(|_| code == RDKafkaErrorCode::Fatal) {
                tracing::warn!(route = self.route, "the producer had a fatal error, and is made anew");
                tokio::task::spawn_blocking(move || drop(broken));
            }
            let _ = record.delivery_opaque.send(Err(SendError(code)));
        }
        DeliveryFuture(delivery)
    }
}

impl ProducerContext for ErrorReporter {
    type DeliveryOpaque = Box<oneshot::Sender<Outcome>>;

    fn delivery(&self, result: &DeliveryResult, answer: Self::DeliveryOpaque) {
        // Nobody listens once the route has ended.
        let _ = answer.send(match result {
            // librdkafka takes a batch for stored once a later one is, and gives it no offset. But a broker that has
            // nothing from this producer yet takes any sequence number, also right after refusing the first.
            Ok(message) if message.offset() < 0 => Err(SendError(RDKafkaErrorCode::Inconsistent)),
            Ok(message) => Ok(RecordMetadata { partition: message.partition(), offset: message.offset() }),
            Err((error, _)) => Err(SendError(error_reporter::code(error))),
        });
    }
}
