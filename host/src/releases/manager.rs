//! Loads a route's releases in the background, and hands its driver each new version.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

use super::selection::{self, CachedRelease, ReleaseCache, ReleaseKey, ReleaseSelection};
use super::{ConfiguredPlugins, PluginOverrides, REFUSED, ROLLED_BACK, SWAPPED, StartedComponent, Version};
use crate::clock::now;
use crate::control::{ControlRecord, ControlState, Release, ReleaseEnd, Stage};
use crate::fleet::{ControlTopic, DownloadError};
use crate::plugin::{Component, DeniedHttp, Plugins, Runtime, Shadow};
use crate::record::{Millis, Role};

/// The manager checks this often for a release that must be rolled back, and for the end of a probation.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const FETCH_AGAIN_AFTER: Millis = 5_000;

type LoadResult = (Release, Arc<ConfiguredPlugins>, Result<StartedComponent>);

pub struct ReleaseManager {
    runtime: Arc<Runtime>,
    configured: watch::Receiver<Arc<ConfiguredPlugins>>,
    control: Option<Arc<ControlTopic>>,
    control_state: watch::Receiver<ControlState>,
    cache: ReleaseCache,
    /// One release loads at a time, since compiling takes every core.
    loading: Option<JoinHandle<LoadResult>>,
    current: Option<watch::Sender<Arc<Version>>>,
}

impl ReleaseManager {
    /// Waits for the releases that serve, so that no record meets a version that they have replaced.
    pub async fn start(
        runtime: &Arc<Runtime>,
        configured: watch::Receiver<Arc<ConfiguredPlugins>>,
        control: Option<Arc<ControlTopic>>,
    ) -> Result<Self> {
        let control_state =
            control.as_ref().map_or_else(|| watch::channel(ControlState::default()).1, |it| it.state.clone());
        let runtime = runtime.clone();
        let cache = ReleaseCache::new();
        let mut manager = Self { runtime, configured, control, control_state, cache, loading: None, current: None };
        for result in [SWAPPED, REFUSED, ROLLED_BACK] {
            manager.count(0, result);
        }
        loop {
            let selected = manager.select();
            let is_missing = |release: &&Release| !manager.cache.contains_key(&selection::key(release));
            let canary = selected.candidate.iter().filter(|release| matches!(release.stage, Stage::Canary { .. }));
            let Some(release) = selected.essential().chain(canary).find(is_missing) else {
                manager.publish(&selected);
                return Ok(manager);
            };
            match manager.load(release).await? {
                (release, _, Err(error)) if error.is::<DownloadError>() => {
                    return Err(error.context(format!("cannot fetch the release {}", release.id)));
                }
                loaded => manager.store(loaded),
            }
        }
    }

    /// Loads the plugins that serve the route now, for a process that does not run it.
    pub async fn live_plugins(
        runtime: &Arc<Runtime>,
        configured: Arc<ConfiguredPlugins>,
        control: Option<Arc<ControlTopic>>,
    ) -> Result<Arc<Plugins>> {
        let manager = Self::start(runtime, watch::channel(configured).1, control).await?;
        Ok(manager.versions().borrow().plugins.clone())
    }

    pub fn versions(&self) -> watch::Receiver<Arc<Version>> {
        self.current.as_ref().expect("`start` publishes the first").subscribe()
    }

    pub fn control(&self) -> Option<&Arc<ControlTopic>> {
        self.control.as_ref()
    }

    pub async fn run(mut self) -> Result<()> {
        loop {
            self.roll_back_failures();
            let selected = self.select();
            self.cache.retain(|key, _| selected.considered.iter().any(|release| release.id == key.0));
            self.publish(&selected);
            if self.loading.is_none() {
                self.loading = selected.wanted().find(|release| self.is_due(release)).map(|release| self.load(release));
            }
            // A promoted shadow's compiled code has been reused by now, so its entry can go.
            self.cache
                .retain(|key, _| self.loading.is_some() || selected.wanted().any(|it| selection::key(it) == *key));

            let has_releases = !self.cache.is_empty();
            tokio::select! {
                Ok(()) = self.control_state.changed() => {}
                Ok(()) = self.configured.changed() => {}
                Some(loaded) = OptionFuture::from(self.loading.as_mut()) => {
                    self.loading = None;
                    self.store(loaded.context("loading a release failed inside nixie; report this as a bug")?);
                }
                () = tokio::time::sleep(POLL_INTERVAL), if has_releases => {}
                else => return Ok(()),
            }
        }
    }

