//! A few busy keys always fail, until a million records wait behind them. Then the service is fixed.
//!
//! Ten million HTTP calls would take too long. So the plugin is `probe`: a record `get URL` calls the service, `pass`
//! does nothing, and a follower `ok NUMBER` is forwarded to an output topic, from which it is entered in the ledger.

use std::time::Instant;

use nixie_tests::{Broker, Nixie, Record, Reply, Service};

use super::ledger::{Key, Ledger, number_of};
use super::table;
use super::trial::{PARTITIONS, Trial, holds_within, keyed, processed, source, stop};

const FAILING_KEYS: usize = 20;
const OTHER_KEYS: usize = 100_000;
/// One record in so many belongs to a failing key.
const FAILING_EVERY: usize = 10;
const FOLLOWERS: usize = 1_000_000;
const FOLLOWER_BYTES: usize = 250;
const LATENCY_MILLIS: u64 = 10;
/// A rate is taken on so many records that call the service, or on so many that do not.
const SERVED_RECORDS: usize = 60_000;
const QUICK_RECORDS: usize = 3_000_000;
/// This is longer than the longest wait of a failing record.
const STEP_SECONDS: u64 = 480;

struct Run {
    trial: Trial,
    service: Service,
    filler: String,
}

pub fn run(broker: &Broker) {
    table::title("20 keys with 10% of the traffic always get 500, until a million records wait behind them");
    table::title("(probe: the failing records and a sample call the service; followers are checked by their outputs)");
    let ledger = Ledger::default();
    let healthy = || ledger.answers(|_| Reply::after(LATENCY_MILLIS, 200));
    let service = Service::start(healthy()).without_history();
    let trial = Trial::with_probe(source(broker, "failing-keys", PARTITIONS, &[]), ledger.clone(), &service.origin);
    let filler = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(1 << 20));
    let run = Run { trial, service, filler };

    let (served_rate, quick_rate) = (run.healthy_served_rate(), run.healthy_quick_rate());
    run.service.answer(ledger.answers(|key| Reply::after(LATENCY_MILLIS, if is_failing(key) { 500 } else { 200 })));
    run.gather_followers(quick_rate);
    let nixie = run.serve_other_keys(served_rate);
    table::at_least("records that wait on Kafka", run.trial.waiting() as f64, FOLLOWERS as f64);
    table::none("followers that passed their failing record", run.outputs());
    run.service.answer(healthy());
    run.drain(nixie);
}

impl Run {
    /// Each rate is that of the keys that never fail.
    fn healthy_served_rate(&self) -> f64 {
        let Trial { rig, ledger, .. } = &self.trial;
        rig.produce((0..SERVED_RECORDS).map(|index| self.call(key_of(index))));
        let nixie = rig.start();
        assert!(holds_within(STEP_SECONDS, || ledger.applied() == SERVED_RECORDS), "the healthy records do not run");
        nixie.stop();
        self.served_rate(0)
    }

    fn healthy_quick_rate(&self) -> f64 {
        self.trial.rig.produce((0..QUICK_RECORDS).map(|index| keyed(key_of(index), "pass")));
        let mut nixie = self.trial.rig.start();
        let rate = quick_rate(&mut nixie, QUICK_RECORDS);
        nixie.stop();
        rate * of_other_keys(QUICK_RECORDS) as f64 / QUICK_RECORDS as f64
    }

    fn gather_followers(&self, healthy_rate: f64) {
        let records = (FAILING_KEYS + FOLLOWERS) * FAILING_EVERY;
        self.trial.rig.produce((0..records).map(|index| match key_of(index) {
            key if !is_failing(key) => keyed(key, "pass"),
            key if index < FAILING_KEYS * FAILING_EVERY => self.call(key),
            key => self.follower(key),
        }));
        let mut nixie = self.trial.rig.start();
        let rate = quick_rate(&mut nixie, of_other_keys(records));
        self.trial.rig.wait_for_no_lag();
        // With no service to wait for, the cores are the limit, and the copies take their share of them.
        table::note(
            &format!("no HTTP: other keys' rate / their healthy {healthy_rate:.0} a second"),
            rate / healthy_rate,
        );
        table::at_most("peak resident MB, while they gather", stop(nixie), 400.0);
    }

