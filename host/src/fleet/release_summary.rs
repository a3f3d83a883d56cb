//! A route's releases, as an operator sees them. Their settings are left out, since they may hold secrets.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::clock::now;
use crate::config::Route;
use crate::control::{Attribution, ControlState, Deployment, Release, ShadowComparison, Stage};
use crate::record::{Millis, Role};

#[derive(Serialize)]
pub struct ReleaseSummary<'a> {
    pub route: &'a str,
    pub release: &'a str,
    pub state: &'static str,
    /// A live release lists only the roles that no later release has taken.
    pub roles: Vec<Role>,
    pub plugin: String,
    pub size: usize,
    /// This says when the release got its state, and from whom.
    #[serde(flatten)]
    pub attribution: &'a Attribution,
    pub deployed: Option<&'a Deployment>,
    /// This many live instances run it.
    pub instances: usize,
    pub percent: Option<f64>,
    pub probation_until: Option<Millis>,
    /// The cause says why it has ended.
    pub cause: Option<&'a str>,
    pub refusals: BTreeSet<&'a str>,
    pub shadow: Option<ShadowComparison>,
}

impl<'a> ReleaseSummary<'a> {
    /// Summarises every release, newest first.
    pub fn all(route: &'a Route, control_state: &'a ControlState) -> Vec<Self> {
        control_state.releases().into_iter().map(|release| Self::new(route, control_state, release)).collect()
    }

    /// Returns `None` if the configured plugin serves.
    pub fn serving(control_state: &ControlState, role: Role) -> Option<&Release> {
        control_state.live_for(role).find(|release| !is_refused(control_state, &release.id))
    }

    fn new(route: &'a Route, control_state: &'a ControlState, release: &'a Release) -> Self {
        let id = &release.id;
        let ending = control_state.ending(&release.id);
        let now = now();
        let serves = |role: &Role| Self::serving(control_state, *role).is_some_and(|live| live.id == *id);
        let served = Vec::from_iter(release.roles.iter().copied().filter(serves));
        let state = match release.stage {
            _ if ending.is_some() => "ended",
            _ if is_refused(control_state, id) => "refused",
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
            attribution: ending.map_or(&release.attribution, |ending| &ending.attribution),
            deployed: release.deployed.as_ref(),
            instances: control_state.live_reports(now).filter(|report| report.releases.has(id)).count(),
            percent: match release.stage {
                Stage::Canary { percent } if ending.is_none() => Some(percent),
                _ => None,
            },
            probation_until: match release.stage {
                Stage::Live { probation_until } if state == "live" && now < probation_until => Some(probation_until),
                _ => None,
            },
            cause: ending.map(|ending| ending.cause.as_str()),
            refusals: control_state
                .live_reports(now)
                .filter_map(|report| Some(report.refusals.get(id)?.as_str()))
                .collect(),
            shadow: control_state.comparison(now).filter(|_| state == "shadow"),
        }
    }
}

/// Whether instances run, and none of them runs the release.
fn is_refused(control_state: &ControlState, id: &str) -> bool {
    let mut reports = control_state.live_reports(now()).peekable();
    reports.peek().is_some() && reports.all(|report| report.refusals.contains_key(id) && !report.releases.has(id))
}
