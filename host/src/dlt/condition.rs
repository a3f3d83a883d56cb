//! A jq expression that picks dead letters by their value.

use std::sync::Once;
use std::time::{Duration, Instant};

use super::fix::{EnvAccess, Jq, JqError};
use super::{DltError, Letter, Result};
use crate::record::Content;
use crate::registry::{DecodeError, Part};

pub struct Condition {
    pub expression: String,
    jq: Jq,
    warning: Once,
    deadline: Option<Instant>,
}

impl Condition {
    pub fn new(expression: &str, env_access: EnvAccess) -> Result<Self, JqError> {
        // An error must quote the expression as it was given.
        Jq::new(expression, env_access)?;
        // Values differ in shape, so one on which the expression fails does not match.
        let jq = Jq::new(&format!("any(try ({expression}\n) catch false; .)"), env_access)?;
        Ok(Self { expression: expression.into(), jq, warning: Once::new(), deadline: None })
    }

    /// A request must not keep others waiting for long.
    pub fn within(self, timeout: Duration) -> Self {
        Self { deadline: Some(Instant::now() + timeout), ..self }
    }

    /// The expression gets the value as it is shown: masked, as JSON if it names a schema, and null for a tombstone.
    pub(super) fn is_met(&self, letter: &Letter, original: Option<&Content>) -> Result<bool> {
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(DltError::ConditionTooSlow);
        }
        let Some(record) = original else { return Ok(self.pass_over()) };
        let decoded = match letter.context.registry.decode_blocking(record, Part::Value) {
            Ok(decoded) => decoded,
            Err(DecodeError::Outage(outage)) => return Err(anyhow::Error::from(outage).into()),
            Err(_) => return Ok(self.pass_over()),
        };
        let value = decoded.as_deref().map(str::as_bytes).or(record.value()).unwrap_or(b"null");
        let masked = letter.masker(&[record]).map(|masker| masker.value(value).plain);
        match self.jq.apply(masked.as_deref().unwrap_or(value)) {
            Ok(result) => Ok(result.trim_ascii() == b"true"),
            Err(JqError::NotJson { .. }) => Ok(self.pass_over()),
            Err(error) => Err(DltError::ConditionFailed(error)),
        }
    }

    fn pass_over(&self) -> bool {
        self.warning
            .call_once(|| tracing::warn!("some values cannot be read as JSON, so the jq filter leaves them out"));
        false
    }
}
