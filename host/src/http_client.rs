//! The HTTP client for token endpoints, AWS and the Schema Registry.

use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::Response;
use reqwest::{Certificate, ClientBuilder, redirect};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// `authorities` are trusted besides the system's.
pub fn builder(uses_tls: bool, authorities: &[Certificate]) -> ClientBuilder {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("nixie/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    // The system's certificates would be required, and a bare container has none.
    if uses_tls { builder.tls_certs_merge(authorities.iter().cloned()) } else { builder.tls_certs_only([]) }
}

/// Returns the certificates of a PEM file, if it has any.
pub fn certificates(pem: &str) -> Option<Vec<Certificate>> {
    Certificate::from_pem_bundle(pem.trim_start_matches('\u{feff}').as_bytes()).ok().filter(|found| !found.is_empty())
}

/// No error has the URL, which may hold a secret.
pub async fn send(client: &reqwest::Client, request: reqwest::Request, max_bytes: usize) -> Result<Response<Bytes>> {
    let response = client.execute(request).await.map_err(reqwest::Error::without_url)?;
    let (head, body) = Response::from(response).into_parts();
    let body = Limited::new(body, max_bytes).collect().await.map_err(|error| anyhow!(error))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
