//! The console's pages, in headless Chromium.

use nixie_tests::{Api, Browser, Record, Reply, Rig, Service, wait_until};
use reqwest::Method;
use serde_json::json;

use crate::{NEEDS_NUMBER, words};

const TOKEN: &str = "0123456789abcdef";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const MARKUP: &str =
    "</textarea></pre><img id=planted src=x onerror=window.planted=1><script>window.planted=1</script>";

#[track_caller]
fn assert_text_stayed_text(browser: &Browser) {
    browser.expect(&[MARKUP]);
    assert_eq!(
        browser.evaluate("[typeof window.planted, document.querySelectorAll('main img').length]"),
        json!(["undefined", 0])
    );
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_letter_full_of_html_is_found_by_its_trace_edited_and_redriven() {
    let rig = Rig::new("pages", 1);
    let tables =
        format!("[admin]\noperators.on-call = '{TOKEN}'\n[tracing]\nurl = 'http://localhost:1/trace/{{trace_id}}'");
    rig.configure(&format!("{NEEDS_NUMBER}{tables}"));
    let value = |n: &str| format!(r#"{{"html":"{MARKUP}","id":12345678901234567890,"n":{n}}}"#);
    let odd = Record::keyed(MARKUP, value(r#""seven""#)).with_header(MARKUP, "\u{202e}reversed");
    rig.produce([
        Record::keyed("other", "no JSON"),
        odd.with_header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-01")),
    ]);
    let mut nixie = rig.start();
    rig.expect("DLT", 2);

    let browser = Browser::start();
    browser.open(&format!("http://{}/letters?class=corrupt", nixie.admin()));
    browser.fill("//input", "wrong");
    browser.press("Sign in");
    browser.expect(&["does not know that token"]);
    browser.assert_fits_a_phone("sign-in");
    browser.fill("//input", TOKEN);
    browser.press("Sign in");
    browser.expect(&["2 dead letters", "DESERIALIZE", "Parked over time"]);
    browser.fill("//input[@type='search']", "pages.DLT:0:0");
    browser.press("Search");
    browser.expect(&["no JSON", "Edit and redrive"]);
    browser.open(&format!("http://{}/letters?class=corrupt&search={}", nixie.admin(), &TRACE[..8]));
    browser.expect(&["1 dead letter\n"]);
    browser.fill("//input[@type='search']", TRACE);
    browser.press("Search");
    wait_until("the search", || browser.evaluate("location.search") == format!("?class=corrupt&search={TRACE}"));
    browser.expect(&["1 dead letter\n"]);
    assert_text_stayed_text(&browser);

    browser.assert_fits_a_phone("letters");

    browser.press("DLT:0:1");
    browser.expect(&["\"id\": 12345678901234567890", "\\u202ereversed", "VALIDATION"]);
    assert_eq!(browser.evaluate("document.querySelector('a[rel]').href"), format!("http://localhost:1/trace/{TRACE}"));
    assert_text_stayed_text(&browser);

    browser.assert_fits_a_phone("letter");

    browser.press("Edit and redrive");
    browser.press("Dry run");
    browser.expect(&["Redrive 1 dead letter anyway"]);
    browser.fill("//textarea", &value("7"));
    assert!(!browser.text().contains("anyway"), "a dry run outlives its form");
    browser.press("Dry run");
    browser.expect(&["-   \"n\": \"seven\"", "+   \"n\": 7"]);
    browser.fill("//input[@name='reason']", MARKUP);
    assert_text_stayed_text(&browser);
    assert_eq!(rig.kafka.count("pages.DLT.audit"), 0);
    browser.assert_fits_a_phone("dry-run");

    browser.press("Redrive 1 dead letter");
    browser.expect(&["1 dead letter redriven"]);
    let redriven = rig.expect("out", 1).remove(0);
    assert_eq!((redriven.text(), redriven.key.as_deref()), (value("7"), Some(MARKUP.as_bytes())));
    browser.press("See the audit");
    browser.expect(&["1 event", "on-call", "value: edited"]);
    assert_text_stayed_text(&browser);
    browser.assert_fits_a_phone("audit");
    browser.press("pages.DLT:0:1");
    browser.expect(&["Redrive again", "pages.checkpoints:0:0", "Value that was sent", "\"n\": 7"]);
    browser.assert_fits_a_phone("letter-redriven");

    browser.press("Dead letters");
    browser.click("//td//input");
    browser.press("Discard 1");
    browser.fill("//input[@name='reason']", "test traffic");
    browser.press("Dry run");
    browser.press("Discard 1 dead letter");
    browser.press("Open dead letters");
    browser.expect(&["No open dead letters"]);

    let cookie = browser.cookies()[0].take();
    let copy = format!("{}={}", cookie["name"].as_str().unwrap(), cookie["value"].as_str().unwrap());
    let mut other = rig.spawn(&["console"]);
    let host = nixie.admin();
    let status_at = |address: &str| {
        let api = Api::new(address, Some(TOKEN)).with_header("authorization", "none");
        api.with_header("host", &host).with_header("cookie", &copy).send(Method::GET, "/api/v1/session", None).0
    };
    assert_eq!([status_at(&host), status_at(&other.console())], [200, 200]);
    browser.press("Sign out");
    browser.expect(&["Sign in to nixie"]);
    assert_eq!(status_at(&host), 401);
    wait_until("the other console to end the session", || status_at(&other.console()) == 401);
    browser.fill("//input", TOKEN);
    browser.press("Sign in");
    browser.expect(&["Overview"]);
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_held_route_stands_out_with_its_cause_and_its_mend() {
    let (rig, service) = (Rig::new("held-page", 1), Service::start(|_| Reply::now(401)));
    crate::configure_http(&rig, &service, "owner = 'night-team'");
    rig.produce_values(["a"]);
    let (mut nixie, browser) = (rig.start(), Browser::start());
    browser.open(&format!("http://{}/", nixie.admin()));
    browser.expect(&["0 of 1", "breaker open", "http.401", "fix the service", "night-team", "held-page.retry.2"]);
    browser.assert_fits_a_phone("overview-breaker");
    browser.press("Pause");
    browser.fill("//input[@name='reason']", MARKUP);
    browser.press("Pause");
    browser.expect(&["Paused by", "paused, breaker open", "makes no probe"]);
    assert!(!browser.text().contains("fix the service"));
    assert_text_stayed_text(&browser);
    assert_eq!(rig.ask(&["status"])[0]["paused"]["reason"], MARKUP);
}

#[test]
fn the_demo_serves_all_that_it_says_to_try() {
    let rig = Rig::bare("127.0.0.1:1", "demo");
    let (mut demo, browser) = (rig.spawn(&words("demo --serve")), Browser::start());
    browser.open(&format!("http://{}/", demo.console()));
    browser.expect(&["2 of 2"]);
    let api = Api::new(&demo.console(), None);
    wait_until("letters to repair", || api.get("/letters?message=/ms")["total"].as_u64() > Some(1));
    browser.assert_fits_a_phone("overview-demo");
    browser.press("Dead letters");
    browser.expect(&["By error"]);
    browser.assert_fits_a_phone("letters-demo");
    browser.click("//a[@class='cluster'][contains(., '/ms')]");
    browser.expect(&["Error type\nVALIDATION"]);
    browser.press("Redrive all");
    browser.fill("//textarea", ".ms |= tonumber");
    browser.press("Dry run");
    browser.expect(&["\n0\nwould fail again", "\n0\ncannot be predicted"]);
    assert!(!browser.text().contains("DescribeConfigs"), "the embedded broker has no ACL to grant");
    browser.click("//button[@id='confirm']");
    browser.expect(&["letters redriven"]);

    browser.press("Plugins");
    browser.expect(&["Shadow says"]);
    browser.assert_fits_a_phone("plugins");
    browser.press("Promote");
    browser.press("Promote");
    assert_eq!(browser.evaluate("document.querySelector('dialog form').checkValidity()"), false);
    browser.fill("//input[@name='share']", "100");
    browser.press("Promote");
    browser.expect(&["on probation"]);
    browser.press("Roll back");
    browser.press("Roll back");
    browser.expect(&["rolled back"]);
    assert_eq!(browser.errors(), [""; 0]);
    demo.stop();
}
