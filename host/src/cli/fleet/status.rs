//! `nixie status`.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use crate::cli::choose_route;
use crate::cli::output::{age, counted, print, print_json, short_label, table};
use crate::clock::now;
use crate::config::{Config, Route};
use crate::control::{
    ActivePlugin, ControlState, LimitsReport, OperatorCommand, Problem, Release, ReleaseEnd, ShadowComparison,
};
use crate::fleet::{self, InstanceStatus, Level, PartitionLag, Reason, RouteLag, RouteStatus, Waiting};
use crate::kafka::{Cluster, Settings};
use crate::record::Millis;

const MAX_THREADS: usize = 64;
const RECENT: Millis = 3_600_000;

#[derive(clap::Args)]
pub struct Options {
    /// Only this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Print each route as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn status((config, settings): (Config, Settings), options: Options) -> Result<()> {
    let routes = match &options.route {
        Some(name) => vec![choose_route(&config, Some(name))?],
        None => config.routes.values().collect(),
    };
    let cluster = Arc::new(Cluster::new(settings)?);
    let controls = fleet::connect(&cluster, &routes).await?;
    let states = Vec::from_iter(controls.iter().map(|(name, control)| {
        let state = control.as_ref().map(|it| it.state.borrow().clone()).unwrap_or_default();
        (&config.routes[name], state, control.as_ref().err().map(ToString::to_string))
    }));
    // Most of a route's time goes to waiting for answers.
    let threads = rayon::ThreadPoolBuilder::new().num_threads(states.len().min(MAX_THREADS)).build()?;
    let lags: Vec<_> = threads
        .install(|| states.par_iter().with_max_len(1).map(|(route, ..)| RouteLag::fetch(&cluster, route)).collect());
    for (index, (lag, (route, state, problem))) in lags.iter().zip(&states).enumerate() {
        let lag = lag.as_ref().cloned().map_err(|error| format!("{error:#}"));
        let status = RouteStatus::new(route, state, lag, problem.clone(), now());
        if options.json {
            print_json(&status)?;
            continue;
        }
        if index > 0 {
            print("")?;
        }
        print_status(route, &status, state)?;
    }
    lags.into_iter().try_for_each(|lag| lag.map(drop))
}

fn print_status(config: &Route, status: &RouteStatus, state: &ControlState) -> Result<()> {
    let RouteStatus { route, group, lag, instances, .. } = status;
    let lacks_source = status.troubles.iter().any(|trouble| trouble.problem == Problem::MISSING_SOURCE);
    let lag = match (lag, status.lag_behind_transactions) {
        (None, _) => "unknown".into(),
        (Some(lag), Some(hidden @ 1..)) => format!("{lag} ({hidden} behind an open transaction)"),
        (Some(lag), _) => lag.to_string(),
    };
    print(format_args!("Route {route}, group {group}: {}, lag {lag}", counted(instances.len(), "instance")))?;
    print(format_args!("Health: {} ({})", status.health.level.name(), status.health.summary))?;
    // Each instance's troubles are printed below.
    let is_own =
        |problem| !instances.iter().any(|it| it.troubles.contains(problem)) || status.troubles.contains(problem);
    let reasons = status.health.reasons.iter().filter(|it| it.level < Level::Warning && is_own(&it.problem));
    reasons
        .map(|Reason { problem, .. }| problem)
        .try_for_each(|trouble| print(format_args!("Trouble: {}", describe_trouble(trouble))))?;
    describe_waiting(status.waiting).filter(|_| status.lag.is_some()).map_or(Ok(()), print)?;
    if let Some(OperatorCommand { attribution, reason, .. }) = status.paused {
        let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        print(format_args!("Paused {} ago by {}{reason}", age(attribution.at), attribution.by))?;
    }
    state.releases().into_iter().filter_map(|release| describe_release(state, release)).try_for_each(print)?;
    if status.silent_members > 0 {
        let members = counted(status.silent_members, "member");
        print(format_args!("No report from {members} of the group: killed, cut off, or not nixie"))?;
    }
    if instances.is_empty() {
        return Ok(());
    }
    let head = ["INSTANCE", "UP", "STATE", "LAG", "PARTITIONS", "PLUGINS"];
    print(format_args!("\n{}", table(head, instances.iter().map(|instance| row(config, instance, lacks_source)))))?;
    if !status.unassigned.is_empty() {
        print(format_args!("\nWith no instance:\n{}", by_topic(&status.unassigned)))?;
    }
    for InstanceStatus { id, troubles, refusals, needs_restart, .. } in instances {
        // The pause and the route's own troubles have been printed above.
        for trouble in troubles.iter().filter(|it| it.problem != Problem::PAUSED && !status.troubles.contains(it)) {
            print(format_args!("\n{id}: {}", describe_trouble(trouble)))?;
        }
        if !needs_restart.is_empty() {
            print(format_args!("\n{id}: a changed config needs a restart\n  {}", needs_restart.join(", ")))?;
        }
        for (release, cause) in *refusals {
            print(format_args!("\n{id}: release {release} is refused\n  {cause}"))?;
        }
    }
    status.shadow.iter().try_for_each(print_comparison)
}

