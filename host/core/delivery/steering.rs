//! An operator's orders, and what other instances have found. Each reason for a hold clears by itself.

use super::Machine;
use crate::record::Millis;

/// A later outage must not find leave to park records lying about.
const ALLOWANCE_LASTS: Millis = 600_000;

/// How many more records may be parked as they become stranded. A success ends it: the bad run is over.
#[derive(Default)]
pub(super) struct Allowance {
    left: usize,
    until: Millis,
}

impl Allowance {
    pub fn spend(&mut self, now: Millis) -> bool {
        let is_granted = self.left > 0 && now < self.until;
        self.left -= usize::from(is_granted);
        is_granted
    }

    pub fn end(&mut self) {
        self.left = 0;
    }
}

impl Machine {
    /// No call starts. Those in flight finish, and their writes and commits go on.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub fn has_calls_in_flight(&self) -> bool {
        self.calls_in_flight > 0
    }

    /// The limit was reached on another instance, or before a restart.
    pub fn hold_for_flood(&mut self) {
        self.flood.hold();
    }

    pub fn clear_flood(&mut self) {
        self.flood.clear();
    }

    /// Up to `count` stranded records count as at fault, the oldest first. Each is still tried once more.
    pub fn park_stranded(&mut self, now: Millis, count: usize) {
        let mut stranded: Vec<_> =
            self.entries.iter_mut().map(|(_, entry)| entry).filter(|entry| entry.is_stranded).collect();
        stranded.sort_by_key(|entry| entry.serial);
        self.allowance = Allowance { left: count.saturating_sub(stranded.len()), until: now + ALLOWANCE_LASTS };
        stranded.into_iter().enumerate().for_each(|(index, entry)| entry.may_be_parked = index < count);
    }
}
