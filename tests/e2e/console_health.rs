//! What the console and `nixie status` say of a route's health.

use nixie_tests::{Api, Browser, Reply, RestartableBroker, Rig, Service, wait_for, wait_until};
use serde_json::{Value, json};

use crate::*;

fn wait_for_health(api: &Api, summary: &str) -> Value {
    let route = || Some(api.get("/routes")["routes"][0].take()).filter(|route| route["health"]["summary"] == summary);
    wait_for(summary, route)
}

#[test]
fn a_broker_that_stops_is_told_with_no_zero_and_its_return_is_noticed() {
    let mut broker = RestartableBroker::start();
    let rig = Rig::bare(&broker.address, "stops");
    ["stops", "stops.out"].into_iter().for_each(|topic| rig.kafka.create(topic, 1, &[]));
    rig.configure(NEEDS_NUMBER);
    rig.produce_values(["{}", "no JSON"]);
    let (mut nixie, browser) = (rig.start(), Browser::start());
    let api = Api::new(&nixie.admin(), None);
    browser.open(&format!("http://{}/", nixie.admin()));
    browser.expect(&["1 of 1", "1\nopen dead letters"]);
    browser.assert_fits_a_phone("overview-healthy");

    broker.kill();
    browser.expect(&[
        "Kafka does not answer",
        "Kafka last answered",
        "? of 1",
        "?\nopen dead letters",
        "?\nrecords of lag",
    ]);
    assert!(!browser.text().contains("No instance"), "{}", browser.text());
    browser.assert_fits_a_phone("overview-no-kafka");
    let route = api.get("/routes")["routes"][0].take();
    assert_eq!(
        json!([route["health"]["level"], route["lag"], route["instances"][0]["lag"]]),
        json!(["unknown", null, null])
    );
    for path in ["/letters", "/routes/stops/plugins", "/routes/stops/waiting"] {
        assert_has(&api.refusal(path, None, 503), &["Kafka does not answer"]);
    }
    api.refusal("/routes/stops/pause", Some(&json!({})), 503);
    rig.run(&["status"], 1);

    broker.revive();
    browser.expect(&["1 of 1", "1\nopen dead letters"]);
    nixie.signal("KILL");
    browser.expect(&["nixie does not answer", "What is below is from"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('.stale .route').length"), 1);
    browser.assert_fits_a_phone("overview-no-nixie");
}

#[test]
fn a_route_that_dead_letters_every_record_comes_first_with_its_cause() {
    let rig = Rig::new("parks-all", 1);
    let calm = "[routes.a-calm-one]\ntopics = ['{name}.out']\ngroup = '{name}-calm'\nprocessor.plugin = 'builtin:json'";
    rig.configure(&format!("{NEEDS_NUMBER}{calm}"));
    rig.produce_values(["no JSON"; 8]);
    let (mut nixie, browser) = (rig.start(), Browser::start());
    browser.open(&format!("http://{}/", nixie.admin()));
    browser.expect(&["1 of 2", "records are dead-lettered", "DESERIALIZE"]);
    assert_eq!(browser.evaluate("document.querySelector('.route h2').innerText"), "parks-all");
    browser.assert_fits_a_phone("overview-parks-all");
    let status = rig.run(&words("status --route parks-all"), 0).stdout;
    assert_has(&status, &["Health: critical (records are dead-lettered)", "`DESERIALIZE`"]);

    browser.evaluate("document.querySelector('[data-key=parks-all] button').focus()");
    rig.produce_values(["{}"; 40]);
    browser.expect(&["2 of 2"]);
    assert_eq!(browser.evaluate("document.activeElement.closest('[data-key]').dataset.key"), "parks-all");
}

#[test]
fn a_console_that_starts_first_notices_the_route_and_partitions_that_nobody_reads() {
    let rig = Rig::new("starts-first", 4);
    rig.configure(NEEDS_NUMBER);
    let mut console = rig.spawn(&["console"]);
    let api = Api::new(&console.console(), None);
    assert_eq!(wait_for_health(&api, "no instance can report")["health"]["level"], "unknown");
    let (first, second) = (rig.start(), rig.start());
    wait_until("both to have partitions", || {
        let route = wait_for_health(&api, "running");
        [0, 1].map(|at| route["instances"][at]["partitions"][0].is_object()) == [true; 2]
    });
    second.signal("KILL");
    let route = wait_for_health(&api, "partitions have no instance");
    assert_has(&route["health"]["reasons"].to_string(), &["critical", "2 partitions"]);
    first.stop();
}

#[test]
fn a_quiet_route_whose_calls_all_fail_is_critical_and_its_records_are_retried_and_given_up() {
    let (rig, service) = (Rig::new("quiet", 1), Service::start(|_| Reply::now(500)));
    configure_http(&rig, &service, "retry = { backoff = '1ms', max_backoff = '1ms', delays = ['1h'] }");
    rig.produce([("a", "a1"), ("a", "a2"), ("b", "b1")].map(|(key, value)| Record::keyed(key, value)));
    let (mut nixie, browser) = (rig.start(), Browser::start());
    let api = Api::new(&nixie.admin(), None);
    browser.open(&format!("http://{}/", nixie.admin()));
    browser.expect(&["0 of 1", "http.500", "3 waiting, 2 failing"]);
    assert_eq!(api.get("/routes")["routes"][0]["health"]["level"], "critical");
    browser.assert_fits_a_phone("overview-calls-fail");

    browser.press("See what waits");
    browser.expect(&["2 failing records", "quiet:0:0", "quiet:0:2"]);
    browser.assert_fits_a_phone("waiting");
    wait_until("both to wait on Kafka", || {
        let items = api.get("/routes/quiet/waiting")["items"].take();
        let row =
            |key| items.as_array().unwrap().iter().find(|it| it["original_key"] == key && it["in_place"] == false);
        row("a").is_some_and(|it| it["followers"] == 1) && row("b").is_some()
    });
    service.answer(|request| Reply::now(if request.body == "a1" { 500 } else { 200 }));
    let press = |origin: &str, label: &str| {
        browser.click(&format!("//tr[@data-key='{origin}']//button[starts-with(., '{label}')]"));
        browser.fill("//input[@name='reason']", "on call");
        browser.press(label);
    };
    press("quiet:0:2", "Retry");
    browser.expect(&["1 record made due"]);
    wait_until("the retry", || service.accepted() == ["b1"]);
    press("quiet:0:0", "Give up");
    browser.expect(&["1 record dead-lettered"]);
    wait_until("the follower", || service.accepted() == ["b1", "a2"]);
    assert_eq!(rig.expect("DLT", 1)[0].text(), "a1");
    let again = json!({ "origins": ["quiet:0:0"], "reason": "too late" });
    assert_has(&api.refusal("/routes/quiet/give-up", Some(&again), 409), &["nothing was done"]);
    assert_eq!(column(&rig.ask(&words("dlt audit")), "action"), ["retry-now", "give-up"]);
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_broken_deploy_shows_its_ways_out_and_a_slowed_route_its_limit() {
    let (rig, service) = (Rig::new("deploy-page", 1), Service::start(|_| Reply::now(404)));
    configure_http(&rig, &service, "");
    rig.produce(numbered(300, 300));
    let (mut nixie, browser) = (rig.start(), Browser::start());
    browser.open(&format!("http://{}/", nixie.admin()));
    browser.expect(&["broken deploy", "http.404", "Roll a plugin back", "Resume…"]);
    browser.assert_fits_a_phone("overview-broken-deploy");

    let mut calls = 0;
    service.answer(move |_| {
        calls += 1;
        Reply::after(50, if calls % 2 == 0 { 429 } else { 200 })
    });
    rig.produce(numbered(20_000, 5000));
    browser.expect(&["Slowed to"]);
    browser.assert_fits_a_phone("overview-slowed");
}

#[test]
fn a_release_that_every_instance_refuses_is_not_called_live() {
    let rig = Rig::new("all-refuse", 1);
    rig.configure_probe("");
    std::fs::rename(rig.path("nixie.toml"), rig.path("laptop.toml")).unwrap();
    rig.configure(NEEDS_NUMBER);
    let (mut nixie, browser) = (rig.start(), Browser::start());
    rig.write("probe.wasm", bytes("probe"));
    rig.run(&words("plugin deploy probe.wasm --wait -c laptop.toml"), 1);
    let api = Api::new(&nixie.admin(), None);
    assert_eq!(wait_for_health(&api, "release is refused")["health"]["level"], "warning");
    let plugins = api.get("/routes/all-refuse/plugins");
    assert_eq!(json!([plugins["releases"][0]["state"], plugins["configured"][0]["serves"]]), json!(["refused", true]));
    browser.open(&format!("http://{}/plugins", nixie.admin()));
    browser.expect(&["refused", "Withdraw…"]);
    browser.assert_fits_a_phone("plugins-refused");
}
