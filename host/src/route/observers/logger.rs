//! Log lines about single records. They leave out failures' messages, which may quote the record.

use std::sync::Arc;

use super::{Finished, Observer, Sent};
use crate::config::Route;
use crate::delivery::{Write, Written};
use crate::telemetry::{Telemetry, Throttle};

pub struct Logger {
    route: Arc<Route>,
    telemetry: Arc<Telemetry>,
    throttle: Throttle,
}

impl Logger {
    pub fn new(route: &Arc<Route>, telemetry: &Arc<Telemetry>) -> Self {
        Self { route: route.clone(), telemetry: telemetry.clone(), throttle: Throttle::default() }
    }
}

impl Observer for Logger {
    fn attempted(&mut self, Finished { job, result, .. }: &Finished) {
        if let Err(classified) = result {
            tracing::debug!(
                route = self.route.name,
                record = %job.record.origin,
                attempt = job.attempt,
                class = classified.class().name(),
                error_type = classified.failure.error_type,
                trace_id = %self.telemetry.tracer.trace_id(&job.record),
                "attempt failed"
            );
        }
    }

    fn sent(&mut self, Sent { job, write, written, .. }: &Sent, topic: &dyn Fn() -> String) {
        let (fate, evidence) = match (written, &**write) {
            (Written::Acknowledged, Write::Retry { evidence, .. }) => ("record waits on a retry topic", evidence),
            (Written::Acknowledged, Write::Park(_, evidence)) => ("record parked", evidence),
            (Written::Acknowledged, Write::Skip(evidence)) => ("record skipped", evidence),
            _ => return,
        };
        if let Some(admitted) = self.throttle.admit() {
            let trace_id = self.telemetry.tracer.trace_id(&job.record);
            tracing::info!(
                route = self.route.name,
                record = %job.record.origin,
                topic = topic(),
                attempts = evidence.attempts,
                class = evidence.classified.class().name(),
                error_type = evidence.classified.failure.error_type,
                %trace_id,
                trace_url = self.telemetry.tracer.url(trace_id),
                suppressed = admitted.suppressed,
                "{fate}"
            );
        }
    }
}
