//! `wasi:http`: one pooled client for each plugin, to its allowed origins only. It follows no redirect.

mod connector;
mod failure;
mod pool;
mod request_body;
pub mod request_head;
mod response_body;
mod tls;
mod token_cache;
mod token_mask;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION};
use hyper::{Method, Request, Response, StatusCode};
use tokio::time::{Instant, timeout_at};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

pub use failure::{CallRequests, RequestSummary};

use super::log::PluginLog;
use super::state::{CallState, HTTP_BUFFER_BYTES};
use crate::config::{HttpOrigin, PluginConfig};
use crate::oauth::TokenError;
use connector::Connector;
use pool::{ConnectionPool, RequestError};
use request_body::DrainingBody;
use response_body::ResponseBody;
use token_cache::TokenCache;
use token_mask::mask_response;

/// A request times out this long before its call does, so that the plugin can say what happened.
const MAX_TIMEOUT_MARGIN: Duration = Duration::from_millis(200);

/// Whether a request to an origin that is not allowed is logged.
#[derive(Clone, Copy, PartialEq)]
pub enum DeniedHttp {
    /// The denial means that a grant is missing, so the log says which.
    Logged,
    Silent,
}

pub struct HttpClient {
    allowed: Vec<HttpOrigin>,
    pool: ConnectionPool,
    tokens: Option<Arc<TokenCache>>,
}

impl HttpClient {
    /// Reads the certificates and secrets from their files. Returns `None` for a plugin with no allowed origin.
    pub fn new(config: &PluginConfig, log: &Arc<PluginLog>) -> Result<Option<Arc<Self>>> {
        if config.allow_http.is_empty() {
            return Ok(None);
        }
        let connector = Connector::new(config)?;
        let tokens = config.oauth.as_ref().map(|oauth| TokenCache::new(oauth, connector.clone(), log)).transpose()?;
        Ok(Some(Arc::new(Self { allowed: config.allow_http.clone(), pool: ConnectionPool::new(connector), tokens })))
    }

    /// Tries the OAuth credentials, if the plugin's table has some.
    pub async fn check_sign_in(&self) -> Result<(), TokenError> {
        let Some(tokens) = &self.tokens else { return Ok(()) };
        tokens.check().await
    }

    /// Also returns the token that the request had, if the response may quote it.
    async fn send(
        &self,
        mut request: Request<DrainingBody>,
        deadline: Instant,
        requests: &CallRequests,
    ) -> Result<(Response<Incoming>, Option<Bytes>), RequestError> {
        let is_echoed = request.method() == Method::TRACE;
        let mut signed_with = None;
        if let Some(tokens) = self.tokens.as_ref().filter(|tokens| tokens.is_for(request.uri())) {
            let token =
                timeout_at(deadline, tokens.get()).await.unwrap_or_else(|_| Err(tokens.credentials.timed_out()));
            let token = token.map_err(|error| requests.lacks_token(error))?;
            request.headers_mut().insert(AUTHORIZATION, token.header.clone());
            signed_with = Some((tokens, token));
        }
        requests.begin();
        let response = self.pool.send(request, deadline).await;
        requests.end(response.as_ref());
        let response = response?;
        let Some((tokens, token)) = signed_with else { return Ok((response, None)) };
        if response.status() == StatusCode::UNAUTHORIZED && tokens.discard(&token) {
            requests.ask_for_repeat();
        }
        let may_quote = is_echoed || !response.status().is_success();
        Ok((response, may_quote.then(|| token.text.clone())))
    }
}

type Done = Box<dyn Future<Output = Result<(), Error>> + Send>;

impl WasiHttpHooks for CallState {
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        HTTP_BUFFER_BYTES
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Done,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Done), Error>> + Send> {
        let origin = HttpOrigin::of(request.uri());
        let mut request = request.map(DrainingBody::new);
        let is_allowed =
            |client: &Arc<HttpClient>| origin.as_ref().is_some_and(|origin| client.allowed.contains(origin));
        let Some(client) = self.grants.http.clone().filter(is_allowed) else {
            self.log_denial(origin.as_ref());
            self.grants.offline_requests.fetch_add(self.grants.http.is_none().into(), Relaxed);
            return Box::new(async { Err(Error::HttpRequestDenied) });
        };
        let tracer = &self.grants.telemetry.tracer;
        let end_span = self.record.as_ref().map(|record| tracer.begin_request(record, &mut request));

        let ours = self.deadline + self.call_timer.queued() - (self.grants.timeout / 10).min(MAX_TIMEOUT_MARGIN);
        let theirs = options.and_then(|options| Instant::now().checked_add(options.first_byte_timeout?));
        let plugin_decodes = request.headers().contains_key(ACCEPT_ENCODING);
        let requests = self.requests.get_or_insert_default().clone();
        Box::new(async move {
            let response = client.send(request, theirs.map_or(ours, |theirs| theirs.min(ours)), &requests).await;
            if let Some(end_span) = end_span {
                end_span(response.as_ref().map(|(response, _)| response.status().as_u16()).map_err(RequestError::name));
            }
            let (response, quoted_token) = response?;
            let response = ResponseBody::wrap(response, ours, !plugin_decodes, requests);
            let response = match quoted_token {
                Some(token) => mask_response(response, token).map(BodyExt::boxed_unsync),
                None => response.map(BodyExt::boxed_unsync),
            };
            Ok((response, Box::new(async { Ok(()) }) as Done))
        })
    }
}

impl CallState {
    fn log_denial(&self, origin: Option<&HttpOrigin>) {
        let PluginLog { route, plugin, throttle } = &*self.grants.log;
        if self.grants.denied_http == DeniedHttp::Logged
            && let Some(admitted) = throttle.admit()
        {
            let origin = origin.map(HttpOrigin::as_str);
            let fix = "name the origin in `allow_http`; a shadow, `try` and `backtest` also need --allow-http";
            tracing::warn!(route, plugin, origin, mend = fix, suppressed = admitted.suppressed, "HTTP call denied");
        }
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Timeout => Self::HttpResponseTimeout,
            other => Self::InternalError(Some(other.to_string())),
        }
    }
}
