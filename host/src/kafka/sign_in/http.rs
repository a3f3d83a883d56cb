//! The requests to a token endpoint and to AWS.

use anyhow::Result;
use bytes::Bytes;
use hyper::{Request, Response};
use reqwest::{Certificate, ClientBuilder};

use crate::http_client;
use crate::oauth::{MAX_RESPONSE_BYTES, REQUEST_TIMEOUT};

pub async fn send(request: Request<Bytes>, authorities: &[Certificate]) -> Result<Response<Bytes>> {
    send_with(http_client::builder(uses_tls(&request), authorities), request).await
}

/// Only the container's and the instance's endpoints have no TLS, and a proxy would answer with its own role.
pub async fn send_to_aws(request: Request<Bytes>) -> Result<Response<Bytes>> {
    let client = http_client::builder(uses_tls(&request), &[]);
    send_with(if uses_tls(&request) { client } else { client.no_proxy() }, request).await
}

fn uses_tls(request: &Request<Bytes>) -> bool {
    request.uri().scheme_str() == Some("https")
}

/// The client is made for each request, since those are minutes apart.
async fn send_with(client: ClientBuilder, request: Request<Bytes>) -> Result<Response<Bytes>> {
    http_client::send(&client.timeout(REQUEST_TIMEOUT).build()?, request.try_into()?, MAX_RESPONSE_BYTES).await
}
