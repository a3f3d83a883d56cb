//! A route's settings, as the machine needs them.

use serde::Deserialize;

use super::{Backoff, FloodLimit};
use crate::record::{Class, ClassifiedFailure, FinalAction, Millis, ParkTarget};

#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub ordering: Ordering,
    pub concurrency: usize,
    pub max_pending: usize,
    pub rate_limit: Option<f64>,
    /// There is one rule for each class, in the order of [`Class::ALL`].
    pub rules: [Rule; 6],
    pub backoff: Backoff,
    /// There is one delay for each retry topic.
    pub delays: Vec<Millis>,
    /// The waits keep doubling, and `delays` only say which retry topic takes which.
    pub doubles_waits: bool,
    pub give_up_after: Millis,
    /// For how long the service may go on with a request whose answer nixie did not get.
    pub in_progress_timeout: Millis,
    pub breaker_failures: u32,
    pub breaker_probe: Millis,
    /// Besides `defect`, these error types may mean a broken deploy.
    pub deploy_error_types: Vec<String>,
    pub deploy_max_hold: Millis,
    pub flood: Option<FloodLimit>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ordering {
    #[default]
    Key,
    Partition,
    None,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub attempts: u32,
    pub retry_topics: bool,
    pub then: FinalAction,
}

impl Rule {
    pub fn default_for(class: Class) -> Self {
        let dead_letter = FinalAction::Park(ParkTarget::DeadLetter);
        let (attempts, then) = match class {
            Class::Transient | Class::Defect => (3, dead_letter),
            Class::Systemic | Class::Rejected => (1, dead_letter),
            Class::Corrupt => (1, FinalAction::Park(ParkTarget::Quarantine)),
            Class::Harmless => (1, FinalAction::Skip),
        };
        Self { attempts, retry_topics: class.may_be_outage(), then }
    }
}

impl Default for Policy {
    /// These are the defaults of a route's config.
    fn default() -> Self {
        Self {
            ordering: Ordering::Key,
            concurrency: 64,
            max_pending: 64 << 20,
            rate_limit: None,
            rules: Class::ALL.map(Rule::default_for),
            backoff: Backoff { initial: 200, max: 5_000, jitter: 0.2 },
            delays: vec![10_000, 300_000],
            doubles_waits: true,
            give_up_after: 3_600_000,
            in_progress_timeout: 60_000,
            breaker_failures: 20,
            breaker_probe: 1_000,
            deploy_error_types: vec!["http.404".into(), "http.415".into()],
            deploy_max_hold: 900_000,
            flood: None,
        }
    }
}

impl Policy {
    pub fn rule(&self, class: Class) -> &Rule {
        &self.rules[class as usize]
    }

    pub fn longest_delay(&self) -> Millis {
        self.delays.iter().copied().max().unwrap_or(0)
    }

    /// A longer `retry-after` is cut to this.
    pub fn max_retry_after(&self) -> Millis {
        self.give_up_after.max(self.longest_delay()).max(self.backoff.max)
    }

    /// Whether a record that fails this way may wait on a retry topic.
    pub fn uses_retry_topics(&self, classified: &ClassifiedFailure) -> bool {
        let is_held = *self.final_action(classified) == FinalAction::Hold;
        !self.delays.is_empty() && (self.rule(classified.class()).retry_topics || is_held)
    }

    /// What becomes of a record that keeps failing this way.
    pub fn final_action<'a>(&'a self, classified: &'a ClassifiedFailure) -> &'a FinalAction {
        classified.destination().unwrap_or(&self.rule(classified.class()).then)
    }

    /// Describes the steps that such a failure goes through, such as `3 attempts, retry topics, dead-letter`.
    pub fn describe_steps(&self, classified: &ClassifiedFailure) -> String {
        let rule = self.rule(classified.class());
        let has_retry_topics = self.uses_retry_topics(classified);
        let leaves_at_once = has_retry_topics && classified.retry_after().is_some_and(|wait| wait > self.backoff.max);
        let steps = [
            (rule.attempts > 1 && !leaves_at_once).then(|| format!("{} attempts", rule.attempts)),
            has_retry_topics.then(|| "retry topics".into()),
            Some(self.final_action(classified).name().into()),
        ];
        Vec::from_iter(steps.into_iter().flatten()).join(", ")
    }
}
