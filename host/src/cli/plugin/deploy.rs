//! `nixie plugin deploy`, `promote` and `rollback`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Candidate;
use crate::cli::fleet::{Answer, Fleet, Wait, operator_stamp};
use crate::cli::output::{print, print_json, short_label};
use crate::clock::now;
use crate::config::ConfigDuration;
use crate::control::{ControlState, InstanceReport, Release, Stage};
use crate::fleet::{Withdrawal, new_release, percent, require_current};
use crate::record::Role;
use crate::releases::PluginOverrides;

#[derive(clap::Args)]
pub struct DeployOptions {
    #[command(flatten)]
    candidate: Candidate,
    /// Run it beside the live version and report where they disagree; it changes nothing
    #[arg(long, conflicts_with_all = ["canary", "probation"])]
    shadow: bool,
    /// Let the shadow call the route's `allow_http`, so that those calls are made twice
    #[arg(long, requires = "shadow")]
    allow_http: bool,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct PromoteOptions {
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct RollbackOptions {
    /// Withdraw this release, and not the newest
    #[arg(long, value_name = "ID")]
    release: Option<String>,
    /// Withdraw every release, so that the configured plugins serve
    #[arg(long, conflicts_with = "release")]
    configured: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Reach {
    /// Give it only this share of the keys, in percent; what it would skip is parked
    #[arg(long, value_name = "PCT", value_parser = percent, conflicts_with = "probation")]
    canary: Option<f64>,
    /// For how long the version before it takes over calls in which it traps, and it can be rolled back by itself
    #[arg(long, value_name = "TIME", default_value = "1h")]
    probation: ConfigDuration,
}

#[derive(clap::Args)]
struct Common {
    /// Whose plugin; not needed if the config has one route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    #[command(flatten)]
    wait: Wait,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn deploy(config: &Path, options: DeployOptions) -> Result<()> {
    let DeployOptions { candidate, shadow, allow_http, reach, common } = options;
    let (source, settings) = (candidate.read()?, candidate.settings()?);
    let fleet = Fleet::connect(config, common.route.as_deref()).await?;
    let stage = || if shadow { Stage::Shadow { allow_http } } else { reach.stage() };
    // Here first, so that nothing is released which would not start.
    let overrides = PluginOverrides::for_stage(stage(), settings.clone());
    let component = candidate.start(&*super::runtime()?, &fleet.route, &source, &overrides).await?.component;
    let mut release = new_release(&component, &source, settings, stage(), operator_stamp());
    // A pipeline that deploys on every run must not push the versions to roll back to off the list.
    if let Some(twin) = fleet.board().live_twin(&release).filter(|twin| fleet.control.download(twin).is_ok()) {
        return announce(&fleet, twin, "was already", &common).await;
    }
    fleet.control.upload(&mut release, &source.bytes).await?;
    enact(&fleet, Release { stage: stage(), ..release }, &common).await
}

pub async fn promote(config: &Path, PromoteOptions { reach, common }: PromoteOptions) -> Result<()> {
    let fleet = Fleet::connect(config, common.route.as_deref()).await?;
    enact(&fleet, fleet.control.promoted(reach.stage(), operator_stamp())?, &common).await
}

pub async fn rollback(config: &Path, RollbackOptions { release, configured, common }: RollbackOptions) -> Result<()> {
    let fleet = Fleet::connect(config, common.route.as_deref()).await?;
    let unnamed = if configured { Withdrawal::All } else { Withdrawal::Newest };
    let chosen = fleet.control.withdraw(release.as_deref().map_or(unnamed, Withdrawal::Of), &operator_stamp()).await?;
    let board = fleet.board();
    if !common.json {
        chosen.iter().try_for_each(|release| print(format_args!("Release {} is withdrawn.", title(release))))?;
        for role in Role::ALL.into_iter().filter(|role| configured || chosen.iter().any(|it| it.roles.contains(role))) {
            let serving = board.live_for(role).next().map(|release| format!("release {}", title(release)));
            print(format_args!("The {} is {}.", role.name(), serving.as_deref().unwrap_or("as configured")))?;
        }
    }
    let is_rid =
        |_: &ControlState, report: &InstanceReport| Ok((!chosen.iter().any(|it| report.releases.has(&it.id))).into());
    let confirmed = conclude(&fleet, &common, is_rid).await?;
    if !common.json {
        return Ok(());
    }
    let (route, withdrawn) = (&fleet.route.name, Vec::from_iter(chosen.iter().map(|release| &release.id)));
    print_json(&json!({ "route": route, "withdrawn": withdrawn, "releases": board.lineup(), "confirmed": confirmed }))
}

async fn enact(fleet: &Fleet, release: Release, common: &Common) -> Result<()> {
    for other in fleet.control.enact(&release).await?.iter().filter(|_| !common.json) {
        print(format_args!("Release {}, the {}, ends.", title(other), other.stage.name()))?;
    }
    announce(fleet, &release, "is", common).await
}

async fn announce(fleet: &Fleet, release: &Release, verb: &str, common: &Common) -> Result<()> {
    let (Release { id, roles, stage, .. }, route) = (release, &fleet.route.name);
    if !common.json {
        let roles = Vec::from_iter(roles.iter().map(|role| role.name())).join(" and ");
        print(format_args!("Release {} {verb} the {roles} of `{route}`: {stage}.", title(release)))?;
    }
    let answer = |board: &ControlState, report: &InstanceReport| {
        require_current(board, id)?;
        ensure!(
            board.lineup().gives_its_place_to(release),
            "another deployment came after it; see `nixie plugin list`"
        );
        let runs = report.releases.gives_its_place_to(release);
        Ok(report.refusals.get(id).filter(|_| !runs).map_or(runs.into(), |cause| Answer::Refused(cause.clone())))
    };
    let confirmed = conclude(fleet, common, answer).await?;
    if !common.json {
        return Ok(());
    }
    let (plugin, state) = (release.label(), stage.name());
    print_json(
        &json!({ "route": route, "release": id, "plugin": plugin, "roles": roles, "state": state, "confirmed": confirmed }),
    )
}

async fn conclude(
    fleet: &Fleet,
    common: &Common,
    answer: impl Fn(&ControlState, &InstanceReport) -> Result<Answer>,
) -> Result<Option<Vec<String>>> {
    fleet.control.tidy_or_warn().await;
    let confirmed = fleet.confirmations(&common.wait, answer).await?;
    if !common.json {
        print(Wait::summary(confirmed.as_deref()))?;
    }
    Ok(confirmed)
}

fn title(release: &Release) -> String {
    format!("{} ({})", release.id, short_label(&release.label()))
}

impl Reach {
    fn stage(&self) -> Stage {
        let live = Stage::Live { probation_until: now() + self.probation.millis() };
        self.canary.map_or(live, |percent| Stage::Canary { percent })
    }
}
