//! `nixie pause` and `nixie resume`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Fleet, Wait, operator_stamp};
use crate::cli::output::{counted, print, print_json};
use crate::clock::now;
use crate::control::{ControlRecord, OperatorCommand};

#[derive(clap::Args)]
pub struct PauseOptions {
    #[command(flatten)]
    common: Common,
    /// Why, for those who read `nixie status`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct ResumeOptions {
    #[command(flatten)]
    common: Common,
    /// Also park up to N records that keep failing in place
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    park: Option<u32>,
}

#[derive(clap::Args)]
struct Common {
    /// The route's name in the config
    #[arg(required_unless_present = "flagged")]
    route: Option<String>,
    /// As the other commands take it.
    #[arg(long = "route", hide = true, conflicts_with = "route")]
    flagged: Option<String>,
    #[command(flatten)]
    wait: Wait,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn pause(config: &Path, PauseOptions { common, reason }: PauseOptions) -> Result<()> {
    let fleet = Fleet::connect(config, common.route.as_deref().or(common.flagged.as_deref())).await?;
    let reason = reason.or_else(|| fleet.board().pause()?.reason.clone());
    let order = OperatorCommand { stamp: operator_stamp(), reason, park: BTreeMap::new() };
    let news = format!("`{0}` is paused until `nixie resume {0}`, also across restarts.", fleet.route.name);
    give(&fleet, ControlRecord::Pause(order), &news, &common).await
}

pub async fn resume(config: &Path, ResumeOptions { common, park }: ResumeOptions) -> Result<()> {
    let fleet = Fleet::connect(config, common.route.as_deref().or(common.flagged.as_deref())).await?;
    let (board, route, park) = (fleet.board(), &fleet.route.name, park.unwrap_or(0) as usize);
    let stranded = board.live_reports(now()).filter(|report| report.stranded > 0);
    let stranded: Vec<_> = stranded.map(|report| (report.id.clone(), report.stranded)).collect();
    ensure!(
        park == 0 || !stranded.is_empty(),
        "no record of `{route}` keeps failing in place, so there is none to park; leave out --park"
    );
    let news = match (park, board.pause().is_some() || board.flood().is_some()) {
        (0, true) => format!("`{route}` is resumed."),
        (0, false) => format!("`{route}` was not paused, and no flood held it."),
        _ => format!("`{route}` is resumed, and parks up to {} on the next failure.", counted(park, "record")),
    };
    give(
        &fleet,
        ControlRecord::Resume(OperatorCommand { stamp: operator_stamp(), reason: None, park: shares(park, &stranded) }),
        &news,
        &common,
    )
    .await
}

async fn give(fleet: &Fleet, order: ControlRecord, news: &str, Common { wait, json, .. }: &Common) -> Result<()> {
    let offset = fleet.control.write(&order).await?;
    if !json {
        print(news)?;
    }
    let confirmed = fleet.confirmations(wait, |board, report| {
        let is_overruled = board.pause().is_some() != matches!(order, ControlRecord::Pause(_));
        ensure!(!is_overruled, "somebody else has given the opposite order since; see `nixie status`");
        Ok((report.obeyed >= Some(offset)).into())
    });
    let confirmed = confirmed.await?;
    if *json {
        return print_json(
            &json!({ "route": fleet.route.name, "paused": matches!(order, ControlRecord::Pause(_)), "confirmed": confirmed }),
        );
    }
    print(Wait::summary(confirmed.as_deref()))
}

/// The records that are stranded now come first. The rest is for those behind them, in equal parts.
fn shares(mut left: usize, stranded: &[(String, usize)]) -> BTreeMap<String, usize> {
    let mut shares = BTreeMap::new();
    for (instance, count) in stranded {
        shares.insert(instance.clone(), left.min(*count));
        left = left.saturating_sub(*count);
    }
    for (index, share) in shares.values_mut().enumerate() {
        *share += left / stranded.len() + usize::from(index < left % stranded.len());
    }
    shares.retain(|_, share| *share > 0);
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instances_together_park_no_more_than_was_allowed() {
        let stranded = [("a".into(), 3), ("b".into(), 1)];
        let split = |count| Vec::from_iter(shares(count, &stranded).into_values());
        assert_eq!([0, 2, 4, 7].map(split), [vec![], vec![2], vec![3, 1], vec![5, 2]]);
    }
}
