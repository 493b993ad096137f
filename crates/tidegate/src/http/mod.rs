//! The framework-independent part of HTTP rate limiting.
//!
//! To limit an axum app, use `tidegate::tower`. Its layer exposes a [`Gate`] for inspecting and
//! resetting counts, and gives each request an [`HttpDecision`].

mod abandoned;
pub(crate) mod address;
mod admin;
pub(crate) mod application;
mod ban;
pub(crate) mod callback;
mod decision;
mod errors;
pub(crate) mod gate;
pub(crate) mod identity;
pub(crate) mod key;
pub(crate) mod limit;
mod limit_check;
mod network;
pub(crate) mod options;
mod path;
mod path_variants;
mod policy;
pub(crate) mod request;
pub(crate) mod request_state;
pub(crate) mod reservation;
pub(crate) mod response;
mod route;
pub(crate) mod rule_cache;
pub(crate) mod scope;
mod settings;
pub(crate) mod stage;
pub(crate) mod stage_check;
#[cfg(feature = "tower")]
pub mod tower;
mod warnings;

pub use admin::DeniedKey;
pub use decision::HttpDecision;
pub use gate::Gate;
