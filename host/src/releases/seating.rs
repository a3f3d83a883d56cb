//! Which of the board's releases an instance needs, and the seats that they make.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Configured, Started};
use crate::control::{ActiveReleases, ControlState, Release, Stage};
use crate::plugin::{Plugin, VersionChain};
use crate::record::{Millis, Role};

/// A release's id, and whether it runs as a shadow, which has other grants.
pub type Key = (String, bool);

pub fn key(release: &Release) -> Key {
    (release.id.clone(), matches!(release.stage, Stage::Shadow { .. }))
}

/// What this instance has made of a release.
pub struct Stocked {
    pub started: Option<Started>,
    /// With `started`, it is a changed config that was refused, and the earlier one goes on.
    pub refusal: Option<String>,
    /// It is started again when the config changes, or at `again_at`.
    pub under: Arc<Configured>,
    pub again_at: Option<Millis>,
}

pub type Stock = BTreeMap<Key, Stocked>;

/// The releases that count here: those that this instance has refused are passed over.
pub struct Plan {
    /// For each role: the live one, the one before it, and what that would fall back on after a rollback.
    stacks: [Vec<Release>; 2],
    pub candidate: Option<Release>,
    /// All that were looked at on the way, the refused ones too.
    pub considered: Vec<Release>,
    now: Millis,
}

impl Plan {
    pub fn new(board: &ControlState, stock: &Stock, now: Millis) -> Self {
        let mut considered = Vec::new();
        let mut is_usable = |release: &&Release| {
            considered.push((*release).clone());
            stock.get(&key(release)).is_none_or(|stocked| stocked.started.is_some())
        };
        let stacks = Role::ALL.map(|role| {
            let mut usable = board.live_for(role).filter(&mut is_usable).cloned();
            let mut stack = Vec::from_iter(usable.by_ref().take(2));
            if stack.get(1).is_some_and(|standby| standby.is_on_probation(now)) {
                stack.extend(usable.next());
            }
            stack
        });
        let candidate = board.candidates().next().filter(is_usable).cloned();
        Self { stacks, candidate, considered, now }
    }

    /// Those without which no version can be made: the live ones, and what they fall back on.
    pub fn essential(&self) -> impl Iterator<Item = &Release> {
        self.stacks.iter().flat_map(|stack| stack.iter().take(1 + usize::from(self.is_on_probation(stack))))
    }

    /// Those that get records when they are ready.
    pub fn serving(&self) -> impl Iterator<Item = &Release> {
        self.stacks.iter().filter_map(|stack| stack.first()).chain(&self.candidate)
    }

    /// The most urgent first.
    pub fn wanted(&self) -> impl Iterator<Item = &Release> {
        self.essential().chain(&self.candidate).chain(&self.considered)
    }

    /// `None` while an essential release is being loaded. A candidate joins when it is ready.
    pub fn seats(&self, stock: &Stock, configured: &Configured) -> Option<([VersionChain; 2], ActiveReleases)> {
        let started = |release: &Release| stock.get(&key(release))?.started.as_ref();
        let plugin = |release: &Release, role| -> Option<Arc<Plugin>> { started(release)?.plugin(role).cloned() };
        self.essential().try_for_each(|release| started(release).map(drop))?;
        let candidate = self.candidate.as_ref().filter(|release| started(release).is_some());

        let seats = Role::ALL.map(|role| {
            let stack = &self.stacks[role as usize];
            let at = |depth| stack.get(depth).map_or(configured.plugin(role).cloned(), |release| plugin(release, role));
            let seat = match at(0) {
                Some(live) if self.is_on_probation(stack) => VersionChain::of(at(1)).behind(live, None),
                live => VersionChain::of(live),
            };
            match candidate.map(|release| (release.stage, plugin(release, role))) {
                Some((Stage::Canary { percent }, Some(canary))) => seat.behind(canary, Some(percent)),
                _ => seat,
            }
        });
        Some((seats, ActiveReleases::new(self.stacks.each_ref().map(|stack| stack.first()), candidate)))
    }

    fn is_on_probation(&self, stack: &[Release]) -> bool {
        stack.first().is_some_and(|live| live.is_on_probation(self.now))
    }
}

#[test]
fn a_standby_on_probation_has_what_it_would_fall_back_on_loaded_too() {
    use crate::control::{Chunks, ControlRecord, Stamp};

    let mut board = ControlState::default();
    for (offset, probation_until) in [0, 0, 100, 200].into_iter().enumerate() {
        let release = Release {
            stamp: Stamp { at: 0, by: "on-call".into() },
            id: offset.to_string(),
            name: "p.wasm".into(),
            sha256: "aa".into(),
            size: 1,
            roles: vec![Role::Processor],
            settings: None,
            stage: Stage::Live { probation_until },
            chunks: Chunks::default(),
        };
        board.apply(offset as i64, &ControlRecord::Release(Box::new(release)).encode()).unwrap();
    }
    let considered = |now| Vec::from_iter(Plan::new(&board, &Stock::new(), now).considered.into_iter().map(|it| it.id));
    assert_eq!(considered(50), ["3", "2", "1"]);
    assert_eq!(considered(150), ["3", "2"]);
}
