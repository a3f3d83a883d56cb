//! The machine's rules, one at a time. The simulator mixes them with faults.

use std::ops::Range;

use super::*;
use crate::record::{
    Checkpoint, Class, ClassifiedFailure, Content, Failure, FinalAction, Origin, Output, ParkTarget, RetryState,
    Verdict,
};

const SOURCE: PartitionId = PartitionId { topic: 0, index: 0 };
const RETRY: PartitionId = PartitionId { topic: 1, index: 0 };

struct Rig {
    machine: Machine,
    now: Millis,
}

impl Rig {
    fn new(adjust: impl FnOnce(&mut Policy)) -> Self {
        let mut policy = Policy {
            ordering: Ordering::Key,
            concurrency: 64,
            max_pending: 64 << 20,
            rate_limit: None,
            rules: Class::ALL.map(Rule::default_for),
            backoff: Backoff { initial: 200, max: 5000, jitter: 0.0 },
            delays: vec![10_000, 300_000],
            give_up_after: 3_600_000,
            breaker_failures: 20,
            breaker_probe: 1000,
            flood: None,
        };
        adjust(&mut policy);
        let mut machine = Machine::new(policy, 1);
        [SOURCE, RETRY].into_iter().for_each(|id| machine.assign(id, None));
        Self { machine, now: 1000 }
    }

    /// One record for each letter, which is its key.
    fn fetch(&mut self, first: i64, keys: &str) {
        (first..).zip(keys.bytes()).for_each(|(offset, key)| self.machine.fetched(SOURCE, record(offset, key)));
    }

    fn fetch_retried(&mut self, offset: i64, progress: RetryState) {
        self.machine.fetched(RETRY, Record { progress, ..record(offset, b'r') });
    }

    fn calls(&mut self) -> Vec<Job> {
        let job = |action| match action {
            Action::Call(job) => job,
            Action::Write(_, write) => panic!("{write:?} is not a call"),
        };
        std::iter::from_fn(|| self.machine.next_action(self.now)).map(job).collect()
    }

    /// Waits for it if need be.
    fn next(&mut self) -> Action {
        (0..10)
            .find_map(|_| {
                let action = self.machine.next_action(self.now);
                if action.is_none() {
                    self.now = self.machine.next_deadline().expect("something is due");
                }
                action
            })
            .expect("an action follows")
    }

    fn call(&mut self) -> Job {
        let Action::Call(job) = self.next() else { panic!("a write came first") };
        job
    }

    fn write(&mut self) -> (Job, Arc<Write>) {
        let Action::Write(job, write) = self.next() else { panic!("a call came first") };
        (job, write)
    }

    fn succeed(&mut self, job: &Job) {
        self.machine.call_finished(self.now, job.ticket, Ok(Vec::new()));
    }

    fn fail(&mut self, job: &Job, classified: &ClassifiedFailure) {
        self.machine.call_finished(self.now, job.ticket, Err(Box::new(classified.clone())));
    }

    /// Fails one record until it leaves, and says where it went.
    fn fail_until_written(&mut self, classified: &ClassifiedFailure) -> String {
        loop {
            match self.next() {
                Action::Call(job) => self.fail(&job, classified),
                Action::Write(job, write) => {
                    self.machine.write_finished(self.now, job.ticket, Written::Acknowledged);
                    return format!("{} after {}", destination(&write), job.attempt);
                }
            }
        }
    }

    fn commit(&self) -> i64 {
        self.machine.partitions.get(SOURCE).unwrap().ledger.checkpoint().unwrap().offset
    }
}

fn record(offset: i64, key: u8) -> Record {
    Record::fresh(
        Origin { topic: "t".into(), partition: 0, offset, timestamp: None },
        Content::new(Some(&[key]), None, []),
    )
}

fn hinted(class: Class) -> ClassifiedFailure {
    ClassifiedFailure { failure: Failure { hint: Some(class), ..Failure::default() }, ..ClassifiedFailure::default() }
}

fn destination(write: &Write) -> String {
    match write {
        Write::Outputs(_) => "outputs".into(),
        Write::Retry { retry_tier, .. } => format!("retry {retry_tier}"),
        Write::Park(place, _) => FinalAction::Park(place.clone()).name().into(),
        Write::Skip(_) => "skip".into(),
    }
}

