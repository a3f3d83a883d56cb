//! What a route's `mask` hides is neither shown nor found, and is never lost.

use nixie_tests::{Api, Browser, RawService, Rig, framed, http_response, wait_until};
use serde_json::{Value, json};

use crate::*;

const MASK: &str = "mask = { fields = ['/card'], headers = ['Authorization'], patterns = ['\\w+@example\\.org'] }\n\
                    [admin]\noperators.on-call = 'on-call-0123456789'\nreaders.wall = 'wall-0123456789abc'";
const SECRETS: [&str; 3] = ["4111222233334444", "s3cret-token", "ada@example.org"];
const VALUE: &str = r#"{"card":4111222233334444,"note":"ask ada@example.org","n":"x"}"#;

fn record(value: &str) -> Record {
    Record::keyed("of-4111222233334444", value).with_header("authorization", "Bearer s3cret-token")
}

/// It answers a record whose `n` is text with that status, and quotes it.
fn with_echo(name: &str, status: u16, lines: &str) -> (Rig, RawService) {
    let service = RawService::start(move |request| match &request.body {
        body if body.contains(r#""x""#) => http_response(status, "", format!("bad {body} for s3cret-token")),
        _ => http_response(200, "", ""),
    });
    let rig = Rig::new(name, 1);
    rig.configure(&format!("{}{lines}\n{MASK}", Service::processor(&service.origin)));
    rig.produce([record(VALUE)]);
    (rig, service)
}

#[track_caller]
fn assert_hidden(shown: &str) {
    // What is in base64 is decoded, so that it counts too.
    let decoded =
        shown.split('"').filter_map(|part| base64::Engine::decode(&base64::prelude::BASE64_STANDARD, part).ok());
    let all = String::from_iter(decoded.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())) + shown;
    assert!(all.contains("[masked") && !SECRETS.iter().any(|secret| all.contains(secret)), "{all}");
}

fn last_body(service: &RawService) -> String {
    service.requests().pop().unwrap().body
}

