//! Each target takes any bytes, and panics if a property does not hold for them.

mod audit_event;
mod checkpoint;
mod chunks;
mod commit_metadata;
mod control_record;
mod control_state;
mod encoded_headers;
mod forwarder_key;
mod log_record;
mod round_trip;
mod route_block;
mod stored_letter;
mod trace_headers;

use crate::seeds::{self, Seeds};

/// The limit is generous, since the checks allocate too. A length that the input only claims soon exceeds it.
const BASE_MEMORY: u64 = 64 * 1024;
const MEMORY_PER_BYTE: u64 = 1024;

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Seeds,
    properties: fn(&[u8]),
}

pub const TARGETS: &[Target] = &[
    Target { name: "audit_event", seeds: seeds::events, properties: audit_event::check },
    Target { name: "control_state", seeds: seeds::control_topics, properties: control_state::check },
    Target { name: "checkpoint", seeds: seeds::checkpoints, properties: checkpoint::check },
    Target { name: "chunks", seeds: seeds::chunks, properties: chunks::check },
    Target { name: "commit_metadata", seeds: seeds::commit_metadata, properties: commit_metadata::check },
    Target { name: "control_record", seeds: seeds::control_records, properties: control_record::check },
    Target { name: "encoded_headers", seeds: seeds::encoded_headers, properties: encoded_headers::check },
    Target { name: "foreign_letter", seeds: seeds::foreign_letters, properties: stored_letter::check },
    Target { name: "forwarder_key", seeds: seeds::forwarder_keys, properties: forwarder_key::check },
    Target { name: "log_record", seeds: seeds::log_records, properties: log_record::check },
    Target { name: "own_letter", seeds: seeds::letters, properties: stored_letter::check },
    Target { name: "round_trip", seeds: seeds::failures, properties: round_trip::check },
    Target { name: "route_block", seeds: seeds::letters, properties: route_block::check },
    Target { name: "trace_headers", seeds: seeds::trace_headers, properties: trace_headers::check },
];

impl Target {
    pub fn named(name: &str) -> &'static Self {
        TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("there is no target `{name}`"))
    }

    pub fn check(&self, input: &[u8]) {
        let peak = allocation_counter::measure(|| (self.properties)(input)).bytes_max;
        assert!(peak <= BASE_MEMORY + MEMORY_PER_BYTE * input.len() as u64, "{} bytes took {peak}", input.len());
    }
}