fn offsets(jobs: &[Job]) -> Vec<i64> {
    jobs.iter().map(|job| job.record.offset).collect()
}

fn fate(adjust: impl FnOnce(&mut Policy), classified: &ClassifiedFailure) -> String {
    let mut rig = Rig::new(adjust);
    rig.fetch(0, "a");
    rig.fail_until_written(classified)
}

#[test]
fn each_class_goes_where_the_table_says() {
    let fates = Class::ALL.map(|class| fate(|_| {}, &hinted(class)));
    let table = [
        "retry 1 after 3",
        "retry 1 after 1",
        "dead-letter after 1",
        "quarantine after 1",
        "dead-letter after 3",
        "skip after 1",
    ];
    assert_eq!(fates, table);
    assert_eq!(fate(|_| {}, &ClassifiedFailure::default()), "dead-letter after 3");
}

#[test]
fn a_backlog_of_common_and_rare_keys_leaves_no_more_gaps_than_calls() {
    let (mut rig, mut random) = (Rig::new(|policy| policy.concurrency = 8), fastrand::Rng::with_seed(1));
    for offset in 0..20_000 {
        let key = if random.bool() { random.u8(..50) } else { random.u8(..) };
        rig.machine.fetched(SOURCE, record(offset, key));
    }
    while rig.commit() < 20_000 {
        rig.calls().iter().for_each(|job| rig.succeed(job));
        let gaps = rig.machine.all_checkpoints()[0].1.settled.len();
        assert!(gaps <= 8, "{gaps} gaps beyond {}", rig.commit());
    }
}

#[test]
fn a_key_goes_on_only_once_its_record_is_on_the_retry_topic() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "aa");
    let job = rig.call();
    let failure = Failure { retry_after: Some(10_000), ..hinted(Class::Transient).failure };
    rig.fail(&job, &ClassifiedFailure { failure, ..ClassifiedFailure::default() });
    let (moved, _) = rig.write();
    assert!(rig.calls().is_empty());
    rig.machine.write_finished(rig.now, moved.ticket, Written::Acknowledged);
    assert_eq!(offsets(&rig.calls()), [1]);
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
fn retry_after_sets_the_wait_or_picks_the_retry_topic() {
    let asking = |wait| ClassifiedFailure {
        failure: Failure { retry_after: Some(wait), ..hinted(Class::Transient).failure },
        ..ClassifiedFailure::default()
    };
    let fates = [5001, 10_000, 10_001, Millis::MAX].map(|wait| fate(|_| {}, &asking(wait)));
    assert_eq!(fates, ["retry 1 after 1", "retry 1 after 1", "retry 2 after 1", "retry 2 after 1"]);

    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let job = rig.call();
    rig.fail(&job, &asking(5000));
    assert_eq!(rig.machine.next_deadline(), Some(rig.now + 5000));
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
        assert!(rig.machine.obstacles(rig.now).is_empty());
        let (job, _) = rig.write();
        rig.machine.write_finished(rig.now, job.ticket, Written::Failed("refused".into()));
    }
    let obstacles = rig.machine.obstacles(rig.now);
    assert!(
        matches!(&obstacles[..], [StuckPartition { trouble: StuckReason::Blocked { cause: Some(_), .. }, record, .. }] if record.offset == 0)
    );
    assert_eq!(rig.commit(), 0);

    let (job, _) = rig.write();
    rig.machine.write_finished(rig.now, job.ticket, Written::Acknowledged);
    assert_eq!(rig.commit(), 2);
}

#[test]
fn abandoned_writes_are_repeated_in_order_before_any_new_one() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "aaaa");
    let mut sent = Vec::new();
    for _ in 0..3 {
        let job = rig.call();
        rig.fail(&job, &hinted(Class::Rejected));
        sent.push(rig.write().0);
    }
    rig.machine.write_finished(rig.now, sent[0].ticket, Written::Acknowledged);
    let last = rig.call();
    assert_eq!([SOURCE, RETRY].map(|id| rig.machine.has_writes_in_flight(&[id])), [true, false]);

    rig.machine.repeat_writes_in_flight();
    rig.fail(&last, &hinted(Class::Rejected));
    let sent = [(); 3].map(|()| rig.write().0);
    assert_eq!(offsets(&sent), [1, 2, 3]);
    sent.iter().for_each(|job| rig.machine.write_finished(rig.now, job.ticket, Written::Failed("refused".into())));
    assert!(rig.machine.is_drained(&[SOURCE]) && !rig.machine.has_writes_in_flight(&[SOURCE]));
    assert_eq!(rig.commit(), 1);
}