    /// The instance is restarted while calls are in flight. Returns the second one.
    fn serve_other_keys(&self, healthy_rate: f64) -> Nixie {
        let Trial { rig, ledger, .. } = &self.trial;
        let (before, calls) = (ledger.applied(), of_other_keys(SERVED_RECORDS));
        let record = |key| if is_failing(key) { self.follower(key) } else { self.call(key) };
        rig.produce((0..SERVED_RECORDS).map(key_of).map(record));
        let nixie = rig.start();
        assert!(holds_within(STEP_SECONDS, || ledger.applied() >= before + calls * 3 / 4), "the other keys are stuck");
        let peak = stop(nixie);
        let what = format!("{LATENCY_MILLIS} ms service: other keys' rate / their healthy {healthy_rate:.0} a second");
        table::at_least(&what, self.served_rate(calls) / healthy_rate, 0.8);
        table::at_most("peak resident MB, after a restart", peak, 400.0);

        let nixie = rig.start();
        assert!(holds_within(STEP_SECONDS, || ledger.applied() >= before + calls), "the other keys are stuck");
        nixie
    }

    /// The instance is restarted once more, when half of the followers have run.
    fn drain(&self, nixie: Nixie) {
        let Trial { rig, ledger, .. } = &self.trial;
        let fixed_at = Instant::now();
        assert!(holds_within(STEP_SECONDS, || self.outputs() > 0), "no failing record is tried again");
        table::note("seconds from the fix until a failing record is due", fixed_at.elapsed().as_secs_f64());
        assert!(holds_within(STEP_SECONDS, || self.outputs() >= FOLLOWERS / 2), "the followers do not run");
        let peak = stop(nixie);
        let nixie = rig.start();
        // What has not run by then counts as a wrong balance.
        let _ = holds_within(STEP_SECONDS, || self.outputs() >= FOLLOWERS && self.trial.is_done());
        table::note("seconds from the fix until all have run", fixed_at.elapsed().as_secs_f64());
        table::at_most("peak resident MB, while they run", peak.max(stop(nixie)), 400.0);

        for output in rig.kafka.read(&rig.topic("out")) {
            ledger.apply(number_of(output.text().strip_prefix("ok ").expect("only followers are forwarded")));
        }
        table::none("repeats, across three clean restarts", ledger.repeats());
        table::none("wrong balances", ledger.wrong_balances(|_| false));
        table::none("dead letters", self.trial.dead_letters());
    }

    /// This is taken over the middle of the other keys' calls, after so many earlier ones.
    fn served_rate(&self, earlier: usize) -> f64 {
        let times = self.trial.ledger.times(|key| !is_failing(key));
        let calls = of_other_keys(SERVED_RECORDS);
        let [first, last] = [calls / 4, calls * 7 / 10].map(|index| earlier + index);
        (last - first) as f64 / (times[last] - times[first]).as_secs_f64()
    }

    fn call(&self, key: Key) -> Record {
        keyed(key, format!("get {}/{}", self.service.origin, self.trial.ledger.expect(key)))
    }

    /// Its filler differs from its neighbours', so that the copies do not shrink to nothing.
    fn follower(&self, key: Key) -> Record {
        let start = format!("ok {} ", self.trial.ledger.expect(key));
        let filler = &self.filler[fastrand::usize(..self.filler.len() - FOLLOWER_BYTES)..];
        keyed(key, format!("{start}{}", &filler[..FOLLOWER_BYTES - start.len()]))
    }

    fn outputs(&self) -> usize {
        self.trial.rig.kafka.count(&self.trial.rig.topic("out")) as usize
    }
}

fn key_of(index: usize) -> Key {
    if index.is_multiple_of(FAILING_EVERY) {
        index / FAILING_EVERY % FAILING_KEYS
    } else {
        FAILING_KEYS + index % OTHER_KEYS
    }
}

fn is_failing(key: Key) -> bool {
    key < FAILING_KEYS
}

fn of_other_keys(records: usize) -> usize {
    records - records / FAILING_EVERY
}

/// Waits until the instance has processed so many records, and returns its rate after the first tenth.
fn quick_rate(nixie: &mut Nixie, records: usize) -> f64 {
    let admin = nixie.admin();
    let [(first, began_at), (last, ended_at)] = [records / 10, records].map(|wanted| {
        let mut count = 0;
        let has_processed = || {
            count = processed(&admin);
            count >= wanted
        };
        assert!(holds_within(STEP_SECONDS, has_processed), "only {count} of {records} records were processed");
        (count, Instant::now())
    });
    (last - first) as f64 / (ended_at - began_at).as_secs_f64()
}
