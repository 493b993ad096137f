//! The result of a call.

use std::cmp::Reverse;
use std::slice;
use std::time::Duration;

use smallvec::SmallVec;

use crate::algorithm::{ChargePosition, RuleStatus};
use crate::error::Error;
use crate::rule::Rule;
use crate::time::{Micros, NEVER, duration};

impl RuleStatus {
    /// The time for the `-Reset` headers: the retry time of a denial, the time until a cost
    /// of 1 fits if nothing remains, and otherwise the time until a full reset.
    #[inline]
    pub(crate) fn quota_available_after(&self) -> Micros {
        match (self.retry_after, self.next_after) {
            (0, _) if self.remaining > 0 => self.reset_after,
            (NEVER, _) | (0, 0 | NEVER) => self.reset_after,
            (0, next_after) => next_after,
            (retry_after, _) => retry_after,
        }
    }

    #[inline]
    pub(crate) fn tightness(&self) -> Tightness {
        let available_after = self.quota_available_after();
        Tightness::new(self.retry_after, self.remaining, available_after)
    }
}

/// The order that selects which rule, limit or stage a decision describes. Greater is tighter,
/// and on a tie the first is selected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tightness {
    Available {
        remaining: Reverse<u64>,
    },
    /// Allowed with nothing left. The next call must wait for the last such rule to recover.
    Exhausted {
        available_after: Micros,
    },
    Denied {
        retry_after: Micros,
    },
}

impl Tightness {
    #[inline]
    pub(crate) fn new(retry_after: Micros, remaining: u64, available_after: Micros) -> Self {
        match (retry_after, remaining) {
            (0, 0) => Self::Exhausted { available_after },
            (0, _) => Self::Available {
                remaining: Reverse(remaining),
            },
            _ => Self::Denied { retry_after },
        }
    }
}

/// Whether a call is admitted and its wait, which is cheaper to compute than a [`Decision`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Verdict {
    /// Whether the call may go ahead.
    pub allowed: bool,
    /// In microseconds: the wait before a retry if denied, else the delay in a leaky bucket.
    pub wait: Micros,
}

/// What an admitted hit was charged, for the store that settles it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reservation {
    pub cost: u64,
    /// One for each of the rule's quotas; none if the cost was 0.
    pub positions: SmallVec<[ChargePosition; 1]>,
    /// The number of fallbacks between the configured store and the one that was charged.
    pub fallbacks: u8,
    /// The key's generation when it was charged: a reset changes it.
    pub generation: u32,
    pub delivery: Delivery,
}

/// Whether the configured store has a reservation's charge.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Delivery {
    #[default]
    Stored,
    /// The call did not reach the store, so the charge went to the backlog.
    Deferred,
    /// The store may have executed the call, so the charge can be neither sent nor refunded there.
    Unknown,
}

/// The part of a [`Reservation`] that is not per rule. A decision holds it until it is settled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReservationHeader {
    /// A fingerprint of the limit and key that were charged.
    pub owner: u64,
    pub cost: u64,
    pub fallbacks: u8,
    /// The key's generation when it was charged: a reset changes it.
    pub generation: u32,
    pub delivery: Delivery,
}

impl ReservationHeader {
    #[inline(always)]
    pub fn new(owner: u64, cost: u64) -> Self {
        Self {
            owner,
            cost,
            fallbacks: 0,
            generation: 0,
            delivery: Delivery::Stored,
        }
    }
}

/// Why a decision is not the configured store's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Degradation {
    Degraded,
    Unavailable,
}

/// The fields that few decisions need. Without them a decision is plain numbers.
#[derive(Debug, Clone, Default)]
struct Extra {
    /// Filled, as are `positions`, only where there are several rules.
    rules: SmallVec<[RuleStatus; 2]>,
    positions: SmallVec<[ChargePosition; 2]>,
    /// The rule that was given for this call alone.
    plan: Option<Rule>,
    error: Option<Error>,
}

/// Whether a call may go ahead, and the status of its key.
///
/// With several rules it describes the denying rule with the longest wait, else the rule with the
/// least remaining. A clone has the same values, but only the original can be settled.
#[derive(Debug)]
#[must_use]
pub struct Decision {
    summary: RuleStatus,
    position: ChargePosition,
    extra: Option<Box<Extra>>,
    pub(crate) charge: Option<ReservationHeader>,
    pub(crate) degradation: Option<Degradation>,
}

impl Decision {
    /// A decision on one rule. `position` matters only with a charge above 0.
    #[inline(always)]
    pub(crate) fn of_one(
        summary: RuleStatus,
        position: ChargePosition,
        charge: Option<ReservationHeader>,
    ) -> Self {
        Self {
            summary,
            position,
            extra: None,
            charge,
            degradation: None,
        }
    }

    /// A decision on `count` rules, each of which `part` computes in turn.
    #[inline(always)]
    pub(crate) fn of(
        count: usize,
        charge: Option<ReservationHeader>,
        mut part: impl FnMut(usize) -> (RuleStatus, ChargePosition),
    ) -> Self {
        if count == 1 {
            let (status, position) = part(0);
            return Self::of_one(status, position, charge);
        }
        let mut extra = Box::<Extra>::default();
        for index in 0..count {
            let (status, position) = part(index);
            extra.rules.push(status);
            extra.positions.push(position);
        }
        Self {
            summary: summarize(&extra.rules),
            position: ChargePosition::default(),
            extra: Some(extra),
            charge,
            degradation: None,
        }
    }

    /// The denial of a call that could not be made.
    #[cold]
    pub(crate) fn from_error(error: Error) -> Self {
        let status = RuleStatus {
            retry_after: NEVER,
            next_after: NEVER,
            ..RuleStatus::default()
        };
        let mut decision = Self::of_one(status, ChargePosition::default(), None);
        decision.extra.get_or_insert_default().error = Some(error);
        decision
    }