#[test]
fn an_open_breaker_probes_one_fresh_record_at_a_time_until_a_success() {
    let mut rig = Rig::new(|policy| policy.breaker_failures = 2);
    rig.fetch(0, "ab");
    rig.calls().iter().for_each(|job| rig.fail(job, &hinted(Class::Transient)));
    assert!(rig.machine.is_held(Hold::Breaker));

    rig.fetch(2, "cde");
    assert_eq!((rig.fail_until_written(&hinted(Class::Transient)).as_str(), rig.now), ("retry 1 after 1", 2000));
    assert_eq!((rig.fail_until_written(&hinted(Class::Rejected)).as_str(), rig.now), ("dead-letter after 1", 3000));
    let probes = rig.calls();
    assert_eq!(offsets(&probes), [4]);
    rig.succeed(&probes[0]);
    assert_eq!(offsets(&rig.calls()), [0, 1]);
}

const ON_LAST_TIER: RetryState = RetryState { attempts: 4, retry_tier: 2, first_failure_at: Some(0) };

#[test]
fn a_transient_record_is_parked_only_after_its_time_and_a_success() {
    let mut rig = Rig::new(|_| {});
    let next_fate = |rig: &mut Rig, offset| {
        rig.fetch_retried(offset, ON_LAST_TIER);
        rig.fail_until_written(&hinted(Class::Transient))
    };
    let succeed = |rig: &mut Rig, offset| {
        rig.fetch(offset, "a");
        let job = rig.call();
        rig.succeed(&job);
    };
    succeed(&mut rig, 0);
    assert_eq!(next_fate(&mut rig, 0), "retry 2 after 5", "too soon");
    rig.now = 3_600_000;
    rig.machine.assign(PartitionId { topic: 0, index: 1 }, None);
    assert_eq!(next_fate(&mut rig, 1), "retry 2 after 5", "no success since the rebalance");
    succeed(&mut rig, 1);
    assert_eq!(next_fate(&mut rig, 2), "dead-letter after 5");
}

#[test]
fn an_attempt_from_the_end_of_an_outage_proves_nothing() {
    let mut rig = Rig::new(|policy| policy.give_up_after = 0);
    rig.fetch_retried(0, ON_LAST_TIER);
    let hanging = rig.call();
    rig.now += 10;
    rig.fetch(0, "a");
    let after_recovery = rig.call();
    rig.succeed(&after_recovery);
    rig.fail(&hanging, &hinted(Class::Transient));
    assert_eq!(destination(&rig.write().1), "retry 2");
}

#[test]
fn a_success_from_the_start_of_an_outage_proves_nothing() {
    let mut rig = Rig::new(|policy| (policy.delays, policy.give_up_after) = (Vec::new(), 0));
    rig.fetch(0, "ab");
    let jobs = rig.calls();
    rig.fail(&jobs[0], &hinted(Class::Transient));
    rig.now += 50;
    rig.succeed(&jobs[1]);
    for _ in 0..10 {
        let job = rig.call();
        rig.fail(&job, &hinted(Class::Transient));
    }
    assert_eq!((rig.call().attempt, rig.commit()), (12, 0));
}

