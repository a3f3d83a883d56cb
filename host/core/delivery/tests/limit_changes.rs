//! Limits that change while the route runs.

use super::rig::*;
use crate::delivery::{Action, FloodLimit, HoldReason, Policy};
use crate::record::Class;

#[test]
fn a_new_concurrency_counts_at_once_in_both_directions() {
    let mut rig = Rig::new(|policy| policy.concurrency = 2);
    rig.fetch(0, "abcdefgh");
    let mut calls = rig.calls();
    assert_eq!(calls.len(), 2);
    rig.machine.change_limits(&Policy { concurrency: 5, ..Policy::default() });
    calls.extend(rig.calls());
    assert_eq!(calls.len(), 5);
    rig.machine.change_limits(&Policy { concurrency: 1, ..Policy::default() });
    calls.iter().for_each(|job| rig.succeed(job));
    assert_eq!(rig.calls().len(), 1);
}

#[test]
fn a_raised_rate_limit_does_not_wait_out_the_old_interval() {
    let mut rig = Rig::new(|policy| policy.rate_limit = Some(0.001));
    rig.fetch(0, "abc");
    assert_eq!(rig.calls().len(), 1);
    rig.machine.change_limits(&Policy::default());
    assert_eq!(rig.calls().len(), 2);
}

#[test]
fn a_new_breaker_threshold_and_flood_limit_count_from_then_on() {
    let mut rig = Rig::new(|_| {});
    let flood = Some(FloodLimit { max: 0, window: 10 });
    rig.machine.change_limits(&Policy { breaker_failures: 2, flood, ..Policy::default() });
    rig.fetch(0, "abc");
    let calls = rig.calls();
    calls[..2].iter().for_each(|job| rig.fail(job, &hinted(Class::Transient)));
    assert!(rig.machine.is_held(HoldReason::Breaker));
    rig.fail(&calls[2], &hinted(Class::Rejected));
    assert!(rig.machine.is_held(HoldReason::Flood));
    rig.machine.change_limits(&Policy::default());
    assert!(!rig.machine.is_held(HoldReason::Flood));
}

#[test]
fn a_flood_hold_is_erased_with_its_limit() {
    let mut rig = Rig::new(|policy| policy.flood = Some(FloodLimit { max: 0, window: 10 }));
    rig.fetch(0, "a");
    drop(rig.fail_until_written(&hinted(Class::Rejected)));
    rig.machine.sync_control(&rig.control);
    assert!(matches!(rig.action(), Some(Action::PublishFloodHold { .. })));
    rig.machine.change_limits(&Policy::default());
    assert!(matches!(rig.action(), Some(Action::EraseFloodHold)));
}
