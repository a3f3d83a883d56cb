//! Real runs of `dlt redrive`, `discard` and `quarantine`: the audit, the backlog, and what can go wrong meanwhile.

use std::collections::BTreeMap;

use nixie_tests::{Record, Rig, wait_until};
use serde_json::json;

use crate::*;

/// Every record is parked, on the DLT. Those that are redriven to `{name}.out` stay there.
fn with_letters(name: &str, count: usize, keys: usize) -> Rig {
    let rig = Rig::new(name, 3);
    rig.configure("processor.plugin = 'builtin:library'\non.corrupt.then = 'dead-letter'");
    rig.produce(numbered(count, keys));
    rig.catch_up();
    rig
}

fn backlog(rig: &Rig, suffix: &str) -> i64 {
    rig.kafka.commits(&rig.topic("dlt"), &rig.topic(suffix), 1)[0].0
}

#[track_caller]
fn assert_keys_in_order(records: &[Record]) {
    let mut last = BTreeMap::new();
    for record in records {
        let number: usize = record.text().parse().unwrap();
        assert!(last.insert(&record.key, number) <= Some(number), "{number} comes after a later one of its key");
    }
}

#[test]
fn records_that_keep_failing_are_sent_once_a_run_and_then_capped() {
    let rig = with_letters("capped", 10, 10);
    let mut nixie = rig.start();
    for round in 1..=2 {
        assert_eq!(rig.ask(&words("dlt redrive --to source --max-redrives 2 --execute")).pop().unwrap()["done"], 10);
        assert_eq!(rig.expect("DLT", 10 + 10 * round).pop().unwrap().header("x-redrive"), round.to_string());
    }
    assert_has(
        &rig.run(&words("dlt redrive --to source --max-redrives 2 --execute"), 1).stdout,
        &["raise --max-redrives", "10 left out"],
    );
    assert_eq!(rig.kafka.count("capped"), 30);
    assert_eq!(
        rig.ask(&words("dlt stats"))[0]["redrives"],
        json!({ "redriven": 20, "parked_again": 20, "skipped": 0, "pending": 0, "success_rate": 0.0 })
    );
    nixie.expect_metric("nixie_redriven_records_total", &[("outcome", "dead_lettered")], 20);
    nixie.expect_metric("nixie_open_letters", &[("topic", "capped.DLT")], 10);
    assert_eq!(backlog(&rig, "DLT"), 20);
}

#[test]
fn a_run_stops_when_most_of_its_records_come_back_and_a_resumed_one_keeps_its_selection() {
    let rig = with_letters("relapsing", 3000, 3000);
    let _nixie = rig.start();
    let command = "dlt redrive --to source --batch again --rate 200 --execute";
    assert_has(&rig.run(&words(command), 1).stdout, &["being parked again", "not reached", "--batch again"]);
    assert!(rig.kafka.count("relapsing") < 6000);
    assert_has(&rig.run(&words(&command.replace("source", "route")), 1).stderr, &["began with other filters"]);
    rig.run(&words("dlt redrive --to source --batch again --keep-going --execute"), 0);
    assert_eq!(rig.kafka.count("relapsing"), 6000);
}

