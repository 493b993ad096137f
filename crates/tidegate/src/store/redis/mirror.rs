//! Keeps the fallback at the last state that this host saw on the server.

use smallvec::SmallVec;

use super::decode::Snapshot;
use crate::store::backend::Backend;
use crate::store::failover::get_skew;
use crate::store::operation::{KeySnapshot, LimitCheck};
use crate::store::options::OnStoreError;
use crate::time::Micros;

/// The update of the fallback by one call's replies.
pub(super) struct MirrorUpdate<'a> {
    store: &'a dyn Backend,
    now_override: Option<Micros>,
    /// Each check under `on_store_error=local`, with its state in the fallback before the call. If
    /// that is unchanged at the reply, the reply is newer, even where it has less usage. `None`
    /// where the fallback holds charges that the server may lack.
    previous: SmallVec<[(&'a LimitCheck<'a>, Option<KeySnapshot>); 2]>,
}

impl<'a> MirrorUpdate<'a> {
    /// Must precede the call. `is_behind` is whether the server may lack charges of a check's key.
    pub fn begin(
        store: &'a dyn Backend,
        checks: &'a [LimitCheck<'a>],
        now_override: Option<Micros>,
        is_behind: impl Fn(&LimitCheck) -> bool,
    ) -> Self {
        let fallback = store.get_fallback().unwrap_or(store);
        let read = |check| match is_behind(check) {
            true => (check, None),
            false => (check, fallback.read_state(check)),
        };
        let is_local = |check: &&LimitCheck| check.handle.on_store_error == OnStoreError::Local;
        Self {
            store,
            now_override,
            previous: checks.iter().filter(is_local).map(read).collect(),
        }
    }

    /// `snapshots` are the states after the step for `checks`, which are among the call's.
    pub fn apply(&self, snapshots: &[Snapshot], checks: &[LimitCheck]) {
        let fallback = self.store.get_fallback().unwrap_or(self.store);
        let skew = get_skew(self.store, self.now_override);
        for (snapshot, check) in snapshots.iter().zip(checks) {
            let Some((_, previous)) = self.previous.iter().find(|it| it.0.has_same_key(check))
            else {
                continue;
            };
            let snapshot = snapshot.to_key_snapshot(-skew);
            if previous.as_ref() != Some(&snapshot) {
                // A fallback that is unavailable keeps its older state.
                let _ = fallback.seed(check, &snapshot, previous.as_ref(), self.now_override);
            }
        }
    }
}
