//! `plugin deploy`, `promote`, `rollback` and `list`, on running instances.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use nixie_tests::{Broker, Nixie, Record, Reply, Rig, Service, wait_until};
use serde_json::{Value, json};

use crate::*;

const ALL_HARMLESS: &str = r#"{"rules": [{"class": "harmless"}]}"#;

/// Once each has its share of the partitions.
fn start_fleet<const N: usize>(rig: &Rig) -> [Nixie; N] {
    let fleet = [(); N].map(|()| rig.spawn(&["run"]));
    rig.wait_for_status("the group to settle", |status| {
        let counts =
            status["instances"].as_array().unwrap().iter().map(|it| it["partitions"].as_array().unwrap().len());
        let counts = Vec::from_iter(counts);
        counts.len() == N && counts.iter().all(|count| *count == counts[0]) && status["unassigned"] == json!([])
    });
    fleet
}

fn states(rig: &Rig) -> Vec<Value> {
    rig.ask(&["plugin", "list"]).iter().map(|release| release["state"].clone()).collect()
}

/// Runs the command with `--wait`, and gives how many instances confirmed.
#[track_caller]
fn confirmed(rig: &Rig, arguments: &[&str]) -> usize {
    rig.ask(&[&["plugin"], arguments, &["--wait=80s"]].concat())[0]["confirmed"].as_array().unwrap().len()
}

/// The audit topic also has an event for each deployment.
fn skips(rig: &Rig) -> Vec<Record> {
    rig.kafka.read(&rig.topic("DLT.audit")).into_iter().filter(|event| event.json()["action"] == "skip").collect()
}

fn expect_skips(rig: &Rig, count: usize) {
    wait_until("the skips", || skips(rig).len() >= count);
    assert_eq!(skips(rig).len(), count);
}

#[test]
fn a_typescript_classifier_is_shadowed_promoted_and_rolled_back_on_three_instances_under_load() {
    const COUNT: usize = 40_000;
    let status = |number: usize| [409, 404, 200, 200][number % 4];
    let service = Service::start(move |request| Reply::now(status(request.body.parse().unwrap())));
    let rig = Rig::new("fleet", 6);
    let lines = &format!("{NO_DEPLOY_HOLD}classifier.plugin = 'builtin:library-classifier'\nretry.delays = []\n");
    configure_http(
        &rig,
        &service,
        &format!("{lines}rate_limit = 50\n[kafka.properties]\n'heartbeat.interval.ms' = 200"),
    );
    let fleet = start_fleet::<3>(&rig);
    let generation = Broker::shared().generation("fleet");
    rig.produce(numbered(COUNT, 101));
    rig.write("judge.wasm", bytes("example-ts-classifier"));
    let (old, new) = (
        label("builtin:library-classifier", &bytes("library-classifier")),
        label("judge.wasm", &bytes("example-ts-classifier")),
    );
    let more_letters = || {
        let parked = rig.kafka.count("fleet.DLT");
        wait_until("more letters", || rig.kafka.count("fleet.DLT") > parked + 60);
    };

    assert_eq!(confirmed(&rig, &["deploy", "judge.wasm", "--route", "fleet", "--shadow"]), 3);
    let is_compared = |status: &Value| {
        status["shadow"]["agreed"].as_u64() > Some(20) && status["shadow"]["disagreements"] != json!([])
    };
    let shadow = &rig.wait_for_status("a comparison", is_compared)["shadow"]["disagreements"];
    assert_eq!(
        (shadow.as_array().unwrap().len(), &shadow[0]["live"], &shadow[0]["shadow"]),
        (1, &json!("rejected"), &json!("harmless"))
    );
    assert_has(&rig.run(&["status"], 0).stdout, &["3 instances", "shadow classifier judge.wasm@sha256:", "harmless"]);
    assert!(rig.kafka.read("fleet.DLT").iter().all(|letter| letter.header("x-classifier") == old));
    assert_eq!(skips(&rig).len(), 0);

    assert_eq!(confirmed(&rig, &["promote"]), 3);
    more_letters();
    assert_eq!(states(&rig), ["live"]);
    assert_eq!(confirmed(&rig, &["rollback"]), 3);
    more_letters();
    assert_eq!(states(&rig), ["ended"]);
    assert_eq!(Broker::shared().generation("fleet"), generation);
    let called = sorted_numbers(service.requests().into_iter().map(|request| request.body));
    assert!(called.len() < COUNT, "the load ended too soon");
    assert_eq!(called.windows(2).find(|pair| pair[0] == pair[1]), None, "a release repeated a call");
    // From here on a call may repeat: one that fails during a stop is made again.
    fleet.into_iter().for_each(|nixie| drop(nixie.stop()));
    configure_http(&rig, &service, lines);
    rig.catch_up();

    let (good, failed): (Vec<_>, Vec<_>) = (0..COUNT).partition(|number| status(*number) == 200);
    assert_eq!(sorted_numbers(service.accepted()), good);
    let (letters, skips) = (rig.kafka.read("fleet.DLT"), skips(&rig));
    let skipped = skips
        .iter()
        .map(Record::json)
        .inspect(|skip| assert_eq!((&skip["classifier"], &skip["error_type"]), (&json!(new), &json!("http.409"))));
    let skipped = skipped.map(|skip| skip["error_message"].as_str().unwrap().replace("about ", ""));
    assert_eq!(sorted_numbers(letters.iter().map(Record::text).chain(skipped)), failed);
    let judged = BTreeSet::from_iter(letters.iter().map(|it| (it.header("x-classifier"), it.header(ERROR_TYPE))));
    assert_eq!(judged, [(&*old, "http.404"), (&old, "http.409"), (&new, "http.404")].into());
    assert!(!skips.is_empty());
}

