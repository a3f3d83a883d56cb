//! A component with its settings and grants, and its pool of instances.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::batch::{BatchResult, BatchResults, BatchState};
use super::cpu_permits::CpuPermits;
use super::fault_stats::FaultStats;
use super::http::{DeniedHttp, HttpClient};
use super::instance::{CallArgs, Instance, SettingsRefused};
use super::limits::OutOfMemory;
use super::log::PluginLog;
use super::outcome::Outcome;
use super::pool::InstancePool;
use super::state::Grants;
use super::{Component, Runtime, outcome, secrets};
use crate::config::{HttpOrigin, PluginConfig, Route};
use crate::delivery::CallBatch;
use crate::oauth::TokenError;
use crate::record::{Failure, FetchedBatch, Output, Verdict, sha256};
use crate::telemetry::Throttle;

/// An instance is freed when it has been idle for one whole interval, since its memory never shrinks.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// A batch that takes longer is broken off. It usually takes a few milliseconds.
const MAX_BATCH_TIME: Duration = Duration::from_millis(100);

pub struct FinishedBatch {
    pub results: BatchResults,
    /// No record has trapped, overrun or waited.
    pub was_smooth: bool,
    pub took: Duration,
}

pub struct Plugin {
    /// The label has the form `name@sha256:…`.
    pub label: Arc<str>,
    pub component: Component,
    /// A hash of the label, the settings, the limits and the grants.
    pub(super) identity: String,
    pub(super) grants: Arc<Grants>,
    pub(super) fault_stats: FaultStats,
    settings: String,
    /// Instances are made on demand, so there are never more than the calls that were in flight at once.
    idle: InstancePool,
    is_adding_instance: AtomicBool,
}

