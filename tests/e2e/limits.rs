//! What is just within each stated limit works, and what is past it is refused by name.

use std::fs::File;

use nixie_tests::{Record, Rig};

use crate::*;

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

fn with_headers(value: &str, count: usize) -> Record {
    (0..count).fold(Record::new(value), |record, _| record.with_header("h", ""))
}

#[test]
fn a_record_too_large_for_a_plugin_is_quarantined_whole() {
    const LIMIT: usize = 64 << 20;
    let rig = Rig::new("huge", 1);
    rig.configure_probe("ordering = 'partition'\nprocessor.memory = '256MiB'\nprocessor.timeout = '1m'");
    let padded = |length: usize| Record::new(format!("fail {}", " ".repeat(length - 5)));
    let records = [padded(LIMIT - 100), padded(LIMIT + 1), with_headers("scramble", 100_001), Record::new("ok")];
    rig.kafka.produce_with(&[("compression.type", "zstd")], "huge", records);
    rig.catch_up();

    rig.expect("out", 1);
    let letters = rig.ask(&words("dlt list --class corrupt"));
    assert_eq!(column(&letters, "error_type"), ["nixie.too-large"; 2]);
    let messages = column(&letters, "error_message").concat();
    assert_has(&messages, &["a plugin takes up to 64 MiB", "more than the 100000 headers", "split it"]);
    let exported = rig.run(&words("dlt export --class corrupt"), 0).json_lines();
    let sizes =
        exported.iter().map(|it| (it["value"].as_str().unwrap().len(), it["headers"].as_array().unwrap().len()));
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_unstable();
    assert_eq!(sizes, [(8, 100_001), (LIMIT + 1, 0)]);
    assert_eq!(rig.ask(&words("dlt list --class defect")).len(), 1, "the one within the limit reached the plugin");
}

#[test]
fn a_component_that_is_too_large_is_refused_unread() {
    let rig = Rig::new("huge-plugin", 1);
    File::create(rig.path("huge.wasm")).unwrap().set_len(1 << 40).unwrap();
    rig.configure_probe("classifier.plugin = 'huge.wasm'");
    for command in ["run", "plugin inspect huge.wasm", "plugin deploy huge.wasm"] {
        assert_has(&rig.run(&words(command), 2).stderr, &["larger than 256 MiB"]);
    }
}

#[test]
fn json_that_is_nested_too_deeply_is_corrupt_and_no_fix_takes_it() {
    let rig = Rig::new("deep", 1);
    rig.configure(
        "processor = { plugin = 'builtin:json', settings = { output = 'out', schema.type = 'array' } }\noutputs.out = '{name}.out'",
    );
    let in_a_text = serde_json::json!({ "text": nested(100_000) }).to_string();
    rig.produce(
        [("127", nested(127)), ("128", nested(128)), ("far", nested(400_000)), ("text", in_a_text)]
            .map(|(key, value)| Record::keyed(key, value)),
    );
    rig.catch_up();
    assert_eq!(rig.expect("out", 1)[0].text(), nested(127));
    assert_has(rig.expect("quarantine", 3)[0].header(MESSAGE), &["recursion limit"]);

    for (key, fix) in [("far", ".[0]"), ("text", ".text | fromjson")] {
        let ended = rig.run(&["dlt", "redrive", "--key", key, "--jq", fix, "--to", "source", "--execute"], 1);
        assert_has(&(ended.stdout + &ended.stderr), &["nested more than 127 deep"]);
    }
}