#[test]
fn a_20_mb_release_reaches_a_later_instance_and_its_chunks_go_when_it_is_rolled_back() {
    let rig = Rig::new("heavy", 1);
    rig.configure("processor.plugin = 'builtin:library'\noutputs.out = '{name}.out'");
    rig.run(&["topics", "--create"], 0);
    // A custom section of 20 MiB that does not compress, with the name "x".
    let mut large = [bytes("probe"), vec![0, 0x82, 0x80, 0x80, 0x0a, 1, b'x'], vec![0; 20 << 20]].concat();
    let padding = large.len() - (20 << 20);
    fastrand::Rng::with_seed(1).fill(&mut large[padding..]);
    rig.write("large.wasm", &large);
    assert_has(&rig.run(&["plugin", "deploy", "large.wasm", "--wait"], 1).stderr, &["no instance runs"]);

    rig.produce_values(["ok", "fail first"]);
    let _nixie = rig.start();
    assert_eq!(rig.expect("DLT", 1)[0].header("x-processor"), label("large.wasm", &large));
    rig.expect("out", 1);
    assert_has(&rig.run(&["plugin", "deploy", "large.wasm", "--wait"], 0).stdout, &["was already the processor"]);

    let chunks = || {
        let records = rig.kafka.read("heavy.nixie").into_iter().filter(|record| record.partition == Some(1));
        BTreeMap::from_iter(records.map(|record| (record.key, record.value))).into_values().flatten().count()
    };
    assert_eq!(chunks(), 41);
    assert_eq!((confirmed(&rig, &["rollback"]), chunks()), (1, 0));
    rig.produce_values(["ok"]);
    assert_has(rig.expect("quarantine", 1)[0].header("x-processor"), &["builtin:library@"]);
}

#[test]
fn rollbacks_go_back_one_release_at_a_time_or_all_the_way() {
    let rig = Rig::new("stack", 1);
    rig.configure_probe("");
    let _nixie = rig.start();
    for class in ["corrupt", "harmless", "rejected"] {
        let settings = json!({"rules": [{"class": class}]}).to_string();
        assert_eq!(confirmed(&rig, &["deploy", "builtin:rules", "--settings", &settings]), 1);
    }
    assert_eq!(states(&rig), ["live", "standby", "standby"]);
    rig.produce_values(["fail one"]);
    rig.expect("DLT", 1);
    confirmed(&rig, &["rollback"]);
    rig.produce_values(["fail two"]);
    expect_skips(&rig, 1);
    confirmed(&rig, &["rollback", "--configured"]);
    rig.produce_values(["fail three"]);
    assert_eq!(summary(&rig.expect("DLT", 2), &[CLASS]), ["fail one: rejected", "fail three: defect"]);
    assert_eq!(states(&rig), ["ended"; 3]);
    assert_has(&rig.run(&["plugin", "rollback"], 1).stderr, &["no release to roll back"]);
    assert_has(&rig.run(&["plugin", "promote"], 1).stderr, &["no shadow and no canary"]);
}

