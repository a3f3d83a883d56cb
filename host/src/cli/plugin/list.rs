//! `nixie plugin list`.

use std::sync::Arc;

use anyhow::Result;

use crate::cli::choose_route;
use crate::cli::fleet::print_comparison;
use crate::cli::output::{age, excerpt, print, print_json, short_label, table};
use crate::clock::now;
use crate::config::{Config, Route};
use crate::control::{ControlState, Deployment};
use crate::fleet::{self, ReleaseSummary};
use crate::kafka::{Cluster, Settings};
use crate::record::Role;

const COMMIT_CHARS: usize = 12;
const REASON_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct Options {
    /// Only this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Print each release as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn list((config, settings): (Config, Settings), options: Options) -> Result<()> {
    let routes = match &options.route {
        Some(name) => vec![choose_route(&config, Some(name))?],
        None => config.routes.values().collect(),
    };
    let cluster = Arc::new(Cluster::new(settings)?);
    for (index, (name, control)) in fleet::connect(&cluster, &routes).await?.into_iter().enumerate() {
        let route = &config.routes[&name];
        let control_state = control?.state.borrow().clone();
        let rows = ReleaseSummary::all(route, &control_state);
        if options.json {
            rows.iter().try_for_each(print_json)?;
            continue;
        }
        let second_role = processor_classifies(route, &control_state).then_some((Role::Classifier, &route.processor));
        let configured = route.plugins().chain(second_role).map(|(role, table)| {
            let state = if ReleaseSummary::serving(&control_state, role).is_some() { "standby" } else { "live" };
            ["configured", state, role.name(), &table.plugin, "", "", "", ""].map(String::from)
        });
        let head = ["RELEASE", "STATE", "ROLES", "PLUGIN", "INSTANCES", "AGE", "BY", "NOTE"];
        let table = table(head, rows.iter().map(cells).chain(configured));
        print(format_args!("{}Route {name}\n{table}", if index > 0 { "\n" } else { "" }))?;
        rows.iter().filter_map(|row| row.shadow.as_ref()).try_for_each(print_comparison)?;
    }
    Ok(())
}

/// Whether the configured processor serves as the classifier too. Only an instance that runs it can tell.
fn processor_classifies(route: &Route, control_state: &ControlState) -> bool {
    let mut active = control_state.live_reports(now()).flat_map(|report| &report.plugins);
    route.classifier.is_none()
        && ReleaseSummary::serving(control_state, Role::Classifier).is_none()
        && active.any(|plugin| plugin.role == Role::Classifier && plugin.stage == "live")
}

fn cells(row: &ReleaseSummary) -> [String; 8] {
    let refusals = row.refusals.iter().filter(|_| row.cause.is_none()).map(|cause| format!("refused: {cause}"));
    let notes = [
        row.percent.map(|percent| format!("{percent}% of keys")),
        row.probation_until.map(|_| "on probation".into()),
        row.cause.map(String::from),
        row.deployed.and_then(|deployed| describe(deployed, &row.attribution.by)),
    ];
    [
        row.release.into(),
        row.state.into(),
        Vec::from_iter(row.roles.iter().map(|role| role.name())).join(", "),
        short_label(&row.plugin),
        row.instances.to_string(),
        age(row.attribution.at),
        row.attribution.by.clone(),
        Vec::from_iter(notes.into_iter().flatten().chain(refusals)).join("\n"),
    ]
}

/// Returns `None` if the row says it all.
fn describe(Deployment { by, reason, commit }: &Deployment, shown_operator: &str) -> Option<String> {
    let from = commit.as_ref().map(|commit| format!(" from {}", String::from_iter(commit.chars().take(COMMIT_CHARS))));
    let why = reason.as_ref().map(|reason| format!(": {}", excerpt(reason, REASON_CHARS)));
    let rest = String::from_iter(from.into_iter().chain(why));
    (by != shown_operator || !rest.is_empty()).then(|| format!("deployed by {by}{rest}"))
}
