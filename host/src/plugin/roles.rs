//! A route's processor and classifier, and one attempt through them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::instance::Turn;
use super::loaded::Plugin;
use super::{Runtime, outcome};
use crate::config::{PluginConfig, Route};
use crate::record::{Failure, Judgement, Outline, Output, Record, Then, Verdict};

/// One version of a route's plugins. An attempt keeps the version that it began with.
#[derive(Clone)]
pub struct Plugins {
    processor: Arc<Plugin>,
    /// The route's own, which overrides the processor's.
    classifier: Option<Arc<Plugin>>,
}

impl Plugins {
    pub async fn load(runtime: &Arc<Runtime>, route: &Route) -> Result<Self> {
        let processor = load_role(runtime, route, "processor", &route.processor).await?;
        let plugins = Self { processor, classifier: None };
        match &route.classifier {
            Some(config) => plugins.replacing(runtime, route, "classifier", config).await,
            None => Ok(plugins),
        }
    }

    /// The same plugins, with one role loaded anew.
    pub async fn replacing(
        &self,
        runtime: &Arc<Runtime>,
        route: &Route,
        role: &str,
        config: &PluginConfig,
    ) -> Result<Self> {
        let plugin = load_role(runtime, route, role, config).await?;
        Ok(match role {
            "processor" => Self { processor: plugin, ..self.clone() },
            _ => Self { classifier: Some(plugin), ..self.clone() },
        })
    }

    pub fn processor_label(&self) -> &str {
        &self.processor.label
    }

    pub fn classifier_label(&self) -> Option<&str> {
        self.classifier().map(|classifier| &*classifier.label)
    }

    /// Of an attempt that succeeded.
    pub fn outline(&self, attempt: u32) -> Outline {
        Outline { attempt, processor: self.processor.label.clone(), classifier: None, failure: None }
    }

    pub async fn attempt(
        &self,
        record: &Arc<Record>,
        attempt: u32,
        began: Instant,
    ) -> Result<Vec<Output>, Box<Judgement>> {
        match self.processor.process(Turn { record, attempt, began }).await {
            Ok(outputs) => Ok(outputs),
            Err(failure) => Err(Box::pin(self.judge(record, attempt, failure)).await),
        }
    }

    /// Kafka will not take an output of an attempt that had succeeded.
    pub async fn judge_refusal(&self, record: &Arc<Record>, attempt: u32, reason: String) -> Box<Judgement> {
        self.judge(record, attempt, outcome::output_refused(reason)).await
    }

    async fn judge(&self, record: &Arc<Record>, attempt: u32, failure: Failure) -> Box<Judgement> {
        let mut judgement =
            Box::new(Judgement { failure, processor: self.processor.label.clone(), ..Judgement::default() });
        if let Some(classifier) = self.classifier() {
            let began = Instant::now();
            match verdict(classifier, Turn { record, attempt, began }, &judgement.failure).await {
                Ok(verdict) => judgement.verdict = verdict,
                Err(own) => judgement.classifier_error = Some(own.error_type),
            }
            (judgement.classifier, judgement.took) = (Some(classifier.label.clone()), began.elapsed());
        }
        judgement
    }

    fn classifier(&self) -> Option<&Plugin> {
        self.classifier.as_deref().or(self.processor.exports.classify.map(|_| &*self.processor))
    }
}

async fn load_role(runtime: &Arc<Runtime>, route: &Route, role: &str, config: &PluginConfig) -> Result<Arc<Plugin>> {
    let load = async {
        let plugin = Plugin::load(runtime, route, config).await?;
        let export = if role == "processor" { plugin.exports.process } else { plugin.exports.classify };
        ensure!(
            export.is_some(),
            "it does not export nixie:plugin/{role}@1.0.0; name a {role}, or build it against that interface"
        );
        Ok(Arc::new(plugin))
    };
    load.await.with_context(|| format!("`routes.{}.{role}`: {}", route.name, config.plugin))
}

/// A classifier that fails has no opinion, and one that names an unknown output names none.
async fn verdict(classifier: &Plugin, turn: Turn<'_>, failure: &Failure) -> Result<Option<Verdict>, Failure> {
    let log = &classifier.grants.log;
    let report = |problem: &str, cause: &str| {
        if let Some(admitted) = log.throttle.admit() {
            let (route, plugin, suppressed) = (&log.route, &log.plugin, admitted.suppressed);
            let trace_id = classifier.grants.telemetry.tracer.trace_id(turn.record);
            tracing::warn!(route, plugin, record = %turn.record.origin, %trace_id, cause, suppressed, "{problem}");
        }
    };
    let answer = classifier.classify(turn, failure).await;
    let answer =
        answer.inspect_err(|own| report("the classifier failed, so the failure's hint decides", &own.error_type));
    let Some(mut verdict) = answer? else { return Ok(None) };
    if let Some(name) = verdict.destination.as_ref().and_then(Then::output)
        && !classifier.grants.outputs.contains_key(name)
    {
        report("the classifier named an unknown destination, so `then` decides; declare it under `outputs`", name);
        verdict.destination = None;
    }
    Ok(Some(verdict))
}
