//! A route's processor and classifier, and one attempt through them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::instance::CallArgs;
use super::outcome::{Outcome, REGISTRY_UNAVAILABLE};
use super::{Plugin, Shadow, VersionChain, outcome};
use crate::record::{
    AttemptSummary, Class, ClassifiedFailure, Failure, FinalAction, Output, Record, Role, Verdict, sha256,
};

/// One version of a route's plugins. An attempt keeps the version that it began with.
#[derive(Clone, PartialEq)]
pub struct Plugins {
    /// This chain is empty only where failures are classified and no attempt is made.
    pub processor: VersionChain,
    pub classifier: VersionChain,
    pub shadow: Option<Arc<Shadow>>,
}

pub struct Attempt {
    /// The index, in its chain, of the processor that made the attempt.
    pub version_index: usize,
    pub result: Result<Vec<Output>, Box<ClassifiedFailure>>,
}

impl Plugins {
    pub fn new(processor: VersionChain, classifier: VersionChain) -> Self {
        Self { processor, classifier, shadow: None }
    }

    pub fn chain(&self, role: Role) -> &VersionChain {
        match role {
            Role::Processor => &self.processor,
            Role::Classifier => &self.classifier,
        }
    }

    pub fn label(&self, role: Role) -> Option<&str> {
        self.chain(role).live().map(|plugin| &*plugin.label)
    }

    /// Counts the requests that were denied because HTTP is off. A result that met one says nothing of the plugin.
    pub fn offline_requests(&self) -> u64 {
        let live = Role::ALL.into_iter().filter_map(|role| self.chain(role).live());
        live.map(|plugin| plugin.grants.offline_requests.load(Relaxed)).sum()
    }

    /// Lists each version that gets records, with its role and its stage.
    pub fn in_use(&self) -> impl Iterator<Item = (Role, &'static str, &Arc<Plugin>)> {
        Role::ALL.into_iter().flat_map(|role| {
            let chain = self.chain(role);
            let shadow = self.shadow.as_ref().map(|shadow| shadow.candidate());
            let stages = [
                ("live", chain.live()),
                ("canary", chain.canary().map(|(plugin, _)| plugin)),
                ("shadow", shadow.filter(|plugin| plugin.component.roles().contains(&role))),
            ];
            stages.into_iter().filter_map(move |(stage, plugin)| Some((role, stage, plugin?)))
        })
    }

    /// The fingerprint is equal across instances and restarts if the code, the settings and the limits are.
    pub fn fingerprint(&self) -> String {
        let serving = [&self.processor, &self.classifier].map(|chain| {
            (
                chain.live().map(|plugin| &plugin.identity),
                chain.canary().map(|(plugin, share)| (&plugin.identity, share)),
            )
        });
        sha256(serde_json::json!(serving).to_string().as_bytes())[..16].into()
    }

    /// Returns the processor, if nobody could tell its batches from single calls. Its index in its chain is 0.
    #[inline]
    pub fn batch_processor(&self) -> Option<&Arc<Plugin>> {
        self.processor.for_all_records().filter(|plugin| plugin.grants.http.is_none() && self.shadow.is_none())
    }

    /// Summarizes an attempt that succeeded.
    pub fn summary(&self, version_index: usize, attempt: u32) -> AttemptSummary {
        AttemptSummary { attempt, processor: self.processor_label(version_index), classifier: None, failure: None }
    }

    pub async fn attempt(&self, args: CallArgs<'_>) -> Attempt {
        let CallArgs { record, attempt, began, .. } = args;
        if let Some(failure) = outcome::too_large_failure(&record.content) {
            let version_index = self.processor.index_for(record);
            return Attempt {
                version_index,
                result: Err(Box::pin(self.classify_failure_of(version_index, record, attempt, *failure)).await),
            };
        }
        let answer = self
            .processor
            .call_with_fallback(record, began, |plugin, began| plugin.process(CallArgs { began, ..args }));
        let answer = answer.await.expect("attempts are made only with a processor");
        let result = match answer.result {
            Ok(outputs) => Ok(outputs),
            Err(failure) => {
                Err(Box::pin(self.classify_failure_of(answer.version_index, record, attempt, *failure)).await)
            }
        };
        Attempt { version_index: answer.version_index, result }
    }

