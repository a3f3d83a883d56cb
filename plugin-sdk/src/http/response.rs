use std::time::Duration;

use crate::surrogates::Repaired;
use crate::{Class, Failure, platform};

/// How much of an error's body becomes the failure's message.
const MESSAGE_BYTES: usize = 512;

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
    repaired: Repaired,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), repaired: Repaired::default() }
    }

    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let (_, value) = self.headers.iter().find(|(candidate, _)| candidate.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    /// The body as JSON. An unreadable answer is the service's fault, so it is `transient`.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, Failure> {
        let body = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        let parsed = serde_json::from_slice(body).or_else(|error| self.repaired.parse(body, error));
        parsed.map_err(|error| Failure::transient("http.body", error))
    }

    /// Turns any status but 2xx into a failure of type `http.STATUS`.
    pub fn error_for_status(self) -> Result<Self, Failure> {
        let hint = match self.status {
            200..=299 => return Ok(self),
            // These are about the credentials, the method or the protocol, which all records share.
            401 | 403 | 405..=407 | 411 | 415 | 417 | 421 | 426 | 428 => Class::Systemic,
            408 | 425 | 429 => Class::Transient,
            // The service itself says that a later attempt may succeed.
            409 | 413 | 423 if self.header("retry-after").is_some() => Class::Transient,
            400..=499 => Class::Rejected,
            // Redirects are not followed: the service has moved, for every record.
            300..=399 => Class::Systemic,
            _ => Class::Transient,
        };
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(MESSAGE_BYTES)]);
        let mut failure = Failure::new(format!("http.{}", self.status), start.trim()).with_hint(hint);
        failure.retry_after = self.retry_after();
        Err(failure)
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = str::from_utf8(self.header("retry-after")?).ok()?.trim();
        match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(platform::now()).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_status_has_its_hint() {
        let hint = |status| Response::new(status, "").error_for_status().err().and_then(|failure| failure.hint);
        assert_eq!([200, 204].map(hint), [None; 2]);
        assert_eq!([408, 425, 429, 500, 503].map(hint), [Some(Class::Transient); 5]);
        assert_eq!([302, 401, 403, 405, 407, 415, 421, 426].map(hint), [Some(Class::Systemic); 8]);
        assert_eq!([400, 404, 409, 422].map(hint), [Some(Class::Rejected); 4]);
        let busy = Response::new(409, "").with_header("Retry-After", "1");
        assert_eq!(busy.error_for_status().unwrap_err().hint, Some(Class::Transient));
    }

    #[test]
    fn half_an_emoji_in_a_response_is_no_failure() {
        assert_eq!(Response::new(200, r#""a\ud83d""#).json::<String>().unwrap(), "a\u{fffd}");
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |text| Response::new(429, "").with_header("Retry-After", text).retry_after();
        assert_eq!(wait("120"), Some(Duration::from_secs(120)));
        assert_eq!([wait("1.5"), wait("-1")], [Some(Duration::from_millis(1500)), None]);
        assert!(wait("Fri, 01 Jan 2100 00:00:00 GMT") > Some(Duration::from_secs(86_400)));
        assert_eq!(wait("Thu, 01 Jan 2015 00:00:00 GMT"), None);
        assert_eq!(wait("soon"), None);
    }
}
