//! The machine's rules, one at a time. The simulator mixes them with faults.

mod batches;
mod durable_waiting;
mod failure_policy;
mod limit_changes;
mod load;
mod operators;
mod outages;
mod protocol;
mod rig;
mod unanswered_calls;
