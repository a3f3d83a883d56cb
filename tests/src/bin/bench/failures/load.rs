//! A backlog meets a service that is overloaded, or that fails some calls whatever the load.

use std::time::{Duration, Instant};

use nixie_tests::{Broker, Reply, Service};

use super::ledger::{Key, Ledger};
use super::table;
use super::trial::{PARTITIONS, Trial, all_at_once, processed, sleep_until, source};

/// This runs from the first call, so it includes the time that nixie takes to adapt.
const LASTS: Duration = Duration::from_secs(60);
/// This is more than a healthy service takes in that time.
const RECORDS: usize = 50_000;
const KEYS: usize = 5_000;
const LATENCY_MILLIS: u64 = 100;
const CALLS_A_SECOND: f64 = 200.0;
const WORKERS: usize = 8;
const WORK: Duration = Duration::from_millis(200);
const RANDOM_FAILURE_SHARE: f64 = 0.3;
const THROTTLED_KEY_EVERY: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Load {
    Healthy,
    RateLimit,
    FewWorkers,
    RandomFailures,
    ThrottledKeys,
}

struct Figures {
    rate: f64,
    calls_for_a_success: f64,
    dead_letters: usize,
    wrong_balances: usize,
}

pub fn run(broker: &Broker, loads: &[Load]) {
    if loads.is_empty() {
        return;
    }
    let setups = [Load::Healthy].iter().chain(loads).map(|load| prepare(broker, *load)).collect();
    let all = all_at_once(setups, measure);
    let healthy_rate = all[0].rate;
    for (load, figures) in loads.iter().zip(&all[1..]) {
        let (situation, allowed_rate, asked_share) = match load {
            Load::Healthy => continue,
            Load::RateLimit => {
                ("The service takes 200 calls a second, and answers the rest with 429", CALLS_A_SECOND, 0.85)
            }
            Load::FewWorkers => {
                ("The service has 8 workers of 200 ms; timeout = \"1s\"", WORKERS as f64 / WORK.as_secs_f64(), 0.85)
            }
            Load::RandomFailures => ("30% random 503s", healthy_rate * (1.0 - RANDOM_FAILURE_SHARE), 0.8),
            Load::ThrottledKeys => {
                ("A tenth of the keys always get 429", healthy_rate * (1.0 - 1.0 / THROTTLED_KEY_EVERY as f64), 0.8)
            }
        };
        table::title(&format!("{situation} (builtin:http, {} s)", LASTS.as_secs()));
        let what = format!("rate / the {allowed_rate:.0} a second that the service allows");
        table::at_least(&what, figures.rate / allowed_rate, asked_share);
        if *load == Load::RateLimit {
            table::at_most("calls for each success", figures.calls_for_a_success, 1.5);
        } else {
            table::note("calls for each success", figures.calls_for_a_success);
        }
        table::none("dead letters", figures.dead_letters);
        table::none("wrong balances", figures.wrong_balances);
    }
}

fn prepare(broker: &Broker, load: Load) -> (Trial, Service) {
    let ledger = Ledger::default();
    let service = Service::start(ledger.answers(behaviour(load))).without_history();
    let rig = source(broker, &format!("load-{load:?}").to_lowercase(), PARTITIONS, &[]);
    let trial = Trial::with_starter(rig, ledger, &service.origin);
    if load == Load::FewWorkers {
        trial.edit_config("#timeout = \"5s\"", "timeout = \"1s\"");
    }
    trial.produce(RECORDS, KEYS);
    (trial, service)
}

fn behaviour(load: Load) -> Box<dyn FnMut(Key) -> Reply + Send> {
    let answer = |fails, status| Reply::after(LATENCY_MILLIS, if fails { status } else { 200 });
    match load {
        Load::Healthy => Box::new(|_| Reply::after(LATENCY_MILLIS, 200)),
        Load::RandomFailures => {
            let mut random = fastrand::Rng::with_seed(1);
            Box::new(move |_| answer(random.f64() < RANDOM_FAILURE_SHARE, 503))
        }
        Load::ThrottledKeys => Box::new(move |key| answer(key.is_multiple_of(THROTTLED_KEY_EVERY), 429)),
        Load::RateLimit => {
            // The bucket holds one second's calls.
            let (mut tokens, mut filled_at) = (CALLS_A_SECOND, Instant::now());
            Box::new(move |_| {
                let since = std::mem::replace(&mut filled_at, Instant::now());
                tokens = CALLS_A_SECOND.min(tokens + (filled_at - since).as_secs_f64() * CALLS_A_SECOND);
                if tokens < 1.0 {
                    return Reply::now(429);
                }
                tokens -= 1.0;
                Reply::after(10, 200)
            })
        }
        Load::FewWorkers => {
            // A call takes its worker's time even if its client has stopped waiting.
            let mut free_at = [Instant::now(); WORKERS];
            Box::new(move |_| {
                let now = Instant::now();
                let worker = free_at.iter_mut().min().expect("there are workers");
                *worker = now.max(*worker) + WORK;
                Reply { after: *worker - now, ..Reply::now(200) }
            })
        }
    }
}

fn measure((trial, _service): (Trial, Service)) -> Figures {
    let mut nixie = trial.rig.start();
    let admin = nixie.admin();
    let began_at = trial.ledger.wait_for_first_call();
    sleep_until(began_at + LASTS);
    // The ledger also has the calls that timed out, so the successes are those that nixie saw.
    let successes = processed(&admin) as f64;
    let (calls, seconds) = (trial.ledger.calls() as f64, began_at.elapsed().as_secs_f64());
    nixie.stop();
    assert!(successes <= trial.ledger.applied() as f64, "nixie counts successes that the service did not give");
    Figures {
        rate: successes / seconds,
        calls_for_a_success: calls / successes,
        dead_letters: trial.dead_letters(),
        wrong_balances: trial.ledger.wrong_balances_so_far(),
    }
}
