//! What a seed decides before the run begins.

use std::ops::Range;

use super::planted_bug::Bug;
use crate::delivery::{Backoff, FloodLimit, MAX_WAITING, Ordering, Policy, Rule};
use crate::record::{Class, Millis};

/// Faults and bad records end at this time.
pub const FAULTS_END: Millis = 60_000;
pub const DRAIN_TIMEOUT: Millis = 1_000;

/// What becomes of a record while the service is up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordKind {
    Good {
        has_output: bool,
    },
    Bad(Class),
    /// The service takes it, and Kafka refuses its output.
    BadOutput,
}

pub struct Scenario {
    pub random: fastrand::Rng,
    pub bug: Option<Bug>,
    pub policy: Policy,
    pub instances: usize,
    pub partitions: i32,
    pub keys: u32,
    pub arrival_gap: Millis,
    pub fault_gap: Millis,
    /// Records are rare and the only faults are late commits, so that nothing but a recommit repairs one.
    pub is_quiet: bool,
    /// There is one unbroken outage, as the promise has it. It far outlasts the retry topics and `give_up_after`.
    pub outage: Range<Millis>,
    pub writes_fail: Range<Millis>,
    /// Writes take longer than a drain may.
    pub writes_are_slow: Range<Millis>,
    pub metadata_bytes: usize,
    /// The machine is told this, and renews its copies by it. Nothing expires.
    pub retention: Millis,
    pub max_waiting: usize,
    /// The retry topics refuse some records.
    pub has_large_records: bool,
    /// An earlier release has left this many records on the retry topics.
    pub unindexed_retries: usize,
    /// The processor has no HTTP.
    pub runs_batches: bool,
    bad_share: f64,
}

impl Scenario {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let policy = Policy {
            ordering: pick(&mut random, [Ordering::Key, Ordering::Key, Ordering::Partition, Ordering::None]),
            concurrency: pick(&mut random, [1, 4, 64]),
            max_pending: pick(&mut random, [4_000, 20_000, 64 << 20]),
            rate_limit: pick(&mut random, [None, None, Some(200.0)]),
            rules: Class::ALL.map(Rule::default_for),
            backoff: Backoff { initial: 20, max: 200, jitter: 0.2 },
            delays: pick(&mut random, [vec![], vec![300], vec![300, 1500]]),
            doubles_waits: random.bool(),
            give_up_after: pick(&mut random, [0, 3000]),
            in_progress_timeout: 1000,
            breaker_failures: pick(&mut random, [1, 5, 20]),
            breaker_probe: 100,
            deploy_error_types: Vec::new(),
            deploy_max_hold: pick(&mut random, [0, 2000]),
            flood: pick(&mut random, [None, None, Some(FloodLimit { max: 3, window: 10 })]),
        };
        let mut window = |longest| {
            let start = random.i64(0..FAULTS_END - longest);
            start..start + random.i64(0..longest)
        };
        let is_quiet = seed % 20 == 10;
        Self {
            is_quiet,
            outage: window(40_000),
            writes_fail: window(15_000),
            writes_are_slow: window(30_000),
            instances: random.usize(1..=3),
            partitions: random.i32(1..=4),
            keys: pick(&mut random, [1, 8, 500]),
            arrival_gap: if is_quiet { 15_000 } else { pick(&mut random, [60, 400, 6000]) },
            fault_gap: pick(&mut random, [500, 3000, 60_000]),
            metadata_bytes: pick(&mut random, [32, 4096]),
            retention: pick(&mut random, [8_000, Millis::MAX, Millis::MAX]),
            max_waiting: pick(&mut random, [30, MAX_WAITING, MAX_WAITING, MAX_WAITING]),
            has_large_records: random.u8(..6) == 0,
            // A good one has been through an outage already, and only `give_up_after` protects it from a second.
            unindexed_retries: pick(&mut random, [0, 12])
                * usize::from(!policy.delays.is_empty() && policy.give_up_after > 0),
            bad_share: pick(&mut random, [0.0, 0.05, 0.4]),
            runs_batches: seed % 2 == 1,
            random,
            bug,
            policy,
        }
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    /// Bad records can keep every other record from running. That cannot be told from an outage, so they rightly stay.
    pub fn needs_operator(&self) -> bool {
        self.policy.ordering == Ordering::Partition
            || self.policy.delays.is_empty()
            || self.has_large_records
            || self.max_waiting < MAX_WAITING
    }

    pub fn next_key(&mut self) -> Option<u32> {
        Some(self.random.u32(..self.keys)).filter(|_| self.random.u8(..10) > 0)
    }

    pub fn next_record_kind(&mut self) -> RecordKind {
        let class = pick(&mut self.random, Class::ALL);
        if self.random.f64() >= self.bad_share {
            RecordKind::Good { has_output: self.random.bool() }
        } else {
            pick(&mut self.random, [RecordKind::Bad(class), RecordKind::Bad(class), RecordKind::BadOutput])
        }
    }
}

pub fn pick<T, const N: usize>(random: &mut fastrand::Rng, choices: [T; N]) -> T {
    random.choice(choices).expect("there are choices")
}
