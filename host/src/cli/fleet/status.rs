//! `nixie status`.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::lag::{self, Lag};
use crate::cli::choose_route;
use crate::cli::output::{age, counted, print, print_json, short_label, table};
use crate::config::{Config, Route};
use crate::control::{Board, Comparison, Complaint, Ending, InUse, Lineup, Order, Release, Report};
use crate::fleet;
use crate::kafka::{Cluster, Settings};
use crate::record::Millis;
use crate::route::now;
use crate::setup::Survey;

const LATELY: Millis = 3_600_000;

#[derive(clap::Args)]
pub struct Options {
    /// Only this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Print each route as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct RouteStatus<'a> {
    route: &'a str,
    group: &'a str,
    lag: i64,
    paused: Option<&'a Order>,
    instances: Vec<Instance<'a>>,
    /// The partitions that no live instance reports.
    unassigned: Vec<Lag>,
    /// Members of the group beyond those that report.
    silent_members: usize,
    shadow: Option<Comparison>,
    /// Why no instance can report.
    problem: Option<String>,
    /// `plugin list` has them as JSON.
    #[serde(skip)]
    releases: Vec<String>,
}

#[derive(Serialize)]
struct Instance<'a> {
    id: &'a str,
    version: &'a str,
    started_at: Millis,
    reported_at: Millis,
    lag: i64,
    partitions: Vec<Lag>,
    plugins: &'a [InUse],
    releases: &'a Lineup,
    refusals: &'a BTreeMap<String, String>,
    holds: &'a [String],
    troubles: &'a [Complaint],
}

pub async fn status((config, settings): (Config, Settings), options: Options) -> Result<()> {
    let routes = match &options.route {
        Some(name) => vec![choose_route(&config, Some(name))?],
        None => config.routes.values().collect(),
    };
    let cluster = Arc::new(Cluster::new(settings)?);
    let survey = Survey::take(&cluster, &config).await?;
    for (index, (name, control)) in fleet::connect(&cluster, &routes).await?.into_iter().enumerate() {
        let (route, board) = (&config.routes[&name], control.as_ref().map(|it| it.board.borrow().clone()));
        let problem = board.as_ref().err().map(ToString::to_string);
        let (board, members) = (board.unwrap_or_default(), cluster.members(route.group())?.len());
        let status =
            RouteStatus { problem, ..RouteStatus::new(route, &board, lag::of(&cluster, &survey, route)?, members) };
        if options.json {
            print_json(&status)?;
            continue;
        }
        if index > 0 {
            print("")?;
        }
        status.print()?;
    }
    Ok(())
}

impl<'a> RouteStatus<'a> {
    fn new(route: &'a Route, board: &'a Board, lags: Vec<Lag>, members: usize) -> Self {
        let has =
            |report: &Report, at: &Lag| report.partitions.get(&at.topic).is_some_and(|it| it.contains(&at.partition));
        let reports = Vec::from_iter(board.live_reports(now()));
        let instance = |&report: &&'a Report| {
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
            problem: None,
            releases: board.releases().into_iter().filter_map(|release| news_of(board, release)).collect(),
        }
    }

    fn print(&self) -> Result<()> {
        let Self { route, group, lag, instances, .. } = self;
        print(format_args!("Route {route}, group {group}: {}, lag {lag}", counted(instances.len(), "instance")))?;
        self.problem.iter().try_for_each(|problem| print(format_args!("No instance can report: {problem}")))?;
        if let Some(Order { stamp, reason, .. }) = self.paused {
            let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            print(format_args!("Paused {} ago by {}{reason}", age(stamp.at), stamp.by))?;
        }
        self.releases.iter().try_for_each(print)?;
        if self.silent_members > 0 {
            let members = counted(self.silent_members, "member");
            print(format_args!("No report from {members} of the group: killed, cut off, or not nixie"))?;
        }
        if instances.is_empty() {
            return Ok(());
        }
        let head = ["INSTANCE", "UP", "STATE", "LAG", "PARTITIONS", "PLUGINS"];
        print(format_args!("\n{}", table(head, instances.iter().map(Instance::row))))?;
        if !self.unassigned.is_empty() {
            print(format_args!("\nWith no instance:\n{}", by_topic(&self.unassigned)))?;
        }
        for Instance { id, troubles, refusals, .. } in instances {
            // The pause has been told once.
            for Complaint { problem, record, cause } in troubles.iter().filter(|it| it.problem != Complaint::PAUSED) {
                let record = record.as_ref().map(|record| format!(" at {record}")).unwrap_or_default();
                print(format_args!("\n{id}: {problem}{record}\n  {cause}"))?;
            }
            for (release, cause) in *refusals {
                print(format_args!("\n{id}: release {release} is refused\n  {cause}"))?;
            }
        }
        self.shadow.iter().try_for_each(print_comparison)
    }
}

impl Instance<'_> {
    fn row(&self) -> [String; 6] {
        let hold = |hold: &String| match hold.as_str() {
            "breaker" => "breaker open".into(),
            "flood" => "flood hold".into(),
            _ => hold.clone(),
        };
        let mut states = Vec::from_iter(self.holds.iter().map(hold));
        states.extend(self.troubles.iter().any(|trouble| trouble.record.is_some()).then(|| "blocked".into()));
        let plugin = |InUse { role, stage, plugin }: &InUse| format!("{stage} {} {}", role.name(), short_label(plugin));
        [
            self.id.into(),
            age(self.started_at),
            if states.is_empty() { "running".into() } else { states.join("\n") },
            self.lag.to_string(),
            by_topic(&self.partitions),
            Vec::from_iter(self.plugins.iter().map(plugin)).join("\n"),
        ]
    }
}

/// If it serves, or has been withdrawn lately.
fn news_of(board: &Board, release: &Release) -> Option<String> {
    let title = format!("Release {} ({})", release.id, short_label(&release.label()));
    match board.ending(&release.id) {
        Some(Ending { stamp, cause, .. }) => (now().saturating_sub(stamp.at) < LATELY)
            .then(|| format!("{title} was withdrawn {} ago by {}: {cause}", age(stamp.at), stamp.by)),
        None => board.lineup().has(&release.id).then(|| format!("{title}: {}", release.stage)),
    }
}

pub fn print_comparison(comparison: &Comparison) -> Result<()> {
    let (Comparison { agreed, missed, disagreements }, disagreed) = (comparison, comparison.disagreed());
    print(format_args!(
        "\nThe shadow's attempts: {agreed} agreed, {disagreed} disagreed, {missed} missed while it was busy"
    ))?;
    if disagreements.is_empty() {
        return Ok(());
    }
    let rows = disagreements
        .iter()
        .map(|row| [row.live.clone(), row.shadow.clone(), row.count.to_string(), row.example.clone()]);
    print(table(["LIVE", "SHADOW", "ATTEMPTS", "FOR EXAMPLE"], rows))
}

fn total(lags: &[Lag]) -> i64 {
    lags.iter().map(|lag| lag.lag).sum()
}

/// A line for each topic.
fn by_topic(partitions: &[Lag]) -> String {
    let line = |same: &[Lag]| {
        format!("{} {}", same[0].topic, Vec::from_iter(same.iter().map(|it| it.partition.to_string())).join(","))
    };
    Vec::from_iter(partitions.chunk_by(|one, next| one.topic == next.topic).map(line)).join("\n")
}
