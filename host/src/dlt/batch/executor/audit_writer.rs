//! Writes to the audit topics.

use std::collections::BTreeSet;
use std::time::Instant;

use super::WRITE_TIMEOUT;
use crate::dlt::audit::{AUDIT_PARTITION, AuditLog};
use crate::dlt::topics::AuditTopicId;
use crate::dlt::{DltError, LetterStates, Result};
use crate::kafka::{Producer, TopicLookup, TopicSpec};
use crate::letter::event::BatchStart;
use crate::record::{Content, Millis};

const AUDIT_RETENTION: Millis = 400 * 86_400_000;

pub struct AuditWriter<'a> {
    producer: &'a Producer,
    logs: &'a [AuditLog],
}

impl<'a> AuditWriter<'a> {
    pub fn new(producer: &'a Producer, states: &'a LetterStates) -> Self {
        Self { producer, logs: &states.logs }
    }

    /// Writes the record to each of these topics that does not have it from an earlier run.
    pub fn write_batch_start(&self, start: &BatchStart, topics: BTreeSet<AuditTopicId>) -> Result<()> {
        let lacking = topics.into_iter().filter(|topic| self.logs[*topic].index.batch_start(&start.batch).is_none());
        self.write(lacking.map(|topic| (topic, start.record()))).map(drop)
    }

    /// Sends all records, waits for them, and returns their offsets.
    pub fn write(&self, records: impl Iterator<Item = (AuditTopicId, Content)>) -> Result<Vec<i64>> {
        let deliveries = Vec::from_iter(records.map(|(topic, record)| {
            let topic = self.logs[topic].topic();
            (topic, self.producer.send_at(topic, Some(AUDIT_PARTITION), &record))
        }));
        let deadline = Instant::now() + WRITE_TIMEOUT;
        let offsets = deliveries.into_iter().map(|(topic, delivery)| match delivery.wait_until(deadline) {
            Some(Ok(written)) => Ok(written.offset),
            Some(Err(error)) => Err(DltError::WriteFailed { topic: topic.into(), error }),
            None => Err(DltError::AuditWriteTimeout { topic: topic.into() }),
        });
        offsets.collect()
    }
}

/// Creates a missing audit topic for another system's dead letters. nixie's own have one already, which must be found.
pub fn ensure_audit_topic(states: &mut LetterStates, audit_topic: AuditTopicId, is_own: bool) -> Result<()> {
    let context = &states.context;
    let log = &mut states.logs[audit_topic];
    if log.exists {
        return Ok(());
    }
    if is_own {
        return Err(DltError::NoAuditTopic { topic: log.topic().into(), is_of_route: context.topics.has_routes() });
    }
    let dlt = context.topics.letter_topics().next().expect("a selected dead letter lies on some topic");
    let mut spec = TopicSpec { retention: Some(AUDIT_RETENTION), ..TopicSpec::with_defaults(1) };
    if let TopicLookup::Topic(found) = context.cluster.topic(dlt)? {
        spec = spec.replicated_like(&found, context.cluster.configs_blocking(&[dlt])?.remove(dlt));
    }
    context.cluster.create_topic(log.topic(), &spec)?;
    log.catch_up(context)
}
