//! Shared memory, and the capacity of both local stores. The conformance suite covers its decisions.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

mod auto;
mod crashes;
mod damage;
mod expiry;
mod gate;
mod layout;
mod long_logs;
mod metrics;
mod opening;
mod overflow;
mod role;
mod scale;
mod segment;
mod state_file;
mod support;
mod version_1;