#[test]
fn an_outage_far_longer_than_the_ladder_parks_nothing_at_any_rate() {
    const OUTAGE: Range<Millis> = 61_000..900_000;
    for interval in [1, 60_000] {
        let mut rig = Rig::new(|policy| (policy.delays, policy.give_up_after) = (vec![10_000], 30_000));
        let (mut arrived, mut retried, mut processed) = (0, 0, 0);
        while rig.now < OUTAGE.end + 60_000 || processed < arrived {
            // A route that is full pauses its source, and catches up afterwards.
            while arrived * interval <= rig.now.min(OUTAGE.end + 60_000) && arrived - processed < 3000 {
                rig.machine.fetched(SOURCE, record(arrived, arrived as u8));
                arrived += 1;
            }
            match rig.machine.next_action(rig.now) {
                Some(Action::Call(job)) if OUTAGE.contains(&rig.now) => rig.fail(&job, &hinted(Class::Transient)),
                Some(Action::Call(job)) => {
                    rig.succeed(&job);
                    processed += 1;
                }
                Some(Action::Write(job, write)) => {
                    let Write::Retry { retry_tier, due_at, ref evidence } = *write else { panic!("{write:?}") };
                    let (attempts, first_failure_at) = (evidence.attempts, Some(evidence.first_failure_at));
                    let progress = RetryState { attempts, retry_tier, first_failure_at };
                    rig.machine
                        .fetched(RETRY, Record { progress, due_at: Some(due_at), ..record(retried, retried as u8) });
                    rig.machine.write_finished(rig.now, job.ticket, Written::Acknowledged);
                    retried += 1;
                }
                None => rig.now += 50,
            }
            assert!(rig.now < 2 * OUTAGE.end, "it does not catch up");
        }
        assert!(retried > 10 && rig.commit() == arrived, "{retried} retries, {arrived} records");
    }
}

#[test]
fn after_a_stall_no_call_starts_in_doubt_and_one_in_flight_spends_no_attempt() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let job = rig.call();
    rig.now += 5000;
    assert_eq!(rig.machine.stalled(rig.now), [(SOURCE, Checkpoint::from_commit(0, &[]))]);
    rig.machine.set_in_doubt(true);
    rig.fail(&job, &hinted(Class::Rejected));
    assert!(rig.calls().is_empty());
    rig.machine.set_in_doubt(false);
    assert_eq!(rig.fail_until_written(&hinted(Class::Rejected)), "dead-letter after 1");
}

#[test]
fn a_clock_that_steps_back_stops_no_call() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    rig.call();
    rig.now -= 500;
    rig.fetch(1, "b");
    assert_eq!(offsets(&rig.calls()), [1]);
}

#[test]
fn a_held_record_is_never_parked_and_is_named_when_it_fills_memory() {
    let mut rig = Rig::new(|policy| {
        policy.max_pending = 10_000;
        policy.rules[Class::Rejected as usize].then = FinalAction::Hold;
    });
    rig.fetch(0, "a");
    for _ in 0..100 {
        let job = rig.call();
        rig.fail(&job, &hinted(Class::Rejected));
    }
    assert!(matches!(rig.machine.obstacles(rig.now)[..], [StuckPartition { trouble: StuckReason::Stranded, .. }]));
    rig.fetch(1, &"a".repeat(20));
    assert_eq!(rig.machine.take_flow_changes(), [(SOURCE, true)]);
    assert!(matches!(rig.machine.obstacles(rig.now)[..], [StuckPartition { trouble: StuckReason::FillsMemory, .. }]));

    for _ in 0..21 {
        let job = rig.call();
        rig.succeed(&job);
    }
    assert_eq!((rig.machine.take_flow_changes(), rig.commit()), (vec![(SOURCE, false)], 21));
}

#[test]
fn the_flood_limit_holds_the_route_until_a_swap() {
    let mut rig = Rig::new(|policy| (policy.concurrency, policy.flood) = (1, Some(FloodLimit { max: 2, window: 10 })));
    rig.fetch(0, "abcd");
    (0..3).for_each(|_| drop(rig.fail_until_written(&hinted(Class::Rejected))));
    assert_eq!((rig.machine.is_held(Hold::Flood), rig.calls().len(), rig.machine.next_deadline()), (true, 0, None));
    rig.machine.clear_flood();
    assert_eq!(offsets(&rig.calls()), [3]);
}

#[test]
fn a_pause_outlasts_a_retry_timer_a_rebalance_and_the_end_of_a_flood() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let job = rig.call();
    rig.machine.set_paused(true);
    rig.machine.hold_for_flood();
    rig.fail(&job, &hinted(Class::Transient));
    rig.now += 60_000;
    rig.machine.clear_flood();
    assert_eq!((rig.calls().len(), rig.machine.next_deadline()), (0, None));
    rig.machine.release(&[SOURCE]);
    rig.machine.assign(SOURCE, None);
    rig.fetch(0, "ab");
    assert!(rig.calls().is_empty() && rig.machine.start_series(rig.now, 8).is_empty());
    rig.machine.set_paused(false);
    assert_eq!(offsets(&rig.calls()), [0, 1]);
}

