//! Moving releases between their stages.

use anyhow::{Context, Result, bail};

use super::ControlTopic;
use crate::control::{ControlRecord, ControlState, Release, ReleaseEnd, Stage, Stamp};

#[derive(Clone, Copy)]
pub enum Withdrawal<'a> {
    Newest,
    Of(&'a str),
    /// So that the configured plugins serve.
    All,
}

impl ControlTopic {
    /// Gives a release its stage, and gives back the candidates that it has ended.
    pub async fn enact(&self, release: &Release) -> Result<Vec<Release>> {
        self.write(&ControlRecord::Release(Box::new(release.clone()))).await?;
        let shares_a_role = |other: &Release| other.roles.iter().any(|role| release.roles.contains(role));
        let (board, mut ended) = (self.board.borrow().clone(), Vec::new());
        require_current(&board, &release.id)?;
        // Only older ones: of two deployments that race, the later stays.
        let older = Vec::from_iter(board.current().skip_while(|other| other.id != release.id).skip(1));
        for other in older {
            if other.is_candidate() && (release.is_candidate() || shares_a_role(other)) {
                self.end(other, &release.stamp, format!("replaced with {}", release.id)).await?;
                ended.push(other.clone());
            }
        }
        Ok(ended)
    }

    /// The shadow or the canary at that stage, still to be enacted.
    pub fn promoted(&self, stage: Stage, stamp: Stamp) -> Result<Release> {
        let candidate = self.board.borrow().candidates().next().cloned();
        let none = "the route has no shadow and no canary; `nixie plugin list` shows its releases";
        Ok(Release { stamp, stage, ..candidate.context(none)? })
    }

    /// Gives back what it has withdrawn, the newest first.
    pub async fn withdraw(&self, withdrawal: Withdrawal<'_>, stamp: &Stamp) -> Result<Vec<Release>> {
        let mut chosen = Vec::from_iter(self.board.borrow().current().cloned());
        match withdrawal {
            Withdrawal::Newest => chosen.truncate(1),
            Withdrawal::Of(id) => chosen.retain(|release| release.id == id),
            Withdrawal::All => {}
        }
        match (withdrawal, chosen.is_empty()) {
            (Withdrawal::Newest, true) => bail!("the route has no release to roll back; its configured plugins serve"),
            (Withdrawal::Of(id), true) => {
                bail!("no release `{id}` serves or stands by; `nixie plugin list` shows those that do")
            }
            _ => {}
        }
        // The oldest first, so that none of them gets to serve on the way.
        for release in chosen.iter().rev() {
            self.end(release, stamp, "rolled back".into()).await?;
        }
        Ok(chosen)
    }

    /// After a change that has been made, whether or not this succeeds.
    pub async fn tidy_or_warn(&self) {
        if let Err(error) = self.tidy().await {
            tracing::warn!(cause = format!("{error:#}"), "old chunks stay until the next deployment or start");
        }
    }

    async fn end(&self, release: &Release, stamp: &Stamp, cause: String) -> Result<()> {
        let ending = ReleaseEnd { stamp: stamp.clone(), release: release.id.clone(), cause };
        self.write(&ControlRecord::Ended(ending)).await.map(drop)
    }
}

pub fn require_current(board: &ControlState, id: &str) -> Result<()> {
    let Some(ReleaseEnd { stamp, cause, .. }) = board.ending(id) else { return Ok(()) };
    bail!("release {id} has been withdrawn by {}: {cause}", stamp.by)
}

/// A canary's share.
pub fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|percent| (0.001..=100.0).contains(percent)).ok_or("write a number from 0.001 to 100")
}
