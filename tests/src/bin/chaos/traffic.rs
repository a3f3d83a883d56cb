//! The numbered records. Each value is `NUMBER FATE FILLER`.

use std::time::{Duration, Instant};

use nixie_tests::{MustDeliver, Record, WAIT_TIMEOUT};
use rdkafka::producer::{BaseProducer, Producer};

use crate::environment::{ChaosEnvironment, SOURCE};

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

pub struct Traffic {
    producer: BaseProducer<MustDeliver>,
    random: fastrand::Rng,
    rate: u32,
    sent: u32,
}

impl Traffic {
    pub fn new(env: &ChaosEnvironment, random: fastrand::Rng, rate: u32) -> Self {
        let properties = [("message.timeout.ms", "0"), ("compression.type", "lz4"), ("linger.ms", "200")];
        Self { producer: env.rig.kafka.producer(&properties), random, rate, sent: 0 }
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
                    let mut draw = self.random.u32(..10_000);
                    let behaviour =
                        BEHAVIOURS.iter().find(|(_, share)| draw.checked_sub(*share).map(|rest| draw = rest).is_none());
                    self.send(behaviour.map_or("good", |(behaviour, _)| behaviour));
                }
                std::thread::sleep(Duration::from_millis(20));
                self.producer.poll(Duration::ZERO);
            }
        });
    }

    pub fn send_good(&mut self, count: usize) {
        (0..count).for_each(|_| self.send("good"));
        self.producer.flush(WAIT_TIMEOUT).unwrap();
    }

    fn send(&mut self, behaviour: &str) {
        let random = &mut self.random;
        let mut noise = |longest| Vec::from_iter((0..random.usize(..longest)).map(|_| random.u8(..)));
        let value = [format!("{} {behaviour} ", self.sent).into_bytes(), noise(200)].concat();
        let headers = [("twice", Some(noise(8))), ("null", None), ("twice", Some(noise(8)))];
        let headers = headers.into_iter().take(random.usize(..=3)).map(|(name, value)| (name.into(), value)).collect();
        let key = (random.u8(..20) > 0).then(|| format!("key-{}", random.u32(..KEYS)).into_bytes());
        let record = Record { key, value: Some(value), headers, partition: None };
        self.producer.send(record.native(SOURCE)).map_err(|(error, _)| error).unwrap();
        self.sent += 1;
    }
}
