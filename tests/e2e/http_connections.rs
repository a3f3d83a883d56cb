//! Faults of a connection or an endpoint, and servers that are a little off the standard.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use flate2::Compression;
use flate2::write::GzEncoder;
use nixie_tests::{RawService, Rig, Service, http_response, wait_until};

use crate::*;

#[test]
fn connections_that_have_died_unseen_cost_no_attempt() {
    // The connections below this number are dead.
    let first_alive = Arc::new(AtomicUsize::new(0));
    let alive = first_alive.clone();
    let service = RawService::start(move |request| {
        if request.earlier > 0 && request.connection < alive.load(Relaxed) {
            return Vec::new();
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
        http_response(200, "", "")
    });
    let rig = Rig::new("dead-connections", 1);
    let group = configure_starter(&rig, &service.origin);
    rig.produce(numbered(200, 200));
    let mut nixie = rig.start();
    rig.wait_for_group(&group);
    let connections = service.requests().iter().map(|request| request.connection + 1).max().unwrap();
    assert!(connections > 20, "{connections}");

    first_alive.store(connections, Relaxed);
    rig.produce(numbered(200, 200));
    rig.wait_for_group(&group);
    nixie.expect_metric("nixie_records_total", &[("outcome", "processed")], 400);
    assert!(service.requests().len() > 400 && service.requests().iter().all(|it| it.header("nixie-attempt") == "1"));
    assert!(!nixie.get("/metrics").1.contains("http.connect"));
}

/// A new connection stands for the new address of the service's name.
#[test]
fn calls_leave_connections_that_answer_only_503() {
    let has_moved = Arc::new(AtomicBool::new(false));
    let (moved, first_new) = (has_moved.clone(), AtomicUsize::new(0));
    let service = RawService::start(move |request| {
        if !moved.load(Relaxed) {
            first_new.fetch_max(request.connection + 1, Relaxed);
        }
        let is_old = moved.load(Relaxed) && request.connection < first_new.load(Relaxed);
        http_response(if is_old { 503 } else { 200 }, "", "")
    });
    let rig = Rig::new("moved-name", 1);
    rig.configure(&(Service::processor(&service.origin) + "concurrency = 1"));
    rig.produce(numbered(50, 50));
    let _nixie = rig.start();
    rig.wait_for_no_lag();
    has_moved.store(true, Relaxed);
    rig.produce(numbered(50, 50));
    wait_until("a new connection", || service.requests().last().unwrap().connection > 0);
    rig.wait_for_no_lag();
}

#[test]
fn the_status_decides_whatever_becomes_of_the_body() {
    let service = RawService::start(|request| {
        let (status, ending) = request.body.split_once(' ').unwrap();
        let close = if ending == "cut" { "Connection: close\r\n" } else { "" };
        format!("HTTP/1.1 {status} Any\r\n{close}Content-Length: 100\r\n\r\nstart").into()
    });
    let rows = try_http(
        &offline("bodies"),
        &service.origin,
        "processor.timeout = '2s'",
        "200 cut\n201 slow\n422 cut\n422 slow",
    );
    assert_eq!(column(&rows, "outcome"), ["processed", "processed", "failed", "failed"]);
    assert_eq!([column(&rows[2..], "error_type"), column(&rows[2..], "message")], [["http.422"; 2], ["start"; 2]]);
    assert_eq!(service.requests().len(), 4);
}

#[test]
fn an_endpoints_fault_is_systemic_also_for_a_plugin_that_gives_no_hint() {
    let service = RawService::start(|request| http_response(request.body.parse().unwrap(), "", ""));
    let (rig, origin) = (offline("endpoints"), &service.origin);
    let statuses = "401\n403\n405\n406\n407\n411\n415\n417\n421\n426\n428\n";
    assert_eq!(column(&try_http(&rig, origin, "", statuses), "class"), ["systemic"; 11]);
    rig.write("plugin.wasm", bytes("fetching"));
    let command =
        format!(r#"plugin try plugin.wasm --raw --json --settings {{"url":"{origin}/"}} --allow-http={origin}"#);
    assert_eq!(column(&rig.run_on(statuses, &words(&command), 0).json_lines(), "class"), ["systemic"; 11]);
}

#[test]
fn ordinary_servers_work_as_they_do_with_curl() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    };
    let bomb = gzip(&vec![b'x'; 1 << 20]).repeat(300);
    let service = RawService::start(move |request| match &*request.body {
        _ if !request.header("user-agent").starts_with("nixie/") || request.header("accept") != "*/*" => {
            http_response(403, "", "")
        }
        "gzip" => http_response(422, "Content-Encoding: GZIP\r\n", gzip(b"no such member")),
        "bomb" => http_response(422, "Content-Encoding: gzip\r\n", &bomb),
        "fraction" => http_response(429, "Retry-After: 1.5\r\n", ""),
        "old" => b"HTTP/1.0 200\nConnection: close\n\ndone".into(),
        "early" => [b"HTTP/1.1 100 Continue\r\n\r\n", &*http_response(200, "", "")].concat(),
        "many" => http_response(200, &"Set-Cookie: a=b\r\n".repeat(150), ""),
        _ => http_response(200, "Spaced : 1\r\nFolded: a\r\n b\r\nNo colon\r\nBad(name): 1\r\n", ""),
    });
    let rows = try_http(&offline("ordinary"), &service.origin, "", "gzip\nbomb\nfraction\nold\nearly\nmany\nodd");
    assert_eq!(column(&rows[..2], "message"), ["no such member", &"x".repeat(512)]);
    assert_eq!(rows[2]["retry_after_ms"], 1500);
    assert_eq!(column(&rows[3..], "outcome"), ["processed"; 4], "{rows:?}");
}

