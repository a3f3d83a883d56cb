//! `--wait`: until every live instance has done as it was told.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::Fleet;
use crate::cli::output::counted;
use crate::clock::now;
use crate::config::ConfigDuration;
use crate::control::{ControlState, InstanceReport};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Wait {
    /// Fail unless every live instance confirms, within 2m or this time
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "2m")]
    wait: Option<ConfigDuration>,
}

pub enum Confirmation {
    Done,
    NotYet,
    Refused(String),
}

impl From<bool> for Confirmation {
    fn from(is_done: bool) -> Self {
        if is_done { Self::Done } else { Self::NotYet }
    }
}

impl Fleet {
    /// Returns the instances that have confirmed, or `None` without `--wait`. An error from `answer` ends the wait.
    pub async fn confirmations(
        &self,
        wait: &Wait,
        answer: impl Fn(&ControlState, &InstanceReport) -> Result<Confirmation>,
    ) -> Result<Option<Vec<String>>> {
        let Some(ConfigDuration(timeout)) = wait.wait else { return Ok(None) };
        let deadline = Instant::now() + timeout;
        loop {
            // The group knows of instances that cannot report.
            let members = self.cluster.members(self.route.group())?.len();
            let state = self.state();
            let mut done = Vec::new();
            let mut awaited = Vec::new();
            let mut refusals = Vec::new();
            for report in state.live_reports(now()) {
                match answer(&state, report)? {
                    Confirmation::Done => done.push(report.id.clone()),
                    Confirmation::NotYet => awaited.push(report.id.clone()),
                    Confirmation::Refused(cause) => refusals.push(format!("\n  {}: {cause}", report.id)),
                }
            }
            let reporting = done.len() + awaited.len() + refusals.len();
            ensure!(reporting + members > 0, "no instance runs, so none has confirmed; it applies to those that start");
            let is_late = Instant::now() >= deadline;
            if !refusals.is_empty() && (awaited.is_empty() || is_late) {
                let count = counted(refusals.len(), "instance");
                bail!(
                    "{count} of {reporting} refused it, and the old version goes on there; \
                     `nixie plugin rollback` withdraws it{}",
                    refusals.concat()
                );
            }
            if members > reporting {
                awaited.push(format!("{} of the group with no report", counted(members - reporting, "member")));
            }
            if awaited.is_empty() {
                return Ok(Some(done));
            }
            let awaited = awaited.join(", ");
            let timeout = humantime::format_duration(timeout);
            ensure!(!is_late, "not confirmed within {timeout} by {awaited}; it still applies, so see `nixie status`");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Wait {
    /// Returns the last line of a command's result.
    pub fn summary(confirmed: Option<&[String]>) -> String {
        confirmed.map_or(
            "This applies to every instance, even one that starts later; `nixie status` shows their progress.".into(),
            |confirmed| format!("Confirmed by every live instance: {}.", confirmed.join(", ")),
        )
    }
}
