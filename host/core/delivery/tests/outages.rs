//! The breaker and the deploy guard. `load` has them at full size.

use super::rig::*;
use crate::control::ControlRecord;
use crate::delivery::*;
use crate::record::{Class, ClassifiedFailure, Verdict};

fn not_found() -> ClassifiedFailure {
    failure(Class::Rejected, "http.404", None)
}

fn fetch_keys(rig: &mut Rig, offsets: std::ops::Range<i64>) {
    offsets.for_each(|offset| rig.machine.fetched(SOURCE, record(offset, &offset.to_be_bytes())));
}

/// Answers every call for that long, and returns how many calls and dead letters there were.
fn answer_for(rig: &mut Rig, time: i64, answer: impl Fn(i64) -> Option<ClassifiedFailure>) -> (usize, usize) {
    let until = rig.now + time;
    let (mut calls, mut dead_letters) = (0, 0);
    while rig.now < until {
        match rig.action() {
            Some(Action::Call(job)) => {
                calls += 1;
                match answer(job.record.origin.offset) {
                    Some(classified) => rig.fail(&job, &classified),
                    None => rig.succeed(&job),
                }
            }
            Some(Action::Write(job, _)) => {
                dead_letters += 1;
                rig.machine.write_finished(job.handle, WriteResult::Acknowledged);
            }
            Some(other) => panic!("{other:?}"),
            None => rig.step(until),
        }
    }
    (calls, dead_letters)
}

#[test]
fn an_open_breaker_spends_no_attempt_and_its_first_probes_come_sooner() {
    let mut rig = Rig::new(|policy| policy.breaker_failures = 2);
    rig.fetch(0, "ab");
    rig.fail_calls(2, &hinted(Class::Transient));
    assert!(rig.machine.is_held(HoldReason::Breaker));

    rig.fetch(2, "c");
    assert_eq!(rig.fail_calls(7, &hinted(Class::Transient)), [125, 250, 500, 1000, 1000, 1000]);
    rig.succeed_calls(1);
    assert!(rig.calls().iter().all(|job| job.attempt <= 2) && rig.logs.end(1) == 0);
}

#[test]
fn one_key_that_fails_again_and_again_does_not_open_the_breaker_and_is_reported() {
    let mut rig = Rig::new(|policy| policy.breaker_failures = 2);
    rig.fetch(0, "aaa");
    rig.fail_calls(10, &hinted(Class::Transient));
    assert!(!rig.machine.is_held(HoldReason::Breaker));
    assert!(matches!(rig.machine.retry_problems()[..], [RetryProblem::NothingSucceeds]));
}

#[test]
fn when_it_closes_the_records_that_opened_it_are_due_at_once_unless_they_have_a_retry_after() {
    let mut rig = Rig::new(|policy| (policy.delays, policy.doubles_waits) = (vec![3_600_000], false));
    rig.fetch(0, "ab");
    let jobs = rig.calls();
    rig.fail(&jobs[0], &failure(Class::Transient, "busy", Some(60_000)));
    rig.fail(&jobs[1], &hinted(Class::Systemic));
    rig.wait(5000);
    rig.fetch(2, "c");
    assert_eq!((rig.succeed_calls(2), rig.now), (vec![2, 1], 6000));
    assert_eq!((rig.succeed_calls(1), rig.now), (vec![0], 61_000));
}

#[test]
fn a_run_of_bad_records_does_not_hide_the_good_ones_behind_it() {
    let mut rig = Rig::new(|_| {});
    fetch_keys(&mut rig, 0..2000);
    answer_for(&mut rig, 60_000, |offset| (offset < 1000).then(|| hinted(Class::Transient)));
    assert_eq!(rig.machine.waiting().records, 1000);
    assert_eq!(rig.commits[&SOURCE].settled.last().map_or(rig.committed().0, |range| range.end), 2000);
}

#[test]
fn suspects_do_not_open_the_breaker_and_are_slowed_when_only_they_fail() {
    let mut rig = Rig::new(|policy| (policy.delays, policy.doubles_waits) = (vec![1000], false));
    let is_bad = |offset| (offset < 100).then(|| hinted(Class::Transient));
    for offset in 0..100 {
        rig.machine.fetched(SOURCE, record(offset, &offset.to_be_bytes()));
    }
    for offset in 100..2000 {
        fetch_keys(&mut rig, offset..offset + 1);
        answer_for(&mut rig, 10, is_bad);
    }
    answer_for(&mut rig, 2000, is_bad);
    assert_eq!(answer_for(&mut rig, 30_000, is_bad), (30, 0));
    assert!(!rig.machine.is_held(HoldReason::Breaker));

    answer_for(&mut rig, 1100, |_| None);
    assert_eq!(rig.machine.waiting().records, 0);
}

