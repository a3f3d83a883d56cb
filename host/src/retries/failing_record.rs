//! A failing record with all that is known of it, except its value and its headers. The route's `mask` applies.

use std::borrow::Cow;

use serde::Serialize;

use super::RetryContext;
use super::entries::{FailingEntry, KnownFrom};
use crate::masking::Masker;
use crate::record::{Class, Millis, Origin, Record};
use crate::telemetry;

/// A field that is `None` is not known. With no `problem`, a `key` of `None` means that the record has none.
pub struct FailingRecord {
    pub entry: FailingEntry,
    /// The problem says why the record could not be read.
    pub problem: Option<String>,
    pub origin: Option<Origin>,
    pub key: Option<Vec<u8>>,
    pub redrives: Option<u32>,
    pub class: Option<Class>,
    pub error_type: Option<String>,
    pub message: Option<String>,
    pub processor: Option<String>,
    pub classifier: Option<String>,
    pub traceparent: Option<String>,
    pub trace_id: Option<String>,
}

/// A row is a failing record as it is listed in JSON. It has a dead letter's names wherever they mean the same.
#[derive(Serialize)]
pub struct FailingRow<'a> {
    route: &'a str,
    consumer_group: &'a str,
    owner: Option<&'a str>,
    original_topic: Option<&'a str>,
    original_partition: Option<i32>,
    original_offset: Option<i64>,
    original_key: Option<Cow<'a, str>>,
    original_timestamp: Option<Millis>,
    class: Option<Class>,
    error_type: Option<&'a str>,
    error_message: Option<&'a str>,
    retry_count: u32,
    first_fail_ts: Millis,
    due_at: Millis,
    followers: Option<u64>,
    in_place: bool,
    location: String,
    trace_id: Option<&'a str>,
    redrives: Option<u32>,
    processor: Option<&'a str>,
    classifier: Option<&'a str>,
    problem: Option<&'a str>,
}

impl FailingRecord {
    pub(super) fn new(context: &RetryContext, entry: FailingEntry, read: Result<&Record, &str>) -> Self {
        let record = read.ok();
        let hop = record.and_then(|record| record.hop.as_deref());
        let traceparent = hop.and_then(|hop| hop.traceparent.clone());
        let reported = match &entry.known_from {
            KnownFrom::Report(reported) => Some(reported),
            KnownFrom::Index { .. } => None,
        };
        // The copy of a record that retries in place has an earlier failure than its report.
        let stored = hop.and_then(|hop| hop.failure.as_deref()).filter(|_| reported.is_none());
        let trace_of_record = || {
            let span = telemetry::context_of(traceparent.as_deref(), &record?.content, &context.tracing.headers)?;
            Some(span.trace_id().to_string())
        };
        let mask = context.route(entry.partition).mask();
        let masker = mask.zip(record).map(|(mask, record)| Masker::new(mask, &context.registry, &[&record.content]));
        let key = |record: &Record| match &masker {
            Some(masker) => masker.key(&record.content),
            None => record.content.key().map(Vec::from),
        };
        let shown = |message: &String| masker.as_ref().map_or_else(|| message.clone(), |it| it.message(message));
        Self {
            problem: read.err().map(String::from),
            origin: record.map(|record| record.origin.clone()),
            key: record.and_then(key),
            redrives: record.map(Record::redrives),
            class: reported.map(|it| it.class).or(stored.map(|it| it.class())),
            error_type: reported.map(|it| &it.error_type).or(stored.map(|it| &it.failure.error_type)).cloned(),
            message: stored.map(|it| shown(&it.failure.message)),
            processor: stored.map(|it| it.processor.to_string()),
            classifier: stored.and_then(|it| it.classifier.as_deref()).map(String::from),
            trace_id: reported.map(|it| it.trace_id.clone()).or_else(trace_of_record),
            traceparent,
            entry,
        }
    }

    pub fn row<'a>(&'a self, context: &'a RetryContext) -> FailingRow<'a> {
        let entry = &self.entry;
        let route = context.route(entry.partition);
        let origin = self.origin.as_ref();
        FailingRow {
            route: &route.name,
            consumer_group: route.group(),
            owner: route.owner.as_deref(),
            original_topic: origin.map(|origin| &*origin.topic),
            original_partition: origin.map(|origin| origin.partition),
            original_offset: origin.map(|origin| origin.offset),
            original_key: self.key.as_deref().map(String::from_utf8_lossy),
            original_timestamp: origin.and_then(|origin| Some(origin.timestamp?.millis)),
            class: self.class,
            error_type: self.error_type.as_deref(),
            error_message: self.message.as_deref(),
            retry_count: entry.attempts,
            first_fail_ts: entry.first_failure_at,
            due_at: entry.due_at,
            followers: entry.followers,
            in_place: entry.is_in_place(),
            location: entry.location.to_string(),
            trace_id: self.trace_id.as_deref(),
            redrives: self.redrives,
            processor: self.processor.as_deref(),
            classifier: self.classifier.as_deref(),
            problem: self.problem.as_deref(),
        }
    }
}
