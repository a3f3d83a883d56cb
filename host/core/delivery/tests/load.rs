//! The default policy against services that are down, broken or overloaded, in virtual time.
//!
//! `--nocapture` prints each run's figures.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use super::rig::{Rig, SOURCE, failure, record};
use crate::delivery::{Action, Job, Policy, WriteResult};
use crate::record::{Class, ClassifiedFailure, Millis};

const LATENCY: Millis = 20;
/// This is what 64 calls in flight give.
const FULL_RATE: f64 = 64.0 * 1000.0 / LATENCY as f64;

/// How long a call takes, and its failure.
type Reply = (Millis, Option<ClassifiedFailure>);

struct Call {
    now: Millis,
    key: u32,
}

#[derive(Default)]
struct Run {
    /// Both are counted by the second in which the call ended.
    calls: Vec<usize>,
    successes: Vec<usize>,
    dead_letters: usize,
    copies: i64,
}

impl Run {
    fn rate(&self, seconds: Range<usize>) -> f64 {
        self.successes[seconds.clone()].iter().sum::<usize>() as f64 / seconds.len() as f64
    }

    fn calls(&self, seconds: Range<usize>) -> usize {
        self.calls[seconds].iter().sum()
    }

    fn calls_per_success(&self, seconds: Range<usize>) -> f64 {
        self.calls(seconds.clone()) as f64 / self.successes[seconds].iter().sum::<usize>() as f64
    }
}

/// Runs an endless backlog over that many keys. It fails if a key's records take effect out of order.
fn run(seconds: usize, keys: u32, adjust: impl FnOnce(&mut Policy), mut service: impl FnMut(Call) -> Reply) -> Run {
    let mut rig = Rig::new(|policy| {
        *policy = Policy { max_pending: 4 << 20, ..Policy::default() };
        adjust(policy);
    });
    // A long outage must not fill the test's memory.
    rig.max_waiting = if seconds > 100 { 10_000 } else { 200_000 };
    rig.crash();
    let start = rig.now;
    let mut run = Run { calls: vec![0; seconds + 1], successes: vec![0; seconds + 1], ..Run::default() };
    let mut random = fastrand::Rng::with_seed(1);
    let mut in_flight = BTreeMap::<u64, (Job, Option<ClassifiedFailure>)>::new();
    let mut ends = BinaryHeap::new();
    let mut ledger = BTreeMap::<u32, i64>::new();
    let (mut next_offset, mut next_call, mut is_paused) = (0, 0, false);
    let key_of = |job: &Job| u32::from_be_bytes(job.record.content.key().unwrap().try_into().unwrap());
    while rig.now - start < 1000 * seconds as Millis {
        let second = (rig.now - start) as usize / 1000;
        while let Some(&Reverse((at, number))) = ends.peek()
            && at <= rig.now
        {
            ends.pop();
            let (job, failure) = in_flight.remove(&number).unwrap();
            run.calls[second] += 1;
            if let Some(failure) = failure {
                rig.fail(&job, &failure);
                continue;
            }
            let offset = job.record.origin.offset;
            assert!(ledger.insert(key_of(&job), offset) < Some(offset), "{offset} ran out of order");
            run.successes[second] += 1;
            rig.succeed(&job);
        }
        loop {
            is_paused = rig.machine.take_pause_changes().last().map_or(is_paused, |(_, is_paused)| *is_paused);
            if is_paused || rig.machine.has_enough_ready_records() {
                break;
            }
            rig.machine.fetched(SOURCE, record(next_offset, &random.u32(..keys).to_be_bytes()));
            next_offset += 1;
        }
        while let Some(action) = rig.action() {
            match action {
                Action::Call(job) => {
                    let (latency, failure) = service(Call { now: rig.now - start, key: key_of(&job) });
                    next_call += 1;
                    ends.push(Reverse((rig.now + latency, next_call)));
                    in_flight.insert(next_call, (job, failure));
                }
                Action::Write(job, _) => {
                    run.dead_letters += 1;
                    rig.machine.write_finished(job.handle, WriteResult::Acknowledged);
                }
                other => panic!("{other:?}"),
            }
        }
        rig.step(ends.peek().map_or(Millis::MAX, |Reverse((at, _))| *at));
    }
    run.copies = rig.logs.end(1) + rig.logs.end(2);
    let shown = seconds.saturating_sub(60)..seconds;
    println!("successes {:?}\ncalls {:?}", &run.successes[shown.clone()], &run.calls[shown]);
    println!("{} dead letters, {} copies, {:?}", run.dead_letters, run.copies, rig.machine.limits());
    run
}

fn status(code: u16) -> Option<ClassifiedFailure> {
    let class = match code {
        200 => return None,
        401 => Class::Systemic,
        404 => Class::Rejected,
        _ => Class::Transient,
    };
    Some(failure(class, &format!("http.{code}"), None))
}

