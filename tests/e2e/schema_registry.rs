//! Plugins read Avro, Protobuf and JSON Schema through a Schema Registry.

use nixie_tests::{FakeRegistry, RawService, Record, Reply, Rig, Service, framed, http_response, wait_until};
use serde_json::{Value, json};

use crate::*;

const GUID: &str = "abababab-abab-abab-abab-abababababab";

/// Schemas 1 and 2 are Avro, 3 and the GUID are Protobuf, 4 is JSON Schema, and 5 is a plain Avro string.
pub fn loan_schemas() -> Vec<(&'static str, Value)> {
    let avro = json!({ "type": "record", "name": "Loan", "fields": [{ "name": "copies", "type": "int" }] });
    let avro = json!({ "schema": avro.to_string() });
    let proto = "syntax = 'proto3'; message Other {} message Loan { int32 copies = 1; }";
    let protobuf = json!({ "schemaType": "PROTOBUF", "schema": proto });
    let json = json!({ "schemaType": "JSON", "schema": r#"{"properties": {"copies": {"type": "integer"}}}"# });
    vec![
        ("/schemas/ids/1", avro.clone()),
        ("/schemas/ids/2", avro),
        ("/schemas/ids/3", protobuf.clone()),
        ("/schemas/guids/abababab-abab-abab-abab-abababababab", protobuf),
        ("/schemas/ids/4", json),
        ("/schemas/ids/5", json!({ "schema": r#""string""# })),
    ]
}

pub fn registry_table(registry: &FakeRegistry) -> String {
    format!("\n[registry]\nurl = '{}'\n", registry.service.origin)
}

pub fn avro_loan(schema_id: u32, copies: u8) -> Record {
    Record::new(framed(schema_id, &[2 * copies]))
}

pub fn loan_with_guid(copies: u8) -> Record {
    Record::new([8, copies]).with_header("__value_schema_id", [&[1][..], &[0xab; 16], &[2, 2]].concat())
}

#[test]
fn each_format_is_gated_and_routed_and_keeps_its_bytes() {
    let (rig, registry) = (Rig::new("schema-formats", 1), FakeRegistry::start(None, "", &loan_schemas()));
    rig.configure(&format!(
        "processor.plugin = 'builtin:json'\noutputs.out = '{{name}}.out'\n\
         processor.settings.routes = [{{ pointer = '/copies', value = 2, output = 'out' }}]\n\
         processor.settings.schema.properties.copies.minimum = 1{}",
        registry_table(&registry)
    ));
    let good = [
        avro_loan(1, 2),
        Record::new(framed(3, &[2, 2, 8, 2])),
        loan_with_guid(2),
        Record::new(framed(4, br#"{"copies": 2}"#)),
        Record::new(r#"{"copies": 2}"#),
    ];
    let bad = [
        avro_loan(1, 0),
        avro_loan(9, 2),
        Record::new(framed(1, &[4, 4])),
        Record::new(framed(4, br#"{"copies": "2"}"#)),
    ];
    rig.produce(good.iter().chain(&bad).map(|it| Record { key: Some("k".into()), ..it.clone() }));
    rig.produce((0..200).map(|number| Record { key: Some(vec![0, 0, 0, 1, number, 0, 0, 0]), ..avro_loan(2, 1) }));
    rig.catch_up();

    let values = |records: &[Record]| Vec::from_iter(records.iter().map(|it| it.value.clone()));
    assert_eq!(values(&rig.expect("out", 5)), values(&good));
    let parked = rig.expect("quarantine", 4);
    assert_eq!(values(&parked), values(&bad));
    for (record, cause) in parked.iter().zip(["/copies", "has no schema 9", "left over", "schema 4: at `.copies`"]) {
        assert_has(record.header(MESSAGE), &[cause]);
    }
    assert_eq!(registry.service.requests().len(), 6, "each schema is fetched once, and no key's is");
    assert_has(
        &rig.run(&words("dlt show schema-formats.quarantine:0:1"), 0).stdout,
        &["Not decoded", "has no schema 9"],
    );
    assert!(registry.service.requests().iter().any(|request| request.line.ends_with(GUID)));
}

#[test]
fn builtin_http_sends_json_unless_told_otherwise_or_without_a_registry() {
    let (rig, registry) = (offline("posting"), FakeRegistry::start(None, "", &loan_schemas()));
    let service = Service::start(|_| Reply::now(200));
    let case = r#"{"key_base64": "AAAAAAUCaw==", "value_base64": "AAAAAAEE", "headers": {"content-type": "application/avro"}}"#;
    let sent = |path: &str, decode: bool, flags: &str| {
        let settings = json!({ "url": format!("{}{path}", service.origin), "decode": decode });
        let command = format!("plugin try builtin:http --allow-http={} --settings {settings} {flags}", service.origin);
        rig.run_on(case, &words(&command), 0);
        let request = service.requests().pop().unwrap();
        format!("{} {} {:?}", request.path, request.header("content-type"), request.body)
    };
    let flag = format!("--registry {}", registry.service.origin);
    assert_eq!(sent("/{key}/{/copies}", true, &flag), r#"/k/2 application/json "{\"copies\":2}""#);
    for (decode, flags) in [(false, &*flag), (true, "")] {
        assert_eq!(sent("/{key}", decode, flags), r#"/%00%00%00%00%05%02k application/avro "\0\0\0\0\u{1}\u{4}""#);
    }
}

#[test]
fn the_json_helper_of_each_language_decodes() {
    let (rig, registry) = (offline("languages"), FakeRegistry::start(None, "", &loan_schemas()));
    let cases =
        ["AAAAAAEE", "AAAAAAEA", "AAAAAAkE"].map(|value| json!({ "value_base64": value }).to_string()).join("\n");
    for language in ["rust", "ts", "python"] {
        rig.write("plugin.wasm", bytes(&format!("example-{language}-processor")));
        let command = format!(
            r#"plugin try plugin.wasm --json --settings {{"output":"out"}} --registry {}"#,
            registry.service.origin
        );
        let results = rig.run_on(&cases, &words(&command), 0).json_lines();
        assert_eq!(results[0]["outputs"][0]["value_json"], r#"{"copies":2}"#, "{language}");
        assert_eq!(column(&results[1..], "error_type"), ["loan.empty", "DESERIALIZE"]);
        assert_has(&column(&results[2..], "message")[0], &["has no schema 9"]);
    }
}

/// Other keys succeed all along, and every limit that could give a record up is at its lowest.
#[test]
fn an_outage_of_the_registry_parks_nothing_and_keeps_the_order() {
    let (rig, registry) = (Rig::new("registry-down", 1), FakeRegistry::start(None, "", &loan_schemas()));
    let service = Service::start(|_| Reply::now(200));
    let rules = "classifier = { plugin = 'builtin:rules', settings.rules = [{ class = 'rejected' }] }\n";
    configure_http(&rig, &service, &format!("{rules}{ONE_HOP}{}", registry_table(&registry)));
    let keyed = |key: &str, record| Record { key: Some(key.into()), ..record };
    let nixie = rig.start();
    rig.produce([keyed("cached", avro_loan(1, 1))]);
    wait_until("the first record", || service.count() == 1);

    registry.answer(503);
    rig.produce([keyed("new", avro_loan(2, 7)), keyed("new", avro_loan(1, 8))]);
    for status in [503, 404, 401, 0] {
        registry.answer(status);
        let (asked, served) = (registry.service.requests().len(), service.count());
        wait_until("more tries, and other keys", || {
            rig.produce([keyed("cached", avro_loan(1, 1))]);
            registry.service.requests().len() > asked + 1 && service.count() > served
        });
    }
    let others = || Vec::from_iter(service.accepted().into_iter().filter(|body| body != r#"{"copies":1}"#));
    assert_eq!(others(), [""; 0]);
    assert_eq!(column(&rig.ask(&words("retry list")), "error_type"), ["schema-registry.unavailable"]);

    registry.answer(200);
    wait_until("the waiting records", || others().len() == 2);
    assert_eq!(others(), [r#"{"copies":7}"#, r#"{"copies":8}"#]);
    assert_eq!(["DLT", "quarantine"].map(|suffix| rig.kafka.count(&rig.topic(suffix))), [0, 0]);
    assert_has(&nixie.stop().stderr, &["schema-registry.unavailable"]);
}

#[test]
fn check_tries_basic_oauth_and_a_private_ca() {
    let rig = Rig::new("registry-sign-in", 1);
    make_certificate(
        &rig,
        "registry",
        "-addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE",
    );
    let basic = FakeRegistry::start(Some(server_tls(&rig, "registry")), "Basic a2V5OnMzY3JldA==", &[]);
    let bearer = FakeRegistry::start(None, "Bearer second", &[]);
    let issuer = RawService::start(|request| {
        http_response(
            200,
            "",
            json!({ "access_token": if request.earlier == 0 && request.connection == 0 { "first" } else { "second" } })
                .to_string(),
        )
    });
    let problems = |registry: &FakeRegistry, lines: &str| {
        rig.configure_probe(&(registry_table(registry) + lines));
        let lines = rig.spawn(&["check", "--json"]).wait().json_lines().into_iter();
        String::from_iter(
            lines.filter(|line| line["code"].as_str().unwrap().starts_with("registry")).map(|it| it.to_string()),
        )
    };
    assert_eq!(problems(&basic, "username = 'key'\npassword = 's3cret'\nca = 'registry.pem'"), "");
    assert_has(&problems(&basic, "username = 'key'\npassword = 's3cret'"), &["registry-unavailable", "certificate"]);
    assert_has(&problems(&basic, "username = 'key'\nca = 'registry.pem'"), &["registry-refused", "(401)"]);

    let oauth = format!(
        "headers.target-sr-cluster = 'lsrc-1'\noauth = {{ token_url = '{}', client_id = 'a', client_secret = 'b' }}",
        issuer.origin
    );
    assert_eq!(problems(&bearer, &oauth), "");
    let requests = bearer.service.requests();
    let sent = requests.iter().map(|it| [it.header("authorization"), it.header("target-sr-cluster")]);
    assert_eq!(Vec::from_iter(sent), [["Bearer first", "lsrc-1"], ["Bearer second", "lsrc-1"]]);

    for (lines, cause) in [("password = 'x'", "add `username`"), ("ca = 'nixie.toml'", "has no certificate")] {
        rig.configure_probe(&(registry_table(&basic) + lines));
        assert_has(&rig.run(&["check"], 2).stderr, &[cause]);
    }
}
