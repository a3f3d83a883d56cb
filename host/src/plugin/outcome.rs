//! Converts failures and verdicts between the host's types and the WIT's. Whatever a plugin says is capped here.

use std::fmt::Display;

use wasmtime::WasmBacktrace;

use super::bindings;
use super::deadline::DeadlineExceeded;
use super::limits::OutOfMemory;
use super::log::Panic;
use crate::record::{Class, Content, Failure, FinalAction, Millis, Verdict};
use crate::registry::DecodeError;

/// It does not begin with `nixie.`, because it is no fault of the plugin.
pub const REGISTRY_UNAVAILABLE: &str = "schema-registry.unavailable";
const MAX_RECORD_BYTES: usize = 64 << 20;
/// librdkafka reads no more headers than this.
const MAX_HEADERS: usize = 100_000;
const NAME_BYTES: usize = 256;
const MESSAGE_BYTES: usize = 4096;
const BACKTRACE_BYTES: usize = 8192;
const DETAILS_BYTES: usize = 2048;
const MAX_DETAILS: usize = 32;

/// The failure is boxed, because it is large and a call's result passes through many futures.
pub type Outcome<T> = Result<T, Box<Failure>>;

/// The WIT's classes, in the order of [`Class::ALL`].
const WIT_CLASSES: [bindings::Class; 6] = {
    use bindings::Class::*;
    [Transient, Systemic, Rejected, Corrupt, Defect, Harmless]
};

pub fn from_plugin(failure: bindings::Failure) -> Failure {
    let is_reserved = failure.error_type.starts_with("nixie.");
    Failure {
        error_type: cap(
            if is_reserved { format!("plugin.{}", failure.error_type) } else { failure.error_type },
            NAME_BYTES,
        ),
        message: cap(failure.message, MESSAGE_BYTES),
        hint: failure.hint.map(|class| Class::ALL[class as usize]),
        retry_after: failure.retry_after_ms.map(millis),
        details: cap_details(failure.details),
        backtrace: None,
        overload: None,
        is_outcome_unknown: false,
    }
}

pub fn for_plugin(failure: &Failure) -> bindings::Failure {
    bindings::Failure {
        error_type: failure.error_type.clone(),
        message: failure.message.clone(),
        hint: failure.hint.map(|class| WIT_CLASSES[class as usize]),
        retry_after_ms: failure.retry_after.map(Millis::unsigned_abs),
        details: failure.details.clone(),
    }
}

pub fn verdict(verdict: bindings::Verdict) -> Verdict {
    Verdict {
        class: Class::ALL[verdict.class as usize],
        retry_after: verdict.retry_after_ms.map(millis),
        destination: verdict.destination.map(|name| FinalAction::from(cap(name, NAME_BYTES))),
        details: cap_details(verdict.details),
    }
}

/// The failure of a call that did not return.
pub fn from_error(error: &wasmtime::Error) -> Failure {
    if let Some(error) = error.downcast_ref::<DecodeError>() {
        return from_host(REGISTRY_UNAVAILABLE, Some(Class::Systemic), error.to_string());
    }
    let (error_type, hint) = match error.downcast_ref() {
        Some(DeadlineExceeded::Waiting(_)) => ("nixie.timeout", Some(Class::Transient)),
        Some(DeadlineExceeded::Computing(_)) => ("nixie.cpu-limit", None),
        None if error.is::<OutOfMemory>() => ("nixie.out-of-memory", None),
        None => ("nixie.trap", None),
    };
    let own_stack = error.downcast_ref::<Panic>().and_then(|panic| panic.stack.clone());
    let backtrace = own_stack.or_else(|| error.downcast_ref::<WasmBacktrace>().map(WasmBacktrace::to_string));
    let backtrace = backtrace.filter(|text| !text.is_empty()).map(|text| cap(text, BACKTRACE_BYTES));
    Failure { backtrace, ..from_host(error_type, hint, cause(error)) }
}

/// The record was never tried, so it is not to blame.
pub fn no_instance(cause: String) -> Failure {
    from_host("nixie.no-instance", Some(Class::Systemic), format!("the plugin could not start: {cause}"))
}

/// Returns a failure for a record that is too large to copy into a plugin.
#[inline]
pub fn too_large_failure(content: &Content) -> Option<Box<Failure>> {
    let too_large = |excess: &dyn Display| {
        let message = format!("the record has {excess}; have its producer split it");
        Box::new(from_host("nixie.too-large", Some(Class::Corrupt), message))
    };
    if content.size() > MAX_RECORD_BYTES {
        return Some(too_large(&format_args!("{} bytes, and a plugin takes up to 64 MiB", content.size())));
    }
    let has_too_many = content.has_more_headers_than(MAX_HEADERS);
    has_too_many.then(|| too_large(&format_args!("more than the {MAX_HEADERS} headers that a plugin takes")))
}

pub fn undecodable(cause: String) -> Failure {
    from_host("DESERIALIZE", Some(Class::Corrupt), cause)
}

pub fn undeclared_output(name: &str) -> Failure {
    output_refused(format!("the route has no output `{name}`; declare it under `outputs`"))
}

pub fn output_refused(reason: String) -> Failure {
    from_host("nixie.output-refused", None, reason)
}

pub fn cause(error: &wasmtime::Error) -> String {
    error.downcast_ref::<Panic>().map_or_else(|| error.root_cause().to_string(), Panic::to_string)
}

fn from_host(error_type: &str, hint: Option<Class>, message: String) -> Failure {
    Failure { error_type: error_type.into(), message: cap(message, MESSAGE_BYTES), hint, ..Failure::default() }
}

pub fn cap(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text.shrink_to_fit();
    text
}

fn cap_details(details: Vec<(String, String)>) -> Vec<(String, String)> {
    let mut room = DETAILS_BYTES;
    let mut capped = Vec::new();
    for (name, value) in details.into_iter().take(MAX_DETAILS) {
        let Some(rest) = room.checked_sub(name.len()) else { break };
        let value = cap(value, rest);
        room = rest - value.len();
        capped.push((name, value));
    }
    capped
}

fn millis(wait: u64) -> Millis {
    wait.try_into().unwrap_or(Millis::MAX)
}
