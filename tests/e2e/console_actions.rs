//! An action in the console takes exactly what was shown, and no work is lost on the way to it.

use nixie_tests::{Api, Browser, Nixie, Rig, wait_until};
use serde_json::json;

use crate::*;

const TOKENS: &str = "[admin]\noperators = { alice = 'alice-0123456789ab', bob = 'bob-0123456789abcd' }";

fn signed_in(nixie: &mut Nixie, token: &str, path: &str) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("http://{}{path}", nixie.admin()));
    browser.fill("//input", token);
    browser.press("Sign in");
    browser
}

#[test]
fn an_order_from_a_dialog_that_a_colleague_has_overtaken_is_refused_and_all_orders_are_audited() {
    let rig = Rig::new("two-operators", 1);
    rig.configure_probe(TOKENS);
    let mut nixie = rig.start();
    let (alice, bob) =
        (signed_in(&mut nixie, "alice-0123456789ab", "/"), signed_in(&mut nixie, "bob-0123456789abcd", "/"));
    let order = |browser: &Browser, verb, reason| {
        browser.press(verb);
        browser.fill("//input[@name='reason']", reason);
        browser.press(verb);
    };
    let is_refused = |verb, cause| {
        bob.press(verb);
        bob.expect(&["Nothing was done, since", cause]);
        bob.assert_fits_a_phone("dialog-refused");
        bob.press("Cancel");
    };
    bob.press("Pause");
    order(&alice, "Pause", "first");
    alice.expect(&["Paused by alice"]);
    is_refused("Pause", "paused by alice");

    bob.press("Resume");
    order(&alice, "Resume", "it is over");
    alice.expect(&["Pause…"]);
    order(&alice, "Pause", "it is back");
    alice.expect(&["it is back"]);
    is_refused("Resume", "paused by alice");
    assert_eq!(rig.ask(&["status"])[0]["paused"]["reason"], "it is back");

    let classifier = component("probe-classifier").display().to_string();
    rig.ask(&["plugin", "deploy", &classifier, "--shadow", "--wait", "--reason", "a trial"]);
    [&alice, &bob].into_iter().for_each(|browser| browser.press("Plugins"));
    bob.press("Withdraw");
    alice.press("Promote");
    alice.fill("//input[@name='share']", "100");
    alice.press("Promote");
    alice.expect(&["on probation"]);
    is_refused("Withdraw", "releases have changed");
    assert_eq!(rig.ask(&words("plugin list"))[0]["state"], "live");
    rig.run(&words("plugin rollback --reason slow"), 0);

    let events = rig.ask(&words("dlt audit"));
    assert_eq!(column(&events, "action"), ["pause", "resume", "pause", "deploy", "promote", "rollback"]);
    assert_eq!(json!([events[1]["operator"], events[1]["reason"]]), json!(["alice", "it is over"]));
    assert_eq!(
        json!([events[3]["reason"], events[3]["stage"], events[5]["reason"]]),
        json!(["a trial", "shadow", "slow"])
    );
    bob.press("Audit");
    bob.expect(&["resumed", "it is over", "rolled back"]);
    bob.assert_fits_a_phone("audit-of-route");
}

