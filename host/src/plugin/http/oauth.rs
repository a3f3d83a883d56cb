//! OAuth's client credentials grant (RFC 6749, section 4.4), with one cached token for all of a plugin's instances.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::connector::Connector;
use super::pool::ConnectionPool;
use super::request_body::DrainingBody;
use crate::config::{ClientAuth, HttpOrigin, OAuth};
use crate::plugin::log::PluginLog;
use crate::plugin::outcome::cap;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 64 * 1024;
const MAX_CAUSE_BYTES: usize = 300;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A token whose answer gives no lifetime is renewed as if it had this one.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
/// A service that answers 401 to every token must not make nixie ask for one with each call.
const MIN_TIME_BETWEEN_DISCARDS: Duration = Duration::from_secs(5);
const UNAVAILABLE_FIX: &str = "check `oauth.token_url`, and that the server runs";

#[derive(Debug, Clone, thiserror::Error)]
#[error("{problem}; {fix}")]
pub struct TokenError {
    /// Asking again will not help until somebody changes the credentials or the config.
    pub is_refusal: bool,
    pub problem: String,
    pub fix: &'static str,
}

pub struct Token {
    pub text: Bytes,
    pub header: HeaderValue,
    renew_at: Instant,
    expires_at: Instant,
}

type TokenResult = Result<Arc<Token>, TokenError>;

pub struct TokenCache {
    oauth: OAuth,
    secret: String,
    pool: ConnectionPool,
    log: Arc<PluginLog>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    /// This is the request in flight, or the last one, whose error stands until the next may start.
    request: Option<Shared<BoxFuture<'static, TokenResult>>>,
    is_requesting: bool,
    failed_at: Option<Instant>,
    discarded_at: Option<Instant>,
}

impl TokenError {
    pub(super) fn timed_out() -> Self {
        Self::unavailable("does not answer in time")
    }

    fn unavailable(problem: impl std::fmt::Display) -> Self {
        Self { is_refusal: false, problem: format!("the token endpoint {problem}"), fix: UNAVAILABLE_FIX }
    }
}

impl TokenCache {
    pub fn new(oauth: &OAuth, connector: Connector, log: &Arc<PluginLog>) -> Result<Arc<Self>> {
        let pool = ConnectionPool::new(connector);
        Ok(Arc::new(Self {
            oauth: oauth.clone(),
            secret: oauth.secret()?,
            pool,
            log: log.clone(),
            state: Mutex::default(),
        }))
    }

    pub fn is_for(&self, uri: &Uri) -> bool {
        HttpOrigin::of(uri) == self.oauth.origin
    }

    /// A token that is due for renewal still serves while the next one is asked for.
    pub async fn get(self: &Arc<Self>) -> TokenResult {
        let request = {
            let mut state = self.lock();
            let now = Instant::now();
            let token = state.token.clone().filter(|token| now < token.expires_at);
            let may_ask = !state.is_requesting && state.failed_at.is_none_or(|at| now - at >= RETRY_AFTER);
            if may_ask && token.as_ref().is_none_or(|token| now >= token.renew_at) {
                // It is a task, so that it goes on when the call that began it times out.
                let task = tokio::spawn(self.clone().renew());
                state.request =
                    Some(task.map(|ended| ended.unwrap_or_else(|_| Err(TokenError::timed_out()))).boxed().shared());
                state.is_requesting = true;
            }
            match token {
                Some(token) => return Ok(token),
                None => state.request.clone().expect("one has begun, now or before"),
            }
        };
        request.await
    }

    /// The service has answered 401 to this token. Returns whether the next request gets another.
    pub fn discard(&self, refused: &Arc<Token>) -> bool {
        let mut state = self.lock();
        if !state.token.as_ref().is_some_and(|token| Arc::ptr_eq(token, refused)) {
            return true;
        }
        let may_discard = state.discarded_at.is_none_or(|at| at.elapsed() >= MIN_TIME_BETWEEN_DISCARDS);
        if may_discard {
            state.token = None;
            state.discarded_at = Some(Instant::now());
        }
        may_discard
    }

