//! Who may use the console.

use nixie_tests::{Api, Rig, web};
use reqwest::Method;
use serde_json::json;

use crate::{NEEDS_NUMBER, assert_has, words};

const READER: &str = "reader-0123456789abcdef";
const OPERATOR: &str = "operator-0123456789abcdef";
const PATHS: [&str; 5] = ["/", "/letters", "/assets/main.js", "/api/v1/letters", "/api/v1/openapi.yaml"];

#[test]
fn a_reader_cannot_act_and_an_operators_name_goes_into_the_audit() {
    let rig = Rig::new("tokens", 1).with_variable("NIXIE_ADMIN__OPERATORS__NIGHT_SHIFT", &format!("{OPERATOR}\n"));
    rig.configure(&format!("{NEEDS_NUMBER}[admin]\nreaders.wall = '{READER}'"));
    rig.produce_values([r#"{"n": "1"}"#]);
    let mut nixie = rig.start();
    rig.expect("DLT", 1);
    assert_eq!(PATHS.map(|path| nixie.get(path).0), [401; 5]);
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| nixie.get(path).0), [200; 3]);

    let [reader, operator] = [READER, OPERATOR].map(|token| Api::new(&nixie.admin(), Some(token)));
    reader.with_header("authorization", &format!("Bearer {READER}x")).refusal("/letters", None, 401);
    assert_eq!((&reader.get("/letters")["total"], &reader.get("/session")["may_act"]), (&json!(1), &json!(false)));
    let order = json!({ "action": "discard", "filter": {}, "reason": "a test" });
    let steering = ["promote", "rollback", "pause", "resume"].map(|verb| format!("/routes/tokens/{verb}"));
    for path in ["/batches", "/dry-runs", "/batches/a/stop"].into_iter().chain(steering.iter().map(String::as_str)) {
        assert_has(&reader.refusal(path, Some(&order), 403), &["can only read"]);
    }
    assert_eq!(operator.run_batch(&order)["done"], 1);
    assert_eq!(rig.ask(&["dlt", "audit"])[0]["operator"], "night_shift");
    let log = nixie.stop().stderr;
    assert!(!log.contains(READER) && !log.contains(OPERATOR), "{log}");
}

#[test]
fn only_what_serves_or_checks_the_console_needs_the_variables_of_its_tokens() {
    let rig = Rig::new("tokenless", 1);
    rig.configure(&format!("{NEEDS_NUMBER}[admin]\noperators.on-call = '${{ON_CALL_TOKEN}}'"));
    for (command, status) in
        [("topics --create", 0), ("status", 0), ("dlt stats", 0), ("run", 2), ("console", 2), ("check", 2)]
    {
        assert_eq!(
            rig.run(&words(command), status).stderr.contains("ON_CALL_TOKEN is not set"),
            status == 2,
            "{command}"
        );
    }
    let mut console = rig.spawn_with(&[("ON_CALL_TOKEN", OPERATOR)], &["console"]);
    let api = Api::new(&console.console(), Some(OPERATOR));
    assert_eq!(api.get("/session")["may_act"], true);
    api.with_header("authorization", "").refusal("/letters", None, 401);
}

#[test]
fn other_sites_and_foreign_host_names_are_refused() {
    let rig = Rig::new("sites", 1);
    rig.configure(NEEDS_NUMBER);
    let mut nixie = rig.start();
    let api = Api::new(&nixie.admin(), None);
    let pause = |api: &Api, status| api.post("/routes/sites/pause", &json!({}), status);

    let renamed = api.with_header("host", "attacker.example:9464");
    assert_has(&renamed.refusal("/letters", None, 403), &["`admin.hosts`"]);
    assert_eq!(["/", "/metrics"].map(|path| renamed.send(Method::GET, path, None).0), [403, 200]);
    pause(&renamed, 403);
    let others = [("origin", "http://127.0.0.1:1"), ("origin", "null"), ("sec-fetch-site", "same-site")];
    for (name, value) in others.into_iter().chain([("sec-fetch-site", "cross-site")]) {
        assert_has(&api.with_header(name, value).refusal("/letters", None, 403), &["another site"]);
        pause(&api.with_header(name, value), 403);
    }
    let link = api.with_header("sec-fetch-site", "cross-site").with_header("sec-fetch-dest", "document");
    assert_eq!(["/letters", "/api/v1/letters"].map(|path| link.send(Method::GET, path, None).0), [200, 403]);
    // A form of another site cannot send JSON.
    assert_eq!(api.send(Method::POST, "/api/v1/routes/sites/pause", None).0, 415);
    assert!(rig.ask(&["status"])[0]["paused"].is_null());
    assert_eq!(pause(&api.with_header("origin", &format!("http://{}", api.address)), 200)["paused"], true);
}

#[test]
fn where_others_can_reach_it_it_is_not_served_without_a_token() {
    let rig = Rig::new("unguarded", 1);
    for (setting, fix) in [("hosts = ['nixie.example']", "`admin.operators`"), ("console = false", "is off")] {
        rig.configure(&format!("{NEEDS_NUMBER}[admin]\n{setting}"));
        let mut nixie = rig.start();
        assert_has(&nixie.wait_for_log("console is not served"), &[fix]);
        assert_eq!(PATHS.map(|path| nixie.get(path).0), [404; 5]);
        assert_eq!(web::get(&nixie.admin(), "/metrics", &[]).unwrap().0, 200);
        nixie.stop();
    }
    // It refuses before it listens.
    assert_has(&rig.run(&words("console --listen 0.0.0.0:0"), 2).stderr, &["needs a token"]);
    for (tokens, fix) in [
        ("readers.a = 'hunter2'", "at least 16"),
        ("readers.a = 'hunter2-hunter2-hunter2'\noperators.b = 'hunter2-hunter2-hunter2'", "the same token"),
    ] {
        rig.configure(&format!("{NEEDS_NUMBER}[admin]\n{tokens}"));
        let error = rig.run(&["console"], 2).stderr;
        assert!(error.contains(fix) && !error.contains("hunter2"), "{error}");
    }
}
