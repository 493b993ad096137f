//! What every store must do alike.
#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

#[macro_use]
mod stores;

mod bans;
mod calendar;
mod cases;
mod counters;
mod layers;
mod plans;
mod properties;
mod reference;
mod resets;
#[cfg(target_os = "linux")]
#[path = "../shm/segment.rs"]
mod segment;
#[cfg(feature = "redis")]
#[path = "../redis/server.rs"]
#[expect(dead_code, reason = "the Redis store's own tests use the rest")]
mod server;
mod settling;
mod threads;
mod waiting;
