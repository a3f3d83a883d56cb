//! The records of the control topic, except a release's chunks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{InstanceReport, Release};
use crate::record::{Content, Millis};

const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ControlRecord {
    Pause(OperatorCommand),
    /// A resume ends the pause and the flood hold that came before it.
    Resume(OperatorCommand),
    Flood(FloodRecord),
    Release(Box<Release>),
    Ended(ReleaseEnd),
    Instance(Box<InstanceReport>),
    /// It ends the console sessions that the token's holder began up to then.
    #[serde(rename = "sign-out")]
    SignOut(Attribution),
}

/// An attribution says who wrote a record, and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attribution {
    pub at: Millis,
    pub by: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OperatorCommand {
    #[serde(flatten)]
    pub attribution: Attribution,
    pub reason: Option<String>,
    /// A resume may allow each instance to park this many stranded records.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub park: BTreeMap<String, usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FloodRecord {
    #[serde(flatten)]
    pub attribution: Attribution,
    /// The hold applies to the instances whose plugins have this fingerprint.
    pub plugins: String,
}

/// A release was rolled back, or gave way to another candidate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReleaseEnd {
    #[serde(flatten)]
    pub attribution: Attribution,
    pub release: String,
    pub cause: String,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    rest: T,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it has version {0}; upgrade nixie")]
    Newer(u32),
    /// The message omits serde's reason, which can quote a release's settings.
    #[error("it is not one that this nixie writes")]
    Foreign,
}

impl ControlRecord {
    pub const FLOOD_KEY: &str = "flood";

    pub fn key(&self) -> String {
        match self {
            Self::Pause(_) => "pause".into(),
            Self::Resume(_) => "resume".into(),
            Self::Flood(_) => Self::FLOOD_KEY.into(),
            Self::Release(release) => release.key(),
            Self::Ended(ending) => Self::ending_key(&ending.release),
            Self::Instance(report) => report.key(),
            Self::SignOut(attribution) => Self::sign_out_key(&attribution.by),
        }
    }

    pub fn sign_out_key(name: &str) -> String {
        format!("sign-out/{name}")
    }

    pub fn ending_key(release: &str) -> String {
        format!("ended/{release}")
    }

    pub fn encode(&self) -> Content {
        let value = serde_json::to_vec(&Versioned { version: VERSION, rest: self }).expect("plain data with text keys");
        Content::new(Some(self.key().as_bytes()), Some(&value), [])
    }

    pub(super) fn decode(key: &str, value: &[u8]) -> Result<Self, DecodeError> {
        let Versioned::<serde_json::Value> { version, rest } =
            serde_json::from_slice(value).map_err(|_| DecodeError::Foreign)?;
        if version > VERSION {
            return Err(DecodeError::Newer(version));
        }
        let is_valid = |record: &Self| match record {
            Self::Release(release) => release.is_valid(),
            _ => true,
        };
        let record = serde_json::from_value(rest).ok().filter(|record: &Self| record.key() == key && is_valid(record));
        record.ok_or(DecodeError::Foreign)
    }
}
