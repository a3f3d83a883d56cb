//! A processor with no HTTP gets many records in one call, and nobody can tell.

use std::collections::BTreeMap;

use nixie_tests::{Nixie, Record, Reply, Rig, Service, component};

use crate::*;

const BATCHED: &str = "nixie_batched_records_total";

fn expect_processed(nixie: &mut Nixie, count: usize) {
    nixie.expect_metric("nixie_records_total", &[("outcome", "processed")], count as u32);
}

#[test]
fn each_key_keeps_its_order_past_records_that_fail_in_a_batch() {
    let rig = Rig::new("batch-order", 2);
    let worker = component("chaos-worker");
    rig.configure(&format!(
        "processor.plugin = '{}'\noutputs.out = '{{name}}.out'\nretry.backoff = '5ms'",
        worker.display()
    ));
    let mut nixie = start_and_process(&rig, "1 good");
    let fate = |number: usize| match number % 211 {
        10 => "flaky",
        110 => "rejected",
        _ => "good",
    };
    rig.produce(
        (0..20_000)
            .map(|number| Record::keyed(format!("key-{}", number / 2 % 97), format!("{number} {}", fate(number)))),
    );

    let has_output = |number: &usize| fate(*number) == "flaky" || (fate(*number) == "good" && number.is_multiple_of(2));
    let number_of = |record: &Record| record.text().split(' ').next().unwrap().parse::<usize>().unwrap();
    let by_key = |numbers: Vec<usize>| {
        let mut keys = BTreeMap::<usize, Vec<usize>>::new();
        numbers.into_iter().for_each(|number| keys.entry(number / 2 % 97).or_default().push(number));
        keys
    };
    let expected = Vec::from_iter((0..20_000).filter(has_output));
    let outputs = rig.expect("out", expected.len());
    assert_eq!(by_key(outputs.iter().map(number_of).collect()), by_key(expected));
    let letters = rig.expect("DLT", 95);
    assert!(letters.iter().all(|letter| fate(number_of(letter)) == "rejected" && letter.header(ATTEMPTS) == "1"));
    expect_processed(&mut nixie, 2 + 20_000 - 95);
    nixie.wait_for_metric(BATCHED, &[], |count| count > 1000.0);
    rig.wait_for_no_lag();
}

#[test]
fn only_the_record_that_traps_or_overruns_in_a_batch_fails() {
    let rig = Rig::new("batch-faults", 1);
    rig.configure_probe(&format!("{AT_ONCE}processor.timeout = '500ms'\nprocessor.memory = '16MiB'"));
    let mut nixie = start_and_process(&rig, "pass");
    let orders = ["panic", "spin", "leak 20000000", "emit-to nowhere", "sleep 200"];
    for (round, order) in (1..).zip(orders) {
        let before = nixie.metric(BATCHED, &[]).unwrap_or(0.0);
        // The plugin must first have earned its batches again.
        rig.produce_values(["pass"; 5000]);
        expect_processed(&mut nixie, 1 + round * 5200 - 200);
        rig.produce_values([&["ok"; 100][..], &[order], &["ok"; 100]].concat());
        expect_processed(&mut nixie, 1 + round * 5200 + usize::from(order.starts_with("sleep")));
        nixie.wait_for_metric(BATCHED, &[], |count| count > before);
    }
    let expected = [
        "emit-to nowhere: nixie.output-refused 1",
        "leak 20000000: nixie.out-of-memory 1",
        "panic: nixie.trap 1",
        "spin: nixie.cpu-limit 1",
    ];
    assert_eq!(summary(&rig.expect("DLT", 4), &[ERROR_TYPE, ATTEMPTS]), expected);
    rig.expect("out", 200 * orders.len());
}

#[test]
fn a_log_line_and_an_output_of_a_batch_have_their_own_records_trace() {
    let rig = Rig::new("batch-traces", 1);
    rig.configure_probe("");
    let record = |number: usize| {
        let order = [(4001, "log 1"), (4002, "emit 1"), (4003, "log 1")]
            .iter()
            .find(|it| it.0 == number)
            .map_or("pass", |it| it.1);
        Record::new(order).with_header("traceparent", format!("00-{number:032x}-00000000000000aa-00"))
    };
    let mut nixie = start_and_process(&rig, "pass");
    rig.produce((1..=5000).map(record));
    assert_has(rig.expect("out", 1)[0].header("traceparent"), &[&format!("{:032x}", 4002)]);
    for (index, number) in [4001, 4003].into_iter().enumerate() {
        assert_has(&nixie.wait_for_nth_log("line 0", index), &[&format!("{number:032x}")]);
    }
    nixie.wait_for_metric(BATCHED, &[], |count| count > 0.0);
}

#[test]
fn a_processor_that_may_call_a_service_gets_no_batches() {
    let (rig, service) = (Rig::new("batch-http", 1), Service::start(|_| Reply::now(200)));
    rig.configure_probe(&format!("processor.allow_http = ['{}']", service.origin));
    let mut nixie = start_and_process(&rig, "pass");
    rig.produce_values(["pass"; 5000]);
    expect_processed(&mut nixie, 5001);
    nixie.expect_metric(BATCHED, &[], 0);
}

#[test]
fn a_typescript_output_from_a_promise_that_is_not_awaited_fails_its_record_in_a_batch_too() {
    let rig = Rig::new("batch-unawaited", 1);
    let plugin = component("unawaited");
    rig.configure(&format!("processor.plugin = '{}'\noutputs.out = '{{name}}.out'\n{AT_ONCE}", plugin.display()));
    let mut nixie = start_and_process(&rig, "no");
    for round in 1..=4 {
        rig.produce_values(["no"; 4000]);
        expect_processed(&mut nixie, 1 + round * 4200 - 200);
        rig.produce_values([&["no"; 100][..], &["later"], &["no"; 100]].concat());
        expect_processed(&mut nixie, 1 + round * 4200);
    }
    assert_eq!(summary(&rig.expect("DLT", 4), &[ERROR_TYPE]), ["later: nixie.trap"; 4]);
    nixie.wait_for_log("a batch was broken off");
}
