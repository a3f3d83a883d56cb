//! Selects the releases that an instance needs from the control state, and builds their version chains.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ConfiguredPlugins, StartedComponent};
use crate::control::{ActiveReleases, ControlState, Release, Stage};
use crate::plugin::{Plugin, VersionChain};
use crate::record::{Millis, Role};

/// A release's id, and whether it runs as a shadow, which has other grants.
pub type ReleaseKey = (String, bool);

pub fn key(release: &Release) -> ReleaseKey {
    (release.id.clone(), matches!(release.stage, Stage::Shadow { .. }))
}

/// The result of loading a release on this instance.
pub struct CachedRelease {
    pub started: Option<StartedComponent>,
    /// Why the last load failed. If `started` is set too, a changed config was refused and the earlier one serves.
    pub refusal: Option<String>,
    /// The config that it was loaded with. It is loaded again when that changes, or at `retry_at`.
    pub loaded_with: Arc<ConfiguredPlugins>,
    pub retry_at: Option<Millis>,
}

pub type ReleaseCache = BTreeMap<ReleaseKey, CachedRelease>;

/// The releases that apply to this instance. Those that it has refused are skipped.
pub struct ReleaseSelection {
    /// Each role has its live release, the one before it, and what that would fall back on after a rollback.
    stacks: [Vec<Release>; 2],
    pub candidate: Option<Release>,
    /// Every release that was looked at, including the refused ones.
    pub considered: Vec<Release>,
    now: Millis,
}

impl ReleaseSelection {
    pub fn new(control_state: &ControlState, cache: &ReleaseCache, now: Millis) -> Self {
        let mut considered = Vec::new();
        let mut is_usable = |release: &&Release| {
            considered.push((*release).clone());
            cache.get(&key(release)).is_none_or(|cached| cached.started.is_some())
        };
        let stacks = Role::ALL.map(|role| {
            let mut usable = control_state.live_for(role).filter(&mut is_usable).cloned();
            let mut stack = Vec::from_iter(usable.by_ref().take(2));
            if stack.get(1).is_some_and(|standby| standby.is_on_probation(now)) {
                stack.extend(usable.next());
            }
            stack
        });
        let candidate = control_state.candidates().next().filter(is_usable).cloned();
        Self { stacks, candidate, considered, now }
    }

    /// Lists the releases without which no version can be made: the live ones, and what they fall back on.
    pub fn essential(&self) -> impl Iterator<Item = &Release> {
        self.stacks.iter().flat_map(|stack| stack.iter().take(1 + usize::from(self.is_on_probation(stack))))
    }

    /// Lists the releases that get records once they are loaded.
    pub fn serving(&self) -> impl Iterator<Item = &Release> {
        self.stacks.iter().filter_map(|stack| stack.first()).chain(&self.candidate)
    }

    /// Lists the releases to load, the most urgent first.
    pub fn wanted(&self) -> impl Iterator<Item = &Release> {
        self.essential().chain(&self.candidate).chain(&self.considered)
    }

    /// Returns `None` while an essential release is being loaded. A candidate joins when it is ready.
    pub fn chains(
        &self,
        cache: &ReleaseCache,
        configured: &ConfiguredPlugins,
    ) -> Option<([VersionChain; 2], ActiveReleases)> {
        let started = |release: &Release| cache.get(&key(release))?.started.as_ref();
        let plugin = |release: &Release, role| -> Option<Arc<Plugin>> { started(release)?.plugin(role).cloned() };
        self.essential().try_for_each(|release| started(release).map(drop))?;
        let candidate = self.candidate.as_ref().filter(|release| started(release).is_some());

        let chains = Role::ALL.map(|role| {
            let stack = &self.stacks[role as usize];
            let at = |depth| stack.get(depth).map_or(configured.plugin(role).cloned(), |release| plugin(release, role));
            let chain = match at(0) {
                Some(live) if self.is_on_probation(stack) => VersionChain::of(at(1)).with_new_version(live, None),
                live => VersionChain::of(live),
            };
            match candidate.map(|release| (release.stage, plugin(release, role))) {
                Some((Stage::Canary { percent }, Some(canary))) => chain.with_new_version(canary, Some(percent)),
                _ => chain,
            }
        });
        Some((chains, ActiveReleases::new(self.stacks.each_ref().map(|stack| stack.first()), candidate)))
    }

    fn is_on_probation(&self, stack: &[Release]) -> bool {
        stack.first().is_some_and(|live| live.is_on_probation(self.now))
    }
}

#[test]
fn a_standby_on_probation_has_what_it_would_fall_back_on_loaded_too() {
    use crate::control::{Attribution, ChunkLocation, ControlRecord};

    let mut control_state = ControlState::default();
    for (offset, probation_until) in [0, 0, 100, 200].into_iter().enumerate() {
        let release = Release {
            attribution: Attribution { at: 0, by: "on-call".into() },
            id: offset.to_string(),
            name: "p.wasm".into(),
            sha256: "aa".into(),
            size: 1,
            roles: vec![Role::Processor],
            settings: None,
            stage: Stage::Live { probation_until },
            chunks: ChunkLocation::default(),
            deployed: None,
        };
        control_state.apply(offset as i64, &ControlRecord::Release(Box::new(release)).encode()).unwrap();
    }
    let considered = |now| {
        Vec::from_iter(
            ReleaseSelection::new(&control_state, &ReleaseCache::new(), now).considered.into_iter().map(|it| it.id),
        )
    };
    assert_eq!(considered(50), ["3", "2", "1"]);
    assert_eq!(considered(150), ["3", "2"]);
}
