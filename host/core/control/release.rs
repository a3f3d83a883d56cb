//! A component with its settings, for every instance of a route.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Attribution;
use crate::record::{Millis, Role};

/// This is enough for 256 MiB in chunks of 4 KiB.
const MAX_CHUNKS: usize = 65_536;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    #[serde(flatten)]
    pub attribution: Attribution,
    pub id: String,
    pub name: String,
    pub sha256: String,
    pub size: usize,
    pub roles: Vec<Role>,
    /// If the release has no settings, each instance takes those of its config.
    pub settings: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(flatten)]
    pub stage: Stage,
    pub chunks: ChunkLocation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed: Option<Deployment>,
}

/// Unlike a release's attribution, this stays the same when it is promoted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub by: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "lowercase")]
pub enum Stage {
    /// A release is written before its chunks, so that they can be cleaned up if the upload fails.
    Uploading,
    Shadow {
        allow_http: bool,
    },
    Canary {
        percent: f64,
    },
    Live {
        probation_until: Millis,
    },
}

/// This locates a release's component on the control topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ChunkLocation {
    pub count: usize,
    pub partition: i32,
    pub first_offset: i64,
}

impl Release {
    pub const CHUNK_PREFIX: &str = "chunk/";

    pub fn key(&self) -> String {
        format!("release/{}", self.id)
    }

    pub fn chunk_key(&self, index: usize) -> String {
        format!("{}{}/{index}", Self::CHUNK_PREFIX, self.id)
    }

    pub fn label(&self) -> String {
        format!("{}@sha256:{}", self.name, self.sha256)
    }

    pub fn is_candidate(&self) -> bool {
        matches!(self.stage, Stage::Shadow { .. } | Stage::Canary { .. })
    }

    pub fn is_on_probation(&self, now: Millis) -> bool {
        matches!(self.stage, Stage::Live { probation_until } if now < probation_until)
    }

    pub(super) fn is_valid(&self) -> bool {
        self.chunks.count <= MAX_CHUNKS && self.name.len() <= MAX_NAME_BYTES && !self.roles.is_empty()
    }
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uploading => "uploading",
            Self::Shadow { .. } => "shadow",
            Self::Canary { .. } => "canary",
            Self::Live { .. } => "live",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Canary { percent } => write!(formatter, "canary for {percent}% of keys"),
            other => formatter.write_str(other.name()),
        }
    }
}
