//! Runs `tests/checker`, and shows that it can fail.

use std::fmt;

use nixie_tests::{JavaProgram, Record, jars};
use serde_json::{Map, Value};

use crate::environment::{CHECKPOINTS, CONCURRENCY, ChaosEnvironment, DLT, RETRY_TOPICS, ROUTES, SOURCE};
use crate::traffic::{FIRST_LOCKED, Traffic};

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
        env.service.note(&format!("call planted {} {} 0", ROUTES[1], number_of(&good)));
        // This record has waited on the retry topics, with followers behind it.
        env.service.note(&format!("call planted {} {FIRST_LOCKED} 0", ROUTES[0]));
        kafka.produce(DLT, [with_block(Record { value: Some(b"changed".into()), ..good }, offset)]);

        // Of two records that nobody has processed, the first gets a copy that no checkpoint names.
        let (end, first_new) = (kafka.ends(SOURCE)[0], traffic.sent());
        while kafka.ends(SOURCE)[0] < end + 2 {
            traffic.send_good(6);
        }
        let (offset, unprocessed) = kafka.find(SOURCE, |record| number_of(record) >= first_new);
        kafka.produce(RETRY_TOPICS[0], [with_block(unprocessed, offset)]);
        // The commit passes both, then points to a chain that does not exist, and then falls back.
        let beyond = kafka.count(CHECKPOINTS);
        for chain in [String::new(), format!("{beyond}-{beyond}")] {
            kafka.commit(ROUTES[0], SOURCE, end + 2, &format!("nixie2:{}:0:{chain}::", end + 2));
        }
        // It looks like a reset, but the journal has none at this time.
        kafka.commit(ROUTES[0], SOURCE, end, "");
        kafka.commit(ROUTES[0], RETRY_TOPICS[0], 0, "");

        let report = self.check(env, traffic.sent(), clean_records);
        let missed = Vec::from_iter(report.violations.iter().filter(|(_, found)| found["count"] == 0));
        assert!(missed.is_empty(), "the checker missed planted faults: {missed:?}");
    }
}

fn number_of(record: &Record) -> u32 {
    record.text().split(' ').next().unwrap().parse().unwrap()
}

/// Makes it the first route's copy of the record at that offset of partition 0.
fn with_block(record: Record, offset: i64) -> Record {
    let block = [
        ("x-nixie", "planted"),
        ("kafka_dlt-original-partition", "0"),
        ("kafka_dlt-original-offset", &offset.to_string()),
        ("kafka_dlt-original-consumer-group", ROUTES[0]),
        ("x-failed-by", ROUTES[0]),
    ];
    block.into_iter().fold(record, |copy, (name, value)| copy.with_header(name, value))
}

impl CheckReport {
    /// Kafka may fence a static member when the coordinator moves, which is fatal to any of its clients.
    pub fn add_exits(&mut self, mut exits: Vec<String>) {
        let fenced = exits.extract_if(.., |exit| exit.contains("Static consumer fenced")).count();
        self.counts.insert("exits of fenced static members".into(), fenced.into());
        self.violations
            .insert("unplanned exits".into(), serde_json::json!({ "count": exits.len(), "examples": exits }));
    }

    pub fn has_seen_followers(&self) -> bool {
        self.counts["% of the time with followers on Kafka"] != 0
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
