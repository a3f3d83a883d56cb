//! Who is told what becomes of each record.

use crate::delivery::{Job, Write};
use crate::record::Judgement;
use crate::telemetry::Throttle;

/// Called on the route's task, so it must be quick.
pub trait Observer: Send + Sync {
    fn attempted(&self, job: &Job, failure: Option<&Judgement>);

    /// Kafka has acknowledged the write.
    fn written(&self, job: &Job, write: &Write, topic: &dyn Fn() -> String);
}

/// It leaves out failures' messages, which may quote the record.
pub struct Logger {
    route: String,
    throttle: Throttle,
}

impl Logger {
    pub fn new(route: &str) -> Self {
        Self { route: route.into(), throttle: Throttle::default() }
    }
}

impl Observer for Logger {
    fn attempted(&self, job: &Job, failure: Option<&Judgement>) {
        if let Some(judgement) = failure {
            let (class, error_type) = (judgement.class().name(), &judgement.failure.error_type);
            tracing::debug!(route = self.route, record = %job.record.origin, attempt = job.attempt, class, error_type, "attempt failed");
        }
    }

    fn written(&self, job: &Job, write: &Write, topic: &dyn Fn() -> String) {
        let (fate, evidence) = match write {
            Write::Outputs(_) => return,
            Write::Retry { evidence, .. } => ("record waits on a retry topic", evidence),
            Write::Park(_, evidence) => ("record parked", evidence),
            Write::Skip(evidence) => ("record skipped", evidence),
        };
        if let Some(admitted) = self.throttle.admit() {
            tracing::info!(
                route = self.route,
                record = %job.record.origin,
                topic = topic(),
                attempts = evidence.attempts,
                class = evidence.judgement.class().name(),
                error_type = evidence.judgement.failure.error_type,
                suppressed = admitted.suppressed,
                "{fate}"
            );
        }
    }
}
