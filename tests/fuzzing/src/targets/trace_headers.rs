//! The trace context in a record's headers.

use nixie_core::record::trace_headers;
use opentelemetry::trace::{SpanId, TraceId};

use crate::input;

pub fn check(input: &[u8]) {
    let content = input::content(&input::fields(input));
    let Some(context) = trace_headers::context(&content, &["trace-id".into()]) else { return };
    assert!(trace_headers::may_be_sampled(&content) || !context.is_sampled());
    assert_ne!(context.trace_id(), TraceId::INVALID);

    let values = content.headers().filter_map(|header| header.value);
    let values = Vec::from_iter(values.map(|value| String::from_utf8_lossy(value).to_ascii_lowercase()));
    let is_given = |id: &str| values.iter().any(|value| value.contains(id));
    let trace = context.trace_id().to_string();
    let span = context.span_id().to_string();
    assert!(is_given(trace.strip_prefix("0000000000000000").unwrap_or(&trace)), "no header has the trace {trace}");
    if context.span_id() == SpanId::INVALID {
        return assert!(!context.is_sampled());
    }
    assert!(is_given(&span), "no header has the span {span}");

    // It is passed on in HTTP headers.
    let state = context.trace_state().header();
    assert!(state.len() <= 512 && state.bytes().all(|byte| matches!(byte, b'\t' | b' '..=b'~')), "{state:?}");
    let traceparent = format!("00-{trace}-{span}-{:02x}", context.trace_flags());
    assert_eq!(trace_headers::w3c(&traceparent, Some(&state)), Some(context));
}
