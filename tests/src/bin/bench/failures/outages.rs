//! A healthy route meets an outage or a broken deploy, recovers, and works off its backlog.

use std::ops::Range;
use std::time::{Duration, Instant};

use nixie_tests::{Broker, Reply, Service, free_addresses};

use super::ledger::Ledger;
use super::table;
use super::trial::{PARTITIONS, Trial, all_at_once, holds_within, sleep_until, source};

const LATENCY_MILLIS: u64 = 100;
/// At the default concurrency this leaves more than 10 s of work for after the outage.
const RECORDS: usize = 14_000;
const KEYS: usize = 1_000;
/// The healthy rate is taken over this time after the first call. The outage then begins.
const HEALTHY: Range<Duration> = Duration::from_secs(3)..Duration::from_secs(7);
/// A second with this share of the healthy rate is at full speed.
const FULL_SPEED: f64 = 0.9;
const DRAIN_SECONDS: u64 = 120;

#[derive(Clone, Copy, PartialEq)]
pub enum Outage {
    Status(u16),
    Refused,
    Traps,
}

struct Setup {
    outage: Outage,
    trial: Trial,
    address: String,
}

struct Figures {
    healthy_rate: f64,
    seconds_to_full_speed: f64,
    dead_letters: usize,
    wrong_balances: usize,
}

impl Outage {
    fn is_broken_deploy(self) -> bool {
        matches!(self, Self::Status(404) | Self::Traps)
    }

    fn seconds(self) -> u64 {
        if self.is_broken_deploy() { 30 } else { 20 }
    }

    fn name(self) -> String {
        match self {
            Self::Status(status) => status.to_string(),
            Self::Refused => "refused".into(),
            Self::Traps => "traps".into(),
        }
    }
}

pub fn run(broker: &Broker, outages: &[Outage]) {
    let setups = outages.iter().map(|outage| prepare(broker, *outage)).collect();
    for (outage, figures) in outages.iter().zip(all_at_once(setups, measure)) {
        let (name, seconds, rate) = (outage.name(), outage.seconds(), figures.healthy_rate);
        table::title(&format!(
            "Every call for {seconds} s: {name} (builtin:http, {LATENCY_MILLIS} ms, {rate:.0}/s before)"
        ));
        if outage.is_broken_deploy() {
            table::at_most("dead letters", figures.dead_letters as f64, 20.0);
            table::none("wrong balances, the dead letters apart", figures.wrong_balances);
            table::note("seconds to full speed", figures.seconds_to_full_speed);
        } else {
            table::none("dead letters", figures.dead_letters);
            table::none("wrong balances", figures.wrong_balances);
            table::at_most("seconds to full speed", figures.seconds_to_full_speed, 5.0);
        }
    }
}

fn prepare(broker: &Broker, outage: Outage) -> Setup {
    let [address] = free_addresses();
    let rig = source(broker, &format!("outage-{}", outage.name()), PARTITIONS, &[]);
    let trial = Trial::with_starter(rig, Ledger::default(), &format!("http://{address}"));
    if outage == Outage::Traps {
        // It is the same plugin, as a file that can be replaced.
        trial.install_plugin("http");
        trial.edit_config("\nplugin = \"builtin:http\"", "\nplugin = \"plugin.wasm\"");
    }
    trial.produce(RECORDS, KEYS);
    Setup { outage, trial, address }
}

fn measure(Setup { outage, trial, address }: Setup) -> Figures {
    let ledger = &trial.ledger;
    let healthy = || ledger.answers(|_| Reply::after(LATENCY_MILLIS, 200));
    let mut service = Service::start_at(&address, healthy()).without_history();
    let mut nixie = trial.rig.start();
    let began_at = ledger.wait_for_first_call();
    sleep_until(began_at + HEALTHY.end);

    let lasts = Duration::from_secs(outage.seconds());
    match outage {
        Outage::Status(status) => {
            service.answer(ledger.answers(move |_| Reply::now(status)));
            std::thread::sleep(lasts);
            service.answer(healthy());
        }
        Outage::Refused => {
            drop(service);
            std::thread::sleep(lasts);
            service = Service::start_at(&address, healthy()).without_history();
        }
        Outage::Traps => {
            trial.install_plugin("chaos-worker");
            nixie.wait_for_nth_log("plugin swapped", 0);
            std::thread::sleep(lasts);
            trial.install_plugin("http");
            nixie.wait_for_nth_log("plugin swapped", 1);
        }
    }
    let recovered_at = Instant::now();
    assert!(ledger.applied() < RECORDS * 3 / 4, "the outage left too little to measure the recovery");
    // What has not run by then counts as a wrong balance.
    let _ = holds_within(DRAIN_SECONDS, || ledger.applied() + trial.dead_letters() >= RECORDS);
    nixie.stop();
    drop(service);

    let times = ledger.times(|_| true);
    let rate = |from: Instant, length: Duration| {
        let [first, last] = [from, from + length].map(|edge| times.partition_point(|time| *time < edge));
        (last - first) as f64 / length.as_secs_f64()
    };
    let healthy_rate = rate(began_at + HEALTHY.start, HEALTHY.end - HEALTHY.start);
    let is_at_full_speed = |time: &&Instant| rate(**time, Duration::from_secs(1)) >= FULL_SPEED * healthy_rate;
    let full_speed_at = times.iter().filter(|time| **time >= recovered_at).find(is_at_full_speed);
    let dead_lettered = trial.dead_lettered_numbers();
    Figures {
        healthy_rate,
        seconds_to_full_speed: full_speed_at.map_or(f64::INFINITY, |time| (*time - recovered_at).as_secs_f64()),
        dead_letters: trial.dead_letters(),
        wrong_balances: ledger.wrong_balances(|number| outage.is_broken_deploy() && dead_lettered.contains(&number)),
    }
}
