//! The files under `deploy/`, on a real Prometheus.

use std::fs;

use nixie_tests::{Prometheus, Record, Rig, shipped, wait_until};
use serde_json::Value;

#[test]
fn the_click_stream_fires_the_alerts_at_their_thresholds_and_fills_the_dashboard() {
    let rig = Rig::new("alerted_clicks", 1);
    rig.configure(
        "owner = 'growth'
         processor = { plugin = 'builtin:json', settings.output = 'clean' }
         outputs.clean = '{name}.out'
         on.corrupt = { attempts = 3, then = 'dead-letter' }
         retry.backoff = '1ms'
         dead_letter = { topic = '{topic}.dlq', format = 'envelope' }",
    );
    let mut nixie = rig.start();
    let prometheus = Prometheus::scraping(&nixie.admin());
    let clicks = |bad: usize| {
        let click = |number| Record::new(if number % 200 == 0 { "not-a-json" } else { r#"{"user":1}"# });
        rig.produce((0..bad * 200).map(click));
    };

    clicks(10);
    wait_until("the ten letters", || prometheus.number("nixie:dead_letters:last_minute") == Some(10.0));
    wait_until("an alert", || !prometheus.firing().is_empty());
    assert_eq!(prometheus.firing(), ["NixieDeadLetterRatio growth"]);
    // Enough by themselves, however long the steps above took.
    clicks(11);
    wait_until("both alerts", || prometheus.firing() == ["NixieDeadLetterRate growth", "NixieDeadLetterRatio growth"]);
    assert_eq!(prometheus.number("sum(nixie_failures_total{error_type='DESERIALIZE'})"), Some(63.0));

    wait_until("the backlog", || prometheus.number("sum(nixie_open_letters)") == Some(21.0));

    let dashboard: Value =
        serde_json::from_slice(&fs::read(shipped("deploy/grafana/dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap());
    let empty: Vec<_> = queries
        .filter(|query| prometheus.query(&query.replace("$route", ".*").replace("$__rate_interval", "5m")).is_empty())
        .collect();
    // No record is stuck, and no span is exported.
    let [dropped, stuck] = empty[..] else { panic!("these queries find nothing: {empty:#?}") };
    assert!(dropped.contains("nixie_dropped_spans_total") && stuck.contains("nixie_stuck_offset"), "{empty:#?}");
}

#[test]
fn each_alert_links_to_its_entry_in_the_runbook() {
    let [rules, runbook] =
        ["deploy/prometheus/alerts.yml", "docs/runbook.md"].map(|it| fs::read_to_string(shipped(it)).unwrap());
    let alerts: Vec<_> = rules.split("- alert: ").skip(1).map(|rule| rule.split_once('\n').unwrap()).collect();
    let entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(alerts.iter().map(|(name, _)| *name).collect::<Vec<_>>(), entries);
    for (name, rule) in alerts {
        assert!(rule.contains(&format!("runbook_url: docs/runbook.md#{}\n", name.to_lowercase())), "{name}");
    }
}
