//! Shipping a plugin from CI: the workflow of a new project, and updating its SDK.

use std::fs;

use nixie_tests::{Exited, Reply, Rig, Service};
use serde_json::json;

use crate::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const SUBJECT: &str = "--Take a \"409\" as $(done)";

/// Runs one step of the workflow, as GitHub would. `scripts/build-examples` runs those that need no Kafka.
fn run_step(rig: &Rig, name: &str) -> Exited {
    let workflow = fs::read_to_string(rig.path("judge/.github/workflows/plugin.yml")).unwrap();
    let workflow: serde_json::Value = serde_yaml::from_str(&workflow).unwrap();
    let mut steps = workflow["jobs"]["plugin"]["steps"].as_array().unwrap().iter();
    let step = steps.find(|step| step["name"].as_str().is_some_and(|it| it.starts_with(name))).unwrap();
    rig.write("step.sh", step["run"].as_str().unwrap());
    let script = r#"export PATH="${0%/*}:$PATH" NIXIE_CONFIG="$PWD/nixie.toml" RUNNER_TEMP="$PWD"
        cd judge && bash -eo pipefail ../step.sh"#;
    rig.spawn_script(script).wait()
}

#[test]
fn the_workflow_backtests_deploys_a_canary_and_promotes_it() {
    let variables = [
        ("ROUTE", "workflow"),
        ("CANARY_PERCENT", "10"),
        ("CANARY_SECONDS", "0"),
        ("GITHUB_ACTOR", "pipeline"),
        ("GITHUB_SHA", COMMIT),
    ];
    let rig = variables.into_iter().fold(Rig::new("workflow", 1), |rig, (name, value)| rig.with_variable(name, value));
    let service = Service::start(|request| Reply::now(request.body[..3].parse().unwrap()));
    configure_http(&rig, &service, "retry.in_progress_timeout = '0s'");
    rig.produce_values(["409", "404 member", "404 book"]);
    let _nixie = rig.start();
    rig.expect("DLT", 3);
    rig.run(&["plugin", "new", "judge", "--lang", "rust"], 0);
    rig.write("judge/judge.wasm", bytes("example-rust-classifier"));
    rig.write("subject.txt", SUBJECT);
    let git = "git -c user.name=a -c user.email=a@example.com";
    rig.spawn_script(&format!("cd judge && git init -q && {git} commit -q --allow-empty -F ../subject.txt"))
        .wait()
        .expect_status(0);

    assert_has(&run_step(&rig, "Backtest").expect_status(0).stdout, &["would route 2 of 3"]);
    run_step(&rig, "Deploy").expect_status(0);
    run_step(&rig, "Withdraw").expect_status(0);
    assert_has(&run_step(&rig, "Promote").expect_status(1).stderr, &["no shadow and no canary"]);
    for step in ["Deploy", "Promote", "Withdraw"] {
        run_step(&rig, step).expect_status(0);
    }

    let releases = rig.ask(&["plugin", "list"]);
    assert_eq!(column(&releases, "state"), ["live", "ended"]);
    assert_eq!(releases[0]["deployed"], json!({"by": "pipeline", "reason": SUBJECT, "commit": COMMIT}));
    assert_has(&rig.run(&["plugin", "list"], 0).stdout, &["deployed by pipeline from 0123456789ab: --Take"]);
    let events = rig.ask(&["dlt", "audit"]);
    assert_eq!(column(&events, "action"), ["deploy", "rollback", "deploy", "promote"]);
    assert!(events.iter().all(|event| event["operator"] == "pipeline" && event["commit"] == COMMIT));
}

#[test]
fn update_replaces_the_sdk_and_spares_the_authors_code() {
    let rig = offline("update");
    let read = |file: &str| fs::read_to_string(rig.path(file)).unwrap();
    for (language, sdk, own) in [
        ("rust", "rust/nixie-sdk/src/lib.rs", "rust/src/lib.rs"),
        ("ts", "ts/src/nixie.ts", "ts/src/processor.ts"),
        ("python", "python/nixie_glue.py", "python/processor.py"),
    ] {
        rig.run(&["plugin", "new", language, "--lang", language, "--kind", "processor"], 0);
        let new = read(sdk);
        rig.write(sdk, format!("\u{feff}{}", new.replace('\n', "\r\n")));
        assert_has(&rig.run(&["plugin", "update", language], 0).stdout, &["up to date"]);
        rig.write(sdk, "old");
        rig.write(own, "mine");
        let said = rig.run(&["plugin", "update", language], 0).stdout;
        let backup = said.split("are in ").nth(1).unwrap().split(". ").next().unwrap();
        let kept = read(&format!("{backup}/{}", sdk.split_once('/').unwrap().1));
        assert_eq!([read(sdk), read(own), kept], [&new, "mine", "old"]);
    }

    // This is a project of the first release, which had no batches and no HTTP.
    let (app, world) = (read("python/app.py"), read("python/wit/world.wit"));
    let is_old = |line: &&str| !line.contains("batch") && !line.contains("wasi");
    rig.write("python/wit/world.wit", String::from_iter(world.split_inclusive('\n').filter(is_old)));
    rig.write("python/nixie.py", "old");
    let old_app = app.replace("BatchProcessor = ", "");
    rig.write("python/app.py", format!("{old_app}print('mine')\n"));
    assert_has(&rig.run(&["plugin", "update", "python"], 2).stderr, &["of app.py is your own", "--force"]);
    assert_eq!(read("python/nixie.py"), "old");
    rig.write("python/app.py", old_app);
    rig.run(&["plugin", "update", "python"], 0);
    assert_eq!((read("python/app.py"), read("python/wit/world.wit")), (app.clone(), world));
    assert!(!rig.path("python/nixie.py").exists());

    rig.write("python/app.py", "mine");
    rig.run(&["plugin", "update", "python", "--force"], 0);
    assert_eq!(read("python/app.py"), app);
    rig.write("Cargo.toml", "");
    assert_has(&rig.run(&["plugin", "update"], 2).stderr, &["has no copy of the SDK"]);
}
