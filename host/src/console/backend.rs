//! What the requests share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use hyper::StatusCode;
use hyper::http::request::Parts;
use tokio::sync::{Mutex, Semaphore};

use super::batches::BatchRegistry;
use super::error::ApiError;
use super::idle_cache::IdleCache;
use super::overview::RouteMonitors;
use super::refreshed::Refreshed;
use super::{Console, RouteHandle};
use crate::clock::now;
use crate::dlt::{DltContext, Scanner};
use crate::record::Millis;
use crate::telemetry::Telemetry;

/// A reading is reused for this long, so that many viewers cost Kafka no more than one.
pub const FRESH_FOR: Duration = Duration::from_secs(1);
/// This is how long Kafka has to answer, before a request says that it does not.
pub const PATIENCE: Duration = Duration::from_secs(3);
const CONTROL_TOPIC_INTERVAL: Duration = Duration::from_secs(2);
const MAX_RETRY_REQUESTS: usize = 4;

pub struct Backend {
    pub(super) dlt: DltContext,
    /// With no config there are no routes.
    pub(super) routes: BTreeMap<String, RouteHandle>,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) scanner: IdleCache<Scanner>,
    pub(super) monitors: IdleCache<Arc<RouteMonitors>>,
    pub(super) batches: BatchRegistry,
    /// A dry run holds this lock, since it has all its dead letters in memory.
    pub(super) dry_run_lock: Arc<Mutex<()>>,
    /// Each request about waiting records loads their index.
    pub(super) retry_permits: Arc<Semaphore>,
    /// The state is when Kafka last answered, and so is the reading.
    ping: Refreshed<Millis, Result<Millis, Millis>>,
}

/// This extracts the backend, and refuses a request that comes before Kafka has been reached.
pub struct Ready(pub Arc<Backend>);

/// This also refuses a request while Kafka does not answer, since it would wait for long or tell old news.
pub struct Connected(pub Arc<Backend>);

impl Backend {
    pub fn new(dlt: DltContext, routes: Vec<RouteHandle>, telemetry: &Arc<Telemetry>) -> Self {
        Self {
            dlt,
            routes: routes.into_iter().map(|route_handle| (route_handle.route.name.clone(), route_handle)).collect(),
            telemetry: telemetry.clone(),
            scanner: IdleCache::new(),
            monitors: IdleCache::new(),
            batches: BatchRegistry::default(),
            dry_run_lock: Arc::default(),
            retry_permits: Arc::new(Semaphore::new(MAX_RETRY_REQUESTS)),
            ping: Refreshed::new(now()),
        }
    }

    pub(super) fn route_handle(&self, route: &str) -> Result<&RouteHandle, ApiError> {
        let known = || Vec::from_iter(self.routes.keys().map(|name| format!("`{name}`"))).join(", ");
        let unknown = || match self.routes.is_empty() {
            true => ApiError::unknown("this console shows one topic, and no routes; start it with a config"),
            false => ApiError::unknown(format_args!("there is no route `{route}`; name one of {}", known())),
        };
        self.routes.get(route).ok_or_else(unknown)
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Scanner) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.scanner.with(|| Scanner::with_cache(&self.dlt), work).await
    }

    /// The error has the words for it, and when Kafka last answered.
    pub(super) async fn ping(&self) -> Result<(), (String, Millis)> {
        let dlt = self.dlt.clone();
        self.ping.refresh(FRESH_FOR, move |answered_at| {
            let answers = dlt.cluster.answers(dlt.topics.letter_topics().next().unwrap_or_default());
            *answered_at = if answers { now() } else { *answered_at };
            if answers { Ok(*answered_at) } else { Err(*answered_at) }
        });
        let answered_at = match self.ping.current(PATIENCE).await.as_deref() {
            Some(Ok(_)) => return Ok(()),
            _ => self.ping.last(Duration::MAX).map_or_else(now, |last| last.unwrap_or_else(|at| at)),
        };
        let brokers = self.dlt.cluster.settings().brokers();
        Err((
            format!("Kafka does not answer at {brokers}; check that the brokers run, and can be reached"),
            answered_at,
        ))
    }

    /// The console may start before the first instance, which creates them.
    pub(super) fn await_control_topics(self: &Arc<Self>) {
        let (backend, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let _ = std::thread::Builder::new().name("console".into()).spawn(move || {
            let _runtime = runtime.enter();
            while backend.routes.values().any(RouteHandle::lacks_control_topic) {
                std::thread::sleep(CONTROL_TOPIC_INTERVAL);
                // The Overview tells what is wrong with Kafka.
                let _ = RouteHandle::find_control_topics(&backend.dlt.cluster, backend.routes.values());
            }
        });
    }
}

impl FromRequestParts<Arc<Console>> for Ready {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, console: &Arc<Console>) -> Result<Self, ApiError> {
        let starting = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "nixie is starting; try again shortly");
        console.backend.get().cloned().map(Self).ok_or_else(starting)
    }
}

impl FromRequestParts<Arc<Console>> for Connected {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, ApiError> {
        let Ready(backend) = Ready::from_request_parts(parts, console).await?;
        backend.ping().await.map_err(|(problem, _)| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, problem))?;
        Ok(Self(backend))
    }
}
