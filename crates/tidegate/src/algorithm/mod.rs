//! The algorithms: pure steps from a state and a time to a verdict and a new state.
//!
//! A time earlier than a state's latest charge counts as that charge's time, so calls that come
//! out of order gain nothing. Waits are still measured from the caller's own time.

mod bucket;
mod fixed_window;
mod sliding_counter;
mod sliding_log;
mod state;

pub(crate) use bucket::{Bucket, Level, MAX_DRAIN};
pub(crate) use fixed_window::{Count, FixedWindow};
pub(crate) use sliding_counter::{Counts, SlidingCounter};
pub(crate) use sliding_log::{Entries, Entry, Log, SlidingLog};
pub(crate) use state::State;

use crate::time::{Micros, NEVER};

/// Evaluates `$body` with the algorithm of `$quota` as a concrete type, and with `$now` on the
/// clock that it follows.
macro_rules! with_algorithm {
    ($quota:expr, $time:expr, |$algorithm:ident, $now:ident| $body:expr) => {{
        use $crate::algorithm::{Bucket, FixedWindow, SlidingCounter, SlidingLog};
        use $crate::rule::AlgorithmSpec;
        match $quota.spec {
            AlgorithmSpec::Fixed(_) | AlgorithmSpec::Calendar(_) => {
                let ($algorithm, $now) = match &$quota.spec {
                    AlgorithmSpec::Calendar(calendar) => {
                        (FixedWindow::Calendar(calendar), $time.wall)
                    }
                    _ => (FixedWindow::Aligned($quota.window()), $time.monotonic),
                };
                $body
            }
            AlgorithmSpec::Counter(window) => {
                let ($algorithm, $now) = (SlidingCounter { window }, $time.monotonic);
                $body
            }
            AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate) => {
                let queues = $quota.is_queue();
                let ($algorithm, $now) = (Bucket { rate, queues }, $time.monotonic);
                $body
            }
            AlgorithmSpec::Log(window) => {
                let slice = $quota.slice;
                let ($algorithm, $now) = (SlidingLog { window, slice }, $time.monotonic);
                $body
            }
        }
    }};
}
pub(crate) use with_algorithm;

/// Debt stops growing here, which keeps every count exact in a double, as Redis scripts need.
pub(crate) const MAX_USED: u64 = 1_000_000_000_000_000;

/// The status of a key under one rule. Times are microseconds, rounded up; [`NEVER`](crate::NEVER) is infinite.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RuleStatus {
    /// The rule's limit or capacity.
    pub limit: u64,
    /// The largest cost that would be admitted right after this call.
    pub remaining: u64,
    /// 0 if the call fits, else the least time after which it does.
    pub retry_after: Micros,
    /// The time until the key is fully reset.
    pub reset_after: Micros,
    /// The time until a cost of 1 fits: 0 unless nothing remains. For a gate with `draft-10`
    /// headers, the time until `remaining` increases.
    pub next_after: Micros,
    /// How long an admitted call waits for its turn in a leaky bucket.
    pub delay: Micros,
}

/// Where a charge landed, so that a refund takes back only what that charge still holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ChargePosition {
    /// The time of the charge; for a fixed window its end, for a counter its window's start.
    pub at: Micros,
    /// A bucket's level right after the charge.
    pub level: u128,
    /// A bucket's [`Level::refunded`] at the charge.
    pub refunded: Micros,
}

/// Part or all of an earlier charge, to be given back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Refund {
    pub position: ChargePosition,
    pub charged: u64,
    pub amount: u64,
}

/// A way to measure use, over states of type `S`. The default state is a new key's.
pub(crate) trait Algorithm<S> {
    /// How much of the limit is taken, rounded up.
    fn used(&self, state: &S, now: Micros) -> u64;

    /// The least time after which at most `room` is taken.
    fn wait(&self, state: &S, now: Micros, room: u64) -> Micros;

    /// Takes `cost`, which is above 0, whether or not it fits.
    fn charge(&self, state: &mut S, now: Micros, cost: u64) -> ChargePosition;

    fn refund(&self, state: &mut S, now: Micros, refund: &Refund);

    /// When whatever is taken will have been given back.
    fn fresh_at(&self, state: &S) -> Micros;

    /// When the state stops mattering, even to a refund.
    #[inline(always)]
    fn needed_until(&self, state: &S) -> Micros {
        self.fresh_at(state)
    }

    /// How long a request admitted now would wait for its turn.
    #[inline(always)]
    fn delay(&self, _state: &S, _now: Micros) -> Micros {
        0
    }

    /// The least time after which `cost` fits under `limit`: 0 if it does now.
    #[inline(always)]
    fn retry_after(&self, state: &S, now: Micros, limit: u64, cost: u64) -> Micros {
        match limit.checked_sub(cost) {
            Some(room) => self.wait(state, now, room),
            None => NEVER,
        }
    }

    /// The status that a call of `cost` would get, with nothing charged.
    #[inline(always)]
    fn peek(&self, state: &S, now: Micros, limit: u64, cost: u64) -> RuleStatus {
        RuleStatus {
            retry_after: self.retry_after(state, now, limit, cost),
            delay: self.delay(state, now),
            ..self.status(state, now, limit)
        }
    }

    /// [`charge`](Self::charge), with the status after it.
    #[inline(always)]
    fn admit(
        &self,
        state: &mut S,
        now: Micros,
        limit: u64,
        cost: u64,
    ) -> (RuleStatus, ChargePosition) {
        let delay = self.delay(state, now);
        let position = self.charge(state, now, cost);
        let status = self.status(state, now, limit);
        (RuleStatus { delay, ..status }, position)
    }

    /// The state's values, with no wait or delay filled in.
    #[inline(always)]
    fn status(&self, state: &S, now: Micros, limit: u64) -> RuleStatus {
        let used = self.used(state, now);
        RuleStatus {
            limit,
            remaining: limit.saturating_sub(used),
            reset_after: if used > 0 {
                self.fresh_at(state).saturating_sub(now)
            } else {
                0
            },
            next_after: if used < limit {
                0
            } else {
                self.retry_after(state, now, limit, 1)
            },
            retry_after: 0,
            delay: 0,
        }
    }
}