    /// Classifies the failure of an attempt that succeeded, but whose output Kafka refused.
    pub async fn classify_refused_output(
        &self,
        record: &Arc<Record>,
        attempt: u32,
        processor: Option<Arc<str>>,
        reason: String,
    ) -> Box<ClassifiedFailure> {
        let mut classified = self.classify_failure(record, attempt, outcome::output_refused(reason)).await;
        classified.processor = processor.unwrap_or(classified.processor);
        classified
    }

    /// Classifies a failure that did not come from a call to the processor.
    pub async fn classify_failure(
        &self,
        record: &Arc<Record>,
        attempt: u32,
        failure: Failure,
    ) -> Box<ClassifiedFailure> {
        self.classify_failure_of(self.processor.index_for(record), record, attempt, failure).await
    }

    pub async fn classify_failure_of(
        &self,
        version_index: usize,
        record: &Arc<Record>,
        attempt: u32,
        failure: Failure,
    ) -> Box<ClassifiedFailure> {
        let processor = self.processor_label(version_index);
        let is_canary = self.processor.is_canary(version_index);
        let mut classified = Box::new(ClassifiedFailure { processor, is_canary, ..ClassifiedFailure::default() });
        let began = Instant::now();
        let ask =
            |plugin, began| verdict(plugin, CallArgs { record, attempt, began, may_be_in_progress: false }, &failure);
        if outcome::too_large_failure(&record.content).is_none()
            && failure.error_type != REGISTRY_UNAVAILABLE
            && let Some(answer) = self.classifier.call_with_fallback(record, began, ask).await
        {
            match answer.result {
                Ok(verdict) => classified.verdict = verdict,
                Err(own) => classified.classifier_failure = Some(*own),
            }
            classified.classifier = Some(answer.plugin.label.clone());
            classified.took = began.elapsed();
            classified.is_canary |= answer.is_canary;
        }
        classified.failure =
            classified.classifier_failure.take_if(|own| own.error_type == REGISTRY_UNAVAILABLE).unwrap_or(failure);
        // Records with cached schemas go on succeeding, so `give_up_after` would otherwise blame this one.
        if classified.failure.error_type == REGISTRY_UNAVAILABLE {
            let destination = Some(FinalAction::Hold);
            classified.verdict =
                Some(Verdict { class: Class::Systemic, retry_after: None, destination, details: Vec::new() });
        }
        classified
    }

    fn processor_label(&self, version_index: usize) -> Arc<str> {
        self.processor.at(version_index).map(|plugin| plugin.label.clone()).unwrap_or_default()
    }
}

/// A classifier that fails has no opinion, and one that names an unknown output names none.
async fn verdict(classifier: &Plugin, args: CallArgs<'_>, failure: &Failure) -> Outcome<Option<Verdict>> {
    let log = &classifier.grants.log;
    let report = |problem: &str, cause: &str| {
        if let Some(admitted) = log.throttle.admit() {
            let route = &log.route;
            let plugin = &log.plugin;
            let suppressed = admitted.suppressed;
            let trace_id = classifier.grants.telemetry.tracer.trace_id(args.record);
            tracing::warn!(route, plugin, record = %args.record.origin, %trace_id, cause, suppressed, "{problem}");
        }
    };
    let answer = classifier.classify(args, failure).await;
    if let Some(own) = answer.as_ref().err().filter(|own| own.error_type != REGISTRY_UNAVAILABLE) {
        report("the classifier failed, so it has no opinion", &own.error_type);
    }
    let Some(mut verdict) = answer? else { return Ok(None) };
    if let Some(name) = verdict.destination.as_ref().and_then(FinalAction::output)
        && classifier.grants.route.output_topic(name).is_none()
    {
        report("the classifier named an unknown destination, so `then` decides; declare it under `outputs`", name);
        verdict.destination = None;
    }
    Ok(Some(verdict))
}
