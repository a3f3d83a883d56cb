//! What the host sees of a plugin's HTTP calls. It explains a failure that the plugin itself does not.

use std::sync::{Arc, Mutex, PoisonError};

use hyper::{HeaderMap, StatusCode, header};

use crate::record::{Class, Failure, Millis, Overload};

/// A request that failed as requests do in an outage.
#[derive(Clone, Copy)]
pub struct HttpFailure {
    overload: Option<Overload>,
    retry_after: Option<Millis>,
}

/// A call's requests note their failures here, since they end apart from the instance's state.
#[derive(Clone, Default)]
pub struct LastHttpFailure(Arc<Mutex<Option<HttpFailure>>>);

impl HttpFailure {
    pub const NETWORK: Self = Self { overload: None, retry_after: None };
    pub const TIMEOUT: Self = Self { overload: Some(Overload::TimedOut), retry_after: None };

    pub fn of_response(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let overload = match status.as_u16() {
            429 => Some(Overload::Throttled),
            408 | 500..=599 => None,
            _ => return None,
        };
        let seconds =
            headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse::<u32>().ok());
        Some(Self { overload, retry_after: seconds.map(|seconds| Millis::from(seconds) * 1000) })
    }

    /// A plugin that traps or gives no hint after such a request has most likely failed because of it.
    pub fn explain(last: Option<Self>, mut failure: Box<Failure>) -> Box<Failure> {
        let Some(Self { overload, retry_after }) = last else { return failure };
        if failure.hint.is_none() && failure.error_type != "nixie.output-refused" {
            failure.hint = Some(Class::Transient);
            failure.retry_after = failure.retry_after.or(retry_after);
        }
        failure.overload = overload;
        failure
    }
}

impl LastHttpFailure {
    pub fn note(&self, failure: Option<HttpFailure>) {
        if failure.is_some() {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = failure;
        }
    }

    pub fn get(&self) -> Option<HttpFailure> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