#[test]
fn leave_to_park_covers_that_many_records_and_ends_with_a_success() {
    let fail_often = |rig: &mut Rig| {
        for _ in 0..10 {
            let job = rig.call();
            rig.fail(&job, &hinted(Class::Transient));
        }
    };
    let mut rig = Rig::new(|policy| (policy.ordering, policy.delays) = (Ordering::Partition, Vec::new()));
    rig.fetch(0, "abcdef");
    fail_often(&mut rig);
    rig.machine.park_stranded(rig.now, 2);
    let fates = [(); 2].map(|()| rig.fail_until_written(&hinted(Class::Transient)));
    assert_eq!(fates, ["dead-letter after 11", "dead-letter after 3"]);
    fail_often(&mut rig);

    rig.machine.park_stranded(rig.now, 100);
    let cured = rig.call();
    rig.succeed(&cured);
    fail_often(&mut rig);
    assert_eq!((rig.commit(), rig.machine.stranded_count()), (3, 1));
}

#[test]
fn what_a_canary_would_skip_is_parked() {
    assert_eq!(fate(|_| {}, &ClassifiedFailure { is_canary: true, ..hinted(Class::Harmless) }), "dead-letter after 1");
}

#[test]
fn a_revoke_lets_successes_settle_and_starts_no_letter() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "aba");
    let jobs = rig.calls();
    rig.machine.drain(&[SOURCE]);
    rig.succeed(&jobs[0]);
    assert!(!rig.machine.is_drained(&[SOURCE]));
    rig.fail(&jobs[1], &hinted(Class::Rejected));
    assert!(rig.calls().is_empty() && rig.machine.is_drained(&[SOURCE]));
    assert_eq!(rig.machine.release(&[SOURCE]), [(SOURCE, Checkpoint { offset: 1, settled: Vec::new() })]);
    assert_eq!((rig.machine.entries.len(), rig.machine.pending_bytes), (0, 0));
}

#[test]
fn a_result_from_an_earlier_assignment_is_dropped() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(5, "a");
    let stale = rig.call();
    rig.machine.assign(SOURCE, None);
    rig.fetch(5, "a");
    rig.succeed(&stale);
    assert_eq!((rig.commit(), offsets(&rig.calls())), (5, vec![5]));
}

#[test]
fn a_record_too_large_for_its_retry_topic_waits_in_place() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let job = rig.call();
    rig.fail(&job, &hinted(Class::Systemic));
    let (job, _) = rig.write();
    rig.machine.write_finished(rig.now, job.ticket, Written::TooLargeToRetry);
    assert_eq!(rig.commit(), 0);
    assert_eq!((rig.fail_until_written(&hinted(Class::Systemic)).as_str(), rig.now), ("retry 2 after 2", 11_000));
}

#[test]
fn a_refused_output_fails_its_attempt() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    for attempt in 1..=3 {
        let job = rig.call();
        assert_eq!(job.attempt, attempt);
        rig.machine.call_finished(
            rig.now,
            job.ticket,
            Ok(vec![Output { topic: "out".into(), content: None, label: None }]),
        );
        let (job, _) = rig.write();
        rig.machine.write_finished(rig.now, job.ticket, Written::OutputRefused(Box::default()));
    }
    assert_eq!(destination(&rig.write().1), "dead-letter");
}

#[test]
fn a_series_counts_as_one_call_and_what_it_hands_back_spends_no_attempt() {
    let mut rig = Rig::new(|policy| policy.concurrency = 2);
    rig.fetch(0, "abcdea");
    let mut series = rig.machine.start_series(rig.now, 4);
    let [beside] = &rig.calls()[..] else { panic!("one more call may start") };
    assert!(series.len() == 4 && rig.machine.start_series(rig.now, 0).is_empty());

    rig.machine.end_series(2, series.split_off(2));
    series.iter().chain([beside]).for_each(|job| rig.succeed(job));
    let again: Vec<_> = rig.calls().iter().map(|job| (job.record.offset, job.attempt)).collect();
    assert_eq!((again, rig.commit()), (vec![(2, 1), (3, 1)], 2));
}

#[test]
fn a_route_with_a_rate_limit_starts_no_series() {
    let mut rig = Rig::new(|policy| policy.rate_limit = Some(10.0));
    rig.fetch(0, "abcd");
    assert!(rig.machine.start_series(rig.now, 4).is_empty());
}