#[test]
fn a_canary_keeps_its_keys_as_it_grows_and_parks_what_it_would_skip() {
    let rig = Rig::new("canary", 2);
    rig.configure_probe(&format!("{AT_ONCE}{NO_DEPLOY_HOLD}"));
    let (_nixie, mut rounds) = (rig.start(), 0);
    let mut keys_of_canary = || {
        rig.produce((0..400).map(|key| Record::keyed(key.to_string(), "fail x")));
        rounds += 1;
        let letters = rig.expect("DLT", rounds * 400).split_off((rounds - 1) * 400);
        BTreeSet::from_iter(letters.into_iter().filter(|it| it.header(CLASS) == "harmless").map(|it| it.key))
    };
    confirmed(&rig, &["deploy", "builtin:rules", "--settings", ALL_HARMLESS, "--canary", "10"]);
    let few = keys_of_canary();
    confirmed(&rig, &["promote", "--canary", "50"]);
    let half = keys_of_canary();
    assert!((25..55).contains(&few.len()) && (170..230).contains(&half.len()) && few.is_subset(&half));
    assert_eq!(skips(&rig).len(), 0);

    confirmed(&rig, &["promote"]);
    rig.produce_values(["fail x"]);
    expect_skips(&rig, 1);
}

#[test]
fn a_shadow_that_spins_sends_and_calls_out_changes_nothing() {
    let (rig, service) = (Rig::new("shadow", 1), Service::start(|_| Reply::now(200)));
    configure_http(&rig, &service, "processor.timeout = '1h'\noutputs.out = '{name}.out'");
    let mut nixie = rig.start();
    rig.write("probe.wasm", bytes("probe"));
    confirmed(&rig, &["deploy", "probe.wasm", "--shadow", "--settings", "{}"]);
    rig.produce_values(["ok", &format!("get {}/shadow", service.origin), "sleep 0"]);
    nixie.expect_metric("nixie_shadow_attempts", &[], 3);
    nixie.expect_metric("nixie_shadow_attempts", &[("result", "agreed")], 1);
    nixie.expect_metric("nixie_shadow_attempts", &[("result", "not_compared")], 1);
    let compared = ["1 disagreed", "1 not compared", "processed with other outputs", "configured"];
    assert_has(&rig.run(&["plugin", "list"], 0).stdout, &compared);

    rig.produce_values(["spin"; 10_000]);
    rig.wait_for_no_lag();
    nixie.wait_for_metric("nixie_shadow_attempts", &[("result", "missed")], |missed| missed > 0.0);
    assert!(service.requests().iter().all(|request| request.path == "/in"));
    assert_eq!((service.count(), rig.kafka.count("shadow.out"), rig.kafka.count("shadow.DLT")), (10_003, 0, 0));
    nixie.stop();
}

#[test]
fn a_release_that_traps_is_rolled_back_everywhere_and_its_records_run_on_the_old_version() {
    let (rig, service) = (Rig::new("trapping", 2), Service::start(|_| Reply::now(200)));
    configure_http(&rig, &service, "retry.delays = []\n[kafka.properties]\n'heartbeat.interval.ms' = 200");
    let _fleet = start_fleet::<2>(&rig);
    rig.write("probe.wasm", bytes("probe"));
    assert_eq!(confirmed(&rig, &["deploy", "probe.wasm", "--settings", "{}"]), 2);
    // Only one instance sees the traps.
    rig.produce((0..50).map(|number| Record::new(format!("panic {number}")).on(0)));
    rig.wait_for_status("both to be rid of it", |status| {
        status["instances"].as_array().unwrap().iter().all(|it| it["releases"]["processor"].is_null())
            && status["lag"] == 0
    });
    let release = &rig.ask(&["plugin", "list"])[0];
    assert_has(release["cause"].as_str().unwrap(), &["nixie.trap", "the version before it did not"]);
    assert_eq!(sorted_numbers(service.accepted().iter().map(|body| body.replace("panic ", ""))), Vec::from_iter(0..50));
    assert_eq!(rig.kafka.count("trapping.DLT"), 0);
}