fn down(during: Range<Millis>, failure: Option<ClassifiedFailure>) -> impl FnMut(Call) -> Reply {
    move |call| (LATENCY, failure.clone().filter(|_| during.contains(&call.now)))
}

#[test]
fn an_outage_of_20_s_parks_nothing_and_is_over_within_5_s() {
    let with_wait = Some(failure(Class::Transient, "http.429", Some(2000)));
    for failure in [status(503), status(401), status(429), with_wait] {
        for keys in [200, 1_000_000] {
            let run = run(32, keys, |_| {}, down(3_000..23_000, failure.clone()));
            assert_eq!(run.dead_letters, 0);
            assert!(run.calls(4..23) <= 20, "{} calls during the outage", run.calls(4..23));
            assert!(run.rate(27..28) >= 0.95 * FULL_RATE, "{}", run.rate(27..28));
        }
    }
}

#[test]
fn an_outage_of_2_hours_parks_nothing_and_is_over_within_5_s() {
    for keys in [200, 1_000_000] {
        let run = run(7210, keys, |_| {}, down(2_000..7_202_000, status(503)));
        assert_eq!(run.dead_letters, 0);
        assert!(run.rate(7206..7207) >= 0.95 * FULL_RATE, "{}", run.rate(7206..7207));
    }
}

#[test]
fn a_shaky_recovery_from_a_long_outage_parks_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    let service = |call: Call| {
        let share = if call.now < 1_000 {
            0.0
        } else if call.now < 300_000 {
            1.0
        } else if call.now < 320_000 {
            0.8
        } else {
            0.0
        };
        (LATENCY, status(503).filter(|_| random.f64() < share))
    };
    assert_eq!(run(330, 200, |policy| policy.give_up_after = 60_000, service).dead_letters, 0);
}

#[test]
fn a_broken_deploy_costs_at_most_20_dead_letters() {
    let trap = Some(ClassifiedFailure::default());
    for (failure, seconds) in [(status(404), 30), (trap, 30), (status(404), 600)] {
        for keys in [100, 1_000_000] {
            let end = 2 + seconds;
            let run = run(end + 6, keys, |_| {}, down(2_000..1000 * end as Millis, failure.clone()));
            assert!(run.dead_letters <= 20, "{} dead letters", run.dead_letters);
            assert!(run.rate(end + 4..end + 5) >= 0.95 * FULL_RATE, "{}", run.rate(end + 4..end + 5));
        }
    }
}

#[test]
fn slow_successes_from_before_a_broken_deploy_do_not_end_its_hold() {
    let mut random = fastrand::Rng::with_seed(1);
    let service =
        |call: Call| if call.now < 2_000 { (random.i64(80..120), None) } else { (random.i64(1..30), status(404)) };
    assert!(run(10, 1000, |_| {}, service).dead_letters <= 20);
}

#[test]
fn a_gateway_that_answers_503_and_then_404_costs_at_most_20_dead_letters() {
    let service = |call: Call| (LATENCY, status([200, 503, 503, 404, 404, 200][call.now as usize / 60_000]));
    assert!(run(305, 50, |policy| policy.concurrency = 4, service).dead_letters <= 20);
}

#[test]
fn keys_that_always_fail_leave_the_others_their_rate_and_run_in_order_once_fixed() {
    let service = |call: Call| (LATENCY, status(500).filter(|_| call.key < 20 && call.now < 50_000));
    let run = run(70, 200, |policy| policy.max_pending = 1 << 20, service);
    assert!(run.rate(2..50) >= 0.95 * FULL_RATE, "{}", run.rate(2..50));
    assert!(run.dead_letters == 0 && run.copies > 15_000, "{} copies", run.copies);
}

#[test]
fn a_key_that_always_fails_builds_no_endless_backlog() {
    let service = |call: Call| (LATENCY, status(500).filter(|_| call.key == 0));
    let adjust = |policy: &mut Policy| (policy.give_up_after, policy.concurrency) = (20_000, 8);
    let run = run(300, 100, adjust, service);
    let arrived = run.rate(0..300) * 300.0 / 99.0;
    assert!(run.dead_letters as f64 >= 0.8 * arrived, "{} of {arrived}", run.dead_letters);
}

/// It takes that many calls a second from a bucket of that size, and refuses the rest with `code`.
fn token_bucket(per_second: f64, size: f64, code: u16) -> impl FnMut(Call) -> Reply {
    let (mut tokens, mut last) = (size, 0);
    move |call| {
        tokens = size.min(tokens + (call.now - std::mem::replace(&mut last, call.now)) as f64 * per_second / 1000.0);
        let is_taken = tokens >= 1.0;
        tokens -= f64::from(u8::from(is_taken));
        if is_taken { (LATENCY, None) } else { (2, status(code)) }
    }
}

