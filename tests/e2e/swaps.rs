//! A plugin is replaced when its file changes.

use std::fs;

use nixie_tests::{Record, Reply, Rig, Service, wait_until};

use crate::*;

#[test]
fn a_classifier_is_swapped_and_a_bad_file_leaves_the_old_one() {
    let rig = Rig::new("swap", 1);
    fs::write(rig.path("judge.wasm"), bytes("probe-classifier")).unwrap();
    rig.configure("processor.plugin = 'builtin:library'\nclassifier.plugin = 'judge.wasm'\nretry.delays = ['1h']");
    let mut nixie = rig.start();
    let new = bytes("library-classifier");

    let bad_files = [
        (&b"not wasm"[..], "not WebAssembly"),
        (&new[..new.len() / 2], "cut short"),
        (&bytes("library"), "does not export"),
    ];
    for (index, (file, cause)) in bad_files.into_iter().enumerate() {
        fs::write(rig.path("judge.wasm"), file).unwrap();
        assert_has(&nixie.wait_for_nth_log("new plugin refused", index), &[cause]);
    }
    rig.produce_values(["member=M-1 payload=bad"]);
    assert_eq!(rig.expect("DLT", 1)[0].header("x-classifier"), label("judge.wasm", &bytes("probe-classifier")));

    fs::write(rig.path("next.wasm"), &new).unwrap();
    fs::rename(rig.path("next.wasm"), rig.path("judge.wasm")).unwrap();
    nixie.wait_for_log("plugin swapped");
    rig.produce_values(["member=M-1 payload=bad", "member=M-2 payload=out-of-stock"]);
    assert_eq!(rig.expect("retry.1", 1)[0].header("x-classifier"), label("judge.wasm", &new));
    assert_eq!(
        summary(&rig.expect("DLT", 2)[1..], &[CLASS, ATTEMPTS]),
        ["member=M-2 payload=out-of-stock: rejected 1"]
    );
    assert_no_rebalance(&nixie.stop().stderr);
}

#[test]
fn a_file_that_waits_for_a_bad_one_is_taken_when_that_is_mended() {
    let rig = Rig::new("swap-both", 1);
    rig.write("plugin.wasm", bytes("library"));
    rig.write("judge.wasm", bytes("probe-classifier"));
    rig.configure("processor.plugin = 'plugin.wasm'\nclassifier.plugin = 'judge.wasm'");
    let mut nixie = rig.start();
    rig.write("judge.wasm", "not wasm");
    nixie.wait_for_log("new plugin refused");
    rig.write("plugin.wasm", bytes("probe"));
    nixie.wait_for_nth_log("new plugin refused", 1);
    rig.write("judge.wasm", bytes("library-classifier"));
    assert_has(&nixie.wait_for_log("plugin swapped"), &[&label("plugin.wasm", &bytes("probe"))]);
}

#[test]
fn a_processor_is_swapped_under_load_with_no_gap_and_no_repeat() {
    let rig = Rig::new("swap-load", 3);
    let versions = [bytes("probe-classifier"), bytes("library")];
    fs::write(rig.path("plugin.wasm"), &versions[0]).unwrap();
    // Both park every record, and each letter names its version.
    let lines = "processor.plugin = 'plugin.wasm'\non.corrupt.then = 'dead-letter'\n";
    rig.configure(&format!("{lines}rate_limit = 300"));
    rig.produce(numbered(20_000, 50));
    let mut nixie = rig.start();
    for round in 0..4 {
        fs::write(rig.path("plugin.wasm"), &versions[(round + 1) % 2]).unwrap();
        nixie.wait_for_nth_log("plugin swapped", round);
        let parked = rig.kafka.count("swap-load.DLT");
        wait_until("more letters", || rig.kafka.count("swap-load.DLT") > parked + 100);
    }
    nixie.stop();
    rig.configure(lines);
    rig.catch_up();

    let letters = rig.expect("DLT", 20_000);
    assert_eq!(sorted_numbers(letters.iter().map(Record::text)), Vec::from_iter(0..20_000));
    let mut labels: Vec<_> = letters.iter().map(|letter| letter.header("x-processor")).collect();
    labels.dedup();
    assert!(
        labels.len() >= 4
            && labels.iter().all(|found| versions.iter().any(|bytes| *found == label("plugin.wasm", bytes))),
        "{labels:?}"
    );
}

#[test]
fn the_flood_limit_holds_a_bad_release_until_it_is_replaced() {
    let rig = Rig::new("flood", 1);
    fs::write(rig.path("plugin.wasm"), bytes("library")).unwrap();
    rig.configure("processor.plugin = 'plugin.wasm'\noutputs.out = '{name}.out'\nflood = { max = 10, window = 100 }");
    rig.produce_values(["ok"; 200]);
    let mut nixie = rig.start();
    nixie.wait_for_log("flood limit holds the route");
    nixie.expect_metric("nixie_route_held", &[("reason", "flood")], 1);
    rig.expect("quarantine", 11);
    fs::write(rig.path("plugin.wasm"), bytes("probe")).unwrap();
    rig.wait_for_no_lag();
    rig.expect("out", 189);
}

#[test]
fn a_call_in_flight_finishes_on_the_old_version() {
    let (rig, service) = (Rig::new("swap-in-flight", 1), Service::start(|_| Reply::after(4000, 404)));
    rig.write("plugin.wasm", bytes("probe"));
    let grant = format!("allow_http = ['{}']", service.origin);
    rig.configure(&format!("processor = {{ plugin = 'plugin.wasm', timeout = '1m', {grant} }}"));
    let mut nixie = rig.start();
    rig.produce_values([&*format!("get {}/", service.origin)]);
    wait_until("the call", || service.count() == 1);
    rig.write("plugin.wasm", bytes("library"));
    nixie.wait_for_log("plugin swapped");
    let letter = &rig.expect("DLT", 1)[0];
    assert_eq!([ERROR_TYPE, ATTEMPTS].map(|name| letter.header(name)), ["http.404", "1"]);
    assert_eq!((letter.header("x-processor"), service.count()), (&*label("plugin.wasm", &bytes("probe")), 1));
}

#[test]
fn compiled_code_is_kept_once_for_each_digest_and_a_damaged_copy_is_made_anew() {
    let rig = Rig::new("cached", 1).with_variable("NIXIE_CACHE", "cache");
    let entries = || {
        let files = fs::read_dir(rig.path("cache/compiled/modules")).unwrap();
        let files = files.flat_map(|compiler| fs::read_dir(compiler.unwrap().path()).unwrap());
        Vec::from_iter(files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_none()))
    };
    let try_as = |file, name| {
        rig.write(file, bytes(name));
        rig.run_on("ok", &["plugin", "try", file, "--raw"], 0);
    };
    try_as("one.wasm", "probe");
    try_as("same.wasm", "probe");
    assert_eq!(entries().len(), 1);
    fs::write(&entries()[0], "damaged").unwrap();
    try_as("one.wasm", "probe");
    try_as("one.wasm", "library");
    assert_eq!(entries().iter().filter(|entry| entry.metadata().unwrap().len() > 1000).count(), 2);
}
