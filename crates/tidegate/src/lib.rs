//! An exact, fast rate limiter for threads, workers and hosts.
//!
//! ```
//! use std::time::Duration;
//! use tidegate::{Limiter, Rule};
//!
//! let login = Limiter::new(Rule::sliding_log(5, Duration::from_secs(60))?);
//! let decision = login.hit("203.0.113.7");
//! assert!(decision.is_allowed());
//! assert_eq!(decision.remaining(), 4);
//! # Ok::<(), tidegate::Error>(())
//! ```
//!
//! Start at [`Limiter`] and [`Rule`].

mod algorithm;
#[doc(hidden)]
pub mod binding;
mod clock;
mod decision;
mod error;
mod fork;
pub mod http;
mod limiter;
#[cfg(doctest)]
mod manual;
mod metrics;
mod rule;
mod store;
mod store_kind;
mod time;
mod validate;

pub use algorithm::RuleStatus;
pub use decision::{Decision, Verdict};
pub use error::{Error, ErrorCode, Result};
#[cfg(feature = "tower")]
#[doc(inline)]
pub use http::tower;
pub use limiter::{Builder, Call, Limiter, SharedLimiter};
pub use metrics::{Denied, Stats, key_id, metrics};
pub use rule::{MAX_RULES, Rate, Rule, parse_duration};
pub use store::OnStoreError;
pub use store_kind::StoreKind;
pub use time::{Micros, NEVER};
