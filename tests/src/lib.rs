//! What the end-to-end tests and the benchmark stand on. None of it shares code with the host.

mod api;
mod broker;
mod browser;
mod client;
mod cluster;
mod jaeger;
mod java;
mod managed;
mod peers;
mod process;
mod prometheus;
mod raw_service;
mod record;
mod registry;
mod rig;
mod secured;
mod server;
mod service;
pub mod web;

use std::time::{Duration, Instant};

pub use api::Api;
pub use broker::{Broker, RestartableBroker};
pub use browser::Browser;
pub use client::{Client, MustDeliver};
pub use cluster::Cluster;
pub use jaeger::Jaeger;
pub use java::{JavaProgram, jars};
pub use managed::{Issuer, ManagedBroker};
pub use peers::{Spring, cloudevents, confluent, duckdb, msk_signer};
pub use process::{Exited, Nixie, component, component_version, nixie};
pub use prometheus::{Prometheus, shipped};
pub use raw_service::{RawRequest, RawService, Tls, http_response};
pub use record::Record;
pub use registry::{Apicurio, FakeRegistry, framed};
pub use rig::Rig;
pub use secured::SecuredBroker;
pub use server::free_addresses;
pub use service::{Reply, Request, Service};

/// This is far more than anything takes, even on a busy machine. No test measures time.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