#[test]
fn a_call_from_the_end_of_an_outage_or_a_success_from_its_start_proves_nothing() {
    let mut rig = Rig::new(|policy| (policy.delays, policy.give_up_after) = (Vec::new(), 0));
    rig.fetch(0, "ab");
    let jobs = rig.calls();
    rig.fail(&jobs[0], &hinted(Class::Transient));
    rig.wait(50);
    rig.succeed(&jobs[1]);
    rig.fail_calls(10, &hinted(Class::Transient));

    let hanging = rig.call();
    rig.fetch(2, "c");
    rig.succeed_calls(1);
    rig.fail(&hanging, &hinted(Class::Transient));
    assert_eq!((rig.call().attempt, rig.position()), (13, 0));
}

#[test]
fn in_an_outage_records_move_to_kafka_only_when_no_untried_key_is_left() {
    let mut rig = Rig::new(|policy| (policy.max_pending, policy.concurrency) = (40_000, 1));
    fetch_keys(&mut rig, 0..100);
    assert_eq!(rig.machine.take_pause_changes(), [(SOURCE, true)]);
    answer_for(&mut rig, 60_000, |_| Some(hinted(Class::Transient)));
    assert_eq!(rig.logs.end(1), 0);
    answer_for(&mut rig, 30_000, |_| Some(hinted(Class::Transient)));
    assert_eq!(rig.machine.take_pause_changes(), [(SOURCE, false)]);

    // The probes reach every key, also those that memory cannot hold together.
    answer_for(&mut rig, 120_000, |offset| (offset != 77).then(|| hinted(Class::Transient)));
    assert_eq!(rig.machine.waiting().records, 99);
}

#[test]
fn a_lone_404_and_a_classifiers_verdict_are_believed_at_once() {
    let mut rig = Rig::new(|_| {});
    fetch_keys(&mut rig, 0..300);
    assert_eq!(answer_for(&mut rig, 1, |offset| (offset % 3 == 0).then(not_found)), (300, 100));

    let verdict = Verdict { class: Class::Rejected, retry_after: None, destination: None, details: Vec::new() };
    fetch_keys(&mut rig, 300..400);
    let judged = |_| Some(ClassifiedFailure { verdict: Some(verdict.clone()), ..not_found() });
    assert_eq!(answer_for(&mut rig, 1, judged), (100, 100));
}

#[test]
fn a_broken_deploy_is_believed_after_max_hold_or_a_resume_until_its_share_falls() {
    for is_resumed in [false, true] {
        let mut rig = Rig::new(|_| {});
        fetch_keys(&mut rig, 0..100);
        assert_eq!(answer_for(&mut rig, 899_000, |_| Some(not_found())).1, 19);
        assert!(rig.machine.is_held(HoldReason::BrokenDeploy));
        if is_resumed {
            rig.command(ControlRecord::Resume, 0);
        }
        assert_eq!(answer_for(&mut rig, if is_resumed { 1 } else { 1300 }, |_| Some(not_found())).1, 81);
        fetch_keys(&mut rig, 100..200);
        assert_eq!(answer_for(&mut rig, 1, |_| Some(not_found())).1, 100);

        fetch_keys(&mut rig, 200..240);
        answer_for(&mut rig, 1000, |_| None);
        fetch_keys(&mut rig, 240..300);
        assert_eq!(answer_for(&mut rig, 5000, |_| Some(not_found())).1, 19);
    }
}

#[test]
fn a_pause_neither_ends_the_hold_for_a_broken_deploy_nor_has_it_believed() {
    let mut rig = Rig::new(|_| {});
    fetch_keys(&mut rig, 0..100);
    answer_for(&mut rig, 5000, |_| Some(not_found()));
    rig.command(ControlRecord::Pause, 0);
    rig.wait(300_000);
    rig.command(ControlRecord::Resume, 0);
    assert_eq!(answer_for(&mut rig, 60_000, |_| Some(not_found())).1, 0);
}
