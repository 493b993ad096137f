//! `auto`: one segment for each served application, and process memory elsewhere.
//!
//! A binding reports a [`Role`], `scope` decides who shares the state, `identity` names the
//! application, `open` opens its segment, and `choice` caches the result.

mod choice;
mod cleanup;
mod identity;
mod listener;
#[cfg(target_os = "linux")]
mod master;
mod open;
mod procfs;
mod role;
mod scope;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod segments;
mod state_directory;
mod test_runner;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use choice::Choice;
pub use role::{Master, Role, Service, detect_role_with, notify_role_change};

use super::memory::Memory;
use super::options::StoreOptions;
use super::shm::Shm;
use crate::error::{Error, Result};
use crate::store_kind::StoreKind;

/// Nothing is chosen or opened before the first use.
pub(super) struct Auto {
    choice: Choice,
    /// Also the fallback of the segment.
    memory: Arc<Memory>,
}

impl Auto {
    /// If `options.url` is another store's, this is its local fallback, which saves nothing.
    pub fn new(options: &StoreOptions) -> Self {
        let memory = Arc::new(Memory::new(options));
        let choice = Choice::new(options, Arc::clone(&memory));
        Self { choice, memory }
    }

    /// The segment that this process uses; `None` if it uses memory.
    #[inline]
    pub fn get_segment(&self) -> Option<&Shm> {
        self.choice.get_segment()
    }

    /// Whether this process shares a segment with the other workers of a master.
    pub fn has_other_workers(&self) -> bool {
        self.choice.has_other_workers()
    }

    #[inline]
    pub fn get_memory(&self) -> &Memory {
        &self.memory
    }

    #[cfg(feature = "redis")]
    pub fn get_backend(&self) -> &dyn super::backend::Backend {
        self.get_segment().map_or(self.get_memory(), |shm| shm)
    }
}

/// `TIDEGATE_STORE` if it is set and `url` is `auto`; else `url`.
pub(crate) fn resolve_store_url(url: &str) -> Result<String> {
    let (None, Some(variable)) = (StoreKind::named_by(url)?, read_variable("TIDEGATE_STORE"))
    else {
        return Ok(url.to_owned());
    };
    match StoreKind::named_by(&variable) {
        Ok(_) => Ok(variable),
        Err(error) => Err(Error::invalid(
            error.code(),
            format!("TIDEGATE_STORE: {error}"),
        )),
    }
}

/// The trimmed value of the environment variable `name`, unless it is unset or blank.
fn read_variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// Counts the applications in this process that have made a limit called `name`, with this one.
///
/// Workers run the same code, so they number alike. A number is never given again, since when an
/// application is collected differs from worker to worker.
pub(super) fn allocate_owner(name: &str) -> u64 {
    static OWNERS: Mutex<BTreeMap<Box<str>, u64>> = Mutex::new(BTreeMap::new());
    let mut owners = OWNERS.lock();
    let count = owners.entry(name.into()).or_default();
    *count += 1;
    *count
}
