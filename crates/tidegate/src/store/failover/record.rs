//! Records in a limit's backlog what its store did not receive.

use smallvec::smallvec;

use crate::algorithm::{ChargePosition, Refund, RuleStatus, State};
use crate::clock;
use crate::decision::{Decision, Reservation};
use crate::error::Error;
use crate::rule::Quota;
use crate::store::backend::Backend;
use crate::store::backlog::{ChangeTime, MAX_SIZE, OpenBatch};
use crate::store::operation::LimitCheck;
use crate::time::{MINUTE, Micros, Now};

/// `now_override`, or else the time on the clock of `store`'s fallback.
pub(in crate::store) fn read_time(store: &dyn Backend, now_override: Option<Micros>) -> ChangeTime {
    let read_clock = || store.get_fallback().unwrap_or(store).read_clock();
    ChangeTime {
        now: now_override.map_or_else(read_clock, Now::fixed),
        is_override: now_override.is_some(),
    }
}

/// The clock of `store` minus that of its fallback. A caller's own time is the same on both.
pub(in crate::store) fn get_skew(store: &dyn Backend, now_override: Option<Micros>) -> i64 {
    now_override.map_or_else(|| store.get_clock_skew(), |_| 0)
}

/// The outcome of charging `cost` to a new key.
pub(super) fn simulate_charge(quota: &Quota, now: Now, cost: u64) -> (RuleStatus, ChargePosition) {
    <State>::new(&quota.spec).charge(quota, now, cost)
}

/// Records the changes to the key of `check`.
#[derive(Clone, Copy)]
pub(in crate::store) struct Recorder<'a> {
    pub store: &'a dyn Backend,
    pub check: &'a LimitCheck<'a>,
    pub time: ChangeTime,
    /// Why the store did not take the change; `None` if it was not tried.
    pub outage: Option<&'a Error>,
}

impl Recorder<'_> {
    /// Records the charge of an admitted `decision`.
    pub(super) fn record_charge(self, decision: &Decision) {
        let outcomes = decision.rules().iter().zip(decision.positions());
        self.record(|batch| {
            for (quota, (status, position)) in self.check.rule.quotas().iter().zip(outcomes) {
                batch.add_charge(quota, self.time.now, self.check.cost, (*status, *position));
            }
        });
    }

    /// Records a debt of `amount`. `statuses` are the fallback's after it, if it has the key.
    pub(super) fn record_debt(self, amount: u64, statuses: &[RuleStatus]) {
        self.record(|batch| {
            for (index, quota) in self.check.rule.quotas().iter().enumerate() {
                let (status, position) = simulate_charge(quota, self.time.now, amount);
                let status = statuses.get(index).copied().unwrap_or(status);
                batch.add_charge(quota, self.time.now, amount, (status, position));
            }
        });
    }

    pub(super) fn record_ban(self, end: Micros) {
        self.record(|batch| batch.add_ban(end));
    }

    /// Records the settlement at a lower cost of a `reservation` that the store made.
    pub fn record_refund(self, reservation: &Reservation) {
        self.record(|batch| {
            for (quota, position) in self.check.rule.quotas().iter().zip(&reservation.positions) {
                let reservation = Reservation {
                    positions: smallvec![*position],
                    ..*reservation
                };
                batch.add_refund(quota, self.time.now, reservation, self.check.cost);
            }
        });
    }

    /// Records the settlement at a lower cost of a `reservation` whose charge was recorded here,
    /// and may have been replayed since.
    pub(super) fn record_deferred_refund(self, reservation: &Reservation) {
        let skew = get_skew(self.store, self.time.is_override.then_some(0));
        let charged = reservation.cost;
        self.record(|batch| {
            for (quota, &position) in self.check.rule.quotas().iter().zip(&reservation.positions) {
                let refund = Refund {
                    position,
                    charged,
                    amount: charged - self.check.cost,
                };
                let amount = batch.subtract_charge(quota, self.time.now, &refund);
                if amount > 0 {
                    // Without a level, a bucket refunds what the charge would hold on its own.
                    let position = ChargePosition {
                        at: quota.shift_time(position.at, skew),
                        ..ChargePosition::default()
                    };
                    let replayed = Reservation {
                        cost: charged,
                        positions: smallvec![position],
                        ..Reservation::default()
                    };
                    batch.add_refund(quota, self.time.now, replayed, charged - amount);
                }
            }
        });
    }

    fn record(self, change: impl FnOnce(&mut OpenBatch)) {
        let LimitCheck { handle, key, .. } = *self.check;
        let backlog = &handle.namespace.backlog;
        #[cfg(feature = "redis")]
        if !self.time.is_override {
            super::workers::mark_pending(self.store, handle, key);
        }
        if !backlog.record(key, self.check.rule, self.time, self.outage, change)
            && backlog.overflow_log.admits(clock::now().monotonic, MINUTE)
        {
            log::error!(
                target: "tidegate",
                "limit {:?} has {} MiB of changes waiting for its store; further changes count only \
                 on this host",
                handle.name(),
                MAX_SIZE >> 20
            );
        }
    }
}
