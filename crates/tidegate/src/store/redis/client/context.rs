//! What the tasks of one client share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::connection::Connector;
use super::log_queue::LogQueue;
use super::runtime::{DriverGuard, Runtime};
use super::script::Script;

pub(super) struct ClientContext {
    pub connector: Arc<Connector>,
    pub script: &'static Script,
    pub log_queue: Arc<LogQueue>,
    pub runtime: Weak<Runtime>,
    pub handle: Handle,
    /// Tells the topology refresher that a primary has failed or moved.
    pub refresh_requested: Notify,
}

impl ClientContext {
    pub fn acquire_guard(&self) -> Option<DriverGuard> {
        Some(self.runtime.upgrade()?.acquire_guard())
    }

    /// Spawns a `task` that makes progress even while no caller waits.
    pub fn spawn_in_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        let guard = self.acquire_guard();
        self.handle.spawn(async move {
            task.await;
            drop(guard);
        });
    }
}

/// The locks are the standard library's: parking_lot's share one table for the whole process,
/// which a forked child can find locked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
