//! Copies of the little that the included modules take from the rest of the host.

use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};

pub mod delivery {
    use crate::record::{Judgement, Millis};

    pub struct Evidence {
        pub judgement: Box<Judgement>,
        pub attempts: u32,
        pub first_failure_at: Millis,
    }
}

pub fn bare(trace_id: TraceId) -> SpanContext {
    SpanContext::new(trace_id, SpanId::INVALID, TraceFlags::default(), true, TraceState::NONE)
}
