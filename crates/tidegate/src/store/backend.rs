//! What every kind of store provides.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use super::namespace::Namespace;
use super::operation::{Failure, KeySnapshot, LimitCheck, Operation, Reply};
use crate::clock;
use crate::error::Result;
use crate::metrics::{Denied, Event, Stats};
use crate::store_kind::StoreKind;
use crate::time::{Micros, Now};

pub(super) trait Backend: Send + Sync {
    fn kind(&self) -> StoreKind;

    /// Executes `operation` without counting its decisions.
    fn execute(&self, operation: &Operation) -> Reply;

    /// The future must work on any executor, and complete on the thread that polls it.
    fn execute_async<'a>(
        &'a self,
        operation: &'a Operation<'a>,
    ) -> Pin<Box<dyn Future<Output = Reply> + Send + 'a>> {
        Box::pin(async { self.execute(operation) })
    }

    /// The store on this host that `on_store_error=local` uses during an outage.
    fn get_fallback(&self) -> Option<&dyn Backend> {
        None
    }

    /// The last state of the key of `check` that can be read while the store is unavailable.
    fn read_last_state(&self, _check: &LimitCheck) -> Option<KeySnapshot> {
        None
    }

    /// The state of the key of `check`, in an available store on this host.
    fn read_state(&self, _check: &LimitCheck) -> Option<KeySnapshot> {
        None
    }

    /// Copies `snapshot` to a store on this host: see `seed::seed`.
    fn seed(
        &self,
        _check: &LimitCheck,
        _snapshot: &KeySnapshot,
        _previous: Option<&KeySnapshot>,
        _now: Option<Micros>,
    ) -> Result<(), Failure> {
        Ok(())
    }

    /// The time on this host that all users of a local store share.
    fn read_clock(&self) -> Now {
        clock::now()
    }

    /// The store's clock minus that of its fallback, in microseconds.
    fn get_clock_skew(&self) -> i64 {
        0
    }

    /// Removes all expired keys on this host, and returns their number.
    fn sweep(&self, namespace: &Namespace, now: Option<Micros>) -> Result<usize>;

    /// Increments the counter of `event`.
    fn count(&self, namespace: &Namespace, key: &[u8], event: Event);

    fn get_stats(&self, namespace: &Namespace) -> Stats;

    /// The tracked denied keys, in any order.
    fn list_denied_keys(&self, namespace: &Namespace) -> Vec<Denied>;

    /// A value that is equal for namespaces that read the same shared counters.
    fn get_counters_id(&self, _namespace: &Namespace) -> Option<u64> {
        None
    }

    fn close(&self) {}
}

/// The output of a `future` that blocks wherever it waits, so that the blocking and async forms of
/// a method can share one body.
#[inline]
pub(crate) fn run_blocking<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a blocking operation never returns Pending"),
    }
}
