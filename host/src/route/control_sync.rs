//! The I/O between a route's task and its control topic: commands come in, and reports and flood holds go out.
//!
//! Nothing here waits. `delivery/control_sync.rs` decides what the commands and holds mean.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;

use super::RouteContext;
use super::observers::Status;
use super::recent_outcomes::RecentOutcomes;
use crate::clock::now;
use crate::config::Route;
use crate::control::{
    ActivePlugin, ControlRecord, ControlState, FailingInPlaceReport, FloodRecord, HEARTBEAT, InstanceReport,
    LimitsReport, WaitingReport,
};
use crate::delivery::{FailingInPlace, Machine};
use crate::fleet::ControlTopic;
use crate::kafka::DeliveryFuture;
use crate::record::{Millis, MonotonicTime};
use crate::releases::Version;
use crate::telemetry::Telemetry;

const WARNING_INTERVAL: Millis = 60_000;
const MAX_PROBLEMS: usize = 100;
/// With the longest names, a report still fits Kafka's default size limit.
const MAX_IN_PLACE: usize = 500;
const MAX_IN_PLACE_AS_NEWS: usize = 20;

pub struct ControlSync {
    control: Arc<ControlTopic>,
    route: Arc<Route>,
    telemetry: Arc<Telemetry>,
    /// For each source, its retry topics with their numbers of partitions.
    retry_topics: Vec<Vec<(String, i32)>>,
    last_report: InstanceReport,
    /// Only one report is on its way at a time, so that none pile up while Kafka is away.
    report_in_flight: Option<DeliveryFuture>,
    warned_at: MonotonicTime,
}

impl ControlSync {
    pub fn join(
        control: &Arc<ControlTopic>,
        context: &RouteContext,
        route: &Arc<Route>,
        machine: &mut Machine,
    ) -> Self {
        machine.join_control_topic(&control.instance, &control.state.borrow());
        let last_report = InstanceReport {
            id: control.instance.to_string(),
            nixie: env!("CARGO_PKG_VERSION").into(),
            started_at: now(),
            ..InstanceReport::default()
        };
        let snapshot = &context.snapshot;
        let with_partitions = |topic: String| snapshot.facts(&topic).map(|it| (topic, it.partitions));
        let of_source =
            |source: &String| snapshot.retry_topics(route, source).into_iter().filter_map(with_partitions).collect();
        Self {
            control: control.clone(),
            route: route.clone(),
            telemetry: context.telemetry.clone(),
            retry_topics: route.topics.iter().map(of_source).collect(),
            last_report,
            report_in_flight: None,
            warned_at: MonotonicTime::LONG_AGO,
        }
    }