#[test]
fn no_command_shows_or_finds_it_unless_that_is_audited_and_an_edited_export_keeps_it() {
    let (rig, service) = with_echo("masked-commands", 422, "");
    let _nixie = rig.start();
    assert_has(rig.expect("DLT", 1)[0].header(MESSAGE), &SECRETS);
    let id = "masked-commands.DLT:0:0";
    for command in [
        "list",
        "list --json",
        "list --topic masked-commands.DLT --json",
        "export",
        &format!("show {id}"),
        &format!("show {id} --json"),
        "stats --json",
        "stats --by key",
        "stats --by header:authorization",
        "discard --reason test",
        "redrive --to route --jq .copy=.card",
        "redrive --to route --jq .n=1 --json",
    ] {
        assert_hidden(&rig.run(&words(&format!("dlt {command}")), 0).stdout);
    }
    assert_hidden(&rig.run(&words("dlt redrive --to route --jq error(.note)"), 1).stderr);
    for filter in [
        "--key of-4111222233334444",
        "--message 41112222",
        "--where .card==4111222233334444",
        "--search of-4111222233334444",
    ] {
        assert_eq!(rig.ask(&words(&format!("dlt list {filter}"))).len(), 0, "{filter}");
        assert_eq!(rig.ask(&words(&format!("dlt list {filter} --reveal ticket-7"))).len(), 1, "{filter}");
    }
    assert_has(&rig.run(&words(&format!("dlt show {id} --reveal ticket-8")), 0).stdout, &SECRETS);
    let reveals = rig.ask(&words("dlt audit"));
    assert_eq!(
        json!([reveals.len(), reveals[4]["action"], reveals[4]["reason"], reveals[4]["id"]]),
        json!([5, "reveal", "ticket-8", id])
    );

    let mut line = rig.run(&words("dlt export"), 0).json_lines().remove(0);
    let redrive = |line: &Value, status| {
        rig.run_on(&line.to_string(), &words("dlt redrive --to route --from - --execute"), status)
    };
    let shown = line["value"].as_str().unwrap().to_owned();
    line["value"] = shown.replace(r#""card":""#, r#""card":"x"#).into();
    assert_has(&redrive(&line, 1).stderr, &["stands for nothing"]);
    line["value"] = shown.replace(r#""x""#, "7").into();
    redrive(&line, 0);
    wait_until("the redrive", || last_body(&service) == VALUE.replace(r#""x""#, "7"));
    assert_hidden(&String::from_iter(rig.kafka.read(&rig.topic("DLT.audit")).iter().map(Record::text)));

    rig.run(&words("dlt archive archive"), 0);
    let archived =
        format!("dlt export --archive archive --state all --brokers {} --topic masked-commands.DLT", rig.brokers);
    assert_eq!(rig.run(&words(&archived), 0).json_lines()[0]["value"], VALUE);
}

#[test]
fn a_reader_neither_sees_nor_finds_it_and_an_operator_reveals_and_edits_it() {
    let (rig, service) = with_echo("masked-pages", 422, "");
    let mut nixie = rig.start();
    rig.expect("DLT", 1);
    let (reader, letter) = (Api::new(&nixie.admin(), Some("wall-0123456789abc")), "/letters/masked-pages.DLT:0:0");
    ["/letters", letter, "/stats", "/stats?by=key"]
        .into_iter()
        .for_each(|path| assert_hidden(&reader.get(path).to_string()));
    for query in [
        "search=Bearer%20s3cret-token",
        "header=authorization=Bearer%20s3cret-token",
        "message=ada@",
        "where=tojson|test(%224111222%22)",
    ] {
        assert_eq!(reader.get(&format!("/letters?{query}"))["total"], 0, "{query}");
    }
    assert_eq!(reader.get("/letters?where=.n==%22x%22")["total"], 1);
    reader.refusal(&format!("{letter}/reveal"), Some(&json!({ "reason": "curious" })), 403);

    let browser = Browser::start();
    browser.open(&format!("http://{}{letter}", nixie.admin()));
    browser.fill("//input", "on-call-0123456789");
    browser.press("Sign in");
    browser.expect(&["Reveal…"]);
    assert_hidden(&browser.text());
    browser.assert_fits_a_phone("letter-masked");
    browser.press("Reveal");
    browser.fill("//input[@name='reason']", "ticket 7");
    browser.press("Reveal");
    browser.expect(&SECRETS);
    browser.press("Edit and redrive");
    browser.expect(&["Dry run"]);
    let shown = browser.evaluate("document.querySelector('textarea').value");
    browser.fill("//textarea", &shown.as_str().unwrap().replace(r#""x""#, "7"));
    browser.press("Dry run");
    browser.expect(&["Redrive 1 dead letter"]);
    assert_hidden(&browser.text());
    browser.press("Redrive 1 dead letter");
    wait_until("the redrive", || last_body(&service) == VALUE.replace(r#""x""#, "7"));
    wait_until("its event", || reader.get("/audit?state=redriven")["total"] == 1);
    assert_hidden(&reader.get("/audit").to_string());
    let history = reader.get(letter)["history"].take();
    assert_eq!(
        json!([history[0]["operator"], history[0]["reason"], history[1]["value_sha256"]]),
        json!(["on-call", "ticket 7", null])
    );
}

#[test]
fn a_skipped_record_is_masked_in_the_audit_topic_and_is_redriven_whole_from_its_source() {
    let (rig, service) = with_echo("masked-skips", 422, "on.rejected.then = 'skip'");
    let _nixie = rig.start();
    assert_hidden(&rig.expect("DLT.audit", 1)[0].text());
    assert_hidden(&rig.run(&words("dlt export --state skipped"), 0).stdout);
    assert_has(&rig.run(&words("dlt show masked-skips.DLT.audit:0:0 --reveal ticket"), 0).stdout, &[VALUE]);
    rig.run(&words("dlt redrive --state skipped --to route --jq .n=7 --execute"), 0);
    wait_until("the redrive", || last_body(&service) == VALUE.replace(r#""x""#, "7"));
}

#[test]
fn a_waiting_record_is_masked_and_so_are_events_that_are_older_than_the_mask() {
    let (rig, _service) =
        with_echo("masked-waits", 500, "retry = { backoff = '1ms', max_backoff = '1ms', delays = ['1h'] }");
    let _nixie = rig.start();
    wait_until("the retry topic", || rig.ask(&words("retry list")).first().is_some_and(|it| it["in_place"] == false));
    assert_hidden(&rig.run(&words("retry list --json"), 0).stdout);
    assert_eq!(rig.ask(&words("retry list --key of-4111222233334444")).len(), 0);
    rig.run(&words("retry give-up --reason test --execute"), 0);
    assert_hidden(&rig.expect("DLT.audit", 1)[0].text());

    let config = std::fs::read_to_string(rig.path("nixie.toml")).unwrap();
    rig.write("earlier.toml", config.replace("mask = ", "# "));
    rig.run(&words("dlt discard --reason test --execute -c earlier.toml"), 0);
    assert_has(&rig.kafka.read(&rig.topic("DLT.audit")).pop().unwrap().text(), &SECRETS);
    assert_hidden(&rig.run(&words("dlt audit --json"), 0).stdout);
}

#[test]
fn a_value_that_names_a_schema_is_masked_as_json_and_keeps_its_frame() {
    let rig = Rig::new("masked-frames", 1);
    rig.configure(&format!("{NEEDS_NUMBER}{MASK}"));
    rig.produce([Record::new(framed(7, VALUE.as_bytes()))]);
    let _nixie = rig.start();
    rig.expect("DLT", 1);
    let mut line = rig.run(&words("dlt export"), 0).json_lines().remove(0);
    assert_hidden(&line.to_string());
    line["value_json"] = line["value_json"].as_str().unwrap().replace(r#""x""#, "7").into();
    rig.run_on(&line.to_string(), &words("dlt redrive --to route --from - --execute"), 0);
    assert_eq!(rig.expect("out", 1)[0].value, Some(framed(7, VALUE.replace(r#""x""#, "7").as_bytes())));
}
