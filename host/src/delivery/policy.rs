//! What follows a failure.

use serde::Deserialize;

use super::{Backoff, FloodLimit};
use crate::record::{Class, Judgement, Millis, Place, Progress, Then};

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
    pub then: Then,
}

impl Rule {
    pub fn default_for(class: Class) -> Self {
        let dead_letter = Then::Park(Place::DeadLetter);
        let (attempts, then) = match class {
            Class::Transient | Class::Defect => (3, dead_letter),
            Class::Systemic | Class::Rejected => (1, dead_letter),
            Class::Corrupt => (1, Then::Park(Place::Quarantine)),
            Class::Harmless => (1, Then::Skip),
        };
        Self { attempts, retry_topics: class.may_be_outage(), then }
    }
}

/// What is known of a record that has just failed.
pub struct Standing {
    /// With the failed attempt counted.
    pub progress: Progress,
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
        rung: usize,
    },
    Park(Place),
    Skip,
}

impl Policy {
    pub fn rule(&self, class: Class) -> &Rule {
        &self.rules[class as usize]
    }

    /// What becomes of a record that keeps failing this way.
    pub fn then<'a>(&'a self, judgement: &'a Judgement) -> &'a Then {
        judgement.destination().unwrap_or(&self.rule(judgement.class()).then)
    }

    /// Its whole way in words, such as `3 attempts, retry topics, dead-letter`.
    pub fn course(&self, judgement: &Judgement) -> String {
        let rule = self.rule(judgement.class());
        let has_retry_topics = rule.retry_topics && !self.delays.is_empty();
        let leaves_at_once = has_retry_topics && judgement.retry_after().is_some_and(|wait| wait > self.backoff.max);
        let steps = [
            (rule.attempts > 1 && !leaves_at_once).then(|| format!("{} attempts", rule.attempts)),
            has_retry_topics.then(|| "retry topics".into()),
            Some(self.then(judgement).name().into()),
        ];
        Vec::from_iter(steps.into_iter().flatten()).join(", ")
    }

    pub(super) fn next_step(&self, judgement: &Judgement, standing: &Standing) -> Step {
        let class = judgement.class();
        let rule = self.rule(class);
        let Progress { attempts, rung, .. } = standing.progress;
        let last_rung = if rule.retry_topics { self.delays.len() } else { 0 };

        if rung < last_rung
            && let Some(wait) = judgement.retry_after().filter(|wait| *wait > self.backoff.max)
        {
            let long_enough = (rung + 1..=last_rung).find(|rung| self.delays[rung - 1] >= wait);
            return Step::RetryTopic { rung: long_enough.unwrap_or(last_rung) };
        }
        // A retry topic gives one attempt, unless the class has no retry topics to go on to.
        let may_stay = !standing.should_step_aside && (rung == 0 || last_rung == 0);
        if may_stay && attempts < rule.attempts {
            return Step::Wait;
        }
        if rung < last_rung {
            return Step::RetryTopic { rung: rung + 1 };
        }
        let is_unproven = class.may_be_outage() && !standing.is_at_fault;
        match self.then(judgement) {
            Then::Park(place) if !is_unproven => Step::Park(place.clone()),
            // A skip cannot be taken back, and a canary is not trusted yet.
            Then::Skip if !is_unproven && judgement.is_canary => Step::Park(Place::DeadLetter),
            Then::Skip if !is_unproven => Step::Skip,
            _ if last_rung > 0 => Step::RetryTopic { rung: last_rung },
            _ => Step::Strand,
        }
    }
}
