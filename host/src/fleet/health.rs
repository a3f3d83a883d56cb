//! How well a route is, and why. The console and `nixie status` both show this verdict.

use std::collections::BTreeSet;

use serde::Serialize;

use super::RouteStatus;
use crate::clock::now;
use crate::config::Route;
use crate::control::Problem;
use crate::delivery::HoldReason;
use crate::record::Millis;
use crate::words::counted;

/// Most failures that a retry cures are over by then.
const LONG_WAIT: Millis = 300_000;
/// A broken deploy opens the breaker too, and says more.
const HOLDS: [(HoldReason, &str); 3] = [
    (HoldReason::BrokenDeploy, "broken deploy"),
    (HoldReason::Breaker, "breaker open"),
    (HoldReason::Flood, "flood hold"),
];

/// The worst is first. What is not known may be worse than anything that is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Unknown,
    Critical,
    Warning,
    Ok,
}

#[derive(Default, Serialize)]
pub struct Health {
    pub level: Level,
    /// This names the state in a few words.
    pub summary: String,
    /// The worst is first.
    pub reasons: Vec<Reason>,
}

#[derive(Serialize)]
pub struct Reason {
    pub level: Level,
    #[serde(flatten)]
    pub problem: Problem,
}

impl Level {
    pub fn name(self) -> &'static str {
        ["unknown", "critical", "warning", "ok"][self as usize]
    }
}

impl Health {
    pub fn of(route: &Route, status: &RouteStatus) -> Self {
        let mut reasons = Vec::new();
        let mut add = |level, problem: &str, cause: String| {
            reasons.push(Reason { level, problem: Problem { problem: problem.into(), record: None, cause } });
        };
        of_instances(route, status, &mut add);
        of_records(status, &mut add);
        of_releases(status, &mut add);
        let troubles = status.troubles.iter().chain(status.instances.iter().flat_map(|it| it.troubles));
        let troubles = BTreeSet::from_iter(troubles.filter(|trouble| trouble.problem != Problem::PAUSED));
        reasons.splice(..0, troubles.into_iter().map(|it| Reason { level: Level::Critical, problem: it.clone() }));
        reasons.sort_by_key(|reason| reason.level);

        let level = reasons.first().map_or(Level::Ok, |reason| reason.level);
        let hold = HOLDS.into_iter().find(|(hold, _)| level == Level::Critical && has_hold(status, *hold));
        let worst = hold.map(|(_, name)| name).or(reasons.first().map(|reason| &*reason.problem.problem));
        let summary = match (status.paused, worst) {
            (Some(_), Some(worst)) if level == Level::Critical => format!("paused, {worst}"),
            (_, worst) => worst.unwrap_or("running").into(),
        };
        Self { level, summary, reasons }
    }
}

fn has_hold(status: &RouteStatus, hold: HoldReason) -> bool {
    status.instances.iter().flat_map(|instance| instance.holds).any(|name| name == hold.name())
}

fn of_instances(route: &Route, status: &RouteStatus, add: &mut impl FnMut(Level, &str, String)) {
    if let Some(cause) = &status.lag_problem {
        add(Level::Unknown, "lag is not known", cause.clone());
    }
    if let Some(pause) = status.paused {
        let reason = pause.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        add(Level::Warning, "paused", format!("by {}{reason}", pause.attribution.by));
    }
    let unread = status.unassigned.iter().filter(|partition| route.topics.contains(&partition.topic)).count();
    let silent = counted(status.silent_members, "member");
    let silent = format!("{silent} of the group: killed, cut off from Kafka, or not nixie");
    match (&status.problem, status.instances.is_empty(), status.silent_members) {
        (Some(cause), ..) => add(Level::Unknown, "no instance can report", cause.clone()),
        _ if status.lag_problem.is_some() => {}
        (_, true, 0) => add(Level::Critical, "no instance runs", "start one with `nixie run`".into()),
        (_, true, _) => add(Level::Unknown, "no instance reports", silent),
        (_, false, silent_members) => {
            if unread > 0 {
                let cause = format!(
                    "no instance that reports reads {} of the sources; if that lasts, start the instances that have stopped",
                    counted(unread, "partition")
                );
                add(Level::Critical, "partitions have no instance", cause);
            }
            if silent_members > 0 {
                add(Level::Warning, "members send no report", silent);
            }
        }
    }
    let changed = BTreeSet::from_iter(status.instances.iter().flat_map(|it| it.needs_restart).map(String::as_str));
    if !changed.is_empty() {
        add(
            Level::Warning,
            "needs a restart",
            format!("the config has changed in `{}`", Vec::from_iter(changed).join("`, `")),
        );
    }
}

fn of_records(status: &RouteStatus, add: &mut impl FnMut(Level, &str, String)) {
    let readers = Vec::from_iter(status.instances.iter().filter(|it| !it.partitions.is_empty()));
    // One instance may only have a quiet partition with some bad records.
    let mut report = |error_types: Vec<&str>, problem, cause: &str, fix: &str| {
        let (level, place) = if error_types.len() == readers.len() {
            (Level::Critical, "")
        } else {
            (Level::Warning, "on some instances, ")
        };
        error_types
            .first()
            .into_iter()
            .for_each(|it| add(level, problem, format!("{place}{cause} with `{it}`; {fix}")));
    };
    // A hold says why its records fail.
    let not_held = || readers.iter().filter(|it| it.holds.is_empty());
    let parked = not_held().filter_map(|it| it.records_are_parked_with).collect();
    let cause = "most of the latest records have become dead letters, the last";
    report(parked, "records are dead-lettered", cause, "look at those");
    let failed = not_held().filter_map(|it| it.calls_fail_with).collect();
    let cause = "none of the latest calls has succeeded, and the last failed";
    report(failed, "calls are failing", cause, "fix the service, or look at the records that wait");
    if status.waiting.and_then(|waiting| waiting.oldest_failure_at).is_some_and(|at| now() - at > LONG_WAIT) {
        let cause = "the oldest has been failing for over 5 minutes; fix its cause, or give it up";
        add(Level::Warning, "records keep failing", cause.into());
    }
}

fn of_releases(status: &RouteStatus, add: &mut impl FnMut(Level, &str, String)) {
    for (release, cause) in BTreeSet::from_iter(status.instances.iter().flat_map(|instance| instance.refusals)) {
        let cause = format!("release {release} does not run, and the version before it goes on: {cause}");
        add(Level::Warning, "release is refused", cause);
    }
}
