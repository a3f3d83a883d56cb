//! One cached OAuth token for all of a plugin's instances.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http_body_util::{BodyExt, Full, Limited};
use hyper::Uri;
use hyper::header::HeaderValue;
use tokio::time::{Instant, timeout_at};

use super::connector::Connector;
use super::pool::ConnectionPool;
use super::request_body::DrainingBody;
use crate::config::{HttpOrigin, OAuth};
use crate::oauth::{AccessToken, ClientCredentials, MAX_RESPONSE_BYTES, REQUEST_TIMEOUT, TokenError};
use crate::plugin::log::PluginLog;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A service that answers 401 to every token must not make nixie ask for one with each call.
const MIN_TIME_BETWEEN_DISCARDS: Duration = Duration::from_secs(5);

pub struct Token {
    pub text: Bytes,
    pub header: HeaderValue,
    renew_at: Instant,
    expires_at: Instant,
}

type TokenResult = Result<Arc<Token>, TokenError>;

pub struct TokenCache {
    pub credentials: ClientCredentials,
    /// Only this origin gets the token.
    origin: Option<HttpOrigin>,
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

impl TokenCache {
    pub fn new(oauth: &OAuth, connector: Connector, log: &Arc<PluginLog>) -> Result<Arc<Self>> {
        let pool = ConnectionPool::new(connector);
        Ok(Arc::new(Self {
            credentials: oauth.credentials()?,
            origin: oauth.origin.clone(),
            pool,
            log: log.clone(),
            state: Mutex::default(),
        }))
    }

    pub fn is_for(&self, uri: &Uri) -> bool {
        HttpOrigin::of(uri) == self.origin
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
                let stopped = self.credentials.timed_out();
                state.request = Some(task.map(|ended| ended.unwrap_or(Err(stopped))).boxed().shared());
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
        let credentials = &self.credentials;
        let body = |form| DrainingBody::new(Full::new(form).map_err(|never| match never {}).boxed_unsync());
        let response = self.pool.send(credentials.request().map(body), deadline).await;
        let (head, body) = response.map_err(|error| credentials.unreachable(error))?.into_parts();
        let body = timeout_at(deadline, Limited::new(body, MAX_RESPONSE_BYTES).collect()).await;
        let body = body.map_err(|_| credentials.timed_out())?.map_err(|error| credentials.unreachable(error))?;
        let AccessToken { text, lifetime } = credentials.read_answer(head.status, &body.to_bytes())?;
        let mut header = HeaderValue::try_from(format!("Bearer {text}")).expect("a token is printable");
        header.set_sensitive(true);
        Ok(Token { text: text.into(), header, renew_at: asked_at + lifetime * 4 / 5, expires_at: asked_at + lifetime })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
