//! `wasi:http`: one pooled client for each plugin, to its allowed origins only. It follows no redirect.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::{Request, Response};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::time::{Instant, timeout_at};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use super::body::DrainingBody;
use super::http_failure::HttpFailure;
use super::state::{CallState, HTTP_BUFFER_BYTES};
use crate::config::{HttpOrigin, PluginConfig};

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
    client: Client<HttpsConnector<HttpConnector>, DrainingBody>,
}

impl HttpClient {
    /// Returns `None` for a plugin with no allowed origin.
    pub fn new(config: &PluginConfig) -> Result<Option<Self>> {
        if config.allow_http.is_empty() {
            return Ok(None);
        }
        let mut roots = rustls::RootCertStore::empty();
        if let Some(path) = &config.http_ca {
            let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let fix = || format!("`http_ca` {} gives no certificate; name a PEM file", path.display());
            ensure!(roots.add_parsable_certificates(certificates.with_context(fix)?).0 > 0, fix());
        }
        if config.allow_http.iter().any(HttpOrigin::is_tls) {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            ensure!(!roots.is_empty(), "this system trusts no certificate; install ca-certificates, or set `http_ca`");
        }
        let tls = rustls::ClientConfig::builder_with_provider(Arc::clone(
            CryptoProvider::get_default().expect("`main` installs it"),
        ))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
        let mut builder = Client::builder(TokioExecutor::new());
        let client = builder.pool_timer(TokioTimer::new()).http1_max_buf_size(HTTP_BUFFER_BYTES).build(connector);
        Ok(Some(Self { allowed: config.allow_http.clone(), client }))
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
        let http_client = self
            .grants
            .http
            .as_ref()
            .filter(|http_client| origin.as_ref().is_some_and(|origin| http_client.allowed.contains(origin)));
        let Some(HttpClient { client, .. }) = http_client else {
            let log = &self.grants.log;
            if self.grants.denied_http == DeniedHttp::Logged
                && let Some(admitted) = log.throttle.admit()
            {
                let route = &log.route;
                let plugin = &log.plugin;
                let origin = origin.as_ref().map(HttpOrigin::as_str);
                let fix = "name the origin in `allow_http`; a shadow, `try` and `backtest` also need --allow-http";
                tracing::warn!(route, plugin, origin, mend = fix, suppressed = admitted.suppressed, "HTTP call denied");
            }
            return Box::new(async { Err(Error::HttpRequestDenied) });
        };
        let tracer = &self.grants.telemetry.tracer;
        let end_span = self.record.as_ref().map(|record| tracer.begin_request(record, &mut request));

        let ours = self.deadline + self.call_timer.queued() - (self.grants.timeout / 10).min(MAX_TIMEOUT_MARGIN);
        let theirs = options.and_then(|options| Instant::now().checked_add(options.first_byte_timeout?));
        let response = timeout_at(theirs.map_or(ours, |theirs| theirs.min(ours)), client.request(request));
        let last_failure = self.http_failure.get_or_insert_default().clone();
        Box::new(async move {
            let response = response.await;
            last_failure.note(match &response {
                Ok(Ok(response)) => HttpFailure::of_response(response.status(), response.headers()),
                Ok(Err(_)) => Some(HttpFailure::NETWORK),
                Err(_) => Some(HttpFailure::TIMEOUT),
            });
            if let Some(end_span) = end_span {
                end_span(match &response {
                    Ok(Ok(response)) => Ok(response.status().as_u16()),
                    Ok(Err(error)) => Err(if error.is_connect() { "connect" } else { "connection" }),
                    Err(_) => Err("timeout"),
                });
            }
            let response = response.map_err(|_| Error::HttpResponseTimeout)?.map_err(|error| {
                let error = anyhow::Error::new(error);
                Error::InternalError(Some(error.root_cause().to_string()))
            })?;
            let cut_short = move |_| {
                last_failure.note(Some(HttpFailure::NETWORK));
                Error::HttpResponseIncomplete
            };
            let response = response.map(|body| body.map_err(cut_short).boxed_unsync());
            Ok((response, Box::new(async { Ok(()) }) as Done))
        })
    }
}