#[test]
fn a_cluster_and_a_limit_act_on_what_they_list() {
    let rig = Rig::new("exact", 1);
    let topic = "exact-dlt";
    rig.kafka.create(topic, 1, &[]);
    let signature =
        format!("Listener method 'public void a.Loans.on({})' threw exception", "java.lang.String,".repeat(30));
    let messages = [
        "missing 'user'",
        "missing 'user', 'amount'",
        "",
        &format!("{signature}; no member"),
        &format!("{signature}; no book"),
    ];
    let numbered = (b'a'..=b'y').map(|letter| format!("cause {}", letter as char));
    let letter = |(at, message): (usize, String)| {
        let offset = (100 - at).to_string();
        let headers = [("topic", "exact"), ("partition", "0"), ("offset", &offset), ("exception.message", &message)];
        headers
            .into_iter()
            .fold(Record::new("v"), |it, (name, text)| it.with_header(format!("__connect.errors.{name}"), text))
    };
    rig.kafka.produce(topic, messages.map(String::from).into_iter().chain(numbered).enumerate().map(letter));
    let mut console = rig.spawn(&["console", "--brokers", &rig.brokers, "--topic", topic]);
    let api = Api::new(&console.console(), None);
    let taken = |filter| {
        let dry_run = api.post("/dry-runs", &json!({ "action": "discard", "filter": filter, "reason": "a test" }), 200);
        let mut ids = column(dry_run["examples"].as_array().unwrap(), "id");
        ids.sort();
        ids
    };
    let clusters = api.get("/stats")["groups"][0]["clusters"].take();
    assert_eq!(clusters.as_array().unwrap().len(), 30);
    for (offset, message) in
        ["missing 'user'", "missing 'user', 'amount'", "", "no member", "no book"].into_iter().enumerate()
    {
        let cluster = clusters.as_array().unwrap().iter().find(|cluster| cluster["message"] == message).unwrap();
        assert_eq!(taken(json!({ "cluster": cluster["id"] })), [format!("{topic}:0:{offset}")]);
    }
    let mut listed = column(api.get("/letters?limit=3")["items"].as_array().unwrap(), "id");
    listed.sort();
    assert_eq!(taken(json!({ "limit": "3" })), listed);
    assert_eq!(listed, [27, 28, 29].map(|offset| format!("{topic}:0:{offset}")));
}

#[test]
fn ticks_and_edits_outlast_a_reload_and_a_batch_shows_how_its_records_ended() {
    let rig = Rig::new("kept-work", 1);
    rig.configure(NEEDS_NUMBER);
    rig.produce((0..60).map(|number| Record::keyed(format!("key-{number}"), r#"{"n":"x"}"#)));
    let (mut nixie, browser) = (rig.start(), Browser::start());
    rig.expect("DLT", 60);
    let reload = || browser.open(browser.evaluate("location.href").as_str().unwrap());
    let tick = |offset: u32| browser.click(&format!("//input[@aria-label='Select kept-work.DLT:0:{offset}']"));
    browser.open(&format!("http://{}/letters", nixie.admin()));
    [59, 58].into_iter().for_each(tick);
    browser.press("Older");
    tick(0);
    reload();
    browser.press("Redrive 3");
    browser.fill("//textarea", ".more = 1");
    browser.click("//summary[.='More options']");
    browser.fill("//input[@name='rate']", "0.2");
    reload();
    browser.expect(&["Dry run"]);
    let form = "[...document.querySelectorAll('[name=jq], [name=rate]')].map((it) => it.value)";
    assert_eq!(browser.evaluate(form), json!([".more = 1", "0.2"]));

    rig.run(&words("dlt discard --id kept-work.DLT:0:58 --reason first --execute"), 0);
    browser.press("Dry run");
    browser.expect(&["somebody has dealt with it already", "kept-work.DLT:0:58"]);
    browser.press("Redrive 2 dead letters");
    browser.expect(&["of 2 dead letters\n"]);
    browser.press("Dead letters");
    browser.click("//aside//a");
    browser.expect(&["2 of them failed again", "2\ncame back as dead letters"]);
    browser.assert_fits_a_phone("batch-came-back");
    browser.press("came back");
    browser.expect(&["2 dead letters\n", "kept-work.DLT:0:61"]);
    browser.press("Redrive all");
    wait_until("the last rate", || browser.evaluate(form) == json!(["", "0.2"]));
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn the_audit_has_one_row_for_each_dead_letter_while_a_batch_runs() {
    let rig = Rig::new("one-row", 1);
    rig.configure(NEEDS_NUMBER);
    rig.produce_values(["no JSON"; 300]);
    let mut nixie = rig.start();
    rig.expect("DLT", 300);
    let api = Api::new(&nixie.admin(), None);
    api.post(
        "/batches",
        &json!({ "action": "redrive", "filter": {}, "to_topic": "one-row.out", "rate": 100, "batch": "b" }),
        202,
    );
    wait_until("the batch to end", || {
        let ids = column(api.get("/audit?size=1000")["items"].as_array().unwrap(), "id");
        assert_eq!(std::collections::BTreeSet::from_iter(&ids).len(), ids.len());
        ids.len() == 300
    });
}
