//! `nixie pause` and `nixie resume`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Fleet, Wait, advise};
use crate::cli::output::{counted, print, print_json};
use crate::fleet::{CommandReason, CommandReceipt, has_deploy_hold};

#[derive(clap::Args)]
pub struct PauseOptions {
    #[command(flatten)]
    common: CommonOptions,
}

#[derive(clap::Args)]
pub struct ResumeOptions {
    #[command(flatten)]
    common: CommonOptions,
    /// Also park up to N records that keep failing in place
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    park: Option<u32>,
}

#[derive(clap::Args)]
struct CommonOptions {
    /// The route's name in the config
    #[arg(required_unless_present = "flagged")]
    route: Option<String>,
    /// This is the route as a flag, which is how the other commands take it.
    #[arg(long = "route", hide = true, conflicts_with = "route")]
    flagged: Option<String>,
    /// Why, for the audit and for those who read `nixie status`
    #[arg(long, value_name = "TEXT")]
    reason: Option<CommandReason>,
    #[command(flatten)]
    wait: Wait,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn pause(config: &Path, PauseOptions { common }: PauseOptions) -> Result<()> {
    let fleet = common.connect(config).await?;
    let receipt = fleet.operator(common.reason.clone()).pause().await.map_err(advise)?;
    let headline = format!("`{0}` is paused until `nixie resume {0}`, also across restarts.", fleet.route.name);
    common.report(&fleet, receipt, true, &headline).await
}

pub async fn resume(config: &Path, ResumeOptions { common, park }: ResumeOptions) -> Result<()> {
    let fleet = common.connect(config).await?;
    let route = &fleet.route.name;
    let before = fleet.state();
    let park = park.unwrap_or(0) as usize;
    let receipt = fleet.operator(common.reason.clone()).resume(park).await.map_err(advise)?;
    let has_deploy_hold = has_deploy_hold(&before);
    let headline = match (park, before.pause().is_some() || before.flood().is_some()) {
        (0, _) if has_deploy_hold && before.pause().is_some() => format!(
            "`{route}` is resumed. It is still held for a broken deploy; a second `resume` dead-letters the failing records."
        ),
        (0, _) if has_deploy_hold => {
            format!("`{route}` is resumed. The records that keep failing now become dead letters.")
        }
        (0, true) => format!("`{route}` is resumed."),
        (0, false) => format!("`{route}` was not paused or held."),
        _ => format!("`{route}` is resumed, and parks up to {} on the next failure.", counted(park, "record")),
    };
    common.report(&fleet, receipt, false, &headline).await
}

impl CommonOptions {
    async fn connect(&self, config: &Path) -> Result<Fleet> {
        Fleet::connect(config, self.route.as_deref().or(self.flagged.as_deref())).await
    }

    /// Prints the result, after waiting for the instances if `--wait` asks for that.
    async fn report(&self, fleet: &Fleet, receipt: CommandReceipt, is_pause: bool, headline: &str) -> Result<()> {
        if !self.json {
            print(headline)?;
        }
        let confirmed = fleet.confirmations(&self.wait, |state, report| {
            let is_overruled = state.pause().is_some() != is_pause;
            ensure!(!is_overruled, "somebody else has reversed it since; see `nixie status`");
            Ok((report.obeyed >= Some(receipt.offset)).into())
        });
        let confirmed = confirmed.await?;
        if self.json {
            return print_json(
                &json!({ "route": fleet.route.name, "paused": receipt.is_paused, "confirmed": confirmed }),
            );
        }
        print(Wait::summary(confirmed.as_deref()))
    }
}
