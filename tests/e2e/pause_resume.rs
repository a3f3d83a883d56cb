//! `status`, `pause` and `resume`.

use nixie_tests::{Broker, Reply, Rig, Service, component_version, wait_until};
use serde_json::{Value, json};

use crate::*;

fn is_held(status: &Value, instances: usize, hold: &str) -> bool {
    let all = status["instances"].as_array().unwrap();
    all.len() == instances && all.iter().all(|it| it["holds"] == json!([hold])) && status["unassigned"] == json!([])
}

#[test]
fn a_pause_stops_every_call_and_outlasts_a_restart() {
    let (rig, service) = (Rig::new("paused", 2), Service::start(|_| Reply::after(50, 200)));
    configure_http(&rig, &service, "concurrency = 2\n[kafka.properties]\n'heartbeat.interval.ms' = 200");
    let fleet = [rig.start(), rig.start()];
    rig.produce(numbered(4000, 20));
    wait_until("calls", || service.count() > 10);
    let paused = rig.ask(&["pause", "paused", "--reason", "upgrade \x1b[31m", "--wait"]);
    assert_eq!(paused[0]["confirmed"].as_array().unwrap().len(), 2);
    let calls = service.count();

    fleet.into_iter().for_each(|nixie| drop(nixie.stop()));
    assert_has(&rig.run(&["status"], 0).stdout, &["0 instances", "Paused", "upgrade \\u001b[31m"]);
    configure_http(&rig, &service, "");
    let mut nixie = rig.start();
    let status = rig.wait_for_status("the pause", |status| is_held(status, 1, "paused"));
    nixie.expect_metric("nixie_route_held", &[("reason", "paused")], 1);
    assert!(calls < 4000 && status["lag"].as_u64() >= Some(4000 - calls as u64));
    assert_eq!(service.count(), calls);

    service.answer(|_| Reply::now(200));
    rig.run(&["resume", "paused", "--wait"], 0);
    rig.wait_for_no_lag();
    assert_eq!(sorted_numbers(service.accepted()), Vec::from_iter(0..4000));
}

#[test]
fn a_flood_holds_every_instance_and_outlasts_a_restart_until_a_resume() {
    let rig = Rig::new("flooded", 2);
    let flood = "flood = { max = 3, window = 10 }\n[kafka.properties]\n'heartbeat.interval.ms' = 200";
    rig.configure_probe(&format!("concurrency = 1\non.defect.attempts = 1\n{flood}"));
    let fleet = [rig.start(), rig.start()];
    rig.produce((0..4).map(|_| Record::new("fail x").on(0)));
    rig.wait_for_status("both to be held", |status| is_held(status, 2, "flood"));
    rig.produce((0..10).map(|number| Record::new("ok").on(number % 2)));
    fleet.into_iter().for_each(|nixie| drop(nixie.stop()));

    let _nixie = rig.start();
    rig.wait_for_status("the hold", |status| is_held(status, 1, "flood"));
    assert_has(&rig.run(&["status"], 0).stdout, &["flood hold", "nixie resume"]);
    assert_eq!(rig.kafka.count("flooded.out"), 0);
    rig.run(&["resume", "flooded"], 0);
    rig.expect("out", 10);
    rig.expect("DLT", 4);
}

#[test]
fn an_instance_that_swaps_late_takes_on_the_flood_hold_of_the_new_plugin() {
    let early = Rig::new("flood-swap", 1);
    let late = Rig::bare(&Broker::shared().address, "flood-swap");
    let install = |rig: &Rig, version| {
        rig.write("next.wasm", component_version("probe", version));
        std::fs::rename(rig.path("next.wasm"), rig.path("probe.wasm")).unwrap();
    };
    for (rig, version) in [(&early, 2), (&late, 1)] {
        install(rig, version);
        let flood = "flood = { max = 3, window = 10 }\n[kafka.properties]\n'heartbeat.interval.ms' = 200";
        rig.configure(&format!("processor.plugin = 'probe.wasm'\nconcurrency = 1\non.defect.attempts = 1\n{flood}"));
    }
    // The first keeps the source's one partition.
    let mut first = early.start();
    first.wait_for_log("flood-swap:0");
    let mut nixie = late.spawn(&["run"]);
    late.wait_for_status("both to report", |status| status["instances"].as_array().unwrap().len() == 2);
    early.produce_values(["fail x"; 4]);
    let is_hold = |record: &Record| record.key.as_deref() == Some(b"flood");
    wait_until("the hold", || late.kafka.read("flood-swap.nixie").iter().any(is_hold));

    install(&late, 2);
    nixie.wait_for_log("plugin swapped");
    late.wait_for_status("both to be held", |status| is_held(status, 2, "flood"));
}

