//! `nixie plugin deploy`, `promote` and `rollback`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Candidate;
use crate::cli::fleet::{Confirmation, Fleet, Wait, advise};
use crate::cli::output::{print, print_json, short_label};
use crate::registry::Registry;

use crate::config::ConfigDuration;
use crate::control::{ControlState, InstanceReport, Release, Stage};
use crate::dlt::batch::parse_name;
use crate::fleet::{
    Activation, CommandReason, RollbackTarget, Rollout, RouteOperator, new_release, parse_percent,
    require_not_withdrawn,
};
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
    /// The commit that it was built from, for `plugin list` and the audit
    #[arg(long, value_name = "SHA", value_parser = parse_name)]
    commit: Option<String>,
    #[command(flatten)]
    rollout: RolloutOptions,
    #[command(flatten)]
    common: CommonOptions,
}

#[derive(clap::Args)]
pub struct PromoteOptions {
    /// Promote it only if it is this release
    #[arg(long, value_name = "ID")]
    release: Option<String>,
    #[command(flatten)]
    rollout: RolloutOptions,
    #[command(flatten)]
    common: CommonOptions,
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
    common: CommonOptions,
}

#[derive(clap::Args)]
struct RolloutOptions {
    /// Give it only this share of the keys, in percent; what it would skip is parked
    #[arg(long, value_name = "PCT", value_parser = parse_percent, conflicts_with = "probation")]
    canary: Option<f64>,
    /// For how long the version before it takes over calls in which it traps, and it can be rolled back by itself
    #[arg(long, value_name = "TIME", default_value = "1h")]
    probation: ConfigDuration,
}

#[derive(clap::Args)]
struct CommonOptions {
    /// Whose plugin; not needed if the config has one route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Who does it [default: USER@HOST]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    operator: Option<String>,
    /// Why, for the audit
    #[arg(long, value_name = "TEXT")]
    reason: Option<CommandReason>,
    #[command(flatten)]
    wait: Wait,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn deploy(config: &Path, options: DeployOptions) -> Result<()> {
    let DeployOptions { candidate, shadow, allow_http, commit, rollout, common } = options;
    let source = candidate.read()?;
    let settings = candidate.settings()?;
    let fleet = Fleet::connect(config, common.route.as_deref()).await?;
    let stage = || if shadow { Stage::Shadow { allow_http } } else { rollout.rollout().stage() };
    // The plugin is started here first, so that nothing is released which would not start.
    let overrides = PluginOverrides::for_stage(stage(), settings.clone());
    let component =
        candidate.start(&*super::runtime(Registry::default())?, &fleet.route, &source, &overrides).await?.component;
    let operator = common.operator(&fleet);
    let mut release = new_release(&component, &source, settings, stage(), operator.deployment(commit));
    // A pipeline that deploys on every run must not push the versions to roll back to off the list.
    if let Some(identical) =
        fleet.state().identical_live_release(&release).filter(|identical| fleet.control.download(identical).is_ok())
    {
        operator.collect_garbage().await;
        return announce(&fleet, identical, "was already", &common).await;
    }
    fleet.control.upload(&mut release, &source.bytes).await?;
    let activation = operator.activate(Release { stage: stage(), ..release }).await.map_err(advise)?;
    report_activation(&fleet, activation, &common).await
}

pub async fn promote(config: &Path, PromoteOptions { release, rollout, common }: PromoteOptions) -> Result<()> {
    let fleet = Fleet::connect(config, common.route.as_deref()).await?;
    let activation = common.operator(&fleet).promote(release.as_deref(), rollout.rollout()).await.map_err(advise)?;
    report_activation(&fleet, activation, &common).await
}

pub async fn rollback(config: &Path, RollbackOptions { release, configured, common }: RollbackOptions) -> Result<()> {
    let fleet = Fleet::connect(config, common.route.as_deref()).await?;
    let unnamed = if configured { RollbackTarget::All } else { RollbackTarget::Newest };
    let target = release.as_deref().map_or(unnamed, RollbackTarget::Release);
    let withdrawn = common.operator(&fleet).rollback(target).await.map_err(advise)?;
    let state = fleet.state();
    if !common.json {
        withdrawn.iter().try_for_each(|release| print(format_args!("Release {} is withdrawn.", title(release))))?;
        for role in
            Role::ALL.into_iter().filter(|role| configured || withdrawn.iter().any(|it| it.roles.contains(role)))
        {
            let serving = state.live_for(role).next().map(|release| format!("release {}", title(release)));
            print(format_args!("The {} is {}.", role.name(), serving.as_deref().unwrap_or("as configured")))?;
        }
    }
    let has_dropped_them = |_: &ControlState, report: &InstanceReport| {
        Ok((!withdrawn.iter().any(|it| report.releases.has(&it.id))).into())
    };
    let confirmed = await_confirmations(&fleet, &common, has_dropped_them).await?;
    if !common.json {
        return Ok(());
    }
    let route = &fleet.route.name;
    let withdrawn = Vec::from_iter(withdrawn.iter().map(|release| &release.id));
    print_json(
        &json!({ "route": route, "withdrawn": withdrawn, "releases": state.active_releases(), "confirmed": confirmed }),
    )
}

async fn report_activation(
    fleet: &Fleet,
    Activation { release, replaced }: Activation,
    common: &CommonOptions,
) -> Result<()> {
    for other in replaced.iter().filter(|_| !common.json) {
        print(format_args!("Release {}, the {}, ends.", title(other), other.stage.name()))?;
    }
    announce(fleet, &release, "is", common).await
}

async fn announce(fleet: &Fleet, release: &Release, verb: &str, common: &CommonOptions) -> Result<()> {
    let Release { id, roles, stage, .. } = release;
    let route = &fleet.route.name;
    if !common.json {
        let roles = Vec::from_iter(roles.iter().map(|role| role.name())).join(" and ");
        print(format_args!("Release {} {verb} the {roles} of `{route}`: {stage}.", title(release)))?;
    }
    let answer = |state: &ControlState, report: &InstanceReport| {
        require_not_withdrawn(state, id)?;
        ensure!(
            state.active_releases().has_at_its_stage(release),
            "another deployment came after it; see `nixie plugin list`"
        );
        let runs = report.releases.has_at_its_stage(release);
        Ok(report.refusals.get(id).filter(|_| !runs).map_or(runs.into(), |cause| Confirmation::Refused(cause.clone())))
    };
    let confirmed = await_confirmations(fleet, common, answer).await?;
    if !common.json {
        return Ok(());
    }
    let plugin = release.label();
    let state = stage.name();
    print_json(
        &json!({ "route": route, "release": id, "plugin": plugin, "roles": roles, "state": state, "confirmed": confirmed }),
    )
}

async fn await_confirmations(
    fleet: &Fleet,
    common: &CommonOptions,
    answer: impl Fn(&ControlState, &InstanceReport) -> Result<Confirmation>,
) -> Result<Option<Vec<String>>> {
    let confirmed = fleet.confirmations(&common.wait, answer).await?;
    if !common.json {
        print(Wait::summary(confirmed.as_deref()))?;
    }
    Ok(confirmed)
}

fn title(release: &Release) -> String {
    format!("{} ({})", release.id, short_label(&release.label()))
}

impl CommonOptions {
    fn operator<'a>(&self, fleet: &'a Fleet) -> RouteOperator<'a> {
        fleet.operator_named(self.operator.clone(), self.reason.clone())
    }
}

impl RolloutOptions {
    fn rollout(&self) -> Rollout {
        Rollout::new(self.canary, Some(self.probation.millis()))
    }
}
