//! For how long a service may still be working on an earlier attempt.

use super::rig::*;
use crate::record::Class;

#[test]
fn an_attempt_may_be_in_progress_for_a_minute_after_it_got_no_answer() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let first = rig.call();
    assert!(!first.may_be_in_progress);
    let mut unanswered = hinted(Class::Transient);
    unanswered.failure.is_outcome_unknown = true;
    rig.fail(&first, &unanswered);
    let failed_at = rig.now;

    // The later attempts wait on Kafka, and their answers do not extend the time.
    while rig.now - failed_at < 60_000 {
        let job = rig.call();
        assert_eq!(job.may_be_in_progress, rig.now - failed_at < 60_000);
        rig.fail(&job, &hinted(Class::Transient));
    }
}

#[test]
fn a_new_owner_doubts_only_the_records_that_were_there_and_only_for_a_minute() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    rig.call();
    rig.wait(1_000);
    rig.crash();
    rig.fetch(0, "a");
    rig.machine.reached_end(SOURCE, 1);
    rig.fetch(1, "b");
    let calls = rig.calls();
    assert_eq!(Vec::from_iter(calls.iter().map(|job| job.may_be_in_progress)), [true, false]);

    rig.wait(60_000);
    rig.fail(&calls[0], &hinted(Class::Transient));
    assert!(!rig.call().may_be_in_progress);
}
