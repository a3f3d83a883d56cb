//! W3C trace context, from a record to the requests made for it.

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use crate::record::Content;

/// Adds the record's context, if it has a valid one and the plugin has set none.
pub fn pass_on_trace(record: &Content, request: &mut HeaderMap) {
    if !request.contains_key("traceparent") {
        let propagator = TraceContextPropagator::new();
        let context = propagator.extract_with_context(&Context::new(), record);
        propagator.inject_context(&context, &mut Request(request));
    }
}

impl Extractor for Content {
    fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.header(name)?).ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.headers().filter_map(|header| str::from_utf8(header.name).ok()).collect()
    }
}

struct Request<'a>(&'a mut HeaderMap);

impl Injector for Request<'_> {
    fn set(&mut self, name: &str, value: String) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            && !value.is_empty()
        {
            self.0.insert(name, value);
        }
    }
}