    /// Changes each rule's values.
    pub(crate) fn adjust(&mut self, mut change: impl FnMut(&mut RuleStatus)) {
        match self.extra.as_mut().filter(|extra| !extra.rules.is_empty()) {
            Some(extra) => {
                extra.rules.iter_mut().for_each(change);
                self.summary = summarize(&extra.rules);
            }
            None => change(&mut self.summary),
        }
    }

    #[inline]
    fn several(&self) -> Option<&Extra> {
        self.extra
            .as_deref()
            .filter(|extra| !extra.rules.is_empty())
    }

    /// Where the charge landed under each rule.
    #[inline]
    pub(crate) fn positions(&self) -> &[ChargePosition] {
        self.several()
            .map_or(slice::from_ref(&self.position), |extra| &extra.positions)
    }

    /// Takes the reservation, if there is one and it belongs to `owner`.
    pub(crate) fn take_reservation(&mut self, owner: u64) -> Option<Reservation> {
        let ReservationHeader {
            cost,
            fallbacks,
            generation,
            delivery,
            ..
        } = self.charge.take_if(|charge| charge.owner == owner)?;
        let positions = SmallVec::from_slice(if cost > 0 { self.positions() } else { &[] });
        Some(Reservation {
            cost,
            positions,
            fallbacks,
            generation,
            delivery,
        })
    }

    /// The rule that was given for this call alone.
    pub(crate) fn plan(&self) -> Option<&Rule> {
        self.extra.as_ref()?.plan.as_ref()
    }

    /// Keeps the rule of this call alone, where settling will need it.
    #[inline]
    pub(crate) fn keep_plan(&mut self, plan: Option<&Rule>) {
        if plan.is_some() && self.can_settle() {
            self.extra.get_or_insert_default().plan = plan.cloned();
        }
    }

    /// Whether the call may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.summary.retry_after == 0
    }

    /// The limit of the rule that this decision describes.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.summary().limit
    }

    /// The largest cost that would be admitted right after this call.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.summary().remaining
    }

    /// Zero if allowed, else the least time after which the same call is admitted.
    /// `Duration::MAX` if no wait would help.
    #[inline]
    pub fn retry_after(&self) -> Duration {
        duration(self.summary().retry_after)
    }

    /// The time until the key is fully reset.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        duration(self.summary().reset_after)
    }

    /// How long to wait before doing the work. Zero except in a leaky bucket.
    #[inline]
    pub fn delay(&self) -> Duration {
        duration(self.summary().delay)
    }

    /// Whether the decision may be inexact: the store failed, so that `on_store_error` decided, or it
    /// was full, so that the key shares a count.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.degradation.is_some()
    }

    /// Whether the call was denied only because the store failed under `on_store_error = deny`.
    #[inline]
    pub fn is_unavailable(&self) -> bool {
        self.degradation == Some(Degradation::Unavailable)
    }

    /// Why a [`Limiter`](crate::Limiter) denied the call without trying it, as for a `now` or a
    /// cost past the stated limits.
    pub fn error(&self) -> Option<&Error> {
        self.extra.as_ref()?.error.as_ref()
    }

    /// Whether this is an admitted hit that has not been settled yet.
    #[inline]
    pub fn can_settle(&self) -> bool {
        self.charge.is_some()
    }

    /// Each rule's own values, in the rule's order.
    #[inline]
    pub fn rules(&self) -> &[RuleStatus] {
        self.several()
            .map_or(slice::from_ref(&self.summary), |extra| &extra.rules)
    }

    /// The index in [`rules`](Self::rules) of the rule that this decision describes.
    #[inline]
    pub fn tightest(&self) -> usize {
        self.several().map_or(0, |extra| tightest(&extra.rules))
    }

    /// All the values at once, in microseconds.
    #[inline]
    pub fn summary(&self) -> RuleStatus {
        self.summary
    }

    /// Whether the call may go ahead, and the wait that goes with that.
    #[inline]
    pub fn verdict(&self) -> Verdict {
        let RuleStatus {
            retry_after, delay, ..
        } = self.summary();
        Verdict::new(retry_after, delay)
    }
}

/// Hands the box over by value, so that a decision's address is never taken: the compiler can then
/// keep it in registers, and skip the values that its caller does not read.
impl Drop for Decision {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(_: Box<Extra>) {}
        if let Some(extra) = self.extra.take() {
            free(extra);
        }
    }
}

fn tightest(rules: &[RuleStatus]) -> usize {
    let by_tightness = |index: &usize| Reverse(rules[*index].tightness());
    (0..rules.len()).min_by_key(by_tightness).unwrap_or(0)
}

fn summarize(rules: &[RuleStatus]) -> RuleStatus {
    rules
        .iter()
        .fold(rules[tightest(rules)], |all, rule| RuleStatus {
            remaining: all.remaining.min(rule.remaining),
            reset_after: all.reset_after.max(rule.reset_after),
            next_after: all.next_after.max(rule.next_after),
            delay: all.delay.max(rule.delay),
            ..all
        })
}

impl Verdict {
    #[inline]
    pub(crate) fn new(retry_after: Micros, delay: Micros) -> Self {
        let allowed = retry_after == 0;
        Self {
            allowed,
            wait: if allowed { delay } else { retry_after },
        }
    }
}

impl Clone for Decision {
    fn clone(&self) -> Self {
        Self {
            extra: self.extra.clone(),
            charge: None,
            ..*self
        }
    }
}

/// Decisions are equal when their values are.
impl PartialEq for Decision {
    fn eq(&self, other: &Self) -> bool {
        self.rules() == other.rules()
            && self.degradation == other.degradation
            && self.error() == other.error()
    }
}
