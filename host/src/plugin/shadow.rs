//! A candidate that sees what the live plugins saw, afterwards, and changes nothing.
//!
//! It has a thread of the lowest priority, and misses the attempts that it cannot keep up with.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::{Plugin, Plugins, VersionChain};
use crate::control::Comparison;
use crate::record::{ClassifiedFailure, Failure, Output, Record};
use crate::telemetry::Throttle;

const MAX_QUEUED_BYTES: usize = 4 << 20;
const CASE_OVERHEAD_BYTES: usize = 1024;
/// It looks for work, since waking it would cost the route more than a quick call does.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const PROCESSED: &str = "processed";

pub struct Shadow {
    route: String,
    candidate: Arc<Plugin>,
    /// With no processor, it only judges the live one's failures.
    plugins: Plugins,
    queue: Mutex<Queue>,
    missed: AtomicU64,
    comparison: Mutex<Comparison>,
    /// A copy that the shadow's thread never locks.
    last_told: Mutex<Comparison>,
    throttle: Throttle,
}

#[derive(Default)]
struct Queue {
    cases: Vec<Case>,
    bytes: usize,
}

struct Case {
    record: Arc<Record>,
    attempt: u32,
    /// A hash of the outputs, or the failure with its ruling.
    live: Result<u64, Box<(Failure, String)>>,
}

impl PartialEq for Shadow {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Shadow {
    pub fn start(route: &str, processor: Option<Arc<Plugin>>, classifier: Option<Arc<Plugin>>) -> Result<Arc<Self>> {
        let shadow = Arc::new(Self {
            route: route.into(),
            candidate: processor.clone().or(classifier.clone()).context("a shadow needs a role")?,
            plugins: Plugins::new(VersionChain::of(processor), VersionChain::of(classifier)),
            queue: Mutex::default(),
            missed: AtomicU64::new(0),
            comparison: Mutex::default(),
            last_told: Mutex::default(),
            throttle: Throttle::default(),
        });
        let (weak, runtime) = (Arc::downgrade(&shadow), Handle::current());
        let thread = std::thread::Builder::new().name("shadow".into());
        thread.spawn(move || work(&weak, &runtime)).context("cannot start a thread")?;
        Ok(shadow)
    }

    pub fn candidate(&self) -> &Arc<Plugin> {
        &self.candidate
    }

    /// Never waits, also not for the lock: its holder may have no core.
    pub fn offer(&self, record: &Arc<Record>, attempt: u32, result: &Result<Vec<Output>, Box<ClassifiedFailure>>) {
        if result.is_ok() && self.plugins.processor.live().is_none() {
            return;
        }
        let Some(mut queue) = self.queue.try_lock().ok().filter(|queue| queue.bytes < MAX_QUEUED_BYTES) else {
            self.missed.fetch_add(1, Relaxed);
            return;
        };
        let live = match result {
            Ok(outputs) => Ok(hash(outputs)),
            Err(classified) => Err(Box::new((classified.failure.clone(), classified.ruling()))),
        };
        queue.bytes += record.content.size() + CASE_OVERHEAD_BYTES;
        queue.cases.push(Case { record: record.clone(), attempt, live });
    }

    pub fn comparison(&self) -> Comparison {
        let mut told = self.last_told.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(so_far) = self.comparison.try_lock() {
            told.clone_from(&so_far);
        }
        Comparison { missed: self.missed.load(Relaxed), ..told.clone() }
    }

    async fn compare(&self, Case { record, attempt, live }: Case) {
        // Its own copy, so that nothing of it gets into the record's trace.
        let record = Arc::new(record.untraced());
        let own = match &live {
            Err(live) if self.plugins.processor.live().is_none() => {
                Err(self.plugins.judge(&record, attempt, live.0.clone()).await)
            }
            _ => self.plugins.attempt(&record, attempt, Instant::now()).await.result,
        };
        let candidate = match (&own, &live) {
            (Ok(outputs), Ok(live)) if hash(outputs) != *live => format!("{PROCESSED} with other outputs"),
            (Ok(_), _) => PROCESSED.into(),
            (Err(classified), _) => classified.ruling(),
        };
        let live = live.map_or_else(|live| live.1, |_| PROCESSED.into());
        if live != candidate
            && let Some(admitted) = self.throttle.admit()
        {
            let (route, suppressed) = (&self.route, admitted.suppressed);
            tracing::info!(route, record = %record.origin, live, candidate, suppressed, "the shadow disagrees");
        }
        self.comparison.lock().unwrap_or_else(PoisonError::into_inner).count(live, candidate, &record.origin);
    }
}

/// Until the shadow is dropped.
fn work(shadow: &Weak<Shadow>, runtime: &Handle) {
    // On Linux this is for the calling thread alone.
    if let Err(error) = rustix::process::nice(19) {
        tracing::warn!(%error, "the shadow cannot lower its priority, so it may slow the route");
    }
    let take = |shadow: Arc<Shadow>| std::mem::take(&mut *shadow.queue.lock().unwrap_or_else(PoisonError::into_inner));
    while let Some(queue) = shadow.upgrade().map(take) {
        for (case, shadow) in queue.cases.into_iter().map_while(|case| Some((case, shadow.upgrade()?))) {
            runtime.block_on(shadow.compare(case));
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
}

/// Without headers, since each version's carry a trace context of their own.
fn hash(outputs: &[Output]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for Output { topic, content, .. } in outputs {
        (topic, content.as_ref().map(|content| (content.key(), content.value()))).hash(&mut hasher);
    }
    hasher.finish()
}
