//! A component with its settings and grants, and its pool of instances.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::conduct::Conduct;
use super::http::{Denials, Outbound};
use super::instance::{Instance, SettingsRefused, Turn};
use super::limits::OutOfMemory;
use super::log::PluginLog;
use super::outcome::Outcome;
use super::pool::Pool;
use super::state::Grants;
use super::turnstile::Turnstile;
use super::{Component, Runtime, outcome, secrets};
use crate::config::{HttpOrigin, PluginConfig, Route};
use crate::record::{Failure, Output, Verdict, sha256};
use crate::telemetry::Throttle;

pub struct Plugin {
    /// `name@sha256:…`
    pub label: Arc<str>,
    pub component: Component,
    /// A hash of the label, the settings, the limits and the grants.
    pub(super) identity: String,
    pub(super) grants: Arc<Grants>,
    pub(super) conduct: Conduct,
    settings: String,
    /// Made on demand, so never more than the calls that were in flight at once.
    idle: Pool,
}

/// Each has its own instances, so it equals only itself.
impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Plugin {
    /// Tries one instance. Of `config`, it takes all but the file.
    pub async fn start(
        runtime: &Runtime,
        route: &Arc<Route>,
        component: &Component,
        config: &PluginConfig,
    ) -> Result<Arc<Self>> {
        ensure!(
            component.takes_settings() || config.settings.is_empty(),
            "it takes no settings, since it does not export nixie:plugin/lifecycle; remove `settings`"
        );
        let owned = config.clone();
        let http = tokio::task::spawn_blocking(move || Outbound::new(&owned)).await??;
        let log =
            PluginLog { route: route.name.clone(), plugin: component.name.clone(), throttle: Throttle::default() };
        let (label, timeout, memory) = (component.label(), config.timeout.0, config.memory.0);
        let origins: Vec<_> = config.allow_http.iter().map(HttpOrigin::as_str).collect();
        let identity = serde_json::json!([label, config.settings, config.timeout.millis(), memory, origins]);
        let (route, log, telemetry) = (route.clone(), Arc::new(log), runtime.telemetry.clone());
        let (ticker, turnstile, denials) = (runtime.ticker.clone(), Turnstile::default(), Denials::AreFaults);
        let plugin = Self {
            label: label.into(),
            component: component.clone(),
            identity: sha256(identity.to_string().as_bytes()),
            grants: Arc::new(Grants { timeout, memory, route, http, denials, log, telemetry, ticker, turnstile }),
            conduct: Conduct::default(),
            settings: serde_json::to_string(&config.settings)?,
            idle: Pool::default(),
        };
        match plugin.instantiate().await {
            Ok(instance) => plugin.idle.put(instance),
            Err(error) if error.is::<SettingsRefused>() => bail!("{}; correct its `settings`", plugin.cause(&error)),
            Err(error) => bail!("it does not start: {}; mend the plugin, or raise its limit", plugin.cause(&error)),
        }
        Ok(Arc::new(plugin))
    }

    /// A copy for rehearsals, with instances of its own and no HTTP.
    pub fn offline(&self, denials: Denials) -> Arc<Self> {
        let Grants { timeout, memory, ref route, ref log, ref telemetry, ref ticker, .. } = *self.grants;
        let (route, log, telemetry, ticker) = (route.clone(), log.clone(), telemetry.clone(), ticker.clone());
        let turnstile = Turnstile::default();
        Arc::new(Self {
            label: self.label.clone(),
            component: self.component.clone(),
            identity: self.identity.clone(),
            grants: Arc::new(Grants { timeout, memory, route, http: None, denials, log, telemetry, ticker, turnstile }),
            conduct: Conduct::default(),
            settings: self.settings.clone(),
            idle: Pool::default(),
        })
    }

    /// Why it is to be rolled back, if it has failed its trial.
    pub fn sentence(&self) -> Option<&str> {
        self.conduct.sentence()
    }

    /// Frees the idle instances but one, for a version that only stands by.
    pub fn rest(&self) {
        self.idle.keep_one();
    }

    pub(super) fn returns(&self) -> u64 {
        self.idle.returns()
    }

    pub(super) async fn process(&self, mut turn: Turn<'_>) -> Outcome<Vec<Output>> {
        let mut used = self.idle.take();
        loop {
            let is_fresh = used.is_none();
            let mut instance = match used.take() {
                Some(instance) => instance,
                None => self.fresh_instance(&mut turn).await?,
            };
            let processed = instance.process(turn).await;
            let Some(processed) = self.put_back(instance, is_fresh, processed)? else { continue };
            let mut outputs = processed?;
            outputs.iter_mut().take(1).for_each(|first| first.label = Some(self.label.clone()));
            return Ok(outputs);
        }
    }

    /// The error is the classifier's own failure.
    pub(super) async fn classify(&self, mut turn: Turn<'_>, failure: &Failure) -> Outcome<Option<Verdict>> {
        let mut used = self.idle.take();
        loop {
            let is_fresh = used.is_none();
            let mut instance = match used.take() {
                Some(instance) => instance,
                None => self.fresh_instance(&mut turn).await?,
            };
            let verdict = instance.classify(turn, outcome::for_plugin(failure)).await;
            if let Some(verdict) = self.put_back(instance, is_fresh, verdict)? {
                return Ok(verdict.map(outcome::verdict));
            }
        }
    }

    /// `None` asks for the call again: earlier calls may have leaked the memory that it lacked, and only a
    /// fresh instance can tell.
    fn put_back<T>(&self, instance: Box<Instance>, is_fresh: bool, result: wasmtime::Result<T>) -> Outcome<Option<T>> {
        match result {
            Ok(answer) => {
                self.idle.put(instance);
                Ok(Some(answer))
            }
            Err(error) if !is_fresh && error.is::<OutOfMemory>() => Ok(None),
            Err(error) => Err(outcome::from_error(&error).into()),
        }
    }

    /// Boxed, so that the usual call does not carry the room for it.
    fn fresh_instance<'a>(&'a self, turn: &'a mut Turn<'_>) -> BoxFuture<'a, Outcome<Box<Instance>>> {
        Box::pin(async {
            // Or a burst of long computations would each have its first turn before any other work.
            if self.grants.turnstile.is_crowded() {
                self.grants.turnstile.clone().pass().await;
            }
            let instance = self.instantiate().await.map_err(|error| outcome::no_instance(self.cause(&error)))?;
            turn.began = Instant::now();
            Ok(instance)
        })
    }

    async fn instantiate(&self) -> wasmtime::Result<Box<Instance>> {
        Instance::start(&self.component.compiled, &self.component.exports, &self.grants, &self.settings).await
    }

    /// Why an instance did not start.
    fn cause(&self, error: &wasmtime::Error) -> String {
        let variables = std::env::vars_os().filter_map(|(_, value)| value.into_string().ok());
        secrets::hidden(outcome::cause(error), &serde_json::from_str(&self.settings).unwrap_or_default(), variables)
    }
}
