//! nixie against a bare poll loop, on one real broker and one backlog.

use std::time::{Duration, Instant};

use nixie_tests::{Broker, Record, Reply, Rig, Service};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::{megabytes, report};

const PARTITIONS: i32 = 6;
const VALUE_BYTES: usize = 250;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(40);
const PATIENCE: Duration = Duration::from_secs(600);

/// nixie's own fetch settings, and librdkafka's larger buffers. The bare loop's better result counts.
pub const BARE_SETTINGS: [&[(&str, &str)]; 2] = [
    &[
        ("fetch.queue.backoff.ms", "10"),
        ("queued.min.messages", "30000"),
        ("queued.max.messages.kbytes", "16384"),
        ("fetch.max.bytes", "8388608"),
    ],
    &[("fetch.queue.backoff.ms", "10")],
];

pub fn run(broker: &Broker, records: i64, runs: u8) {
    let rig = Rig::bare(&broker.address, "bench");
    rig.kafka.create("bench", PARTITIONS, &[]);
    rig.produce((0..records).map(record));
    let collector = Service::start(|_| Reply::now(200));
    let quiet = Rig::bare(&broker.address, "bench").with_variable("NIXIE_ADMIN__LISTEN", "off");
    let rig = rig.with_variable("NIXIE_TRACING__ENDPOINT", &collector.origin);
    // The broker's JVM compiles while it serves its first clients.
    bare_rate(&rig, "bench", records, BARE_SETTINGS[0]);
    nixie_rate(&quiet, records, "warm-up");

    let [mut bare, mut nixie, mut ratios, mut costs, mut memory] = [(); 5].map(|()| Vec::new());
    for run in 0..runs {
        let limit =
            BARE_SETTINGS.map(|settings| bare_rate(&rig, "bench", records, settings)).into_iter().fold(0.0, f64::max);
        let measure = |rig, name| nixie_rate(rig, records, &format!("{name}-{run}"));
        // In turns, so that neither always runs first.
        let first = (run % 2 == 0).then(|| measure(&quiet, "quiet"));
        let (rate, peak) = measure(&rig, "observed");
        let (quiet_rate, _) = first.unwrap_or_else(|| measure(&quiet, "quiet"));
        bare.push(limit);
        nixie.push(rate);
        ratios.push(rate / limit);
        costs.push(rate / quiet_rate);
        memory.push(peak);
    }
    assert!(collector.requests().iter().any(|export| export.path == "/v1/metrics"), "nothing was exported");
    let stalled = (0..runs).map(|run| stalled_megabytes(&rig, &format!("stalled-{run}"))).collect();

    println!(
        "{records} records of {VALUE_BYTES} bytes on {PARTITIONS} partitions; median (lowest to highest) of {runs} runs"
    );
    report("bare poll loop, records/s", 0, bare);
    report("nixie with builtin:json, records/s", 0, nixie);
    report("nixie / bare loop", 2, ratios);
    report("telemetry on / off", 3, costs);
    report("nixie's peak resident MB", 0, memory);
    report("the same with `max_pending` full", 0, stalled);
}

pub fn record(number: i64) -> Record {
    let start = format!(
        r#"{{"id":{number},"member":"M-{:05}","copies":{},"tags":["new","paper"],"note":""#,
        number % 50_000,
        number % 7
    );
    let note: String = std::iter::repeat_with(fastrand::alphanumeric).take(VALUE_BYTES - start.len() - 2).collect();
    Record::keyed(format!("book-{}", number % 100_000), format!("{start}{note}\"}}"))
        .with_header("trace-id", format!("{number:032x}"))
        .with_header("content-type", "application/json")
}

/// From the first record to the last.
pub fn bare_rate(rig: &Rig, topic: &str, records: i64, settings: &[(&str, &str)]) -> f64 {
    let consumer: BaseConsumer =
        rig.kafka.config(settings).set("group.id", "bare").set("enable.auto.commit", "false").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    (0..rig.kafka.partitions(topic))
        .for_each(|partition| partitions.add_partition_offset(topic, partition, Offset::Beginning).unwrap());
    consumer.assign(&partitions).unwrap();
    let take = || drop(consumer.poll(PATIENCE).expect("a record").unwrap());
    take();
    let start = Instant::now();
    (1..records).for_each(|_| take());
    (records - 1) as f64 / start.elapsed().as_secs_f64()
}

/// From the first commit seen to the last one short of the end, so that neither the start nor the wait for
/// the final commit counts. Also gives the peak memory.
fn nixie_rate(rig: &Rig, records: i64, group: &str) -> (f64, f64) {
    rig.configure(&format!("group = '{group}'\nprocessor.plugin = 'builtin:json'"));
    let (watcher, mut partitions) = (rig.kafka.consumer(group), TopicPartitionList::new());
    partitions.add_partition_range("bench", 0, PARTITIONS - 1);
    let (nixie, start, mut steps) = (rig.start(), Instant::now(), vec![(0, Instant::now())]);
    while steps[steps.len() - 1].0 < records {
        assert!(start.elapsed() < PATIENCE, "nixie does not catch up");
        std::thread::sleep(SAMPLE_INTERVAL);
        let commits = watcher.committed_offsets(partitions.clone(), PATIENCE).unwrap();
        steps.push((commits.elements().iter().map(|at| at.offset().to_raw().unwrap().max(0)).sum(), Instant::now()));
        steps.dedup_by_key(|(count, _)| *count);
    }
    let peak = megabytes(&nixie, "VmHWM");
    nixie.stop();
    assert_eq!(
        ["bench.DLT", "bench.quarantine", "bench.retry.1"].map(|topic| rig.kafka.count(topic)),
        [0; 3],
        "some records failed"
    );

    let [_, (first, from), .., (last, to), _] = steps[..] else { panic!("too few commits to time; raise --records") };
    ((last - first) as f64 / (to - from).as_secs_f64(), peak)
}

/// With a rate limit of one call a second, read until memory stops growing.
fn stalled_megabytes(rig: &Rig, group: &str) -> f64 {
    rig.configure(&format!("group = '{group}'\nprocessor.plugin = 'builtin:json'\nrate_limit = 1"));
    let nixie = rig.start();
    // A busy route reads 2048 records each 50 ms, so the default `max_pending` fills in a few seconds.
    std::thread::sleep(Duration::from_secs(10));
    let peak = megabytes(&nixie, "VmHWM");
    nixie.stop();
    peak
}
