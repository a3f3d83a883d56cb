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

use super::{CallArgs, Plugin, Plugins, REGISTRY_UNAVAILABLE, VersionChain};
use crate::control::ShadowComparison;
use crate::record::{ClassifiedFailure, Failure, Output, Record};
use crate::telemetry::Throttle;

const MAX_QUEUED_BYTES: usize = 4 << 20;
const SAMPLE_OVERHEAD_BYTES: usize = 1024;
/// The thread polls for work, since waking it would cost the route more than a quick call does.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const PROCESSED: &str = "processed";

pub struct Shadow {
    route: String,
    candidate: Arc<Plugin>,
    /// A shadow with no processor only classifies the live processor's failures.
    plugins: Plugins,
    queue: Mutex<SampleQueue>,
    missed: AtomicU64,
    comparison: Mutex<ShadowComparison>,
    /// A copy of the comparison, which the shadow's thread never locks.
    last_reported: Mutex<ShadowComparison>,
    throttle: Throttle,
}

#[derive(Default)]
struct SampleQueue {
    samples: Vec<ShadowSample>,
    bytes: usize,
}

struct ShadowSample {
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
            last_reported: Mutex::default(),
            throttle: Throttle::default(),
        });
        let weak = Arc::downgrade(&shadow);
        let runtime = Handle::current();
        let thread = std::thread::Builder::new().name("shadow".into());
        thread.spawn(move || work(&weak, &runtime)).context("cannot start a thread")?;
        Ok(shadow)
    }

    pub fn candidate(&self) -> &Arc<Plugin> {
        &self.candidate
    }

    /// Queues an attempt for comparison. It never waits for the lock, whose holder may have no core.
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
            Err(classified) => Err(Box::new((classified.failure.clone(), classified.describe_verdict()))),
        };
        queue.bytes += record.content.size() + SAMPLE_OVERHEAD_BYTES;
        queue.samples.push(ShadowSample { record: record.clone(), attempt, live });
    }

    pub fn comparison(&self) -> ShadowComparison {
        let mut reported = self.last_reported.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(so_far) = self.comparison.try_lock() {
            reported.clone_from(&so_far);
        }
        ShadowComparison { missed: self.missed.load(Relaxed), ..reported.clone() }
    }

    async fn compare(&self, ShadowSample { record, attempt, live }: ShadowSample) {
        // The shadow gets its own copy, so that it adds nothing to the record's trace.
        let record = Arc::new(record.without_trace());
        let offline_requests = self.plugins.offline_requests();
        let own = match &live {
            Err(live) if self.plugins.processor.live().is_none() => {
                Err(self.plugins.classify_failure(&record, attempt, live.0.clone()).await)
            }
            _ => self.plugins.attempt(CallArgs::new(&record, attempt)).await.result,
        };
        if self.plugins.offline_requests() > offline_requests {
            self.comparison.lock().unwrap_or_else(PoisonError::into_inner).not_compared += 1;
            return;
        }
        let failures = [own.as_ref().err().map(|own| &own.failure), live.as_ref().err().map(|live| &live.0)];
        if failures.into_iter().flatten().any(|failure| failure.error_type == REGISTRY_UNAVAILABLE) {
            self.missed.fetch_add(1, Relaxed);
            return;
        }
        let candidate = match (&own, &live) {
            (Ok(outputs), Ok(live)) if hash(outputs) != *live => format!("{PROCESSED} with other outputs"),
            (Ok(_), _) => PROCESSED.into(),
            (Err(classified), _) => classified.describe_verdict(),
        };
        let live = live.map_or_else(|live| live.1, |_| PROCESSED.into());
        if live != candidate
            && let Some(admitted) = self.throttle.admit()
        {
            let route = &self.route;
            let suppressed = admitted.suppressed;
            tracing::info!(route, record = %record.origin, live, candidate, suppressed, "the shadow disagrees");
        }
        self.comparison.lock().unwrap_or_else(PoisonError::into_inner).count(live, candidate, &record.origin);
    }
}

/// Compares the queued attempts until the shadow is dropped.
fn work(shadow: &Weak<Shadow>, runtime: &Handle) {
    // On Linux this is for the calling thread alone.
    if let Err(error) = rustix::process::nice(19) {
        tracing::warn!(%error, "the shadow cannot lower its priority, so it may slow the route");
    }
    let take = |shadow: Arc<Shadow>| std::mem::take(&mut *shadow.queue.lock().unwrap_or_else(PoisonError::into_inner));
    while let Some(queue) = shadow.upgrade().map(take) {
        for (sample, shadow) in queue.samples.into_iter().map_while(|sample| Some((sample, shadow.upgrade()?))) {
            runtime.block_on(shadow.compare(sample));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// The hash leaves out headers, since each version's carry a trace context of their own.
fn hash(outputs: &[Output]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for Output { topic, content, .. } in outputs {
        (topic, content.as_ref().map(|content| (content.key(), content.value()))).hash(&mut hasher);
    }
    hasher.finish()
}
