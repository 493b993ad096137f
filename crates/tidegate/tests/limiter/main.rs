//! Rules, stated limits, and what is particular to the memory store.
#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

mod bad_input;
mod expiry;
mod rule_text;
#[cfg(feature = "tokio")]
mod waiting;

use std::time::Duration;

use tidegate::{Limiter, Rule};

fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

fn limiter(text: &str) -> Limiter {
    Limiter::new(rule(text))
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
