//! A route's metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::BoundHistogram;

use super::consecutive_parked::ConsecutiveParked;
use super::failure_series::FailureSeries;
use super::lag::Lag;
use super::{FinishedCall, FinishedClassification, FinishedWrite, Observer, ProcessedRun, Status};
use crate::clock;
use crate::config::Route;
use crate::delivery::{HoldReason, Job, RetryProblem, StuckReason, Write, WriteResult};
use crate::kafka::{Cluster, CommitEvent};
use crate::record::{Class, ClassifiedFailure, ParkTarget, PartitionId, PartitionMap};
use crate::retries::lag_by_retry_topic;
use crate::setup::ClusterSnapshot;
use crate::telemetry::{Gauge, GaugeValue, Telemetry, route_labels};

const OUTCOMES_OF_FAILURE: [&str; 5] = ["retried", "dead_lettered", "quarantined", "diverted", "skipped"];

pub struct RouteMetrics {
    route: Arc<Route>,
    topics: Arc<[Arc<str>]>,
    /// For each source, its retry topics in order.
    retry_topics: Vec<Vec<String>>,
    telemetry: Arc<Telemetry>,
    /// Successes on sources are added up here, and handed to the SDK a few times a second.
    sources: PartitionMap<PartitionCounts>,
    batched: u64,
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
    pub fn new(
        route: &Arc<Route>,
        snapshot: &ClusterSnapshot,
        telemetry: &Arc<Telemetry>,
        cluster: &Arc<Cluster>,
    ) -> Self {
        let seconds = |role| telemetry.metrics.plugin_call.bind(&route_labels(route, [KeyValue::new("role", role)]));
        let topics = Arc::<[_]>::from(route.names().sources);
        let mut metrics = Self {
            route: route.clone(),
            topics: topics.clone(),
            retry_topics: route.topics.iter().map(|source| snapshot.retry_topics(route, source)).collect(),
            telemetry: telemetry.clone(),
            sources: PartitionMap::default(),
            batched: 0,
            failures: FailureSeries::new(route, telemetry),
            processor_seconds: seconds("processor"),
            classifier_seconds: seconds("classifier"),
            lag: Lag::new(cluster, &topics),
        };
        // A series that appears with its first record shows no increase.
        for source in topics.iter() {
            metrics.count_processed(0, source);
            for (outcome, class) in OUTCOMES_OF_FAILURE.into_iter().flat_map(|it| Class::ALL.map(|class| (it, class))) {
                metrics.failures.count_outcome(0, source, class, outcome);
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

    /// `None` for a record that has waited on Kafka, and so has no neighbours.
    fn counts(&mut self, job: &Job) -> Option<&mut PartitionCounts> {
        job.copy.is_none().then(|| self.sources.get_or_default(job.partition))
    }

    fn processed(&mut self, job: &Job) {
        if job.record.redrive.is_some() {
            self.count_redriven(1, "processed");
        }
        match self.counts(job) {
            Some(counts) => {
                counts.processed += 1;
                counts.runs.succeeded(job.sequence);
            }
            None => self.count_processed(1, &self.topics[job.partition.topic]),
        }
    }

    fn failed(&mut self, job: &Job, classified: &ClassifiedFailure) {
        if classified.classifier.is_some() {
            self.classifier_seconds.record(classified.took.as_secs_f64());
        }
        let source = &self.topics[job.partition.topic];
        self.failures.count_failure(source, classified.class(), &classified.failure.error_type);
    }

    fn hand_over_successes(&mut self) {
        self.telemetry.metrics.batched.add(std::mem::take(&mut self.batched), &route_labels(&self.route, []));
        let mut by_topic = BTreeMap::<usize, u64>::new();
        for (id, counts) in self.sources.iter_mut().filter(|(_, counts)| counts.processed > 0) {
            *by_topic.entry(id.topic).or_default() += std::mem::take(&mut counts.processed);
        }
        by_topic.into_iter().for_each(|(topic, count)| self.count_processed(count, &self.topics[topic]));
    }

    fn readings(&mut self, status: &Status) -> Vec<GaugeValue> {
        let mut readings = Vec::new();
        let mut read = |gauge, value: i64, labels: &[(&'static str, &str)]| {
            let labels = labels.iter().map(|(name, value)| KeyValue::new(*name, value.to_string()));
            readings.push(GaugeValue { gauge, value, labels: route_labels(&self.route, labels) });
        };
        let topic = |id: &PartitionId| ("topic", &*self.topics[id.topic]);

        for (source, lag) in self.topics.iter().zip(self.lag.by_topic()) {
            if let Some(lag) = lag {
                read(Gauge::Lag, lag, &[("topic", source)]);
            }
        }
        let waiting = status.waiting;
        if !waiting.is_incomplete {
            let mut by_retry_topic = BTreeMap::<&str, u64>::new();
            for (id, counts) in &waiting.on_kafka {
                for (topic, count) in self.retry_topics[id.topic].iter().zip(lag_by_retry_topic(counts)) {
                    *by_retry_topic.entry(topic).or_default() += count;
                }
            }
            by_retry_topic.into_iter().for_each(|(topic, lag)| read(Gauge::Lag, lag as i64, &[("topic", topic)]));
            read(Gauge::Waiting, waiting.records as i64, &[]);
            read(Gauge::Failing, waiting.failing as i64, &[]);
            let age = waiting.oldest_failure_at.map_or(0, |at| status.clock.wall.saturating_sub(at).max(0) / 1000);
            read(Gauge::OldestFailure, age, &[]);
        }
        if let Some(faults) = status.source_faults {
            read(Gauge::MissingSources, faults.missing.len() as i64, &[]);
            read(Gauge::UnownedPartitions, faults.unowned.len() as i64, &[]);
        }
        read(Gauge::ConcurrencyLimit, status.limits.concurrency as i64, &[]);
        if let Some(rate) = status.limits.rate {
            read(Gauge::RateLimit, rate.ceil() as i64, &[]);
        }
        for (id, counts) in self.sources.iter() {
            let labels = [topic(&id), ("partition", &id.index.to_string())];
            read(Gauge::ConsecutiveParked, counts.runs.current() as i64, &labels);
            read(Gauge::ConsecutiveParkedPeak, counts.runs.recent_peak(status.clock.monotonic) as i64, &labels);
        }
        let holds = HoldReason::ALL.map(|hold| (hold.name(), status.holds.contains(&hold)));
        let has_problem = |is_it: fn(&RetryProblem) -> bool| status.retry_problems.iter().any(is_it);
        let holds = holds.into_iter().chain([
            ("out_of_range", !status.gaps.is_empty() || has_problem(RetryProblem::is_loss)),
            ("too_many_waiting", has_problem(|it| matches!(it, RetryProblem::IndexFull { .. }))),
        ]);
        holds.for_each(|(reason, is_held)| read(Gauge::Held, is_held.into(), &[("reason", reason)]));

        let blocked =
            status.stuck.iter().filter(|stuck_partition| matches!(stuck_partition.reason, StuckReason::Blocked { .. }));
        let mut blocked = BTreeSet::from_iter(blocked.map(|stuck_partition| stuck_partition.partition));
        blocked.extend(status.retry_problems.iter().filter_map(RetryProblem::blocked_partition));
        read(Gauge::BlockedPartitions, blocked.len() as i64, &[]);
        for stuck_partition in status.stuck {
            let reason = match stuck_partition.reason {
                StuckReason::Blocked { .. } => "write_fails",
                StuckReason::Stranded => "fails_in_place",
                StuckReason::FillsMemory => "fills_max_pending",
            };
            let (id, partition) = (&stuck_partition.partition, stuck_partition.partition.index.to_string());
            read(
                Gauge::StuckOffset,
                stuck_partition.record.origin.offset,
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
            for (result, count) in [
                ("agreed", seen.agreed),
                ("disagreed", seen.disagreed()),
                ("missed", seen.missed),
                ("not_compared", seen.not_compared),
            ] {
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

    fn processed_in_batch(&mut self, &ProcessedRun { partition, records, sequence, took }: &ProcessedRun) {
        let seconds = took.as_secs_f64();
        (0..records).for_each(|_| self.processor_seconds.record(seconds));
        let counts = self.sources.get_or_default(partition);
        counts.processed += records;
        counts.runs.succeeded(sequence);
    }

    fn batches_finished(&mut self, attempts: u64) {
        self.batched += attempts;
    }

    fn classification_finished(&mut self, FinishedClassification { job, classified, .. }: &FinishedClassification) {
        self.failed(job, classified);
    }

    fn write_finished(&mut self, FinishedWrite { job, write, result, .. }: &FinishedWrite, _: &dyn Fn() -> String) {
        let (outcome, evidence) = match (result, &**write) {
            (WriteResult::Failed(_) | WriteResult::TooLargeToRetry | WriteResult::OutputRefused(_), _) => return,
            (_, Write::Copy { .. }) => return,
            (_, Write::Outputs(_)) => return self.processed(job),
            (_, Write::Retry { evidence, .. }) => ("retried", evidence),
            (_, Write::Park(ParkTarget::DeadLetter, evidence)) => ("dead_lettered", evidence),
            (_, Write::Park(ParkTarget::Quarantine, evidence)) => ("quarantined", evidence),
            (_, Write::Park(ParkTarget::Output(_), evidence)) => ("diverted", evidence),
            (_, Write::Skip(evidence)) => ("skipped", evidence),
        };
        let (source, class) = (&self.topics[job.partition.topic], evidence.classified.class());
        self.failures.count_outcome(1, source, class, outcome);
        if job.record.redrive.is_some() && !matches!(**write, Write::Retry { .. }) {
            self.count_redriven(1, outcome);
        }
        if let Write::Park(..) = **write {
            let now = clock::read();
            let seconds = now.wall.saturating_sub(evidence.first_failure_at).max(0) as f64 / 1000.0;
            self.failures.record_time_to_park(source, class, seconds);
            if let Some(counts) = self.counts(job) {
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
