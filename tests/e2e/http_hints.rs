//! A failed HTTP call explains the failure of a plugin that traps or gives no hint.

use std::io::{Read, Write};
use std::net::TcpListener;

use nixie_tests::{Reply, Rig, Service, free_addresses};

use crate::*;

#[test]
fn a_failure_with_no_hint_is_transient_after_a_response_that_an_outage_gives() {
    let ([nowhere], service) = (free_addresses(), Service::start(|request| Reply::now(request.body.parse().unwrap())));
    let rig = Rig::bare(&nowhere, "unhinted");
    rig.write("plugin.wasm", bytes("fetching"));
    let origin = &service.origin;
    let command =
        format!(r#"plugin try plugin.wasm --raw --json --settings {{"url":"{origin}/"}} --allow-http={origin}"#);
    // The 400 comes last, to show that a hint does not outlive its call.
    let rows = rig.run_on("408\n429\n500\n503\n400\n", &words(&command), 0).json_lines();
    assert_eq!(column(&rows, "class"), ["transient", "transient", "transient", "transient", "defect"]);
}

/// The probe runs out of memory on a response with no end.
#[test]
fn a_trap_is_transient_after_a_503() {
    let (rig, listener) = (Rig::new("trap-after-503", 1), TcpListener::bind("127.0.0.1:0").unwrap());
    let origin = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            stream.read_exact(&mut [0; 4]).unwrap();
            stream.write_all(b"HTTP/1.1 503 Service Unavailable\r\n\r\n").unwrap();
            while stream.write_all(&[0; 1 << 16]).is_ok() {}
        }
    });
    rig.configure_probe(&format!(
        "processor.memory = '4MiB'\nprocessor.timeout = '1m'\nprocessor.allow_http = ['{origin}']
         on.transient.attempts = 1\nretry.delays = ['1h']"
    ));
    rig.produce_values([&*format!("get {origin}")]);
    let _nixie = rig.start();
    let retry = &rig.expect("retry.1", 1)[0];
    assert_eq!([ERROR_TYPE, CLASS].map(|name| retry.header(name)), ["nixie.out-of-memory", "transient"]);
}
