//! `nixie plugin list`. It shows no settings, since they may hold secrets.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use crate::cli::choose_route;
use crate::cli::fleet::print_comparison;
use crate::cli::output::{age, print, print_json, short_label, table};
use crate::config::{Config, Route};
use crate::control::{Board, Comparison, Release, Stage, Stamp};
use crate::fleet;
use crate::kafka::{Cluster, Settings};
use crate::record::{Millis, Role};
use crate::route::now;

#[derive(clap::Args)]
pub struct Options {
    /// Only this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Print each release as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    route: &'a str,
    release: &'a str,
    state: &'static str,
    /// Of a live one, those that no later release has taken.
    roles: Vec<Role>,
    plugin: String,
    size: usize,
    /// When it got its state, and from whom.
    #[serde(flatten)]
    stamp: &'a Stamp,
    /// How many live instances run it.
    instances: usize,
    percent: Option<f64>,
    probation_until: Option<Millis>,
    /// Why it has ended.
    cause: Option<&'a str>,
    refusals: BTreeSet<&'a str>,
    shadow: Option<Comparison>,
}

pub async fn list((config, settings): (Config, Settings), options: Options) -> Result<()> {
    let routes = match &options.route {
        Some(name) => vec![choose_route(&config, Some(name))?],
        None => config.routes.values().collect(),
    };
    let cluster = Arc::new(Cluster::new(settings)?);
    for (index, (name, control)) in fleet::connect(&cluster, &routes).await?.into_iter().enumerate() {
        let (route, board) = (&config.routes[&name], control?.board.borrow().clone());
        let rows = Vec::from_iter(board.releases().into_iter().map(|release| Row::new(route, &board, release)));
        if options.json {
            rows.iter().try_for_each(print_json)?;
            continue;
        }
        let configured = route.plugins().map(|(role, table)| {
            let state = if board.live_for(role).next().is_some() { "standby" } else { "live" };
            ["configured", state, role.name(), &table.plugin, "", "", "", ""].map(String::from)
        });
        let head = ["RELEASE", "STATE", "ROLES", "PLUGIN", "INSTANCES", "AGE", "BY", "NOTE"];
        let table = table(head, rows.iter().map(Row::cells).chain(configured));
        print(format_args!("{}Route {name}\n{table}", if index > 0 { "\n" } else { "" }))?;
        rows.iter().filter_map(|row| row.shadow.as_ref()).try_for_each(print_comparison)?;
    }
    Ok(())
}

impl<'a> Row<'a> {
    fn new(route: &'a Route, board: &'a Board, release: &'a Release) -> Self {
        let (id, ending, now) = (&release.id, board.ending(&release.id), now());
        let serves = |role: &Role| board.live_for(*role).next().is_some_and(|live| live.id == *id);
        let served = Vec::from_iter(release.roles.iter().copied().filter(serves));
        let state = match release.stage {
            _ if ending.is_some() => "ended",
            Stage::Live { .. } if served.is_empty() => "standby",
            stage => stage.name(),
        };
        Self {
            route: &route.name,
            release: id,
            state,
            roles: if state == "live" { served } else { release.roles.clone() },
            plugin: release.label(),
            size: release.size,
            stamp: ending.map_or(&release.stamp, |ending| &ending.stamp),
            instances: board.live_reports(now).filter(|report| report.releases.has(id)).count(),
            percent: match release.stage {
                Stage::Canary { percent } if ending.is_none() => Some(percent),
                _ => None,
            },
            probation_until: match release.stage {
                Stage::Live { probation_until } if state == "live" && now < probation_until => Some(probation_until),
                _ => None,
            },
            cause: ending.map(|ending| ending.cause.as_str()),
            refusals: board.live_reports(now).filter_map(|report| Some(report.refusals.get(id)?.as_str())).collect(),
            shadow: board.comparison(now).filter(|_| state == "shadow"),
        }
    }

    fn cells(&self) -> [String; 8] {
        let refusals = self.refusals.iter().filter(|_| self.cause.is_none()).map(|cause| format!("refused: {cause}"));
        let notes = [
            self.percent.map(|percent| format!("{percent}% of keys")),
            self.probation_until.map(|_| "on probation".into()),
            self.cause.map(String::from),
        ];
        [
            self.release.into(),
            self.state.into(),
            Vec::from_iter(self.roles.iter().map(|role| role.name())).join(", "),
            short_label(&self.plugin),
            self.instances.to_string(),
            age(self.stamp.at),
            self.stamp.by.clone(),
            Vec::from_iter(notes.into_iter().flatten().chain(refusals)).join("\n"),
        ]
    }
}
