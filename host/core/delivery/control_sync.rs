//! The machine's side of the control topic: it obeys pauses and resumes, and shares flood holds between instances.
//!
//! An instance that reaches the flood limit publishes a hold with its plugins' fingerprint. Every instance with that
//! fingerprint then holds too, until an operator resumes the route or the plugins are swapped.

use super::{Action, Machine};
use crate::control::{ControlState, OperatorCommand};
use crate::record::{Millis, MonotonicTime};

/// Permission to park records expires, so that a later outage does not use it up.
const PARK_ALLOWANCE_LASTS: Millis = 600_000;

/// The control records that this instance has acted on, by their offsets.
pub(super) struct ControlCursor {
    instance: String,
    last_resume: Option<i64>,
    last_flood_hold: Option<i64>,
    /// A flood hold from before this instance started.
    inherited_flood_hold: Option<i64>,
    /// This instance's flood hold is on the control topic, or on its way there.
    is_flood_hold_published: bool,
    /// The last pause or resume that has taken its whole effect.
    obeyed: Option<i64>,
}

/// How many more records may be parked as they become stranded. A success ends it: the bad run is over.
#[derive(Default)]
pub(super) struct ParkAllowance {
    left: usize,
    expires_at: Option<MonotonicTime>,
}

impl ParkAllowance {
    pub fn spend(&mut self, now: MonotonicTime) -> bool {
        let is_granted = self.left > 0 && Some(now) < self.expires_at;
        self.left -= usize::from(is_granted);
        is_granted
    }

    pub fn end(&mut self) {
        self.left = 0;
    }
}

impl Machine {
    /// Starts to follow the control topic. A resume that is already there was not meant for this instance.
    pub fn join_control_topic(&mut self, instance: &str, state: &ControlState) {
        self.control = Some(ControlCursor {
            instance: instance.into(),
            last_resume: state.resume().map(|(offset, _)| offset),
            last_flood_hold: None,
            inherited_flood_hold: state.flood().map(|(offset, _)| offset),
            is_flood_hold_published: false,
            obeyed: None,
        });
        self.sync_control(state);
    }

    /// Acts on the control topic as it is now. Call it a few times a second. It returns a resume that is new.
    pub fn sync_control<'a>(&mut self, state: &'a ControlState) -> Option<&'a OperatorCommand> {
        let mut cursor = self.control.take()?;
        let resume = state.resume().filter(|(offset, _)| Some(*offset) != cursor.last_resume);
        if let Some((offset, command)) = resume {
            cursor.last_resume = Some(offset);
            cursor.is_flood_hold_published = false;
            self.flood.clear();
            // Whoever ends a pause has not said that the records are at fault.
            if !self.is_paused {
                self.believe_deploy_failures();
            }
            self.allow_parking(command.park.get(&cursor.instance).copied().unwrap_or(0));
        }
        self.is_paused = state.pause().is_some();

        if let Some((offset, hold)) = state.flood()
            && hold.plugins == self.plugins
            && Some(offset) != cursor.last_flood_hold
        {
            cursor.last_flood_hold = Some(offset);
            cursor.is_flood_hold_published = true;
            self.flood.hold();
        }
        // A pause has not taken its whole effect while calls are in flight.
        if !self.is_paused || self.calls_in_flight == 0 {
            cursor.obeyed = state.last_command_offset();
        }
        self.control = Some(cursor);
        self.publish_new_flood_hold();
        resume.map(|(_, command)| command)
    }

    /// The offset of the last pause or resume that has taken its whole effect.
    pub fn last_obeyed_command(&self) -> Option<i64> {
        self.control.as_ref()?.obeyed
    }

    /// A new plugin may well cure what flooded the route. So a swap ends a flood hold, also for a later start and for
    /// a later return to the old plugins.
    pub fn plugins_swapped(&mut self, fingerprint: &str, state: Option<&ControlState>) {
        if self.plugins == fingerprint {
            return;
        }
        let old = std::mem::replace(&mut self.plugins, fingerprint.into());
        self.flood.clear();
        let (Some(cursor), Some(state)) = (&mut self.control, state) else { return };
        let was_holding = std::mem::take(&mut cursor.is_flood_hold_published);
        match state.flood() {
            // An instance that swapped sooner has been flooded by the new plugins already.
            Some((offset, hold)) if hold.plugins == fingerprint && Some(offset) != cursor.inherited_flood_hold => {}
            Some((offset, hold)) if hold.plugins == fingerprint || hold.plugins == old => {
                cursor.last_flood_hold = Some(offset);
                self.outbox.push_back(Action::EraseFloodHold);
            }
            _ if was_holding => self.outbox.push_back(Action::EraseFloodHold),
            _ => {}
        }
    }

    /// A hold that has ended with its limit must not hold a later start.
    pub(super) fn erase_flood_hold(&mut self) {
        if self.control.as_mut().is_some_and(|cursor| std::mem::take(&mut cursor.is_flood_hold_published)) {
            self.outbox.push_back(Action::EraseFloodHold);
        }
    }

    pub(super) fn publish_new_flood_hold(&mut self) {
        if let Some(cursor) = &mut self.control
            && self.flood.is_holding()
            && !cursor.is_flood_hold_published
        {
            cursor.is_flood_hold_published = true;
            self.outbox.push_back(Action::PublishFloodHold { plugins: self.plugins.clone() });
        }
    }

    /// Up to `count` stranded records count as at fault, the oldest first. Each is still tried once more.
    fn allow_parking(&mut self, count: usize) {
        let expires_at = Some(self.now() + PARK_ALLOWANCE_LASTS);
        let failing = self.records.iter_mut().filter_map(|(_, it)| Some((it.serial, it.progress.as_mut()?)));
        let mut stranded = Vec::from_iter(failing.filter(|(_, progress)| progress.is_stranded));
        stranded.sort_by_key(|(serial, _)| *serial);
        self.park_allowance = ParkAllowance { left: count.saturating_sub(stranded.len()), expires_at };
        for (index, (_, progress)) in stranded.into_iter().enumerate() {
            progress.may_be_parked = index < count;
        }
    }
}
