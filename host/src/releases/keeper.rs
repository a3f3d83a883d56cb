//! Loads a route's releases in the background, and hands its driver each new version.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

use super::seating::{self, Key, Plan, Stock, Stocked};
use super::{Configured, REFUSED, ROLLED_BACK, SWAPPED, Started, Terms, Version};
use crate::clock::now;
use crate::control::{ControlRecord, ControlState, Release, ReleaseEnd, Stage};
use crate::fleet::{ControlTopic, Unfetched};
use crate::plugin::{Component, Denials, Plugins, Runtime, Shadow};
use crate::record::{Millis, Role};

/// While there are releases: for one that has failed its trial, and for the end of a probation.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const FETCH_AGAIN_AFTER: Millis = 5_000;

type Loaded = (Release, Arc<Configured>, Result<Started>);

pub struct ReleaseManager {
    runtime: Arc<Runtime>,
    configured: watch::Receiver<Arc<Configured>>,
    control: Option<Arc<ControlTopic>>,
    board: watch::Receiver<ControlState>,
    stock: Stock,
    /// One at a time, since compiling takes every core.
    loading: Option<JoinHandle<Loaded>>,
    current: Option<watch::Sender<Arc<Version>>>,
}

impl ReleaseManager {
    /// Waits for the releases that serve, so that no record meets a version that they have replaced.
    pub async fn start(
        runtime: &Arc<Runtime>,
        configured: watch::Receiver<Arc<Configured>>,
        control: Option<Arc<ControlTopic>>,
    ) -> Result<Self> {
        let board = control.as_ref().map_or_else(|| watch::channel(ControlState::default()).1, |it| it.board.clone());
        let (runtime, stock) = (runtime.clone(), Stock::new());
        let mut keeper = Self { runtime, configured, control, board, stock, loading: None, current: None };
        [SWAPPED, REFUSED, ROLLED_BACK].into_iter().for_each(|result| keeper.count(0, result));
        loop {
            let plan = keeper.plan();
            let is_missing = |release: &&Release| !keeper.stock.contains_key(&seating::key(release));
            let canary = plan.candidate.iter().filter(|release| matches!(release.stage, Stage::Canary { .. }));
            let Some(release) = plan.essential().chain(canary).find(is_missing) else {
                keeper.publish(&plan);
                return Ok(keeper);
            };
            match keeper.load(release).await? {
                (release, _, Err(error)) if error.is::<Unfetched>() => {
                    return Err(error.context(format!("cannot fetch the release {}", release.id)));
                }
                loaded => keeper.take(loaded),
            }
        }
    }

