//! How a route is doing, on all its instances.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::lag::{self, PartitionLag};
use crate::clock::now;
use crate::config::Route;
use crate::control::{
    ActivePlugin, ActiveReleases, ControlState, InstanceReport, OperatorCommand, Problem, ShadowComparison,
};
use crate::kafka::Cluster;
use crate::record::Millis;
use crate::setup::ClusterSnapshot;

#[derive(Serialize)]
pub struct RouteStatus<'a> {
    pub route: &'a str,
    pub group: &'a str,
    pub lag: i64,
    pub paused: Option<&'a OperatorCommand>,
    pub instances: Vec<InstanceStatus<'a>>,
    /// No live instance reports these partitions.
    pub unassigned: Vec<PartitionLag>,
    /// This many members of the group send no report.
    pub silent_members: usize,
    pub shadow: Option<ShadowComparison>,
    /// The problem says why no instance can report.
    pub problem: Option<String>,
    /// This has the lag of every partition, assigned or not.
    #[serde(skip)]
    pub lags: Vec<PartitionLag>,
}

#[derive(Serialize)]
pub struct InstanceStatus<'a> {
    pub id: &'a str,
    pub version: &'a str,
    pub started_at: Millis,
    pub reported_at: Millis,
    pub lag: i64,
    pub partitions: Vec<PartitionLag>,
    pub plugins: &'a [ActivePlugin],
    pub releases: &'a ActiveReleases,
    pub refusals: &'a BTreeMap<String, String>,
    pub holds: &'a [String],
    pub troubles: &'a [Problem],
}

impl<'a> RouteStatus<'a> {
    /// Asks Kafka, and blocks. `problem` is why the route has no control topic.
    pub fn fetch(
        cluster: &Cluster,
        snapshot: &ClusterSnapshot,
        route: &'a Route,
        state: &'a ControlState,
        problem: Option<String>,
    ) -> Result<Self> {
        let lags = lag::of(cluster, snapshot, route)?;
        let members = cluster.members(route.group())?.len();
        Ok(Self::new(route, state, lags, members, problem))
    }

    pub fn new(
        route: &'a Route,
        state: &'a ControlState,
        lags: Vec<PartitionLag>,
        members: usize,
        problem: Option<String>,
    ) -> Self {
        let has = |report: &InstanceReport, at: &PartitionLag| {
            report.partitions.get(&at.topic).is_some_and(|it| it.contains(&at.partition))
        };
        let reports = Vec::from_iter(state.live_reports(now()));
        let instance = |&report: &&'a InstanceReport| {
            let partitions = Vec::from_iter(lags.iter().filter(|lag| has(report, lag)).cloned());
            InstanceStatus {
                id: &report.id,
                version: &report.nixie,
                started_at: report.started_at,
                reported_at: report.at,
                lag: total(&partitions),
                partitions,
                plugins: &report.plugins,
                releases: &report.releases,
                refusals: &report.refusals,
                holds: &report.holds,
                troubles: &report.troubles,
            }
        };
        Self {
            route: &route.name,
            group: route.group(),
            lag: total(&lags),
            paused: state.pause(),
            instances: reports.iter().map(instance).collect(),
            unassigned: lags.iter().filter(|lag| !reports.iter().any(|report| has(report, lag))).cloned().collect(),
            silent_members: members.saturating_sub(reports.len()),
            shadow: state.comparison(now()),
            problem,
            lags,
        }
    }
}

fn total(lags: &[PartitionLag]) -> i64 {
    lags.iter().map(|lag| lag.lag).sum()
}
