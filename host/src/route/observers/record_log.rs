//! Log lines about single records. They leave out failures' messages, which may quote the record.

use std::sync::Arc;

use super::{FinishedCall, FinishedWrite, Observer};
use crate::config::Route;
use crate::delivery::{Write, WriteResult};
use crate::telemetry::{Telemetry, Throttle};

pub struct RecordLog {
    route: Arc<Route>,
    telemetry: Arc<Telemetry>,
    throttle: Throttle,
}

impl RecordLog {
    pub fn new(route: &Arc<Route>, telemetry: &Arc<Telemetry>) -> Self {
        Self { route: route.clone(), telemetry: telemetry.clone(), throttle: Throttle::default() }
    }
}

impl Observer for RecordLog {
    fn call_finished(&mut self, FinishedCall { job, result, .. }: &FinishedCall) {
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

    fn write_finished(&mut self, FinishedWrite { job, write, result, .. }: &FinishedWrite, topic: &dyn Fn() -> String) {
        let (fate, evidence) = match (result, &**write) {
            (WriteResult::Copied(..), Write::Retry { evidence, .. }) => ("record waits on a retry topic", evidence),
            (WriteResult::Acknowledged, Write::Park(_, evidence)) => ("record parked", evidence),
            (WriteResult::Acknowledged, Write::Skip(evidence)) => ("record skipped", evidence),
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
