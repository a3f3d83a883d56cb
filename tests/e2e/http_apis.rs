//! `builtin:http` against an API as it is: methods, URL templates, headers, responses and CloudEvents.

use std::collections::BTreeMap;

use nixie_tests::{RawService, Record, Rig, cloudevents, http_response};
use serde_json::{Value, json};

use crate::*;

fn configure(rig: &Rig, origin: &str, settings: &str) {
    let settings = settings.replace("{origin}", origin);
    rig.configure(&format!(
        "outputs.replies = '{{name}}.out'\nprocessor = {{ plugin = 'builtin:http', allow_http = ['{origin}'], settings = {{ {settings} }} }}"
    ));
}

#[test]
fn a_rest_api_gets_puts_and_deletes_and_its_responses_go_to_an_output() {
    let service = RawService::start(|request| match request.line.starts_with("PUT") {
        true => http_response(200, "Content-Type: text/plain\r\n", "stored"),
        false => http_response(204, "", ""),
    });
    let rig = Rig::new("rest", 1);
    configure(
        &rig,
        &service.origin,
        "method = 'put', url = '{origin}/{header:tenant}/users/{key}?version={/version}', output = 'replies', \
         tombstone = { method = 'DELETE', url = '{origin}/users/{key}' }, forward_headers = { tenant = 'X-Tenant' }",
    );
    let user = |key: &str, value: &str| Record::keyed(key, value).with_header("tenant", "nl");
    let value = r#"{"version": 123456789012345678901}"#;
    rig.produce([
        user("a/b c", value).with_header("Content-Type", "application/merge-patch+json"),
        Record { value: None, ..user("a/b c", "") },
        user("..", value),
        user("lacking", "{}"),
        Record::keyed("bare", value),
    ]);
    rig.catch_up();

    let [put, delete] = &service.requests()[..] else { panic!("{:?}", service.requests()) };
    assert_eq!([&put.line, &put.body], ["PUT /nl/users/a%2Fb%20c?version=123456789012345678901", value]);
    assert_eq!(
        ["content-type", "x-tenant", "tenant"].map(|name| put.header(name)),
        ["application/merge-patch+json", "nl", ""]
    );
    assert_eq!([&delete.line, &delete.body, delete.header("content-type")], ["DELETE /users/a%2Fb%20c", "", ""]);
    let reply = &rig.expect("out", 1)[0];
    assert_eq!(
        (reply.key.as_deref(), &*reply.text(), reply.header("content-type")),
        (Some(&b"a/b c"[..]), "stored", "text/plain")
    );
    let causes = summary(&rig.expect("quarantine", 3), &[CLASS, MESSAGE]).join("\n");
    assert_has(
        &causes,
        &["corrupt the record's key is empty, is only slashes", "at /version is missing", "header `tenant` is missing"],
    );
}

#[test]
fn a_wrong_template_is_refused_by_check_with_the_fix() {
    let rig = offline("templates");
    for (settings, cause) in [
        ("url = '{origin}/{id}'", "`{id}` in `url` is no placeholder; write {key}"),
        ("url = 'http://{key}/users'", "no placeholder in its host"),
        ("url = '{origin}/{key'", "never closed"),
        ("url = '{origin}/{/id}', tombstone.method = 'DELETE'", "give `tombstone.url`"),
        ("url = '{origin}', tombstone.url = 'http://127.0.0.1:2/{key}'", "may not reach its `tombstone.url`"),
        ("url = '{origin}', method = 'SEND'", "write one of POST, PUT"),
        ("url = '{origin}', output = 'other'", "there is no output `other`"),
    ] {
        configure(&rig, "http://127.0.0.1:1", settings);
        assert_has(&rig.run(&["check"], 2).stderr, &[cause]);
    }
}

fn event(id: &str) -> Value {
    json!({
        "specversion": "1.0", "id": id, "source": "/shop?a=b", "type": "loan.created", "time": "2026-03-01T14:00:00+00:00",
        "subject": "Caf\u{e9} \"100%25\" \u{1f600}", "tenant": "nl", "datacontenttype": "application/json", "data": { "copies": 2 },
    })
}

fn headers_of(message: &Value) -> impl Iterator<Item = (&String, &str)> {
    message["headers"].as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap()))
}

#[test]
fn cloudevents_keep_their_attributes_in_both_modes_and_both_directions() {
    for mode in ["binary", "structured"] {
        let reply = cloudevents(&["write", "http", mode, &event("reply").to_string()]);
        let headers = String::from_iter(headers_of(&reply).map(|(name, value)| format!("{name}: {value}\r\n")));
        let service = RawService::start(move |_| http_response(200, &headers, reply["body"].as_str().unwrap()));
        let rig = Rig::new(&format!("cloudevents-{mode}"), 1);
        configure(&rig, &service.origin, "url = '{origin}', cloudevents = true, output = 'replies'");
        let sent = cloudevents(&["write", "kafka", mode, &event("request").to_string()]);
        let record = Record::new(sent["body"].as_str().unwrap());
        rig.produce([
            headers_of(&sent).fold(record, |it, (name, value)| it.with_header(&**name, value)),
            Record::new("{}"),
        ]);
        rig.catch_up();

        let [request] = &service.requests()[..] else { panic!("{:?}", service.requests()) };
        let request = json!({ "headers": request.headers, "body": request.body });
        assert_eq!(cloudevents(&["read", "http", &request.to_string()]), event("request"));
        let output = &rig.expect("out", 1)[0];
        let names = output.headers.iter().map(|(name, _)| str::from_utf8(name).unwrap());
        let output = json!({ "headers": BTreeMap::from_iter(names.map(|name| (name, output.header(name)))), "body": output.text() });
        assert_eq!(cloudevents(&["read", "kafka", &output.to_string()]), event("reply"));
        assert_has(rig.expect("quarantine", 1)[0].header(MESSAGE), &["no CloudEvent", "ce_specversion"]);
    }
}
