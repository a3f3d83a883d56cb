//! Every partition has records that are far larger than its share of `max_pending`.

use std::time::Duration;

use nixie_tests::{Broker, Reply, Service};

use super::ledger::Ledger;
use super::table;
use super::trial::{Trial, holds_within, keyed, source, stop};

const PARTITIONS: usize = 64;
const RECORDS: usize = 2 * PARTITIONS;
const VALUE_BYTES: usize = 10_000_000;
/// The service is slow enough for every record that nixie has taken in to reach it before the first is answered.
const LATENCY: Duration = Duration::from_secs(2);
/// More would overfill the producer's queue.
const PRODUCED_AT_ONCE: usize = 16;

pub fn run(broker: &Broker) {
    table::title(&format!("{PARTITIONS} partitions of 10 MB records (builtin:http, {} s)", LATENCY.as_secs()));
    let ledger = Ledger::default();
    let service = Service::start(ledger.answers(|_| Reply { after: LATENCY, ..Reply::now(200) })).without_history();
    let limit = (VALUE_BYTES + 100_000).to_string();
    let rig = source(broker, "large-records", PARTITIONS as i32, &[("max.message.bytes", &limit)]);
    let trial = Trial::with_starter(rig, ledger, &service.origin);
    let Trial { rig, ledger, .. } = &trial;
    let filler = "x".repeat(VALUE_BYTES);
    for first in (0..RECORDS).step_by(PRODUCED_AT_ONCE) {
        let record = |key| keyed(key, format!("{} {filler}", ledger.expect(key))).on((key % PARTITIONS) as i32);
        rig.produce((first..first + PRODUCED_AT_ONCE).map(record));
    }

    let nixie = rig.start();
    // What has not run by then counts as a wrong balance.
    let _ = holds_within(180, || ledger.applied() + trial.dead_letters() >= RECORDS);
    let peak = stop(nixie);
    let times = ledger.times(|_| true);
    let at_once = |(index, time)| times[index..].partition_point(|later| *later - time < LATENCY);
    let most_at_once = times.iter().copied().enumerate().map(at_once).max().unwrap_or(0);
    let megabytes = |records| (records * VALUE_BYTES) as f64 / 1e6;
    table::row("MB of records in calls at once, at most", megabytes(most_at_once), "about max_pending, 64 MiB");
    table::note(&format!("peak resident MB, with a backlog of {} MB", megabytes(RECORDS)), peak);
    table::none("wrong balances", ledger.wrong_balances(|_| false));
    rig.kafka.delete(&rig.name);
}
