//! Runs a candidate in a sandbox with no side effects, for `try` and `backtest`.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::Candidate;
use crate::cli::Misconfigured;
use crate::config::{HttpOrigin, Route};
use crate::plugin::{CallArgs, DeniedHttp, Plugin, Plugins, REGISTRY_UNAVAILABLE, Runtime, VersionChain};
use crate::record::{ClassifiedFailure, Failure, Output, Record, Role};
use crate::releases::PluginOverrides;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub candidate: Candidate,
    /// Let it make real HTTP calls: to the route's `allow_http`, or to each ORIGIN given
    #[arg(
        long,
        value_name = "ORIGIN",
        num_args = 0..=1,
        require_equals = true,
        value_parser = |text: &str| HttpOrigin::try_from(text.to_owned())
    )]
    allow_http: Option<Vec<HttpOrigin>>,
}

pub struct OfflineRunner {
    /// The label has the form `name@sha256:…`.
    pub label: String,
    plugins: Plugins,
    may_call_out: bool,
}

impl OfflineRunner {
    pub async fn start(
        runtime: &Runtime,
        route: &Arc<Route>,
        Options { candidate, allow_http }: &Options,
    ) -> Result<Self> {
        let uses_own_grants = allow_http.as_ref().is_some_and(Vec::is_empty);
        if uses_own_grants && route.plugins().all(|(_, table)| table.allow_http.is_empty()) {
            let fix = "name the origin, like --allow-http=http://127.0.0.1:8080";
            return Err(Misconfigured(anyhow!("--allow-http has no route's `allow_http` to take; {fix}")).into());
        }
        let origins = (!uses_own_grants).then(|| allow_http.clone().unwrap_or_default());
        let overrides = PluginOverrides { settings: candidate.settings()?, allow_http: origins };
        let started = candidate.start(runtime, route, &candidate.read()?, &overrides).await?;
        let [processor, classifier] = Role::ALL.map(|role| VersionChain::of(started.plugin(role).cloned()));
        let plugins = Plugins::new(processor, classifier);
        Ok(Self { label: started.component.label(), plugins, may_call_out: uses_own_grants })
    }

    pub fn has(&self, role: Role) -> bool {
        self.plugins.chain(role).live().is_some()
    }

    /// Counts the requests that were denied for want of `--allow-http`.
    pub fn offline_requests(&self) -> u64 {
        self.plugins.offline_requests()
    }

    /// Gives a role that the candidate lacks to one of the route's own plugins.
    pub fn fill_role(&mut self, role: Role, plugin: Option<&Arc<Plugin>>) {
        let chain = VersionChain::of(
            plugin.map(|plugin| if self.may_call_out { plugin.clone() } else { plugin.offline(DeniedHttp::Logged) }),
        );
        match role {
            Role::Processor => self.plugins.processor = chain,
            Role::Classifier => self.plugins.classifier = chain,
        }
    }

    /// Classifies the failure if one is given. Otherwise it makes the attempt, which needs a processor.
    /// The outer error says nothing of the plugin.
    pub async fn run(
        &self,
        record: &Arc<Record>,
        attempt: u32,
        failure: Option<Failure>,
    ) -> Result<Result<Vec<Output>, Box<ClassifiedFailure>>> {
        let is_given_outage = failure.as_ref().is_some_and(|failure| failure.error_type == REGISTRY_UNAVAILABLE);
        let result = match failure {
            Some(failure) => Err(self.plugins.classify_failure(record, attempt, failure).await),
            None => self.plugins.attempt(CallArgs::new(record, attempt)).await.result,
        };
        match result {
            Err(it) if it.failure.error_type == REGISTRY_UNAVAILABLE && !is_given_outage => bail!(it.failure.message),
            result => Ok(result),
        }
    }
}
