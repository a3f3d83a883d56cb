//! Requests over `wasi:http`.

use std::time::{Duration, SystemTime};

use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    ErrorCode, Fields, IncomingResponse, Method, OutgoingBody, OutgoingRequest, Scheme, http_error_code,
};
use wasip2::io::streams::StreamError;

use crate::http::{Error, Request, Response};

const READ_SIZE: u64 = 64 * 1024;

pub(crate) fn now() -> SystemTime {
    let now = wasip2::clocks::wall_clock::now();
    SystemTime::UNIX_EPOCH + Duration::new(now.seconds, now.nanoseconds)
}

pub(crate) fn send(request: &Request) -> Result<Response, Error> {
    let head = head(request)?;
    let body = head.body().expect("the body is taken once");
    let pending = outgoing_handler::handle(head, None)?;
    // A server may answer without reading the body: then the answer counts, not the failed write.
    let _ = super::write_all(&body.write().expect("the stream is taken once"), &request.body);
    let _ = OutgoingBody::finish(body, None);
    pending.subscribe().block();
    read(pending.get().expect("it is ready").expect("the response is taken once")?, request)
}

fn head(request: &Request) -> Result<OutgoingRequest, Error> {
    let fields = Fields::new();
    for (name, value) in &request.headers {
        fields.append(name, value).map_err(|_| Error::Invalid(format!("the header `{name}` cannot be sent")))?;
    }
    if !request.body.is_empty() || !["GET", "HEAD"].contains(&request.method.as_str()) {
        let length = request.body.len().to_string().into_bytes();
        fields.set("content-length", &[length]).expect("a number is a valid value");
    }

    let bad_url = || Error::Invalid("the URL must look like http://host:port/path".into());
    let (scheme, rest) = request.url.split_once("://").ok_or_else(bad_url)?;
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        "http" => Scheme::Http,
        "https" => Scheme::Https,
        _ => return Err(bad_url()),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));

    let head = OutgoingRequest::new(fields);
    head.set_method(&Method::Other(request.method.clone()))
        .map_err(|()| Error::Invalid(format!("`{}` is not an HTTP method", request.method)))?;
    head.set_scheme(Some(&scheme))
        .and_then(|()| head.set_authority(Some(authority)))
        .and_then(|()| head.set_path_with_query(Some(&path)))
        .map_err(|()| bad_url())?;
    Ok(head)
}

fn read(incoming: IncomingResponse, request: &Request) -> Result<Response, Error> {
    let limit = request.response_limit;
    let mut response = Response::new(incoming.status(), []);
    response.headers = incoming.headers().entries();
    let body = incoming.consume().expect("the body is taken once");
    let stream = body.stream().expect("the stream is taken once");
    while response.body.len() < limit {
        match stream.blocking_read(READ_SIZE) {
            Ok(bytes) => response.body.extend(bytes),
            Err(StreamError::Closed) => break,
            // An error's status says what has happened, whatever becomes of its body.
            Err(_) if !request.needs_body || response.status >= 300 => break,
            Err(StreamError::LastOperationFailed(error)) => {
                return Err(http_error_code(&error).unwrap_or(ErrorCode::HttpResponseIncomplete).into());
            }
        }
    }
    response.body.truncate(limit);
    Ok(response)
}

impl From<ErrorCode> for Error {
    fn from(code: ErrorCode) -> Self {
        match code {
            ErrorCode::HttpRequestDenied => Self::Denied,
            ErrorCode::DnsTimeout
            | ErrorCode::ConnectionTimeout
            | ErrorCode::ConnectionReadTimeout
            | ErrorCode::ConnectionWriteTimeout
            | ErrorCode::HttpResponseTimeout => Self::Timeout,
            ErrorCode::InternalError(Some(cause)) => Self::Connect(cause),
            other => Self::Connect(format!("{other:?}").replace("ErrorCode::", "")),
        }
    }
}
