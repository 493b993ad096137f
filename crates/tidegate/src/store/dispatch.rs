//! [`Store`]: validates an operation, dispatches it to the backend, and hands a failure to failover.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::smallvec;

use super::arity::{Arity, Many, Single};
use super::backend::run_blocking;
use super::failover::{Failover, replay_locally};
use super::handle::{HandleOptions, LimitHandle};
use super::namespace::Namespace;
use super::operation::{
    Action, Decisions, Failure, LimitCheck, Mode, Operation, Reply, is_admitted,
};
use super::options::StoreOptions;
use super::select::{AnyBackend, Selected};
use super::{auto, flusher, local};
use crate::decision::{Decision, Reservation};
use crate::error::{Error, ErrorCode, Result};
use crate::metrics::{self, Denied, Registration, Source, Stats};
use crate::rule::Rule;
use crate::store_kind::StoreKind;
use crate::time::{Micros, micros};
use crate::{clock, validate};

/// An open store. Clones are the same store; handles of equal name on it share their counts.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    backend: Arc<AnyBackend>,
    /// Whether its limits must stay apart from those of equal name on this process's other stores.
    is_private: bool,
    options: StoreOptions,
    namespaces: Mutex<HashMap<Box<str>, NamespaceEntry>>,
}

/// A namespace is listed in the metrics only while a handle on it exists.
type NamespaceEntry = (Arc<Namespace>, Weak<NamespaceMetrics>);

/// How an operation waits for a remote store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IoMode {
    /// The future blocks its thread, and so completes under [`run_blocking`].
    Blocking,
    Async,
}

impl Store {
    /// Validates `options` and opens the store. A server need not be up yet.
    pub fn open(options: StoreOptions) -> Result<Self> {
        Self::open_for(true, options)
    }

    /// [`open`](Self::open) for an owner that may have no name. Under `auto`, such an owner shares
    /// its counts with its own copies in other workers, and with no other in this process.
    pub(crate) fn open_for(is_named: bool, options: StoreOptions) -> Result<Self> {
        options.validate()?;
        let backend = Arc::new(AnyBackend::open(&options)?);
        Ok(Self(Arc::new(Inner {
            is_private: !is_named && matches!(*backend, AnyBackend::Auto(_)),
            backend,
            options,
            namespaces: Mutex::default(),
        })))
    }

    /// The kind of store in use. Under `auto`, the first call makes the choice.
    pub fn kind(&self) -> StoreKind {
        self.0.backend.get_backend().kind()
    }

    /// Whether calls cross a network, so that an event loop must use the async methods.
    #[inline]
    pub fn is_remote(&self) -> bool {
        self.0.backend.is_remote()
    }

    /// Whether other running processes may enforce the same limits on this store.
    pub(crate) fn is_shared_between_processes(&self) -> bool {
        match &*self.0.backend {
            AnyBackend::Auto(auto) => auto.has_other_workers(),
            _ => self.kind() != StoreKind::Memory,
        }
    }

    /// A handle on the counts called `name`, with the `options` of one limit.
    pub fn get_handle(&self, name: &str, options: HandleOptions) -> Result<LimitHandle> {
        options.validate(name)?;
        let mut namespaces = self.0.namespaces.lock();
        let index = namespaces.len();
        let (namespace, source) = namespaces.entry(name.into()).or_insert_with(|| {
            let owner = if self.0.is_private {
                auto::allocate_owner(name)
            } else {
                self.0.backend.get_owner()
            };
            let namespace = Namespace::new(index, name, owner, options.rule.as_ref());
            (Arc::new(namespace), Weak::new())
        });
        let metrics = source.upgrade().unwrap_or_else(|| {
            Arc::new_cyclic(|source: &Weak<_>| NamespaceMetrics {
                namespace: namespace.clone(),
                backend: Arc::clone(&self.0.backend),
                _registration: metrics::register(source.clone()),
            })
        });
        *source = Arc::downgrade(&metrics);
        Ok(LimitHandle::new(namespace.clone(), metrics, &options))
    }

    /// Decides on all `checks` atomically, at `now` or else by the store's clock.
    ///
    /// No two checks may have both the same name and the same key: join their rules.
    pub fn decide(
        &self,
        mode: Mode,
        checks: &[LimitCheck],
        now: Option<Micros>,
    ) -> Result<Decisions> {
        // Only the general path computes `next_after`, which keeps the single one short.
        if let [check] = checks
            && !check.handle.reports_next_after
        {
            return Ok(smallvec![self.decide_one(mode, check, now)?]);
        }
        let operation = self.build_operation(Action::Decide(mode), checks, now)?;
        match self.decide_locally::<Many>(mode, checks, operation.now) {
            Some(Ok(decisions)) => Ok(decisions),
            reply => self.finish_blocking(&operation, reply.and_then(Result::err)),
        }
    }

