//! How a store is opened, and what happens when it fails.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, ErrorCode, Result, quoted};
use crate::time::micros;
use crate::validate;

/// A clock for tests: it returns the time since the Unix epoch.
pub type Clock = Arc<dyn Fn() -> Duration + Send + Sync>;

/// Runs a blocking wait. A language binding uses it to let its other threads go on meanwhile.
pub type AroundWait = fn(&mut (dyn FnMut() + Send));

/// The options of a store.
#[derive(Clone)]
pub struct StoreOptions {
    /// `memory://`, `auto`, `shm://NAME`, or a Redis or Valkey URL.
    pub url: String,
    /// The most keys that one limit keeps on this host.
    pub max_keys: usize,
    /// The most bytes that the store uses on this host. `None` is a quarter of the memory of the
    /// cgroup or host, and at most 1 GiB.
    pub max_memory: Option<u64>,
    /// Where `shm://NAME` saves its long-lived state, if anywhere. `auto` chooses its own file.
    pub state_file: Option<std::path::PathBuf>,
    /// The longest that one call waits for a shared store.
    pub timeout: Duration,
    /// A clock to use in place of the store's.
    pub clock: Option<Clock>,
    /// Wraps each blocking wait. No lock of this process is held in it.
    pub around_wait: AroundWait,
    /// What `auto` bases its choice on.
    pub auto: AutoOptions,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            url: "memory://".into(),
            max_keys: 2_000_000,
            max_memory: None,
            state_file: None,
            timeout: Duration::from_millis(250),
            clock: None,
            around_wait: |wait| wait(),
            auto: AutoOptions::default(),
        }
    }
}

impl StoreOptions {
    pub(super) fn validate(&self) -> Result<()> {
        if validate::whole_count("max_keys", self.max_keys as u64)? == 0 {
            return Err(Error::invalid(
                ErrorCode::InvalidOption,
                "invalid max_keys 0: it must be at least 1",
            ));
        }
        self.max_memory.map(validate::max_memory).transpose()?;
        validate::span("timeout", micros(self.timeout)).map(drop)
    }
}

/// What `auto` must know about the limiter or gate that opens it.
#[derive(Debug, Clone, Default)]
pub struct AutoOptions {
    /// The application's name, which identifies its state in place of its path.
    pub application_name: Option<String>,
    /// Whether the state must outlive the process even if that is not a server.
    pub is_long_lived: bool,
    /// Whether a binding passes the time of a test's clock to each call.
    pub has_injected_clock: bool,
}

/// What a call is told when its store is down, slow or full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnStoreError {
    /// Keep limiting on this host, from the last state that it saw. A key that a full store has no room for is denied.
    #[default]
    Local,
    /// Admit it.
    Allow,
    /// Deny it: the choice for spending caps.
    Deny,
    /// Return the error.
    Raise,
}

impl FromStr for OnStoreError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "local" => Ok(Self::Local),
            "allow" => Ok(Self::Allow),
            "deny" => Ok(Self::Deny),
            "raise" | "throw" => Ok(Self::Raise),
            _ => {
                let choices = r#""local", "allow", "deny" or "raise""#;
                let message = format!("invalid on_store_error {}: write {choices}", quoted(text));
                Err(Error::invalid(ErrorCode::InvalidOption, message))
            }
        }
    }
}
