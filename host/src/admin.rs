//! The admin listener: `/metrics`, `/healthz` and `/readyz`, and the console behind them.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tower_service::Service;

use crate::config::Listen;
use crate::console::Console;
use crate::telemetry::{Health, Phase, Telemetry};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);
const MAX_CONNECTIONS: usize = 256;
/// A client has this long to send a request's head.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection serves one request, and a dry run may take minutes.
const MAX_LIFETIME: Duration = Duration::from_secs(600);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Another instance on this machine may have the default address. One that the user named must be free.
pub async fn bind(listen: Option<Listen>) -> Result<Option<TcpListener>> {
    let address = match listen {
        Some(Listen::Off) => return Ok(None),
        Some(Listen::At(address)) => address,
        None => DEFAULT_ADDRESS,
    };
    match TcpListener::bind(address).await {
        Ok(listener) => Ok(Some(listener)),
        Err(error) if listen.is_some() => bail!("cannot listen on {address}: {error}; change `admin.listen`"),
        Err(error) => {
            let fix = "give this instance its own `admin.listen`";
            tracing::warn!(%address, cause = error.to_string(), mend = fix, "metrics, health and the console are not served");
            Ok(None)
        }
    }
}

pub async fn serve(listener: TcpListener, telemetry: Arc<Telemetry>, console: Arc<Console>) {
    let probe = |why_not: fn(&Health, Instant) -> Option<String>| {
        get(async move |State(telemetry): State<Arc<Telemetry>>| match why_not(&telemetry.health, Instant::now()) {
            Some(fault) => (StatusCode::SERVICE_UNAVAILABLE, fault + "\n"),
            None => (StatusCode::OK, "ok\n".into()),
        })
    };
    let router = Router::new()
        .route("/healthz", probe(why_unhealthy))
        .route("/readyz", probe(why_not_ready))
        .route("/metrics", get(metrics))
        .with_state(telemetry)
        .fallback_service(console.router());
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        // It fails while the process is out of file descriptors.
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let router = router.clone();
        let service = service_fn(move |request| router.clone().call(request));
        let mut http = http1::Builder::new();
        http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(HEADER_READ_TIMEOUT);
        connections.spawn(timeout(MAX_LIFETIME, http.serve_connection(TokioIo::new(stream), service)));
    }
}

async fn metrics(State(telemetry): State<Arc<Telemetry>>) -> Response {
    match spawn_blocking(move || telemetry.metrics.scrape()).await.map_err(Into::into).flatten() {
        Ok(text) => ([(CONTENT_TYPE, METRICS_CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}; report this as a bug\n")).into_response(),
    }
}

fn why_unhealthy(health: &Health, now: Instant) -> Option<String> {
    let stalled = health.stalled(now);
    (!stalled.is_empty()).then(|| format!("stalled: {}; restart the process", stalled.join(", ")))
}

fn why_not_ready(health: &Health, now: Instant) -> Option<String> {
    match health.phase() {
        Phase::Starting => Some("starting".into()),
        Phase::Running => why_unhealthy(health, now),
        Phase::Stopping => Some("stopping".into()),
    }
}

#[test]
fn a_loop_that_stops_going_round_fails_both_probes() {
    let health = Health::default();
    let now = Instant::now();
    let _heartbeat = health.watch("the task of route `a`".into());
    assert_eq!((why_unhealthy(&health, now), why_not_ready(&health, now)), (None, Some("starting".into())));
    health.enter(Phase::Running);
    assert_eq!(why_not_ready(&health, now + Duration::from_secs(30)), None);
    let later = now + Duration::from_secs(3600);
    assert_eq!(why_unhealthy(&health, later).unwrap(), "stalled: the task of route `a`; restart the process");
    assert_eq!(why_not_ready(&health, later), why_unhealthy(&health, later));
}