#[test]
fn a_record_that_traps_every_version_is_parked_and_rolls_nothing_back() {
    let rig = Rig::new("poison-release", 1);
    rig.configure_probe(NO_DEPLOY_HOLD);
    let _nixie = rig.start();
    rig.write("next.wasm", bytes("probe"));
    confirmed(&rig, &["deploy", "next.wasm"]);
    rig.produce_values(["panic"; 20]);
    rig.expect("DLT", 20);
    rig.produce_values(["fail x"]);
    assert_has(rig.expect("DLT", 21)[20].header("x-processor"), &["next.wasm@"]);
    assert_eq!(states(&rig), ["live"]);
}

#[test]
fn an_outage_during_probation_parks_nothing_that_only_the_old_version_rejects() {
    let (rig, service) = (Rig::new("probation-outage", 1), Service::start(|_| Reply::never()));
    let table = format!("plugin = 'builtin:library', timeout = '200ms', allow_http = ['{}']", service.origin);
    rig.configure(&format!("processor = {{ {table} }}\nretry = {{ delays = [], max_backoff = '200ms' }}"));
    let _nixie = rig.start();
    rig.write("probe.wasm", bytes("probe"));
    confirmed(&rig, &["deploy", "probe.wasm"]);
    rig.produce_values([&*format!("get {}/", service.origin)]);
    wait_until("many timeouts", || service.count() > 5);
    service.answer(|_| Reply::now(200));
    rig.wait_for_no_lag();
    assert_eq!((rig.kafka.count("probation-outage.quarantine"), states(&rig)), (0, vec!["live".into()]));
}

