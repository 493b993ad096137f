//! The per-process state for one target, shared by every store that connects to it.
//!
//! A forked child has none of its parent's threads and must not use its sockets or locks, so it
//! creates its own state and leaks the inherited one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex, Weak};

use super::client::{Client, Connector, Target, lock};
use super::denial_cache::DenialCache;
use super::lua::SCRIPT;
use crate::error::Result;
use crate::fork::{self, PerProcess};

static CLIENTS: PerProcess<Mutex<HashMap<Target, Weak<SharedClient>>>> = PerProcess::new();

pub(super) struct SharedClient {
    generation: u64,
    pub client: Client,
    pub denial_cache: DenialCache,
    /// The server's time minus this host's, as last corrected, in microseconds.
    pub clock_offset: AtomicI64,
    /// Whether the server has rejected `TIME`, so that steps carry this host's time.
    pub is_time_refused: AtomicBool,
}

impl SharedClient {
    /// Returns this process's client for `target`. Creating one opens no socket and starts no
    /// thread.
    pub fn get_or_create(
        target: &Target,
        connector: impl FnOnce() -> Result<Arc<Connector>>,
    ) -> Result<Arc<Self>> {
        let mut clients = lock(CLIENTS.get_or_default());
        if let Some(client) = clients.get(target).and_then(Weak::upgrade) {
            return Ok(client);
        }
        let client = Arc::new(Self {
            generation: fork::generation(),
            client: Client::new(connector()?, &SCRIPT),
            denial_cache: DenialCache::new(),
            clock_offset: AtomicI64::new(0),
            is_time_refused: AtomicBool::new(false),
        });
        clients.retain(|_, client| client.strong_count() > 0);
        clients.insert(target.clone(), Arc::downgrade(&client));
        Ok(client)
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Drops this reference, or leaks it if it was inherited through a fork.
    pub fn release(self: Arc<Self>) {
        if self.is_inherited() {
            std::mem::forget(self);
        }
    }
}
