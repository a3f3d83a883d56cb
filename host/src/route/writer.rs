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
use crate::delivery::{Job, Write, Written};
use crate::kafka::{DeliveryFuture, Producer, RecordMetadata, SendError};
use crate::letter::FailedRecord;
use crate::plugin::Plugins;
use crate::record::{Content, Evidence, ParkTarget, PartitionId, Record};
use crate::setup::Purpose;
use crate::telemetry::Telemetry;

pub struct Sent {
    pub job: Job,
    pub write: Arc<Write>,
    pub written: Written,
    /// Of its last record.
    pub landed: Option<RecordMetadata>,
    pub began: Instant,
}

/// Why a write was not acknowledged.
enum Miss {
    Other(Written),
    /// Kafka will never take it.
    Refused(String),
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
        RouteContext { cluster, survey, telemetry }: &RouteContext,
        route: &Arc<Route>,
        inputs: &Arc<[Input]>,
    ) -> Self {
        let settings = cluster.settings();
        let written = survey
            .required_topics(route)
            .into_iter()
            .filter(|need| !matches!(need.purpose, Purpose::Source | Purpose::Control));
        let smallest_limit = written.filter_map(|need| Some(survey.config(&need.topic)?.max_message_bytes)).min();
        let is_compacted = |topic: &&Arc<str>| survey.config(topic).is_some_and(|config| config.is_compacted);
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
    pub fn send(self: &Arc<Self>, job: Job, write: Arc<Write>, plugins: &Arc<Plugins>) -> BoxFuture<'static, Sent> {
        let began = Instant::now();
        let receipts = match self.refusal(&job.record, &write) {
            None => {
                Ok(self.records(&job, &write).map(|(topic, content)| self.producer.send(&topic, &content)).collect())
            }
            Some(refusal) => Err(Miss::Refused(refusal)),
        };
        let (writer, plugins) = (self.clone(), plugins.clone());
        Box::pin(async move {
            let landed = match receipts {
                Ok(receipts) => writer.await_receipts(&job, &write, receipts).await,
                Err(refusal) => Err(refusal),
            };
            let (written, landed) = match (landed, &*write) {
                (Ok(landed), _) => (Written::Acknowledged, landed),
                (Err(Miss::Other(written)), _) => (written, None),
                (Err(Miss::Refused(refusal)), Write::Outputs(outputs)) => {
                    let judged = Box::pin(plugins.classify_refused_output(&job.record, job.attempt, outputs, refusal));
                    (Written::OutputRefused(judged.await), None)
                }
                (Err(Miss::Refused(refusal)), _) => (Written::Failed(refusal), None),
            };
            Sent { job, write, written, landed, began }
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

    async fn await_receipts(
        &self,
        job: &Job,
        write: &Write,
        receipts: Vec<DeliveryFuture>,
    ) -> Result<Option<RecordMetadata>, Miss> {
        let mut last = None;
        for (index, receipt) in receipts.into_iter().enumerate() {
            last = Some(match receipt.await {
                Ok(landed) => landed,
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
    ) -> Result<RecordMetadata, Miss> {
        let (topic, content) = self.records(job, write).nth(index).expect("one receipt for each record");
        if error.is_refusal() {
            match self.producer.send_alone(&topic, &content).await {
                Ok(landed) => return Ok(landed),
                Err(confirmed) => error = confirmed,
            }
        }
        let failed = |topic: &str, error| Miss::Other(Written::Failed(format!("cannot write to `{topic}`: {error}")));
        match write {
            Write::Outputs(_) if error.is_refusal() => {
                Err(Miss::Refused(format!("`{topic}` refuses an output: {error}")))
            }
            Write::Retry { .. } if error.is_too_large() => Err(Miss::Other(Written::TooLargeToRetry)),
            Write::Park(_, evidence) if error.is_too_large() => {
                let overflow_topic =
                    self.route.overflow_topic(inputs::source(&self.inputs, job.partition, &job.record));
                let (case, format) = (self.case(&job.record, evidence), self.route.dead_letter.format);
                let parked = self.overflow.park(&self.producer, &case, format, &topic, &overflow_topic).await;
                parked.map_err(|(topic, error)| failed(topic, error))
            }
            _ => Err(failed(&topic, error)),
        }
    }

    /// What must not be sent to a compacted output.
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
                        "`{topic}` is compacted, and would erase letters; set its cleanup.policy to delete, and restart"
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
            Write::Retry { due_at, evidence, .. } => own(&|topic| self.case(record, evidence).retry(topic, *due_at)),
            Write::Park(_, evidence) => own(&|topic| self.case(record, evidence).letter(topic, dead_letter.format)),
            Write::Skip(evidence) => own(&|_| {
                self.case(record, evidence).skip_event(now(), self.principal.as_deref(), dead_letter.audit_values)
            }),
        };
        outputs
            .iter()
            .map(|output| (Cow::Borrowed(&*output.topic), Cow::Borrowed(output.content_for(record))))
            .chain(evidence)
    }

    fn case<'a>(&'a self, record: &'a Record, evidence: &'a Evidence) -> FailedRecord<'a> {
        let traceparent = self.telemetry.tracer.failure_traceparent(record);
        FailedRecord { record, evidence, group: self.route.group(), owner: self.route.owner.as_deref(), traceparent }
    }
}
