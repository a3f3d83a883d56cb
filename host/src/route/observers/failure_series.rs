//! The series of a route's failures. Finding one by its labels would cost more than the failure does, so each is
//! bound once.

use std::sync::Arc;

use foldhash::HashMap;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{BoundCounter, BoundHistogram};

use crate::config::Route;
use crate::record::Class;
use crate::telemetry::{Telemetry, route_labels};

/// A plugin may invent an error type for each record. Beyond this many series, a new one counts as `other`.
const MAX_ERROR_TYPES: usize = 100;

pub struct FailureSeries {
    route: Arc<Route>,
    telemetry: Arc<Telemetry>,
    /// The key is the source and the class.
    by_class: HashMap<(Arc<str>, Class), ClassSeries>,
    error_types: usize,
}

#[derive(Default)]
struct ClassSeries {
    failures: HashMap<String, BoundCounter<u64>>,
    outcomes: HashMap<&'static str, BoundCounter<u64>>,
    time_to_park: Option<BoundHistogram<f64>>,
}

impl FailureSeries {
    pub fn new(route: &Arc<Route>, telemetry: &Arc<Telemetry>) -> Self {
        Self { route: route.clone(), telemetry: telemetry.clone(), by_class: HashMap::default(), error_types: 0 }
    }

    pub fn count_failure(&mut self, source: &Arc<str>, class: Class, error_type: &str) {
        let failures = &mut self.by_class.entry((source.clone(), class)).or_default().failures;
        // The host's own types are few, and no plugin can use their prefix.
        let has_room = self.error_types < MAX_ERROR_TYPES || error_type.starts_with("nixie.");
        let name = if has_room || failures.contains_key(error_type) { error_type } else { "other" };
        if !failures.contains_key(name) {
            let labels = labels(&self.route, source, class, Some(KeyValue::new("error_type", name.to_owned())));
            failures.insert(name.into(), self.telemetry.metrics.failures.bind(&labels));
            self.error_types += 1;
        }
        failures[name].add(1);
    }

    pub fn count_outcome(&mut self, records: u64, source: &Arc<str>, class: Class, outcome: &'static str) {
        let labels = || labels(&self.route, source, class, Some(KeyValue::new("outcome", outcome)));
        let outcomes = &mut self.by_class.entry((source.clone(), class)).or_default().outcomes;
        outcomes.entry(outcome).or_insert_with(|| self.telemetry.metrics.records.bind(&labels())).add(records);
    }

    pub fn record_time_to_park(&mut self, source: &Arc<str>, class: Class, seconds: f64) {
        let bind = || self.telemetry.metrics.time_to_park.bind(&labels(&self.route, source, class, None));
        self.by_class.entry((source.clone(), class)).or_default().time_to_park.get_or_insert_with(bind).record(seconds);
    }
}

fn labels(route: &Route, source: &Arc<str>, class: Class, more: Option<KeyValue>) -> Vec<KeyValue> {
    route_labels(
        route,
        [KeyValue::new("topic", source.clone()), KeyValue::new("class", class.name())].into_iter().chain(more),
    )
}
