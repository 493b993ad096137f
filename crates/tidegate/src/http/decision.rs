//! A request's tightest decision, as plain numbers.

use crate::decision::{Decision, Tightness};
use crate::time::{Micros, NEVER, SECOND};

/// The tightest decision about a request. Durations are in microseconds unless stated otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HttpDecision {
    /// 200 if allowed, 429 if denied, 503 if the store failed under `on_store_error="deny"`.
    pub status: u16,
    /// The tightest rule's limit.
    pub limit: u64,
    /// The tightest rule's remaining quota.
    pub remaining: u64,
    /// The time until this request would be allowed: 0 if it was, `None` if it never will be.
    pub retry_after: Option<u64>,
    /// The time until all of the request's keys are fully reset.
    pub reset_after: u64,
    /// The longest delay that a queue imposes on this request.
    pub delay: u64,
    /// `RateLimit-Reset`, in seconds from now.
    pub reset: u64,
    /// `X-RateLimit-Reset`, in seconds of Unix time.
    pub reset_at: u64,
    /// Whether a store failed, so that `on_store_error` decided.
    pub degraded: bool,
}

impl HttpDecision {
    /// Describes the tightest rule of `decision`, which was made at the Unix time `wall_time`.
    #[inline]
    pub(super) fn new(decision: &Decision, wall_time: Micros) -> Self {
        let (rule, summary) = (&decision.rules()[decision.tightest()], decision.summary());
        let reset = rule.quota_available_after();
        Self {
            status: match rule.retry_after {
                0 => 200,
                _ if decision.is_unavailable() => 503,
                _ => 429,
            },
            limit: rule.limit,
            remaining: rule.remaining,
            retry_after: Some(rule.retry_after).filter(|wait| *wait != NEVER),
            reset_after: summary.reset_after,
            delay: summary.delay,
            reset: reset.div_ceil(SECOND),
            reset_at: wall_time.saturating_add(reset).div_ceil(SECOND),
            degraded: decision.is_degraded(),
        }
    }

    /// Whether the request is allowed.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.status == 200
    }

    /// `Retry-After`: whole seconds, at least 1. `None` if allowed, or if it never will be.
    pub fn retry_after_seconds(&self) -> Option<u64> {
        let wait = self.retry_after.filter(|_| !self.is_allowed())?;
        Some(wait.div_ceil(SECOND).max(1))
    }

    /// Merges this decision into `merged`, and returns whether it is now the tightest.
    /// On a tie the earlier decision stays.
    #[inline]
    pub(super) fn merge_into(self, merged: &mut Option<Self>) -> bool {
        let Some(earlier) = merged else {
            *merged = Some(self);
            return true;
        };
        let is_tighter = self.tightness() > earlier.tightness();
        *earlier = Self {
            reset_after: self.reset_after.max(earlier.reset_after),
            delay: self.delay.max(earlier.delay),
            degraded: self.degraded || earlier.degraded,
            ..if is_tighter { self } else { *earlier }
        };
        is_tighter
    }

    fn tightness(&self) -> Tightness {
        let retry_after = self.retry_after.unwrap_or(NEVER);
        let reset = self.reset.saturating_mul(SECOND);
        Tightness::new(retry_after, self.remaining, reset)
    }
}
