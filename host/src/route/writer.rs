//! From the machine's writes to records on Kafka, and from Kafka's answers back.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::overflow::Overflow;
use super::{RouteContext, masked_skip};
use crate::checkpoint::CopyLocation;
use crate::clock::now;
use crate::config::Route;
use crate::delivery::{CheckpointHandle, Job, Write, WriteResult};
use crate::kafka::{DeliveryFuture, Producer, RecordMetadata, SendError};
use crate::letter::{FailedRecord, follower_copy};
use crate::record::{Content, Evidence, Origin, ParkTarget, PartitionId, Record};
use crate::retries::read_copy;
use crate::setup::Purpose;
use crate::telemetry::Telemetry;

pub struct FinishedWrite {
    pub job: Job,
    pub write: Arc<Write>,
    pub result: WriteResult,
    /// Where the write's last record was stored.
    pub metadata: Option<RecordMetadata>,
    pub began: Instant,
}

pub struct FinishedCheckpoint {
    pub handle: CheckpointHandle,
    pub result: Result<i64, String>,
}

pub struct Writer {
    route: Arc<Route>,
    /// How many partitions each retry topic had at the start.
    retry_partitions: BTreeMap<String, i32>,
    telemetry: Arc<Telemetry>,
    compacted_outputs: BTreeSet<Arc<str>>,
    principal: Option<String>,
    producer: Producer,
    overflow: Overflow,
}

impl Writer {
    pub fn new(RouteContext { cluster, snapshot, telemetry }: &RouteContext, route: &Arc<Route>) -> Self {
        let settings = cluster.settings();
        let written = snapshot
            .required_topics(route)
            .into_iter()
            .filter(|required| !matches!(required.purpose, Purpose::Source | Purpose::Control));
        let smallest_limit =
            written.filter_map(|required| Some(snapshot.config(&required.topic)?.max_message_bytes)).min();
        let retry_topics = route.topics.iter().flat_map(|source| snapshot.retry_topics(route, source));
        let retry_partitions =
            retry_topics.filter_map(|topic| Some((topic.clone(), snapshot.facts(&topic)?.partitions))).collect();
        let is_compacted = |topic: &&Arc<str>| snapshot.config(topic).is_some_and(|config| config.is_compacted);
        Self {
            route: route.clone(),
            retry_partitions,
            telemetry: telemetry.clone(),
            compacted_outputs: route.outputs.values().filter(is_compacted).cloned().collect(),
            principal: settings.principal().map(String::from),
            producer: Producer::new(settings, Some(&route.name), smallest_limit),
            overflow: Overflow::new(cluster),
        }
    }