    /// Those of the route's releases, or else the configured ones, for a process that does not run them.
    pub async fn live_plugins(
        runtime: &Arc<Runtime>,
        configured: Arc<Configured>,
        control: Option<Arc<ControlTopic>>,
    ) -> Result<Arc<Plugins>> {
        let keeper = Self::start(runtime, watch::channel(configured).1, control).await?;
        Ok(keeper.versions().borrow().plugins.clone())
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
            let plan = self.plan();
            self.stock.retain(|key, _| plan.considered.iter().any(|release| release.id == key.0));
            self.publish(&plan);
            if self.loading.is_none() {
                self.loading = plan.wanted().find(|release| self.is_due(release)).map(|release| self.load(release));
            }
            // A promoted shadow has lent its compiled code by now.
            self.stock.retain(|key, _| self.loading.is_some() || plan.wanted().any(|it| seating::key(it) == *key));

            let has_releases = !self.stock.is_empty();
            tokio::select! {
                Ok(()) = self.board.changed() => {}
                Ok(()) = self.configured.changed() => {}
                Some(loaded) = OptionFuture::from(self.loading.as_mut()) => {
                    self.loading = None;
                    self.take(loaded.context("loading a release failed inside nixie; report this as a bug")?);
                }
                () = tokio::time::sleep(LOOK_INTERVAL), if has_releases => {}
                else => return Ok(()),
            }
        }
    }

    fn plan(&self) -> Plan {
        Plan::new(&self.board.borrow(), &self.stock, now())
    }

    fn is_due(&self, release: &Release) -> bool {
        self.stock.get(&seating::key(release)).is_none_or(|stocked| {
            !Arc::ptr_eq(&stocked.under, &self.configured.borrow()) || stocked.again_at.is_some_and(|at| at <= now())
        })
    }

    fn load(&self, release: &Release) -> JoinHandle<Loaded> {
        let (runtime, control, release) = (self.runtime.clone(), self.control.clone(), release.clone());
        let mut earlier = self.stock.iter().filter(|(key, _)| key.0 == release.id);
        let compiled = earlier.find_map(|(_, stocked)| Some(stocked.started.as_ref()?.component.clone()));
        let under = self.configured.borrow().clone();
        tokio::spawn(async move {
            let start = async {
                let (compiler, wanted) = (runtime.clone(), release.clone());
                let fetch = move || {
                    let control = control.context("releases come from the control topic")?;
                    Component::compile(&compiler, &control.download(&wanted)?)
                };
                let component = spawn_blocking(|| compiled.map_or_else(fetch, Ok)).await??;
                let terms = Terms::at(release.stage, release.settings.clone());
                anyhow::ensure!(component.roles() == release.roles, "it has other roles than it says; deploy it again");
                Started::new(&runtime, &under.route, component, &terms).await
            };
            let started = start.await;
            (release, under, started)
        })
    }

    fn take(&mut self, (release, under, loaded): Loaded) {
        let earlier = self.stock.remove(&seating::key(&release));
        let (earlier, said) = earlier.map_or((None, None), |earlier| (earlier.started, earlier.refusal));
        let stocked = match loaded {
            Ok(started) => Stocked { started: Some(started), refusal: None, under, again_at: None },
            Err(error) => {
                let cause = format!("{error:#}");
                if said.as_ref() != Some(&cause) {
                    let (route, plugin) = (&under.route.name, release.label());
                    tracing::warn!(route, release = release.id, plugin, cause, "release refused; the old one stays");
                    self.count(1, REFUSED);
                }
                let again_at = error.is::<Unfetched>().then(|| now() + FETCH_AGAIN_AFTER);
                Stocked { started: earlier, refusal: Some(cause), under, again_at }
            }
        };
        self.stock.insert(seating::key(&release), stocked);
    }

    /// The seats already pass over such a release. This tells the other instances.
    fn roll_back_failures(&mut self) {
        let sentence = |(key, stocked): (&Key, &Stocked)| {
            Some((key.clone(), stocked.started.as_ref()?.plugins().find_map(|plugin| plugin.sentence())?.to_owned()))
        };
        for (key, cause) in Vec::from_iter(self.stock.iter().filter_map(sentence)) {
            let (under, release) = (self.configured.borrow().clone(), key.0.clone());
            tracing::warn!(route = under.route.name, release, cause, "release rolled back");
            self.count(1, ROLLED_BACK);
            self.stock.insert(key, Stocked { started: None, refusal: Some(cause.clone()), under, again_at: None });
            if let Some(control) = &self.control {
                control.expect(control.post(&ControlRecord::Ended(ReleaseEnd {
                    stamp: control.stamp(),
                    release,
                    cause,
                })));
            }
        }
    }

    fn publish(&mut self, plan: &Plan) {
        let configured = self.configured.borrow().clone();
        let Some(([processor, classifier], lineup)) = plan.seats(&self.stock, &configured) else { return };
        let old = self.current.as_ref().map(|current| current.borrow().clone());
        let mut plugins = Plugins::new(processor, classifier);
        let fingerprint = plugins.fingerprint();
        let unchanged = old.as_ref().filter(|old| old.fingerprint == fingerprint);
        plugins.shadow = self.shadow(plan, &plugins, unchanged.and_then(|old| old.plugins.shadow.clone()));
        self.rest_the_others(plan, &plugins, &configured);

        let refusals = self.stock.iter().filter_map(|(key, stocked)| Some((key.0.clone(), stocked.refusal.clone()?)));
        let new = Version { plugins: Arc::new(plugins), fingerprint, lineup, refusals: refusals.collect() };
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
        if (&old.plugins, &old.lineup, &old.refusals) != (&new.plugins, &new.lineup, &new.refusals) {
            current.send_replace(Arc::new(new));
        }
    }

    /// Its comparison starts anew when either side changes.
    fn shadow(&self, plan: &Plan, live: &Plugins, running: Option<Arc<Shadow>>) -> Option<Arc<Shadow>> {
        let key = plan.candidate.as_ref().map(seating::key).filter(|(_, is_shadow)| *is_shadow)?;
        let Stocked { started: Some(started), under, .. } = self.stock.get(&key)? else { return None };
        if let Some(running) = running.filter(|running| started.plugins().next() == Some(running.candidate())) {
            return Some(running);
        }
        let [processor, classifier] = Role::ALL.map(|role| started.plugin(role).cloned());
        let classifier = classifier.or_else(|| live.classifier.live().map(|live| live.offline(Denials::AreExpected)));
        let route = &under.route.name;
        let shadow = Shadow::start(route, processor, classifier);
        let shadow =
            shadow.inspect_err(|error| tracing::warn!(route, cause = %error, "the shadow does not run")).ok()?;
        tracing::info!(route, release = key.0, plugin = &*shadow.candidate().label, "shadow starts");
        Some(shadow)
    }

    /// A version that only stands by for a rollback need not keep an instance for each call that it once had.
    fn rest_the_others(&self, plan: &Plan, plugins: &Plugins, configured: &Configured) {
        let spare = self.stock.iter().filter(|(key, _)| !plan.serving().any(|release| release.id == key.0));
        let spare = spare.filter_map(|(_, stocked)| stocked.started.as_ref()).flat_map(Started::plugins);
        let all = spare.chain(Role::ALL.into_iter().filter_map(|role| configured.plugin(role)));
        all.filter(|plugin| plugins.in_use().all(|(.., used)| used != *plugin)).for_each(|plugin| plugin.rest());
    }

    fn count(&self, swaps: u64, result: &'static str) {
        super::count(&self.runtime, &self.configured.borrow().route, swaps, result);
    }
}
