//! Where state lives, and how a decision on several limits is made atomic.
//!
//! A [`Store`] hands out named [`LimitHandle`]s and decides on [`LimitCheck`]s of them, all or
//! nothing.

mod arity;
mod auto;
mod backend;
mod background;
mod backlog;
mod capacity;
mod dispatch;
mod evaluate;
mod failover;
mod flusher;
#[cfg(all(fuzzing, feature = "redis", target_os = "linux"))]
pub mod fuzzing;
mod handle;
mod key;
mod local;
mod memory;
mod namespace;
mod operation;
mod options;
#[cfg(feature = "redis")]
mod partition;
mod record;
#[cfg(feature = "redis")]
mod redis;
mod seed;
mod select;
mod settlement;
mod shm;
mod single_state;
mod sweep;
mod table;

pub(crate) use auto::resolve_store_url;
pub use auto::{Master, Role, Service, detect_role_with, notify_role_change};
pub(crate) use backend::run_blocking;
pub use background::Uncancellable;
pub(crate) use dispatch::IoMode;
pub use dispatch::Store;
pub use handle::{HandleOptions, LimitHandle};
pub use operation::{Decisions, LimitCheck, Mode};
pub use options::{AroundWait, AutoOptions, Clock, OnStoreError, StoreOptions};