#[test]
fn a_record_that_fails_in_place_is_named_and_parked_on_request() {
    let (rig, service) = (Rig::new("stranded", 1), Service::start(|request| Reply::now(request.body.parse().unwrap())));
    configure_http(
        &rig,
        &service,
        "ordering = 'partition'\nretry = { backoff = '10ms', max_backoff = '50ms' }\nbreaker.probe = '50ms'",
    );
    let _nixie = rig.start();
    assert_has(&rig.run(&["resume", "stranded", "--park", "1"], 1).stderr, &["none to park"]);
    rig.produce_values(["503", "502", "200"]);
    let names = |record: &'static str| {
        move |status: &Value| {
            status["instances"][0]["troubles"].as_array().is_some_and(|all| all.iter().any(|it| it["record"] == record))
        }
    };
    rig.wait_for_status("the first record", names("stranded:0:0"));
    assert_has(
        &rig.run(&["status"], 0).stdout,
        &["stuck", "keeps failing in place at stranded:0:0", "nixie retry give-up"],
    );

    rig.run(&["resume", "stranded", "--park", "1"], 0);
    rig.wait_for_status("the second record", names("stranded:0:1"));
    assert_eq!(rig.expect("DLT", 1)[0].text(), "503");
    rig.run(&["resume", "stranded", "--park", "5"], 0);
    rig.wait_for_no_lag();
    assert_eq!((rig.expect("DLT", 2)[1].text(), service.accepted()), ("502".into(), vec!["200".into()]));
}

#[test]
fn status_tells_partitions_lag_digests_the_breaker_and_a_blocked_write() {
    let (rig, service) = (Rig::new("status", 2), Service::start(|request| Reply::now(request.body.parse().unwrap())));
    configure_http(&rig, &service, "retry.delays = []");
    let _nixie = rig.start();
    rig.kafka.delete("status.DLT");
    rig.produce([Record::new("404").on(0), Record::new("401").on(1)]);
    let is_troubled = |status: &Value| status["instances"][0]["troubles"].as_array().is_some_and(|all| all.len() == 3);
    let instance = &rig.wait_for_status("the troubles", is_troubled)["instances"][0];
    let lags = json!([{"topic": "status", "partition": 0, "lag": 1}, {"topic": "status", "partition": 1, "lag": 1}]);
    assert_eq!((&instance["partitions"], &instance["holds"]), (&lags, &json!(["breaker"])));
    assert_eq!(instance["plugins"][0]["plugin"], label("builtin:http", &bytes("http")));
    let parts = ["lag 2", "breaker open", "status 0,1", "partition is blocked at status:0:0", "`status.DLT`"];
    assert_has(&rig.run(&["status"], 0).stdout, &parts);
}

#[test]
fn without_its_control_topic_a_route_runs_and_says_what_it_lacks() {
    let rig = Rig::new("uncontrolled", 1);
    rig.configure_probe("");
    rig.run(&["topics", "--create"], 0);
    rig.kafka.delete("uncontrolled.nixie");
    let rig = rig.with_variable("NIXIE_KAFKA__CREATE_TOPICS", "false");
    let mut nixie = rig.start();
    assert_has(
        &nixie.wait_for_log("without its control topic"),
        &["`uncontrolled.nixie` does not exist", "releases, pauses"],
    );
    rig.produce_values(["ok"]);
    rig.expect("out", 1);
    assert_has(
        &rig.run(&["status"], 0).stdout,
        &["Health: unknown (no instance can report)", "No report from 1 member"],
    );
    assert_has(&rig.run(&["pause", "uncontrolled"], 1).stderr, &["does not exist"]);
    assert_has(&rig.run(&["check"], 0).stdout, &["`uncontrolled.nixie`"]);
}