#[test]
fn a_file_that_would_not_run_is_not_released() {
    let rig = Rig::new("unfit", 1);
    rig.configure_probe("");
    assert_has(
        &rig.run(&["plugin", "deploy", "builtin:library"], 1).stderr,
        &["`unfit.nixie` does not exist", "topics --create"],
    );
    rig.run(&["topics", "--create"], 0);
    let probe = bytes("probe");
    rig.write("probe.wasm", &probe);
    rig.write("cut.wasm", &probe[..probe.len() / 2]);
    rig.write("newer.wasm", patched("probe", "@1.0.0", "@2.0.0"));
    rig.write("needy.wasm", patched("probe", "wasi:cli/stderr", "acme:gpu/kernel"));
    File::create(rig.path("huge.wasm")).unwrap().set_len(257 << 20).unwrap();
    for (arguments, parts) in [
        (&["cut.wasm"][..], ["cut.wasm", "cut short"]),
        (&["huge.wasm"], ["huge.wasm", "larger than 256 MiB"]),
        (&["newer.wasm"], ["@2.0.0", "upgrade nixie"]),
        (&["needy.wasm"], ["acme:gpu/kernel", "WASI 0.2 only"]),
        (&["probe.wasm", "--settings", r#"{"colour": 1}"#], ["unknown field `colour`", "correct its `settings`"]),
        (&["probe.wasm", "--settings", "colour = 1"], ["--settings", "write a JSON object"]),
        (&["probe.wasm", "--route", "other"], ["no route `other`", "`unfit`"]),
        (&["probe.wasm", "--canary", "0"], ["--canary", "to 100"]),
    ] {
        assert_has(&rig.run(&[&["plugin", "deploy"], arguments].concat(), 2).stderr, &parts);
    }
    let mistyped = rig.run(&["plugin", "deploy", "builtin:rules", "--settings", r#"{"rules": "secret"}"#], 2).stderr;
    assert!(mistyped.contains("invalid type") && !mistyped.contains("secret"), "{mistyped}");
    assert_eq!(rig.kafka.count("unfit.nixie"), 0);
}

#[test]
fn a_release_with_missing_or_changed_chunks_is_refused_and_the_old_version_goes_on() {
    let rig = Rig::new("chunkless", 1);
    rig.configure_probe("");
    let mut nixie = rig.start();
    confirmed(&rig, &["deploy", "builtin:rules", "--settings", ALL_HARMLESS]);
    let records = rig.kafka.read("chunkless.nixie");
    let is_release = |record: &&Record| record.key.as_ref().unwrap().starts_with(b"release/");
    let (mut release, chunk) = (records.iter().rfind(is_release).unwrap().json(), records.last().unwrap());
    let changed = Record {
        key: Some("chunk/changed/0".into()),
        value: Some(vec![0; chunk.value.as_ref().unwrap().len()]),
        ..chunk.clone()
    };
    rig.kafka.produce("chunkless.nixie", [changed, Record::keyed("pause", "by hand").on(0)]);
    nixie.wait_for_log("control record passed over");
    for (index, (id, cause)) in
        [("missing", "chunks are missing"), ("changed", "do not match its digest")].into_iter().enumerate()
    {
        release["id"] = id.into();
        rig.kafka.produce("chunkless.nixie", [Record::keyed(format!("release/{id}"), release.to_string()).on(0)]);
        assert_has(&nixie.wait_for_nth_log("release refused", index), &[cause, "deploy it again"]);
    }
    rig.produce_values(["fail x"]);
    expect_skips(&rig, 1);

    nixie.stop();
    let _nixie = rig.start();
    rig.produce_values(["fail y"]);
    expect_skips(&rig, 2);
    assert_has(&rig.run(&["status"], 0).stdout, &["release missing is refused", "live classifier builtin:rules@"]);
}

#[test]
fn the_wait_fails_for_an_instance_that_refuses_or_does_not_answer() {
    let (rig, service) = (Rig::new("unconfirmed", 1), Service::start(|_| Reply::now(200)));
    rig.configure_probe("");
    std::fs::rename(rig.path("nixie.toml"), rig.path("laptop.toml")).unwrap();
    configure_http(&rig, &service, "");
    let nixie = rig.start();
    rig.write("probe.wasm", bytes("probe"));
    // It starts with the laptop's settings, and not with the instance's.
    let refused = rig.run(&["plugin", "deploy", "probe.wasm", "--wait", "-c", "laptop.toml"], 1);
    assert_has(&refused.stderr, &["1 instance of 1 refused it", "unknown field `url`"]);
    rig.produce_values(["served"]);
    wait_until("the old version's call", || service.accepted() == ["served"]);

    nixie.signal("STOP");
    let late = rig.run(&["plugin", "deploy", "builtin:library-classifier", "--wait=1s"], 1);
    assert_has(&late.stderr, &["not confirmed within 1s", &nixie.id().to_string()]);
}

#[test]
fn a_promotion_or_a_rollback_that_could_mean_another_release_is_refused() {
    let rig = Rig::new("ambiguous", 1);
    rig.configure_probe("");
    rig.run(&words("topics --create"), 0);
    rig.write("rules.wasm", bytes("rules"));
    rig.write("probe.wasm", bytes("probe"));
    let run = |user: &str, command: &str, status| {
        rig.spawn_with(&[("USER", user)], &words(&format!("plugin {command}"))).wait().expect_status(status)
    };
    let deploy = |user: &str, flags: &str| {
        run(user, &format!("deploy {flags} --json"), 0).json_lines()[0]["release"].as_str().unwrap().to_owned()
    };
    let processor = deploy("first", "probe.wasm");
    let shadow = r#"rules.wasm --shadow --settings {"rules":[]}"#;
    let [mine, theirs] = ["first", "second"].map(|user| deploy(user, shadow));

    assert_has(&run("first", "promote", 1).stderr, &[&format!("{theirs} by second@"), &mine, "--release"]);
    assert_has(&run("first", &format!("promote --release {mine}"), 1).stderr, &[&format!("is now {theirs}")]);
    run("first", &format!("promote --release {theirs}"), 0);
    assert_has(&run("first", "rollback", 0).stdout, &[&theirs]);
    assert_has(&run("first", "rollback", 1).stderr, &[&processor, "other roles", "--release"]);
    run("first", &format!("rollback --release {processor}"), 0);
}
