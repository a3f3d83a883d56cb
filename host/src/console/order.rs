//! The body that asks for a dry run or a batch. It has no way to name a command.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::access::Caller;
use super::backend::Backend;
use super::query::Parameters;
use super::refusal::Refusal;
use crate::desk::errand::{self, Deed, Errand, Redrive, USUAL_MAX_REDRIVES};
use crate::desk::fix::{Fix, Jq, Variables};
use crate::desk::plan::Target;
use crate::desk::{Filter, Snapshot};
use crate::letter::State;
use crate::record::is_topic_name;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    action: Verb,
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
    rate: Option<f64>,
    max_redrives: Option<u32>,
    force: Option<bool>,
    keep_going: Option<bool>,
    reason: Option<String>,
    batch: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    snapshot: Option<Snapshot>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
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

impl Order {
    /// Blocks while a jq expression compiles.
    pub fn errand(mut self, backend: &Backend, caller: Caller) -> Result<Errand, Refusal> {
        let mut filter = Parameters::of_object(std::mem::take(&mut self.filter))?.filter(backend, Some(State::Open))?;
        require(self.to_topic.as_deref().is_none_or(is_topic_name), "`to_topic` is not a topic's name; correct it")?;
        let deed = match self.action {
            Verb::Redrive => Deed::Redrive(self.redrive(&filter)?),
            _ => self.closing()?,
        };
        if let Some(Snapshot { at, .. }) = self.snapshot {
            require((0..=filter.now + 3_600_000).contains(&at), "`snapshot.at` is wrong; send that of the dry run")?;
            filter.now = at;
        }
        Ok(Errand {
            deed,
            filter,
            batch: checked("batch", self.batch, errand::name)?,
            operator: caller.name,
            reason: checked("reason", self.reason, errand::reason)?,
            snapshot: self.snapshot,
        })
    }

    fn redrive(&self, filter: &Filter) -> Result<Redrive, Refusal> {
        let target = match (self.to, &self.to_topic) {
            (Some(To::Source), None) => Target::Source,
            (Some(To::Route), None) => Target::Route,
            (None, Some(topic)) => Target::Topic(topic.clone()),
            _ => return Err(Refusal::malformed("a redrive needs one target; give `to` or `to_topic`")),
        };
        let fix = match (&self.jq, &self.value, &self.value_base64) {
            (None, None, None) => Fix::None,
            // The process's variables hold its secrets.
            (Some(expression), None, None) => {
                Fix::Jq(Jq::new(expression, Variables::Hidden).map_err(Refusal::malformed)?)
            }
            (None, Some(text), None) => Fix::Value(text.clone().into()),
            (None, None, Some(text)) => {
                let wrong = |_| Refusal::malformed("`value_base64` is not padded base64; correct it");
                Fix::Value(BASE64_STANDARD.decode(text).map_err(wrong)?)
            }
            _ => return Err(Refusal::malformed("there are two fixes; keep one of `jq`, `value` and `value_base64`")),
        };
        let is_for_one = filter.ids.len() == 1 || !matches!(fix, Fix::Value(_));
        require(is_for_one, "a new value is for one letter; name it with `filter.id`, or use `jq`")?;
        Ok(Redrive {
            target,
            fix,
            max_redrives: self.max_redrives.unwrap_or(USUAL_MAX_REDRIVES),
            rate: checked("rate", self.rate.map(|rate| rate.to_string()), errand::rate)?,
            is_forced: self.force.unwrap_or(false),
            keeps_going: self.keep_going.unwrap_or(false),
        })
    }

    fn closing(&self) -> Result<Deed, Refusal> {
        let of_redrive = [
            ("to", self.to.is_some()),
            ("to_topic", self.to_topic.is_some() && self.action == Verb::Discard),
            ("jq", self.jq.is_some()),
            ("value", self.value.is_some()),
            ("value_base64", self.value_base64.is_some()),
            ("rate", self.rate.is_some()),
            ("max_redrives", self.max_redrives.is_some()),
            ("force", self.force.is_some()),
            ("keep_going", self.keep_going.is_some()),
        ];
        if let Some((name, _)) = of_redrive.iter().find(|(_, is_given)| *is_given) {
            return Err(Refusal::malformed(format_args!("`{name}` is for a redrive; remove it")));
        }
        require(self.reason.is_some(), "closing letters needs a `reason`, for the audit; add one")?;
        Ok(if self.action == Verb::Discard { Deed::Discard } else { Deed::Quarantine(self.to_topic.clone()) })
    }
}

pub fn checked<T, E: std::fmt::Display>(
    name: &str,
    text: Option<String>,
    check: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Refusal> {
    text.as_deref().map(check).transpose().map_err(|mend| Refusal::malformed(format_args!("`{name}`: {mend}")))
}

/// A script that has failed to get a fix, a rate or a snapshot must not act without it.
fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

fn require(holds: bool, cause: &str) -> Result<(), Refusal> {
    holds.then_some(()).ok_or_else(|| Refusal::malformed(cause))
}