    fn select(&self) -> ReleaseSelection {
        ReleaseSelection::new(&self.control_state.borrow(), &self.cache, now())
    }

    fn is_due(&self, release: &Release) -> bool {
        self.cache.get(&selection::key(release)).is_none_or(|cached| {
            !cached.loaded_with.has_plugins_of(&self.configured.borrow())
                || cached.retry_at.is_some_and(|at| at <= now())
        })
    }

    fn load(&self, release: &Release) -> JoinHandle<LoadResult> {
        let runtime = self.runtime.clone();
        let control = self.control.clone();
        let release = release.clone();
        let mut earlier = self.cache.iter().filter(|(key, _)| key.0 == release.id);
        let compiled = earlier.find_map(|(_, cached)| Some(cached.started.as_ref()?.component.clone()));
        let loaded_with = self.configured.borrow().clone();
        tokio::spawn(async move {
            let start = async {
                let compiler = runtime.clone();
                let wanted = release.clone();
                let fetch = move || {
                    let control = control.context("releases come from the control topic")?;
                    Component::compile(&compiler, &control.download(&wanted)?)
                };
                let component = spawn_blocking(|| compiled.map_or_else(fetch, Ok)).await??;
                let overrides = PluginOverrides::for_stage(release.stage, release.settings.clone());
                anyhow::ensure!(component.roles() == release.roles, "it has other roles than it says; deploy it again");
                StartedComponent::new(&runtime, &loaded_with.route, component, &overrides).await
            };
            let started = start.await;
            (release, loaded_with, started)
        })
    }

    fn store(&mut self, (release, loaded_with, loaded): LoadResult) {
        let earlier = self.cache.remove(&selection::key(&release));
        let (earlier, earlier_refusal) = earlier.map_or((None, None), |earlier| (earlier.started, earlier.refusal));
        let cached = match loaded {
            Ok(started) => CachedRelease { started: Some(started), refusal: None, loaded_with, retry_at: None },
            Err(error) => {
                let cause = format!("{error:#}");
                if earlier_refusal.as_ref() != Some(&cause) {
                    let route = &loaded_with.route.name;
                    let plugin = release.label();
                    tracing::warn!(route, release = release.id, plugin, cause, "release refused; the old one stays");
                    self.count(1, REFUSED);
                }
                let retry_at = error.is::<DownloadError>().then(|| now() + FETCH_AGAIN_AFTER);
                CachedRelease { started: earlier, refusal: Some(cause), loaded_with, retry_at }
            }
        };
        self.cache.insert(selection::key(&release), cached);
    }

    /// Tells the other instances of releases that must be rolled back. The version chains here already skip them.
    fn roll_back_failures(&mut self) {
        let rollback_reason = |(key, cached): (&ReleaseKey, &CachedRelease)| {
            Some((
                key.clone(),
                cached.started.as_ref()?.plugins().find_map(|plugin| plugin.rollback_reason())?.to_owned(),
            ))
        };
        for (key, cause) in Vec::from_iter(self.cache.iter().filter_map(rollback_reason)) {
            let loaded_with = self.configured.borrow().clone();
            let release = key.0.clone();
            tracing::warn!(route = loaded_with.route.name, release, cause, "release rolled back");
            self.count(1, ROLLED_BACK);
            self.cache.insert(
                key,
                CachedRelease { started: None, refusal: Some(cause.clone()), loaded_with, retry_at: None },
            );
            if let Some(control) = &self.control {
                control.warn_on_failure(control.send(&ControlRecord::Ended(ReleaseEnd {
                    attribution: control.attribution(),
                    release,
                    cause,
                })));
            }
        }
    }

