//! Decides which successes get a span. A failure always gets one.

use opentelemetry::trace::SpanContext;

use super::new_trace_id;
use crate::record::Origin;
use crate::telemetry::variables::OtelVariables;

/// The share of traces that is taken, by what upstream decided.
pub struct Sampling {
    sampled: f64,
    unsampled: f64,
    undecided: f64,
}

impl Sampling {
    pub fn new(success_ratio: f64, variables: &OtelVariables) -> Self {
        // Whether it follows the parent, and its ratio if that is fixed.
        let samplers = [
            ("always_on", (false, Some(1.0))),
            ("always_off", (false, Some(0.0))),
            ("traceidratio", (false, None)),
            ("parentbased_always_on", (true, Some(1.0))),
            ("parentbased_always_off", (true, Some(0.0))),
            ("parentbased_traceidratio", (true, None)),
        ];
        let Some((follows_parent, ratio)) = variables.choice("OTEL_TRACES_SAMPLER", &samplers) else {
            return Self { sampled: 1.0, unsampled: success_ratio, undecided: success_ratio };
        };
        let ratio = ratio.or_else(|| variables.number("OTEL_TRACES_SAMPLER_ARG", 0.0..=1.0)).unwrap_or(1.0);
        let (sampled, unsampled) = if follows_parent { (1.0, 0.0) } else { (ratio, ratio) };
        Self { sampled, unsampled, undecided: ratio }
    }

    pub fn takes_unsampled(&self) -> bool {
        self.unsampled > 0.0 || self.undecided > 0.0
    }

    /// This decides by the trace id's low 64 bits, as the SDK's ratio sampler does, so services with one ratio agree.
    pub fn takes(&self, upstream: Option<&SpanContext>, origin: &Origin) -> bool {
        let ratio = match upstream.filter(|upstream| upstream.is_valid()) {
            Some(upstream) if upstream.is_sampled() => self.sampled,
            Some(_) => self.unsampled,
            None => self.undecided,
        };
        let trace_id = upstream.map_or_else(|| new_trace_id(origin), SpanContext::trace_id);
        let draw = u128::from_be_bytes(trace_id.to_bytes()) as u64 >> 1;
        draw < (ratio * (1_u64 << 63) as f64) as u64
    }
}
