//! Pooled connections, which are given up together when they may be dead or lead to an old address.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{ACCEPT, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper::http::Extensions;
use hyper::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{Instant, timeout_at};

use super::connector::{Connector, HasAnswered};
use super::request_body::DrainingBody;
use crate::plugin::state::HTTP_BUFFER_BYTES;

/// A name is looked up only for a new connection, so this bounds how long calls go to its old address.
const MAX_AGE: Duration = Duration::from_secs(60);
/// Gateways and NATs forget an idle connection after a minute or more, and may not say so.
const MAX_IDLE: Duration = Duration::from_secs(30);
/// While every request fails, the connections are replaced this often.
const MAX_AGE_WHILE_FAILING: Duration = Duration::from_secs(1);
const MAX_RESPONSE_HEADERS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// Nothing was sent.
    #[error("{0}")]
    Connect(String),
    #[error("{cause}")]
    Broken { cause: String, was_reused: bool },
    #[error("it does not answer in time")]
    Timeout,
}

pub struct ConnectionPool {
    connector: Connector,
    state: Mutex<State>,
}

struct State {
    client: Arc<Client<Connector, DrainingBody>>,
    created_at: Instant,
    /// When the service last gave an answer that is no sign of an outage.
    worked_at: Instant,
}

impl RequestError {
    /// The name is a span's `error.type`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Connect(_) => "connect",
            Self::Broken { .. } => "connection",
            Self::Timeout => "timeout",
        }
    }
}

impl ConnectionPool {
    pub fn new(connector: Connector) -> Self {
        let now = Instant::now();
        Self { state: Mutex::new(State { client: client(&connector), created_at: now, worked_at: now }), connector }
    }

    pub async fn send(
        &self,
        mut request: Request<DrainingBody>,
        deadline: Instant,
    ) -> Result<Response<Incoming>, RequestError> {
        let proxy_authorization = self.connector.proxy_authorization(request.uri());
        let headers = request.headers_mut();
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(concat!("nixie/", env!("CARGO_PKG_VERSION"))));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        headers.extend(proxy_authorization.map(|value| (PROXY_AUTHORIZATION, value)));

        let client = self.current_client();
        let connection = capture_connection(&mut request);
        let result = match timeout_at(deadline, client.request(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => {
                let is_connect = error.is_connect();
                let cause = anyhow::Error::new(error).root_cause().to_string();
                let was_reused = was_reused(&connection);
                Err(if is_connect { RequestError::Connect(cause) } else { RequestError::Broken { cause, was_reused } })
            }
            Err(_) => Err(RequestError::Timeout),
        };
        if let Some(has_answered) = result.as_ref().ok().and_then(|it| it.extensions().get::<HasAnswered>()) {
            has_answered.0.store(true, Relaxed);
        }

        let mut state = self.lock();
        let now = Instant::now();
        // An old address may also answer that it has no such service, or that it has moved.
        if result.as_ref().is_ok_and(|it| matches!(it.status().as_u16(), 200..=299 | 400 | 409 | 422 | 429)) {
            state.worked_at = now;
        } else if Arc::ptr_eq(&client, &state.client) {
            let keeps_failing = now - state.worked_at.max(state.created_at) >= MAX_AGE_WHILE_FAILING;
            // Whatever has cut one connection has most likely cut the idle ones too.
            if keeps_failing || (result.is_err() && was_reused(&connection)) {
                self.replace_client(&mut state);
            }
        }
        result
    }

    fn current_client(&self) -> Arc<Client<Connector, DrainingBody>> {
        let mut state = self.lock();
        if state.created_at.elapsed() >= MAX_AGE {
            self.replace_client(&mut state);
        }
        state.client.clone()
    }

    /// The old connections close once the requests that are on them have ended.
    fn replace_client(&self, state: &mut State) {
        state.client = client(&self.connector);
        state.created_at = Instant::now();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It writes header names and reads responses as curl does, since servers are tested with that.
fn client(connector: &Connector) -> Arc<Client<Connector, DrainingBody>> {
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(MAX_IDLE)
        .http1_max_buf_size(HTTP_BUFFER_BYTES)
        .http1_max_headers(MAX_RESPONSE_HEADERS)
        .http1_title_case_headers(true)
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .http1_ignore_invalid_headers_in_responses(true)
        .build(connector.clone());
    Arc::new(client)
}

fn was_reused(connection: &CaptureConnection) -> bool {
    let mut extras = Extensions::new();
    if let Some(connected) = &*connection.connection_metadata() {
        connected.get_extras(&mut extras);
    }
    extras.get::<HasAnswered>().is_some_and(|has_answered| has_answered.0.load(Relaxed))
}
