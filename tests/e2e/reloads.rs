//! A changed config, SIGHUP, and files that Kubernetes replaces.

use std::fs;
use std::os::unix::fs::symlink;

use nixie_tests::{Record, Reply, Rig, Service, wait_until};
use serde_json::json;

use crate::*;

fn rules(class: &str) -> String {
    format!("classifier = {{ plugin = 'builtin:rules', settings.rules = [{{ class = '{class}' }}] }}\n")
}

#[test]
fn changed_settings_are_taken_and_a_broken_config_leaves_all_as_it_was() {
    let rig = Rig::new("reload", 1);
    rig.configure_probe("on.defect.attempts = 1");
    let mut nixie = rig.start();
    rig.configure_probe(&format!("on.defect.attempts = 1\n{}", rules("rejected")));
    nixie.wait_for_log("plugin swapped");

    for (index, (lines, parts)) in [
        (format!("on.defect.attempts = 1\n{}", rules("hamless")), ["routes.reload.classifier", "hamless"]),
        ("half = ".into(), ["nixie.toml", "line"]),
    ]
    .into_iter()
    .enumerate()
    {
        rig.configure_probe(&lines);
        assert_has(&nixie.wait_for_nth_log("changed config refused", index), &parts);
    }
    rig.produce_values(["fail one"]);
    rig.expect("DLT", 1);
    rig.configure_probe("on.defect.attempts = 1");
    nixie.wait_for_nth_log("plugin swapped", 1);
    rig.produce_values(["fail two"]);
    assert_eq!(summary(&rig.expect("DLT", 2), &[CLASS]), ["fail one: rejected", "fail two: defect"]);
    assert_no_rebalance(&nixie.stop().stderr);
}

#[test]
fn limits_and_a_rotated_secret_are_taken_while_another_change_waits_for_a_restart() {
    let service = Service::start(|request| Reply::now(if request.header("x-key") == "new" { 200 } else { 401 }));
    let rig = Rig::new("partial-reload", 1);
    let configure = |key: &str, lines: &str| {
        configure_http(&rig, &service, &format!("processor.settings.headers.x-key = '{key}'\n{lines}"))
    };
    configure("old", "concurrency = 2\nrate_limit = 0.5\nbreaker.probe = '1h'");
    rig.produce(numbered(500, 500));
    let mut nixie = rig.start();
    nixie.wait_for_log("breaker is open");

    configure(
        "new",
        "concurrency = 7\nrate_limit = 900\nflood = { max = 1, window = 10 }\nowner = 'loans'\nretry.backoff = '1s'",
    );
    assert_has(&nixie.wait_for_log("need a restart"), &["routes.partial-reload.owner, routes.partial-reload.retry"]);
    wait_until("every record", || service.accepted().len() == 500);
    let status = rig
        .wait_for_status("the limits", |it| it["instances"][0]["limits"] == json!({ "concurrency": 7, "rate": 900.0 }));
    assert_eq!(
        status["instances"][0]["needs_restart"],
        json!(["routes.partial-reload.owner", "routes.partial-reload.retry"])
    );
    assert_has(&rig.run(&["status"], 0).stdout, &["a changed config needs a restart", "routes.partial-reload.owner"]);

    service.answer(|_| Reply::now(422));
    rig.produce(numbered(5, 5));
    nixie.wait_for_log("flood limit holds the route");
    configure("new", "");
    rig.wait_for_status("the end of both", |it| {
        it["instances"][0]["needs_restart"] == json!([]) && it["instances"][0]["holds"] == json!([])
    });
    assert_no_rebalance(&nixie.stop().stderr);
}

#[test]
fn plugins_that_are_meant_for_other_sources_or_outputs_wait_for_the_restart() {
    let rig = Rig::new("other-purpose", 1);
    let configure = |source: &str, output: &str| {
        rig.configure_whole(&format!(
            "[routes.{{name}}]\ntopics = ['{source}']\noutputs = {{ out = '{{name}}.out', {output}x = 'elsewhere' }}
             processor = {{ plugin = 'builtin:json', settings.output = '{output}x' }}"
        ));
    };
    rig.kafka.create("elsewhere", 1, &[]);
    rig.configure("outputs.out = '{name}.out'\nprocessor = { plugin = 'builtin:json', settings.output = 'out' }");
    let mut nixie = rig.start();
    for (index, (source, output)) in [("other-purpose", "a"), ("payments", "b")].into_iter().enumerate() {
        configure(source, output);
        assert_has(&nixie.wait_for_nth_log("need a restart", index), &["processor.settings.output"]);
        rig.produce([Record::new("1")]);
        rig.expect("out", index + 1);
    }
}

