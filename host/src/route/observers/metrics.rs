//! A route's metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::BoundHistogram;

use super::consecutive_parked::ConsecutiveParked;
use super::failure_series::FailureSeries;
use super::lag::Lag;
use super::{FinishedCall, FinishedClassification, FinishedWrite, Observer, Status};
use crate::clock;
use crate::config::Route;
use crate::delivery::{HoldReason, Job, StuckReason, Write, WriteResult};
use crate::kafka::{Cluster, CommitEvent};
use crate::record::{Class, ClassifiedFailure, ParkTarget, PartitionId, PartitionMap};
use crate::route::inputs::{self, Input};
use crate::telemetry::{Gauge, GaugeValue, Telemetry, route_labels};

const OUTCOMES_OF_FAILURE: [&str; 5] = ["retried", "dead_lettered", "quarantined", "diverted", "skipped"];

pub struct RouteMetrics {
    route: Arc<Route>,
    inputs: Arc<[Input]>,
    telemetry: Arc<Telemetry>,
    /// Successes on sources are added up here, and handed to the SDK a few times a second.
    sources: PartitionMap<PartitionCounts>,
    failures: FailureSeries,
    processor_seconds: BoundHistogram<f64>,
    classifier_seconds: BoundHistogram<f64>,
    lag: Lag,
}

#[derive(Default)]
struct PartitionCounts {
    processed: u64,
    runs: ConsecutiveParked,
}

impl RouteMetrics {
    pub fn new(route: &Arc<Route>, inputs: &Arc<[Input]>, telemetry: &Arc<Telemetry>, cluster: &Arc<Cluster>) -> Self {
        let seconds = |role| telemetry.metrics.plugin_call.bind(&route_labels(route, [KeyValue::new("role", role)]));
        let mut metrics = Self {
            route: route.clone(),
            inputs: inputs.clone(),
            telemetry: telemetry.clone(),
            sources: PartitionMap::default(),
            failures: FailureSeries::new(route, telemetry),
            processor_seconds: seconds("processor"),
            classifier_seconds: seconds("classifier"),
            lag: Lag::new(cluster, inputs),
        };
        // A series that appears with its first record shows no increase.
        for source in inputs.iter().filter(|input| input.retry_tier == 0) {
            metrics.count_processed(0, &source.topic);
            for (outcome, class) in OUTCOMES_OF_FAILURE.into_iter().flat_map(|it| Class::ALL.map(|class| (it, class))) {
                metrics.failures.count_outcome(0, &source.topic, class, outcome);
            }
        }
        let endings = OUTCOMES_OF_FAILURE.into_iter().filter(|outcome| *outcome != "retried");
        endings.chain(["processed"]).for_each(|outcome| metrics.count_redriven(0, outcome));
        metrics
    }

    fn count_redriven(&self, records: u64, outcome: &'static str) {
        self.telemetry.metrics.redriven.add(records, &route_labels(&self.route, [KeyValue::new("outcome", outcome)]));
    }

    fn count_processed(&self, records: u64, source: &Arc<str>) {
        let labels = [KeyValue::new("topic", source.clone()), KeyValue::new("outcome", "processed")];
        self.telemetry.metrics.records.add(records, &route_labels(&self.route, labels));
    }

    /// `None` for a retry topic, where every record has failed.
    fn counts(&mut self, id: PartitionId) -> Option<&mut PartitionCounts> {
        (self.inputs[id.topic].retry_tier == 0).then(|| self.sources.get_or_default(id))
    }

    fn processed(&mut self, job: &Job) {
        if job.record.redrive.is_some() {
            self.count_redriven(1, "processed");
        }
        match self.counts(job.partition) {
            Some(counts) => {
                counts.processed += 1;
                counts.runs.succeeded(job.sequence);
            }
            None => self.count_processed(1, inputs::source(&self.inputs, job.partition, &job.record)),
        }
    }

    fn failed(&mut self, job: &Job, classified: &ClassifiedFailure) {
        if classified.classifier.is_some() {
            self.classifier_seconds.record(classified.took.as_secs_f64());
        }
        let source = inputs::source(&self.inputs, job.partition, &job.record);
        self.failures.count_failure(source, classified.class(), &classified.failure.error_type);
    }

    fn hand_over_successes(&mut self) {
        let mut by_topic = BTreeMap::<usize, u64>::new();
        for (id, counts) in self.sources.iter_mut().filter(|(_, counts)| counts.processed > 0) {
            *by_topic.entry(id.topic).or_default() += std::mem::take(&mut counts.processed);
        }
        by_topic.into_iter().for_each(|(topic, count)| self.count_processed(count, &self.inputs[topic].topic));
    }

