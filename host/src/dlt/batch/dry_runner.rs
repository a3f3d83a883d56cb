//! Predicts what the route's plugins would make of each redriven record. They get no HTTP, and their outputs go nowhere.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use super::plan::OutgoingRecord;
use super::{PreparedBatch, RedriveTarget};
use crate::dlt::view::export;
use crate::dlt::{CancelToken, Letter, Result};
use crate::plugin::{DeniedHttp, Plugins, REGISTRY_UNAVAILABLE, VersionChain};
use crate::record::{Record, Redrive, Role};
use crate::registry::{DecodeError, Part};

/// The predictions for all dead letters together may take this long.
const PREDICTION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct DryRunner {
    /// Each route has its plugins here, or the reason why they could not be loaded.
    plugins: BTreeMap<String, Result<Plugins, String>>,
    deadline: Instant,
}

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Prediction {
    Succeeds,
    Fails { class: &'static str, error_type: String, message: String },
    Unknown { cause: String },
}

/// A preview shows one dead letter's redrive.
pub struct RedrivePreview<'a> {
    pub letter: Letter<'a>,
    pub outgoing: &'a OutgoingRecord,
    /// These are the old and the new value as they are shown, and then as JSON if they name a schema.
    pub values: [Option<Vec<u8>>; 2],
    pub decoded: [Option<String>; 2],
    pub prediction: Prediction,
}

#[derive(Default, Serialize)]
pub struct DryRunSummary {
    pub letters: usize,
    pub changed: usize,
    pub would_succeed: usize,
    pub would_fail: usize,
    pub unknown: usize,
    pub done_before: usize,
    pub left_out: usize,
}

impl DryRunner {
    /// Takes the plugins that serve each route now, by the route's name.
    pub fn new(live: BTreeMap<String, anyhow::Result<Arc<Plugins>>>) -> Self {
        let offline = |live: Arc<Plugins>| {
            let [processor, classifier] = Role::ALL
                .map(|role| VersionChain::of(live.chain(role).live().map(|it| it.offline(DeniedHttp::Silent))));
            Plugins::new(processor, classifier)
        };
        let unloaded = |error| format!("its plugins do not load here: {error:#}");
        let plugins = live.into_iter().map(|(route, live)| (route, live.map(offline).map_err(unloaded))).collect();
        Self { plugins, deadline: Instant::now() + PREDICTION_TIMEOUT }
    }

    /// Calls `each` with the preview of every record. A batch that is no redrive has nothing to predict.
    pub fn run(
        &self,
        batch: &PreparedBatch,
        cancel: &CancelToken,
        mut each: impl FnMut(&RedrivePreview) -> Result<()>,
    ) -> Result<DryRunSummary> {
        let mut summary = DryRunSummary::without_predictions(batch);
        let Some(options) = batch.request.action.redrive() else { return Ok(summary) };
        // A registry that does not answer is not waited for again.
        let mut registry = Some(&batch.states.context.registry);
        let mut decode = |content| {
            let decoded = registry?.decode_blocking(content, Part::Value);
            registry.take_if(|_| matches!(decoded, Err(DecodeError::Outage(_))));
            decoded.ok()?
        };
        for (selected, outgoing) in batch.plan.outgoing() {
            cancel.check()?;
            let letter = selected.letter(&batch.states);
            let mut prediction = self.predict(&letter, outgoing, &options.target);
            match prediction {
                Prediction::Succeeds => summary.would_succeed += 1,
                Prediction::Fails { .. } => summary.would_fail += 1,
                Prediction::Unknown { .. } => summary.unknown += 1,
            }
            let records = [&outgoing.original, outgoing.content()];
            let mut decoded = records.map(&mut decode);
            let mut values = records.map(|record| record.value().map(Vec::from));
            if let Some(masker) = letter.masker(&records) {
                values = records.map(|record| masker.stored_value(record).map(|value| value.plain));
                for json in decoded.iter_mut().flatten() {
                    *json = String::from_utf8_lossy(&masker.value(json.as_bytes()).plain).into();
                }
                if let Prediction::Fails { message, .. } = &mut prediction {
                    *message = masker.message(message);
                }
            }
            each(&RedrivePreview { letter, outgoing, values, decoded, prediction })?;
        }
        Ok(summary)
    }

    fn predict(&self, letter: &Letter, outgoing: &OutgoingRecord, target: &RedriveTarget) -> Prediction {
        let unknown = |cause: &str| Prediction::Unknown { cause: cause.into() };
        let Some(route) = letter.route else { return unknown("there is no route whose plugins could be tried") };
        if matches!(target, RedriveTarget::Topic(topic) if !route.topics.contains(topic)) {
            return unknown("the route does not read that topic");
        }
        if Instant::now() > self.deadline {
            return unknown("the first dead letters used up the dry run's 30 s");
        }
        let plugins = match &self.plugins[&route.name] {
            Ok(plugins) => plugins,
            Err(cause) => return unknown(cause),
        };
        let origin = letter.metadata.origin().unwrap_or_else(|| letter.at.clone());
        let redrive = Redrive::counted(letter.metadata.redrives + 1);
        let record = Arc::new(Record { redrive, ..Record::fresh(origin, outgoing.content().clone()) });
        let Err(classified) = plugins.attempt_blocking(&record, 1).result else { return Prediction::Succeeds };
        let class = classified.class().name();
        let failure = classified.failure;
        if failure.error_type == REGISTRY_UNAVAILABLE {
            return unknown(&failure.message);
        }
        // A plugin may report the denied call in its own words, or trap on it.
        let may_be_denial = failure.is_fault() || failure.hint.is_none_or(|hint| hint.may_be_outage());
        if may_be_denial && !route.processor.allow_http.is_empty() {
            return unknown("the processor calls a service, which a dry run must not");
        }
        Prediction::Fails { class, error_type: failure.error_type, message: failure.message }
    }
}

impl DryRunSummary {
    pub fn without_predictions(PreparedBatch { plan, selection, .. }: &PreparedBatch) -> Self {
        Self {
            letters: plan.letters.len(),
            changed: plan.outgoing().filter(|(_, outgoing)| outgoing.fixed.is_some()).count(),
            done_before: selection.done_before,
            left_out: plan.left_out.len(),
            ..Self::default()
        }
    }
}

impl RedrivePreview<'_> {
    pub fn json(&self) -> Value {
        let Self { letter, outgoing, values, decoded, prediction } = self;
        let mut fields = json!({
            "id": letter.at.to_string(),
            "topic": outgoing.topic,
            "partition": outgoing.partition,
            "changed": outgoing.fixed.is_some(),
            "prediction": prediction,
        });
        for (name, value) in ["before", "after"].into_iter().zip(values) {
            let (name, value) = export::field(name, value.as_deref());
            fields[name] = value;
        }
        for (name, json) in ["before_json", "after_json"].into_iter().zip(decoded) {
            if let Some(json) = json {
                fields[name] = json.as_str().into();
            }
        }
        fields
    }
}
