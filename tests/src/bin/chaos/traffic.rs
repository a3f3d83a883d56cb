//! The numbered records. Each value is `NUMBER FATE FILLER`.

use std::time::{Duration, Instant};

use nixie_tests::{MustDeliver, Record, WAIT_TIMEOUT};
use rdkafka::producer::{BaseProducer, Producer};

use crate::environment::{ChaosEnvironment, SOURCE};
use crate::locks::{LOCK_SECONDS, Locks};

/// The shares are in ten thousand, and the rest are `good`. `tests/plugins/chaos-worker` acts on them.
const BEHAVIOURS: [(&str, u32); 8] = [
    ("flaky", 100),
    ("late", 50),
    ("expired", 2),
    ("stubborn", 3),
    ("rejected", 50),
    ("corrupt", 50),
    ("trap", 10),
    ("repeat", 50),
];
const KEYS: u32 = 2000;
/// A new hot key begins this often. Its first record is `locked`, and the others become followers. It has no second
/// lock, so a backlog drains within one lock's time.
const SECONDS_BETWEEN_HOT_KEYS: u32 = 2;
/// A hot key gets records for a little longer than its lock lasts, so that new ones meet those that have waited.
const HOT_KEYS_IN_USE: u32 = LOCK_SECONDS / SECONDS_BETWEEN_HOT_KEYS + 1;
const HOT_RECORDS_A_SECOND: u32 = 30;
/// The traffic begins with a hot key.
pub const FIRST_LOCKED: u32 = 0;

pub struct Traffic {
    producer: BaseProducer<MustDeliver>,
    random: fastrand::Rng,
    rate: u32,
    sent: u32,
    locks: Locks,
    hot_keys: u32,
}

impl Traffic {
    pub fn new(env: &ChaosEnvironment, random: fastrand::Rng, rate: u32) -> Self {
        let properties = [("message.timeout.ms", "0"), ("compression.type", "lz4"), ("linger.ms", "200")];
        Self {
            producer: env.rig.kafka.producer(&properties),
            random,
            rate,
            sent: 0,
            locks: env.service.locks.clone(),
            hot_keys: 0,
        }
    }

    pub fn sent(&self) -> u32 {
        self.sent
    }

    /// Sends records while `work` runs, and afterwards until the total has been sent.
    pub fn flow_while(&mut self, total: u32, work: impl FnOnce() + Send) {
        std::thread::scope(|scope| {
            let work = scope.spawn(work);
            let began = Instant::now();
            let before = self.sent;
            while !work.is_finished() || self.sent < total {
                while f64::from(self.sent - before) < began.elapsed().as_secs_f64() * f64::from(self.rate) {
                    self.send_any();
                }
                std::thread::sleep(Duration::from_millis(20));
                self.producer.poll(Duration::ZERO);
            }
        });
    }

    pub fn send_good(&mut self, count: usize) {
        for _ in 0..count {
            let key = self.usual_key();
            self.send(key, "good");
        }
        self.producer.flush(WAIT_TIMEOUT).unwrap();
    }

    fn send_any(&mut self) {
        if self.sent >= self.hot_keys * SECONDS_BETWEEN_HOT_KEYS * self.rate {
            self.locks.add(self.sent);
            self.send(Some(format!("hot-{}", self.hot_keys)), "locked");
            self.hot_keys += 1;
            return;
        }
        let key = if self.random.u32(..self.rate) < HOT_RECORDS_A_SECOND {
            Some(format!("hot-{}", self.random.u32(self.hot_keys.saturating_sub(HOT_KEYS_IN_USE)..self.hot_keys)))
        } else {
            self.usual_key()
        };
        let mut draw = self.random.u32(..10_000);
        let behaviour = BEHAVIOURS.iter().find(|(_, share)| draw.checked_sub(*share).map(|rest| draw = rest).is_none());
        self.send(key, behaviour.map_or("good", |(behaviour, _)| behaviour));
    }

    fn usual_key(&mut self) -> Option<String> {
        (self.random.u8(..20) > 0).then(|| format!("key-{}", self.random.u32(..KEYS)))
    }

    fn send(&mut self, key: Option<String>, behaviour: &str) {
        let random = &mut self.random;
        let mut noise = |longest| Vec::from_iter((0..random.usize(..longest)).map(|_| random.u8(..)));
        let value = [format!("{} {behaviour} ", self.sent).into_bytes(), noise(200)].concat();
        let headers = [("twice", Some(noise(8))), ("null", None), ("twice", Some(noise(8)))];
        let headers = headers.into_iter().take(random.usize(..=3)).map(|(name, value)| (name.into(), value)).collect();
        let record = Record { key: key.map(String::into_bytes), value: Some(value), headers, partition: None };
        self.producer.send(record.native(SOURCE)).map_err(|(error, _)| error).unwrap();
        self.sent += 1;
    }
}
