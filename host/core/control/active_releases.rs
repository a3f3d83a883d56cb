//! The releases that serve a route.

use serde::{Deserialize, Serialize};

use super::{Release, Stage};

/// These are the ids of the releases that serve a route. A role with none uses its configured plugin.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ActiveReleases {
    pub processor: Option<String>,
    pub classifier: Option<String>,
    pub candidate: Option<String>,
    pub candidate_stage: Option<Stage>,
}

impl ActiveReleases {
    pub fn new([processor, classifier]: [Option<&Release>; 2], candidate: Option<&Release>) -> Self {
        let id = |release: Option<&Release>| release.map(|release| release.id.clone());
        let candidate_stage = candidate.map(|release| release.stage);
        Self { processor: id(processor), classifier: id(classifier), candidate: id(candidate), candidate_stage }
    }

    pub fn has(&self, release: &str) -> bool {
        [&self.processor, &self.classifier, &self.candidate].iter().any(|id| id.as_deref() == Some(release))
    }

    /// Returns whether the release is active at its stage, and in all of its roles.
    pub fn has_at_its_stage(&self, Release { id, stage, roles, .. }: &Release) -> bool {
        match stage {
            Stage::Live { .. } => {
                roles.iter().all(|role| [&self.processor, &self.classifier][*role as usize].as_ref() == Some(id))
            }
            _ => self.candidate.as_ref() == Some(id) && self.candidate_stage == Some(*stage),
        }
    }
}
