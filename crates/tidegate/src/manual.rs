//! The manual's Rust examples, as doc tests.

#[doc = include_str!("../../../README.md")]
struct Readme;

#[doc = include_str!("../../../docs/rust.md")]
struct Rust;

#[cfg(feature = "tower")]
#[doc = include_str!("../../../docs/axum.md")]
struct Axum;