#[test]
fn a_servers_own_certificate_can_be_the_http_ca() {
    let rig = offline("self-signed");
    for (name, flags) in [
        ("named", "-addext subjectAltName=IP:127.0.0.1"),
        ("bare", ""),
        ("127.0.0.1", ""),
        ("other", "-addext subjectAltName=DNS:other.test"),
    ] {
        make_certificate(&rig, name, flags);
    }
    let saved_on_windows = std::fs::read_to_string(rig.path("named.pem")).unwrap().replace('\n', "\r\n");
    rig.write("windows.pem", format!("\u{feff}{saved_on_windows}\r\n"));
    for (served, trusted, outcome) in [
        ("named", "named", "processed"),
        ("named", "windows", "processed"),
        ("127.0.0.1", "127.0.0.1", "processed"),
        ("bare", "bare", "failed"),
        ("other", "other", "failed"),
        ("named", "bare", "failed"),
    ] {
        let service = RawService::start_with(Some(server_tls(&rig, served)), |_| http_response(200, "", ""));
        let rows = try_http(&rig, &service.origin, &format!("processor.http_ca = '{trusted}.pem'"), "1");
        assert_eq!(rows[0]["outcome"], outcome, "{served} {trusted}: {rows:?}");
    }
}

#[test]
fn https_goes_through_the_proxys_tunnel_unless_no_proxy_names_the_host() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://user:secret@{}", listener.local_addr().unwrap());
    let (heads, seen) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let head =
                Vec::from_iter(BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            let server = TcpStream::connect(head[0].split(' ').nth(1).unwrap()).unwrap();
            heads.send(head.join("\n")).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    let rig = offline("tunnel").with_variable("HTTPS_PROXY", &proxy);
    make_certificate(&rig, "server", "-addext subjectAltName=IP:127.0.0.1");
    let service = RawService::start_with(Some(server_tls(&rig, "server")), |_| http_response(200, "", ""));
    let call =
        |rig: &Rig| try_http(rig, &service.origin, "processor.http_ca = 'server.pem'", "1")[0]["outcome"].clone();
    assert_eq!(call(&rig), "processed");
    assert_has(&seen.try_recv().unwrap(), &["CONNECT 127.0.0.1:", "Basic dXNlcjpzZWNyZXQ="]);
    assert_eq!(service.requests()[0].header("proxy-authorization"), "");

    assert_eq!(call(&rig.with_variable("no_proxy", "127.0.0.1")), "processed");
    assert!(seen.try_recv().is_err());
}

#[test]
fn plain_http_goes_to_the_proxy_with_its_whole_url() {
    let (proxy, [nowhere]) = (RawService::start(|_| http_response(200, "", "")), nixie_tests::free_addresses());
    let rig = offline("proxy").with_variable("http_proxy", &proxy.origin.replace("://", "://user:secret@"));
    assert_eq!(try_http(&rig, &format!("http://{nowhere}"), "", "1")[0]["outcome"], "processed");
    let request = &proxy.requests()[0];
    assert_eq!(
        [&request.line, request.header("proxy-authorization")],
        [&format!("POST http://{nowhere}/in"), "Basic dXNlcjpzZWNyZXQ="]
    );
}
