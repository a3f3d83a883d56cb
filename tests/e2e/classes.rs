//! The failure policy, with `builtin:http` and a real service.

use std::collections::BTreeMap;
use std::time::Duration;

use nixie_tests::{Record, Reply, Request, Rig, Service, wait_until};

use crate::*;

/// Answers with the status that the body starts with.
fn as_told(request: &Request) -> Reply {
    Reply::now(request.body[..3].parse().unwrap())
}

#[test]
fn each_class_ends_where_the_table_says() {
    let (rig, service) = (Rig::new("classes", 1), Service::start(as_told));
    let lines = "
        classifier.plugin = 'builtin:rules'
        classifier.settings.rules = [
            { error_type = 'http.409', class = 'harmless' },
            { error_type = 'http.415', class = 'corrupt' },
            { error_type = 'http.500', class = 'defect' },
            { error_type = 'http.402', class = 'rejected', destination = 'refunds' },
        ]
        outputs.refunds = '{name}.out'
        retry = { backoff = '10ms', delays = ['100ms', '200ms'], give_up_after = '0s' }
        breaker.probe = '20ms'";
    configure_http(&rig, &service, lines);
    let nixie = rig.start();
    // One at a time, since the breaker that a systemic failure opens would cut the others' attempts short.
    for (status, topic, count) in [
        ("503", "DLT", 1),
        ("403", "DLT", 2),
        ("404", "DLT", 3),
        ("500", "DLT", 4),
        ("415", "quarantine", 1),
        ("402", "out", 1),
        ("409", "DLT.audit", 1),
    ] {
        let calls = service.count();
        rig.produce_values([status]);
        wait_until("the first attempt", || service.count() > calls);
        wait_until(&format!("{status} to end"), || {
            rig.produce_values(["200"]);
            rig.kafka.count(&rig.topic(topic)) == count
        });
    }
    rig.wait_for_no_lag();
    let log = nixie.stop().stderr;

    let letters = rig.expect("DLT", 4);
    assert_eq!(summary(&letters, &[CLASS]), ["403: systemic", "404: rejected", "500: defect", "503: transient"]);
    assert_eq!(
        summary(&letters[2..], &[ATTEMPTS, ERROR_TYPE, MESSAGE]),
        ["404: 1 http.404 about 404", "500: 3 http.500 about 500"]
    );
    assert_eq!(summary(&rig.expect("retry.1", 2), &[ATTEMPTS]), ["403: 1", "503: 3"]);
    // They go round the last retry topic until a success has come in between.
    for (letter, least) in letters.iter().zip([5, 3]) {
        let calls = Vec::from_iter(service.requests().into_iter().filter(|request| request.body == letter.text()));
        let attempts: usize = letter.header(ATTEMPTS).parse().unwrap();
        assert!(attempts >= least, "{attempts} attempts");
        assert_eq!(calls.last().unwrap().header("nixie-attempt"), attempts.to_string());
        // Only a systemic failure opens the breaker here, and a probe spends no attempt.
        assert!(calls.len() == attempts || letter.header(CLASS) == "systemic", "{} calls", calls.len());
    }
    assert_eq!(summary(&rig.expect("quarantine", 1), &[CLASS, ATTEMPTS]), ["415: corrupt 1"]);
    assert_eq!(summary(&rig.expect("out", 1), &[CLASS, ATTEMPTS]), ["402: rejected 1"]);
    let skip = rig.expect("DLT.audit", 1)[0].json();
    assert_eq!([&skip["action"], &skip["class"], &skip["value_base64"]], ["skip", "harmless", "NDA5"]);
    assert!(!log.contains("about "), "a failure's message may quote the record");
}

