//! Keeps one worker from admitting on a recovered server what another has yet to replay there.
//!
//! The workers of a host share a segment as their fallback, but each has its own backlog. A worker
//! marks its pending keys in the segment. While a key is marked, every worker's call must also fit
//! in the segment, which has all of the host's charges.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use smallvec::{SmallVec, smallvec};

use crate::algorithm::State;
use crate::clock;
use crate::decision::Reservation;
use crate::error::{Error, ErrorCode};
use crate::rule::Rule;
use crate::store::backend::Backend;
use crate::store::handle::LimitHandle;
use crate::store::operation::{Action, Failure, KeySnapshot, LimitCheck, Mode, Operation};
use crate::store::options::OnStoreError;
use crate::store_kind::StoreKind;
use crate::time::{Micros, SECOND};

/// A mark is one hit under this rule, so it expires by itself if its worker dies.
const MARK_RULE: &str = "2/2s";
const MARK_RENEWAL_INTERVAL: Micros = SECOND / 2;
/// Not UTF-8, so that no text key has it.
const MARK_PREFIX: &[u8] = b"\xffpending:";

fn get_segment(store: &dyn Backend) -> Option<&dyn Backend> {
    (store.get_fallback()).filter(|fallback| fallback.kind() == StoreKind::SharedMemory)
}

fn with_mark<T>(handle: &LimitHandle, key: &[u8], action: impl FnOnce(&LimitCheck) -> T) -> T {
    static RULE: OnceBox<Rule> = OnceBox::new();
    let mut mark_key = SmallVec::<[u8; 64]>::from_slice(MARK_PREFIX);
    mark_key.extend_from_slice(key);
    action(&LimitCheck {
        handle,
        rule: RULE.get_or_init(|| Box::new(MARK_RULE.parse().expect("the rule is valid"))),
        key: &mark_key,
        cost: 1,
    })
}

/// Marks `key` as having a backlog, if the fallback of `store` is a segment.
pub(super) fn mark_pending(store: &dyn Backend, handle: &LimitHandle, key: &[u8]) {
    let Some(segment) = get_segment(store) else {
        return;
    };
    with_mark(handle, key, |mark| {
        let quota = &mark.rule.quotas()[0];
        let mut state = State::new(&quota.spec);
        state.charge(quota, segment.read_clock(), 1);
        let (ban_end, states) = (0, smallvec![state]);
        let _ = segment.seed(mark, &KeySnapshot { ban_end, states }, None, None);
    });
}

/// Renews the marks of the pending keys of `handle`, if they are due at `renewal_time`.
pub(in crate::store) fn renew_marks(
    store: &dyn Backend,
    handle: &LimitHandle,
    renewal_time: &mut Micros,
) {
    let now = clock::now().monotonic;
    if now >= *renewal_time && get_segment(store).is_some() {
        *renewal_time = now + MARK_RENEWAL_INTERVAL;
        for pending in handle.namespace.backlog.list_keys() {
            if pending.now_override.is_none() {
                mark_pending(store, handle, &pending.key);
            }
        }
    }
}

/// The charges in the segment for those checks of a call whose keys are marked.
#[derive(Default)]
pub(in crate::store) struct MarkedCharges<'a> {
    charges: Vec<(&'a LimitCheck<'a>, Option<Reservation>)>,
    is_refunded: AtomicBool,
}

impl<'a> MarkedCharges<'a> {
    /// Fails, with nothing charged, if the segment denies a check: the fallback then decides.
    pub fn charge(
        store: &dyn Backend,
        mode: Mode,
        checks: &'a [LimitCheck<'a>],
        now_override: Option<Micros>,
    ) -> Result<Self, Failure> {
        let mut charges = Self::default();
        let Some(segment) = get_segment(store).filter(|_| now_override.is_none()) else {
            return Ok(charges);
        };
        for check in checks.iter().filter(|check| is_marked(store, check)) {
            let attempt = Operation {
                action: Action::Decide(Mode::Attempt),
                checks: std::slice::from_ref(check),
                now: None,
            };
            let is_enforced = mode != Mode::Peek && !check.handle.shadow;
            let reply = is_enforced
                .then(|| segment.execute(&attempt).ok())
                .flatten();
            let decision = reply.map(|mut decisions| decisions.swap_remove(0));
            if decision.as_ref().is_some_and(|it| !it.is_allowed()) {
                charges.refund(store);
                let message = "the charges that this host made during an outage are being replayed";
                let error = Error::store(ErrorCode::StoreUnavailable, message);
                return Err(Failure::Unreached(error));
            }
            let reservation = decision.and_then(|mut it| it.take_reservation(it.charge?.owner));
            charges.charges.push((check, reservation));
        }
        Ok(charges)
    }

    pub fn contains(&self, check: &LimitCheck) -> bool {
        self.charges
            .iter()
            .any(|(marked, _)| marked.has_same_key(check))
    }

    /// For a call that the server did not admit. A repeated call does nothing.
    pub fn refund(&self, store: &dyn Backend) {
        if self.charges.is_empty() || self.is_refunded.swap(true, Relaxed) {
            return;
        }
        for (check, reservation) in &self.charges {
            if let (Some(segment), Some(reservation)) = (get_segment(store), reservation) {
                let _ = segment.execute(&Operation {
                    action: Action::Settle(reservation),
                    checks: &[LimitCheck { cost: 0, ..**check }],
                    now: None,
                });
            }
        }
    }
}

/// Whether a worker of this host has recently had a backlog for the key of `check`.
pub(in crate::store) fn is_marked(store: &dyn Backend, check: &LimitCheck) -> bool {
    let is_local = check.handle.on_store_error == OnStoreError::Local;
    let is_live = |segment: &dyn Backend, mark: &LimitCheck| {
        let has_hit = |snapshot: KeySnapshot| {
            let quota = &mark.rule.quotas()[0];
            snapshot.states[0]
                .peek(quota, segment.read_clock(), 1)
                .remaining
                < quota.limit
        };
        segment.read_state(mark).is_some_and(has_hit)
    };
    get_segment(store).is_some_and(|segment| {
        is_local && with_mark(check.handle, check.key, |mark| is_live(segment, mark))
    })
}
