//! Limits, writes, commits, revokes and stalls.

use super::rig::*;
use crate::control::ControlRecord;
use crate::delivery::*;
use crate::record::{Class, ClockReading, Content, MonotonicTime, Output, Record};

#[test]
fn a_backlog_of_common_and_rare_keys_leaves_no_more_gaps_than_calls() {
    let (mut rig, mut random) = (Rig::new(|policy| policy.concurrency = 8), fastrand::Rng::with_seed(1));
    for offset in 0..20_000 {
        let key = if random.bool() { random.u8(..50) } else { random.u8(..) };
        rig.machine.fetched(SOURCE, record(offset, &[key]));
    }
    while rig.position() < 20_000 {
        rig.calls().iter().for_each(|job| rig.succeed(job));
        let gaps = rig.machine.partitions.get(SOURCE).unwrap().offsets.commit().unwrap().settled.len();
        assert!(gaps <= 8, "{gaps} gaps beyond {}", rig.position());
    }
}

#[test]
fn the_ordering_and_the_concurrency_decide_what_runs_together() {
    let together = |ordering, concurrency| {
        let mut rig = Rig::new(|policy| (policy.ordering, policy.concurrency) = (ordering, concurrency));
        rig.fetch(0, "aabc");
        offsets(&rig.calls())
    };
    assert_eq!(together(Ordering::Partition, 64), [0]);
    assert_eq!(together(Ordering::None, 64), [0, 1, 2, 3]);
    assert_eq!(together(Ordering::Key, 2), [0, 2]);
}

#[test]
fn the_rate_limit_spaces_calls() {
    let mut rig = Rig::new(|policy| (policy.ordering, policy.rate_limit) = (Ordering::None, Some(4.0)));
    rig.fetch(0, "aaaaa");
    (0..5).for_each(|_| drop(rig.call()));
    assert_eq!(rig.now, 1990);
}

#[test]
fn failed_dead_letter_write_holds_the_commit() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "ab");
    let jobs = rig.calls();
    rig.fail(&jobs[0], &hinted(Class::Rejected));
    rig.succeed(&jobs[1]);
    for _ in 0..5 {
        assert!(rig.machine.stuck_partitions().is_empty());
        let (job, _) = rig.write();
        rig.machine.write_finished(job.handle, WriteResult::Failed("refused".into()));
    }
    let stuck = rig.machine.stuck_partitions();
    assert!(
        matches!(&stuck[..], [StuckPartition { reason: StuckReason::Blocked { cause: Some(_), .. }, record, .. }] if record.offset == 0)
    );
    assert_eq!(rig.position(), 0);

    let (job, _) = rig.write();
    rig.machine.write_finished(job.handle, WriteResult::Acknowledged);
    assert_eq!(rig.position(), 2);
}

#[test]
fn a_suspend_that_only_the_wall_clock_shows_is_a_stall() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    assert_eq!(rig.machine.set_clock(ClockReading { wall: rig.now + 60_000, ..clock(rig.now) }), Some(60_000));
    rig.acknowledges_commits = false;
    assert!(rig.calls().is_empty());
}

#[test]
fn a_revoke_lets_successes_settle_and_starts_no_dead_letter() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "aba");
    let jobs = rig.calls();
    assert!(rig.revoke(false).is_empty());
    rig.succeed(&jobs[0]);
    assert!(rig.action().is_none());
    rig.fail(&jobs[1], &hinted(Class::Rejected));
    let Some(Action::Release { commits, .. }) = rig.action() else { panic!("the partition has drained") };
    assert!(matches!(&commits[..], [(SOURCE, commit)] if commit.offset == 1 && commit.settled.is_empty()));
    assert_eq!((rig.machine.records.len(), rig.machine.pending_bytes), (0, 0));
}

#[test]
fn a_stop_waits_for_a_hanging_call_only_until_its_deadline() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    rig.call();
    rig.machine.stop();
    assert!(matches!([rig.next(), rig.next()], [Action::AbandonWrites, Action::Close(_)]));
    assert_eq!(rig.now, 11_000);
}

