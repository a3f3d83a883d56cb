//! `nixie retry list`, `now` and `give-up`.

use nixie_tests::{Record, Reply, Rig, Service, wait_for, wait_until};
use serde_json::{Value, json};

use crate::*;

const ON_KAFKA: &str = "retry.delays = ['1h']\nbreaker.failures = 10000\n";
const IN_PLACE: &str = "retry.delays = []\nbreaker.failures = 10000\n";

/// It asks for an hour's wait for each value that begins with `bad` or `slow`.
fn picky() -> Service {
    let wait = |status| Reply { header: Some(("retry-after", "3600".into())), ..Reply::now(status) };
    Service::start(move |request| match &request.body {
        body if body.starts_with("bad") => wait(503),
        body if body.starts_with("slow") => wait(502),
        _ => Reply::now(200),
    })
}

/// Key `a` fails with two followers, key `b` fails with none, and key `c` succeeds.
fn with_two_failing_keys(name: &str, lines: &str) -> (Rig, Service) {
    let (rig, service) = (Rig::new(name, 1), picky());
    configure_http(&rig, &service, lines);
    let records = [("a", "bad"), ("a", "a1"), ("b", "slow"), ("a", "a2"), ("c", "c1")];
    rig.produce(records.map(|(key, value)| Record::keyed(key, value)));
    (rig, service)
}

fn list(rig: &Rig, filter: &str) -> Vec<Value> {
    rig.ask(&words(&format!("retry list {filter}")))
}

fn sorted_keys(rows: &[Value]) -> Vec<String> {
    let mut keys = column(rows, "original_key");
    keys.sort();
    keys
}

/// Returns the row of key `a`, once both failing keys are listed as wanted and `a` has its followers.
#[track_caller]
fn wait_for_both(rig: &Rig, in_place: bool) -> Value {
    if !in_place {
        rig.wait_for_no_lag();
    }
    wait_for("both failing records", || {
        let rows = list(rig, "");
        let is_ready = rows.len() == 2 && rows.iter().all(|row| row["in_place"] == in_place);
        rows.into_iter().find(|row| is_ready && row["original_key"] == "a" && row["followers"] == 2)
    })
}

fn fields(row: &Value, names: &str) -> Value {
    words(names)
        .into_iter()
        .map(|name| row.get(name).unwrap_or_else(|| panic!("{row} has no {name}")).clone())
        .collect()
}

#[test]
fn records_that_wait_on_kafka_are_listed_and_filtered_with_and_without_an_instance() {
    let (rig, _service) = with_two_failing_keys("retry-list", ON_KAFKA);
    let nixie = rig.start();
    let row = wait_for_both(&rig, false);
    assert_eq!(
        fields(&row, "route original_topic original_partition original_offset class error_type retry_count problem"),
        json!(["retry-list", "retry-list", 0, 0, "transient", "http.503", 1, null])
    );
    assert!(row["due_at"].as_i64().unwrap() - row["first_fail_ts"].as_i64().unwrap() > 3_000_000, "{row}");
    let trace = row["trace_id"].as_str().unwrap();
    let table = rig.run(&["retry", "list"], 0).stdout;
    assert_has(&table, &["FOLLOWERS", "retry-list:0:0", "retry-list:0:2", "http.503", "http.502", trace]);
    nixie.stop();

    let stopped = rig.run(&words("retry list --json"), 0);
    assert_has(&stopped.stderr, &["no instance runs"]);
    let rows = stopped.json_lines();
    assert_eq!(sorted_keys(&rows), ["a", "b"]);
    assert!(rows.is_sorted_by_key(|row| row["first_fail_ts"].as_i64()), "{rows:?}");
    assert_eq!(column(&list(&rig, "--limit 1"), "location"), column(&rows[..1], "location"));
    for (filter, keys) in [
        ("--key b", &["b"][..]),
        ("--key a --key b --key c", &["a", "b"]),
        ("--origin retry-list:0:2", &["b"]),
        ("--origin retry-list:0:1", &[]),
        ("--error-type http.503 --route retry-list", &["a"]),
        ("--error-type http.503 --key b", &[]),
        ("--class rejected", &[]),
        (&format!("--trace-id {trace}"), &["a"]),
    ] {
        assert_eq!(sorted_keys(&list(&rig, filter)), keys, "{filter}");
    }
    assert_has(&rig.run(&words("retry list --origin 7"), 2).stderr, &["topic:partition:offset"]);
    assert_has(&rig.run(&words("retry list --route other"), 2).stderr, &["no route `other`"]);
}

