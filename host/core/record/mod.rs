//! The plain data types that every layer shares.

mod commit;
mod content;
mod failure;
mod fetched_batch;
mod partition_map;
mod record_trace;
mod time;
pub mod trace_headers;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use sha2::{Digest, Sha256};

pub use commit::{Chain, CheckpointPointer, OffsetCommit, OffsetCommits};
pub use content::{Content, Header};
pub use failure::{Class, ClassifiedFailure, Evidence, Failure, FinalAction, Overload, ParkTarget, Role, Verdict};
pub use fetched_batch::{Fetched, FetchedBatch, FetchedRecord};
pub use partition_map::PartitionMap;
pub use record_trace::{AttemptSpanIds, AttemptSummary, HttpRequestSpan, PreviousHop, RecordTrace, RecordedAttempt};
pub use time::{ClockReading, Millis, MonotonicTime};

/// Kafka's limit on a topic's name.
pub const MAX_NAME_BYTES: usize = 249;

pub fn is_topic_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Returns the hash in hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A partition of one of a route's sources. The topic is an index into the route's `topics`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: usize,
    pub index: i32,
}

/// Kafka's id of a topic. A topic that is recreated gets a new one.
pub type TopicId = [u8; 16];

/// A record as a route read it, without the block of headers that nixie had appended.
#[derive(Debug)]
pub struct Record {
    /// Its offset on the partition that it was read from, which may be a retry topic's.
    pub offset: i64,
    pub content: Content,
    pub origin: Origin,
    pub retry_state: RetryState,
    pub due_at: Option<Millis>,
    pub redrive: Option<Box<Redrive>>,
    pub hop: Option<Box<PreviousHop>>,
    pub trace: OnceLock<Box<Mutex<RecordTrace>>>,
}

impl Record {
    /// Makes a record that has never been retried or redriven.
    #[inline]
    pub fn fresh(origin: Origin, content: Content) -> Self {
        Self {
            offset: origin.offset,
            content,
            origin,
            retry_state: RetryState::default(),
            due_at: None,
            redrive: None,
            hop: None,
            trace: OnceLock::new(),
        }
    }

    /// Copies what a plugin can see of the record, and leaves out its trace.
    pub fn without_trace(&self) -> Self {
        Self { redrive: self.redrive.clone(), ..Self::fresh(self.origin.clone(), self.content.clone()) }
    }

    pub fn redrives(&self) -> u32 {
        self.redrive.as_ref().map_or(0, |redrive| redrive.count)
    }
}

/// Where a record was first read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<Timestamp>,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timestamp {
    pub millis: Millis,
    /// The broker stamped it, not the producer.
    pub log_append: bool,
}

/// How far a record has come through its retries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RetryState {
    pub attempts: u32,
    /// The number of the retry topic that it has reached, or 0 on the source.
    pub retry_tier: usize,
    pub first_failure_at: Option<Millis>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Redrive {
    pub count: u32,
    pub batch: Option<String>,
    pub operator: Option<String>,
}

impl Redrive {
    /// Makes a redrive with only its count, which is all that a plugin sees.
    pub fn counted(count: u32) -> Option<Box<Self>> {
        (count > 0).then(|| Box::new(Self { count, batch: None, operator: None }))
    }
}

/// A record that a processor wants sent.
#[derive(Debug)]
pub struct Output {
    pub topic: Arc<str>,
    /// `None` forwards the original.
    pub content: Option<Content>,
    /// An attempt's first output has the processor's label, since another version may serve when Kafka refuses it.
    pub label: Option<Arc<str>>,
}

impl Output {
    pub fn content_for<'a>(&'a self, original: &'a Record) -> &'a Content {
        self.content.as_ref().unwrap_or(&original.content)
    }
}
