//! `nixie status`.

use std::sync::Arc;

use anyhow::Result;

use crate::cli::choose_route;
use crate::cli::output::{age, counted, print, print_json, short_label, table};
use crate::clock::now;
use crate::config::{Config, Route};
use crate::control::{
    ActivePlugin, ControlState, LimitsReport, OperatorCommand, Problem, Release, ReleaseEnd, ShadowComparison,
};
use crate::fleet::{self, InstanceStatus, PartitionLag, RouteStatus, Waiting};
use crate::kafka::{Cluster, Settings};
use crate::record::Millis;
use crate::setup::ClusterSnapshot;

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
    let snapshot = ClusterSnapshot::take(&cluster, &config).await?;
    for (index, (name, control)) in fleet::connect(&cluster, &routes).await?.into_iter().enumerate() {
        let route = &config.routes[&name];
        let state = control.as_ref().map(|it| it.state.borrow().clone());
        let problem = state.as_ref().err().map(ToString::to_string);
        let state = state.unwrap_or_default();
        let status = RouteStatus::fetch(&cluster, &snapshot, route, &state, problem)?;
        if options.json {
            print_json(&status)?;
            continue;
        }
        if index > 0 {
            print("")?;
        }
        print_status(route, &status, &state)?;
    }
    Ok(())
}

fn print_status(config: &Route, status: &RouteStatus, state: &ControlState) -> Result<()> {
    let RouteStatus { route, group, lag, instances, .. } = status;
    print(format_args!("Route {route}, group {group}: {}, lag {lag}", counted(instances.len(), "instance")))?;
    describe_waiting(status.waiting).map_or(Ok(()), print)?;
    if let Some(problem) = &status.problem {
        print(format_args!("No instance can report: {problem}"))?;
    }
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
    print(format_args!("\n{}", table(head, instances.iter().map(|instance| row(config, instance)))))?;
    if !status.unassigned.is_empty() {
        print(format_args!("\nWith no instance:\n{}", by_topic(&status.unassigned)))?;
    }
    for InstanceStatus { id, troubles, refusals, .. } in instances {
        // The pause has been printed above.
        for Problem { problem, record, cause } in troubles.iter().filter(|it| it.problem != Problem::PAUSED) {
            let record = record.as_ref().map(|record| format!(" at {record}")).unwrap_or_default();
            print(format_args!("\n{id}: {problem}{record}\n  {cause}"))?;
        }
        for (release, cause) in *refusals {
            print(format_args!("\n{id}: release {release} is refused\n  {cause}"))?;
        }
    }
    status.shadow.iter().try_for_each(print_comparison)
}

fn describe_waiting(waiting: Option<Waiting>) -> Option<String> {
    let Some(Waiting { records, failing, oldest_failure_at }) = waiting else {
        return Some("How many records wait is not known yet; run `nixie retry list` to find them".into());
    };
    let failing = failing.map(|failing| format!(", {failing} of them failing")).unwrap_or_default();
    let oldest = oldest_failure_at.map(|at| format!(", the oldest for {}", age(at))).unwrap_or_default();
    (records > 0)
        .then(|| format!("Waiting: {}{failing}{oldest}; see `nixie retry list`", counted(records as usize, "record")))
}

fn row(route: &Route, instance: &InstanceStatus) -> [String; 6] {
    let hold = |hold: &String| match hold.as_str() {
        "breaker" => "breaker open".into(),
        "broken_deploy" => "broken deploy".into(),
        "flood" => "flood hold".into(),
        _ => hold.clone(),
    };
    let mut states = Vec::from_iter(instance.holds.iter().map(hold));
    states.extend(instance.troubles.iter().any(|trouble| trouble.record.is_some()).then(|| "blocked".into()));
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
        instance.lag.to_string(),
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
        None => state.active_releases().has(&release.id).then(|| format!("{title}: {}", release.stage)),
    }
}

pub fn print_comparison(comparison: &ShadowComparison) -> Result<()> {
    let ShadowComparison { agreed, missed, disagreements } = comparison;
    let disagreed = comparison.disagreed();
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

/// Returns a line for each topic.
fn by_topic(partitions: &[PartitionLag]) -> String {
    let line = |same: &[PartitionLag]| {
        format!("{} {}", same[0].topic, Vec::from_iter(same.iter().map(|it| it.partition.to_string())).join(","))
    };
    Vec::from_iter(partitions.chunk_by(|one, next| one.topic == next.topic).map(line)).join("\n")
}
