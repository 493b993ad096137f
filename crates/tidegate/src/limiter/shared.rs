//! A limiter on any store.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::Call;
use super::wait_queue::WaitQueues;
use crate::clock;
use crate::decision::{Decision, Verdict};
use crate::error::{Error, ErrorCode, Result};
use crate::metrics::{Denied, Stats};
use crate::rule::Rule;
use crate::store::{
    HandleOptions, IoMode, LimitCheck, LimitHandle, Mode, Store, StoreOptions, resolve_store_url,
    run_blocking,
};
use crate::store_kind::StoreKind;
use crate::time::{DAY, Micros};

/// A rate limiter on any store, whose methods therefore return `Result`. Clones share their counts.
///
/// The methods are [`Limiter`](crate::Limiter)'s. The async ones work on any executor.
#[derive(Clone)]
pub struct SharedLimiter(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub store: Store,
    handle: LimitHandle,
    rule: Rule,
    named: bool,
    /// Whether a call with no `now` may have been charged.
    has_used_clock: AtomicBool,
    pub wait_queues: WaitQueues,
}

impl SharedLimiter {
    /// A limiter from all its options at once; [`Limiter::builder`](crate::Limiter::builder) is
    /// the shorter way.
    pub fn open(
        rule: Rule,
        name: Option<&str>,
        mut store: StoreOptions,
        handle: HandleOptions,
    ) -> Result<Self> {
        if name.is_none() && StoreKind::named_by(&store.url)? != Some(StoreKind::Memory) {
            let message = "a limiter on a shared store needs a name, so that all who share it find the same counts";
            return Err(Error::invalid(ErrorCode::InvalidOption, message));
        }
        store.url = resolve_store_url(&store.url)?;
        store.auto.is_long_lived = rule.is_long_lived();
        let store = Store::open(store)?;
        let options = HandleOptions {
            rule: Some(rule.clone()),
            ..handle
        };
        let handle = store.get_handle(
            &name.map_or_else(|| rule.to_string(), str::to_owned),
            options,
        )?;
        Ok(Self(Arc::new(Inner {
            store,
            handle,
            rule,
            named: name.is_some(),
            has_used_clock: AtomicBool::new(false),
            wait_queues: WaitQueues::default(),
        })))
    }

    /// Charges `key` a cost of 1 if that fits, at `now` since the Unix epoch.
    pub fn allow(&self, key: impl AsRef<[u8]>, now: Duration) -> Result<Decision> {
        self.hit_with(key, Call::new().at(now))
    }

    /// Charges `key` a cost of 1 if that fits.
    pub fn hit(&self, key: impl AsRef<[u8]>) -> Result<Decision> {
        self.hit_with(key, Call::new())
    }

    /// [`hit`](Self::hit) with a cost, time or rule.
    #[inline]
    pub fn hit_with(&self, key: impl AsRef<[u8]>, call: Call) -> Result<Decision> {
        self.decide(Mode::Hit, key.as_ref(), call)
    }

    /// [`hit_with`](Self::hit_with) without blocking.
    pub async fn hit_async(&self, key: impl AsRef<[u8]>, call: Call<'_>) -> Result<Decision> {
        self.decide_io(IoMode::Async, Mode::Hit, key.as_ref(), call)
            .await
    }

    /// [`hit`](Self::hit) for a caller that needs only the verdict, which is quicker.
    pub fn check(&self, key: impl AsRef<[u8]>) -> Result<Verdict> {
        self.check_with(key, Call::new())
    }

    /// [`check`](Self::check) with a cost, time or rule.
    #[inline]
    pub fn check_with(&self, key: impl AsRef<[u8]>, call: Call) -> Result<Verdict> {
        match self.try_decide_packed(Mode::Hit, key.as_ref(), call) {
            Some(decision) => Ok(decision.verdict()),
            None => Ok(self
                .decide_on_store(Mode::Hit, key.as_ref(), call)?
                .verdict()),
        }
    }

    /// Whether a hit would pass, and the status of `key`. It charges nothing.
    pub fn peek(&self, key: impl AsRef<[u8]>) -> Result<Decision> {
        self.peek_with(key, Call::new())
    }

    /// [`peek`](Self::peek) with a cost, time or rule.
    pub fn peek_with(&self, key: impl AsRef<[u8]>, call: Call) -> Result<Decision> {
        self.decide(Mode::Peek, key.as_ref(), call)
    }

    /// [`peek_with`](Self::peek_with) without blocking.
    pub async fn peek_async(&self, key: impl AsRef<[u8]>, call: Call<'_>) -> Result<Decision> {
        self.decide_io(IoMode::Async, Mode::Peek, key.as_ref(), call)
            .await
    }

    /// Gives the true cost of an admitted hit, once: less is refunded, and more becomes debt.
    pub fn settle(&self, key: impl AsRef<[u8]>, decision: &mut Decision, cost: u64) -> Result<()> {
        self.settle_with(key, decision, Call::new().cost(cost))
    }

    /// [`settle`](Self::settle) with the cost and time of `call`. The rule is the decision's own.
    pub fn settle_with(
        &self,
        key: impl AsRef<[u8]>,
        decision: &mut Decision,
        call: Call,
    ) -> Result<()> {
        run_blocking(self.settle_io(IoMode::Blocking, key.as_ref(), decision, call))
    }

