//! The evaluator: check, then charge or ban, all or nothing.
//!
//! A store locks or fetches a [`KeyState`] for each check. [`plan`] finds what the call would change,
//! and [`apply`] changes it.

use super::arity::Arity;
use super::operation::{LimitCheck, Mode, is_admitted};
use crate::algorithm::{ChargePosition, Refund, RuleStatus};
use crate::decision::{Decision, Reservation, ReservationHeader};
use crate::rule::Quota;
use crate::time::{Micros, Now};

/// One key's ban and algorithm states. A method that takes a `quota` acts on the state of that
/// quota's algorithm, or on a new state if the key has none.
pub(super) trait KeyState {
    /// Whether it is only ever used with rules of one quota, so that loops over quotas compile away.
    const HAS_SINGLE_QUOTA: bool = false;

    /// On the monotonic clock; 0 if the key was never banned.
    fn get_ban_end(&self) -> Micros;
    fn set_ban_end(&mut self, end: Micros);
    /// Whether the states may hold more usage than the key has had. A denial then starts no ban.
    #[inline(always)]
    fn is_approximate(&self, _now: Now) -> bool {
        false
    }

    /// A number that changes when the key is reset, so that earlier charges are not refunded.
    #[inline(always)]
    fn get_generation(&self) -> u32 {
        0
    }

    /// The least time after which `cost` fits: 0 if it does now.
    fn get_retry_after(&self, quota: &Quota, now: Now, cost: u64) -> Micros;
    /// The status that a call of `cost` would get, with nothing charged.
    fn peek(&self, quota: &Quota, now: Now, cost: u64) -> RuleStatus;
    /// Adds `cost`, which is above 0, whether or not it fits.
    fn charge(&mut self, quota: &Quota, now: Now, cost: u64) -> (RuleStatus, ChargePosition);
    fn refund(&mut self, quota: &Quota, now: Now, refund: &Refund);
}

/// What a call does to the state of one check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// Nothing: the call is a peek, or is denied.
    None,
    /// Nothing, but the call is admitted at a cost of 0.
    Free,
    Charge,
    Ban,
}

/// Plans and applies a call that no other part can veto.
#[inline(always)]
pub(super) fn decide<A: Arity>(
    mode: Mode,
    checks: &[LimitCheck],
    key_states: &mut [impl KeyState],
    now: Now,
) -> A::List<Decision> {
    let effects = plan::<A>(mode, checks, key_states, now, false);
    apply::<A>(checks, key_states, now, &effects, false)
}

/// The effect on each of `checks`. Under `is_vetoed` another part of the call has denied it, so
/// nothing is charged, but bans still start.
#[inline(always)]
pub(super) fn plan<A: Arity>(
    mode: Mode,
    checks: &[LimitCheck],
    key_states: &[impl KeyState],
    now: Now,
    is_vetoed: bool,
) -> A::List<Effect> {
    let mut effects = A::build(
        checks.len(),
        #[inline(always)]
        |index| plan_check(mode, &checks[index], &key_states[index], now),
    );
    let fits = |index| matches!(effects[index], Effect::Charge | Effect::Free);
    if is_vetoed || !A::IS_SINGLE && !is_admitted(checks, fits) {
        for effect in effects.iter_mut().filter(|effect| **effect != Effect::Ban) {
            *effect = Effect::None;
        }
    }
    effects
}

/// Applies the `effects` that [`plan`] returned, and returns a decision for each check.
#[inline(always)]
pub(super) fn apply<A: Arity>(
    checks: &[LimitCheck],
    key_states: &mut [impl KeyState],
    now: Now,
    effects: &[Effect],
    is_vetoed: bool,
) -> A::List<Decision> {
    let mut decisions = A::build(
        checks.len(),
        #[inline(always)]
        |index| apply_effect(&checks[index], &mut key_states[index], now, effects[index]),
    );
    if is_vetoed || !A::IS_SINGLE && !is_admitted(checks, |index| decisions[index].is_allowed()) {
        // A denied call does not enter a queue.
        for decision in decisions.iter_mut().filter(|it| it.summary().delay > 0) {
            decision.adjust(|rule| rule.delay = 0);
        }
    }
    for index in (0..checks.len()).filter(|_| !A::IS_SINGLE) {
        if checks[index].handle.reports_next_after {
            set_next_after(
                &checks[index],
                &key_states[index],
                now,
                &mut decisions[index],
            );
        }
    }
    decisions
}

