//! The machine's rules, one at a time. The simulator mixes them with faults.

use std::ops::Range;
use std::sync::Arc;

use super::*;
use crate::control::{Attribution, ControlRecord, ControlState, OperatorCommand};
use crate::record::{
    Checkpoint, Class, ClassifiedFailure, Content, Failure, FinalAction, MemberRole, Origin, Output, ParkTarget,
    PartitionId, Record, RetryState, Verdict,
};

const SOURCE: PartitionId = PartitionId { topic: 0, index: 0 };
const RETRY: PartitionId = PartitionId { topic: 1, index: 0 };

struct Rig {
    machine: Machine,
    /// The time on both clocks.
    now: Millis,
    control: ControlState,
    control_offset: i64,
}

fn clock(now: Millis) -> ClockReading {
    ClockReading { monotonic: MonotonicTime(now), wall: now }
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
        let options = MachineOptions { seed: 1, drain_timeout: 10_000, plugins: "a".into() };
        let mut machine = Machine::new(policy, options, clock(1000));
        machine.join_control_topic("me", &ControlState::default());
        [SOURCE, RETRY].into_iter().for_each(|id| machine.assign(id, None));
        Self { machine, now: 1000, control: ControlState::default(), control_offset: 0 }
    }

    /// Time passes in short steps, since a long one is a stall.
    fn wait(&mut self, time: Millis) {
        let until = self.now + time;
        while self.now < until {
            self.now = until.min(self.now + 1000);
            self.machine.set_clock(clock(self.now));
        }
    }

    /// Returns the next action that is not a commit.
    fn action(&mut self) -> Option<Action> {
        std::iter::from_fn(|| self.machine.next_action()).find(|action| !matches!(action, Action::Commit(_)))
    }

    fn command(&mut self, record: fn(OperatorCommand) -> ControlRecord, park: usize) {
        let attribution = Attribution { at: self.now, by: "operator".into() };
        let record = record(OperatorCommand { attribution, reason: None, park: [("me".into(), park)].into() });
        self.control.apply(self.control_offset, &record.encode()).unwrap();
        self.control_offset += 1;
        self.machine.sync_control(&self.control);
    }

    /// Revokes the source, and returns the actions that follow at once.
    fn revoke(&mut self, are_lost: bool) -> Vec<Action> {
        self.machine.revoke(MemberRole::Sources, vec![SOURCE], are_lost);
        std::iter::from_fn(|| self.action()).collect()
    }

    /// Fetches one record for each character, which is its key.
    fn fetch(&mut self, first: i64, keys: &str) {
        (first..).zip(keys.bytes()).for_each(|(offset, key)| self.machine.fetched(SOURCE, record(offset, key)));
    }

    fn fetch_retried(&mut self, offset: i64, retry_state: RetryState) {
        self.machine.fetched(RETRY, Record { retry_state, ..record(offset, b'r') });
    }

    fn calls(&mut self) -> Vec<Job> {
        let job = |action| match action {
            Action::Call(job) => job,
            other => panic!("{other:?} is not a call"),
        };
        std::iter::from_fn(|| self.action()).map(job).collect()
    }

    /// Waits for the next call or write.
    fn next(&mut self) -> Action {
        (0..10_000)
            .find_map(|_| {
                let action = self.action();
                if action.is_none() {
                    self.wait(self.machine.next_deadline().0 - self.now);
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
        self.machine.call_finished(job.handle, Ok(Vec::new()));
    }

    fn fail(&mut self, job: &Job, classified: &ClassifiedFailure) {
        self.machine.call_finished(job.handle, Err(Box::new(classified.clone())));
    }

    /// Fails one record until it leaves, and says where it went.
    fn fail_until_written(&mut self, classified: &ClassifiedFailure) -> String {
        loop {
            match self.next() {
                Action::Call(job) => self.fail(&job, classified),
                Action::Write(job, write) => {
                    self.machine.write_finished(job.handle, WriteResult::Acknowledged);
                    return format!("{} after {}", destination(&write), job.attempt);
                }
                other => panic!("{other:?} is neither a call nor a write"),
            }
        }
    }

    fn commit(&self) -> i64 {
        self.machine.partitions.get(SOURCE).unwrap().offsets.checkpoint().unwrap().offset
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
    rig.machine.write_finished(moved.handle, WriteResult::Acknowledged);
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
    rig.call();
    assert_eq!(rig.now, 6000);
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
        assert!(rig.machine.stuck_partitions().is_empty());
        let (job, _) = rig.write();
        rig.machine.write_finished(job.handle, WriteResult::Failed("refused".into()));
    }
    let stuck = rig.machine.stuck_partitions();
    assert!(
        matches!(&stuck[..], [StuckPartition { reason: StuckReason::Blocked { cause: Some(_), .. }, record, .. }] if record.offset == 0)
    );
    assert_eq!(rig.commit(), 0);

    let (job, _) = rig.write();
    rig.machine.write_finished(job.handle, WriteResult::Acknowledged);
    assert_eq!(rig.commit(), 2);
}

#[test]
fn a_release_abandons_writes_and_those_of_other_partitions_are_resent_in_order() {
    let mut rig = Rig::new(|_| {});
    let send_dead_letter = |rig: &mut Rig| {
        let job = rig.call();
        rig.fail(&job, &hinted(Class::Rejected));
        rig.write().0
    };
    rig.fetch(0, "a");
    send_dead_letter(&mut rig);
    (0..3).for_each(|offset| rig.fetch_retried(offset, ON_LAST_TIER));
    let sent = [(); 3].map(|()| send_dead_letter(&mut rig));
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
fn an_open_breaker_probes_one_fresh_record_at_a_time_until_a_success() {
    let mut rig = Rig::new(|policy| policy.breaker_failures = 2);
    rig.fetch(0, "ab");
    rig.calls().iter().for_each(|job| rig.fail(job, &hinted(Class::Transient)));
    assert!(rig.machine.is_held(HoldReason::Breaker));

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
    rig.wait(3_600_000 - rig.now);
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
    rig.wait(10);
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
    rig.wait(50);
    rig.succeed(&jobs[1]);
    for _ in 0..10 {
        let job = rig.call();
        rig.fail(&job, &hinted(Class::Transient));
    }
    assert_eq!((rig.call().attempt, rig.commit()), (12, 0));
}

#[test]
fn an_outage_far_longer_than_the_retry_topics_parks_nothing_at_any_rate() {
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
            match rig.action() {
                Some(Action::Call(job)) if OUTAGE.contains(&rig.now) => rig.fail(&job, &hinted(Class::Transient)),
                Some(Action::Call(job)) => {
                    rig.succeed(&job);
                    processed += 1;
                }
                Some(Action::Write(job, write)) => {
                    let Write::Retry { retry_tier, due_at, ref evidence } = *write else { panic!("{write:?}") };
                    let (attempts, first_failure_at) = (evidence.attempts, Some(evidence.first_failure_at));
                    let retry_state = RetryState { attempts, retry_tier, first_failure_at };
                    rig.machine
                        .fetched(RETRY, Record { retry_state, due_at: Some(due_at), ..record(retried, retried as u8) });
                    rig.machine.write_finished(job.handle, WriteResult::Acknowledged);
                    retried += 1;
                }
                Some(other) => panic!("{other:?}"),
                None => rig.wait(50),
            }
            assert!(rig.now < 2 * OUTAGE.end, "it does not catch up");
        }
        assert!(retried > 10 && rig.commit() == arrived, "{retried} retries, {arrived} records");
    }
}

#[test]
fn after_a_stall_calls_wait_for_a_new_commit_and_one_in_flight_spends_no_attempt() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let job = rig.call();
    let before_stall = MonotonicTime(rig.now);
    rig.now += 5000;
    assert_eq!(rig.machine.set_clock(clock(rig.now)), Some(5000));
    assert!(matches!(rig.machine.next_action(), Some(Action::Commit(it)) if it[0].0 == SOURCE));
    rig.fail(&job, &hinted(Class::Rejected));
    rig.machine.commit_acknowledged(before_stall, [SOURCE]);
    assert!(rig.calls().is_empty());
    rig.machine.commit_acknowledged(MonotonicTime(rig.now), [SOURCE]);
    assert_eq!(rig.fail_until_written(&hinted(Class::Rejected)), "dead-letter after 1");
}

