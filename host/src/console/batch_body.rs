//! The body that asks for a dry run or a batch. It has no way to name a command.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::access::Caller;
use super::advice::describe_fix_error;
use super::backend::Backend;
use super::error::ApiError;
use super::query::Parameters;
use crate::dlt::batch::{
    BatchAction, BatchRequest, DEFAULT_MAX_REDRIVES, DryRunSnapshot, RedriveOptions, RedriveTarget, parse_name,
    parse_rate, parse_reason,
};
use crate::dlt::fix::{EnvAccess, Fix, Jq};

use crate::dlt::Filter;
use crate::letter::LetterState;
use crate::record::is_topic_name;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchBody {
    action: ActionName,
    filter: Map<String, Value>,
    to: Option<To>,
    to_topic: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    jq: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    value: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    value_base64: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    value_json: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    rate: Option<f64>,
    max_redrives: Option<u32>,
    force: Option<bool>,
    keep_going: Option<bool>,
    new_idempotency_keys: Option<bool>,
    unaudited: Option<bool>,
    reason: Option<String>,
    batch: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    snapshot: Option<DryRunSnapshot>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ActionName {
    Redrive,
    Discard,
    Quarantine,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum To {
    Source,
    Route,
}

impl BatchBody {
    /// Blocks while a jq expression compiles.
    pub fn into_request(mut self, backend: &Backend, caller: Caller) -> Result<BatchRequest, ApiError> {
        let mut filter =
            Parameters::of_object(std::mem::take(&mut self.filter))?.filter(backend, Some(LetterState::Open))?;
        require(self.to_topic.as_deref().is_none_or(is_topic_name), "`to_topic` is not a topic's name; correct it")?;
        let action = match self.action {
            ActionName::Redrive => BatchAction::Redrive(self.redrive(&filter)?),
            _ => self.closing()?,
        };
        if let Some(DryRunSnapshot { at, .. }) = self.snapshot {
            require((0..=filter.now + 3_600_000).contains(&at), "`snapshot.at` is wrong; send that of the dry run")?;
            filter.now = at;
        }
        Ok(BatchRequest {
            action,
            filter,
            batch: checked("batch", self.batch, parse_name)?,
            operator: caller.name,
            reason: checked("reason", self.reason, parse_reason)?,
            snapshot: self.snapshot,
            leaves_out_closed: true,
        })
    }

    fn redrive(&self, filter: &Filter) -> Result<RedriveOptions, ApiError> {
        let target = match (self.to, &self.to_topic) {
            (Some(To::Source), None) => RedriveTarget::Source,
            (Some(To::Route), None) => RedriveTarget::Route,
            (None, Some(topic)) => RedriveTarget::Topic(topic.clone()),
            _ => return Err(ApiError::malformed("a redrive needs one target; give `to` or `to_topic`")),
        };
        let fix = match (&self.jq, &self.value, &self.value_base64, &self.value_json) {
            (None, None, None, None) => Fix::None,
            // The process's variables hold its secrets.
            (Some(expression), None, None, None) => {
                let jq = Jq::new(expression, EnvAccess::Hidden);
                Fix::Jq(jq.map_err(|error| ApiError::malformed(describe_fix_error(&error.into())))?)
            }
            (None, Some(text), None, None) => Fix::Value(text.clone().into()),
            (None, None, None, Some(json)) => Fix::Json(json.clone()),
            (None, None, Some(text), None) => {
                let wrong = |_| ApiError::malformed("`value_base64` is not padded base64; correct it");
                Fix::Value(BASE64_STANDARD.decode(text).map_err(wrong)?)
            }
            _ => {
                return Err(ApiError::malformed(
                    "there are two fixes; keep one of `jq`, `value`, `value_base64` and `value_json`",
                ));
            }
        };
        let is_for_one = filter.ids.len() == 1 || !matches!(fix, Fix::Value(_) | Fix::Json(_));
        require(is_for_one, "a new value is for one dead letter; name it with `filter.id`, or use `jq`")?;
        Ok(RedriveOptions {
            target,
            fix,
            max_redrives: self.max_redrives.unwrap_or(DEFAULT_MAX_REDRIVES),
            rate: checked("rate", self.rate.map(|rate| rate.to_string()), parse_rate)?,
            force: self.force.unwrap_or(false),
            keep_going: self.keep_going.unwrap_or(false),
            new_idempotency_keys: self.new_idempotency_keys.unwrap_or(false),
            unaudited: self.unaudited.unwrap_or(false),
        })
    }

    fn closing(&self) -> Result<BatchAction, ApiError> {
        let of_redrive = [
            ("to", self.to.is_some()),
            ("to_topic", self.to_topic.is_some() && self.action == ActionName::Discard),
            ("jq", self.jq.is_some()),
            ("value", self.value.is_some()),
            ("value_base64", self.value_base64.is_some()),
            ("value_json", self.value_json.is_some()),
            ("rate", self.rate.is_some()),
            ("max_redrives", self.max_redrives.is_some()),
            ("force", self.force.is_some()),
            ("keep_going", self.keep_going.is_some()),
            ("new_idempotency_keys", self.new_idempotency_keys.is_some()),
            ("unaudited", self.unaudited.is_some()),
        ];
        if let Some((name, _)) = of_redrive.iter().find(|(_, is_given)| *is_given) {
            return Err(ApiError::malformed(format_args!("`{name}` is for a redrive; remove it")));
        }
        require(self.reason.is_some(), "closing dead letters needs a `reason`, for the audit; add one")?;
        Ok(if self.action == ActionName::Discard {
            BatchAction::Discard
        } else {
            BatchAction::Quarantine(self.to_topic.clone())
        })
    }
}

pub fn checked<T, E: std::fmt::Display>(
    name: &str,
    text: Option<String>,
    check: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, ApiError> {
    text.as_deref().map(check).transpose().map_err(|fix| ApiError::malformed(format_args!("`{name}`: {fix}")))
}

/// A script that has failed to get a fix, a rate or a snapshot must not act without it.
fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

fn require(holds: bool, cause: &str) -> Result<(), ApiError> {
    holds.then_some(()).ok_or_else(|| ApiError::malformed(cause))
}
