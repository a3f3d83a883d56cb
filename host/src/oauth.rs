//! OAuth's client credentials grant (RFC 6749, section 4.4): the request, and what its answer means. No I/O.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE};
use hyper::{Request, StatusCode, Uri};
use serde_json::Value;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_RESPONSE_BYTES: usize = 64 * 1024;
const MAX_CAUSE_BYTES: usize = 300;
/// A token whose answer gives no lifetime is renewed as if it had this one.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);

// Not `Debug`: it holds a secret.
pub struct ClientCredentials {
    pub token_url: Uri,
    pub client_id: String,
    pub secret: String,
    pub sent_as: SentAs,
    /// These are further fields of the request, such as `scope`.
    pub parameters: BTreeMap<String, String>,
    /// Each fix names the keys from which these credentials came.
    pub unavailable_fix: &'static str,
    pub refused_fix: &'static str,
}

#[derive(Clone, Copy)]
pub enum SentAs {
    Basic,
    /// Kafka's clients leave out the form encoding that the RFC asks for.
    UnencodedBasic,
    Body,
}

pub struct AccessToken {
    pub text: String,
    pub lifetime: Duration,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{problem}; {fix}")]
pub struct TokenError {
    /// Asking again will not help until somebody changes the credentials or the config.
    pub is_refusal: bool,
    pub problem: String,
    pub fix: &'static str,
}

impl ClientCredentials {
    pub fn request(&self) -> Request<Bytes> {
        let mut request = Request::post(&self.token_url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .header(CONNECTION, "close");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(&self.parameters);
        if let SentAs::Body = self.sent_as {
            form.append_pair("client_id", &self.client_id).append_pair("client_secret", &self.secret);
        } else {
            request = request.header(AUTHORIZATION, format!("Basic {}", self.basic()));
        }
        request.body(form.finish().into()).expect("the URL is parsed, and base64 is a valid header")
    }

    pub fn read_answer(&self, status: StatusCode, body: &[u8]) -> Result<AccessToken, TokenError> {
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        if !status.is_success() {
            return Err(self.error_of(status, &answer));
        }
        let is_token = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        let text = answer["access_token"].as_str().filter(is_token);
        let text = text.ok_or_else(|| self.unavailable("answers with no `access_token`"))?.into();
        // Some servers write the number as text.
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|it| !it.is_zero());
        Ok(AccessToken { text, lifetime: lifetime.unwrap_or(ASSUMED_LIFETIME).min(MAX_LIFETIME) })
    }

    pub fn timed_out(&self) -> TokenError {
        self.unavailable("does not answer in time")
    }

    pub fn unreachable(&self, cause: impl Display) -> TokenError {
        self.unavailable(format_args!("cannot be reached: {cause}"))
    }

    fn unavailable(&self, problem: impl Display) -> TokenError {
        TokenError { is_refusal: false, problem: format!("the token endpoint {problem}"), fix: self.unavailable_fix }
    }

    fn basic(&self) -> String {
        let Self { client_id, secret, .. } = self;
        BASE64_STANDARD.encode(match self.sent_as {
            SentAs::UnencodedBasic => format!("{client_id}:{secret}"),
            _ => format!("{}:{}", form_encoded(client_id), form_encoded(secret)),
        })
    }

    fn error_of(&self, status: StatusCode, answer: &Value) -> TokenError {
        let told = Vec::from_iter(["error", "error_description"].into_iter().filter_map(|name| answer[name].as_str()));
        // The server may quote what it was sent.
        let spellings = [self.basic(), form_encoded(&self.secret), self.secret.clone()];
        let told = spellings.iter().fold(told.join(": "), |told, spelling| told.replace(spelling, "…"));
        let answer = format!("{} {}", status.as_u16(), &told[..told.floor_char_boundary(MAX_CAUSE_BYTES)]);
        let answer = answer.trim_end();
        match status.as_u16() {
            400 | 401 | 403 => TokenError {
                is_refusal: true,
                problem: format!("the token endpoint refuses the credentials ({answer})"),
                fix: self.refused_fix,
            },
            408 | 429 | 500.. => self.unavailable(format_args!("answers {answer}")),
            _ => TokenError { is_refusal: true, ..self.unavailable(format_args!("answers {answer}")) },
        }
    }
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