    /// Queues the records before it returns, so writes keep their order however the futures are polled.
    pub fn send(self: &Arc<Self>, job: Job, write: Arc<Write>) -> BoxFuture<'static, FinishedWrite> {
        let began = Instant::now();
        let deliveries = match self.refusal(&job.record, &write) {
            None => {
                let send = |(topic, content): (Cow<str>, Cow<Content>)| {
                    self.producer.send_at(&topic, self.partition_of_copy(&job, &write, &topic), &content)
                };
                Ok(self.records(&job, &write).map(send).collect())
            }
            Some(refusal) if matches!(*write, Write::Outputs(_)) => Err(WriteResult::OutputRefused(refusal)),
            Some(refusal) => Err(WriteResult::Failed(refusal)),
        };
        let writer = self.clone();
        Box::pin(async move {
            let outcome = match deliveries {
                Ok(deliveries) => writer.await_deliveries(&job, &write, deliveries).await,
                Err(failure) => Err(failure),
            };
            let (result, metadata) = match outcome {
                Ok(metadata) => (writer.acknowledgement(&job, &write, metadata), metadata),
                Err(failure) => (failure, None),
            };
            FinishedWrite { job, write, result, metadata, began }
        })
    }

    pub fn send_checkpoint(
        &self,
        handle: CheckpointHandle,
        record: &Content,
    ) -> BoxFuture<'static, FinishedCheckpoint> {
        let topic = self.route.checkpoint_topic();
        let delivery = self.producer.send_at(&topic, Some(0), record);
        Box::pin(async move {
            let result =
                delivery.await.map(|it| it.offset).map_err(|error| format!("cannot write to `{topic}`: {error}"));
            FinishedCheckpoint { handle, result }
        })
    }

    pub fn abandon_all(&self) {
        self.producer.abandon_all();
    }

    /// Where a write goes; for outputs, where the first one goes.
    pub fn topic(&self, partition: PartitionId, write: &Write) -> String {
        let route = &self.route;
        let source = &route.topics[partition.topic];
        match write {
            Write::Outputs(outputs) => outputs[0].topic.to_string(),
            Write::Retry { retry_tier, .. } | Write::Copy { retry_tier, .. } => route.copy_topic(source, *retry_tier),
            Write::Park(ParkTarget::DeadLetter, _) => route.dead_letter_topic(source),
            Write::Park(ParkTarget::Quarantine, _) => route.quarantine_topic(source),
            Write::Park(ParkTarget::Output(name), _) => route.outputs[name].to_string(),
            Write::Skip(_) => route.audit_topic(source),
        }
    }

    /// A source partition's copies stay together, so that they can be read back in one go.
    fn partition_of_copy(&self, job: &Job, write: &Write, topic: &str) -> Option<i32> {
        let is_copy = matches!(write, Write::Retry { .. } | Write::Copy { .. });
        is_copy.then(|| job.partition.index % self.retry_partitions.get(topic).map_or(1, |count| (*count).max(1)))
    }

    fn acknowledgement(&self, job: &Job, write: &Write, metadata: Option<RecordMetadata>) -> WriteResult {
        let (
            Write::Retry { retry_tier, .. } | Write::Copy { retry_tier, .. },
            Some(RecordMetadata { partition, offset }),
        ) = (write, metadata)
        else {
            return WriteResult::Acknowledged;
        };
        // A retry goes on as it would after a restart, with its trace and its last failure taken from its headers.
        let is_retry = matches!(write, Write::Retry { .. });
        let read_back = is_retry.then(|| self.records(job, write).next()).flatten().and_then(|(topic, content)| {
            let here = Origin { topic: topic.into(), partition, offset, timestamp: None };
            read_copy(&self.route, *retry_tier, here, content.into_owned())
        });
        WriteResult::Copied(CopyLocation { retry_tier: *retry_tier, partition, offset }, read_back.map(Box::new))
    }

    async fn await_deliveries(
        &self,
        job: &Job,
        write: &Write,
        deliveries: Vec<DeliveryFuture>,
    ) -> Result<Option<RecordMetadata>, WriteResult> {
        let mut last = None;
        for (index, delivery) in deliveries.into_iter().enumerate() {
            last = Some(match delivery.await {
                Ok(metadata) => metadata,
                Err(error) => Box::pin(self.recover(job, write, index, error)).await?,
            });
        }
        Ok(last)
    }

    /// The record may get through after all: alone, or in chunks.
    async fn recover(
        &self,
        job: &Job,
        write: &Write,
        index: usize,
        mut error: SendError,
    ) -> Result<RecordMetadata, WriteResult> {
        let (topic, content) = self.records(job, write).nth(index).expect("one delivery for each record");
        if error.is_refusal() {
            let alone = match self.partition_of_copy(job, write, &topic) {
                Some(partition) => self.producer.send_to(&topic, partition, &content),
                None => self.producer.send_alone(&topic, &content),
            };
            match alone.await {
                Ok(metadata) => return Ok(metadata),
                Err(confirmed) => error = confirmed,
            }
        }
        let failed = |topic: &str, error| WriteResult::Failed(format!("cannot write to `{topic}`: {error}"));
        match write {
            Write::Outputs(_) if error.is_refusal() => {
                Err(WriteResult::OutputRefused(format!("`{topic}` refuses an output: {error}")))
            }
            Write::Retry { .. } | Write::Copy { .. } if error.is_too_large() => Err(WriteResult::TooLargeToRetry),
            Write::Park(_, evidence) if error.is_too_large() => {
                let overflow_topic = self.route.overflow_topic(&self.route.topics[job.partition.topic]);
                let (failed_record, format) =
                    (self.failed_record(&job.record, evidence), self.route.dead_letter.format);
                let parked = self.overflow.park(&self.producer, &failed_record, format, &topic, &overflow_topic).await;
                parked.map_err(|(topic, error)| failed(topic, error))
            }
            _ => Err(failed(&topic, error)),
        }
    }

    /// Says why a write must not be sent to a compacted output.
    fn refusal(&self, record: &Record, write: &Write) -> Option<String> {
        match write {
            // The broker would refuse the whole batch, and the good records in it would lose their place.
            Write::Outputs(outputs) => outputs
                .iter()
                .find(|output| {
                    self.compacted_outputs.contains(&output.topic) && output.content_for(record).key().is_none()
                })
                .map(|output| format!("`{}` is compacted, so an output needs a key", output.topic)),
            Write::Park(ParkTarget::Output(name), _) => {
                self.compacted_outputs.get(&self.route.outputs[name]).map(|topic| {
                    format!(
                        "`{topic}` is compacted, and would erase dead letters; set its cleanup.policy to delete, and restart"
                    )
                })
            }
            _ => None,
        }
    }

    fn records<'a>(
        &self,
        job: &'a Job,
        write: &'a Write,
    ) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, Content>)> + use<'a> {
        let record = &*job.record;
        let own = |make: &dyn Fn(&str) -> Content| {
            let topic = self.topic(job.partition, write);
            let content = make(&topic);
            (&[][..], Some((Cow::Owned(topic), Cow::Owned(content))))
        };
        let dead_letter = &self.route.dead_letter;
        let (outputs, evidence) = match write {
            Write::Outputs(outputs) => (outputs.as_slice(), None),
            Write::Copy { evidence: None, .. } => own(&|topic| follower_copy(record, self.route.group(), topic)),
            Write::Retry { due_at, evidence, .. } | Write::Copy { due_at, evidence: Some(evidence), .. } => {
                own(&|topic| self.failed_record(record, evidence).retry(topic, *due_at))
            }
            Write::Park(_, evidence) => {
                own(&|topic| self.failed_record(record, evidence).letter(topic, dead_letter.format))
            }
            Write::Skip(evidence) => own(&|_| {
                let failed = self.failed_record(record, evidence);
                let event = failed.skip_event(now(), self.principal.as_deref(), dead_letter.audit_values);
                self.route.mask().map(|mask| masked_skip::masked(&event, &record.content, mask)).unwrap_or(event)
            }),
        };
        outputs
            .iter()
            .map(|output| (Cow::Borrowed(&*output.topic), Cow::Borrowed(output.content_for(record))))
            .chain(evidence)
    }

    fn failed_record<'a>(&'a self, record: &'a Record, evidence: &'a Evidence) -> FailedRecord<'a> {
        let traceparent = self.telemetry.tracer.failure_traceparent(record);
        FailedRecord { record, evidence, group: self.route.group(), owner: self.route.owner.as_deref(), traceparent }
    }
}