#[test]
fn a_record_whose_copy_is_gone_is_listed_as_unknown() {
    let (rig, _service) = with_two_failing_keys("retry-gone", ON_KAFKA);
    let nixie = rig.start();
    wait_for_both(&rig, false);
    nixie.stop();
    let topic = rig.topic("retry.1");
    rig.kafka.delete_below(&topic, rig.kafka.ends(&topic)[0]);

    let listed = rig.run(&words("retry list --key a --json"), 0);
    assert_has(&listed.stderr, &["1 failing record", "no longer has the record"]);
    assert_eq!(fields(&listed.json_lines()[0], "original_key error_type followers"), json!([null, null, 2]));
    let filtered = rig.run(&words("retry list --error-type http.503"), 0);
    assert_has(&filtered.stderr, &["leaves out 2 failing records"]);
    assert_has(&filtered.stdout, &["No failing record is known to match."]);
}

#[test]
fn now_ends_the_wait_of_the_selected_record_alone() {
    for (name, lines, in_place) in [("retry-now", ON_KAFKA, false), ("retry-now-in-place", IN_PLACE, true)] {
        let (rig, service) = with_two_failing_keys(name, lines);
        let _nixie = rig.start();
        let row = wait_for_both(&rig, in_place);
        assert_eq!(fields(&row, "original_offset error_type"), json!([0, "http.503"]));
        assert_eq!(row["error_message"].is_null(), in_place);
        service.answer(|_| Reply::now(200));

        let command = "retry now --key a --reason fixed --operator ada";
        assert_has(&rig.run(&words(command), 0).stdout, &["would make 1 failing record due"]);
        assert_eq!(rig.kafka.count(&rig.topic("DLT.audit")), 0);
        assert_has(&rig.run(&words(&format!("{command} --execute")), 0).stdout, &["1 record made due."]);
        wait_until("the key's records", || service.accepted().len() == 4);
        assert_eq!(service.accepted(), ["c1", "bad", "a1", "a2"]);
        wait_until("only the other key to wait", || sorted_keys(&list(&rig, "")) == ["b"]);
        let events = rig.ask(&["dlt", "audit"]);
        assert_eq!(events.len(), 1);
        assert_eq!(
            fields(&events[0], "action operator reason original_key"),
            json!(["retry-now", "ada", "fixed", "a"])
        );
    }
}

#[test]
fn give_up_dead_letters_a_record_with_its_own_failure_and_its_followers_run_in_order() {
    for (name, lines, in_place) in [("give-up", ON_KAFKA, false), ("give-up-in-place", IN_PLACE, true)] {
        let (rig, service) = with_two_failing_keys(name, lines);
        let _nixie = rig.start();
        let row = wait_for_both(&rig, in_place);
        assert_has(&rig.run(&words("retry give-up --execute"), 2).stderr, &["--reason"]);
        let command = "retry give-up --error-type http.503 --reason hopeless --operator ada";
        let dry_run = rig.run(&words(command), 0).stdout;
        assert_has(&dry_run, &[&format!("{name}:0:0"), "would dead-letter 1 failing record, and 2 "]);
        assert_eq!(column(&rig.ask(&words(command)), "kind"), ["record", "summary"]);
        assert_eq!(["DLT", "DLT.audit"].map(|suffix| rig.kafka.count(&rig.topic(suffix))), [0, 0]);

        let lines = rig.ask(&words(&format!("{command} --execute")));
        assert_eq!(fields(&lines[0], "original_offset result"), json!([0, "dead_lettered"]));
        assert_eq!(fields(&lines[1], "records dead_lettered"), json!([1, 1]));
        assert_eq!(sorted_keys(&list(&rig, "")), ["b"]);
        wait_until("the followers", || service.accepted().len() == 3);
        assert_eq!(service.accepted(), ["c1", "a1", "a2"]);
        assert_eq!(service.requests().iter().filter(|request| request.body == "bad").count(), 1);

        let letters = rig.ask(&["dlt", "list"]);
        assert_eq!(column(&letters, "state"), ["open"]);
        let shared =
            "original_key original_offset original_timestamp class error_type retry_count first_fail_ts trace_id";
        assert_eq!(fields(&letters[0], shared), fields(&row, shared));
        assert!(in_place || letters[0]["error_message"] == row["error_message"], "{row}");
        assert_has(&rig.run(&["dlt", "audit"], 0).stdout, &["give-up", "requested", "ada", "hopeless"]);
        assert_has(&rig.run(&["dlt", "show", letters[0]["id"].as_str().unwrap()], 0).stdout, &["hopeless"]);
        assert!(rig.ask(&words("dlt audit --state open")).is_empty());
    }
}