#[test]
fn a_suspend_that_only_the_wall_clock_shows_is_a_stall() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    assert_eq!(rig.machine.set_clock(ClockReading { wall: rig.now + 60_000, ..clock(rig.now) }), Some(60_000));
    assert!(rig.calls().is_empty());
}

#[test]
fn a_wall_clock_that_is_set_back_delays_no_backoff_and_no_stored_due_time() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(0, "a");
    let job = rig.call();
    rig.fail(&job, &hinted(Class::Transient));
    rig.machine.fetched(RETRY, Record { due_at: Some(rig.now + 300), ..record(7, b'r') });
    for (later, offset) in [(200, 0), (300, 7)] {
        rig.machine.set_clock(ClockReading { wall: -3_600_000, ..clock(rig.now + later) });
        assert_eq!(offsets(&rig.calls()), [offset]);
    }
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
    assert!(matches!(rig.machine.stuck_partitions()[..], [StuckPartition { reason: StuckReason::Stranded, .. }]));
    rig.fetch(1, &"a".repeat(20));
    assert_eq!(rig.machine.take_pause_changes(), [(SOURCE, true)]);
    assert!(matches!(rig.machine.stuck_partitions()[..], [StuckPartition { reason: StuckReason::FillsMemory, .. }]));

    for _ in 0..21 {
        let job = rig.call();
        rig.succeed(&job);
    }
    assert_eq!((rig.machine.take_pause_changes(), rig.commit()), (vec![(SOURCE, false)], 21));
}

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
    rig.machine.assign(SOURCE, None);
    rig.fetch(0, "ab");
    assert!(rig.calls().is_empty() && rig.machine.start_call_batch(2).is_empty());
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
    assert_eq!((rig.commit(), rig.machine.stranded_count()), (3, 1));
}

