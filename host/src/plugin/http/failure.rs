//! What the host sees of a call's HTTP requests. It explains a failure that the plugin itself does not.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use hyper::body::Incoming;
use hyper::{HeaderMap, Response, header};

use super::pool::RequestError;
use crate::oauth::TokenError;
use crate::record::{Class, Failure, Millis, Overload};

/// A call's requests note here how they end, since they run apart from the instance's state.
#[derive(Clone, Default)]
pub struct CallRequests(Arc<Mutex<RequestSummary>>);

#[derive(Clone, Default)]
pub struct RequestSummary {
    last_failure: Option<RequestFailure>,
    /// The requests that the service may have got, and has not answered.
    unanswered: u32,
    /// A request failed for a stale connection or token, which is gone now.
    pub deserves_repeat: bool,
}

#[derive(Clone)]
enum RequestFailure {
    Outage {
        overload: Option<Overload>,
        retry_after: Option<Millis>,
    },
    /// The endpoint would refuse any record.
    Endpoint,
    /// A service also answers so while it works on an earlier attempt.
    Conflict {
        status: u16,
    },
    NoToken(TokenError),
}

impl RequestFailure {
    const NETWORK: Self = Self::Outage { overload: None, retry_after: None };

    fn of_response(status: u16, headers: &HeaderMap) -> Option<Self> {
        let outage = |overload| Self::Outage { overload, retry_after: retry_after(headers) };
        Some(match status {
            429 => outage(Some(Overload::Throttled)),
            408 | 425 | 500.. => outage(None),
            401 | 403 | 405..=407 | 411 | 415 | 417 | 421 | 426 | 428 => Self::Endpoint,
            409 | 423 => Self::Conflict { status },
            _ => return None,
        })
    }
}

/// Some servers send a fraction of a second.
fn retry_after(headers: &HeaderMap) -> Option<Millis> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    wait.as_millis().try_into().ok()
}

impl CallRequests {
    pub fn summary(&self) -> RequestSummary {
        self.lock().clone()
    }

    pub(super) fn begin(&self) {
        self.lock().unanswered += 1;
    }

    pub(super) fn end(&self, result: Result<&Response<Incoming>, &RequestError>) {
        let (failure, is_unanswered) = match result {
            Ok(response) => {
                let status = response.status().as_u16();
                // A gateway says so when it has lost touch with the service behind it.
                let is_from_gateway = matches!(status, 502..=504 | 520 | 524);
                (RequestFailure::of_response(status, response.headers()), is_from_gateway)
            }
            Err(RequestError::Timeout) => {
                (Some(RequestFailure::Outage { overload: Some(Overload::TimedOut), retry_after: None }), true)
            }
            Err(RequestError::Connect(_)) => (Some(RequestFailure::NETWORK), false),
            Err(RequestError::Broken { .. }) => (Some(RequestFailure::NETWORK), true),
        };
        let mut summary = self.lock();
        summary.last_failure = failure.or(summary.last_failure.take());
        summary.unanswered -= u32::from(!is_unanswered);
        summary.deserves_repeat |= matches!(result, Err(RequestError::Broken { was_reused: true, .. }));
    }

    /// The status says more than the broken body, if it was a failure too.
    pub(super) fn body_broke(&self) {
        self.lock().last_failure.get_or_insert(RequestFailure::NETWORK);
    }

    /// Returns the error that the plugin gets for the request.
    pub(super) fn lacks_token(&self, error: TokenError) -> RequestError {
        let for_plugin = RequestError::Connect(error.to_string());
        self.lock().last_failure = Some(RequestFailure::NoToken(error));
        for_plugin
    }

    pub(super) fn ask_for_repeat(&self) {
        self.lock().deserves_repeat = true;
    }

    fn lock(&self) -> MutexGuard<'_, RequestSummary> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RequestSummary {
    pub fn is_outcome_unknown(&self) -> bool {
        self.unanswered > 0
    }

    /// A plugin that traps or gives no hint after a failed request has most likely failed because of it. And no plugin
    /// can know why it has no token, or that an earlier attempt may still be running.
    pub fn explain(self, failure: &mut Failure, may_be_in_progress: bool) {
        if failure.error_type == "nixie.output-refused" {
            return;
        }
        match self.last_failure {
            Some(RequestFailure::Outage { overload, retry_after }) => {
                if failure.hint.is_none() {
                    failure.hint = Some(Class::Transient);
                    failure.retry_after = failure.retry_after.or(retry_after);
                }
                failure.overload = overload;
            }
            Some(RequestFailure::Endpoint) => failure.hint = failure.hint.or(Some(Class::Systemic)),
            Some(RequestFailure::Conflict { status }) if may_be_in_progress => {
                failure.error_type = "http.in-progress".into();
                failure.hint = Some(Class::Transient);
                failure.message =
                    format!("{status} while an earlier attempt may still be running: {}", failure.message);
            }
            Some(RequestFailure::NoToken(error)) => {
                let hint = if error.is_refusal { Class::Systemic } else { Class::Transient };
                let message = error.to_string();
                *failure = Failure { error_type: "http.oauth".into(), message, hint: Some(hint), ..Failure::default() };
            }
            Some(RequestFailure::Conflict { .. }) | None => {}
        }
    }
}
