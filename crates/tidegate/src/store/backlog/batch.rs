//! One key's pending changes: merged while the batch is open, and a list of steps once it is sealed.

use std::sync::Mutex;

use super::charges::PendingCharges;
use crate::algorithm::{ChargePosition, Refund, RuleStatus};
use crate::decision::Reservation;
use crate::rule::{Quota, Rule};
use crate::time::{Micros, Now};

/// A time on the clock of this host's fallback store, or a caller's own.
#[derive(Clone, Copy)]
pub struct ChangeTime {
    pub now: Now,
    pub is_override: bool,
}

#[derive(Default)]
pub struct OpenBatch {
    charges: Vec<PendingCharges>,
    /// Refunds of charges that precede this batch. Only their `at` is on the host's clock.
    refunds: Vec<(ReplayStep, Micros)>,
    ban_end: Micros,
}

pub struct Batch {
    /// Random, so that the store can recognise a batch that it has applied.
    pub id: u64,
    pub steps: Vec<ReplayStep>,
    /// Whether the steps' times are a caller's own.
    #[cfg_attr(
        not(feature = "redis"),
        expect(dead_code, reason = "only Redis needs it")
    )]
    pub is_override: bool,
    /// How many steps a local store, which applies them one at a time, has applied.
    pub applied_count: Mutex<usize>,
    /// On the host's clock.
    pub(super) expires_at: Micros,
}

#[derive(Clone)]
pub struct ReplayStep {
    /// On the store's clock.
    pub at: Micros,
    pub change: Change,
}

/// Each `rule` has one quota.
#[derive(Clone)]
pub enum Change {
    /// Settles `reservation` at `cost`. A charge is the settlement of an empty reservation.
    Settle {
        rule: Rule,
        reservation: Reservation,
        cost: u64,
    },
    Ban {
        end: Micros,
    },
}

impl Change {
    fn has_rule(&self, matches: impl Fn(&Rule) -> bool) -> bool {
        matches!(self, Self::Settle { rule, .. } if matches(rule))
    }
}

impl OpenBatch {
    pub fn is_empty(&self) -> bool {
        self.charges.is_empty() && self.refunds.is_empty() && self.ban_end == 0
    }

    pub(super) fn get_size(&self) -> usize {
        let charges_size: usize = self.charges.iter().map(PendingCharges::get_size).sum();
        charges_size + size_of_val(&self.refunds[..])
    }

    /// Adds `cost` under `quota`, where a store on this host charged it with `outcome`.
    pub fn add_charge(
        &mut self,
        quota: &Quota,
        now: Now,
        cost: u64,
        outcome: (RuleStatus, ChargePosition),
    ) {
        let index = self.find_charges(quota).unwrap_or_else(|| {
            self.charges.reserve_exact(1);
            self.charges.push(PendingCharges::new(quota));
            self.charges.len() - 1
        });
        self.charges[index].add(now, cost, outcome);
    }

    /// Takes `refund` from this batch's charges. Returns the amount that they do not hold.
    pub fn subtract_charge(&mut self, quota: &Quota, now: Now, refund: &Refund) -> u64 {
        match self.find_charges(quota) {
            Some(index) => self.charges[index].subtract(now, refund),
            None => refund.amount,
        }
    }

    /// Adds the settlement at a lower `cost` of a `reservation` that has one position, for `quota`
    /// and on the store's clock.
    pub fn add_refund(&mut self, quota: &Quota, now: Now, reservation: Reservation, cost: u64) {
        let change = Change::Settle {
            rule: Rule::from_quota(quota),
            reservation,
            cost,
        };
        let (at, expires_at) = (quota.select_time(now), now.monotonic + 2 * quota.window());
        self.refunds.push((ReplayStep { at, change }, expires_at));
    }

    pub fn add_ban(&mut self, end: Micros) {
        self.ban_end = self.ban_end.max(end);
    }

    /// Drops the ban, and the changes under each rule that is not `is_kept`.
    pub(super) fn retain(&mut self, is_kept: impl Fn(&Rule) -> bool) {
        self.charges.retain(|charges| is_kept(&charges.rule));
        (self.refunds).retain(|(step, _)| step.change.has_rule(&is_kept));
        self.ban_end = 0;
    }

    pub(super) fn remove_expired(&mut self, now: Now) {
        self.charges.retain_mut(|charges| {
            charges.remove_expired(now);
            !charges.is_empty()
        });
        (self.refunds).retain(|(_, expires_at)| *expires_at > now.monotonic);
        if self.ban_end <= now.monotonic {
            self.ban_end = 0;
        }
    }

    pub(super) fn seal(mut self, time: ChangeTime, skew: i64) -> Batch {
        let (now, skew) = (time.now, if time.is_override { 0 } else { skew });
        self.remove_expired(now);
        let store_now = now.monotonic.saturating_add_signed(skew);
        let (mut steps, mut expires_at) = (Vec::new(), self.ban_end);
        // Refunds go first: their charges are older than this batch's.
        for (mut step, refund_expires_at) in self.refunds {
            if let Change::Settle { rule, .. } = &step.change {
                step.at = rule.quotas()[0].shift_time(step.at, skew).min(store_now);
            }
            expires_at = expires_at.max(refund_expires_at);
            steps.push(step);
        }
        for charges in &self.charges {
            let quota = &charges.rule.quotas()[0];
            expires_at = expires_at.max(now.monotonic + 2 * quota.window());
            steps.extend(charges.list(now).into_iter().map(|(at, cost)| ReplayStep {
                at: quota.shift_time(at, skew).min(store_now),
                change: Change::Settle {
                    rule: charges.rule.clone(),
                    reservation: Reservation::default(),
                    cost,
                },
            }));
        }
        if self.ban_end > 0 {
            let end = self.ban_end.saturating_add_signed(skew);
            let (at, change) = (store_now, Change::Ban { end });
            steps.push(ReplayStep { at, change });
        }
        Batch {
            // `fastrand`'s state is inherited by a forked child, which would repeat its ids.
            id: ahash::RandomState::new().hash_one((std::process::id(), time.now.monotonic)),
            steps,
            is_override: time.is_override,
            applied_count: Mutex::new(0),
            expires_at,
        }
    }

    fn find_charges(&self, quota: &Quota) -> Option<usize> {
        let has_spec = |charges: &PendingCharges| charges.rule.quotas()[0].spec == quota.spec;
        self.charges.iter().position(has_spec)
    }
}

impl Batch {
    pub(super) fn get_size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.steps[..])
    }

    /// This batch with only its unapplied settlements under a rule that `is_kept`.
    pub(super) fn filter(&self, is_kept: impl Fn(&Rule) -> bool) -> Self {
        // A locked count means that another thread is applying the remaining steps.
        let applied_count = self.applied_count.try_lock().map_or(usize::MAX, |it| *it);
        let steps = self.steps.iter().skip(applied_count);
        let steps = steps.filter(|step| step.change.has_rule(&is_kept));
        Self {
            steps: steps.cloned().collect(),
            applied_count: Mutex::new(0),
            ..*self
        }
    }
}
