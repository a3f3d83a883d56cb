//! Parks a record that is too large for its dead letter: first its chunks, then a dead letter that points to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::kafka::{Cluster, Producer, RecordMetadata, SendError};
use crate::letter::overflow::{OverflowPointer, chunks};
use crate::letter::{FailedRecord, Format};
use crate::record::TopicId;
use crate::record::sha256;

const CHUNK_BYTES: usize = 512 * 1024;
const MIN_CHUNK_BYTES: usize = 1024;
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const MAX_REMEMBERED: usize = 1024;

/// The topic that failed, and why.
type TopicError<'a> = (&'a str, SendError);

pub struct Overflow {
    cluster: Arc<Cluster>,
    /// These are the chunks whose dead letter has not got through, by topic and hash.
    /// Each resend would otherwise add them again.
    waiting: Mutex<ChunksByTopicAndHash>,
}

type ChunksByTopicAndHash = HashMap<(String, String), WrittenChunks>;

#[derive(Clone, Copy)]
struct WrittenChunks {
    first: RecordMetadata,
    written_at: Instant,
    /// Whoever fixes a DLT by recreating it may recreate this topic too.
    topic_id: Option<TopicId>,
}

impl Overflow {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        Self { cluster: cluster.clone(), waiting: Mutex::default() }
    }

    pub async fn park<'a>(
        &self,
        producer: &Producer,
        failed_record: &FailedRecord<'_>,
        format: Format,
        topic: &'a str,
        overflow_topic: &'a str,
    ) -> Result<RecordMetadata, TopicError<'a>> {
        let original = &failed_record.record.content;
        let value = match original.value() {
            Some(value) => Some(self.write_chunks(producer, overflow_topic, value).await?),
            None => None,
        };
        let mut head = None;
        let mut sent =
            producer.send_alone(topic, &failed_record.overflow_letter(topic, format, value.as_ref(), None)).await;
        if sent.is_err_and(SendError::is_too_large) {
            head = Some(self.write_chunks(producer, overflow_topic, &original.encoded_key_and_headers()).await?);
            sent = producer
                .send_alone(topic, &failed_record.overflow_letter(topic, format, value.as_ref(), head.as_ref()))
                .await;
        }
        let metadata = sent.map_err(|error| (topic, error))?;
        for pointer in value.into_iter().chain(head) {
            self.waiting().remove(&(overflow_topic.into(), pointer.sha256));
        }
        Ok(metadata)
    }

    async fn write_chunks<'a>(
        &self,
        producer: &Producer,
        topic: &'a str,
        bytes: &[u8],
    ) -> Result<OverflowPointer, TopicError<'a>> {
        let key = (topic.to_owned(), sha256(bytes));
        let cluster = self.cluster.clone();
        let name = topic.to_owned();
        let topic_id = tokio::task::spawn_blocking(move || cluster.topic_id(&name)).await.ok().flatten();
        let is_still_there = |it: &WrittenChunks| {
            it.written_at.elapsed() < REMEMBERED_FOR && topic_id.is_some() && it.topic_id == topic_id
        };
        let earlier = self.waiting().get(&key).copied().filter(is_still_there);
        let first = match earlier {
            Some(chunks) => chunks.first,
            None => {
                let first = send_chunks(producer, topic, bytes, &key.1).await.map_err(|error| (topic, error))?;
                let mut waiting = self.waiting();
                if waiting.len() >= MAX_REMEMBERED {
                    waiting.clear();
                }
                waiting.insert(key.clone(), WrittenChunks { first, written_at: Instant::now(), topic_id });
                first
            }
        };
        Ok(OverflowPointer {
            at: format!("{topic}:{}:{}", first.partition, first.offset),
            length: bytes.len(),
            sha256: key.1,
        })
    }

    fn waiting(&self) -> MutexGuard<'_, ChunksByTopicAndHash> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sends the chunks, and returns the first one's position. The hash is each chunk's key, which keeps them on one partition.
async fn send_chunks(
    producer: &Producer,
    topic: &str,
    bytes: &[u8],
    sha256: &str,
) -> Result<RecordMetadata, SendError> {
    let mut size = CHUNK_BYTES;
    loop {
        let deliveries: Vec<_> =
            chunks(bytes, size, |_| sha256.into()).map(|chunk| producer.send_alone(topic, &chunk)).collect();
        match try_join_all(deliveries).await {
            Err(error) if error.is_too_large() && size > MIN_CHUNK_BYTES => size /= 2,
            metadata => return metadata.map(|metadata| metadata[0]),
        }
    }
}