fn describe_trouble(Problem { problem, record, cause }: &Problem) -> String {
    let record = record.as_ref().map(|record| format!(" at {record}")).unwrap_or_default();
    format!("{problem}{record}\n  {cause}")
}

fn describe_waiting(waiting: Option<Waiting>) -> Option<String> {
    let Some(Waiting { records, failing, oldest_failure_at }) = waiting else {
        return Some("The number of waiting records is not known yet; run `nixie retry list` to find them".into());
    };
    let failing = failing.map(|failing| format!(", {failing} of them failing")).unwrap_or_default();
    let oldest = oldest_failure_at.map(|at| format!(", the oldest for {}", age(at))).unwrap_or_default();
    (records > 0)
        .then(|| format!("Waiting: {}{failing}{oldest}; see `nixie retry list`", counted(records as usize, "record")))
}

/// Returns the word that a trouble adds to the STATE column. The route's own holds are named from the report's `holds`.
fn state_of(trouble: &Problem) -> Option<&'static str> {
    match trouble.problem.as_str() {
        Problem::BLOCKED | Problem::WAITING_NOT_LOADED | Problem::WAITING_UNREADABLE => Some("blocked"),
        Problem::FAILS_IN_PLACE | Problem::FILLS_MAX_PENDING => Some("stuck"),
        Problem::MISSING_OFFSETS
        | Problem::WAITING_UNLOADABLE
        | Problem::WAITING_MISSING
        | Problem::TOO_MANY_WAITING => Some("held"),
        Problem::OPEN_TRANSACTION => Some("open transaction"),
        _ => None,
    }
}

fn row(route: &Route, instance: &InstanceStatus, lacks_source: bool) -> [String; 6] {
    let hold = |hold: &String| match hold.as_str() {
        "breaker" => "breaker open".into(),
        "broken_deploy" => "broken deploy".into(),
        "flood" => "flood hold".into(),
        _ => hold.clone(),
    };
    let mut states = Vec::from_iter(instance.holds.iter().map(hold));
    states.extend(BTreeSet::from_iter(instance.troubles.iter().filter_map(state_of)).into_iter().map(String::from));
    states.extend(lacks_source.then(|| "source missing".into()));
    if states.is_empty() {
        states.push("running".into());
    }
    if let Some(LimitsReport { concurrency, rate }) = instance.limits.filter(|_| instance.holds.is_empty()) {
        states.extend((concurrency < route.concurrency).then(|| format!("slowed to {concurrency} at a time")));
        let is_reduced = |rate: &f64| route.rate_limit.is_none_or(|ceiling| *rate < ceiling.round());
        states.extend(rate.filter(is_reduced).map(|rate| format!("slowed to {rate} a second")));
    }
    let plugin = |ActivePlugin { role, stage, plugin }: &ActivePlugin| {
        format!("{stage} {} {}", role.name(), short_label(plugin))
    };
    [
        instance.id.into(),
        age(instance.started_at),
        states.join("\n"),
        instance.lag.map_or("unknown".into(), |lag| lag.to_string()),
        by_topic(&instance.partitions),
        Vec::from_iter(instance.plugins.iter().map(plugin)).join("\n"),
    ]
}

/// Describes a release that serves, or was withdrawn recently.
fn describe_release(state: &ControlState, release: &Release) -> Option<String> {
    let title = format!("Release {} ({})", release.id, short_label(&release.label()));
    match state.ending(&release.id) {
        Some(ReleaseEnd { attribution, cause, .. }) => (now().saturating_sub(attribution.at) < RECENT)
            .then(|| format!("{title} was withdrawn {} ago by {}: {cause}", age(attribution.at), attribution.by)),
        None => {
            let settings = if release.settings.is_some() { "; its own settings override the config's" } else { "" };
            state.active_releases().has(&release.id).then(|| format!("{title}: {}{settings}", release.stage))
        }
    }
}

pub fn print_comparison(comparison: &ShadowComparison) -> Result<()> {
    let ShadowComparison { agreed, missed, not_compared, disagreements } = comparison;
    let denied =
        (*not_compared > 0).then(|| format!(", {not_compared} not compared because its HTTP calls are denied"));
    let disagreed = comparison.disagreed();
    print(format_args!(
        "\nThe shadow's attempts: {agreed} agreed, {disagreed} disagreed, {missed} missed while it was busy{}",
        denied.unwrap_or_default()
    ))?;
    if disagreements.is_empty() {
        return Ok(());
    }
    let rows = disagreements
        .iter()
        .map(|row| [row.live.clone(), row.shadow.clone(), row.count.to_string(), row.example.clone()]);
    print(table(["LIVE", "SHADOW", "ATTEMPTS", "FOR EXAMPLE"], rows))
}

/// Returns a line for each topic.
fn by_topic(partitions: &[PartitionLag]) -> String {
    let line = |same: &[PartitionLag]| {
        format!("{} {}", same[0].topic, Vec::from_iter(same.iter().map(|it| it.partition.to_string())).join(","))
    };
    Vec::from_iter(partitions.chunk_by(|one, next| one.topic == next.topic).map(line)).join("\n")
}
