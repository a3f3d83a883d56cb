//! What an operator does to a route: pause, resume, deploy, promote and roll back. The command line and the API both
//! call this, and each adds its own advice to the errors.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::OnceLock;

use super::{ControlTopic, Rollout};
use crate::clock::now;
use crate::control::{
    Attribution, ControlRecord, ControlState, Deployment, OperatorCommand, Release, ReleaseEnd, Stage,
};
use crate::letter::{AuditAction, AuditEvent};

const MAX_REASON_BYTES: usize = 1024;

/// This writes one operator's commands to one route's control topic, and audits them.
pub struct RouteOperator<'a> {
    route: &'a str,
    control: &'a ControlTopic,
    name: String,
    reason: Option<String>,
    /// This says why a command that has taken effect is not in the audit.
    pub audit_problem: OnceLock<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error("no record of `{route}` keeps failing in place, so there is none to park")]
    NothingToPark { route: String },
    #[error("the route has no shadow and no canary")]
    NoCandidate,
    #[error("the shadow or canary is now {current}")]
    CandidateChanged { current: String },
    #[error("release {} by {} has replaced release {replaced}", .current.id, .current.attribution.by)]
    AmbiguousPromotion { current: Box<Release>, replaced: String },
    #[error("the newest release, {withdrawn}, is withdrawn already, and release {next} has other roles")]
    AmbiguousRollback { withdrawn: String, next: String },
    #[error("the route has no release to roll back; its configured plugins serve")]
    NothingToRollBack,
    #[error("no release `{id}` serves or stands by")]
    NoSuchRelease { id: String },
    #[error("release {} has been withdrawn by {}: {}", .0.release, .0.attribution.by, .0.cause)]
    Withdrawn(ReleaseEnd),
    #[error("{0:#}")]
    Kafka(anyhow::Error),
}

type Result<T, E = OperatorError> = std::result::Result<T, E>;

/// A reason says why a command was given. It is neither blank nor too long.
#[derive(Clone)]
pub struct CommandReason(String);

/// A receipt describes a pause or a resume that is on the control topic.
pub struct CommandReceipt {
    pub offset: i64,
    /// This is read after the write, so it reflects a later command of somebody else.
    pub is_paused: bool,
}

/// An activation is a release at its new stage, with the shadows and canaries that it has ended.
pub struct Activation {
    pub release: Release,
    pub replaced: Vec<Release>,
}

#[derive(Clone, Copy)]
pub enum RollbackTarget<'a> {
    Newest,
    Release(&'a str),
    /// Every release is withdrawn, so that the configured plugins serve.
    All,
}

impl<'a> RouteOperator<'a> {
    pub fn new(route: &'a str, control: &'a ControlTopic, name: String, reason: Option<CommandReason>) -> Self {
        Self { route, control, name, reason: reason.map(|reason| reason.0), audit_problem: OnceLock::new() }
    }

    fn attribution(&self) -> Attribution {
        Attribution { at: now(), by: self.name.clone() }
    }

    pub fn deployment(&self, commit: Option<String>) -> Deployment {
        let reason = self.reason.as_deref().map(|reason| self.control.audit.masked(reason));
        Deployment { by: self.name.clone(), reason, commit }
    }

    /// Pauses the route. Without a reason, a route that is paused already keeps the reason that it has.
    pub async fn pause(&self) -> Result<CommandReceipt> {
        let reason = self.reason.clone().or_else(|| self.control.state.borrow().pause()?.reason.clone());
        let command = OperatorCommand { attribution: self.attribution(), reason, park: BTreeMap::new() };
        self.send_command(ControlRecord::Pause(command), AuditAction::Pause).await
    }

    /// Ends a pause and a flood hold, and lets the instances park up to `park` records that keep failing in place.
    pub async fn resume(&self, park: usize) -> Result<CommandReceipt> {
        let stranded = stranded_by_instance(&self.control.state.borrow());
        if park > 0 && stranded.is_empty() {
            return Err(OperatorError::NothingToPark { route: self.route.into() });
        }
        let reason = self.reason.clone();
        let command = OperatorCommand { attribution: self.attribution(), reason, park: park_quotas(park, &stranded) };
        self.send_command(ControlRecord::Resume(command), AuditAction::Resume).await
    }