#[test]
fn what_a_canary_would_skip_is_parked() {
    assert_eq!(fate(|_| {}, &ClassifiedFailure { is_canary: true, ..hinted(Class::Harmless) }), "dead-letter after 1");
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
    let Some(Action::Release { checkpoints, .. }) = rig.action() else { panic!("the partition has drained") };
    assert_eq!(checkpoints, [(SOURCE, Checkpoint { offset: 1, settled: Vec::new() })]);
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
    rig.machine.write_finished(job.handle, WriteResult::TooLargeToRetry);
    assert_eq!(rig.commit(), 0);
    assert_eq!((rig.fail_until_written(&hinted(Class::Systemic)).as_str(), rig.now), ("retry 2 after 2", 11_000));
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
fn a_call_batch_counts_as_one_call_and_what_it_hands_back_spends_no_attempt() {
    let mut rig = Rig::new(|policy| policy.concurrency = 2);
    rig.fetch(0, "abcdea");
    let mut batch = rig.machine.start_call_batch(4);
    let [beside] = &rig.calls()[..] else { panic!("one more call may start") };
    assert!(batch.len() == 4 && rig.machine.start_call_batch(0).is_empty());

    rig.machine.end_call_batch(2, batch.split_off(2));
    batch.iter().chain([beside]).for_each(|job| rig.succeed(job));
    let again: Vec<_> = rig.calls().iter().map(|job| (job.record.offset, job.attempt)).collect();
    assert_eq!((again, rig.commit()), (vec![(2, 1), (3, 1)], 2));
}

#[test]
fn a_route_with_a_rate_limit_starts_no_call_batch() {
    let mut rig = Rig::new(|policy| policy.rate_limit = Some(10.0));
    rig.fetch(0, "abcd");
    assert!(rig.machine.start_call_batch(4).is_empty());
}