#[test]
fn a_killed_run_resumes_with_its_uncertain_letters_shown_and_their_keys_held() {
    let rig = with_letters("cut-off", 600, 20);
    let command = |flags: &str| format!("dlt redrive --to-topic cut-off.out --batch b --execute --json {flags}");
    let first = rig.spawn(&words(&command("--rate 50")));
    wait_until("some records", || rig.kafka.count("cut-off.out") >= 20);
    drop(first);
    // What a kill leaves if it comes between a claim and its sending, for the first letter that is still open.
    let open = rig.ask(&words("dlt list")).into_iter().find(|row| row["state"] == "open").unwrap();
    let [partition, offset, time] = ["partition", "offset", "timestamp"].map(|it| &open[format!("original_{it}")]);
    let claim = json!({ "version": 1, "action": "redrive", "step": "intent", "state": "uncertain", "batch": "b", "at": 0, "parked_at": open["parked_at"] });
    let identity = format!("cut-off:cut-off:{partition}:{offset}:0:{time}");
    rig.kafka.produce("cut-off.DLT.audit", [Record::keyed(identity, claim.to_string())]);
    let uncertain = rig.ask(&words("dlt list --state uncertain"));
    assert!(column(&uncertain, "id").contains(&open["id"].as_str().unwrap().into()));

    let summary = rig.run(&words(&command("")), 1).json_lines().pop().unwrap();
    assert_eq!(summary["uncertain"], uncertain.len());
    assert_eq!(
        ["done", "done_before", "held_back", "uncertain"]
            .map(|name| summary[name].as_u64().unwrap())
            .iter()
            .sum::<u64>(),
        600
    );
    assert!(summary["held_back"].as_u64() > Some(0));
    rig.run(&words(&command("--state uncertain")), 0);
    rig.run(&words(&command("")), 0);

    let sent = rig.kafka.read("cut-off.out");
    assert_eq!(sorted_numbers(sent.iter().map(Record::text)), Vec::from_iter(0..600));
    assert_keys_in_order(&sent);
    assert_eq!(backlog(&rig, "DLT"), 600);
}

#[test]
fn an_uncertain_letter_that_has_arrived_is_recorded_and_not_sent_again() {
    let rig = with_letters("arrived", 1, 1);
    rig.run(&words("dlt redrive --to source --pipe tr\t0\t7 --execute"), 0);
    let [_, intent, done] = &rig.expect("DLT.audit", 3)[..] else { panic!("an opening, an intent and a result") };
    // The intent once more, as if the result had never been written.
    let mut unanswered = intent.json();
    unanswered["after"] = 2.into();
    rig.kafka.produce("arrived.DLT.audit", [Record { value: Some(unanswered.to_string().into()), ..intent.clone() }]);

    let command = "dlt redrive --to source --state uncertain";
    assert_has(&rig.run(&words(command), 0).stdout, &["on the target already"]);
    rig.run(&words(&format!("{command} --execute")), 0);
    let recorded = rig.ask(&words("dlt audit")).pop().unwrap();
    for field in ["state", "new_id", "value_base64"] {
        assert_eq!(recorded[field], done.json()[field]);
    }
    assert_eq!(rig.kafka.count("arrived"), 2);
}

#[test]
fn an_interrupted_run_leaves_nothing_uncertain() {
    let rig = with_letters("interrupted", 600, 20);
    let command = "dlt redrive --to-topic interrupted.out --batch b --limit 500 --execute";
    let first = rig.spawn(&words(&format!("{command} --rate 20")));
    wait_until("some records", || rig.kafka.count("interrupted.out") > 0);
    first.signal("INT");
    assert_has(&first.wait().expect_status(1).stdout, &["it was interrupted"]);
    rig.run(&words(command), 0);
    assert_keys_in_order(&rig.expect("out", 500));
}

#[test]
fn parts_keep_the_order_of_a_key_whose_later_record_was_parked_first() {
    let rig = Rig::new("parts", 1);
    rig.configure("processor.plugin = 'builtin:library'\nretry.backoff = '1ms'");
    // The quarantine topic is read after the DLT.
    let values = ["no loan", "member=M-1 payload=bad"];
    rig.produce(values.map(|value| Record::keyed("k", value)));
    rig.catch_up();
    assert_eq!([rig.kafka.count("parts.quarantine"), rig.kafka.count("parts.DLT")], [1, 1]);
    for _ in values {
        assert_eq!(rig.ask(&words("dlt archive store --limit 1"))[0]["added"], 1);
        rig.run(&words("dlt redrive --to-topic parts.out --limit 1 --execute"), 0);
    }
    assert_eq!(Vec::from_iter(rig.expect("out", 2).iter().map(Record::text)), values);
}

