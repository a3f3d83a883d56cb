//! From the machine's writes to records on Kafka, and from Kafka's answers back.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::inputs::Input;
use super::now;
use super::overflow::Overflow;
use crate::config::Route;
use crate::delivery::{Evidence, Job, PartitionId, Write, Written};
use crate::kafka::{Producer, Receipt, SendError, Settings};
use crate::letter::Case;
use crate::plugin::Plugins;
use crate::record::{Content, Place, Record};
use crate::setup::{Purpose, Survey};

pub struct Sent {
    pub job: Job,
    pub write: Arc<Write>,
    pub written: Written,
}

pub struct Writer {
    route: Arc<Route>,
    /// Of each topic that the route reads.
    sources: Vec<Arc<str>>,
    compacted_outputs: BTreeSet<Arc<str>>,
    principal: Option<String>,
    producer: Producer,
    overflow: Overflow,
    withdrawals: watch::Sender<()>,
}

impl Writer {
    pub fn new(settings: &Settings, survey: &Survey, route: &Arc<Route>, inputs: &[Input]) -> Self {
        let written = survey.needs(route).into_iter().filter(|need| need.purpose != Purpose::Source);
        let smallest_limit = written.filter_map(|need| Some(survey.config(&need.topic)?.max_message_bytes)).min();
        let is_compacted = |topic: &&Arc<str>| survey.config(topic).is_some_and(|config| config.is_compacted);
        Self {
            route: route.clone(),
            sources: inputs.iter().map(|input| input.source.clone()).collect(),
            compacted_outputs: route.outputs.values().filter(is_compacted).cloned().collect(),
            principal: settings.principal().map(String::from),
            producer: Producer::new(settings, &route.name, smallest_limit),
            overflow: Overflow::default(),
            withdrawals: watch::Sender::new(()),
        }
    }

    /// Queues the records before it returns, so writes keep their order however the futures are polled.
    pub fn send(self: &Arc<Self>, job: Job, write: Arc<Write>, plugins: &Arc<Plugins>) -> BoxFuture<'static, Sent> {
        let receipts = match self.refusal(&job.record, &write) {
            None => {
                Ok(self.records(&job, &write).map(|(topic, content)| self.producer.send(&topic, &content)).collect())
            }
            Some(refusal) => Err(refusal),
        };
        let (writer, plugins, withdrawals) = (self.clone(), plugins.clone(), self.withdrawals.subscribe());
        Box::pin(async move {
            let written = match receipts {
                Ok(receipts) => writer.await_receipts(&job, &write, receipts, withdrawals).await,
                Err(refusal) => Err(refusal),
            };
            let written = match (written, &*write) {
                (Ok(written), _) => written,
                (Err(refusal), Write::Outputs(_)) => {
                    Written::OutputRefused(Box::pin(plugins.judge_refusal(&job.record, job.attempt, refusal)).await)
                }
                (Err(refusal), _) => Written::Failed(refusal),
            };
            Sent { job, write, written }
        })
    }

    /// Fails what has not left yet, for every partition. Those that stay send theirs again.
    pub fn withdraw_unsent(&self) {
        self.withdrawals.send_replace(());
        self.producer.withdraw_unsent();
    }

    /// Where a write goes; for outputs, where the first one goes.
    pub fn topic(&self, partition: PartitionId, record: &Record, write: &Write) -> String {
        let (route, source) = (&self.route, self.source(partition, record));
        match write {
            Write::Outputs(outputs) => outputs[0].topic.to_string(),
            Write::Retry { rung, .. } => route.retry_topic(source, *rung),
            Write::Park(Place::DeadLetter, _) => route.dead_letter_topic(source),
            Write::Park(Place::Quarantine, _) => route.quarantine_topic(source),
            Write::Park(Place::Output(name), _) => route.outputs[name].to_string(),
            Write::Skip(_) => route.audit_topic(source),
        }
    }

    /// The error says why Kafka will never take an output.
    async fn await_receipts(
        &self,
        job: &Job,
        write: &Write,
        receipts: Vec<Receipt>,
        mut withdrawals: watch::Receiver<()>,
    ) -> Result<Written, String> {
        for (index, receipt) in receipts.into_iter().enumerate() {
            let Err(error) = receipt.await else { continue };
            let recovered = tokio::select! {
                biased;
                _ = withdrawals.changed() => Some(Written::Failed("it was withdrawn in a rebalance".into())),
                recovered = Box::pin(self.recover(job, write, index, error)) => recovered?,
            };
            if let Some(written) = recovered {
                return Ok(written);
            }
        }
        Ok(Written::Acknowledged)
    }

    /// `None` if the record got through after all.
    async fn recover(
        &self,
        job: &Job,
        write: &Write,
        index: usize,
        mut error: SendError,
    ) -> Result<Option<Written>, String> {
        let (topic, content) = self.records(job, write).nth(index).expect("one receipt for each record");
        if error.is_refusal() {
            match self.producer.send_alone(&topic, &content).await {
                Ok(_) => return Ok(None),
                Err(confirmed) => error = confirmed,
            }
        }
        let failed = |topic: &str, error| Some(Written::Failed(format!("cannot write to `{topic}`: {error}")));
        Ok(match write {
            Write::Outputs(_) if error.is_refusal() => return Err(format!("`{topic}` refuses an output: {error}")),
            Write::Retry { .. } if error.is_too_large() => Some(Written::TooLargeToRetry),
            Write::Park(_, evidence) if error.is_too_large() => {
                let overflow_topic = self.route.overflow_topic(self.source(job.partition, &job.record));
                let (case, format) = (self.case(&job.record, evidence), self.route.dead_letter.format);
                let parked = self.overflow.park(&self.producer, &case, format, &topic, &overflow_topic).await;
                parked.err().and_then(|(topic, error)| failed(topic, error))
            }
            _ => failed(&topic, error),
        })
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
            Write::Park(Place::Output(name), _) => self.compacted_outputs.get(&self.route.outputs[name]).map(|topic| {
                format!(
                    "`{topic}` is compacted, and would erase letters; set its cleanup.policy to delete, and restart"
                )
            }),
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

    fn case<'a>(&'a self, record: &'a Record, evidence: &'a Evidence) -> Case<'a> {
        Case { record, evidence, group: self.route.group(), owner: self.route.owner.as_deref() }
    }

    /// The origin decides where sources share a retry topic. It is a header, so it cannot name another topic.
    fn source<'a>(&'a self, partition: PartitionId, record: &'a Record) -> &'a str {
        let origin = &record.origin.topic;
        if self.sources.contains(origin) { origin } else { &self.sources[partition.topic] }
    }
}
