//! Pauses, flood holds, redrives and the commands of `nixie retry`.

use super::rig::*;
use crate::checkpoint::RetryAction;
use crate::control::ControlRecord;
use crate::delivery::*;
use crate::record::{Class, Content, OffsetCommit};

#[test]
fn the_flood_limit_holds_the_route_until_a_swap() {
    let mut rig = Rig::new(|policy| (policy.concurrency, policy.flood) = (1, Some(FloodLimit { max: 2, window: 10 })));
    rig.fetch(0, "abcd");
    (0..3).for_each(|_| drop(rig.fail_until_written(&hinted(Class::Rejected))));
    assert!(rig.machine.is_held(HoldReason::Flood) && rig.calls().is_empty());
    rig.machine.sync_control(&rig.control);
    assert!(matches!(rig.action(), Some(Action::PublishFloodHold { plugins }) if plugins == "a"));
    rig.machine.plugins_swapped("b", Some(&rig.control));
    assert!(matches!(rig.action(), Some(Action::EraseFloodHold)));
    assert_eq!(offsets(&rig.calls()), [3]);
}

#[test]
fn a_pause_outlasts_a_retry_timer_a_rebalance_and_a_swap() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let job = rig.call();
    rig.command(ControlRecord::Pause, 0);
    assert_eq!(rig.machine.last_obeyed_command(), None, "a call is in flight");
    rig.fail(&job, &hinted(Class::Transient));
    rig.machine.sync_control(&rig.control);
    assert_eq!(rig.machine.last_obeyed_command(), Some(0));
    rig.wait(60_000);
    rig.machine.plugins_swapped("b", Some(&rig.control));
    assert!(rig.calls().is_empty());
    rig.revoke(false);
    rig.assign(SOURCE);
    rig.fetch(0, "ab");
    assert!(rig.calls().is_empty() && rig.machine.room_for_batches() == 0);
    rig.command(ControlRecord::Resume, 0);
    assert_eq!(offsets(&rig.calls()), [0, 1]);
}

#[test]
fn permission_to_park_covers_that_many_records_and_ends_with_a_success() {
    let fail_often = |rig: &mut Rig| {
        for _ in 0..10 {
            let job = rig.call();
            rig.fail(&job, &hinted(Class::Transient));
        }
    };
    let mut rig = Rig::new(|policy| (policy.ordering, policy.delays) = (Ordering::Partition, Vec::new()));
    rig.fetch(0, "abcdef");
    fail_often(&mut rig);
    rig.command(ControlRecord::Resume, 2);
    let fates = [(); 2].map(|()| rig.fail_until_written(&hinted(Class::Transient)));
    assert_eq!(fates, ["dead-letter after 11", "dead-letter after 3"]);
    fail_often(&mut rig);

    rig.command(ControlRecord::Resume, 100);
    let cured = rig.call();
    rig.succeed(&cured);
    fail_often(&mut rig);
    assert_eq!((rig.position(), rig.machine.stranded_count()), (3, 1));
}

#[test]
fn retry_now_ends_a_wait_in_place_or_on_kafka() {
    for delays in [vec![], vec![10_000]] {
        let mut rig = Rig::new(|policy| policy.delays = delays);
        rig.fetch(0, "aa");
        rig.fail_calls(1, &failure(Class::Transient, "busy", Some(3_000_000)));
        rig.wait(5000);
        rig.steer(RetryAction::Now, 0, b'a');
        assert_eq!((rig.succeed_calls(2), rig.now), (vec![0, 1], 6000));
    }
}

#[test]
fn give_up_dead_letters_a_record_with_its_last_failure_and_no_call_also_while_paused() {
    for (failures, restarts) in [(1, false), (4, false), (4, true)] {
        let mut rig = Rig::new(|_| {});
        rig.fetch(0, "aa");
        rig.fail_calls(failures, &failure(Class::Transient, "http.500", None));
        rig.command(ControlRecord::Pause, 0);
        if restarts {
            rig.restart();
        }
        rig.steer(RetryAction::GiveUp, 1, b'a');
        rig.steer(RetryAction::GiveUp, 0, b'a');
        let (job, write) = rig.write();
        let Write::Park(_, evidence) = &*write else { panic!("{write:?}") };
        assert_eq!((job.record.origin.offset, evidence.attempts as usize), (0, failures));
        assert_eq!(
            (evidence.classified.class(), &*evidence.classified.failure.error_type),
            (Class::Transient, "http.500")
        );
        rig.wait(1000);
        assert!(rig.action().is_none(), "a follower is not failing, so it is not given up");
    }
}

#[test]
fn a_redriven_record_joins_the_end_of_its_keys_queue_and_runs_once() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(10, "aa");
    rig.fail_calls(1, &hinted(Class::Transient));
    rig.logs.redrive(SOURCE, &Content::new(Some(b"a"), None, []), rig.now);
    rig.wait(1);
    rig.fetch(12, "a");
    assert_eq!(rig.succeed_calls(4), [10, 11, 0, 12]);

    rig.restart();
    rig.stop();
    rig.commits.insert(SOURCE, OffsetCommit::new(13, []));
    rig.crash();
    rig.wait(60_000);
    assert!(rig.action().is_none());
}
