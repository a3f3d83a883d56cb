//! The gap in processing across a swap, and the memory after many.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nixie_tests::{Broker, Nixie, Record, Rig, WAIT_TIMEOUT, component_version};
use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::spread::report;
use crate::usage::resident_megabytes;

/// A record is due every half millisecond, so a longer gap is nixie's or the machine's.
const RATE: usize = 2000;
/// The backlog must outlast the swaps.
const SECONDS_FOR_A_SWAP: usize = 2;
const QUIET_WINDOW: Duration = Duration::from_millis(500);
const QUIET_WINDOWS: usize = 60;

pub fn run(broker: &Broker, swaps: usize) {
    println!("\n{swaps} swaps of each kind at {RATE} records/s; median (lowest to highest) of each swap's longest gap");
    measure(broker, "by-file", swaps, |rig, version| {
        rig.write("next.wasm", version);
        std::fs::rename(rig.path("next.wasm"), rig.path("plugin.wasm")).unwrap();
    });
    // With a cache of its own, as on another machine, so that the instance compiles too.
    let operator = Rig::bare(&broker.address, "by-release").with_variable("NIXIE_CACHE", "cache");
    measure(broker, "by-release", swaps, |rig, version| {
        operator.write("next.wasm", version);
        operator.run(&["plugin", "deploy", "next.wasm", "-c", rig.path("nixie.toml").to_str().unwrap()], 0);
    });
}

fn measure(broker: &Broker, name: &str, swaps: usize, swap: impl Fn(&Rig, Vec<u8>)) {
    let rig = Rig::bare(&broker.address, name).with_variable("NIXIE_CACHE", "cache");
    let backlog = RATE * (SECONDS_FOR_A_SWAP * swaps + QUIET_WINDOWS);
    rig.kafka.create(name, 3, &[]);
    rig.kafka.create(&rig.topic("out"), 1, &[]);
    rig.produce((0..backlog).map(|number| Record::keyed(format!("book-{}", number % 1000), "ok")));
    // A small `max_pending` is full at once, so that later growth is the swaps'.
    let limits = format!("rate_limit = {RATE}\nmax_pending = '4MiB'");
    rig.configure(&format!("processor.plugin = 'plugin.wasm'\noutputs.out = '{{name}}.out'\n{limits}"));
    rig.write("plugin.wasm", component_version("probe", 0));
    let mut nixie = rig.start();
    std::thread::sleep(Duration::from_secs(5));

    let quiet = Vec::from_iter((0..QUIET_WINDOWS).map(|_| timed(|| std::thread::sleep(QUIET_WINDOW))));
    let mut windows = Vec::new();
    let mut memory = vec![resident(&nixie, 0)];
    for count in 1..=swaps {
        windows.push(timed(|| {
            swap(&rig, component_version("probe", count as u64));
            nixie.wait_for_nth_log("plugin swapped", count - 1);
        }));
        memory.extend((count % (swaps / 4) == 0).then(|| resident(&nixie, count)));
    }
    std::thread::sleep(QUIET_WINDOW);
    nixie.stop();

    let times = output_times(&rig);
    assert!(times.len() < backlog, "the backlog ran out before the swaps did");
    assert_eq!(times.len() as i64, rig.commits().iter().sum::<i64>(), "records were lost or repeated");
    report(&format!("{name}: with no swap, ms"), &longest_gaps(&times, &quiet));
    report(&format!("{name}: across a swap, ms"), &longest_gaps(&times, &windows));
    println!("{name}: resident MB {}", memory.join(", "));
}

fn resident(nixie: &Nixie, swaps: usize) -> String {
    format!("{:.0} after {swaps}", resident_megabytes(nixie.id()))
}

/// In epoch milliseconds.
fn timed(work: impl FnOnce()) -> Range<i64> {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let start = now();
    work();
    start..now()
}

/// An output is stamped when its record's call has ended.
fn output_times(rig: &Rig) -> Vec<i64> {
    let topic = rig.topic("out");
    let consumer = rig.kafka.consumer("times");
    let mut partition = TopicPartitionList::new();
    partition.add_partition_offset(&topic, 0, Offset::Beginning).unwrap();
    consumer.assign(&partition).unwrap();
    let time = |_| consumer.poll(WAIT_TIMEOUT).expect("a record").unwrap().timestamp().to_millis().unwrap();
    (0..rig.kafka.count(&topic)).map(time).collect()
}

/// With the gaps that reach into a window from either side.
fn longest_gaps(times: &[i64], windows: &[Range<i64>]) -> Vec<f64> {
    let longest = |window: &Range<i64>| {
        let [first, last] = [window.start, window.end].map(|edge| times.partition_point(|time| *time <= edge));
        times[first - 1..=last].windows(2).map(|pair| pair[1] - pair[0]).max().unwrap() as f64
    };
    windows.iter().map(longest).collect()
}