    pub fn state(&self) -> watch::Ref<'_, ControlState> {
        self.control.state.borrow()
    }

    /// Returns whether a command has taken effect, which its operator waits to hear.
    pub fn sync(&self, machine: &mut Machine) -> bool {
        let obeyed_before = machine.last_obeyed_command();
        if let Some(resume) = machine.sync_control(&self.state()) {
            tracing::info!(route = self.route.name, by = resume.attribution.by, "route resumed");
        }
        machine.last_obeyed_command() != obeyed_before
    }

    pub fn publish_flood_hold(&self, plugins: String) {
        let hold = FloodRecord { attribution: self.control.attribution(), plugins };
        self.control.warn_on_failure(self.control.send(&ControlRecord::Flood(hold)));
    }

    pub fn erase_flood_hold(&self) {
        self.control.warn_on_failure(self.control.delete(ControlRecord::FLOOD_KEY));
    }

    pub fn report(&mut self, status: &Status, machine: &Machine, version: &Version, outcomes: &RecentOutcomes) {
        match self.report_in_flight.as_mut().map(FutureExt::now_or_never) {
            Some(None) => return,
            Some(Some(Err(cause))) if status.clock.monotonic - self.warned_at >= WARNING_INTERVAL => {
                self.warned_at = status.clock.monotonic;
                let topic = &self.control.topic;
                tracing::warn!(route = self.route.name, topic, %cause, "`nixie status` cannot see this instance");
            }
            _ => {}
        }
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for id in machine.assigned() {
            partitions.entry(self.route.topics[id.topic].clone()).or_default().push(id.index);
            for (topic, count) in &self.retry_topics[id.topic] {
                partitions.entry(topic.clone()).or_default().push(id.index % count);
            }
        }
        for indexes in partitions.values_mut() {
            indexes.sort_unstable();
            indexes.dedup();
        }
        let in_use = version.plugins.in_use();
        let report = InstanceReport {
            partitions,
            plugins: in_use
                .map(|(role, stage, it)| ActivePlugin { role, stage: stage.into(), plugin: it.label.to_string() })
                .collect(),
            releases: version.releases.clone(),
            refusals: version.refusals.clone(),
            shadow: version.plugins.shadow.as_ref().map(|shadow| shadow.comparison()),
            holds: status.holds.iter().map(|hold| hold.name().into()).collect(),
            troubles: status.problems.iter().take(MAX_PROBLEMS).cloned().collect(),
            needs_restart: version.configured.needs_restart.iter().take(MAX_PROBLEMS).cloned().collect(),
            stranded: if status.stuck.is_empty() { 0 } else { machine.stranded_count() },
            obeyed: machine.last_obeyed_command(),
            waiting: self.waiting(status, machine),
            limits: Some(LimitsReport {
                concurrency: status.limits.concurrency,
                rate: status.limits.rate.map(f64::round),
            }),
            calls_fail_with: outcomes.calls_fail_with().filter(|_| status.waiting.failing > 0),
            records_are_parked_with: outcomes.records_are_parked_with(),
            ..self.last_report.clone()
        };
        self.report_in_flight = None;
        // Readers judge a report's age by the wall clock.
        let is_fresh = (0..HEARTBEAT).contains(&(status.clock.wall - self.last_report.at));
        // A long list changes all the time, so it waits for the heartbeat or for other news.
        let is_long =
            |it: &InstanceReport| it.waiting.as_ref().is_some_and(|it| it.in_place.len() > MAX_IN_PLACE_AS_NEWS);
        let has_news = if is_long(&report) && is_long(&self.last_report) {
            let InstanceReport { waiting, limits, .. } = self.last_report.clone();
            InstanceReport { waiting, limits, ..report.clone() } != self.last_report
        } else {
            report != self.last_report
        };
        if has_news || !is_fresh {
            self.last_report = InstanceReport { at: status.clock.wall, ..report };
            let record = ControlRecord::Instance(Box::new(self.last_report.clone()));
            self.report_in_flight = Some(self.control.send(&record));
        }
    }

    fn waiting(&self, Status { waiting, .. }: &Status, machine: &Machine) -> Option<WaitingReport> {
        let (in_place, in_place_count) = machine.failing_in_place(MAX_IN_PLACE);
        let describe = |failing: FailingInPlace| {
            let source = &self.route.topics[failing.partition.topic];
            let read_at = match failing.copy {
                Some(copy) => {
                    format!("{}:{}:{}", self.route.copy_topic(source, copy.retry_tier), copy.partition, copy.offset)
                }
                None => format!("{source}:{}:{}", failing.partition.index, failing.record.offset),
            };
            FailingInPlaceReport {
                topic: source.clone(),
                partition: failing.partition.index,
                target: failing.target,
                read_at,
                class: failing.class,
                error_type: failing.error_type,
                attempts: failing.attempts,
                first_failure_at: failing.first_failure_at,
                due_at: failing.due_at,
                followers: failing.followers as u64,
                trace_id: self.telemetry.tracer.trace_id(&failing.record).to_string(),
            }
        };
        (!waiting.is_incomplete).then(|| WaitingReport {
            records: waiting.records as u64,
            failing: waiting.failing as u64,
            oldest_failure_at: waiting.oldest_failure_at,
            in_place: in_place.into_iter().map(describe).collect(),
            in_place_count: in_place_count as u64,
        })
    }

    /// Erases the instance's report. The acknowledgement also covers what was written before.
    pub fn leave(&self) -> DeliveryFuture {
        self.control.delete(&self.last_report.key())
    }
}
