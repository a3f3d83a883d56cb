//! What becomes of a record that fails: its waits, and when it is given up.

use super::rig::*;
use crate::delivery::*;
use crate::record::{Class, ClassifiedFailure, FinalAction, Millis, ParkTarget, Verdict};

fn fate(adjust: impl FnOnce(&mut Policy), classified: &ClassifiedFailure) -> String {
    let mut rig = Rig::new(adjust);
    rig.fetch(0, "a");
    rig.fail_until_written(classified)
}

fn with_delays(delays: &[Millis]) -> impl FnOnce(&mut Policy) {
    |policy| (policy.delays, policy.doubles_waits, policy.give_up_after) = (delays.into(), false, 0)
}

/// Fails the key `a`, while a record of another key succeeds after each failure. Returns what was given up, and when.
fn fail_among_successes(
    rig: &mut Rig,
    first_offset: i64,
    count: usize,
    error_type: impl Fn(i64) -> &'static str,
) -> Vec<(i64, u32, Millis)> {
    let start = rig.now;
    let mut next_offset = first_offset;
    let mut given_up = Vec::new();
    while given_up.len() < count {
        match rig.next() {
            Action::Call(job) if job.record.content.key() == Some(b"a") => {
                rig.fail(&job, &failure(Class::Transient, error_type(job.record.origin.offset), None));
                rig.fetch(next_offset, "b");
                next_offset += 1;
            }
            Action::Call(job) => rig.succeed(&job),
            Action::Write(job, _) => {
                given_up.push((job.record.origin.offset, job.attempt, rig.now - start));
                rig.machine.write_finished(job.handle, WriteResult::Acknowledged);
            }
            other => panic!("{other:?}"),
        }
    }
    given_up
}

#[test]
fn each_class_goes_where_the_table_says() {
    let fates = Class::ALL.map(|class| fate(|_| {}, &hinted(class)));
    assert_eq!(
        fates,
        ["never", "never", "dead-letter after 1", "quarantine after 1", "dead-letter after 3", "skip after 1"]
    );
    assert_eq!(fate(|_| {}, &ClassifiedFailure::default()), "dead-letter after 3");
}

#[test]
fn by_default_the_waits_keep_doubling_up_to_5_minutes_on_both_retry_topics() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let waits = rig.fail_calls(14, &hinted(Class::Transient));
    assert_eq!(waits, Vec::from_iter((0..11).map(|doublings| 200 << doublings).chain([300_000; 2])));
    assert_eq!([rig.logs.end(1), rig.logs.end(2)], [4, 8]);
}

#[test]
fn delays_that_are_set_are_used_up_before_a_record_is_given_up() {
    let mut rig = Rig::new(with_delays(&[3000, 7000]));
    rig.fetch(0, "a");
    assert_eq!(fail_among_successes(&mut rig, 1, 1, |_| "bad"), [(0, 5, 200 + 400 + 3000 + 7000)]);
}

#[test]
fn a_class_that_is_no_outage_still_waits_minutes_on_the_default_retry_topics() {
    let mut rig = Rig::new(|policy| policy.rules[Class::Rejected as usize].retry_topics = true);
    rig.fetch(0, "a");
    assert_eq!(rig.fail_until_written(&hinted(Class::Rejected)), "dead-letter after 12");
    assert!((300_000..600_000).contains(&rig.now), "{}", rig.now);
}

#[test]
fn a_retry_after_is_neither_cut_short_nor_rounded_up() {
    for (asked, waited) in
        [(5000, 5000), (5001, 5001), (42_000, 42_000), (900_000, 900_000), (Millis::MAX, 3_600_000), (0, 200)]
    {
        for error_type in ["http.503", "http.429"] {
            for delays in [vec![], vec![10_000, 300_000]] {
                let mut rig = Rig::new(|policy| policy.delays = delays);
                rig.fetch(0, "a");
                assert_eq!(rig.fail_calls(5, &failure(Class::Transient, error_type, Some(asked))), [waited; 4]);
            }
        }
    }
}

#[test]
fn a_record_runs_when_it_is_due_and_not_when_those_before_it_on_its_retry_topic_are() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "ab");
    for (job, wait) in rig.calls().iter().zip([200_000, 20_000]) {
        rig.fail(job, &failure(Class::Transient, "busy", Some(wait)));
    }
    rig.wait(5000);
    rig.restart();
    assert_eq!((rig.logs.end(2), rig.succeed_calls(1), rig.now), (2, vec![1], 21_000));
}

#[test]
fn a_record_is_given_up_after_its_key_has_been_suspect_for_give_up_after() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let [(0, _, after)] = fail_among_successes(&mut rig, 1, 1, |_| "bad")[..] else { panic!("another record") };
    assert!((3_600_000..3_900_200).contains(&after), "{after}");
}

