//! The gate and the tower layer, on a fake clock.
#![allow(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod addresses;
mod admin;
mod answered;
mod bans;
mod callbacks;
mod identity;
mod keys;
mod layers;
mod options;
mod paths;
mod queues;
mod refunds;
mod request_state;
mod responses;
mod settling;
mod support;
#[cfg(feature = "tower")]
mod tower;
mod warnings;
