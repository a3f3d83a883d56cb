//! The console's JSON API.

use nixie_tests::{Api, Nixie, Record, Rig, component, wait_for, wait_until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{NEEDS_NUMBER, assert_has, column, words};

fn bad(count: usize) -> impl Iterator<Item = Record> {
    (0..count).map(|number| Record::keyed(format!("key-{number}"), format!(r#"{{"n":"{number}"}}"#)))
}

/// A running route that has parked so many letters.
fn with_letters(name: &str, count: usize) -> (Rig, Nixie, Api) {
    let rig = Rig::new(name, 1).with_variable("SECRET", "hunter2");
    rig.configure(NEEDS_NUMBER);
    rig.produce(bad(count));
    let mut nixie = rig.start();
    rig.expect("DLT", count);
    let api = Api::new(&nixie.admin(), None);
    (rig, nixie, api)
}

fn items(page: &Value, field: &str) -> Vec<String> {
    column(page["items"].as_array().unwrap(), field)
}

#[test]
fn it_tells_what_the_commands_tell_and_pages_stay_put_while_letters_come() {
    let (rig, _nixie, api) = with_letters("api-reads", 7);
    let first = api.get("/letters?size=4");
    rig.produce([Record::keyed("late", "no JSON").with_header("trace-id", "order-7")]);
    rig.expect("DLT", 8);
    let second = api.get(&format!("/letters?size=4&before={}", first["next"].as_str().unwrap()));
    let listed = column(&rig.ask(&["dlt", "list"]), "id");
    assert_eq!([items(&first, "id"), items(&second, "id")].concat(), Vec::from_iter(listed[..7].iter().rev().cloned()));
    assert_eq!((&second["total"], &second["next"]), (&json!(8), &Value::Null));

    for query in ["search=late", "search=order-7", "error_type=DESERIALIZE&class=CORRUPT&since=1h&route=api-reads"] {
        assert_eq!(items(&api.get(&format!("/letters?{query}")), "original_key"), ["late"], "{query}");
    }
    assert_eq!(api.get("/letters?topic=api-reads.quarantine")["total"], 0);
    assert_eq!(api.get(&format!("/letters/{}", listed[7])), rig.ask(&["dlt", "show", &listed[7]])[0]);
    assert_eq!(api.get("/stats")["groups"], rig.ask(&["dlt", "stats"])[0]["groups"]);

    for (path, status, cause) in [
        ("/letters?clas=corrupt", 400, "no filter `clas`"),
        ("/letters?since=yesterday", 400, "an age like"),
        ("/letters?size=1001", 400, "1 to 1000"),
        ("/letters?state=open&state=all", 400, "twice"),
        ("/letters?route=other", 404, "`api-reads`"),
        ("/letters/api-reads.DLT:0:99", 404, "no dead letter"),
        ("/letters/nonsense", 400, "topic:partition:offset"),
        ("/batches/none", 404, "the audit"),
    ] {
        assert_has(&api.refusal(path, None, status), &[cause]);
    }
    let (status, answer) = api.send(Method::GET, "/api/v1/batches", None);
    assert!(status == 405 && answer.starts_with(r#"{"error":"this path does not take"#), "{status} {answer}");
}

#[test]
fn a_batch_takes_only_what_its_dry_run_saw_and_repeats_nothing() {
    let (rig, _nixie, api) = with_letters("api-batch", 3);
    let jq = r#"if .n == "2" then . else .n |= tonumber end"#;
    let mut order = json!({ "action": "redrive", "filter": {}, "to": "route", "jq": jq, "reason": "a test" });
    let dry_run = api.post("/dry-runs", &order, 200);
    let counts = ["letters", "changed", "would_succeed", "would_fail"].map(|name| dry_run[name].as_u64().unwrap());
    assert_eq!((counts, &dry_run["examples"][0]["before"]), ([3, 2, 2, 1], &json!(r#"{"n":"2"}"#)));
    assert_eq!([rig.kafka.count(&rig.topic("DLT.audit")), rig.kafka.count(&rig.topic("out"))], [0, 0]);

    let has_warning = |fix: (&str, &str)| {
        let order =
            json!({ "action": "redrive", "filter": { "id": "api-batch.DLT:0:0" }, "to": "route", fix.0: fix.1 });
        column(api.post("/dry-runs", &order, 200)["warnings"].as_array().unwrap(), "code").contains(&"shape".into())
    };
    let fixes = [("jq", ".n = 1"), ("jq", ".n"), ("jq", "[.]"), ("value", r#"{"n": 1,,}"#)];
    assert_eq!(fixes.map(has_warning), [false, true, true, true]);

    rig.produce([Record::keyed("unseen", r#"{"n":"9"}"#)]);
    rig.expect("DLT", 4);
    (order["batch"], order["snapshot"]) = (dry_run["batch"].clone(), dry_run["snapshot"].clone());
    assert_eq!(api.run_batch(&order)["done"], 3);
    let again = api.run_batch(&order);
    assert_eq!((&again["done"], &again["done_before"]), (&json!(0), &json!(3)));
    let mut outputs = Vec::from_iter(rig.expect("out", 2).iter().map(Record::text));
    outputs.sort();
    assert_eq!(outputs, [r#"{"n":0}"#, r#"{"n":1}"#]);
    rig.expect("DLT", 5);
    assert_eq!(items(&api.get("/letters"), "original_key"), ["key-2", "unseen"]);
    assert_eq!(items(&api.get(&format!("/audit?batch={}", order["batch"].as_str().unwrap())), "reason"), ["a test"; 3]);

    let quarantine = json!({ "action": "quarantine", "filter": { "key": ["unseen"] }, "reason": "for later" });
    assert_eq!(api.post("/dry-runs", &quarantine, 200)["examples"][0]["original_key"], "unseen");
    let mut late = json!({ "action": "discard", "filter": { "limit": "1" }, "reason": "the first that is open" });
    late["snapshot"] = api.post("/dry-runs", &late, 200)["snapshot"].take();
    assert_eq!(api.run_batch(&quarantine)["done"], 1);
    assert_eq!(api.get("/audit?topic=api-batch.DLT")["total"], 4);
    api.run_batch(&json!({ "action": "discard", "filter": { "key": "key-2" }, "reason": "a colleague is quicker" }));
    assert_has(&api.refusal("/batches", Some(&late), 422), &["since the dry run"]);
    let closed = json!({ "action": "discard", "filter": { "state": "all" }, "reason": "a test" });
    assert_eq!(api.post("/dry-runs", &closed, 200)["warnings"][0]["code"], "closed");
    assert_eq!(rig.expect("quarantine", 1)[0].text(), r#"{"n":"9"}"#);
}

#[test]
fn a_recreated_audit_topic_opens_every_letter_again_though_it_has_outgrown_the_old_one() {
    let (rig, mut nixie, api) = with_letters("api-recreated", 3);
    let (audit, dlt) = (rig.topic("DLT.audit"), [("topic", "api-recreated.DLT")]);
    api.run_batch(&json!({ "action": "discard", "filter": { "key": "key-0" }, "reason": "a test" }));
    assert_eq!(api.get("/letters")["total"], 2);
    nixie.expect_metric("nixie_open_letters", &dlt, 2);

    nixie.signal("STOP");
    rig.kafka.delete(&audit);
    rig.kafka.create(&audit, 1, &[]);
    rig.kafka.produce(&audit, vec![Record::new("no event"); 20]);
    nixie.signal("CONT");
    assert_eq!(api.get("/letters")["total"], 3);
    nixie.expect_metric("nixie_open_letters", &dlt, 3);
}

#[test]
fn no_order_runs_a_command_reads_a_secret_or_harms_the_process() {
    let (rig, nixie, api) = with_letters("api-orders", 2);
    let order = |fields: Value| {
        let mut order = json!({ "action": "redrive", "filter": { "key": "key-0" }, "to": "source" });
        order.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        order
    };
    for (fields, status, cause) in [
        (json!({ "pipe": format!("touch {}", rig.path("ran").display()) }), 400, "unknown field `pipe`"),
        (json!({ "filter": { "id": [] } }), 400, "one or more"),
        (json!({ "snapshot": null }), 400, "snapshot: invalid type: null"),
        (json!({ "jq": null }), 400, "jq: invalid type: null"),
        (json!({ "filter": { "message": "" } }), 400, "only a key may be empty"),
        (json!({ "filter": { "kye": "key-0" } }), 400, "no filter `kye`"),
        (json!({ "value": "{}" }), 400, "for one dead letter"),
        (json!({ "action": "discard", "reason": "a test" }), 400, "`to` is for a redrive"),
        (json!({ "jq": ".n = (" }), 400, "fix the expression"),
        (json!({ "to": null, "to_topic": "api-orders.DLT" }), 422, "name another with `to_topic`"),
        (json!({ "jq": "[repeat(1)]" }), 422, "of memory"),
        (json!({ "jq": "def f: 1 + f; f" }), 422, "fix the expression"),
    ] {
        assert_has(&api.refusal("/batches", Some(&order(fields)), status), &[cause]);
    }
    assert_eq!(api.post("/dry-runs", &order(json!({ "jq": "env" })), 200)["examples"][0]["after"], "{}");
    assert_eq!(rig.ask(&words("dlt redrive --to source --jq env.SECRET"))[0]["after"], r#""hunter2""#);
    assert!(!rig.path("ran").exists());
    assert_eq!(rig.kafka.count("api-orders"), 2);
    nixie.stop();
}

#[test]
fn a_batch_that_is_stopped_or_whose_process_stops_leaves_no_letter_uncertain() {
    let (rig, nixie, api) = with_letters("api-stops", 400);
    let mut order =
        json!({ "action": "redrive", "filter": {}, "to": "source", "jq": ".n = 1", "rate": 2, "batch": "slow" });
    let start = || {
        api.post("/batches", &order, 202);
        wait_until("a letter to be sent", || api.get("/batches/slow")["reached"] != 0);
    };
    start();
    assert_has(&api.refusal("/batches", Some(&order), 409), &["another batch"]);
    api.post("/batches/slow/stop", &json!({}), 200);
    assert_eq!(api.outcome_of("slow")["stopped"], "it was interrupted");
    start();
    nixie.stop();
    assert!(rig.ask(&words("dlt list --state uncertain")).is_empty());

    let mut console = rig.spawn(&["console"]);
    order["rate"] = 10_000.into();
    let outcome = Api::new(&console.console(), None).run_batch(&order);
    assert!(outcome["done_before"].as_u64() >= Some(2), "{outcome}");
    assert_eq!(rig.kafka.count("api-stops"), 800);
}

#[test]
fn a_console_alone_shows_the_flow_and_steers_releases() {
    let (rig, _nixie, _) = with_letters("api-alone", 3);
    let mut console = rig.spawn(&["console"]);
    let api = Api::new(&console.console(), None);
    let route = |what: &str, is_wanted: &dyn Fn(&Value) -> bool| {
        wait_for(what, || Some(api.get("/routes")["routes"][0].take()).filter(is_wanted))
    };
    let flow =
        route("an instance", &|route| route["health"]["level"] == "ok" && route["letters_problem"].is_null())["flow"]
            .take();
    assert_eq!(column(flow.as_array().unwrap(), "kind"), ["source", "retry", "retry", "dead-letter", "quarantine"]);
    assert_eq!((&flow[1]["delay_ms"], &flow[3]["open_letters"]), (&json!(10_000), &json!(3)));

    api.post("/routes/api-alone/pause", &json!({ "reason": "a test" }), 200);
    route("the pause", &|route| route["instances"][0]["holds"][0] == "paused");
    rig.produce(bad(5));
    route("lag and a rate", &|route| route["lag"] == 5 && route["flow"][0]["written_rate"].as_f64() > Some(0.0));

    let classifier = component("probe-classifier").display().to_string();
    let deployed = rig.ask(&["plugin", "deploy", &classifier, "--shadow", "--wait"]).remove(0);
    api.post("/routes/api-alone/resume", &json!({}), 200);
    wait_until("a comparison", || api.get("/routes/api-alone/plugins")["releases"][0]["shadow"].is_object());
    api.refusal("/routes/api-alone/promote", Some(&json!({ "release": "other" })), 409);
    let release = json!({ "release": deployed["release"] });
    assert_eq!(api.post("/routes/api-alone/promote", &release, 200)["releases"][0]["state"], "live");
    route("the promotion", &|route| route["instances"][0]["releases"]["classifier"] == deployed["release"]);
    assert_eq!(api.post("/routes/api-alone/rollback", &release, 200)["releases"][0]["state"], "ended");
    assert_has(&api.refusal("/routes/api-alone/rollback", Some(&release), 422), &["no release"]);
    console.stop();
}

#[test]
fn a_console_with_no_config_repairs_another_systems_letters_and_notices_a_new_topic() {
    let rig = Rig::new("api-foreign", 1);
    let topic = "api-foreign-dlt";
    let letter = |value: &[u8]| {
        let headers = [("topic", "api-foreign"), ("partition", "0"), ("offset", "5"), ("exception.message", "broken")];
        let with = |record: Record, (name, text)| record.with_header(format!("__connect.errors.{name}"), text);
        headers.into_iter().fold(Record::keyed("k", value.to_vec()), with)
    };
    let arguments = ["console", "--brokers", &rig.brokers, "--topic", topic];
    assert_has(&rig.run(&arguments, 1).stderr, &["there is no topic"]);
    rig.kafka.create(topic, 1, &[]);
    rig.kafka.produce(topic, [letter(b"old")]);
    let mut console = rig.spawn(&arguments);
    let (api, id) = (Api::new(&console.console(), None), "api-foreign-dlt:0:0");
    assert_eq!(
        (&api.get(&format!("/letters/{id}"))["value"], &api.get("/routes")["routes"]),
        (&json!("old"), &json!([]))
    );

    rig.kafka.delete(topic);
    rig.kafka.create(topic, 1, &[]);
    rig.kafka.produce(topic, [letter(b"\xff")]);
    assert_eq!(api.get(&format!("/letters/{id}"))["value_base64"], "/w==");
    let order = json!({ "action": "redrive", "filter": { "id": id }, "to": "source", "value_base64": "/v4=" });
    assert_eq!(api.run_batch(&order)["done"], 1);
    assert_eq!(rig.kafka.expect("api-foreign", 1)[0].value.as_deref(), Some(&b"\xfe\xfe"[..]));
    assert_eq!(api.get(&format!("/letters/{id}"))["history"][0]["new_id"], "api-foreign:0:0");
}
