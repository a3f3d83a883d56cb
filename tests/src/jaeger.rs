//! A real Jaeger on loopback, and what its API tells.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use opentelemetry::trace::{Span as _, SpanKind, Tracer, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use serde_json::{Value, json};

use crate::server::Server;
use crate::{free_addresses, wait_for, wait_until, web};

pub struct Jaeger {
    /// The URLs of its two OTLP intakes.
    pub http: String,
    pub grpc: String,
    query: String,
    _server: Server,
}

#[derive(Debug, Clone)]
pub struct Span {
    pub id: String,
    pub name: String,
    pub parent: Option<String>,
    pub links: Vec<String>,
    /// The tags are the span's own and its process's, as text, with `service.name`.
    pub tags: BTreeMap<String, String>,
    start: u64,
}

#[derive(Debug)]
pub struct Trace(pub Vec<Span>);

impl Jaeger {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Jaeger> = LazyLock::new(|| Jaeger::start(""));
        &SHARED
    }

    /// `intake` is added to the settings of both, in YAML's flow style.
    pub fn start(intake: &str) -> Self {
        let [query, query_grpc, http, grpc] = free_addresses();
        let config = include_str!("../jaeger.yml")
            .replace("{query}", &query)
            .replace("{query_grpc}", &query_grpc)
            .replace("{http}\"", &format!("{http}\", {intake}"))
            .replace("{grpc}\"", &format!("{grpc}\", {intake}"));
        let folder = Server::new_folder();
        std::fs::write(folder.join("jaeger.yml"), config).unwrap();
        // Left alone, it would trace its own queries to the usual port.
        let server = Server::start(folder, &["env", "OTEL_TRACES_SAMPLER=always_off", "jaeger", "--config=jaeger.yml"]);
        wait_until("Jaeger to start", || server.log().contains("Everything is ready"));
        Self { http: format!("http://{http}"), grpc: format!("http://{grpc}"), query, _server: server }
    }

    /// Runs `produce` inside a span of the service `upstream`, with that span's `traceparent`.
    pub fn within_upstream_span(&self, produce: impl FnOnce(&str)) {
        let exporter = SpanExporter::builder().with_http().with_http_client(web::client().clone());
        let exporter = exporter.with_endpoint(format!("{}/v1/traces", self.http)).build().unwrap();
        let resource = Resource::builder_empty().with_service_name("upstream").build();
        let provider = SdkTracerProvider::builder().with_resource(resource).with_simple_exporter(exporter).build();
        let tracer = provider.tracer("upstream");
        let mut span = tracer.span_builder("POST /loans").with_kind(SpanKind::Server).start(&tracer);
        produce(&format!("00-{}-{}-01", span.span_context().trace_id(), span.span_context().span_id()));
        span.end();
    }

    /// Returns the trace once it has that many spans.
    #[track_caller]
    pub fn trace(&self, id: &str, spans: usize) -> Trace {
        let found = || Trace::read(&web::get_json(&self.query, &format!("/api/traces/{id}"), &[])["data"][0]);
        wait_for(&format!("{spans} spans in the trace {id}"), || Some(found()).filter(|trace| trace.0.len() >= spans))
    }

    /// The ids of nixie's traces that have a span with this tag.
    pub fn search(&self, tag: &str, value: &str) -> Vec<String> {
        let query = [("service", "nixie"), ("tags", &json!({ tag: value }).to_string()), ("limit", "1000")];
        items(&web::get_json(&self.query, "/api/traces", &query)["data"]).map(|it| text(&it["traceID"])).collect()
    }
}

impl Trace {
    fn read(trace: &Value) -> Self {
        let span = |span: &Value| {
            let process = &trace["processes"][text(&span["processID"])];
            let tags =
                items(&span["tags"]).chain(items(&process["tags"])).map(|tag| (text(&tag["key"]), &tag["value"]));
            let tags = tags.chain([("service.name".into(), &process["serviceName"])]);
            let references = |kind: &'static str| {
                items(&span["references"]).filter(move |it| it["refType"] == kind).map(|it| text(&it["spanID"]))
            };
            Span {
                id: text(&span["spanID"]),
                name: text(&span["operationName"]),
                parent: references("CHILD_OF").next(),
                links: references("FOLLOWS_FROM").collect(),
                tags: tags.map(|(name, value)| (name, text(value))).collect(),
                start: span["startTime"].as_u64().unwrap(),
            }
        };
        let mut spans: Vec<_> = items(&trace["spans"]).map(span).collect();
        // A wait of no length starts together with the attempt that follows it.
        spans.sort_by_key(|span| (span.start, !span.name.starts_with("wait ")));
        Self(spans)
    }

    /// One line for each span, indented below its parent. A span whose parent is missing is not indented.
    pub fn tree(&self) -> Vec<String> {
        let is_root = |span: &&Span| self.0.iter().all(|other| Some(&other.id) != span.parent.as_ref());
        self.0.iter().filter(is_root).flat_map(|root| self.family(root)).collect()
    }

    fn family(&self, span: &Span) -> Vec<String> {
        let children = self.0.iter().filter(|child| child.parent.as_ref() == Some(&span.id));
        let below = children.flat_map(|child| self.family(child)).map(|line| format!("  {line}"));
        [span.name.clone()].into_iter().chain(below).collect()
    }

    pub fn named(&self, name: &str) -> Vec<&Span> {
        self.0.iter().filter(|span| span.name == name).collect()
    }
}

impl Span {
    /// A tag that the span lacks is empty.
    pub fn tags<const N: usize>(&self, names: [&str; N]) -> [&str; N] {
        names.map(|name| self.tags.get(name).map_or("", String::as_str))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
