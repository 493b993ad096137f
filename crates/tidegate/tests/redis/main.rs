//! The Redis store, against real servers on loopback.
#![cfg(all(feature = "tls", unix))]
#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

mod authentication;
mod cluster;
mod dead_node;
mod deadlines;
mod denial_cache;
mod deployments;
mod differential;
mod error_replies;
mod faults;
mod format;
mod gate;
mod keys;
mod latency;
mod mirror;
mod outages;
mod proxy;
mod recovery;
mod relay;
mod replay;
mod sentinel;
mod server;
mod settlement;
mod support;
mod tls;
mod traffic;
mod urls;
mod workers;
