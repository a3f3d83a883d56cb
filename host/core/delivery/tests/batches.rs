//! Which records a batch may run, and which of its results count.

use super::rig::*;
use crate::delivery::*;
use crate::record::{Class, FetchedBatch, Output};

/// It has one record for each character, which is its key.
fn fetch(first: i64, keys: &str) -> FetchedBatch {
    let mut fetched = FetchedBatch::new(["source".into()].into());
    (first..).zip(keys.bytes()).for_each(|(offset, key)| fetched.push(SOURCE, offset, None, [Some(&[key]), None], &[]));
    fetched
}

fn plan(rig: &Rig, fetched: &FetchedBatch, count: usize) -> Vec<CallBatch> {
    rig.machine.plan_batches(fetched, 0..fetched.len(), count, |record| record.content.key() != Some(b"!"))
}

/// Returns the records that run, if those with these indexes fail.
fn run(mut batch: CallBatch, failing: &[usize]) -> Vec<usize> {
    let mut started = Vec::new();
    while let Some((_, index)) = batch.start_next() {
        started.push(index);
        if failing.contains(&index) {
            batch.fail();
        }
    }
    started
}

fn processed(rig: &mut Rig, fetched: &FetchedBatch, index: usize) -> bool {
    rig.machine.processed_in_batch(&fetched.record(index).unwrap()).is_some()
}

fn called(rig: &mut Rig, fetched: &FetchedBatch, index: usize) -> Option<Job> {
    rig.machine.called_in_batch(SOURCE, fetched.record(index).unwrap().to_record())
}

#[test]
fn successes_are_settled_with_no_call_or_write() {
    let (mut rig, fetched) = (Rig::new(|_| {}), fetch(0, "abab"));
    assert_eq!(run(plan(&rig, &fetched, 1).remove(0), &[]), [0, 1, 2, 3]);
    assert!((0..4).all(|index| processed(&mut rig, &fetched, index)));
    assert!(rig.action().is_none());
    assert_eq!(rig.position(), 4);
}

#[test]
fn a_batch_leaves_out_the_keys_that_are_busy_or_have_failed() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    assert_eq!(rig.machine.room_for_batches(), 0, "a record that is ready goes first");
    rig.call();
    assert_eq!(run(plan(&rig, &fetch(1, "abc!bcb"), 1).remove(0), &[1]), [1, 2, 5]);
}

#[test]
fn a_record_that_does_not_fit_keeps_the_rest_of_its_key_out() {
    let (rig, fetched) = (Rig::new(|_| {}), fetch(0, "aabab"));
    let mut batches = rig.machine.plan_batches(&fetched, 0..5, 1, |record| record.offset != 1);
    assert_eq!(run(batches.remove(0), &[]), [0, 2, 4]);
}

#[test]
fn batches_share_no_key_and_count_against_the_concurrency() {
    let (rig, keys) = (Rig::new(|policy| policy.concurrency = 3), "abcdefghijklmnop".repeat(3));
    let batches = Vec::from_iter(plan(&rig, &fetch(0, &keys), 8).into_iter().map(|batch| run(batch, &[])));
    assert_eq!((batches.len(), batches.concat().len()), (3, 48));
    assert!(batches.iter().all(|batch| batch.iter().all(|index| batch.contains(&(index % 16)))));
}

#[test]
fn a_batch_ends_after_many_failures_in_a_row() {
    let (rig, fetched) = (Rig::new(|_| {}), fetch(0, "abcdefghijklmnopqrst"));
    let failing = Vec::from_iter((0..20).filter(|index| *index != 7));
    assert_eq!(run(plan(&rig, &fetched, 1).remove(0), &failing).len(), 16);
}

#[test]
fn a_success_is_not_settled_before_the_output_of_an_earlier_record_of_its_key() {
    let (mut rig, fetched) = (Rig::new(|_| {}), fetch(0, "aab"));
    let job = called(&mut rig, &fetched, 0).unwrap();
    rig.machine.call_finished(job.handle, Ok(vec![Output { topic: "out".into(), content: None, label: None }]));
    assert!(!processed(&mut rig, &fetched, 1));
    let job = called(&mut rig, &fetched, 1).unwrap();
    rig.succeed(&job);
    assert!(processed(&mut rig, &fetched, 2));
    let (job, _) = rig.write();
    assert_eq!(rig.position(), 0);
    rig.machine.write_finished(job.handle, WriteResult::Acknowledged);
    assert_eq!(rig.position(), 3);
}

#[test]
fn the_results_after_the_breaker_has_opened_are_dropped_and_spend_no_attempt() {
    let (mut rig, fetched) = (Rig::new(|_| {}), fetch(0, "ab"));
    let job = called(&mut rig, &fetched, 0).unwrap();
    rig.fail(&job, &hinted(Class::Systemic));
    assert!(!processed(&mut rig, &fetched, 1) && called(&mut rig, &fetched, 1).is_none());
    let probe = rig.call();
    assert_eq!((probe.record.offset, probe.attempt), (1, 1));
}

#[test]
fn a_route_with_a_rate_limit_runs_no_batch() {
    assert!(plan(&Rig::new(|policy| policy.rate_limit = Some(10.0)), &fetch(0, "abcd"), 1).is_empty());
}
