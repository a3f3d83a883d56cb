//! `dlt stats` against a bare poll loop, and `dlt redrive` against sending one record at a time.

use std::time::{Duration, Instant};

use nixie_tests::{Broker, Record, Rig, WAIT_TIMEOUT};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::bare;
use crate::loans::Backlog;
use crate::spread::report;
use crate::usage::peak_megabytes;

const LETTERS: i64 = 1_000_000;
const REDRIVEN: usize = 100_000;
const SENT_SINGLY: usize = 2_000;
/// Every record lacks it, and so is parked at once.
const SCHEMA: &str = "processor = { plugin = 'builtin:json', settings.schema = { required = ['isbn'] } }";

pub fn run(broker: &Broker, runs: u8) {
    let rig = with_letters(&broker.address, "dlt", LETTERS);
    rig.kafka.create("dlt.back", 6, &[]);

    let [mut bare, mut stats, mut ratios, mut memory] = [(); 4].map(|()| Vec::new());
    for _ in 0..runs {
        let limit = bare::poll(&rig.kafka, "dlt.DLT", LETTERS).rate;
        let (seconds, peak, result) = timed(&rig, &["dlt", "stats", "--json"]);
        assert_eq!(result["letters"], LETTERS);
        bare.push(limit);
        stats.push(LETTERS as f64 / seconds);
        ratios.push(LETTERS as f64 / seconds / limit);
        memory.push(peak);
    }
    println!("\n{LETTERS} letters; whole commands, start included; median (lowest to highest) of {runs} runs");
    report("bare poll loop, letters/s", &bare);
    report("dlt stats, letters/s", &stats);
    report("dlt stats / bare loop", &ratios);
    report("dlt stats, peak resident MB", &memory);

    let [mut rates, mut usual, mut eager, mut memory] = [(); 4].map(|()| Vec::new());
    for run in 0..runs {
        let (seconds, peak) = redrive(&rig, run);
        let rate = REDRIVEN as f64 / seconds;
        rates.push(rate);
        usual.push(rate / single_rate(&rig, "5"));
        eager.push(rate / single_rate(&rig, "0"));
        memory.push(peak);
    }
    report("dlt redrive, letters/s", &rates);
    report("redrive / singly, default linger", &usual);
    report("redrive / singly, linger.ms=0", &eager);
    report("dlt redrive, peak resident MB", &memory);
}

/// A route that has parked so many.
pub fn with_letters(brokers: &str, name: &str, letters: i64) -> Rig {
    let rig = Rig::bare(brokers, name);
    rig.kafka.create(name, 6, &[]);
    rig.produce((0..letters).map(record));
    rig.configure(&format!("{SCHEMA}\non.corrupt.then = 'dead-letter'"));
    rig.catch_up();
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), letters);
    rig
}

/// Of a DLT of its own, with that many letters.
fn redrive(first: &Rig, run: u8) -> (f64, f64) {
    let rig = with_letters(&first.brokers, &format!("redriven-{run}"), REDRIVEN as i64);
    let (seconds, peak, summary) = timed(&rig, &["dlt", "redrive", "--to", "source", "--execute", "--json"]);
    assert_eq!((&summary["done"], rig.kafka.count(&rig.name)), (&REDRIVEN.into(), 2 * REDRIVEN as i64));
    (seconds, peak)
}

/// The seconds, the peak memory and the last line.
fn timed(rig: &Rig, command: &[&str]) -> (f64, f64, serde_json::Value) {
    let (start, nixie, mut peak) = (Instant::now(), rig.spawn(command), 0.0);
    while let Some(megabytes) = peak_megabytes(nixie.id()) {
        assert!(start.elapsed() < WAIT_TIMEOUT, "the command does not end");
        peak = megabytes;
        std::thread::sleep(Duration::from_millis(10));
    }
    let seconds = start.elapsed().as_secs_f64();
    (seconds, peak, nixie.wait().expect_status(0).json_lines().pop().unwrap())
}

/// Only the sends, with no reading and no audit.
fn single_rate(rig: &Rig, linger: &str) -> f64 {
    let producer: BaseProducer =
        rig.kafka.config(&[("enable.idempotence", "true"), ("linger.ms", linger)]).create().unwrap();
    let send = |number: usize| {
        let record = record(number as i64);
        producer.send(BaseRecord::to("dlt.back").key(&record.key.unwrap()).payload(&record.value.unwrap())).unwrap();
        // Not `flush`, which ignores the linger and looks only every 100 ms.
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::ZERO);
            std::thread::yield_now();
        }
    };
    send(0);
    let start = Instant::now();
    (0..SENT_SINGLY).for_each(send);
    SENT_SINGLY as f64 / start.elapsed().as_secs_f64()
}

fn record(number: i64) -> Record {
    Backlog::of(LETTERS).loan(number)
}