#[test]
fn the_service_gets_the_record_its_origin_and_its_trace() {
    let rig = Rig::new("request", 2);
    let service = Service::start(|request| match request.header("nixie-attempt") {
        "1" => Reply { header: Some(("retry-after", "1".into())), ..Reply::now(503) },
        _ => Reply::now(200),
    });
    let lines =
        "processor.settings.headers = { Authorization = 'Bearer x' }\nprocessor.settings.forward_headers = ['tenant']
                 retry = { backoff = '10ms', max_backoff = '10ms', delays = ['100ms', '1s'] }";
    configure_http(&rig, &service, lines);
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    rig.produce([Record::keyed(b"a b\xff", "{}")
        .with_header("tenant", "t\r\n1")
        .with_header("traceparent", traceparent)
        .on(1)]);
    rig.catch_up();

    let [first, second] = &service.requests()[..] else { panic!("{:?}", service.requests()) };
    let names = [
        "kafka-key",
        "kafka-topic",
        "kafka-partition",
        "kafka-offset",
        "kafka-tombstone",
        "nixie-attempt",
        "authorization",
        "tenant",
        "traceparent",
    ];
    assert_eq!(
        names.map(|name| second.header(name)),
        ["a%20b%FF", "request", "1", "0", "false", "2", "Bearer x", "t%0D%0A1", traceparent]
    );
    assert_eq!(
        (first.header("idempotency-key"), first.connection),
        (second.header("idempotency-key"), second.connection)
    );
    assert!(second.at - first.at >= Duration::from_millis(990), "it ran early");
    assert_eq!([rig.kafka.count(&rig.topic("retry.1")), rig.kafka.count(&rig.topic("retry.2"))], [0, 1]);
}

#[test]
fn a_key_keeps_its_order_through_failures() {
    let (rig, mut random) = (Rig::new("order", 3), fastrand::Rng::with_seed(1));
    let service = Service::start(move |request| {
        let fails = request.header("nixie-attempt") == "1" && random.u8(..10) == 0;
        Reply::after(random.u64(..4), if fails { 503 } else { 200 })
    });
    configure_http(&rig, &service, "retry = { backoff = '5ms', delays = [] }");
    rig.produce(numbered(2000, 20));
    rig.catch_up();

    let mut by_key = BTreeMap::<_, Vec<usize>>::new();
    for number in service.accepted().iter().map(|body| body.parse().unwrap()) {
        by_key.entry(number % 20).or_default().push(number);
    }
    assert_eq!(by_key, (0..20).map(|key| (key, (key..2000).step_by(20).collect())).collect());
    assert!(service.count() > 2100, "too few calls failed to show anything");
}

#[test]
fn bad_records_in_a_row_on_a_hot_key_are_given_up_before_its_good_ones_run() {
    for (status, count, class) in [("503", 25, "transient"), ("403", 1, "systemic")] {
        let (rig, service) = (Rig::new(&format!("bad-run-{status}"), 1), Service::start(as_told));
        let lines = "retry = { backoff = '5ms', delays = ['50ms'], give_up_after = '2s' }\nbreaker.probe = '10ms'";
        configure_http(&rig, &service, lines);
        let bad = Vec::from_iter((0..count).map(|number| format!("{status} {number}")));
        let good = Vec::from_iter((0..5).map(|number| format!("200 {number}")));
        rig.produce(bad.iter().chain(&good).map(|value| Record::keyed("hot", &**value)));
        let nixie = rig.start();
        // A record is given up only while other keys succeed.
        wait_until("the good records", || {
            rig.produce_values(["200"]);
            service.accepted().contains(&good[4])
        });
        nixie.stop();

        let of_hot_key = service.requests().into_iter().filter(|request| request.header("kafka-key") == "hot");
        let mut called = Vec::from_iter(of_hot_key.map(|request| request.body));
        called.dedup();
        assert_eq!(called, [&*bad, &*good].concat());
        let letters = rig.expect("DLT", count);
        assert_eq!(Vec::from_iter(letters.iter().map(Record::text)), bad);
        assert!(letters.iter().all(|letter| letter.header(CLASS) == class));
        // Followers have waited as long as the first, so they need not take their turns at the delays.
        assert!(count == 1 || letters[1..].iter().any(|letter| letter.header(ATTEMPTS) == "1"));
        let first = &rig.ask(&["dlt", "list"])[0];
        let time = |name: &str| first[name].as_i64().unwrap_or_else(|| panic!("{first}"));
        assert!(time("parked_at") - time("first_fail_ts") >= 2000, "parked too soon: {first}");
    }
}