/// Each plugin has its own instances, so it equals only itself.
impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Plugin {
    /// Starts one instance, to show that the plugin works. `config.plugin` is ignored in favour of `component`.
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
        let log =
            PluginLog { route: route.name.clone(), plugin: component.name.clone(), throttle: Throttle::default() };
        let log = Arc::new(log);
        let (table, for_client) = (config.clone(), log.clone());
        let http = tokio::task::spawn_blocking(move || HttpClient::new(&table, &for_client)).await??;
        let label = component.label();
        let timeout = config.timeout.0;
        let memory = config.memory.0;
        let origins: Vec<_> = config.allow_http.iter().map(HttpOrigin::as_str).collect();
        let identity = serde_json::json!([label, config.settings, config.timeout.millis(), memory, origins]);
        let grants = Grants {
            timeout,
            memory,
            route: route.clone(),
            http,
            denied_http: DeniedHttp::Logged,
            offline_requests: Arc::default(),
            registry: runtime.registry.clone(),
            log,
            telemetry: runtime.telemetry.clone(),
            ticker: runtime.ticker.clone(),
            cpu_permits: CpuPermits::default(),
        };
        let plugin = Self {
            label: label.into(),
            component: component.clone(),
            identity: sha256(identity.to_string().as_bytes()),
            grants: Arc::new(grants),
            fault_stats: FaultStats::default(),
            settings: serde_json::to_string(&config.settings)?,
            idle: InstancePool::default(),
            is_adding_instance: AtomicBool::new(false),
        };
        match plugin.instantiate().await {
            Ok(instance) => plugin.idle.put(instance, 1),
            Err(error) if error.is::<SettingsRefused>() => bail!("{}; correct its `settings`", plugin.cause(&error)),
            Err(error) => bail!("it does not start: {}; fix the plugin, or raise its limit", plugin.cause(&error)),
        }
        let plugin = Arc::new(plugin);
        tokio::spawn(free_idle_instances(Arc::downgrade(&plugin)));
        Ok(plugin)
    }

    /// Tries the OAuth credentials, if it has some.
    pub async fn check_sign_in(&self) -> Result<(), TokenError> {
        let Some(http) = &self.grants.http else { return Ok(()) };
        http.check_sign_in().await
    }

    /// Returns a copy for dry runs, with instances of its own and no HTTP.
    pub fn offline(&self, denied_http: DeniedHttp) -> Arc<Self> {
        let grants = Grants {
            http: None,
            denied_http,
            offline_requests: Arc::default(),
            cpu_permits: CpuPermits::default(),
            ..(*self.grants).clone()
        };
        Arc::new(Self {
            label: self.label.clone(),
            component: self.component.clone(),
            identity: self.identity.clone(),
            grants: Arc::new(grants),
            fault_stats: FaultStats::default(),
            settings: self.settings.clone(),
            idle: InstancePool::default(),
            is_adding_instance: AtomicBool::new(false),
        })
    }

    /// Returns why this version must be rolled back, if it must.
    pub fn rollback_reason(&self) -> Option<&str> {
        self.fault_stats.rollback_reason()
    }

    pub(super) fn completed_calls(&self) -> u64 {
        self.idle.completed_calls()
    }

    pub(super) async fn process(&self, mut args: CallArgs<'_>) -> Outcome<Vec<Output>> {
        let mut used = self.idle.take();
        let mut is_repeat = false;
        let mut is_outcome_unknown = false;
        loop {
            let is_fresh = used.is_none();
            let mut instance = match used.take() {
                Some(instance) => instance,
                None => self.fresh_instance(&mut args).await?,
            };
            let processed = instance.process(args).await;
            let requests = (!matches!(processed, Ok(Ok(_)))).then(|| instance.request_summary());
            let Some(processed) = self.put_back(instance, is_fresh, processed).transpose() else { continue };
            let mut failure = match processed.flatten() {
                Ok(mut outputs) => {
                    if let Some(first) = outputs.first_mut() {
                        first.label = Some(self.label.clone());
                    }
                    return Ok(outputs);
                }
                Err(failure) => failure,
            };
            let requests = requests.unwrap_or_default();
            is_outcome_unknown |= requests.is_outcome_unknown();
            // A stale connection or token is no fault of the record, so it costs no attempt.
            if requests.deserves_repeat && !std::mem::replace(&mut is_repeat, true) {
                args.began = Instant::now();
                used = self.idle.take();
                continue;
            }
            requests.explain(&mut failure, args.may_be_in_progress || is_outcome_unknown);
            failure.is_outcome_unknown = is_outcome_unknown;
            return Err(failure);
        }
    }

    /// Returns how many of so many batches could start now. A start may take long, so more instances are made aside.
    pub fn instances_for_batches(self: &Arc<Self>, wanted: usize) -> usize {
        let idle = self.idle.idle_count();
        if idle < wanted && !self.is_adding_instance.swap(true, Relaxed) {
            let plugin = self.clone();
            tokio::spawn(async move {
                // A single call will meet the same error, and report it.
                if let Ok(instance) = plugin.instantiate().await {
                    plugin.idle.put(instance, 0);
                }
                plugin.is_adding_instance.store(false, Relaxed);
            });
        }
        idle.min(wanted)
    }

    /// A batch that traps or overruns has no results. Its records run singly, and only those calls count.
    pub async fn process_batch(self: Arc<Self>, fetched: Arc<FetchedBatch>, batch: CallBatch) -> FinishedBatch {
        let began = Instant::now();
        let no_results = |was_smooth| FinishedBatch { results: Vec::new(), was_smooth, took: Duration::ZERO };
        let Some(mut instance) = self.idle.take() else { return no_results(true) };
        let time_limit = self.grants.timeout.min(MAX_BATCH_TIME);
        let mut results = match instance.process_batch(BatchState::new(fetched, batch), time_limit).await {
            Ok(results) => results,
            Err(error) => {
                self.log_broken_batch(&error);
                return no_results(false);
            }
        };
        for (_, result) in &mut results {
            if let BatchResult::Called(called) = result
                && let Ok([first, ..]) = called.result.as_deref_mut()
            {
                first.label = Some(self.label.clone());
            }
        }
        let was_smooth = !instance.has_waited();
        // With many busy routes, the wait for a core would make the records seem too slow for batches.
        let took = began.elapsed().saturating_sub(instance.queued());
        self.idle.put(instance, results.len());
        FinishedBatch { results, was_smooth, took }
    }

    /// The error's message may quote a record, so only its type is logged.
    fn log_broken_batch(&self, error: &wasmtime::Error) {
        let PluginLog { route, plugin, throttle } = &*self.grants.log;
        if let Some(admitted) = throttle.admit() {
            let (cause, suppressed) = (outcome::from_error(error).error_type, admitted.suppressed);
            tracing::info!(route, plugin, cause, suppressed, "a batch was broken off, so its records run singly");
        }
    }

    /// The error is the classifier's own failure.
    pub(super) async fn classify(&self, mut args: CallArgs<'_>, failure: &Failure) -> Outcome<Option<Verdict>> {
        let mut used = self.idle.take();
        loop {
            let is_fresh = used.is_none();
            let mut instance = match used.take() {
                Some(instance) => instance,
                None => self.fresh_instance(&mut args).await?,
            };
            let verdict = instance.classify(args, outcome::for_plugin(failure)).await;
            if let Some(verdict) = self.put_back(instance, is_fresh, verdict)? {
                return Ok(verdict.map(outcome::verdict));
            }
        }
    }

    /// Returns the instance to the pool. `None` means that the call must be repeated on a fresh instance, because
    /// earlier calls may have leaked the memory that it lacked.
    fn put_back<T>(&self, instance: Box<Instance>, is_fresh: bool, result: wasmtime::Result<T>) -> Outcome<Option<T>> {
        match result {
            Ok(answer) => {
                self.idle.put(instance, 1);
                Ok(Some(answer))
            }
            Err(error) if !is_fresh && error.is::<OutOfMemory>() => Ok(None),
            Err(error) => Err(outcome::from_error(&error).into()),
        }
    }

    /// The future is boxed, so that the usual call's future stays small.
    fn fresh_instance<'a>(&'a self, args: &'a mut CallArgs<'_>) -> BoxFuture<'a, Outcome<Box<Instance>>> {
        Box::pin(async {
            // Without this wait, each of a burst of long computations would start before any other work ran.
            if self.grants.cpu_permits.are_exhausted() {
                self.grants.cpu_permits.clone().yield_now().await;
            }
            let instance = self.instantiate().await.map_err(|error| outcome::no_instance(self.cause(&error)))?;
            args.began = Instant::now();
            Ok(instance)
        })
    }

    async fn instantiate(&self) -> wasmtime::Result<Box<Instance>> {
        Instance::start(&self.component.compiled, &self.component.exports, &self.grants, &self.settings).await
    }

    /// Says why an instance did not start, with secrets hidden.
    fn cause(&self, error: &wasmtime::Error) -> String {
        let variables = std::env::vars_os().filter_map(|(_, value)| value.into_string().ok());
        secrets::redact(outcome::cause(error), &serde_json::from_str(&self.settings).unwrap_or_default(), variables)
    }
}

/// Ends with the plugin.
async fn free_idle_instances(plugin: Weak<Plugin>) {
    loop {
        tokio::time::sleep(IDLE_INTERVAL).await;
        let Some(plugin) = plugin.upgrade() else { return };
        let unused = plugin.idle.take_unused();
        if !unused.is_empty() {
            // Freeing many instances takes a while.
            tokio::task::spawn_blocking(move || drop(unused));
        }
    }
}
