//! Records that wait on Kafka: their copies, their checkpoints, and their takeover.

use super::rig::*;
use crate::checkpoint::RecoveryError;
use crate::delivery::simulator::retry_logs::unindexed_retry;
use crate::delivery::*;
use crate::record::{Class, Content, OffsetCommit};

/// The key `a` waits for an hour with its records at these offsets, and the others have succeeded.
fn waiting(keys: &str) -> Rig {
    let mut rig = Rig::new(|_| {});
    make_wait(&mut rig, keys);
    rig
}

fn make_wait(rig: &mut Rig, keys: &str) {
    rig.fetch(0, keys);
    rig.fail_calls(1, &failure(Class::Transient, "busy", Some(3_600_000)));
    rig.succeed_calls(keys.bytes().filter(|key| *key != b'a').count());
    rig.wait(5000);
}

#[test]
fn followers_wait_on_kafka_and_hold_neither_the_commit_nor_memory() {
    let mut rig = waiting("abaca");
    assert_eq!((rig.committed(), rig.machine.records.len()), ((5, 3), 0));
    let summary = rig.machine.waiting();
    assert_eq!((summary.records, summary.failing, summary.oldest_failure_at), (3, 1, Some(1000)));
    rig.crash();
    rig.fetch(5, "ab");
    assert_eq!(rig.succeed_calls(5), [6, 0, 2, 4, 5]);
}

#[test]
fn while_nothing_waits_nothing_is_appended() {
    let mut rig = waiting("aa");
    rig.succeed_calls(2);
    rig.wait(60_000);
    let appended = rig.logs.end(0);
    rig.restart();
    rig.fetch(2, "abc");
    rig.succeed_calls(3);
    rig.wait(DAY / 24);
    assert_eq!((rig.committed(), rig.commits[&SOURCE].chain(), rig.logs.end(0)), ((5, 0), None, appended));
}

#[test]
fn a_long_backlog_is_read_ahead_and_its_snapshot_is_split() {
    let mut rig = waiting(&"a".repeat(20_000));
    let appended = rig.logs.end(0);
    rig.restart();
    rig.wait(1000);
    assert!(rig.logs.end(0) >= appended + 3, "a claim of two records, and its confirmation");
    rig.crash();
    assert_eq!(rig.succeed_calls(20_000), Vec::from_iter(0..20_000));
    assert!(rig.copy_reads < 10, "{} reads", rig.copy_reads);
}

#[test]
fn a_clean_restart_repeats_nothing_however_many_gaps_there_are() {
    let mut rig = Rig::new(|_| {});
    let keys = "ab".repeat(3000);
    rig.fetch(0, &keys);
    rig.fail_calls(1, &hinted(Class::Transient));
    rig.succeed_calls(3000);
    rig.restart();
    rig.fetch(0, &keys);
    assert_eq!(rig.succeed_calls(3000), Vec::from_iter((0..6000).step_by(2)));
    assert!(rig.action().is_none());
}

#[test]
fn after_a_reset_a_waiting_record_runs_once_and_in_its_place() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "aaa");
    rig.succeed_calls(1);
    rig.fail_calls(3, &hinted(Class::Transient));
    rig.stop();
    rig.commits.insert(SOURCE, OffsetCommit::new(0, []));
    rig.crash();
    rig.wait(60_000);
    assert!(rig.action().is_none(), "the source may still have earlier records of its key");
    rig.fetch(0, "aaa");
    let attempts = Vec::from_iter((0..3).map(|_| {
        let job = rig.call();
        rig.succeed(&job);
        (job.record.origin.offset, job.attempt)
    }));
    assert_eq!(attempts, [(0, 1), (1, 4), (2, 1)]);
}

#[test]
fn the_records_of_a_recreated_source_go_behind_those_that_wait() {
    for is_running in [true, false] {
        let mut rig = Rig::new(|_| {});
        rig.topic_id = Some([1; 16]);
        rig.crash();
        make_wait(&mut rig, "aba");
        rig.topic_id = Some([2; 16]);
        rig.commits.clear();
        if is_running {
            rig.machine.recreated(SOURCE, rig.topic_id);
        } else {
            rig.crash();
        }
        rig.fetch(0, "aa");
        rig.wait(5000);
        assert_eq!(rig.committed(), (2, 4));
        rig.restart();
        assert_eq!(rig.succeed_calls(4), [0, 2, 0, 1]);
    }
}

