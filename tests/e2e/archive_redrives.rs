//! Redriving what the DLT does not hold: archived dead letters, and skipped records.

use nixie_tests::{Record, Reply, Rig, Service};

use crate::*;

#[test]
fn expired_letters_go_back_from_the_archive_byte_for_byte_and_only_once() {
    for format in ["text", "spring", "envelope"] {
        let rig = Rig::new(&format!("from-archive-{format}"), 1);
        rig.kafka.create(&rig.topic("DLT"), 1, &[("max.message.bytes", "20000")]);
        rig.configure_probe(&format!("{NO_HOP}dead_letter.format = '{format}'"));
        let mut records = vec![
            Record::keyed(*b"k\xff", *b"odd \xfe").with_header(*b"h\xfd", "1").with_header("h", ""),
            Record { value: None, ..Record::keyed("tombstone", "") },
            Record::keyed("large", noise(60_000)).with_header("h", "2"),
            Record::keyed(noise(60_000), noise(60_000)).with_header("h", "3"),
        ];
        rig.produce(records.iter().cloned().chain(["before", "after"].map(|key| Record::keyed(key, "odd"))));
        rig.catch_up();
        rig.run(&words("dlt discard --key before --reason fraud --execute"), 0);
        rig.run(&words("dlt archive store"), 0);
        rig.run(&words("dlt discard --key after --reason fraud --execute"), 0);
        for topic in ["DLT", "DLT.overflow"].map(|suffix| rig.topic(suffix)) {
            rig.kafka.delete_below(&topic, rig.kafka.count(&topic));
        }
        assert_eq!([rig.ask(&words("dlt list")).len(), rig.ask(&words("dlt list --archive store")).len()], [0, 4]);

        let redrive = "dlt redrive --archive store --to source --batch old";
        assert_has(&rig.run(&words(redrive), 0).stdout, &["would redrive 4 dead letters", "would fail again"]);
        rig.run(&words(&format!("{redrive} --execute --limit 1")), 0);
        assert_has(&rig.run(&words(&format!("{redrive} --execute")), 0).stdout, &["3 dead letters redriven; 1 done"]);
        assert_has(
            &rig.run(&words("dlt redrive --archive store --to source --execute"), 0).stdout,
            &["0 dead letters"],
        );
        let mut back = Vec::from_iter(rig.kafka.expect(&rig.name, 10)[6..].iter().map(Record::original));
        back.sort();
        records.sort();
        assert!(back == records, "{format}");
        assert_eq!(column(&rig.ask(&words("dlt audit --batch old")), "state"), ["redriven"; 4]);
    }
}

#[test]
fn an_archive_that_is_missing_or_damaged_is_named() {
    let rig = Rig::new("bad-archive", 1);
    rig.configure_probe("");
    assert_has(&rig.run(&words("dlt list --archive store"), 1).stderr, &["cannot read store", "nixie dlt archive"]);
    std::fs::create_dir_all(rig.path("store/dt=2026-03-01")).unwrap();
    rig.write("store/dt=2026-03-01/letters-1.parquet", "cut");
    assert_has(
        &rig.run(&words("dlt redrive --to source --archive store"), 1).stderr,
        &["letters-1.parquet", "move it out"],
    );
    assert_has(&rig.run(&words("dlt archive other --archive store"), 2).stderr, &["drop --archive"]);
}

#[test]
fn a_skipped_record_goes_back_from_its_source_or_else_from_its_event() {
    let (rig, service) = (Rig::new("unskipped", 1), Service::start(|_| Reply::now(409)));
    let rules =
        "classifier = { plugin = 'builtin:rules', settings.rules = [{ error_type = 'http.409', class = 'harmless' }] }";
    configure_http(
        &rig,
        &service,
        &format!(
            "processor.settings.forward_headers = ['tenant']\nordering = 'partition'\nretry.delays = ['1s']\n{rules}"
        ),
    );
    let large = "x".repeat(20_000);
    rig.produce([&large, "gone", &large, "kept"].map(|value| Record::keyed("k", value).with_header("tenant", "nl")));
    rig.catch_up();
    rig.kafka.delete_below(&rig.name, 2);
    service.answer(|_| Reply::now(200));
    assert_has(&rig.run(&words("dlt redrive --to route --state all --execute"), 0).stdout, &["0 dead letters"]);
    assert_has(&rig.run(&words("dlt discard --state skipped --reason x"), 1).stderr, &["can only be redriven"]);

    let redrive = "dlt redrive --to route --state skipped";
    let warnings = ["does not contain all of it", "sent without its headers"];
    assert_has(&rig.run(&words(redrive), 0).stdout, &[&warnings[..], &["would redrive 3"]].concat());
    assert_has(&rig.run(&words(&format!("{redrive} --execute")), 1).stdout, &warnings);
    rig.catch_up();
    let sent = Vec::from_iter(service.requests()[4..].iter().map(|it| (it.body.len(), it.header("tenant").to_owned())));
    assert_eq!(sent, [(4, "".into()), (20_000, "nl".into()), (4, "nl".into())]);
    assert_eq!(["skipped", "redriven"].map(|state| rig.ask(&["dlt", "list", "--state", state]).len()), [1, 3]);
    assert_has(&rig.run(&words(&format!("{redrive} --execute")), 1).stdout, &["0 dead letters redriven; 1 left out"]);
}
