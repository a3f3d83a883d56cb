//! A route's processor and classifier, and one attempt through them.

use std::sync::Arc;

use tokio::time::Instant;

use super::instance::Turn;
use super::outcome::Outcome;
use super::{Plugin, Shadow, VersionChain, outcome};
use crate::record::{AttemptSummary, ClassifiedFailure, Failure, FinalAction, Output, Record, Role, Verdict, sha256};

/// One version of a route's plugins. An attempt keeps the version that it began with.
#[derive(Clone, PartialEq)]
pub struct Plugins {
    /// Empty only where failures are judged and no attempt is made.
    pub processor: VersionChain,
    pub classifier: VersionChain,
    pub shadow: Option<Arc<Shadow>>,
}

pub struct Attempt {
    /// Of the processor that made it, in its seat.
    pub rank: usize,
    pub result: Result<Vec<Output>, Box<ClassifiedFailure>>,
}

impl Plugins {
    pub fn new(processor: VersionChain, classifier: VersionChain) -> Self {
        Self { processor, classifier, shadow: None }
    }

    pub fn seat(&self, role: Role) -> &VersionChain {
        match role {
            Role::Processor => &self.processor,
            Role::Classifier => &self.classifier,
        }
    }

    pub fn label(&self, role: Role) -> Option<&str> {
        self.seat(role).live().map(|plugin| &*plugin.label)
    }

    /// Each version that gets records, with its role and its stage.
    pub fn in_use(&self) -> impl Iterator<Item = (Role, &'static str, &Arc<Plugin>)> {
        Role::ALL.into_iter().flat_map(|role| {
            let (seat, shadow) = (self.seat(role), self.shadow.as_ref().map(|shadow| shadow.candidate()));
            let stages = [
                ("live", seat.live()),
                ("canary", seat.canary().map(|(plugin, _)| plugin)),
                ("shadow", shadow.filter(|plugin| plugin.component.roles().contains(&role))),
            ];
            stages.into_iter().filter_map(move |(stage, plugin)| Some((role, stage, plugin?)))
        })
    }

    /// The same on two instances, and after a restart, if the same code serves with the same settings and limits.
    pub fn fingerprint(&self) -> String {
        let serving = [&self.processor, &self.classifier].map(|seat| {
            (seat.live().map(|plugin| &plugin.identity), seat.canary().map(|(plugin, share)| (&plugin.identity, share)))
        });
        sha256(serde_json::json!(serving).to_string().as_bytes())[..16].into()
    }

    /// Of an attempt that succeeded.
    pub fn summary(&self, rank: usize, attempt: u32) -> AttemptSummary {
        AttemptSummary { attempt, processor: self.processor_label(rank), classifier: None, failure: None }
    }

    pub async fn attempt(&self, record: &Arc<Record>, attempt: u32, began: Instant) -> Attempt {
        if let Some(failure) = outcome::past_limit(&record.content) {
            let rank = self.processor.rank_for(record);
            return Attempt { rank, result: Err(Box::pin(self.judge_as(rank, record, attempt, *failure)).await) };
        }
        let answer = self.processor.ask(record, began, |plugin, began| plugin.process(Turn { record, attempt, began }));
        let answer = answer.await.expect("attempts are made only with a processor");
        let result = match answer.result {
            Ok(outputs) => Ok(outputs),
            Err(failure) => Err(Box::pin(self.judge_as(answer.rank, record, attempt, *failure)).await),
        };
        Attempt { rank: answer.rank, result }
    }

    /// Kafka will not take an output of an attempt that had succeeded.
    pub async fn judge_refusal(
        &self,
        record: &Arc<Record>,
        attempt: u32,
        outputs: &[Output],
        reason: String,
    ) -> Box<ClassifiedFailure> {
        let mut classified = self.judge(record, attempt, outcome::output_refused(reason)).await;
        classified.processor = outputs.iter().find_map(|output| output.label.clone()).unwrap_or(classified.processor);
        classified
    }

    /// A failure that no call here has given.
    pub async fn judge(&self, record: &Arc<Record>, attempt: u32, failure: Failure) -> Box<ClassifiedFailure> {
        self.judge_as(self.processor.rank_for(record), record, attempt, failure).await
    }

    async fn judge_as(
        &self,
        rank: usize,
        record: &Arc<Record>,
        attempt: u32,
        failure: Failure,
    ) -> Box<ClassifiedFailure> {
        let (processor, is_canary) = (self.processor_label(rank), self.processor.is_canary(rank));
        let mut classified = Box::new(ClassifiedFailure { processor, is_canary, ..ClassifiedFailure::default() });
        let began = Instant::now();
        let ask = |plugin, began| verdict(plugin, Turn { record, attempt, began }, &failure);
        if outcome::past_limit(&record.content).is_none()
            && let Some(answer) = self.classifier.ask(record, began, ask).await
        {
            match answer.result {
                Ok(verdict) => classified.verdict = verdict,
                Err(own) => classified.classifier_failure = Some(*own),
            }
            (classified.classifier, classified.took) = (Some(answer.by.label.clone()), began.elapsed());
            classified.is_canary |= answer.is_canary;
        }
        classified.failure = failure;
        classified
    }

    fn processor_label(&self, rank: usize) -> Arc<str> {
        self.processor.at(rank).map(|plugin| plugin.label.clone()).unwrap_or_default()
    }
}

/// A classifier that fails has no opinion, and one that names an unknown output names none.
async fn verdict(classifier: &Plugin, turn: Turn<'_>, failure: &Failure) -> Outcome<Option<Verdict>> {
    let log = &classifier.grants.log;
    let report = |problem: &str, cause: &str| {
        if let Some(admitted) = log.throttle.admit() {
            let (route, plugin, suppressed) = (&log.route, &log.plugin, admitted.suppressed);
            let trace_id = classifier.grants.telemetry.tracer.trace_id(turn.record);
            tracing::warn!(route, plugin, record = %turn.record.origin, %trace_id, cause, suppressed, "{problem}");
        }
    };
    let answer = classifier.classify(turn, failure).await;
    let answer = answer.inspect_err(|own| report("the classifier failed, so it has no opinion", &own.error_type));
    let Some(mut verdict) = answer? else { return Ok(None) };
    if let Some(name) = verdict.destination.as_ref().and_then(FinalAction::output)
        && classifier.grants.route.output_topic(name).is_none()
    {
        report("the classifier named an unknown destination, so `then` decides; declare it under `outputs`", name);
        verdict.destination = None;
    }
    Ok(Some(verdict))
}
