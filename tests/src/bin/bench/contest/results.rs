//! Each run's figures, as a table and as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::contender::Contender;
use super::workloads::Workload;
use crate::spread::Spread;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Rate,
    CpuMicros,
    P99Millis,
    PercentOfCore,
    Seconds,
    Megabytes,
}

impl Measure {
    fn title(self) -> &'static str {
        match self {
            Self::Rate => "Records a second",
            Self::CpuMicros => "CPU µs a record",
            Self::P99Millis => "p99 latency, ms",
            Self::PercentOfCore => "% of a core",
            Self::Seconds => "Seconds",
            Self::Megabytes => "Peak MB",
        }
    }
}

/// One value for each round.
#[derive(Default)]
pub struct Results(BTreeMap<(Workload, Contender), BTreeMap<Measure, Vec<f64>>>);

impl Results {
    pub fn add(&mut self, workload: Workload, contender: Contender, (measure, value): (Measure, f64)) {
        self.0.entry((workload, contender)).or_default().entry(measure).or_default().push(value);
    }

    pub fn get(&self, workload: Workload, contender: Contender, measure: Measure) -> Option<&[f64]> {
        self.0.get(&(workload, contender))?.get(&measure).map(Vec::as_slice)
    }

    /// In Markdown: the races, and then the rest.
    pub fn table(&self) -> String {
        let columns = [Measure::Rate, Measure::CpuMicros, Measure::Megabytes];
        let mut races = format!("| Workload | Contender | {} |\n", columns.map(Measure::title).join(" | "));
        races += "|---|---|---|---|---|\n";
        let mut others = String::from("| Workload | Contender | Measure | |\n|---|---|---|---|\n");
        for ((workload, contender), figures) in &self.0 {
            let start = format!("| {} | {}", workload.title(), contender.name());
            if figures.contains_key(&Measure::Rate) {
                let cell = |measure| figures.get(&measure).map(|it| Spread::of(it).to_string()).unwrap_or_default();
                races += &format!("{start} | {} |\n", columns.map(cell).join(" | "));
            } else {
                others.extend(
                    figures.iter().map(|(it, runs)| format!("{start} | {} | {} |\n", it.title(), Spread::of(runs))),
                );
            }
        }
        format!("{races}\n{others}")
    }

    pub fn json(&self) -> Vec<Value> {
        let mut rows = Vec::new();
        for ((workload, contender), figures) in &self.0 {
            for (measure, runs) in figures {
                rows.push(json!({
                    "workload": workload.title(),
                    "contender": contender.name(),
                    "measure": measure.title(),
                    "median": Spread::of(runs).median,
                    "runs": runs,
                }));
            }
        }
        rows
    }
}