#[test]
fn a_record_with_no_evidence_is_not_open_again_once_it_is_quarantined() {
    let rig = with_letters("placed", 0, 1);
    rig.kafka.produce("placed.DLT", [Record::new("bare")]);
    rig.run(&words("dlt quarantine --reason unknown --execute"), 0);
    assert_eq!(column(&rig.ask(&words("dlt list --state all")), "state"), ["quarantined"; 2]);
}

#[test]
fn two_operators_at_once_send_no_letter_twice() {
    let rig = with_letters("rivals", 3000, 1500);
    let command = |operator: &str| {
        format!("dlt redrive --to-topic rivals.out --rate 1000 --execute --json --operator {operator}")
    };
    let runs = ["day", "night"].map(|operator| rig.spawn(&words(&command(operator))));
    let summaries = runs.map(|run| run.wait().json_lines().pop().unwrap());
    assert!(summaries.iter().any(|summary| summary["taken"].as_u64() > Some(0)), "they did not meet: {summaries:?}");
    // For what each has held back behind the other.
    rig.run(&words(&command("morning")), 0);
    let sent = rig.expect("out", 3000);
    assert_eq!(sorted_numbers(sent.iter().map(Record::text)), Vec::from_iter(0..3000));
    assert_keys_in_order(&sent);
    assert_eq!(rig.ask(&words("dlt audit --state redriven")).len(), 3000);
}

#[test]
fn discards_and_quarantines_are_audited_and_the_daemon_keeps_the_backlog() {
    let rig = Rig::new("closing", 1);
    rig.configure(
        "processor.plugin = 'builtin:library'\non.corrupt.then = 'dead-letter'\ndead_letter.retention = '10d'",
    );
    let mut nixie = rig.start();
    rig.produce(["a", "b", "c"].map(|key| Record::keyed(key, "?")));
    let letters = rig.expect("DLT", 3);
    nixie.expect_metric("nixie_open_letters", &[], 3);
    nixie.wait_for_metric("nixie_oldest_letter_expiry_seconds", &[], |seconds| {
        (860_000.0..=864_000.0).contains(&seconds)
    });
    assert_eq!(backlog(&rig, "DLT"), 0);

    let [first, second] = [0, 1].map(|at| String::from_utf8(letters[at].key.clone().unwrap()).unwrap());
    assert_has(&rig.run(&words("dlt discard --execute"), 2).stderr, &["--reason"]);
    assert_has(&rig.run(&words("dlt discard --reason test"), 0).stdout, &["would discard 3 dead letters"]);
    rig.run(&words(&format!("dlt quarantine --key {second} --reason legal --operator night --execute")), 0);
    assert_eq!((rig.expect("quarantine", 1).remove(0), backlog(&rig, "DLT")), (letters[1].clone(), 0));
    rig.run(&words(&format!("dlt discard --key {first} --reason test --operator day --execute")), 0);
    nixie.expect_metric("nixie_open_letters", &[], 1);
    wait_until("the backlog", || [backlog(&rig, "DLT"), backlog(&rig, "quarantine")] == [2, 1]);
    assert_eq!(column(&rig.ask(&words("dlt list --state all")), "state"), ["discarded", "quarantined", "open"]);
    let events = rig
        .ask(&words("dlt audit"))
        .into_iter()
        .map(|it| json!([it["action"], it["id"], it["operator"], it["reason"], it["new_id"]]));
    let wanted = [
        json!(["quarantine", "closing.DLT:0:1", "night", "legal", "closing.quarantine:0:0"]),
        json!(["discard", "closing.DLT:0:0", "day", "test", null]),
    ];
    assert_eq!(Vec::from_iter(events), wanted);
    assert_has(
        &rig.run(&words("dlt redrive --to source --id closing.DLT:0:0"), 1).stderr,
        &["is discarded already", "add --state discarded"],
    );
    nixie.stop();

    // The same records, parked anew on a new DLT.
    ["closing.DLT", "closing.quarantine"].into_iter().for_each(|topic| rig.kafka.delete(topic));
    rig.kafka.commit("closing", "closing", 0, "");
    rig.catch_up();
    assert_eq!(column(&rig.ask(&words("dlt list --state all")), "state"), ["open"; 3]);
}
