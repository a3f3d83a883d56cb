//! How a route is doing, on all its instances.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::lag::{self, Lag};
use crate::clock::now;
use crate::config::Route;
use crate::control::{ActiveReleases, Comparison, ControlState, InUse, InstanceReport, OperatorCommand, Problem};
use crate::kafka::Cluster;
use crate::record::Millis;
use crate::setup::ClusterSnapshot;

#[derive(Serialize)]
pub struct RouteStatus<'a> {
    pub route: &'a str,
    pub group: &'a str,
    pub lag: i64,
    pub paused: Option<&'a OperatorCommand>,
    pub instances: Vec<Instance<'a>>,
    /// The partitions that no live instance reports.
    pub unassigned: Vec<Lag>,
    /// Members of the group beyond those that report.
    pub silent_members: usize,
    pub shadow: Option<Comparison>,
    /// Why no instance can report.
    pub problem: Option<String>,
    /// Of every partition.
    #[serde(skip)]
    pub lags: Vec<Lag>,
}

#[derive(Serialize)]
pub struct Instance<'a> {
    pub id: &'a str,
    pub version: &'a str,
    pub started_at: Millis,
    pub reported_at: Millis,
    pub lag: i64,
    pub partitions: Vec<Lag>,
    pub plugins: &'a [InUse],
    pub releases: &'a ActiveReleases,
    pub refusals: &'a BTreeMap<String, String>,
    pub holds: &'a [String],
    pub troubles: &'a [Problem],
}

impl<'a> RouteStatus<'a> {
    /// Blocks. `problem` is why the route has no control topic.
    pub fn ask(
        cluster: &Cluster,
        survey: &ClusterSnapshot,
        route: &'a Route,
        board: &'a ControlState,
        problem: Option<String>,
    ) -> Result<Self> {
        let (lags, members) = (lag::of(cluster, survey, route)?, cluster.members(route.group())?.len());
        Ok(Self::new(route, board, lags, members, problem))
    }

    pub fn new(
        route: &'a Route,
        board: &'a ControlState,
        lags: Vec<Lag>,
        members: usize,
        problem: Option<String>,
    ) -> Self {
        let has = |report: &InstanceReport, at: &Lag| {
            report.partitions.get(&at.topic).is_some_and(|it| it.contains(&at.partition))
        };
        let reports = Vec::from_iter(board.live_reports(now()));
        let instance = |&report: &&'a InstanceReport| {
            let partitions = Vec::from_iter(lags.iter().filter(|lag| has(report, lag)).cloned());
            Instance {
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
            paused: board.pause(),
            instances: reports.iter().map(instance).collect(),
            unassigned: lags.iter().filter(|lag| !reports.iter().any(|report| has(report, lag))).cloned().collect(),
            silent_members: members.saturating_sub(reports.len()),
            shadow: board.comparison(now()),
            problem,
            lags,
        }
    }
}

fn total(lags: &[Lag]) -> i64 {
    lags.iter().map(|lag| lag.lag).sum()
}
