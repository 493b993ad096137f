//! A [tower](https://docs.rs/tower) layer that limits requests, made for axum.
//!
//! ```
//! use axum::{Router, routing::post};
//! use tidegate::tower::{Limit, RateLimitLayer};
//!
//! let limits = RateLimitLayer::builder()
//!     .limit(Limit::new("100/minute"))
//!     .limit(Limit::new("5/s burst 20").path("/api/*").key("header:X-API-Key"))
//!     .build()?;
//! let app: Router = Router::new()
//!     .route("/login", post(async || "welcome").layer(RateLimitLayer::new("5/minute")?))
//!     .layer(limits);
//! # Ok::<(), tidegate::Error>(())
//! ```
//!
//! Serve the app with `into_make_service_with_connect_info::<SocketAddr>()`. Without it a request
//! has no address, and one that would count by address gets a 500 and an error in the log.

mod builder;
mod extension;
mod layer;
mod limit;
mod request;
mod response;
mod service;
mod setup;

pub use builder::RateLimitBuilder;
pub use extension::RateLimit;
pub use layer::RateLimitLayer;
pub use limit::Limit;
pub use service::RateLimitService;
