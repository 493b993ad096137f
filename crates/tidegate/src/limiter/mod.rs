//! One rule over many keys.

mod acquire;
#[cfg(feature = "tokio")]
mod acquire_async;
mod builder;
mod call;
mod shared;
mod wait_queue;

use std::time::Duration;

pub use acquire::{AcquireStep, Acquisition};
pub use builder::Builder;
pub use call::Call;
pub use shared::SharedLimiter;

use crate::decision::{Decision, Verdict};
use crate::error::Result;
use crate::metrics::{Denied, Stats};
use crate::rule::Rule;
use crate::store::Mode;
use crate::time::micros;

/// A rate limiter in this process's memory. Clones share their counts.
///
/// Its decisions cannot fail: a call past the stated limits is denied, changes nothing, and has
/// its cause in [`Decision::error`].
///
/// ```
/// # use tidegate::Limiter;
/// let api = Limiter::new("5/s burst 20".parse()?);
/// assert!(api.hit("user:42").is_allowed());
/// # Ok::<(), tidegate::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Limiter(SharedLimiter);

impl Limiter {
    /// A limiter with the default options.
    pub fn new(rule: Rule) -> Self {
        Self::builder(rule)
            .build()
            .expect("the default options are valid")
    }

    /// A limiter with options, or on a shared store.
    pub fn builder(rule: Rule) -> Builder {
        Builder::new(rule)
    }

    /// Charges `key` a cost of 1 if that fits, at `now` since the Unix epoch.
    #[inline(always)]
    pub fn allow(&self, key: impl AsRef<[u8]>, now: Duration) -> Decision {
        self.hit_with(key, Call::new().at(now))
    }

    /// Charges `key` a cost of 1 if that fits.
    #[inline(always)]
    pub fn hit(&self, key: impl AsRef<[u8]>) -> Decision {
        self.hit_with(key, Call::new())
    }

    /// [`hit`](Self::hit) with a cost, time or rule.
    #[inline(always)]
    pub fn hit_with(&self, key: impl AsRef<[u8]>, call: Call) -> Decision {
        self.decide(Mode::Hit, key.as_ref(), call)
    }

    /// [`hit`](Self::hit) for a caller that needs only the verdict, which is quicker.
    #[inline(always)]
    pub fn check(&self, key: impl AsRef<[u8]>) -> Verdict {
        self.check_with(key, Call::new())
    }

    /// [`check`](Self::check) with a cost, time or rule.
    #[inline(always)]
    pub fn check_with(&self, key: impl AsRef<[u8]>, call: Call) -> Verdict {
        self.decide(Mode::Hit, key.as_ref(), call).verdict()
    }

    /// Whether a hit would pass, and the status of `key`. It charges nothing.
    pub fn peek(&self, key: impl AsRef<[u8]>) -> Decision {
        self.peek_with(key, Call::new())
    }

    /// [`peek`](Self::peek) with a cost, time or rule.
    pub fn peek_with(&self, key: impl AsRef<[u8]>, call: Call) -> Decision {
        self.decide(Mode::Peek, key.as_ref(), call)
    }

    /// Gives the true cost of an admitted hit: less is refunded, and more becomes debt.
    ///
    /// It is an error, which changes nothing, to settle a decision twice, a denied one, or one
    /// that was made for another key or limiter.
    pub fn settle(&self, key: impl AsRef<[u8]>, decision: &mut Decision, cost: u64) -> Result<()> {
        self.0.settle(key, decision, cost)
    }

    /// [`settle`](Self::settle) with the cost and time of `call`.
    pub fn settle_with(
        &self,
        key: impl AsRef<[u8]>,
        decision: &mut Decision,
        call: Call,
    ) -> Result<()> {
        self.0.settle_with(key, decision, call)
    }

    /// Blocks until `key` is admitted, first come first served. It returns a denial, and spends
    /// nothing, if that would take longer than `timeout`.
    pub fn acquire(&self, key: impl AsRef<[u8]>, timeout: Option<Duration>) -> Decision {
        self.acquire_with(key, Call::new(), timeout)
    }

    /// [`acquire`](Self::acquire) with a cost or rule.
    pub fn acquire_with(
        &self,
        key: impl AsRef<[u8]>,
        call: Call,
        timeout: Option<Duration>,
    ) -> Decision {
        self.0
            .acquire_with(key, call, timeout)
            .unwrap_or_else(Decision::from_error)
    }

    /// [`acquire_with`](Self::acquire_with) on tokio's timer. Dropping the future spends nothing.
    #[cfg(feature = "tokio")]
    pub async fn acquire_async(
        &self,
        key: impl AsRef<[u8]>,
        call: Call<'_>,
        timeout: Option<Duration>,
    ) -> Decision {
        self.0
            .acquire_async(key, call, timeout)
            .await
            .unwrap_or_else(Decision::from_error)
    }

    /// Deletes the usage of `key`, and lifts its ban.
    pub fn reset(&self, key: impl AsRef<[u8]>) {
        // A reset needs no server, so in memory it cannot fail.
        let _ = self.0.reset(key);
    }

    /// Drops all expired keys now, and returns how many. Calls do this in small steps anyway.
    pub fn sweep(&self) -> usize {
        self.0.sweep(None).unwrap_or(0)
    }

    /// [`sweep`](Self::sweep) at `now` since the Unix epoch, which must be before the year 2200.
    pub fn sweep_at(&self, now: Duration) -> Result<usize> {
        self.0.sweep(Some(micros(now)))
    }

    /// What it has decided so far, and how many keys it holds.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// Up to `count` of the keys that were denied most, most first.
    pub fn top_denied(&self, count: usize) -> Vec<Denied> {
        self.0.top_denied(count)
    }

    /// Its own rule.
    pub fn rule(&self) -> &Rule {
        self.0.rule()
    }

    /// Its name, if it was given one.
    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    #[inline(always)]
    fn decide(&self, mode: Mode, key: &[u8], call: Call) -> Decision {
        match self.0.try_decide_packed(mode, key, call) {
            Some(decision) => decision,
            // Moving the result through `identity` keeps the callee from writing to the place that
            // the first arm fills, which would force that arm's values into memory.
            None => std::convert::identity(self.decide_on_store(mode, key, call)),
        }
    }

    #[inline(never)]
    fn decide_on_store(&self, mode: Mode, key: &[u8], call: Call) -> Decision {
        let decision = self.0.decide_on_store(mode, key, call);
        decision.unwrap_or_else(Decision::from_error)
    }
}

/// The same limiter, with methods that return `Result`.
impl From<Limiter> for SharedLimiter {
    fn from(limiter: Limiter) -> Self {
        limiter.0
    }
}