    /// Gives an uploaded release its stage, and ends the shadows and canaries that it replaces.
    pub async fn activate(&self, release: Release) -> Result<Activation> {
        let activation = self.write_stage(release, AuditAction::Deploy).await?;
        self.collect_garbage().await;
        Ok(activation)
    }

    async fn write_stage(&self, release: Release, action: AuditAction) -> Result<Activation> {
        self.write(ControlRecord::Release(Box::new(release.clone()))).await?;
        self.audit(action, Some(&release)).await;
        let state = self.control.state.borrow().clone();
        require_not_withdrawn(&state, &release.id)?;

        let shares_a_role = |other: &Release| other.roles.iter().any(|role| release.roles.contains(role));
        // Only older releases are ended, so that the later of two racing deployments stays.
        let older = Vec::from_iter(state.current().skip_while(|other| other.id != release.id).skip(1));
        let mut replaced = Vec::new();
        for other in older {
            if other.is_candidate() && (release.is_candidate() || shares_a_role(other)) {
                self.end(other, &release.attribution, replacement_cause(&release)).await?;
                replaced.push(other.clone());
            }
        }
        Ok(Activation { release, replaced })
    }

    /// Promotes the shadow or the canary. With `expected`, it refuses one that was deployed since the caller looked.
    pub async fn promote(&self, expected: Option<&str>, rollout: Rollout) -> Result<Activation> {
        let state = self.control.state.borrow().clone();
        let candidate = state.candidates().next().cloned().ok_or(OperatorError::NoCandidate)?;
        if expected.is_none()
            && candidate.attribution.by != self.name
            && let Some(replaced) = replaced_by(&state, &candidate).or_else(|| ended_by_another(&state, &self.name))
        {
            return Err(OperatorError::AmbiguousPromotion {
                replaced: replaced.id.clone(),
                current: Box::new(candidate),
            });
        }
        if expected.is_some_and(|id| id != candidate.id) {
            return Err(OperatorError::CandidateChanged { current: candidate.id });
        }
        let stage = rollout.stage();
        let release = Release { attribution: self.attribution(), stage, ..candidate };
        let activation = self.write_stage(release, AuditAction::Promote).await?;
        let release = &activation.release.id;
        tracing::info!(route = self.route, release, operator = self.name, %stage, "release promoted");
        self.collect_garbage().await;
        Ok(activation)
    }

    /// Returns the releases that it has withdrawn, newest first.
    pub async fn rollback(&self, target: RollbackTarget<'_>) -> Result<Vec<Release>> {
        let state = self.control.state.borrow().clone();
        let mut withdrawn = Vec::from_iter(state.current().cloned());
        match target {
            RollbackTarget::Newest => withdrawn.truncate(1),
            RollbackTarget::Release(id) => withdrawn.retain(|release| release.id == id),
            RollbackTarget::All => {}
        }
        match (target, withdrawn.is_empty()) {
            (RollbackTarget::Newest, true) => return Err(OperatorError::NothingToRollBack),
            (RollbackTarget::Release(id), true) => return Err(OperatorError::NoSuchRelease { id: id.into() }),
            (RollbackTarget::Newest, false) => require_same_roles_as_newest(&state, &withdrawn[0])?,
            _ => {}
        }
        let attribution = self.attribution();
        // The oldest ends first, so that none of them gets to serve on the way.
        for release in withdrawn.iter().rev() {
            self.end(release, &attribution, "rolled back".into()).await?;
            tracing::info!(route = self.route, release = release.id, operator = self.name, "release withdrawn");
        }
        for release in &withdrawn {
            self.audit(AuditAction::Rollback, Some(release)).await;
        }
        self.collect_garbage().await;
        Ok(withdrawn)
    }

    /// A failure is only logged, since the change before it has taken effect.
    pub async fn collect_garbage(&self) {
        if let Err(error) = self.control.collect_garbage().await {
            tracing::warn!(cause = format!("{error:#}"), "old chunks stay until the next deployment or start");
        }
    }

    async fn send_command(&self, command: ControlRecord, action: AuditAction) -> Result<CommandReceipt> {
        let offset = self.write(command).await?;
        self.audit(action, None).await;
        Ok(CommandReceipt { offset, is_paused: self.control.state.borrow().pause().is_some() })
    }

