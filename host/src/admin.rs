//! The admin listener: `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::config::Listen;
use crate::telemetry::{Health, Phase, Telemetry};

const USUAL: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);
const MAX_CONNECTIONS: usize = 256;
/// A connection serves one request, within this time.
const PATIENCE: Duration = Duration::from_secs(10);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The usual address may be taken by another instance on this machine. One that the user named must be free.
pub async fn bind(listen: Option<Listen>) -> Result<Option<TcpListener>> {
    let address = match listen {
        Some(Listen::Off) => return Ok(None),
        Some(Listen::At(address)) => address,
        None => USUAL,
    };
    match TcpListener::bind(address).await {
        Ok(listener) => Ok(Some(listener)),
        Err(error) if listen.is_some() => bail!("cannot listen on {address}: {error}; change `admin.listen`"),
        Err(error) => {
            let mend = "give this instance its own `admin.listen`";
            tracing::warn!(%address, cause = error.to_string(), mend, "metrics and health are not served");
            Ok(None)
        }
    }
}

pub async fn serve(listener: TcpListener, telemetry: Arc<Telemetry>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        // It fails while the process is out of file descriptors.
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_AGAIN_AFTER).await;
            continue;
        };
        let telemetry = telemetry.clone();
        let service = service_fn(move |request| respond(telemetry.clone(), request));
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(timeout(PATIENCE, connection));
    }
}

async fn respond(telemetry: Arc<Telemetry>, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let verdict = |fault: Option<String>| match fault {
        Some(fault) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, fault + "\n"),
        None => reply(StatusCode::OK, TEXT, "ok\n".into()),
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".into());
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Ok(response);
    }
    Ok(match request.uri().path() {
        "/healthz" => verdict(why_unhealthy(&telemetry.health, Instant::now())),
        "/readyz" => verdict(why_not_ready(&telemetry.health, Instant::now())),
        "/metrics" => match spawn_blocking(move || telemetry.metrics.scrape()).await.map_err(Into::into).flatten() {
            Ok(text) => reply(StatusCode::OK, METRICS, text),
            Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error}; report this as a bug\n")),
        },
        _ => reply(StatusCode::NOT_FOUND, TEXT, "nixie serves /metrics, /healthz and /readyz\n".into()),
    })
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

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[test]
fn a_loop_that_stops_going_round_fails_both_probes() {
    let (health, now) = (Health::default(), Instant::now());
    let _pulse = health.watch("the task of route `a`".into());
    assert_eq!((why_unhealthy(&health, now), why_not_ready(&health, now)), (None, Some("starting".into())));
    health.enter(Phase::Running);
    assert_eq!(why_not_ready(&health, now + Duration::from_secs(30)), None);
    let later = now + Duration::from_secs(3600);
    assert_eq!(why_unhealthy(&health, later).unwrap(), "stalled: the task of route `a`; restart the process");
    assert_eq!(why_not_ready(&health, later), why_unhealthy(&health, later));
}