    fn readings(&mut self, status: &Status) -> Vec<GaugeValue> {
        let mut readings = Vec::new();
        let mut read = |gauge, value: i64, labels: &[(&'static str, &str)]| {
            let labels = labels.iter().map(|(name, value)| KeyValue::new(*name, value.to_string()));
            readings.push(GaugeValue { gauge, value, labels: route_labels(&self.route, labels) });
        };
        let topic = |id: &PartitionId| ("topic", &*self.inputs[id.topic].topic);

        for (input, lag) in self.inputs.iter().zip(self.lag.by_topic()) {
            if let Some(lag) = lag {
                read(Gauge::Lag, lag, &[("topic", &input.topic)]);
            }
        }
        for (id, counts) in self.sources.iter() {
            let labels = [topic(&id), ("partition", &id.index.to_string())];
            read(Gauge::ConsecutiveParked, counts.runs.current() as i64, &labels);
            read(Gauge::ConsecutiveParkedPeak, counts.runs.recent_peak(status.clock.monotonic) as i64, &labels);
        }
        let holds = HoldReason::ALL.map(|hold| (hold.name(), status.holds.contains(&hold)));
        let holds = holds.into_iter().chain([("out_of_range", !status.gaps.is_empty())]);
        holds.for_each(|(reason, is_held)| read(Gauge::Held, is_held.into(), &[("reason", reason)]));

        let blocked =
            status.stuck.iter().filter(|stuck_partition| matches!(stuck_partition.reason, StuckReason::Blocked { .. }));
        read(Gauge::BlockedPartitions, blocked.count() as i64, &[]);
        for stuck_partition in status.stuck {
            let reason = match stuck_partition.reason {
                StuckReason::Blocked { .. } => "write_fails",
                StuckReason::Stranded => "fails_in_place",
                StuckReason::FillsMemory => "fills_max_pending",
            };
            let (id, partition) = (&stuck_partition.partition, stuck_partition.partition.index.to_string());
            read(
                Gauge::StuckOffset,
                stuck_partition.record.offset,
                &[topic(id), ("partition", &partition), ("reason", reason)],
            );
        }
        for (role, stage, plugin) in status.plugins.in_use() {
            let (name, digest) = (&*plugin.component.name, format!("sha256:{}", plugin.component.digest));
            read(
                Gauge::PluginInfo,
                1,
                &[("role", role.name()), ("stage", stage), ("plugin", name), ("digest", &digest)],
            );
        }
        if let Some(seen) = status.plugins.shadow.as_ref().map(|shadow| shadow.comparison()) {
            for (result, count) in [("agreed", seen.agreed), ("disagreed", seen.disagreed()), ("missed", seen.missed)] {
                read(Gauge::ShadowAttempts, count as i64, &[("result", result)]);
            }
        }
        readings
    }
}

impl Observer for RouteMetrics {
    fn call_finished(&mut self, FinishedCall { job, took, result, .. }: &FinishedCall) {
        let classifying = result.as_ref().map_or_else(|classified| classified.took, |_| Duration::ZERO);
        self.processor_seconds.record(took.saturating_sub(classifying).as_secs_f64());
        match result {
            Ok(outputs) if outputs.is_empty() => self.processed(job),
            Ok(_) => {}
            Err(classified) => self.failed(job, classified),
        }
    }

    fn classification_finished(&mut self, FinishedClassification { job, classified, .. }: &FinishedClassification) {
        self.failed(job, classified);
    }

    fn write_finished(&mut self, FinishedWrite { job, write, result, .. }: &FinishedWrite, _: &dyn Fn() -> String) {
        let (outcome, evidence) = match (result, &**write) {
            (WriteResult::Failed(_) | WriteResult::TooLargeToRetry | WriteResult::OutputRefused(_), _) => return,
            (_, Write::Outputs(_)) => return self.processed(job),
            (_, Write::Retry { evidence, .. }) => ("retried", evidence),
            (_, Write::Park(ParkTarget::DeadLetter, evidence)) => ("dead_lettered", evidence),
            (_, Write::Park(ParkTarget::Quarantine, evidence)) => ("quarantined", evidence),
            (_, Write::Park(ParkTarget::Output(_), evidence)) => ("diverted", evidence),
            (_, Write::Skip(evidence)) => ("skipped", evidence),
        };
        let (source, class) = (inputs::source(&self.inputs, job.partition, &job.record), evidence.classified.class());
        self.failures.count_outcome(1, source, class, outcome);
        if job.record.redrive.is_some() && !matches!(**write, Write::Retry { .. }) {
            self.count_redriven(1, outcome);
        }
        if let Write::Park(..) = **write {
            let now = clock::read();
            let seconds = now.wall.saturating_sub(evidence.first_failure_at).max(0) as f64 / 1000.0;
            self.failures.record_time_to_park(source, class, seconds);
            if let Some(counts) = self.counts(job.partition) {
                counts.runs.parked(now.monotonic, job.sequence);
            }
        }
    }

    fn commit_event(&mut self, event: &CommitEvent) {
        self.hand_over_successes();
        self.lag.committed(event);
        if let CommitEvent::Released(partitions) = event {
            partitions.iter().for_each(|id| _ = self.sources.remove(*id));
        }
    }

    fn status(&mut self, status: &Status) {
        self.hand_over_successes();
        let readings = self.readings(status);
        self.telemetry.metrics.publish(&self.route.name, readings);
    }
}

/// The last export must have the last successes.
impl Drop for RouteMetrics {
    fn drop(&mut self) {
        self.hand_over_successes();
    }
}