    /// The command comes first, since a pause or a rollback must work while the audit topic does not.
    async fn audit(&self, action: AuditAction, release: Option<&Release>) {
        let ControlTopic { audit, producer, .. } = self.control;
        let event = AuditEvent {
            release: release.map(|release| release.id.clone()),
            plugin: release.map(Release::label),
            stage: release.map(|release| release.stage.to_string()),
            commit: release.and_then(|release| release.deployed.as_ref()?.commit.clone()),
            ..audit.event(action, &self.name, self.reason.as_deref())
        };
        if let Err(error) = audit.write(producer, &event).await {
            let cause = self.audit_problem.get_or_init(|| format!("{error:#}"));
            tracing::warn!(route = self.route, action = action.name(), cause, "it is done, but is not in the audit");
        }
    }

    async fn end(&self, release: &Release, attribution: &Attribution, cause: String) -> Result<()> {
        let end = ReleaseEnd { attribution: attribution.clone(), release: release.id.clone(), cause };
        self.write(ControlRecord::Ended(end)).await.map(drop)
    }

    async fn write(&self, record: ControlRecord) -> Result<i64> {
        self.control.write(&record).await.map_err(OperatorError::Kafka)
    }
}

impl FromStr for CommandReason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = !text.trim().is_empty() && text.len() <= MAX_REASON_BYTES;
        is_valid.then(|| Self(text.into())).ok_or(format!("write 1 to {MAX_REASON_BYTES} bytes"))
    }
}

pub fn require_not_withdrawn(state: &ControlState, id: &str) -> Result<()> {
    state.ending(id).map_or(Ok(()), |end| Err(OperatorError::Withdrawn(end.clone())))
}

fn replacement_cause(release: &Release) -> String {
    format!("replaced with {}", release.id)
}

/// Returns the shadow or canary that `candidate` has ended, which an operator may still think is running.
fn replaced_by<'a>(state: &'a ControlState, candidate: &Release) -> Option<&'a Release> {
    let was_replaced = |release: &&Release| {
        release.attribution.by != candidate.attribution.by
            && state.ending(&release.id).is_some_and(|end| end.cause == replacement_cause(candidate))
    };
    state.releases().into_iter().find(was_replaced)
}

/// Returns the operator's last release, if it is a shadow or canary that somebody else has ended.
fn ended_by_another<'a>(state: &'a ControlState, operator: &str) -> Option<&'a Release> {
    let last = state.releases().into_iter().find(|release| release.attribution.by == operator)?;
    let is_ended = state.ending(&last.id).is_some_and(|end| end.attribution.by != operator);
    (is_ended && matches!(last.stage, Stage::Shadow { .. } | Stage::Canary { .. })).then_some(last)
}

/// A second rollback is meant to go further back in the same role, and not to take another role's release away.
fn require_same_roles_as_newest(state: &ControlState, next: &Release) -> Result<()> {
    match state.releases().into_iter().find(|release| release.stage != Stage::Uploading) {
        Some(newest) if next.roles.iter().any(|role| !newest.roles.contains(role)) => {
            Err(OperatorError::AmbiguousRollback { withdrawn: newest.id.clone(), next: next.id.clone() })
        }
        _ => Ok(()),
    }
}

fn stranded_by_instance(state: &ControlState) -> Vec<(String, usize)> {
    let reports = state.live_reports(now()).filter(|report| report.stranded > 0);
    reports.map(|report| (report.id.clone(), report.stranded)).collect()
}

/// The records that are stranded now come first. The rest is for those behind them, in equal parts.
fn park_quotas(mut left: usize, stranded: &[(String, usize)]) -> BTreeMap<String, usize> {
    let mut quotas = BTreeMap::new();
    for (instance, count) in stranded {
        quotas.insert(instance.clone(), left.min(*count));
        left = left.saturating_sub(*count);
    }
    for (index, quota) in quotas.values_mut().enumerate() {
        *quota += left / stranded.len() + usize::from(index < left % stranded.len());
    }
    quotas.retain(|_, quota| *quota > 0);
    quotas
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instances_together_park_no_more_than_was_allowed() {
        let stranded = [("a".into(), 3), ("b".into(), 1)];
        let split = |count| Vec::from_iter(park_quotas(count, &stranded).into_values());
        assert_eq!([0, 2, 4, 7].map(split), [vec![], vec![2], vec![3, 1], vec![5, 2]]);
    }
}
