//! Many failing records wait on many partitions, and their instance is restarted.

use std::time::Instant;

use nixie_tests::{Broker, Reply, Service};

use super::ledger::Ledger;
use super::table;
use super::trial::{Trial, holds_within, keyed, processed, source, stop};

const WAITING: usize = 700_000;
const PARTITIONS: i32 = 200;
const VALUE_BYTES: usize = 250;

pub fn run(broker: &Broker) {
    for records in [WAITING / 10, WAITING] {
        table::title(&format!(
            "{records} records wait on {PARTITIONS} partitions; a restart (probe fails each for an hour, with no HTTP)"
        ));
        measure(broker, records);
    }
}

fn measure(broker: &Broker, records: usize) {
    let ledger = Ledger::default();
    let service = Service::start(ledger.answers(|_| Reply::now(200))).without_history();
    let rig = source(broker, &format!("takeover-{records}"), PARTITIONS, &[]);
    let trial = Trial::with_probe(rig, ledger, &service.origin);
    let Trial { rig, ledger, .. } = &trial;
    // Each has a key of its own, which costs the most memory. The successes between them keep the breaker closed.
    let failing =
        format!("later {}", String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(VALUE_BYTES)));
    rig.produce(
        (0..2 * records).map(|key| keyed(key, if key.is_multiple_of(2) { &failing[..VALUE_BYTES] } else { "pass" })),
    );

    let mut nixie = rig.start();
    let admin = nixie.admin();
    assert!(holds_within(300, || processed(&admin) >= records), "the good records do not run");
    rig.wait_for_no_lag();
    table::at_most("peak resident MB, while they fail", stop(nixie), 400.0);

    // A partition runs no record until its waiting ones are loaded, so the last of these calls ends the takeover.
    rig.produce((0..PARTITIONS).map(|partition| {
        let key = 2 * records + partition as usize;
        keyed(key, format!("get {}/{}", service.origin, ledger.expect(key))).on(partition)
    }));
    let started_at = Instant::now();
    let mut nixie = rig.start();
    let assigned_at = Instant::now();
    assert!(holds_within(300, || ledger.applied() == PARTITIONS as usize), "the takeover does not end");
    let ended_at = *ledger.times(|_| true).last().expect("each partition has called");
    // The commits move only once the new owner has written its snapshots, which take memory too.
    rig.wait_for_no_lag();
    let repeats = processed(&nixie.admin()).saturating_sub(PARTITIONS as usize);
    table::at_most("peak resident MB, after the restart", stop(nixie), 400.0);
    table::note("takeover: seconds from the assignment", (ended_at - assigned_at).as_secs_f64());
    table::note("takeover: seconds from the start of the process", (ended_at - started_at).as_secs_f64());
    table::at_least("records that still wait", trial.waiting() as f64, records as f64);
    table::none("records that ran again, or before they were due", repeats);
    for topic in [rig.name.clone(), rig.topic("retry.1"), rig.topic("retry.2")] {
        rig.kafka.delete(&topic);
    }
}