    /// [`decide_one`](Self::decide_one) for a valid call on a packed key in memory, which cannot
    /// fail. `None`, with nothing changed, for any other call.
    #[inline(always)]
    pub(crate) fn try_decide_packed(
        &self,
        mode: Mode,
        check: &LimitCheck,
        now: Option<Micros>,
    ) -> Option<Decision> {
        let Selected::Memory(memory) = self.0.backend.select() else {
            return None;
        };
        let now = self
            .time(now)
            .ok()
            .filter(|_| check.cost <= validate::MAX_COUNT)?;
        memory.try_decide_packed(mode, check, now)
    }

    /// [`decide`](Self::decide) for one check.
    #[inline(never)]
    pub(crate) fn decide_one(
        &self,
        mode: Mode,
        check: &LimitCheck,
        now: Option<Micros>,
    ) -> Result<Decision> {
        let checks = std::slice::from_ref(check);
        let operation = self.build_operation(Action::Decide(mode), checks, now)?;
        match self.decide_locally::<Single>(mode, checks, operation.now) {
            Some(Ok(decisions)) => Ok(decisions.into_item()),
            reply => self.finish_one(mode, *check, operation.now, reply.and_then(Result::err)),
        }
    }

    /// [`decide`](Self::decide) without blocking, on any executor.
    pub async fn decide_async(
        &self,
        mode: Mode,
        checks: &[LimitCheck<'_>],
        now: Option<Micros>,
    ) -> Result<Decisions> {
        self.decide_with(IoMode::Async, mode, checks, now).await
    }

    pub(crate) async fn decide_with(
        &self,
        io_mode: IoMode,
        mode: Mode,
        checks: &[LimitCheck<'_>],
        now: Option<Micros>,
    ) -> Result<Decisions> {
        if io_mode == IoMode::Blocking || !self.is_remote() {
            return self.decide(mode, checks, now);
        }
        self.execute(io_mode, Action::Decide(mode), checks, now)
            .await
    }

    /// Lifts the ban on `key` and deletes its counts: those of `rule`, or else all.
    pub fn reset(&self, handle: &LimitHandle, key: &[u8], rule: Option<&Rule>) -> Result<()> {
        run_blocking(self.reset_with(IoMode::Blocking, handle, key, rule))
    }

    /// [`reset`](Self::reset) without blocking.
    pub async fn reset_async(
        &self,
        handle: &LimitHandle,
        key: &[u8],
        rule: Option<&Rule>,
    ) -> Result<()> {
        self.reset_with(IoMode::Async, handle, key, rule).await
    }

    pub(crate) async fn reset_with(
        &self,
        io_mode: IoMode,
        handle: &LimitHandle,
        key: &[u8],
        rule: Option<&Rule>,
    ) -> Result<()> {
        let action = Action::Reset { handle, key, rule };
        self.execute(io_mode, action, &[], None).await.map(drop)
    }

    /// Deletes every key of `handle`, and its counters.
    pub fn clear(&self, handle: &LimitHandle) -> Result<()> {
        run_blocking(self.clear_with(IoMode::Blocking, handle))
    }

    /// [`clear`](Self::clear) without blocking.
    pub async fn clear_async(&self, handle: &LimitHandle) -> Result<()> {
        self.clear_with(IoMode::Async, handle).await
    }

    pub(crate) async fn clear_with(&self, io_mode: IoMode, handle: &LimitHandle) -> Result<()> {
        self.execute(io_mode, Action::Clear(handle), &[], None)
            .await
            .map(drop)
    }

    /// Removes all expired keys of `handle` now, and returns their number. Calls also do this
    /// incrementally.
    pub fn sweep(&self, handle: &LimitHandle, now: Option<Micros>) -> Result<usize> {
        self.0
            .backend
            .get_backend()
            .sweep(&handle.namespace, self.time(now)?)
    }

    /// Makes later calls on a Redis or `shm://` store errors, and releases Redis connections. It
    /// first tries to replay what an outage has left in the backlog.
    ///
    /// Memory keeps working, and so does `auto`, which thus behaves alike in and outside a worker.
    /// A segment stays mapped until the store is dropped.
    pub fn close(&self) {
        let namespaces = Vec::from_iter(self.0.namespaces.lock().values().cloned());
        for (namespace, metrics) in namespaces {
            if let Some(metrics) = metrics.upgrade().filter(|_| namespace.backlog.is_pending()) {
                let handle = LimitHandle::new(namespace, metrics, &HandleOptions::default());
                flusher::flush_blocking(&self.0.backend, &handle);
            }
        }
        self.0.backend.close();
    }

    /// `now` or the injected clock's time, validated; `None` leaves the time to the store.
    #[inline(always)]
    pub(crate) fn time(&self, now: Option<Micros>) -> Result<Option<Micros>> {
        let read_injected = || self.0.options.clock.as_ref().map(|clock| micros(clock()));
        now.or_else(read_injected)
            .map(validate::whole_now)
            .transpose()
    }

    #[inline(always)]
    fn build_operation<'a>(
        &self,
        action: Action<'a>,
        checks: &'a [LimitCheck<'a>],
        now: Option<Micros>,
    ) -> Result<Operation<'a>> {
        for (index, check) in checks.iter().enumerate() {
            validate::whole_count("cost", check.cost)?;
            if checks[..index].iter().any(|it| it.has_same_key(check)) {
                let message = "two layers of one call have the same name and key; join their rules";
                return Err(Error::invalid(ErrorCode::InvalidOption, message));
            }
        }
        let now = self.time(now)?;
        Ok(Operation {
            action,
            checks,
            now,
        })
    }

    /// Decides and counts under one lock. `None` if the store is remote, or has a backlog.
    #[inline(always)]
    fn decide_locally<A: Arity>(
        &self,
        mode: Mode,
        checks: &[LimitCheck],
        now: Option<Micros>,
    ) -> Option<Result<A::List<Decision>, Failure>> {
        match self.0.backend.select() {
            Selected::Memory(memory) => Some(local::decide::<A>(memory, mode, checks, now, true)),
            Selected::Shm(_) if checks.iter().any(has_backlog) => None,
            Selected::Shm(shm) => Some(shm.decide::<A>(mode, checks, now)),
            #[cfg(feature = "redis")]
            Selected::Redis(_) => None,
        }
    }

    /// Takes `check` by value, so that the caller's copy can stay in registers.
    #[inline(never)]
    fn finish_one(
        &self,
        mode: Mode,
        check: LimitCheck,
        now: Option<Micros>,
        local_failure: Option<Failure>,
    ) -> Result<Decision> {
        let (action, checks) = (Action::Decide(mode), &[check]);
        let operation = Operation {
            action,
            checks,
            now,
        };
        Ok(self
            .finish_blocking(&operation, local_failure)?
            .swap_remove(0))
    }

    /// Completes a decision that failed locally, or else is for a remote store.
    fn finish_blocking(
        &self,
        operation: &Operation,
        local_failure: Option<Failure>,
    ) -> Result<Decisions> {
        let send = || run_blocking(self.send(IoMode::Blocking, operation));
        self.finish(operation, local_failure.map_or_else(send, Err))
    }

    async fn execute(
        &self,
        io_mode: IoMode,
        action: Action<'_>,
        checks: &[LimitCheck<'_>],
        now: Option<Micros>,
    ) -> Result<Decisions> {
        let operation = self.build_operation(action, checks, now)?;
        let reply = self.send(io_mode, &operation).await;
        self.finish(&operation, reply)
    }

    pub(super) async fn send(&self, io_mode: IoMode, operation: &Operation<'_>) -> Reply {
        let backend = self.get_failover().get_backend_for(operation.action);
        if !self.is_remote() {
            for check in operation.checks {
                replay_locally(backend, check, operation.now)?;
            }
        } else if io_mode == IoMode::Async {
            return backend.execute_async(operation).await;
        }
        backend.execute(operation)
    }

    /// Settles a `reservation` that was made while the store was unavailable.
    pub(super) fn settle_degraded(
        &self,
        operation: &Operation,
        reservation: &Reservation,
    ) -> Result<()> {
        let result = self.get_failover().settle_degraded(operation, reservation);
        flusher::start_if_needed(&self.0.backend, operation.checks[0].handle);
        result
    }

    fn get_failover(&self) -> Failover<'_> {
        let primary = self.0.backend.get_backend();
        Failover { primary }
    }

    /// Applies failover to `reply`, then counts and logs its decisions.
    pub(super) fn finish(&self, operation: &Operation, reply: Reply) -> Result<Decisions> {
        let (failover, checks) = (self.get_failover(), operation.checks);
        let result = failover.resolve(failover.get_backend_for(operation.action), operation, reply);
        for check in checks {
            flusher::start_if_needed(&self.0.backend, check.handle);
        }
        let (mut decisions, primary) = (result?, failover.primary);
        if let Action::Decide(mode) = operation.action {
            let is_admitted = is_admitted(checks, |index| decisions[index].is_allowed());
            for (LimitCheck { handle, key, .. }, decision) in checks.iter().zip(&mut decisions) {
                if let Some(event) = mode.get_event(handle, decision.is_allowed(), is_admitted) {
                    primary.count(&handle.namespace, key, event);
                    if !decision.is_allowed() {
                        handle.log_denial(key, || clock::now().monotonic);
                    }
                }
                if let Some(charge) = &mut decision.charge {
                    charge.owner = handle.namespace.hasher.hash(key).hash;
                }
            }
        }
        Ok(decisions)
    }
}

#[inline(always)]
fn has_backlog(check: &LimitCheck) -> bool {
    check.handle.namespace.backlog.is_pending()
}

/// The counters of one namespace, listed in [`metrics`](crate::metrics()) while it exists.
struct NamespaceMetrics {
    namespace: Arc<Namespace>,
    backend: Arc<AnyBackend>,
    _registration: Registration,
}

impl Source for NamespaceMetrics {
    fn get_name(&self) -> &str {
        &self.namespace.name
    }

    fn get_stats(&self) -> Stats {
        self.backend.get_backend().get_stats(&self.namespace)
    }

    fn list_denied_keys(&self) -> Vec<Denied> {
        self.backend.get_backend().list_denied_keys(&self.namespace)
    }

    fn get_counters_id(&self) -> Option<u64> {
        self.backend.get_backend().get_counters_id(&self.namespace)
    }
}
