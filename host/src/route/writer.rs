//! From the machine's writes to records on Kafka, and from Kafka's answers back.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::RouteContext;
use super::inputs::{self, Input};
use super::overflow::Overflow;
use crate::clock::now;
use crate::config::Route;
use crate::delivery::{Job, Write, WriteResult};
use crate::kafka::{DeliveryFuture, Producer, RecordMetadata, SendError};
use crate::letter::FailedRecord;
use crate::record::{Content, Evidence, ParkTarget, PartitionId, Record};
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

pub struct Writer {
    route: Arc<Route>,
    inputs: Arc<[Input]>,
    telemetry: Arc<Telemetry>,
    compacted_outputs: BTreeSet<Arc<str>>,
    principal: Option<String>,
    producer: Producer,
    overflow: Overflow,
}

impl Writer {
    pub fn new(
        RouteContext { cluster, snapshot, telemetry }: &RouteContext,
        route: &Arc<Route>,
        inputs: &Arc<[Input]>,
    ) -> Self {
        let settings = cluster.settings();
        let written = snapshot
            .required_topics(route)
            .into_iter()
            .filter(|required| !matches!(required.purpose, Purpose::Source | Purpose::Control));
        let smallest_limit =
            written.filter_map(|required| Some(snapshot.config(&required.topic)?.max_message_bytes)).min();
        let is_compacted = |topic: &&Arc<str>| snapshot.config(topic).is_some_and(|config| config.is_compacted);
        Self {
            route: route.clone(),
            inputs: inputs.clone(),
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
                Ok(self.records(&job, &write).map(|(topic, content)| self.producer.send(&topic, &content)).collect())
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
                Ok(metadata) => (WriteResult::Acknowledged, metadata),
                Err(failure) => (failure, None),
            };
            FinishedWrite { job, write, result, metadata, began }
        })
    }

    pub fn abandon_all(&self) {
        self.producer.abandon_all();
    }

    /// Where a write goes; for outputs, where the first one goes.
    pub fn topic(&self, partition: PartitionId, record: &Record, write: &Write) -> String {
        let (route, source) = (&self.route, inputs::source(&self.inputs, partition, record));
        match write {
            Write::Outputs(outputs) => outputs[0].topic.to_string(),
            Write::Retry { retry_tier, .. } => route.retry_topic(source, *retry_tier),
            Write::Park(ParkTarget::DeadLetter, _) => route.dead_letter_topic(source),
            Write::Park(ParkTarget::Quarantine, _) => route.quarantine_topic(source),
            Write::Park(ParkTarget::Output(name), _) => route.outputs[name].to_string(),
            Write::Skip(_) => route.audit_topic(source),
        }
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
            match self.producer.send_alone(&topic, &content).await {
                Ok(metadata) => return Ok(metadata),
                Err(confirmed) => error = confirmed,
            }
        }
        let failed = |topic: &str, error| WriteResult::Failed(format!("cannot write to `{topic}`: {error}"));
        match write {
            Write::Outputs(_) if error.is_refusal() => {
                Err(WriteResult::OutputRefused(format!("`{topic}` refuses an output: {error}")))
            }
            Write::Retry { .. } if error.is_too_large() => Err(WriteResult::TooLargeToRetry),
            Write::Park(_, evidence) if error.is_too_large() => {
                let overflow_topic =
                    self.route.overflow_topic(inputs::source(&self.inputs, job.partition, &job.record));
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
            let topic = self.topic(job.partition, record, write);
            let content = make(&topic);
            (&[][..], Some((Cow::Owned(topic), Cow::Owned(content))))
        };
        let dead_letter = &self.route.dead_letter;
        let (outputs, evidence) = match write {
            Write::Outputs(outputs) => (outputs.as_slice(), None),
            Write::Retry { due_at, evidence, .. } => {
                own(&|topic| self.failed_record(record, evidence).retry(topic, *due_at))
            }
            Write::Park(_, evidence) => {
                own(&|topic| self.failed_record(record, evidence).letter(topic, dead_letter.format))
            }
            Write::Skip(evidence) => own(&|_| {
                self.failed_record(record, evidence).skip_event(
                    now(),
                    self.principal.as_deref(),
                    dead_letter.audit_values,
                )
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