#[test]
fn a_command_with_no_instance_is_stored_and_carried_out_at_the_next_start() {
    let (rig, service) = with_two_failing_keys("retry-stored", &format!("{ON_KAFKA}dead_letter.audit_values = false"));
    let nixie = rig.start();
    wait_for_both(&rig, false);
    nixie.stop();

    let nothing = rig.run(&words("retry give-up --key c --reason hopeless --execute"), 0);
    assert_has(&nothing.stdout, &["nothing was done"]);
    let stored = rig.run(&words("retry give-up --reason hopeless --execute"), 0).stdout;
    assert_has(&stored, &["2 records is stored, and is carried out when one starts"]);
    assert!(!stored.contains("dead-lettered"), "{stored}");
    let keys = Value::from_iter(rig.ask(&["dlt", "audit"]).iter().map(|event| event["original_key"].clone()));
    assert_eq!(keys, json!([null, null]));

    rig.catch_up();
    assert_eq!(summary(&rig.expect("DLT", 2), &[ERROR_TYPE]), ["bad: http.503", "slow: http.502"]);
    assert_eq!(service.accepted(), ["c1", "a1", "a2"]);
}

#[test]
fn a_record_is_listed_and_given_up_while_the_breaker_is_open() {
    let (rig, service) = (Rig::new("retry-breaker", 1), Service::start(|_| Reply::now(503)));
    configure_http(&rig, &service, "breaker.failures = 3");
    rig.produce(numbered(10, 10));
    let mut nixie = rig.start();
    nixie.wait_for_log("breaker is open");
    let row = wait_for("a failing record", || list(&rig, "--limit 1").pop());
    assert_eq!(fields(&row, "in_place error_type followers"), json!([true, "http.503", 0]));

    let offset = &row["original_offset"];
    let command = format!("retry give-up --origin retry-breaker:0:{offset} --reason poison --execute");
    assert_has(&rig.run(&words(&command), 0).stdout, &["1 record dead-lettered."]);
    assert_eq!(summary(&rig.expect("DLT", 1), &[ERROR_TYPE]), [format!("{offset}: http.503")]);
}

#[test]
fn with_no_checkpoint_topic_the_list_works_and_a_command_says_what_is_missing() {
    let (rig, _service) = with_two_failing_keys("retry-no-topic", IN_PLACE);
    rig.run(&words("topics --create"), 0);
    rig.kafka.delete(&rig.topic("checkpoints"));
    let _nixie = rig.spawn_with(&[("NIXIE_KAFKA__CREATE_TOPICS", "false")], &["run"]);
    wait_for_both(&rig, true);
    let refused = rig.run(&words("retry now --reason fixed --execute"), 1);
    assert_has(&refused.stderr, &["`retry-no-topic.checkpoints` does not exist", "`nixie topics`"]);
    assert_eq!(rig.kafka.count(&rig.topic("DLT.audit")), 0);
}

#[test]
fn hostile_keys_and_messages_stay_text() {
    let (rig, service) = (Rig::new("retry-hostile", 1), picky());
    configure_http(&rig, &service, ON_KAFKA);
    let key = "-\u{1b}[2J\n\u{202e}x";
    rig.produce([
        Record::keyed(key, "bad \u{1b}]0;title\u{7}"),
        Record::keyed(&b"\xff\xfe"[..], "bad"),
        Record::new("bad"),
    ]);
    let _nixie = rig.start();
    rig.wait_for_no_lag();
    wait_until("all three", || list(&rig, "").len() == 3);

    assert_eq!(column(&rig.ask(&["retry", "list", "--key", key]), "original_key"), [key]);
    let table = rig.run(&["retry", "list"], 0).stdout;
    assert_has(&table, &["\\u001b[2J\\n\\u202ex", "\\xff\\xfe"]);
    assert_eq!(table.lines().count(), 4, "{table}");
    for command in ["retry list --json", "retry give-up --reason x", "retry give-up --reason x --execute", "dlt audit"]
    {
        let output = rig.run(&words(command), 0);
        assert!(!(output.stdout + &output.stderr).contains(['\u{1b}', '\u{7}', '\u{202e}']), "{command}");
    }
}
