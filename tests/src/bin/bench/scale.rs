//! Time and memory at a usual size, and at ten times it.

use std::time::Instant;

use nixie_tests::{Broker, Record, Rig, component};

use crate::spread::Spread;
use crate::usage::{cpu_seconds, peak_megabytes};

#[derive(Clone, Copy)]
struct Scenario {
    records: usize,
    partitions: i32,
    bytes: usize,
    /// These come first, and wait on a retry topic while the others run. Their keys are their own, or the others
    /// would wait behind them.
    retries: usize,
}

const USUAL: Scenario = Scenario { records: 300_000, partitions: 6, bytes: 250, retries: 0 };

pub fn run(broker: &Broker, runs: u8) {
    let large = Scenario { records: 30_000, bytes: 3000, ..USUAL };
    let waiting = Scenario { retries: 20_000, ..USUAL };
    println!("\nusual, then ten times it; medians of {runs} runs");
    for (name, usual, tenfold) in [
        ("backlog", USUAL, Scenario { records: 10 * USUAL.records, ..USUAL }),
        ("partitions", USUAL, Scenario { partitions: 10 * USUAL.partitions, ..USUAL }),
        ("record-size", large, Scenario { bytes: 10 * large.bytes, ..large }),
        ("waiting-retries", waiting, Scenario { retries: 10 * waiting.retries, ..waiting }),
    ] {
        let rigs = [(usual, 1), (tenfold, 10)]
            .map(|(scenario, size)| (prepare(broker, &format!("{name}-{size}"), scenario), scenario));
        let samples =
            Vec::from_iter((0..runs).map(|run| rigs.each_ref().map(|(rig, scenario)| measure(rig, *scenario, run))));
        let pair = |part: usize| {
            [0, 1].map(|size| Spread::of(&Vec::from_iter(samples.iter().map(|it| it[size][part]))).median)
        };
        println!("{name:<16} seconds {:.1?}  CPU seconds {:.1?}  peak MB {:.0?}", pair(0), pair(1), pair(2));
        rigs.iter().for_each(|(rig, _)| rig.kafka.delete(&rig.name));
    }
}

fn prepare(broker: &Broker, name: &str, scenario: Scenario) -> Rig {
    let rig = Rig::bare(&broker.address, name);
    rig.kafka.create(name, scenario.partitions, &[]);
    let filler = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(scenario.bytes));
    let record = |number| {
        let (order, key) = if number < scenario.retries {
            ("later", format!("late-{number}"))
        } else {
            ("pass", format!("book-{}", number % 100_000))
        };
        Record::keyed(key, format!("{order} {}", &filler[order.len() + 1..]))
    };
    rig.produce((0..scenario.retries + scenario.records).map(record));
    rig
}

/// Seconds from the assignment to the last commit, CPU seconds, and peak memory.
fn measure(rig: &Rig, scenario: Scenario, run: u8) -> [f64; 3] {
    let group = format!("{}-{run}", rig.name);
    let retry_topic = rig.topic("retry.1");
    rig.configure(&format!(
        "group = '{group}'\nprocessor.plugin = '{}'\nretry.delays = ['1h']\nbreaker.failures = 1000000",
        component("probe").display()
    ));
    let nixie = rig.start();
    let began = Instant::now();
    rig.wait_for_group(&group);
    let sample =
        [began.elapsed().as_secs_f64(), cpu_seconds(nixie.id()), peak_megabytes(nixie.id()).expect("nixie runs")];
    nixie.stop();
    assert_eq!([&retry_topic, &rig.topic("DLT")].map(|topic| rig.kafka.count(topic)), [scenario.retries as i64, 0]);
    rig.kafka.delete(&retry_topic);
    sample
}
