//! Replays a limit's backlog in the background, so that recovery needs no further calls.

use std::sync::Arc;

use super::backend::run_blocking;
use super::background::{self, Uncancellable};
use super::backlog::PendingKey;
use super::failover::{read_time, replay_locally};
use super::handle::LimitHandle;
use super::operation::{Action, Failure, LimitCheck, Operation};
use super::select::AnyBackend;

/// The bytes of backlog that are replayed concurrently, which Redis executes in tens of
/// milliseconds, and the bytes that probe a store that is still unavailable.
const REPLAY_SIZE: usize = 128 << 10;
const PROBE_SIZE: usize = 8 << 10;

/// Starts a flusher if the backlog of `handle` has keys and no flusher.
#[inline]
pub(super) fn start_if_needed(backend: &Arc<AnyBackend>, handle: &LimitHandle) {
    if handle.namespace.backlog.claim_flusher() {
        background::spawn(flush_until_empty(Arc::clone(backend), handle.clone()));
    }
}

/// Replays the backlog of `handle` on the calling thread, up to the first key that fails.
pub(super) fn flush_blocking(backend: &AnyBackend, handle: &LimitHandle) {
    for key in handle.namespace.backlog.list_keys() {
        if run_blocking(replay_key(backend, handle, &key, true)).is_err() {
            let name = handle.name();
            log::warn!(target: "tidegate", "limit {name:?} was closed while its store was unavailable; the changes made during the outage are lost");
            break;
        }
    }
    handle.namespace.backlog.discard_all();
}

async fn flush_until_empty(backend: Arc<AnyBackend>, handle: LimitHandle) {
    let mut max_size = PROBE_SIZE;
    #[cfg(feature = "redis")]
    let mut renewal_time = 0;
    loop {
        #[cfg(feature = "redis")]
        super::failover::workers::renew_marks(backend.get_backend(), &handle, &mut renewal_time);
        let now = read_time(backend.get_backend(), None).now;
        let keys = handle.namespace.backlog.list_next(max_size, now);
        if keys.is_empty() {
            return;
        }
        let start =
            |key| Uncancellable::start(flush_key(Arc::clone(&backend), handle.clone(), key));
        let mut has_progressed = false;
        for flush in Vec::from_iter(keys.into_iter().map(start)) {
            has_progressed |= flush.await;
        }
        max_size = REPLAY_SIZE;
        if !has_progressed {
            max_size = PROBE_SIZE;
            background::wait_for_tick().await;
        }
    }
}

/// Returns false if the store is unavailable for `key`.
async fn flush_key(backend: Arc<AnyBackend>, handle: LimitHandle, key: PendingKey) -> bool {
    let result = replay_key(&backend, &handle, &key, false).await;
    if let Err(Failure::Fatal(error)) = &result {
        let name = handle.name();
        log::warn!(target: "tidegate", "limit {name:?} dropped the changes that it made to a key during an outage: {error}");
        handle.namespace.backlog.discard(&key.key, None);
    }
    matches!(result, Ok(()) | Err(Failure::Fatal(_)))
}

async fn replay_key(
    backend: &AnyBackend,
    handle: &LimitHandle,
    key: &PendingKey,
    is_blocking: bool,
) -> Result<(), Failure> {
    let check = LimitCheck {
        handle,
        rule: &key.rule,
        key: &key.key,
        cost: 1,
    };
    let operation = Operation {
        action: Action::Replay,
        checks: &[check],
        now: key.now_override,
    };
    let store = backend.get_backend();
    match (backend.is_remote(), is_blocking) {
        (true, true) => store.execute(&operation).map(drop),
        (true, false) => store.execute_async(&operation).await.map(drop),
        (false, _) => replay_locally(store, &check, operation.now),
    }
}
