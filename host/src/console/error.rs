//! Why a request was not carried out.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use serde::Serialize;
use serde_json::json;

use super::advice::describe_error;
use crate::dlt::DltError;

const MAX_REJECTION_BYTES: usize = 64 << 10;

pub type ApiResult = Result<Response, ApiError>;

#[derive(Debug, Clone)]
pub struct ApiError {
    status: StatusCode,
    /// The cause includes the fix.
    cause: String,
}

impl ApiError {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: format!("{cause:#}") }
    }

    pub fn malformed(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn unknown(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub fn conflict(cause: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, cause)
    }

    /// The request is well formed, and the work that it asks for has failed.
    pub fn failed(cause: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, cause)
    }

    pub fn batch_failed(error: DltError) -> Self {
        Self::failed(describe_error(&error))
    }
}

/// Reading fails only if Kafka does not answer or does not allow it.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

/// This is for reads. A batch that cannot be prepared is `failed`, whatever the cause.
impl From<DltError> for ApiError {
    fn from(error: DltError) -> Self {
        let status = match error {
            DltError::NoSuchLetter { .. } | DltError::NotOnLetterTopic { .. } => StatusCode::NOT_FOUND,
            DltError::ConditionFailed(_) | DltError::ConditionTooSlow => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, describe_error(&error))
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed inside nixie; report this as a bug")
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.cause }))).into_response()
    }
}

pub fn json_response(value: impl Serialize) -> ApiResult {
    Ok(Json(value).into_response())
}

/// Turns axum's own rejections, which are plain text, into JSON.
pub async fn as_json(response: Response) -> Response {
    let is_text = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
    let status = match response.status() {
        status if !status.is_client_error() || !is_text => return response,
        StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
        status => status,
    };
    let text = axum::body::to_bytes(response.into_body(), MAX_REJECTION_BYTES).await.unwrap_or_default();
    let fix = "/api/v1/openapi.yaml says what it takes";
    let cause =
        String::from_utf8_lossy(&text).replace("Failed to deserialize the JSON body into the target type: ", "");
    ApiError::new(status, format_args!("{cause}; {fix}")).into_response()
}
