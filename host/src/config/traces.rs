//! `[tracing]`.

use hyper::Uri;
use schemars::JsonSchema;
use serde::Deserialize;

use super::HttpOrigin;
use super::values::Ratio;

const TRACE_ID: &str = "{trace_id}";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Tracing {
    /// An OTLP collector's base URL. Default: no export.
    pub endpoint: Option<Endpoint>,
    pub protocol: Protocol,
    /// The share of successes with no sampled parent that are traced. Default: 0.
    pub success_ratio: Ratio,
    /// Headers with a trace id, besides those of W3C and B3.
    pub headers: Vec<String>,
    /// A link to a trace, with `{trace_id}` in it.
    pub url: Option<TraceUrl>,
}

impl Default for Tracing {
    fn default() -> Self {
        let headers = vec!["trace-id".into()];
        Self { endpoint: None, protocol: Protocol::Http, success_ratio: Ratio(0.0), headers, url: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Protocol {
    #[serde(rename = "http/protobuf", alias = "http")]
    Http,
    #[serde(rename = "grpc")]
    Grpc,
}

// A collector's base URL, with no slash at its end. Not `Debug`: its path may hold a secret.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Endpoint(pub String);

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let base = text.trim_end_matches('/');
        if !base.parse::<Uri>().is_ok_and(|uri| HttpOrigin::of(&uri).is_some() && uri.query().is_none()) {
            return Err(r#"this is not a base URL; write a scheme, a host and a port, like "http://localhost:4318""#);
        }
        if base.ends_with("/v1/traces") {
            return Err("nixie adds /v1/traces and /v1/metrics itself; remove /v1/traces");
        }
        Ok(Self(base.into()))
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct TraceUrl(String);

impl TraceUrl {
    pub fn of(&self, trace_id: impl ToString) -> String {
        self.0.replace(TRACE_ID, &trace_id.to_string())
    }
}

impl TryFrom<String> for TraceUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_link = ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme)) && text.contains(TRACE_ID);
        is_link
            .then_some(Self(text))
            .ok_or(r#"write a URL that contains {trace_id}, like "http://localhost:16686/trace/{trace_id}""#)
    }
}
