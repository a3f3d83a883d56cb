//! The context in a record's headers: W3C, else B3, else a plain id. What is not valid is passed over.

use std::collections::HashMap;
use std::ops::Deref;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::Content;

/// What W3C asks a system to carry of `tracestate`. A longer value of any of these headers is not read.
const MAX_BYTES: usize = 512;

pub fn context(content: &Content<impl Deref<Target = [u8]>>, plain_headers: &[String]) -> Option<SpanContext> {
    let text = |name: &str| {
        let value = header(content, name).filter(|value| value.len() <= MAX_BYTES)?;
        str::from_utf8(value).ok().map(str::trim)
    };
    let b3_single = || {
        let mut fields = text("b3")?.split('-');
        b3(fields.next()?, fields.next()?, fields.next())
    };
    let b3_multi = || {
        let debug = text("x-b3-flags").filter(|flags| *flags == "1");
        b3(text("x-b3-traceid")?, text("x-b3-spanid")?, debug.or(text("x-b3-sampled")))
    };
    text("traceparent")
        .and_then(|traceparent| w3c(traceparent, text("tracestate")))
        .or_else(b3_single)
        .or_else(b3_multi)
        .or_else(|| plain_headers.iter().find_map(|name| trace_id(text(name)?)).map(without_span))
}

/// The context of a trace that has no span yet.
pub fn without_span(trace_id: TraceId) -> SpanContext {
    SpanContext::new(trace_id, SpanId::INVALID, TraceFlags::default(), true, TraceState::NONE)
}

pub fn w3c(traceparent: &str, tracestate: Option<&str>) -> Option<SpanContext> {
    // The SDK would take ids of any length or with a sign, and a state that no HTTP header can hold.
    let mut fields = traceparent.split('-');
    [2, 32, 16, 2].into_iter().try_for_each(|length| hex(fields.next()?, &[length]).map(drop))?;
    let tracestate = tracestate.filter(|state| state.bytes().all(|byte| matches!(byte, b'\t' | b' '..=b'~')));
    let headers = [("traceparent", traceparent), ("tracestate", tracestate.unwrap_or_default())];
    let headers: HashMap<_, _> = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

/// `false` is certain. It parses nothing, since it is asked of every record.
pub fn may_be_sampled(content: &Content<impl Deref<Target = [u8]>>) -> bool {
    content.headers().any(|header| {
        let is = |name: &str| header.name.eq_ignore_ascii_case(name.as_bytes());
        let is_unsampled = |value: &[u8]| value.starts_with(b"00-") && value.ends_with(b"0");
        (is("traceparent") && !header.value.is_some_and(is_unsampled))
            || is("b3")
            || is("x-b3-flags")
            || (is("x-b3-sampled") && header.value != Some(b"0"))
    })
}

/// The last of that name, in any letter case: these names come from HTTP. Spring's header mapper has written them as
/// JSON strings, so quotes are dropped.
pub fn header<'a>(content: &'a Content<impl Deref<Target = [u8]>>, name: &str) -> Option<&'a [u8]> {
    let value = content.headers().filter(|header| header.name.eq_ignore_ascii_case(name.as_bytes())).last()?.value?;
    Some(unquoted(value))
}

pub fn unquoted(value: &[u8]) -> &[u8] {
    if let [b'"', text @ .., b'"'] = value { text } else { value }
}

fn b3(trace: &str, span: &str, sampling: Option<&str>) -> Option<SpanContext> {
    let span_id = SpanId::from_hex(hex(span, &[16])?).ok()?;
    let flags = TraceFlags::default().with_sampled(matches!(sampling, Some("1" | "d" | "true")));
    Some(SpanContext::new(trace_id(trace)?, span_id, flags, true, TraceState::NONE)).filter(SpanContext::is_valid)
}

/// Parses a trace id of 128 bits, or of 64 as older tracers make them.
fn trace_id(text: &str) -> Option<TraceId> {
    TraceId::from_hex(hex(text, &[16, 32])?).ok().filter(|id| *id != TraceId::INVALID)
}

fn hex<'a>(text: &'a str, lengths: &[usize]) -> Option<&'a str> {
    (lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    #[test]
    fn a_sign_is_no_hex_digit() {
        for start in [0, 3, 36, 53] {
            assert_eq!(w3c(&format!("{}+{}", &TRACEPARENT[..start], &TRACEPARENT[start + 1..]), None), None);
        }
    }

    #[test]
    fn a_state_that_is_not_printable_is_dropped_and_the_context_kept() {
        let state = |state| w3c(TRACEPARENT, Some(state)).unwrap().trace_state().header();
        assert_eq!(["a=1,\tb=2", "a=1\r\n2", "a=\0", "a=é"].map(state), ["a=1,b=2", "", "", ""]);
    }
}
