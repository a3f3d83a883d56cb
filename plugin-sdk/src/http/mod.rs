//! HTTP calls whose failures carry the right hint, so that an outage is never blamed on records.
//!
//! ```
//! use nixie_sdk::prelude::*;
//!
//! fn process(message: &Message) -> Result<(), Failure> {
//!     http::post("http://127.0.0.1:8080/loans").body(message.text()?).send()?.error_for_status()?;
//!     Ok(())
//! }
//!
//! nixie_sdk::testing::serve(|_| Ok(http::Response::new(503, "busy")));
//! assert_eq!(process(&Message::fake("a loan")).unwrap_err().hint, Some(Class::Transient));
//! ```

mod response;

pub use response::Response;

use crate::{Failure, platform};

/// Only the start of such a response is of use, but reading an ordinary one whole keeps its connection.
const STATUS_ONLY_BYTES: usize = 256 * 1024;

pub fn get(url: impl Into<String>) -> Request {
    Request::new("GET", url)
}

pub fn post(url: impl Into<String>) -> Request {
    Request::new("POST", url)
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "a request does nothing until it is sent"]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
    pub(crate) response_limit: usize,
    pub(crate) needs_body: bool,
}

impl Request {
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        Self {
            method: method.into(),
            url: url.into(),
            headers: Vec::new(),
            body: Vec::new(),
            response_limit: usize::MAX,
            needs_body: true,
        }
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body, and its `Content-Type` unless the request has one.
    pub fn json(self, body: &impl serde::Serialize) -> Result<Self, Failure> {
        let has_type = self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let typed = if has_type { self } else { self.header("content-type", "application/json") };
        Ok(typed.body(crate::to_json(body)?))
    }

    /// Keeps only the first `bytes` of the response's body. By default the memory limit is the bound.
    pub fn read_at_most(self, bytes: usize) -> Self {
        Self { response_limit: bytes, ..self }
    }

    /// The status alone decides, so a 2xx is a success even if its body is cut short or too slow.
    pub fn status_only(self) -> Self {
        Self { needs_body: false, ..self.read_at_most(STATUS_ONLY_BYTES) }
    }

    /// Any status is a response; see [`Response::error_for_status`].
    pub fn send(&self) -> Result<Response, Failure> {
        Ok(platform::send(self)?)
    }
}

/// Why a request got no response.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// `http.connect`, transient: no connection, or a broken one.
    Connect(String),
    /// `http.timeout`, transient.
    Timeout,
    /// `http.denied`, systemic: the origin is not in `allow_http`.
    Denied,
    /// `http.invalid`, a defect: HTTP cannot express the request.
    Invalid(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Connect(cause) => Self::transient("http.connect", cause),
            Error::Timeout => Self::transient("http.timeout", "the service did not answer in time"),
            Error::Denied => Self::systemic("http.denied", "the origin is not in this plugin's `allow_http`"),
            Error::Invalid(cause) => Self::defect("http.invalid", cause),
        }
    }
}