    /// [`settle_with`](Self::settle_with) without blocking. It starts at once, and completes even
    /// if its future is dropped.
    pub fn settle_async<'a, K: AsRef<[u8]>>(
        &self,
        key: K,
        decision: &'a mut Decision,
        call: Call<'_>,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, K> {
        self.settle_io(IoMode::Async, key.as_ref(), decision, call)
    }

    /// Deletes the usage of `key`, and lifts its ban.
    pub fn reset(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.reset_with(key, None)
    }

    /// [`reset`](Self::reset) that, given a `rule`, deletes only the usage under it.
    pub fn reset_with(&self, key: impl AsRef<[u8]>, rule: Option<&Rule>) -> Result<()> {
        self.0.store.reset(&self.0.handle, key.as_ref(), rule)
    }

    /// [`reset_with`](Self::reset_with) without blocking.
    pub async fn reset_async(&self, key: impl AsRef<[u8]>, rule: Option<&Rule>) -> Result<()> {
        self.0
            .store
            .reset_async(&self.0.handle, key.as_ref(), rule)
            .await
    }

    /// Drops the expired keys on this host, at `now` in microseconds if given, and returns how
    /// many. Calls do this in small steps anyway, and Redis does it by itself.
    pub fn sweep(&self, now: Option<Micros>) -> Result<usize> {
        self.0.store.sweep(&self.0.handle, now)
    }

    /// What it has decided so far, and how many keys it holds.
    pub fn stats(&self) -> Stats {
        self.0.handle.stats()
    }

    /// Up to `count` of the keys that were denied most, most first.
    pub fn top_denied(&self, count: usize) -> Vec<Denied> {
        self.0.handle.top_denied(count)
    }

    /// Releases connections and mappings. Later calls on a shared store are errors.
    pub fn close(&self) {
        self.0.store.close();
    }

    /// Its own rule.
    pub fn rule(&self) -> &Rule {
        &self.0.rule
    }

    /// Its name, if it was given one.
    pub fn name(&self) -> Option<&str> {
        self.0.named.then(|| self.0.handle.name())
    }

    /// Whether calls cross a network, so that an event loop must use the async methods.
    #[inline]
    pub fn is_remote(&self) -> bool {
        self.0.store.is_remote()
    }

    #[inline(always)]
    pub(super) fn decide(&self, mode: Mode, key: &[u8], call: Call) -> Result<Decision> {
        match self.try_decide_packed(mode, key, call) {
            Some(decision) => Ok(decision),
            None => self.decide_on_store(mode, key, call),
        }
    }

    #[inline(always)]
    pub(super) fn try_decide_packed(&self, mode: Mode, key: &[u8], call: Call) -> Option<Decision> {
        // Any other combination needs `validate_now`.
        if call.rule.is_some() || call.now.is_some() == self.0.has_used_clock.load(Relaxed) {
            return None;
        }
        self.0
            .store
            .try_decide_packed(mode, &self.build_check(key, call), call.now)
    }

    #[inline(never)]
    pub(super) fn decide_on_store(&self, mode: Mode, key: &[u8], call: Call) -> Result<Decision> {
        self.validate_now(mode, call.now)?;
        let check = self.build_check(key, call);
        if call.rule.is_none() {
            // A tail call, since a decision is costly to move.
            return self.0.store.decide_one(mode, &check, call.now);
        }
        let mut decision = self.0.store.decide_one(mode, &check, call.now)?;
        decision.keep_plan(call.rule);
        Ok(decision)
    }

    pub(super) async fn decide_io(
        &self,
        io_mode: IoMode,
        mode: Mode,
        key: &[u8],
        call: Call<'_>,
    ) -> Result<Decision> {
        self.validate_now(mode, call.now)?;
        let checks = [self.build_check(key, call)];
        let mut decision = self
            .0
            .store
            .decide_with(io_mode, mode, &checks, call.now)
            .await?
            .swap_remove(0);
        decision.keep_plan(call.rule);
        Ok(decision)
    }

    pub(super) fn settle_io<'a>(
        &self,
        io_mode: IoMode,
        key: &[u8],
        decision: &'a mut Decision,
        call: Call<'_>,
    ) -> impl Future<Output = Result<()>> + Send + use<'a> {
        let plan = decision.plan().cloned();
        let rule = plan.as_ref();
        let check = self.build_check(key, Call { rule, ..call });
        self.0.store.settle_with(io_mode, check, decision, call.now)
    }

    /// Rejects a `now` that is over a day behind a clock that is in use. It is probably a cost, and
    /// each call on the clock would expire what was charged at that time.
    #[inline(always)]
    fn validate_now(&self, mode: Mode, now: Option<Micros>) -> Result<()> {
        match (now, self.0.has_used_clock.load(Relaxed)) {
            (None, false) if mode != Mode::Peek => self.0.has_used_clock.store(true, Relaxed),
            (Some(now), true)
                if now
                    < clock::resolve_now(self.0.store.time(None)?)
                        .wall
                        .saturating_sub(DAY) =>
            {
                let message = "invalid now: it is over a day behind the clock that this limiter has \
                    used; to charge more than 1, pass the number as cost, and to replay past times, \
                    use a separate limiter";
                return Err(Error::invalid(ErrorCode::InvalidNow, message));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn build_check<'a>(&'a self, key: &'a [u8], call: Call<'a>) -> LimitCheck<'a> {
        LimitCheck {
            handle: &self.0.handle,
            rule: call.rule.unwrap_or(&self.0.rule),
            key,
            cost: call.cost,
        }
    }
}

impl fmt::Debug for SharedLimiter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SharedLimiter")
            .field("rule", self.rule())
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
