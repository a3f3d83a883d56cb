//! The console: its JSON API, and the pages that use it. The work itself is `dlt`'s and `fleet`'s.

mod access;
mod advice;
mod backend;
mod batch_body;
mod batches;
mod dry_runs;
mod error;
mod flow;
mod gate;
mod idle_cache;
mod letters;
mod overview;
mod pages;
mod query;
mod refreshed;
mod route_handle;
mod routes;
mod session;
mod sign_outs;
mod waiting;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use hyper::StatusCode;

pub use backend::Backend;
pub use route_handle::RouteHandle;

use crate::config::Admin;
use access::Access;
use error::ApiError;
use sign_outs::SignOuts;

const MAX_REQUEST_BYTES: usize = 16 << 20;

pub struct Console {
    /// The error says why the console is not served.
    access: Result<Access, &'static str>,
    /// The listener answers probes before Kafka has been reached.
    backend: OnceLock<Arc<Backend>>,
    sign_outs: SignOuts,
}

impl Console {
    pub fn new(admin: &Admin, address: SocketAddr) -> Arc<Self> {
        Arc::new(Self { access: Access::new(admin, address), backend: OnceLock::new(), sign_outs: SignOuts::new() })
    }

    pub fn why_not_served(&self) -> Option<&'static str> {
        self.access.as_ref().err().copied()
    }

    pub fn open(&self, backend: Backend) {
        let backend = self.backend.get_or_init(|| Arc::new(backend));
        if self.access.is_ok() {
            backend.await_control_topics();
        }
    }

    fn backend(&self) -> Option<&Backend> {
        self.backend.get().map(Arc::as_ref)
    }

    /// Lets a batch finish the dead letters that it has claimed, so that none is left uncertain.
    pub async fn close(&self) {
        if let Some(backend) = self.backend.get() {
            backend.batches.shut_down().await;
        }
    }

    pub fn router(self: Arc<Self>) -> Router {
        let api = Router::new()
            .route("/session", get(session::session))
            .route("/routes", get(overview::overview))
            .route("/routes/{route}/plugins", get(routes::plugins))
            .route("/routes/{route}/promote", post(routes::promote))
            .route("/routes/{route}/rollback", post(routes::rollback))
            .route("/routes/{route}/pause", post(routes::pause))
            .route("/routes/{route}/resume", post(routes::resume))
            .route("/routes/{route}/waiting", get(waiting::list))
            .route("/routes/{route}/retry-now", post(waiting::retry_now))
            .route("/routes/{route}/give-up", post(waiting::give_up))
            .route("/letters", get(letters::list))
            .route("/letters/{id}", get(letters::one))
            .route("/letters/{id}/reveal", post(letters::reveal))
            .route("/stats", get(letters::stats))
            .route("/audit", get(letters::audit))
            .route("/dry-runs", post(dry_runs::dry_run))
            .route("/batches", post(batches::start))
            .route("/batches/{batch}", get(batches::progress))
            .route("/batches/{batch}/results", get(letters::batch_results))
            .route("/batches/{batch}/stop", post(batches::stop));
        let unknown = "there is nothing at this path; /api/v1/openapi.yaml lists the API";
        let unfit = "this path does not take that method; /api/v1/openapi.yaml lists the API";
        pages::router()
            .nest("/api/v1", api)
            .fallback(async move || ApiError::new(StatusCode::NOT_FOUND, unknown))
            .method_not_allowed_fallback(async move || ApiError::new(StatusCode::METHOD_NOT_ALLOWED, unfit))
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .layer(map_response(error::as_json))
            .layer(from_fn_with_state(self.clone(), gate::guard))
            .with_state(self)
    }
}
