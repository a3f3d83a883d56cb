//! What the route's plugins would make of a redriven record. They get no HTTP, and their outputs go nowhere.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tokio::time::Instant;

use super::Letter;
use super::plan::{Parcel, Target};
use crate::plugin::{DeniedHttp, Plugins, VersionChain};
use crate::record::{Record, Redrive, Role};

/// For all the letters together.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Prediction {
    Succeeds,
    Fails { class: &'static str, error_type: String, message: String },
    Unknown { cause: String },
}

pub struct Oracle {
    /// By route; or why they could not be loaded.
    plugins: BTreeMap<String, Result<Plugins, String>>,
    deadline: Instant,
}

impl Oracle {
    /// From the plugins that each route has now.
    pub fn new(live: BTreeMap<String, Result<Arc<Plugins>>>) -> Self {
        let offline = |live: Arc<Plugins>| {
            let [processor, classifier] = Role::ALL
                .map(|role| VersionChain::of(live.chain(role).live().map(|it| it.offline(DeniedHttp::Silent))));
            Plugins::new(processor, classifier)
        };
        let unloaded = |error| format!("its plugins do not load here: {error:#}");
        let plugins = live.into_iter().map(|(route, live)| (route, live.map(offline).map_err(unloaded))).collect();
        Self { plugins, deadline: Instant::now() + PATIENCE }
    }

    pub async fn predict(&self, letter: &Letter<'_>, parcel: &Parcel, target: &Target) -> Prediction {
        let unknown = |cause: &str| Prediction::Unknown { cause: cause.into() };
        let Some(route) = letter.route else { return unknown("there is no route whose plugins could be tried") };
        let plugins = match &self.plugins[&route.name] {
            _ if matches!(target, Target::Topic(topic) if !route.topics.contains(topic)) => {
                return unknown("the route does not read that topic");
            }
            _ if Instant::now() > self.deadline => {
                return unknown("the first letters took the 30 s that trying may take");
            }
            Err(cause) => return unknown(cause),
            Ok(plugins) => plugins,
        };
        let origin = letter.facts.origin().unwrap_or_else(|| letter.at.clone());
        let redrive = Redrive::counted(letter.facts.redrives + 1);
        let record = Arc::new(Record { redrive, ..Record::fresh(origin, parcel.content().clone()) });
        let Err(classified) = plugins.attempt(&record, 1, Instant::now()).await.result else {
            return Prediction::Succeeds;
        };
        let (class, failure) = (classified.class().name(), classified.failure);
        // A plugin may report the denied call in its own words, or trap on it.
        let may_be_denial = failure.is_fault() || failure.hint.is_none_or(|hint| hint.may_be_outage());
        if may_be_denial && !route.processor.allow_http.is_empty() {
            return unknown("the processor calls a service, which a dry run must not");
        }
        Prediction::Fails { class, error_type: failure.error_type, message: failure.message }
    }
}
