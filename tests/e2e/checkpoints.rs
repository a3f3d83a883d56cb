//! Records wait while the offsets, the source, their copies or the checkpoint topic are changed under them.

use nixie_tests::{Rig, wait_until};

use crate::ledger::Ledger;
use crate::waiting_records::*;
use crate::*;

const PASSES_GAPS: &str = "out_of_range = 'earliest'\n";

/// Every record from `offset` on runs again, and those that waited before it are not lost.
fn replays_from(offset: usize) {
    let (rig, service) = with_failing_keys(&format!("replay-{offset}"), 1, STEADY_WAITS);
    start_waiting(&rig).stop();
    reset_offset(&rig, offset as i64);
    let calls = service.count();
    fix(&service);
    rig.catch_up();
    let wanted = Ledger::of_source(&rig).only(|number| number >= offset || fails(number));
    assert_eq!(Ledger::since(&service, calls), wanted);
}

#[test]
fn a_replay_from_before_the_waiting_records_keeps_each_key_in_order() {
    replays_from(4);
}

#[test]
fn a_replay_from_among_the_waiting_records_loses_none_of_them() {
    replays_from(20);
}

/// The new records take the offsets of those that wait.
fn recreate_source(rig: &Rig) {
    rig.kafka.delete(&rig.name);
    rig.kafka.create(&rig.name, 1, &[]);
    produce(rig, 40..60);
}

#[test]
fn records_that_wait_run_before_those_of_a_source_recreated_under_a_running_route() {
    let (rig, service) = with_failing_keys("reborn-running", 1, &format!("{STEADY_WAITS}{PASSES_GAPS}"));
    let mut nixie = start_waiting(&rig);
    let old = rig.kafka.read(&rig.name);
    recreate_source(&rig);
    nixie.expect_metric("nixie_waiting_records", &[], 26);
    rig.wait_for_no_lag();
    nixie.stop();
    fix(&service);
    rig.catch_up();
    assert_eq!(Ledger::of(&service), Ledger::of_records([old, rig.kafka.read(&rig.name)].concat()));
}

#[test]
fn records_that_wait_run_before_those_of_a_source_recreated_between_two_runs() {
    let (rig, service) = with_failing_keys("reborn-stopped", 1, STEADY_WAITS);
    start_waiting(&rig).stop();
    let old = rig.kafka.read(&rig.name);
    recreate_source(&rig);
    wait_until("Kafka to drop the old topic's commit", || rig.commits() == [-1]);
    fix(&service);
    rig.catch_up();
    assert_eq!(Ledger::of(&service), Ledger::of_records([old, rig.kafka.read(&rig.name)].concat()));
}

#[test]
fn a_deleted_copy_holds_its_key_until_out_of_range_passes_over_it() {
    let (rig, service) = with_failing_keys("lost-copies", 1, STEADY_WAITS);
    start_waiting(&rig).stop();
    rig.kafka.delete_below("lost-copies.retry.1", rig.kafka.count("lost-copies.retry.1"));
    fix(&service);
    produce(&rig, 40..44);
    let mut nixie = rig.start();
    assert_has(&nixie.wait_for_log("waiting records are missing"), &["lost-copies.retry.1:0:", "out_of_range"]);
    nixie.expect_metric("nixie_route_held", &[("reason", "out_of_range")], 1);
    rig.wait_for_no_lag();
    nixie.stop();
    assert_eq!(Ledger::of(&service), Ledger::of_source(&rig).only(|number| !fails(number)));

    configure_http(&rig, &service, &format!("{STEADY_WAITS}{PASSES_GAPS}"));
    assert_has(&rig.catch_up().stderr, &["its key goes on without it"]);
    assert_eq!(Ledger::of(&service), Ledger::of_source(&rig).only(|number| number >= 40 || !fails(number)));
}

#[test]
fn a_checkpoint_topic_that_refuses_writes_blocks_the_partition_until_it_is_fixed() {
    let (rig, service) = with_failing_keys("no-checkpoints", 1, STEADY_WAITS);
    rig.kafka.create("no-checkpoints.checkpoints", 1, &[("max.message.bytes", "70")]);
    produce(&rig, 0..40);
    let mut nixie = rig.start();
    assert_has(&nixie.wait_for_log("partition is blocked"), &["no-checkpoints:0", "`no-checkpoints.checkpoints`"]);
    nixie.expect_metric("nixie_blocked_partitions", &[], 1);
    // Their copies alone must not let the commit pass the records.
    nixie.expect_metric("nixie_lag_records", &[("topic", "no-checkpoints.retry.1")], 16);
    assert!(rig.commits()[0] <= 8);

    rig.kafka.alter("no-checkpoints.checkpoints", "max.message.bytes", "2000000");
    rig.wait_for_no_lag();
    nixie.expect_metric("nixie_blocked_partitions", &[], 0);
    nixie.stop();
    fix(&service);
    rig.catch_up();
    assert_all_ran_once_in_order(&rig, &service);
}
