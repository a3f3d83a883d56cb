//! Orders that go past the SDK, straight to WASI.

use std::time::Duration;

use wasip2::http::types::{Fields, Method, OutgoingRequest};
use wasip2::sockets::network::IpAddressFamily;
use wasip2::sockets::{instance_network, ip_name_lookup, tcp_create_socket, udp_create_socket};

pub fn sleep(time: Duration) {
    wasip2::clocks::monotonic_clock::subscribe_duration(time.as_nanos() as u64).block();
}

/// What the host lets it have. It connects to nothing.
pub fn look_around() -> String {
    let (network, family) = (instance_network::instance_network(), IpAddressFamily::Ipv4);
    format!(
        "folders={} variables={} arguments={} tcp={} udp={} dns={}",
        wasip2::filesystem::preopens::get_directories().len(),
        wasip2::cli::environment::get_environment().len(),
        wasip2::cli::environment::get_arguments().len(),
        tcp_create_socket::create_tcp_socket(family).is_ok(),
        udp_create_socket::create_udp_socket(family).is_ok(),
        ip_name_lookup::resolve_addresses(&network, "localhost").is_ok(),
    )
}

pub fn hoard_handles() -> ! {
    loop {
        std::mem::forget(Fields::new());
    }
}

/// Which parts of a request the host keeps at that length.
pub fn stuff_request(length: usize) -> String {
    let (request, text) = (OutgoingRequest::new(Fields::new()), "a".repeat(length));
    format!(
        "method={} authority={} path={}",
        request.set_method(&Method::Other(text.clone())).is_ok(),
        request.set_authority(Some(&text)).is_ok(),
        request.set_path_with_query(Some(&format!("/{text}"))).is_ok(),
    )
}

pub fn stuff_header(length: usize) {
    Fields::new().append("name", &vec![b'a'; length]).expect("a valid header");
}
