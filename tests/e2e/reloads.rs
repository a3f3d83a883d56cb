//! A changed config, SIGHUP, and files that Kubernetes replaces.

use std::fs;
use std::os::unix::fs::symlink;

use nixie_tests::Rig;

use crate::*;

fn rules(class: &str) -> String {
    format!("classifier = {{ plugin = 'builtin:rules', settings.rules = [{{ class = '{class}' }}] }}\n")
}

#[test]
fn changed_settings_are_taken_and_a_change_that_needs_a_restart_leaves_all_as_it_was() {
    let rig = Rig::new("reload", 1);
    rig.configure_probe("on.defect.attempts = 1");
    let mut nixie = rig.start();
    rig.configure_probe(&format!("on.defect.attempts = 1\n{}", rules("rejected")));
    nixie.wait_for_log("plugin swapped");

    for (index, (lines, parts)) in [
        (
            format!("on.defect.attempts = 2\n{}", rules("harmless")),
            ["`routes.reload.on.defect.attempts`", "needs a restart"],
        ),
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