fn fixed_window(per_second: usize, retry_after: Option<Millis>) -> impl FnMut(Call) -> Reply {
    let mut taken = BTreeMap::<Millis, usize>::new();
    move |call| {
        let count = taken.entry((call.now + 370) / 1000).or_default();
        *count += 1;
        (2, (*count > per_second).then(|| failure(Class::Transient, "http.429", retry_after)))
    }
}

#[test]
fn a_rate_limited_service_is_kept_busy_and_not_flooded() {
    for keys in [200, 1_000_000] {
        let services: [Box<dyn FnMut(Call) -> Reply>; 4] = [
            Box::new(token_bucket(200.0, 200.0, 429)),
            Box::new(token_bucket(200.0, 10.0, 429)),
            Box::new(fixed_window(200, None)),
            Box::new(fixed_window(200, Some(1000))),
        ];
        for service in services {
            let run = run(60, keys, |policy| policy.give_up_after = 20_000, service);
            assert_eq!(run.dead_letters, 0);
            assert!(run.rate(0..60) >= 0.9 * 200.0, "{}", run.rate(0..60));
            assert!(run.calls_per_success(0..60) <= 1.45, "{}", run.calls_per_success(0..60));
        }
    }
}

#[test]
fn the_rate_follows_a_limit_that_falls_and_is_lifted() {
    let (mut first, mut second) = (token_bucket(1000.0, 100.0, 429), token_bucket(200.0, 20.0, 429));
    let service = |call: Call| match call.now {
        ..20_000 => first(call),
        20_000..50_000 => second(call),
        _ => (LATENCY, None),
    };
    let run = run(70, 1_000_000, |_| {}, service);
    assert!(run.calls_per_success(25..50) <= 1.4, "{}", run.calls_per_success(25..50));
    assert!(run.rate(25..50) >= 190.0 && run.rate(66..70) >= 0.95 * FULL_RATE);
}

#[test]
fn a_rate_limit_that_is_sent_as_503_still_gets_most_of_its_rate() {
    let run = run(60, 1_000_000, |_| {}, token_bucket(200.0, 200.0, 503));
    assert!(run.dead_letters == 0 && run.rate(0..60) >= 0.8 * 200.0, "{}", run.rate(0..60));
}

#[test]
fn a_service_with_few_workers_is_not_driven_into_timeouts() {
    const TIMEOUT: Millis = 900;
    // It also finishes the calls that nixie has given up on.
    let mut free_at = [0; 8];
    let service = move |call: Call| {
        let worker = free_at.iter_mut().min().unwrap();
        *worker = call.now.max(*worker) + 200;
        let took = *worker - call.now;
        (took.min(TIMEOUT), (took > TIMEOUT).then(|| failure(Class::Transient, "http.timeout", None)))
    };
    let run = run(60, 1_000_000, |_| {}, service);
    assert!(run.dead_letters == 0 && run.rate(0..60) >= 0.9 * 40.0, "{}", run.rate(0..60));
}

#[test]
fn a_service_that_is_slow_at_any_load_gets_its_concurrency_back_after_it_hung() {
    let service = |call: Call| match call.now {
        10_000..40_000 => (5000, Some(failure(Class::Transient, "http.timeout", None))),
        _ => (3000, None),
    };
    let run = run(102, 1_000_000, |_| {}, service);
    assert!(run.rate(72..102) >= 0.95 * 64.0 / 3.0, "{}", run.rate(72..102));
}

#[test]
fn failures_that_do_not_depend_on_the_load_slow_nothing_else() {
    let mut random = fastrand::Rng::with_seed(1);
    let random_503 = run(40, 1_000_000, |_| {}, |_| (LATENCY, status(503).filter(|_| random.f64() < 0.3)));
    assert!(random_503.rate(0..40) >= 0.9 * 0.7 * FULL_RATE, "{}", random_503.rate(0..40));
    assert_eq!(random_503.dead_letters, 0);

    for (keys, tenths) in [(1000, 1), (1000, 5)] {
        let tenant = run(40, keys, |_| {}, |call| (LATENCY, status(429).filter(|_| call.key % 10 < tenths)));
        assert!(tenant.rate(10..40) >= 0.8 * FULL_RATE, "{}", tenant.rate(10..40));
    }
    let hanging = |call: Call| match call.key {
        ..5 => (1000, Some(failure(Class::Transient, "http.timeout", None))),
        _ => (LATENCY, None),
    };
    assert!(run(30, 1000, |_| {}, hanging).rate(0..30) >= 0.9 * FULL_RATE);
}

#[test]
fn a_tenant_whose_keys_never_repeat_does_not_hold_the_rate_down() {
    for tenths in [1, 4] {
        let run = run(30, u32::MAX, |_| {}, |call| (LATENCY, status(429).filter(|_| call.key % 10 < tenths)));
        // Its retries take their share of the calls, but the limit must not.
        assert!(run.calls(10..30) as f64 >= 0.85 * 20.0 * FULL_RATE, "{}", run.calls(10..30));
    }
}
