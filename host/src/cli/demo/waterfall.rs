//! A trace as a waterfall, from the spans that the engine exported.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use opentelemetry::trace::{SpanId, Status};
use opentelemetry_sdk::trace::SpanData;
use tokio::sync::watch;

use super::{STEP_TIMEOUT, table};
use crate::telemetry::SpanListener;

const COLUMNS: usize = 40;

#[derive(Default)]
pub struct CollectedSpans(watch::Sender<Vec<SpanData>>);

impl CollectedSpans {
    pub fn span_listener(&self) -> SpanListener {
        let spans = self.0.clone();
        Box::new(move |span| spans.send_modify(|spans| spans.push(span.clone())))
    }

    /// Draws the trace, once it has its last span, the commit.
    pub async fn waterfall(&self, trace_id: &str) -> Result<String> {
        let is_ours = |span: &&SpanData| span.span_context.trace_id().to_string() == trace_id;
        let mut all = self.0.subscribe();
        let ended = all.wait_for(|all| all.iter().filter(is_ours).any(|span| span.name.starts_with("commit ")));
        let all = tokio::time::timeout(STEP_TIMEOUT, ended).await.ok().context("the trace has no commit")??;
        let mut spans: Vec<_> = all.iter().filter(is_ours).collect();
        spans.sort_by_key(|span| span.start_time);

        let start = spans[0].start_time;
        let end = spans.iter().map(|span| span.end_time).max();
        let since_start = |time: SystemTime| time.duration_since(start).unwrap_or_default();
        let whole = since_start(end.unwrap_or(start)).max(Duration::from_nanos(1));
        let column = |time| ((since_start(time).div_duration_f64(whole) * COLUMNS as f64) as usize).min(COLUMNS - 1);
        let row = |(depth, span): (usize, &SpanData)| {
            let from = column(span.start_time);
            let to = column(span.end_time);
            let bar = format!("{}{}", " ".repeat(from), "█".repeat((to - from).max(1)));
            let took = since_start(span.end_time) - since_start(span.start_time);
            let millis = format!("{:>6.1}", took.as_secs_f64() * 1000.0);
            [format!("{}{}", "  ".repeat(depth), span.name), format!("|{bar:COLUMNS$}|"), millis, note(span)]
        };
        Ok(table(["SPAN", "", "    MS", "NOTE"], below(SpanId::INVALID, 0, &spans).into_iter().map(row)))
    }
}

/// Lists each span before its children, with its depth.
fn below<'a>(parent: SpanId, depth: usize, spans: &[&'a SpanData]) -> Vec<(usize, &'a SpanData)> {
    let children = spans.iter().filter(|span| span.parent_span_id == parent);
    let family = |span: &&'a SpanData| [vec![(depth, *span)], below(span.span_context.span_id(), depth + 1, spans)];
    children.flat_map(family).flatten().collect()
}

fn note(span: &SpanData) -> String {
    let attribute = |name: &str| {
        let found = span.attributes.iter().find(|attribute| attribute.key.as_str() == name);
        found.map(|attribute| attribute.value.to_string()).unwrap_or_default()
    };
    match (span.name.split(' ').next(), &span.status) {
        (Some("process"), Status::Error { description }) => {
            format!("attempt {}: {description}", attribute("nixie.attempt"))
        }
        (Some("classify"), _) => attribute("nixie.class"),
        (Some("send"), _) => format!("at offset {}", attribute("messaging.kafka.offset")),
        (Some("commit"), _) => format!("up to offset {}", attribute("nixie.committed_offset")),
        _ => String::new(),
    }
}