#[test]
fn a_change_of_the_ordering_regroups_what_waits() {
    let mut rig = waiting("aaa");
    rig.policy.ordering = Ordering::None;
    rig.restart();
    assert_eq!(offsets(&rig.calls()), [1, 2]);
    rig.policy.ordering = Ordering::Partition;
    rig.crash();
    rig.fetch(3, "b");
    assert_eq!(rig.succeed_calls(4), [0, 1, 2, 3]);
}

#[test]
fn copies_and_checkpoints_are_written_again_before_their_retention_ends() {
    let mut rig = Rig::new(|_| {});
    rig.retention = 600_000;
    rig.crash();
    make_wait(&mut rig, "aa");
    for _ in 0..55 {
        rig.wait(60_000);
        rig.logs.expired_before = rig.now - rig.retention;
    }
    rig.crash();
    let job = rig.call();
    assert_eq!(
        (job.attempt, &*job.record.hop.as_ref().unwrap().failure.as_ref().unwrap().failure.error_type),
        (2, "busy")
    );
    rig.succeed(&job);
    assert_eq!(rig.succeed_calls(1), [1]);
}

#[test]
fn a_missing_copy_holds_its_key_unless_losses_are_passed_over() {
    let mut rig = waiting("aa");
    rig.restart();
    rig.wait(1000);
    rig.logs.expired_before = 2000;
    rig.wait(3_700_000);
    assert!(rig.action().is_none());
    assert!(matches!(rig.machine.retry_problems()[..], [RetryProblem::CopiesMissing { count: 1, .. }]));
    rig.passes_over_missing = true;
    rig.restart();
    assert_eq!(rig.succeed_calls(1), [1]);
}

#[test]
fn a_missing_checkpoint_holds_its_partition_unless_losses_are_passed_over() {
    let mut rig = waiting("aa");
    rig.logs.expired_before = rig.now;
    rig.crash();
    rig.fetch(2, "b");
    rig.wait(60_000);
    assert!(rig.action().is_none() && rig.machine.waiting().is_incomplete);
    let problems = rig.machine.retry_problems();
    assert!(matches!(
        problems[..],
        [RetryProblem::CannotRecover { error: RecoveryError::Missing { waiting: 2, .. }, .. }]
    ));
    rig.passes_over_missing = true;
    rig.crash();
    rig.fetch(2, "b");
    assert_eq!(rig.succeed_calls(1), [2]);
}

#[test]
fn a_checkpoint_topic_that_is_recreated_gets_the_index_again() {
    let mut rig = waiting("aa");
    rig.logs.recreate_checkpoint_topic();
    rig.machine.inbox_end(0);
    rig.wait(1000);
    rig.crash();
    assert_eq!(rig.succeed_calls(2), [0, 1]);
}

#[test]
fn a_checkpoint_that_is_refused_blocks_the_commit_and_is_reported() {
    let mut rig = Rig::new(|_| {});
    rig.refuses_checkpoints = true;
    make_wait(&mut rig, "ab");
    assert!(rig.commits.get(&SOURCE).is_none_or(|commit| commit.offset == 0));
    assert!(matches!(rig.machine.retry_problems()[..], [RetryProblem::CheckpointBlocked { cause: Some(_), .. }]));
    rig.refuses_checkpoints = false;
    rig.wait(6000);
    assert_eq!(rig.committed(), (2, 1));
}

#[test]
fn at_the_limit_on_waiting_records_the_source_pauses_and_the_status_says_why() {
    let mut rig = Rig::new(|policy| policy.max_pending = 20_000);
    rig.max_waiting = 10;
    rig.crash();
    make_wait(&mut rig, &"a".repeat(50));
    assert_eq!((rig.committed(), rig.machine.take_pause_changes()), ((10, 10), vec![(SOURCE, true)]));
    assert!(matches!(rig.machine.retry_problems()[..], [RetryProblem::IndexFull { limit: 10 }]));
    assert_eq!(rig.succeed_calls(50), Vec::from_iter(0..50));
}

