//! How a route is doing, on all its instances.

use std::collections::BTreeMap;

use serde::Serialize;

use super::health::Health;
use super::lag::{PartitionLag, RouteLag};
use crate::config::Route;
use crate::control::{
    ActivePlugin, ActiveReleases, ControlState, InstanceReport, LimitsReport, OperatorCommand, Problem,
    ShadowComparison,
};
use crate::record::Millis;

#[derive(Serialize)]
pub struct RouteStatus<'a> {
    pub route: &'a str,
    pub group: &'a str,
    pub health: Health,
    /// `None` if a source is missing, or Kafka does not answer.
    pub lag: Option<i64>,
    /// This says why Kafka has not told the lag.
    pub lag_problem: Option<String>,
    /// This much of the lag is behind open transactions.
    pub lag_behind_transactions: Option<i64>,
    /// `None` if that is not known for some partition.
    pub waiting: Option<Waiting>,
    pub paused: Option<&'a OperatorCommand>,
    pub instances: Vec<InstanceStatus<'a>>,
    /// No live instance reports these partitions.
    pub unassigned: Vec<PartitionLag>,
    /// This many members of the group send no report.
    pub silent_members: usize,
    pub shadow: Option<ShadowComparison>,
    /// The problem says why no instance can report.
    pub problem: Option<String>,
    /// These are seen in Kafka, whether or not an instance runs.
    pub troubles: Vec<Problem>,
}

#[derive(Serialize)]
pub struct InstanceStatus<'a> {
    pub id: &'a str,
    pub version: &'a str,
    pub started_at: Millis,
    pub reported_at: Millis,
    pub lag: Option<i64>,
    pub partitions: Vec<PartitionLag>,
    pub plugins: &'a [ActivePlugin],
    pub releases: &'a ActiveReleases,
    pub refusals: &'a BTreeMap<String, String>,
    pub holds: &'a [String],
    pub troubles: &'a [Problem],
    pub needs_restart: &'a [String],
    pub waiting: Option<Waiting>,
    pub limits: Option<LimitsReport>,
    #[serde(skip)]
    pub(super) calls_fail_with: Option<&'a str>,
    #[serde(skip)]
    pub(super) records_are_parked_with: Option<&'a str>,
}

/// The records that have failed and will be retried, with those behind them.
#[derive(Clone, Copy, Serialize)]
pub struct Waiting {
    pub records: u64,
    /// Only a running instance tells how many of them have failed themselves, and since when.
    pub failing: Option<u64>,
    pub oldest_failure_at: Option<Millis>,
}

impl Waiting {
    const NONE: Self = Self { records: 0, failing: Some(0), oldest_failure_at: None };

    fn of_report(report: &InstanceReport) -> Option<Self> {
        let waiting = report.waiting.as_ref()?;
        Some(Self {
            records: waiting.records,
            failing: Some(waiting.failing),
            oldest_failure_at: waiting.oldest_failure_at,
        })
    }

    fn of_commit(records: u64) -> Self {
        Self { records, failing: (records == 0).then_some(0), oldest_failure_at: None }
    }

    fn add(self, other: Self) -> Self {
        Self {
            records: self.records.saturating_add(other.records),
            failing: self.failing.zip(other.failing).map(|(one, other)| one.saturating_add(other)),
            oldest_failure_at: self.oldest_failure_at.into_iter().chain(other.oldest_failure_at).min(),
        }
    }
}

impl<'a> RouteStatus<'a> {
    /// `problem` is why the route has no control topic. The instances are those that reported as of `known_at`.
    pub fn new(
        route: &'a Route,
        state: &'a ControlState,
        lag: Result<RouteLag, String>,
        problem: Option<String>,
        known_at: Millis,
    ) -> Self {
        let (lag_problem, lag) = (lag.as_ref().err().cloned(), lag.ok());
        let members = lag.as_ref().map_or(0, |lag| lag.members);
        let has = |report: &InstanceReport, at: &PartitionLag| {
            report.partitions.get(&at.topic).is_some_and(|it| it.contains(&at.partition))
        };
        let reports = Vec::from_iter(state.live_reports(known_at));
        let whole = lag.as_ref().filter(|lag| !lag.lacks_source);
        let (total_lag, lag_behind_transactions) =
            whole.map(|lag| (total(&lag.partitions), lag.behind_transactions)).unzip();
        let waiting = whole.and_then(|lag| {
            let is_reported = |topic: &String, partition| {
                reports.iter().any(|report| report.partitions.get(topic).is_some_and(|it| it.contains(partition)))
            };
            let unreported = lag.waiting.iter().filter(|(topic, partition, _)| !is_reported(topic, partition));
            let by_commits = unreported.map(|(.., count)| count.map(Waiting::of_commit));
            let mut parts = reports.iter().map(|report| Waiting::of_report(report)).chain(by_commits);
            parts.try_fold(Waiting::NONE, |sum, part| Some(sum.add(part?)))
        });
        let (lags, troubles) = lag.map(|lag| (lag.partitions, lag.problems)).unwrap_or_default();
        let instance = |&report: &&'a InstanceReport| {
            let partitions = Vec::from_iter(lags.iter().filter(|lag| has(report, lag)).cloned());
            InstanceStatus {
                id: &report.id,
                version: &report.nixie,
                started_at: report.started_at,
                reported_at: report.at,
                lag: lag_problem.is_none().then(|| total(&partitions)),
                partitions,
                plugins: &report.plugins,
                releases: &report.releases,
                refusals: &report.refusals,
                holds: &report.holds,
                troubles: &report.troubles,
                needs_restart: &report.needs_restart,
                waiting: Waiting::of_report(report),
                limits: report.limits,
                calls_fail_with: report.calls_fail_with.as_deref(),
                records_are_parked_with: report.records_are_parked_with.as_deref(),
            }
        };
        let status = Self {
            route: &route.name,
            group: route.group(),
            health: Health::default(),
            lag: total_lag,
            lag_behind_transactions,
            waiting,
            paused: state.pause(),
            instances: reports.iter().map(instance).collect(),
            unassigned: lags.iter().filter(|lag| !reports.iter().any(|report| has(report, lag))).cloned().collect(),
            silent_members: members.saturating_sub(reports.len()),
            shadow: state.comparison(known_at),
            problem,
            troubles,
            lag_problem,
        };
        Self { health: Health::of(route, &status), ..status }
    }
}

fn total(lags: &[PartitionLag]) -> i64 {
    lags.iter().map(|lag| lag.lag).sum()
}