/// Changes the charge of `reservation` to `check.cost`.
#[inline]
pub(super) fn settle(
    check: &LimitCheck,
    key_state: &mut impl KeyState,
    now: Now,
    reservation: &Reservation,
) {
    let quotas = check.rule.quotas();
    if check.cost > reservation.cost {
        for quota in quotas {
            key_state.charge(quota, now, check.cost - reservation.cost);
        }
    } else if check.cost < reservation.cost && reservation.generation == key_state.get_generation()
    {
        for (quota, &position) in quotas.iter().zip(&reservation.positions) {
            let refund = Refund {
                position,
                charged: reservation.cost,
                amount: reservation.cost - check.cost,
            };
            key_state.refund(quota, now, &refund);
        }
    }
}

#[inline(always)]
fn get_quotas<'a, S: KeyState>(check: &LimitCheck<'a>) -> &'a [Quota] {
    let quotas = check.rule.quotas();
    if S::HAS_SINGLE_QUOTA {
        &quotas[..1]
    } else {
        quotas
    }
}

/// The effect on `check` if it were the only one.
#[inline(always)]
fn plan_check<S: KeyState>(mode: Mode, check: &LimitCheck, key_state: &S, now: Now) -> Effect {
    if mode == Mode::Peek || now.monotonic < key_state.get_ban_end() {
        return Effect::None;
    }
    for quota in get_quotas::<S>(check) {
        if key_state.get_retry_after(quota, now, check.cost) > 0 {
            let starts_ban =
                mode == Mode::Hit && check.handle.ban > 0 && !key_state.is_approximate(now);
            return if starts_ban {
                Effect::Ban
            } else {
                Effect::None
            };
        }
    }
    if check.cost > 0 {
        Effect::Charge
    } else {
        Effect::Free
    }
}

#[inline(always)]
fn apply_effect<S: KeyState>(
    check: &LimitCheck,
    key_state: &mut S,
    now: Now,
    effect: Effect,
) -> Decision {
    let (quotas, charge) = (
        get_quotas::<S>(check),
        ReservationHeader {
            generation: key_state.get_generation(),
            ..ReservationHeader::new(0, check.cost)
        },
    );
    match effect {
        Effect::Charge => {
            return Decision::of(
                quotas.len(),
                Some(charge),
                #[inline(always)]
                |index| key_state.charge(&quotas[index], now, check.cost),
            );
        }
        Effect::Ban => key_state.set_ban_end(now.monotonic + check.handle.ban),
        Effect::Free | Effect::None => {}
    }
    let ban = key_state.get_ban_end().saturating_sub(now.monotonic);
    let mut decision = Decision::of(
        quotas.len(),
        (effect == Effect::Free).then_some(charge),
        #[inline(always)]
        |index| {
            let mut status = apply_ban(key_state.peek(&quotas[index], now, check.cost), ban);
            if status.retry_after > 0 {
                status.delay = 0;
            }
            (status, ChargePosition::default())
        },
    );
    if !S::HAS_SINGLE_QUOTA && !decision.is_allowed() && decision.summary().delay > 0 {
        decision.adjust(|rule| rule.delay = 0);
    }
    decision
}

/// Sets `next_after` of each rule that has quota remaining to the time until it has more.
#[cold]
fn set_next_after(
    check: &LimitCheck,
    key_state: &impl KeyState,
    now: Now,
    decision: &mut Decision,
) {
    let mut quotas = check.rule.quotas().iter();
    decision.adjust(|status| {
        if let Some(quota) = quotas.next().filter(|_| status.remaining > 0) {
            status.next_after = key_state.get_retry_after(quota, now, status.remaining + 1);
        }
    });
}

/// `status` under a ban that ends after `ban`.
#[inline(always)]
fn apply_ban(status: RuleStatus, ban: Micros) -> RuleStatus {
    if ban == 0 {
        return status;
    }
    RuleStatus {
        remaining: 0,
        retry_after: status.retry_after.max(ban),
        reset_after: status.reset_after.max(ban),
        next_after: status.next_after.max(ban),
        ..status
    }
}
