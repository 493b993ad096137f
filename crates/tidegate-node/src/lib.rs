//! The native addon of the `tidegate` package for Node. It only converts arguments and results.
//!
//! A Node-API call costs more than a decision, so the classes are in TypeScript (`node/src`), each
//! method makes one native call, and numeric results return through one shared `Float64Array`.
//! Every build generates `node/src/addon.ts` from the `#[napi]` items here.

mod acquire;
mod context;
mod entry_points;
mod event_queue;
mod http;
mod limiter;
mod logs;
mod observe;
mod options;
mod raw;
mod role;
mod values;

use napi_derive::napi;

/// The version of the addon, which must equal that of the package.
#[napi]
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
