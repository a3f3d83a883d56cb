//! What follows a failure.

use serde::Deserialize;

use super::{Backoff, FloodLimit};
use crate::record::{Class, ClassifiedFailure, FinalAction, Millis, ParkTarget, RetryState};

#[derive(Debug, Clone)]
pub struct Policy {
    pub ordering: Ordering,
    pub concurrency: usize,
    pub max_pending: usize,
    pub rate_limit: Option<f64>,
    /// In the order of [`Class::ALL`].
    pub rules: [Rule; 6],
    pub backoff: Backoff,
    /// One for each retry topic.
    pub delays: Vec<Millis>,
    pub give_up_after: Millis,
    pub breaker_failures: u32,
    pub breaker_probe: Millis,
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

/// What is known of a record that has just failed.
pub struct Standing {
    /// With the failed attempt counted.
    pub progress: RetryState,
    /// It should leave its place at once: it was a probe, or a later record of its key has run.
    pub should_step_aside: bool,
    /// It has failed for long enough, and the service has worked meanwhile.
    pub is_at_fault: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    /// A wait with no end in sight.
    Strand,
    RetryTopic {
        retry_tier: usize,
    },
    Park(ParkTarget),
    Skip,
}

impl Policy {
    pub fn rule(&self, class: Class) -> &Rule {
        &self.rules[class as usize]
    }

    /// What becomes of a record that keeps failing this way.
    pub fn then<'a>(&'a self, classified: &'a ClassifiedFailure) -> &'a FinalAction {
        classified.destination().unwrap_or(&self.rule(classified.class()).then)
    }

    /// Its whole way in words, such as `3 attempts, retry topics, dead-letter`.
    pub fn course(&self, classified: &ClassifiedFailure) -> String {
        let rule = self.rule(classified.class());
        let has_retry_topics = rule.retry_topics && !self.delays.is_empty();
        let leaves_at_once = has_retry_topics && classified.retry_after().is_some_and(|wait| wait > self.backoff.max);
        let steps = [
            (rule.attempts > 1 && !leaves_at_once).then(|| format!("{} attempts", rule.attempts)),
            has_retry_topics.then(|| "retry topics".into()),
            Some(self.then(classified).name().into()),
        ];
        Vec::from_iter(steps.into_iter().flatten()).join(", ")
    }

    pub(super) fn next_step(&self, classified: &ClassifiedFailure, standing: &Standing) -> Step {
        let class = classified.class();
        let rule = self.rule(class);
        let RetryState { attempts, retry_tier, .. } = standing.progress;
        let last_tier = if rule.retry_topics { self.delays.len() } else { 0 };

        if retry_tier < last_tier
            && let Some(wait) = classified.retry_after().filter(|wait| *wait > self.backoff.max)
        {
            let long_enough = (retry_tier + 1..=last_tier).find(|retry_tier| self.delays[retry_tier - 1] >= wait);
            return Step::RetryTopic { retry_tier: long_enough.unwrap_or(last_tier) };
        }
        // A retry topic gives one attempt, unless the class has no retry topics to go on to.
        let may_stay = !standing.should_step_aside && (retry_tier == 0 || last_tier == 0);
        if may_stay && attempts < rule.attempts {
            return Step::Wait;
        }
        if retry_tier < last_tier {
            return Step::RetryTopic { retry_tier: retry_tier + 1 };
        }
        let is_unproven = class.may_be_outage() && !standing.is_at_fault;
        match self.then(classified) {
            FinalAction::Park(place) if !is_unproven => Step::Park(place.clone()),
            // A skip cannot be taken back, and a canary is not trusted yet.
            FinalAction::Skip if !is_unproven && classified.is_canary => Step::Park(ParkTarget::DeadLetter),
            FinalAction::Skip if !is_unproven => Step::Skip,
            _ if last_tier > 0 => Step::RetryTopic { retry_tier: last_tier },
            _ => Step::Strand,
        }
    }
}
