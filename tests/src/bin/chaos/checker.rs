//! Runs `tests/checker`, and shows that it can fail.

use std::fmt;

use nixie_tests::{JavaProgram, Record, jars};
use serde_json::{Map, Value};

use crate::environment::{CONCURRENCY, ChaosEnvironment, DLT, ROUTES, SOURCE};
use crate::traffic::Traffic;

pub struct Checker(JavaProgram);

pub struct CheckReport {
    /// What is counted, and breaks no promise.
    counts: Map<String, Value>,
    /// Each kind of broken promise, with its `count` and some `examples`.
    violations: Map<String, Value>,
}

impl Checker {
    pub fn compile() -> Self {
        Self(JavaProgram::compile("checker", &jars("KAFKA")))
    }

    pub fn check(&self, env: &ChaosEnvironment, records: u32, clean_records: u32) -> CheckReport {
        let numbers = [records, clean_records, CONCURRENCY as u32].map(|number| number.to_string());
        let arguments = [&env.cluster.addresses, &env.service.call_log(), &numbers[0], &numbers[1], &numbers[2]];
        let report: Value = serde_json::from_str(&self.0.run("Checker", &arguments.map(String::as_str))).unwrap();
        let [counts, violations] = ["counts", "violations"].map(|part| report[part].as_object().unwrap().clone());
        CheckReport { counts, violations }
    }

    /// Breaks each promise by hand, after the instances have stopped.
    pub fn check_planted_faults(&self, env: &ChaosEnvironment, traffic: &mut Traffic, clean_records: u32) {
        let kafka = &env.rig.kafka;
        let (offset, good) = kafka.find(SOURCE, |record| record.key.is_some() && record.text().contains(" good "));
        let number = good.text().split(' ').next().unwrap().to_owned();
        env.service.note(&format!("call planted {} {number} 0", ROUTES[1]));

        let block = [
            ("x-nixie", "planted"),
            ("kafka_dlt-original-partition", "0"),
            ("kafka_dlt-original-offset", &offset.to_string()),
            ("x-failed-by", ROUTES[0]),
        ];
        let changed = Record { value: Some(b"changed".into()), ..good };
        kafka.produce(DLT, [block.into_iter().fold(changed, |letter, (name, value)| letter.with_header(name, value))]);

        // Past records that nobody has processed, and back again.
        let end = kafka.ends(SOURCE)[0];
        while kafka.ends(SOURCE)[0] == end {
            traffic.send_good(1);
        }
        [end + 1, end].into_iter().for_each(|offset| kafka.commit(ROUTES[0], SOURCE, offset, ""));

        let report = self.check(env, traffic.sent(), clean_records);
        let missed = Vec::from_iter(report.violations.iter().filter(|(_, found)| found["count"] == 0));
        assert!(missed.is_empty(), "the checker missed planted faults: {missed:?}");
    }
}

impl CheckReport {
    /// Kafka may fence a static member when the coordinator moves, which is fatal to any of its clients.
    pub fn add_exits(&mut self, mut exits: Vec<String>) {
        let fenced = exits.extract_if(.., |exit| exit.contains("Static consumer fenced")).count();
        self.counts.insert("exits of fenced static members".into(), fenced.into());
        self.violations
            .insert("unplanned exits".into(), serde_json::json!({ "count": exits.len(), "examples": exits }));
    }

    pub fn is_pass(&self) -> bool {
        self.violations.values().all(|found| found["count"] == 0)
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (name, found) in &self.violations {
            writeln!(formatter, "{name:<44} {:>9}", found["count"].to_string())?;
            found["examples"].as_array().unwrap().iter().try_for_each(|it| writeln!(formatter, "    {it}"))?;
        }
        self.counts.iter().try_for_each(|(name, count)| writeln!(formatter, "{name:<44} {:>9}", count.to_string()))
    }
}
