//! Why an attempt failed, and how the failure was classified.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Transient,
    Systemic,
    Rejected,
    Corrupt,
    Defect,
    Harmless,
}

impl Class {
    pub const ALL: [Self; 6] =
        [Self::Transient, Self::Systemic, Self::Rejected, Self::Corrupt, Self::Defect, Self::Harmless];

    pub fn name(self) -> &'static str {
        ["transient", "systemic", "rejected", "corrupt", "defect", "harmless"][self as usize]
    }

    /// A good record fails this way during an outage.
    pub fn may_be_outage(self) -> bool {
        matches!(self, Self::Transient | Self::Systemic)
    }
}

/// What a plugin does for a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Processor,
    Classifier,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Processor, Self::Classifier];

    pub fn name(self) -> &'static str {
        ["processor", "classifier"][self as usize]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Failure {
    pub error_type: String,
    pub message: String,
    pub hint: Option<Class>,
    pub retry_after: Option<Millis>,
    pub details: Vec<(String, String)>,
    /// The Wasm backtrace, if the plugin trapped.
    pub backtrace: Option<String>,
    /// What the host saw of the attempt's last HTTP call. It is not stored.
    pub overload: Option<Overload>,
    /// A request got no answer from the service, which may still be working on it. It is not stored.
    pub is_outcome_unknown: bool,
}

/// A sign that the service has more calls than it can take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overload {
    /// It answered 429.
    Throttled,
    TimedOut,
}

impl Failure {
    /// The plugin trapped or hit a limit. Only the host can raise such a failure.
    pub fn is_fault(&self) -> bool {
        self.error_type.starts_with("nixie.")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub class: Class,
    pub retry_after: Option<Millis>,
    pub destination: Option<FinalAction>,
    pub details: Vec<(String, String)>,
}

/// A failure with its verdict, and the plugins that gave them, as `name@sha256:…`.
#[derive(Debug, Clone, Default)]
pub struct ClassifiedFailure {
    pub failure: Failure,
    pub verdict: Option<Verdict>,
    pub processor: Arc<str>,
    pub classifier: Option<Arc<str>>,
    /// The classifier's own failure, if it failed.
    pub classifier_failure: Option<Failure>,
    /// A canary gave the failure or the verdict.
    pub is_canary: bool,
    /// How long the classifier took.
    pub took: Duration,
}

impl ClassifiedFailure {
    pub fn class(&self) -> Class {
        self.verdict.as_ref().map(|verdict| verdict.class).or(self.failure.hint).unwrap_or(Class::Defect)
    }

    /// Only a failure that may be an outage counts.
    pub fn overload(&self) -> Option<Overload> {
        let by_type = match self.failure.error_type.as_str() {
            "http.429" => Some(Overload::Throttled),
            "http.timeout" | "nixie.timeout" => Some(Overload::TimedOut),
            _ => None,
        };
        by_type.or(self.failure.overload).filter(|_| self.class().may_be_outage())
    }

    pub fn classifier_error(&self) -> Option<&String> {
        self.classifier_failure.as_ref().map(|failure| &failure.error_type)
    }

    pub fn retry_after(&self) -> Option<Millis> {
        self.verdict.as_ref().and_then(|verdict| verdict.retry_after).or(self.failure.retry_after)
    }

    pub fn destination(&self) -> Option<&FinalAction> {
        self.verdict.as_ref()?.destination.as_ref()
    }

    /// Describes all that decides where the record goes, such as `transient after 5m`. It quotes no record.
    pub fn describe_verdict(&self) -> String {
        let wait = self.retry_after().map(|wait| Duration::from_millis(wait.unsigned_abs()));
        let parts = [
            Some(self.class().name().to_owned()),
            wait.map(|wait| format!("after {}", humantime::format_duration(wait))),
            self.destination().map(|then| format!("to {}", then.name())),
            self.classifier_error().map(|error| format!("(classifier: {error})")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

/// A record's last failure and its history, as they are written to a retry topic, a dead letter or a skip event.
#[derive(Debug)]
pub struct Evidence {
    pub classified: Box<ClassifiedFailure>,
    pub attempts: u32,
    pub first_failure_at: Millis,
}

/// What becomes of a record that has run out of attempts.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(from = "String")]
#[schemars(with = "String", rename = "Then")]
pub enum FinalAction {
    Park(ParkTarget),
    Skip,
    Hold,
}

/// The topic that a record is parked on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ParkTarget {
    DeadLetter,
    Quarantine,
    /// One of the route's outputs, by name.
    Output(String),
}

impl ParkTarget {
    pub fn name(&self) -> &str {
        match self {
            Self::DeadLetter => "dead-letter",
            Self::Quarantine => "quarantine",
            Self::Output(name) => name,
        }
    }
}

impl FinalAction {
    pub fn name(&self) -> &str {
        match self {
            Self::Park(place) => place.name(),
            Self::Skip => "skip",
            Self::Hold => "hold",
        }
    }

    pub fn output(&self) -> Option<&str> {
        match self {
            Self::Park(ParkTarget::Output(name)) => Some(name),
            _ => None,
        }
    }
}

impl From<String> for FinalAction {
    fn from(name: String) -> Self {
        [Self::Park(ParkTarget::DeadLetter), Self::Park(ParkTarget::Quarantine), Self::Skip, Self::Hold]
            .into_iter()
            .find(|then| then.name() == name)
            .unwrap_or(Self::Park(ParkTarget::Output(name)))
    }
}
