//! Judges pauses and flood holds by the control topic, and by what each instance does and reports.

use std::collections::BTreeMap;

use super::violation::{Checked, Violation, require};
use crate::control::ControlState;
use crate::record::Millis;

/// An instance that runs must have acted on a control record within this time.
const NEWS_TRAVELS: Millis = 1_000;

/// What can be seen of an instance from outside.
pub struct InstanceView<'a> {
    pub plugins: &'a str,
    /// When it last started, woke from a stall or swapped its plugins.
    pub undisturbed_since: Millis,
}

#[derive(Default)]
pub struct ControlChecker {
    paused_since: Option<Millis>,
    flood_hold: Option<PublishedHold>,
    /// When a flood hold was last in force, by the fingerprint that it named.
    last_held_at: BTreeMap<String, Millis>,
}

struct PublishedHold {
    offset: i64,
    plugins: String,
    since: Millis,
}

impl ControlChecker {
    pub fn control_topic_changed(&mut self, now: Millis, state: &ControlState) {
        self.paused_since = state.pause().map(|_| self.paused_since.unwrap_or(now));
        let current = state.flood();
        if let Some(ended) = self.flood_hold.take_if(|hold| current.is_none_or(|(offset, _)| offset != hold.offset)) {
            self.last_held_at.insert(ended.plugins, now);
        }
        if let Some((offset, hold)) = current {
            self.flood_hold.get_or_insert(PublishedHold { offset, plugins: hold.plugins.clone(), since: now });
        }
    }

    pub fn call_began(&self, now: Millis, instance: &InstanceView) -> Checked {
        let must_know = |since: Millis| now - since.max(instance.undisturbed_since) > NEWS_TRAVELS;
        require(!self.paused_since.is_some_and(must_know), Violation::CalledWhilePaused)?;
        require(!self.hold_of(instance).is_some_and(|hold| must_know(hold.since)), Violation::CalledDuringFloodHold)
    }

    /// The instance has reported a flood hold without a break since `since`.
    pub fn holds_for_flood(&self, now: Millis, instance: &InstanceView, since: Millis) -> Checked {
        let is_new = now - since.max(instance.undisturbed_since) <= NEWS_TRAVELS;
        // An instance may hold for a record that it read late, or that another has since replaced.
        let was_published = self.last_held_at.get(instance.plugins).is_some_and(|at| *at >= since - NEWS_TRAVELS);
        require(is_new || was_published || self.hold_of(instance).is_some(), Violation::FloodHoldNotPublished)
    }

    /// `before` is the instance as it was until a swap, whose actions it has just carried out.
    pub fn swapped(&self, now: Millis, before: &InstanceView) -> Checked {
        let must_know = |hold: &PublishedHold| now - hold.since.max(before.undisturbed_since) > NEWS_TRAVELS;
        require(!self.hold_of(before).is_some_and(must_know), Violation::FloodHoldOutlastedSwap)
    }

    fn hold_of(&self, instance: &InstanceView) -> Option<&PublishedHold> {
        self.flood_hold.as_ref().filter(|hold| hold.plugins == instance.plugins)
    }
}
