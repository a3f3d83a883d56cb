//! What a plugin can reach, and how much of the host it can take.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nixie_tests::{Record, Reply, Rig, Service, wait_until};

use crate::*;

#[test]
fn a_plugin_has_no_files_variables_or_sockets() {
    let rig = Rig::new("confined", 1).with_variable("TOKEN", "a secret");
    rig.configure_probe("");
    rig.produce_values(["look"]);
    rig.catch_up();
    let nothing = "folders=0 variables=0 arguments=0 tcp=false udp=false dns=false";
    assert_eq!(rig.expect("DLT", 1)[0].header(MESSAGE), nothing);
}

#[test]
fn http_reaches_allowed_origins_only_and_follows_no_redirect() {
    let (rig, other) = (Rig::new("origins", 1), Service::start(|_| Reply::now(200)));
    let target = other.origin.clone();
    let allowed = Service::start(move |_| Reply { header: Some(("location", target.clone())), ..Reply::now(307) });
    // These failures are systemic, so without a verdict they would open the breaker and leave no letter to read.
    let classifier = "classifier = { plugin = 'builtin:rules', settings.rules = [{ class = 'rejected' }] }";
    rig.configure_probe(&format!("processor.allow_http = ['{}']\n{classifier}", allowed.origin));
    let with_credentials = format!("get {}@{}", allowed.origin, &other.origin["http://".len()..]);
    let orders = [
        format!("get {}", allowed.origin),
        format!("get {}", other.origin),
        allowed.origin.replace("http://127.0.0.1", "get http://localhost"),
        with_credentials,
        other.origin.replace("http://127.0.0.1", "get http://2130706433"),
        other.origin.replace("http://127.0.0.1", "get http://0x7f.1"),
        other.origin.replace("http://127.0.0.1", "get http://[::ffff:127.0.0.1]"),
        allowed.origin.replace("http://127.0.0.1", "get http://127.1"),
        allowed.origin.replace("http://", "get https://"),
    ];
    rig.produce(orders.iter().cloned().map(Record::new));
    let _nixie = rig.start();
    let letters = rig.expect("DLT", orders.len());
    let error_types =
        orders.map(|order| letters.iter().find(|letter| letter.text() == order).unwrap().header(ERROR_TYPE).to_owned());
    assert_eq!(error_types[0], "http.307");
    assert_eq!(error_types[1..], ["http.denied"; 8]);
    assert_eq!((allowed.count(), other.count()), (1, 0));
}

#[test]
fn the_host_keeps_no_long_text_of_a_request() {
    let rig = Rig::new("stuffed", 1);
    rig.configure_probe(&format!("{AT_ONCE}ordering = 'partition'"));
    rig.produce_values(["stuff 1000", "stuff 100000", "stuff-header 1000", "stuff-header 100000"]);
    rig.catch_up();
    let letters = rig.expect("DLT", 3);
    assert_eq!(letters[0].header(MESSAGE), "method=true authority=true path=true");
    assert_eq!(letters[1].header(MESSAGE), "method=false authority=false path=false");
    assert_eq!(letters[2].text(), "stuff-header 100000");
    assert_has(letters[2].header(MESSAGE), &["size of fields exceeds limit"]);
}

#[test]
fn a_response_with_no_end_stops_at_the_plugins_memory() {
    const GIVE_UP_AT: usize = 1000;
    let (rig, listener) = (Rig::new("endless", 1), TcpListener::bind("127.0.0.1:0").unwrap());
    let origin = format!("http://{}", listener.local_addr().unwrap());
    rig.configure_probe(&format!(
        "{AT_ONCE}ordering = 'partition'\nprocessor.memory = '16MiB'\nprocessor.timeout = '1m'\nprocessor.allow_http = ['{origin}']"
    ));
    rig.produce_values([&format!("get {origin}"), "ok"]);
    let pour = |mut stream: TcpStream| {
        let megabyte = vec![0; 1 << 20];
        stream.read_exact(&mut [0; 4]).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        (0..GIVE_UP_AT).take_while(|_| stream.write_all(&megabyte).is_ok()).count()
    };
    // A used instance that runs out of memory is followed by a fresh one.
    let flood = std::thread::spawn(move || listener.incoming().take(2).map(Result::unwrap).map(pour).sum::<usize>());
    let _nixie = rig.start();
    assert_eq!(rig.expect("DLT", 1)[0].header(ERROR_TYPE), "nixie.out-of-memory");
    rig.expect("out", 1);
    let megabytes = flood.join().unwrap();
    assert!(megabytes < 200, "the host took {megabytes} MB");
}

/// The other route makes its calls one after another, so each waits for a core anew.
#[test]
fn routes_that_spin_sleep_or_wait_do_not_stop_another() {
    let (rig, service) = (Rig::new("spinner", 1), Service::start(|_| Reply::now(200)));
    let silent = Service::start(|_| Reply::never());
    rig.kafka.create("bystander", 1, &[]);
    rig.configure_probe(&format!(
        "processor.timeout = '1h'\nprocessor.allow_http = ['{}']\nconcurrency = 1024
         [routes.bystander]\ntopics = ['bystander']\nordering = 'partition'\n{}",
        silent.origin,
        Service::processor(&service.origin)
    ));
    rig.produce_values(["sleep 3600000", &format!("get {}", silent.origin)].into_iter().chain(["spin"; 1000]));
    let _nixie = rig.start();
    wait_until("the hanging call", || silent.count() == 1);
    rig.kafka.produce("bystander", numbered(100, 1));
    wait_until("the other route", || rig.kafka.commits("bystander", "bystander", 1)[0].0 == 100);
    assert_eq!((service.count(), rig.commits()), (100, vec![0]));
}