#[test]
fn a_result_from_an_earlier_assignment_is_dropped() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(5, "a");
    let stale = rig.call();
    rig.assign(SOURCE);
    rig.fetch(5, "a");
    rig.succeed(&stale);
    assert_eq!((rig.position(), offsets(&rig.calls())), (5, vec![5]));
}

#[test]
fn a_refused_output_fails_its_attempt_and_is_classified_within_the_limits() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    for attempt in 1..=3 {
        let job = rig.call();
        assert_eq!(job.attempt, attempt);
        rig.machine.call_finished(job.handle, Ok(vec![Output { topic: "out".into(), content: None, label: None }]));
        let (job, _) = rig.write();
        rig.command(ControlRecord::Pause, 0);
        rig.machine.write_finished(job.handle, WriteResult::OutputRefused("too large".into()));
        assert!(rig.action().is_none());
        rig.command(ControlRecord::Resume, 0);
        let Some(Action::Classify(job, refusal)) = rig.action() else { panic!("the classifier is asked") };
        assert_eq!((job.attempt, refusal.reason.as_str()), (attempt, "too large"));
        rig.machine.classification_finished(job.handle, Box::default());
    }
    assert_eq!(destination(&rig.write().1), "dead-letter");
}

#[test]
fn a_release_abandons_writes_and_those_of_other_partitions_are_resent_in_order() {
    let mut rig = Rig::new(|_| {});
    rig.assign(OTHER);
    rig.fetch(0, "a");
    (0..3).for_each(|offset| rig.machine.fetched(OTHER, record(offset, b"r")));
    let mut sent = Vec::new();
    while sent.len() < 4 {
        match rig.next() {
            Action::Call(job) => rig.fail(&job, &hinted(Class::Rejected)),
            Action::Write(job, _) => sent.push(job),
            other => panic!("{other:?}"),
        }
    }
    sent.retain(|job| job.partition == OTHER);
    rig.machine.write_finished(sent[0].handle, WriteResult::Acknowledged);

    let actions = rig.revoke(true);
    let [Action::AbandonWrites, Action::Release { .. }, Action::Write(first, _), Action::Write(second, _)] =
        &actions[..]
    else {
        panic!("{actions:?}");
    };
    assert_eq!([first.handle, second.handle], [sent[1].handle, sent[2].handle]);
}

#[test]
fn after_a_stall_calls_wait_for_a_new_commit_and_one_in_flight_spends_no_attempt() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let job = rig.call();
    let before_stall = MonotonicTime(rig.now);
    rig.now += 5000;
    assert_eq!(rig.machine.set_clock(clock(rig.now)), Some(5000));
    let Some(Action::Commit(commits)) = rig.machine.next_action() else { panic!("a commit comes first") };
    rig.acknowledges_commits = false;
    rig.fail(&job, &hinted(Class::Rejected));
    rig.machine.commit_acknowledged(before_stall, &commits);
    assert!(rig.calls().is_empty());
    rig.machine.commit_acknowledged(MonotonicTime(rig.now), &commits);
    assert_eq!(rig.fail_until_written(&hinted(Class::Rejected)), "dead-letter after 1");
}

#[test]
fn a_wall_clock_that_is_set_back_delays_no_backoff() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    rig.fail_calls(1, &hinted(Class::Transient));
    rig.machine.set_clock(ClockReading { wall: -3_600_000, ..clock(rig.now + 200) });
    assert_eq!(offsets(&rig.calls()), [0]);
}

#[test]
fn records_larger_than_a_partitions_share_still_keep_within_max_pending() {
    let mut rig = Rig::new(|policy| policy.concurrency = 1);
    let partitions = Vec::from_iter((0..64).map(|index| crate::record::PartitionId { topic: 0, index }));
    partitions.iter().for_each(|id| rig.assign(*id));
    let mut paused = Vec::new();
    for id in &partitions {
        if !paused.contains(id) {
            let content = Content::new(None, Some(&vec![0; 10 << 20]), []);
            rig.machine.fetched(*id, Record { content, ..record(0, b"") });
            paused.extend(rig.machine.take_pause_changes().into_iter().map(|(id, _)| id));
        }
    }
    assert_eq!((rig.machine.pending_bytes >> 20, paused.len()), (70, 64));
}