#[test]
fn a_record_too_large_for_its_retry_topic_waits_in_place_and_keeps_its_turn() {
    let mut rig = Rig::new(|_| {});
    rig.refuses_copies = true;
    make_wait(&mut rig, "a");
    rig.refuses_copies = false;
    rig.fetch(1, "aa");
    rig.wait(5000);
    assert_eq!(rig.committed(), (0, 2));
    rig.crash();
    rig.fetch(0, "aaa");
    assert_eq!(rig.succeed_calls(3), [0, 1, 2]);
}

#[test]
fn the_retry_records_of_an_earlier_release_run_once_in_the_order_of_their_source() {
    let mut rig = Rig::new(|_| {});
    let leave = |rig: &mut Rig, retry_tier, origin_offset| {
        let retry = unindexed_retry(retry_tier, 0, origin_offset, &Content::new(Some(b"a"), None, []), rig.now + 500);
        rig.logs.append(retry_tier, 1, retry, rig.now);
        rig.commits.insert(SOURCE, OffsetCommit::new(10, []));
    };
    leave(&mut rig, 1, 7);
    leave(&mut rig, 2, 3);
    rig.crash();
    rig.fetch(10, "a");
    assert_eq!((rig.succeed_calls(3), rig.now), (vec![3, 7, 10], 1500));
    rig.wait(60_000);
    make_wait_again(&mut rig);
    rig.stop();

    // That release has run again meanwhile.
    leave(&mut rig, 1, 9);
    rig.crash();
    assert_eq!(rig.succeed_calls(1), [9]);
    rig.wait(60_000);
    assert!(rig.action().is_none());
}

/// A later owner, which never loaded a chain, begins one of its own.
fn make_wait_again(rig: &mut Rig) {
    rig.restart();
    rig.fetch(11, "b");
    rig.fail_calls(3, &hinted(Class::Transient));
    rig.succeed_calls(1);
}

#[test]
fn what_an_earlier_release_had_finished_does_not_run_again_once_its_commits_have_expired() {
    let mut rig = Rig::new(|_| {});
    let retry = unindexed_retry(1, 0, 7, &Content::new(Some(b"a"), None, []), 0);
    rig.logs.committed_by_earlier_release = vec![rig.logs.append(1, 0, retry, rig.now)];
    for _ in 0..2 {
        rig.commits.insert(SOURCE, OffsetCommit::new(10, []));
        rig.crash();
        rig.wait(60_000);
        assert!(rig.action().is_none());
        rig.logs.committed_by_earlier_release.clear();
    }
}

#[test]
fn the_records_of_a_source_that_was_truncated_between_owners_go_behind_those_that_wait() {
    for keys in ["", "cca"] {
        let mut rig = waiting("aba");
        rig.commits.insert(SOURCE, OffsetCommit::new(0, []));
        rig.crash();
        rig.fetch(0, keys);
        rig.machine.reached_end(SOURCE, keys.len() as i64);
        rig.fetch(keys.len() as i64, "a");
        let expected: &[i64] = if keys.is_empty() { &[0, 2, 0] } else { &[0, 1, 0, 2, 2, 3] };
        assert_eq!(rig.succeed_calls(expected.len()), expected);
    }
}

#[test]
fn a_checkpoint_topic_that_is_truncated_does_not_replay_its_redrives() {
    let mut rig = Rig::new(|_| {});
    let offset = rig.logs.redrive(SOURCE, &Content::new(Some(b"a"), None, []), rig.now);
    rig.succeed_calls(1);
    rig.wait(5000);
    rig.machine.inbox_end(offset + 1);
    rig.wait(5000);
    assert!(rig.action().is_none());
}

#[test]
fn records_that_fail_in_place_do_not_keep_the_others_from_being_read() {
    let mut rig = Rig::new(|policy| (policy.max_pending, policy.delays) = (20_000, Vec::new()));
    rig.policy.breaker_failures = 1000;
    for key in 0..50 {
        rig.logs.redrive(SOURCE, &Content::new(Some(&[key]), None, []), rig.now);
    }
    rig.crash();
    let mut called = std::collections::BTreeSet::new();
    while called.len() < 50 {
        let job = rig.call();
        called.insert(job.record.offset);
        rig.fail(&job, &failure(Class::Transient, "busy", Some(3_000_000)));
    }
    assert!(rig.now < 60_000 && rig.machine.loaded_bytes < 10_000);
}
