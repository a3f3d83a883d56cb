//! JSON as real producers write it, through the built-in plugins and the commands.

use nixie_tests::{Record, Rig};

use crate::*;

#[test]
fn every_price_passes_and_a_value_with_a_byte_order_mark_can_be_fixed() {
    let rig = Rig::new("prices", 1);
    rig.configure(
        "outputs.out = '{name}.out'\nprocessor.plugin = 'builtin:json'\nprocessor.settings.output = 'out'
         processor.settings.schema = { '$id' = 'loan-1.0.json', properties.price.multipleOf = 0.01 }",
    );
    rig.produce((1..=2000).map(|cents| Record::new(format!(r#"{{"price":{}.{:02}}}"#, cents / 100, cents % 100))));
    rig.produce_values(["\u{feff}{\"price\":1}", "\u{feff}{\"a\":0,\"price\":0.005,\"l\":[1,2,3,4],\"tax\":0.10}"]);
    rig.catch_up();
    rig.expect("out", 2001);
    rig.expect("quarantine", 1);
    rig.run(&["dlt", "redrive", "--to", "source", "--execute", "--jq", "del(.a, .l[0,1]) | .price = 500/100"], 0);
    rig.catch_up();
    assert_eq!(rig.expect("out", 2002)[2001].text(), r#"{"price":5,"l":[3,4],"tax":0.10}"#);
}

#[test]
fn a_case_reaches_the_plugin_with_its_numbers_and_keys_as_written() {
    let rig = offline("case-numbers");
    rig.write("json.wasm", bytes("json"));
    let cases = r#"{"key": 10.10, "value": {"z": [10.10, 123456789012345678901], "a": "x \" \\ y"}}"#;
    let rows = rig.run_on(cases, &words(r#"plugin try json.wasm --json --settings {"output":"out"}"#), 0).json_lines();
    let output = &rows[0]["outputs"][0];
    assert_eq!([&output["key"], &output["value"]], ["10.10", r#"{"z":[10.10,123456789012345678901],"a":"x \" \\ y"}"#]);
}

#[test]
fn a_format_that_is_not_enforced_is_named_by_check_and_at_the_start() {
    let rig = Rig::new("formats", 1);
    let configure = |format: &str, more: &str| {
        rig.configure(&format!(
            "processor = {{ plugin = 'builtin:json', settings = {{ schema.properties.at.format = '{format}'{more} }} }}"
        ));
    };
    configure("date-time", "");
    assert_has(&findings(&rig, "format-unchecked")[0], &["`date-time` is not enforced", "check_formats = true"]);
    assert_has(&rig.catch_up().stderr, &["`date-time` is not enforced"]);
    configure("datetime", ", check_formats = true");
    assert_has(&findings(&rig, "format-unchecked")[0], &["`datetime` is not enforced", "no check of that name"]);
    configure("uuid", ", schema.'$schema' = 'http://json-schema.org/draft-07/schema#'");
    assert_has(&findings(&rig, "format-unchecked")[0], &["`uuid` is not enforced", "a later draft"]);

    configure("date-time", ", check_formats = true");
    assert_eq!(findings(&rig, "format-unchecked"), [""; 0]);
    rig.produce_values([r#"{"at": "yesterday"}"#, r#"{"at": "2026-03-01T14:00:00Z"}"#]);
    rig.catch_up();
    assert_has(&rig.expect("quarantine", 1)[0].text(), &["yesterday"]);
}