    fn publish(&mut self, selected: &ReleaseSelection) {
        let configured = self.configured.borrow().clone();
        let Some(([processor, classifier], releases)) = selected.chains(&self.cache, &configured) else { return };
        let old = self.current.as_ref().map(|current| current.borrow().clone());
        let mut plugins = Plugins::new(processor, classifier);
        let fingerprint = plugins.fingerprint();
        let unchanged = old.as_ref().filter(|old| old.fingerprint == fingerprint);
        plugins.shadow = self.shadow(selected, &plugins, unchanged.and_then(|old| old.plugins.shadow.clone()));

        let refusals = self.cache.iter().filter_map(|(key, cached)| Some((key.0.clone(), cached.refusal.clone()?)));
        let new = Version {
            plugins: Arc::new(plugins),
            configured: configured.clone(),
            fingerprint,
            releases,
            refusals: refusals.collect(),
        };
        let (Some(current), Some(old)) = (&self.current, old) else {
            self.current = Some(watch::Sender::new(Arc::new(new)));
            return;
        };
        if old.fingerprint != new.fingerprint {
            let [processor, classifier] = Role::ALL.map(|role| new.plugins.label(role));
            let canary = new.plugins.in_use().find(|(_, stage, _)| *stage == "canary").map(|(.., it)| &*it.label);
            tracing::info!(route = configured.route.name, processor, classifier, canary, "plugin swapped");
            self.count(1, SWAPPED);
        }
        let has_new_config = !Arc::ptr_eq(&old.configured, &configured);
        if has_new_config {
            warn_of_overridden_changes(selected, &old.configured, &configured);
        }
        if has_new_config
            || (&old.plugins, &old.releases, &old.refusals) != (&new.plugins, &new.releases, &new.refusals)
        {
            current.send_replace(Arc::new(new));
        }
    }

    /// Keeps or starts the shadow. Its comparison starts anew when either side changes.
    fn shadow(&self, selected: &ReleaseSelection, live: &Plugins, running: Option<Arc<Shadow>>) -> Option<Arc<Shadow>> {
        let key = selected.candidate.as_ref().map(selection::key).filter(|(_, is_shadow)| *is_shadow)?;
        let CachedRelease { started: Some(started), loaded_with, .. } = self.cache.get(&key)? else { return None };
        if let Some(running) = running.filter(|running| started.plugins().next() == Some(running.candidate())) {
            return Some(running);
        }
        let [processor, classifier] = Role::ALL.map(|role| started.plugin(role).cloned());
        let classifier = classifier.or_else(|| live.classifier.live().map(|live| live.offline(DeniedHttp::Silent)));
        let route = &loaded_with.route.name;
        let shadow = Shadow::start(route, processor, classifier);
        let shadow =
            shadow.inspect_err(|error| tracing::warn!(route, cause = %error, "the shadow does not run")).ok()?;
        tracing::info!(route, release = key.0, plugin = &*shadow.candidate().label, "shadow starts");
        Some(shadow)
    }

    fn count(&self, swaps: u64, result: &'static str) {
        super::count(&self.runtime, &self.configured.borrow().route, swaps, result);
    }
}

/// A release takes the place of the configured component, and of the settings too if it has its own.
fn warn_of_overridden_changes(selected: &ReleaseSelection, old: &ConfiguredPlugins, new: &ConfiguredPlugins) {
    for (((role, before), old_plugin), ((_, after), new_plugin)) in old.tables().zip(new.tables()) {
        let Some(release) = selected.serving().find(|it| !it.is_candidate() && it.roles.contains(&role)) else {
            continue;
        };
        let overridden = [
            ("plugin", old_plugin.label != new_plugin.label),
            ("settings", before.settings != after.settings && release.settings.is_some()),
        ];
        for (key, _) in overridden.into_iter().filter(|(_, is_overridden)| *is_overridden) {
            let key = format!("routes.{}.{}.{key}", new.route.name, role.name());
            let fix = "deploy again with the change, or run `nixie plugin rollback --configured`";
            tracing::warn!(
                route = new.route.name,
                key,
                release = release.id,
                mend = fix,
                "a release overrides this change"
            );
        }
    }
}
