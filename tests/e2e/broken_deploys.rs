//! When most records fail as if they were bad, the deploy is blamed and not the records.

use nixie_tests::{Nixie, Record, Reply, Rig, Service};

use crate::ledger::Ledger;
use crate::*;

fn expect_hold(rig: &Rig, nixie: &mut Nixie, error_type: &str) {
    rig.wait_for_status("the hold", |status| {
        status["instances"][0]["holds"].as_array().is_some_and(|holds| holds.contains(&"broken_deploy".into()))
    });
    nixie.expect_metric("nixie_route_held", &[("reason", "broken_deploy")], 1);
    // By then the attempts in place would have been used up several times.
    nixie.wait_for_metric("nixie_oldest_failure_age_seconds", &[], |age| age >= 3.0);
    assert_has(&rig.run(&["status"], 0).stdout, &["broken deploy is suspected", error_type, "nixie resume"]);
    assert!(rig.kafka.count(&rig.topic("DLT")) <= 20);
}

#[test]
fn a_gateway_that_answers_404_to_everything_costs_at_most_20_dead_letters() {
    let (rig, service) = (Rig::new("gateway", 2), Service::start(|_| Reply::now(404)));
    let group = configure_starter(&rig, &service.origin);
    rig.produce(numbered(200, 40));
    let mut nixie = rig.start();
    expect_hold(&rig, &mut nixie, "http.404");

    service.answer(|_| Reply::now(200));
    rig.wait_for_group(&group);
    nixie.expect_metric("nixie_waiting_records", &[], 0);
    nixie.expect_metric("nixie_route_held", &[], 0);
    nixie.stop();
    let parked = sorted_numbers(rig.kafka.read("gateway.DLT").iter().map(Record::text));
    assert!(parked.len() <= 20, "{parked:?}");
    assert_eq!(Ledger::of(&service), Ledger::of_source(&rig).only(|number| !parked.contains(&number)));
}

#[test]
fn a_plugin_that_traps_on_everything_is_held_until_a_resume_has_its_failures_believed() {
    let rig = Rig::new("all-trap", 2);
    rig.configure_probe("");
    rig.produce((0..80).map(|number| Record::keyed(format!("key-{}", number % 40), "panic")));
    let mut nixie = rig.start();
    expect_hold(&rig, &mut nixie, "nixie.trap");

    assert_has(&rig.run(&["resume", "all-trap", "--wait"], 0).stdout, &["now become dead letters"]);
    assert!(rig.expect("DLT", 80).iter().all(|letter| letter.header(ERROR_TYPE) == "nixie.trap"));
    nixie.expect_metric("nixie_route_held", &[], 0);
}