#[test]
fn a_component_that_was_refused_holds_up_no_later_change() {
    let rig = Rig::new("refused-earlier", 1);
    let configure = |more: &str| {
        rig.configure(&format!("outputs.out = '{{name}}.out'\nprocessor.plugin = 'plugin.wasm'\n{more}"));
    };
    rig.write("plugin.wasm", bytes("probe"));
    configure("");
    let mut nixie = rig.start();
    rig.write("plugin.wasm", "no component");
    nixie.wait_for_log("the old one stays");
    configure("concurrency = 7");
    rig.wait_for_status("the limit", |status| status["instances"][0]["limits"]["concurrency"] == 7);
}

#[test]
fn a_change_that_a_release_overrides_is_named() {
    let (rig, service) = (Rig::new("overridden", 1), Service::start(|_| Reply::now(200)));
    configure_http(&rig, &service, "");
    rig.write("http.wasm", bytes("http"));
    let mut nixie = rig.start();
    let settings = format!(r#"{{"url":"{}/released"}}"#, service.origin);
    rig.run(&["plugin", "deploy", "http.wasm", "--settings", &settings, "--wait"], 0);
    rig.configure(&Service::processor(&service.origin).replace("/in", "/changed"));
    assert_has(
        &nixie.wait_for_log("a release overrides this change"),
        &["routes.overridden.processor.settings", "rollback"],
    );
    assert_has(&rig.run(&["status"], 0).stdout, &["its own settings override the config's"]);
}

#[test]
fn sighup_starts_the_plugins_anew() {
    let rig = Rig::new("sighup", 1);
    rig.configure_probe("");
    let mut nixie = rig.start();
    rig.produce_values(["ok"; 100]);
    nixie.signal("HUP");
    nixie.wait_for_log("SIGHUP is handled");
    rig.configure_probe(&rules("corrupt"));
    nixie.signal("HUP");
    nixie.wait_for_log("plugin swapped");
    rig.produce_values(["fail x"]);
    rig.expect("quarantine", 1);
    rig.expect("out", 100);
    assert_no_rebalance(&nixie.stop().stderr);
}

/// As the kubelet does it: each file is a link into `..data`, and that link is renamed over.
#[test]
fn a_config_map_swaps_the_plugin_and_its_settings_together() {
    let rig = Rig::new("config-map", 1);
    let publish = |version: &str, plugin, settings: &str| {
        fs::create_dir(rig.path(version)).unwrap();
        let tables =
            format!("topics = ['config-map']\nprocessor = {{ plugin = 'plugin.wasm', settings = {{ {settings} }} }}");
        let outputs = "outputs.out = 'config-map.out'";
        rig.write(
            &format!("{version}/nixie.toml"),
            format!("kafka.brokers = '{}'\n[routes.config-map]\n{tables}\n{outputs}", rig.brokers),
        );
        rig.write(&format!("{version}/plugin.wasm"), bytes(plugin));
        symlink(version, rig.path("..data_tmp")).unwrap();
        fs::rename(rig.path("..data_tmp"), rig.path("..data")).unwrap();
    };
    publish("..first", "library", "");
    ["nixie.toml", "plugin.wasm"]
        .into_iter()
        .for_each(|file| symlink(format!("..data/{file}"), rig.path(file)).unwrap());
    let mut nixie = rig.start();
    publish("..second", "example-rust-both", "output = 'out'");
    fs::remove_dir_all(rig.path("..first")).unwrap();
    nixie.wait_for_log("plugin swapped");
    rig.produce_values([r#"{"copies": 1}"#]);
    rig.expect("out", 1);

    publish("..third", "example-rust-processor", "output = 'out'");
    assert_has(
        &nixie.wait_for_nth_log("plugin swapped", 1),
        &[&label("plugin.wasm", &bytes("example-rust-processor"))],
    );
    assert!(!nixie.stop().stderr.contains("refused"));
}