#[test]
fn the_time_as_a_suspect_outlasts_restarts() {
    let mut rig = Rig::new(|policy| policy.give_up_after = 1_000_000);
    rig.fetch(0, "a");
    for offset in 1..=13 {
        rig.fail_calls(1, &hinted(Class::Transient));
        rig.fetch(offset, "b");
        rig.succeed_calls(1);
    }
    rig.restart();
    rig.fetch(14, "b");
    rig.succeed_calls(1);
    assert!(matches!(fail_among_successes(&mut rig, 15, 1, |_| "bad")[..], [(0, 14, _)]));
}

#[test]
fn followers_that_have_waited_as_long_are_given_up_at_their_first_failure_of_the_same_type() {
    let mut rig = Rig::new(|policy| policy.give_up_after = 60_000);
    rig.fetch(0, "aaaa");
    let given_up = fail_among_successes(&mut rig, 4, 4, |offset| if offset < 3 { "bad" } else { "other" });
    let attempts = Vec::from_iter(given_up.iter().map(|(offset, attempts, _)| (*offset, *attempts)));
    assert_eq!(attempts, [(0, 10), (1, 1), (2, 1), (3, 10)]);
}

#[test]
fn a_429_or_a_timeout_spends_no_attempt_until_its_key_is_suspect() {
    for error_type in ["http.429", "http.timeout"] {
        let overloaded = failure(Class::Transient, error_type, None);
        let mut rig = Rig::new(|_| {});
        rig.fetch(0, "a");
        rig.fail_calls(4, &overloaded);
        rig.fetch(1, "b");
        rig.succeed_calls(1);
        let job = rig.call();
        rig.fail(&job, &overloaded);
        assert_eq!((job.attempt, rig.call().attempt), (1, 2));
    }
}

#[test]
fn a_held_record_waits_on_the_retry_topics_and_holds_only_its_key() {
    let mut rig = Rig::new(|policy| policy.rules[Class::Rejected as usize].then = FinalAction::Hold);
    rig.fetch(0, "aa");
    rig.fail_calls(30, &hinted(Class::Rejected));
    rig.restart();
    rig.fetch(2, "b");
    assert_eq!((rig.committed(), rig.succeed_calls(3)), ((2, 2), vec![2, 0, 1]));
}

#[test]
fn with_no_retry_topics_a_held_record_is_named_when_it_fills_memory() {
    let mut rig = Rig::new(|policy| {
        (policy.max_pending, policy.delays) = (10_000, Vec::new());
        policy.rules[Class::Rejected as usize].then = FinalAction::Hold;
    });
    rig.fetch(0, "a");
    rig.fail_calls(100, &hinted(Class::Rejected));
    assert!(matches!(rig.machine.stuck_partitions()[..], [StuckPartition { reason: StuckReason::Stranded, .. }]));
    rig.fetch(1, &"a".repeat(20));
    assert_eq!(rig.machine.take_pause_changes(), [(SOURCE, true)]);
    assert!(matches!(rig.machine.stuck_partitions()[..], [StuckPartition { reason: StuckReason::FillsMemory, .. }]));

    rig.succeed_calls(21);
    assert_eq!((rig.machine.take_pause_changes(), rig.position()), (vec![(SOURCE, false)], 21));
    assert_eq!(rig.logs.end(0), 0);
}

#[test]
fn a_rule_overrides_the_table_and_a_verdict_overrides_both() {
    let refunds =
        Rule { attempts: 2, retry_topics: false, then: FinalAction::Park(ParkTarget::Output("refunds".into())) };
    let overridden = |policy: &mut Policy| policy.rules[Class::Rejected as usize] = refunds.clone();
    assert_eq!(fate(overridden, &hinted(Class::Rejected)), "refunds after 2");

    let verdict = Verdict {
        class: Class::Rejected,
        retry_after: None,
        destination: Some(FinalAction::Skip),
        details: Vec::new(),
    };
    assert_eq!(
        fate(overridden, &ClassifiedFailure { verdict: Some(verdict), ..hinted(Class::Corrupt) }),
        "skip after 2"
    );
}

#[test]
fn a_backoff_holds_its_own_key_only() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "aab");
    let jobs = rig.calls();
    assert_eq!(offsets(&jobs), [0, 2]);
    rig.fail(&jobs[0], &hinted(Class::Transient));
    rig.succeed(&jobs[1]);
    rig.fetch(3, "b");
    assert_eq!(offsets(&rig.calls()), [3]);
    let again = rig.call();
    assert_eq!((again.record.offset, again.attempt, rig.now), (0, 2, 1200));
}

#[test]
fn what_a_canary_would_skip_is_parked() {
    assert_eq!(fate(|_| {}, &ClassifiedFailure { is_canary: true, ..hinted(Class::Harmless) }), "dead-letter after 1");
}
