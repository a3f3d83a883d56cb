//! A route's releases, as an operator sees them. Their settings are left out, since they may hold secrets.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::clock::now;
use crate::config::Route;
use crate::control::{Comparison, ControlState, Release, Stage, Stamp};
use crate::record::{Millis, Role};

#[derive(Serialize)]
pub struct Listed<'a> {
    pub route: &'a str,
    pub release: &'a str,
    pub state: &'static str,
    /// Of a live one, those that no later release has taken.
    pub roles: Vec<Role>,
    pub plugin: String,
    pub size: usize,
    /// When it got its state, and from whom.
    #[serde(flatten)]
    pub stamp: &'a Stamp,
    /// How many live instances run it.
    pub instances: usize,
    pub percent: Option<f64>,
    pub probation_until: Option<Millis>,
    /// Why it has ended.
    pub cause: Option<&'a str>,
    pub refusals: BTreeSet<&'a str>,
    pub shadow: Option<Comparison>,
}

impl<'a> Listed<'a> {
    /// The newest first.
    pub fn all(route: &'a Route, board: &'a ControlState) -> Vec<Self> {
        board.releases().into_iter().map(|release| Self::new(route, board, release)).collect()
    }

    fn new(route: &'a Route, board: &'a ControlState, release: &'a Release) -> Self {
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
}