    /// Asks for a token, and neither keeps nor logs the result.
    pub async fn check(&self) -> Result<(), TokenError> {
        self.ask().await.map(drop)
    }

    async fn renew(self: Arc<Self>) -> TokenResult {
        let result = self.ask().await.map(Arc::new);
        let mut state = self.lock();
        let has_failed_before = state.failed_at.is_some();
        state.is_requesting = false;
        state.failed_at = result.is_err().then(Instant::now);
        let PluginLog { route, plugin, .. } = &*self.log;
        match &result {
            Ok(token) => state.token = Some(token.clone()),
            Err(_) if has_failed_before => {}
            Err(error) => tracing::warn!(route, plugin, cause = error.problem, mend = error.fix, "no OAuth token"),
        }
        result
    }

    async fn ask(&self) -> Result<Token, TokenError> {
        let asked_at = Instant::now();
        let deadline = asked_at + REQUEST_TIMEOUT;
        let unreachable =
            |cause: &dyn std::fmt::Display| TokenError::unavailable(format_args!("cannot be reached: {cause}"));
        let response = self.pool.send(self.request(), deadline).await.map_err(|error| unreachable(&error))?;
        let status = response.status();
        let body = timeout_at(deadline, Limited::new(response.into_body(), MAX_RESPONSE_BYTES).collect()).await;
        let body = body.map_err(|_| TokenError::timed_out())?.map_err(|error| unreachable(&error))?.to_bytes();
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !status.is_success() {
            return Err(self.error_of(status, &answer));
        }

        let text = answer["access_token"].as_str().unwrap_or_default();
        let header = HeaderValue::try_from(format!("Bearer {text}")).ok().filter(|_| !text.is_empty());
        let mut header = header.ok_or_else(|| TokenError::unavailable("answers with no `access_token`"))?;
        header.set_sensitive(true);
        // Some servers write the number as text.
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|it| !it.is_zero());
        let lifetime = lifetime.unwrap_or(ASSUMED_LIFETIME).min(MAX_LIFETIME);
        Ok(Token {
            text: text.to_owned().into(),
            header,
            renew_at: asked_at + lifetime * 4 / 5,
            expires_at: asked_at + lifetime,
        })
    }

    fn request(&self) -> Request<DrainingBody> {
        let OAuth { token_url, client_id, client_auth, scope, parameters, .. } = &self.oauth;
        let mut request = Request::post(token_url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .header(CONNECTION, "close");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(scope.iter().map(|scope| ("scope", scope))).extend_pairs(parameters);
        match client_auth {
            ClientAuth::Basic => request = request.header(AUTHORIZATION, format!("Basic {}", self.basic_credentials())),
            ClientAuth::Body => _ = form.append_pair("client_id", client_id).append_pair("client_secret", &self.secret),
        }
        let body = Full::new(Bytes::from(form.finish())).map_err(|never| match never {}).boxed_unsync();
        request.body(DrainingBody::new(body)).expect("the config's check has parsed the URL")
    }

    fn basic_credentials(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", form_encoded(&self.oauth.client_id), form_encoded(&self.secret)))
    }

    fn error_of(&self, status: StatusCode, answer: &Value) -> TokenError {
        let told = Vec::from_iter(["error", "error_description"].into_iter().filter_map(|name| answer[name].as_str()));
        // The server may quote what it was sent.
        let spellings = [self.basic_credentials(), form_encoded(&self.secret), self.secret.clone()];
        let told = cap(spellings.iter().fold(told.join(": "), |told, it| told.replace(it, "…")), MAX_CAUSE_BYTES);
        let answer = format!("{} {told}", status.as_u16());
        let answer = answer.trim_end();
        match status.as_u16() {
            400 | 401 | 403 => TokenError {
                is_refusal: true,
                problem: format!("the token endpoint refuses the credentials ({answer})"),
                fix: "correct `client_id`, the secret or `scope` under `oauth`, or try the other `client_auth`",
            },
            408 | 429 | 500.. => TokenError::unavailable(format_args!("answers {answer}")),
            _ => TokenError { is_refusal: true, ..TokenError::unavailable(format_args!("answers {answer}")) },
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
