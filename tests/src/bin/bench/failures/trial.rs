//! One situation's topic, route and ledger, and the ways to watch its instance.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nixie_tests::{Broker, Nixie, Record, Rig, component, web};

use super::ledger::{Key, Ledger, number_of};
use crate::progress;
use crate::usage::peak_megabytes;

pub const PARTITIONS: i32 = 6;

pub struct Trial {
    pub rig: Rig,
    pub ledger: Ledger,
    group: String,
}

impl Trial {
    /// The route is the one that `nixie init --url` writes. Its source must exist.
    pub fn with_starter(rig: Rig, ledger: Ledger, origin: &str) -> Self {
        rig.run(&["init", "--brokers", &rig.brokers, "--topic", &rig.name, "--url", &format!("{origin}/in")], 0);
        rig.run(&["topics", "--create"], 0);
        Self { group: format!("nixie-{}", rig.name), rig, ledger }
    }

    /// The route has the defaults and the test plugin `probe`, which calls the service only if a record says so.
    pub fn with_probe(rig: Rig, ledger: Ledger, origin: &str) -> Self {
        rig.kafka.create(&rig.topic("out"), 1, &[]);
        rig.configure_probe(&format!("processor.allow_http = ['{origin}']"));
        rig.run(&["topics", "--create"], 0);
        Self { group: rig.name.clone(), rig, ledger }
    }

    pub fn edit_config(&self, from: &str, to: &str) {
        let text = std::fs::read_to_string(self.rig.path("nixie.toml")).unwrap();
        assert!(text.contains(from), "the config lacks `{from}`");
        self.rig.write("nixie.toml", text.replace(from, to));
    }

    /// The keys take turns. Only the plugin `chaos-worker` acts on the word `trap`.
    pub fn produce(&self, records: usize, keys: usize) {
        let record = |key| keyed(key, format!("{} trap", self.ledger.expect(key)));
        self.rig.produce((0..records).map(|index| record(index % keys)));
    }

    /// Replaces the file `plugin.wasm` in one step.
    pub fn install_plugin(&self, name: &str) {
        std::fs::copy(component(name), self.rig.path("next.wasm")).unwrap();
        std::fs::rename(self.rig.path("next.wasm"), self.rig.path("plugin.wasm")).unwrap();
    }

    pub fn dead_letters(&self) -> usize {
        self.rig.kafka.count(&self.rig.topic("DLT")) as usize
    }

    pub fn dead_lettered_numbers(&self) -> BTreeSet<usize> {
        self.rig.kafka.read(&self.rig.topic("DLT")).iter().map(|letter| number_of(&letter.text())).collect()
    }

    /// How many records wait on Kafka, by the group's commits.
    pub fn waiting(&self) -> usize {
        progress::waiting(&self.rig.kafka, &self.group, &self.rig.name).iter().sum::<u64>() as usize
    }

    pub fn is_done(&self) -> bool {
        progress::is_done(&self.rig.kafka, &self.group, &self.rig.name)
    }
}

pub fn source(broker: &Broker, name: &str, partitions: i32, config: &[(&str, &str)]) -> Rig {
    let rig = Rig::bare(&broker.address, name);
    rig.kafka.create(name, partitions, config);
    rig
}

pub fn keyed(key: Key, value: impl Into<Vec<u8>>) -> Record {
    Record::keyed(format!("account-{key}"), value)
}

/// How many records the instance at that admin address has processed since it started.
pub fn processed(admin: &str) -> usize {
    let (_, page) = web::get(admin, "/metrics", &[]).expect("the admin listener answers");
    let lines = page.lines().filter(|it| it.starts_with("nixie_records_total{") && it.contains(r#""processed""#));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum::<f64>() as usize
}

/// Stops the instance cleanly, and returns its peak resident MB until then.
#[track_caller]
pub fn stop(nixie: Nixie) -> f64 {
    let peak = peak_megabytes(nixie.id()).expect("nixie runs");
    nixie.stop();
    peak
}

/// Returns whether it came to hold in time. Some of these waits are longer than the tests' own.
#[must_use]
pub fn holds_within(seconds: u64, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    true
}

pub fn sleep_until(time: Instant) {
    std::thread::sleep(time.saturating_duration_since(Instant::now()));
}

/// Runs the work for each item on a thread of its own.
pub fn all_at_once<T: Send, R: Send>(items: Vec<T>, work: fn(T) -> R) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(move || work(item))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
