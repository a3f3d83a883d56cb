//! Dead letters in Avro, Protobuf and framed JSON are shown as JSON, fixed as JSON, and encoded again.

use nixie_tests::{
    Apicurio, Browser, FakeRegistry, Issuer, ManagedBroker, Record, Reply, Rig, Service, confluent, framed, wait_until,
};
use serde_json::Value;

use crate::managed_clusters::{managed, oidc};
use crate::schema_registry::{avro_loan, loan_schemas, loan_with_guid, registry_table};
use crate::*;

const NEEDS_COPY: &str = "processor.plugin = 'builtin:json'\noutputs.out = '{name}.out'\n\
    processor.settings = { output = 'out', schema.properties.copies.minimum = 1 }\non.corrupt.then = 'dead-letter'\n";

fn is_repaired_with_only_that_field_changed(format: &str, shown: &str) {
    let name = &format!("confluent-{format}");
    let (rig, issuer) = (managed(name, &ManagedBroker::shared().oauth_address), Issuer::start(300));
    let service = Service::start(|request| Reply::now(if request.body.contains(r#""copies":-1"#) { 422 } else { 200 }));
    let registry = &Apicurio::shared().url;
    let processor = format!(
        "processor = {{ plugin = 'builtin:http', allow_http = ['{0}'], settings.url = '{0}/{{key:/book}}' }}\n",
        service.origin
    );
    rig.configure(&format!("{processor}{}\n[registry]\nurl = '{registry}'", oidc(&issuer)));
    let peer = |action, argument: &str| confluent(&[registry, name, format, action, argument]);
    let write = |copies| {
        let parts = peer("write", copies);
        let [key, value] = [0, 1].map(|at| hex::decode(parts[at].as_str().unwrap()).unwrap());
        Record::keyed(key, value)
    };
    let original = write("-1");
    rig.produce([original.clone()]);
    rig.catch_up();
    assert_eq!(rig.expect("DLT", 1)[0].original(), original);
    assert_eq!([&service.requests()[0].path, &service.requests()[0].body], ["/a%2F1", shown]);

    assert_has(
        &rig.run(&["dlt", "show", &format!("{name}.DLT:0:0")], 0).stdout,
        &["as JSON", "9007199254740993", "a/1"],
    );
    let stats = rig.ask(&words("dlt stats --by schema")).remove(0);
    assert_has(stats["groups"][0]["value"].as_str().unwrap(), &[&format!("{name}-value version 1 (id ")]);
    let refusal = rig.run(&words("dlt redrive --to source --jq .copies=1.5"), 1).stderr;
    assert_has(&refusal, &["does not fit schema", "at `.copies`, it must be a whole number"]);
    assert_has(
        &rig.run(&words("dlt redrive --to source --jq .copies=2"), 0).stdout,
        &[r#""copies":-1"#, r#""copies":2"#],
    );

    rig.run(&words("dlt redrive --to source --jq .copies=2 --execute"), 0);
    rig.catch_up();
    assert_eq!(service.accepted(), [shown.replace(r#""copies":-1"#, r#""copies":2"#)]);
    let redriven = rig.kafka.expect(name, 2).remove(1).original();
    let [mut before, after] = [&original, &redriven].map(|it| peer("read", &hex::encode(it.value.as_ref().unwrap())));
    assert_eq!(std::mem::replace(&mut before["copies"], "2".into()), "-1");
    assert_eq!(after, before);
    assert_eq!(redriven, write("2"));
}

#[test]
fn avro_from_confluents_serializer_is_repaired_behind_oauth() {
    is_repaired_with_only_that_field_changed(
        "avro",
        r#"{"id":9007199254740993,"copies":-1,"member":{"name":"Åsa"},"rating":"NaN","scan":"AP8=","fee":12345678901234567890.10,"shelf":7}"#,
    );
}

#[test]
fn protobuf_from_confluents_serializer_is_repaired_behind_oauth() {
    is_repaired_with_only_that_field_changed(
        "protobuf",
        r#"{"id":9007199254740993,"copies":-1,"member":{"name":"Åsa","card":18446744073709551615},"rating":"NaN","scan":"AP8=","due":"2026-03-01T14:00:00.5Z","fees":{"late":-9007199254740993}}"#,
    );
}

#[test]
fn an_export_and_the_console_edit_the_json_and_a_backtest_reads_it() {
    let (rig, registry) = (Rig::new("schema-edits", 1), FakeRegistry::start(None, "", &loan_schemas()));
    rig.configure(&format!("{NEEDS_COPY}{}", registry_table(&registry)));
    let keyed = |record| Record { key: Some(framed(5, b"\x02k")), ..record };
    rig.produce([loan_with_guid(0), avro_loan(1, 0)].map(keyed));
    let mut nixie = rig.start();
    rig.expect("DLT", 2);
    assert_eq!(column(&rig.ask(&words("plugin backtest builtin:json --settings {}")), "new"), ["processed"]);

    let line = rig.run(&words("dlt export"), 0).json_lines().remove(0);
    assert_eq!([&line["key_json"], &line["value_json"]], [r#""k""#, r#"{"copies":0}"#]);
    let redrive = |changes: &[(&str, &str)], status| {
        let mut line = line.clone();
        changes.iter().for_each(|(field, text)| line[field] = Value::from(*text));
        rig.run_on(&line.to_string(), &words("dlt redrive --to route --from - --execute"), status).stderr
    };
    let edit = ("value_json", r#"{ "copies": 3 }"#);
    assert_has(&redrive(&[edit, ("value", "x")], 1), &["both as bytes and in `value_json`"]);
    assert_has(&redrive(&[edit, ("key_json", r#""j""#)], 1), &["changes its key"]);
    registry.answer(503);
    assert_has(&redrive(&[edit], 1), &["the Schema Registry answers 503"]);
    for command in ["dlt export", "plugin backtest builtin:json"] {
        assert_has(&rig.run(&words(command), 1).stderr, &["the Schema Registry answers 503"]);
    }
    registry.answer(200);
    redrive(&[edit], 0);
    assert_eq!(rig.expect("out", 1)[0].value, loan_with_guid(3).value);

    let browser = Browser::start();
    browser.open(&format!("http://{}/letters/schema-edits.DLT:0:1", nixie.admin()));
    browser.expect(&["\"copies\": 0", "shown as JSON, by schema 1"]);
    browser.press("Edit and redrive");
    browser.fill("//textarea", r#"{"copies": "4"}"#);
    browser.press("Dry run");
    browser.expect(&["does not fit schema 1"]);
    browser.fill("//textarea", r#"{"copies": 4}"#);
    browser.press("Dry run");
    browser.expect(&["+   \"copies\": 4", "would succeed"]);
    browser.press("Redrive 1 dead letter");
    wait_until("the redrive", || rig.kafka.count("schema-edits.out") == 2);
    assert_eq!(rig.expect("out", 2)[1].value, avro_loan(1, 4).value);
}

#[test]
fn with_no_registry_framed_json_is_read_and_fixed_and_avro_says_what_to_configure() {
    let rig = Rig::new("no-registry", 1);
    rig.configure(NEEDS_COPY);
    let framed_json = |copies| Record::keyed("k", framed(4, format!(r#"{{"copies":{copies}}}"#).as_bytes()));
    rig.produce([framed_json(1), framed_json(0), Record::keyed("k", framed(1, b"2"))]);
    rig.catch_up();
    let advice = ["Avro or Protobuf", "schema id 1", "[registry]"];
    assert_has(rig.expect("DLT", 2)[1].header(MESSAGE), &advice);
    assert_has(&rig.run(&words("dlt redrive --to source --jq .copies=2"), 1).stderr, &advice);

    rig.run(&words("dlt redrive --to source --jq .copies=2 --error-type VALIDATION --execute"), 0);
    rig.catch_up();
    assert_eq!(
        Vec::from_iter(rig.expect("out", 2).into_iter().map(|it| it.value)),
        [1, 2].map(|it| framed_json(it).value)
    );
}
